"""The one block that holds all of a program's state: the located areas first, then everything else."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from plc_programs.compiler.datatypes import BOOL, BYTE, DWORD, LWORD, WORD, Field, Type
from plc_programs.compiler.syntax import Node, SourceError

MAX_MEMORY_BYTES = 64_000_000
AREA_LENGTH = 1024

_CELLS = {"X": BOOL, "B": BYTE, "W": WORD, "D": DWORD, "L": LWORD}
_COUNTS = {area + width: AREA_LENGTH * (8 if width == "X" else 1) for area in "IQM" for width in _CELLS}
# OpenPLC keeps its clock and counters from %ML1024 on.
_COUNTS["ML"] += 8
*_starts, _IMAGE_BYTES = accumulate((n * _CELLS[area[1]].size for area, n in _COUNTS.items()), initial=0)
_STARTS = dict(zip(_COUNTS, _starts, strict=True))

# 64-bit cells of the compiler's own: the work that a scan may still do, the index behind a fault, and the
# seconds by which local time is ahead of the scan's clock.
BUDGET_OFFSET = _IMAGE_BYTES
BAD_INDEX_OFFSET = _IMAGE_BYTES + 8
ZONE_OFFSET = _IMAGE_BYTES + 16


@dataclass(frozen=True)
class Image:
    """Views of the located areas. Bits take a byte each, %IXa.b at `ix[8 * a + b]`; the rest are unsigned."""

    ix: np.ndarray
    ib: np.ndarray
    iw: np.ndarray
    id: np.ndarray
    il: np.ndarray
    qx: np.ndarray
    qb: np.ndarray
    qw: np.ndarray
    qd: np.ndarray
    ql: np.ndarray
    mx: np.ndarray
    mb: np.ndarray
    mw: np.ndarray
    md: np.ndarray
    ml: np.ndarray


def image_of(memory: np.ndarray) -> Image:
    views = {}
    for area, start in _STARTS.items():
        count = AREA_LENGTH if area == "ML" else _COUNTS[area]
        views[area.lower()] = np.frombuffer(memory.data, _CELLS[area[1]].dtype, count, start)
    return Image(**views)


def locate(token: Node, declared: Type | None = None) -> Field | None:
    """The cell at a location such as %QX0.1, as plain bits unless a type is declared for it.

    None for a location such as %MW5000 or %IW0.1, which OpenPLC accepts but has no cell for.
    """
    text = token.upper()
    if "*" in text:
        return None
    area, digits = (text[1] + "X", text[2:]) if text[2].isdigit() else (text[1:3], text[3:])
    cell = _CELLS[area[1]]
    declared = declared or cell
    each = declared.element or declared
    narrower = declared.size < cell.size
    if each.fields or not (narrower or (each.size, each == BOOL) == (cell.size, cell == BOOL)):
        raise SourceError(token, f"{declared.name} does not fit {token}, which holds a {cell.name}.")
    index, *rest = (int(number[:18]) for number in digits.split("."))
    if cell == BOOL:
        index = 8 * index + (rest.pop(0) if rest else 0)
    if any(rest) or index * cell.size + declared.size > _COUNTS[area] * cell.size:
        return None
    location = f"%{area}{index // 8}.{index % 8}" if cell == BOOL else f"%{area}{index}"
    return Field(
        location, declared, _STARTS[area] + index * cell.size, fixed=True, location=location, area=area[0]
    )


def require_room(size: int, where: Node) -> None:
    if size > MAX_MEMORY_BYTES:
        raise SourceError(where, f"the variables need more than the limit of {MAX_MEMORY_BYTES // 10**6} MB.")


def append(block: bytearray, initial: bytes, where: Node) -> int:
    """Give a value the next aligned place in a record or in memory, and return its offset."""
    require_room(len(block) + len(initial), where)
    block += bytes(-len(block) % min(len(initial) or 1, 8))
    block += initial
    return len(block) - len(initial)


def blank_memory() -> bytearray:
    return bytearray(ZONE_OFFSET + 8)
