"""import."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out
from twin.wording import counted

if TYPE_CHECKING:
    from pumptwin.api.import_model import ImportedModel

_ROWS = (("Pumped, m3", ",.0f"), ("Spilled, m3", ",.0f"), ("Starts", ","), ("Energy cost", ",.2f"))


def _comparison(imported: "ImportedModel") -> list[str]:
    rows = [f"{'':12}{imported.engine_name:>14}{'Twin':>14}"]
    for place, (label, form) in enumerate(_ROWS):
        theirs, ours = imported.engine[place], imported.twin and imported.twin[place]
        rows.append(f"{label:12}{theirs:>14{form}}{'-' if ours is None else format(ours, form):>14}")
        rows[-1] += f"{ours / theirs - 1:>+9.1%}" if ours is not None and theirs >= 0.5 else ""
    return rows


@app.command("import")
def import_(
    model: Annotated[Path, Argument(metavar="MODEL.inp", help="A SWMM or EPANET input file.")],
    out: Annotated[
        Path | None,
        Option(
            "--out", metavar="DIR", help="A folder for plant.toml and inflows.csv. Default: the model's name."
        ),
    ] = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Turn a SWMM or EPANET model into a plant file and a log.

    It checks the twin against the engine.
    """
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
    for kind, meaning in (("works", "treated"), ("brook", "overflow")):
        if names := [name for name, own in imported.plant.outfalls.items() if own == kind]:
            print(f"Outfalls taken as {kind}, where what arrives is {meaning}: {', '.join(names)}")
    if imported.plant.outfalls:
        print("If one is wrong, change it under [outfalls] in the plant file.")
    for kind in dict.fromkeys(note.kind for note in imported.notes):
        print(
            f"\n{kind.capitalize()}", *(f"- {note}" for note in imported.notes if note.kind == kind), sep="\n"
        )
    print("", *_comparison(imported), sep="\n")
    if imported.mismatch:
        print(f"\nThe twin does not match, and is refused: {imported.mismatch}")
        print(f'\nNext: pumptwin run "{plant}" --model "{model}"')
        return
    print("\nThe twin is within 5%.")
    print(f'\nNext: pumptwin replay "{plant}" "{log}"' if log else f'\nNext: pumptwin run "{plant}"')
