"""Writes the LLVM code of one unit: reads, writes, calls and the checks that stop a scan.

Every unit is `int32 unit(memory, record, now_ns)`. It returns 0, or the number of the check that failed.
No text of the user's reaches the code: names become offsets, and strings become data in memory.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from llvmlite import ir

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import POINTER, Raw, Value, cast, machine_type, number
from plc_programs.compiler.datatypes import Field, Kind, Type
from plc_programs.compiler.declarations import Declarations
from plc_programs.compiler.memory import append
from plc_programs.compiler.syntax import Node, SourceError, place_of

ENTRY = "scan"
# One step is a statement, or the copying of 64 bytes.
MAX_SCAN_STEPS = 100_000_000
BYTES_PER_STEP = 64
RUNAWAY = f"runaway loop: the scan took more than {MAX_SCAN_STEPS:,} steps."


@dataclass(frozen=True)
class Term:
    """A checked expression whose code is not yet written, since a literal takes its type from its use."""

    node: Node
    type: Type
    write: Callable[[Type], Value]
    literal: dt.Constant | None = None

    def value(self, wanted: Type | None = None) -> Value:
        return self.write(settled(self.type, wanted))


def settled(given: Type, wanted: Type | None) -> Type:
    if not given.open:
        return given
    if wanted and not wanted.open and wanted.kind in (Kind.LOGIC if given == dt.ANY_INT else given.kind):
        return wanted
    return {dt.ANY_INT: dt.LINT, dt.ANY_REAL: dt.LREAL}.get(given, given)


@dataclass(frozen=True)
class Place:
    """Where a variable is, or one bit of it."""

    node: Node
    type: Type
    address: Callable[[], Raw]
    constant: bool = False
    bit: int | None = None
    # The identities of the variables on the way to it.
    path: tuple[tuple[str, int], ...] = ()

    @property
    def value_type(self) -> Type:
        return self.type if self.bit is None else dt.BOOL


@dataclass
class Usage:
    """The identities of the variables that some code reads and writes, with all that it calls."""

    read: set[tuple[str, int]] = field(default_factory=set)
    written: set[tuple[str, int]] = field(default_factory=set)


@dataclass(frozen=True)
class Routine:
    function: Raw
    steps: int
    can_stop: bool
    # A function has one record, at a fixed place: with no recursion, no call can overlap another.
    frame: int
    # The editor adds helper blocks written in C to a project. They are refused only if a program runs them.
    c_code: Node | None
    usage: Usage


@dataclass
class Module:
    """What all the units of one program share."""

    declarations: Declarations
    routine: Callable[[Type, Node], Routine]
    code: Raw = field(default_factory=lambda: ir.Module(context=ir.Context()))
    faults: list[str] = field(default_factory=list)
    data: dict[bytes, int] = field(default_factory=dict)
    has_loops: bool = False

    def is_library(self, unit: Type) -> bool:
        return unit.name.upper() not in self.declarations.units


class Emitter:
    def __init__(self, module: Module, unit: Type | None, frame: int = 0) -> None:
        """Without a unit this is the scan itself, which is called from outside and takes no record.

        A method runs on its owner's record, and keeps its own variables at `frame`.
        """
        self.module, self.owner = module, unit
        self.scope = dict(unit.fields) if unit else {}
        if unit and "." in unit.name:
            self.owner = module.declarations.type_named(unit.name.partition(".")[0])
            self.scope = dict(self.owner.fields) | {
                key: each if each.fixed else replace(each, offset=frame + each.offset, fixed=True)
                for key, each in unit.fields.items()
            }
        self.usage = Usage()
        self.in_library = unit is not None and module.is_library(unit)
        self.declarations = module.declarations
        parameters = [POINTER] * (2 if unit else 1) + [machine_type(dt.TIME)]
        signature = ir.FunctionType(machine_type(dt.DINT), parameters)
        self.function = ir.Function(
            module.code, signature, module.code.get_unique_name("unit") if unit else ENTRY
        )
        self.function.linkage = "internal" if unit else ""
        self.memory, self.record = self.function.args[0], self.function.args[-2]
        self.now = Value(self.function.args[-1], dt.TIME)
        self.builder: Any = ir.IRBuilder(self.function.append_basic_block())
        self.steps = 0
        self.can_stop = False
        self.c_code: Node | None = None

    def spend(self, steps: int, where: Node) -> None:
        self.steps += steps
        if self.steps > MAX_SCAN_STEPS:
            raise SourceError(where, f"one scan would take more than the limit of {MAX_SCAN_STEPS:,} steps.")

    def shifted(self, address: Raw, offset: Raw) -> Raw:
        if isinstance(offset, int):
            offset = number(offset, dt.LINT).raw
        return self.builder.gep(address, [offset], inbounds=True, source_etype=ir.IntType(8))

    def fixed_place(self, offset: int, of: Type, where: Node) -> Place:
        return Place(where, of, lambda: self.shifted(self.memory, offset))

    def place(self, variable: Field, record: Callable[[], Raw], where: Node, constant: bool = False) -> Place:
        def address() -> Raw:
            return self.shifted(self.memory if variable.fixed else record(), variable.offset)

        return Place(where, variable.type, address, constant or variable.constant, path=(variable.identity,))

    def scratch(self, of: Type, where: Node, initial: bytes | None = None) -> Place:
        return self.fixed_place(append(self.declarations.memory, initial or of.initial, where), of, where)

    def constant(self, of: Type, stored: bytes, where: Node) -> Value:
        if of.kind in Kind.SCALAR:
            return number(of.decode(stored), of)
        if stored not in self.module.data:
            self.module.data[stored] = append(self.declarations.memory, stored, where)
        return Value(self.shifted(self.memory, self.module.data[stored]), of)

    def load(self, place: Place) -> Value:
        if place.type.kind not in Kind.SCALAR:
            return Value(place.address(), place.type)
        held = dt.BYTE if place.type.kind is Kind.BOOL else place.type
        raw = self.builder.load(place.address(), typ=machine_type(held), align=1)
        if place.bit is not None:
            raw = self.builder.and_(raw, raw.type(1 << place.bit))
        return cast(self.builder, Value(raw, held), place.value_type)

    def store(self, place: Place, value: Value) -> None:
        builder, address = self.builder, place.address()
        if place.type.kind not in Kind.SCALAR:
            self.spend(place.type.size // BYTES_PER_STEP, place.node)
            size = number(place.type.size, dt.LINT).raw
            move = builder.module.declare_intrinsic(
                "llvm.memmove.p0.p0.i64",
                fnty=ir.FunctionType(ir.VoidType(), [POINTER, POINTER, size.type, ir.IntType(1)]),
            )
            builder.call(move, [address, value.raw, size, number(0, dt.BOOL).raw])
            return
        value = cast(builder, value, place.value_type)
        if place.bit is not None:
            word = builder.load(address, typ=machine_type(place.type), align=1)
            mask = word.type(1 << place.bit)
            raw = builder.select(value.raw, builder.or_(word, mask), builder.and_(word, builder.not_(mask)))
        else:
            raw = cast(builder, value, dt.BYTE).raw if place.type.kind is Kind.BOOL else value.raw
        builder.store(raw, address, align=1)

    def coerce(self, term: Term, target: Type) -> Value:
        dt.require_fit(term.type, target, term.node, term.literal)
        return cast(self.builder, term.value(target), target)

    def assign(self, place: Place, term: Term) -> None:
        if place.constant:
            raise SourceError(place.node, "a constant cannot be changed.")
        self.usage.written.update(place.path[-1:])
        if place.type == dt.WIRE:
            self._feed_wire(place.node, term)
        else:
            self.store(place, self.coerce(term, place.value_type))

    def _feed_wire(self, name: Node, term: Term) -> None:
        dt.require_kind(term.type, Kind.ANY, term.node, "a line")
        wire = replace(self.scope[name.upper()], type=term.type)
        if term.type.kind not in Kind.SCALAR:
            wire = replace(wire, offset=append(self.declarations.memory, term.type.initial, name), fixed=True)
        self.scope[name.upper()] = wire
        self.store(self.place(wire, lambda: self.record, name), term.value())

    def reading(self, place: Place) -> Term:
        self.usage.read.update(place.path)
        return Term(place.node, place.value_type, lambda _: self.load(place))

    def fault(self, where: Node, message: str) -> None:
        """Stop the scan here."""
        self.can_stop = True
        self.module.faults.append(f"{place_of(where)}: {message}")
        self.builder.ret(number(len(self.module.faults), dt.DINT).raw)

    def run(self, unit: Type, record: Raw, where: Node) -> None:
        routine = self.module.routine(unit, where)
        self.spend(routine.steps, where)
        self.c_code = self.c_code or routine.c_code
        self.usage.read |= routine.usage.read
        self.usage.written |= routine.usage.written
        status = self.builder.call(routine.function, [self.memory, record, self.now.raw])
        if not routine.can_stop:
            return
        self.can_stop = True
        with self.builder.if_then(cast(self.builder, Value(status, dt.DINT), dt.BOOL).raw, likely=False):
            if self.module.is_library(unit):
                # The steps ran out in there, but the line to report is the caller's.
                self.fault(where, RUNAWAY)
            else:
                self.builder.ret(status)

    def call_function(
        self, unit: Type, inputs: Mapping[str, Value], where: Node, owner: Place | None = None
    ) -> dict[str, Place]:
        """Run a function, or a method of `owner`, afresh, and give the places of its variables."""
        frame = self.fixed_place(self.module.routine(unit, where).frame, unit, where)
        places = {name: self.place(each, frame.address, where) for name, each in unit.fields.items()}
        for name, each in unit.fields.items():
            if name in inputs:
                self.store(places[name], inputs[name])
            elif not (each.fixed or each.constant):
                self.store(places[name], self.constant(each.type, each.type.initial, where))
        self.run(unit, (owner or frame).address(), where)
        return places

    def kept(self, place: Place) -> Value:
        """A value that the next call of the same function leaves alone."""
        if place.type.kind in Kind.SCALAR:
            return self.load(place)
        copy = self.scratch(place.type, place.node)
        self.store(copy, self.load(place))
        return self.load(copy)

    def helper(self, name: str, where: Node, *arguments: Value) -> Value:
        """Call a function of helpers.st."""
        unit = self.declarations.type_named(where.update(value=name))
        names = [key for key, each in unit.fields.items() if each.section == "VAR_INPUT"]
        return self.kept(self.call_function(unit, dict(zip(names, arguments, strict=False)), where)[name])
