"""shadow."""

import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.hil import Page, PagePort, live_page
from pumptwin.cli.output import check_out, print_summary, progress
from twin.wording import percent, period


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """A first Ctrl-C ends the trial with its verdict so far, and a second ends the process."""
    stop, numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        restore()
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

    def restore() -> None:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)

    before = [signal.getsignal(number) for number in numbers]
    for number in numbers:
        signal.signal(number, handle)
    try:
        yield stop
    finally:
        restore()


def _announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _print_verdict(verdict: dict[str, Any]) -> None:
    data, fit = verdict["data"], verdict["model_fit"]
    print(
        f"Data: {data['samples']:,} samples, {percent(data['availability'])} available. Model fit: {fit['status']}."
    )
    for line in (*fit["remarks"], *verdict["caveats"], *verdict["reasons"]):
        print(line)
    for each in verdict["candidates"]:
        facts = [] if each["agreement"] is None else [f"It agreed {each['agreement']:.0%} of the time."]
        if outside_s := each["outside_training_s"]:
            facts.append(f"The flow was outside its training for {period(outside_s)}.")
        print(each["sentence"], *facts)


@app.command()
@o.taking(o.log_options)
def shadow(
    plant: o.Plant,
    plc: Annotated[
        str | None, Option("--plc", metavar="URL", help="The PLC to read. Nothing is written.")
    ] = None,
    log: Annotated[
        Path | None, Option("--log", help="A historian's export of levels and pump states.")
    ] = None,
    simulate: Annotated[
        bool, Option("--simulate", help="Try it beside a simulated station, sped up.")
    ] = False,
    controller: Annotated[
        list[str] | None,
        Option(
            "--controller",
            metavar="C",
            help="A candidate: plc, a policy, a PLC program, vote:C,C,C or module:Class.",
        ),
    ] = None,
    duration: Annotated[
        str | None, Option("--duration", help="How long to watch. Default: 7d, or the whole log.")
    ] = None,
    poll: Annotated[str | None, Option("--poll", help="The time between two reads. Default: 1s.")] = None,
    tags: o.Tags = None,
    column: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="NAME=HEADER",
            help="The column of a tank, a pump, or a state such as PUMP.auto.",
        ),
    ] = None,
    level_unit: o.LevelUnit = "m",
    seed: o.Seed = 0,
    no_guard: o.NoGuard = False,
    page: Page = False,
    page_port: PagePort = None,
    out: Annotated[
        Path | None, Option("--out", help="A folder for the journal and the results. A restart resumes it.")
    ] = None,
    as_json: o.Json = False,
    force: o.Force = False,
    **log_options: Any,
) -> None:
    """Judge candidates beside a real station, without touching it."""

    check_out(out, force=True)
    with (
        live_page(plant, "Shadow mode", page, page_port) as live,
        progress("Shadowing") as report,
        nullcontext() if log else _stop_on_signal() as stop,
    ):
        outcome = pumptwin.shadow(
            plant,
            controller,
            plc=plc,
            log=log,
            simulate=simulate,
            duration=duration,
            poll_every=poll,
            tags=tags,
            column=column,
            level_unit=level_unit,
            seed=seed,
            guard=not no_guard,
            out=out,
            overwrite=force,
            page=live,
            stop=stop,
            progress=report,
            announce=_announce,
            **log_options,
        )
    if as_json:
        print(json.dumps(outcome.summary, indent=1))
    else:
        print_summary(outcome.summary)
        _print_verdict(outcome.verdict)
    if outcome.folder:
        _announce(f"Report: {outcome.folder / 'report.html'}")
