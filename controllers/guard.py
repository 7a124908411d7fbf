"""The guard: it lets a controller hold back or press on only while the pumps can still keep the level in limits.

It works in "load": the water that a station's pumps have to move. For emptying pumps that is the volume in
the tank and the inflow; for filling pumps, both with their sign changed. docs/reference/safety.md states the guarantee.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from controllers.stations import Station, stations
from controllers.switches import LevelSwitches
from twin.kernel.compiled import Entry, Record, Rows, inlined, layout, pointer, record, row
from twin.kernel.panel import attainable, consult, drive_of, gauge_of, settings_of, start_wait_ms, thousandths
from twin.kernel.records import PANEL, ROUTINE
from twin.model.plant import Plant
from twin.observation import Observation
from twin.outside import PythonRoutine, attach
from twin.routine import Routine, routine_layout
from twin.seams import AnyController, StationLogic

FOLLOWED, NEAR_LIMIT, STORM, OVERRUN, UNAVAILABLE, FAILED, UNKNOWN_STATE, DEAD_SENSOR = range(8)
CAUSES = {
    NEAR_LIMIT: ("near_limit", "pumps harder, since waiting could let the level in {tank} pass its limit"),
    STORM: ("storm", "draws {tank} down, since at this inflow a storm could outrun the pumps"),
    OVERRUN: ("overrun", "holds back, since pumping on could carry the level in {tank} past its limit"),
    UNAVAILABLE: ("pump_unavailable", "hands {tank} to the level switches, since a pump is not available"),
    FAILED: ("controller_failed", "hands {tank} to the level switches, since the controller gave no number"),
    UNKNOWN_STATE: ("unknown_state", "hands {tank} to the level switches, since this state was never seen"),
    DEAD_SENSOR: ("dead_sensor", "hands {tank} to its floats or fallback settings, since its sensor is dead"),
}

BAND_S = 300  # of pumping flat out, or else this share of the tank:
BAND_SHARE = 0.25

WATCH = layout(
    tank=int,
    first=int,  # into the list of drives
    count=int,
    sign=float,
    capacity_m3s=float,
    surge_m3s=float,
    most_m3=float,  # the limits of the load
    least_m3=float,
    storm_m3=float,  # the most load when the inflow reaches the capacity
    growth_s=float,  # the least time in which a storm grows by a factor of e
    band_m3=float,
    cause=int,
)
TALLY = layout(overrides=int, steps=int)
GUARD = routine_layout(
    inner_at=int, switches_at=int, watches_at=int, watch_count=int, drives_at=int, tallies_at=int
)


@inlined
def _unmoved_m3(panel: Record, drive: Record, count: int, setting: float) -> float:
    """What a pump fails to move, against running flat out, by taking this setting for one step."""
    idle_ms = (1 - setting) * panel.step_ms
    if drive.applied == 0:
        wait_ms = start_wait_ms(panel, drive)
        idle_ms = max(idle_ms, float(wait_ms))
    elif setting == 0:
        idle_ms = max(idle_ms, float(max(start_wait_ms(panel, drive), drive.min_rest_ms)))
    if setting == 0 or drive.applied == 0:  # it may be the last of its group to start
        idle_ms += drive.stagger_ms * (count - 1)
    return drive.rated_m3s * idle_ms / 1000.0


@inlined
def _committed_m3(panel: Record, drive: Record, setting: float) -> float:
    """What a pump will move before it can stop, if it takes this setting."""
    run_ms = drive.min_run_ms if drive.applied == 0 else drive.may_stop_ms - panel.running_ms
    if setting == 0 and drive.applied > 0 and run_ms > 0:
        setting = drive.applied
    return drive.rated_m3s * setting * max(run_ms, panel.step_ms) / 1000.0


@inlined
def _press_on(
    panel: Record, drives: Record, count: int, settings: Record, excess_m3: float, band_m3: float
) -> bool:
    """Raise settings until `excess_m3` more is moved. Running pumps go first, and stay on for `band_m3` more."""
    changed = False
    for stopped in range(2):
        for place in range(count):
            drive, setting = drive_of(panel, drives[place]), settings[drives[place]]
            if (
                excess_m3 + (0.0 if stopped else band_m3) > 0
                and setting < 1
                and (drive.applied == 0) == stopped
            ):
                if stopped and start_wait_ms(panel, drive) > 0:
                    continue
                needed = setting + (excess_m3 + band_m3) * 1000.0 / (drive.rated_m3s * panel.step_ms)
                raised = attainable(drive, min(np.ceil(needed * drive.notches) / drive.notches, 1.0))
                excess_m3 -= _unmoved_m3(panel, drive, count, setting) - _unmoved_m3(
                    panel, drive, count, raised
                )
                settings[drives[place]], changed = raised, True
    return changed


@inlined
def _hold_back(
    panel: Record, drives: Record, count: int, settings: Record, excess_m3: float, band_m3: float
) -> bool:
    """Stop pumps until `excess_m3` less is moved. Stopped pumps go first, and stay off for `band_m3` more."""
    changed = False
    for running in range(2):
        for place in range(count):
            drive, setting = drive_of(panel, drives[place]), settings[drives[place]]
            if (
                excess_m3 + (0.0 if running else band_m3) > 0
                and setting > 0
                and (drive.applied > 0) == running
            ):
                excess_m3 -= _committed_m3(panel, drive, setting) - _committed_m3(panel, drive, 0.0)
                settings[drives[place]], changed = 0.0, True
    return changed


@inlined
def load_rate_m3s(panel: Record, tank: int, sign: float, drives: Record, count: int) -> float:
    """The estimated flow that a station has to keep up with."""
    own_m3s = 0.0
    for place in range(count):
        own_m3s += drive_of(panel, drives[place]).flow_m3s
    gauge = gauge_of(panel, tank)
    return sign * (gauge.inflow_m3s + gauge.moved_m3s) + own_m3s


@inlined
def storm_ceiling_m3(watch: Record, load_m3s: float) -> float:
    """The load that the pumps can bring down to `storm_m3` before a rising inflow reaches their capacity.

    For exponential growth they clear growth_s x (c ln(c/q) - c + q). A ratio that is never larger
    stands in for the logarithm, since PLCs do not all round that alike.
    """
    c = watch.capacity_m3s
    q = min(max(load_m3s, 0.0), c)
    return watch.storm_m3 + watch.growth_s * (c - q) * (c - q) * (2.0 * c + q) / (c * c + (4.0 * c + q) * q)


@inlined
def _keep_within_limits(panel: Record, watch: Record, drives: Record, settings: Record) -> int:
    step_s = panel.step_ms / 1000.0
    unmoved_m3 = committed_m3 = 0.0
    for place in range(watch.count):
        drive, setting = drive_of(panel, drives[place]), settings[drives[place]]
        unmoved_m3 += _unmoved_m3(panel, drive, watch.count, setting)
        committed_m3 += _committed_m3(panel, drive, setting)
    load_m3 = watch.sign * gauge_of(panel, watch.tank).volume_m3
    load_m3s = load_rate_m3s(panel, watch.tank, watch.sign, drives, watch.count)
    near_m3 = (
        load_m3 + unmoved_m3 + (load_m3s + watch.surge_m3s - watch.capacity_m3s) * step_s - watch.most_m3
    )
    storm_m3 = load_m3 + unmoved_m3 - storm_ceiling_m3(watch, load_m3s)
    overrun_m3 = watch.least_m3 - (load_m3 - committed_m3 + min(load_m3s, 0.0) * step_s)
    excess_m3 = max(near_m3, storm_m3)
    # An override outlasts its cause by a band, or else it would start and stop a pump on every step.
    pressing_m3 = watch.band_m3 if watch.cause == NEAR_LIMIT or watch.cause == STORM else 0.0
    holding_m3 = watch.band_m3 if watch.cause == OVERRUN else 0.0
    # Where both limits are in reach, as in a very small tank, the nearer one counts.
    if overrun_m3 + holding_m3 > 0 and (excess_m3 <= 0 or load_m3 - watch.least_m3 < watch.most_m3 - load_m3):
        return (
            OVERRUN if _hold_back(panel, drives, watch.count, settings, overrun_m3, holding_m3) else FOLLOWED
        )
    if excess_m3 + pressing_m3 > 0 and _press_on(
        panel, drives, watch.count, settings, excess_m3, pressing_m3
    ):
        return NEAR_LIMIT if near_m3 >= storm_m3 else STORM
    return FOLLOWED


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, GUARD), record(panel_at, PANEL), settings_of(routine_at)
    status = consult(own.inner_at, panel_at)
    if status != 0:
        return status
    consult(own.switches_at, panel_at)
    asked, fallback = settings_of(own.inner_at), settings_of(own.switches_at)
    for number in range(own.watch_count):
        watch = row(own.watches_at, number, WATCH)
        drives = pointer(own.drives_at + 8 * watch.first, np.int64)
        cause = UNKNOWN_STATE if record(own.inner_at, ROUTINE).unsure else FOLLOWED
        for place in range(watch.count):
            drive, setting = drive_of(panel, drives[place]), asked[drives[place]]
            if not drive.available:
                cause = UNAVAILABLE
            elif not np.isfinite(setting):
                cause = FAILED
            elif setting != drive.applied:
                setting = attainable(drive, thousandths(min(max(setting, 0.0), 1.0)))
            settings[drives[place]] = setting
        if not gauge_of(panel, watch.tank).good:
            cause = DEAD_SENSOR
        if cause != FOLLOWED:
            for place in range(watch.count):
                settings[drives[place]] = fallback[drives[place]]
        else:
            cause = _keep_within_limits(panel, watch, drives, settings)
        if cause != FOLLOWED:
            tally = row(own.tallies_at, cause, TALLY)
            tally.steps += 1
            tally.overrides += cause != watch.cause
        watch.cause = cause
    return 0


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


def watches(plant: Plant, found: list[Station]) -> Rows:
    """Each station's limits, as loads."""
    rows, assumed, nameplates = np.zeros(len(found), WATCH), plant.guard, Observation(plant).drives
    rows["count"] = [len(station.drives) for station in found]
    rows["first"] = np.cumsum(rows["count"]) - rows["count"]
    rows["growth_s"] = assumed.doubling_s / math.log(2)
    for watch, station in zip(rows, found, strict=True):
        tank, sign = plant.tanks[station.tank], -1.0 if station.fills else 1.0
        margin_m = min(assumed.margin_m, (station.high_m - station.low_m) / 4)
        limits_m = station.low_m + margin_m, station.high_m - margin_m
        least_m3, most_m3 = sorted(sign * tank.volume_m3(level_m) for level_m in limits_m)
        drives = nameplates[list(station.drives)]
        less_m3, more_m3 = np.minimum(_lags_m3(drives, plant.step_ms), (most_m3 - least_m3) / 3)
        watch["tank"], watch["sign"] = station.tank_index, sign
        watch["least_m3"], watch["most_m3"] = least_m3 + more_m3, most_m3 - less_m3
        watch["capacity_m3s"], watch["surge_m3s"] = station.capacity_m3s, assumed.surge * station.capacity_m3s
        # Storms reach only tanks that are emptied. A demand is taken to stay within the pumps' capacity.
        watch["storm_m3"] = 1e30 if station.fills else tank.volume_m3(station.last_stop_m)
        # Pumps that can vary their speed settle at the limit, and need no band.
        if (drives["notches"] == 1).any():
            watch["band_m3"] = min(station.capacity_m3s * BAND_S, BAND_SHARE * (most_m3 - least_m3))
    return rows


@dataclass(frozen=True)
class Guard(StationLogic):
    controller: AnyController

    def routine(self, plant: Plant, seed: int = 0) -> "GuardRoutine":
        return GuardRoutine(plant, attach(self.controller, plant, seed))


class GuardRoutine(Routine):
    def __init__(self, plant: Plant, inner: Routine) -> None:
        self.inner, self._stations = inner, stations(plant)
        self._watches, self._tallies = watches(plant, self._stations), np.zeros(len(CAUSES) + 1, TALLY)
        self._outside = [part for part in inner.family() if isinstance(part, PythonRoutine)]
        for part in self._outside:
            part.guarded = True
        super().__init__(
            plant,
            _decide,
            GUARD,
            every_step=True,
            inner=inner,
            switches=LevelSwitches().routine(plant),
            watches=self._watches,
            watch_count=len(self._watches),
            drives=np.array([drive for station in self._stations for drive in station.drives], np.int64),
            tallies=self._tallies,
        )

    def reason(self, observation: Observation) -> str:
        overrides = [
            f"The guard {CAUSES[cause][1].format(tank=station.tank)}."
            for station, cause in zip(self._stations, self._watches["cause"].tolist(), strict=True)
            if cause != FOLLOWED
        ]
        return " ".join([*overrides, self.inner.reason(observation)]).strip()

    def notes(self) -> dict[str, Any]:
        causes = {
            CAUSES[cause][0]: {
                "overrides": overrides,
                "steps": steps,
                "why": f"The guard {CAUSES[cause][1].format(tank='the tank')}.",
            }
            for cause, (overrides, steps) in enumerate(self._tallies.tolist())
            if steps
        }
        guard = {"overrides": int(self._tallies["overrides"].sum()), "causes": causes}
        errors = [part.last_error for part in self._outside if part.last_error]
        return super().notes() | {"guard": guard | ({"last_error": errors[-1]} if errors else {})}
