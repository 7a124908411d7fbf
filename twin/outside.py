"""Controllers that live outside the kernel, for which it pauses."""

import copy
import json
import struct
import sysconfig
import traceback
from collections.abc import Mapping, Set
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twin.errors import InputError, RunError
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.seams import AnyController, CompiledController, Controller, Settings

_OUR_NOTES = ("guard", "saving", "share_of_possible")
_NOT_THE_USERS = ("<frozen", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib")))


def describe_exception(error: BaseException) -> str:
    """One line that points into the user's code."""
    # The first frame is the one that caught it, and the deepest may lie in a library.
    called = traceback.extract_tb(error.__traceback__)[1:]
    frames = [frame for frame in called if not frame.filename.startswith(_NOT_THE_USERS)] or called
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Inbox(Routine):
    """Holds the settings that Python last gave it. The twin's `apply` puts them here."""

    def __init__(self, plant: Plant, every_step: bool = False) -> None:
        super().__init__(plant, None, routine_layout(), every_step=every_step)
        self._names = list(plant.actuators)
        self.remake = partial(Inbox, plant, every_step) if type(self) is Inbox else None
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
        if isinstance(settings, float | int):
            return [settings] * len(self._names)
        if isinstance(settings, Set):
            raise TypeError("a set has no order")
        if isinstance(settings, Mapping):
            for name in settings.keys() - self._names:
                raise InputError(
                    f"A controller set {name}, which is no pump or valve. {suggest(str(name), self._names)}"
                )
            return [settings.get(name, 0.0) for name in self._names]
        if hasattr(settings, "ndim"):  # numpy, torch and their like
            return settings.reshape(-1).tolist() if settings.ndim > 1 else self._listed(settings.tolist())
        return settings


class PythonRoutine(Inbox):
    """Asks a Python object."""

    borrowed = True

    def __init__(self, plant: Plant, controller: Controller, seed: int) -> None:
        super().__init__(plant, bool(getattr(controller, "every_step", False)))
        self.controller = controller
        self.guarded = False  # the guard takes over from a controller that raises
        self.last_error = ""
        self._optional("reset", plant, seed)

    def _optional(self, method: str, *arguments: Any) -> Any:
        """Call one of the methods that a controller may leave out."""
        try:
            found = getattr(self.controller, method, None)
            return found(*arguments) if callable(found) else found
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"The controller's {method} raised {describe_exception(error)}") from error

    def poll(self, observation: Observation) -> None:
        if self.every_step or observation.due:
            try:
                settings = self.controller.decide(observation)
            except (Exception, SystemExit) as error:
                settings = self.failed(error)
            self.put(settings)

    def failed(self, error: BaseException) -> float:
        if isinstance(error, InputError | RunError):
            raise error
        self.last_error = describe_exception(error)
        if not self.guarded:
            raise RunError(f"The controller raised {self.last_error}") from error
        return np.nan

    def reason(self, observation: Observation) -> str:
        try:
            return str(self._optional("reason") or "")
        except RunError as error:  # no run should end for want of an explanation
            return f"Its reason raised {describe_exception(error.__cause__ or error)}"

    def notes(self) -> dict[str, Any]:
        """As plain data, so that nothing in them can stop the results from being saved."""
        notes = self._optional("notes")
        text = json.dumps(notes if isinstance(notes, dict) else {}, skipkeys=True, default=_plain)
        plain = json.loads(text, parse_constant=lambda _: None)
        return {key: value for key, value in plain.items() if key not in _OUR_NOTES}

    def close(self) -> None:
        self._optional("close")

    def snapshot(self) -> Any:
        try:
            return super().snapshot(), copy.deepcopy(self.controller)
        except Exception as error:
            raise InputError(
                f"Snapshots and maps need a copy of {type(self.controller).__name__}, but copy.deepcopy "
                f"raised {type(error).__name__}: {error}. Give it a __deepcopy__ method."
            ) from error

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot[0])
        self.controller = copy.deepcopy(snapshot[1])


def attach(controller: AnyController, plant: Plant, seed: int = 0) -> Routine:
    """Start any controller on a plant, without a guard.

    The result is a Controller with a state of its own: call its `decide` on every step. It can be copied and
    pickled. `seed` is for a controller that draws at random. InputError if `controller` is none, or does not
    fit the plant.
    """
    if isinstance(controller, Routine):
        controller.check_fits(plant)
        controller.borrowed = True
        return controller
    if isinstance(controller, CompiledController):
        routine = controller.routine(plant, seed)
    elif isinstance(controller, type):
        raise InputError(f"{controller.__name__} is a class. Give an object of it: {controller.__name__}().")
    elif not isinstance(controller, Controller):
        raise InputError(
            f"{controller!r:.60} is no controller: give an object with a decide(observation) method."
        )
    else:
        routine = PythonRoutine(plant, controller, seed)
    shares = any(part.borrowed for part in routine.family())
    routine.remake = partial(_attach_copy if shares else attach, controller, plant, seed)
    return routine


def _attach_copy(controller: AnyController, plant: Plant, seed: int) -> Routine:
    return attach(copy.deepcopy(controller, {id(plant): plant}), plant, seed)
