"""reproduce and explain."""

import json
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, print_table, progress

if TYPE_CHECKING:
    from pumptwin.documents import Document
    from pumptwin.report.page import Section

Out = Annotated[Path | None, Option("--out", help="A folder for summary.json and report.html.")]
WIDTH = 110


def _print_sections(sections: "list[Section]") -> None:
    """Findings and tables. Charts and method are left to the page."""
    from pumptwin.report.page import Callout, Table

    for section in sections:
        for block in section.blocks:
            if isinstance(block, Callout):
                print(textwrap.fill(block.text, WIDTH), end="\n\n")
            elif isinstance(block, Table):
                rows = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in block.rows]
                print_table(section.title, block.headers, rows, block.left)
                print(textwrap.fill(block.caption, WIDTH), end="\n\n" if block.caption else "\n")


def _finish(document: "Document", out: Path | None, as_json: bool, force: bool) -> None:
    if as_json:
        print(json.dumps(document.to_dict(), indent=1))
    else:
        _print_sections(document.sections)
    if out:
        with progress("Drawing") as report:
            document.save(out, force, report)
        print(f"Report: {out / 'report.html'}", file=sys.stderr)


@app.command()
def reproduce(
    study: Annotated[str, Argument(metavar="STUDY", help="thesis or poster.")],
    seed: o.Seed = 0,
    quick: Annotated[bool, Option("--quick", help="A small run, to try the command.")] = False,
    out: Out = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Repeat the experiments of the thesis or the poster."""
    from pumptwin import reproduction

    check_out(out, force)
    with progress("Reproducing") as report:
        document = reproduction.reproduce(study, seed=seed, quick=quick, progress=report)
    _finish(document, out, as_json, force)


@app.command()
def explain(
    subject: Annotated[
        str, Argument(metavar="POLICY|PLANT", help="A policy file, or a plant with --controller.")
    ],
    controller: Annotated[
        str | None,
        Option(
            "--controller", metavar="C", help="plc, a policy file, a .st file, vote:C,C,C or module:Class."
        ),
    ] = None,
    level: Annotated[
        list[str] | None,
        Option("--level", metavar="[TANK=]M", help="A level in m. Default: the tank's initial level."),
    ] = None,
    time: Annotated[str, Option("--time", help='Such as 08:00, "sat 08:00" or 2024-08-01T08:00.')] = "12:00",
    inflow: Annotated[
        list[str] | None,
        Option(
            "--inflow", metavar="[TANK=]M3S", help="Inflow less demand, in m3/s. Default: the plant file's."
        ),
    ] = None,
    running: Annotated[bool, Option("--running", help="The pumps are running already.")] = False,
    tags: o.Tags = None,
    no_guard: o.NoGuard = False,
    out: Out = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Say what a controller does in a state, and why. With --out, map its policy and values."""
    from pumptwin import explaining

    check_out(out, force)
    with progress("Explaining"):
        document = explaining.explain(
            subject,
            controller,
            level=level,
            time=time,
            inflow=inflow,
            running=running,
            tags=tags,
            guard=not no_guard,
        )
    _finish(document, out, as_json, force)
