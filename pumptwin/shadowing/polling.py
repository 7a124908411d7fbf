"""Polling a PLC, through a link that has no way to write."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from gateway.link import connect_read_only
from gateway.remote_plant import PlantReader, Readings
from gateway.signals import LAYOUT, Signals, week_ms
from plc_programs.errors import ProgramError
from plc_programs.tags import TagMap
from pumptwin.exporting import default_tags
from pumptwin.shadowing.samples import CLOCK_CHANGED, NOT_POLLING
from pumptwin.shadowing.watching import Watch
from pumptwin.wording import period
from twin.clock import WEEK_MS, local_time
from twin.errors import RunError
from twin.plant import Plant
from twin.simulation import Progress

FIRST_ANSWER_S = 10.0  # a PLC that has never answered is more likely a wrong address than an outage
SHORTEST_POLL_S = 0.001
_CLOCK_SLIP_S = 2.0
_STALL_S = 3.0
_TWIN_STALL_STEPS = 30


@dataclass(frozen=True)
class Clock:
    wall_s: Callable[[], float] = lambda: time.time()
    steady_s: Callable[[], float] = time.monotonic
    wait: Callable[[threading.Event, float], bool] = threading.Event.wait


def check_tags(plant: Plant, tags: TagMap) -> None:
    signals = Signals(plant, tags)
    lacking = [f"{name}.level" for row, name in enumerate(plant.tanks) if row not in signals.found["level"]]
    lacking += [f"{name}.running" for name in signals.lacking("applied", "setting", "running", "run")]
    if lacking:
        raise ProgramError(f"Shadow mode needs the tag {lacking[0]}. Add it to the tag map.")


class Station:
    """Without a tag map it takes the one of `export`, or of `export --field` if the program shows that."""

    def __init__(self, plant: Plant, url: str, tags: TagMap | None) -> None:
        self._plant, self._url, self._settled, self._known = plant, url, tags is not None, False
        self._reader = PlantReader(plant, connect_read_only(url, tags or default_tags(plant)))

    def _choose_tags(self) -> None:
        self._reader.link.close()  # OpenPLC ignores one of two clients that connect at once
        tags = default_tags(self._plant, "field")
        with connect_read_only(self._url, tags) as link:
            field, self._settled = link.read([LAYOUT])[LAYOUT].good, not link.interruptions
        self._reader = PlantReader(
            self._plant, connect_read_only(self._url, tags if field else self._reader.link.tags)
        )

    def read(self) -> Readings:
        if not self._settled:
            self._choose_tags()
        try:
            readings = self._reader.read()
        except ProgramError as error:
            if not self._known:
                raise
            return self._nothing(str(error))  # Someone has loaded another program, perhaps only for a while.
        if readings.link_up and not self._settled:
            return self._nothing("the PLC has only just come up")
        self._known |= readings.link_up
        return readings

    def _nothing(self, why: str) -> Readings:
        tanks, drives = len(self._plant.tanks), len(self._plant.actuators)
        unknown, off = [math.nan] * drives, [False] * drives
        gauges = [math.nan] * tanks, [math.inf] * tanks
        floats, meters = [False] * tanks, [math.nan] * len(self._plant.meters)
        return Readings(
            False, *gauges, unknown, off, off, [0] * drives, floats, floats, meters, None, None, {"": why}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.link.close()


class _Stamps:
    """Gives each poll its time: this machine's, or that of a twin that steps the PLC."""

    def __init__(self, watch: Watch, poll_s: float, wall_s: float) -> None:
        self._watch, self._plant, self._poll_s, self._wall_s = watch, watch.trial.plant, poll_s, wall_s
        self.wait_s = poll_s
        self._twin_ms: int | None = None
        self._unseen_s = 0.0  # since the twin's clock was read

    def __call__(self, readings: Readings, wall_s: float, elapsed_s: float) -> int:
        watch, slip_s, self._wall_s = self._watch, wall_s - self._wall_s - elapsed_s, wall_s
        time_ms = round(wall_s * 1000)
        if readings.simulated_week_ms is not None:
            return self._of_twin(readings.simulated_week_ms, time_ms)
        if self._twin_ms is not None:
            self._unseen_s += elapsed_s
            self.wait_s = min(2 * self.wait_s, self._poll_s)
            return self._twin_ms + round(self._unseen_s * 1000)
        if abs(slip_s) > _CLOCK_SLIP_S:
            watch.interrupt(CLOCK_CHANGED)
            watch.note(
                time_ms,
                f"The clock was changed: it went {'forward' if slip_s > 0 else 'back'} by {period(abs(slip_s))}.",
            )
        elif elapsed_s > max(3 * self._poll_s, self._plant.step_s, _STALL_S) and readings.link_up:
            watch.interrupt(NOT_POLLING)
        alarm = ""
        if watch.last_ms is not None and time_ms < watch.last_ms - 1000 * _CLOCK_SLIP_S:
            until = local_time(watch.last_ms, self._plant.timezone)
            alarm = f"The clock is behind the journal, so recording resumes at {until:%Y-%m-%d %H:%M:%S}."
            if not watch.clock_alarm:
                watch.trial.journal.note(time_ms, alarm)
        watch.clock_alarm = alarm
        return time_ms

    def _of_twin(self, shown_ms: int, wall_ms: int) -> int:
        watch, step_ms = self._watch, self._plant.step_ms
        since_ms = self._twin_ms or watch.last_ms or wall_ms
        offset = local_time(since_ms, self._plant.timezone).utcoffset()
        ahead_ms = (
            shown_ms - week_ms(since_ms + round(offset.total_seconds() * 1000 if offset else 0))
        ) % WEEK_MS
        if self._twin_ms is None or ahead_ms > WEEK_MS / 2:
            watch.interrupt(CLOCK_CHANGED)
        else:
            if ahead_ms > _TWIN_STALL_STEPS * step_ms:
                watch.interrupt(NOT_POLLING)
            # A twin may run far faster than real time, and each of its steps is wanted.
            factor = step_ms / ahead_ms if ahead_ms else 1.05
            self.wait_s = min(max(self.wait_s * factor, SHORTEST_POLL_S), self._poll_s)
        self._twin_ms, self._unseen_s = since_ms + ahead_ms, 0.0
        return self._twin_ms


def poll(
    station: Station,
    watch: Watch,
    duration_s: float,
    poll_s: float,
    stop: threading.Event,
    progress: Progress,
    clock: Clock = Clock(),
) -> None:
    """Until the trial has been watched for `duration_s`, over all its restarts."""
    began_s = before_s = clock.steady_s()
    stamp, answered = _Stamps(watch, poll_s, clock.wall_s()), watch.trial.journal.trial["samples"] > 0
    while watch.watched_s < duration_s and not stop.is_set():
        readings = station.read()
        now_s, wall_s = clock.steady_s(), clock.wall_s()
        watch.watched_s += now_s - before_s
        watch.add(readings, stamp(readings, wall_s, now_s - before_s))
        answered, before_s = answered or readings.link_up, now_s
        if not answered and (now_s - began_s > FIRST_ANSWER_S or watch.watched_s >= duration_s):
            watch.trial.journal.update(never_answered=True)
            raise RunError(f"The PLC at {watch.link.url} gave no reading. {watch.link.fault}")
        progress(min(watch.watched_s / duration_s, 1))
        # Polls fall just after the clock's multiples of the interval, as the plant's steps do.
        wait_s = stamp.wait_s - clock.wall_s() % stamp.wait_s + 1e-4
        clock.wait(stop, max(min(wait_s, duration_s - watch.watched_s), 0))
