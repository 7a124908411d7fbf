"""The hard limits: a controller may pump less, or more, only while the pumps can still keep the level within them."""

import numpy as np

from controllers.guard.causes import FOLLOWED, NEAR_LIMIT, OVERRUN, STORM
from controllers.guard.limits import storm_ceiling_m3
from controllers.guard.starts import turn_to_run
from twin.kernel.compiled import Record, inlined
from twin.kernel.geometry import volume_at
from twin.kernel.panel import attainable, drive_of, gauge_of, start_wait_ms


@inlined
def _unmoved_m3(panel: Record, drive: Record, count: int, setting: float) -> float:
    """What a pump fails to move, against running flat out, by taking this setting for one step."""
    idle_ms = (1 - setting) * panel.step_ms
    if drive.applied == 0:
        wait_ms = start_wait_ms(panel, drive)
        idle_ms = max(idle_ms, float(wait_ms))
    elif setting == 0:
        idle_ms = max(idle_ms, float(max(start_wait_ms(panel, drive), drive.min_rest_ms)))
    if setting == 0 or drive.applied == 0:  # it may be the last of its group to start
        idle_ms += drive.stagger_ms * (count - 1)
    return drive.rated_m3s * idle_ms / 1000.0


@inlined
def committed_by_m3(panel: Record, drive: Record, setting: float) -> float:
    """What a pump will move before it can stop, if it takes this setting."""
    run_ms = drive.min_run_ms if drive.applied == 0 else drive.may_stop_ms - panel.running_ms
    if setting == 0 and drive.applied > 0 and run_ms > 0:
        setting = drive.applied
    return drive.rated_m3s * setting * max(run_ms, panel.step_ms) / 1000.0


@inlined
def _pump_more(
    panel: Record,
    drives: Record,
    count: int,
    allowances_at: int,
    settings: Record,
    excess_m3: float,
    band_m3: float,
) -> bool:
    """Raise settings until `excess_m3` more is moved.

    Running pumps go first, and stay on for `band_m3` more. Those that have had their starts for the day go last.
    """
    changed = False
    for turn in range(3):
        for place in range(count):
            index = drives[place]
            drive, setting = drive_of(panel, index), settings[index]
            if turn != turn_to_run(panel, allowances_at, index):
                continue
            if setting >= 1 or not drive.available or (turn > 0 and start_wait_ms(panel, drive) > 0):
                continue
            if excess_m3 + (0.0 if turn > 0 else band_m3) > 0:
                needed = setting + (excess_m3 + band_m3) * 1000.0 / (drive.rated_m3s * panel.step_ms)
                raised = attainable(drive, min(np.ceil(needed * drive.notches) / drive.notches, 1.0))
                excess_m3 -= _unmoved_m3(panel, drive, count, setting) - _unmoved_m3(
                    panel, drive, count, raised
                )
                settings[index], changed = raised, True
    return changed


@inlined
def _pump_less(
    panel: Record, drives: Record, count: int, settings: Record, excess_m3: float, band_m3: float
) -> bool:
    """Stop pumps until `excess_m3` less is moved. Stopped pumps go first, and stay off for `band_m3` more."""
    changed = False
    for running in range(2):
        for place in range(count):
            drive, setting = drive_of(panel, drives[place]), settings[drives[place]]
            if (
                excess_m3 + (0.0 if running else band_m3) > 0
                and setting > 0
                and (drive.applied > 0) == running
            ):
                excess_m3 -= committed_by_m3(panel, drive, setting) - committed_by_m3(panel, drive, 0.0)
                settings[drives[place]], changed = 0.0, True
    return changed


@inlined
def _out_of_reach(limits: Record, gauge: Record, needed_m3s: float) -> bool:
    """True on most steps, and only where the arithmetic below would change nothing."""
    stormless = limits.sign < 0 or (needed_m3s < limits.lead_m3s and gauge.smooth_m3 <= limits.lead_m3)
    return (
        stormless
        and abs(needed_m3s) <= limits.capacity_m3s
        and limits.calm_low_m < gauge.level_m < limits.calm_high_m
    )


@inlined
def keep_within_limits(
    panel: Record,
    limits: Record,
    previous_cause: int,
    drives: Record,
    allowances_at: int,
    settings: Record,
    needed_m3s: float,
    storms: bool,
    trusted_m3s: float,
) -> int:
    """`trusted_m3s` is an inflow that is taken to last through the pumps' minimum runs."""
    step_s, count, gauge = panel.step_ms / 1000.0, limits.count, gauge_of(panel, limits.tank)
    if _out_of_reach(limits, gauge, needed_m3s) and previous_cause not in (NEAR_LIMIT, STORM, OVERRUN):
        return FOLLOWED
    unmoved_m3 = committed_m3 = held_m3s = 0.0
    for place in range(count):
        drive, setting = drive_of(panel, drives[place]), settings[drives[place]]
        unmoved_m3 += _unmoved_m3(panel, drive, count, setting)
        own_m3 = committed_by_m3(panel, drive, setting)
        committed_m3 += own_m3
        if trusted_m3s > 0 and own_m3 > drive.rated_m3s * step_s:
            held_m3s += drive.rated_m3s
    # The margin applies at the reading, not at the limit: where a tank is wider, the same error is more water.
    upper_m3 = limits.sign * volume_at(gauge, gauge.level_m + limits.sign * limits.margin_m)
    lower_m3 = limits.sign * volume_at(gauge, gauge.level_m - limits.sign * limits.margin_m)
    near_m3 = (
        upper_m3
        + unmoved_m3
        + (needed_m3s + limits.surge_m3s - limits.capacity_m3s) * step_s
        - limits.most_m3
    )
    smooth_m3 = limits.sign * gauge.smooth_m3
    storm_m3 = smooth_m3 - storm_ceiling_m3(limits, needed_m3s, unmoved_m3) if storms else -1e30
    overrun_m3 = limits.least_m3 - (lower_m3 - committed_m3 + min(needed_m3s, 0.0) * step_s)
    if trusted_m3s > 0:
        drawn = (
            max(1.0 - trusted_m3s / held_m3s, 0.01) if held_m3s > 0 else 1.0
        )  # the share that the tank gives
        overrun_m3 = committed_m3 - trusted_m3s * step_s - (lower_m3 - limits.least_m3) / drawn
    excess_m3 = max(near_m3, storm_m3)
    # An override outlasts its cause by a band, or else it would start and stop a pump on every step.
    more_m3 = limits.band_m3 if previous_cause in (NEAR_LIMIT, STORM) else 0.0
    if previous_cause == STORM and smooth_m3 > limits.storm_m3:  # a controller may ride this one for days
        more_m3 = max(more_m3, limits.range_band_m3)
    less_m3 = limits.band_m3 if previous_cause == OVERRUN else 0.0
    # Where both limits are in reach, as in a very small tank, the nearer one counts.
    if overrun_m3 + less_m3 > 0 and (
        excess_m3 <= 0 or lower_m3 - limits.least_m3 < limits.most_m3 - upper_m3
    ):
        return OVERRUN if _pump_less(panel, drives, count, settings, overrun_m3, less_m3) else FOLLOWED
    if excess_m3 + more_m3 > 0 and _pump_more(
        panel, drives, count, allowances_at, settings, excess_m3, more_m3
    ):
        # What goes downstream for a storm is taken back, so there a storm must not hide a limit.
        near = limits.feeds and near_m3 + (more_m3 if previous_cause == NEAR_LIMIT else 0.0) > 0
        return NEAR_LIMIT if near or near_m3 >= storm_m3 else STORM
    return FOLLOWED
