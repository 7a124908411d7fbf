"""reproduce."""

import json
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, print_table, progress

if TYPE_CHECKING:
    from pumptwin.api.document import Document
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


def finish_document(document: "Document", out: Path | None, as_json: bool, force: bool) -> None:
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

    check_out(out, force)
    with progress("Reproducing") as report:
        document = pumptwin.reproduce(study, seed=seed, quick=quick, progress=report)
    finish_document(document, out, as_json, force)
