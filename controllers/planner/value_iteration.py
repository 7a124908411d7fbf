"""Dynamic programming for one station, backwards in time, and the switch points that carry out its result.

The state is the period, the flow's bin, the number of pumps running and the backlog: the water that the pumps
have yet to move. Backlogs are counted in cells of an even grid, from 0 at one edge of the operating range.
"""

from typing import NamedTuple

import numpy as np

from twin.kernel.compiled import Rows, compiled, inlined
from twin.series import Floats, Times
from twin.simulation import Progress

PIECE_WORK = 100_000_000  # steps x stages x cells x outcomes


class Problem(NamedTuple):
    """Flows are in cells a second."""

    pumped: Floats  # stage x cell
    powers_kw: Floats
    running: Times  # by stage; all 0 if starts are free
    holding: Floats  # by cell: the cost of a second away from the target level
    prices: Floats  # by period
    durations_s: Floats
    expected: Floats  # period x bin: the flow to keep up with
    ceilings: Floats  # period x bin: the most backlog that the pumps may leave
    needed: (
        Times  # period x bin: the stage that starts on reaching the ceiling; 0 if a stage holds all period
    )
    first: Times  # each bin's outcomes begin here
    outcomes: Rows
    cell_m3: float
    step_s: float
    start_cost: float
    beyond: Floats  # the cost of ending a period 0, 1, 2... cells beyond the grid
    overrun_cost: float  # for each cell pumped below it


@inlined
def _between(values: Floats, place: float) -> float:
    """Linear interpolation, which carries on in a straight line beyond the last value."""
    whole = min(int(place), len(values) - 2)
    below, above = values[np.uint64(whole)], values[np.uint64(whole + 1)]  # unsigned, to skip the wrap-around
    return below + (above - below) * (place - whole)


@inlined
def _pad(p: Problem, later: Floats, padded: Floats) -> None:
    """Extend the values by a grid's length at both ends, so that each outcome is a plain shift."""
    count = later.shape[2]
    for bin in range(later.shape[0]):
        for running in range(later.shape[1]):
            values, into = later[bin, running], padded[bin, running]
            for cell in range(count):
                into[cell], into[count + cell] = values[0], values[cell]
                into[2 * count + cell] = values[count - 1] + p.beyond[cell + 1]


@inlined
def _expect(p: Problem, period: int, bin: int, padded: Floats, ahead: Floats) -> None:
    """The value of ending the period at each backlog, once the error of the expected flow is added."""
    count = ahead.shape[1]
    ahead[:] = 0.0
    for index in range(p.first[bin], p.first[bin + 1]):
        outcome = p.outcomes[index]
        shift = count + min(max(outcome.error_m3s * p.durations_s[period] / p.cell_m3, -count), count - 1.0)
        whole = int(shift)
        upper = outcome.chance * (shift - whole)
        lower = outcome.chance - upper
        for running in range(len(ahead)):
            values, into = padded[outcome.next_bin, running, whole:], ahead[running]
            for cell in range(count):
                into[cell] += lower * values[cell] + upper * values[cell + 1]


@inlined
def _stage_costs(p: Problem, period: int, bin: int, ahead: Floats, costs: Floats) -> None:
    """The cost of each stage at each backlog, now and ever after."""
    duration_s, top, last = p.durations_s[period], ahead.shape[1] - 1.0, len(p.running) - 1
    expected, ceiling, needed = p.expected[period, bin], p.ceilings[period, bin], p.needed[period, bin]
    # The twin takes each step's lift from the level at its start.
    midway = max(duration_s - p.step_s, 0.0) / (2 * duration_s)
    kw_cost = p.prices[period] * duration_s / 3600
    for stage in range(last + 1):
        pumped, powers_kw, later = p.pumped[stage], p.powers_kw[stage], ahead[p.running[stage]]
        for cell in range(len(pumped)):
            change = (expected - pumped[cell]) * duration_s
            end, cost = cell + change, p.holding[cell] * duration_s
            if 0 <= end <= ceiling:
                cost += kw_cost * _between(powers_kw, cell + change * midway) + _between(later, end)
            elif end > 0 and stage < last and (stage >= needed or cell >= ceiling):
                cost = np.inf
            else:
                then, share = (
                    stage,
                    1.0,
                )  # at an edge, another stage takes over after this share of the period
                if needed > 0 and (end < 0 or stage < last):
                    then, share = (0, -cell / change) if end < 0 else (needed, (ceiling - cell) / change)
                middle = min(max(cell + change * share * midway, 0.0), top)
                cost += kw_cost * (
                    share * _between(powers_kw, middle) + (1 - share) * p.powers_kw[then, cell]
                )
                cost += p.start_cost * max(p.running[then] - p.running[stage], 0)
                end = cell + change * share + (1 - share) * (expected - p.pumped[then, cell]) * duration_s
                if end > top:
                    cost += _between(p.beyond, end - top)
                elif end < 0 and then > 0:
                    cost -= end * p.overrun_cost
                cost += _between(ahead[p.running[then]], min(max(end, 0.0), top))
            costs[stage, cell] = cost


@inlined
def _cheapest(p: Problem, costs: Floats, running: int, low: int, high: int, least: Floats) -> None:
    """With `running` pumps running, the least cost among the stages from `low` up to `high`."""
    least[:] = np.inf
    for stage in range(low, high):
        starting, own = p.start_cost * max(p.running[stage] - running, 0), costs[stage]
        for cell in range(len(least)):
            least[cell] = min(least[cell], own[cell] + starting)


@inlined
def _switch_point(p: Problem, less: Floats, more: Floats) -> float:
    """The backlog above which it is best to pay `more`, the cost of some stage or a higher one."""
    gain = best_gain = above = 0.0
    place, best_cell = np.inf, -1
    for cell in range(len(less) - 1, -1, -1):
        advantage = min(less[cell] - more[cell], 1e3 * p.beyond[-1])
        if best_cell == cell + 1 and advantage < 0:  # find where the advantage changes sign
            place -= above / (above - advantage)
        # Where the best stage does not rise steadily with the backlog, this switch loses least overall.
        gain += advantage
        if gain > best_gain:
            best_gain, best_cell, place = gain, cell, float(cell)
        above = advantage
    return place


@compiled
def _go_back(p: Problem, steps: Times, values: Floats, switches: Floats) -> None:
    """Take the values back through these steps. Those of the first cycle also find its switch points."""
    bin_count, running_count, count = values.shape
    stage_count = len(p.running)
    padded, ahead = np.zeros((bin_count, running_count, 3 * count)), np.zeros((running_count, count))
    costs, less, more = np.zeros((stage_count, count)), np.zeros(count), np.zeros(count)
    for step in steps:
        period = step % len(p.prices)
        _pad(p, values, padded)
        for bin in range(bin_count):
            _expect(p, period, bin, padded, ahead)
            _stage_costs(p, period, bin, ahead, costs)
            for running in range(running_count):
                _cheapest(p, costs, running, 0, stage_count, values[bin, running])
            for stage in range(1, stage_count if step == period else 0):
                for on in range(2):
                    _cheapest(p, costs, p.running[stage - 1 + on], 0, stage, less)
                    _cheapest(p, costs, p.running[stage - 1 + on], stage, stage_count, more)
                    switches[on, period, bin, stage - 1] = _switch_point(p, less, more)


def switch_points(
    problem: Problem, final: Floats, extra_steps: int, progress: Progress | None = None
) -> Floats:
    """The backlogs at which each stage above 0 starts and stops: 2 x period x bin x stage. Infinite is never.

    The periods repeat for `extra_steps` more, and `final` is then the cost of each backlog.
    """
    period_count, bin_count = problem.expected.shape
    steps = np.arange(period_count + extra_steps)[::-1].copy()
    switches = np.zeros((2, period_count, bin_count, len(problem.running) - 1))
    values = np.tile(final, (bin_count, problem.running.max() + 1, 1))
    # A piece at a time, since compiled code neither reports progress nor hears Ctrl-C.
    piece = max(PIECE_WORK // (problem.pumped.size * (len(problem.outcomes) + 10)), 1)
    for done in range(0, len(steps), piece):
        _go_back(problem, steps[done : done + piece], values, switches)
        if progress:
            progress(done / len(steps))
    return switches
