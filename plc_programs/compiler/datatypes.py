"""The data types, and which of them may stand for which."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property

import numpy as np

from plc_programs.compiler.syntax import Node, SourceError

STRING_LENGTH = 126
SECOND_NS = 10**9
DAY_NS = 86_400 * SECOND_NS

Constant = int | float | bytes


class Kind(Flag):
    BOOL = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    BITS = auto()
    REAL = auto()
    TIME = auto()
    DATE = auto()
    ENUM = auto()
    STRING = auto()
    ARRAY = auto()
    STRUCT = auto()
    FUNCTION = auto()
    FUNCTION_BLOCK = auto()
    PROGRAM = auto()

    WHOLE = SIGNED | UNSIGNED | BITS
    NUMBER = WHOLE | REAL
    LOGIC = BOOL | WHOLE
    CLOCK = TIME | DATE
    SCALAR = BOOL | NUMBER | CLOCK | ENUM
    ELEMENTARY = SCALAR | STRING
    ANY = ELEMENTARY | ARRAY | STRUCT


@dataclass(frozen=True)
class Type:
    """Types are equal by name. An alias keeps the name of what it stands for.

    A function, block or program is a type too: the record of its variables.
    """

    name: str
    kind: Kind = field(compare=False)
    initial: bytes = field(compare=False, repr=False)
    # A literal has no type of its own until its surroundings give it one.
    open: bool = field(default=False, compare=False)
    # In Codesys an enumeration and a whole number may stand for each other.
    numeric: bool = field(default=False, compare=False)
    members: Mapping[str, int] = field(default_factory=dict, compare=False)
    element: "Type | None" = field(default=None, compare=False)
    dimensions: tuple[range, ...] = field(default=(), compare=False)
    fields: Mapping[str, "Field"] = field(default_factory=dict, compare=False)

    @property
    def size(self) -> int:
        return len(self.initial)

    @cached_property
    def signed(self) -> bool:
        return self.kind in Kind.SIGNED | Kind.CLOCK | Kind.ENUM

    @cached_property
    def dtype(self) -> np.dtype:
        if self.kind is Kind.STRING:
            return np.dtype((np.void, self.size))
        return np.dtype(f"{'f' if self.kind is Kind.REAL else 'i' if self.signed else 'u'}{self.size}")

    @cached_property
    def values(self) -> range:
        """Every value that a type other than REAL can store."""
        count = 2 if self.kind is Kind.BOOL else 256**self.size
        return range(-count // 2, count // 2) if self.signed else range(count)

    def encode(self, value: Constant) -> bytes:
        if isinstance(value, bytes):
            return (bytes([len(value)]) + value).ljust(self.size, b"\0")
        with np.errstate(over="ignore"):
            return np.array(value, self.dtype).tobytes()

    def decode(self, stored: bytes) -> Constant:
        if self.kind is Kind.STRING:
            return stored[1 : 1 + stored[0]]
        return np.frombuffer(stored, self.dtype).item()


@dataclass(frozen=True)
class Field:
    """A declared variable. Its offset counts from its record, or from the start of memory if `fixed`."""

    name: str
    type: Type
    offset: int
    section: str = "VAR"
    fixed: bool = False
    constant: bool = False
    location: str | None = None
    # EN and ENO exist undeclared, and then take no place in a list of unnamed arguments.
    implicit: bool = False
    # "I", "Q" or "M" for a variable declared with AT, even at a place such as %I* that has no cell.
    area: str = ""
    # The line and column of its declaration, which tell it from a namesake in another record.
    declared_at: str = ""

    @property
    def identity(self) -> tuple[str, int]:
        """The same for every name of one cell, and for one field in every instance of its record."""
        return "" if self.fixed else f"{self.name}:{self.declared_at}", self.offset


def _family(kind: Kind, **sizes: int) -> list[Type]:
    return [Type(name, kind, bytes(size)) for name, size in sizes.items()]


(BOOL,) = _family(Kind.BOOL, BOOL=1)
SINT, INT, DINT, LINT = _family(Kind.SIGNED, SINT=1, INT=2, DINT=4, LINT=8)
USINT, UINT, UDINT, ULINT = _family(Kind.UNSIGNED, USINT=1, UINT=2, UDINT=4, ULINT=8)
BYTE, WORD, DWORD, LWORD = _family(Kind.BITS, BYTE=1, WORD=2, DWORD=4, LWORD=8)
REAL, LREAL = _family(Kind.REAL, REAL=4, LREAL=8)
(TIME,) = _family(Kind.TIME, TIME=8)
DATE, TOD, DT = _family(Kind.DATE, DATE=8, TOD=8, DT=8)
# A length byte, the characters, and a spare byte for a closing zero.
(STRING,) = _family(Kind.STRING, STRING=STRING_LENGTH + 2)

ELEMENTARY = {
    each.name: each
    for family in (
        (BOOL, SINT, INT, DINT, LINT, USINT, UINT, UDINT, ULINT, BYTE, WORD, DWORD, LWORD),
        (REAL, LREAL, TIME, DATE, TOD, DT, STRING),
    )
    for each in family
} | {"TIME_OF_DAY": TOD, "DATE_AND_TIME": DT, "WSTRING": STRING}

ANY_INT = Type("a whole number", Kind.SIGNED, bytes(8), open=True)
ANY_REAL = Type("a real number", Kind.REAL, bytes(8), open=True)
ANY_ENUM = Type("an enumerated value", Kind.ENUM, bytes(4), open=True)

# A line in a diagram. It has room for any scalar, and takes the type of the first value put on it.
WIRE = Type("a line that nothing feeds", Kind.STRUCT, bytes(8))


def fits(source: Type, target: Type) -> bool:
    """Whether `source` may be used as `target` with no conversion written. As in Codesys, signs may differ."""
    if _widens(source, target) or (source, target) == (LREAL, REAL):
        return True
    if source.numeric or target.numeric:
        return (target if source.numeric else source).kind in Kind.WHOLE
    return source.kind in Kind.WHOLE and target.kind in Kind.WHOLE and source.size <= target.size


def _widens(source: Type, target: Type) -> bool:
    if source == target:
        return True
    if source == ANY_INT:
        return target.kind in Kind.NUMBER | Kind.BOOL
    if source.open:
        return source.kind is target.kind
    if target.open:
        return False
    if target.kind is Kind.REAL:
        return source.kind in Kind.WHOLE or source == REAL
    if source.kind in Kind.WHOLE and target.kind in Kind.WHOLE:
        return source.values[0] in target.values and source.values[-1] in target.values
    return False


def require_fit(source: Type, target: Type, where: Node, value: Constant | None = None) -> None:
    if not fits(source, target):
        convertible = source.name in ELEMENTARY and target.name in ELEMENTARY
        remedy = f" Convert it with {source.name}_TO_{target.name}." if convertible else ""
        raise SourceError(where, f"expected {target.name}, not {source.name}.{remedy}")
    if isinstance(value, int) and target.kind in Kind.LOGIC | Kind.CLOCK and value not in target.values:
        raise SourceError(where, f"{value} does not fit {target.name}.")


def common_type(left: Type, right: Type, where: Node) -> Type:
    if _widens(right, left):
        return left
    if _widens(left, right):
        return right
    if fits(left, right) or fits(right, left):
        return ANY_INT
    if ANY_REAL in (left, right) and left.kind | right.kind in Kind.NUMBER:
        return REAL
    raise SourceError(where, f"cannot combine {left.name} with {right.name}. Convert one of them.")


def require_kind(given: Type, kinds: Kind, where: Node, purpose: str) -> None:
    if given.kind not in kinds:
        raise SourceError(where, f"{purpose} cannot take {given.name}.")
