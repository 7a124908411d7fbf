"""The twin: a network, its timeline and a controller."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from twin.clock import local_time
from twin.conditions import Conditions
from twin.errors import InputError, RunError
from twin.kernel.compiled import invoke
from twin.kernel.records import (
    FAULTED,
    FINISHED,
    NO_PAUSE,
    PAUSE_EACH_STEP,
    PAUSE_WHEN_DUE,
    PAUSED,
    READY_TO_MOVE,
)
from twin.kernel.step import advance, prepare_step, record_step
from twin.model.plant import Plant
from twin.network import Network
from twin.observation import Observation
from twin.outside import Inbox, PythonRoutine, attach
from twin.recorder import Recorder, Step
from twin.results import Result
from twin.routine import Routine, remade
from twin.seams import AnyController, Engine, ModelControls, Progress, Settings
from twin.series import Floats, Rows
from twin.tables import restore_rows, save_rows
from twin.timeline import Timeline

__all__ = ["Progress", "Snapshot", "Twin", "part_of", "simulate"]


def part_of(progress: Progress | None, number: int, count: int) -> Progress | None:
    """Progress through one of `count` equal jobs."""
    return progress and (lambda share: progress((number + share) / count))


@dataclass(frozen=True)
class Snapshot:
    """The whole state of a twin, for `Twin.restore`."""

    plant: Plant
    conditions: Conditions
    tables: list[Rows]
    controller: Any  # its state
    remake: Any  # how to start it in a twin that has another


def _restored(snapshot: Snapshot) -> "Twin":
    (twin := Twin(snapshot.plant, snapshot.conditions)).restore(snapshot)
    return twin


class Twin:
    """A plant under some conditions. Call `run`, or use it as a Process.

    With no `controller` it takes settings through `apply`. A controller runs as given, without a guard. `trace`
    is True for a trace of the default size, or the seconds that each of its rows covers. An `engine` moves the
    water in place of the twin's own hydraulics, as does a model in the conditions. Leaving a `with` block closes the
    controller and the engine. A copy or a pickle carries on by itself, without the trace.

    InputError if the controller does not fit the plant. RunError, from a step, if it fails.
    """

    def __init__(
        self,
        plant: Plant,
        conditions: Conditions,
        controller: AnyController | None = None,
        *,
        trace: bool | float = False,
        engine: Engine | None = None,
    ) -> None:
        if plant.model and plant.model.mismatch and not (engine or conditions.model):
            raise InputError(
                f"The twin of {plant.name} does not match its model: {plant.model.mismatch} "
                f'Pass --model "{plant.model.file}" to run the engine itself.'
            )
        self._given = Inbox(plant) if controller is None else attach(controller, plant, conditions.seed)
        if conditions.model and not engine:
            from twin.engines.live import ModelEngine

            in_control = any(isinstance(each, ModelControls) for each in (controller, self._given))
            engine = ModelEngine(plant, conditions.model, conditions, in_control)
        self.plant, self.conditions, self._engine = plant, conditions, engine
        self.network = Network(plant)
        self.observation, self._state = self.network.observation, self.network.state
        self.recorder = Recorder(self.network, engine.amend if engine else None)
        self.connect(self._given)
        if trace:
            self.recorder.start_trace(conditions, None if trace is True else trace)
        self._state["time_ms"] = conditions.start_ms
        self._start_timeline()
        if engine:
            engine.start(step := Step(plant))
            step.state["in_control"], step.state["from_levels"] = engine.in_control, engine.from_levels
            self.recorder.set_levels(step.levels_m, step.volumes_m3)
            self._advance = partial(self._advance_engine, engine, step)
        else:
            self._advance = partial(invoke, advance.at, self.network.at, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._given.close()
        finally:
            if self._engine:
                self._engine.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A plain copy would hold the addresses of this one's tables."""
        if self.routine.remake is None:
            raise TypeError(f"a twin under a {type(self.routine).__name__} cannot be copied")
        return _restored, (self.snapshot(),)

    def connect(self, routine: Routine) -> None:
        """Let the kernel consult this controller, from `attach`, in place of the present one."""
        routine.check_fits(self.plant, self.observation)
        self.routine = routine
        self._outside = [part for part in routine.family() if isinstance(part, Inbox)]
        self._inboxes = [part for part in self._outside if not isinstance(part, PythonRoutine)]
        state = self._state
        state["routine_at"] = routine.at
        state["estimating"] = any(part.needs_estimate for part in routine.family())
        each_step = any(part.every_step for part in self._outside)
        state["pause"] = PAUSE_EACH_STEP if each_step else PAUSE_WHEN_DUE if self._outside else NO_PAUSE

    def _start_timeline(self) -> None:
        self.timeline = Timeline(self.network, self.conditions, self.time_ms)
        self.timeline.next_stretch()

    @property
    def time_ms(self) -> int:
        """The start of the next step, in milliseconds since 1970."""
        return int(self._state["time_ms"])

    def _advance_engine(self, engine: Engine, step: Step) -> int:
        """As the kernel's `advance`, which it leaves on each step for the engine to move the water."""
        at, prepare_at, record_at, times = self.network.at, prepare_step.at, record_step.at, step.times
        if engine.in_control:
            step.same_until_ms = 0 if self._outside else int(self._state["until_ms"])
        while (status := invoke(prepare_at, at, step.at)) == READY_TO_MOVE:
            step.time_ms, step.duration_ms = times
            engine.move(step)
            invoke(record_at, at, step.at)
        return status

    def _check(self, status: int) -> None:
        if status == FAULTED:
            self.routine.raise_fault()
        if status != FINISHED:
            when = local_time(self.time_ms, self.plant.timezone)
            raise RunError(f"The controller gave a setting that is not a number at {when:%Y-%m-%d %H:%M:%S}.")

    def observe(self) -> Observation | None:
        """Run until a decision from outside is due, and give the readings. None at the end."""
        while (status := self._advance()) != PAUSED:
            self._check(status)
            if not self.timeline.next_stretch():
                return None
        return self.observation

    def apply(self, settings: Settings) -> None:
        """Answer the last observation, as `decide` would. InputError unless they are settings for this plant."""
        for inbox in self._inboxes:
            inbox.put(settings)

    def stretches(self) -> Iterator[None]:
        """For compiled code that steps the twin itself: each time round, it may run to the next event."""
        while self.timeline.next_stretch():
            yield

    def run(self, progress: Progress | None = None, *, until_ms: int | None = None) -> None:
        """Run to the end, or to the first step that starts at or after `until_ms`."""
        start_ms, length_ms = self.conditions.start_ms, self.conditions.end_ms - self.conditions.start_ms
        advance, observation = self._advance, self.observation
        poll = self._outside[0].poll if len(self._outside) == 1 else self.routine.poll
        # Python may take a millisecond a step, so the kernel's own events would show no progress.
        stretch_ms = 1000 * self.plant.step_ms if progress and (self._outside or self._engine) else length_ms
        until_ms = self.conditions.end_ms if until_ms is None else until_ms
        while self.timeline.next_stretch() and self.time_ms < until_ms:
            self._state["until_ms"] = min(self._state["until_ms"], until_ms, self.time_ms + stretch_ms)
            while (status := advance()) == PAUSED:
                poll(observation)
            self._check(status)
            if progress:
                progress((self.time_ms - start_ms) / length_ms)

    def result(self, name: str = "") -> Result:
        """The indicators so far, under that name for the controller."""
        return self.recorder.result(name, self.routine.notes_and_alarms())

    def extend(self, conditions: Conditions) -> None:
        """Carry on under later conditions, such as the next samples of a live log. Time between is a gap.

        InputError if the twin has a trace or an engine, or is already past their end.
        """
        if self.recorder.trace or self._engine or conditions.end_ms <= self.time_ms:
            raise InputError("Only a twin without a trace can be extended, and only to a later time.")
        self.conditions = conditions
        self._start_timeline()

    def set_levels(self, levels_m: Floats) -> None:
        """Carry on from other levels, as after a gap. Neither the totals nor a controller take the jump for a flow."""
        tanks = self.network.tanks
        moved, volumes_m3 = levels_m != tanks["level_m"], tanks["volume_m3"].copy()
        for row, tank in enumerate(self.plant.tanks.values()):
            if moved[row]:
                volumes_m3[row] = tank.volume_m3(levels_m[row])
        self.recorder.set_levels(levels_m, volumes_m3)
        self.network.panel.gauges["volume_m3"][moved] = math.nan

    def snapshot(self) -> Snapshot:
        """The whole state, with the controller's. It can be restored many times."""
        self._refuse_engine()
        tables, routine = save_rows(self.network.changing()), self.routine
        return Snapshot(self.plant, self.conditions, tables, routine.snapshot(), routine.remake)

    def restore(self, snapshot: Snapshot, *, controller: bool = True) -> None:
        """Go back to a snapshot of any twin of this plant, and to its controller. A trace ends here.

        With `controller=False`, this twin's own controller carries on from there. InputError for another plant.
        """
        self._refuse_engine()
        if snapshot.plant != self.plant:
            raise InputError("That snapshot is of another plant.")
        routine = self.routine
        if controller and snapshot.remake in (None, routine.remake):
            routine.restore(snapshot.controller)
        elif controller:  # One controller's state would lead another outside its tables.
            routine = remade(snapshot.remake, snapshot.controller)
        restore_rows(self.network.changing(), snapshot.tables)
        self.recorder.end_trace()
        self.conditions = snapshot.conditions
        self.connect(routine)
        self._start_timeline()

    def _refuse_engine(self) -> None:
        if self._engine:
            raise InputError("A snapshot cannot hold the state of an engine.")


def simulate(
    plant: Plant,
    conditions: Conditions,
    controller: AnyController,
    name: str = "",
    *,
    trace: bool | float = False,
    progress: Progress | None = None,
) -> Result:
    with Twin(plant, conditions, controller, trace=trace) as twin:
        twin.run(progress)
        return twin.result(name)
