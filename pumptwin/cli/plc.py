"""plc."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pumptwin.cli import app

if TYPE_CHECKING:
    from gateway.soft_plc import SoftPlc


@app.command()
def plc(
    program: Annotated[
        Path, Argument(metavar="PROGRAM", help="A .st file, PLCopen XML or a TwinCAT project.")
    ],
    modbus: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve Modbus TCP here. With neither option: 127.0.0.1:5020."),
    ] = None,
    opcua: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve OPC UA here.")] = None,
    scan_on_write: Annotated[
        bool | None,
        Option(help="Also scan after each write. Default: only for a program with the lock-step handshake."),
    ] = None,
    dialect: Annotated[
        str | None,
        Option(
            metavar="NAME", help="openplc-v3, openplc-v4, codesys or twincat. Default: what the file shows."
        ),
    ] = None,
) -> None:
    """Run a program on the soft-PLC, with OpenPLC's address map."""
    from pumptwin.api.plc import run_plc

    def announce(running: "SoftPlc") -> None:
        scans = (
            f"every {running.program.interval_s * 1000:g} ms"
            + " and after each write" * running.scan_on_write
        )
        print(f"Scanning {program} {scans}. Ctrl-C stops it.", *running.urls, sep="\n", flush=True)

    with suppress(KeyboardInterrupt):
        run_plc(program, modbus, opcua, scan_on_write, announce, dialect)
