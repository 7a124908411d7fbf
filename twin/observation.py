"""What a station can measure."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from twin.clock import DAY_MS, local_time, utc_offset_ms
from twin.kernel.compiled import Rows, address, invoke
from twin.kernel.panel import take_readings
from twin.kernel.records import AUTO, DRIVE, GAUGE, HAND, METER, NEVER, OFF, OUTSIDE, PANEL
from twin.model.nameplates import (
    describe_curve,
    describe_shape,
    filter_s,
    notches,
    rated_flow_m3s,
    start_spacing_ms,
)
from twin.model.parts import Pump, Valve
from twin.model.plant import Plant
from twin.model.schema import suggest

MODES = {"auto": AUTO, "hand": HAND, "off": OFF}


def _listed(table: str, field: str, doc: str) -> Any:
    return property(lambda self: getattr(self, table)[field].tolist(), doc=doc)


class Observation:
    """The readings at one instant. Lists follow the order of the plant file, pumps before valves.

    A Process updates one Observation in place. Each property returns values of its own, which are safe to keep.
    """

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self._tank_places = {name: index for index, name in enumerate(plant.tanks)}
        self.gauges = np.zeros(len(plant.tanks), GAUGE)
        self.drives = np.zeros(len(plant.actuators), DRIVE)
        self.meters = np.zeros(len(plant.meters), METER)
        self.staggers = np.zeros(len(plant.duty), np.int64)
        self.panel = np.zeros(1, PANEL)
        self.at = address(self.panel)
        self._describe_drives()
        self._knots = self._describe_gauges()
        panel = self.panel[0]
        panel["step_ms"], panel["interval_ms"] = plant.step_ms, plant.control_interval_ms
        panel["next_due_ms"], panel["has_curves"] = -NEVER, self.drives["shutoff_m"].any()
        panel["staggers_at"] = address(self.staggers)
        for name, rows in (("gauge", self.gauges), ("drive", self.drives), ("meter", self.meters)):
            panel[f"{name}s_at"], panel[f"{name}_count"] = address(rows), len(rows)
        # These are read on every step of a Python controller, and a memoryview is the quickest way.
        self._levels, self._due = self.gauges["level_m"].data, self.panel["due"].data
        self._applied = self.drives["applied"].data

    def _describe_drives(self) -> None:
        groups = {
            pump: (index, round(duty.stagger_s * 1000))
            for index, duty in enumerate(self.plant.duty.values())
            for pump in duty.pumps
        }
        for drive, (name, part) in zip(self.drives, self.plant.actuators.items(), strict=True):
            drive["tank"], drive["fills"], drive["available"] = self._tank_places[part.tank], part.fills, True
            drive["rated_m3s"], drive["notches"] = (
                rated_flow_m3s(self.plant, part, together=True),
                notches(part),
            )
            drive["fallback"] = part.fallback
            drive["group"], drive["stagger_ms"] = groups.get(name, (OUTSIDE, 0))
            if isinstance(part, Pump):
                drive["min_setting"] = round(part.min_speed, 3)
                drive["min_run_ms"], drive["min_rest_ms"] = (
                    round(part.min_run_s * 1000),
                    round(part.min_rest_s * 1000),
                )
                drive["start_spacing_ms"] = start_spacing_ms(part)
                if part.head_curve:
                    describe_curve(drive, self.plant, part)
            elif isinstance(part, Valve):
                drive["stroke_ms"] = part.stroke_s * 1000

    def _describe_gauges(self) -> list[Rows]:
        gauges = self.gauges
        gauges["good"], gauges["level_m"], gauges["volume_m3"] = True, np.nan, np.nan
        largest_m3s = np.zeros(len(gauges))
        np.maximum.at(largest_m3s, self.drives["tank"], self.drives["rated_m3s"])
        knots = []
        for gauge, tank, flow_m3s in zip(gauges, self.plant.tanks.values(), largest_m3s, strict=True):
            gauge["has_floats"] = tank.high_float_m is not None and tank.low_float_m is not None
            gauge["filter_s"] = filter_s(self.plant, tank, flow_m3s)
            knots.append(describe_shape(gauge, tank))
        return knots

    def take(
        self,
        time_ms: int,
        elapsed_ms: int,
        levels_m: Sequence[float],
        applied: Sequence[float],
        *,
        ages_s: Sequence[float] | float = 0.0,
        tripped: Sequence[bool] | bool = False,
        dry: Sequence[bool] | bool = False,
        modes: Sequence[int] | int = AUTO,
        high_floats: Sequence[bool] | bool = False,
        low_floats: Sequence[bool] | bool = False,
        meters_m3s: Sequence[float] | float = np.nan,
        price_per_kwh: float = np.nan,
    ) -> None:
        """Enter readings from a real plant. A level that is not good is NaN; an unknown setting holds."""
        panel, gauges, drives = self.panel[0], self.gauges, self.drives
        if time_ms < panel["time_ms"]:  # the clock was set back
            panel["next_due_ms"] = time_ms
        panel["time_ms"], panel["elapsed_ms"], panel["price_per_kwh"] = time_ms, elapsed_ms, price_per_kwh
        panel["local_ms"] = time_ms + utc_offset_ms(time_ms, self.plant.timezone)
        gauges["level_m"], gauges["good"], gauges["age_s"] = levels_m, np.isfinite(levels_m), ages_s
        gauges["high_float"], gauges["low_float"] = high_floats, low_floats
        drives["tripped"], drives["dry"], drives["mode"] = tripped, dry, modes
        self.meters["flow_m3s"] = meters_m3s
        settings = np.array(applied, dtype=np.float64).reshape(len(drives))
        invoke(take_readings.at, self.at, address(settings))

    @property
    def levels_m(self) -> list[float]:
        """Each tank's level, to 1 mm. NaN where the reading is not good."""
        return self._levels.tolist()  # type: ignore[return-value]

    @property
    def applied(self) -> list[float]:
        """The settings that were really applied in the previous step."""
        return self._applied.tolist()  # type: ignore[return-value]

    @property
    def due(self) -> bool:
        """Whether a control interval begins now."""
        return bool(self._due[0])

    good: list[bool] = _listed("gauges", "good", "Whether each level can be used.")
    ages_s: list[float] = _listed("gauges", "age_s", "The age of each level reading.")
    high_floats: list[bool] = _listed("gauges", "high_float", "Whether each tank has reached its high float.")
    low_floats: list[bool] = _listed("gauges", "low_float", "Whether each tank has fallen to its low float.")
    inflows_m3s: list[float] = _listed(
        "gauges", "inflow_m3s", "Each tank's estimated inflow less its demand."
    )
    tripped: list[bool] = _listed("drives", "tripped", "Whether each pump has tripped.")
    dry: list[bool] = _listed("drives", "dry", "Whether its dry-run cut-out holds each pump.")
    available: list[bool] = _listed("drives", "available", "In auto, and neither tripped nor dry.")
    meters_m3s: list[float] = _listed("meters", "flow_m3s", "Each declared meter, over the previous step.")

    @property
    def running(self) -> list[bool]:
        return [setting > 0 for setting in self.applied]

    @property
    def modes(self) -> list[str]:
        """Each pump's switch: "auto", "hand" or "off"."""
        return [list(MODES)[mode] for mode in self.drives["mode"]]

    @property
    def time_ms(self) -> int:
        """Milliseconds since 1970, UTC."""
        return int(self.panel["time_ms"][0])

    @property
    def time(self) -> datetime:
        return local_time(self.time_ms, self.plant.timezone)

    @property
    def time_of_day_s(self) -> float:
        return int(self.panel["local_ms"][0]) % DAY_MS / 1000

    @property
    def weekday(self) -> int:
        """Monday is 0."""
        return self.time.weekday()

    @property
    def elapsed_s(self) -> float:
        """The length of the previous step; 0 at first."""
        return int(self.panel["elapsed_ms"][0]) / 1000

    @property
    def price_per_kwh(self) -> float:
        return float(self.panel["price_per_kwh"][0])

    def level_m(self, tank: str) -> float:
        if tank not in self._tank_places:
            raise KeyError(f"There is no tank {tank}. {suggest(tank, list(self._tank_places))}")
        return self._levels[self._tank_places[tank]]
