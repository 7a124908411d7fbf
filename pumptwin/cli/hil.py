"""hil and serve."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.run import compare_and_finish

if TYPE_CHECKING:
    from pumptwin.api.summary import Summary
    from pumptwin.report.live import LivePage

Speed = Annotated[
    float | None,
    Option(
        "--speed", help="Pace the twin at this multiple of real time. Default: as fast as lock-step goes."
    ),
]
LevelWrites = Annotated[
    int, Option("--level-writes", help="The most writes a day to each start or stop level of the PLC.")
]
Page = Annotated[bool, Option("--page", help="Show a live page on this machine.")]
PagePort = Annotated[int | None, Option("--page-port", help="The live page's port. Default: a free one.")]


@contextmanager
def live_page(plant: str, title: str, wanted: bool, port: int | None) -> Iterator["LivePage | None"]:
    if not wanted and port is None:
        yield None
        return
    from pumptwin.report.live import LivePage
    from twin.model.plant import load_plant

    with LivePage(load_plant(plant), title, port or 0) as page:
        print(f"Live page: {page.url}", file=sys.stderr, flush=True)
        yield page


def _run_loop(
    work: Callable[..., "Summary"],
    title: str,
    plant: str,
    *,
    speed: Speed = None,
    model: o.Model = None,
    duration: o.Duration = None,
    regime: o.Regime = None,
    storms: o.Storms = False,
    page: Page = False,
    page_port: PagePort = None,
    log: o.Log = None,
    column: o.Columns = None,
    **options: Any,
) -> None:
    """What hil and serve share, options included."""
    flows = {"duration": duration, "regime": regime, "storms": storms, "log": log, "column": column}
    with live_page(plant, title, page, page_port) as live:
        summary = compare_and_finish(
            partial(work, plant, model=model, speed=speed, page=live, **flows), title, **options
        )
    if not options["as_json"]:
        facts = summary.extra
        clauses = [f"{facts['steps']:,} steps in {facts['timing']} with the PLC at {facts['plc_url']}"]
        if facts["late_steps"] or facts["timing"] == "real time":
            clauses.append(f"{facts['late_steps']:,} were late")
        if facts["unfollowed_steps"]:
            clauses.append(f"in {facts['unfollowed_steps']:,} it did not follow the controller")
        print(f"{'; '.join(clauses)}.")
    if "stopped" in summary.extra:
        raise Exit(130)


@app.command()
@o.taking(_run_loop, o.log_options, compare_and_finish)
def hil(
    plant: o.Plant,
    plc: Annotated[
        str | None, Option("--plc", metavar="URL", help="A running PLC. Default: the soft-PLC.")
    ] = None,
    program: Annotated[
        Path | None,
        Option(
            "--program", metavar="PROGRAM", help="The soft-PLC's program. Default: the plant's exported one."
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            "--protocol", help="The soft-PLC's: modbus or opcua. Default: modbus, if it reaches every tag."
        ),
    ] = None,
    tags: o.Tags = None,
    allow_writes: Annotated[
        bool,
        Option("--allow-writes", help="Write simulated levels to a PLC that shows no simulation marker."),
    ] = False,
    level_writes: LevelWrites = 48,
    **options: Any,
) -> None:
    """Run the twin against a PLC, alone or steered by a controller."""

    work = partial(
        pumptwin.hil,
        plc=plc,
        program=program,
        protocol=protocol,
        allow_writes=allow_writes,
        level_writes=level_writes,
    )
    _run_loop(work, "Hardware in the loop", plant, tags=tags, **options)


@app.command()
@o.taking(_run_loop, o.log_options, compare_and_finish)
def serve(
    plant: o.Plant,
    modbus: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve Modbus TCP here. With neither option: 127.0.0.1:5021."),
    ] = None,
    opcua: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve OPC UA here.")] = None,
    tags: Annotated[
        Path | None, Option("--tags", help="A tag map. Default: the serve.tags.toml that export gives.")
    ] = None,
    **options: Any,
) -> None:
    """Offer the twin as remote I/O, and run it when a PLC polls it."""

    def announce(urls: list[str]) -> None:
        print(f"Waiting for a PLC to poll {' or '.join(urls)}", file=sys.stderr, flush=True)

    work = partial(pumptwin.serve, modbus=modbus, opcua=opcua, on_ready=announce)
    _run_loop(work, "Remote I/O", plant, tags=tags, **options)
