"""A compiled program, and its variables by name."""

import math
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.datatypes import Field, Kind, Type
from plc_programs.compiler.emitter import ENTRY
from plc_programs.compiler.native import address_of
from plc_programs.compiler.syntax import Node, SourceError, parse, rule
from plc_programs.compiler.translation import Translation
from plc_programs.errors import ProgramError

MAX_SOURCE_BYTES = 20_000_000
MAX_SEMICOLONS = 100_000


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


class Program:
    """A checked Structured Text file. It holds no state: a Machine runs it."""

    def __init__(self, source: str, name: str) -> None:
        self.source, self.name = source, name
        if len(source) > MAX_SOURCE_BYTES:
            raise ProgramError(f"{name}: larger than the limit of {MAX_SOURCE_BYTES // 10**6} MB.")
        if source.count(";") > MAX_SEMICOLONS:
            raise ProgramError(
                f"{name}: more than the limit of {MAX_SEMICOLONS:,} statements and declarations."
            )
        # Windows adds a byte-order mark and carriage returns, and word processors add hard spaces.
        text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
        try:
            translation = Translation(parse(text))
        except SourceError as error:
            raise ProgramError(f"{name}:{error.place}: {error}") from None
        except RecursionError:
            raise ProgramError(f"{name}: statements, expressions and calls are nested too deeply.") from None
        self._code = translation.module.code
        self._declarations = translation.declarations
        self._instances = [instance.record for instance in translation.instances.values()]
        self._found: dict[str, Variable] = {}
        self.interval_s = translation.interval_ns / dt.SECOND_NS
        self.initial_memory = bytes(translation.declarations.memory)
        self.faults = tuple(f"{name}:{fault}" for fault in translation.module.faults)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.source, self.name)

    @cached_property
    def scan_address(self) -> int:
        """The C function `int32 scan(uint8* memory, int64 now_ns)`, valid for the life of the process.

        It takes the memory of a Machine of this program, and returns 0 or a status for `raise_fault`.
        """
        return address_of(str(self._code), ENTRY)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The elementary variables that the programs declare, and then the globals."""
        declared = [
            (_within(instance, each), instance)
            for instance in self._instances
            for each in instance.type.fields.values()
            if each.section != "VAR_EXTERNAL"
        ]
        shared = [(each, None) for each in self._declarations.globals.values()]
        return tuple(
            _variable(*pair) for pair in [*declared, *shared] if pair[0].type.kind in Kind.ELEMENTARY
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
            if key in self._declarations.globals:
                found.append((self._declarations.globals[key], None))
            return found
        if rule(node) == "part":
            path, key = node.children[0], node.children[1].upper()
            inside = [
                (
                    replace(_within(whole, whole.type.fields[key]), name=f"{whole.name}.{node.children[1]}"),
                    owner,
                )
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


def compile_program(source: str, name: str = "program.st") -> Program:
    """Parse and check Structured Text. A mistake is a ProgramError that gives `name`, line and column."""
    return Program(source, name)


def load_program(path: str | os.PathLike[str]) -> Program:
    """Compile a .st file in any common encoding."""
    try:
        with Path(path).open("rb") as file:
            stored = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise ProgramError(f"{path}: {error.strerror}.") from None
    if len(stored) > MAX_SOURCE_BYTES:
        raise ProgramError(f"{path}: larger than the limit of {MAX_SOURCE_BYTES // 10**6} MB.")
    text = charset_normalizer.from_bytes(stored).best()
    if text is None:
        raise ProgramError(f"{path}: not a text file.")
    return compile_program(str(text), str(path))
