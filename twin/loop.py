"""The one loop that joins a Controller to a Process."""

from collections.abc import Iterator
from typing import Self

from twin.observation import Observation
from twin.outside import Inbox, attach
from twin.recorder import ReadingsRecorder, Recorder
from twin.results import Result
from twin.seams import AnyController, Process, Progress, SimulatedProcess


class Loop:
    """One run of a controller on a process. Iterate over it to see each step, or call `run`.

    with Loop(process, controller) as loop:
        for observation in loop:
            print(observation.levels_m, loop.settings)
        print(loop.result().cost)

    A twin records its true flows. For any other process they are estimated from the observations and the plant
    file. `seed` is for the controller, and is by default a twin's own, or else 0. Leaving the `with` block closes
    the controller. InputError if the controller does not fit the plant, and RunError if it fails.
    """

    def __init__(self, process: Process, controller: AnyController, seed: int | None = None) -> None:
        self.process, self._stepped = process, False
        self._twin = twin = process if isinstance(process, SimulatedProcess) else None
        if seed is None:
            seed = twin.conditions.seed if twin else 0
        self.routine = attach(controller, process.plant, seed)
        self.recorder: Recorder = twin.recorder if twin else ReadingsRecorder(process.plant)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.routine.close()

    @property
    def settings(self) -> list[float]:
        """What the controller last asked for."""
        return self.routine.settings.tolist()

    def __iter__(self) -> Iterator[Observation]:
        """Each step's observation, once the process has the controller's answer to it."""
        process, decide, recorder = self.process, self.routine.decide, self.recorder
        if self._twin and not self._stepped:
            inbox = Inbox(process.plant, every_step=True)
            inbox.needs_estimate = any(part.needs_estimate for part in self.routine.family())
            self._twin.connect(inbox)
        self._stepped = True
        while (observation := process.observe()) is not None:
            process.apply(settings := decide(observation))
            if isinstance(recorder, ReadingsRecorder):
                recorder.note(observation, settings)
            yield observation

    def run(self, progress: Progress | None = None) -> None:
        """Run to the end. A twin does so inside its kernel, and tells `progress` the share done."""
        if self._twin and not self._stepped:
            self._twin.connect(self.routine)
            self._twin.run(progress)
        else:
            for _ in self:
                pass

    def result(self, name: str = "") -> Result:
        """The indicators so far, under that name for the controller."""
        return self.recorder.result(name, self.routine.notes_and_alarms())


def control(
    process: Process, controller: AnyController, name: str = "", progress: Progress | None = None
) -> Result:
    """Run a `Loop` to its end, close the controller, and give the Result under `name`."""
    with Loop(process, controller) as loop:
        loop.run(progress)
        return loop.result(name)
