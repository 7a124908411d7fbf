"""What a journal shows, as data and as files. No controller is loaded or run for this."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pumptwin.report.page import write_page
from pumptwin.report.shadow import sections
from pumptwin.shadow.journal import open_journal
from pumptwin.shadow.verdict import summarise
from twin.errors import InputError
from twin.files import PathLike, atomic_folder, write_parquet, write_summary
from twin.wording import period


@dataclass(frozen=True, eq=False)
class Outcome:
    """`outcome["real"]` and `outcome[candidate]` each give one entry of summary.json's results."""

    summary: dict[str, Any]
    _trace: pl.DataFrame
    folder: Path | None = None  # that holds the journal, if it was kept

    def __getitem__(self, controller: str) -> dict[str, Any]:
        return dict({result["controller"]: result for result in self.summary["results"]}[controller])

    @property
    def verdict(self) -> dict[str, Any]:
        return dict(self.summary["verdict"])

    def to_dict(self) -> dict[str, Any]:
        """What summary.json holds."""
        return self.summary

    def trace(self) -> pl.DataFrame:
        """Each controller's twin, told apart by the column `controller`."""
        return self._trace

    def write_report(self, path: PathLike, overwrite: bool = False) -> None:
        summary = self.summary
        watched = period(summary["verdict"]["data"]["watched_s"])
        subtitle = f"Shadow trial of {watched} from {summary['start'][:10]}, on {summary['source']['name']}"
        write_page(path, summary["plant"], sections(summary, self._trace), subtitle, overwrite)

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write summary.json, trace.parquet and report.html, all or none."""
        with atomic_folder(Path(out), overwrite) as folder:
            write_summary(folder, self.summary)
            write_parquet(folder / "trace.parquet", self._trace)
            self.write_report(folder / "report.html")


def read_journal(path: PathLike) -> Outcome:
    """The trial so far. `path` is its SQLite file, or the folder that holds it. InputError if it is neither."""
    with open_journal(Path(path)) as journal:
        try:
            summary, days = summarise(journal), [pl.read_ipc(day) for day in journal.traces()]
        except InputError:
            raise
        except (LookupError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{journal.path} is damaged ({error!r:.100}). Resume the trial to mend it."
            ) from None
        nothing = pl.DataFrame(
            schema={"controller": pl.String, "time": pl.Datetime("ms", journal.plant.timezone)}
        )
        return Outcome(summary, pl.concat(days or [nothing]).sort("controller", "time"), journal.path.parent)


def report_journal(path: PathLike, out: PathLike, overwrite: bool = False) -> None:
    """Write the report of a trial, running or not, as the HTML file `out`."""
    read_journal(path).write_report(out, overwrite)
