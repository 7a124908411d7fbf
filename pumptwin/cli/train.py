"""train."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, print_table, progress
from twin.wording import amount, period

if TYPE_CHECKING:
    from twin.model.plant import Plant


def _agent_options(pairs: list[str]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        try:
            options[name.replace("-", "_")] = json.loads(text)
        except ValueError:
            options[name.replace("-", "_")] = text
    return options


def _range_name(row: dict[str, Any]) -> str:
    ranges_m = list(row["operating_range_m"].values())
    if not ranges_m:
        return "level switches"
    if len(ranges_m) > 1:
        return f"{row['share']:.0%} of each tank's spare room" if "share" in row else "this policy"
    return f"[{ranges_m[0][0]:g}, {ranges_m[0][1]:g}]" + ("" if "share" in row else ", this policy")


def _print_room(plant: "Plant", rows: list[dict[str, Any]]) -> None:
    from pumptwin.report.findings import margin_heading

    cells = [
        [
            _range_name(row),
            f"{row['saving']:.1%}",
            "-" if row["time_to_spill_s"] is None else period(row["time_to_spill_s"]),
            amount(row["overflow_m3"]),
            f"{row['starts']:,}",
        ]
        for row in rows
    ]
    headers = ["operating_range_m", "Saving", margin_heading(plant), "Overflow m3", "Starts"]
    print_table("\nWhat more room would buy, on the training flows:", headers, cells)
    print("The wider ranges have had no stress tests. To grant one, set it on the tank and train again.")


@app.command()
@o.taking(o.log_options)
def train(
    plant: o.Plant,
    out: Annotated[Path, Option("--out", metavar="POLICY", help="The policy file to write.")],
    agent: Annotated[str, Option("--agent", help="planner, q-learning or actor-critic.")] = "planner",
    k: Annotated[float | None, Option("--k", help="The weight of cost in the poster's reward.")] = None,
    option: Annotated[
        list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option of the agent.")
    ] = None,
    regime: o.Regime = None,
    storms: o.Storms = False,
    scenario: o.Faults = None,
    log: o.Log = None,
    column: o.Columns = None,
    model: Annotated[
        list[Path] | None,
        Option(
            "--model", metavar="MODEL.inp", help="Learn from a SWMM or EPANET model's flows. Repeat for more."
        ),
    ] = None,
    seed: o.Seed = 0,
    force: o.Force = False,
    **log_options: Any,
) -> None:
    """Train an agent against the twin and save its policy."""

    check_out(out, force, folder=False)
    options = _agent_options(option or []) | ({} if k is None else {"k": k})
    with progress("Training") as report:
        policy = pumptwin.train(
            plant,
            agent,
            log=log,
            column=column,
            regime=regime,
            storms=storms,
            scenario=scenario,
            model=model,
            seed=seed,
            options=options,
            progress=report,
            **log_options,
        )
    policy.save(out, force)
    print(f"Saved the {policy.agent} policy for {policy.plant.name} as {out}.")
    for sentence in policy.training.get("log", {}).values():
        print(sentence)
    if remark := policy.training.get("remark"):
        print(remark)
    if room := policy.training.get("room"):
        _print_room(policy.plant, room)
