"""Pressure zones: flows from a table of states, held from one event to the next as EPANET holds them.

A zone's links move their flow as any link does. What its pipes pass on from tank to tank is the exchange.
"""

import numpy as np

from twin.kernel.compiled import Record, inlined, pointer, row
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import drive_of
from twin.kernel.records import FLOW, ZONE, ZONE_TANK

_FULL = 1 - 1e-6  # of its capacity
_MOST = 1 - 1e-9  # so that rounding never makes a spill
_EMPTY = 1e-4
_SHUT_M3S = 1e-6


@inlined
def _member(zone: Record, place: int) -> Record:
    return row(zone.members_at, place, ZONE_TANK)


@inlined
def _input(net: Record, zone: Record, place: int) -> float:
    if place == zone.tank_count:
        return zone.demand_m3s / zone.usual_m3s
    tank = tank_of(net, _member(zone, place).tank)
    return tank.level_m / tank.height_m


@inlined
def _quadratic(net: Record, zone: Record, number: int) -> float:
    inputs, terms = zone.tank_count + 1, pointer(zone.states_at, np.float64)
    first = number * ((inputs + 1) * (inputs + 2) // 2)
    value, product = terms[first], first + 1 + inputs
    for place in range(inputs):
        factor = terms[first + 1 + place]
        for other in range(place, inputs):
            factor += terms[product] * _input(net, zone, other)
            product += 1
        value += factor * _input(net, zone, place)
    return value


@inlined
def _relieve_empty_tanks(net: Record, zone: Record) -> None:
    """The tank that holds most supplies what an empty one cannot."""
    best = _member(zone, 0)
    for place in range(1, zone.tank_count):
        if tank_of(net, _member(zone, place).tank).volume_m3 > tank_of(net, best.tank).volume_m3:
            best = _member(zone, place)
    for place in range(zone.tank_count if not best.empty else 0):
        member = _member(zone, place)
        if member.empty and member.inflow_m3s < 0:
            best.inflow_m3s += member.inflow_m3s
            member.inflow_m3s = 0.0


@inlined
def _solve(net: Record, panel: Record, zone: Record) -> None:
    links, demands, state = pointer(zone.links_at, np.int64), pointer(zone.demands_at, np.int64), 0
    for place in range(zone.link_count):
        state |= int(drive_of(panel, links[place]).applied > 0) << place
    for place in range(zone.tank_count):
        member = _member(zone, place)
        tank = tank_of(net, member.tank)
        member.full, member.empty = (
            tank.volume_m3 >= _FULL * tank.capacity_m3,
            tank.volume_m3 <= _EMPTY * tank.capacity_m3,
        )
        state |= int(member.full) << (zone.link_count + place)
    rows = zone.tank_count + 2 * zone.link_count + 1
    for place in range(zone.tank_count):  # a full tank's only pipe is shut unless water would leave by it
        opened = state & ~(1 << (zone.link_count + place))
        shut = opened != state and abs(_quadratic(net, zone, state * rows + place)) < _SHUT_M3S
        if shut and _quadratic(net, zone, opened * rows + place) < 0:
            state = opened
    first = state * rows
    for place in range(zone.link_count):
        link, number = link_of(net, links[place]), first + zone.tank_count + place
        link.flow_m3s = max(_quadratic(net, zone, number), 0.0)
        link.zone_kw = max(_quadratic(net, zone, number + zone.link_count), 0.0)
    for place in range(zone.tank_count):
        _member(zone, place).inflow_m3s = _quadratic(net, zone, first + place)
    _relieve_empty_tanks(net, zone)
    for place in range(zone.tank_count):
        member = _member(zone, place)
        member.exchange_m3s = member.inflow_m3s
        for other in range(zone.link_count):
            link = link_of(net, links[other])
            member.exchange_m3s += link.flow_m3s * (
                (link.source == member.tank) - (link.target == member.tank)
            )
        for other in range(zone.demand_count):
            flow = row(net.flows_at, demands[other], FLOW)
            member.exchange_m3s += flow.asked_m3 * zone.per_s if flow.tank == member.tank else 0.0


@inlined
def solve_zones(net: Record, panel: Record) -> None:
    net.solved_changes = panel.changes
    for index in range(net.zone_count):
        zone = row(net.zones_at, index, ZONE)
        _solve(net, panel, zone)
        zone.until_ms = net.time_ms - net.time_ms % zone.hold_ms + zone.hold_ms


@inlined
def update_zones(net: Record, panel: Record, step_s: float) -> None:
    """Solve again at an event: a switch, a new demand, a tank that has filled or emptied, or the hold's end."""
    due = panel.changes != net.solved_changes
    for index in range(net.zone_count):
        zone, demand_m3s = row(net.zones_at, index, ZONE), 0.0
        for place in range(zone.demand_count):
            demand_m3s += row(net.flows_at, pointer(zone.demands_at, np.int64)[place], FLOW).asked_m3 / step_s
        due |= abs(demand_m3s - zone.demand_m3s) > 1e-12
        due |= not zone.until_ms - zone.hold_ms <= net.time_ms < zone.until_ms
        zone.demand_m3s, zone.per_s = demand_m3s, 1 / step_s
        for place in range(zone.tank_count):
            member = _member(zone, place)
            tank = tank_of(net, member.tank)
            due |= not member.full and tank.volume_m3 >= _FULL * tank.capacity_m3
            due |= not member.empty and tank.volume_m3 <= _EMPTY * tank.capacity_m3
    if due:
        solve_zones(net, panel)


@inlined
def plan_exchanges(net: Record, step_s: float) -> None:
    """After all else. A full tank shuts its inlet, and an empty one gives no more than it has."""
    for index in range(net.zone_count):
        zone = row(net.zones_at, index, ZONE)
        for place in range(zone.tank_count):
            member = _member(zone, place)
            tank_of(net, member.tank).exchange_m3 += member.exchange_m3s * step_s
    for index in range(net.zone_count):
        zone = row(net.zones_at, index, ZONE)
        for place in range(zone.tank_count):
            tank = tank_of(net, _member(zone, place).tank)
            left_m3 = tank.volume_m3 + tank.gain_m3 - tank.draw_m3
            moved_m3 = min(max(tank.exchange_m3, min(-left_m3, 0.0)), _MOST * tank.capacity_m3 - left_m3)
            tank.gain_m3 += max(moved_m3, 0.0)
            tank.draw_m3 += max(-moved_m3, 0.0)
            tank.exchanged_m3 += moved_m3
            tank.exchange_m3 = 0.0
