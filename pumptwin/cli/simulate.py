"""run, replay and train."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, finish, progress


@app.command()
def run(
    plant: o.Plant,
    controller: o.Controllers = None,
    duration: o.Duration = "30d",
    regime: o.Regime = None,
    storms: o.Storms = False,
    start: o.From = None,
    scenario: o.Faults = None,
    seed: o.Seed = 0,
    tags: o.Tags = None,
    no_guard: o.NoGuard = False,
    out: o.Out = None,
    trace_step: o.TraceStep = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Compare controllers on generated flows."""
    from pumptwin import running

    check_out(out, force)
    with progress("Running") as report:
        summary = running.run(
            plant,
            controller,
            duration=duration or "30d",
            regime=regime,
            storms=storms,
            start=start,
            scenario=scenario,
            seed=seed,
            tags=tags,
            guard=not no_guard,
            trace=bool(out) and (trace_step or True),
            progress=report,
        )
    finish(summary, out, as_json, force)


@app.command()
def replay(
    plant: o.Plant,
    log: Annotated[Path, Argument(metavar="LOG", help="A log of flows: CSV, TSV, xlsx or Parquet.")],
    controller: o.Controllers = None,
    column: o.Columns = None,
    unit: o.Unit = None,
    timezone: o.Timezone = None,
    start: o.From = None,
    end: o.To = None,
    date_order: o.DateOrder = None,
    max_gap: o.MaxGap = None,
    decimal: o.Decimal = None,
    scenario: o.Faults = None,
    seed: o.Seed = 0,
    tags: o.Tags = None,
    no_guard: o.NoGuard = False,
    out: o.Out = None,
    trace_step: o.TraceStep = None,
    as_json: o.Json = False,
    force: o.Force = False,
) -> None:
    """Compare controllers on a log of real flows."""
    from pumptwin import running

    check_out(out, force)
    with progress("Replaying") as report:
        summary = running.replay(
            plant,
            log,
            controller,
            column=column,
            scenario=scenario,
            seed=seed,
            tags=tags,
            guard=not no_guard,
            trace=bool(out) and (trace_step or True),
            progress=report,
            unit=unit,
            timezone=timezone,
            start=start,
            end=end,
            date_order=date_order,
            max_gap=max_gap,
            decimal=decimal,
        )
    finish(summary, out, as_json, force)


def _agent_options(pairs: list[str]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        try:
            options[name.replace("-", "_")] = json.loads(text)
        except ValueError:
            options[name.replace("-", "_")] = text
    return options


@app.command()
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
    unit: o.Unit = None,
    timezone: o.Timezone = None,
    start: o.From = None,
    end: o.To = None,
    date_order: o.DateOrder = None,
    max_gap: o.MaxGap = None,
    decimal: o.Decimal = None,
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Train an agent against the twin and save its policy."""
    from pumptwin import training

    check_out(out, force, folder=False)
    options = _agent_options(option or []) | ({} if k is None else {"k": k})
    with progress("Training") as report:
        policy = training.train(
            plant,
            agent,
            log=log,
            column=column,
            regime=regime,
            storms=storms,
            scenario=scenario,
            seed=seed,
            options=options,
            progress=report,
            unit=unit,
            timezone=timezone,
            start=start,
            end=end,
            date_order=date_order,
            max_gap=max_gap,
            decimal=decimal,
        )
    policy.save(out, force)
    print(f"Saved the {policy.agent} policy for {policy.plant.name} as {out}.")
    if remark := policy.training.get("remark"):
        print(remark)
