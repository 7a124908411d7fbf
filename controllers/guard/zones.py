"""Pressure zones, where one station's pumps can drain another's tank or lower a node's pressure.

When the zone's table says that the settings would do either, the guard takes the nearest ones that do not.
"""

import numpy as np

from controllers.guard.causes import FOLLOWED, LOW_PRESSURE, ZONE_RESERVE, count_override
from twin.clock import DAY_MS, HOUR_MS
from twin.kernel.compiled import Entry, Record, Rows, address, inlined, layout, pointer, record, row
from twin.kernel.panel import drive_of, gauge_of, settings_of, start_wait_ms
from twin.kernel.records import PANEL
from twin.model.limits import hard_limits_m
from twin.model.plant import Plant
from twin.routine import Routine, routine_layout

NEAR, CLEAR, FULL = 0.04, 0.1, 0.995  # shares of a tank's height above its reserve
HIGH_DEMAND = 1.1  # times the usual for the hour: a station cannot measure its zone's
GAIN = 0.15  # of the usual demand: what a low tank must gain
PRESSURE_BAND_M = 0.5
HOLD_MS = 900_000  # the least length of an override, so that pumps do not short-cycle
RESERVE_WEIGHT_M = 100.0  # of pressure, for the usual demand: an empty tank leaves no pressure at all
SLIGHT = 0.01  # of a metre

MEMBER = layout(tank=int, height_m=float, near_m=float, clear_m=float, full_m=float, low=bool)
ZONE_LIMITS = layout(
    members_at=int,
    tank_count=int,
    drives_at=int,
    drive_count=int,
    states_at=int,
    demands_at=int,  # by hour, over the usual
    usual_m3s=float,
    min_pressure_m=float,
    cause=int,
    held=int,  # the state that it chose,
    until_ms=int,  # and until when at least
)
ZONES = routine_layout(zones_at=int, zone_count=int, tallies_at=int)


@inlined
def _input(panel: Record, zone: Record, place: int) -> float:
    if place == zone.tank_count:
        return pointer(zone.demands_at, np.float64)[panel.local_ms % DAY_MS // HOUR_MS]
    member = row(zone.members_at, place, MEMBER)
    return gauge_of(panel, member.tank).level_m / member.height_m


@inlined
def _expected(panel: Record, zone: Record, state: int, number: int) -> float:
    """One row of the zone's table, at the levels that are read."""
    inputs, terms = zone.tank_count + 1, pointer(zone.states_at, np.float64)
    at = (state * (inputs + 2 * zone.drive_count) + number) * ((inputs + 1) * (inputs + 2) // 2)
    value, product = terms[at], at + inputs
    for place in range(inputs):
        factor = terms[at + 1 + place]
        for other in range(place, inputs):
            product += 1
            factor += terms[product] * _input(panel, zone, other)
        value += factor * _input(panel, zone, place)
    return value


@inlined
def _harms(panel: Record, zone: Record, state: int) -> tuple[float, float]:
    """What low tanks would lack and full ones spill, and the pressure that would lack, both in metres."""
    lost_m3s = 0.0
    for place in range(zone.tank_count):
        member = row(zone.members_at, place, MEMBER)
        if gauge_of(panel, member.tank).level_m >= member.full_m:
            lost_m3s += max(_expected(panel, zone, state | 1 << (zone.drive_count + place), place), 0.0)
        elif member.low:
            lost_m3s += max(GAIN * zone.usual_m3s - _expected(panel, zone, state, place), 0.0)
    pressure_m = _expected(panel, zone, state, zone.tank_count + 2 * zone.drive_count)
    least_m = zone.min_pressure_m + PRESSURE_BAND_M * (zone.cause == LOW_PRESSURE)
    return RESERVE_WEIGHT_M * lost_m3s / zone.usual_m3s, min(max(least_m - pressure_m, 0.0), 100.0)


@inlined
def _nearest_safe(panel: Record, zone: Record, asked: int, harm: float) -> int:
    """It must at least halve the harm, or the table's own error would set pumps running."""
    drives, best, least = pointer(zone.drives_at, np.int64), asked, np.inf
    for state in range(1 << zone.drive_count):
        distance = 0.0
        for place in range(zone.drive_count):
            drive, on = drive_of(panel, drives[place]), state >> place & 1
            distance += (on != asked >> place & 1) + 0.1 * (on != (drive.applied > 0))
            if on and not asked >> place & 1:
                ready = drive.available and (drive.applied > 0 or start_wait_ms(panel, drive) == 0)
                distance += 0.0 if ready else np.inf
        if distance * SLIGHT < least:
            lost, lacking_m = _harms(panel, zone, state)
            if lost + lacking_m <= harm / 2 and lost + lacking_m + distance * SLIGHT < least:
                best, least = state, lost + lacking_m + distance * SLIGHT
    return best


@inlined
def _guard_zone(panel: Record, zone: Record, settings: Record) -> int:
    drives, asked, any_low = pointer(zone.drives_at, np.int64), 0, False
    for place in range(zone.tank_count):
        member = row(zone.members_at, place, MEMBER)
        gauge = gauge_of(panel, member.tank)
        if not gauge.good:
            return FOLLOWED
        member.low = gauge.level_m < (member.clear_m if member.low else member.near_m)
        any_low |= member.low
    for place in range(zone.drive_count):
        drive = drive_of(panel, drives[place])
        asked |= int((settings[drives[place]] if drive.available else drive.applied) > 0) << place
    lost, lacking_m = _harms(panel, zone, asked)
    cause = ZONE_RESERVE if any_low and lost > SLIGHT else LOW_PRESSURE if lacking_m > SLIGHT else FOLLOWED
    holds = zone.cause != FOLLOWED and (cause != FOLLOWED or panel.running_ms < zone.until_ms)
    held_lost, held_lacking_m = _harms(panel, zone, zone.held) if holds else (0.0, 0.0)
    if holds and held_lost + held_lacking_m <= max((lost + lacking_m) / 2, SLIGHT):
        cause = zone.cause
    elif cause != FOLLOWED:
        zone.held = _nearest_safe(panel, zone, asked, lost + lacking_m)
        zone.until_ms = panel.running_ms + HOLD_MS
    if cause == FOLLOWED or zone.held == asked:
        return FOLLOWED
    for place in range(zone.drive_count):
        if (zone.held ^ asked) >> place & 1:
            settings[drives[place]] = zone.held >> place & 1
    return cause


@Entry
def _keep_zones(routine_at: int, panel_at: int) -> int:
    own, panel = record(routine_at, ZONES), record(panel_at, PANEL)
    for number in range(own.zone_count):
        zone = row(own.zones_at, number, ZONE_LIMITS)
        cause = _guard_zone(panel, zone, settings_of(routine_at))
        count_override(own.tallies_at, cause, zone.cause)
        zone.cause = cause
    return 0


def _members(plant: Plant, names: list[str]) -> Rows:
    rows, limits_m = np.zeros(len(names), MEMBER), hard_limits_m(plant)
    for member, name in zip(rows, names, strict=True):
        low_m, height_m = limits_m[name][0], plant.tanks[name].height_m
        member["tank"], member["height_m"] = list(plant.tanks).index(name), height_m
        for key, share in (("near_m", NEAR), ("clear_m", CLEAR), ("full_m", FULL)):
            member[key] = low_m + share * (height_m - low_m)
    return rows


class ZoneRoutine(Routine):
    """A part of the guard, which points its `settings_at` at its own."""

    def __init__(self, plant: Plant, tallies: Rows) -> None:
        self.zones = [zone for zone in plant.zones.values() if zone.links]
        self.rows, drives = np.zeros(len(self.zones), ZONE_LIMITS), list(plant.actuators)
        super().__init__(
            plant,
            _keep_zones,
            ZONES,
            every_step=True,
            zones=self.rows,
            zone_count=len(self.rows),
            tallies=tallies,
        )
        for own, zone in zip(self.rows, self.zones, strict=True):
            own["tank_count"], own["drive_count"] = len(zone.tanks), len(zone.links)
            own["usual_m3s"] = zone.demand_m3s if zone.demands else 1.0
            own["min_pressure_m"] = plant.model.min_pressure_m if plant.model else 0.0
            demands_m3s = np.zeros(24)
            for flow in (plant.demands[name] for name in zone.demands):
                demands_m3s += flow.mean_m3s * np.array(flow.hourly_factors or 1.0)
            arrays = {
                "members": _members(plant, zone.tanks),
                "drives": np.array([drives.index(name) for name in zone.links], np.int64),
                "states": np.array(zone.states),
                "demands": HIGH_DEMAND * demands_m3s / zone.demand_m3s,
            }
            arrays["states"].flags.writeable = False  # so that snapshots leave it out
            for name, array in arrays.items():
                own[f"{name}_at"] = address(array)
            self.tables += arrays.values()

    def overrides(self) -> list[tuple[str, int]]:
        """Each tank of a zone in which it has taken over, and the cause."""
        causes = zip(self.zones, self.rows["cause"].tolist(), strict=True)
        return [(tank, cause) for zone, cause in causes if cause != FOLLOWED for tank in zone.tanks]
