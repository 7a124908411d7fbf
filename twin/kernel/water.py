"""Apply a step's plan: all flows together, and every total.

A step that is `given` was made by another Process. Its levels and energy stand, and only the totals are kept.
"""

import numpy as np

from twin.clock import DAY_MS
from twin.kernel.compiled import Record, inlined, pointer, row
from twin.kernel.geometry import level_at
from twin.kernel.hydraulics import lift_m, link_of, tank_of
from twin.kernel.plan import busy_links
from twin.kernel.records import CURVE_PUMP, EMPTY_M, FLOW, OUTSIDE, SPILL, TANK, VALVE


@inlined
def _add(total: float, carry: float, amount: float) -> tuple[float, float]:
    """Kahan's sum, so that the balance still closes after a billion steps."""
    amount -= carry
    new_total = total + amount
    return new_total, (new_total - total) - amount


@inlined
def _apply_flows(net: Record) -> None:
    flows_at = net.flows_at
    for index in range(net.flow_count):
        flow = row(flows_at, index, FLOW)
        asked_m3 = flow.asked_m3
        if flow.moved_m3 < asked_m3:
            flow.shortfall_m3, flow.shortfall_carry = _add(
                flow.shortfall_m3, flow.shortfall_carry, asked_m3 - flow.moved_m3
            )
        if flow.kind == SPILL:
            tank_of(net, flow.tank).spilled_m3 += asked_m3
        flow.total_m3, flow.total_carry = _add(flow.total_m3, flow.total_carry, asked_m3)


@inlined
def _apply_links(net: Record, step_ms: int, step_s: float, price_per_kwh: float, given: bool) -> None:
    step_energy_kwh, pumped_m3, busy = 0.0, 0.0, busy_links(net)
    for place in range(net.busy_count):
        link = link_of(net, busy[place])
        moved_m3 = link.moved_m3
        if link.kind < VALVE:
            head_m = lift_m(net, link) + link.loss_m
            energy_kwh = link.given_kwh if given else moved_m3 * max(head_m, 0.0) * link.kwh_per_m3_m
            if link.kind == CURVE_PUMP and link.working:
                energy_kwh = max(energy_kwh, link.least_kw * step_s / 3600)
            elif link.zoned and not given:
                energy_kwh = link.zone_kw * step_s / 3600
            link.head_m = head_m
            link.energy_kwh += energy_kwh
            link.cost += energy_kwh * price_per_kwh
            step_energy_kwh += energy_kwh
            pumped_m3 += moved_m3
        if link.spills:
            tank_of(net, link.source).spilled_m3 += moved_m3
        link.total_m3, link.total_carry = _add(link.total_m3, link.total_carry, moved_m3)
        if link.working:
            link.run_ms += step_ms
            if link.source != OUTSIDE and tank_of(net, link.source).level_m <= EMPTY_M:
                link.dry_ms += step_ms
        if link.transit_count > 0 and not given:
            pointer(link.transit_at, np.float64)[link.transit_cursor] = moved_m3
            following = link.transit_cursor + 1
            link.transit_cursor = following if following < link.transit_count else 0
    net.step_energy_kwh = step_energy_kwh
    net.cost += step_energy_kwh * price_per_kwh
    if step_energy_kwh > net.peak_kwh_per_s * step_s:
        net.peak_kwh_per_s = step_energy_kwh / step_s
    if pumped_m3 > net.peak_flow_m3s * step_s:
        net.peak_flow_m3s = pumped_m3 / step_s


@inlined
def count_spill(tank: Record, time_ms: int) -> None:
    """The 12/24 rule: one for the first 12 h, and one for each 24 h after that with any discharge."""
    if time_ms >= tank.spill_block_end_ms:
        tank.spills += 1
        if time_ms < tank.spill_block_end_ms + DAY_MS:
            tank.spill_block_end_ms += DAY_MS
        else:
            tank.spill_block_end_ms = time_ms + DAY_MS // 2


@inlined
def _track_margin(tank: Record, step_ms: int, step_s: float) -> None:
    """The time outside the operating range, and how long the tank would last if its pumps stopped now."""
    if tank.level_m < tank.range_low_m or tank.level_m > tank.range_high_m:
        tank.outside_range_ms += step_ms
    room_m3, flow_m3 = tank.limit_m3 - tank.volume_m3, tank.gain_m3
    if tank.filled:
        room_m3, flow_m3 = -room_m3, tank.draw_m3
    if room_m3 * step_s < tank.time_to_spill_s * flow_m3:
        tank.time_to_spill_s = room_m3 * step_s / flow_m3 if room_m3 > 0 else 0.0


@inlined
def _apply_tanks(net: Record, step_ms: int, step_s: float, given: bool) -> bool:
    overflowed = below_reserve = False
    tanks_at, lasts = net.tanks_at, True
    for index in range(net.tank_count):
        tank = row(tanks_at, index, TANK)
        change_m3 = tank.gain_m3 - tank.draw_m3
        volume_m3 = tank.volume_m3 + change_m3
        if volume_m3 + change_m3 < 0:
            volume_m3, lasts = max(volume_m3, 0.0), False
        if given:
            volume_m3, level_m = tank.volume_m3, tank.level_m
        elif volume_m3 >= tank.capacity_m3:
            tank.spilled_m3 += volume_m3 - tank.capacity_m3
            volume_m3, level_m = tank.capacity_m3, tank.height_m
        else:
            level_m = level_at(tank, volume_m3)
        if not tank.spilled_m3 <= 0:  # NaN is a spill of unknown size
            overflowed = True
            tank.overflow_m3, tank.overflow_carry = _add(
                tank.overflow_m3, tank.overflow_carry, tank.spilled_m3
            )
            count_spill(tank, net.time_ms)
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
        _track_margin(tank, step_ms, step_s)
    if overflowed:
        net.overflow_steps += 1
    if below_reserve:
        net.below_reserve_ms += step_ms
    return lasts


@inlined
def move_water(net: Record, step_ms: int, step_s: float, price_per_kwh: float, given: bool) -> bool:
    """False if some tank could not meet the same plan again."""
    _apply_flows(net)
    _apply_links(net, step_ms, step_s, price_per_kwh, given)
    return _apply_tanks(net, step_ms, step_s, given)
