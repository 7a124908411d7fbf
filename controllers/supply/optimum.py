"""`optimum` for a supply network: one schedule for all its pumps, corrected while it runs until it holds there."""

from bisect import bisect_right
from dataclasses import replace
from functools import partial
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from controllers.guard import GuardRoutine
from controllers.guard.starts import allowances
from controllers.present import PresentControls
from controllers.retuned import Hindsight
from controllers.supply.annealing import Cooling, anneal_schedule
from controllers.supply.checks import NO_RULE, Check, first_corrections, switches_of, traced
from controllers.supply.probing import problem_for
from controllers.supply.problem import Problem, part
from controllers.supply.simulation import Horizon, Network, simulate
from controllers.trials import in_threads
from twin.clock import DAY_MS, local_time
from twin.errors import InputError, RunError
from twin.kernel.compiled import Entry, pointer, record
from twin.kernel.panel import settings_of
from twin.kernel.records import PANEL
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.series import Floats, Rows
from twin.units import DAY_S

MOST_DAYS = 366
PERIOD_S = 1800
DAILY_RUNS = 4  # for a pump without a limit
START_COST = 1e-3  # of a day's cost, so that no start is idle
TRIES = 50_000  # in each of the first day's searches
CAPS = np.inf, 0.8, 0.65, 0.5  # one for each search, of the most that the pumps draw
DAILY_SHARE, LEAST_DAILY_SHARE = 0.5, 0.05  # of TRIES, for each later day of a week and of a long run
TEMPERATURES = np.geomspace(2e-2, 3e-5, 9).tolist()  # at the edges of a search's stages
HOT, WARM, STRICT, COOL = (
    0,
    3,
    4,
    5,
)  # stages: of a first plan, a new day's, whole penalties, and a correction
CORRECTION_S = 6 * 3600  # between corrections, and half as long each time as the end nears
ROUNDS = 6
FAR_MISS = 0.01  # of a tank
MARGIN = 0.0015  # of a tank, at its reserve and at the end, so that the schedule also holds at another step
RANGE_MARGIN, EMPTIED_MARGIN = 0.01, 0.02
STRICTNESS = 2.0  # days' costs, for ending a whole tank low, or for an hour a whole tank outside its range
PRESSURE_MARGIN_M = 0.05

SCHEDULE = routine_layout(on_at=int, step_count=int)


@Entry
def _follow(routine_at: int, panel_at: int) -> int:
    own, panel = record(routine_at, SCHEDULE), record(panel_at, PANEL)
    step = min(panel.running_ms // panel.step_ms, own.step_count - 1)
    for drive in range(panel.drive_count):
        settings_of(routine_at)[drive] = pointer(own.on_at, np.uint8)[drive * own.step_count + step]
    return 0


class Schedule(Routine):
    """`on` is drive x step."""

    needs_estimate = False

    def __init__(self, problem: Problem, on: Rows, harms: list[str]) -> None:
        self._conditions, self._on = problem.conditions, np.ascontiguousarray(on).view()
        self._on.flags.writeable = False  # so that snapshots leave it out
        super().__init__(
            problem.plant, _follow, SCHEDULE, every_step=True, on=self._on, step_count=on.shape[1]
        )
        self.alarms = (f"No schedule was found that keeps every limit: {'; '.join(harms)}.",) * bool(harms)

    def _time(self, step: int, side: Any) -> str:
        spans = self._conditions.spans
        ends_ms = np.cumsum(spans[:, 1] - spans[:, 0])
        running_ms = min(step * self.plant.step_ms, ends_ms[-1])
        span = np.searchsorted(ends_ms, running_ms, side)
        return local_time(int(spans[span, 1] - ends_ms[span] + running_ms), self.plant.timezone).isoformat()

    def reason(self, observation: Observation) -> str:
        return "It follows a schedule that was planned with the whole demand known."

    def notes(self) -> dict[str, Any]:
        runs = [
            {"pump": name, "start": self._time(start, "right"), "stop": self._time(stop, "left")}
            for name, own in zip(self.plant.actuators, switches_of(self._on, 0, 1), strict=True)
            for start, stop in own.reshape(-1, 2).tolist()
            if start < stop
        ]
        return {
            "remark": "It knows the whole demand in advance, so it is a baseline only.",
            "pump_schedule": runs,
        }


def _controller(problem: Problem, on: Rows, harms: list[str]) -> Routine:
    schedule = Schedule(problem, on, harms)
    # Only the guard holds a top speed, or a limit on the change of flow.
    unplanned = any(rules.max_speed or rules.max_flow_change for rules in problem.plant.rules.values())
    return GuardRoutine(problem.plant, schedule) if unplanned else schedule


def _network(problem: Problem, leasts: Floats, targets: Floats, pressure_margin_m: float) -> Network:
    net = problem.network(pressure_margin_m)
    tanks = net.tanks
    insets = np.minimum(RANGE_MARGIN, (tanks["high"] - tanks["low"]) / 4)
    tanks["least"], tanks["target"] = leasts, np.minimum(targets, 1.0)
    tanks["low"] += insets * (tanks["low"] > 0)
    # A full tank shuts its own inlet.
    tanks["high"] = np.maximum(tanks["high"] - insets * (tanks["high"] < 1), tanks["target"] + MARGIN)
    net.drives["start_cost"] = START_COST
    return net


def _searched(
    net: Network,
    view: Horizon,
    switches_s: Floats,
    step_s: float,
    stage: int,
    tries: float,
    cap_kw: float,
    seed: int,
) -> tuple[float, Floats]:
    """From that stage on. Penalties rise from near the water's worth, since strict ones would freeze it early."""
    lenient, net = 6 * net.tanks["worth"] + 0.015, net._replace(tanks=net.tanks.copy())
    net.tanks["worth"], each = 0.0, round(tries / (len(TEMPERATURES) - 1 - stage))
    for number in range(stage, len(TEMPERATURES) - 1):
        rise = min(number / STRICT, 1)
        net.tanks["restocking"] = lenient * (1 + STRICTNESS / lenient) ** rise
        net.tanks["straying"] = (lenient / 30) ** (1 - rise) * STRICTNESS**rise
        capped = view._replace(cap_kw=cap_kw if number <= STRICT else np.inf)
        cooling = Cooling(len(TEMPERATURES) * seed + number, each, *TEMPERATURES[number : number + 2])
        cost, switches_s = anneal_schedule(net, capped, switches_s, step_s, cooling)
    return cost, switches_s


def _stops(periods: Rows) -> list[int]:
    """The periods at whose start the schedule is planned again, and their count."""
    ends_s = periods["end_s"][-1] - CORRECTION_S / 2 ** np.arange(1, 4)
    times_s = np.append(np.arange(0, periods["end_s"][-1], CORRECTION_S), ends_s)
    stops = np.searchsorted(periods["start_s"], times_s), np.flatnonzero(periods["new_day"]), [len(periods)]
    return list(np.unique(np.concatenate(stops)).tolist())


def _planned(
    problem: Problem, net: Network, horizon: Horizon, on: Rows, round_: int, afresh: bool
) -> tuple[Rows, Check]:
    """Plan while it runs, from the levels that it has really reached, so that no error of the table adds up.

    Each day has the next in view, and each view must end with the water that the run began with.
    """
    periods, step_s, on = horizon.periods, problem.plant.step_s, np.array(on, order="C")
    days = [*np.flatnonzero(periods["new_day"]).tolist(), len(periods)]
    steps = np.append(np.ceil(periods["start_s"] / step_s - 1e-6), on.shape[1]).astype(np.int64)
    daily_runs = min(int(net.drives["daily_starts"].max()), DAILY_RUNS)
    share = max(DAILY_SHARE * min(7 / (len(days) - 1), 1), LEAST_DAILY_SHARE)
    repeats = max(round(6 / len(on)), 1)  # a few pumps gain more from many short searches
    tries = TRIES / repeats
    correction, daily = (COOL, tries * share / 5, np.inf), (WARM, tries * share, np.inf)

    def plan(first: int, end: int, searches: list[tuple[int, float, float]]) -> Floats:
        """Each search is a first stage, a number of tries and a cap."""
        view, begin = part(horizon, first, end), steps[first]
        runs = daily_runs * (1 + int(view.periods["new_day"][1:].sum())) + 1
        switches_s = switches_of(on[:, begin : steps[end]], begin, step_s, 2 * runs)
        search = partial(_searched, net, view, switches_s, step_s)
        found = in_threads(lambda own: search(*own[1], seed=own[0]), enumerate(searches, 100 * round_))
        switches_s = min(found, key=lambda each: each[0])[1]
        middles_s = (np.arange(begin, steps[end]) + 0.5) * step_s
        on[:, begin : steps[end]] = [np.searchsorted(own_s, middles_s) % 2 for own_s in switches_s]
        return switches_s

    if afresh:
        plan(0, days[1], [correction, *((HOT, tries, 2 * problem.usual_kw * cap) for cap in CAPS * repeats)])
        plan(0, days[1], [(STRICT, TRIES, np.inf), (COOL, TRIES, np.inf)])
    with traced(problem, _controller(problem, on, [])) as twin:
        for first, last in pairwise(_stops(periods)):
            tomorrow = bisect_right(days, first)
            end = days[min(tomorrow + 1, len(days) - 1)]
            if (new_day := first in days) and afresh:  # tomorrow will be much like today
                today = np.arange(steps[first], midnight := steps[days[tomorrow]])
                on[:, midnight : steps[end]] = on[:, np.resize(today, steps[end] - midnight)]
            switches_s = plan(first, end, [correction, daily] if new_day else [correction])
            twin.run(until_ms=int(periods["end_ms"][last - 1]))
            simulate(net, part(horizon, first, last), NO_RULE, switches_s, True)
            net.tanks["fill"] = list(map(problem.fill, range(len(net.tanks)), twin.network.tanks["level_m"]))
        return on, Check.read(problem, twin.result())


class _Attempt(NamedTuple):
    rank: tuple[int, float, bool, float]
    on: Rows
    harms: list[str]
    unstocked: Floats  # by tank, the fill that it lacks at the end

    @classmethod
    def of(cls, on: Rows, check: Check) -> "_Attempt":
        plant, result = check.problem.plant, check.result
        unstocked = np.maximum(np.minimum(check.fills[:, 0], 1 - MARGIN) - check.fills[:, -1], 0.0)
        days = np.flatnonzero(np.diff(check.times_s[:-1] // DAY_S, prepend=-1))
        starts = np.add.reduceat(np.diff(check.on.astype(int), prepend=0) > 0, days, axis=1).max(axis=1)
        busy = compress(plant.actuators, starts > allowances(plant)["daily"])
        harms = check.harms() + [f"{name} starts too often" for name in busy]
        rank = len(harms), float(unstocked.sum()), bool(check.warnings), result.cost
        harms += [f"{name} ends lower than it began" for name in compress(result.tanks, unstocked)]
        return cls(rank, on, harms, unstocked)


class SupplyOptimum(Hindsight):
    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        conditions = self.conditions
        if not plant.actuators:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        if conditions.duration_s * 1000 > MOST_DAYS * DAY_MS:
            raise InputError(
                f"optimum plans a supply network for at most {MOST_DAYS} days. Give a shorter run."
            )
        # A schedule cannot answer a fault, so it is planned without them.
        faultless = replace(conditions, scenario=conditions.scenario.model_copy(update={"faults": []}))
        problem = problem_for(plant, faultless)
        horizon = problem.horizon(plant.step_ms * max(round(PERIOD_S / plant.step_s), 1))
        check = Check.of(problem, PresentControls())
        on, began, present = check.on, check.fills[:, 0], _Attempt.of(check.on, check)
        tried, corrections = list[_Attempt](), first_corrections(problem, horizon)
        leasts, targets, pressure_m = np.full(len(began), 2 * MARGIN), began + MARGIN, PRESSURE_MARGIN_M
        targets += PERIOD_S * np.abs(corrections).mean(axis=0)  # the last period's error stays
        for round_ in range(ROUNDS):
            net = _network(problem, leasts, targets, pressure_m)
            net.tanks["fill"] = began
            # A single day that missed by far is worth a new search, with its own corrections.
            missed = len(tried) == 1 and tried[0].rank[:2] > (0, FAR_MISS) and conditions.duration_s <= DAY_S
            try:
                on, check = _planned(
                    problem, net, horizon._replace(corrections=corrections), on, round_, missed or not tried
                )
            except RunError:  # the engine could not run this one
                if round_ == ROUNDS - 1 and not tried:
                    raise
                continue
            tried.append(attempt := _Attempt.of(on, check))
            if self.progress:
                self.progress((round_ + 1) / ROUNDS)
            if not attempt.harms or (tried[1:] and np.array_equal(on, tried[-2].on)):
                break
            corrections = check.corrections(horizon)
            leasts = leasts + EMPTIED_MARGIN * (round_ + 1) * check.emptied
            targets = targets + np.minimum(2 * attempt.unstocked, 0.05)
            pressure_m += check.pressure_lack_m and check.pressure_lack_m + PRESSURE_MARGIN_M
        if present.rank < min(each.rank for each in tried):
            tried.append(_Attempt.of(present.on, Check.of(problem, _controller(problem, present.on, []))))
        best = min(tried, key=lambda each: each.rank)
        return _controller(problem, best.on, best.harms)
