"""The controllers on trial, and what tells one trial's from another's."""

import copy
import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from controllers.guard import Guard
from controllers.papers.vote import Vote
from controllers.policy import Policy
from controllers.switches import LevelSwitches
from plc_programs.readers.formats import is_program, read_source
from pumptwin.api.choices import Choice, Choices, Chooser, named
from twin.errors import InputError
from twin.files import PathLike
from twin.model.plant import Plant
from twin.seams import AnyController
from twin.series import Floats

REAL = "real"  # the name of the controller that runs the station


@dataclass(frozen=True, eq=False)
class Candidate:
    """It runs twice, so it is made twice."""

    name: str
    adviser: AnyController  # sees the real levels
    on_twin: AnyController  # sees the levels that its own decisions make
    fingerprint: str
    trained_m3s: Floats | None  # each tank's lowest and highest net inflow in training


def _members(controller: Any) -> Iterator[Any]:
    yield controller
    inner = [controller.controller] if isinstance(controller, Guard) else []
    for each in controller.voters if isinstance(controller, Vote) else inner:
        yield from _members(each)


def _contents(choice: Choice, controller: AnyController) -> Iterator[bytes]:
    """All that decides how it behaves, as far as that can be seen."""
    for name in (
        os.fspath(choice).removeprefix("vote:").split(",") if isinstance(choice, str | os.PathLike) else ()
    ):
        if is_program(name.strip()):
            yield from (file.read_bytes() for file in read_source(name.strip()).files)
    for member in _members(controller):
        yield type(member).__qualname__.encode()
        if isinstance(member, Policy):
            yield repr(sorted(member.settings)).encode()
            yield from (np.ascontiguousarray(member.arrays[key]).tobytes() for key in sorted(member.arrays))
        elif isinstance(member, LevelSwitches):
            yield repr(member.levels_m).encode()
        elif type(member).__module__.partition(".")[0] not in ("controllers", "gateway", "pumptwin"):
            with suppress(OSError, TypeError):  # a class that was typed in has no file
                yield Path(inspect.getfile(getattr(member, "decide", type(member)))).read_bytes()


def _trained_m3s(plant: Plant, controller: AnyController) -> Floats | None:
    """Of a vote, the range that all its agents know."""
    seen = [each.training.get("inflow_m3s", {}) for each in _members(controller) if isinstance(each, Policy)]
    if not any(seen):
        return None
    ranges = np.array([[each.get(tank, (-np.inf, np.inf)) for tank in plant.tanks] for each in seen], float)
    return np.column_stack([ranges[..., 0].max(axis=0), ranges[..., 1].min(axis=0)])


def _twin_of(name: str, choice: Choice) -> Choice:
    if isinstance(choice, str | os.PathLike | Policy):
        return choice
    try:
        return copy.deepcopy(choice)
    except TypeError as error:
        raise InputError(f"{name} cannot be copied ({error}). Name it as module:Class instead.") from None


def candidates_of(
    plant: Plant, choices: Choices | None, tags: PathLike | None, guard: bool
) -> list[Candidate]:
    if choices is None or choices in ([], ()):
        raise InputError("Shadow mode needs a candidate. Name one with --controller.")
    choose, candidates = Chooser(plant, None, tags, guard), []
    for name, choice in named(choices).items():
        if name == REAL:
            raise InputError(
                f"The station's own controller is called {REAL}. Give the candidate another name."
            )
        other, controller = choose(_twin_of(name, choice)), choose(choice)
        digest = hashlib.sha256(b"\0".join(_contents(choice, controller))).hexdigest()[:16]
        candidates.append(Candidate(name, controller, other, digest, _trained_m3s(plant, controller)))
    return candidates
