"""The twin as OPC UA remote I/O."""

import threading
from collections import defaultdict
from collections.abc import Mapping

from gateway.links.addresses import Address
from gateway.links.link import Listener
from gateway.links.opcua.server import Exposed, OpcUaServer
from gateway.links.opcua.values import own_part, with_bit
from plc_programs.tags import TYPES, Node, TagMap


class OpcUaListener(Listener):
    """A node for each tag, holding its raw number. Bits of one word share a node."""

    def __init__(
        self, address: Address, tags: TagMap, initial: Mapping[str, float], stale_after_s: float
    ) -> None:
        super().__init__(str(address), tags, stale_after_s)
        self.lock = threading.RLock()
        self._names: dict[Node, list[str]] = defaultdict(list)
        self._values: dict[Node, float] = {}
        exposed = {}
        for name, tag in tags.tags.items():
            node = tags.node(name)
            self._names[node].append(name)
            kind = TYPES["uint16"] if tag.bit is not None else tag.data_type or TYPES["float64"]
            exposed[node] = Exposed(node, ", ".join(self._names[node]), kind.code)
            if (
                not tag.si_unit
            ):  # A measurement has bad quality until it is published; the rest start at zero.
                self._values[node] = 0
        self.write(initial)
        self._server = OpcUaServer(address, list(exposed.values()), self)
        self.url = self._server.url

    def write(self, values: Mapping[str, float]) -> None:
        raws = {name: self.tags.encode(name, value) for name, value in values.items()}
        with self.lock:
            for name, raw in raws.items():
                node, bit = self.tags.node(name), self.tags[name].bit
                self._values[node] = raw if bit is None else with_bit(self._values.get(node, 0), bit, raw)

    def close(self) -> None:
        self._server.close()

    def load_node(self, node: Node) -> float | None:
        return self._values.get(node)

    def store_nodes(self, values: Mapping[Node, float]) -> None:
        self._values.update(values)
        self._receive(
            {
                name: own_part(self.tags[name], value)
                for node, value in values.items()
                for name in self._names[node]
            }
        )
