"""`train`: an agent learns against the twin."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from controllers.planner.training import cycle_ms
from controllers.policy import DEFAULT_AGENT, Policy, agent_module
from pumptwin.api.inputs import Columns, LogKeywords, conditions_for
from twin.clock import DAY_MS
from twin.errors import InputError
from twin.files import PathLike
from twin.logs import LogOptions
from twin.model.plant import Plant, PlantLike, load_plant
from twin.model.scenario import ScenarioLike
from twin.model.schema import suggest
from twin.simulation import Progress

if TYPE_CHECKING:
    from twin.engines.models import ModelLike


def generated_s(plant: Plant, agent: str | None = None) -> float:
    """How much generated flow to learn from, and at least two cycles of the tariff.

    At a step of 30 s it is two years. The planner, which runs through it many times, takes half a year for one
    or two tanks, and less for each tank of a network, down to five weeks.
    """
    steps = min(max(1_000_000 // len(plant.tanks), 100_000), 500_000) if agent == "planner" else 2_000_000
    return max(steps * min(plant.step_s, 600), 2 * (cycle_ms(plant) or DAY_MS) / 1000)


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
    model: "ModelLike | Sequence[ModelLike] | None" = None,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **log_options: Unpack[LogKeywords],
) -> Policy:
    """Train an agent on a log, on models, or on generated flows.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        agent: "planner", "q-learning" or "actor-critic".
        log: A log of flows. Without one, they are generated.
        column: Which column feeds which flow, as HEADER, FLOW=HEADER or a mapping.
        regime, storms: For generated flows: "low", "normal", "high" or "shifting", and whether storms come.
        scenario: Faults, storms and a scale on the flows, as a Scenario or its file.
        model: One or more SWMM or EPANET files of this plant. It learns from their flows on the twin, and is
            then run in the engine against their own controls.
        seed: For generated flows, sensor noise and controllers that draw at random.
        options: The agent's own, by name.
        progress: Called with the share that is done.
        log_options: How to read the log, and which part: the fields of LogOptions.

    Returns:
        A controller for this plant, which `save` writes to a file. Its `training` holds what it was shown and
        a `remark` on how it did. The planner adds `room`: the saving and the time to spill in wider ranges.

    Raises:
        InputError: The plant, the log, the agent or an option cannot be used, or there is too little data.
    """
    plant, module = load_plant(plant), agent_module(agent)
    if not plant.actuators:
        raise InputError(f"{plant.name} has no pump or valve to control.")
    check_options(agent, options or {})
    given = partial(
        conditions_for,
        plant,
        log=log,
        column=column,
        options=LogOptions(**log_options),
        default_duration=generated_s(plant, agent),
        regime=regime,
        storms=storms,
        scenario=scenario,
        seed=seed,
    )
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model] * (model is not None)
    runs = [given(model=each) for each in models] or [given()]
    learn = partial(module.train, progress=progress, **(options or {}))
    if models:
        from controllers.modelled import train_on_models
        from controllers.supply import training as supply

        if agent == DEFAULT_AGENT and not options and all(supply.serves(plant, run) for run in runs):
            policy: Policy = supply.train(plant, runs, progress)
        else:
            policy = train_on_models(plant, runs, learn)
    else:
        policy = learn(plant, runs[0])
    read = {name: notes.sentence() for name, notes in runs[0].log_notes.items()}
    return replace(policy, training={**policy.training, "log": read}) if read else policy
