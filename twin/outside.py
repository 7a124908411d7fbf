"""Controllers that live outside the kernel, for which it pauses."""

import copy
import struct
import traceback
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from twin.errors import InputError, RunError
from twin.kernel.records import ROUTINE
from twin.observation import Observation
from twin.plant import Plant
from twin.routine import Routine
from twin.schema import suggest
from twin.seams import AnyController, CompiledController, Controller, Settings


def describe_exception(error: BaseException) -> str:
    """One line that points into the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


class Inbox(Routine):
    """Holds the settings that Python last gave it. The twin's `apply` puts them here."""

    def __init__(self, plant: Plant, every_step: bool = False) -> None:
        super().__init__(plant, None, ROUTINE, every_step=every_step)
        self._names = list(plant.actuators)
        self._pack = partial(struct.Struct(f"{len(self._names)}d").pack_into, self.settings.data, 0)

    def put(self, settings: Settings) -> None:
        try:
            if type(settings) is list or type(settings) is tuple:
                self._pack(*settings)
            else:
                self._pack(*self._listed(settings))
        except (struct.error, TypeError):
            raise InputError(
                f"A controller must give one number from 0 to 1 for each of {', '.join(self._names[:20])}, "
                f"not {settings!r:.80}."
            ) from None

    def _listed(self, settings: Any) -> Any:
        if isinstance(settings, float | int | np.generic):
            return [settings] * len(self._names)
        if isinstance(settings, Mapping):
            for name in settings.keys() - self._names:
                raise InputError(
                    f"A controller set {name}, which is no pump or valve. {suggest(str(name), self._names)}"
                )
            return [settings.get(name, 0.0) for name in self._names]
        return settings.ravel().tolist() if isinstance(settings, np.ndarray) else settings


class PythonRoutine(Inbox):
    """Asks a Python object, or a PLC behind one."""

    def __init__(self, plant: Plant, controller: Controller, seed: int) -> None:
        super().__init__(plant, bool(getattr(controller, "every_step", False)))
        self.controller = controller
        self.guarded = False  # the guard takes over from a controller that raises
        self.last_error = ""
        if reset := getattr(controller, "reset", None):
            try:
                reset(plant, seed)
            except (InputError, RunError):
                raise
            except Exception as error:
                raise RunError(f"The controller's reset raised {describe_exception(error)}") from error

    def poll(self, observation: Observation) -> None:
        if self.every_step or observation.due:
            try:
                settings = self.controller.decide(observation)
            except Exception as error:
                settings = self.failed(error)
            self.put(settings)

    def failed(self, error: Exception) -> float:
        if isinstance(error, InputError | RunError):
            raise error
        self.last_error = describe_exception(error)
        if not self.guarded:
            raise RunError(f"The controller raised {self.last_error}") from error
        return np.nan

    def reason(self, observation: Observation) -> str:
        return str(getattr(self.controller, "reason", str)())

    def notes(self) -> dict[str, Any]:
        return dict(getattr(self.controller, "notes", dict)())

    def close(self) -> None:
        if close := getattr(self.controller, "close", None):
            close()

    def snapshot(self) -> Any:
        return super().snapshot(), copy.deepcopy(self.controller)

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot[0])
        self.controller = copy.deepcopy(snapshot[1])


def attach(controller: AnyController, plant: Plant, seed: int = 0) -> Routine:
    """Start any controller on a plant."""
    if isinstance(controller, Routine):
        return controller
    if isinstance(controller, CompiledController):
        return controller.routine(plant, seed)
    return PythonRoutine(plant, controller, seed)
