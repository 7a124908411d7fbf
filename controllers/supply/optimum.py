"""`optimum` for a supply network: one schedule for all its pumps, corrected until it holds where it is run."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from controllers.guard import GuardRoutine
from controllers.present import PresentControls
from controllers.retuned import Hindsight
from controllers.supply.annealing import Cooling, anneal_schedule
from controllers.supply.checks import NO_RULE, Check, switches_of
from controllers.supply.probing import problem_for
from controllers.supply.problem import Problem, part
from controllers.supply.simulation import Horizon, Network, simulate
from controllers.trials import in_threads
from twin.clock import DAY_MS, local_time
from twin.errors import InputError
from twin.kernel.compiled import Entry, pointer, record
from twin.kernel.panel import settings_of
from twin.kernel.records import PANEL
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.series import Floats, Rows

MOST_DAYS = 366
PERIOD_S = 900
DAILY_RUNS = 4  # for a pump without a limit
START_COST = 6e-4  # of a day's cost, so that no start is idle
WORK = 1.2e9  # for each of the first day's searches; the days after it share as much again
SEARCHES = 4
LEAST_DAILY_WORK = 0.05  # of WORK
HOT, WARM, COLD = 5e-3, 5e-4, 3e-5
ROUNDS = 8
MARGIN = 0.0015  # of a tank, at its reserve and at the end, so that the schedule also holds at another step
RANGE_MARGIN = 0.01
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
        self._conditions, self._on = problem.conditions, np.ascontiguousarray(on)
        self._on.flags.writeable = False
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
    tanks["low"] += insets * (tanks["low"] > 0)
    tanks["high"] -= insets * (tanks["high"] < 1)  # a full tank shuts its own inlet
    tanks["low"], tanks["high"] = (
        np.minimum(tanks["low"], tanks["fill"]),
        np.maximum(tanks["high"], tanks["fill"]),
    )
    tanks["least"], tanks["target"] = leasts, np.minimum(targets, tanks["high"])
    tanks["restocking"], tanks["worth"] = 6 * tanks["worth"] + 0.3, 0.0
    net.drives["start_cost"] = START_COST
    return net


def _planned(problem: Problem, net: Network, horizon: Horizon, on: Rows, round_: int) -> Rows:
    """Day by day, each with the next in view. Each view must end with the water that the run began with."""
    periods, step_s, on = horizon.periods, problem.plant.step_s, on.copy()
    days = [*np.flatnonzero(periods["new_day"]).tolist(), len(periods)]
    steps = np.append(np.ceil(periods["start_s"] / step_s - 1e-6), on.shape[1]).astype(np.int64)
    daily_runs = min(int(net.drives["daily_starts"].max()), DAILY_RUNS)
    for day, (first, last) in enumerate(list(pairwise(days))[: max(len(days) - 2, 1)]):
        end = days[min(day + 2, len(days) - 1)]
        view, begin = part(horizon, first, end), steps[first]
        if day and not round_:  # tomorrow will be much like today
            on[:, steps[last] : steps[end]] = on[
                :, np.resize(np.arange(begin, steps[last]), steps[end] - steps[last])
            ]
        switches_s = switches_of(
            on[:, begin : steps[end]], begin, step_s, 2 * daily_runs * (1 + (end > last)) + 2
        )
        fresh = not (day or round_)
        share = 1 if fresh else max((0.3 if round_ else 2) / max(len(days) - 2, 1), LEAST_DAILY_WORK)
        share *= max(len(on) / 4, 1)
        # Corrections hold only near the schedule that they came from, so each round strays less.
        heat = HOT if fresh else max(WARM / 3**round_, COLD)
        coolings = [
            Cooling(seed + SEARCHES * round_, problem.tries(view, WORK * share), heat, COLD)
            for seed in range(SEARCHES if fresh else 2)
        ]
        found = in_threads(partial(anneal_schedule, net, view, switches_s, step_s), coolings)
        switches_s = min(found, key=lambda each: each[0])[1]
        middles_s = (np.arange(begin, steps[end]) + 0.5) * step_s
        on[:, begin : steps[end]] = [np.searchsorted(own_s, middles_s) % 2 for own_s in switches_s]
        simulate(net, part(horizon, first, last), NO_RULE, switches_s, True)
    return on


def _harms(check: Check, unstocked: Floats) -> list[str]:
    tanks = [name for name, lacking in zip(check.result.tanks, unstocked, strict=True) if lacking]
    return check.harms() + [f"{name} ends lower than it began" for name in tanks]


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
        on, began = check.on, check.fills[:, 0]
        leasts, targets, pressure_m = np.full(len(began), 2 * MARGIN), began + MARGIN, PRESSURE_MARGIN_M
        tried = []
        for round_ in range(ROUNDS):
            net = _network(problem, leasts, targets, pressure_m)
            net.tanks["fill"] = began
            on = _planned(problem, net, horizon, on, round_)
            check = Check.of(problem, _controller(problem, on, []))
            unstocked = np.maximum(np.minimum(began, 1 - MARGIN) - check.fills[:, -1], 0.0)
            harms = _harms(check, unstocked)
            rank = len(check.harms()), float(unstocked.sum()), bool(check.warnings), check.result.cost
            tried.append((rank, on, harms))
            if self.progress:
                self.progress((round_ + 1) / ROUNDS)
            if round_ and not harms:
                break
            horizon = horizon._replace(corrections=check.corrections(horizon))
            pressure_m += min(check.pressure_deficit_m, 1.0)
            if round_:  # what the corrections did not mend, margins must
                leasts, targets = (
                    leasts + 0.01 * round_ * check.emptied,
                    targets + np.minimum(2 * unstocked, 0.05),
                )
        _, on, harms = min(tried, key=lambda each: each[0])
        return _controller(problem, on, harms)
