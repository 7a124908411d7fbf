"""calibrate."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import amount, check_out, period, print_table, progress

_FIGURES = {
    "starts": "starts",
    "pumped_m3": "volume, m3",
    "energy_kwh": "energy, kWh",
    "run_h": "run hours",
    "flow_m3s": "capacity, m3/s",
    "mean_level_m": "mean level, m",
    "std_level_m": "spread of level, m",
}


@app.command()
@o.taking(o.log_options)
def calibrate(
    plant: o.Plant,
    log: Annotated[Path, Argument(metavar="LOG", help="A log of levels and of pump states or flows.")],
    column: Annotated[
        list[str] | None,
        Option(
            "--column", metavar="NAME=HEADER", help="The column of a part, or of a signal such as p1.power."
        ),
    ] = None,
    tags: Annotated[Path | None, Option("--tags", help="A tag map that describes the log's columns.")] = None,
    level_unit: o.LevelUnit = "m",
    out: Annotated[
        Path | None, Option("--out", help="A folder for plant.toml, inflow.csv and summary.json.")
    ] = None,
    as_json: o.Json = False,
    force: o.Force = False,
    **log_options: Any,
) -> None:
    """Fit a plant file to a log.

    It estimates the inflow, the pumps' capacities and efficiencies, and the switch levels.
    """

    check_out(out, force)
    with progress("Calibrating") as report:
        found = pumptwin.calibrate(
            plant, log, column=column, tags=tags, level_unit=level_unit, progress=report, **log_options
        )
    if as_json:
        print(json.dumps(found.summary, indent=1))
    else:
        _print_calibration(found.summary)
    if out:
        found.save(out, force)
        inflow = f" and {out / 'inflow.csv'}" if found.flows else ""
        print(f"Wrote {out / 'plant.toml'}{inflow}.", file=sys.stderr)
    elif not as_json:
        print("Pass --out DIR to write the plant file and the inflow log.", file=sys.stderr)


def _print_calibration(summary: dict[str, Any]) -> None:
    def change(pump: dict[str, Any], key: str, style: str) -> list[str]:
        return ["" if each[key] is None else format(each[key], style) for each in (pump, pump["before"])]

    for name, notes in summary["log"].items():
        print(f"{name}: {notes['sentence']}")
    print_table(
        f"\n{summary['plant']}, calibrated",
        ["Pump", "Flow m3/s", "was", "Error", "Start m", "was", "Stop m", "was", "Starts seen"],
        [
            [
                name,
                *change(pump, "flow_m3s", ".4g"),
                f"{pump['flow_error']:.1%}" if pump["flow_from"] == "level" else pump["flow_from"],
                *change(pump, "start_level_m", ".2f"),
                *change(pump, "stop_level_m", ".2f"),
                f"{pump['starts']['count']:,}" if "starts" in pump else "",
            ]
            for name, pump in summary["pumps"].items()
        ],
    )
    if powered := {
        name: pump for name, pump in summary["pumps"].items() if pump["efficiency_from"] == "meter"
    }:
        print_table(
            "\nFrom the meters of power",
            ["Pump", "Best efficiency", "was", "Friction m", "was"],
            [
                [name, *change(pump, "efficiency", ".1%"), *change(pump, "friction_m", ".2f")]
                for name, pump in powered.items()
            ],
        )
    for name, flow in summary["flows"].items():
        volume = f"{amount(flow['volume_m3'])} m3 in {period(flow['duration_s'])}"
        print(f"{name}: {volume}, a mean of {flow['mean_m3s']:.4g} m3/s")
    held_out = summary["held_out"]
    print_table(
        f"\nHeld out: {period(held_out['duration_s'])} from {held_out['from']}, fitted on the time before",
        ["", "Log", "Calibrated twin", "Twin before"],
        [
            [f"{name} {_FIGURES[key]}", *map(amount, values.values())]
            for name, figures in (
                *held_out["pumps"].items(),
                *held_out["tanks"].items(),
                ("metered", held_out["meters"]),
            )
            for key, values in figures.items()
        ],
    )
    if summary["notes"]:
        print("\nWhat the log cannot tell, and what to check:", *summary["notes"], sep="\n- ")
