"""probe."""

import json
import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pumptwin
from pumptwin.cli import app, options

if TYPE_CHECKING:
    from rich.table import Table

    from pumptwin.api.probe import Probe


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

    from twin.durations import seconds

    watching = sys.stdout.isatty() and not once
    probes = pumptwin.probe(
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
