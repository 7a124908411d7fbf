"""Which tags share a request."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.links.codecs import Codec
from plc_programs.errors import ProgramError
from plc_programs.locations import BIT_TABLES, Table

MAX_READ_REGISTERS, MAX_READ_BITS = 125, 2000
MAX_WRITE_REGISTERS, MAX_WRITE_BITS = 121, 1968  # Registers: what fits a combined write and read.


class Block(NamedTuple):
    """The tags of one request, in order of address."""

    table: Table
    start: int
    size: int
    codecs: Sequence[Codec]


def _block(codecs: Sequence[Codec]) -> Block:
    table, start, _ = codecs[0].point
    return Block(table, start, codecs[-1].end - start, codecs)


def _group(codecs: Iterable[Codec], max_registers: int, max_bits: int, across_gaps: bool) -> list[Block]:
    groups: list[list[Codec]] = []
    for codec in sorted(codecs, key=lambda codec: codec.point):
        limit = max_bits if codec.point.table in BIT_TABLES else max_registers
        if (
            groups
            and groups[-1][0].point.table == codec.point.table
            and codec.end - groups[-1][0].point.address <= limit
            and (across_gaps or codec.point.address <= groups[-1][-1].end)
        ):
            groups[-1].append(codec)
        else:
            groups.append([codec])
    return [_block(group) for group in groups]


def plan_reads(codecs: Iterable[Codec]) -> list[Block]:
    return _group(codecs, MAX_READ_REGISTERS, MAX_READ_BITS, across_gaps=True)


def split_read(block: Block) -> list[Block]:
    """Smaller requests, for a PLC that lacks some address in the block: first without gaps, then halves."""
    runs = _group(block.codecs, MAX_READ_REGISTERS, MAX_READ_BITS, across_gaps=False)
    half = len(block.codecs) // 2
    return runs if len(runs) > 1 else [_block(block.codecs[:half]), _block(block.codecs[half:])]


def plan_writes(codecs: Sequence[Codec]) -> list[Block]:
    """Requests that touch these tags and nothing else. The one with the last tag comes last."""
    for codec in codecs:
        if codec.point.table not in ("coil", "holding"):
            raise ProgramError(
                f"Tag {codec.name} is an input of the PLC, which a Modbus client cannot write. "
                "Move it to %MW or %MD, or let the PLC poll the twin with serve."
            )
    blocks = _group([codec for codec in codecs if codec.mask], 1, 1, across_gaps=False)
    whole = [codec for codec in codecs if not codec.mask]
    for block in _group(whole, MAX_WRITE_REGISTERS, MAX_WRITE_BITS, across_gaps=False):
        # OpenPLC writes whole bytes of coils, whatever the count, so those left over go one by one.
        together = len(block.codecs) - (block.size % 8 if block.table == "coil" else 0)
        parts = [block.codecs[:together], *([codec] for codec in block.codecs[together:])]
        blocks += [_block(part) for part in parts if part]
    return sorted(blocks, key=lambda block: codecs[-1] in block.codecs)
