"""Dynamic programming for one station, backwards in time, and the switch points that carry out its result.

The state is the period, the flow's bin, the pumps that are running and the backlog: the water that the pumps
have yet to move. Backlogs are counted in cells of an even grid, from 0 at one edge of the operating range.
Training, `optimum` and the agent that plans as it runs all call the one entry, `go_back`.
"""

import numpy as np

from controllers.planner.chain import OUTCOME
from controllers.planner.problem import (
    MAY_TURN,
    MUST_TURN,
    PROBLEM,
    Problem,
    Workspace,
    problem_at,
)
from controllers.planner.views import floats
from twin.kernel.compiled import Entry, inlined, invoke, record, row
from twin.series import Floats
from twin.simulation import Progress

MOST_SHIFT = 0.25  # of the grid. A level that moves further in half a period is switched by the edges
PIECE_WORK = 100_000_000  # steps x stages x cells x outcomes


@inlined
def change_cost(p: Problem, stage: int, then: int) -> float:
    return p.start_cost * p.starts[stage, then] + p.jumps[stage, then]


@inlined
def between(values: Floats, place: float) -> float:
    """Linear interpolation, which carries on in a straight line beyond the last value."""
    whole = min(int(place), len(values) - 2)
    below, above = values[np.uint64(whole)], values[np.uint64(whole + 1)]  # unsigned, to skip the wrap-around
    return below + (above - below) * (place - whole)


@inlined
def _pad(p: Problem, later: Floats, padded: Floats) -> None:
    """Extend the values by a grid's length at both ends, so that each outcome is a plain shift."""
    count = later.shape[2]
    for bin in range(later.shape[0]):
        for state in range(later.shape[1]):
            values, into = later[bin, state], padded[bin, state]
            for cell in range(count):
                into[cell], into[count + cell] = values[0], values[cell]
                into[2 * count + cell] = values[count - 1] + p.beyond[cell + 1]


@inlined
def _expect(p: Problem, period: int, bin: int, padded: Floats, ahead: Floats) -> None:
    """The value of ending the period at each backlog, once the error of the expected flow is added."""
    count = ahead.shape[1]
    ahead[:] = 0.0
    for index in range(p.first[bin], p.first[bin + 1]):
        outcome = row(p.outcomes, index, OUTCOME)
        shift = count + min(max(outcome.error_m3s * p.durations_s[period] / p.cell_m3, -count), count - 1.0)
        whole = int(shift)
        upper = outcome.chance * (shift - whole)
        lower = outcome.chance - upper
        for state in range(len(ahead)):
            values, into = padded[outcome.next_bin, state, whole:], ahead[state]
            for cell in range(count):
                into[cell] += lower * values[cell] + upper * values[cell + 1]


@inlined
def _stage_costs(p: Problem, period: int, bin: int, ahead: Floats, costs: Floats) -> None:
    """The cost of each stage at each backlog, now and ever after."""
    duration_s, top, last = p.durations_s[period], ahead.shape[1] - 1.0, len(p.pumped) - 1
    expected, ceiling, needed = p.expected[period, bin], p.ceilings[period, bin], p.needed[period, bin]
    # The twin takes each step's lift from the level at its start.
    midway = max(duration_s - p.step_s, 0.0) / (2 * duration_s)
    kw_cost, surcharges = p.prices[period] * duration_s / 3600, p.surcharges[p.paid[period]]
    for stage in range(last + 1):
        pumped, powers_kw, later = p.pumped[stage], p.powers_kw[stage], ahead[p.states[stage]]
        surcharge = surcharges[stage]
        for cell in range(len(pumped)):
            change = (expected - pumped[cell]) * duration_s
            end, cost = cell + change, p.holding[cell] * duration_s + surcharge
            if 0 <= end <= ceiling:
                cost += kw_cost * between(powers_kw, cell + change * midway) + between(later, end)
            elif end > 0 and stage < last and (stage >= needed or cell >= ceiling):
                cost = np.inf
            else:
                # At an edge, another stage takes over after this share of the period.
                then, share = stage, 1.0
                if needed > 0 and (end < 0 or stage < last):
                    then = min(needed - 1, stage) if end < 0 else needed
                    share = (min(max(end, 0.0), ceiling) - cell) / change
                middle = min(max(cell + change * share * midway, 0.0), top)
                cost += kw_cost * (share * between(powers_kw, middle) + (1 - share) * p.powers_kw[then, cell])
                cost += change_cost(p, stage, then) + max(surcharges[then] - surcharge, 0.0)
                end = cell + change * share + (1 - share) * (expected - p.pumped[then, cell]) * duration_s
                if end > top:
                    cost += between(p.beyond, end - top)
                elif end < 0 and p.pumped[then, cell] > 0:
                    cost -= end * p.overrun_cost
                cost += between(ahead[p.states[then]], min(max(end, 0.0), top))
            costs[stage, cell] = cost


@inlined
def _cheapest(p: Problem, costs: Floats, now: int, low: int, high: int, least: Floats) -> None:
    """From the stage `now`, the least cost among the stages from `low` up to `high`."""
    least[:] = np.inf
    for stage in range(low, high):
        changing, own = change_cost(p, now, stage), costs[stage]
        for cell in range(len(least)):
            least[cell] = min(least[cell], own[cell] + changing)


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


@inlined
def _find_switches(p: Problem, period: int, bin: int, costs: Floats, work: Floats, into: Floats) -> None:
    """The backlogs at which each stage above 0 starts and stops, as 2 x stage."""
    less, more, ceiling, needed = work[0], work[1], p.ceilings[period, bin], p.needed[period, bin]
    for stage in range(1, len(costs)):
        for on in range(2):
            _cheapest(p, costs, stage - 1 + on, 0, stage, less)
            _cheapest(p, costs, stage - 1 + on, stage, len(costs), more)
            into[on, stage - 1] = _switch_point(p, less, more)
        if needed > 0:
            # A choice is for a whole period, but a level works all through it, so it lies half a period on.
            for on in range(2):
                rate = p.expected[period, bin] - p.pumped[stage - 1 + on, len(less) // 2]
                shift = rate * p.durations_s[period] / 2
                if 0 < into[on, stage - 1] < np.inf and abs(shift) < MOST_SHIFT * len(less):
                    into[on, stage - 1] = max(into[on, stage - 1] + shift, 0.0)
            into[0, stage - 1] = max(min(into[0, stage - 1], ceiling + p.gap * (stage - needed)), p.gap)
            into[1, stage - 1] = min(into[1, stage - 1], into[0, stage - 1] - p.gap)


@inlined
def _turn_over(p: Problem, period: int, values: Floats) -> None:
    """The first bin still owes the turnover, and the last has done it. A single bin owes each that falls due."""
    for state in range(values.shape[1]):
        owing, done = values[0, state], values[-1, state]
        for cell in range(len(owing)):
            if p.turnovers[period] == MUST_TURN or (p.turnovers[period] == MAY_TURN and p.undone[cell] == 0):
                owing[cell] = done[cell] + p.undone[cell]


@Entry
def go_back(at: int, steps: int) -> int:
    """Take the values back by that many steps, from `step`. Those of the first cycle leave their results."""
    own, p = record(at, PROBLEM), problem_at(at)
    bin_count, state_count, stage_count, count = (
        own.bin_count,
        own.state_count,
        own.stage_count,
        own.cell_count,
    )
    values = floats(own.values_at, (bin_count, state_count, count))
    kept = floats(own.costs_at, (own.kept_count, stage_count, count))
    padded = floats(own.padded_at, (bin_count, state_count, 3 * count))
    work = floats(own.work_at, (state_count + 2, count))
    switches = floats(own.switches_at, (own.period_count, bin_count, 2, stage_count - 1))
    uncertain = own.outcome_count > 0
    for _ in range(steps):
        own.step -= 1
        period = own.step % own.period_count
        costs = kept[min(period, len(kept) - 1)]
        if p.turnovers[period]:
            _turn_over(p, period, values)
        if uncertain:
            _pad(p, values, padded)
        for bin in range(bin_count - 1, -1, -1):
            if uncertain:
                _expect(p, period, bin, padded, work[2:])
            _stage_costs(p, period, bin, work[2:] if uncertain else values[bin], costs)
            state = 0
            for stage in range(stage_count):
                if p.states[stage] == state:  # its first stage stands for all that share it
                    _cheapest(p, costs, stage, 0, stage_count, values[bin, state])
                    state += 1
            if own.finds_switches and own.step == period:
                _find_switches(p, period, bin, costs, work, switches[period, bin])
    return 0


def switch_points(
    problem: Problem, final: Floats, extra_steps: int, progress: Progress | None = None
) -> Floats:
    """The backlogs at which each stage above 0 starts and stops: 2 x period x bin x stage. Infinite is never.

    The periods repeat for `extra_steps` more, and `final` is then the cost of each backlog.
    """
    space, steps = Workspace(problem, keeps_costs=False), len(problem.prices) + extra_steps
    space.arrays["values"][:], space.record["step"] = final, steps
    # A piece at a time, since compiled code neither reports progress nor hears Ctrl-C.
    piece = max(PIECE_WORK // (problem.pumped.size * (len(problem.outcomes) + 10)), 1)
    for done in range(0, steps, piece):
        invoke(go_back.at, space.at, min(piece, steps - done))
        if progress:
            progress(done / steps)
    return np.moveaxis(space.arrays["switches"], 2, 0)
