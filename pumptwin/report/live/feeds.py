"""From the loops of `hil`, `serve` and `drive` to a Board. Shadow mode has its own, in shadow/monitor.py.

A loop that hangs can tell nobody, so each feed also has a thread that looks at what the loop is waiting for.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Self

import numpy as np

from gateway.control import HUNG_S
from gateway.linked_plc import LinkedPlc
from gateway.remote_agent import RemoteAgent
from gateway.remote_plant import RemotePlant
from gateway.signals import MODE
from gateway.steering.writer import LevelWriter
from plc_programs.errors import ProgramError
from plc_programs.modes import Mode
from pumptwin.report.alarms import Alarm, AlarmRules, of_mode, of_steering
from pumptwin.report.live.board import Advice, Board, LinkHealth
from pumptwin.report.live.control import NO_LINK, InControl, of_agent, of_program
from twin.observation import Observation
from twin.recorder import Recorder

_LOOK_EVERY_S = 0.25


@contextmanager
def _repeating(look: Callable[[], None], every_s: float = _LOOK_EVERY_S) -> Iterator[None]:
    """Call `look` from another thread, until the block ends."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every_s):
            look()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class TwinFeed:
    """A step only copies its readings. They are judged together, when the page is due."""

    def __init__(
        self, board: Board, name: str, plc: LinkedPlc, observation: Observation, recorder: Recorder
    ) -> None:
        self._board, self._name, self._plc, self._recorder = board, name, plc, recorder
        self._observation, self._gauges, self._drives = observation, observation.gauges, observation.drives
        self._rules, self._lock = AlarmRules(plc.plant), threading.Lock()
        self._rows: deque[tuple[int, bytes, bytes]] = deque()
        self._link_state: object = None
        self._stalled: list[Alarm] = []  # why the step under way has not ended
        self._control, self._fault = NO_LINK, ""
        board.begin(name, plc.plant.step_s / plc.speed if plc.speed else 0)

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Around the loop. However that ends, the page gets its last steps."""
        try:
            with _repeating(self._look):
                yield self
        finally:
            self._show(self._stalled or self._alarms(), self._control, self._fault)

    def _row(self) -> tuple[int, bytes, bytes]:
        return self._observation.time_ms, self._gauges.tobytes(), self._drives.tobytes()

    def step(self) -> None:
        plc = self._plc
        self._rows.append(self._row())
        if (link_state := (plc.fault, plc.declined, plc.alarms)) != self._link_state:
            self._link_state = link_state
            with self._lock:
                self._record(self._alarms())
        if self._stalled or self._board.due:
            self._stalled = []
            self._show_step()

    def _alarms(self) -> list[Alarm]:
        plc = self._plc
        if plc.fault:
            return [Alarm("link_down")]
        if plc.levels:
            return of_steering(plc.levels.alarms, plc.control)
        return [Alarm("not_following")] * plc.declined

    def _record(self, others: Sequence[Alarm]) -> None:
        rows = [self._rows.popleft() for _ in range(len(self._rows))] or [self._row()]
        times_ms, *tables = zip(*rows, strict=True)
        gauges, drives = (
            np.frombuffer(b"".join(each), like.dtype).reshape(len(rows), len(like))
            for each, like in zip(tables, (self._gauges, self._drives), strict=True)
        )
        flags = self._rules.flags(
            gauges["level_m"],
            drives["applied"],
            tripped=drives["tripped"],
            dry=drives["dry"],
            modes=drives["mode"],
            high_floats=gauges["high_float"],
            low_floats=gauges["low_float"],
        )
        self._board.record(np.array(times_ms), gauges["level_m"], self._rules.flagged(flags), others)

    def _in_control(self) -> InControl:
        plc = self._plc
        if plc.fault:
            return NO_LINK
        if plc.agent and not (plc.declined and not plc.levels):
            return of_agent(plc.control, plc.agent)
        read = plc.link.read([MODE])[MODE] if MODE in plc.link.tags else None
        mode = next((each for each in Mode if read and read.good and each == read.value), None)
        return InControl(*plc.control) if plc.agent and mode in (None, Mode.AGENT) else of_program(mode)

    def _show_step(self) -> None:
        agent, observation = self._plc.agent, self._observation
        advice = [Advice(self._name, agent.settings.tolist(), agent.reason(observation))] if agent else []
        self._show(self._alarms(), self._in_control(), self._plc.fault, advice)
        self._board.show_plans([(self._name, agent, observation)] if agent else [])

    def _look(self) -> None:
        """From another thread. The twin stands still while it waits."""
        awaited, waited_s = self._plc.stall() or ("", 0.0)
        if awaited == "agent":
            control = InControl("unknown", "The agent has hung, and the twin waits for it.")
            self._stalled = [Alarm("no_agent", self._name)]
            self._show(self._stalled, control, age_s=waited_s)
        elif awaited == "plc":
            self._stalled = [Alarm("link_down")]
            self._show(self._stalled, NO_LINK, "The twin waits for its answer.", age_s=waited_s)

    def _show(
        self,
        alarms: Sequence[Alarm],
        control: InControl,
        fault: str = "",
        advice: Sequence[Advice] = (),
        age_s: float = 0.0,
    ) -> None:
        plc, now = self._plc, self._observation
        facts = {"Controller": self._name, "Steps": f"{plc.steps:,}"}
        facts |= {"Late steps": f"{plc.late_steps:,}"} if plc.speed else {}
        link = LinkHealth(plc.link.url, not fault, plc.link.interruptions, fault)
        with self._lock:
            self._control, self._fault = control, fault
            self._record(alarms)
            self._board.show(
                *(now.time_ms, now.levels_m, now.applied, control, link),
                advice=advice,
                cost=self._recorder.cost,
                facts=facts,
                age_s=age_s,
            )


class DriveFeed:
    """`tell` hears of each alarm as it arises, and of each change in who is in control."""

    def __init__(
        self,
        page: Board | None,
        name: str,
        remote: RemotePlant,
        agent: RemoteAgent,
        recorder: Recorder,
        tell: Callable[[str], None],
    ) -> None:
        self._page, self._name, self._remote, self._agent = page, name, remote, agent
        self._board = page or Board(remote.plant, "")
        self._recorder, self._tell, self._rules = recorder, tell, AlarmRules(remote.plant)
        self._who = self._fault = ""
        self._read_at = time.monotonic()
        self._looked_ms: int | None = None  # the time of the last reading that was taken while the agent hung
        self._board.begin(name, remote.poll_s)

    def running(self) -> AbstractContextManager[None]:
        """Around the loop."""
        return _repeating(self._look, max(self._remote.poll_s, _LOOK_EVERY_S))

    def raised(self) -> list[Alarm]:
        """Every alarm of the run so far, with how long it stood."""
        return [alarm.lasting(ms / 1000) for alarm, ms in self._board.log.totals_ms().items()]

    def step(self) -> None:
        remote, agent, observation = self._remote, self._agent.agent, self._remote.observation
        while remote.writer.events:
            self._tell(remote.writer.events.pop(0))
        alarms, control = of_steering(remote.writer.alarms, remote.writer.control), remote.control
        if prices := remote.prices.alarm(observation.time_ms):
            alarms.append(Alarm("prices", detail=prices))
        if (
            self._agent.sent_s > remote.plant.step_s
            and remote.readings.link_up
            and control != remote.writer.control
        ):
            alarms.append(Alarm("not_following"))
        advice = []
        if self._page and self._page.due and any(observation.good):
            advice = [Advice(self._name, agent.settings.tolist(), agent.reason(observation))]
            self._page.show_plans([(self._name, agent, observation)])
        time_ms, self._looked_ms = self._looked_ms or observation.time_ms, None
        self._take(time_ms, alarms, of_agent(control, agent), advice)

    def _look(self) -> None:
        """From another thread. While the agent hangs, the link is free, and the station is read in its place."""
        remote = self._remote
        with self._agent.lock, suppress(ProgramError):  # The loop meets that itself, if it goes on.
            if time.monotonic() - self._agent.deciding_since <= HUNG_S:
                return
            time_ms = remote.read()
            if remote.readings.following is False and self._looked_ms:
                self._agent.count_lapse((time_ms - self._looked_ms) / 1000)
            self._looked_ms = time_ms
            if isinstance(remote.writer, LevelWriter):
                control = InControl(
                    "plc", "The agent has hung. The PLC keeps the levels that it was last given."
                )
            elif remote.readings.following is False:
                control = InControl("plc", "The agent has hung, and the PLC has taken over.")
            else:
                control = InControl(
                    "unknown", "The agent has hung, and the PLC has not said that it took over."
                )
            self._take(time_ms, [Alarm("no_agent", self._name)], control, ())

    def _take(
        self, time_ms: int, others: Sequence[Alarm], control: InControl, advice: Sequence[Advice]
    ) -> None:
        board, readings, link = self._board, self._remote.readings, self._remote.link
        others = [*others, *of_mode(readings.mode, readings.levels_m)]
        alarms, stood = (
            self._rules.standing(readings, others, link_up=readings.link_up),
            bool(board.log.standing),
        )
        for alarm in board.record(np.array([time_ms]), np.array([readings.levels_m]), {}, alarms):
            self._tell(alarm.text)
        fault = next(iter(readings.causes()), "")
        if fault and not self._fault:
            self._tell(fault)
        if stood and not alarms:
            self._tell("All is well again.")
        control = control if readings.link_up else NO_LINK
        if control.who != self._who:
            self._tell(f"{control.headline}. {control.why}")
        self._who, self._fault = control.who, fault
        self._read_at = time.monotonic() if readings.link_up else self._read_at
        if self._page and (advice or board.due):
            health = LinkHealth(link.url, readings.link_up, link.interruptions, fault)
            board.show(
                *(time_ms, readings.levels_m, readings.applied, control, health),
                advice=advice,
                cost=self._recorder.cost,
                age_s=time.monotonic() - self._read_at,
            )
