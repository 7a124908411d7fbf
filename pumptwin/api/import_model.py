"""`import`: a SWMM model as a plant file and an inflow log."""

import os
import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from twin.engines.swmm.converting import Conversion, convert
from twin.files import atomic_folder, refuse_existing

PLANT_FILE, LOG_FILE = "plant.toml", "inflows.csv"
TABLES = ("tanks", "pumps", "valves", "orifices", "weirs", "mains", "inflows", "demands")


@dataclass(frozen=True, eq=False)
class ImportedModel(Conversion):
    """`notes` lists all that the plant leaves out of the model, or had to assume."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "plant": self.plant.name,
            "parts": {table: list(getattr(self.plant, table)) for table in TABLES},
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
    """Convert a SWMM model to a plant.

    Args:
        model: The .inp file.
        out: A folder to save the result in.
        overwrite: Replace an earlier result.

    Returns:
        The plant, with notes on what it leaves out.

    Raises:
        InputError: The model cannot be read or converted, or `out` already holds a result.
    """
    if out is not None:
        refuse_existing(Path(out), overwrite)
    imported = ImportedModel(**vars(convert(Path(model))))
    if out is not None:
        imported.save(out, overwrite)
    return imported
