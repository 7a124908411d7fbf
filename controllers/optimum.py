"""The cheapest schedule for an inflow that is known in advance. No station can know that: it is a yardstick."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from controllers.guard import GuardRoutine, watches
from controllers.planner.experience import certain, experience, period_ms, turnover_s
from controllers.planner.stages import stages_of
from controllers.planner.table import StationTable, TableRoutine
from controllers.planner.value_iteration import Weights, switch_levels_mm
from controllers.retuned import RetunedSwitches, Yardstick, best_levels
from controllers.stations import Station, in_order_of_influence, stations
from controllers.switches import LevelSwitches
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.plant import Plant
from twin.results import Result
from twin.routine import Routine
from twin.seams import AnyController
from twin.simulation import Progress, part_of, simulate

BREACH_WEIGHT = 1000.0
MAX_DECISIONS = 3_000_000  # periods x stations
WORK = 200_000_000  # periods x stages x levels: a long run gets a coarser grid of levels
ALLOWANCE = 0.0005  # of all the water, or ten times that of the time: harm beyond the level switches'
FEWEST_PERIODS = 4  # to empty a tank; in fewer, a schedule is too coarse to follow its level


class _Schedule(TableRoutine):
    def notes(self) -> dict[str, Any]:
        apart = " Each station is planned on its own, so a joint plan might save more." * (
            len(self.stations) > 1
        )
        return {"remark": f"It knows the whole inflow in advance, so it is a yardstick only.{apart}"}


def _plan(
    plant: Plant, conditions: Conditions, found: list[Station], period: int, progress: Progress | None
) -> Callable[[], Routine]:
    # With foresight there is no reading error to allow for, only the rounding to 1 mm.
    limits = watches(plant.changed(guard={"margin_m": 0.002}), found)
    tables: dict[int, StationTable] = {}
    controller: AnyController = LevelSwitches()
    layers = in_order_of_influence(found)
    layers[0] = list(range(len(found)))  # every station needs some table before the twin can run any
    jobs = count()
    for layer in layers:
        seen = experience(plant, conditions, controller, found, period)
        for number in layer:
            report = part_of(progress, next(jobs), sum(map(len, layers)))
            stages = stages_of(plant, found[number])
            chain = certain(np.ascontiguousarray(seen.loads_m3s[number]))
            loads = int(np.clip(WORK / (len(seen.prices) * len(stages.settings)), 60, 800))
            weights = Weights(BREACH_WEIGHT, start=0.0, guarded=False, load_count=loads, sweeps=1)
            levels_mm = switch_levels_mm(
                plant,
                found[number],
                limits[number],
                stages,
                chain,
                seen.prices,
                seen.duration_s,
                weights,
                report,
            )
            tables[number] = StationTable(stages.settings, chain.usual_m3s, chain.edges_m3s, *levels_mm)
        schedule = partial(_Schedule, plant, list(tables.values()), begins_ms=seen.start_ms)
        controller = schedule()
    return schedule


def _harmful(tried: Result, present: Result, duration_s: float) -> bool:
    lost_m3 = tried.overflow_m3 + tried.shortfall_m3 - present.overflow_m3 - present.shortfall_m3
    return (
        lost_m3 > ALLOWANCE * (present.inflow_m3 + present.demand_m3)
        or tried.below_reserve_s - present.below_reserve_s > 10 * ALLOWANCE * duration_s
    )


class Optimum(Yardstick):
    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        found, conditions = stations(plant), self.conditions
        if not found:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        period = period_ms(plant, found, timed=False)
        if conditions.duration_s * 1000 / period * len(found) > MAX_DECISIONS:
            raise InputError(f"optimum plans at most {MAX_DECISIONS:,} decisions. Give a shorter run.")
        schedule, present = (
            _plan(plant, conditions, found, period, self.progress),
            simulate(plant, conditions, LevelSwitches()),
        )

        def is_harmful(tried: Result) -> bool:
            return _harmful(tried, present, conditions.duration_s)

        planned = simulate(plant, conditions, schedule())
        coarse = min(turnover_s(plant, station) for station in found) < FEWEST_PERIODS * period / 1000
        if not (coarse or is_harmful(planned)):
            return schedule()
        # A schedule foresees neither faults nor what comes back round a loop, and a spill must not pass for a
        # saving. So it has to beat itself behind the guard, which need fear no storm, and the best fixed levels.
        stormless, levels_m = plant.changed(guard={"doubling_s": 1e9}), best_levels(plant, conditions)
        rivals: list[Callable[[], Routine]] = [
            schedule,
            lambda: GuardRoutine(stormless, schedule()),
            partial(RetunedSwitches, plant, levels_m),
        ]
        results = [planned, *(simulate(plant, conditions, rival()) for rival in rivals[1:])]
        ranks = [(is_harmful(result), result.cost) for result in results]
        return rivals[ranks.index(min(ranks))]()
