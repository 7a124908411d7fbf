"""study."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, print_findings, print_table, progress
from twin.wording import counted, money

if TYPE_CHECKING:
    from pumptwin.fleet.results import StudyResult

MOST_PRINTED = 30
_HARMS = {
    "overflow_m3": "overflow",
    "spills": "spills",
    "shortfall_m3": "supply",
    "below_reserve_s": "reserve",
    "dry_running": "dry running",
    "rule": "rules",
}


def _print_ranking(result: "StudyResult") -> None:
    from pumptwin.fleet.findings import findings_by_faults
    from pumptwin.fleet.ranking import is_harmful
    from pumptwin.report.study import saving_words

    title = f"{result.name}: {counted(len(result.table), 'case')}"
    title += f", {result.reused:,} of them from an earlier run" if result.reused else ""
    if not result.ranking:
        print(f"{title}. No controller to compare with plc.")
        return
    rows = [
        [
            *(row[key] for key in ("plant", "controller", "faults")),
            *saving_words(row),
            money(row["saved_per_year"], row["currency"]),
            ", ".join(_HARMS[field] for field in row["worse_in"]),
            f"{row['harmful_cases']} of {row['cases']}",
        ]
        for row in sorted(result.ranking, key=is_harmful)[:MOST_PRINTED]
    ]
    headers = [
        "Station",
        "Controller",
        "Faults",
        "Saving",
        "95% interval",
        "Saved a year",
        "Worse in",
        "Worse cases",
    ]
    print_table(title, headers, rows, left=3)
    if rest := result.ranking[MOST_PRINTED:]:
        print(f"The report has {len(rest):,} more.")
    for faults, found in (by_faults := findings_by_faults(result.ranking)).items():
        print(f"\nFaults: {faults}" if len(by_faults) > 1 else "")
        print_findings(found)


@app.command()
def study(
    file: Annotated[
        Path, Argument(metavar="STUDY.toml", help="Plants, controllers, inflows, faults and seeds.")
    ],
    out: Annotated[
        Path | None, Option("--out", help="The folder for results. Default: STUDY-results.")
    ] = None,
    scheduler: Annotated[
        str | None, Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, as tcp://HOST:8786.")
    ] = None,
    jobs: Annotated[
        int | None, Option("--jobs", min=1, help="How many local cores to use. Default: all.")
    ] = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Train and compare controllers across a fleet. Run it again to resume."""
    from pumptwin.fleet.worker import first_worker_started

    out = out or Path(f"{file.stem}-results")
    check_out(out, force=True)  # the study itself knows whose results a folder holds
    with nullcontext() if scheduler or jobs == 1 else first_worker_started(), progress("Studying") as report:
        result = pumptwin.study(file, out, scheduler=scheduler, jobs=jobs, overwrite=force, progress=report)
    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        _print_ranking(result)
        for sentence in result.logs:
            print(sentence)
    print(f"Report: {out / 'report.html'}", file=sys.stderr)
    if failed := result.failed:
        from twin.errors import RunError

        first = failed[0]
        raise RunError(
            f"{len(failed):,} of {len(result.table):,} cases failed, and the rest are saved. The first was "
            f"{first['controller']} at {first['plant']}: {first['error']}"
        )
