"""One step of the water: plan every flow, cut outflows to what is there, then apply them together."""

import numpy as np

from twin.clock import DAY_MS
from twin.kernel.compiled import Record, inlined, pointer, row
from twin.kernel.feeds import mean_over
from twin.kernel.geometry import level_at, look_up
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
from twin.kernel.records import FEED, FIXED_PUMP, FLOW, FREE_DRAIN, INFLOW, MAIN, OUTSIDE, VALVE, WEIR

KWH_PER_M3_M = 9.81 / 3600


@inlined
def flow_of(net: Record, index: int) -> Record:
    return row(net.flows_at, index, FLOW)


@inlined
def _add(total: float, carry: float, amount: float) -> tuple[float, float]:
    """Kahan's sum, so that the balance still closes after a billion steps."""
    amount -= carry
    new_total = total + amount
    return new_total, (new_total - total) - amount


@inlined
def _plan_flows(net: Record, step_ms: int, step_s: float) -> None:
    for index in range(net.flow_count):
        flow = flow_of(net, index)
        tank = tank_of(net, flow.tank)
        asked_m3 = mean_over(row(net.flow_feeds_at, index, FEED), net.time_ms, net.time_ms + step_ms) * step_s
        if flow.kind == INFLOW:
            flow.moved_m3 = asked_m3
            tank.gain_m3 += asked_m3
        else:
            most_m3s = flow.max_flow_m3s
            if flow.gravity_coefficient > 0:
                most_m3s = min(most_m3s, flow.gravity_coefficient * np.sqrt(tank.level_m))
            if flow.kind == FREE_DRAIN:
                asked_m3 = most_m3s * step_s
            flow.moved_m3 = min(asked_m3, most_m3s * step_s)
            flow.shortfall_m3, flow.shortfall_carry = _add(
                flow.shortfall_m3, flow.shortfall_carry, asked_m3 - flow.moved_m3
            )
            tank.draw_m3 += flow.moved_m3
        flow.asked_m3 = asked_m3
        flow.total_m3, flow.total_carry = _add(flow.total_m3, flow.total_carry, asked_m3)


@inlined
def _ends(link: Record) -> tuple[int, int]:
    """The tanks that lose and gain at once. Water in transit arrives later."""
    if link.moved_m3 < 0:
        return link.target, link.source
    return link.source, link.target if link.transit_count == 0 else OUTSIDE


@inlined
def _plan_pump(net: Record, link: Record, setting: float, step_s: float) -> None:
    static_m = lift_m(net, link)
    if link.main != OUTSIDE:
        static_m += row(net.mains_at, link.main, MAIN).head_m
    if link.kind == FIXED_PUMP:
        flow_m3s = link.capacity * setting * link.flow_m3s
        link.head_m = static_m + link.friction_m * setting * setting
    else:
        flow_m3s = pump_flow(net, link, setting, static_m)
        link.head_m = static_m + link.resistance * flow_m3s * flow_m3s
    if link.efficiency_count > 0:
        link.kwh_per_m3_m = KWH_PER_M3_M / look_up(
            link.efficiency_at, link.efficiency_count, flow_m3s / setting
        )
    link.moved_m3 = flow_m3s * step_s


@inlined
def _plan_links(net: Record, panel: Record, step_ms: int, step_s: float) -> None:
    for index in range(net.main_count):
        main = row(net.mains_at, index, MAIN)
        main.head_m = main_head_m(net, main)
    for index in range(net.link_count):
        link = link_of(net, index)
        if link.transit_count > 0:
            tank_of(net, link.target).gain_m3 += pointer(link.transit_at, np.float64)[link.transit_cursor]
        if link.kind > VALVE:
            link.moved_m3 = opening_volume(net, link, step_s)
        else:
            setting = drive_of(panel, index).applied
            if setting == 0:
                link.moved_m3 = 0.0
                continue
            link.run_ms += step_ms
            if link.kind == VALVE:
                link.moved_m3 = valve_flow(net, link, setting) * step_s
            else:
                _plan_pump(net, link, setting, step_s)
        loser, gainer = _ends(link)
        if loser != OUTSIDE:
            tank_of(net, loser).draw_m3 += abs(link.moved_m3)
        if gainer != OUTSIDE:
            tank_of(net, gainer).gain_m3 += abs(link.moved_m3)


@inlined
def _runs_short(net: Record) -> bool:
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        if tank.draw_m3 > tank.volume_m3 + tank.gain_m3:
            return True
    return False


@inlined
def _pass_on(net: Record, index: int, share: float) -> None:
    """Let a tank meet `share` of its draw, and tell the tanks that it feeds."""
    tank = tank_of(net, index)
    for number in range(net.link_count):
        link = link_of(net, number)
        loser, gainer = _ends(link)
        if loser == index and gainer != OUTSIDE:
            tank_of(net, gainer).gain_m3 += abs(link.moved_m3) * (share - tank.share)
    tank.share = share


@inlined
def _cut_outflows(net: Record) -> None:
    for index in range(net.tank_count):
        tank_of(net, index).share = 1.0
    # A cut leaves less for the tanks downstream. In a loop of empty tanks that never quite ends,
    # so late rounds count only on the water that a tank already holds.
    rounds, settled = 0, False
    while not settled:
        rounds, settled = rounds + 1, True
        for index in range(net.tank_count):
            tank = tank_of(net, index)
            available_m3 = max(tank.volume_m3 + tank.gain_m3, tank.volume_m3)
            if tank.draw_m3 * tank.share > available_m3 * (1 + 1e-14):
                if rounds > net.tank_count + 100:
                    available_m3 = tank.volume_m3
                _pass_on(net, index, available_m3 / tank.draw_m3)
                settled = False
    for index in range(net.link_count):
        link = link_of(net, index)
        loser = _ends(link)[0]
        if loser != OUTSIDE:
            link.moved_m3 *= tank_of(net, loser).share
    for index in range(net.flow_count):
        flow = flow_of(net, index)
        if flow.kind != INFLOW:
            cut_m3 = flow.moved_m3 * (1 - tank_of(net, flow.tank).share)
            flow.moved_m3 -= cut_m3
            if flow.kind == FREE_DRAIN:  # nobody asked for it, so nobody goes short
                flow.asked_m3 = flow.moved_m3
                flow.total_m3, flow.total_carry = _add(flow.total_m3, flow.total_carry, -cut_m3)
            else:
                flow.shortfall_m3, flow.shortfall_carry = _add(
                    flow.shortfall_m3, flow.shortfall_carry, cut_m3
                )
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        tank.draw_m3 *= tank.share


@inlined
def _apply_links(net: Record, price_per_kwh: float) -> None:
    step_energy_kwh = 0.0
    for index in range(net.link_count):
        link = link_of(net, index)
        if link.transit_count > 0:
            pointer(link.transit_at, np.float64)[link.transit_cursor] = link.moved_m3
            link.transit_cursor = (
                link.transit_cursor + 1 if link.transit_cursor + 1 < link.transit_count else 0
            )
        if link.moved_m3 == 0:
            continue
        link.total_m3, link.total_carry = _add(link.total_m3, link.total_carry, link.moved_m3)
        if link.kind < VALVE:
            energy_kwh = link.moved_m3 * max(link.head_m, 0.0) * link.kwh_per_m3_m
            link.energy_kwh += energy_kwh
            link.cost += energy_kwh * price_per_kwh
            step_energy_kwh += energy_kwh
        elif link.kind == WEIR and link.target == OUTSIDE:
            tank_of(net, link.source).spilled_m3 += link.moved_m3
    net.step_energy_kwh = step_energy_kwh
    net.cost += step_energy_kwh * price_per_kwh


@inlined
def _count_spill(tank: Record, time_ms: int) -> None:
    """The 12/24 rule: one for the first 12 h, and one for each 24 h after that with any discharge."""
    if time_ms >= tank.spill_block_end_ms:
        tank.spills += 1
        if time_ms < tank.spill_block_end_ms + DAY_MS:
            tank.spill_block_end_ms += DAY_MS
        else:
            tank.spill_block_end_ms = time_ms + DAY_MS // 2


@inlined
def _apply_tanks(net: Record, step_ms: int, step_s: float) -> None:
    overflowed = below_reserve = False
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        volume_m3 = max(tank.volume_m3 + (tank.gain_m3 - tank.draw_m3), 0.0)
        tank.gain_m3 = tank.draw_m3 = 0.0
        if volume_m3 >= tank.capacity_m3:
            tank.spilled_m3 += volume_m3 - tank.capacity_m3
            volume_m3, level_m = tank.capacity_m3, tank.height_m
        else:
            level_m = level_at(tank, volume_m3)
        if tank.spilled_m3 > 0:
            overflowed = True
            tank.overflow_m3, tank.overflow_carry = _add(
                tank.overflow_m3, tank.overflow_carry, tank.spilled_m3
            )
            _count_spill(tank, net.time_ms)
        tank.volume_m3, tank.level_m = volume_m3, level_m
        rise_m = level_m - tank.initial_level_m
        tank.level_sum += rise_m * step_s
        tank.level_square_sum += rise_m * step_s * rise_m
        if level_m < tank.min_level_m:
            tank.min_level_m = level_m
        if level_m > tank.max_level_m:
            tank.max_level_m = level_m
        if level_m < tank.reserve_m:
            below_reserve = True
            tank.below_reserve_ms += step_ms
    if overflowed:
        net.overflow_steps += 1
    if below_reserve:
        net.below_reserve_ms += step_ms


@inlined
def move_water(net: Record, panel: Record, step_ms: int, price_per_kwh: float) -> None:
    step_s = step_ms / 1000.0
    _plan_flows(net, step_ms, step_s)
    _plan_links(net, panel, step_ms, step_s)
    if _runs_short(net):
        _cut_outflows(net)
    _apply_links(net, price_per_kwh)
    _apply_tanks(net, step_ms, step_s)
