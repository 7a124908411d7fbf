"""A compiled program that scans in real time, behind OpenPLC's Modbus map and an OPC UA server."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Self

import numpy as np

from gateway.links.addresses import MODBUS, parse_url
from gateway.links.link import Peer
from plc_programs.compiler import Machine, Program, Variable
from plc_programs.compiler.datatypes import Kind
from plc_programs.errors import ScanError
from plc_programs.locations import AREAS, Table
from plc_programs.tags import NAMESPACE, Node

MIN_INTERVAL_S = 0.0002
_LONGEST_SLEEP_S = 0.1


def declares_handshake(program: Program) -> bool:
    located = {variable.name.lower() for variable in program.variables if variable.location}
    return bool(located & {"sequence", "seq"} and located & {"acknowledge", "ack"})


class SoftPlc:
    """Serves `program` at each of `urls` inside a `with` block, and scans it while `run` lasts.

    A request is served between two scans. With `scan_on_write`, each write is followed by a scan at once, so
    that lock-step is not paced by the task. That is the default only for a program with the handshake, since
    another may count its scans.
    """

    def __init__(self, program: Program, urls: Iterable[str], scan_on_write: bool | None = None) -> None:
        self.program = program
        self.urls: list[str] = []  # with the ports that they really have
        self.scan_on_write = declares_handshake(program) if scan_on_write is None else scan_on_write
        self.lock = threading.RLock()
        self._addresses = [parse_url(url) for url in urls]
        self._machine = Machine(program)
        self._fault: ScanError | None = None
        self._stopping = False
        self._servers = ExitStack()
        self._nodes: dict[Node, np.ndarray] = {}
        self._cells: dict[Table, list[tuple[memoryview, int]]] = defaultdict(list)  # by address
        for name, area in sorted(AREAS.items(), key=lambda item: item[1].start):
            values = getattr(self._machine.image, name.lower())
            view = values.view(np.uint16 if area.bits > 1 else np.uint8).data
            # The high word of each value comes first.
            self._cells[area.table] += [(view, index ^ (area.span - 1)) for index in range(len(view))]
        # The program sees the time of day, on a clock that is never set back.
        self._epoch_ns = time.time_ns() - time.perf_counter_ns()
        self._machine.set_zone(time.localtime().tm_gmtoff)
        self._machine.scan(self._epoch_ns + time.perf_counter_ns())  # No client sees it before it has run.

    def __enter__(self) -> Self:
        with ExitStack() as servers:
            for address in self._addresses:
                if address.scheme == MODBUS:
                    from gateway.links.modbus.server import serve_modbus

                    self.urls.append(servers.enter_context(closing(serve_modbus(address, self))).url)
                else:
                    from gateway.links.opcua.server import Exposed, OpcUaServer

                    exposed = [Exposed(*each) for each in self._expose()]
                    self.urls.append(servers.enter_context(closing(OpcUaServer(address, exposed, self))).url)
            self._servers = servers.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._servers.close()

    def run(self) -> None:
        """Scan at the task's interval until `stop`. ScanError if a scan fails."""
        interval_s = max(self.program.interval_s, MIN_INTERVAL_S)
        due = time.perf_counter() + interval_s
        while not (self._stopping or self._fault):
            if (early_s := due - time.perf_counter()) > 0:
                time.sleep(min(early_s, _LONGEST_SLEEP_S))
                continue
            with self.lock:
                self._machine.set_zone(time.localtime().tm_gmtoff)  # Summer time comes and goes.
                self._scan()
            due += interval_s * (1 + -early_s // interval_s)  # Missed scans are not made up.
        if self._fault:
            raise self._fault

    def stop(self) -> None:
        self._stopping = True

    def _scan(self) -> None:
        if self._fault is None:
            try:
                self._machine.scan(self._epoch_ns + time.perf_counter_ns())
            except ScanError as fault:
                self._fault = fault

    def admit(self, peer: Peer, writing: bool) -> bool:
        return True

    def load(self, table: Table, address: int, count: int) -> list[int] | None:
        found = [view[index] for view, index in self._cells[table][address : address + count]]
        return found if len(found) == count and self._fault is None else None  # Half a scan is never shown.

    def store(self, table: Table, address: int, cells: Sequence[int]) -> bool:
        places = self._cells[table][address : address + len(cells)]
        if self._fault or len(places) != len(cells):
            return False
        for (view, index), cell in zip(places, cells, strict=True):
            view[index] = cell
        if self.scan_on_write:
            self._scan()
        return True

    def load_node(self, node: Node) -> float | None:
        return None if self._fault else self._nodes[node].item()

    def store_nodes(self, values: Mapping[Node, float]) -> None:
        for node, value in values.items():
            self._nodes[node][0] = value
        if self.scan_on_write:
            self._scan()

    def _expose(self) -> Iterator[tuple[Node, str, str]]:
        """Each number's node, name and type: by location, by name if unique, and by instance and name."""
        numbers = [
            variable
            for variable in (*self.program.variables, *self.program.pins)
            if variable.dtype.kind in "iuf"
        ]
        uses = Counter(variable.name for variable in numbers)
        seen = set()
        for variable in numbers:
            unique = uses[variable.name] == 1 or variable.instance is None
            within = variable.instance and f"{variable.instance}.{variable.name}"
            for name in (variable.location, unique and variable.name, within):
                if name and name not in seen:
                    seen.add(name)
                    node = Node(NAMESPACE, f"s={name}")
                    self._nodes[node] = np.frombuffer(
                        self._machine.memory.data, variable.dtype, 1, variable.offset
                    )
                    yield node, name, _struct_code(variable)


def _struct_code(variable: Variable) -> str:
    if variable.type.kind is Kind.BOOL:
        return "?"
    codes = {"i": "bh-i---q", "u": "BH-I---Q", "f": "---f---d"}  # by size in bytes
    return codes[variable.dtype.kind][variable.dtype.itemsize - 1]
