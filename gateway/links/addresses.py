"""The URLs of PLCs and of our own servers."""

import errno
import ipaddress
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from twin.durations import seconds
from twin.errors import InputError

MODBUS, OPC_UA = "modbus", "opc.tcp"
RTU, SERIAL = "rtu", "serial"  # Modbus RTU over TCP, and on a serial port
LOOPBACK = "127.0.0.1"
TIMEOUT_S = 2.0
_PORTS = {MODBUS: 502, OPC_UA: 4840}
_SCHEMES = (MODBUS, f"{MODBUS}+{RTU}", f"{MODBUS}+{SERIAL}", OPC_UA)


class _Option(NamedTuple):
    field: str  # of an Address
    schemes: tuple[str, ...]
    read: Callable[[str], Any]
    fits: Callable[[Any], bool]
    takes: str


def _seconds(text: str) -> float:
    return float(text) if text.replace(".", "", 1).isdecimal() else seconds(text)


def _age_s(text: str) -> float:
    return math.inf if text == "off" else _seconds(text)


_ON_SERIAL, _ON_OPC_UA = _SCHEMES[2:3], _SCHEMES[3:]
_OPTIONS = {
    "unit": _Option("unit", _SCHEMES[:3], int, range(256).__contains__, "0 to 255"),
    "baud": _Option("baud", _ON_SERIAL, int, range(50, 4_000_001).__contains__, "a rate such as 9600"),
    "parity": _Option(
        "parity", _ON_SERIAL, str.lower, ("none", "even", "odd").__contains__, "none, even or odd"
    ),
    "stop_bits": _Option("stop_bits", _ON_SERIAL, int, (1, 2).__contains__, "1 or 2"),
    "timeout": _Option("timeout_s", _SCHEMES, _seconds, lambda s: 0.01 <= s <= 120, "0.01 to 120 seconds"),
    "max_age": _Option("max_age_s", _ON_OPC_UA, _age_s, lambda s: s >= 1, "a time of 1s or more, or off"),
    "security": _Option(
        "security", _ON_OPC_UA, str.lower, ("encrypt", "sign").__contains__, "encrypt or sign"
    ),
}


@dataclass(frozen=True)
class Address:
    scheme: str  # MODBUS in any framing, or OPC_UA
    host: str
    port: int
    path: str = ""  # of an OPC UA endpoint or a serial port
    framing: str = ""  # RTU or SERIAL
    unit: int = 1
    baud: int = 19_200  # This and the parity are the Modbus standard's defaults.
    parity: str = "even"
    stop_bits: int = 1
    timeout_s: float = TIMEOUT_S
    max_age_s: float = 120.0  # of a level's timestamp
    security: str = "encrypt"

    def __str__(self) -> str:
        given = [
            f"{key}={'off' if value == math.inf else str(value).removesuffix('.0')}"
            for key, option in _OPTIONS.items()
            if (value := getattr(self, option.field)) != getattr(Address, option.field)
        ]
        return f"{self.endpoint}?{'&'.join(given)}".removesuffix("?")

    @property
    def endpoint(self) -> str:
        """The URL without its options."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        place = "" if self.framing == SERIAL else f"{host}:{self.port}"
        return f"{'+'.join(filter(None, (self.scheme, self.framing)))}://{place}{self.path}"

    @property
    def device(self) -> str:
        """The same for each way of writing one PLC's URL."""
        endpoint = self.endpoint.replace("://localhost:", f"://{LOOPBACK}:").rstrip("/")
        return endpoint + f"?unit={self.unit}" * (self.unit != 1)

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_url(url: str) -> Address:
    """A URL of one of `_SCHEMES`, with any of `_OPTIONS`. Without a host, it is this machine."""
    if "@" in url:  # The URL may hold a password, so it is not repeated.
        raise InputError(
            "A URL must not hold a user or password. Set PUMPTWIN_OPCUA_USER and PUMPTWIN_OPCUA_PASSWORD."
        )

    def wrong(remedy: str = "") -> InputError:
        usual = (
            "Write modbus://HOST:PORT, opc.tcp://HOST:PORT/PATH, or for Modbus RTU "
            "modbus+serial:///dev/ttyUSB0 or modbus+rtu://HOST:PORT."
        )
        return InputError(f"{url!r:.100} is not the address of a PLC. {remedy or usual}")

    try:
        parts = urlsplit(url)
        scheme, _, framing = parts.scheme.partition("+")
        if framing == SERIAL:
            host, port, path = "", 0, parts.netloc + parts.path
        else:
            host, path = (parts.hostname or LOOPBACK).encode("idna").decode(), parts.path
            port = _PORTS[scheme] if parts.port is None else parts.port
    except (ValueError, KeyError):
        raise wrong() from None
    has_path = scheme == OPC_UA or framing == SERIAL
    if parts.scheme not in _SCHEMES or not (path if framing == SERIAL else parts.netloc):
        raise wrong()
    if path.strip("/") and not has_path:
        raise wrong()
    own, options = {key: each for key, each in _OPTIONS.items() if parts.scheme in each.schemes}, {}
    for key, text in parse_qsl(parts.query, keep_blank_values=True):
        if key not in own:
            raise wrong(f"Its options are {', '.join(own)}, joined by &.")
        try:
            options[own[key].field] = value = own[key].read(text)
        except (ValueError, InputError):
            value = None
        if value is None or not own[key].fits(value):
            raise wrong(f"Its {key} takes {own[key].takes}.")
    if framing == SERIAL and options.get("unit") == 0:
        raise wrong("On a serial line, unit 0 would write to every device. Give the PLC's own.")
    return Address(scheme, host, port, path * has_path, framing, **options)


def server_url(scheme: str, place: str) -> str:
    """The URL for an option such as `--modbus HOST:PORT`. A bare port stays on loopback."""
    if "://" not in place:
        place = f"{scheme}://{':' * place.isdigit()}{place}"
    address = parse_url(place)
    if address.scheme != scheme:
        raise InputError(f"{address} is not a {scheme} address. Give HOST:PORT.")
    return str(address)


def cannot_listen(address: Address, error: OSError) -> InputError:
    if error.errno == errno.EADDRINUSE:
        return InputError(f"Cannot serve {address}: port {address.port} is already in use. Choose another.")
    return InputError(f"Cannot serve {address}: {error.strerror or error}. Choose another address or port.")
