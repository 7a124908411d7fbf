"""What commands print: results on standard output, progress on standard error."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twin.wording import amount, headed, period

if TYPE_CHECKING:
    from pumptwin.api.summary import Summary
    from pumptwin.report.findings import Finding

QUIET_S = 2.5  # short jobs show no progress
LOG_EVERY_S = 5.0
MOST_RUNS = 20  # of a schedule


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal; elsewhere, a line now and then. What a user's controller prints goes there too."""
    next_s = time.monotonic() + QUIET_S
    bar: Any = None

    def report(share: float) -> None:
        nonlocal next_s, bar
        if time.monotonic() < next_s:
            return
        if not sys.stderr.isatty():
            print(f"{label}: {share:.0%}", file=sys.stderr, flush=True)
            next_s = time.monotonic() + LOG_EVERY_S
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            bar.add_task(label, total=1)
        bar.update(bar.task_ids[0], completed=share)

    with redirect_stdout(sys.stderr), ExitStack() as stack:
        yield report


def check_out(out: Path | None, force: bool, *, folder: bool = True) -> None:
    """Refuse a name that is taken or cannot be written before the work, not after it."""
    from twin.errors import InputError
    from twin.files import refuse_existing

    if not out:
        return
    if not folder and out.is_dir():
        raise InputError(f"--out takes the name of a file, but {out} is a folder.")
    home = out.absolute() if folder else out.absolute().parent
    nearest = next(place for place in (home, *home.parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"--out {out} needs a folder, but {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"--out {out}: there is no permission to write in {nearest}.")
    refuse_existing(out, force)


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text and the rest are numbers. Nothing is cut to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False, width=1000)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, header in enumerate(headers):
        table.add_column(header, justify="left" if number < left else "right")
    for row in rows:
        table.add_row(*row)
    console.print(title, table, sep="\n")


def print_summary(summary: dict[str, Any]) -> None:
    from pumptwin.report.findings import Finding, margin_heading, with_margins
    from pumptwin.report.shown_results import ONLY_COMPARED, saving_words, shown_results
    from twin.model.plant import Plant

    plant = Plant.model_validate(summary["plant_file"])
    results = [with_margins(result) for result in shown_results(summary, plant)]
    if any(result.get("saving") for result in results):
        results = [{**r, "saving": saving_words(r)} if "saving" in r else r for r in results]
    margin = margin_heading(plant).removeprefix("Time ").capitalize()
    columns: dict[str, tuple[str, Callable[[Any], str], bool]] = {
        # heading: field, format, shown even if every value is zero
        headed("Cost", results[0].get("currency")): ("cost", amount, True),
        "Demand charge": ("demand_cost", amount, False),
        "Saving": ("saving", str, False),
        "Of possible": ("share_of_possible", "{:.0%}".format, False),
        "kWh": ("energy_kwh", amount, True),
        "Overflow m3": ("overflow_m3", amount, True),
        "Spills": ("spills", "{:,}".format, True),
        "Spills compared": ("spills_compared", "{:,}".format, "verdict" in summary),
        "Shortfall m3": ("shortfall_m3", amount, False),
        "Under reserve": ("below_reserve_s", period, False),
        margin: ("time_to_spill_s", period, True),
        "Off range": ("outside_range_s", period, False),
        "Peak kW": ("peak_kw", amount, False),
        "Peak m3/s": ("peak_flow_m3s", "{:.3g}".format, False),
        "Starts": ("starts", "{:,}".format, True),
        "Breaches": ("rule_breaches", lambda counts: f"{sum(counts.values()):,}", False),
        "Overrides": ("guard", lambda guard: f"{guard['overrides']:,}", False),
    }
    shown = {
        head: entry for head, entry in columns.items() if entry[2] or any(r.get(entry[0]) for r in results)
    }
    facts = [period(summary["duration_s"])]
    facts += [f"{period(summary['gap_s'])} of gaps skipped"] if summary["gap_s"] else []
    facts += [
        f"{key} {amount(volume)} m3" for key in ("inflow", "demand") if (volume := results[0][f"{key}_m3"])
    ]
    print_table(
        f"{summary['plant']}: {', '.join(facts)}",
        ["Controller", *shown],
        [
            [r["controller"], *(show(r[key]) if key in r else "" for key, show, _ in shown.values())]
            for r in results
        ],
    )
    if "verdict" in summary:
        print(ONLY_COMPARED)
    for notes in summary["log"].values():
        print(notes["sentence"])
    if "stress" in summary:
        _print_grades(summary)
    print_findings(Finding(**each) for each in summary["findings"])
    for result in summary["results"]:
        if runs := result.get("pump_schedule"):
            _print_schedule(result["controller"], runs)


def _print_schedule(controller: str, runs: list[dict[str, str]]) -> None:
    shown = sorted(sorted(runs, key=lambda run: run["start"])[:MOST_RUNS], key=lambda run: run["pump"])
    rows = [[run["pump"], *(run[key][:16].replace("T", " ") for key in ("start", "stop"))] for run in shown]
    part = f", the first {len(shown)} of {len(runs):,} runs" * (len(shown) < len(runs))
    print_table(
        f"\nThe schedule of {controller}{part}. --out keeps it as schedule.csv.",
        ["Pump", "Start", "Stop"],
        rows,
        3,
    )


def print_findings(found: "Iterable[Finding]") -> None:
    for finding in found:
        print(finding.line.replace("m³", "m3"))


def _print_grades(summary: dict[str, Any]) -> None:
    from pumptwin.report import stress

    headers, rows = stress.grades_table(summary)
    print_table("", headers, [[cell.text for cell in row] for row in rows], len(headers))
    print("", *stress.reasons(summary), sep="\n")


def finish(summary: "Summary", out: Path | None, as_json: bool, force: bool) -> None:
    """Print a summary and save it. It is printed first, so that a full disk does not lose it."""
    described = summary.to_dict()
    if as_json:
        print(json.dumps(described, indent=1))
    else:
        print_summary(described)
    if out:
        summary.save(out, force)
        print(f"Report: {out / 'report.html'}", file=sys.stderr)
