"""All that a run will bring, period by period: water, prices and faults. Gaps in its logs are left out."""

import math
from dataclasses import dataclass

import numpy as np

from controllers.network.joint.routes import Driven
from twin.clock import WEEK_MS, utc_offsets
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.flows import Demand, Spill
from twin.model.plant import Plant
from twin.prices import month_starts_ms
from twin.series import Floats, Rows, Times, integrals
from twin.weather import flow_blocks

GATE_PERIOD_MS, PUMP_PERIOD_MS = 300_000, 900_000
MAX_DECISIONS = 2_000_000  # periods x tanks


@dataclass(frozen=True, eq=False)
class Forecast:
    period_ms: int
    ends_ms: Times  # by period
    ticks: Times  # its number on the local clock
    months: Times
    edges_s: Floats  # on the running clock
    prices: Floats
    inflows_m3: Floats  # tank x period, less demands
    spills_m3: Floats  # that no controller changes
    shares: Floats  # driven route x period: what faults leave of its flow
    blind: Rows  # tank x period: its sensor has a fault


def _faults(
    plant: Plant, conditions: Conditions, routes: list[Driven], starts_ms: Times, ends_ms: Times
) -> tuple[Floats, Rows]:
    tanks, blind = list(plant.tanks), np.zeros((len(plant.tanks), len(ends_ms)), bool)
    left = {fault.pump: np.ones(len(ends_ms)) for fault in conditions.scenario.faults if fault.pump}
    for fault in conditions.scenario.faults:
        begins_ms, over_ms = fault.period_ms(conditions.start_ms, plant.timezone)
        own = slice(np.searchsorted(ends_ms, begins_ms, side="right"), np.searchsorted(starts_ms, over_ms))
        if fault.tank:
            blind[tanks.index(fault.tank), own] = True
        elif fault.pump and fault.kind != "hand":
            left[fault.pump][own] *= fault.capacity or 0.0
    shares = np.ones((len(routes), len(ends_ms)))
    for own_shares, route in zip(shares, routes, strict=True):
        # A standby pump, which the rules keep from running beside the others, makes up for one that is out.
        working = sum(left.get(name, 1.0) for name in route.names)
        own_shares[:] = np.minimum(working / max(int(np.count_nonzero(route.settings[-1])), 1), 1)
    return shares, blind


def forecast(plant: Plant, conditions: Conditions, routes: list[Driven]) -> Forecast:
    """Periods follow the local clock, as tariffs do. InputError if there are too many."""
    least_ms = GATE_PERIOD_MS if any(route.gates for route in routes) else PUMP_PERIOD_MS
    period_ms = math.ceil(least_ms / plant.control_interval_ms) * plant.control_interval_ms
    if conditions.duration_s * 1000 / period_ms * len(plant.tanks) > MAX_DECISIONS:
        days = MAX_DECISIONS * period_ms / len(plant.tanks) / 86_400_000
        raise InputError(f"optimum plans {plant.name} for at most {int(days):,} days. Give a shorter run.")
    offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms + WEEK_MS)
    edges = [
        np.concatenate(([start], np.arange(start - (start + offset) % period_ms, end, period_ms)[1:], [end]))
        for (start, end), offset in zip(
            conditions.spans.tolist(), offsets.at(conditions.spans[:, 0]).astype(int).tolist(), strict=True
        )
    ]
    starts_ms, ends_ms = (
        np.concatenate([own[:-1] for own in edges]),
        np.concatenate([own[1:] for own in edges]),
    )
    inflows_m3, spills_m3 = np.zeros((2, len(plant.tanks), len(ends_ms)))
    places = {name: place for place, name in enumerate(plant.tanks)}
    for name, flow in plant.flows.items():
        moved_m3 = integrals(flow_blocks(plant, name, flow, conditions, offsets), starts_ms, ends_ms) / 1000
        if isinstance(flow, Spill):
            spills_m3[places[flow.tank]] += moved_m3 * plant.overflows(flow)
        elif isinstance(flow, Demand):
            inflows_m3[places[flow.tank]] -= moved_m3 * (not flow.drains_freely)
        else:
            inflows_m3[places[flow.tank]] += moved_m3
    durations_s = (ends_ms - starts_ms) / 1000
    prices = [conditions.prices] if conditions.prices else plant.tariff.prices(offsets)
    return Forecast(
        period_ms,
        ends_ms,
        (starts_ms + offsets.at(starts_ms).astype(np.int64)) // period_ms,
        np.searchsorted(month_starts_ms(plant.timezone), starts_ms, side="right") - 1,
        np.append(0, np.cumsum(durations_s)),
        integrals(prices, starts_ms, ends_ms) / (ends_ms - starts_ms),
        inflows_m3,
        spills_m3,
        *_faults(plant, conditions, routes, starts_ms, ends_ms),
    )
