"""The two seams: whatever decides, and whatever is controlled."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.observation import Observation
from twin.recorder import Recorder, Step
from twin.results import Result
from twin.routine import Routine

# From 0 to 1, for pumps and then valves; or by name, where those left out are 0; or one for all.
Settings = Sequence[float] | Mapping[str, float] | float
Progress = Callable[[float], None]  # takes the share done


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


class ModelControls(StationLogic):
    """Marks a controller or routine that, under a model, leaves every setting to the model's own controls."""


AnyController = Controller | CompiledController


class Process(Protocol):
    """Gives observations and takes settings: the twin, with or without an engine, or a plant behind a PLC."""

    @property
    def plant(self) -> Plant: ...

    def observe(self) -> Observation | None:
        """Wait for the next observation. None when the run is over."""

    def apply(self, settings: Settings) -> None:
        """Answer the last observation."""


@runtime_checkable
class SimulatedProcess(Process, Protocol):
    """A Process that knows its true flows, and can run a controller inside its kernel."""

    conditions: Conditions
    recorder: Recorder

    def connect(self, routine: Routine) -> None: ...

    def run(self, progress: Progress | None = None, *, until_ms: int | None = None) -> None: ...


class Engine(Protocol):
    """Moves a twin's water in place of its own hydraulics, as SWMM or EPANET would.

    The twin still keeps the clock, the prices, the faults, the sensors, the pump protection and the record.
    """

    # The model's own controls decide. `move` then reports every setting, and is given NaN unless a fault forces one.
    in_control: bool
    # `move` gives no volumes, inflows or demands. They follow from the levels and the plant's tanks.
    from_levels: bool

    def start(self, step: Step) -> None:
        """Fill in the levels and volumes at which the run begins."""

    def move(self, step: Step) -> None:
        """Run for the step's duration at its settings and capacities, and fill in the rest."""

    def amend(self, result: Result) -> Result:
        """With what only the engine knows."""

    def close(self) -> None: ...
