"""explain."""

from typing import Annotated

from typer import Argument, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, progress
from pumptwin.cli.reproduce import Out, finish_document


@app.command()
def explain(
    subject: Annotated[
        str, Argument(metavar="POLICY|PLANT", help="A policy file, or a plant with --controller.")
    ],
    controller: Annotated[
        str | None,
        Option(
            "--controller", metavar="C", help="plc, a policy file, a PLC program, vote:C,C,C or module:Class."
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

    check_out(out, force)
    with progress("Explaining"):
        document = pumptwin.explain(
            subject,
            controller,
            level=level,
            time=time,
            inflow=inflow,
            running=running,
            tags=tags,
            guard=not no_guard,
        )
    finish_document(document, out, as_json, force)
