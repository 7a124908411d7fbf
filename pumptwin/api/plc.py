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
    dialect: str | None = None,
) -> None:
    """Scan a program and serve its variables, until its `stop` is called or Ctrl-C.

    Args:
        program: A file or folder that `load_program` takes.
        modbus, opcua: HOST:PORT to listen at. The default is Modbus, at 127.0.0.1:5020.
        scan_on_write: Add a scan after each write. By default, only for a program with the lock-step
            handshake.
        on_ready: Gets the PLC once it listens, with its `urls` and `stop`.
        dialect: As for `load_program`.

    Raises:
        InputError: An address is wrong, or its port is taken.
        ProgramError: The program is wrong.
        ScanError: It stopped while running.
    """
    places = {MODBUS: modbus, OPC_UA: opcua} if modbus or opcua else {MODBUS: DEFAULT_MODBUS}
    urls = [server_url(scheme, place) for scheme, place in places.items() if place]
    with SoftPlc(load_program(program, dialect), urls, scan_on_write) as plc:
        if on_ready:
            on_ready(plc)
        plc.run()
