"""What a station expects of the flow and the prices to come, learned from what it saw in training."""

from dataclasses import dataclass

import numpy as np

from controllers.planner.chain import FLOOD, usual_flows
from controllers.planner.experience import Experience, turnover_s
from controllers.planner.stages import Stages
from controllers.stations import Station
from twin.clock import DAY_MS, HOUR_MS
from twin.kernel.compiled import compiled, inlined
from twin.kernel.panel import at_weekend
from twin.model.plant import Plant
from twin.series import Floats, Times
from twin.units import DAY_S, HOUR_S

SLOT_MS = 1_800_000
DAY_SLOTS = DAY_MS // SLOT_MS
PERIODS_MS = tuple(minutes * 60_000 for minutes in (5, 10, 15, 30, 60, 120, 240, 720, 1440))
LEAST_HORIZON_MS, MOST_HORIZON_MS = 26 * HOUR_MS, 48 * HOUR_MS
MOST_PERIODS = 320
CELLS = 50
PRIOR_DAYS = 10  # a short log leans on a surplus that fades by a fifth in an hour
SURGES = (1.0, 1.25, 1.6)  # each surge that was seen also counts at these sizes


@dataclass(frozen=True, eq=False)
class Forecast:
    """The flow to come is the usual one, plus a weighted sum of the surplus now, this hour and this day."""

    usual_flows_m3s: Floats  # by half hour of a working day, and then of a weekend
    usual_prices: Floats  # by half hour of the day
    weights: Floats  # period ahead x 3
    # Stage x cell: how often in a second a surge outruns that stage by more than that many cells.
    # For stage 0 it is the other way round: how often a lull lets even that run the tank down so far.
    risks: Floats


@inlined
def flow_slot(local_ms: int) -> int:
    return local_ms % DAY_MS // SLOT_MS + DAY_SLOTS * at_weekend(local_ms)


@compiled
def _flow_slots(local_ms: Times) -> Times:
    slots = np.empty_like(local_ms)
    for index in range(len(local_ms)):
        slots[index] = flow_slot(local_ms[index])
    return slots


def planning_period_ms(plant: Plant) -> int:
    """It divides the day. A plan follows the pumps' timers as they run, so it need not cover their whole length."""
    limits_s = [plant.control_interval_ms / 1000]
    for pump in plant.pumps.values():
        timer_s = max(pump.min_run_s, pump.min_rest_s, 1800 / (pump.max_starts_per_hour or np.inf))
        limits_s += [min(timer_s, 900), timer_s / 4]
    limits_s += [
        min(own.max_flow_change.within_s, 3600) for own in plant.rules.values() if own.max_flow_change
    ]
    return next((ms for ms in PERIODS_MS if ms >= 1000 * max(limits_s)), DAY_MS)


def _mean_before(values: Floats, periods: float) -> Floats:
    """A first-order filter of the values before each."""
    kernel = np.exp(-np.arange(int(5 * periods) + 1) / periods)
    return np.convolve(values, np.append(0, kernel / kernel.sum()))[: len(values)]


def _weights(estimated_m3s: Floats, came_m3s: Floats, period_s: float, count: int) -> Floats:
    """Least squares for each period ahead, from surpluses."""
    signs = np.array([estimated_m3s, *(_mean_before(came_m3s, s / period_s) for s in (HOUR_S, DAY_S))])
    gram, fading = signs @ signs.T, 0.8 ** (np.arange(count) * period_s / HOUR_S)
    prior = np.column_stack((fading / 2, fading / 2, 0.7 * (1 - fading)))
    padded = np.append(came_m3s, np.zeros(count))
    moments = np.array([signs @ padded[ahead : ahead + len(came_m3s)] for ahead in range(count)])
    leaning = gram * PRIOR_DAYS * DAY_S / period_s / len(came_m3s) + np.eye(3) * (1e-3 * gram[0, 0] + 1e-12)
    return np.linalg.solve(gram + leaning, (moments + prior @ leaning).T).T.copy()


def _surges_m3(excess_m3: Floats) -> Floats:
    """The most that gathers in each spell for which the pumps are behind."""
    total_m3 = np.cumsum(np.append(0, excess_m3))
    behind_m3 = total_m3 - np.minimum.accumulate(total_m3)
    return np.maximum.reduceat(behind_m3, np.flatnonzero(behind_m3 == 0))


def _risks(came_m3s: Floats, durations_s: Floats, stages: Stages, range_m3: float) -> Floats:
    risks, depths_m3 = [], np.linspace(0, range_m3, CELLS)
    for stage, flow_m3s in enumerate(stages.flows_m3s.mean(axis=1)):
        excess_m3s = came_m3s - flow_m3s if stage else (flow_m3s - came_m3s) * (flow_m3s > 0)
        surges_m3 = np.sort(np.outer(SURGES, _surges_m3(excess_m3s * durations_s)), axis=None)
        risks.append(len(surges_m3) - np.searchsorted(surges_m3, depths_m3, side="right"))
    return np.array(risks) / len(SURGES) / durations_s.sum()


def _by_slot(values: Floats, slots: Times, count: int) -> Floats:
    """A slot that was never seen takes its neighbours' value."""
    seen = np.unique(slots)
    return np.interp(np.arange(count), seen, values[seen], period=count)


def learn_forecast(plant: Plant, station: Station, stages: Stages, seen: Experience, number: int) -> Forecast:
    """`seen` has a row for each planning period."""
    period, most_m3s = planning_period_ms(plant), FLOOD * station.capacity_m3s
    came_m3s = np.clip(seen.flows_m3s[number], -most_m3s, most_m3s)
    slots = _flow_slots(seen.local_ms)
    day_slots = slots % DAY_SLOTS
    # It takes a month to tell a weekend's pattern from its weather.
    own, count = (slots, 2 * DAY_SLOTS) if seen.duration_s.sum() > 28 * DAY_S else (day_slots, DAY_SLOTS)
    usual_m3s = np.resize(_by_slot(usual_flows(came_m3s, own, count), own, count), 2 * DAY_SLOTS)
    prices = np.bincount(day_slots, seen.prices) / np.maximum(np.bincount(day_slots), 1)
    emptying_s = turnover_s(plant, station)
    horizon_ms = min(max(20_000 * emptying_s, LEAST_HORIZON_MS), MOST_HORIZON_MS)
    estimated_m3s, surplus_m3s = (each - usual_m3s[slots] for each in (seen.estimates_m3s[number], came_m3s))
    return Forecast(
        usual_m3s,
        _by_slot(prices, day_slots, DAY_SLOTS),
        _weights(estimated_m3s, surplus_m3s, period / 1000, min(int(horizon_ms // period) + 1, MOST_PERIODS)),
        _risks(came_m3s, seen.duration_s, stages, emptying_s * station.capacity_m3s),
    )
