"""The tables behind an Observation: a station's readings, nameplates and pump timers."""

import numpy as np

from twin.fallback import fallbacks
from twin.kernel.bill import published_until_ms
from twin.kernel.compiled import Rows, address, compiled, record
from twin.kernel.records import DRIVE, GAUGE, METER, NEVER, OUTSIDE, PANEL, PRICES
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
from twin.prices import month_starts_ms, publications_ms
from twin.series import Series, Times

_NO_PRICES = Series(np.zeros(1, np.int64), np.zeros(0))


@compiled
def _published_until_ms(panel_at: int) -> int:
    return int(published_until_ms(record(panel_at, PANEL)))


class Panel:
    """Only the Process that owns it may write here. Controllers get an Observation of it.

    The kernel takes the readings of a `simulated` panel, and protects its pumps by them.
    """

    def __init__(self, plant: Plant, simulated: bool = False) -> None:
        self.plant, self.simulated = plant, simulated
        self.tank_places = {name: index for index, name in enumerate(plant.tanks)}
        self.gauges = np.zeros(len(plant.tanks), GAUGE)
        self.drives = np.zeros(len(plant.actuators), DRIVE)
        self.meters = np.zeros(len(plant.meters), METER)
        self.staggers = np.zeros(len(plant.duty), np.int64)
        self.header = np.zeros(1, PANEL)
        self.at, self.state = address(self.header), self.header[0]
        self._describe_drives()
        self._knots = self._describe_gauges()
        self.fallbacks, self._blind_settings = fallbacks(plant, self.drives), np.zeros(len(self.drives))
        state = self.state
        state["step_ms"], state["interval_ms"] = plant.step_ms, plant.control_interval_ms
        state["next_due_ms"], state["has_curves"] = -NEVER, self.drives["shutoff_m"].any()
        state["staggers_at"], state["blind_settings_at"] = (
            address(self.staggers),
            address(self._blind_settings),
        )
        for name in ("gauge", "drive", "meter", "fallback"):
            rows = getattr(self, f"{name}s")
            state[f"{name}s_at"], state[f"{name}_count"] = address(rows), len(rows)
        self._price_table, self._shown = np.zeros(1, PRICES), _NO_PRICES
        self._prices: tuple[Series, tuple[Times, ...]] = (
            _NO_PRICES,
            (),
        )  # keeps alive what that table points at
        state["prices_at"] = address(self._price_table)
        if charge := plant.tariff.demand_charge:
            state["window_ms"], state["price_per_kw"] = round(charge.window_s * 1000), charge.price_per_kw
            self._months_ms = month_starts_ms(plant.timezone)
            state["months_at"], state["month_count"] = address(self._months_ms), len(self._months_ms)

    def show_prices(self, prices: Series, day_ahead: bool) -> None:
        """Controllers see them from now on. Those that are `day_ahead` stay hidden until they are published."""
        if prices is self._shown:
            return
        edges_ms, values = (
            np.ascontiguousarray(prices.edges_ms, np.int64),
            np.ascontiguousarray(prices.values, np.float64),
        )
        days = publications_ms(self.plant, int(edges_ms[0]), int(edges_ms[-1])) if day_ahead else ()
        publications = (*map(address, days), len(days[0])) if days else (0, 0, 0)
        self._price_table[0] = address(edges_ms), address(values), len(values), *publications
        self._shown, self._prices = prices, (Series(edges_ms, values), days)

    def published_prices(self) -> Series:
        """From now on, in arrays of their own."""
        now_ms, until_ms = int(self.state["time_ms"]), _published_until_ms(self.at)
        known = self._prices[0].between(now_ms, until_ms)
        return Series(known.edges_ms, known.values[: len(known.edges_ms) - 1].copy())

    def changing(self) -> list[Rows]:
        """Every table that a step changes."""
        return [self.header, self.gauges, self.drives, self.meters, self.staggers, self.fallbacks]

    def _describe_drives(self) -> None:
        groups = {
            pump: (index, round(duty.stagger_s * 1000))
            for index, duty in enumerate(self.plant.duty.values())
            for pump in duty.pumps
        }
        storm_outlets = self.plant.storm_outlets
        for drive, (name, part) in zip(self.drives, self.plant.actuators.items(), strict=True):
            drive["tank"], drive["fills"], drive["available"] = self.tank_places[part.tank], part.fills, True
            drive["rated_m3s"], drive["notches"] = (
                rated_flow_m3s(self.plant, part, together=True),
                notches(part),
            )
            usual = part.on_setting * (not part.fills and name not in storm_outlets)
            drive["fallback"] = usual if part.fallback_setting is None else part.fallback_setting
            drive["group"], drive["stagger_ms"] = groups.get(name, (OUTSIDE, 0))
            if isinstance(part, Pump):
                cut_outs_m = part.dry_run_m, self.plant.tanks[part.tank].low_float_m
                drive["may_run_dry"] = not part.fills and cut_outs_m == (None, None)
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
        gauges["last_level_m"] = np.nan
        largest_m3s = np.zeros(len(gauges))
        np.maximum.at(largest_m3s, self.drives["tank"], self.drives["rated_m3s"])
        knots = []
        for gauge, tank, flow_m3s in zip(gauges, self.plant.tanks.values(), largest_m3s, strict=True):
            gauge["has_floats"] = tank.high_float_m is not None and tank.low_float_m is not None
            gauge["filter_s"] = filter_s(self.plant, tank, flow_m3s)
            # This leaves an error in the estimate of about a hundredth of that flow.
            gauge["smoothing_s_per_m3"] = 20 / (flow_m3s or np.inf)
            knots.append(describe_shape(gauge, tank))
        return knots
