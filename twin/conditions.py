"""Everything about a run that is not the plant or its controller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from twin.clock import instant_ms, local_time
from twin.durations import seconds
from twin.errors import InputError
from twin.model.plant import Plant
from twin.model.scenario import Scenario, ScenarioLike, load_scenario
from twin.model.schema import suggest
from twin.prices import read_market, with_fees
from twin.series import Series, Times

if TYPE_CHECKING:
    from twin.engines.models import Model

REGIMES = ["low", "normal", "high", "shifting"]
DEFAULT_START = "2024-01-01"  # a Monday


@dataclass(frozen=True, eq=False)
class Conditions:
    """Controllers that are run under the same Conditions meet the same water, prices and faults.

    A flow without a Series in `logged` is generated as the plant file describes it. With a `model`, its
    engine moves all the water instead.
    """

    start_ms: int
    end_ms: int
    seed: int = 0
    regime: str = "normal"
    logged: Mapping[str, Series] = field(default_factory=dict)
    prices: Series | None = None
    scenario: Scenario = field(default_factory=lambda: Scenario.model_validate({}))
    log_notes: Mapping[str, Any] = field(default_factory=dict)
    model: "Model | None" = None

    @cached_property
    def spans(self) -> Times:
        """The (start, end) of each stretch for which every log has data."""
        logs = [*self.logged.values(), *([self.prices] if self.prices else [])]
        stretches = np.concatenate([[[self.start_ms, self.end_ms]], *(log.spans() for log in logs)])
        edges = np.unique(stretches)
        begun, ended = (np.searchsorted(np.sort(column), edges[:-1], side="right") for column in stretches.T)
        return Series(edges, np.where(begun - ended == len(logs) + 1, 0.0, np.nan)).spans()

    @property
    def duration_s(self) -> float:
        return int(np.diff(self.spans).sum()) / 1000

    @property
    def gap_s(self) -> float:
        return (self.end_ms - self.start_ms - int(np.diff(self.spans).sum())) / 1000


def _price_log(plant: Plant) -> tuple[Series | None, dict[str, Any]]:
    if not plant.tariff.log:
        return None, {}
    market, notes = read_market(plant)
    return with_fees(plant, market), {"price": notes}


def _checked(plant: Plant, conditions: Conditions) -> Conditions:
    if conditions.regime not in REGIMES:
        raise InputError(f"There is no regime {conditions.regime}. {suggest(conditions.regime, REGIMES)}")
    generated = [flow for name, flow in plant.flows.items() if name not in conditions.logged]
    varies = any(flow.regime_means_m3s or conditions.scenario.storms for flow in generated)
    if conditions.regime != "normal" and not varies:
        raise InputError(
            f"--regime {conditions.regime} would change nothing: no generated flow of {plant.name} has "
            "regime_means_m3s. Add them, or pass --storms."
        )
    if conditions.seed < 0:
        raise InputError(f"The seed must not be negative: {conditions.seed}.")
    if conditions.end_ms <= conditions.start_ms:
        raise InputError("The run has no length. Give a longer duration.")
    if not len(conditions.spans):
        logs = "the price log and the flows" if conditions.prices else "the log's columns"
        raise InputError(f"There is no time for which {logs} all have data. Check --from and --to.")
    _check_faults(plant, conditions)
    return conditions


def _check_faults(plant: Plant, conditions: Conditions) -> None:
    """A fault that never happens would pass for one that did no harm."""
    spans = conditions.spans
    for number, fault in enumerate(conditions.scenario.faults):
        begins_ms, ends_ms = fault.period_ms(conditions.start_ms, plant.timezone)
        after = np.searchsorted(spans[:, 1], begins_ms, side="right")
        if after == len(spans) or ends_ms <= spans[after, 0]:
            start, end = (
                f"{local_time(int(edge), plant.timezone):%Y-%m-%d %H:%M}" for edge in spans.flat[[0, -1]]
            )
            where = "in a gap of" if 0 < after < len(spans) else "outside"
            raise InputError(
                f"faults.{number}: the {fault.kind} fault of {fault.pump or fault.tank} at {fault.at} falls {where} "
                f"the run, which goes from {start} to {end}. Move the fault, or remove it."
            )


def generated(
    plant: Plant,
    duration: str | float = "30d",
    regime: str | None = None,
    seed: int = 0,
    scenario: ScenarioLike = None,
    start: str | None = None,
) -> Conditions:
    """Flows as the plant file describes them."""
    prices, notes = _price_log(plant)
    start_ms = (
        int(prices.edges_ms[0])
        if prices and not start
        else instant_ms(start or DEFAULT_START, plant.timezone)
    )
    end_ms = start_ms + round(seconds(duration) * 1000)
    return _checked(
        plant,
        Conditions(
            start_ms, end_ms, seed, regime or "normal", {}, prices, load_scenario(scenario, plant), notes
        ),
    )


def logged(
    plant: Plant,
    flows: Mapping[str, Series],
    seed: int = 0,
    scenario: ScenarioLike = None,
    notes: Mapping[str, Any] | None = None,
) -> Conditions:
    """Flows in m3/s, by the names of the plant's inflows and demands."""
    for name, series in flows.items():
        if name not in plant.flows:
            raise InputError(
                f"{plant.name} has no inflow or demand {name}. {suggest(name, list(plant.flows))}"
            )
        if (
            len(series.edges_ms) != len(series.values) + 1
            or (series.edges_ms[1:] < series.edges_ms[:-1]).any()
        ):
            raise InputError(f"The series for {name} needs rising edges, one more than it has values.")
        if (series.values < 0).any() or np.isinf(series.values).any():
            raise InputError(f"The series for {name} holds a negative or infinite flow.")
    start_ms = min(int(series.edges_ms[0]) for series in flows.values())
    end_ms = max(int(series.edges_ms[-1]) for series in flows.values())
    prices, price_notes = _price_log(plant)
    return _checked(
        plant,
        Conditions(
            start_ms,
            end_ms,
            seed,
            "normal",
            flows,
            prices,
            load_scenario(scenario, plant),
            {**(notes or {}), **price_notes},
        ),
    )
