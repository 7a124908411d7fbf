"""A station's stages from the least flow to the most, and what the twin says each one moves and costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from controllers.guard.rule_limits import allowed
from controllers.stations import Station
from twin.model.nameplates import notches, rated_flow_m3s
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Floats

MAX_STAGES = 12
MOST_MIXES = 300
PEAK_TRIALS = 4
PROBED_LEVELS = 17
ALIKE = 0.1  # pumps of one make differ by a few percent once they are worn or calibrated
_TUNING = {
    "start_level_m",
    "stop_level_m",
    "fallback_setting",
    "max_starts_per_day",
    "schedule",
    "initially_on",
}


@dataclass(frozen=True, eq=False)
class Stages:
    settings: Floats  # stage x pump; stage 0 is all off, unless a rule keeps pumps running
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


def _mixes(order: list[int], rated_m3s: list[float]) -> list[list[int]]:
    """So many pumps of each size, the best of each first. With too many sizes, just the best so many."""
    sizes: list[list[int]] = []
    for place in order:
        like = (
            size for size in sizes if math.isclose(rated_m3s[size[0]], rated_m3s[place], rel_tol=2 * ALIKE)
        )
        if size := next(like, None):
            size.append(place)
        else:
            sizes.append([place])
    if math.prod(len(size) + 1 for size in sizes) > MOST_MIXES:
        sizes = [order]
    return [
        [place for size, count in zip(sizes, counts, strict=True) for place in size[:count]]
        for counts in product(*(range(len(size) + 1) for size in sizes))
    ]


def _candidates(plant: Plant, station: Station, mixes: list[list[int]]) -> Floats:
    """Each mix of pumps, those that can vary their speed all at one speed."""
    parts, rules = [plant.actuators[name] for name in station.pumps], plant.rules.get(station.tank)
    slowest = [round(getattr(part, "min_speed", 0), 3) if notches(part) > 1 else 1 for part in parts]
    fastest = [
        min(rules.top_setting(part) if rules else 1, getattr(part, "widest_setting", 1)) for part in parts
    ]
    speeds = np.clip(np.arange(1, 11)[:, None] / 10, slowest, fastest)
    return np.unique([row * np.isin(range(len(parts)), mix) for mix in mixes for row in speeds], axis=0)


def measured(plant: Plant, station: Station, settings: Floats) -> Stages:
    """Where the rules bar a stage, the guard cuts it back. There it counts as the highest one that they allow."""
    levels_m = np.linspace(station.low_m, station.high_m, PROBED_LEVELS)
    fine = allowed(plant, station, levels_m, settings[:, None])
    standing = np.maximum.accumulate(np.arange(len(settings))[:, None] * fine, axis=0)
    found = _measure(LinkRates(plant, station.pumps), station, settings, levels_m)
    return Stages(settings, levels_m, *(np.take_along_axis(each, standing, axis=0) for each in found))


def stages_of(plant: Plant, station: Station) -> Stages:
    """Those that the station's rules allow somewhere in its range. Storm outlets are left to the guard."""
    rates, count = LinkRates(plant, station.pumps), len(station.pumps)
    middle_m = np.array([np.mean(station.range_m)])
    flows, powers = (values[:, 0] for values in _measure(rates, station, np.eye(count), middle_m))
    rated = [rated_flow_m3s(plant, plant.actuators[name]) for name in station.pumps]
    # The pump that uses least energy on a cubic metre goes first; of equals, the smallest.
    order = np.lexsort(np.array([rated, np.round(powers / np.maximum(flows, 1e-12), 6)])).tolist()
    storm_outlets = plant.storm_outlets
    order = [place for place in order if station.pumps[place] not in storm_outlets] or order
    mixes = _mixes(sorted(order) if interchangeable(plant, station) else order, rated)
    settings = _candidates(plant, station, mixes)
    fine = allowed(plant, station, np.linspace(*station.range_m, 5), settings[:, None]).any(axis=1)
    settings = settings[fine] if fine.any() else settings
    flows, powers = (values[:, 0] for values in _measure(rates, station, settings, middle_m))
    # Of the candidates in each band of flow, the most efficient stays. The least and the most always do.
    bands = np.ceil(flows / max(float(flows.max()), 1e-12) * (MAX_STAGES - 1) - 1e-9)
    by_flow = np.lexsort((settings.sum(axis=1), flows))
    bands[by_flow[0]], bands[by_flow[-1]] = -1, MAX_STAGES
    ranked = np.lexsort((settings.sum(axis=1), powers / np.maximum(flows, 1e-12), bands))
    kept = ranked[np.unique(bands[ranked], return_index=True)[1]]
    return measured(plant, station, settings[np.resize(kept, max(len(kept), 2))])


def peak_shares(stages: list[Stages]) -> list[float]:
    """The peaks to choose among, from the highest down: the largest station's stages, as shares of its top power."""
    powers_kw = max((each.powers_kw.mean(axis=1) for each in stages), key=np.max)
    return np.unique(np.minimum(powers_kw[1:] / (powers_kw[-1] or 1), 1))[::-1].tolist()


def cheapest_peak(stages: list[Stages], cost: Callable[[float], float]) -> float:
    """The share of their top power to which stations best keep: first among a few, and then around the best."""
    shares = peak_shares(stages)
    stride = math.ceil(len(shares) / PEAK_TRIALS)
    known = cache(cost)
    best = min(range(0, len(shares), stride), key=lambda place: known(shares[place]))
    return float(min(shares[max(best - stride + 1, 0) : best + stride], key=known))
