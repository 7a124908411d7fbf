"""A controller as the kernel holds it: a record, the settings that it last chose, and its parts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from twin.errors import InputError, RunError
from twin.kernel.compiled import Entry, Rows, address, compiled, layout
from twin.kernel.panel import consult
from twin.kernel.records import ROUTINE_FIELDS
from twin.model.plant import Plant
from twin.observation import Observation
from twin.tables import restore_rows, save_rows


def routine_layout(**fields: type) -> np.dtype[Any]:
    """The record of one kind of controller."""
    return layout(**ROUTINE_FIELDS, **fields)


@compiled
def _consult(routine_at: int, panel_at: int) -> int:
    return consult(routine_at, panel_at)


def _part_names(plant: Plant) -> list[list[str]]:
    return [list(plant.tanks), list(plant.actuators), list(plant.meters)]


def remade(remake: "Callable[[], Routine]", snapshot: Any) -> "Routine":
    """A new run of a controller, in the state of an earlier one."""
    routine = remake()
    routine.remake = remake
    routine.restore(snapshot)
    return routine


class Routine:
    """One run of a controller on one plant.

    `entry(routine_at, panel_at)` writes `settings` and returns 0. Each keyword fills the field of its
    name: an array or a Routine fills `<name>_at` with its address, and is kept alive here.
    """

    needs_estimate = True  # the twin skips the inflow estimate if nobody reads it
    alarms: tuple[str, ...] = ()  # sentences for the result
    remake: "Callable[[], Routine] | None" = None  # `attach` sets it
    borrowed = False  # someone else holds it, or its controller, so a copy must not share that
    _fitting, _panel_at = object(), 0  # the last observation, which is known to fit

    def __init__(
        self,
        plant: Plant,
        entry: Entry | None,
        dtype: np.dtype[Any],
        *,
        every_step: bool = False,
        **fields: Any,
    ) -> None:
        self.plant, self.every_step = plant, every_step
        self.settings = np.zeros(len(plant.pumps) + len(plant.valves))
        self.record = np.zeros(1, dtype)
        self.at = address(self.record)
        self._part_names = _part_names(plant)
        self.parts: list[Routine] = []
        self.tables: list[Rows] = [self.record]
        own = {"entry_at": entry.at if entry else 0, "every_step": every_step, "settings": self.settings}
        for name, value in (own | fields).items():
            if isinstance(value, Routine):
                self.parts.append(value)
                self.record[f"{name}_at"] = value.at
            elif isinstance(value, np.ndarray):
                assert value.flags.c_contiguous
                self.tables.append(value)
                self.record[f"{name}_at"] = address(value)
            else:
                self.record[name] = value

    def check_fits(self, plant: Plant, observation: Observation | None = None) -> None:
        """Compiled code finds each tank, pump and meter by its place, and trusts their numbers."""
        tables = (observation.gauges, observation.drives, observation.meters) if observation else ()
        counts_differ = any(
            len(rows) != len(names) for rows, names in zip(tables, self._part_names, strict=False)
        )
        if counts_differ or _part_names(plant) != self._part_names:
            raise InputError(
                f"That controller was attached to {self.plant.name}, but {plant.name} has other parts."
            )

    def family(self) -> Iterator["Routine"]:
        """Its parts, their parts, and last itself."""
        for part in self.parts:
            yield from part.family()
        yield self

    def poll(self, observation: Observation) -> None:
        """Do whatever has to happen in Python before the compiled part runs."""
        for part in self.parts:
            part.poll(observation)

    def decide(self, observation: Observation) -> list[float]:
        """The settings for this step. Call it on every step: each part keeps to its own interval.

        InputError for the observation of a plant with other parts, and RunError if the controller fails.
        """
        if observation is not self._fitting:
            if not isinstance(observation, Observation):
                raise InputError(f"decide takes an Observation, not {observation!r:.60}.")
            self.check_fits(observation.plant, observation)
            self._fitting, self._panel_at = observation, observation.at
        self.poll(observation)
        if _consult(self.at, self._panel_at):
            self.raise_fault()
        return self.settings.tolist()

    def raise_fault(self) -> None:
        """Explain the status that the entry returned."""
        for part in self.parts:
            if part.record["status"][0]:
                part.raise_fault()
        raise RunError(f"The controller stopped with status {self.record['status'][0]}.")

    def reason(self, observation: Observation) -> str:
        """Why it chose its present settings, in a sentence or two."""
        return ""

    def notes(self) -> dict[str, Any]:
        """Extra fields for the result."""
        return {key: value for part in self.parts for key, value in part.notes().items()}

    def notes_and_alarms(self) -> dict[str, Any]:
        alarms = dict.fromkeys(alarm for part in self.family() for alarm in part.alarms)
        return self.notes() | {"alarms": list(alarms)}

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A plain copy would hold the addresses of this one's records, so a new run takes on its state."""
        if self.remake is None:
            raise TypeError(f"a {type(self).__name__} that did not come from attach cannot be copied")
        return remade, (self.remake, self.snapshot())

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> "Routine":
        return remade(*self.__reduce__()[1])

    __copy__ = __deepcopy__

    def snapshot(self) -> Any:
        changing = [rows for rows in self.tables if rows.flags.writeable]
        return save_rows(changing), [part.snapshot() for part in self.parts]

    def restore(self, snapshot: Any) -> None:
        restore_rows([rows for rows in self.tables if rows.flags.writeable], snapshot[0])
        for part, saved in zip(self.parts, snapshot[1], strict=True):
            part.restore(saved)
