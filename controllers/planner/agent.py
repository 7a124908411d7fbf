"""The agent that a policy holds: a table for each station and, where a table cannot serve, a plan."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from controllers.explain.values import ActionValues, Alternative
from controllers.guard.limits import station_limits
from controllers.guard.rule_limits import rule_tables
from controllers.planner.chain import certain
from controllers.planner.forecast import CELLS, DAY_SLOTS, MOST_PERIODS, Forecast, planning_period_ms
from controllers.planner.model import StationModel
from controllers.planner.problem import Workspace
from controllers.planner.replanning import BARRED, PLAN, PLANNER, STEP_WORK, plan_and_follow
from controllers.planner.stages import Stages, measured
from controllers.planner.table import StationTable, TableRoutine, follow_table, station_tables
from controllers.planner.value_iteration import go_back
from controllers.policy import Policy
from controllers.stations import Station, stations
from twin.clock import HOUR_MS
from twin.kernel.compiled import Record, Rows, address
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine


@dataclass(frozen=True)
class Terms:
    """What training chose for one station's plans. The weights are as for `StationModel.table`."""

    breach_weight: float
    start_weight: float  # at first
    least_start_weight: float
    daily_starts: float  # the cost of a start rises and falls to keep to this; 0 if it is fixed
    headroom: float
    peak_share: float


@dataclass(frozen=True, eq=False)
class Planning:
    forecast: Forecast
    terms: Terms
    stages: Stages
    period_ms: int  # as in training, since the forecast and the terms count in it


def needs_plans(plant: Plant) -> bool:
    """Otherwise every week is the same problem, and one table is the answer to all the plans."""
    tariff, turnover = plant.tariff, any(rules.turnover for rules in plant.rules.values())
    charged = tariff.demand_charge and tariff.demand_charge.price_per_kw
    return bool(tariff.log or tariff.seasonal or tariff.holidays or charged or turnover)


def _describe(plan: Record, plant: Plant, station: Station, limits: Rows, own: Planning) -> dict[str, Rows]:
    """Fill in a row of PLAN. Returns the arrays that it points at."""
    forecast, terms, rules = own.forecast, own.terms, plant.rules.get(station.tank)
    period_ms, count, turnover = own.period_ms, len(forecast.weights), rules and rules.turnover
    flows_m3s, prices = (np.resize(each, count) for each in (forecast.usual_flows_m3s, forecast.usual_prices))
    model = StationModel(
        plant, station, limits[0], own.stages, certain(flows_m3s), prices, np.full(count, period_ms / 1000)
    )
    grid_m3 = model.grid_m3(CELLS)
    problem = model.problem(grid_m3, terms.breach_weight, terms.start_weight)
    if turnover:  # one bin for before it, and one for after
        doubled = {
            name: getattr(problem, name).repeat(2, axis=1) for name in ("expected", "ceilings", "needed")
        }
        problem = problem._replace(**doubled, first=np.zeros(3, np.int64))
        lead_s = rule_tables(plant, [station])[0]["lead_s"][0]  # so early, the guard would take over
        plan["turnover_ms"] = max(1000 * (turnover.every_s - lead_s), period_ms)
    plan["turnover_m"] = turnover.level_m if turnover else -math.inf
    plan["wet_m3s"] = (turnover and turnover.unless_inflow_above_m3s) or math.inf
    plan["period_ms"], plan["price_size"] = period_ms, np.abs(problem.prices).mean()
    plan["cell_kwh"] = problem.powers_kw[1:].sum() / max(problem.pumped[1:].sum(), 1e-12) / 3600
    plan["share"] = problem.powers_kw[-1, CELLS // 2]
    plan["free_kw"], plan["start_cost"] = terms.peak_share * plan["share"], problem.start_cost
    if problem.start_cost and terms.least_start_weight:
        plan["least_start_cost"] = problem.start_cost * terms.least_start_weight / terms.start_weight
        plan["start_rate"] = terms.daily_starts / 86_400
    lull_cost = problem.overrun_cost * problem.pumped[0].mean() * period_ms / 1000
    space = Workspace(problem, keeps_costs=True)
    arrays = {
        "problem": space.record,
        "limits": limits,
        "roof": model.roof(grid_m3, terms.headroom),
        "usual_flows": forecast.usual_flows_m3s,
        "usual_prices": forecast.usual_prices.copy(),
        "weights": forecast.weights,
        "risks": forecast.risks,
        "holding": problem.holding + lull_cost * forecast.risks[0],
        "levels": 1000 * model.levels_m(grid_m3),
        "flows": np.zeros(count),
        "offers": np.zeros(len(problem.pumped)),
    }
    space.arrays["holding"][:] = arrays["holding"]
    for name, array in arrays.items():
        plan[f"{name}_at"] = address(array)
    return arrays | {f"problem.{name}": array for name, array in space.arrays.items()}


class PlanRoutine(TableRoutine):
    """The stations in `plannings` take their levels from a plan, and only their bins from the table."""

    def __init__(
        self, plant: Plant, tables: list[StationTable], cycle_ms: int, plannings: dict[int, Planning]
    ) -> None:
        found, plans = stations(plant), np.zeros(len(plannings), PLAN)
        limits, plans["station"] = station_limits(plant, found), list(plannings)
        self.plans = dict(zip(plannings, plans, strict=True))
        self.arrays = {
            number: _describe(self.plans[number], plant, found[number], limits[number : number + 1], own)
            for number, own in plannings.items()
        }
        plans["share"] /= plans["share"].sum() or 1
        super().__init__(
            plant,
            tables,
            cycle_ms,
            switch_each_step=True,
            runner=(plan_and_follow, PLANNER),
            plans=plans,
            plan_count=len(plans),
            follow_at=follow_table.at,
            go_back_at=go_back.at,
            step_work=STEP_WORK,
        )
        for number, arrays in self.arrays.items():
            entry = self.rows[number]
            entry["planned"] = True
            for name in ("starts", "stops"):
                arrays[name] = np.zeros(entry["stage_count"], np.int32)
                entry[f"{name}_at"] = address(arrays[name])
            self.tables += arrays.values()

    def levels_mm(self, number: int) -> tuple[Rows, Rows]:
        if arrays := self.arrays.get(number):
            return arrays["starts"], arrays["stops"]
        return super().levels_mm(number)

    def reason(self, observation: Observation) -> str:
        return f"{super().reason(observation)} It chooses by its plan for the day ahead."

    def _station_values(self, observation: Observation, number: int) -> ActionValues:
        """By the plan, what each stage would cost more than the best."""
        valued = super()._station_values(observation, number)
        if number not in self.plans:
            return valued
        offers = self.arrays[number]["offers"]
        extras = ((offers.min() - offers) / self.plans[number]["price_scale"]).tolist()
        alternatives = [
            Alternative(each.action, extra)
            if offer < BARRED
            else Alternative(each.action, None, remark="the level would pass its ceiling")
            for each, offer, extra in zip(valued.alternatives, offers.tolist(), extras, strict=True)
        ]
        return replace(valued, measure="cost saved against the best", alternatives=alternatives)


def agent_routine(
    plant: Plant, tables: list[StationTable], cycle_ms: int, plannings: dict[int, Planning]
) -> TableRoutine:
    if plannings:
        return PlanRoutine(plant, tables, cycle_ms, plannings)
    return TableRoutine(plant, tables, cycle_ms, switch_each_step=True)


def stored(plannings: dict[int, Planning]) -> tuple[dict[str, Rows], dict[str, Any]]:
    """Their part of a policy's arrays, and of its settings."""
    arrays = {
        f"{number}.{name}": array
        for number, own in plannings.items()
        for name, array in vars(own.forecast).items()
    }
    terms = {str(number): asdict(own.terms) for number, own in plannings.items()}
    return arrays, {"plans": terms} if terms else {}


def _planning(policy: Policy, plant: Plant, number: int, station: Station, table: StationTable) -> Planning:
    shapes = (2 * DAY_SLOTS,), (DAY_SLOTS,), (None, 3), (len(table.settings), CELLS)
    arrays = [
        policy.array(f"{number}.{field.name}", np.float64, shape)
        for field, shape in zip(fields(Forecast), shapes, strict=True)
    ]
    forecast, terms = Forecast(*arrays), Terms(**policy.settings["plans"][str(number)])
    numbers = np.concatenate([list(asdict(terms).values()), *arrays], axis=None)
    period_ms, count = planning_period_ms(policy.plant), len(forecast.weights)
    # A plan is followed for an hour.
    if not (np.isfinite(numbers).all() and HOUR_MS / period_ms <= count <= MOST_PERIODS):
        raise policy.damaged("its forecast holds an impossible number")
    return Planning(forecast, terms, measured(plant, station, table.settings), period_ms)


def routine(policy: Policy, plant: Plant, seed: int = 0) -> Routine:
    tables, cycle_ms = station_tables(policy, plant), policy.settings["cycle_s"] * 1000
    if not policy.settings.get("switch_each_step"):
        return TableRoutine(plant, tables, cycle_ms)
    plannings = {
        number: _planning(policy, plant, number, station, table)
        for number, (station, table) in enumerate(zip(stations(plant), tables, strict=True))
        if str(number) in policy.settings.get("plans", ())
    }
    return agent_routine(plant, tables, cycle_ms, plannings)
