"""`calibrate`: a plant file and an inflow log from a station's levels and pump states."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl
from pydantic import ValidationError

from controllers.switches import LevelSwitches
from plc_programs.tags import TagMap
from pumptwin.api.export import tags_for
from pumptwin.api.inputs import LogKeywords
from pumptwin.api.station_log import station_log
from twin.clock import local_time
from twin.conditions import Conditions
from twin.errors import InputError
from twin.estimation.blind_spots import Cause, runs
from twin.estimation.capacities import fit_capacities
from twin.estimation.columns import STATES
from twin.estimation.evidence import integral_to
from twin.estimation.fit import Fit, fit, mean_m3s
from twin.estimation.meter_fit import best_efficiency
from twin.estimation.meters import compare
from twin.estimation.station_log import StationLog
from twin.estimation.switch_events import RUNNING, Duty
from twin.files import PathLike, atomic_folder, first_fault, write_summary
from twin.logs import LogOptions
from twin.logs.units import split_header
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant, PlantLike, load_plant
from twin.series import Floats, Series, Times
from twin.simulation import Progress, simulate
from twin.wording import period

HELD_OUT = 0.25
_SHORTEST_ROW_MS = 60_000
_BLIND: dict[Cause, str] = {
    "gap": "the log of {tank} or its pumps has gaps for {time}; the flow log is blank there.",
    "frozen": "the level of {tank} was frozen for {time}; the flow log is blank there.",
    "jump": "the level of {tank} jumped further than water can, in {time}; the flow log is blank there.",
    "empty": "{tank} was empty, or its sensor read zero, for {time}; the flow log is blank there.",
    "full": "{tank} was full or spilling for {time}; an inflow is only a lower bound there, and a demand blank.",
    "weir": "{tank} stood above its weir for {time}; the flow there rests on the plant file's weir.",
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate` found: the `plant` with its fitted values, the inferred `flows`, and a `summary`."""

    plant: Plant  # updated
    flows: dict[str, Series]  # in m3/s, by the names of its inflows and demands
    summary: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return self.summary

    def flow_log(self) -> pl.DataFrame:
        """The flows at one regular step, null where the log cannot tell."""
        step_ms = max(_SHORTEST_ROW_MS, *(int(np.median(np.diff(f.edges_ms))) for f in self.flows.values()))
        spans = np.concatenate([flow.spans() for flow in self.flows.values()])
        first_ms = spans.min()
        rows = np.unique(
            np.concatenate([np.arange(a, b + 1) for a, b in (spans - first_ms - [0, 1]) // step_ms])
        )
        times_ms = first_ms + rows * step_ms
        time = (
            pl.Series("time", times_ms)
            .cast(pl.Datetime("ms", "UTC"))
            .dt.convert_time_zone(self.plant.timezone)
        )
        columns = [time]
        for name, flow in self.flows.items():
            volumes_m3, known_s = np.subtract(
                integral_to(flow, times_ms + step_ms), integral_to(flow, times_ms)
            )
            means = np.where(known_s * 2000 >= step_ms, volumes_m3 / np.maximum(known_s, 1e-9), np.nan)
            columns.append(_flow_column(self.plant.flows[name].column or name, means, step_ms / 1000))
        return pl.DataFrame(columns)

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write plant.toml, inflow.csv and summary.json, all or none."""
        with atomic_folder(Path(out), overwrite) as folder:
            (folder / "plant.toml").write_text(self.plant.to_toml(), encoding="utf-8")
            write_summary(folder, self.summary)
            if self.flows:
                self.flow_log().write_csv(folder / "inflow.csv", datetime_format="%Y-%m-%d %H:%M:%S%:z")


def _flow_column(column: str, means_m3s: Floats, step_s: float) -> pl.Series:
    """Under the header that the plant file looks for, and so in any unit which that header names."""
    header = re.sub(r"^[=+\-@\s]+", "", column)  # A spreadsheet would run one that begins like a formula.
    if not (unit := split_header(header)[1]) or unit.quantity != "flow":
        header, values = f"{header} (m3/s)", means_m3s
    else:
        values = means_m3s * (step_s if unit.volume else 1) / unit.factor
    if unit and unit.volume == "total":
        return pl.Series(header, np.nancumsum(values) - values, nan_to_null=True).round(6)
    return pl.Series(header, values, nan_to_null=True).round(9).round_sig_figs(5)


def calibrate(
    plant: PlantLike,
    log: PathLike,
    *,
    column: str | Sequence[str] | Mapping[str, str] | None = None,
    tags: PathLike | TagMap | None = None,
    level_unit: str = "m",
    progress: Progress | None = None,
    **log_options: Unpack[LogKeywords],
) -> Calibration:
    """Estimate a station's inflow, capacities, efficiencies and switch levels from its log.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        log: The file that holds the levels and each pump's state.
        column: Headers by the name of a part or a signal, as a mapping or as NAME=HEADER.
        tags: A tag map that describes the log's columns, with their scales and units.
        level_unit: Serves where a header gives no unit.
        progress: Called with the share that is done.
        log_options: How to read the log, and which part: the fields of LogOptions.

    Returns:
        The fitted plant and its inferred flows.

    Raises:
        InputError: The plant, the log or an option cannot be used.
    """
    plant, options, report = load_plant(plant), LogOptions(**log_options), progress or (lambda share: None)
    if plant.zones:
        raise InputError(
            f"calibrate cannot fit {plant.name}. Its pumps' flows and power come from the tables in [zones], which "
            "a fitted flow_m3s would not change. Correct the EPANET model, and import it again."
        )
    if tags and not any(tag.column for tag in tags_for(plant, tags).tags.values()):
        raise InputError('No tag of the map is in a log. Give each its header, as column = "HEADER".')
    modes = [f"{pump}.{state}" for pump in plant.actuators for state in STATES]
    read = station_log(plant, log, column, tags, level_unit, options, modes)
    report(0.1)
    # Rules say nothing of what the pumps really do, so they must not stop the fit.
    rules, plant = plant.rules, plant.model_copy(update={"rules": {}})
    whole = fit(plant, read)
    fitted = whole.plant.model_copy(update={"rules": rules})
    report(0.5)
    summary = {
        "format": 1,
        "plant": plant.name,
        "pumps": {name: _pump_summary(plant, whole, name) for name in plant.actuators},
        "flows": {name: _flow_summary(flow, name in read.flows) for name, flow in whole.flows.items()},
        "tanks": {name: _tank_summary(whole, name) for name in whole.noise},
        "held_out": _held_out(plant, whole),
        "notes": _rule_notes(fitted) + whole.notes + _blind_notes(whole),
        "log": read.columns,
    }
    report(1)
    return Calibration(fitted, whole.flows, summary)


def _rule_notes(fitted: Plant) -> list[str]:
    try:
        fitted.changed()
    except ValidationError as error:
        return [f"The fitted pumps cannot keep a rule, so the plant file needs mending: {first_fault(error)}"]
    return []


def _pump_summary(filed: Plant, found: Fit, name: str) -> dict[str, Any]:
    def described(plant: Plant) -> dict[str, float | None]:
        part = plant.actuators[name]
        start_m, stop_m = plant.switch_levels(part) or (None, None)
        pump = plant.pumps.get(name)
        return {
            "flow_m3s": rated_flow_m3s(plant, part),
            "start_level_m": start_m,
            "stop_level_m": stop_m,
            "efficiency": best_efficiency(pump) if pump else None,
            "friction_m": pump.friction_m if pump else None,
        }

    return described(found.plant) | {
        "flow_from": found.pumps.sources[name],
        "flow_error": found.pumps.errors.get(name),
        "efficiency_from": "meter" if name in found.pumps.powers else "plant file",
        "suspect": name in found.pumps.suspects,
        **dict(zip(("starts", "stops"), map(asdict, found.levels.get(name, ())), strict=False)),
        "before": described(filed),
    }


def _flow_summary(flow: Series, metered: bool) -> dict[str, Any]:
    duration_s = int(np.diff(flow.spans()).sum()) / 1000
    return {
        "metered": metered,
        "volume_m3": flow.integral(),
        "duration_s": duration_s,
        "mean_m3s": mean_m3s(flow),
    }


def _blind_spans(found: Fit, tank: str) -> dict[Cause, Times]:
    evidence = found.evidence.tanks[tank]
    return {cause: evidence.times_ms[runs(flags)] for cause, flags in evidence.blind.items() if flags.any()}


def _tank_summary(found: Fit, name: str) -> dict[str, Any]:
    def text(time_ms: int) -> str:
        return local_time(time_ms, found.plant.timezone).isoformat(timespec="seconds")

    return {
        "level_noise_m": found.noise[name].level_m,
        "spikes": found.evidence.tanks[name].spikes,
        "cannot_tell": [
            {"cause": cause, "from": text(start_ms), "to": text(end_ms)}
            for cause, spans in _blind_spans(found, name).items()
            for start_ms, end_ms in spans
        ],
    }


def _blind_notes(found: Fit) -> list[str]:
    notes = []
    for name, tank in found.evidence.tanks.items():
        all_metered = all(
            key in found.pumps.log.flows for key, flow in found.plant.flows.items() if flow.tank == name
        )
        for cause, spans in _blind_spans(found, name).items():
            first = f"{local_time(spans[0, 0], found.plant.timezone):%Y-%m-%d %H:%M}"
            when = f"From {first}" if len(spans) == 1 else f"In {len(spans):,} periods from {first}"
            what, effect = (
                _BLIND[cause].format(tank=name, time=period(np.diff(spans).sum() / 1000)).rsplit("; ", 1)
            )
            notes.append(f"{when}, {what}." if all_metered else f"{when}, {what}; {effect}")
        if tank.spikes:
            notes.append(f"Spikes in the level of {name} were left out: {tank.spikes:,}.")
    return notes


def _held_out(filed: Plant, whole: Fit) -> dict[str, Any]:
    """Fit again without the end of the log, and run that twin and the plant file's over the end."""
    tanks, log = whole.evidence.tanks, whole.pumps.log
    usable_ms = np.concatenate([tank.times_ms[:-1][tank.balance.usable] for tank in tanks.values()])
    start_ms = int(np.quantile(usable_ms, 1 - HELD_OUT, method="lower"))
    end_ms = min(int(tank.times_ms[-1]) for tank in tanks.values())
    early = fit(filed, log, until_s=start_ms / 1000)
    late = fit_capacities(filed, replace(log, meters=[]), (start_ms / 1000, np.inf))
    conditions = Conditions(start_ms, end_ms, logged=early.flows)
    if end_ms <= start_ms or not len(spans := conditions.spans):
        raise InputError("The tanks' logs do not overlap in their last quarter. Choose a period with --to.")

    def covered(times_ms: Times) -> np.typing.NDArray[np.bool_]:
        return np.searchsorted(spans.ravel(), times_ms, side="right") % 2 == 1

    def first_level_m(name: str) -> float:
        level_m = np.interp(spans[0, 0], tanks[name].times_ms, tanks[name].levels_m)
        return float(np.clip(level_m, 0, filed.tanks[name].height_m))

    initial = {name: {"initial_level_m": first_level_m(name)} for name in tanks}
    twins = {
        label: simulate(plant.changed(tanks=initial, tariff=None), conditions, LevelSwitches())
        for label, plant in (("calibrated", early.plant), ("before", filed))
    }
    pumps: dict[str, Any] = {}
    for name in (name for name in filed.pumps if name in log.pumps):
        duty = whole.evidence.duties[name]
        running = Duty(duty.times_s, (duty.settings > RUNNING).astype(float))
        starts = duty.switches()[duty.settings[duty.switches()] <= RUNNING] + 1
        logged = {
            "starts": int(covered((duty.times_s[starts] * 1000).astype(np.int64)).sum()),
            "run_h": float(np.diff(running.run_s(spans / 1000)).sum() / 3600),
        }
        pumps[name] = {
            key: {"log": value, **{label: getattr(twin.pumps[name], key) for label, twin in twins.items()}}
            for key, value in logged.items()
        }
        if name in late.errors:
            plants = {"log": late.plant, "calibrated": early.plant, "before": filed}
            pumps[name]["flow_m3s"] = {
                label: rated_flow_m3s(plant, plant.pumps[name]) for label, plant in plants.items()
            }
    levels = {}
    for name, tank in tanks.items():
        seconds = np.diff(tank.balance.times_s) * (covered(tank.times_ms[:-1]) & ~tank.blind["gap"]) + 1e-12
        mean_m = np.average(tank.levels_m[:-1], weights=seconds)
        std_m = np.sqrt(np.average((tank.levels_m[:-1] - mean_m) ** 2, weights=seconds))
        levels[name] = {
            key: {
                "log": float(value),
                **{label: getattr(twin.tanks[name], key) for label, twin in twins.items()},
            }
            for key, value in (("mean_level_m", mean_m), ("std_level_m", std_m))
        }
    start = local_time(start_ms, filed.timezone).isoformat(timespec="seconds")
    meters = _against_meters({"calibrated": early.plant, "before": filed}, log, start_ms / 1000)
    return {
        "from": start,
        "duration_s": conditions.duration_s,
        "pumps": pumps,
        "tanks": levels,
        "meters": meters,
    }


def _against_meters(plants: dict[str, Plant], log: StationLog, start_s: float) -> dict[str, dict[str, float]]:
    """The sums of the meters, and of each twin at the logged levels and settings."""
    sums: dict[str, dict[str, float]] = {}
    for label, plant in plants.items():
        totals = compare(plant, log, (start_s, np.inf))
        for key, quantity in (("pumped_m3", "flow"), ("energy_kwh", "power")):
            if own := [each for each in totals if each.quantity == quantity and each.follows]:
                sums.setdefault(key, {"log": sum(each.metered for each in own)})[label] = sum(
                    each.twin for each in own
                )
    return {key: each for key, each in sums.items() if len(each) > len(plants)}
