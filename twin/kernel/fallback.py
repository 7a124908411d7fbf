"""What a station does without a level. The exported block repeats it, so that the two decide the same.

It first holds its settings, since most bad readings pass. Then the floats run it, or else its fallback settings do.
Those run only while the well should hold water, by a level that is reckoned from the last reading.
"""

from twin.kernel.compiled import Record, inlined, layout
from twin.kernel.panel import attainable, drive_of, gauge_of, start_wait_ms

DELAY_MS = 10_000
FIRST_DELAY_MS = 60_000  # before any reading, since remote I/O is slow to start
SPACING_MS = 10_000  # between two starts

FALLBACK = layout(
    tank=int,
    fills=bool,
    inflow_m3s=float,  # assumed
    area_m2=float,
    pause_m=float,
    resume_m=float,
    seen_ms=int,  # the running_ms of the last step without a level
    stuck=bool,  # in that step there was a reading, which the guard did not believe
    delay_ms=int,  # this and the spacing count down
    spacing_ms=int,
    reckoned_m=float,
    pumping=bool,
)


@inlined
def _reckon(panel: Record, state: Record, gauge: Record) -> None:
    if state.seen_ms != panel.running_ms - panel.elapsed_ms or state.stuck != gauge.good:
        level_m = gauge.level_m if gauge.good else gauge.last_level_m
        state.delay_ms, state.reckoned_m = (
            (DELAY_MS, level_m) if level_m >= 0 else (FIRST_DELAY_MS, state.resume_m)
        )
        state.spacing_ms, state.pumping = 0, True
    else:
        net_m3s = state.inflow_m3s
        for index in range(panel.drive_count):
            drive = drive_of(panel, index)
            if drive.tank == state.tank and drive.fills == state.fills:
                net_m3s -= drive.rated_m3s * drive.applied
        risen_m = net_m3s * panel.elapsed_ms / 1000.0 / state.area_m2
        state.reckoned_m = min(max(state.reckoned_m + risen_m, 0.0), gauge.height_m)
        state.delay_ms = max(state.delay_ms - panel.elapsed_ms, 0)
        state.spacing_ms = max(state.spacing_ms - panel.elapsed_ms, 0)
    state.pumping = state.reckoned_m > (state.pause_m if state.pumping else state.resume_m)
    state.seen_ms, state.stuck = panel.running_ms, gauge.good


@inlined
def fall_back(panel: Record, state: Record, settings: Record) -> None:
    """Write the settings of the station's drives. Call it once in each step in which its level cannot be used."""
    gauge = gauge_of(panel, state.tank)
    _reckon(panel, state, gauge)
    for index in range(panel.drive_count):
        drive = drive_of(panel, index)
        if drive.tank != state.tank or drive.fills != state.fills:
            continue
        if state.delay_ms > 0:
            setting = drive.applied
        elif gauge.has_floats:
            setting = 1.0 if drive.applied > 0 else 0.0
        else:
            setting = attainable(drive, drive.fallback) if state.pumping or not drive.may_run_dry else 0.0
        if setting > 0 and drive.applied == 0:
            if state.spacing_ms > 0 or start_wait_ms(panel, drive) > 0 or not drive.available:
                setting = 0.0
            else:
                state.spacing_ms = SPACING_MS
        settings[index] = setting
