"""What a station can measure."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from twin.clock import DAY_MS, local_time, utc_offset_ms
from twin.errors import InputError
from twin.kernel.compiled import Rows, address, invoke
from twin.kernel.panel import take_readings
from twin.kernel.records import AUTO, DRIVE, GAUGE, HAND, METER, OFF, PANEL
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.panel import Panel
from twin.series import Series
from twin.tables import restore_rows, save_rows

# With the modes and layouts of its tables, so that the gateway needs nothing of the kernel.
__all__ = ["AUTO", "DRIVE", "GAUGE", "HAND", "METER", "MODES", "OFF", "PANEL", "Observation"]

MODES = {"auto": AUTO, "hand": HAND, "off": OFF}


def _listed(table: str, field: str, doc: str) -> Any:
    return property(lambda self: getattr(self._panel, table)[field].tolist(), doc=doc)


def _read_only(table: str) -> Any:
    def view(self: "Observation") -> Rows:
        rows = getattr(self._panel, table)
        return np.frombuffer(rows.view(np.uint8).data.toreadonly(), rows.dtype)

    return property(view, doc=f"The panel's {table}, which cannot be written through this view.")


def _copied(plant: Plant, tables: list[Rows], prices: Series) -> "Observation":
    restore_rows((panel := Panel(plant)).changing(), tables)
    panel.show_prices(prices, day_ahead=False)
    return Observation(plant, panel)


class Observation:
    """The readings at one instant. Lists follow the order of the plant file, pumps before valves.

    A Process updates one Observation in place. Each property returns values of its own, which are safe to keep.
    A copy, deep or not, stays as it was made, and so does a pickle.
    """

    __slots__ = ("_applied", "_due", "_levels", "_panel")

    def __init__(self, plant: Plant, panel: Panel | None = None) -> None:
        self._panel = panel = panel or Panel(plant)
        # These are read on every step of a Python controller, and a memoryview is the quickest way.
        self._levels, self._due = panel.gauges["level_m"].data, panel.header["due"].data
        self._applied = panel.drives["applied"].data

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied, (self.plant, save_rows(self._panel.changing()), self.prices)

    gauges: Rows = _read_only("gauges")
    drives: Rows = _read_only("drives")
    meters: Rows = _read_only("meters")
    panel: Rows = _read_only("header")

    @property
    def plant(self) -> Plant:
        return self._panel.plant

    @property
    def at(self) -> int:
        """The address that compiled controllers take."""
        return self._panel.at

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
        prices: Series | None = None,
        energy_kwh: float = 0.0,
    ) -> None:
        """Enter readings from a real plant. A level that is not good is NaN; an unknown setting holds.

        `prices` take the place of `price_per_kwh`, and the observation shows those of them that are published.
        `energy_kwh` is what the pumps drew over `elapsed_ms`, for the month's peak.
        InputError for a twin's observation, whose readings are the twin's own.
        """
        if self._panel.simulated:
            raise InputError("A twin takes its own readings. Enter yours in a copy of the observation.")
        panel, gauges, drives = self._panel.state, self._panel.gauges, self._panel.drives
        if prices:
            self._panel.show_prices(prices, day_ahead=bool(self.plant.tariff.log))
            price_per_kwh = prices.at(np.array([time_ms]))[0]
        panel["given_kwh"] = energy_kwh
        if time_ms < panel["time_ms"]:  # the clock was set back
            panel["next_due_ms"] = time_ms
        panel["time_ms"], panel["elapsed_ms"], panel["price_per_kwh"] = time_ms, elapsed_ms, price_per_kwh
        panel["local_ms"] = time_ms + utc_offset_ms(time_ms, self.plant.timezone)
        gauges["level_m"], gauges["good"], gauges["age_s"] = levels_m, np.isfinite(levels_m), ages_s
        gauges["high_float"], gauges["low_float"] = high_floats, low_floats
        drives["tripped"], drives["dry"], drives["mode"] = tripped, dry, modes
        self._panel.meters["flow_m3s"] = meters_m3s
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
        return [list(MODES)[mode] for mode in self._panel.drives["mode"]]

    @property
    def time_ms(self) -> int:
        """Milliseconds since 1970, UTC."""
        return int(self._panel.state["time_ms"])

    @property
    def time(self) -> datetime:
        return local_time(self.time_ms, self.plant.timezone)

    @property
    def time_of_day_s(self) -> float:
        return int(self._panel.state["local_ms"]) % DAY_MS / 1000

    @property
    def weekday(self) -> int:
        """Monday is 0."""
        return self.time.weekday()

    @property
    def elapsed_s(self) -> float:
        """The length of the previous step; 0 at first."""
        return int(self._panel.state["elapsed_ms"]) / 1000

    @property
    def price_per_kwh(self) -> float:
        return float(self._panel.state["price_per_kwh"])

    @property
    def prices(self) -> Series:
        """The whole price of a kWh from now on, as far as it is published: `values[i]` holds from `edges_ms[i]`.

        A log's prices reach to midnight, and from the tariff's `published_at` to the next. Others reach a week.
        """
        return self._panel.published_prices()

    @property
    def month_peak_kw(self) -> float:
        """The highest mean power that the demand charge has counted this month. NaN without a demand charge."""
        state = self._panel.state
        return float(state["month_peak_kw"]) if state["window_ms"] else np.nan

    def level_m(self, tank: str) -> float:
        """One tank's level, as in `levels_m`. KeyError if there is no such tank."""
        places = self._panel.tank_places
        if tank not in places:
            raise KeyError(f"There is no tank {tank}. {suggest(tank, list(places))}")
        return self._levels[places[tank]]
