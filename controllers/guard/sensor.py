"""A sensor that claims to be good, but whose level stands still while it should be moving.

An inflow that has come to match the pumps looks just the same. So the guard first switches one pump, and takes
the sensor for dead only if the level does not answer that either.
"""

from twin.kernel.compiled import Record, inlined, layout
from twin.kernel.panel import drive_of, gauge_of

SOUND, UNDER_TEST, STUCK = range(3)
JUMPS = 3  # a coarse or slow sensor may stand still for this many times its last change

SENSOR_STATE = layout(
    verdict=int,
    volume_m3=float,  # at the previous reading
    jump_m3=float,
    # The estimate comes to believe a stuck sensor, and leaps with a coarse one. So it is taken from before the jump.
    previous_inflow_m3s=float,
    inflow_m3s=float,
    unseen_m3=float,  # by how much the volume should have changed since then
    test_setting=float,
    stuck_ms=int,
)


@inlined
def check_sensor(panel: Record, limits: Record, state: Record) -> None:
    gauge = gauge_of(panel, limits.tank)
    if state.verdict == STUCK:
        state.stuck_ms += panel.elapsed_ms
    if gauge.volume_m3 == state.volume_m3 and limits.empty_m < gauge.level_m < limits.full_m:
        net_m3s = state.inflow_m3s + gauge.moved_m3s
        if abs(net_m3s) > limits.still_m3s:
            state.unseen_m3 += net_m3s * (panel.elapsed_ms / 1000.0)
        if abs(state.unseen_m3) > limits.still_m3 + JUMPS * state.jump_m3 and state.verdict != STUCK:
            state.verdict += 1
            state.unseen_m3, state.inflow_m3s = 0.0, -gauge.moved_m3s
            state.test_setting = 1.0 if drive_of(panel, limits.test_drive).applied < 0.5 else 0.0
    else:
        jump_m3 = abs(gauge.volume_m3 - state.volume_m3)
        if jump_m3 > 0:  # and so not NaN
            state.jump_m3 = jump_m3
        state.verdict, state.unseen_m3, state.inflow_m3s = SOUND, 0.0, state.previous_inflow_m3s
    state.volume_m3, state.previous_inflow_m3s = gauge.volume_m3, gauge.inflow_m3s


@inlined
def switch_test_drive(panel: Record, limits: Record, state: Record, drives: Record, settings: Record) -> None:
    for place in range(limits.count):
        settings[drives[place]] = drive_of(panel, drives[place]).applied
    settings[limits.test_drive] = state.test_setting
