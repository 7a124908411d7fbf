"""Recorded readings, shown to a controller that cannot act on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from twin.errors import RunError
from twin.kernel.compiled import Record, address, call, compiled, inlined, layout, record, row
from twin.kernel.panel import attainable, consult, drive_of, gauge_of, settings_of, take_readings, thousandths
from twin.kernel.records import FAULTED, FINISHED, METER, NOT_A_NUMBER, PANEL, PAUSED
from twin.observation import Observation
from twin.outside import Inbox
from twin.panel import Panel
from twin.routine import Routine
from twin.series import Floats, Rows, Series

CHANGED = -1  # beside the kernel's own statuses

MOMENT = layout(
    time_ms=int,
    local_ms=int,
    elapsed_ms=int,
    price_per_kwh=float,
    energy_kwh=float,  # since the moment before
    explain=bool,  # the real controller has just switched, so the reason is wanted even if the advice stands
)
# After a gap, or a switch at an unknown moment, the change of level tells nothing of the inflow.
LEVEL = layout(level_m=float, high_float=bool, low_float=bool, hides_inflow=bool)
CURSOR = layout(
    next=int,
    count=int,
    entered=bool,
    pauses=bool,
    pauses_each_step=bool,
    take_at=int,
    moments_at=int,
    levels_at=int,
    settings_at=int,
    states_at=int,
    meters_at=int,
)
STATE = layout(mode=int, tripped=bool, dry=bool)


@inlined
def _enter(cursor: Record, panel_at: int) -> None:
    panel, moment = record(panel_at, PANEL), row(cursor.moments_at, cursor.next, MOMENT)
    panel.time_ms, panel.local_ms = moment.time_ms, moment.local_ms
    panel.elapsed_ms, panel.price_per_kwh = moment.elapsed_ms, moment.price_per_kwh
    panel.given_kwh = moment.energy_kwh
    for index in range(panel.gauge_count):
        gauge, read = (
            gauge_of(panel, index),
            row(cursor.levels_at, cursor.next * panel.gauge_count + index, LEVEL),
        )
        gauge.level_m, gauge.good = read.level_m, np.isfinite(read.level_m)
        gauge.age_s = 0.0 if gauge.good else gauge.age_s + moment.elapsed_ms / 1000
        gauge.high_float, gauge.low_float = read.high_float, read.low_float
        if read.hides_inflow:
            gauge.volume_m3 = np.nan
    first = cursor.next * panel.drive_count
    for index in range(panel.drive_count):
        drive, state = drive_of(panel, index), row(cursor.states_at, first + index, STATE)
        drive.mode, drive.tripped, drive.dry = state.mode, state.tripped, state.dry
    for index in range(panel.meter_count):
        read = row(cursor.meters_at, cursor.next * panel.meter_count + index, METER)
        row(panel.meters_at, index, METER).flow_m3s = read.flow_m3s
    call(cursor.take_at, panel_at, cursor.settings_at + 8 * first)


@compiled
def _advise(cursor_at: int, panel_at: int, routine_at: int, advised: Floats) -> int:
    """Go through the samples until the advice changes, or Python has to decide."""
    cursor, panel = record(cursor_at, CURSOR), record(panel_at, PANEL)
    while cursor.next < cursor.count:
        if not cursor.entered:
            _enter(cursor, panel_at)
            if cursor.pauses_each_step or (cursor.pauses and panel.due):
                cursor.entered = True
                return PAUSED
        changed = row(cursor.moments_at, cursor.next, MOMENT).explain
        cursor.entered = False
        cursor.next += 1
        if consult(routine_at, panel_at):
            return FAULTED
        for index in range(panel.drive_count):
            asked = settings_of(routine_at)[index]
            if not np.isfinite(asked):
                return NOT_A_NUMBER
            setting = attainable(drive_of(panel, index), thousandths(min(max(asked, 0.0), 1.0)))
            changed |= setting != advised[index]
            advised[index] = setting
        if changed:
            return CHANGED
    return FINISHED


class Recording(NamedTuple):
    """Contiguous tables, each with a row for each moment."""

    moments: Rows  # of MOMENT
    levels: Rows  # of LEVEL, for each tank
    settings: Floats  # for each pump and valve
    states: Rows  # of STATE, for the same
    meters: Floats


class Playback:
    """One controller, through one Recording after another. `settings` are the nearest that the machines have."""

    def __init__(self, routine: Routine) -> None:
        self.routine, self._panel = routine, Panel(routine.plant)
        self.observation = Observation(routine.plant, self._panel)
        self.settings = np.full(len(routine.settings), np.nan)
        outside = [part for part in routine.family() if isinstance(part, Inbox)]
        self._cursor = np.zeros(1, CURSOR)
        self._cursor["take_at"], self._cursor["pauses"] = take_readings.at, bool(outside)
        self._cursor["pauses_each_step"] = any(part.every_step for part in outside)

    def reason(self) -> str:
        return self.routine.reason(self.observation)

    def changes(self, recording: Recording, prices: Series) -> Iterator[Observation]:
        """Each moment at which its settings change, or that is marked `explain`."""
        self._panel.show_prices(prices, day_ahead=bool(self.routine.plant.tariff.log))
        cursor, routine, observation = self._cursor, self.routine, self.observation
        cursor["next"], cursor["count"] = 0, len(recording.moments)
        for name, table in recording._asdict().items():
            cursor[f"{name}_at"] = address(table)
        places = address(cursor), observation.at, routine.at, self.settings
        while (status := _advise(*places)) != FINISHED:
            if status == PAUSED:
                routine.poll(observation)
            elif status == CHANGED:
                yield observation
            elif status == FAULTED:
                routine.raise_fault()
            else:
                raise RunError(f"A candidate gave a setting that is not a number at {observation.time}.")
