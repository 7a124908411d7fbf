"""`report`: the page for results that are already on disk."""

import json
from pathlib import Path

import polars as pl

from pumptwin.report.runs import write_report
from pumptwin.report.stress import write_stress_report
from twin.errors import InputError
from twin.files import PathLike


def _from_folder(folder: Path, out: Path, overwrite: bool) -> None:
    summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    if summary["format"] != 1:
        raise InputError(f"{folder} has format {summary['format']}. Upgrade pumptwin to read it.")
    if "study" in summary:
        from pumptwin.report.study import write_study_report

        write_study_report(summary, pl.read_parquet(folder / "results.parquet", glob=False), out, overwrite)
        return
    if "stress" in summary:
        write_stress_report(summary, out, overwrite)
        return
    if not (folder / "trace.parquet").is_file():
        raise InputError(
            f"{folder} holds no trace.parquet, so only the command that wrote it can make its page."
        )
    trace = pl.read_parquet(folder / "trace.parquet", glob=False)
    if "observed" in summary:
        from pumptwin.api.observed import write_observed_report

        write_observed_report(summary, trace, out, overwrite)
    elif "runs" in summary:
        runs = [(run, trace.filter(run=run["title"])) for run in summary["runs"]]
        write_report(runs, out, None, overwrite, summary.get("about", ()))
    else:
        write_report([(summary, trace)], out, None, overwrite)


def rebuild_report(path: PathLike, out: PathLike | None = None, overwrite: bool = False) -> Path:
    """Write the page for stored results.

    Args:
        path: A run's folder, a study's folder or a shadow trial.
        out: Where to write. The default renews the report.html beside the results.
        overwrite: Replace a file at `out`.

    Returns:
        The page's path.

    Raises:
        InputError: There are no results at `path`, or `out` exists.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no folder or journal {path}.")
    folder = path if path.is_dir() else path.parent
    page = folder / "report.html" if out is None else Path(out)
    if page.is_dir() or not page.suffix:
        page /= "report.html"
    overwrite = overwrite or out is None
    if path.name in ("summary.json", "trace.parquet", "results.parquet"):
        path = folder
    if path.is_file() or (folder / "journal.sqlite").is_file():
        from pumptwin.shadow.outcome import report_journal

        report_journal(path, page, overwrite)
    elif not (folder / "summary.json").is_file():
        resume = " Run the study again to finish it." if (folder / "cases.sqlite").is_file() else ""
        raise InputError(f"{folder} holds no summary.json and no journal.sqlite.{resume}")
    else:
        try:
            _from_folder(folder, page, overwrite)
        except InputError:
            raise
        except (FileNotFoundError, LookupError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise InputError(
                f"{folder} does not hold the whole result of a run or a study ({cause})."
            ) from None
    return page
