"""What a station can do: its stages from all off to flat out, and what the twin says each one moves and costs."""

import math
from dataclasses import dataclass

import numpy as np

from controllers.stations import Station
from twin.model.nameplates import notches, rated_flow_m3s
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Floats

MAX_STAGES = 12
PROBED_LEVELS = 17
ALIKE = 0.1  # pumps of one make differ by a few percent once they are worn or calibrated
_TUNING = {"start_level_m", "stop_level_m", "fallback_setting", "max_starts_per_day"}


@dataclass(frozen=True, eq=False)
class Stages:
    settings: Floats  # stage x pump; stage 0 is all off
    levels_m: Floats
    flows_m3s: Floats  # stage x level
    powers_kw: Floats


def _alike(one: object, other: object) -> bool:
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=ALIKE)
    return one == other


def interchangeable(plant: Plant, station: Station) -> bool:
    """Whether its pumps are nearly alike, so that they can take turns."""
    parts = [list(plant.actuators[name].model_dump(exclude=_TUNING).values()) for name in station.pumps]
    return all(_alike(part, parts[0]) for part in parts)


def _measure(rates: LinkRates, station: Station, settings: Floats, levels_m: Floats) -> tuple[Floats, Floats]:
    """The station's flow and power, by stage and level."""
    found = rates({station.tank: levels_m}, dict(zip(station.pumps, settings.T[:, :, None], strict=True)))
    flows_m3s, powers_kw = (np.sum(list(each.values()), axis=0) for each in found)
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
    rates, count = LinkRates(plant, station.pumps), len(station.pumps)
    middle_m = np.array([np.mean(station.range_m)])
    flows, powers = (values[:, 0] for values in _measure(rates, station, np.eye(count), middle_m))
    rated = [rated_flow_m3s(plant, plant.actuators[name]) for name in station.pumps]
    # The pump that uses least energy on a cubic metre goes first; of equals, the smallest.
    order = np.lexsort(np.array([rated, np.round(powers / np.maximum(flows, 1e-12), 6)])).tolist()
    settings = _candidates(plant, station, sorted(order) if interchangeable(plant, station) else order)
    flows, powers = (values[:, 0] for values in _measure(rates, station, settings, middle_m))
    # Of the candidates in each band of flow, the most efficient stays. Flat out always does.
    bands = np.ceil(flows / max(float(flows.max()), 1e-12) * (MAX_STAGES - 1) - 1e-9) + (settings == 1).all(
        axis=1
    )
    ranked = np.lexsort((settings.sum(axis=1), powers / np.maximum(flows, 1e-12), bands))
    settings = settings[ranked[np.unique(bands[ranked], return_index=True)[1]]]
    levels_m = np.linspace(station.low_m, station.high_m, PROBED_LEVELS)
    return Stages(settings, levels_m, *_measure(rates, station, settings, levels_m))
