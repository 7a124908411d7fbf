"""The two weeks of a run that the battery uses: an ordinary one, and the one with the heaviest day."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from twin.clock import DAY_MS, WEEK_MS, local_time, utc_offsets
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.series import Floats, Series, Times, integrals
from twin.weather import flow_blocks

MOST_STEPS = 1_000_000  # in a window, which is shorter than a week if the step is under 0.6 s
COVERED = 0.95  # of what the window with the fewest gaps covers


def _blocks(plant: Plant, conditions: Conditions) -> Iterator[tuple[str, Iterator[Series]]]:
    offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms)
    for name, flow in plant.flows.items():
        yield name, flow_blocks(plant, name, flow, conditions, offsets)


def _sums(series: Series, edges_ms: Times) -> Floats:
    """Its integral between each edge and the next."""
    return integrals([series], edges_ms[:-1], edges_ms[1:])


def _window(plant: Plant, conditions: Conditions, start_ms: int, end_ms: int) -> Conditions:
    """That part of the run, with its flows written out and its faults at the times that they had."""
    flows = {}
    for name, blocks in _blocks(plant, conditions):
        parts = []
        for block in blocks:
            if block.edges_ms[-1] > start_ms:
                parts.append(block.between(start_ms, end_ms))
            if block.edges_ms[-1] >= end_ms:
                break
        edges_ms = np.concatenate([*(part.edges_ms[:-1] for part in parts), parts[-1].edges_ms[-1:]])
        flows[name] = Series(edges_ms, np.concatenate([part.values for part in parts]))
    faults = [
        fault.model_copy(
            update={"at": local_time(fault.period_ms(conditions.start_ms, plant.timezone)[0], "UTC")}
        )
        for fault in conditions.scenario.faults
    ]
    scenario = conditions.scenario.model_copy(update={"flow_scale": 1.0, "storms": None, "faults": faults})
    return replace(conditions, start_ms=start_ms, end_ms=end_ms, logged=flows, scenario=scenario)


def windows(plant: Plant, conditions: Conditions) -> tuple[Conditions, Conditions]:
    """The week of median flow among those with few gaps, and the week around the day of most flow."""
    spans = conditions.spans
    first_ms, last_ms = int(spans[0, 0]), int(spans[-1, 1])
    length_ms = min(WEEK_MS, last_ms - first_ms, MOST_STEPS * plant.step_ms)
    if conditions.model:  # an engine can only begin at the beginning
        return replace(conditions, end_ms=first_ms + length_ms), conditions
    day_ms = min(DAY_MS, length_ms)
    edges_ms = np.append(np.arange(first_ms, last_ms, day_ms), last_ms)
    covered = _sums(Series(spans.ravel(), np.arange(1.0, spans.size) % 2), edges_ms)
    volumes = sum(
        (_sums(block, edges_ms) for _, blocks in _blocks(plant, conditions) for block in blocks), 0 * covered
    )
    days = -(-length_ms // day_ms)
    week_covered, week_volumes = (np.convolve(each, np.ones(days), "valid") for each in (covered, volumes))
    whole = np.flatnonzero(week_covered >= COVERED * week_covered.max())
    ordinary = whole[
        np.argsort(week_volumes[whole] / week_covered[whole], kind="stable")[(len(whole) - 1) // 2]
    ]
    heaviest = max(int(np.argmax(np.where(covered > 0, volumes, -1))) - days // 2, 0)
    starts_ms = [min(int(edges_ms[day]), last_ms - length_ms) for day in (ordinary, heaviest)]
    made = {start_ms: _window(plant, conditions, start_ms, start_ms + length_ms) for start_ms in starts_ms}
    return made[starts_ms[0]], made[starts_ms[1]]
