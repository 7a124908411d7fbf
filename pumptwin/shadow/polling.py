"""Polling a PLC, through a link that has no way to write."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, Queue
from typing import NamedTuple, Self

from gateway.links.registry import connect_read_only
from gateway.remote_plant import PlantReader, Readings
from gateway.signals import LAYOUT, Signals
from plc_programs.errors import ProgramError
from plc_programs.tags import TagMap
from pumptwin.api.export import default_tags
from pumptwin.shadow.monitor import Monitor
from pumptwin.shadow.samples import CLOCK_CHANGED, NOT_POLLING
from twin.clock import DAY_MS, WEEK_MS, local_time, unwrapped_ms
from twin.errors import RunError
from twin.model.plant import Plant
from twin.simulation import Progress
from twin.wording import period

FIRST_ANSWER_S = 10.0  # a PLC that has never answered is more likely a wrong address than an outage
SHORTEST_POLL_S = 0.001
_CLOCK_SLIP_S = 2.0
_STALL_S = 3.0
_TWIN_STALL_STEPS = 30
_TWIN_SPURT = 10  # times its mean pace
_MOST_WAITING = 20_000  # polls


@dataclass(frozen=True)
class Clock:
    wall_s: Callable[[], float] = time.time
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
        self.plant, self._url, self._settled, self._known = plant, url, tags is not None, False
        self._reader = PlantReader(plant, connect_read_only(url, tags or default_tags(plant)))

    def _choose_tags(self) -> None:
        self._reader.link.close()  # OpenPLC ignores one of two clients that connect at once
        tags = default_tags(self.plant, "field")
        with connect_read_only(self._url, tags) as link:
            field, self._settled = link.read([LAYOUT])[LAYOUT].good, not link.interruptions
        self._reader = PlantReader(
            self.plant, connect_read_only(self._url, tags if field else self._reader.link.tags)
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
        tanks, drives = len(self.plant.tanks), len(self.plant.actuators)
        unknown, off = [math.nan] * drives, [False] * drives
        gauges = [math.nan] * tanks, [math.inf] * tanks
        floats, meters = [False] * tanks, [math.nan] * len(self.plant.meters)
        return Readings(
            False, *gauges, unknown, off, off, [0] * drives, floats, floats, meters, None, None, {"": why}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.link.close()


class _Stamps:
    """Gives each poll its time: this machine's, or that of a twin that steps the PLC."""

    def __init__(self, monitor: Monitor, poll_s: float, wall_s: float) -> None:
        self._monitor, self._plant, self._poll_s, self._wall_s = monitor, monitor.trial.plant, poll_s, wall_s
        self._twin_ms: int | None = None
        self._unseen_s = 0.0  # since the twin's clock was read
        self._seen_s, self._seen_ms = 0.0, 0  # in which that clock was followed, and how far it went

    def __call__(self, readings: Readings, wall_s: float, elapsed_s: float) -> int:
        monitor, slip_s, self._wall_s = self._monitor, wall_s - self._wall_s - elapsed_s, wall_s
        time_ms = round(wall_s * 1000)
        if readings.simulated_week_ms is not None:
            return self._of_twin(readings.simulated_week_ms, time_ms, self._unseen_s + elapsed_s)
        if self._twin_ms is not None:
            self._unseen_s += elapsed_s
            return self._twin_ms + round(self._unseen_s * 1000)
        if abs(slip_s) > _CLOCK_SLIP_S:
            monitor.interrupt(CLOCK_CHANGED)
            monitor.note(
                time_ms,
                f"The clock was changed: it went {'forward' if slip_s > 0 else 'back'} by {period(abs(slip_s))}.",
            )
        elif elapsed_s > max(3 * self._poll_s, self._plant.step_s, _STALL_S) and readings.link_up:
            monitor.interrupt(NOT_POLLING)
        alarm = ""
        if monitor.last_ms is not None and time_ms < monitor.last_ms - 1000 * _CLOCK_SLIP_S:
            until = local_time(monitor.last_ms, self._plant.timezone)
            alarm = f"The clock is behind the journal, so recording resumes at {until:%Y-%m-%d %H:%M:%S}."
            if not monitor.clock_alarm:
                monitor.trial.journal.note(time_ms, alarm)
        monitor.clock_alarm = alarm
        return time_ms

    def _of_twin(self, shown_ms: int, wall_ms: int, waited_s: float) -> int:
        """Its clock shows only the time of the week, so a restart looks like a leap to the next such time."""
        monitor, step_ms = self._monitor, self._plant.step_ms
        since_ms = self._twin_ms or monitor.last_ms or wall_ms
        ahead_ms = unwrapped_ms(shown_ms, since_ms, self._plant.timezone) - since_ms
        if self._twin_ms is None:
            monitor.note(since_ms + ahead_ms, "A twin steps this PLC, so times are those of its clock.")
        stall_ms = _TWIN_STALL_STEPS * step_ms
        reach_ms = _TWIN_SPURT * waited_s * self._seen_ms / self._seen_s if self._seen_ms else math.inf
        if self._twin_ms is None or ahead_ms > min(WEEK_MS / 2, max(reach_ms, stall_ms, DAY_MS / 4)):
            monitor.interrupt(CLOCK_CHANGED)
        else:
            self._seen_s, self._seen_ms = (
                self._seen_s + max(waited_s, SHORTEST_POLL_S),
                self._seen_ms + ahead_ms,
            )
            if ahead_ms > stall_ms:
                monitor.interrupt(NOT_POLLING)
        self._twin_ms, self._unseen_s = since_ms + ahead_ms, 0.0
        return self._twin_ms


class _Poll(NamedTuple):
    readings: Readings
    wall_s: float
    elapsed_s: float  # since the one before


def _polls(
    station: Station, duration_s: float, poll_s: float, stop: threading.Event, clock: Clock
) -> Iterator[_Poll]:
    began_s = before_s = clock.steady_s()
    wait_s, twin_ms = poll_s, None
    while True:
        readings, now_s = station.read(), clock.steady_s()
        yield _Poll(readings, clock.wall_s(), now_s - before_s)
        # A twin may step the PLC far faster than real time, and each of its steps is wanted.
        shown_ms = readings.simulated_week_ms
        ahead_ms = 0 if shown_ms is None or twin_ms is None else (shown_ms - twin_ms) % WEEK_MS
        wait_s *= station.plant.step_ms / ahead_ms if ahead_ms else 1.05
        if shown_ms is not None and twin_ms is None:  # Its pace is not known yet.
            wait_s = SHORTEST_POLL_S
        wait_s, twin_ms, before_s = min(max(wait_s, SHORTEST_POLL_S), poll_s), shown_ms, now_s
        # Polls fall just after the clock's multiples of the interval, as the plant's steps do.
        left_s = duration_s - (now_s - began_s)
        if left_s <= 0 or clock.wait(stop, min(wait_s - clock.wall_s() % wait_s + 1e-4, left_s)):
            return


@contextmanager
def _in_background(polls: Iterator[_Poll], stop: threading.Event) -> Iterator[Iterator[_Poll]]:
    """So that a slow candidate or disk delays the record, and never the reading."""
    waiting: Queue[_Poll | None] = Queue(_MOST_WAITING)

    def fill() -> None:
        try:
            for each in polls:
                waiting.put(each)
        finally:
            waiting.put(None)

    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(fill)
        try:
            yield iter(waiting.get, None)
        except BaseException:
            stop.set()
            while not filling.done():
                with suppress(Empty):
                    waiting.get(timeout=0.05)
            raise
        filling.result()


def poll(
    station: Station,
    monitor: Monitor,
    duration_s: float,
    poll_s: float,
    stop: threading.Event,
    progress: Progress,
    clock: Clock,
) -> None:
    """Until the trial has been watched for `duration_s`, over all its restarts."""
    stamp, answered = _Stamps(monitor, poll_s, clock.wall_s()), monitor.trial.journal.trial["polls"] > 0
    with _in_background(_polls(station, duration_s - monitor.watched_s, poll_s, stop, clock), stop) as polls:
        for readings, wall_s, elapsed_s in polls:
            monitor.watched_s += elapsed_s
            monitor.add(readings, stamp(readings, wall_s, elapsed_s))
            answered |= readings.link_up
            if not answered and monitor.watched_s > FIRST_ANSWER_S:
                stop.set()
            progress(min(monitor.watched_s / duration_s, 1))
    if not answered:
        monitor.trial.journal.update(never_answered=True)
        raise RunError(f"The PLC at {monitor.link.url} gave no reading. {monitor.link.fault}")
