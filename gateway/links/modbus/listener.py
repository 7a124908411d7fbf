"""The twin as Modbus remote I/O."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gateway.links.addresses import Address
from gateway.links.codecs import Codec
from gateway.links.link import Listener
from gateway.links.modbus.server import serve_modbus
from plc_programs.locations import TABLE_SIZE, Table
from plc_programs.tags import TagMap


class ModbusListener(Listener):
    """Every address exists, because masters poll whole blocks. Those without a tag start at zero."""

    def __init__(
        self, address: Address, tags: TagMap, initial: Mapping[str, float], stale_after_s: float
    ) -> None:
        super().__init__(str(address), tags, stale_after_s)
        self.lock = threading.Lock()
        self._tables: dict[Table, list[int]] = defaultdict(lambda: [0] * TABLE_SIZE)
        self._codecs = {name: Codec(name, tags) for name, tag in tags.tags.items() if tag.point}
        self._starting_at: dict[tuple[Table, int], list[Codec]] = defaultdict(list)
        for codec in self._codecs.values():
            self._starting_at[codec.point.table, codec.point.address].append(codec)
        self._fresh: set[tuple[Table, int]] = set()  # cells written since their tag was last received
        self.write(initial)
        self._server = serve_modbus(address, self)
        self.url = self._server.url

    def write(self, values: Mapping[str, float]) -> None:
        codecs = [self._codecs.get(name) or Codec(name, self.tags) for name in values]
        packed = [codec.encode(values[codec.name]) for codec in codecs]
        with self.lock:
            for codec, cells in zip(codecs, packed, strict=True):
                table, address = self._tables[codec.point.table], codec.point.address
                if codec.mask:
                    table[address] = table[address] & ~codec.mask | cells[0]
                else:
                    table[address : codec.end] = cells

    def close(self) -> None:
        self._server.close()

    def load(self, table: Table, address: int, count: int) -> list[int] | None:
        return self._tables[table][address : address + count] if address + count <= TABLE_SIZE else None

    def store(self, table: Table, address: int, cells: Sequence[int]) -> bool:
        end = address + len(cells)
        if end > TABLE_SIZE:
            return False
        self._tables[table][address:end] = cells
        self._fresh.update((table, written) for written in range(address, end))
        raws: dict[str, float] = {}
        for start in range(address - 3, end):  # The widest tag has four registers.
            codecs = self._starting_at.get((table, start), [])
            # A value that arrives a register at a time counts once it is whole.
            own = {(table, cell) for codec in codecs for cell in range(start, codec.end)}
            if own <= self._fresh:
                self._fresh -= own
                raws |= {codec.name: codec.unpack(self._tables[table], 0) for codec in codecs}
        self._receive(raws)
        return True
