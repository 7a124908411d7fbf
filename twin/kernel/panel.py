"""What a station's control panel does with its readings and its timers.

Generated PLC programs repeat this arithmetic in the same order, so that they decide the same.
"""

import numpy as np

from twin.clock import DAY_MS, is_weekend
from twin.kernel.bill import meter_demand, open_window
from twin.kernel.compiled import Entry, Record, call, inlined, pointer, record, row
from twin.kernel.geometry import volume_at
from twin.kernel.records import AUTO, DRIVE, GAUGE, OUTSIDE, PANEL, ROUTINE

NOISE_STEPS = 64.0  # over which a sensor's noise is measured
LONGEST_SMOOTHING_S = 900.0

at_weekend = inlined(is_weekend)


@inlined
def gauge_of(panel: Record, tank: int) -> Record:
    return row(panel.gauges_at, tank, GAUGE)


@inlined
def drive_of(panel: Record, index: int) -> Record:
    return row(panel.drives_at, index, DRIVE)


@inlined
def settings_of(routine_at: int) -> Record:
    return pointer(record(routine_at, ROUTINE).settings_at, np.float64)


@inlined
def consult(routine_at: int, panel_at: int) -> int:
    """Let a controller decide, if it is its turn. Its settings hold in between. 0 means success."""
    routine = record(routine_at, ROUTINE)
    if routine.entry_at != 0 and (routine.every_step or record(panel_at, PANEL).due):
        routine.status = call(routine.entry_at, routine_at, panel_at)
    return routine.status


@inlined
def thousandths(value: float) -> float:
    """Levels are read to 1 mm and settings to 0.1%, as they are on the wire."""
    return np.floor(value * 1000.0 + 0.5) / 1000.0


@inlined
def tick(panel: Record) -> None:
    panel.running_ms += panel.elapsed_ms
    panel.due = panel.time_ms >= panel.next_due_ms
    if panel.due:
        wait_ms = 1
        if panel.interval_ms > panel.step_ms:
            # Decisions fall on the local clock's multiples of the interval, as tariff bands do.
            day_ms = panel.local_ms % DAY_MS
            wait_ms = min(panel.interval_ms - day_ms % panel.interval_ms, DAY_MS - day_ms)
        panel.next_due_ms = panel.time_ms + wait_ms
        if panel.window_ms > 0:
            open_window(panel, panel.time_ms)


@inlined
def estimate_inflow(gauge: Record, elapsed_s: float) -> None:
    """Two first-order filters in series. The second has no lag until the readings show noise."""
    volume_m3 = volume_at(gauge, gauge.level_m)
    error_m3 = volume_m3 - gauge.volume_m3 - gauge.moved_m3s * elapsed_s - gauge.inflow_m3s * elapsed_s
    # NaN unless this reading and the previous one are both good.
    if error_m3 == error_m3:
        # The next reading takes back an error of the sensor, but not a change of the inflow.
        gauge.noise_m6 = max(gauge.noise_m6 - (error_m3 * gauge.error_m3 + gauge.noise_m6) / NOISE_STEPS, 0.0)
        gauge.error_m3 = error_m3
        smoothing_s = min(np.sqrt(gauge.noise_m6) * gauge.smoothing_s_per_m3, LONGEST_SMOOTHING_S)
        smoothing_s -= gauge.filter_s / 4.0  # which leaves none for the rounding to 1 mm
        kept = smoothing_s / (smoothing_s + elapsed_s) if smoothing_s > 0 else 0.0
        change_m3s = (error_m3 + (gauge.volume_m3 - gauge.smooth_m3)) / (gauge.filter_s + elapsed_s)
        gauge.inflow_m3s += change_m3s * (1.0 - kept)
        gauge.smooth_m3 = volume_m3 - change_m3s * kept * gauge.filter_s
    else:
        gauge.smooth_m3 = volume_m3
    gauge.volume_m3 = volume_m3


@inlined
def mark_availability(drive: Record) -> None:
    drive.available = drive.mode == AUTO and not drive.tripped and not drive.dry


@inlined
def start_wait_ms(panel: Record, drive: Record) -> int:
    """How long its rest, its start limit and its neighbours' starts still hold a stopped pump."""
    may_start_ms = drive.may_start_ms
    if drive.group != OUTSIDE:
        may_start_ms = max(may_start_ms, pointer(panel.staggers_at, np.int64)[drive.group])
    return max(may_start_ms - panel.running_ms, 0)


@inlined
def note_change(panel: Record, drive: Record, setting: float) -> None:
    now_ms = panel.running_ms
    if drive.applied == 0:
        drive.starts += 1
        drive.may_stop_ms = now_ms + drive.min_run_ms
        drive.may_start_ms = now_ms + drive.start_spacing_ms
        if drive.group != OUTSIDE:
            pointer(panel.staggers_at, np.int64)[drive.group] = now_ms + drive.stagger_ms
    elif setting == 0:
        drive.may_start_ms = max(drive.may_start_ms, now_ms + drive.min_rest_ms)
    drive.applied = setting
    panel.changes += 1


@inlined
def _nameplate_flow_m3s(drive: Record, gauge: Record) -> float:
    if drive.shutoff_m == 0 or drive.applied == 0 or not gauge.good:
        return drive.rated_m3s * drive.applied
    spare_m = drive.applied * drive.applied * drive.shutoff_m - (
        drive.lift_m + drive.lift_per_m * gauge.level_m
    )
    return np.sqrt(
        max(spare_m, 0.0) / (drive.resistance + drive.main_resistance * (gauge.on_main * gauge.on_main))
    )


@inlined
def sum_moved(panel: Record) -> None:
    panel.summed_changes = panel.changes
    for tank in range(panel.gauge_count):
        gauge = gauge_of(panel, tank)
        gauge.moved_m3s, gauge.on_main = 0.0, 0
    for index in range(panel.drive_count if panel.has_curves else 0):
        drive = drive_of(panel, index)
        gauge_of(panel, drive.tank).on_main += drive.applied > 0 and drive.main_resistance > 0
    for index in range(panel.drive_count):
        drive = drive_of(panel, index)
        gauge = gauge_of(panel, drive.tank)
        drive.flow_m3s = _nameplate_flow_m3s(drive, gauge)
        gauge.moved_m3s += drive.flow_m3s if drive.fills else -drive.flow_m3s


@inlined
def attainable(drive: Record, setting: float) -> float:
    """The nearest setting that the machine has."""
    setting = np.floor(setting * drive.notches + 0.5) / drive.notches
    return max(setting, drive.min_setting) if setting > 0 else 0.0


@Entry
def take_readings(panel_at: int, applied_at: int) -> int:
    """Derive the rest of an observation from readings that came from outside the twin."""
    panel = record(panel_at, PANEL)
    if panel.window_ms > 0:
        meter_demand(panel, panel.time_ms - panel.elapsed_ms, panel.elapsed_ms, panel.given_kwh)
    tick(panel)
    for tank in range(panel.gauge_count):
        gauge = gauge_of(panel, tank)
        gauge.level_m = thousandths(gauge.level_m) if gauge.good else np.nan
        if gauge.good:
            gauge.last_level_m = gauge.level_m
        estimate_inflow(gauge, panel.elapsed_ms / 1000.0)
    for index in range(panel.drive_count):
        drive = drive_of(panel, index)
        mark_availability(drive)
        setting = thousandths(pointer(applied_at, np.float64)[index])
        if setting != drive.applied and setting == setting:
            note_change(panel, drive, setting)
    sum_moved(panel)
    return 0
