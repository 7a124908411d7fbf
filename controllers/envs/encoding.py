"""Observations as vectors and actions as settings: the same in an environment and in a trained model's run."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from controllers.stations import stations
from twin.clock import DAY_MS, HOUR_MS
from twin.errors import InputError
from twin.kernel.bill import published_price, published_until_ms
from twin.kernel.compiled import Entry, Record, address, inlined, invoke, layout, pointer, record, row
from twin.kernel.panel import at_weekend, drive_of, gauge_of
from twin.kernel.records import METER, PANEL
from twin.model.nameplates import notches, rated_flow_m3s
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.observation import Observation
from twin.rates import LinkRates

ACTIONS = ["discrete", "continuous"]
LIMIT = 10.0  # of a scaled flow or price
MAX_PRICE_HOURS = 168

_ANGLES = np.arange(24 * 60) * (2 * np.pi / (24 * 60))
_CLOCK = np.stack((np.sin(_ANGLES), np.cos(_ANGLES)), axis=1).astype(np.float32)

SCALE = layout(per_m=float, per_m3s=float, has_float=bool)
# A drive's setting goes from 0 to 1 as one number of the action goes from `below` to `below + notches`.
DRIVE_ACTION = layout(column=int, below=float, notches=float)
CODE = layout(
    scales_at=int,
    drive_actions_at=int,
    meter_per_m3s=float,
    per_price=float,
    per_kw=float,
    price_hours=int,
    vector_at=int,
)


@inlined
def _bounded(value: float) -> float:
    return LIMIT if value > LIMIT else -LIMIT if value < -LIMIT else value


@inlined
def encode(code: Record, panel: Record, vector: Record) -> None:
    """In the order of `Encoding.names`."""
    place = 0
    for index in range(panel.gauge_count):
        gauge, scale = gauge_of(panel, index), row(code.scales_at, index, SCALE)
        vector[place] = min(max(gauge.level_m * scale.per_m, 0.0), 1.0) if gauge.good else 0.0
        vector[place + 1] = 1.0 if gauge.good else 0.0
        vector[place + 2] = _bounded(gauge.inflow_m3s * scale.per_m3s)
        place += 3
        if scale.has_float:
            vector[place] = 1.0 if gauge.high_float else -1.0 if gauge.low_float else 0.0
            place += 1
    for index in range(panel.drive_count):
        drive = drive_of(panel, index)
        vector[place], vector[place + 1] = drive.applied, 1.0 if drive.available else 0.0
        place += 2
    for index in range(panel.meter_count):
        vector[place] = _bounded(row(panel.meters_at, index, METER).flow_m3s * code.meter_per_m3s)
        place += 1
    minute = panel.local_ms % DAY_MS // 60_000
    vector[place], vector[place + 1] = _CLOCK[minute, 0], _CLOCK[minute, 1]
    vector[place + 2] = 1.0 if at_weekend(panel.local_ms) else 0.0
    vector[place + 3] = _bounded(panel.price_per_kwh * code.per_price)
    place += 4
    if panel.window_ms > 0:
        vector[place] = _bounded(panel.month_peak_kw * code.per_kw)
        vector[place + 1] = _bounded(panel.window_kwh * HOUR_MS / panel.window_ms * code.per_kw)
        place += 2
    if code.price_hours > 0:
        known = min((published_until_ms(panel) - panel.time_ms) // HOUR_MS, code.price_hours)
        vector[place] = known / code.price_hours
        for hour in range(code.price_hours):
            start_ms = panel.time_ms + hour * HOUR_MS
            price = published_price(panel, start_ms, start_ms + HOUR_MS) if hour < known else np.nan
            vector[place + 1 + hour] = _bounded(price * code.per_price) if price == price else 0.0


@inlined
def setting_for(code: Record, action: Record, drive: int) -> float:
    own = row(code.drive_actions_at, drive, DRIVE_ACTION)
    return min(max((action[own.column] - own.below) / own.notches, 0.0), 1.0)


@Entry
def _encode(code_at: int, panel_at: int) -> int:
    code = record(code_at, CODE)
    encode(code, record(panel_at, PANEL), pointer(code.vector_at, np.float32))
    return 0


def _features(plant: Plant, has_floats: list[bool], price_hours: int) -> list[tuple[str, float, float]]:
    """The name, least and most of each number in a vector."""
    features: list[tuple[str, float, float]] = []
    for name, has_float in zip(plant.tanks, has_floats, strict=True):
        features += [(f"{name}.level", 0, 1), (f"{name}.good", 0, 1), (f"{name}.inflow", -LIMIT, LIMIT)]
        features += [(f"{name}.float", -1, 1)] * has_float
    features += [(f"{name}.{key}", 0, 1) for name in plant.actuators for key in ("applied", "available")]
    features += [(f"{name}.flow", -LIMIT, LIMIT) for name in plant.meters]
    features += [("time.sin", -1, 1), ("time.cos", -1, 1), ("weekend", 0, 1), ("price", -LIMIT, LIMIT)]
    if plant.tariff.demand_charge:
        features += [("power.month_peak", 0, LIMIT), ("power.window", 0, LIMIT)]
    features += [("prices.published", 0, 1)] * (price_hours > 0)
    return features + [(f"prices.{hour}", -LIMIT, LIMIT) for hour in range(price_hours)]


def _full_power_kw(plant: Plant) -> float:
    """With every pump running, and the tanks half full."""
    return float(LinkRates(plant).total_kw([np.nan] * len(plant.tanks), [1] * len(plant.actuators))) or 1.0


class Encoding:
    """It depends on the plant file alone, so a model sees a real station as it saw the twin.

    A discrete action has a number for each station: how many notches its pumps are turned up, one pump after
    another. A pump is one notch, or ten if its speed varies. A continuous action is the settings themselves.
    `price_hours` adds the published prices of that many hours from now.
    """

    def __init__(self, plant: Plant, actions: str = "discrete", price_hours: int = 0) -> None:
        if price_hours not in range(MAX_PRICE_HOURS + 1):
            raise InputError(
                f"price_hours must be a whole number from 0 to {MAX_PRICE_HOURS}, not {price_hours!r}."
            )
        if actions not in ACTIONS:
            raise InputError(f"There are no {actions} actions. {suggest(str(actions), ACTIONS)}")
        if not plant.actuators:
            raise InputError(f"{plant.name} has no pump or valve to control.")
        self.plant, self.actions, self.price_hours = plant, actions, int(price_hours)
        capacities_m3s = dict.fromkeys(plant.tanks, 0.0)
        for part in plant.actuators.values():
            capacities_m3s[part.tank] += rated_flow_m3s(plant, part)
        largest_m3s = max(capacities_m3s.values()) or 1.0
        scales = [
            (
                1 / tank.height_m,
                1 / (capacities_m3s[name] or largest_m3s),
                (tank.high_float_m, tank.low_float_m) != (None, None),
            )
            for name, tank in plant.tanks.items()
        ]
        self._scales = np.array(scales, SCALE)
        names, low, high = zip(
            *_features(plant, self._scales["has_float"].tolist(), self.price_hours), strict=True
        )
        self.names: list[str] = list(names)
        self.low, self.high = np.array(low, np.float32), np.array(high, np.float32)
        self._drive_actions, self.tops = self._describe_actions()
        self._vector = np.zeros(len(names), np.float32)
        top_price = 1.0 if plant.tariff.log else np.abs(plant.tariff.weeks()).max() or 1.0
        per_kw = 1 / _full_power_kw(plant) if plant.tariff.demand_charge else 0.0
        tables = address(self._scales), address(self._drive_actions)
        self._code = np.array(
            [(*tables, 1 / largest_m3s, 1 / top_price, per_kw, self.price_hours, address(self._vector))], CODE
        )
        self.at = address(self._code)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (self.plant, self.actions, self.price_hours)  # addresses cannot be copied

    def _describe_actions(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Each drive's part of an action, and the most that each number of an action can be."""
        parts = list(self.plant.actuators.values())
        drive_actions = np.array([(drive, 0, 1) for drive in range(len(parts))], DRIVE_ACTION)
        if self.actions == "continuous":
            return drive_actions, np.ones(len(parts))
        found = stations(self.plant)
        tops = np.zeros(len(found))
        for column, station in enumerate(found):
            for drive in station.drives:
                drive_actions[drive] = column, tops[column], min(notches(parts[drive]), 10)
                tops[column] += drive_actions[drive]["notches"]
        return drive_actions, tops

    def vector(self, observation: Observation) -> NDArray[np.float32]:
        """What an environment shows for this observation."""
        if observation.plant is not self.plant:
            # Compiled code trusts the sizes.
            if Encoding(observation.plant, price_hours=self.price_hours).names != self.names:
                raise InputError(f"This encoding is for {self.plant.name}, not {observation.plant.name}.")
            self.plant = observation.plant
        invoke(_encode.at, self.at, observation.at)
        return self._vector.copy()

    def refusal(self, action: object) -> InputError:
        tops = ", ".join(f"{top:g}" for top in self.tops[:20])
        wanted = f"whole numbers from 0 to {tops}" if self.actions == "discrete" else "settings from 0 to 1"
        return InputError(f"An action takes {wanted} ({len(self.tops)} in all), not {action!r:.80}.")

    def settings(self, action: ArrayLike) -> list[float]:
        """What an environment applies for this action."""
        numbers = np.asarray(action, np.float64).ravel()
        if len(numbers) != len(self.tops):
            raise self.refusal(action)
        own = self._drive_actions
        return np.clip((numbers[own["column"]] - own["below"]) / own["notches"], 0, 1).tolist()


class ModelController:
    """A Controller made of `predict(vector) -> action`, as trained in an environment of this plant."""

    def __init__(
        self,
        plant: Plant,
        predict: Callable[[NDArray[np.float32]], ArrayLike],
        actions: str = "discrete",
        price_hours: int = 0,
    ) -> None:
        self.encoding, self.predict = Encoding(plant, actions, price_hours), predict

    def decide(self, observation: Observation) -> list[float]:
        return self.encoding.settings(self.predict(self.encoding.vector(observation)))
