"""The two seams: whatever decides, and whatever is controlled."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine

# From 0 to 1, for pumps and then valves; or by name, where those left out are 0; or one for all.
Settings = Sequence[float] | Mapping[str, float] | float


@runtime_checkable
class Controller(Protocol):
    """Turns an observation into settings, once each control interval.

    It may also have `reset(plant, seed)`, called before each run; `every_step = True`, to be asked on
    every step; `reason()`, a sentence about its last decision; and `close()`.
    """

    def decide(self, observation: Observation) -> Settings: ...


@runtime_checkable
class CompiledController(Protocol):
    """A controller that the kernel calls itself. Its Routine is a Controller with a state of its own."""

    def routine(self, plant: Plant, seed: int) -> Routine: ...


class StationLogic:
    """Marks a controller that is trusted as a station's own logic is, and so gets no guard around it."""


AnyController = Controller | CompiledController


class Process(Protocol):
    """Gives observations and takes settings: the twin, or a plant behind a PLC."""

    def observe(self) -> Observation | None:
        """Wait for the next observation. None when the run is over."""

    def apply(self, settings: Settings) -> None: ...


def control(process: Process, controller: Controller) -> None:
    while (observation := process.observe()) is not None:
        process.apply(controller.decide(observation))
