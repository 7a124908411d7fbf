"""What each station assumes while it has no level."""

from collections import defaultdict

import numpy as np

from twin.kernel.compiled import Rows
from twin.kernel.fallback import DELAY_MS, FALLBACK, FIRST_DELAY_MS, SPACING_MS
from twin.kernel.records import NEVER
from twin.model.plant import Plant
from twin.model.topology import usual_inflows_m3s

__all__ = ["DELAY_MS", "FIRST_DELAY_MS", "SPACING_MS", "fallbacks"]

# A spill is worse than a few minutes of running dry, so the assumed inflow errs on the high side.
SAFETY_FACTOR, PEAK_FACTOR, PEAK_S = 1.25, 2.0, 4 * 3600
BUSIEST_SHARE = 0.8  # of the time that allowing for the peak may keep the pumps running
UNKNOWN_SHARE = 1 / 3  # of the pumps' capacity, taken as the mean of an inflow that only a log gives


def _assumed_inflow_m3s(usual_m3s: float, capacity_m3s: float, spare_m3: float) -> float:
    """More than the mean, and as much of the day's peak as the room above the start levels cannot store."""
    usual_m3s = usual_m3s or UNKNOWN_SHARE * capacity_m3s
    peak_m3s = min(PEAK_FACTOR * usual_m3s - spare_m3 / PEAK_S, BUSIEST_SHARE * capacity_m3s)
    return max(SAFETY_FACTOR * usual_m3s, peak_m3s)


def fallbacks(plant: Plant, drives: Rows) -> Rows:
    """A row of FALLBACK for each station, in the order of their first drives."""
    capacities_m3s = defaultdict[tuple[int, bool], float](float)
    switches_m = defaultdict[tuple[int, bool], list[float]](list)
    storm_outlets = plant.storm_outlets
    for (name, part), (number, fills, rated_m3s) in zip(
        plant.actuators.items(), drives[["tank", "fills", "rated_m3s"]].tolist(), strict=True
    ):
        capacities_m3s[number, fills] += rated_m3s * (name not in storm_outlets)
        if name not in storm_outlets:
            switches_m[number, fills] += plant.switch_levels(part) or ()
    tanks, usual_m3s, tops_m = list(plant.tanks.items()), usual_inflows_m3s(plant), plant.spill_levels_m
    rows = np.zeros(len(capacities_m3s), FALLBACK)
    rows["seen_ms"], rows["area_m2"], rows["pause_m"], rows["resume_m"] = -NEVER, 1, -1, -1
    for own, ((number, fills), capacity_m3s) in zip(rows, capacities_m3s.items(), strict=True):
        own["tank"], own["fills"] = number, fills
        if fills:  # such pumps never pause
            continue
        name, tank = tanks[number]
        # Pumps that hold a target level have no band of their own.
        resume_m = min(max([*switches_m[number, fills], 0.2 * tank.height_m]), 0.9 * tank.height_m)
        pause_m = max(min([*switches_m[number, fills], resume_m - 0.1 * tank.height_m]), 0.0)
        spare_m3 = max(tank.volume_m3(tops_m[name]) - tank.volume_m3(resume_m), 0.0)
        found = {
            "inflow_m3s": tank.fallback_inflow_m3s
            or _assumed_inflow_m3s(usual_m3s[name], capacity_m3s, spare_m3),
            "area_m2": (tank.volume_m3(resume_m) - tank.volume_m3(pause_m)) / (resume_m - pause_m),
            "pause_m": pause_m,
            "resume_m": resume_m,
        }
        for field, value in found.items():
            own[field] = float(f"{value:.4g}")
    return rows
