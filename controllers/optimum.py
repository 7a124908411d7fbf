"""The cheapest schedule for an inflow that is known in advance. No station can know that: it is a baseline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from controllers.guard import GuardRoutine
from controllers.guard.limits import station_limits
from controllers.planner.chain import certain
from controllers.planner.experience import Experience, experience, period_ms, turnover_s
from controllers.planner.model import StationModel
from controllers.planner.stages import peak_shares, stages_of
from controllers.planner.table import StationTable, TableRoutine, fixed_table
from controllers.retuned import Hindsight, Levels, RetunedSwitches, best_levels, within_rules
from controllers.stations import Station, in_order_of_influence, stations
from controllers.switches import LevelSwitches
from controllers.trials import Trials, in_threads
from twin.clock import utc_offset_ms
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.plant import Plant
from twin.prices import month_starts_ms
from twin.results import Result
from twin.routine import Routine
from twin.saving import costs_at_equal_storage
from twin.seams import AnyController
from twin.series import Floats, Times
from twin.simulation import Progress, Twin, part_of

MAX_DECISIONS = 3_000_000  # periods x stations
WORK = 200_000_000  # periods x stages x cells: a long run gets a coarser grid of levels
ALLOWANCE = 0.0005  # of all the water, or ten times that of the time: harm beyond the level switches'
FLOOD_HARM = 1.05  # times the level switches': the level at which a flood finds a tank is luck
COARSE_CELLS, FINE_CELLS = 60, 800
RESTOCKING = 4  # times as long as the pumps take to empty the range
FEWEST_PERIODS = 6  # to empty a range; in fewer, a schedule is too coarse to follow its level


class _Schedule(TableRoutine):
    def notes(self) -> dict[str, Any]:
        apart = " Each station is planned on its own, so a joint plan might save more." * (
            len(self.stations) > 1
        )
        return {"remark": f"It knows the whole inflow in advance, so it is a baseline only.{apart}"}


def _guarded(routine: Routine) -> Routine:
    """With foresight, the guard need fear no storm."""
    return GuardRoutine(routine.plant.changed(guard={"doubling_s": 1e9}), routine)


def _schedule(plant: Plant, tables: list[StationTable], begins_ms: Times) -> Routine:
    schedule = _Schedule(plant, tables, begins_ms=begins_ms)
    return _guarded(schedule) if plant.rules else schedule


def _turnovers(plant: Plant, station: Station, seen: Experience) -> Times:
    """The periods that end with a turnover: each in time, and where prices would leave the level low anyway."""
    rules, due = plant.rules.get(station.tank), [0]
    if not (rules and rules.turnover):
        return np.zeros(0, np.int64)
    every = max(int(rules.turnover.every_s // np.median(seen.duration_s)), 1)
    sums, reach = np.cumsum(np.pad(seen.prices, every, "edge")), max(every // 4, 1)
    now = np.arange(len(seen.prices)) + every
    rise = (sums[now + reach] - 2 * sums[now] + sums[now - reach]) * (-1 if station.fills else 1)
    while (last := due[-1] + every) < len(rise):
        due.append(last - int(np.argmax(rise[last : last - (every + 1) // 2 : -1])))
    wet = seen.flows_m3s[stations(plant).index(station)] > (rules.turnover.unless_inflow_above_m3s or np.inf)
    return np.array([end for start, end in pairwise(due) if not wet[start:end].any()], np.int64)


def _plan(
    plant: Plant,
    conditions: Conditions,
    period: int,
    peak_share: Callable[[Experience], float | Floats],
    most_cells: int = FINE_CELLS,
    progress: Progress | None = None,
    start_weight: float = 0.0,
) -> Callable[[], Routine]:
    found = stations(plant)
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
            known = certain(seen.flows_m3s[number]), seen.prices, seen.duration_s
            model = StationModel(plant, station, limits[number], stages, *known, peak_share(seen))
            cell_count = int(
                np.clip(WORK / (len(seen.prices) * len(stages.settings)), COARSE_CELLS, most_cells)
            )
            part = part_of(progress, done, sum(map(len, layers)))
            tables[number] = model.schedule(cell_count, _turnovers(plant, station, seen), part, start_weight)
            done += 1
        schedule = partial(_schedule, plant, list(tables.values()), seen.start_ms)
        controller = schedule()
    return schedule


def _monthly_peaks(plant: Plant, conditions: Conditions, period: int) -> Callable[[Experience], Floats]:
    """Each month's cheapest peak, as a share of the top power, from a coarse schedule for each share."""
    months_ms, shares = (
        month_starts_ms(plant.timezone),
        peak_shares([stages_of(plant, s) for s in stations(plant)]),
    )
    ends_ms = months_ms[(months_ms > conditions.start_ms) & (months_ms < conditions.end_ms)]

    def costs(share: float) -> Floats:
        twin = Twin(plant, conditions, _plan(plant, conditions, period, lambda _: share, COARSE_CELLS)())
        so_far = [0.0]
        for end_ms in (*ends_ms.tolist(), conditions.end_ms):
            twin.run(until_ms=end_ms)
            so_far += costs_at_equal_storage(plant, [twin.result()])
        return np.diff(so_far)

    best = np.array(shares)[np.argmin(in_threads(costs, shares), axis=0)]
    local_ends_ms = [end_ms + utc_offset_ms(end_ms, plant.timezone) for end_ms in ends_ms.tolist()]
    return lambda seen: best[np.searchsorted(local_ends_ms, seen.local_ms, side="right")]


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


def too_long(plant: Plant, conditions: Conditions) -> bool:
    found = stations(plant)
    return conditions.duration_s * 1000 / period_ms(plant, found, timed=False) * len(found) > MAX_DECISIONS


@dataclass(frozen=True)
class Optimum(Hindsight):
    start_weight: float = 0.0  # what a start costs, in periods of one pump's running

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        found, conditions = stations(plant), self.conditions
        if not found:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        period = period_ms(plant, found, timed=False)
        if too_long(plant, conditions):
            raise InputError(f"optimum plans at most {MAX_DECISIONS:,} decisions. Give a shorter run.")
        peaks = _monthly_peaks(plant, conditions, period) if plant.tariff.demand_charge else lambda _: 1.0
        schedule = _plan(plant, conditions, period, peaks, FINE_CELLS, self.progress, self.start_weight)
        trials = self.trials(plant)
        planned = trials.run(schedule())
        coarse = min(turnover_s(plant, station) for station in found) < FEWEST_PERIODS * period / 1000
        if not (coarse or _faults(trials, planned)[0]):
            return schedule()
        # A schedule foresees neither faults nor what comes back round a loop, and a spill must not pass for a
        # saving. So it has to beat itself behind the guard, and the best fixed levels.
        levels = best_levels(replace(trials, most_harm=FLOOD_HARM))
        rivals: list[Callable[[], Routine]] = [
            schedule,
            lambda: within_rules(RetunedSwitches(plant, levels)),
            lambda: within_rules(_fixed_then_restocked(trials, levels)),
        ]
        if not plant.rules:
            rivals.append(lambda: _guarded(schedule()))
        results = [planned, *(trials.run(rival()) for rival in rivals[1:])]
        costs = costs_at_equal_storage(plant, results)
        ranks = [(_faults(trials, result), cost) for result, cost in zip(results, costs, strict=True)]
        return rivals[ranks.index(min(ranks))]()
