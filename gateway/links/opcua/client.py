"""The twin as an OPC UA client. It polls, so no subscription can die unnoticed."""

import math
import re
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from asyncua import ua

from gateway.links.addresses import Address
from gateway.links.link import Client, LinkError, Reader, Reading, reading
from gateway.links.opcua.session import Place, Session
from gateway.links.opcua.values import CODES, node_id, own_part, with_bit
from plc_programs.errors import ProgramError
from plc_programs.tags import Node, TagMap
from twin.errors import RunError

_UNKNOWN_NAMESPACE = 65_535  # No server has it, so such a node is answered as unknown.
_CLOCK = ua.NodeId(ua.ObjectIds.Server_ServerStatus_CurrentTime), None
_ELEMENT = re.compile(r"(.+)\[([0-9]{1,9})\]")


def _element(data: Any, index: int) -> Any:
    if data.StatusCode is not None and not data.StatusCode.is_good():
        return data
    if data.Value is None or not isinstance(data.Value.Value, list) or index >= len(data.Value.Value):
        return ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadIndexRangeNoData))
    return replace(data, Value=ua.Variant(data.Value.Value[index], data.Value.VariantType))


class OpcUaReader(Reader):
    def __init__(self, address: Address, tags: TagMap, timeout_s: float) -> None:
        super().__init__(str(address), tags)
        self._place = cache(self._find_place)
        self._max_age_s = address.max_age_s
        self._types: dict[str, ua.VariantType] = {}
        self._session = Session(address, timeout_s, self)

    def read(self, names: Iterable[str]) -> dict[str, Reading]:
        tags = {name: self.tags[name] for name in names}
        try:
            found = self._fetch(list(tags))
            ages_s = self._ages_s(dict(zip(tags, found, strict=True)))
        except LinkError as error:
            return {name: self._missing(name, str(error)) for name in tags}
        readings = {}
        now = time.monotonic()
        for (name, tag), data in zip(tags.items(), found, strict=True):
            if fault := self._fault(name, data):
                readings[name] = self._missing(name, fault)
            elif (age_s := ages_s.get(name, 0.0)) > self._max_age_s:
                fault = f"its timestamp is over {self._max_age_s:g} s old (see max_age in the URL)"
                readings[name] = Reading(math.nan, False, age_s, fault)
            else:
                readings[name] = reading(tag, own_part(tag, data.Value.Value), age_s)
                self._received_at[name] = now
        return readings

    def close(self) -> None:
        self._session.close()

    def _fetch(self, names: Sequence[str], attribute: int = ua.AttributeIds.Value) -> Sequence[Any]:
        if not names:
            return ()
        self._open()
        places = [self._place(name) for name in names]
        found = self._session.read([(node, None) for node, _ in places], attribute)
        if attribute != ua.AttributeIds.Value:
            return found
        return [
            data if index is None else _element(data, index)
            for data, (_, index) in zip(found, places, strict=True)
        ]

    def _ages_s(self, found: Mapping[str, Any]) -> dict[str, float]:
        """By the server's own clock. It stamps a value when that changes, so only a level's age means anything."""
        stamps = {
            name: data.SourceTimestamp
            for name, data in found.items()
            if name.rpartition(".")[2] == "level"
            and data.SourceTimestamp
            and data.SourceTimestamp.year > 1601
        }
        if not stamps:
            return {}
        clock = self._session.read([_CLOCK])[0].Value
        now = clock.Value if clock and isinstance(clock.Value, datetime) else datetime.now(UTC)
        return {name: max((now - stamp).total_seconds(), 0.0) for name, stamp in stamps.items()}

    def _fault(self, name: str, data: Any) -> str:
        if data.StatusCode is not None and not data.StatusCode.is_good():
            return f"The PLC at {self.url} gives {data.StatusCode.name} for node {self.tags.node(name)}."
        wanted = (int, float) if self.tags[name].bit is None else int
        if data.Value is None or not isinstance(data.Value.Value, wanted):
            listed = data.Value is not None and isinstance(data.Value.Value, list)
            return (
                f"Node {self.tags.node(name)} at {self.url} does not hold a single number of the tag's kind."
                + " For an element of an array, end the node with its index, as in [0]." * listed
            )
        return ""

    def _find_place(self, name: str) -> Place:
        """`s=Levels[2]` is a node on some servers, and on others an element of the node `s=Levels`."""
        node = self.tags.node(name)
        if match := _ELEMENT.fullmatch(node.identifier):
            own = node.identifier[0] == "s" and self._session.read([(self._node_id(node), None)])[0]
            if not own or (own.StatusCode and "BadNodeId" in own.StatusCode.name):
                return self._node_id(node._replace(identifier=match[1])), int(match[2])
        return self._node_id(node), None

    def _node_id(self, node: Node) -> ua.NodeId:
        indices = {uri: index for index, uri in enumerate(self._session.namespaces)}
        index = (
            indices.get(node.namespace, _UNKNOWN_NAMESPACE)
            if isinstance(node.namespace, str)
            else node.namespace
        )
        return node_id(node, index)

    def _open(self) -> None:
        if self._session.open():  # A restart may renumber the namespaces, and a new program retype the nodes.
            self._place.cache_clear()
            self._types.clear()


class OpcUaClient(OpcUaReader, Client):
    def __init__(self, address: Address, tags: TagMap, timeout_s: float) -> None:
        super().__init__(address, tags, timeout_s)
        self.timeout_s = timeout_s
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
        places = {name: self._place(name) for name in variants}
        whole = {name: place for name, place in places.items() if place[1] is None}
        written = self._session.write({place: variants[name] for name, place in whole.items()})
        statuses = dict(zip(whole, written, strict=True))
        for name, place in places.items():
            status = statuses[name] if name in whole else self._store_element(place, variants[name])
            if not status.is_good():
                raise RunError(
                    f"The PLC at {self.url} refused the write of {name} to node {self.tags.node(name)}: "
                    f"{status.name}."
                )

    def _store_element(self, place: Place, variant: ua.Variant) -> Any:
        """A server without index ranges gets the whole array back, with this element changed."""
        node, index = place
        part, whole = self._session.read([place, (node, None)])
        if part.Value is not None and isinstance(part.Value.Value, list) and len(part.Value.Value) == 1:
            (status,) = self._session.write({place: ua.Variant([variant.Value], variant.VariantType)})
            if status.is_good() or not any(word in status.name for word in ("IndexRange", "NotSupported")):
                return status
        if (status := _element(whole, index or 0).StatusCode) is not None and not status.is_good():
            return status
        values = [variant.Value if at == index else value for at, value in enumerate(whole.Value.Value)]
        return self._session.write({(node, None): ua.Variant(values, variant.VariantType)})[0]

    def _confirm(self, before: Mapping[str, ua.Variant]) -> None:
        """Some servers answer Good to a user who may only read, so the first change is read back."""
        deadline = time.monotonic() + self.timeout_s
        while [data.Value for data in self._fetch(list(before))] == list(before.values()):
            if time.monotonic() > deadline:
                raise RunError(
                    f"The PLC at {self.url} accepted the write of {next(iter(before))} but kept the old "
                    "value. Check that this user may write, and that the program does not overwrite it."
                )
            time.sleep(0.02)
        self._writes_land = True
