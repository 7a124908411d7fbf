"""drive."""

import json
import sys
import time
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.hil import LevelWrites, Page, PagePort, live_page
from pumptwin.cli.output import check_out, print_findings, print_table


@app.command()
def drive(
    plant: o.Plant,
    plc: Annotated[str, Option("--plc", metavar="URL", help="The station's PLC.")],
    controller: Annotated[
        str, Option("--controller", metavar="C", help="A policy file, vote:C,C,C or module:Class.")
    ],
    allow_writes: Annotated[
        bool, Option("--allow-writes", help="Needed: the writes move real pumps.")
    ] = False,
    tags: o.Tags = None,
    duration: Annotated[str | None, Option("--duration", help="Such as 12h. Default: until Ctrl-C.")] = None,
    interval: Annotated[
        str | None, Option("--interval", help="The time between polls. Default: a step, and at most 1s.")
    ] = None,
    seed: o.Seed = 0,
    no_guard: o.NoGuard = False,
    level_writes: LevelWrites = 48,
    page: Page = False,
    page_port: PagePort = None,
    out: o.Out = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Let an agent steer a station's PLC.

    It moves the start and stop levels, or sends setpoints.
    """
    from pumptwin.api.observed import ESTIMATED, observed_table
    from pumptwin.report.findings import Finding

    def announce(event: str) -> None:
        with suppress(OSError):  # The terminal may have closed.
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {event}", file=sys.stderr, flush=True)

    check_out(out, force)
    with live_page(plant, "Driving", page, page_port) as live:
        observed = pumptwin.drive(
            plant,
            plc,
            controller,
            allow_writes=allow_writes,
            tags=tags,
            duration=duration,
            interval=interval,
            seed=seed,
            guard=not no_guard,
            level_writes=level_writes,
            page=live,
            on_event=announce,
        )
    summary = observed.to_dict()
    if out:  # first, since nothing can be printed to a terminal that has closed
        observed.save(out, force)
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        caption, headers, row = observed_table(summary)
        print_table(f"{summary['plant']}: {caption}", headers, [row])
        print(ESTIMATED)
        print_findings(Finding(**each) for each in summary["findings"])
    if out:
        print(f"Report: {out / 'report.html'}", file=sys.stderr)
    if summary["results"][0].get("levels_restored") is False:
        raise Exit(1)
