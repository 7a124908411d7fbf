"""Breaches of the operating rules, judged on what the water really did."""

import numpy as np

from twin.kernel.compiled import Entry, Record, inlined, layout, record, row
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import drive_of
from twin.kernel.records import NETWORK, PANEL
from twin.model.rules import RULES, WET_WEATHER_S

MIN_RUNNING, MAX_RUNNING, MAX_FLOW, MAX_POWER, MAX_SPEED, MAX_FLOW_CHANGE, TURNOVER = range(len(RULES))
ROUNDING = 1 + 1e-5
SLOTS = 32  # in which the flows of max_flow_change's window are kept

RULED_STATION = layout(
    tank=int,
    members_at=int,
    count=int,
    min_running=int,
    max_running=int,
    max_flow_m3s=float,
    max_power_kw=float,
    change_m3s=float,
    within_ms=int,  # 0 without that rule
    slots_at=int,
    turnover_m=float,
    every_ms=int,  # likewise
    wet_m3s=float,
    breaches_at=int,  # a BREACH for each of RULES
    # So far
    energy_kwh=float,
    stored_m3=float,
    inflow_m3s=float,
    since_ms=int,  # the last turnover, or wet weather
)
MEMBER = layout(drive=int, top_setting=float)
SLOT = layout(number=int, low_m3s=float, high_m3s=float)
BREACH = layout(count=int, duration_ms=int, lasting=bool)


@inlined
def _judge(station: Record, rule: int, broken: bool, step_ms: int) -> None:
    """A breach counts once, however long it lasts."""
    breach = row(station.breaches_at, rule, BREACH)
    if broken:
        breach.count += not breach.lasting
        breach.duration_ms += step_ms
    breach.lasting = broken


@inlined
def _changed_too_fast(station: Record, flow_m3s: float, start_ms: int, step_ms: int) -> bool:
    """Only slots that lie wholly inside the window are compared, so that no breach is counted wrongly."""
    slot_ms, change_m3s = -(-station.within_ms // SLOTS), 0.0
    for index in range(SLOTS):
        slot = row(station.slots_at, index, SLOT)
        if slot.number * slot_ms >= start_ms - station.within_ms:
            change_m3s = max(change_m3s, flow_m3s - slot.low_m3s, slot.high_m3s - flow_m3s)
    number = (start_ms + step_ms - 1) // slot_ms
    slot = row(station.slots_at, number % SLOTS, SLOT)
    if slot.number != number:
        slot.number, slot.low_m3s, slot.high_m3s = number, np.inf, -np.inf
    slot.low_m3s, slot.high_m3s = min(slot.low_m3s, flow_m3s), max(slot.high_m3s, flow_m3s)
    return change_m3s > station.change_m3s * ROUNDING


@inlined
def _judge_turnover(station: Record, tank: Record, pumped_m3: float, step_ms: int) -> None:
    # By the tank's balance, since a real station's inflow is known in no other way.
    stored_m3, step_s = tank.volume_m3 - tank.initial_m3, step_ms / 1000.0
    inflow_m3 = stored_m3 - station.stored_m3 + pumped_m3 + (tank.spilled_m3 if tank.spilled_m3 > 0 else 0.0)
    if inflow_m3 == inflow_m3:
        station.inflow_m3s += (inflow_m3 - station.inflow_m3s * step_s) / (WET_WEATHER_S + step_s)
    station.stored_m3, missed = stored_m3, max(station.since_ms - 1, 0) // station.every_ms
    station.since_ms += step_ms
    if tank.level_m <= station.turnover_m or station.inflow_m3s > station.wet_m3s:
        station.since_ms = 0
    if (station.since_ms - 1) // station.every_ms > missed:  # each further period is one more breach
        row(station.breaches_at, TURNOVER, BREACH).lasting = False
    _judge(station, TURNOVER, station.since_ms > station.every_ms, step_ms)


@Entry
def count_breaches(net_at: int, step_ms: int) -> int:
    """After each step. The kernel calls it by its address, so a plant without rules never compiles it."""
    net, step_s = record(net_at, NETWORK), step_ms / 1000.0
    panel = record(net.panel_at, PANEL)
    for number in range(net.ruled_count):
        station = row(net.ruled_at, number, RULED_STATION)
        running, too_fast, pumped_m3, energy_kwh = 0, False, 0.0, 0.0
        for place in range(station.count):
            member = row(station.members_at, place, MEMBER)
            link, applied = link_of(net, member.drive), drive_of(panel, member.drive).applied
            running += applied > 0
            too_fast |= applied > member.top_setting * ROUNDING
            pumped_m3 += link.moved_m3
            energy_kwh += link.energy_kwh
        power_kw, station.energy_kwh = (energy_kwh - station.energy_kwh) * 3600 / step_s, energy_kwh
        _judge(station, MIN_RUNNING, running < station.min_running, step_ms)
        _judge(station, MAX_RUNNING, running > station.max_running, step_ms)
        _judge(station, MAX_FLOW, pumped_m3 / step_s > station.max_flow_m3s * ROUNDING, step_ms)
        _judge(station, MAX_POWER, power_kw > station.max_power_kw * ROUNDING, step_ms)
        _judge(station, MAX_SPEED, too_fast, step_ms)
        if station.within_ms > 0:
            abrupt = _changed_too_fast(station, pumped_m3 / step_s, net.recorded_ms, step_ms)
            _judge(station, MAX_FLOW_CHANGE, abrupt, step_ms)
        if station.every_ms > 0:
            _judge_turnover(station, tank_of(net, station.tank), pumped_m3, step_ms)
    return 0
