"""Learn each station's flow, and search for its cheapest table that is safe."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from controllers.guard import Guard
from controllers.guard.limits import station_limits
from controllers.planner.agent import Planning, agent_routine, needs_plans, stored
from controllers.planner.chain import learn
from controllers.planner.experience import Experience, experience, period_ms, turnover_s
from controllers.planner.forecast import learn_forecast, planning_period_ms
from controllers.planner.model import StationModel
from controllers.planner.remarks import remark
from controllers.planner.room import room_table
from controllers.planner.search import Candidate, Search, least_start_weight, present
from controllers.planner.stages import stages_of
from controllers.planner.table import StationTable, slot_at, table_arrays
from controllers.policy import Policy, training_range
from controllers.stations import Station, in_order_of_influence, stations
from controllers.switches import LevelSwitches
from controllers.trials import Trials, in_threads
from twin.clock import DAY_MS, HOUR_MS, WEEK_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel.compiled import Record
from twin.model.plant import Plant
from twin.model.scenario import Storms
from twin.routine import Routine
from twin.seams import AnyController, Progress

MIN_PERIODS = 96
BREACH_WEIGHT = 200.0
FIRST_START_WEIGHT = 8  # times the least: about what the default start limit calls for
GRAIN = 0.025  # of the range: flows that differ by less in a period count as one
TABLE_VALUES = 1930  # for each station, so that a small PLC holds them beside the pumps' constants
MOST_BINS = 16
FEWEST_BINS = 6  # whatever the size, unless the table is only the fallback for plans


def cycle_ms(plant: Plant) -> int | None:
    """How often the tariff repeats. None if the price never changes."""
    days = plant.tariff.by_minute().reshape(7, -1)
    if (days != days[0]).any():
        return WEEK_MS
    return DAY_MS if plant.tariff.log or np.ptp(days) > 0 else None


def instructive(plant: Plant, conditions: Conditions) -> Conditions:
    """A constant flow teaches nothing about storms or peaks, so it gets the generator's.

    Nor does a dead sensor teach anything, since the agent then has no say.
    """
    plain = {"flow_m3s", "to", "source", "column"}
    varies = any(flow.model_dump(exclude_defaults=True).keys() - plain for flow in plant.flows.values())
    scenario = conditions.scenario
    storms = scenario.storms or (None if conditions.logged or varies else Storms())
    faults = [fault for fault in scenario.faults if fault.kind != "dead"]
    return replace(conditions, scenario=scenario.model_copy(update={"storms": storms, "faults": faults}))


def _plannings(candidates: list[Candidate]) -> dict[int, Planning]:
    return {number: each.planning for number, each in enumerate(candidates) if each.planning}


def _slot_counts(plant: Plant, cycle: int | None, period: int) -> tuple[int, int]:
    """The table's slots in a cycle, and the planning periods in each slot."""
    if not cycle:
        return 1, 1
    hourly = not np.ptp(plant.tariff.by_minute().reshape(-1, 60), axis=1).any()
    slot_count = max(round(cycle / max(period, HOUR_MS if hourly else HOUR_MS // 2)), 1)
    return slot_count, max(round(cycle / slot_count / period), 1)


def _model(
    plant: Plant, station: Station, limits: Record, seen: Experience, number: int, period: int, lead_s: float
) -> StationModel:
    cycle, period_s, stages = cycle_ms(plant), period / 1000, stages_of(plant, station)
    slot_count, in_slot = _slot_counts(plant, cycle, period)
    periods = slot_at.py_func(seen.local_ms, cycle or DAY_MS, slot_count * in_slot)
    seconds = np.bincount(periods, seen.duration_s, slot_count * in_slot)
    if not seconds.all() or len(periods) < MIN_PERIODS:
        needed_h = max((cycle or 0) / 3_600_000, MIN_PERIODS * period_s / 3600)
        raise InputError(
            f"Training needs at least {needed_h:.3g} h of data, covering every time of the tariff's cycle."
        )
    # Each bin adds a start and a stop level for each slot and stage.
    spare = TABLE_VALUES - slot_count - stages.settings.size - len(stages.settings)
    bin_count = spare // (2 * slot_count * (len(stages.settings) - 1) + 1)
    bin_count = min(max(bin_count, 1 if needs_plans(plant) else FEWEST_BINS), MOST_BINS)
    grain_m3s = GRAIN * turnover_s(plant, station) * station.capacity_m3s / period_s
    chain = learn(seen, number, station, periods // in_slot, bin_count, grain_m3s)
    prices = np.bincount(periods, seen.prices * seen.duration_s) / seconds
    if lead := min(
        math.ceil(lead_s / period_s), len(prices)
    ):  # stations below pay for about half of the lift
        prices = (prices + np.max([np.roll(prices, -ahead) for ahead in range(lead + 1)], axis=0)) / 2
    return StationModel(plant, station, limits, stages, chain, prices, np.full(len(prices), period_s))


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What a network adds to the planning of its stations."""

    # By tank, how long its water is still being pumped further down, and so how early its table fears a higher price
    leads_s: Mapping[str, float] = field(default_factory=dict)
    kept: Collection[int] = ()  # the stations that keep their present levels
    rule: Callable[[Plant, Routine], Routine] | None = None  # over the stations' own choices

    def guarded(self, plant: Plant, candidates: list[Candidate]) -> AnyController:
        tables = [each.table for each in candidates]
        routine: Routine = agent_routine(plant, tables, cycle_ms(plant) or DAY_MS, _plannings(candidates))
        return Guard(self.rule(plant, routine) if self.rule else routine)


ALONE = Surroundings()


@dataclass(frozen=True, eq=False)
class Training:
    search: Search
    chosen: list[Candidate]
    seen: Experience
    surroundings: Surroundings

    def controller(self) -> AnyController:
        return self.surroundings.guarded(self.search.trials.plant, self.chosen)

    def with_tables(self, tables: Mapping[int, StationTable]) -> "Training":
        chosen = [
            replace(each, table=tables.get(number, each.table)) for number, each in enumerate(self.chosen)
        ]
        return replace(self, chosen=chosen)

    def policy(self) -> Policy:
        """Its remark and its figures are for the controller as it will run."""
        search, chosen, trials = self.search, self.chosen, self.search.trials
        verdict = search.battery.judge(self.controller) if self.surroundings.rule else search.judge(chosen)
        plan_arrays, plan_settings = stored(_plannings(chosen))
        settings = plan_settings | {
            "cycle_s": (cycle_ms(trials.plant) or DAY_MS) // 1000,
            "switch_each_step": True,
            "breach_weight": search.breach_weight,
            "kinds": [candidate.kind for candidate in chosen],
            "start_weights": [float(candidate.start_weight) for candidate in chosen],
            "headrooms": [candidate.headroom for candidate in chosen],
        }
        inflows_m3s = {
            station.tank: sorted((-1 if station.fills else 1) * float(end) for end in (own.min(), own.max()))
            for station, own in zip(trials.stations, self.seen.flows_m3s, strict=True)
        }
        planned = {
            station: each
            for number, (station, each) in enumerate(zip(trials.stations, chosen, strict=True))
            if number not in self.surroundings.kept
        }
        said = remark(search, planned, verdict, inflows_m3s, ruled=bool(self.surroundings.rule))
        room = room_table(
            trials, search.models, chosen, verdict.result, search.breach_weight, self.surroundings.guarded
        )
        training = training_range(trials.plant, trials.conditions)
        training |= {
            "inflow_m3s": inflows_m3s,
            "remark": said,
            "room": room,
        }
        arrays = plan_arrays | table_arrays([candidate.table for candidate in chosen])
        return Policy("planner", trials.plant, trials.conditions.seed, arrays, settings, training)


def plan_stations(
    plant: Plant,
    conditions: Conditions,
    progress: Progress | None = None,
    breach_weight: float = BREACH_WEIGHT,
    start_weight: float | None = None,
    plan: bool = False,
    surroundings: Surroundings = ALONE,
) -> Training:
    """A table for each station and, where a table cannot serve or `plan` asks for it, what it needs to plan.

    A `start_weight` fixes the cost of a start, in place of the start limit.
    """
    conditions, found, cycle = instructive(plant, conditions), stations(plant), cycle_ms(plant)
    period, limits = period_ms(plant, found, timed=bool(cycle)), station_limits(plant, found)
    report, guarded = progress or (lambda share: None), partial(surroundings.guarded, plant)
    seen = experience(plant, conditions, LevelSwitches(), found, period)
    trials = Trials(plant, conditions, found, seen.result)

    def planned(number: int) -> tuple[StationModel, Candidate]:
        lead_s = surroundings.leads_s.get(found[number].tank, 0)
        model = _model(plant, found[number], limits[number], seen, number, period, lead_s)
        if number in surroundings.kept:
            return model, present(model)
        weight = FIRST_START_WEIGHT * least_start_weight(model) if start_weight is None else start_weight
        return model, Candidate(model.table(breach_weight, weight, 0), "table", weight)

    # A station's flow depends on how its neighbours pump, so it is learned again once their tables run.
    solved = in_threads(planned, range(len(found)))
    report(0.1)
    feeding: Callable[[], AnyController] = LevelSwitches
    if later := [number for layer in in_order_of_influence(found)[1:] for number in layer]:
        feeding = partial(guarded, [first for _, first in solved])
        seen = experience(plant, conditions, feeding(), found, period)
        for number, again in zip(later, in_threads(planned, later), strict=True):
            solved[number] = again
    models = [model for model, _ in solved]
    forecasts = []
    if plan or needs_plans(plant):
        watched = experience(plant, conditions, feeding(), found, planning_period_ms(plant))
        forecasts = [
            learn_forecast(plant, model.station, model.stages, watched, number)
            for number, model in enumerate(models)
        ]
    alone, limit_starts = partial(ALONE.guarded, plant), start_weight is None
    search = Search(trials, models, guarded, alone, breach_weight, limit_starts, forecasts, surroundings.kept)
    chosen = search.run([first for _, first in solved], lambda share: report(0.3 + 0.6 * share))
    return Training(search, chosen, seen, surroundings)


def train(plant: Plant, conditions: Conditions, progress: Progress | None = None, **options: Any) -> Policy:
    """Each station alone, with the options of `plan_stations`."""
    return plan_stations(plant, conditions, progress, **options).policy()
