"""The cheapest schedule for an inflow that is known in advance. No station can know that: it is a baseline."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from controllers.guard import GuardRoutine
from controllers.guard.limits import station_limits
from controllers.planner.chain import certain
from controllers.planner.experience import experience, period_ms, turnover_s
from controllers.planner.model import StationModel
from controllers.planner.stages import stages_of
from controllers.planner.table import StationTable, TableRoutine, fixed_table
from controllers.retuned import Hindsight, Levels, RetunedSwitches, best_levels
from controllers.stations import Station, in_order_of_influence, stations
from controllers.switches import LevelSwitches
from controllers.trials import Trials
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.plant import Plant
from twin.results import Result
from twin.routine import Routine
from twin.saving import costs_at_equal_storage
from twin.seams import AnyController
from twin.simulation import Progress, part_of

MAX_DECISIONS = 3_000_000  # periods x stations
WORK = 200_000_000  # periods x stages x cells: a long run gets a coarser grid of levels
ALLOWANCE = 0.0005  # of all the water, or ten times that of the time: harm beyond the level switches'
FLOOD_HARM = 1.05  # times the level switches': the level at which a flood finds a tank is luck
RESTOCKING = 4  # times as long as the pumps take to empty the range
FEWEST_PERIODS = 6  # to empty a range; in fewer, a schedule is too coarse to follow its level


class _Schedule(TableRoutine):
    def notes(self) -> dict[str, Any]:
        apart = " Each station is planned on its own, so a joint plan might save more." * (
            len(self.stations) > 1
        )
        return {"remark": f"It knows the whole inflow in advance, so it is a baseline only.{apart}"}


def _plan(
    plant: Plant, conditions: Conditions, found: list[Station], period: int, progress: Progress | None
) -> Callable[[], Routine]:
    # With foresight there is no reading error to allow for, only the rounding to 1 mm.
    limits = station_limits(plant.changed(guard={"margin_m": 0.002}), found)
    tables: dict[int, StationTable] = {}
    controller: AnyController = LevelSwitches()
    layers = in_order_of_influence(found)
    layers[0] = list(range(len(found)))  # every station needs some table before the twin can run any
    done = 0
    for layer in layers:
        seen = experience(plant, conditions, controller, found, period)
        for number in layer:
            station, stages = found[number], stages_of(plant, found[number])
            chain = certain(seen.flows_m3s[number])
            model = StationModel(plant, station, limits[number], stages, chain, seen.prices, seen.duration_s)
            cell_count = int(np.clip(WORK / (len(seen.prices) * len(stages.settings)), 60, 800))
            tables[number] = model.schedule(
                cell_count, np.zeros(0, int), part_of(progress, done, sum(map(len, layers)))
            )
            done += 1
        schedule = partial(_Schedule, plant, list(tables.values()), begins_ms=seen.start_ms)
        controller = schedule()
    return schedule


def _fixed_then_restocked(trials: Trials, levels: list[Levels]) -> Routine:
    """Fixed levels, which near the end of the run move to bring each tank back to where it began."""
    plant, tables = trials.plant, []
    for station, own in zip(trials.stations, levels, strict=True):
        table, sign = fixed_table(plant, station, own, 2), -1 if station.fills else 1
        began_mm, idle_mm = (
            round(1000 * m) for m in (_began_m(plant, station), station.range_m[station.fills])
        )
        table.starts_mm[1] = sign * np.minimum(sign * table.starts_mm[1], sign * began_mm)
        table.stops_mm[1] = idle_mm
        tables.append(table)
    last_s = RESTOCKING * max(turnover_s(plant, station) for station in trials.stations)
    begins_ms = np.array([0, round(1000 * max(trials.conditions.duration_s - last_s, 0))])
    return _Schedule(plant, tables, begins_ms=begins_ms, switch_each_step=True)


def _began_m(plant: Plant, station: Station) -> float:
    return float(np.clip(plant.tanks[station.tank].initial_level_m, *station.range_m))


def _faults(trials: Trials, tried: Result) -> tuple[bool, bool]:
    """Whether it does more harm than the level switches, and whether it ends worse stocked than it began."""
    present, tanks = trials.present, trials.plant.tanks
    allowed_m3 = ALLOWANCE * (present.inflow_m3 + present.demand_m3)
    lost_m3 = tried.overflow_m3 + tried.shortfall_m3 - present.overflow_m3 - present.shortfall_m3
    longer_s = tried.below_reserve_s - present.below_reserve_s
    left_m3 = 0.0
    for station in trials.stations:
        tank = tanks[station.tank]
        began_m = _began_m(trials.plant, station)
        gained_m3 = tank.volume_m3(tried.tanks[station.tank].final_level_m) - tank.volume_m3(began_m)
        left_m3 += max(-gained_m3 if station.fills else gained_m3, 0)
    return (
        lost_m3 > allowed_m3 or longer_s > 10 * ALLOWANCE * trials.conditions.duration_s,
        left_m3 > allowed_m3,
    )


class Optimum(Hindsight):
    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        found, conditions = stations(plant), self.conditions
        if not found:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        period = period_ms(plant, found, timed=False)
        if conditions.duration_s * 1000 / period * len(found) > MAX_DECISIONS:
            raise InputError(f"optimum plans at most {MAX_DECISIONS:,} decisions. Give a shorter run.")
        schedule, trials = _plan(plant, conditions, found, period, self.progress), self.trials(plant)
        planned = trials.run(schedule())
        coarse = min(turnover_s(plant, station) for station in found) < FEWEST_PERIODS * period / 1000
        if not (coarse or _faults(trials, planned)[0]):
            return schedule()
        # A schedule foresees neither faults nor what comes back round a loop, and a spill must not pass for a
        # saving. So it has to beat itself behind the guard, which need fear no storm, and the best fixed levels.
        stormless, levels = (
            plant.changed(guard={"doubling_s": 1e9}),
            best_levels(replace(trials, most_harm=FLOOD_HARM)),
        )
        rivals: list[Callable[[], Routine]] = [
            schedule,
            lambda: GuardRoutine(stormless, schedule()),
            partial(RetunedSwitches, plant, levels),
            partial(_fixed_then_restocked, trials, levels),
        ]
        results = [planned, *(trials.run(rival()) for rival in rivals[1:])]
        costs = costs_at_equal_storage(plant, results)
        ranks = [(_faults(trials, result), cost) for result, cost in zip(results, costs, strict=True)]
        return rivals[ranks.index(min(ranks))]()
