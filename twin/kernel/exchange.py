"""A step that another Process makes: what it is asked, and how its answer enters the tables."""

import numpy as np

from twin.kernel import records
from twin.kernel.compiled import Record, inlined, pointer
from twin.kernel.geometry import volume_at
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import drive_of, note_change
from twin.kernel.plan import busy_links, flow_of
from twin.kernel.records import AUTO, HAND, INFLOW, OUTSIDE


@inlined
def _forced(drive: Record) -> float:
    """The setting that a trip, or a switch in hand or off, leaves no choice about. Otherwise NaN."""
    if drive.mode == AUTO and not drive.tripped:
        return np.nan
    return 1.0 if drive.mode == HAND and not drive.tripped else 0.0


@inlined
def ask_step(net: Record, panel: Record, step: Record) -> None:
    step.time_ms, step.duration_ms = net.time_ms, min(panel.step_ms, net.span_end_ms - net.time_ms)
    for index in range(panel.drive_count):
        drive = drive_of(panel, index)
        pointer(step.requested_at, np.float64)[index] = drive.requested
        pointer(step.settings_at, np.float64)[index] = _forced(drive) if step.in_control else drive.applied
        pointer(step.capacities_at, np.float64)[index] = link_of(net, index).capacity


@inlined
def _balance_tanks(net: Record, step: Record) -> None:
    """What its links do not explain goes to a tank's first flow in that direction, or else to its first."""
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        tank.unexplained_m3 += tank.draw_m3 - tank.gain_m3 + max(tank.spilled_m3, 0.0)
    flows_m3 = pointer(step.flows_m3_at, np.float64)
    for last_turn in range(2):
        for index in range(net.flow_count):
            flow = flow_of(net, index)
            tank = tank_of(net, flow.tank)
            moved_m3 = tank.unexplained_m3 if flow.kind == INFLOW else -tank.unexplained_m3
            if not last_turn:
                flows_m3[index] = pointer(step.shortfall_m3_at, np.float64)[index]
            if flow.kind < records.SPILL and (last_turn or moved_m3 > 0):
                flows_m3[index] += moved_m3
                tank.unexplained_m3 = 0.0


@inlined
def take_step(net: Record, panel: Record, step: Record) -> None:
    for index in range(panel.drive_count):
        drive, setting = drive_of(panel, index), pointer(step.settings_at, np.float64)[index]
        drive.requested = setting if step.in_control else pointer(step.requested_at, np.float64)[index]
        if setting != drive.applied:
            note_change(panel, drive, setting)
    for index in range(net.tank_count):
        tank = tank_of(net, index)
        tank.level_m = pointer(step.levels_m_at, np.float64)[index]
        volume_m3 = pointer(step.volumes_m3_at, np.float64)[index]
        if step.from_levels:
            volume_m3 = volume_at(tank, tank.level_m)
        tank.unexplained_m3, tank.volume_m3 = volume_m3 - tank.volume_m3, volume_m3
        tank.spilled_m3 = pointer(step.overflow_m3_at, np.float64)[index]
        tank.gain_m3 = tank.draw_m3 = 0.0
    net.busy_count = net.link_count
    for index in range(net.link_count):
        link, busy_links(net)[index] = link_of(net, index), index
        link.moved_m3 = pointer(step.moved_m3_at, np.float64)[index]
        link.given_kwh = pointer(step.energy_kwh_at, np.float64)[index]
        link.working = index < panel.drive_count and drive_of(panel, index).applied > 0
        loser, gainer = (link.target, link.source) if link.moved_m3 < 0 else (link.source, link.target)
        if loser != OUTSIDE:
            tank_of(net, loser).draw_m3 += abs(link.moved_m3)
        if gainer != OUTSIDE:
            tank_of(net, gainer).gain_m3 += abs(link.moved_m3)
    if step.from_levels:
        _balance_tanks(net, step)
    for index in range(net.flow_count):
        flow, short_m3 = flow_of(net, index), pointer(step.shortfall_m3_at, np.float64)[index]
        flow.asked_m3 = pointer(step.flows_m3_at, np.float64)[index]
        flow.moved_m3 = flow.asked_m3 - short_m3
        if np.isnan(short_m3):
            flow.shortfall_m3 = short_m3
        if flow.kind == INFLOW:
            tank_of(net, flow.tank).gain_m3 += flow.moved_m3
        elif flow.kind < records.SPILL:
            tank_of(net, flow.tank).draw_m3 += flow.moved_m3
