"""A tag's raw number as Modbus registers or bits, in any of the four byte orders."""

import struct
from collections.abc import Sequence
from functools import lru_cache, partial

from gateway.links.link import reading
from plc_programs.errors import ProgramError
from plc_programs.tags import Point, Tag, TagMap

# The value's byte order, then each register's. Words swap within one value, never across a block.
_ENDIANS = {"ABCD": (">", ">"), "DCBA": ("<", ">"), "BADC": (">", "<"), "CDAB": ("<", "<")}


class Codec:
    """Packs one tag. A cell is a register, or in a bit table a bit."""

    def __init__(self, name: str, tags: TagMap) -> None:
        tag = tags[name]
        if tag.point is None or tag.data_type is None:
            raise ProgramError(f"Tag {name} has no Modbus address. Give it at, or table and address.")
        self.name = name
        self.tag: Tag = tag
        self.point: Point = tag.point
        self.end = tag.point.address + tag.point.span
        self.mask = 0  # the tag's bit, if it is one within a register
        value_endian, cell_endian = _ENDIANS[tag.order]
        if tag.bit is not None:
            self.mask = 1 << (tag.bit if value_endian == cell_endian else tag.bit ^ 8)
        self._is_bit = tag.data_type.bits == 1
        self._value = struct.Struct(value_endian + tag.data_type.code)
        self._cells = struct.Struct(f"{cell_endian}{tag.point.span}H")
        self._is_plain = tag.data_type.code == "H" and value_endian == cell_endian  # The cell is the number.
        # From an SI value to cells, and from a raw number to a reading. Most tags repeat from step to step.
        self.encode = lru_cache(2)(lambda value: self.pack(tags.encode(name, value)))
        self.decode = lru_cache(2)(partial(reading, tag))

    def unpack(self, cells: Sequence[int], start: int) -> float:
        """The raw number in `cells`, whose first has the address `start`."""
        first = self.point.address - start
        if self._is_plain:
            return cells[first]
        if self._is_bit:
            return int(bool(cells[first] & (self.mask or 1)))
        return self._value.unpack(self._cells.pack(*cells[first : self.end - start]))[0]

    def pack(self, raw: float) -> Sequence[int]:
        """The cells for a raw number. Of a bit's register, only the bit under `mask` counts."""
        if self._is_plain:
            return (int(raw),)
        if self._is_bit:
            return [(self.mask or 1) * int(raw)]
        return self._cells.unpack(self._value.pack(raw))
