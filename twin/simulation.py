"""The twin: a network, its timeline and a controller."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twin.clock import local_time
from twin.conditions import Conditions
from twin.errors import InputError, RunError
from twin.kernel.compiled import Rows, invoke
from twin.kernel.records import FAULTED, FINISHED, NO_PAUSE, PAUSE_EACH_STEP, PAUSE_WHEN_DUE, PAUSED
from twin.kernel.step import advance
from twin.model.plant import Plant
from twin.network import Network
from twin.observation import Observation
from twin.outside import Inbox, PythonRoutine, attach
from twin.results import Result, tally
from twin.routine import restore_rows, save_rows
from twin.seams import AnyController, Settings
from twin.timeline import Timeline
from twin.trace import Trace

Progress = Callable[[float], None]  # takes the share done


def part_of(progress: Progress | None, number: int, count: int) -> Progress | None:
    """Progress through one of `count` equal jobs."""
    return progress and (lambda share: progress((number + share) / count))


@dataclass(frozen=True)
class Snapshot:
    plant: Plant
    conditions: Conditions
    tables: list[Rows]
    controller: Any


class Twin:
    """Call `run`, or use it as a Process: with no controller it takes settings through `apply`.

    `trace` is True for a trace of the default size, or the seconds that each of its rows covers.
    """

    def __init__(
        self,
        plant: Plant,
        conditions: Conditions,
        controller: AnyController | None = None,
        *,
        trace: bool | float = False,
    ) -> None:
        self.plant, self.conditions = plant, conditions
        self.network = Network(plant)
        self.observation, self._state = self.network.observation, self.network.state
        self.routine = attach(Inbox(plant) if controller is None else controller, plant, conditions.seed)
        self._outside = [part for part in self.routine.family() if isinstance(part, Inbox)]
        self._advance_at = advance.at
        self._trace = Trace(self.network, conditions, None if trace is True else trace) if trace else None
        self._state["time_ms"] = conditions.start_ms
        self._connect()

    def _connect(self) -> None:
        state = self._state
        state["routine_at"] = self.routine.at
        state["estimating"] = any(part.needs_estimate for part in self.routine.family())
        each_step = any(part.every_step for part in self._outside)
        state["pause"] = PAUSE_EACH_STEP if each_step else PAUSE_WHEN_DUE if self._outside else NO_PAUSE
        self.timeline = Timeline(self.network, self.conditions, int(state["time_ms"]))
        self.timeline.next_stretch()

    @property
    def time_ms(self) -> int:
        return int(self._state["time_ms"])

    def _check(self, status: int) -> None:
        if status == FAULTED:
            self.routine.raise_fault()
        if status != FINISHED:
            when = local_time(self.time_ms, self.plant.timezone)
            raise RunError(f"The controller gave a setting that is not a number at {when:%Y-%m-%d %H:%M:%S}.")

    def observe(self) -> Observation | None:
        """Run until an outside controller is due."""
        while (status := invoke(self._advance_at, self.network.at, 0)) != PAUSED:
            self._check(status)
            if not self.timeline.next_stretch():
                return None
        return self.observation

    def apply(self, settings: Settings) -> None:
        for inbox in self._outside:
            if not isinstance(inbox, PythonRoutine):
                inbox.put(settings)

    def run(self, progress: Progress | None = None, *, until_ms: int | None = None) -> None:
        """Run to the end, or to the first step that starts at or after `until_ms`."""
        start_ms, length_ms = self.conditions.start_ms, self.conditions.end_ms - self.conditions.start_ms
        entry_at, network_at, observation = self._advance_at, self.network.at, self.observation
        poll = self._outside[0].poll if len(self._outside) == 1 else self.routine.poll
        # A PLC takes a millisecond a step, so the kernel's own events would show no progress.
        stretch_ms = 1000 * self.plant.step_ms if progress and self._outside else length_ms
        until_ms = self.conditions.end_ms if until_ms is None else until_ms
        while self.timeline.next_stretch() and self.time_ms < until_ms:
            self._state["until_ms"] = min(self._state["until_ms"], until_ms, self.time_ms + stretch_ms)
            while (status := invoke(entry_at, network_at, 0)) == PAUSED:
                poll(observation)
            self._check(status)
            if progress:
                progress((self.time_ms - start_ms) / length_ms)

    def result(self, name: str = "") -> Result:
        """The indicators so far."""
        return tally(self.network, name, self.routine.notes(), self._trace)

    def extend(self, conditions: Conditions) -> None:
        """Carry on under later conditions, such as the next samples of a live log. Time between is a gap."""
        if self._trace or conditions.end_ms <= self.time_ms:
            raise InputError("Only a twin without a trace can be extended, and only to a later time.")
        self.conditions = conditions
        self._connect()

    def snapshot(self) -> Snapshot:
        """The whole state, with the controller's. It can be restored many times."""
        return Snapshot(
            self.plant, self.conditions, save_rows(self.network.changing()), self.routine.snapshot()
        )

    def restore(self, snapshot: Snapshot, *, controller: bool = True) -> None:
        """Go back to a snapshot of any twin of this plant. With `controller=False`, this twin's own
        controller carries on from there. A trace ends here."""
        if snapshot.plant != self.plant:
            raise InputError("That snapshot is of another plant.")
        restore_rows(self.network.changing(), snapshot.tables)
        if controller:
            self.routine.restore(snapshot.controller)
        self._trace, self._state["trace_stride"] = None, 0
        self.conditions = snapshot.conditions
        self._connect()


def simulate(
    plant: Plant,
    conditions: Conditions,
    controller: AnyController,
    name: str = "",
    *,
    trace: bool | float = False,
    progress: Progress | None = None,
) -> Result:
    twin = Twin(plant, conditions, controller, trace=trace)
    try:
        twin.run(progress)
        return twin.result(name)
    finally:
        twin.routine.close()
