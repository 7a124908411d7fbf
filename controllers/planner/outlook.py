"""The day ahead as an agent expects it, for people to look at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from controllers.planner.agent import PlanRoutine
from controllers.planner.experience import turnover_s
from controllers.planner.problem import problem_at
from controllers.planner.replanning import cell_of, choose, price_stages
from controllers.planner.stages import measured
from controllers.planner.table import TableRoutine, slot_at
from twin.clock import DAY_MS, HOUR_MS
from twin.kernel.compiled import Record, Rows, compiled
from twin.observation import Observation
from twin.routine import Routine
from twin.series import Floats, Times

MOST_STATIONS = 8
FADING = 0.8  # of the surplus over the usual flow, in an hour: a table has no forecast of its own

# From a step, the stage and the backlog: the stage, and the start and stop levels in mm.
Rule = Callable[[int, int, float], tuple[int, Rows, Rows]]


@dataclass(frozen=True, eq=False)
class Outlook:
    """One station's next 24 h, if the flow comes as expected and the guard has no need to step in."""

    tank: str
    fills: bool
    range_m: tuple[float, float]
    times_ms: Times  # UTC; each of the other values holds from one of these to the next
    published_until_ms: int  # later prices are the usual ones
    prices: Floats
    expected_m3s: Floats  # the inflow or, if the pumps fill the tank, the demand
    levels_m: Floats
    running: Times  # how many pumps
    pumped_m3s: Floats
    powers_kw: Floats

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with None for a price that is not known."""
        return {
            name: np.where(np.isnan(value), None, value.round(4)).tolist()  # type: ignore[call-overload]
            if isinstance(value, np.ndarray)
            else value
            for name, value in vars(self).items()
        }


@compiled
def _choice(plan: Record, period: int, stage: int, backlog_m3: float, starts: Rows, stops: Rows) -> int:
    p, cell, offers = problem_at(plan.problem_at), cell_of(plan, backlog_m3), np.zeros(len(starts) + 1)
    price_stages(plan, p, period, stage, cell, offers)
    return int(choose(plan, p, period, cell, offers, starts, stops))


def _by_plan(agent: PlanRoutine, number: int, times_ms: Times) -> tuple[Floats, Floats, Rule]:
    plan, arrays = agent.plans[number], agent.arrays[number]
    periods = np.clip((times_ms - plan["begins_ms"]) // plan["period_ms"], 0, len(arrays["flows"]) - 1)
    starts, stops = (each.copy() for each in agent.levels_mm(number))

    def rule(step: int, stage: int, backlog_m3: float) -> tuple[int, Rows, Rows]:
        if step and periods[step] != periods[step - 1]:
            stage = _choice(plan, periods[step], stage, backlog_m3, starts, stops)
        return stage, starts, stops

    return arrays["problem.prices"][periods] / plan["price_scale"], arrays["flows"][periods], rule


def _by_table(
    agent: TableRoutine, number: int, times_ms: Times, observation: Observation
) -> tuple[Floats, Floats, Rule]:
    station, table, ahead_ms = agent.stations[number], agent.station_tables[number], times_ms - times_ms[0]
    slots = slot_at.py_func(observation.panel["local_ms"][0] + ahead_ms, agent.cycle_ms, len(table.usual_m3s))
    now_m3s = observation.inflows_m3s[station.tank_index] * (-1 if station.fills else 1)
    surpluses_m3s = (now_m3s - table.usual_m3s[slots[0]]) * FADING ** (ahead_ms / HOUR_MS)
    bins = np.searchsorted(table.edges_m3s[:-1], surpluses_m3s)
    starts, stops = table.starts_mm[slots, bins], table.stops_mm[slots, bins]
    flows_m3s = table.usual_m3s[slots] + surpluses_m3s
    return np.full(len(slots), np.nan), flows_m3s, lambda step, stage, _: (stage, starts[step], stops[step])


def _outlook(agent: TableRoutine, number: int, observation: Observation) -> Outlook:
    plant, station, published = agent.plant, agent.stations[number], observation.prices
    tank, sign = plant.tanks[station.tank], -1 if station.fills else 1
    step_s = 60 * int(np.clip(turnover_s(plant, station) // 1200, 1, 5))
    times_ms = observation.time_ms + np.arange(0, DAY_MS + 1, 1000 * step_s)
    if isinstance(agent, PlanRoutine) and number in agent.plans:
        prices, flows_m3s, rule = _by_plan(agent, number, times_ms)
    else:
        prices, flows_m3s, rule = _by_table(agent, number, times_ms, observation)
    until_ms = int(published.edges_ms[-1]) if len(published.values) else observation.time_ms
    if (known := times_ms < until_ms).any():
        prices[known] = published.at(times_ms[known])
    stages = measured(plant, station, agent.station_tables[number].settings)
    heights_m = np.linspace(0, tank.height_m, 400)
    volumes_m3 = np.array([tank.volume_m3(level_m) for level_m in heights_m.tolist()])
    level_m, stage, rows = observation.levels_m[station.tank_index], int(agent.rows[number]["stage"]), []
    for step, flow_m3s in enumerate(flows_m3s.tolist()):
        backlog_m3 = sign * float(np.interp(level_m, heights_m, volumes_m3))
        stage, starts, stops = rule(step, stage, backlog_m3)
        passed = sign * round(1000 * level_m) > sign * np.append(stops[:stage], starts[stage:])
        stage = int(np.flatnonzero([True, *passed])[-1])
        pumped_m3s, power_kw = (
            np.interp(level_m, stages.levels_m, each[stage]) for each in (stages.flows_m3s, stages.powers_kw)
        )
        rows.append((level_m, np.count_nonzero(stages.settings[stage]), pumped_m3s, power_kw))
        level_m = float(
            np.interp(sign * (backlog_m3 + (flow_m3s - pumped_m3s) * step_s), volumes_m3, heights_m)
        )
    levels_m, running, pumped, powers = np.array(rows).T
    return Outlook(
        *(station.tank, station.fills, station.range_m, times_ms, until_ms, prices, flows_m3s),
        *(levels_m, running.astype(np.int64), pumped, powers),
    )


def prepare_outlooks(routine: Routine) -> None:
    """Compile now what `outlooks` would compile at its first call, which a heartbeat could not wait for."""
    for agent in routine.family():
        if isinstance(agent, PlanRoutine):
            number, plan = next(iter(agent.plans.items()))
            _choice(plan, 0, 0, 0.0, *(each.copy() for each in agent.levels_mm(number)))


def outlooks(routine: Routine, observation: Observation) -> list[Outlook]:
    """For the first stations of a planner agent that has just decided on `observation`, guarded or not.

    Empty for other controllers. A station whose level is not known is left out.
    """
    agents = [part for part in routine.family() if isinstance(part, TableRoutine) and part.cycle_ms]
    return [
        _outlook(agent, number, observation)
        for agent in agents[:1]
        for number, station in enumerate(agent.stations[:MOST_STATIONS])
        if observation.good[station.tank_index]
    ]
