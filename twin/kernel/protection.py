"""Pump protection, which has the last word over any controller. The exported block repeats it."""

import numpy as np

from twin.kernel.compiled import Record, inlined, pointer, row
from twin.kernel.fallback import FALLBACK, fall_back
from twin.kernel.panel import attainable, drive_of, gauge_of, note_change, start_wait_ms, thousandths
from twin.kernel.records import HAND


@inlined
def _permitted(panel: Record, drive: Record, gauge: Record, setting: float) -> float:
    """The order of these rules is the precedence."""
    if not drive.available:
        return 1.0 if drive.mode == HAND and not drive.tripped and not drive.dry else 0.0
    if gauge.high_float or gauge.low_float:
        return 1.0 if gauge.high_float != drive.fills else 0.0
    setting = attainable(drive, setting)
    if setting > 0 and drive.applied == 0 and start_wait_ms(panel, drive) > 0:
        return 0.0
    if setting == 0 and drive.applied > 0 and panel.running_ms < drive.may_stop_ms:
        return drive.applied
    return setting


@inlined
def protect(panel: Record, settings: Record) -> bool:
    """Turn requested settings into applied ones. False if one is not a number."""
    blind_settings = pointer(panel.blind_settings_at, np.float64)
    for number in range(panel.fallback_count):
        fallback = row(panel.fallbacks_at, number, FALLBACK)
        if not gauge_of(panel, fallback.tank).good:
            fall_back(panel, fallback, blind_settings)
    for index in range(panel.drive_count):
        drive = drive_of(panel, index)
        gauge = gauge_of(panel, drive.tank)
        request = settings[index]
        drive.requested = request
        if request == drive.applied and drive.available & gauge.good & ~(gauge.high_float | gauge.low_float):
            continue
        if not np.isfinite(request):
            return False
        drive.requested = thousandths(min(max(request, 0.0), 1.0))
        setting = _permitted(panel, drive, gauge, drive.requested if gauge.good else blind_settings[index])
        if drive.stroke_ms > 0:
            reach = max(thousandths(panel.step_ms / drive.stroke_ms), 0.001)
            setting = thousandths(min(max(setting, drive.applied - reach), drive.applied + reach))
        if setting != drive.applied:
            note_change(panel, drive, setting)
    return True
