"""From a station's log to a plant file that matches it, and the flows that nobody metered."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from twin.calibration.balance import (
    MIN_READINGS,
    Balance,
    Noise,
    Smoothed,
    estimate_capacities,
    fit_noise,
    smooth,
)
from twin.calibration.blind_spots import runs
from twin.calibration.evidence import Evidence, TankEvidence, gather, volume_table
from twin.calibration.levels import SwitchLevel, Switching, levels_in_use, levels_to_write, unlisted_rotations
from twin.calibration.switching import RUNNING, find_switches
from twin.errors import InputError
from twin.logs import Log
from twin.nameplates import rated_flow_m3s
from twin.parts import Actuator
from twin.plant import Plant
from twin.series import Floats, Series

_DOUBTFUL = 0.05  # a relative standard error or disagreement that the user must hear of


@dataclass(frozen=True, eq=False)
class Fit:
    plant: Plant
    evidence: Evidence
    errors: dict[str, float | None]  # of each capacity, relative; None where the log says nothing of it
    levels: dict[str, tuple[SwitchLevel, SwitchLevel]]
    flows: dict[str, Series]  # of the plant's inflows and demands, over the whole log
    noise: dict[str, Noise]
    notes: list[str]


def _within(balance: Balance, period_s: tuple[float, float]) -> Balance | None:
    first, end = np.searchsorted(balance.times_s, period_s)
    return (
        balance.part(first, end - 1)
        if balance.usable[first : max(end - 1, 0)].sum() >= MIN_READINGS
        else None
    )


def _scaled(part: Actuator, factor: float) -> dict[str, Any]:
    """The keys that make it deliver `factor` times the flow at every lift."""

    def times(flow_m3s: float) -> float:
        return float(f"{flow_m3s * factor:.4g}") if factor != 1 else flow_m3s

    keys = part.model_dump(exclude_none=True)
    scaled = {"flow_m3s": times(keys["flow_m3s"])} if "flow_m3s" in keys else {}
    curves = {
        key: [(flow * factor, y) for flow, y in keys[key]]
        for key in ("head_curve", "efficiency_curve")
        if key in keys
    }
    if "level_flow_curve" in keys:
        curves["level_flow_curve"] = [(level_m, times(flow)) for level_m, flow in keys["level_flow_curve"]]
    return scaled | {key: [(float(f"{x:.6g}"), y) for x, y in curve] for key, curve in curves.items()}


def _changed(plant: Plant, keys: dict[str, dict[str, Any]]) -> Plant:
    tables = ("tanks", "pumps", "valves", "inflows", "demands")
    return plant.changed(
        **{t: {name: keys[name] for name in getattr(plant, t) if name in keys} for t in tables}
    )


def fit_capacities(
    plant: Plant, log: Log, metered: set[str], period_s: tuple[float, float]
) -> tuple[Plant, dict[str, float | None], list[str]]:
    """The plant with the capacities that a period shows, their relative errors, and remarks."""
    # Pumps on one main change each other's lift, so their curves are scaled in rounds.
    for _ in range(3 if plant.mains else 1):
        evidence = gather(plant, log, metered)
        balances = [part for tank in evidence.tanks.values() if (part := _within(tank.balance, period_s))]
        found = estimate_capacities(balances, evidence.rated_m3s)
        told = {
            balance.pumps[column]
            for balance in balances
            for column in np.flatnonzero(balance.timing_doubt[balance.usable].any(axis=0))
        }
        keys, notes = {}, []
        errors: dict[str, float | None] = {}
        for index, (name, part) in enumerate(plant.actuators.items()):
            factor, error = (
                each[index] / evidence.rated_m3s[index] for each in (found.flows_m3s, found.errors_m3s)
            )
            if factor < -3 * error:
                raise InputError(
                    f"The level moves the wrong way when {name} runs. Check its column, and its from and to."
                )
            if name in evidence.metered_shares:
                if abs(factor - 1) > max(_DOUBTFUL, 3 * error):
                    notes.append(
                        f"The level shows {factor:.0%} of the flow that the meter of {name} shows. The meter was "
                        "believed: check it and the tank's area."
                    )
                factor, errors[name] = evidence.metered_shares[name], 0.0
            elif index in told:
                factor = max(factor, 0.01)
                errors[name] = float(error / factor)
            else:
                factor, errors[name] = 1, None
            keys[name] = _scaled(part, float(factor))
        plant = _changed(plant, keys)
    return plant, errors, notes


def fit(filed: Plant, log: Log, metered: set[str], until_s: float = np.inf) -> Fit:
    """Capacities and switch levels from the log up to `until_s`, and with them the flows of all of it."""
    plant, errors, notes = fit_capacities(filed, log, metered, (-np.inf, until_s))
    evidence = gather(plant, log, metered)
    noise, flows, switchings, seen_m = {}, {}, {}, {}
    keys: dict[str, dict[str, Any]] = {}
    for name, tank in evidence.tanks.items():
        noise[name] = fit_noise(tank.balance, evidence.rated_m3s)
        smoothed = smooth(tank.balance, evidence.rated_m3s, noise[name])
        flows |= _flows(plant, name, tank, smoothed, log, notes)
        table_m, table_m3 = volume_table(plant.tanks[name])
        found = find_switches(tank.balance, smoothed, evidence.rated_m3s, list(tank.duties.values()))
        for pump, each in zip(tank.duties, found, strict=True):
            if plant.actuators[pump].tank == name:
                early, delay_s = (
                    each.times_s < until_s,
                    tank.duties[pump].times_s[0] - evidence.duties[pump].times_s[0],
                )
                levels_m = np.interp(
                    each.volumes_m3 if not delay_s else _earlier(tank, smoothed, each.times_s - delay_s),
                    table_m3,
                    table_m,
                )
                switchings[pump] = Switching(each.times_s[early], each.starts[early], levels_m[early])
        levels_m = np.interp(smoothed.volumes_m3, table_m3, table_m)
        logged = ~(tank.blind["gap"] | tank.blind["frozen"] | tank.blind["empty"]) & (
            tank.balance.times_s[1:] < until_s
        )
        seen_m[name] = (
            float(levels_m[1:][logged].min(initial=np.inf)),
            float(levels_m[1:][logged].max(initial=0)),
        )
        keys[name] = {"initial_level_m": round(float(levels_m[0]), 3)}

    for name, team in unlisted_rotations(plant, switchings, evidence.duties).items():
        plant = plant.changed(duty={f"{name}_rotation": {"pumps": team}})
        notes.append(
            f"{', '.join(team)} take turns, so a duty group was added. Its levels go by role: duty, assist."
        )
    levels = levels_in_use(plant, switchings, evidence.duties)
    for name, pair in levels.items():
        keys[name], remark = levels_to_write(plant, name, pair, seen_m[plant.actuators[name].tank])
        notes += [remark] if remark else []
    for name, flow in plant.flows.items():
        # Once one flow names its column, a replay leaves the others as the plant file describes them.
        keys[name] = {
            "column": name if name in flows and (flow.column or len(flows) < len(plant.flows)) else None
        }
        if name in flows and not (flow.peaks or flow.regime_means_m3s):
            mean_m3s = flows[name].integral() / (np.diff(flows[name].spans()).sum() / 1000)
            keys[name]["flow_m3s"] = float(f"{mean_m3s:.4g}")
    notes += _capacity_notes(plant, evidence, errors)
    return Fit(_changed(plant, keys), evidence, errors, levels, flows, noise, notes)


def _earlier(tank: TankEvidence, smoothed: Smoothed, times_s: Floats) -> Floats:
    """The volumes when a pump switched whose water arrives only later, so that no slope changes then."""
    return np.interp(times_s, tank.balance.times_s, smoothed.volumes_m3, left=np.nan, right=np.nan)


def _flows(
    plant: Plant, name: str, tank: TankEvidence, smoothed: Smoothed, log: Log, notes: list[str]
) -> dict[str, Series]:
    """Share a tank's unmetered flow among the inflows and demands that the plant file gives it."""
    own = {key: flow for key, flow in plant.flows.items() if flow.tank == name}
    flows = {key: log.series[key] for key in own if key in log.series}
    signs = {
        key: 1 if key in plant.inflows else -1
        for key, flow in own.items()
        if key not in flows and not getattr(flow, "drains_freely", False)
    }
    seconds, usable = np.diff(tank.balance.times_s), tank.balance.usable
    net_m3s = np.average(smoothed.unmetered_m3s[usable], weights=seconds[usable])
    if not signs:
        pumped = np.abs(tank.balance.settings * tank.balance.gains)[usable].mean(axis=0)
        through_m3s = sum(
            rated_flow_m3s(plant, plant.actuators[key]) * share
            for key, share in zip(tank.duties, pumped, strict=True)
        )
        if abs(net_m3s) > _DOUBTFUL * (through_m3s + np.abs(tank.balance.metered_m3s[usable]).mean()):
            notes.append(f"{net_m3s:+.3g} m3/s into {name} is unexplained. Give it an inflow or a demand.")
        return flows
    sign = (1 if net_m3s > 0 else -1) if len(set(signs.values())) > 1 else next(iter(signs.values()))
    sharing = [key for key in signs if signs[key] == sign]
    steady = {key: own[key].mean_m3s for key in signs if key not in sharing}
    if len(signs) > 1:
        held = f", with {', '.join(steady)} held at the plant file's mean" if steady else ""
        notes.append(
            f"The level of {name} shows only the sum of {', '.join(signs)}. It was shared by the plant file's "
            f"means{held}. Give a metered one with --column."
        )
    # While a well spills, what the pumps take is still a lower bound of its inflow.
    told = usable | tank.blind["weir"] | (tank.blind["full"] & (sign > 0))
    total_m3s = np.full(len(told), np.nan)
    for first, end in runs(told):
        # The nearest flow that is never negative and has the same volume; clipping would add water.
        volumes = np.cumsum(
            (sign * smoothed.unmetered_m3s[first:end] + sum(steady.values())) * seconds[first:end]
        )
        total_m3s[first:end] = np.diff(isotonic_regression(np.append(0, volumes)).x) / seconds[first:end]
    total = Series(tank.times_ms, total_m3s)
    weights = np.array([own[key].mean_m3s for key in sharing]) + 1e-12
    flows |= {key: total.scaled(share) for key, share in zip(sharing, weights / weights.sum(), strict=True)}
    return flows | {key: replace(total, values=total_m3s * 0 + mean_m3s) for key, mean_m3s in steady.items()}


def _capacity_notes(plant: Plant, evidence: Evidence, errors: dict[str, float | None]) -> list[str]:
    notes = [
        f"The log has no level of {name}, so it was left as it is."
        for name in plant.tanks
        if name not in evidence.tanks
    ]
    for name, duty in evidence.duties.items():
        if (error := errors[name]) is None:
            rests = " The flows rest on it." if (duty.settings > RUNNING).any() else ""
            notes.append(
                f"{name} never switched where the level could show it, so its capacity stands.{rests}"
            )
        elif error > _DOUBTFUL:
            notes.append(
                f"The capacity of {name} is good only to {2 * error:.0%}: it switched too seldom, or always "
                "together with another."
            )
        if len(phases := np.diff(duty.switches())) and np.mean(phases == 1) > 0.25:
            notes.append(
                f"{name} often runs or rests for one sample only, so whole cycles may be missing from the log. "
                "Export it at a shorter step before trusting these figures."
            )
    return notes
