"""Value iteration for one station, and the start and stop levels that carry out its result.

The state is the period, the load in the tank, the inflow's bin and the number of pumps running.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from controllers.guard import storm_ceiling_m3
from controllers.planner.experience import Chain
from controllers.planner.stages import Stages
from controllers.stations import Station
from twin.kernel.compiled import Record, Rows, compiled
from twin.model.plant import Plant
from twin.series import Floats, Times
from twin.simulation import Progress

NEVER_MM = 10**8  # a start level that no tank reaches
PIECE_WORK = 30_000_000  # steps x stages x loads x outcomes


class _Problem(NamedTuple):
    loads_m3: Floats  # an even grid, from the least load to the most
    flows_m3s: Floats  # stage x load
    powers_kw: Floats
    holding: Floats  # by load: the cost of a second away from the target level
    running: Times  # by stage; all 0 if starts are free
    prices: Floats  # by period
    durations_s: Floats
    usual_m3s: Floats
    centres_m3s: Floats
    first: Times
    outcomes: Rows
    step_s: float
    start_cost: float
    breach_cost: float  # for each m3 beyond the limit
    overrun_cost: float  # for each m3 pumped past the other limit
    ceiling_margin_m3: float  # below the guard's storm ceiling; NaN without a guard


@compiled
def _between(values: Floats, place: float) -> float:
    low = min(int(place), len(values) - 2)
    return values[low] + (values[low + 1] - values[low]) * (place - low)


@compiled
def _stage_costs(p: _Problem, watch: Record, period: int, bin: int, later: Floats, costs: Floats) -> None:
    """The cost of each stage at each load, now and ever after."""
    duration_s, top = p.durations_s[period], len(p.loads_m3) - 1.0
    cell_m3 = p.loads_m3[1] - p.loads_m3[0]
    cells = duration_s / cell_m3  # for each m3/s
    expected_m3s = p.usual_m3s[period] + p.centres_m3s[bin]
    ceiling = (storm_ceiling_m3(watch, expected_m3s) - p.ceiling_margin_m3 - p.loads_m3[0]) / cell_m3
    # The twin takes each step's lift from the level at its start.
    midway = max(duration_s - p.step_s, 0.0) / (2 * duration_s)
    stage_count, outcomes = len(p.running), p.outcomes[p.first[bin] : p.first[bin + 1]]
    for stage in range(stage_count):
        running = p.running[stage]
        for load in range(len(p.loads_m3)):
            moved = p.flows_m3s[stage, load] * cells
            end = load + expected_m3s * cells - moved
            if end > ceiling and stage < stage_count - 1:  # the guard would not allow it
                costs[stage, load] = np.inf
                continue
            power_kw = _between(p.powers_kw[stage], min(max(load + (end - load) * midway, 0.0), top))
            cost = (power_kw * p.prices[period] / 3600 + p.holding[load]) * duration_s
            cost += max(-end, 0.0) * cell_m3 * p.overrun_cost if stage > 0 else 0.0
            start = load + p.usual_m3s[period] * cells - moved
            for outcome in outcomes:
                place = max(start + outcome.surplus_m3s * cells, 0.0)
                breach = max(place - top, 0.0)
                low = min(int(place), len(p.loads_m3) - 2)
                below, above = (
                    later[outcome.next_bin, running, low],
                    later[outcome.next_bin, running, low + 1],
                )
                value = below + (above - below) * (place - breach - low)
                cost += outcome.chance * (value + breach * cell_m3 * p.breach_cost)
            costs[stage, load] = cost


@compiled
def _cheapest(p: _Problem, costs: Floats, running: int, less: Floats, more: Floats) -> None:
    """With `running` pumps running, the least cost among the stages below each stage, and among the rest."""
    last = len(p.running) - 1
    for stage in range(last + 1):
        back = last - stage
        starts, back_starts = max(p.running[stage] - running, 0), max(p.running[back] - running, 0)
        for load in range(len(p.loads_m3)):
            less[stage + 1, load] = min(less[stage, load], costs[stage, load] + p.start_cost * starts)
        for load in range(len(p.loads_m3)):
            more[back, load] = min(more[back + 1, load], costs[back, load] + p.start_cost * back_starts)


@compiled
def _switch_load(p: _Problem, less: Floats, more: Floats) -> float:
    """The load above which it is best to pay `more`, the cost of some stage or a higher one."""
    cell_m3 = p.loads_m3[1] - p.loads_m3[0]
    gain = best_gain = above = 0.0
    place = np.inf
    for load in range(len(less) - 1, -1, -1):
        advantage = min(less[load] - more[load], 1e3 * p.breach_cost * cell_m3)
        if place == load + 1:  # find where the advantage changes sign
            place -= above / (above - advantage) if advantage < 0 else 0.0
        # Where the best stage does not rise steadily with the load, this switch loses least overall.
        gain += advantage
        if gain > best_gain:
            best_gain, place = gain, float(load)
        above = advantage
    return p.loads_m3[0] + place * cell_m3


@compiled
def _go_back(
    p: _Problem, watch: Record, steps: Times, later: Floats, switches_m3: NDArray[np.float32]
) -> Floats:
    """Take the values `later` back through these steps. Those of the first cycle also find its switches."""
    stage_count, count = len(p.running), len(p.loads_m3)
    now, costs = later.copy(), np.zeros((stage_count, count))
    less, more = np.full((stage_count + 1, count), np.inf), np.full((stage_count + 1, count), np.inf)
    for step in steps:
        period = step % len(p.prices)
        for bin in range(len(p.centres_m3s)):
            _stage_costs(p, watch, period, bin, later, costs)
            for running in range(now.shape[1]):
                _cheapest(p, costs, running, less, more)
                for load in range(count):
                    now[bin, running, load] = more[0, load]
                for stage in range(1, stage_count if step == period else 0):
                    starting, stopping = running == p.running[stage - 1], running == p.running[stage]
                    if starting or stopping:
                        load_m3 = _switch_load(p, less[stage], more[stage])
                        if starting:
                            switches_m3[0, period, bin, stage - 1] = load_m3
                        if stopping:
                            switches_m3[1, period, bin, stage - 1] = load_m3
        now, later = later, now
    return later


@dataclass(frozen=True)
class Weights:
    breach: float  # a m3 spilled or under the reserve, in m3 pumped at the highest price
    start: float  # a start, in periods of one pump's running at the mean price
    guarded: bool
    load_count: int
    sweeps: int


def switch_levels_mm(
    plant: Plant,
    station: Station,
    watch: Record,
    stages: Stages,
    chain: Chain,
    prices: Floats,
    durations_s: Floats,
    weights: Weights,
    progress: Progress | None = None,
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The start and stop levels of each stage above 0, by period and bin."""
    tank, sign = plant.tanks[station.tank], watch["sign"]
    marks_m = np.linspace(0, tank.height_m, 400)
    marks_m3 = np.array([tank.volume_m3(level_m) for level_m in marks_m])
    loads_m3 = np.linspace(
        watch["least_m3"], max(watch["most_m3"], watch["least_m3"] + 1e-9), weights.load_count
    )
    levels_m = np.interp(sign * loads_m3, marks_m3, marks_m)
    flows_m3s, powers_kw = (
        np.array([np.interp(levels_m, stages.levels_m, values) for values in table])
        for table in (stages.flows_m3s, stages.powers_kw)
    )
    # With free power, or none needed, energy alone still decides.
    prices = prices if np.abs(prices).max() > 0 else np.ones_like(prices)
    dearest = np.abs(prices).max() * powers_kw[-1].mean() / 3600 / max(flows_m3s[-1].mean(), 1e-12) or 1.0
    span_m = max(station.high_m - station.low_m, 1e-9)
    off_target = (
        0 * levels_m if tank.target_level_m is None else ((levels_m - tank.target_level_m) / span_m) ** 2
    )
    running = np.count_nonzero(stages.settings, axis=1)
    period_s = float(durations_s.max())
    start_cost = (
        weights.start * powers_kw[-1].mean() / len(station.pumps) * np.abs(prices).mean() * period_s / 3600
    )
    problem = _Problem(
        loads_m3,
        flows_m3s,
        powers_kw,
        100 * dearest * station.capacity_m3s * off_target,
        running * (start_cost > 0),
        prices,
        durations_s,
        np.ascontiguousarray(chain.usual_m3s),
        chain.centres_m3s,
        chain.first,
        chain.outcomes,
        float(plant.step_s),
        float(start_cost),
        float(weights.breach * dearest),
        # The guard stops the pumps there, so that costs the plan little, though it must never look free.
        float(dearest * (0.03 if weights.guarded else weights.breach)),
        float(station.capacity_m3s * plant.step_s) if weights.guarded else np.nan,
    )
    bins, steps = len(chain.centres_m3s), np.arange(weights.sweeps * len(prices))[::-1].copy()
    starts, stops = switches_m3 = np.zeros((2, len(prices), bins, len(running) - 1), np.float32)
    values = np.zeros((bins, problem.running.max() + 1, weights.load_count))
    # A piece at a time, since compiled code neither reports progress nor hears Ctrl-C.
    piece = max(PIECE_WORK // (flows_m3s.size * len(chain.outcomes)), 1)
    for done in range(0, len(steps), piece):
        values = _go_back(problem, watch, steps[done : done + piece], values, switches_m3)
        if progress:
            progress(done / len(steps))
    # A higher stage never starts before a lower one, and none stops beyond where it starts.
    starts = np.minimum.accumulate(starts[..., ::-1], axis=-1)[..., ::-1]
    stops = np.minimum.accumulate(np.minimum(stops, starts)[..., ::-1], axis=-1)[..., ::-1]

    def millimetres(loads: NDArray[np.float32]) -> NDArray[np.int32]:
        found = np.round(1000 * np.interp(sign * loads, marks_m3, marks_m))
        return np.where(np.isinf(loads), sign * NEVER_MM, found).astype(np.int32)

    return millimetres(starts), millimetres(stops)
