"""train."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pumptwin
from pumptwin.cli import app
from pumptwin.cli import options as o
from pumptwin.cli.output import check_out, progress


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
            seed=seed,
            options=options,
            progress=report,
            **log_options,
        )
    policy.save(out, force)
    print(f"Saved the {policy.agent} policy for {policy.plant.name} as {out}.")
    if remark := policy.training.get("remark"):
        print(remark)
