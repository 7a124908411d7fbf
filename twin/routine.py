"""A controller as the kernel holds it: a record, the settings that it last chose, and its parts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from twin.errors import RunError
from twin.kernel.compiled import Entry, Rows, address, compiled, layout
from twin.kernel.panel import consult
from twin.kernel.records import ROUTINE_FIELDS
from twin.model.plant import Plant
from twin.observation import Observation


def routine_layout(**fields: type) -> np.dtype[Any]:
    """The record of one kind of controller."""
    return layout(**ROUTINE_FIELDS, **fields)


@compiled
def _consult(routine_at: int, panel_at: int) -> int:
    return consult(routine_at, panel_at)


def save_rows(tables: Sequence[Rows]) -> list[Rows]:
    return [rows.copy() for rows in tables]


def restore_rows(tables: Sequence[Rows], saved: Sequence[Rows]) -> None:
    """Addresses belong to their owner, so they stay as they are."""
    for rows, old in zip(tables, saved, strict=True):
        for field in rows.dtype.names or [...]:
            if not str(field).endswith("_at"):
                rows[field] = old[field]


class Routine:
    """One run of a controller on one plant.

    `entry(routine_at, panel_at)` writes `settings` and returns 0. Each keyword fills the field of its
    name: an array or a Routine fills `<name>_at` with its address, and is kept alive here.
    """

    needs_estimate = True  # the twin skips the inflow estimate if nobody reads it
    remake: "Callable[[], Routine] | None" = None  # `attach` sets it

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
        """Call it on every step: each part keeps to its own interval."""
        self.poll(observation)
        if _consult(self.at, observation.at):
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

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Routine":
        """A plain copy would hold the addresses of this one's records."""
        if self.remake is None:
            raise TypeError("only a routine from attach can be copied")
        copied = self.remake()
        copied.restore(self.snapshot())
        return copied

    def snapshot(self) -> Any:
        changing = [rows for rows in self.tables if rows.flags.writeable]
        return save_rows(changing), [part.snapshot() for part in self.parts]

    def restore(self, snapshot: Any) -> None:
        restore_rows([rows for rows in self.tables if rows.flags.writeable], snapshot[0])
        for part, saved in zip(self.parts, snapshot[1], strict=True):
            part.restore(saved)
