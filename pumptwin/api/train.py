"""`train`: an agent learns against the twin."""

import inspect
from collections.abc import Mapping
from typing import Any

from controllers.planner.training import cycle_ms
from controllers.policy import DEFAULT_AGENT, Policy, agent_module
from pumptwin.api.choices import PathLike
from pumptwin.api.inputs import Columns, conditions_for
from twin.clock import DAY_MS
from twin.errors import InputError
from twin.logs import LogOptions
from twin.model.plant import Plant, PlantLike, load_plant
from twin.model.scenario import ScenarioLike
from twin.model.schema import suggest
from twin.simulation import Progress


def generated_s(plant: Plant) -> float:
    """How much generated flow to learn from: about two years at a step of 30 s, and two cycles of the tariff."""
    return max(2_000_000 * min(plant.step_s, 600), 2 * (cycle_ms(plant) or DAY_MS) / 1000)


def check_options(agent: str, options: Mapping[str, Any]) -> None:
    known = list(inspect.signature(agent_module(agent).train).parameters)[3:]
    for name in options.keys() - known:
        raise InputError(f"The agent {agent} has no option {name}. {suggest(name, known)}")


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
    check_options(agent, options or {})
    conditions = conditions_for(
        plant,
        log=log,
        column=column,
        options=LogOptions(**log_options),
        default_duration=generated_s(plant),
        regime=regime,
        storms=storms,
        scenario=scenario,
        seed=seed,
    )
    return module.train(plant, conditions, progress, **(options or {}))
