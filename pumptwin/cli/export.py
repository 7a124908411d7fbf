"""export."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out

_PURPOSES = {
    "program.st": "the function block, with a wrapper for OpenPLC",
    "program.xml": "the same as PLCopen XML",
    "program.tags.toml": "its tag map",
    "serve.st": "the same logic for a PLC that polls pumptwin serve",
    "serve.tags.toml": "the registers that serve offers",
    "mbconfig.cfg": "OpenPLC's slave-device configuration",
    "commissioning.md": "its settings and wiring, and what to check before it runs a pump",
}


@app.command()
def export(
    source: Annotated[str, Argument(metavar="PLANT|POLICY", help="A plant file or name, or a policy file.")],
    controller: Annotated[
        str | None, Option("--controller", metavar="C", help="plc (the default) or a policy file.")
    ] = None,
    field: Annotated[
        bool,
        Option("--field", help="For a real station: %I inputs, the PLC's own time, supervision, no marker."),
    ] = False,
    supervisor: Annotated[
        bool,
        Option("--supervisor", help="Add the field build's enable and hard limits to a simulation build."),
    ] = False,
    station: Annotated[
        str | None, Option("--station", metavar="TANK", help="Only the pumps and valves that work this tank.")
    ] = None,
    stale_after: Annotated[
        str | None,
        Option(
            "--stale-after",
            metavar="TIME",
            help="The age at which a level from elsewhere is stale. Default: 10min.",
        ),
    ] = None,
    serve_at: Annotated[
        str, Option("--serve-at", metavar="HOST:PORT", help="Where OpenPLC will find pumptwin serve.")
    ] = "127.0.0.1:5021",
    remote_io: Annotated[
        str | None,
        Option("--remote-io", metavar="HOST:PORT", help="With --field: the Modbus I/O that OpenPLC polls."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            "--out", help="A folder, or FILE.st, for the program and its tag map. Default: print the program."
        ),
    ] = None,
    force: o.Force = False,
) -> None:
    """Write a PLC program and its tag map.

    The program comes as Structured Text and as PLCopen XML.
    """
    from pumptwin.api.export import is_program_name, tags_beside

    one_file = out is not None and is_program_name(out)
    check_out(None if one_file else out, force)
    files = pumptwin.export(
        source,
        controller,
        field=field,
        supervisor=supervisor,
        station=station,
        stale_after=stale_after,
        serve_at=serve_at,
        remote_io=remote_io,
        out=out,
        overwrite=force,
        on_event=lambda sentence: print(sentence, file=sys.stderr),
    )
    if out is None:
        print(files["program.st"], end="")
        print("Add --out DIR to save this program with its tag map.", file=sys.stderr)
        return
    if one_file:
        print(f"{out}: the program\n{tags_beside(out)}: its tag map")
        return
    for name in filter(files.__contains__, _PURPOSES):
        print(f"{out / name}: {_PURPOSES[name]}")
    if not field and "serve.st" not in files:
        print("There is no build for serve: the plant needs more registers than OpenPLC can poll.")
