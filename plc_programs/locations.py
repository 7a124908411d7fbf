"""Where a value lies in Modbus: IEC locations by OpenPLC's map, and 4xxxx references."""

import re
from typing import Literal, NamedTuple

Table = Literal["coil", "discrete", "input", "holding"]
BIT_TABLES = ("coil", "discrete")
TABLE_SIZE = 65_536


class Area(NamedTuple):
    table: Table
    start: int
    size: int  # in locations
    bits: int  # of one location

    @property
    def span(self) -> int:
        """The Modbus addresses that one location takes."""
        return max(self.bits // 16, 1)


AREAS = {
    "IX": Area("discrete", 0, 8192, 1),
    "QX": Area("coil", 0, 8192, 1),
    "IW": Area("input", 0, 1024, 16),
    "QW": Area("holding", 0, 1024, 16),
    "MW": Area("holding", 1024, 1024, 16),
    "MD": Area("holding", 2048, 1024, 32),
    "ML": Area("holding", 4096, 1024, 64),
}
_REFERENCE_TABLES: dict[str, Table] = {"0": "coil", "1": "discrete", "3": "input", "4": "holding"}


class Location(NamedTuple):
    """An IEC location. `offset` counts from the start of the area, so that of %QX1.2 is 10."""

    area: str
    offset: int

    def __str__(self) -> str:
        if AREAS[self.area].bits == 1:
            return f"%{self.area}{self.offset // 8}.{self.offset % 8}"
        return f"%{self.area}{self.offset}"

    @property
    def point(self) -> tuple[Table, int]:
        area = AREAS[self.area]
        return area.table, area.start + self.offset * area.span


def parse_location(text: str) -> Location:
    match = re.fullmatch(r"%([IQ]X)(\d{1,6})\.([0-7])|%([IQM]W|M[DL])(\d{1,6})", text.upper(), re.ASCII)
    if not match:
        raise ValueError(
            f"{text:.40} is not a location that Modbus reaches. "
            "Use %IX0.0, %QX0.0, %IW0, %QW0, %MW0, %MD0 or %ML0, or name the program's variable."
        )
    bit_area, byte, bit, word_area, word = match.groups()
    location = Location(bit_area, 8 * int(byte) + int(bit)) if bit_area else Location(word_area, int(word))
    size = AREAS[location.area].size
    if location.offset >= size:
        raise ValueError(f"{text} lies beyond the last such location, {Location(location.area, size - 1)}.")
    return location


def parse_reference(text: str) -> tuple[Table, int]:
    """The table and zero-based address of a one-based reference such as 40001 or 400001."""
    match = re.fullmatch(r"([0134])(\d{4,5})", text, re.ASCII)
    if not match or not 1 <= int(match[2]) <= TABLE_SIZE:
        raise ValueError(
            f"{text:.40} is neither an IEC location such as %MW0 nor a reference such as 40001. References "
            "have five or six digits and count from 00001, 10001, 30001 or 40001. "
            "For a zero-based address, give table and address."
        )
    return _REFERENCE_TABLES[match[1]], int(match[2]) - 1
