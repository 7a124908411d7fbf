"""One running copy of a program."""

import ctypes
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from plc_programs.compiler.datatypes import STRING_LENGTH, Kind
from plc_programs.compiler.memory import BAD_INDEX_OFFSET, ZONE_OFFSET, Image, image_of
from plc_programs.compiler.program import Program
from plc_programs.errors import ProgramError, ScanError

_SCAN = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)


class Machine:
    """A program's whole state is `memory`. A copy is a snapshot, and `memory[:] = snapshot` restores it."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._memory = np.frombuffer(program.initial_memory, np.uint8).copy()
        self._address = self._memory.ctypes.data
        self.image: Image = image_of(self._memory)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs an address and views of its own.
        return Machine, (self.program,), self._memory

    def __setstate__(self, memory: np.ndarray) -> None:
        self._memory[:] = memory

    @property
    def memory(self) -> np.ndarray:
        return self._memory

    @cached_property
    def _scan(self) -> Any:
        return _SCAN(self.program.scan_address)

    def scan(self, now_ns: int) -> None:
        """Run each task that is due, once. Timers take `now_ns` as the present."""
        if status := self._scan(self._address, now_ns):
            self.raise_fault(status)

    def set_zone(self, ahead_s: int) -> None:
        """Put the local clock, %ML1024, this far ahead of the scan's. Timers do not notice."""
        np.frombuffer(self._memory.data, np.int64, 1, ZONE_OFFSET)[0] = ahead_s

    def raise_fault(self, status: int) -> NoReturn:
        """Raise the ScanError for a non-zero status that a compiled caller got from the scan."""
        index = np.frombuffer(self._memory.data, np.int64, 1, BAD_INDEX_OFFSET)[0]
        raise ScanError(self.program.faults[status - 1].replace("{index}", str(index)))

    def read(self, name: str) -> Any:
        """A variable's value as bool, int, float or str. TIME and dates are in nanoseconds."""
        variable = self.program.variable(name)
        value = variable.type.decode(self._memory.data[variable.offset :][: variable.type.size].tobytes())
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return bool(value) if variable.type.kind is Kind.BOOL else value

    def write(self, name: str, value: float | str) -> None:
        """Set a variable. A value that does not fit its type is refused, never wrapped."""
        variable = self.program.variable(name)
        of = variable.type
        stored: float | bytes
        if isinstance(value, str):
            stored = value.encode()
            fits = of.kind is Kind.STRING and len(stored) <= STRING_LENGTH
        elif of.kind in Kind.REAL | Kind.STRING:
            stored, fits = value, of.kind is Kind.REAL
        else:
            stored = value
            fits = float(value).is_integer() and int(value) in of.values
        if not fits:
            raise ProgramError(f"{self.program.name}: {value!r} does not fit {name}, which is {of.name}.")
        self._memory.data[variable.offset : variable.offset + of.size] = of.encode(stored)
