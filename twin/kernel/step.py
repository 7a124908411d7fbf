"""The loop between two events: read the sensors, consult the controller, move the water."""

import numpy as np

from twin.kernel import records
from twin.kernel.bill import meter_demand
from twin.kernel.compiled import Entry, Record, call, inlined, record, row
from twin.kernel.exchange import ask_step, take_step
from twin.kernel.feeds import mean_over, value_at
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import (
    consult,
    drive_of,
    estimate_inflow,
    gauge_of,
    mark_availability,
    settings_of,
    sum_moved,
    thousandths,
    tick,
)
from twin.kernel.plan import flow_of, plan_step
from twin.kernel.protection import protect
from twin.kernel.records import (
    DRIVE,
    FEED,
    GAUGE,
    INFLOW,
    METER,
    NEVER,
    OUTSIDE,
    PANEL,
    PROBE,
    SWITCH,
    TANK,
    TRACE_LINK,
    TRACE_ROW,
    TRACE_TANK,
)
from twin.kernel.water import move_water


@inlined
def _read_faulty_sensor(net: Record, index: int, gauge: Record) -> None:
    tank = tank_of(net, index)
    if tank.dead:
        tank.dead_ms += min(record(net.panel_at, PANEL).step_ms, net.span_end_ms - net.time_ms)
        if gauge.good:
            gauge.last_level_m = gauge.level_m
        else:
            gauge.age_s += net.last_step_ms / 1000.0
        gauge.level_m, gauge.good = np.nan, False
    elif not (tank.stuck and gauge.level_m == gauge.level_m):
        error_m = tank.drift_m_per_ms * (net.time_ms - tank.drift_since_ms)
        error_m += tank.sigma_m * value_at(row(net.noise_feeds_at, index, FEED), net.time_ms)
        # A transmitter saturates at the ends of its span.
        gauge.level_m = thousandths(min(max(tank.level_m + error_m, 0.0), tank.height_m))
        gauge.good, gauge.age_s = True, 0.0


@inlined
def _read_clock(net: Record, panel: Record) -> None:
    panel.time_ms, panel.elapsed_ms = net.time_ms, net.last_step_ms
    panel.local_ms = net.time_ms + int(value_at(record(net.offset_feed_at, FEED), net.time_ms))
    panel.price_per_kwh = value_at(record(net.price_feed_at, FEED), net.time_ms)
    tick(panel)


@inlined
def _sense(net: Record, panel: Record) -> bool:
    """Whether all is calm: every sensor sound, and no float reached."""
    _read_clock(net, panel)
    calm, tanks_at, gauges_at = True, net.tanks_at, panel.gauges_at
    for index in range(net.tank_count):
        tank, gauge = row(tanks_at, index, TANK), row(gauges_at, index, GAUGE)
        if tank.faulty:
            _read_faulty_sensor(net, index, gauge)
            calm = False
        else:
            gauge.level_m = thousandths(tank.level_m)
        tank.spilled_m3 = 0.0
    for index in range(net.float_count):
        tank, gauge = row(tanks_at, index, TANK), row(gauges_at, index, GAUGE)
        gauge.high_float = tank.level_m >= tank.high_float_m
        gauge.low_float = tank.level_m <= tank.low_float_m
        calm &= not (gauge.high_float or gauge.low_float)
    if net.estimating:
        if panel.has_curves or panel.summed_changes != panel.changes:
            sum_moved(panel)
        elapsed_s = net.last_step_ms / 1000.0
        for index in range(net.tank_count):
            estimate_inflow(row(gauges_at, index, GAUGE), elapsed_s)
    for index in range(net.dry_run_count):
        link, drive = link_of(net, index), drive_of(panel, index)
        if link.source != OUTSIDE:
            drive.dry = tank_of(net, link.source).level_m <= link.dry_run_m
            mark_availability(drive)
    for index in range(panel.meter_count):
        probe = row(net.probes_at, index, PROBE)
        moved_m3 = (
            flow_of(net, probe.flow).moved_m3 if probe.link == OUTSIDE else link_of(net, probe.link).moved_m3
        )
        flow_m3s = moved_m3 * 1000 / max(net.last_step_ms, 1)
        row(panel.meters_at, index, METER).flow_m3s = np.floor(flow_m3s * 10_000 + 0.5) / 10_000
    return calm


@inlined
def _nothing_new(panel: Record, settings: Record) -> bool:
    """Whether every drive is available and already does what it is asked, as on most steps."""
    drives_at = panel.drives_at
    for index in range(panel.drive_count):
        drive = row(drives_at, index, DRIVE)
        if settings[index] != drive.applied or not drive.available:
            return False
        drive.requested = drive.applied
    return True


@inlined
def _share_of_room(tank: Record, room_m: float) -> float:
    """How much of the way to a level the tank goes in each step of the present plan. Infinite once it is there."""
    room_m -= 0.001  # a reading is rounded to that
    if not room_m > 0:
        return np.inf
    return abs(tank.gain_m3 - tank.draw_m3) * tank.per_area / room_m if tank.shape == records.PRISM else 1.0


@inlined
def _steps_without_switching(net: Record, panel: Record, switches_at: int) -> int:
    """How many steps, from this one on, begin short of every switch, float and dry-run level."""
    tanks_at, share = net.tanks_at, 1e-6
    for index in range(panel.drive_count):
        switch = row(switches_at, index, SWITCH)
        tank = row(tanks_at, switch.tank, TANK)
        level_m = switch.sign * tank.level_m
        room_m = level_m - switch.stop_m if switch.on > 0 else switch.start_m - level_m
        share = max(share, _share_of_room(tank, room_m))
    for index in range(net.float_count):
        tank = row(tanks_at, index, TANK)
        room_m = min(tank.high_float_m - tank.level_m, tank.level_m - tank.low_float_m)
        share = max(share, _share_of_room(tank, room_m))
    for index in range(net.dry_run_count):
        link = link_of(net, index)
        if link.source != OUTSIDE:
            tank = row(tanks_at, link.source, TANK)
            share = max(share, _share_of_room(tank, tank.level_m - link.dry_run_m))
    return int(np.ceil(1 / share))


@inlined
def _open_trace_row(net: Record, panel: Record) -> None:
    row(net.trace_rows_at, net.trace_count, TRACE_ROW).time_ms = net.time_ms
    for index in range(net.tank_count):
        entry = row(net.trace_tanks_at, net.trace_count * net.tank_count + index, TRACE_TANK)
        entry.level_m = entry.min_level_m = entry.max_level_m = tank_of(net, index).level_m
        entry.reading_m = gauge_of(panel, index).level_m
    net.trace_count += 1
    net.trace_steps_left = net.trace_stride


@inlined
def _trace_step(net: Record, panel: Record, step_ms: int, price_per_kwh: float) -> None:
    net.trace_steps_left -= 1
    number = net.trace_count - 1
    entry = row(net.trace_rows_at, number, TRACE_ROW)
    entry.duration_ms += step_ms
    entry.price_ms += price_per_kwh * step_ms
    entry.energy_kwh += net.step_energy_kwh
    entry.cost += net.step_energy_kwh * price_per_kwh
    for index in range(net.tank_count):
        tank, levels = (
            tank_of(net, index),
            row(net.trace_tanks_at, number * net.tank_count + index, TRACE_TANK),
        )
        levels.min_level_m = min(levels.min_level_m, tank.level_m)
        levels.max_level_m = max(levels.max_level_m, tank.level_m)
        levels.overflow_m3 += tank.spilled_m3
    for index in range(net.flow_count):
        flow = flow_of(net, index)
        levels = row(net.trace_tanks_at, number * net.tank_count + flow.tank, TRACE_TANK)
        if flow.kind == INFLOW:
            levels.inflow_m3 += flow.asked_m3
        elif flow.kind < records.SPILL:
            levels.demand_m3 += flow.asked_m3
    for index in range(net.link_count):
        work = row(net.trace_links_at, number * net.link_count + index, TRACE_LINK)
        work.moved_m3 += link_of(net, index).moved_m3
        if index < panel.drive_count:
            work.requested_ms += drive_of(panel, index).requested * step_ms
            work.applied_ms += drive_of(panel, index).applied * step_ms


@inlined
def _decide(net: Record, panel: Record, sense_only: bool) -> int:
    """Read the sensors, consult the controller and protect the pumps."""
    calm = False
    if not net.sensed:
        if net.time_ms >= net.until_ms:
            return records.FINISHED
        calm = _sense(net, panel)
        if net.pause == records.PAUSE_EACH_STEP or (net.pause == records.PAUSE_WHEN_DUE and panel.due):
            net.sensed = True
            return records.PAUSED
    net.sensed = False
    if sense_only:
        return records.READY_TO_MOVE
    if consult(net.routine_at, net.panel_at) != 0:
        return records.FAULTED
    settings = settings_of(net.routine_at)
    if not (calm and _nothing_new(panel, settings)) and not protect(panel, settings):
        return records.NOT_A_NUMBER
    return records.READY_TO_MOVE


@inlined
def _end_step(net_at: int, panel: Record, step_ms: int, price_per_kwh: float) -> None:
    net = record(net_at, records.NETWORK)
    if net.ruled_count > 0:
        call(net.count_breaches_at, net_at, step_ms)
    if panel.window_ms > 0:
        charged = meter_demand(panel, net.time_ms, step_ms, net.step_energy_kwh)
        net.cost += charged
        if net.trace_stride > 0:
            row(net.trace_rows_at, net.trace_count - 1, TRACE_ROW).cost += charged
    if net.trace_stride > 0:
        _trace_step(net, panel, step_ms, price_per_kwh)
    net.time_ms += step_ms
    net.recorded_ms += step_ms
    net.last_step_ms = step_ms
    net.steps += 1


@Entry
def advance(net_at: int, steps: int) -> int:
    """Run to the next event, or for `steps` steps if that is not 0, or until Python has to decide.

    After PAUSED the panel holds a fresh observation, and the next call acts on it.
    """
    net = record(net_at, records.NETWORK)
    panel = record(net.panel_at, PANEL)
    # Whoever calls may have changed anything, so a plan never outlives a call.
    plan_until_ms, plan_changes, overflows, free_steps = -NEVER, 0, 0, 0
    whole_step_s = panel.step_ms / 1000.0
    # Plain level switches on sound sensors need no consulting between their levels.
    switches_at, settled = record(net.routine_at, records.ROUTINE).thresholds_at, False
    may_skip = switches_at != 0 and net.pause == records.NO_PAUSE and not net.estimating
    for index in range(net.tank_count if may_skip else 0):
        may_skip &= not tank_of(net, index).faulty
    while True:
        # A trace row, and whoever comes after this call, need a fresh reading.
        last = steps == 1 or net.time_ms + panel.step_ms >= net.until_ms
        read = last or (net.trace_stride > 0 and net.trace_steps_left == 0)
        if settled and free_steps <= 0:
            free_steps = _steps_without_switching(net, panel, switches_at)
        if settled and free_steps > 0 and not read:
            _read_clock(net, panel)
            for index in range(net.tank_count if net.overflow_steps > overflows else 0):
                tank_of(net, index).spilled_m3 = 0.0
        else:
            status = _decide(net, panel, False)
            if status != records.READY_TO_MOVE:
                return status
            settled = may_skip and _nothing_new(panel, settings_of(net.routine_at))
        overflows, free_steps = net.overflow_steps, free_steps - 1
        step_ms, step_s = panel.step_ms, whole_step_s
        if step_ms > net.span_end_ms - net.time_ms:
            step_ms = net.span_end_ms - net.time_ms
            step_s, plan_until_ms = step_ms / 1000.0, -NEVER
        price_per_kwh = mean_over(record(net.price_feed_at, FEED), net.time_ms, net.time_ms + step_ms)
        if net.trace_stride > 0 and net.trace_steps_left == 0:
            _open_trace_row(net, panel)
        if net.time_ms + step_ms > plan_until_ms or panel.changes != plan_changes:
            plan_until_ms, plan_changes = plan_step(net, panel, step_ms, step_s), panel.changes
            free_steps = 0
        if not move_water(net, step_ms, step_s, price_per_kwh, False):
            plan_until_ms = -NEVER
        _end_step(net_at, panel, step_ms, price_per_kwh)
        steps -= 1
        if steps == 0:
            return records.FINISHED


@Entry
def prepare_step(net_at: int, step_at: int) -> int:
    """The first half of a step of `advance`. After READY_TO_MOVE an engine moves the water."""
    net, step = record(net_at, records.NETWORK), record(step_at, records.STEP)
    panel = record(net.panel_at, PANEL)
    status = _decide(net, panel, step.in_control)
    if status == records.READY_TO_MOVE:
        ask_step(net, panel, step)
    return status


@Entry
def record_step(net_at: int, step_at: int) -> int:
    """The second half, for a step that another Process made: the same totals and trace as in `advance`."""
    net, step = record(net_at, records.NETWORK), record(step_at, records.STEP)
    panel, feed = record(net.panel_at, PANEL), record(net.price_feed_at, FEED)
    net.time_ms, step_ms, price_per_kwh = step.time_ms, step.duration_ms, step.price_per_kwh
    if feed.count > 0:
        price_per_kwh = mean_over(feed, net.time_ms, net.time_ms + step_ms)
    if net.trace_stride > 0 and net.trace_steps_left == 0:
        _open_trace_row(net, panel)
    take_step(net, panel, step)
    move_water(net, step_ms, step_ms / 1000.0, price_per_kwh, True)
    _end_step(net_at, panel, step_ms, price_per_kwh)
    return 0
