"""`optimum` for a drainage network: a joint plan, unless simpler controls prove better on the same flows."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

from controllers.guard import GuardRoutine
from controllers.modelled import as_twin
from controllers.network.equal_filling import EqualFilling
from controllers.network.joint.forecast import Forecast, forecast
from controllers.network.joint.programme import Layout
from controllers.network.joint.rolling import Planner
from controllers.network.joint.routes import driven_routes, passive_routes, stores
from controllers.network.search import spilled_m3
from controllers.network.topology import feeders
from controllers.optimum import Optimum, too_long
from controllers.retuned import Hindsight, within_rules
from controllers.switches import LevelSwitches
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
from twin.simulation import Progress, Twin, part_of, simulate

SAME_SPILL = 1e-4  # of the least: within this, cost decides
STAND_IN = routine_layout(inner_at=int)


def _within_limits(plant: Plant, routine: Routine) -> Routine:
    """The guard holds the rules and the daily start limits. With foresight it need fear no storm.

    A plan leaves a range only to avoid a spill, so the guard allows that, except where it counts starts against it.
    """
    counted = {pump.tank for pump in plant.pumps.values() if pump.max_starts_per_day}
    if not (plant.rules or counted):
        return routine
    limits_m, filled = hard_limits_m(plant), {part.tank for part in plant.actuators.values() if part.fills}
    wider = {
        name: {"operating_range_m": [low_m, limits_m[name][1]]}
        for name, (low_m, _) in operating_ranges_m(plant).items()
        if name not in counted | filled and low_m < limits_m[name][1]
    }
    return GuardRoutine(plant.changed(guard={"doubling_s": 1e9}, tanks=wider), routine)


def _joint_plans(
    plant: Plant,
    conditions: Conditions,
    layout: Layout,
    ahead: Forecast,
    progress: Progress | None,
    exact: bool,
) -> list[tuple[Result, Routine]]:
    """Under a demand charge it plans twice, since a peak that a month reaches in the end is free from its start."""
    found, peaks_kw, count = [], dict[int, float](), 2 if plant.tariff.demand_charge else 1
    for number in range(count):
        planner = Planner(layout, ahead, peaks_kw, exact)
        with Twin(plant, conditions, _within_limits(plant, planner.follower())) as twin:
            planner.run(twin, part_of(progress, number, count))
            found.append((twin.result(), _within_limits(plant, planner.follower())))
        peaks_kw = planner.peaks_kw
    return found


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


def _rivals(
    plant: Plant, twin: Plant, flows: Conditions, progress: Progress
) -> dict[str, Callable[[], Routine]]:
    found: dict[str, Callable[[], Routine]] = {
        "the present controls": lambda: within_rules(LevelSwitches().routine(plant))
    }
    if feeders(plant):
        found["equal filling"] = lambda: within_rules(EqualFilling().routine(plant))
    if plant.pumps and not too_long(twin, flows):
        found["a schedule for each station alone"] = partial(Optimum(flows, progress).routine, twin)
    return found


def _best(plant: Plant, tried: list[tuple[Result, Routine]]) -> Routine:
    """Spills come first and cost second. Of equals, the first."""
    results = [result for result, _ in tried]
    spills_m3, costs = [spilled_m3(plant, each) for each in results], costs_at_equal_storage(plant, results)
    allowed_m3 = (1 + SAME_SPILL) * min(spills_m3) + 1e-6
    fine = [number for number, own_m3 in enumerate(spills_m3) if own_m3 <= allowed_m3]
    return tried[min(fine, key=costs.__getitem__)][1]


class NetworkOptimum(Hindsight):
    """Under a model it plans on the twin's hydraulics, from the levels that the engine reaches."""

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        if not plant.actuators:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        twin, flows = plant, self.conditions
        if flows.model:
            twin, whole, _ = as_twin(plant, [flows])
            flows = replace(whole, end_ms=flows.end_ms)
        tanks = stores(twin)
        layout = Layout(twin, tanks, driven_routes(twin, tanks), passive_routes(twin, tanks))
        ahead, left = forecast(twin, flows, layout.driven), Event()

        def carry_on(share: float) -> None:
            if left.is_set():
                raise CancelledError

        def tried(name: str, make: Callable[[], Routine]) -> tuple[Result, Routine]:
            beginning = (routine := make()).snapshot()
            result = simulate(plant, self.conditions, routine, progress=carry_on)
            routine.restore(beginning)
            return result, _StandIn(routine, name)

        joint = partial(_joint_plans, plant, self.conditions, layout, ahead)
        with ThreadPoolExecutor(1) as beside:
            try:
                rivals = [beside.submit(tried, *own) for own in _rivals(plant, twin, flows, carry_on).items()]
                found = joint(self.progress, exact=False) + [each.result() for each in rivals]
            finally:
                left.set()
        if isinstance(_best(plant, found), _StandIn) and not all(route.gates for route in layout.driven):
            found = joint(None, exact=True) + found
        return _best(plant, found)
