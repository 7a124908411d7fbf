"""run, replay and train."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, finish, progress

if TYPE_CHECKING:
    from pumptwin.summary import Summary


def compare_and_finish(
    work: Callable[..., "Summary"],
    label: str,
    *,
    controller: o.Controllers = None,
    scenario: o.Faults = None,
    seed: o.Seed = 0,
    no_guard: o.NoGuard = False,
    out: o.Out = None,
    trace_step: o.TraceStep = None,
    as_json: o.Json = False,
    force: o.Force = False,
    **options: Any,
) -> "Summary":
    """What run, replay, hil and serve share, options included."""
    check_out(out, force)
    trace = bool(out) and (trace_step or True)
    with progress(label) as report:
        summary = work(
            controller,
            scenario=scenario,
            seed=seed,
            guard=not no_guard,
            trace=trace,
            progress=report,
            **options,
        )
    finish(summary, out, as_json, force)
    return summary


@app.command()
@o.taking(compare_and_finish)
def run(
    plant: o.Plant,
    duration: o.Duration = "30d",
    regime: o.Regime = None,
    storms: o.Storms = False,
    start: o.From = None,
    tags: o.Tags = None,
    **options: Any,
) -> None:
    """Compare controllers on generated flows."""
    from pumptwin import running

    work = partial(running.run, plant, duration=duration or "30d", regime=regime, storms=storms, start=start)
    compare_and_finish(work, "Running", tags=tags, **options)


@app.command()
@o.taking(o.log_options, compare_and_finish)
def replay(
    plant: o.Plant,
    log: Annotated[Path, Argument(metavar="LOG", help="A log of flows: CSV, TSV, xlsx or Parquet.")],
    column: o.Columns = None,
    tags: o.Tags = None,
    **options: Any,
) -> None:
    """Compare controllers on a log of real flows."""
    from pumptwin import running

    compare_and_finish(partial(running.replay, plant, log), "Replaying", column=column, tags=tags, **options)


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
    seed: o.Seed = 0,
    force: o.Force = False,
    **log_options: Any,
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
            **log_options,
        )
    policy.save(out, force)
    print(f"Saved the {policy.agent} policy for {policy.plant.name} as {out}.")
    if remark := policy.training.get("remark"):
        print(remark)
