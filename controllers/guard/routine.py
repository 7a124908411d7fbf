"""The guard as a controller around another: when it hands over, and the order of its rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from controllers.guard.causes import (
    ABOVE_RANGE,
    BELOW_RANGE,
    CAUSES,
    DEAD_SENSOR,
    FAILED,
    FOLLOWED,
    NEAR_LIMIT,
    START_LIMIT,
    STILL_LEVEL,
    STORM,
    TALLY,
    UNAVAILABLE,
    UNKNOWN_STATE,
    count_override,
)
from controllers.guard.downstream import outlets, spare_downstream
from controllers.guard.hard_limits import keep_within_limits
from controllers.guard.limits import STATION_LIMITS, needed_flow_m3s, station_limits
from controllers.guard.operating_range import RANGE_STATE, keep_to_range
from controllers.guard.rules import RuleRoutine
from controllers.guard.sensor import (
    SENSOR_STATE,
    STUCK,
    UNDER_TEST,
    check_sensor,
    switch_test_drive,
)
from controllers.guard.starts import allowances, excess_alarms, keep_to_starts, renew_allowances
from controllers.guard.zones import ZoneRoutine
from controllers.stations import stations
from controllers.switches import LevelSwitches
from twin.clock import DAY_MS, HOUR_MS
from twin.fallback import fallbacks
from twin.kernel.compiled import Entry, Record, inlined, pointer, record, row
from twin.kernel.fallback import FALLBACK, fall_back
from twin.kernel.panel import attainable, consult, drive_of, gauge_of, settings_of, thousandths
from twin.kernel.records import NEVER, PANEL, ROUTINE
from twin.model.plant import Plant
from twin.observation import Observation
from twin.outside import PythonRoutine, attach
from twin.routine import Routine, routine_layout
from twin.seams import AnyController, StationLogic

GUARD = routine_layout(
    inner_at=int,
    switches_at=int,
    station_count=int,
    limits_at=int,  # this and the next four are by station
    causes_at=int,
    ranges_at=int,
    sensors_at=int,
    fallbacks_at=int,
    drives_at=int,
    allowances_at=int,
    outlets_at=int,
    asked_at=int,  # the controller's settings, as the machines can take them
    day=int,  # of the allowances
    tallies_at=int,
    rules_at=int,  # 0 without operating rules
    zones_at=int,  # or pressure zones
)


@inlined
def _take_request(own: Record, panel: Record, limits: Record, drives: Record, settings: Record) -> int:
    """Copy the controller's settings. Returns the cause, if there is one, not to use them."""
    asked = settings_of(own.inner_at)
    cause = UNKNOWN_STATE if record(own.inner_at, ROUTINE).unsure else FOLLOWED
    available = True
    for place in range(limits.count):
        drive, setting = drive_of(panel, drives[place]), asked[drives[place]]
        available &= drive.available
        if not np.isfinite(setting):
            cause = FAILED
        elif setting != drive.applied:
            setting = attainable(drive, thousandths(min(max(setting, 0.0), 1.0)))
        settings[drives[place]] = pointer(own.asked_at, np.float64)[drives[place]] = setting
    return cause if available else UNAVAILABLE


@inlined
def _guard_station(own: Record, panel: Record, number: int, previous_cause: int, settings: Record) -> int:
    limits, sensor = row(own.limits_at, number, STATION_LIMITS), row(own.sensors_at, number, SENSOR_STATE)
    drives, returning = (
        pointer(own.drives_at + 8 * limits.first, np.int64),
        row(own.ranges_at, number, RANGE_STATE),
    )
    check_sensor(panel, limits, sensor)
    cause = _take_request(own, panel, limits, drives, settings)
    if sensor.verdict == STUCK or not gauge_of(panel, limits.tank).good:
        fall_back(panel, row(own.fallbacks_at, number, FALLBACK), settings)
        return DEAD_SENSOR
    needed_m3s = needed_flow_m3s(panel, limits.tank, limits.sign, drives, limits.count)
    # Each rule may change what those before it chose, so the last one is the strongest.
    if sensor.verdict == UNDER_TEST and cause != UNAVAILABLE:
        switch_test_drive(panel, limits, sensor, drives, settings)
        cause = STILL_LEVEL
    elif cause != FOLLOWED:
        for place in range(limits.count):
            settings[drives[place]] = settings_of(own.switches_at)[drives[place]]
        return cause
    else:
        raising = returning.edge > 0 or previous_cause in (START_LIMIT, NEAR_LIMIT, STORM)
        cause = keep_to_starts(panel, limits, drives, own.allowances_at, settings, raising)
        edge = keep_to_range(panel, limits, returning, drives, own.allowances_at, settings, needed_m3s)
        if edge != 0:
            cause = ABOVE_RANGE if edge * limits.sign > 0 else BELOW_RANGE
    # A stuck level makes any pumping look like a storm, whose rule would undo the test for ever.
    storms = cause != STILL_LEVEL
    hard = keep_within_limits(
        panel, limits, previous_cause, drives, own.allowances_at, settings, needed_m3s, storms, 0.0
    )
    cause = cause if hard == FOLLOWED else hard
    if own.outlets_at != 0 and sensor.verdict != UNDER_TEST:
        asked, switches = pointer(own.asked_at, np.float64), settings_of(own.switches_at)
        near, above = hard == NEAR_LIMIT, returning.edge > 0
        if spare_downstream(panel, limits, drives, own.outlets_at, asked, switches, settings, near, above):
            return FOLLOWED
    return cause


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, GUARD), record(panel_at, PANEL), settings_of(routine_at)
    status = consult(own.inner_at, panel_at)
    if status != 0:
        return status
    consult(own.switches_at, panel_at)
    if own.day != panel.local_ms // DAY_MS:
        own.day = panel.local_ms // DAY_MS
        renew_allowances(panel, own.allowances_at)
    causes = pointer(own.causes_at, np.int64)
    for number in range(own.station_count):
        cause = _guard_station(own, panel, number, causes[number], settings)
        count_override(own.tallies_at, cause, causes[number])
        causes[number] = cause
    status = consult(own.rules_at, panel_at) if own.rules_at != 0 else 0
    return consult(own.zones_at, panel_at) if own.zones_at != 0 and status == 0 else status


@dataclass(frozen=True)
class Guard(StationLogic):
    """A controller behind the guard. The commands add it themselves; use it for a `Twin` or a `Loop`."""

    controller: AnyController

    def routine(self, plant: Plant, seed: int = 0) -> "GuardRoutine":
        return GuardRoutine(plant, attach(self.controller, plant, seed))


class GuardRoutine(Routine):
    def __init__(self, plant: Plant, inner: Routine) -> None:
        self.inner, self._stations = inner, stations(plant)
        self._causes, self._tallies = (
            np.zeros(len(self._stations), np.int64),
            np.zeros(len(CAUSES) + 1, TALLY),
        )
        self._outside = [part for part in inner.family() if isinstance(part, PythonRoutine)]
        for part in self._outside:
            part.guarded = True
        self._sensors = np.zeros(len(self._stations), SENSOR_STATE)
        self._sensors["volume_m3"] = np.nan
        self._allowances = allowances(plant)
        shared: dict[str, Any] = {
            "station_count": len(self._stations),
            "limits": station_limits(plant, self._stations),
            "causes": self._causes,
            "allowances": self._allowances,
            "drives": np.array([drive for station in self._stations for drive in station.drives], np.int64),
            "tallies": self._tallies,
        }
        if (leading := outlets(plant, self._stations, plant.tanks)) is not None:
            shared["outlets"] = leading
        switches = LevelSwitches().routine(plant)
        self._rules = (
            RuleRoutine(plant, self._stations, switched=switches.settings, **shared) if plant.rules else None
        )
        self._zones = ZoneRoutine(plant, self._tallies) if plant.zones else None
        super().__init__(
            plant,
            _decide,
            GUARD,
            every_step=True,
            inner=inner,
            switches=switches,
            ranges=np.zeros(len(self._stations), RANGE_STATE),
            sensors=self._sensors,
            fallbacks=fallbacks(plant, Observation(plant).drives),
            day=-NEVER,
            asked=np.zeros(len(plant.actuators)),
            **shared,
            **({"rules": self._rules} if self._rules else {}),
            **({"zones": self._zones} if self._zones else {}),
        )
        for later in filter(None, (self._rules, self._zones)):  # they work on the guard's own settings
            later.record["settings_at"] = self.record["settings_at"]

    def overrides(self) -> dict[str, str]:
        """For each tank at which it has taken over, why."""
        whys: dict[str, list[str]] = {}
        for causes in (self._causes, *([self._rules.causes] if self._rules else [])):
            for station, cause in zip(self._stations, causes.tolist(), strict=True):
                if cause != FOLLOWED:
                    whys.setdefault(station.tank, []).append(
                        f"The guard {CAUSES[cause][1].format(tank=station.tank)}."
                    )
        for tank, cause in self._zones.overrides() if self._zones else ():
            whys.setdefault(tank, []).append(f"The guard {CAUSES[cause][1].format(tank=tank)}.")
        return {tank: " ".join(own) for tank, own in whys.items()}

    def reason(self, observation: Observation) -> str:
        """The controller's own reason is left out where it would contradict the settings."""
        if not (overrides := self.overrides()):
            return self.inner.reason(observation)
        sentences = list(overrides.values())
        if any(station.tank not in overrides for station in self._stations):
            own = self.inner.reason(observation)
            sentences += [f"The controller's own choice stands only at the other tanks. {own}"] * bool(own)
        return " ".join(sentences)

    @property
    def alarms(self) -> list[str]:  # type: ignore[override]
        return excess_alarms(self.plant, self._allowances) + [
            f"The level of {station.tank} stood still whatever the pumps did, so its sensor was taken for dead "
            f"for {stuck_ms / HOUR_MS:.3g} h."
            for station, stuck_ms in zip(self._stations, self._sensors["stuck_ms"].tolist(), strict=True)
            if stuck_ms
        ]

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
        guard |= {"last_error": errors[-1]} if errors else {}
        return super().notes() | {"guard": guard}
