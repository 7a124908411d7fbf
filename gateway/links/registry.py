"""From a URL to a link, by the one table of protocols."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import NamedTuple

from gateway.links.addresses import MODBUS, OPC_UA, parse_url
from gateway.links.link import STALE_AFTER_S, Client, Listener, Reader
from plc_programs.tags import TagMap


class Classes(NamedTuple):
    """By name, so that a protocol is imported only when it is used: asyncua takes about a second."""

    client: str
    reader: str
    listener: str


PROTOCOLS = {
    MODBUS: Classes(  # over TCP, and as RTU over TCP or a serial port
        "gateway.links.modbus.client:ModbusClient",
        "gateway.links.modbus.client:ModbusReader",
        "gateway.links.modbus.listener:ModbusListener",
    ),
    OPC_UA: Classes(
        "gateway.links.opcua.client:OpcUaClient",
        "gateway.links.opcua.client:OpcUaReader",
        "gateway.links.opcua.listener:OpcUaListener",
    ),
}


def connect(url: str, tags: TagMap, timeout_s: float | None = None) -> Client:
    """Connect to the PLC at `url`, to read and write `tags`. `timeout_s` replaces that of the URL.

    InputError for a bad URL. RunError if the PLC cannot be reached now; later outages are ridden out.
    """
    address = parse_url(url)
    return resolve_name(PROTOCOLS[address.scheme].client)(address, tags, timeout_s or address.timeout_s)


def connect_read_only(url: str, tags: TagMap, timeout_s: float | None = None) -> Reader:
    """As `connect`, with no way to write. Each `read` connects if it must, so the PLC may be down at the start."""
    address = parse_url(url)
    return resolve_name(PROTOCOLS[address.scheme].reader)(address, tags, timeout_s or address.timeout_s)


def listen(
    url: str, tags: TagMap, initial: Mapping[str, float] | None = None, stale_after_s: float = STALE_AFTER_S
) -> Listener:
    """Serve `tags` at `url`; port 0 takes a free one. InputError if the port is taken.

    `initial` is published before the port opens, so that no master takes zeros for an empty tank. A Modbus
    master can write only coils and holding registers.
    """
    address = parse_url(url)
    return resolve_name(PROTOCOLS[address.scheme].listener)(address, tags, initial or {}, stale_after_s)
