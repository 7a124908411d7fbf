"""report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pumptwin.cli import app
from pumptwin.cli import options as o


@app.command()
def report(
    path: Annotated[
        Path, Argument(metavar="PATH", help="The folder of a run or a study, or a shadow journal.")
    ],
    out: Annotated[
        Path | None, Option("--out", help="The page to write. Default: report.html, in PATH.")
    ] = None,
    force: o.Force = False,
) -> None:
    """Write the report of stored results, or of a running trial."""
    from pumptwin.api.report import rebuild_report

    print(f"Report: {rebuild_report(path, out, force)}")
