"""Storms to search on: the run's heaviest days, varied, in pairs, and at strengths around that at which they spill.

A few real storms would be learned by heart, and a well-built network may not spill in them at all.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from twin.clock import DAY_MS, HOUR_MS, utc_offsets
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.series import Floats, Series, integrals
from twin.weather import flow_blocks, stream

ROW_MS = 300_000
DAY_ROWS, LEAD_ROWS = DAY_MS // ROW_MS, 18 * HOUR_MS // ROW_MS
STORM_ROWS = 2 * DAY_ROWS
STORMS, COPIES, BATCHES = 4, 4, 48
TRIED_STRENGTHS = np.geomspace(1 / 16, 16, 33)  # of a storm, to find where it first spills
STRENGTHS = 0.5, 3.0  # times that. In a far heavier storm every tank spills, whatever the rule
# The spreads of a storm's length, and of an inflow's strength and time
STRETCH, LOCAL_LUCK, LAG_ROWS = 0.4, 0.4, 3
APART_ROWS = 16 * HOUR_MS // ROW_MS  # at most. A second storm rewards a rule that empties the tanks soon


class _Storm(NamedTuple):
    """By flow and row."""

    usual_m3s: Floats
    rain_m3s: Floats


def _flows_m3s(plant: Plant, conditions: Conditions) -> Floats:
    """By flow and row. Gaps are left out, and spills that no controller changes are 0."""
    offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms)
    starts_ms = np.concatenate([np.arange(start, end, ROW_MS) for start, end in conditions.spans])
    rows = np.zeros((len(plant.flows), len(starts_ms)))
    for own, (name, flow) in zip(rows, plant.flows.items(), strict=True):
        blocks = flow_blocks(plant, name, flow, conditions, offsets) if name not in plant.spills else ()
        own[:] = np.maximum(integrals(blocks, starts_ms, starts_ms + ROW_MS), 0) / ROW_MS
    return rows


def _heaviest(plant: Plant, flows_m3s: Floats) -> list[_Storm]:
    """Each is two days long, with its peak in the same row."""
    rained = np.array([[name in plant.inflows] for name in plant.flows])
    rain_m3s = rained * np.maximum(flows_m3s - np.quantile(flows_m3s, 0.25, axis=1, keepdims=True), 0)
    usual_m3s, count = flows_m3s - rain_m3s, flows_m3s.shape[1]
    wetness = np.convolve(rain_m3s.sum(axis=0), np.ones(min(DAY_ROWS // 4, count)), "same")
    found: list[_Storm] = []
    while len(found) < STORMS and np.isfinite(wetness).any():
        rows = int(wetness.argmax()) - LEAD_ROWS + np.arange(STORM_ROWS)
        logged = np.clip(rows, 0, count - 1)
        found.append(_Storm(usual_m3s[:, logged], rain_m3s[:, logged] * (rows == logged)))
        wetness[max(rows[0] - LEAD_ROWS, 0) : rows[-1]] = -np.inf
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


def _varied(storm: _Storm, later_rows: float, luck: np.random.Generator) -> Floats:
    """Longer and gentler or shorter and sharper, and at each inflow of another strength and a little early or late."""
    stretch, rows = luck.lognormal(0, STRETCH), np.arange(STORM_ROWS)
    taken = (rows - LEAD_ROWS - later_rows) / stretch + LEAD_ROWS
    moved = [
        np.interp(taken + luck.normal(0, LAG_ROWS), rows, own, left=0, right=0) for own in storm.rain_m3s
    ]
    strength = np.exp(luck.uniform(*np.log(STRENGTHS))) / np.sqrt(stretch)
    return np.asarray(strength * luck.lognormal(0, LOCAL_LUCK, (len(moved), 1)) * moved)


def storms(plant: Plant, conditions: Conditions, spills: Callable[[Conditions], bool]) -> list[Conditions]:
    """Batches of storms, each as a log of one length. There are none if nothing spills at any strength."""
    found, luck = list[_Storm](), stream(conditions.seed, "local luck")

    def spills_at(storm: _Storm, strength: float) -> bool:
        return spills(_as_conditions(plant, conditions, storm.usual_m3s + strength * storm.rain_m3s))

    for storm in _heaviest(plant, _flows_m3s(plant, conditions)):
        if (least := bisect_left(TRIED_STRENGTHS, True, key=partial(spills_at, storm))) < len(
            TRIED_STRENGTHS
        ):
            found.append(storm._replace(rain_m3s=TRIED_STRENGTHS[least] * storm.rain_m3s))

    def paired(storm: _Storm) -> Floats:
        second = _varied(found[luck.integers(len(found))], luck.uniform(-APART_ROWS, APART_ROWS), luck)
        return storm.usual_m3s + _varied(storm, 0, luck) + second

    return [
        _as_conditions(plant, conditions, np.hstack([paired(storm) for storm in found * COPIES]))
        for _ in range(BATCHES if found else 0)
    ]
