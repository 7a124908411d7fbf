"""demo."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, print_table, progress
from twin.wording import percent


@app.command()
def demo(
    out: Annotated[
        Path | None, Option("--out", help="A folder for the results. Default: pumptwin-demo.")
    ] = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Start here: train agents, and run them on the soft-PLC.

    It writes a report.
    """
    from pumptwin.report.shown_results import saving_words, shown_results

    check_out(out, force)
    with progress("Training and comparing") as report:
        done = pumptwin.demo(seed, report)
    described = done.to_dict()
    if as_json:
        print(json.dumps(described, indent=1))
    else:
        rows = [
            [
                "" if place else summary["title"].split(",")[0] + " (soft-PLC)" * ("plc_url" in summary),
                result["controller"],
                f"{result['cost'] / summary['duration_s']:.2f}",
                saving_words(result) if place else "",
                f"{result['tanks']['tank']['mean_level_m']:.1f}",
                percent(result["overflow_rate"], 3),
            ]
            for summary, run in zip(described["runs"], done.runs.values(), strict=True)
            for place, result in enumerate(shown_results(summary, run.plant))
        ]
        headers = ["Run", "Controller", "Cost a step", "Saving", "Mean level m", "Overflow rate"]
        print_table("The poster's tank, with every agent trained in normal rain", headers, rows, left=2)
        print(*described["about"], sep="\n")
    print(f"Report: {done.save(out, force) / 'report.html'}", file=sys.stderr if as_json else sys.stdout)
