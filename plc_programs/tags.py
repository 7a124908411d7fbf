"""The tag map: where each named value lies in a PLC or a log, and what its number means.

One map serves Modbus (`Tag.point`), OPC UA (`TagMap.node`), a program in process (`Tag.variable`, else
`Tag.location`) and a log (`Tag.column`). Names are free text here; the workflows give them meaning.

    tags = TagMap(tags={"well.level": Tag(at="%MW0", scale=0.001, unit="m")})
    tags["well.level"].decode(12345)  # 12.345
    load_tags("station.toml"), dump_tags(tags)
"""

import math
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from plc_programs.dialects import Dialect
from plc_programs.errors import ProgramError
from plc_programs.locations import (
    AREAS,
    BIT_TABLES,
    TABLE_SIZE,
    Location,
    Table,
    parse_location,
    parse_reference,
)
from plc_programs.scaling import UNITS, Scaling, scaling

MAX_TAGS = 20_000
MAX_FILE_BYTES = 10_000_000
NAMESPACE = "urn:pumptwin"  # of every node that our own OPC UA servers expose

TypeName = Literal["bit", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
ByteOrder = Literal["ABCD", "CDAB", "BADC", "DCBA"]  # A is the most significant byte

_NODE = re.compile(r"(?:ns=(\d{1,5});|nsu=([^;]+);)?(i=\d{1,10}|[sgb]=.+)", re.ASCII)


class DataType(NamedTuple):
    bits: int
    code: str  # of the struct module
    low: float
    high: float

    @property
    def whole(self) -> bool:
        return self.code not in "fd"


TYPES: dict[str, DataType] = {
    "bit": DataType(1, "?", 0, 1),
    "int16": DataType(16, "h", -(2**15), 2**15 - 1),
    "uint16": DataType(16, "H", 0, 2**16 - 1),
    "int32": DataType(32, "i", -(2**31), 2**31 - 1),
    "uint32": DataType(32, "I", 0, 2**32 - 1),
    "int64": DataType(64, "q", -(2**63), 2**63 - 1),
    "uint64": DataType(64, "Q", 0, 2**64 - 1),
    "float32": DataType(32, "f", -3.4028234663852886e38, 3.4028234663852886e38),
    "float64": DataType(64, "d", -sys.float_info.max, sys.float_info.max),
}


class Point(NamedTuple):
    """A tag's place in Modbus: `span` registers or bits from the zero-based `address`."""

    table: Table
    address: int
    span: int


class Node(NamedTuple):
    """A tag's place in OPC UA: a namespace by URI or index, and an identifier such as `s=Level`."""

    namespace: str | int
    identifier: str

    def __str__(self) -> str:
        return f"{'nsu' if isinstance(self.namespace, str) else 'ns'}={self.namespace};{self.identifier}"


def _remedy(word: str, known: list[str]) -> str:
    close = get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(filter(None, known[:30]))}."


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and (unknown := given.keys() - cls.model_fields.keys()):
            raise ValueError(f"unknown key {min(unknown)}. {_remedy(min(unknown), list(cls.model_fields))}")
        return given


class Tag(_Record):
    """One value. In `unit` it is `raw * scale + offset`, and `valid` bounds it in that unit."""

    at: str | None = None  # an IEC location, or a reference such as 40001
    table: Table | None = None
    address: int | None = Field(None, ge=0, lt=TABLE_SIZE, strict=True)
    node: str | None = None
    variable: str | None = Field(None, min_length=1)
    column: str | None = Field(None, min_length=1)  # a header or a historian's tag
    type: TypeName | None = None
    bit: int | None = Field(None, ge=0, le=15, strict=True)  # within a register; 0 is the least significant
    order: ByteOrder = "ABCD"
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    valid: tuple[float, float] | None = None
    value: float | None = None  # a constant, in `unit`, that the twin feeds in place of any signal
    description: str = ""

    @cached_property
    def location(self) -> Location | None:
        return parse_location(self.at) if self.at and self.at.startswith("%") else None

    @cached_property
    def _start(self) -> tuple[Table, int] | None:
        if self.at is not None:
            return self.location.point if self.location else parse_reference(self.at)
        return None if self.table is None or self.address is None else (self.table, self.address)

    @cached_property
    def data_type(self) -> DataType | None:
        """None where the node or variable has the last word on the type."""
        if self.bit is not None:
            return TYPES["bit"]
        if self.type is None and self._start:
            return TYPES["bit" if self._start[0] in BIT_TABLES else "uint16"]
        return TYPES[self.type] if self.type else None

    @cached_property
    def point(self) -> Point | None:
        if self._start is None or self.data_type is None:
            return None
        return Point(*self._start, max(self.data_type.bits // 16, 1))

    @cached_property
    def scaling(self) -> Scaling:
        return scaling(self.scale, self.offset, self.unit)

    @property
    def si_unit(self) -> str:
        return UNITS[self.unit][0]

    @cached_property
    def valid_si(self) -> tuple[float, float]:
        """The bounds of a good value, which are finite, so that NaN and infinity fall outside."""
        if self.valid is None:
            return -sys.float_info.max, sys.float_info.max
        low, high = (scaling(bound, 0.0, self.unit).to_si(1) for bound in self.valid)
        return low, high

    def decode(self, raw: float) -> float:
        """The SI value of a raw number."""
        return self.scaling.to_si(raw)

    def encode(self, value: float) -> float:
        """The raw number for an SI value, or ValueError if it does not fit the type.

        `valid` does not bind here: a value outside it is how a dead sensor is shown to a PLC.
        """
        kind = self.data_type or TYPES["float64"]
        raw, whole = self.scaling.to_raw(value), kind.whole
        if whole and kind.bits > 1 and math.isfinite(raw):
            raw = round(raw)
        if not kind.low <= raw <= kind.high or (kind.bits == 1 and raw % 1):
            low, high = sorted((self.decode(kind.low), self.decode(kind.high)))
            holds = "0 or 1" if kind.bits == 1 else f"{low:g} to {high:g} {self.si_unit}".strip()
            raise ValueError(f"{value:g} does not fit the tag, which holds {holds}")
        return int(raw) if whole else raw

    @field_validator("at", mode="before")
    @classmethod
    def _accept_bare_reference(cls, at: Any) -> Any:
        return str(at) if isinstance(at, int) else at

    @field_validator("unit")
    @classmethod
    def _check_unit(cls, unit: str) -> str:
        unit = re.sub(r"^L(?=/|$)", "l", unit.replace("³", "3"))
        if unit not in UNITS:
            raise ValueError(f"unknown unit {unit:.40}. {_remedy(unit, list(UNITS))}")
        return unit

    @field_validator("node")
    @classmethod
    def _check_node(cls, node: str | None) -> str | None:
        if node is not None and not _NODE.fullmatch(node):
            raise ValueError(f"{node:.60} is no node id. Write s=Level, ns=2;i=1001 or nsu=urn:plc;s=Level.")
        return node

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if (self.table is None) != (self.address is None):
            raise ValueError("table and address go together. Give both.")
        if self.at is not None and self.table:
            raise ValueError("give either at, or table and address, but not both.")
        if not (self.point or self.node or self.variable or self.column):
            raise ValueError("the tag has no place. Give at, table and address, node, variable or column.")
        if self.bit is not None and self.type not in (None, "bit"):
            raise ValueError(f"a bit within a register is no {self.type}. Remove type.")
        if self.point and self.data_type:
            self._check_width(self.point, 16 if self.bit is not None else self.data_type.bits)
        return self

    def _check_width(self, point: Point, bits: int) -> None:
        place = self.at or f"{point.table} {point.address}"
        if point.table in BIT_TABLES:
            if bits != 1:
                raise ValueError(f"{place} is a single bit. Remove type and bit, or use a register.")
        elif bits == 1:
            raise ValueError(f"{place} is a register. Say which of its bits is meant, with bit = 0 to 15.")
        if self.location and (width := AREAS[self.location.area].bits) != bits:
            fitting = ", ".join(name for name, kind in TYPES.items() if kind.bits == width)
            raise ValueError(f"{place} has {width} bits. Set type to one of {fitting}.")
        if point.address + point.span > TABLE_SIZE:
            raise ValueError(f"a {self.type} at {place} runs past the end of the table. Move it down.")

    @model_validator(mode="after")
    def _check_scaling(self) -> Self:
        if not 1e-30 <= abs(self.scale) <= 1e30 or not (
            self.offset == 0 or 1e-30 <= abs(self.offset) <= 1e30
        ):
            raise ValueError("scale, and any offset, must lie between 1e-30 and 1e30 in size.")
        if self.value is not None:
            self.encode(scaling(self.value, 0.0, self.unit).to_si(1))
        if self.valid and self.valid[0] > self.valid[1]:
            raise ValueError("valid must be [lowest, highest]. Swap the two.")
        return self


class TagMap(_Record):
    """Tags by name: `tags[name]`, `name in tags`, `tags.tags.items()`."""

    format: Literal[1] = 1
    namespace: str | int = NAMESPACE  # of nodes that name none
    dialect: Dialect | None = None  # of the program, where its file does not tell
    tags: dict[str, Tag] = Field(min_length=1, max_length=MAX_TAGS)

    @property
    def held(self) -> dict[str, float]:
        """The SI value of each tag that has a constant `value`."""
        return {
            name: scaling(tag.value, 0.0, tag.unit).to_si(1)
            for name, tag in self.tags.items()
            if tag.value is not None
        }

    def __getitem__(self, name: str) -> Tag:
        try:
            return self.tags[name]
        except KeyError:
            raise ProgramError(f"The tag map has no tag {name}. {_remedy(name, list(self.tags))}") from None

    def __contains__(self, name: str) -> bool:
        return name in self.tags

    def encode(self, name: str, value: float) -> float:
        """`Tag.encode`, with a ProgramError that names the tag."""
        tag = self[name]
        try:
            return tag.encode(value)
        except ValueError as error:
            raise ProgramError(f"Tag {name}: {error}. Change its type or scale in the tag map.") from None

    def node(self, name: str) -> Node:
        """The tag's `node`; by default a string id of its IEC location, else its variable, else its name."""
        tag = self[name]
        if match := _NODE.fullmatch(tag.node or ""):
            return Node(int(match[1]) if match[1] else match[2] or self.namespace, match[3])
        return Node(self.namespace, f"s={tag.location or tag.variable or name}")

    @field_validator("tags", mode="before")
    @classmethod
    def _check_quoting(cls, tags: Any) -> Any:
        for name, keys in tags.items() if isinstance(tags, dict) else ():
            for key, value in keys.items() if isinstance(keys, dict) else ():
                if isinstance(value, dict) and key not in Tag.model_fields:
                    raise ValueError(f'a name with a dot needs quotes. Write [tags."{name}.{key}"].')
        return tags

    @model_validator(mode="after")
    def _refuse_overlaps(self) -> Self:
        users: dict[str, dict[int | None, str]] = {}
        for name, tag in self.tags.items():
            for place in self._places(name):
                by_bit = users.setdefault(place, {})
                for bit, other in by_bit.items():
                    if bit is None or tag.bit in (None, bit):
                        raise ValueError(f"tags {other} and {name} overlap at {place}. Move one of them.")
                by_bit[tag.bit] = name
        return self

    def _places(self, name: str) -> Iterator[str]:
        tag = self.tags[name]
        if tag.point:
            yield from (f"{tag.point.table} {tag.point.address + i}" for i in range(tag.point.span))
        if tag.variable:
            yield f"variable {tag.variable.lower()}"
        yield f"node {self.node(name)}"


def load_tags(path: str | os.PathLike[str]) -> TagMap:
    """Read a tag map. Any fault is one ProgramError with the file, the key and the remedy."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ProgramError(f"{path}: a tag map may take up to {MAX_FILE_BYTES // 1_000_000} MB.")
        return TagMap.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:
        raise ProgramError(f"{path}: {_describe(error)}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ProgramError(f"{path}: a tag map must be TOML in UTF-8: {error}.") from None
    except OSError as error:
        raise ProgramError(f"{path}: {error.strerror}.") from None


def _describe(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(f'"{part}"' if "." in str(part) else str(part) for part in fault["loc"])
    message = fault["msg"].removeprefix("Value error, ").removesuffix(".")
    if fault["type"] not in ("value_error", "missing", "too_short", "too_long"):
        message += f", not {fault['input']!r:.60}"
    return f"{key}: {message}".removeprefix(": ") + ("" if message.endswith("?") else ".")


def dump_tags(tags: TagMap) -> str:
    """The map as TOML that `load_tags` reads back."""
    return tomli_w.dumps({"format": tags.format} | tags.model_dump(exclude_defaults=True))
