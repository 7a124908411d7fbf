"""The embedded soft-PLC."""

import os
from collections.abc import Callable

from gateway.links.addresses import MODBUS, OPC_UA, server_url
from gateway.soft_plc import SoftPlc
from plc_programs.compiler import load_program

DEFAULT_MODBUS = "127.0.0.1:5020"


def run_plc(
    program: str | os.PathLike[str],
    modbus: str | None = None,
    opcua: str | None = None,
    scan_on_write: bool | None = None,
    on_ready: Callable[[SoftPlc], None] | None = None,
) -> None:
    """Scan a Structured Text file, and serve it at each HOST:PORT given, by default Modbus at 127.0.0.1:5020.

    `on_ready` gets the PLC once it listens, with its `urls`. It runs until its `stop` is called, or Ctrl-C.
    `scan_on_write` adds a scan after each write; by default, only for a program with the lock-step handshake.
    """
    places = {MODBUS: modbus, OPC_UA: opcua} if modbus or opcua else {MODBUS: DEFAULT_MODBUS}
    urls = [server_url(scheme, place) for scheme, place in places.items() if place]
    with SoftPlc(load_program(program), urls, scan_on_write) as plc:
        if on_ready:
            on_ready(plc)
        plc.run()
