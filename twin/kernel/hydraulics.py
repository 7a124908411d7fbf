"""The flow through each kind of link, from the levels at the start of a step."""

import numpy as np

from twin.kernel.compiled import Record, inlined, record, row
from twin.kernel.geometry import look_up, volume_at
from twin.kernel.panel import drive_of
from twin.kernel.records import CURVE_PUMP, KNOT, LEVEL_PUMP, LINK, ORIFICE, OUTSIDE, PANEL, TANK


@inlined
def tank_of(net: Record, index: int) -> Record:
    return row(net.tanks_at, index, TANK)


@inlined
def link_of(net: Record, index: int) -> Record:
    return row(net.links_at, index, LINK)


@inlined
def _surface_m(net: Record, index: int, outside_m: float) -> float:
    if index == OUTSIDE:
        return outside_m
    tank = tank_of(net, index)
    return tank.floor_m + tank.level_m


@inlined
def lift_m(net: Record, link: Record) -> float:
    # A delivery pipe that ends above the water in a tank still has to reach its outlet.
    delivery_m = max(_surface_m(net, link.target, link.outlet_m), link.outlet_m)
    return delivery_m - _surface_m(net, link.source, link.source_m)


@inlined
def _duty_flow(link: Record, speed: float, static_m: float) -> float:
    """Where the head curve, scaled by the affinity laws, meets the system curve."""
    static_m /= speed * speed
    first, last = 0, link.curve_count - 1
    end = row(link.curve_at, last, KNOT)
    if end.y > static_m + link.resistance * end.x * end.x:
        return speed * end.x
    while last - first > 1:
        middle = (first + last) >> 1
        knot = row(link.curve_at, middle, KNOT)
        if knot.y <= static_m + link.resistance * knot.x * knot.x:
            last = middle
        else:
            first = middle
    low, high = row(link.curve_at, first, KNOT), row(link.curve_at, last, KNOT)
    fall = (low.y - high.y) / (high.x - low.x)
    spare_m = max(low.y + fall * low.x - static_m, 0.0)
    return speed * 2 * spare_m / (fall + np.sqrt(fall * fall + 4 * link.resistance * spare_m))


@inlined
def _rated_flow(net: Record, link: Record) -> float:
    return look_up(link.curve_at, link.curve_count, tank_of(net, link.source).level_m)


@inlined
def pump_flow(net: Record, link: Record, setting: float, static_m: float) -> float:
    if link.kind == CURVE_PUMP:
        return link.capacity * _duty_flow(link, setting, static_m)
    if link.kind == LEVEL_PUMP:
        return link.capacity * setting * _rated_flow(net, link)
    return link.capacity * setting * link.flow_m3s


@inlined
def _main_loss_m(net: Record, main: Record, assumed_m: float) -> float:
    total_m3s, index = 0.0, main.first
    while index != OUTSIDE:
        link = link_of(net, index)
        setting = drive_of(record(net.panel_at, PANEL), index).applied
        if setting > 0:
            total_m3s += pump_flow(net, link, setting, lift_m(net, link) + assumed_m)
        index = link.next_on_main
    return main.resistance * total_m3s * total_m3s


@inlined
def main_head_m(net: Record, main: Record) -> float:
    """The loss at which a shared main and its pumps agree.

    More assumed loss means less flow and so less loss: each trial and its answer bracket the root.
    """
    low_m, high_m, trial_m = 0.0, np.inf, main.head_m
    last_m, last_error_m = np.nan, np.nan
    for _ in range(60):
        loss_m = _main_loss_m(net, main, trial_m)
        error_m = loss_m - trial_m
        if abs(error_m) < 1e-9:
            break
        low_m, high_m = max(low_m, min(trial_m, loss_m)), min(high_m, max(trial_m, loss_m))
        secant_m = trial_m - error_m * (trial_m - last_m) / (error_m - last_error_m)
        last_m, last_error_m = trial_m, error_m
        trial_m = secant_m if low_m <= secant_m <= high_m else (low_m + high_m) / 2
    return trial_m


@inlined
def valve_flow(net: Record, link: Record, setting: float) -> float:
    if link.curve_count > 0:
        return link.capacity * setting * _rated_flow(net, link)
    flow_m3s = link.capacity * setting * link.flow_m3s
    if link.coefficient > 0:
        flow_m3s *= np.sqrt(max(-lift_m(net, link), 0.0) * link.coefficient)
    return flow_m3s


@inlined
def _stored_m3(net: Record, index: int, low_m: float, high_m: float) -> float:
    tank = tank_of(net, index)
    return volume_at(tank, high_m - tank.floor_m) - volume_at(tank, max(low_m - tank.floor_m, 0.0))


@inlined
def opening_volume(net: Record, link: Record, step_s: float) -> float:
    """What passes an orifice or a weir in one step; negative against its direction."""
    if link.curve_count > 0:
        tank = tank_of(net, link.source)
        above_m3 = tank.volume_m3 - volume_at(tank, link.sill_m - tank.floor_m)
        return min(_rated_flow(net, link) * step_s, max(above_m3, 0.0))
    upper, lower, direction = link.source, link.target, 1.0
    upper_m, lower_m = _surface_m(net, upper, 0.0), _surface_m(net, lower, link.outlet_m)
    if lower_m > upper_m:
        if link.one_way:
            return 0.0
        upper, lower, upper_m, lower_m, direction = lower, upper, lower_m, upper_m, -1.0
    depth_m, tail_m = upper_m - link.sill_m, lower_m - link.sill_m
    if depth_m <= 0 or upper_m == lower_m:
        return 0.0
    if link.kind == ORIFICE and depth_m >= link.opening_m:
        flow_m3s = link.coefficient * np.sqrt(depth_m - max(link.centre_m, tail_m))
    else:
        flow_m3s = link.coefficient * depth_m * np.sqrt(depth_m)
        if link.kind == ORIFICE:  # part full, it works as a weir that meets the orifice law at its top
            flow_m3s *= np.sqrt((link.opening_m - link.centre_m) / link.opening_m) / link.opening_m
        if tail_m > 0:  # Villemonte's correction for a drowned crest
            flow_m3s *= (1 - (tail_m / depth_m) ** 1.5) ** 0.385
    # One long step must not drain below the sill, or carry two levels past each other.
    most_m3 = _stored_m3(net, upper, max(link.sill_m, lower_m), upper_m)
    if lower != OUTSIDE:
        room_m3 = _stored_m3(net, lower, lower_m, upper_m)
        level_m3 = _stored_m3(net, upper, lower_m, upper_m)
        if room_m3 > 0:
            most_m3 = min(most_m3, level_m3 * room_m3 / (level_m3 + room_m3))
    return direction * min(flow_m3s * step_s, most_m3)
