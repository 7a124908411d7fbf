"""Carrying out a plan: each period's mean flows, by gates that stand part open and pumps that start and stop.

Pumps keep their stage for as long as the period's volume can still be met, so they change it about once a period.
A flow is counted as its load: what the same settings would move in the middle of the range.
"""

from typing import Any

import numpy as np

from controllers.network.joint.routes import Driven, Store
from controllers.planner.stages import interchangeable
from twin.kernel.compiled import Entry, Record, Rows, address, inlined, layout, pointer, record, row
from twin.kernel.geometry import volume_at
from twin.kernel.panel import drive_of, gauge_of, settings_of, start_wait_ms
from twin.kernel.records import NEVER, PANEL
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.series import Floats, Times

# For one route and period. Backlogs are volumes, with the sign changed where the pumps fill the tank.
ORDER = layout(
    load=float,  # for gates, a share of their widest opening
    metered=bool,  # the load is a mean to be met, not all or nothing
    backlog_m3=float,  # that the plan expects as the period begins
    per_m3=float,  # what each m3 more than that adds to the load
    ceiling_m3=float,  # beyond these two backlogs, the level overrules the load
    floor_m3=float,
    lowered_m3=float,  # until it has come back to these
    raised_m3=float,
)
ROUTE = layout(
    tank=int,
    sign=float,
    gates=bool,
    rotate=bool,
    drives_at=int,
    drive_count=int,
    settings_at=int,
    loads_at=int,
    top=int,
    stage=int,
    least=int,
    most=int,
    due_m3=float,
    last_m3=float,
)
FOLLOWER = routine_layout(routes_at=int, route_count=int, orders_at=int, ends_at=int, period=int, last=int)
SAME = 1e-3  # of the top load


@inlined
def _priority(panel: Record, drive: Record) -> int:
    """Of pumps that take turns, the one that started last stays on, and the one that has rested longest starts."""
    if not drive.available:
        return -NEVER
    if drive.applied > 0:
        return NEVER // 2 + drive.may_stop_ms
    return -start_wait_ms(panel, drive) - drive.may_start_ms


@inlined
def _set_stage(route: Record, panel: Record, settings: Record) -> None:
    drives = pointer(route.drives_at, np.int64)
    wanted = pointer(route.settings_at + 8 * route.stage * route.drive_count, np.float64)
    for place in range(route.drive_count):
        turn = place
        if route.rotate:
            own, turn = _priority(panel, drive_of(panel, drives[place])), 0
            for other in range(route.drive_count):
                theirs = _priority(panel, drive_of(panel, drives[other]))
                turn += theirs > own or (theirs == own and other < place)
        settings[drives[place]] = wanted[turn]


@inlined
def _load(route: Record, panel: Record) -> float:
    """Of the last step. Protection, a fault or the guard may have changed the stage."""
    drives = pointer(route.drives_at, np.int64)
    wanted = pointer(route.settings_at + 8 * route.stage * route.drive_count, np.float64)
    asked_m3s = applied_m3s = 0.0
    for place in range(route.drive_count):
        drive = drive_of(panel, drives[place])
        asked_m3s += wanted[place] * drive.rated_m3s
        applied_m3s += drive.applied * drive.rated_m3s
    return applied_m3s * (
        pointer(route.loads_at, np.float64)[route.stage] / asked_m3s if asked_m3s > 0 else 1.0
    )


@inlined
def _choose_stage(route: Record, order: Record, backlog_m3: float, load: float) -> None:
    if backlog_m3 >= order.ceiling_m3 and backlog_m3 > route.last_m3:
        route.least, route.most = min(route.stage + 1, route.top), route.top
    elif backlog_m3 <= order.floor_m3 and backlog_m3 < route.last_m3:
        route.least, route.most = 0, max(route.stage - 1, 0)
    if not backlog_m3 > order.lowered_m3:
        route.least = 0
    if not backlog_m3 < order.raised_m3:
        route.most = route.top
    loads, stage = pointer(route.loads_at, np.float64), route.stage
    same = SAME * loads[route.top]
    while stage < route.top and load >= loads[stage + 1] - same:
        stage += 1
    while stage > 0 and load <= loads[stage - 1] + same:
        stage -= 1
    route.stage, route.last_m3 = min(max(stage, route.least), route.most), backlog_m3


@Entry
def _follow(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, FOLLOWER), record(panel_at, PANEL), settings_of(routine_at)
    ends_ms, begins = pointer(own.ends_at, np.int64), own.period < 0
    own.period += begins
    while own.period < own.last and panel.time_ms >= ends_ms[own.period]:
        own.period, begins = own.period + 1, True
    left_s = max(ends_ms[own.period] - panel.time_ms, panel.step_ms) / 1000
    for number in range(own.route_count):
        route = row(own.routes_at, number, ROUTE)
        order, gauge = (
            row(own.orders_at, own.period * own.route_count + number, ORDER),
            gauge_of(panel, route.tank),
        )
        drives = pointer(route.drives_at, np.int64)
        if route.gates:
            for place in range(route.drive_count):
                settings[drives[place]] = (
                    order.load * pointer(route.settings_at, np.float64)[route.drive_count + place]
                )
            continue
        backlog_m3 = route.sign * volume_at(gauge, gauge.level_m) if gauge.good else np.nan
        if begins:
            route.due_m3 = left_s * (
                order.load + order.per_m3 * (backlog_m3 - order.backlog_m3 if gauge.good else 0.0)
            )
        else:
            route.due_m3 -= _load(route, panel) * panel.elapsed_ms / 1000
        _choose_stage(route, order, backlog_m3, route.due_m3 / left_s if order.metered else order.load)
        _set_stage(route, panel, settings)
    return 0


def loads_m3s(route: Driven, store: Store) -> Floats:
    middle_m3 = (store.low_m3 + store.high_m3) / 2
    return np.array([np.interp(middle_m3, store.knots_m3, own) for own in route.flows_m3s])


class Follower(Routine):
    """`orders` holds an ORDER for each period and route. Those still to come may be changed while it runs."""

    needs_estimate = False

    def __init__(
        self, plant: Plant, routes: list[Driven], stores: dict[str, Store], ends_ms: Times, orders: Rows
    ) -> None:
        rows, self._arrays, self._orders = np.zeros(len(routes), ROUTE), [], orders
        for entry, route in zip(rows, routes, strict=True):
            station, store = route.station, stores[route.station.tank]
            rotate, loads = interchangeable(plant, station), loads_m3s(route, store)
            settings = -np.sort(-route.settings) if rotate else route.settings
            for name, array in (
                ("drives", np.array(station.drives)),
                ("settings", settings),
                ("loads", loads),
            ):
                self._arrays.append(np.ascontiguousarray(array))
                entry[f"{name}_at"] = address(self._arrays[-1])
            entry["tank"], entry["sign"] = station.tank_index, -1 if station.fills else 1
            entry["gates"], entry["rotate"], entry["drive_count"] = route.gates, rotate, len(route.names)
            entry["top"] = entry["most"] = len(loads) - 1
        super().__init__(
            plant,
            _follow,
            FOLLOWER,
            every_step=True,
            routes=rows,
            route_count=len(routes),
            orders_at=address(orders),
            ends=ends_ms,
            period=-1,
            last=len(ends_ms) - 1,
        )

    def reason(self, observation: Observation) -> str:
        return "It follows a plan for the whole network, made with all the flows known in advance."

    def notes(self) -> dict[str, Any]:
        return {
            "remark": "It plans the whole network with every inflow known in advance, so it is a baseline only."
        }
