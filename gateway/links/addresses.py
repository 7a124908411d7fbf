"""The URLs of PLCs and of our own servers."""

import errno
import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from twin.errors import InputError

MODBUS, OPC_UA = "modbus", "opc.tcp"
LOOPBACK = "127.0.0.1"
_PORTS = {MODBUS: 502, OPC_UA: 4840}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str = ""
    unit: int = 1

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}" + f"?unit={self.unit}" * (self.unit != 1)

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_url(url: str) -> Address:
    """`modbus://HOST:PORT?unit=N` or `opc.tcp://HOST:PORT/PATH`. Without a host, it is this machine."""
    if "@" in url:  # The URL may hold a password, so it is not repeated.
        raise InputError(
            "A URL must not hold a user or password. Set PUMPTWIN_OPCUA_USER and PUMPTWIN_OPCUA_PASSWORD."
        )
    wrong = InputError(
        f"{url!r:.100} is not the address of a PLC. "
        "Write modbus://HOST:PORT, with ?unit=0 to 255 if needed, or opc.tcp://HOST:PORT/PATH."
    )
    try:
        parts = urlsplit(url)
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
        host = (parts.hostname or LOOPBACK).encode("idna").decode()
    except (ValueError, KeyError):
        raise wrong from None
    if parts.scheme == OPC_UA and parts.netloc and not parts.query:
        return Address(OPC_UA, host, port, parts.path)
    query = re.fullmatch(r"unit=([0-9]{1,3})", parts.query or "unit=1")
    if (
        not parts.netloc
        or parts.scheme != MODBUS
        or parts.path.strip("/")
        or not query
        or int(query[1]) > 255
    ):
        raise wrong
    return Address(MODBUS, host, port, unit=int(query[1]))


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
