"""Each station's constants for the guard, which planners read too. Volumes are signed."""

import math

import numpy as np

from controllers.stations import Station
from twin.kernel.compiled import Record, Rows, inlined, layout
from twin.kernel.panel import drive_of, gauge_of
from twin.model.plant import Plant
from twin.observation import Observation

BAND_S = 300  # of pumping flat out, or else this share of the room:
BAND_SHARE = 0.25
SWITCH_BAND_SHARE = 2 / 3  # so that riding an edge of the range takes under twice the switches' starts
STILL_SHARE = 0.02  # of a tank's volume, which any working sensor shows
STILL_FLOW_SHARE = 0.1  # of the largest pump's flow, which is more than the inflow estimate is out
SATURATED_SHARE = 0.01  # of a tank's height: this near the floor or the top, a true level may stand still
DEAD_SHARE = 1e-4  # of a tank's volume: with no more than this, it is empty
FAR_M3 = 1e30  # a limit that is never reached

STATION_LIMITS = layout(
    tank=int,
    first=int,  # into the list of drives
    count=int,
    sign=float,
    capacity_m3s=float,
    feeds=bool,  # it empties its tank into another
    # The hard limits
    most_m3=float,
    least_m3=float,
    margin_m=float,
    surge_m3s=float,
    storm_m3=float,  # the most when the inflow reaches the capacity
    lead_m3s=float,  # while the pump that the switches start first keeps up,
    lead_m3=float,  # no storm is feared below its start level
    growth_s=float,  # the least time in which a storm grows by a factor of e
    band_m3=float,  # how far an override outlasts its cause
    calm_low_m=float,  # between these levels no setting brings either limit within reach
    calm_high_m=float,
    # The operating range
    range_most_m3=float,
    range_least_m3=float,
    range_band_m3=float,
    return_s=float,  # the time in which it aims to bring the level back
    rotation=int,  # 1 if the pumps are alike, and so take turns
    # The sensor
    test_drive=int,  # the largest that is no storm outlet
    still_m3=float,
    still_m3s=float,
    empty_m=float,
    full_m=float,
)


@inlined
def needed_flow_m3s(panel: Record, tank: int, sign: float, drives: Record, count: int) -> float:
    """The estimated flow that a station has to keep up with."""
    own_m3s = 0.0
    for place in range(count):
        own_m3s += drive_of(panel, drives[place]).flow_m3s
    gauge = gauge_of(panel, tank)
    return sign * (gauge.inflow_m3s + gauge.moved_m3s) + own_m3s


@inlined
def storm_ceiling_m3(limits: Record, needed_m3s: float, unmoved_m3: float = 0.0) -> float:
    """The volume that the pumps can bring down to `storm_m3` before a rising inflow reaches their capacity.

    For exponential growth they clear growth_s x (c ln(c/q) - c + q). A ratio that is never larger
    stands in for the logarithm, since PLCs do not all round that alike.
    """
    c = limits.capacity_m3s
    q = min(max(needed_m3s, 0.0), c)
    cleared_m3 = limits.growth_s * (c - q) * (c - q) * (2.0 * c + q) / (c * c + (4.0 * c + q) * q)
    ceiling_m3 = limits.storm_m3 + cleared_m3 - unmoved_m3
    return max(ceiling_m3, limits.lead_m3) if needed_m3s < limits.lead_m3s else ceiling_m3


def _lags_m3(drives: Rows, step_ms: int) -> tuple[float, float]:
    """What a station may move less, and more, than its timers say: they end on whole steps, and valves travel."""
    waits = ("min_rest_ms", "start_spacing_ms", "stagger_ms")
    rest_ms, spacing_ms, stagger_ms = (-drives[name] % step_ms for name in waits)
    late_start_ms = np.maximum(rest_ms, spacing_ms) + stagger_ms * len(drives)
    late_stop_ms = -drives["min_run_ms"] % step_ms
    less_m3, more_m3 = (
        float(drives["rated_m3s"] @ (late_ms + drives["stroke_ms"] / 2)) / 1000
        for late_ms in (late_start_ms, late_stop_ms)
    )
    return less_m3, more_m3


def _switches_least_m3(plant: Plant, station: Station, drives: Rows, margin_m: float) -> float:
    """How far the level switches empty a tank that has no stated lower limit. To stop sooner could add to a spill."""
    stop_m = min(stop_m for _, stop_m in switch_levels_m(plant, station).values())
    if station.fills or station.low_m > 0:
        return FAR_M3
    step_m3 = drives["rated_m3s"].sum() * plant.step_s
    return plant.tanks[station.tank].volume_m3(stop_m - margin_m) - step_m3 if stop_m else -FAR_M3


def runs_against_a_full_tank(plant: Plant, station: Station) -> bool:
    """Whether a model's own controls never stop its pumps. The tank shuts its inlet, and they supply others."""
    top_m, parts = plant.tanks[station.tank].height_m, [plant.actuators[name] for name in station.pumps]
    unstopped = all(part.source is None and part.start_level_m == top_m for part in parts)
    return bool(plant.model) and unstopped and station.range_m[1] == top_m


def _set_hard_limits(limits: Record, plant: Plant, station: Station, drives: Rows) -> None:
    tank, assumed = plant.tanks[station.tank], plant.guard
    least_m3, most_m3 = sorted(limits["sign"] * tank.volume_m3(m) for m in (station.low_m, station.high_m))
    less_m3, more_m3 = np.minimum(_lags_m3(drives, plant.step_ms), (most_m3 - least_m3) / 3)
    limits["margin_m"] = min(assumed.margin_m, (station.high_m - station.low_m) / 4)
    limits["least_m3"] = min(
        least_m3 + more_m3, _switches_least_m3(plant, station, drives, limits["margin_m"])
    )
    if runs_against_a_full_tank(plant, station):
        limits["least_m3"] = 2 * least_m3
    limits["most_m3"] = most_m3 - less_m3
    limits["surge_m3s"] = assumed.surge * station.capacity_m3s
    # Pumps that can vary their speed settle at the limit, and need no band.
    if (drives["notches"] == 1).any():
        limits["band_m3"] = min(station.capacity_m3s * BAND_S, BAND_SHARE * (most_m3 - least_m3))


def _set_calm(limits: Record, plant: Plant, station: Station, drives: Rows) -> None:
    """For a flow within the pumps' capacity either way. It only spares the guard its arithmetic."""
    tank, step_ms, rated_m3s = plant.tanks[station.tank], plant.step_ms, drives["rated_m3s"]
    waits_ms = drives["min_rest_ms"] + drives["start_spacing_ms"] + drives["stagger_ms"] * len(drives)
    unmoved_m3 = rated_m3s @ (waits_ms + step_ms) / 1000 + limits["surge_m3s"] * plant.step_s
    committed_m3 = rated_m3s @ (drives["min_run_ms"] + step_ms) / 1000 + station.capacity_m3s * plant.step_s
    levels_m = np.linspace(0, tank.height_m, 41)
    volumes_m3 = limits["sign"] * np.array([tank.volume_m3(level_m) for level_m in levels_m])
    calm_m = levels_m[
        (volumes_m3 > limits["least_m3"] + committed_m3) & (volumes_m3 < limits["most_m3"] - unmoved_m3)
    ]
    limits["calm_low_m"] = calm_m.min(initial=tank.height_m) + limits["margin_m"]
    limits["calm_high_m"] = calm_m.max(initial=0) - limits["margin_m"]


def switch_levels_m(plant: Plant, station: Station) -> dict[int, tuple[float, float]]:
    """The start and stop levels of the pumps that have them, by their place in the station."""
    levels_m = (plant.switch_levels(plant.pumps.get(name) or plant.valves[name]) for name in station.pumps)
    return {place: levels for place, levels in enumerate(levels_m) if levels}


def _set_storm(limits: Record, plant: Plant, station: Station, drives: Rows) -> None:
    tank, levels_m = plant.tanks[station.tank], switch_levels_m(plant, station)
    limits["growth_s"] = plant.guard.doubling_s / math.log(2)
    # Storms do not reach a tank that is filled, and a demand is taken to stay within the pumps' capacity.
    # A throttle's own controls do nothing about a storm, so there is nothing to keep up with.
    if station.fills or station.throttles:
        limits["storm_m3"] = FAR_M3
        return
    lead = min(levels_m, key=levels_m.__getitem__)
    overshoot_m3 = max(limits["band_m3"], 2 * station.capacity_m3s * plant.step_s)
    limits["storm_m3"] = tank.volume_m3(station.last_stop_m)
    limits["lead_m3s"] = drives["rated_m3s"][lead]
    limits["lead_m3"] = tank.volume_m3(levels_m[lead][0]) + overshoot_m3


def _set_range(limits: Record, plant: Plant, station: Station, drives: Rows) -> None:
    tank = plant.tanks[station.tank]
    least_m3, most_m3 = sorted(limits["sign"] * tank.volume_m3(level_m) for level_m in station.range_m)
    limits["range_least_m3"], limits["range_most_m3"] = least_m3, most_m3
    short_band_m3 = min(station.capacity_m3s * BAND_S, BAND_SHARE * (most_m3 - least_m3))
    limits["rotation"] = drives["rated_m3s"].min() >= 0.9 * drives["rated_m3s"].max()
    if ((drives["notches"] == 1) | (drives["min_setting"] > 0)).any():
        switch_band_m3 = min(
            abs(tank.volume_m3(start_m) - tank.volume_m3(stop_m))
            for start_m, stop_m in switch_levels_m(plant, station).values()
        )
        limits["range_band_m3"] = max(
            SWITCH_BAND_SHARE * min(switch_band_m3, most_m3 - least_m3), short_band_m3
        )
    # Any quicker, and a centimetre of noise would call for another pump.
    band_m3 = max(limits["range_band_m3"], short_band_m3)
    limits["return_s"] = max(band_m3 / (station.capacity_m3s or 1), plant.step_s)


def _set_sensor(limits: Record, plant: Plant, station: Station, drives: Rows) -> None:
    tank = plant.tanks[station.tank]
    usual = ~np.isin(station.pumps, list(plant.storm_outlets))
    limits["test_drive"] = station.drives[(usual * drives["rated_m3s"]).argmax()]
    limits["still_m3"] = STILL_SHARE * tank.volume_m3(tank.height_m)
    limits["still_m3s"] = STILL_FLOW_SHARE * drives["rated_m3s"].max()
    # EPANET holds a tank at its least level, so an imported one has next to no water under that.
    dead_m3 = DEAD_SHARE * tank.volume_m3(tank.height_m)
    floor_m = max((level_m for level_m, own_m3 in tank.volume_curve or () if own_m3 <= dead_m3), default=0.0)
    limits["empty_m"] = floor_m + SATURATED_SHARE * tank.height_m
    limits["full_m"] = (1 - SATURATED_SHARE) * tank.height_m


def station_limits(plant: Plant, found: list[Station]) -> Rows:
    """A row of STATION_LIMITS for each station."""
    rows, nameplates = np.zeros(len(found), STATION_LIMITS), Observation(plant).drives
    rows["count"] = [len(station.drives) for station in found]
    rows["first"] = np.cumsum(rows["count"]) - rows["count"]
    for limits, station in zip(rows, found, strict=True):
        limits["tank"], limits["sign"] = station.tank_index, -1.0 if station.fills else 1.0
        limits["capacity_m3s"], drives = station.capacity_m3s, nameplates[list(station.drives)]
        limits["feeds"] = bool(station.neighbours) and not station.fills
        for describe in (_set_hard_limits, _set_calm, _set_storm, _set_range, _set_sensor):
            describe(limits, plant, station, drives)
    return rows
