"""A compiled program, and its variables by name."""

import math
import os
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.datatypes import Field, Kind, Type
from plc_programs.compiler.emitter import ENTRY
from plc_programs.compiler.native import address_of
from plc_programs.compiler.syntax import Node, SourceError, parse, rule
from plc_programs.compiler.translation import Translation
from plc_programs.dialects import dialect_named, dialect_of
from plc_programs.errors import ProgramError
from plc_programs.readers.formats import read_source
from plc_programs.readers.source import MAX_SOURCE_BYTES, MAX_STATEMENTS, Source

MAX_PINS = 5_000


@dataclass(frozen=True)
class Variable:
    """One elementary value in a program's memory.

    BOOL is a uint8 of 0 or 1, an enumeration an int32, and TIME and dates are int64 nanoseconds.
    `program` and `instance` are None for a global.
    """

    name: str
    type_name: str
    dtype: np.dtype
    offset: int
    location: str | None
    program: str | None
    instance: str | None
    type: Type = field(repr=False, compare=False)


class Input(NamedTuple):
    """A variable that must be fed from outside, and the bytes of memory that it takes."""

    name: str
    location: str | None
    span: range


class Program:
    """A checked program. It holds no state: a Machine runs it.

    `source` is its Structured Text, and `dialect` is None if nothing tells which system it is for.
    """

    def __init__(self, source: Source, dialect: str | None = None) -> None:
        self._given = source, dialect
        self.source, self.name = source.text, source.name
        name = source.name
        if len(self.source) > MAX_SOURCE_BYTES:
            raise ProgramError(f"{name}: larger than the limit of {MAX_SOURCE_BYTES // 10**6} MB.")
        if self.source.count(";") > MAX_STATEMENTS:
            raise ProgramError(
                f"{name}: more than the limit of {MAX_STATEMENTS:,} statements and declarations."
            )
        # Windows adds a byte-order mark and carriage returns, and word processors add hard spaces.
        text = (
            self.source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
        )
        self.dialect = dialect_named(dialect, name) if dialect else dialect_of(text, name, source.editor)
        try:
            translation = Translation(parse(text), self.dialect)
        except SourceError as error:
            raise ProgramError(source.located(f"{error.place}: {error}")) from None
        except RecursionError:
            raise ProgramError(f"{name}: statements, expressions and calls are nested too deeply.") from None
        self._code, self._usage = translation.module.code, translation.usage
        self._declarations = translation.declarations
        self._scheduled = [instance.record for instance in translation.instances.values()]
        self._instances = list(dict.fromkeys([*self._scheduled, *self._declarations.programs.values()]))
        self._found: dict[str, Variable] = {}
        self.interval_s = translation.interval_ns / dt.SECOND_NS
        self.initial_memory = bytes(translation.declarations.memory)
        self.faults = tuple(map(source.located, translation.module.faults))

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._given

    @cached_property
    def scan_address(self) -> int:
        """The C function `int32 scan(uint8* memory, int64 now_ns)`, valid for the life of the process.

        It takes the memory of a Machine of this program, and returns 0 or a status for `raise_fault`.
        """
        return address_of(str(self._code), ENTRY)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The elementary variables that the programs declare, and then the globals."""
        return tuple(_variable(*pair) for pair in self._declared if pair[0].type.kind in Kind.ELEMENTARY)

    @cached_property
    def _declared(self) -> list[tuple[Field, Field | None]]:
        declared = [
            (_within(instance, each), instance)
            for instance in self._instances
            for each in instance.type.fields.values()
            if each.section != "VAR_EXTERNAL" and not (each.implicit or each.name.startswith("__"))
        ]
        return [*declared, *((each, None) for each in self._declarations.globals.values())]

    @cached_property
    def pins(self) -> tuple[Variable, ...]:
        """The elementary fields of structures, and the inputs and outputs of the program's own blocks."""
        found = (
            _variable(placed, owner)
            for whole, owner in self._declared
            for part, placed in _parts(whole, self._declarations.units)
            if part.type.kind in Kind.ELEMENTARY and not (part.implicit or part.name.startswith("__"))
        )
        return tuple(islice(found, MAX_PINS))

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """What the scan reads and never writes, of %I and of a scheduled program's VAR_INPUT without a value."""
        candidates = [(each, each) for each in self._declarations.undeclared.values() if each.area == "I"]
        for each in [*self._instances, *self._declarations.globals.values()]:
            candidates += [(each, each)] * (each.area == "I")
            candidates += _inputs_within(each, {})
        candidates += [
            (part, _part_of(instance, part))
            for instance in self._scheduled
            for part in instance.type.fields.values()
            if part.section == "VAR_INPUT" and not part.area and not any(part.type.initial)
        ]
        unfed = self._usage.read - self._usage.written
        found = {
            placed.offset: Input(
                placed.name, placed.location, range(placed.offset, placed.offset + placed.type.size)
            )
            for part, placed in candidates
            if part.identity in unfed
        }
        return tuple(found.values())

    @cached_property
    def never_set(self) -> tuple[Variable, ...]:
        """The plain variables that start at zero, and that the scan reads but never writes."""
        unset = self._usage.read - self._usage.written
        declared = [
            *((each, _within(of, each), of) for of in self._instances for each in of.type.fields.values()),
            *((each, each, None) for each in self._declarations.globals.values()),
        ]
        return tuple(
            _variable(placed, owner)
            for each, placed, owner in declared
            if each.identity in unset
            and each.section in ("VAR", "VAR_GLOBAL")
            and each.type.kind in Kind.SCALAR
            and not (each.area or each.constant or any(each.type.initial))
        )

    def variable(self, name_or_location: str) -> Variable:
        """Find "level", "instance0.level", "timer.Q", "table[3]" or "%IW0", in any case.

        A location at which nothing is declared gives its plain bits.
        """
        if name_or_location not in self._found:
            try:
                self._found[name_or_location] = self._find(
                    parse(name_or_location, "factor"), name_or_location
                )
            except SourceError as error:
                raise ProgramError(f"{self.name}: no variable {name_or_location!r}: {error}") from None
        return self._found[name_or_location]

    def _find(self, node: Node, text: str) -> Variable:
        if rule(node) == "LOCATION":
            cell = self._declarations.at_location(node)
            declared = (each for each in self.variables if each.location == cell.location)
            return next(declared, None) or _variable(cell, None)
        matches = list(
            {(each.offset, each.type): (each, owner) for each, owner in self._matches(node)}.values()
        )
        if not matches:
            raise ProgramError(f"{self.name} has no variable {text!r}.")
        if len(matches) > 1:
            choices = " or ".join(f"{owner.name}.{text}" for _, owner in matches if owner)
            raise ProgramError(f"{self.name}: {text!r} is declared more than once. Write {choices}.")
        found, owner = matches[0]
        if found.type.kind not in Kind.ELEMENTARY:
            raise ProgramError(f"{self.name}: {text!r} is a whole {found.type.name}. Name one value in it.")
        return _variable(found, owner)

    def _matches(self, node: Node) -> list[tuple[Field, Field | None]]:
        """Everything that a path could mean, each with the instance that holds it."""
        if rule(node) == "NAME":
            key = node.upper()
            found: list[tuple[Field, Field | None]] = []
            for instance in self._instances:
                if key in instance.type.fields:
                    found.append((_within(instance, instance.type.fields[key]), instance))
            if shared := self._declarations.global_named(node):
                found.append((shared, None))
            return found
        if rule(node) == "part":
            path, key = node.children[0], node.children[1].upper()
            if rule(path) == "NAME" and (listed := self._declarations.globals.get(f"{path.upper()}.{key}")):
                return [(listed, None)]
            inside = [
                (_part_of(whole, whole.type.fields[key]), owner)
                for whole, owner in self._matches(path)
                if key in whole.type.fields
            ]
            return inside + [
                (_within(instance, instance.type.fields[key]), instance)
                for instance in self._instances
                if rule(path) == "NAME"
                and path.upper() in (instance.name.upper(), instance.type.name.upper())
                and key in instance.type.fields
            ]
        if rule(node) == "element":
            indices = [self._declarations.constants({}).value(each, dt.LINT) for each in node.children[2:]]
            elements = [(_element(whole, indices), owner) for whole, owner in self._matches(node.children[0])]
            return [(element, owner) for element, owner in elements if element]
        return []


def _within(record: Field, part: Field) -> Field:
    return part if part.fixed else replace(part, offset=record.offset + part.offset, fixed=True)


def _part_of(record: Field, part: Field) -> Field:
    return replace(_within(record, part), name=f"{record.name}.{part.name}")


def _parts(record: Field, own_units: Container[str]) -> Iterator[tuple[Field, Field]]:
    """Each field in the depth of a variable: as it is declared, and with its full name and its place."""
    for part in record.type.fields.values() if record.type.name.upper() in own_units else ():
        if record.type.kind is Kind.STRUCT or part.area or part.section in ("VAR_INPUT", "VAR_OUTPUT"):
            yield part, _part_of(record, part)
        if part.type.fields:
            yield from _parts(_part_of(record, part), own_units)


def _has_inputs(of: Type, known: dict[Type, bool]) -> bool:
    if of not in known:
        parts = (of.element or of).fields.values()
        known[of] = any(part.area == "I" or _has_inputs(part.type, known) for part in parts)
    return known[of]


def _inputs_within(whole: Field, known: dict[Type, bool]) -> Iterator[tuple[Field, Field]]:
    """Each field at %I in the depth of a variable: as it is declared, and with its full name and its place."""
    if not _has_inputs(whole.type, known):
        return
    for indices in product(*whole.type.dimensions) if whole.type.element else ():
        if element := _element(whole, list(indices)):
            yield from _inputs_within(element, known)
    for part in whole.type.fields.values():
        if part.area == "I":
            yield part, _part_of(whole, part)
        else:
            yield from _inputs_within(_part_of(whole, part), known)


def _element(array: Field, indices: list[int]) -> Field | None:
    spans, element = array.type.dimensions, array.type.element
    if element is None or len(spans) != len(indices) or not all(map(range.__contains__, spans, indices)):
        return None
    position = sum(
        spans[axis].index(index) * math.prod(map(len, spans[axis + 1 :]))
        for axis, index in enumerate(indices)
    )
    return Field(f"{array.name}{indices}", element, array.offset + position * element.size, fixed=True)


def _variable(found: Field, owner: Field | None) -> Variable:
    program, instance = (owner.type.name, owner.name) if owner else (None, None)
    of = found.type
    return Variable(found.name, of.name, of.dtype, found.offset, found.location, program, instance, of)


def compile_program(source: str, name: str = "program.st", dialect: str | None = None) -> Program:
    """Parse and check Structured Text. A mistake is a ProgramError that gives `name`, line and column.

    For `dialect`, see `load_program`.
    """
    return Program(Source(source, name), dialect)


def load_program(path: str | os.PathLike[str], dialect: str | None = None) -> Program:
    """Compile a program as its editor keeps it.

    Args:
        path: A .st file, PLCopen XML, a TwinCAT .plcproj or .TcPOU file, or a project's folder.
        dialect: "openplc-v3", "openplc-v4", "codesys" or "twincat". By default the file tells.

    Raises:
        ProgramError: The file cannot be read or is wrong, or its meaning depends on a dialect that is unknown.
    """
    return Program(read_source(path), dialect)
