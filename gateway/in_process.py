"""A compiled program as a controller inside the twin's kernel, with one scan a step.

The wiring between the observation and the program's variables is compiled too, as straight-line code: it does
what a link does with the same tag map, at the cost of a few instructions a tag.
"""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from gateway.links.link import reading
from gateway.locations import check_inputs, check_use, mentions, place_of, unset_remarks
from gateway.lockstep import SEQUENCE
from gateway.signals import LAYOUT, SIGNALS, Signals, bad_setting, dead_raw, setting_bounds
from plc_programs.compiler import Machine, Program
from plc_programs.compiler.datatypes import Kind
from plc_programs.compiler.native import address_of
from plc_programs.errors import ProgramError
from plc_programs.tags import TYPES, DataType, Tag, TagMap
from twin.errors import RunError
from twin.model.plant import Plant
from twin.observation import DRIVE, GAUGE, METER, PANEL, Observation
from twin.routine import Routine, routine_layout
from twin.seams import StationLogic

PROGRAM = routine_layout(memory_at=int, scan_at=int, sequence=int, now_ms=int, bad_value=float)
_TABLES = {"gauges": GAUGE, "drives": DRIVE, "meters": METER}
_CLOCK_REGISTERS = r"%ML102[47]\b"  # where OpenPLC shows the time of day

_BIT, _BYTE, _LONG, _DOUBLE = ir.IntType(1), ir.IntType(8), ir.IntType(64), ir.DoubleType()
_ROUNDER = 1.5 * 2**52  # Adding it and taking it away rounds half to even.


class Cell(NamedTuple):
    """A tag's place in a program's memory."""

    name: str
    tag: Tag
    offset: int
    kind: DataType

    @property
    def stored(self) -> Any:
        if self.kind.whole:
            return ir.IntType(max(self.kind.bits, 8))
        return ir.FloatType() if self.kind.bits == 32 else _DOUBLE


def _cell(program: Program, name: str, tag: Tag) -> Cell:
    variable = program.variable(place_of(name, tag))
    dtype, bits = variable.dtype, 8 * variable.dtype.itemsize
    if variable.type.kind is Kind.BOOL:
        return Cell(name, tag.model_copy(update={"bit": None}), variable.offset, TYPES["bit"])
    if dtype.kind not in "iuf" or (tag.bit is not None and (dtype.kind == "f" or tag.bit >= bits)):
        raise ProgramError(f"Tag {name}: {variable.name} is a {variable.type_name}, which cannot hold it.")
    if dtype.kind == "f":
        kind = TYPES[f"float{bits}"]
    else:
        kind = DataType(bits, dtype.char, variable.type.values[0], variable.type.values[-1])
    if not tag.variable and tag.data_type and tag.data_type.bits == bits:
        if tag.data_type.whole != kind.whole and variable.name != variable.location:
            raise ProgramError(f"Tag {name} is a {tag.type}, but {variable.name} is a {variable.type_name}.")
        kind = tag.data_type if tag.type else kind
    return Cell(name, tag, variable.offset, kind)


class _Number:
    """A value in the code being written, with the operators that SIGNALS uses."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _with(self, operation: Any, operand: int) -> "_Number":
        return _Number(self.builder, operation(self.value, _LONG(operand)))

    def __pos__(self) -> "_Number":
        return self

    def __add__(self, other: int) -> "_Number":
        return self._with(self.builder.add, other)

    def __mul__(self, other: int) -> "_Number":
        return self._with(self.builder.mul, other)

    def __floordiv__(self, other: int) -> "_Number":
        return self._with(self.builder.udiv, other)

    def __mod__(self, other: int) -> "_Number":
        # Times before 1970 are negative, but never by this much.
        return (self + 2**50 // other * other)._with(self.builder.urem, other)

    def __truediv__(self, other: int) -> "_Number":
        return _Number(self.builder, self.builder.fdiv(self.real, _DOUBLE(other)))

    def __gt__(self, other: int) -> "_Number":
        return self._compared(">", other)

    def __eq__(self, other: Any) -> Any:
        return self._compared("==", other)

    def _compared(self, sign: str, other: int) -> "_Number":
        compare = self.builder.fcmp_ordered if self.value.type == _DOUBLE else self.builder.icmp_signed
        return _Number(self.builder, compare(sign, self.value, self.value.type(other)))

    @property
    def real(self) -> Any:
        return self.value if self.value.type == _DOUBLE else self.builder.sitofp(self.value, _DOUBLE)


@dataclass(frozen=True)
class _Row:
    """A record at an address, in the code being written."""

    builder: Any
    at: Any
    dtype: np.dtype[Any]
    index: int = 0

    def pointer(self, offset: int, stored: Any) -> Any:
        return self.builder.inttoptr(self.builder.add(self.at, _LONG(offset)), stored.as_pointer())

    def place(self, field: str) -> Any:
        assert self.dtype.fields
        of, offset = self.dtype.fields[field][:2]
        stored = {"b": _BYTE, "i": _LONG, "f": _DOUBLE}[of.kind]
        return self.pointer(self.index * self.dtype.itemsize + offset, stored)

    def __getitem__(self, field: str) -> _Number:
        value = self.builder.load(self.place(field))
        return _Number(self.builder, self.builder.trunc(value, _BIT) if value.type == _BYTE else value)


class _Wiring:
    """Writes `int64 step(routine_at, panel_at)`. It returns 0, a scan's fault, or -1 less the index of a cell."""

    def __init__(self, signals: Signals, program: Program) -> None:
        self.cells: list[Cell] = []
        self._signals, self._program, self._mentions = signals, program, mentions(program)
        self.code = ir.Module()
        function = ir.Function(self.code, ir.FunctionType(_LONG, [_LONG, _LONG]), "step")
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self._own, self._panel = (
            _Row(builder, function.args[0], PROGRAM),
            _Row(builder, function.args[1], PANEL),
        )
        self._memory = _Row(builder, self._own["memory_at"].value, PROGRAM)
        self._write_inputs()
        self._scan()
        self._read_outputs()
        builder.ret(_LONG(0))

    def _bound(self, name: str) -> Cell:
        self.cells.append(_cell(self._program, name, self._signals.tags[name]))
        return self.cells[-1]

    def _unused(self, name: str) -> bool:
        """Whether the program declares the tag's location, and never mentions it or its variable again."""
        tag = self._signals.tags[name]
        if tag.variable or not tag.location:
            return False
        variable = self._program.variable(str(tag.location))
        return variable.name != variable.location and all(
            self._mentions[word.upper()] == 1 for word in (variable.name, str(tag.location))
        )

    def _write_inputs(self) -> None:
        starts = {table: self._panel[f"{table}_at"].value for table in _TABLES}
        raws = []  # All are read before any is stored, so that the bits of one word take one store.
        for word in self._signals.measured():
            table, field, to_si, _, _ = SIGNALS[word]
            for index, name in self._signals.found[word].items():
                if self._unused(name):
                    continue
                row = (
                    _Row(self.builder, starts[table], _TABLES[table], index)
                    if table in starts
                    else self._panel
                )
                cell, number = self._bound(name), to_si(row[field])
                raws.append((cell, self._raw(cell, number)))
        for name, value in self._signals.tags.held.items():
            cell = self._bound(name)
            raws.append((cell, self._raw(cell, _Number(self.builder, _DOUBLE(value)))))
        for cell, raw in raws:
            self._store(cell, raw)
        if SEQUENCE in self._signals.tags:
            cell = self._bound(SEQUENCE)
            sequence = (self._own["sequence"] + 1).value
            wraps = self.builder.icmp_signed(">", sequence, _LONG(int(min(cell.kind.high, 65_535))))
            self.builder.store(
                sequence := self.builder.select(wraps, _LONG(1), sequence), self._own.place("sequence")
            )
            self._store(cell, sequence)

    def _raw(self, cell: Cell, number: _Number) -> Any:
        """As `Tag.encode`: a 64-bit integer for a whole type, and otherwise a double."""
        builder, (gain, bias, divisor) = self.builder, cell.tag.scaling
        kind = TYPES["bit"] if cell.tag.bit is not None else cell.kind
        if number.value.type == _BIT:
            value = builder.uitofp(number.value, _DOUBLE)
            off, on = (cell.tag.scaling.to_raw(state) for state in (0, 1))
            if kind.whole and all(raw % 1 == 0 and kind.low <= raw <= kind.high for raw in (off, on)):
                return builder.select(number.value, _LONG(int(on)), _LONG(int(off)))
        else:
            value = number.real
        raw = builder.fdiv(builder.fsub(builder.fmul(value, _DOUBLE(divisor)), _DOUBLE(bias)), _DOUBLE(gain))
        if cell.name in self._signals.found["level"].values():
            raw = builder.select(
                builder.fcmp_ordered("ord", value, value), raw, _DOUBLE(dead_raw(cell.tag, kind))
            )
        if kind.whole:
            raw = builder.fsub(builder.fadd(raw, _DOUBLE(_ROUNDER)), _DOUBLE(_ROUNDER))
        self._require(raw, max(kind.low, -(2.0**51)), min(kind.high, 2.0**51), value)
        return builder.fptosi(raw, _LONG) if kind.whole else raw

    def _store(self, cell: Cell, raw: Any) -> None:
        builder, place = self.builder, self._memory.pointer(cell.offset, cell.stored)
        raw = (builder.trunc if cell.kind.whole else builder.fptrunc)(raw, cell.stored)
        if (bit := cell.tag.bit) is not None:
            others = builder.and_(builder.load(place), builder.not_(cell.stored(1 << bit)))
            raw = builder.or_(others, builder.shl(raw, cell.stored(bit)))
        builder.store(raw, place)

    def _require(self, number: Any, low: float, high: float, shown: Any) -> None:
        """Stop for the latest cell unless the number is in range."""
        builder = self.builder
        outside = [
            builder.fcmp_unordered(sign, number, _DOUBLE(edge)) for sign, edge in (("<", low), (">", high))
        ]
        with builder.if_then(builder.or_(*outside), likely=False):
            builder.store(shown, self._own.place("bad_value"))
            builder.ret(_LONG(-len(self.cells)))

    def _scan(self) -> None:
        """Timers count the twin's elapsed time, unless the program reads the clock, which must then be right."""
        builder, own, panel = self.builder, self._own, self._panel
        if re.search(_CLOCK_REGISTERS, self._program.source, re.IGNORECASE):
            local_ms, last_ms = panel["local_ms"].value, own["now_ms"].value
            now_ms = builder.select(builder.icmp_signed(">", local_ms, last_ms), local_ms, last_ms)
            builder.store(now_ms, own.place("now_ms"))
        else:
            now_ms = panel["running_ms"].value
        signature = ir.FunctionType(ir.IntType(32), [_LONG, _LONG])
        scan = builder.inttoptr(own["scan_at"].value, signature.as_pointer())
        status = builder.call(scan, [self._memory.at, builder.mul(now_ms, _LONG(1_000_000))])
        with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
            builder.ret(builder.sext(status, _LONG))

    def _read_outputs(self) -> None:
        found, settings = self._signals.found, _Row(self.builder, self._own["settings_at"].value, PROGRAM)
        for row in sorted({*found["setting"], *found["run"]}):
            factors = [
                self._setting(self._bound(found[word][row]))
                for word in ("setting", "run")
                if row in found[word]
            ]
            setting = self.builder.fmul(*factors) if len(factors) > 1 else factors[0]
            self.builder.store(setting, settings.pointer(8 * row, _DOUBLE))

    def _setting(self, cell: Cell) -> Any:
        builder, (gain, bias, divisor) = self.builder, cell.tag.scaling
        raw = builder.load(self._memory.pointer(cell.offset, cell.stored))
        if cell.tag.bit is not None:
            raw = builder.and_(builder.lshr(raw, cell.stored(cell.tag.bit)), cell.stored(1))
        widen = builder.fpext if not cell.kind.whole else builder.sitofp if cell.kind.low else builder.uitofp
        scaled = builder.fadd(builder.fmul(widen(raw, _DOUBLE), _DOUBLE(gain)), _DOUBLE(bias))
        self._require(value := builder.fdiv(scaled, _DOUBLE(divisor)), *setting_bounds(cell.tag), value)
        return value


@dataclass(frozen=True)
class ProgramController(StationLogic):
    program: Program
    tags: TagMap

    @property
    def name(self) -> str:
        return self.program.name

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        return ProgramRoutine(plant, self.program, Signals(plant, self.tags))


class ProgramRoutine(Routine):
    needs_estimate = False

    def __init__(self, plant: Plant, program: Program, signals: Signals) -> None:
        signals.require_outputs()
        check_use(program, signals)
        self.machine, self._signals = Machine(program), signals
        if LAYOUT in signals.tags:
            cell, trial = _cell(program, LAYOUT, signals.tags[LAYOUT]), Machine(program)
            trial.scan(0)
            shown = int.from_bytes(
                trial.memory[cell.offset :][: math.ceil(cell.kind.bits / 8)].tobytes(), "little"
            )
            signals.check_layout(reading(cell.tag, shown), program.name)
        check_inputs(program, signals)
        wiring = _Wiring(signals, program)
        self._cells = wiring.cells
        super().__init__(
            plant,
            None,
            PROGRAM,
            every_step=True,
            entry_at=address_of(str(wiring.code), "step"),
            memory=self.machine.memory,
            scan_at=program.scan_address,
        )

    def raise_fault(self) -> None:
        status, value = int(self.record["status"][0]), float(self.record["bad_value"][0])
        if status > 0:
            self.machine.raise_fault(status)
        name = self._cells[-1 - status].name
        if name in self._signals.names("setting", "run"):
            raise RunError(bad_setting(name, value))
        raise ProgramError(f"Tag {name}: {value:g} does not fit its variable. Change its type or scale.")

    def reason(self, observation: Observation) -> str:
        return f"The program {self.machine.program.name} decided."

    def notes(self) -> dict[str, Any]:
        remarks = [*self._signals.remarks().values(), *unset_remarks(self.machine.program, self._signals)]
        return {"remark": " ".join(remarks)} if remarks else {}
