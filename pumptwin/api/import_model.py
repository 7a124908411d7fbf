"""`import`: a SWMM or EPANET model as a plant file and an inflow log."""

import os
import textwrap
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from controllers.switches import LevelSwitches
from twin.engines.importing.check import Conversion, convert
from twin.engines.models import load_model
from twin.files import atomic_folder, refuse_existing
from twin.simulation import simulate

PLANT_FILE, LOG_FILE = "plant.toml", "inflows.csv"
TABLES = ("tanks", "pumps", "valves", "orifices", "weirs", "mains", "zones", "inflows", "demands", "spills")


@dataclass(frozen=True, eq=False)
class ImportedModel(Conversion):
    """`notes` lists all that the plant leaves out of the model, or had to assume.

    `engine` and `twin` are their figures under the model's own controls. `mismatch` is empty if they agree.
    """

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "plant": self.plant.name,
            "parts": {table: list(getattr(self.plant, table)) for table in TABLES},
            "outfalls": self.plant.outfalls,
            "check": {
                "engine_name": self.engine_name,
                "engine": self.engine._asdict(),
                "twin": self.twin and self.twin._asdict(),
                "usable": not self.mismatch,
                "mismatch": self.mismatch,
            },
            "log_rows": 0 if self.log is None else len(self.log),
            "notes": [asdict(note) for note in self.notes],
        }

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write plant.toml, with the notes as comments, and inflows.csv if the model has inflows."""
        comments = []
        for note in self.notes:
            text = "".join(filter(str.isprintable, f"{note.kind.capitalize()}: {note}"))
            comments += textwrap.wrap(text, 110, initial_indent="# ", subsequent_indent="#   ")
        with atomic_folder(Path(folder), overwrite) as scratch:
            (scratch / PLANT_FILE).write_text(
                "\n".join([*comments, "", self.plant.to_toml()]), encoding="utf-8"
            )
            if self.log is not None:
                self.log.write_csv(
                    scratch / LOG_FILE, datetime_format="%Y-%m-%dT%H:%M:%SZ", float_scientific=False
                )


def import_swmm(
    model: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> ImportedModel:
    """Measure a plant from a run of SWMM or EPANET, and replay it against that run.

    Args:
        model: The .inp file.
        out: A folder to save the result in.
        overwrite: Replace an earlier result.

    Returns:
        The plant, with notes on what it leaves out, and both sets of figures. A twin that is over 5% out says so in
        `mismatch`, and its plant then runs only with `model=`.

    Raises:
        InputError: The model cannot be read or converted, or `out` already holds a result.
        RunError: The engine failed.
    """
    if out is not None:
        refuse_existing(Path(out), overwrite)
    imported = ImportedModel(
        **vars(convert(load_model(model), partial(simulate, controller=LevelSwitches())))
    )
    if out is not None:
        imported.save(out, overwrite)
    return imported
