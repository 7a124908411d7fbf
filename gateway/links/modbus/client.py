"""The twin as a Modbus master."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from gateway.links.addresses import Address
from gateway.links.codecs import Codec
from gateway.links.link import Client, LinkError, Reader, Reading
from gateway.links.modbus import wire
from gateway.links.modbus.plans import Block, plan_reads, plan_writes, split_read
from plc_programs.tags import TagMap
from twin.errors import RunError


class ModbusReader(Reader):
    def __init__(self, address: Address, tags: TagMap, timeout_s: float) -> None:
        super().__init__(str(address), tags)
        self._connection = wire.Connection(address, timeout_s, self._count_interruption)
        self._read_plan = lru_cache(lambda names: plan_reads(Codec(name, tags) for name in set(names)))
        self._answered: set[tuple[str, int, int]] = set()  # the blocks that the PLC has given

    def read(self, names: Iterable[str]) -> dict[str, Reading]:
        names = tuple(names)
        plan = self._read_plan(names)
        try:
            try:
                readings = self._follow(plan)
            except wire.IdleClosed:
                readings = self._follow(plan)
        except LinkError as error:
            return {name: self._missing(name, str(error)) for name in names}
        return {name: readings[name] for name in names}

    def close(self) -> None:
        self._connection.close()

    def _follow(self, plan: list[Block]) -> dict[str, Reading]:
        readings: dict[str, Reading] = {}
        done = 0
        while done < len(plan):
            block = plan[done]
            several, untried = len(block.codecs) > 1, block[:3] not in self._answered
            try:
                fetch = partial(self._fetch, block)
                if (cells := self._try(fetch, block) if several and untried else fetch()) is None:
                    plan[done : done + 1] = split_read(block)  # The cached plan keeps what was learnt.
                    continue
                readings |= self._decode(block, cells)
                self._answered.add(block[:3])
            except wire.Refusal as refusal:
                hole = refusal.code in (wire.ILLEGAL_ADDRESS, wire.ILLEGAL_VALUE)
                if several and (hole or (untried and refusal.code == wire.DEVICE_FAILURE)):
                    plan[done : done + 1] = split_read(block)
                    continue
                readings |= {codec.name: self._missing(codec.name, str(refusal)) for codec in block.codecs}
            done += 1
        return readings

    def _try(self, request: Callable[[], Sequence[int]], block: Block) -> Sequence[int] | None:
        """Make a request that has never worked. None if the PLC twice meets it with silence or hangs up,
        as some do with what they lack, and yet answers a read of the block's first tag.
        """
        for _ in range(2):
            try:
                return request()
            except wire.Unanswered:
                with suppress(wire.Refusal):
                    self._fetch(plan_reads(block.codecs[:1])[0])
        return None

    def _fetch(self, block: Block) -> Sequence[int]:
        self.requests += 1
        return self._connection.ask(wire.READS[block.table], address=block.start, count=block.size)

    def _decode(self, block: Block, cells: Sequence[int]) -> dict[str, Reading]:
        readings, now = {}, time.monotonic()
        for codec in block.codecs:
            readings[codec.name] = codec.decode(codec.unpack(cells, block.start))
            self._received_at[codec.name] = now
        return readings

    def _count_interruption(self) -> None:
        self.interruptions += 1


class ModbusClient(ModbusReader, Client):
    def __init__(self, address: Address, tags: TagMap, timeout_s: float) -> None:
        super().__init__(address, tags, timeout_s)
        self._write_plan = lru_cache(lambda names: plan_writes([Codec(name, tags) for name in names]))
        self._combines: bool | None = None  # whether the PLC takes a write and a read in one request
        self._knows: dict[int, bool] = {}  # by function, once it has been tried
        self._whole: set[str] = set()  # tags of several registers, which must never be half written
        self.timeout_s = timeout_s
        self._connection.open()

    def check_writable(self, names: Iterable[str]) -> None:
        self._write_plan(tuple(names))

    def keep_whole(self, names: Iterable[str]) -> None:
        self._whole |= {name for name in names if Codec(name, self.tags).point.span > 1}

    def reads_at_once(self, names: Iterable[str]) -> bool:
        return len(self._read_plan(tuple(names))) <= 1

    def write(self, values: Mapping[str, float]) -> None:
        for block, cells in self._encode(values):
            self._store(block, cells, values)

    def exchange(self, values: Mapping[str, float], names: Iterable[str]) -> dict[str, Reading]:
        names = tuple(names)
        reads = self._read_plan(names)
        writes = self._encode(values)
        for block, cells in writes[:-1]:
            self._store(block, cells, values)
        for block, cells in writes[-1:]:
            if len(reads) == 1 and (found := self._store_and_fetch(block, cells, reads[0])):
                return self._decode(reads[0], found)
            self._store(block, cells, values)
        return self.read(names)

    def _encode(self, values: Mapping[str, float]) -> list[tuple[Block, list[int]]]:
        return [
            (block, [cell for codec in block.codecs for cell in codec.encode(values[codec.name])])
            for block in self._write_plan(tuple(values))
        ]

    def _store(self, block: Block, cells: list[int], names: Iterable[str]) -> None:
        """With the function that does it in one request, or else a cell at a time in the order of `names`."""
        if block.codecs[0].mask:
            kept = 0xFFFF - sum(codec.mask for codec in block.codecs)
            if self._offer(wire.MASK_REGISTER, block, and_mask=kept, or_mask=sum(cells)):
                return
            cells = [self._fetch(block)[0] & kept | sum(cells)]
        if block.table == "coil":
            single, field = wire.WRITE_COIL, "bits"
            if block.size > 1 and self._offer(wire.WRITE_COILS, block, bits=cells):
                return
        else:
            single, field = wire.WRITE_REGISTER, "registers"
            if self._offer(wire.WRITE_REGISTERS, block, registers=cells):
                return
        for name in (codec.name for codec in block.codecs if codec.name in self._whole):
            del self._knows[wire.WRITE_REGISTERS]  # Its silence may have been an outage.
            raise RunError(
                f"The PLC at {self.url} does not take function 16, so {name} would be half written for a "
                "moment. Map a level of one register, or the low word of a whole number."
            )
        spans = {codec.name: range(codec.point.address, codec.end) for codec in block.codecs}
        for address in dict.fromkeys(address for name in names for address in spans.get(name, ())):
            self._send(single, address=address, **{field: [cells[address - block.start]]})

    def _offer(self, function: int, block: Block, **fields: Any) -> bool:
        """Write with a function that the PLC may lack. False if it does."""
        if function in self._knows:
            if self._knows[function]:
                self._send(function, address=block.start, **fields)
            return self._knows[function]
        try:
            known = self._try(partial(self._send, function, address=block.start, **fields), block) is not None
        except wire.Refusal as refusal:
            if refusal.code != wire.ILLEGAL_FUNCTION:
                raise
            known = False
        self._knows[function] = known
        return known

    def _store_and_fetch(self, write: Block, cells: list[int], read: Block) -> Sequence[int]:
        """The registers read, or none if this takes two requests and so nothing was written."""
        if self._combines is False or not write.table == read.table == "holding" or write.codecs[0].mask:
            return ()
        # Some PLCs drop the connection for a function that they lack, so a first try that fails is the last.
        self._combines = bool(self._combines)
        try:
            found = self._send(
                wire.WRITE_AND_READ,
                address=read.start,
                count=read.size,
                write_address=write.start,
                registers=cells,
            )
        except wire.Refusal:
            self._combines = False
            return ()
        self._combines = True
        return found

    def _send(self, function: int, **fields: Any) -> Sequence[int]:
        self.requests += 1
        return self._connection.ask(function, **fields)
