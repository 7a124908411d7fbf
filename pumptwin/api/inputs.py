"""From the options that several commands share to the Conditions of a run."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from twin import logs
from twin.conditions import Conditions, generated, logged
from twin.errors import InputError
from twin.files import PathLike
from twin.logs import Column, LogOptions
from twin.model.plant import Plant
from twin.model.scenario import ScenarioLike, Storms, load_scenario

if TYPE_CHECKING:
    from twin.engines.models import ModelLike

Columns = str | Sequence[str] | Mapping[str, str] | None


class LogKeywords(TypedDict, total=False):
    """The fields of LogOptions, as the keywords of a function that reads a log."""

    unit: str | None
    timezone: str | None
    start: str | None
    end: str | None
    date_order: str | None
    max_gap: str | float | None
    decimal: str | None
    where: Mapping[str, str] | Sequence[str] | None
    stamps: str | None
    true_unit: str | None


class FlowKeywords(LogKeywords, total=False):
    """Where a run's water comes from: a log, or else generated flows."""

    log: PathLike | None
    column: Columns
    duration: str | float | None
    regime: str | None
    storms: bool
    scenario: ScenarioLike


def flow_columns(plant: Plant, column: Columns) -> dict[str, Column]:
    """Which column feeds which flow: `HEADER` or `FLOW=HEADER`, else the plant file's `column` keys."""
    flows = {name: flow for name, flow in plant.flows.items() if not getattr(flow, "drains_freely", False)}
    if not flows:
        raise InputError(f"{plant.name} has no inflow or demand for a log to feed.")
    headers: dict[str, str | None] = {name: flow.column for name, flow in flows.items() if flow.column}
    if isinstance(column, Mapping):
        column = [f"{name}={header}" for name, header in column.items()]
    for text in [column] if isinstance(column, str) else column or []:
        name, _, header = text.partition("=")
        if name in flows and header:
            headers[name] = header
        elif len(flows) == 1 and (isinstance(column, str) or len(column or []) == 1):
            headers[next(iter(flows))] = text
        else:
            raise InputError(
                f"Say which flow each column feeds, as --column FLOW=HEADER. Flows: {', '.join(flows)}."
            )
    if not headers:
        headers = {name: name if len(flows) > 1 else None for name in flows}
    return {name: Column(header) for name, header in headers.items()}


def conditions_for(
    plant: Plant,
    *,
    log: PathLike | None = None,
    column: Columns = None,
    options: LogOptions | None = None,
    duration: str | float | None = None,
    default_duration: str | float = "30d",
    regime: str | None = None,
    storms: bool = False,
    scenario: ScenarioLike = None,
    seed: int = 0,
    model: "ModelLike | None" = None,
) -> Conditions:
    """Fix the flows, prices and faults of a run, for `compare` or a `Twin`.

    Args:
        plant: From `load_plant`.
        log: A log of flows. Without one, they are generated from `options.start`.
        column: Which column feeds which flow, as HEADER, FLOW=HEADER or a mapping.
        options: How to read the log, and which part.
        duration, default_duration: How long generated flows last. The first is refused beside a log.
        regime, storms: For generated flows: "low", "normal", "high" or "shifting", and whether storms come.
        scenario: Faults, storms and a scale on the flows, as a Scenario or its file.
        seed: For generated flows, sensor noise and controllers that draw at random.
        model: A SWMM or EPANET file, whose engine moves the water over its own period or for `duration`.

    Returns:
        Conditions, which any number of runs may share.

    Raises:
        InputError: The log or the scenario cannot be used, or the options do not go together.
    """
    options, planned = options or LogOptions(), load_scenario(scenario, plant)
    if storms and not planned.storms:
        planned = planned.model_copy(update={"storms": Storms()})
    if model is not None:
        from twin.engines.live import modelled
        from twin.engines.models import load_model

        if log or column or regime or options != LogOptions(start=options.start):
            raise InputError("A model has its own flows. Leave out --regime, --log and the options of a log.")
        return modelled(plant, load_model(model), duration, seed, planned, options.start)
    if log is None:
        if column or options != LogOptions(start=options.start):
            raise InputError("--column, --unit, --timezone, --to and the like describe a log. Add --log.")
        length = default_duration if duration is None else duration
        return generated(plant, length, regime, seed, planned, options.start)
    if duration is not None or regime:
        raise InputError(
            "A log sets its own flows and length. Use --from and --to, not --duration or --regime."
        )
    read = logs.read_log(log, flow_columns(plant, column), options, plant.timezone)
    return logged(plant, read.series, seed, planned, read.notes)
