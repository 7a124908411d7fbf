"""`optimum` for a drainage network: a joint plan, unless simpler controls prove better on the same flows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from controllers.guard import GuardRoutine
from controllers.modelled import as_twin
from controllers.network.equal_filling import EqualFilling
from controllers.network.joint.forecast import Forecast, forecast
from controllers.network.joint.rolling import Lessons, Planner
from controllers.network.joint.routes import Layout, layout_of
from controllers.network.spills import STREET, flooded_m3, spilled_m3
from controllers.network.topology import feeders
from controllers.optimum import Optimum, too_long
from controllers.retuned import Hindsight, within_rules
from controllers.switches import LevelSwitches
from controllers.trials import beside
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel.compiled import Entry, record
from twin.kernel.panel import consult
from twin.model.limits import hard_limits_m, operating_ranges_m
from twin.model.plant import Plant
from twin.observation import Observation
from twin.results import Result
from twin.routine import Routine, routine_layout
from twin.saving import costs_at_equal_storage
from twin.seams import ModelControls
from twin.simulation import Progress, Twin, simulate

SAME_SPILL = 1e-4  # of the least: within this, cost decides
CLOSE_SPILL = 1.1  # times the joint plan's: a rival that spills more on the twin is not tried in the engine
MOST_RUNS = 4  # of the joint plan
START_WEIGHTS = (0.15, 0.6, 2.4)  # for the stations' own schedules, under a daily start limit
STAND_IN = routine_layout(inner_at=int)


class Tried(NamedTuple):
    result: Result
    routine: Routine  # which has yet to run, and gives that result again


def _start_limited(plant: Plant) -> set[str]:
    return {pump.tank for pump in plant.pumps.values() if pump.max_starts_per_day}


def _within_limits(plant: Plant, routine: Routine) -> Routine:
    """The guard holds the rules and the daily start limits. With foresight it need fear no storm.

    A plan leaves a range only to avoid a spill, so the guard allows that, except where it counts starts against it.
    """
    counted = _start_limited(plant)
    if not (plant.rules or counted):
        return routine
    limits_m, filled = hard_limits_m(plant), {part.tank for part in plant.actuators.values() if part.fills}
    wider = {
        name: {"operating_range_m": [low_m, limits_m[name][1]]}
        for name, (low_m, _) in operating_ranges_m(plant).items()
        if name not in counted | filled and low_m < limits_m[name][1]
    }
    return GuardRoutine(plant.changed(guard={"doubling_s": 1e9}, tanks=wider), routine)


def _joint_plan(
    plant: Plant,
    conditions: Conditions,
    layout: Layout,
    ahead: Forecast,
    progress: Progress | None,
    exact: bool,
) -> Tried:
    """It plans again after a run that flooded a street, and after the first under a demand charge."""
    found, known = [], Lessons({}, [])
    for number in range(MOST_RUNS):
        planner = Planner(layout, ahead, known, exact)
        with Twin(plant, conditions, _within_limits(plant, planner.follower())) as twin:
            learned = planner.run(twin, progress and partial(_onward, progress, number))
            found.append(Tried(twin.result(), _within_limits(plant, planner.follower())))
        if learned.narrow == known.narrow and (number or not plant.tariff.demand_charge):
            break
        known = learned
    return _best(plant, found, STREET - 1)


def _onward(progress: Progress, number: int, share: float) -> None:
    """Each run takes most of what is left of the bar, since it may be the last."""
    progress(1 - (1 - 0.7 * share) * 0.3**number)


@Entry
def _stand_in(routine_at: int, panel_at: int) -> int:
    return consult(record(routine_at, STAND_IN).inner_at, panel_at)


class _StandIn(Routine):
    """Other controls, with a remark that says so."""

    needs_estimate = False

    def __init__(self, inner: Routine, name: str) -> None:
        super().__init__(inner.plant, _stand_in, STAND_IN, every_step=True, inner=inner)
        self._inner, self._name, self.settings = inner, name, inner.settings
        self.record["settings_at"] = inner.record["settings_at"]

    def reason(self, observation: Observation) -> str:
        return self._inner.reason(observation)

    def notes(self) -> dict[str, Any]:
        return super().notes() | {"remark": f"It ran {self._name}, since its joint plan did no better."}


class _OwnControls(_StandIn, ModelControls):
    pass


def _present_controls(plant: Plant, conditions: Conditions) -> Routine:
    """The guard cannot hold a model's own controls to the rules, so there the plant file's switches stand for them."""
    switches = LevelSwitches().routine(plant)
    if conditions.model and not plant.rules:
        return _OwnControls(switches, "the model's own controls")
    return _StandIn(within_rules(switches), "the present controls")


def _rivals(twin: Plant, flows: Conditions, progress: Progress) -> Iterator[Routine]:
    if feeders(twin):
        yield _StandIn(_within_limits(twin, EqualFilling().routine(twin)), "equal filling")
    if twin.pumps and not too_long(twin, flows):
        for weight in START_WEIGHTS if _start_limited(twin) else (0.0,):
            alone = Optimum(flows, progress, weight).routine(twin)
            yield _StandIn(
                _within_limits(twin, alone) if weight else alone, "a schedule for each station alone"
            )


def _tried(plant: Plant, conditions: Conditions, routine: Routine, progress: Progress | None = None) -> Tried:
    beginning = routine.snapshot()
    result = simulate(plant, conditions, routine, progress=progress)
    routine.restore(beginning)
    return Tried(result, routine)


def _limits_broken(result: Result) -> int:
    rules = sum(count > 0 for tank in result.tanks.values() for count in tank.rule_breaches.values())
    return rules + sum("max_starts_per_day" in alarm for alarm in result.alarms)


def _best(plant: Plant, tried: list[Tried], street_weight: float = 0.0) -> Tried:
    """Spills come first, then the stated limits, and then cost. Of equals, the first."""
    results = [each.result for each in tried]
    spills_m3 = [spilled_m3(plant, each) + street_weight * flooded_m3(plant, each) for each in results]
    allowed_m3, costs = (1 + SAME_SPILL) * min(spills_m3) + 1e-6, costs_at_equal_storage(plant, results)
    fine = [number for number, own_m3 in enumerate(spills_m3) if own_m3 <= allowed_m3]
    return tried[min(fine, key=lambda number: (_limits_broken(results[number]), costs[number]))]


class NetworkOptimum(Hindsight):
    """Under a model it plans on the twin's hydraulics, from the levels that the engine reaches."""

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        return self._chosen(plant).routine

    def result(self, plant: Plant, name: str, trace: bool | float) -> Result:
        """It has already run what it chooses, so only a trace needs another run."""
        return (
            super().result(plant, name, trace)
            if trace
            else replace(self._chosen(plant).result, controller=name)
        )

    def _chosen(self, plant: Plant) -> Tried:
        if not plant.actuators:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        twin, conditions, flows, matches = plant, self.conditions, self.conditions, True
        if conditions.model:
            twin, whole, (imported,) = as_twin(plant, [conditions])
            flows, matches = replace(whole, end_ms=conditions.end_ms), not imported.mismatch
        layout = layout_of(twin)
        joint = partial(_joint_plan, plant, conditions, layout, forecast(twin, flows, layout.driven))
        with beside() as (pool, carry_on):
            present = pool.submit(_tried, plant, conditions, _present_controls(plant, conditions), carry_on)
            on_twin = pool.submit(
                lambda: [_tried(twin, flows, own, carry_on) for own in _rivals(twin, flows, carry_on)]
            )
            found, rivals = [joint(self.progress, exact=False), present.result()], on_twin.result()
        if conditions.model:
            close_m3 = CLOSE_SPILL * spilled_m3(plant, found[0].result) + 1 if matches else math.inf
            rivals = [
                _tried(plant, conditions, own.routine)
                for own in rivals
                if spilled_m3(plant, own.result) < close_m3
            ]
        found += rivals
        if _best(plant, found) is not found[0] and not all(route.gates for route in layout.driven):
            found.insert(0, joint(None, exact=True))
        return _best(plant, found)
