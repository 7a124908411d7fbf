"""The operating range. Its edges act as switch levels do: only beyond one, and then for a band."""

import numpy as np

from controllers.guard.starts import turn_to_run
from twin.kernel.compiled import Record, inlined, layout
from twin.kernel.panel import drive_of, gauge_of, start_wait_ms

RANGE_STATE = layout(
    edge=float,  # 1 while it pumps more than was asked, -1 while it pumps less
    lead=int,  # the place of the pump that it turns to first
)


@inlined
def _raised(drive: Record, setting: float, by_m3s: float) -> float:
    """At least the next setting up."""
    notch = np.ceil(min(setting + by_m3s / drive.rated_m3s, 1.0) * drive.notches)
    return max(max(notch, 1.0) / drive.notches, drive.min_setting)


@inlined
def _lowered(drive: Record, setting: float, by_m3s: float) -> float:
    lowered = np.floor(max(setting - by_m3s / drive.rated_m3s, 0.0) * drive.notches) / drive.notches
    return lowered if lowered >= drive.min_setting else 0.0


@inlined
def keep_to_range(
    panel: Record,
    limits: Record,
    state: Record,
    drives: Record,
    allowances_at: int,
    settings: Record,
    needed_m3s: float,
) -> float:
    """Change as few pumps as it takes to come back. Returns the state's new `edge`, or 0 if none was changed."""
    gauge = gauge_of(panel, limits.tank)
    volume_m3, read_m3 = limits.sign * gauge.smooth_m3, limits.sign * gauge.volume_m3
    above_m3, below_m3 = volume_m3 - limits.range_most_m3, limits.range_least_m3 - volume_m3
    # The smoothed level can run ahead of the reading, and would then overrule the level switches.
    above, below = (
        above_m3 > 0 and read_m3 > limits.range_most_m3,
        below_m3 > 0 and read_m3 < limits.range_least_m3,
    )
    edge = 1.0 if above else -1.0 if below else state.edge
    if edge == 0:
        return 0.0
    beyond_m3, asked_m3s = above_m3 if edge > 0 else below_m3, 0.0
    for place in range(limits.count):
        drive = drive_of(panel, drives[place])
        if drive.applied > 0 or start_wait_ms(panel, drive) == 0:
            asked_m3s += drive.rated_m3s * settings[drives[place]]
    wrong_m3s, changed = edge * (needed_m3s - asked_m3s) + beyond_m3 / limits.return_s, False
    # First the pumps that already do the right thing, which keep to it through the band. Then the others.
    for turn in range(3):
        held = turn == 0 and beyond_m3 + limits.range_band_m3 > 0
        for place in range(limits.count):
            index = drives[(state.lead + place) % limits.count]
            drive, asked = drive_of(panel, index), settings[index]
            if turn != (turn_to_run(panel, allowances_at, index) if edge > 0 else int(drive.applied > 0)):
                continue
            setting, adjusts = asked, wrong_m3s > 0 and (beyond_m3 > 0 or drive.notches > 1)
            if edge < 0:
                setting = 0.0 if held else _lowered(drive, asked, wrong_m3s) if adjusts else asked
            elif turn > 0 and start_wait_ms(panel, drive) > 0:
                continue
            elif adjusts or (held and asked == 0):
                setting = _raised(drive, asked, wrong_m3s if adjusts else 0.0)
            wrong_m3s -= drive.rated_m3s * abs(setting - asked)
            settings[index], changed = setting, changed or setting != asked
    if state.edge != 0 and not changed:
        state.lead = (state.lead + limits.rotation) % limits.count
    state.edge = edge if changed else 0.0
    return state.edge
