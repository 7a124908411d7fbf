"""import."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out
from pumptwin.report.wording import counted


@app.command("import")
def import_model(
    model: Annotated[Path, Argument(metavar="MODEL.inp", help="A SWMM 5 input file.")],
    out: Annotated[
        Path | None,
        Option(
            "--out", metavar="DIR", help="A folder for plant.toml and inflows.csv. Default: the model's name."
        ),
    ] = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Turn a SWMM model into a plant file and an inflow log."""
    from pumptwin.api.import_model import LOG_FILE, PLANT_FILE, import_swmm

    out = out or Path(model.stem)
    if model.is_file():
        check_out(out, force)
    imported = import_swmm(model, out, overwrite=force)
    plant, log = out / PLANT_FILE, None if imported.log is None else out / LOG_FILE
    summary = imported.to_dict()
    if as_json:
        print(json.dumps(summary | {"plant_file": str(plant), "log_file": log and str(log)}, indent=1))
        return
    counts = [counted(len(names), table[:-1]) for table, names in summary["parts"].items() if names]
    print(f"{imported.plant.name}: {', '.join(counts)}")
    for kind in dict.fromkeys(note.kind for note in imported.notes):
        print(
            f"\n{kind.capitalize()}", *(f"- {note}" for note in imported.notes if note.kind == kind), sep="\n"
        )
    print(f'\nNext: pumptwin replay "{plant}" "{log}"' if log else f'\nNext: pumptwin run "{plant}"')
