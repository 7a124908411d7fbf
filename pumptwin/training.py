"""`train`: an agent learns against the twin."""

import inspect
from collections.abc import Mapping
from typing import Any

from controllers.policy import DEFAULT_AGENT, Policy, agent_module
from pumptwin.choosing import PathLike
from pumptwin.inputs import Columns, conditions_for
from twin.errors import InputError
from twin.logs import LogOptions
from twin.plant import PlantLike, load_plant
from twin.scenario import ScenarioLike
from twin.schema import suggest
from twin.simulation import Progress

GENERATED_STEPS = 2_000_000  # about two years at a step of 30 s


def train(
    plant: PlantLike,
    agent: str = DEFAULT_AGENT,
    *,
    log: PathLike | None = None,
    column: Columns = None,
    regime: str | None = None,
    storms: bool = False,
    scenario: ScenarioLike = None,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **log_options: str | None,
) -> Policy:
    """Train on a log, or on generated flows. `options` are the agent's own."""
    plant, module = load_plant(plant), agent_module(agent)
    if not plant.actuators:
        raise InputError(f"{plant.name} has no pump or valve to control.")
    known = list(inspect.signature(module.train).parameters)[3:]
    for name in (options or {}).keys() - known:
        raise InputError(f"The agent {agent} has no option {name}. {suggest(name, known)}")
    conditions = conditions_for(
        plant,
        log=log,
        column=column,
        options=LogOptions(**log_options),
        default_duration=GENERATED_STEPS * min(plant.step_s, 600),
        regime=regime,
        storms=storms,
        scenario=scenario,
        seed=seed,
    )
    return module.train(plant, conditions, progress, **(options or {}))
