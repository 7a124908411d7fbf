"""From a station's log to a plant file that matches it, and the flows that nobody metered."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.optimize import isotonic_regression

from twin.estimation.balance import Noise, Smoothed, fit_noise, smooth
from twin.estimation.blind_spots import runs
from twin.estimation.capacities import DISAGREEMENT, FittedPumps, fit_capacities
from twin.estimation.evidence import Evidence, gather, volume_table
from twin.estimation.inflow import open_flows
from twin.estimation.levels import Switching, SwitchLevel, levels_in_use, levels_to_write, unlisted_rotations
from twin.estimation.meter_fit import with_keys
from twin.estimation.station_log import StationLog
from twin.estimation.switch_events import find_switches
from twin.model.plant import Plant
from twin.series import Floats, Series

_BACKWARD = 0.15  # of the smallest pump: an unmetered flow that runs the wrong way by this is no noise
_OFTEN = 0.05  # of the time


@dataclass(frozen=True, eq=False)
class Fit:
    plant: Plant
    evidence: Evidence
    pumps: FittedPumps
    levels: dict[str, tuple[SwitchLevel, SwitchLevel]]
    flows: dict[str, Series]  # of the plant's inflows and demands, over the whole log
    noise: dict[str, Noise]
    notes: list[str]


def mean_m3s(flow: Series) -> float:
    return flow.integral() / (int(np.diff(flow.spans()).sum()) / 1000)


def fit(filed: Plant, whole_log: StationLog, until_s: float = np.inf) -> Fit:
    """Capacities and switch levels from the log up to `until_s`, and with them the flows of all of it."""
    pumps = fit_capacities(filed, whole_log, (-np.inf, until_s))
    plant, log, notes = pumps.plant, pumps.log, whole_log.remarks + pumps.notes
    evidence = gather(plant, log)
    noise, seen_m = {}, {}
    flows = {name: signal.series for name, signal in log.flows.items()}
    switchings: dict[str, Switching] = {}
    keys: dict[str, dict[str, Any]] = {}
    for name, tank in evidence.tanks.items():
        noise[name] = fit_noise(tank.balance, evidence.rated_m3s)
        smoothed = smooth(tank.balance, evidence.rated_m3s, noise[name])
        flows |= _unmetered_flows(plant, name, evidence, smoothed, set(flows), pumps.suspects, notes)
        switchings |= _switchings(plant, name, evidence, smoothed, until_s)
        levels_m = _levels_m(plant, name, smoothed.volumes_m3)
        early_m = levels_m[1:][tank.balance.usable & (tank.balance.times_s[1:] < until_s)]
        seen_m[name] = float(early_m.min(initial=np.inf)), float(early_m.max(initial=0))
        keys[name] = {"initial_level_m": min(round(float(levels_m[0]), 3), plant.tanks[name].height_m)}
    notes += [
        f"The log has no level of {name}, so it stays as it is." for name in plant.tanks if name not in noise
    ]

    for name, team in unlisted_rotations(plant, switchings, evidence.duties).items():
        plant = plant.changed(duty={f"{name}_rotation": {"pumps": team}})
        notes.append(f"{', '.join(team)} take turns, so a duty group was added, with levels by role.")
    levels = levels_in_use(plant, switchings, evidence.duties)
    # Where some pumps are not worked by the level, a start or two of another prove no switch level.
    irregular = {
        plant.actuators[name].tank
        for name, pair in levels.items()
        if any(each.count > 2 and not each.steady for each in pair)
    }
    for name, pair in levels.items():
        if name in pumps.suspects or (pair[0].count <= 2 and plant.actuators[name].tank in irregular):
            continue
        keys[name], remark = levels_to_write(plant, name, pair, seen_m[plant.actuators[name].tank])
        notes += [remark] if remark else []
    # Once one flow names its column, a replay leaves the others as the plant file describes them.
    named = len(flows) < len(plant.flows) or any(flow.column for flow in plant.flows.values())
    for name, flow in plant.flows.items():
        keys[name] = {"column": flow.column or (name if named and name in flows else None)}
        if name in flows and not (flow.peaks or flow.regime_means_m3s):
            keys[name]["flow_m3s"] = float(f"{mean_m3s(flows[name]):.4g}")
    return Fit(with_keys(plant, keys), evidence, pumps, levels, flows, noise, notes)


def _levels_m(plant: Plant, name: str, volumes_m3: Floats) -> Floats:
    table_m, table_m3 = volume_table(plant.tanks[name])
    return np.interp(volumes_m3, table_m3, table_m)


def _switchings(
    plant: Plant, name: str, evidence: Evidence, smoothed: Smoothed, until_s: float
) -> Iterator[tuple[str, Switching]]:
    """The switches of the pumps that a tank's level works."""
    tank = evidence.tanks[name]
    found = find_switches(tank.balance, smoothed, evidence.rated_m3s, list(tank.duties.values()))
    for pump, switches in zip(tank.duties, found, strict=True):
        part, volumes_m3 = plant.actuators[pump], switches.volumes_m3
        if part.tank != name:
            continue
        if part.fills and part.travel_time_s:  # it switched before its water changed the level's slope
            then_m3 = np.interp(
                switches.times_s - part.travel_time_s, tank.balance.times_s, smoothed.volumes_m3
            )
            volumes_m3 = np.where(np.isnan(volumes_m3), np.nan, then_m3)
        early = switches.times_s < until_s
        yield (
            pump,
            Switching(
                switches.times_s[early], switches.starts[early], _levels_m(plant, name, volumes_m3[early])
            ),
        )


def _unmetered_flows(
    plant: Plant,
    name: str,
    evidence: Evidence,
    smoothed: Smoothed,
    known: set[str],
    suspects: set[str],
    notes: list[str],
) -> dict[str, Series]:
    """Share a tank's unmetered flow among the inflows and demands that the plant file gives it."""
    tank = evidence.tanks[name]
    balance, seconds = tank.balance, np.diff(tank.balance.times_s)
    signs = {key: sign for key, (own, sign) in open_flows(plant).items() if own == name and key not in known}
    net_m3s = np.average(smoothed.unmetered_m3s, weights=seconds * balance.usable)
    if not signs:
        pumped_m3s = np.abs(balance.settings * balance.gains) @ evidence.rated_m3s[balance.pumps]
        if abs(net_m3s) > DISAGREEMENT * (pumped_m3s + np.abs(balance.metered_m3s))[balance.usable].mean():
            notes.append(
                f"{net_m3s:+.3g} m3/s into {name} is unexplained. Check its meters, inflows and demands."
            )
        return {}
    sign = (1 if net_m3s > 0 else -1) if len(set(signs.values())) > 1 else next(iter(signs.values()))
    shares = {key: plant.flows[key].mean_m3s + 1e-12 for key in signs if signs[key] == sign}
    steady_m3s = {key: plant.flows[key].mean_m3s for key in signs if key not in shares}
    if len(signs) > 1:
        held = f", with {', '.join(steady_m3s)} held steady" if steady_m3s else ""
        notes.append(
            f"The level of {name} shows only the sum of {', '.join(signs)}. It was shared by the plant "
            f"file's means{held}. If one is metered, name it with --column."
        )
    # While a well spills, what the pumps take is still a lower bound of its inflow.
    told = balance.usable | tank.blind["weir"] | (tank.blind["full"] & (sign > 0))
    told &= ~(tank.blind["empty"] | tank.blind["frozen"] | tank.blind["jump"])
    volumes_m3 = (sign * smoothed.unmetered_m3s + sum(steady_m3s.values())) * seconds
    backward = (
        volumes_m3 / seconds < -_BACKWARD * evidence.rated_m3s[balance.pumps].min(initial=np.inf)
    ) & told
    if backward.mean() > _OFTEN or suspects & tank.duties.keys():
        told &= ~binary_dilation(backward, iterations=3)
        if not suspects & tank.duties.keys():
            silent = [key for key, duty in tank.duties.items() if not len(duty.switches())] or list(
                tank.duties
            )
            notes.append(
                f"For {backward.mean():.0%} of the time {name} moved as if a pump ran unlogged, and the flow log is "
                f"blank there. Suspect the tag of {' or '.join(silent)}."
            )
    total_m3s = np.full(len(told), np.nan)
    for first, end in runs(told):
        # The nearest flow that is never negative; clipping would add water.
        rising_m3 = isotonic_regression(np.append(0, np.cumsum(volumes_m3[first:end]))).x
        total_m3s[first:end] = np.diff(rising_m3) / seconds[first:end]
    values = {key: total_m3s * share / sum(shares.values()) for key, share in shares.items()}
    values |= {key: np.where(told, flow_m3s, np.nan) for key, flow_m3s in steady_m3s.items()}
    return {key: Series(tank.times_ms, values[key]) for key in signs}
