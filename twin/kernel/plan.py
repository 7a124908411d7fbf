"""What a step will move: every flow from the levels at its start, with outflows cut to the water there is."""

import numpy as np

from twin.kernel.compiled import Record, inlined, pointer, row
from twin.kernel.feeds import mean_over
from twin.kernel.geometry import look_up
from twin.kernel.hydraulics import (
    lift_m,
    link_of,
    main_head_m,
    opening_volume,
    pump_flow,
    tank_of,
    valve_flow,
)
from twin.kernel.panel import drive_of
from twin.kernel.records import (
    CURVE_PUMP,
    FEED,
    FIXED_PUMP,
    FLOW,
    FREE_DRAIN,
    INFLOW,
    KNOT,
    MAIN,
    NEVER,
    OUTSIDE,
    SPILL,
    VALVE,
)
from twin.kernel.zones import plan_exchanges, update_zones
from twin.units import KWH_PER_M3_M


@inlined
def flow_of(net: Record, index: int) -> Record:
    return row(net.flows_at, index, FLOW)


@inlined
def busy_links(net: Record) -> Record:
    """The first `net.busy_count` are the rows of the links that carry water in this step."""
    return pointer(net.busy_at, np.int64)


@inlined
def _plan_flows(net: Record, step_ms: int, step_s: float) -> int:
    """Returns the time at which the first of their feeds changes."""
    until_ms = NEVER
    for index in range(net.flow_count):
        flow, feed = flow_of(net, index), row(net.flow_feeds_at, index, FEED)
        tank = tank_of(net, flow.tank)
        asked_m3 = moved_m3 = mean_over(feed, net.time_ms, net.time_ms + step_ms) * step_s
        until_ms = min(until_ms, feed.until_ms if feed.since_ms <= net.time_ms else -NEVER)
        if flow.kind == INFLOW:
            tank.gain_m3 += moved_m3
        elif flow.kind < SPILL:
            most_m3s = flow.max_flow_m3s
            if flow.gravity_coefficient > 0:
                most_m3s = min(most_m3s, flow.gravity_coefficient * np.sqrt(tank.level_m))
            if flow.kind == FREE_DRAIN:
                asked_m3 = most_m3s * step_s
            moved_m3 = min(asked_m3, most_m3s * step_s)
            tank.draw_m3 += moved_m3
        flow.asked_m3, flow.moved_m3 = asked_m3, moved_m3
    return until_ms


@inlined
def _ends(link: Record) -> tuple[int, int]:
    """The tanks that lose and gain at once. Water in transit arrives later."""
    if link.moved_m3 < 0:
        return link.target, link.source
    return link.source, link.target if link.transit_count == 0 else OUTSIDE


@inlined
def _plan_pump(net: Record, link: Record, setting: float) -> float:
    main_m = 0.0 if link.main == OUTSIDE else row(net.mains_at, link.main, MAIN).head_m
    if link.kind == FIXED_PUMP:
        flow_m3s = link.capacity * setting * link.flow_m3s
        link.loss_m = main_m + link.friction_m * setting * setting
    else:
        flow_m3s = pump_flow(net, link, setting, lift_m(net, link) + main_m)
        link.loss_m = main_m + link.resistance * flow_m3s * flow_m3s
    if link.kind == CURVE_PUMP:
        # Past the end of its curve it still makes the curve's last head, and what the system does not need is lost.
        last_m = setting * setting * row(link.curve_at, link.curve_count - 1, KNOT).y
        link.loss_m = max(link.loss_m, last_m - lift_m(net, link))
        link.least_kw = link.shutoff_kw * setting * setting * setting
    if link.efficiency_count > 0:
        efficiency = look_up(link.efficiency_at, link.efficiency_count, flow_m3s / setting)
        link.kwh_per_m3_m = KWH_PER_M3_M / efficiency
    return flow_m3s


@inlined
def plan_links(net: Record, panel: Record, step_s: float) -> None:
    for index in range(net.main_count):
        main = row(net.mains_at, index, MAIN)
        main.head_m = main_head_m(net, main)
    busy, count = busy_links(net), 0
    for index in range(net.link_count):
        link = link_of(net, index)
        setting = drive_of(panel, index).applied if link.kind <= VALVE else 0.0
        if link.kind > VALVE:
            moved_m3 = opening_volume(net, link, step_s)
        elif setting == 0:
            moved_m3 = 0.0
        elif link.kind == VALVE:
            moved_m3 = valve_flow(net, link, setting) * step_s
        else:
            moved_m3 = _plan_pump(net, link, setting) * step_s
        link.moved_m3, link.working = moved_m3, setting > 0
        if link.transit_count > 0:
            tank_of(net, link.target).gain_m3 += pointer(link.transit_at, np.float64)[link.transit_cursor]
        elif setting == 0 and moved_m3 == 0:
            continue
        busy[count] = index
        count += 1
        loser, gainer = _ends(link)
        if loser != OUTSIDE:
            tank_of(net, loser).draw_m3 += abs(moved_m3)
        if gainer != OUTSIDE:
            tank_of(net, gainer).gain_m3 += abs(moved_m3)
            if link.returns != (moved_m3 < 0):
                tank_of(net, gainer).returned_m3 += abs(moved_m3)
    net.busy_count = count


@inlined
def _available_m3(tank: Record) -> float:
    # What comes back from downstream cannot leave again at once, or empty tanks would feed each other.
    return tank.volume_m3 + max(tank.gain_m3 - tank.returned_m3, 0.0)


@inlined
def _runs_short(net: Record) -> bool:
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        if tank.draw_m3 > _available_m3(tank):
            return True
    return False


@inlined
def _cut_links(net: Record, tank: Record) -> None:
    index = tank.first_draw
    while index != OUTSIDE:
        link = link_of(net, index)
        gainer = _ends(link)[1]
        if gainer != OUTSIDE:
            tank_of(net, gainer).gain_m3 -= abs(link.moved_m3) * (1 - tank.share)
        link.moved_m3 *= tank.share
        index = link.next_draw


@inlined
def _cut_outflows(net: Record) -> None:
    """All that draw on a tank share its water in proportion. A cut leaves less for the tanks downstream."""
    for index in range(net.tank_count):
        tank_of(net, index).first_draw = OUTSIDE
    for place in range(net.busy_count):
        index = busy_links(net)[place]
        link = link_of(net, index)
        loser = _ends(link)[0]
        if loser != OUTSIDE:
            link.next_draw = tank_of(net, loser).first_draw
            tank_of(net, loser).first_draw = index
    for place in range(net.tank_count):
        tank = tank_of(net, pointer(net.downstream_at, np.int64)[place])
        available_m3, tank.share = _available_m3(tank), 1.0
        if tank.draw_m3 > available_m3:
            tank.share, tank.draw_m3 = available_m3 / tank.draw_m3, available_m3
            _cut_links(net, tank)
    for index in range(net.flow_count):
        flow = flow_of(net, index)
        if INFLOW < flow.kind < SPILL:
            flow.moved_m3 *= tank_of(net, flow.tank).share
            if flow.kind == FREE_DRAIN:  # nobody asked for it, so nobody goes short
                flow.asked_m3 = flow.moved_m3


@inlined
def plan_step(net: Record, panel: Record, step_ms: int, step_s: float) -> int:
    """Returns the time until which this plan serves further steps, while settings hold and no tank runs short."""
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        tank.gain_m3 = tank.returned_m3 = tank.draw_m3 = 0.0
    until_ms = _plan_flows(net, step_ms, step_s)
    if net.zone_count > 0:
        update_zones(net, panel, step_s)
    plan_links(net, panel, step_s)
    if net.zone_count > 0:
        plan_exchanges(net, step_s)
    if _runs_short(net):
        _cut_outflows(net)
        return -NEVER
    return until_ms if net.steady else -NEVER
