"""A finished study, as data and as files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from pumptwin.fleet.findings import findings_by_faults
from pumptwin.fleet.ranking import rank
from pumptwin.fleet.work import Row
from pumptwin.report.study import write_study_report
from twin.files import atomic_folder, write_parquet, write_summary

TABLE = "results.parquet"


@dataclass(frozen=True, eq=False)
class StudyResult:
    """A study's `table`, with a row for each case, and how many cases were `reused` from an earlier call."""

    name: str
    table: pl.DataFrame  # a row for each case
    reused: int = 0  # cases that an earlier run had finished
    logs: tuple[str, ...] = ()  # what the other cases read, a sentence for each column

    @cached_property
    def ranking(self) -> list[Row]:
        """Each controller at each station under each set of faults, the largest saving first."""
        return rank(self.table)

    @property
    def failed(self) -> list[Row]:
        labels = ["plant", "controller", "inflow", "faults", "seed", "error"]
        return self.table.drop_nulls("error").select(labels).to_dicts()

    def to_dict(self) -> dict[str, Any]:
        """What summary.json holds."""
        return {
            "format": 1,
            "study": self.name,
            "cases": len(self.table),
            "findings": [
                each._asdict() | {"faults": faults}
                for faults, found in findings_by_faults(self.ranking).items()
                for each in found
            ],
            "ranking": self.ranking,
            "failed": self.failed,
            "logs": list(self.logs),
        }

    def save(self, out: Path, overwrite: bool = False) -> None:
        with atomic_folder(out, overwrite) as folder:
            write_parquet(folder / TABLE, self.table, metadata={"format": "1"})
            write_summary(folder, self.to_dict())
            write_study_report(self.to_dict(), self.table, folder / "report.html")
