"""What a station can do: its stages from all off to flat out, and what the twin says each one moves and costs."""

from dataclasses import dataclass

import numpy as np

from controllers.stations import Station
from twin.conditions import Conditions
from twin.model.nameplates import notches, rated_flow_m3s
from twin.model.plant import Plant
from twin.series import Floats
from twin.simulation import Twin

MAX_STAGES = 12
PROBED_LEVELS = 17
_PLAIN_PUMP = {"max_starts_per_hour", "min_run_s", "min_rest_s", "dry_run_m", "stroke_s", "travel_time_s"}
_TUNING = {"start_level_m", "stop_level_m", "fallback_setting"}
_VAST_M2 = 1e9  # so that one step moves no level and meets no limit


@dataclass(frozen=True, eq=False)
class Stages:
    settings: Floats  # stage x pump; stage 0 is all off
    levels_m: Floats
    flows_m3s: Floats  # stage x level
    powers_kw: Floats


def interchangeable(plant: Plant, station: Station) -> bool:
    """Whether its pumps are alike, so that they can take turns."""
    parts = [plant.actuators[name].model_dump(exclude=_TUNING) for name in station.pumps]
    return all(part == parts[0] for part in parts)


def _probe(plant: Plant, station: Station) -> Twin:
    """The station alone, between tanks too large to change, with nothing to delay its pumps."""
    parts = {name: plant.actuators[name] for name in station.pumps}
    tanks = {name: plant.tanks[name] for part in parts.values() for name in (part.source, part.to) if name}
    described = {
        name: part.model_dump(by_alias=True, exclude_defaults=True, exclude=_PLAIN_PUMP)
        | {"start_level_m": float(not station.fills) * 1e-9, "stop_level_m": float(station.fills) * 1e-9}
        for name, part in parts.items()
    }
    alone = Plant.model_validate(
        {
            "step_s": 1,
            "tanks": {
                name: {
                    "area_m2": _VAST_M2,
                    "height_m": tank.height_m,
                    "floor_m": tank.floor_m,
                    "initial_level_m": tank.height_m / 2,
                }
                for name, tank in tanks.items()
            },
            "pumps": {name: part for name, part in described.items() if name in plant.pumps},
            "valves": {name: part for name, part in described.items() if name in plant.valves},
            "mains": plant.mains,
        }
    )
    return Twin(alone, Conditions(0, 10**9))


def _measure(twin: Twin, station: Station, settings: Floats, levels_m: Floats) -> tuple[Floats, Floats]:
    tank = twin.network.tanks[list(twin.plant.tanks).index(station.tank)]
    flows_m3s, powers_kw = np.zeros((2, len(settings), len(levels_m)))
    for stage, place in np.ndindex(flows_m3s.shape):
        tank["level_m"], tank["volume_m3"] = levels_m[place], max(float(levels_m[place]), 1e-3) * _VAST_M2
        twin.apply(settings[stage].tolist())
        twin.run(until_ms=twin.time_ms + 1)
        flows_m3s[stage, place] = twin.network.links["moved_m3"].sum()
        powers_kw[stage, place] = twin.network.state["step_energy_kwh"] * 3600
    return flows_m3s, powers_kw


def _candidates(plant: Plant, station: Station, order: list[int]) -> Floats:
    """The first so many pumps of `order`, those that can vary their speed all at one speed."""
    parts = [plant.actuators[name] for name in station.pumps]
    found = [np.zeros(len(parts))]
    for count in range(1, len(parts) + 1):
        for speed in np.arange(1, 11) / 10:
            found.append(np.zeros(len(parts)))
            for place in order[:count]:
                slowest = round(getattr(parts[place], "min_speed", 0), 3)
                found[-1][place] = max(speed, slowest) if notches(parts[place]) > 1 else 1
    return np.unique(found, axis=0)


def stages_of(plant: Plant, station: Station) -> Stages:
    twin, count = _probe(plant, station), len(station.pumps)
    middle_m = np.array([(station.low_m + station.high_m) / 2])
    flows, powers = (values[:, 0] for values in _measure(twin, station, np.eye(count), middle_m))
    rated = [rated_flow_m3s(plant, plant.actuators[name]) for name in station.pumps]
    # The pump that uses least energy on a cubic metre goes first; of equals, the smallest.
    order = np.lexsort(np.array([rated, np.round(powers / np.maximum(flows, 1e-12), 6)])).tolist()
    settings = _candidates(plant, station, order)
    flows, powers = (values[:, 0] for values in _measure(twin, station, settings, middle_m))
    # Of the candidates in each band of flow, the most efficient stays. Flat out always does.
    bands = np.ceil(flows / max(float(flows.max()), 1e-12) * (MAX_STAGES - 1) - 1e-9) + (settings == 1).all(
        axis=1
    )
    ranked = np.lexsort((settings.sum(axis=1), powers / np.maximum(flows, 1e-12), bands))
    settings = settings[ranked[np.unique(bands[ranked], return_index=True)[1]]]
    levels_m = np.linspace(station.low_m, station.high_m, PROBED_LEVELS)
    return Stages(settings, levels_m, *_measure(twin, station, settings, levels_m))
