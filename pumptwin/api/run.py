"""`run` and `replay`: controllers on the twin."""

from dataclasses import replace
from typing import Unpack

from controllers.retuned import Hindsight
from pumptwin.api.choices import Choices, Chooser, named
from pumptwin.api.inputs import Columns, LogKeywords, conditions_for
from pumptwin.api.summary import Summary
from twin.conditions import Conditions
from twin.durations import seconds
from twin.files import PathLike
from twin.logs import LogOptions
from twin.model.plant import Plant, PlantLike, load_plant
from twin.model.scenario import ScenarioLike
from twin.simulation import Progress, part_of, simulate


def trace_row_s(plant: Plant, trace: bool | str) -> bool | float:
    """A workflow's `trace` as the twin takes it."""
    return trace if isinstance(trace, bool) else max(seconds(trace), plant.step_s)


def compare(
    plant: Plant,
    conditions: Conditions,
    controllers: Choices | None = None,
    *,
    tags: PathLike | None = None,
    guard: bool = True,
    trace: bool | str = False,
    progress: Progress | None = None,
) -> Summary:
    """Run each controller under the same conditions.

    Args:
        plant: The plant that `conditions` were made for.
        conditions: From `conditions_for`.
        controllers: One, a list, or a dict by name. Each is a string as on the command line, a Policy or a
            Controller. The default is `plc`, the level switches.
        tags: The tag map of a Structured Text controller.
        guard: False runs learned and user-written controllers without the guard.
        trace: True, or the time that a row covers, to keep a trace.
        progress: Called with the share that is done.

    Returns:
        A Result for each controller.

    Raises:
        InputError: The plant, an option or a controller cannot be used.
        ProgramError: A program or its tag map is wrong.
        RunError: An unguarded controller failed.
    """
    choose = Chooser(plant, conditions, tags, guard)
    chosen = {name: choose(choice) for name, choice in named(controllers).items()}
    row_s = trace_row_s(plant, trace)
    results = []
    for number, (name, controller) in enumerate(chosen.items()):
        report = part_of(progress, number, len(chosen))
        if isinstance(controller, Hindsight):  # its planning takes far longer than its run
            results.append(replace(controller, progress=report).result(plant, name, row_s))
        else:
            results.append(simulate(plant, conditions, controller, name, trace=row_s, progress=report))
    return Summary(plant, conditions, results)


def run(
    plant: PlantLike,
    controllers: Choices | None = None,
    *,
    model: PathLike | None = None,
    duration: str | float | None = None,
    regime: str | None = None,
    storms: bool = False,
    start: str | None = None,
    scenario: ScenarioLike = None,
    seed: int = 0,
    tags: PathLike | None = None,
    guard: bool = True,
    trace: bool | str = False,
    progress: Progress | None = None,
) -> Summary:
    """Compare controllers on the flows that the plant file describes, or in a model.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        controllers: One, a list, or a dict by name. Each is a string as on the command line, a Policy or a
            Controller. The default is `plc`, the level switches.
        model: A SWMM or EPANET file. Its engine then moves the water, and `plc` is its own controls.
        duration: Such as "12h", or seconds. The default is 30 days, or the model's own period.
        regime, storms: For generated flows: "low", "normal", "high" or "shifting", and whether storms come.
        start: The local date or time at which the run begins.
        scenario: Faults, storms and a scale on the flows, as a Scenario or its file.
        seed: For generated flows, sensor noise and controllers that draw at random.
        tags: The tag map of a Structured Text controller.
        guard: False runs learned and user-written controllers without the guard.
        trace: True, or the time that a row covers, to keep a trace.
        progress: Called with the share that is done.

    Returns:
        A Result for each controller.

    Raises:
        InputError: The plant, an option or a controller cannot be used.
        ProgramError: A program or its tag map is wrong.
        RunError: An unguarded controller failed.
    """
    plant = load_plant(plant)
    conditions = conditions_for(
        plant,
        options=LogOptions(start=start),
        model=model,
        duration=duration,
        regime=regime,
        storms=storms,
        scenario=scenario,
        seed=seed,
    )
    return compare(plant, conditions, controllers, tags=tags, guard=guard, trace=trace, progress=progress)


def replay(
    plant: PlantLike,
    log: PathLike,
    controllers: Choices | None = None,
    *,
    column: Columns = None,
    scenario: ScenarioLike = None,
    seed: int = 0,
    tags: PathLike | None = None,
    guard: bool = True,
    trace: bool | str = False,
    progress: Progress | None = None,
    **log_options: Unpack[LogKeywords],
) -> Summary:
    """Compare controllers on a log of flows.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        log: The file that holds the flows.
        controllers: One, a list, or a dict by name. Each is a string as on the command line, a Policy or a
            Controller. The default is `plc`, the level switches.
        column: Which column feeds which flow, as HEADER, FLOW=HEADER or a mapping.
        scenario: Faults, storms and a scale on the flows, as a Scenario or its file.
        seed: For generated flows, sensor noise and controllers that draw at random.
        tags: The tag map of a Structured Text controller.
        guard: False runs learned and user-written controllers without the guard.
        trace: True, or the time that a row covers, to keep a trace.
        progress: Called with the share that is done.
        log_options: How to read the log, and which part: the fields of LogOptions.

    Returns:
        A Result for each controller.

    Raises:
        InputError: The plant, the log, an option or a controller cannot be used.
        ProgramError: A program or its tag map is wrong.
        RunError: An unguarded controller failed.
    """
    plant = load_plant(plant)
    conditions = conditions_for(
        plant, log=log, column=column, options=LogOptions(**log_options), scenario=scenario, seed=seed
    )
    return compare(plant, conditions, controllers, tags=tags, guard=guard, trace=trace, progress=progress)
