"""What a candidate would have done at the real levels, and why."""

import numpy as np

from pumptwin.shadow import samples as s
from pumptwin.shadow.journal import Advised
from pumptwin.shadow.samples import DRY, HIGH_FLOAT, LOW_FLOAT, OFF, TRIPPED, Samples
from twin.clock import to_local_ms, utc_offsets
from twin.errors import RunError
from twin.estimation.scales import ratings_m3s
from twin.kernel.compiled import Record, Rows, call, compiled, inlined, layout, record, row
from twin.kernel.panel import attainable, consult, drive_of, gauge_of, settings_of, take_readings, thousandths
from twin.kernel.records import AUTO, FAULTED, FINISHED, METER, NOT_A_NUMBER, PANEL, PAUSED
from twin.model.plant import Plant
from twin.observation import Observation
from twin.outside import Inbox
from twin.routine import Routine
from twin.series import Floats, Series

CHANGED = -1  # beside the kernel's own statuses

MOMENT = layout(
    time_ms=int,
    local_ms=int,
    elapsed_ms=int,
    price_per_kwh=float,
    explain=bool,  # the real controller has just switched, so the reason is wanted even if the advice stands
)
# After a gap, or a switch at an unknown moment, the change of level tells nothing of the inflow.
LEVEL = layout(level_m=float, floats=int, untelling=bool)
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
STATE = layout(state=int)


@inlined
def _enter(cursor: Record, panel_at: int) -> None:
    panel, moment = record(panel_at, PANEL), row(cursor.moments_at, cursor.next, MOMENT)
    panel.time_ms, panel.local_ms = moment.time_ms, moment.local_ms
    panel.elapsed_ms, panel.price_per_kwh = moment.elapsed_ms, moment.price_per_kwh
    for index in range(panel.gauge_count):
        gauge, read = (
            gauge_of(panel, index),
            row(cursor.levels_at, cursor.next * panel.gauge_count + index, LEVEL),
        )
        gauge.level_m, gauge.good = read.level_m, np.isfinite(read.level_m)
        gauge.age_s = 0.0 if gauge.good else gauge.age_s + moment.elapsed_ms / 1000
        gauge.high_float, gauge.low_float = read.floats & HIGH_FLOAT != 0, read.floats & LOW_FLOAT != 0
        if read.untelling:
            gauge.volume_m3 = np.nan
    first = cursor.next * panel.drive_count
    for index in range(panel.drive_count):
        drive, state = drive_of(panel, index), row(cursor.states_at, first + index, STATE).state
        drive.mode, drive.tripped, drive.dry = state if state <= OFF else AUTO, state == TRIPPED, state == DRY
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


class _Adviser:
    def __init__(self, plant: Plant, number: int, routine: Routine) -> None:
        self._number, self._routine, self._observation = number, routine, Observation(plant)
        self.settings = np.full(len(plant.actuators), np.nan)
        outside = [part for part in routine.family() if isinstance(part, Inbox)]
        self._cursor = np.zeros(1, CURSOR)
        self._cursor["take_at"], self._cursor["pauses"] = take_readings.at, bool(outside)
        self._cursor["pauses_each_step"] = any(part.every_step for part in outside)

    def reason(self) -> str:
        return self._routine.reason(self._observation)

    def advise(self, tables: dict[str, Rows]) -> list[Advised]:
        cursor, routine, observation = self._cursor, self._routine, self._observation
        cursor["next"], cursor["count"] = 0, len(tables["moments"])
        for name, table in tables.items():
            cursor[f"{name}_at"] = table.ctypes.data
        advice, places = [], (cursor.ctypes.data, observation.at, routine.at, self.settings)
        while (status := _advise(*places)) != FINISHED:
            if status == PAUSED:
                routine.poll(observation)
            elif status == CHANGED:
                advice.append(
                    Advised(self._number, observation.time_ms, self.settings.tolist(), self.reason())
                )
            elif status == FAULTED:
                routine.raise_fault()
            else:
                raise RunError(f"A candidate gave a setting that is not a number at {observation.time}.")
        return advice


class Advisers:
    """Shows each candidate the first sample of each of the plant's steps, as the twin would."""

    def __init__(self, plant: Plant, routines: list[Routine], prices: Series | None) -> None:
        self._plant, self._prices = plant, prices
        self.each = [_Adviser(plant, number, routine) for number, routine in enumerate(routines)]
        self._last_ms = -(2**62)
        self._gap_since, self._works = True, ratings_m3s(plant) > 0
        self._running = np.zeros((1, len(plant.actuators)), bool)

    def advise(self, samples: Samples) -> list[Advised]:
        """Each change of advice."""
        answered = ~(np.isnan(samples["level_m"]).all(axis=1) & np.isnan(samples["setting"]).all(axis=1))
        read = np.flatnonzero(answered & ~samples["interpolated"])
        step_ms = self._plant.step_ms
        shown = read[np.diff(samples["time_ms"][read] // step_ms, prepend=self._last_ms // step_ms) > 0]
        gaps = self._gap_since + np.cumsum(samples["gap"] != s.NO_GAP)
        self._gap_since = bool(gaps[-1] > (gaps[shown[-1]] if len(shown) else 0))
        if not len(shown):
            return []
        tables = self._tables(samples[shown], np.diff(gaps[shown], prepend=0) > 0)
        return [advised for adviser in self.each for advised in adviser.advise(tables)]

    def _tables(self, samples: Samples, after_gap: Rows) -> dict[str, Rows]:
        plant, times_ms = self._plant, samples["time_ms"]
        offsets = utc_offsets(plant.timezone, int(times_ms[0]), int(times_ms[-1]) + 1)
        moments, levels = np.zeros(len(samples), MOMENT), np.zeros(samples["level_m"].shape, LEVEL)
        moments["time_ms"], moments["local_ms"] = times_ms, to_local_ms(times_ms, offsets)
        moments["elapsed_ms"] = np.where(after_gap, 0, np.diff(times_ms, prepend=self._last_ms))
        for prices in [self._prices] if self._prices else plant.tariff.prices(offsets):
            later = times_ms >= prices.edges_ms[0]
            moments["price_per_kwh"][later] = prices.at(times_ms[later])
        running = samples["setting"] > 0
        switched = np.diff(running, axis=0, prepend=self._running)
        moments["explain"] = after_gap | switched.any(axis=1)
        levels["untelling"] = after_gap[:, None] | switched @ self._works
        levels["level_m"], levels["floats"] = s.trusted_levels_m(samples), samples["floats"]
        self._last_ms, self._running = int(times_ms[-1]), running[-1:]
        return {
            "moments": moments,
            "levels": levels,
            "settings": samples["setting"].copy(),
            "states": samples["state"].astype(np.int64, order="C"),
            "meters": samples["meter_m3s"].copy(),
        }
