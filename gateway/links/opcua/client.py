"""The twin as an OPC UA client. It polls, so no subscription can die unnoticed."""

import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from asyncua import ua

from gateway.links.addresses import Address
from gateway.links.link import Client, LinkError, Reader, Reading, reading
from gateway.links.opcua.session import Session
from gateway.links.opcua.values import CODES, node_id, own_part, with_bit
from plc_programs.errors import ProgramError
from plc_programs.tags import TagMap
from twin.errors import RunError

_UNKNOWN_NAMESPACE = 65_535  # No server has it, so such a node is answered as unknown.


class OpcUaReader(Reader):
    def __init__(self, address: Address, tags: TagMap, timeout_s: float) -> None:
        super().__init__(str(address), tags)
        self._node_id = cache(self._find_node_id)
        self._types: dict[str, ua.VariantType] = {}
        self._session = Session(address, timeout_s, self)

    def read(self, names: Iterable[str]) -> dict[str, Reading]:
        tags = {name: self.tags[name] for name in names}
        try:
            found = self._fetch(list(tags))
        except LinkError as error:
            return {name: self._missing(name, str(error)) for name in tags}
        readings = {}
        now = time.monotonic()
        for (name, tag), data in zip(tags.items(), found, strict=True):
            if fault := self._fault(name, data):
                readings[name] = self._missing(name, fault)
            else:
                readings[name] = reading(tag, own_part(tag, data.Value.Value))
                self._received_at[name] = now
        return readings

    def close(self) -> None:
        self._session.close()

    def _fetch(self, names: Sequence[str], attribute: int = ua.AttributeIds.Value) -> Sequence[Any]:
        if not names:
            return ()
        self._open()
        return self._session.read([self._node_id(name) for name in names], attribute)

    def _fault(self, name: str, data: Any) -> str:
        if data.StatusCode is not None and not data.StatusCode.is_good():
            return f"The PLC at {self.url} gives {data.StatusCode.name} for node {self.tags.node(name)}."
        wanted = (int, float) if self.tags[name].bit is None else int
        if data.Value is None or not isinstance(data.Value.Value, wanted):
            return (
                f"Node {self.tags.node(name)} at {self.url} does not hold a single number of the tag's kind."
            )
        return ""

    def _find_node_id(self, name: str) -> ua.NodeId:
        node = self.tags.node(name)
        indices = {uri: index for index, uri in enumerate(self._session.namespaces)}
        index = (
            indices.get(node.namespace, _UNKNOWN_NAMESPACE)
            if isinstance(node.namespace, str)
            else node.namespace
        )
        return node_id(node, index)

    def _open(self) -> None:
        if self._session.open():  # A restart may renumber the namespaces, and a new program retype the nodes.
            self._node_id.cache_clear()
            self._types.clear()


class OpcUaClient(OpcUaReader, Client):
    def __init__(self, address: Address, tags: TagMap, timeout_s: float) -> None:
        super().__init__(address, tags, timeout_s)
        self._timeout_s = timeout_s
        self._writes_land = False
        try:
            self._session.open()
        except BaseException:
            self.close()
            raise

    def reads_at_once(self, names: Iterable[str]) -> bool:
        return self._session.atomic

    def write(self, values: Mapping[str, float]) -> None:
        raws = {name: self.tags.encode(name, value) for name, value in values.items()}
        self._open()
        self._learn_types([name for name in raws if name not in self._types])
        variants = self._variants(raws)
        names = list(variants)
        before = () if self._session.atomic or self._writes_land else self._fetch(names)
        # A server may take the nodes of one request in any order.
        for batch in [names] if self._session.atomic else [names[:-1], names[-1:]]:
            if batch:
                self._store({name: variants[name] for name in batch})
        if changed := {
            name: old.Value for name, old in zip(names, before, strict=False) if old.Value != variants[name]
        }:
            self._confirm(changed)

    def _learn_types(self, names: Sequence[str]) -> None:
        """A server takes a value only in the node's own type."""
        for name, data, declared in zip(
            names, self._fetch(names), self._fetch(names, ua.AttributeIds.DataType), strict=True
        ):
            kind = None if self._fault(name, data) else data.Value.VariantType
            if kind is None and isinstance(declared.Value.Value, ua.NodeId):
                kind = next(
                    (known for known in CODES if ua.NodeId(known.value) == declared.Value.Value), None
                )
            if kind not in CODES or data.Value.is_array:
                raise RunError(f"Tag {name} cannot be written. {self._fault(name, data)} Check the tag map.")
            self._types[name] = kind

    def _variants(self, raws: Mapping[str, float]) -> dict[str, ua.Variant]:
        """One value for each node, under the last name that it was given."""
        in_words = [
            name
            for name in raws
            if self.tags[name].bit is not None and self._types[name] != ua.VariantType.Boolean
        ]
        words = {}
        for name, data in zip(in_words, self._fetch(in_words), strict=True):
            if fault := self._fault(name, data):
                raise RunError(f"Tag {name} cannot be written without the other bits of its word. {fault}")
            words[self.tags.node(name)] = data.Value.Value
        by_node: dict[object, tuple[str, ua.Variant]] = {}
        for name, raw in raws.items():
            node, bit = self.tags.node(name), self.tags[name].bit
            if bit is not None and node in words:
                raw = words[node] = with_bit(words[node], bit, raw)
                if self._types[name] == ua.VariantType.Int16:
                    raw = (raw + 0x8000) % 0x10000 - 0x8000  # Bit 15 is the sign.
            by_node.pop(node, None)
            by_node[node] = name, self._variant(name, raw)
        return dict(by_node.values())

    def _variant(self, name: str, raw: float) -> ua.Variant:
        kind = self._types[name]
        code = "<" + CODES[kind]
        try:
            if kind == ua.VariantType.Boolean and raw not in (0, 1):
                raise OverflowError
            (value,) = struct.unpack(code, struct.pack(code, raw if code in ("<f", "<d") else round(raw)))
        except (struct.error, OverflowError):
            raise ProgramError(
                f"Tag {name}: the raw value {raw:g} does not fit node {self.tags.node(name)}, of type "
                f"{kind.name}. Change the tag's scale, or the variable's type."
            ) from None
        return ua.Variant(value, kind)

    def _store(self, variants: Mapping[str, ua.Variant]) -> None:
        statuses = self._session.write({self._node_id(name): variant for name, variant in variants.items()})
        for name, status in zip(variants, statuses, strict=True):
            if not status.is_good():
                raise RunError(
                    f"The PLC at {self.url} refused the write of {name} to node {self.tags.node(name)}: "
                    f"{status.name}."
                )

    def _confirm(self, before: Mapping[str, ua.Variant]) -> None:
        """Some servers answer Good to a user who may only read, so the first change is read back."""
        deadline = time.monotonic() + self._timeout_s
        while [data.Value for data in self._fetch(list(before))] == list(before.values()):
            if time.monotonic() > deadline:
                raise RunError(
                    f"The PLC at {self.url} accepted the write of {next(iter(before))} but kept the old "
                    "value. Check that this user may write, and that the program does not overwrite it."
                )
            time.sleep(0.02)
        self._writes_land = True
