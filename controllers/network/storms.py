"""Storms to search on: the run's heaviest days, varied, and at several strengths from just spilling upwards.

A few real storms would be learned by heart, and a well-built network may not spill in them at all.
"""

from collections.abc import Callable

import numpy as np

from twin.clock import DAY_MS, HOUR_MS, utc_offsets
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.series import Floats, Series
from twin.weather import flow_blocks, stream

ROW_MS = 300_000
DAY_ROWS, LEAD_ROWS = DAY_MS // ROW_MS, 18 * HOUR_MS // ROW_MS
STORM_ROWS = 2 * DAY_ROWS
STORMS, STRENGTHS, BATCHES = 4, 4, 24
WETTEST = 30  # storms
TRIED_STRENGTHS = np.geomspace(1 / 16, 16, 17)  # of a storm, to find where it first spills
# The spreads of a storm's length, and of an inflow's strength and time
STRETCH, LOCAL_LUCK, LAG_ROWS = 0.4, 0.25, 3


def _flows_m3s(plant: Plant, conditions: Conditions) -> Floats:
    """By flow and row. Gaps are left out, and spills that no controller changes are 0."""
    offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms)
    starts_ms = np.concatenate([np.arange(start, end, ROW_MS) for start, end in conditions.spans])
    rows = np.zeros((len(plant.flows), len(starts_ms)))
    for own, (name, flow) in zip(rows, plant.flows.items(), strict=True):
        for block in flow_blocks(plant, name, flow, conditions, offsets) if name not in plant.spills else ():
            moved = np.append(0, np.cumsum(np.nan_to_num(block.values) * np.diff(block.edges_ms)))
            first, last = np.searchsorted(starts_ms, [block.edges_ms[0] - ROW_MS, block.edges_ms[-1]])
            began, ended = (
                np.interp(starts_ms[first:last] + ms, block.edges_ms, moved) for ms in (0, ROW_MS)
            )
            own[first:last] += np.maximum(ended - began, 0) / ROW_MS
    return rows


def _heaviest(total_m3s: Floats, count: int) -> list[slice]:
    wetness = np.convolve(total_m3s, np.ones(min(DAY_ROWS // 4, len(total_m3s))), "same")
    found: list[slice] = []
    while len(found) < count and np.isfinite(wetness).any():
        first = max(min(int(wetness.argmax()) - LEAD_ROWS, len(wetness) - STORM_ROWS), 0)
        found.append(slice(first, first + STORM_ROWS))
        wetness[max(first - LEAD_ROWS, 0) : first + STORM_ROWS] = -np.inf
    return found


def _as_conditions(plant: Plant, conditions: Conditions, flows_m3s: Floats) -> Conditions:
    edges_ms = conditions.start_ms + ROW_MS * np.arange(flows_m3s.shape[1] + 1)
    logged = {
        name: Series(edges_ms, np.ascontiguousarray(own))
        for name, own in zip(plant.flows, flows_m3s, strict=True)
    }
    free = {name for name, demand in plant.demands.items() if demand.drains_freely}
    return Conditions(
        int(edges_ms[0]),
        int(edges_ms[-1]),
        conditions.seed,
        logged={name: series for name, series in logged.items() if name not in free},
    )


def wettest(plant: Plant, conditions: Conditions) -> Conditions:
    """The run as it is or, if it is long, its heaviest days one after another."""
    flows_m3s = _flows_m3s(plant, conditions)
    if flows_m3s.shape[1] > WETTEST * STORM_ROWS:
        flows_m3s = np.hstack([flows_m3s[:, rows] for rows in _heaviest(flows_m3s.sum(axis=0), WETTEST)])
    return _as_conditions(plant, conditions, flows_m3s)


def _varied(usual_m3s: Floats, storm_m3s: Floats, strength: float, luck: np.random.Generator) -> Floats:
    """Longer and gentler or shorter and sharper, and at each inflow of another strength and a little early or late."""
    stretch, count = luck.lognormal(0, STRETCH), storm_m3s.shape[1]
    rows = np.arange(count)
    moved = [
        np.interp(
            (rows - LEAD_ROWS) / stretch + LEAD_ROWS + luck.normal(0, LAG_ROWS), rows, own, left=0, right=0
        )
        for own in storm_m3s
    ]
    return usual_m3s + strength / np.sqrt(stretch) * luck.lognormal(0, LOCAL_LUCK, (len(moved), 1)) * moved


def storms(plant: Plant, conditions: Conditions, spills: Callable[[Conditions], bool]) -> list[Conditions]:
    """Batches of storms, each as a log of one length. There are none if nothing spills at any strength."""
    flows_m3s = _flows_m3s(plant, conditions)
    rain = np.array([[name in plant.inflows] for name in plant.flows])
    surplus_m3s = rain * np.maximum(flows_m3s - np.quantile(flows_m3s, 0.25, axis=1, keepdims=True), 0)
    luck, found = stream(conditions.seed, "local luck"), []
    for rows in _heaviest(surplus_m3s.sum(axis=0), STORMS):
        usual_m3s, storm_m3s = (flows_m3s - surplus_m3s)[:, rows], surplus_m3s[:, rows]
        tried = (
            each
            for each in TRIED_STRENGTHS
            if spills(_as_conditions(plant, conditions, usual_m3s + each * storm_m3s))
        )
        if least := next(tried, None):
            found += [
                (usual_m3s, storm_m3s, each) for each in np.geomspace(least, max(1, 2 * least), STRENGTHS)
            ]
    batches = ([_varied(*storm, luck) for storm in found] for _ in range(BATCHES if found else 0))
    return [_as_conditions(plant, conditions, np.hstack(batch)) for batch in batches]
