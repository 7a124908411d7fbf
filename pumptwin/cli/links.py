"""`plc` and `probe`."""

import json
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pumptwin.cli import app, options

if TYPE_CHECKING:
    from rich.table import Table

    from gateway.soft_plc import SoftPlc
    from pumptwin.probing import Probe


@app.command()
def plc(
    program: Annotated[Path, Argument(metavar="FILE.st", help="A Structured Text program.")],
    modbus: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve Modbus TCP here. With neither option: 127.0.0.1:5020."),
    ] = None,
    opcua: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve OPC UA here.")] = None,
    scan_on_write: Annotated[
        bool | None,
        Option(help="Also scan after each write. Default: only for a program with the lock-step handshake."),
    ] = None,
) -> None:
    """Run a program on the embedded soft-PLC, with OpenPLC's address map."""
    from pumptwin.soft_plc import run_plc

    def announce(running: "SoftPlc") -> None:
        scans = (
            f"every {running.program.interval_s * 1000:g} ms"
            + " and after each write" * running.scan_on_write
        )
        print(f"Scanning {program} {scans}. Ctrl-C stops it.", *running.urls, sep="\n", flush=True)

    with suppress(KeyboardInterrupt):
        run_plc(program, modbus, opcua, scan_on_write, announce)


@app.command()
def probe(
    url: Annotated[str, Argument(metavar="URL", help="modbus://HOST:PORT or opc.tcp://HOST:PORT/PATH.")],
    tags: options.Tags = None,
    plant: Annotated[
        str | None, Option("--plant", metavar="PLANT", help="Use this plant's default map. Default: poster.")
    ] = None,
    once: Annotated[bool, Option("--once", help="Read once, the default outside a terminal.")] = False,
    count: Annotated[int | None, Option(min=1, help="Read this many times.")] = None,
    interval: Annotated[str, Option(help="The time between two reads.")] = "1s",
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON for each read.")] = False,
) -> None:
    """Show the live, decoded values of a PLC. It only reads."""
    from rich.console import Console
    from rich.live import Live

    from pumptwin import probing
    from twin.durations import seconds

    watching = sys.stdout.isatty() and not once
    probes = probing.probe(
        url, tags, plant, 1 if once else count or (None if watching else 1), seconds(interval)
    )
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    with suppress(KeyboardInterrupt):
        if as_json:
            for found in probes:
                print(json.dumps(found.to_dict()), flush=True)
        elif watching:
            with Live(_table(next(probes)), console=console, auto_refresh=False) as live:
                for found in probes:
                    live.update(_table(found), refresh=True)
        else:
            for found in probes:
                console.print(_table(found))


def _table(found: "Probe") -> "Table":
    from rich.table import Column, Table

    faults = dict.fromkeys(tag.reading.fault for tag in found.tags.values() if math.isnan(tag.reading.value))
    table = Table(
        Column("tag", overflow="fold"),
        Column("place", overflow="fold"),
        Column("value", justify="right", no_wrap=True),
        "unit",
        "quality",
        title=f"{found.url} at {found.time.astimezone():%H:%M:%S}",
        caption="\n".join(faults),
        title_justify="left",
        caption_justify="left",
        min_width=70,
        box=None,
    )
    for name, tag in found.tags.items():
        value, good, age_s, fault = tag.reading
        if math.isnan(value):
            shown, quality = "-", "bad" + f", last read {age_s:.0f} s ago" * (1 <= age_s < math.inf)
        else:
            shown, quality = f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}", "good" if good else fault
        table.add_row(name, tag.place, shown, tag.unit, quality, style=None if good else "red")
    return table
