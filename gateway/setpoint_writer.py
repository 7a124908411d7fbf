"""Sends an agent's settings as setpoints, with the heartbeat that the PLC's watchdog needs."""

import math
import time
from collections import deque
from contextlib import suppress

from gateway.control import Control
from gateway.links.link import Client, LinkError
from gateway.signals import HEARTBEAT, Signals, next_beat, setpoints
from twin.errors import RunError
from twin.observation import Observation

WATCH_S = 2.5  # A heartbeat that stands for this long was left by a run that died.
_REFUSALS = 5  # A PLC that refuses the first writes this often will take none.


class SetpointWriter:
    """It reads its tags back before each write, and so notices a second writer."""

    def __init__(self, signals: Signals, link: Client) -> None:
        for signal in ("setpoint", HEARTBEAT):
            signals.require(signal, "Driving a PLC without start and stop levels in its map")
        self._signals, self._link = signals, link
        self._names = signals.names("setpoint", HEARTBEAT)
        link.check_writable(self._names)
        self.events: list[str] = []
        self.control = Control("plc", "The agent has sent nothing yet.")
        self._beat = self._refusals = 0
        self._first: tuple[float, float] | None = None  # the heartbeat that was found, and when
        self._landed = False
        self._ours: deque[dict[str, float]] = deque(maxlen=100)  # the last write seen to land, and any since
        self._failure = self._overwritten = ""

    @property
    def alarms(self) -> list[str]:
        return (
            [self.control.why]
            if self.control.who == "other"
            else list(filter(None, [self._failure, self._overwritten]))
        )

    def send(self, settings: list[float], observation: Observation) -> None:
        """An agent that sees no level sends nothing, so that the PLC's watchdog takes over.

        RunError if another program was writing first, or if the PLC refuses every write from the start.
        """
        if self.control.who == "other":
            return
        if not any(observation.good):
            self.control = Control("plc", "The agent has no usable level, so it sends nothing.")
        elif self._alone():
            self._beat = next_beat(self._link.tags, self._beat)
            self._write(setpoints(self._signals, settings, observation) | {HEARTBEAT: self._beat})

    def _alone(self) -> bool:
        held = {name: each.value for name, each in self._link.read(self._names).items() if each.good}
        if (beat := held.get(HEARTBEAT)) is None:  # Some PLCs let a tag be written and not read.
            return True
        if not self._ours:
            self._first = self._first or (beat, time.monotonic())
            if beat and beat != self._first[0]:
                raise RunError(
                    f"Another program is writing the heartbeat of the PLC at {self._link.url}. Stop that one "
                    "first. Nothing was written."
                )
            if beat and time.monotonic() - self._first[1] < WATCH_S:
                return False
            self._ours.append(held)
        foreign = [name for name in held if not any(self._same(name, held, sent) for sent in self._ours)]
        if beat and HEARTBEAT in foreign:  # A zero comes from a restart, or from a program that clears it.
            self.control = Control(
                "other", "Another program is writing the heartbeat, so the agent has stood down."
            )
            return False
        self._overwritten = f"Something else is writing {foreign[0]}." if beat and foreign else ""
        while self._same(HEARTBEAT, held, self._ours[-1]) and len(self._ours) > 1:
            self._ours.popleft()
        return True

    def _same(self, name: str, held: dict[str, float], sent: dict[str, float]) -> bool:
        tag = self._link.tags[name]
        if name in sent and tag.data_type and tag.data_type.whole:
            return tag.encode(held[name]) == tag.encode(sent[name])
        count = abs(tag.decode(1) - tag.decode(0))  # The PLC may hold it as a whole number of these.
        return abs(held[name] - sent.get(name, math.nan)) <= (0.51 * count if count < 1 else 0.001)

    def _write(self, values: dict[str, float]) -> None:
        self._ours.append(values)
        try:
            self._link.write(values)
        except RunError as error:
            self._refusals += not isinstance(error, LinkError)
            if not self._landed and self._refusals >= _REFUSALS:
                raise
            self._failure = f"A write failed. {error}"
            self.control = Control("plc", "The setpoints are not reaching the PLC.")
        else:
            self._landed, self._failure = True, ""
            self.control = Control("agent", "It sends setpoints.")

    def close(self) -> None:
        if self._beat or self._landed:
            for _ in range(2 * (self.control.who != "other")):
                with suppress(RunError):  # Then the watchdog does it.
                    self._link.write({HEARTBEAT: 0})
                    break
        self._beat, self._landed = 0, False
