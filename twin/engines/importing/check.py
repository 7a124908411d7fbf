"""A draft as a checked plant, replayed against the engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from twin.conditions import Conditions
from twin.engines.importing import epanet, swmm
from twin.engines.importing.draft import Draft, Figures, Log, Note
from twin.engines.models import Model
from twin.errors import InputError
from twin.files import first_fault
from twin.model.plant import Plant
from twin.results import PumpResult, Result
from twin.series import Series
from twin.units import GRAVITY

TOLERANCE = 0.05
CLOSE = 0.4  # of the tolerance: a twin this good ends the search for a better one
BETTER = 0.9  # of the error: a reading that leaves more of the physics behind must clearly do better
HOPELESS = 8  # times the tolerance: more than any step explains
SLIGHT = 0.001  # of all the water: a difference in volume that is too small to count
_WORDS = {
    "pumped_m3": "pumps {:,.0f} m3",
    "spilled_m3": "spills {:,.0f} m3",
    "starts": "starts pumps {:,} times",
    "cost": "costs {:,.2f}",
}

Replay = Callable[[Plant, Conditions], Result]  # under the plant's own controls


@dataclass(frozen=True, eq=False)
class Conversion:
    plant: Plant
    log: pl.DataFrame | None  # None if no water comes or goes but by the links
    notes: list[Note]
    engine_name: str
    engine: Figures
    twin: Figures | None  # None if there can be no twin

    @property
    def mismatch(self) -> str:
        """Why the twin is refused, or nothing."""
        return self.plant.model.mismatch if self.plant.model else ""


@dataclass(frozen=True)
class _Trial:
    draft: Draft
    plant: Plant
    twin: Figures | None
    errors: dict[str, float]  # as shares of what is tolerated
    pumps: dict[str, PumpResult]

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=np.inf)

    def beats(self, other: "_Trial") -> bool:
        return self.error < BETTER * other.error or self.error <= 1 < other.error


def _tidy(value: Any) -> Any:
    """Seven digits are more than any drawing has, and spare the reader 1.5240000000000002."""
    if isinstance(value, dict):
        return {key: _tidy(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return [_tidy(inner) for inner in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _errors(twin: Figures, engine: Figures, water_m3: float) -> dict[str, float]:
    """One start more or less is allowed, since a run may end just before or after it."""
    least = Figures(1e-3, SLIGHT * water_m3 + 1e-3, 1, 1e-3)
    return {
        name: abs(ours - theirs) / max(TOLERANCE * abs(theirs), slack)
        for name, ours, theirs, slack in zip(Figures._fields, twin, engine, least, strict=True)
    }


def _try(model: Model, draft: Draft, replay: Replay) -> _Trial:
    keys = _tidy(draft.keys | {"name": model.path.stem[:200]})
    keys["model"]["file"] = str(model.path)[-300:]
    try:
        plant = Plant.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"{model.path} gives no sound plant: {first_fault(error)}") from None
    if draft.obstacle:
        return _Trial(draft, plant, None, {}, {})
    edges_ms = draft.log.edges_ms
    flows = {name: Series(edges_ms, flow_m3s) for name, flow_m3s in draft.log.flows_m3s.items()}
    result = replay(plant, Conditions(int(edges_ms[0]), int(edges_ms[-1]), logged=flows))
    twin = Figures(result.pumped_m3, result.overflow_m3, result.starts, result.cost - result.demand_cost)
    errors = _errors(twin, draft.engine, max(result.inflow_m3, result.demand_m3))
    return _Trial(draft, plant, twin, errors, result.pumps)


def _best_try(model: Model, draft: Draft, replay: Replay) -> _Trial:
    """A pump without a head curve has an outlet level only for its energy. It is set to the engine's mean head."""
    trial = _try(model, draft, replay)
    if trial.plant.zones or trial.errors.get("cost", 0) <= CLOSE or trial.errors["pumped_m3"] > 1:
        return trial
    pumps = dict(draft.keys["pumps"])
    for name, pump in trial.plant.pumps.items():
        ours, theirs = trial.pumps[name], draft.pumps[name]
        if pump.outlet_m is not None and not pump.head_curve and ours.pumped_m3 and theirs.pumped_m3:
            more_kwh_per_m3 = theirs.cost / theirs.pumped_m3 - ours.cost / ours.pumped_m3  # a kWh costs 1
            pumps[name] = pumps[name] | {
                "outlet_m": pump.outlet_m + more_kwh_per_m3 * 3600 / GRAVITY * pump.efficiency
            }
    second = _try(model, replace(draft, keys=draft.keys | {"pumps": pumps}), replay)
    return second if second.error < trial.error else trial


def _worst_pump(trial: _Trial) -> str:
    key = max(trial.errors, key=trial.errors.__getitem__)
    if key == "spilled_m3" or len(trial.pumps) < 2:
        return ""
    name = max(
        trial.pumps,
        key=lambda name: abs(getattr(trial.pumps[name], key) - getattr(trial.draft.pumps[name], key)),
    )
    return f" The pump that differs most is {name}."


def _cause(trial: _Trial, engine_name: str) -> str:
    if trial.twin is None:
        return trial.draft.obstacle
    wrong = [
        f"it {_WORDS[name].format(getattr(trial.twin, name))} where {engine_name} "
        + _WORDS[name].format(getattr(trial.draft.engine, name))
        for name, error in trial.errors.items()
        if error > 1
    ]
    if not wrong:
        return ""
    doubts = list(trial.draft.doubts[:3])
    return f"{'; '.join(wrong)}.{_worst_pump(trial)}" + (
        f" Likely causes: {'; '.join(doubts)}." if doubts else ""
    )


def _table(log: Log) -> pl.DataFrame | None:
    columns = {f"{name} (m3/s)": flow_m3s for name, flow_m3s in log.flows_m3s.items()}
    return pl.DataFrame({"time": log.edges_ms[:-1].astype("datetime64[ms]"), **columns}) if columns else None


def convert(model: Model, replay: Replay) -> Conversion:
    """The best of the importer's drafts. If even that is over 5% out, its plant says so and why."""
    importer = swmm if model.engine == "swmm" else epanet
    draft, (reading, *others) = importer.drafter(model), importer.READINGS
    best = _best_try(model, draft(reading), replay)
    for other in others:
        if best.error > CLOSE and (trial := _best_try(model, draft(other), replay)).beats(best):
            best, reading = trial, other
    # The step is part of a policy's fingerprint, so it changes only to save a twin from refusal.
    for factor in importer.STEP_FACTORS:
        if (
            1 < best.error < HOPELESS
            and (trial := _best_try(model, draft(reading._replace(step_factor=factor)), replay)).error <= 1
        ):
            best = trial
    name = model.engine.upper()
    plant = best.plant.changed(model={"mismatch": cause}) if (cause := _cause(best, name)) else best.plant
    return Conversion(
        plant, _table(best.draft.log), best.draft.notes.listed(), name, best.draft.engine, best.twin
    )
