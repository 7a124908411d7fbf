"""The history of a run, in a bounded number of rows that keep the peaks."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel.compiled import address
from twin.kernel.records import TRACE_LINK, TRACE_ROW, TRACE_TANK
from twin.network import Network

if TYPE_CHECKING:
    import polars as pl

DEFAULT_BYTES = 32_000_000
OPEN_ENDED_BYTES = 16_000_000
MAX_BYTES = 4_000_000_000

# How two rows become one. Every other field is a sum.
_JOINS: dict[str, Any] = {"min_level_m": np.minimum, "max_level_m": np.maximum} | dict.fromkeys(
    ("time_ms", "level_m", "reading_m"), lambda first, _: first.copy()
)
_UNREAD = (".reading_m", ".overflow_m3", "_m3s")


class Trace:
    """A row for each step while that fits in DEFAULT_BYTES, or else for each `row_s`.

    Without conditions it is `open_ended`, for the readings of a plant. It then leaves out the flows.
    """

    def __init__(self, network: Network, conditions: Conditions | None, row_s: float | None = None) -> None:
        self.plant, self._state, self.open_ended = network.plant, network.state, conditions is None
        tanks, links = len(network.tanks), len(network.links)
        row_bytes = TRACE_ROW.itemsize + tanks * TRACE_TANK.itemsize + links * TRACE_LINK.itemsize
        stride, count = 1, 2 * max(OPEN_ENDED_BYTES // row_bytes // 2, 100)
        if conditions:
            steps = -(-np.diff(conditions.spans).ravel() // self.plant.step_ms)
            fitting = steps.sum() * row_bytes / DEFAULT_BYTES
            stride = max(math.ceil(round(row_s * 1000) / self.plant.step_ms if row_s else fitting), 1)
            count = int((-(-steps // stride)).sum())
        if count * row_bytes > MAX_BYTES:
            raise InputError(
                f"That trace would need over {MAX_BYTES // 10**9} GB. Give a longer --trace-step."
            )
        self._rows = np.zeros(count, TRACE_ROW)
        self._tanks, self._links = np.zeros((count, tanks), TRACE_TANK), np.zeros((count, links), TRACE_LINK)
        self._state["trace_stride"] = stride
        self._state["trace_count"] = self._state["trace_steps_left"] = 0
        for name, rows in (("rows", self._rows), ("tanks", self._tanks), ("links", self._links)):
            self._state[f"trace_{name}_at"] = address(rows)

    def make_room(self) -> None:
        """Before each step of an open-ended trace. When it is full, its rows are joined in pairs."""
        state, half = self._state, len(self._rows) // 2
        if state["trace_steps_left"] or state["trace_count"] < len(self._rows):
            return
        for table in (self._rows, self._tanks, self._links):
            for field in table.dtype.names or ():
                table[field][:half] = _JOINS.get(field, np.add)(table[field][::2], table[field][1::2])
            table[half:] = 0
        state["trace_count"], state["trace_stride"] = half, 2 * state["trace_stride"]

    def frame(self) -> "pl.DataFrame":
        """Levels are those at `time`, with their extremes over the row. Flows, prices and settings are means."""
        import polars as pl

        count = int(self._state["trace_count"])
        rows = self._rows[:count]
        duration_ms = rows["duration_ms"]
        duration_s = duration_ms / 1000
        columns = {
            "time": pl.Series(rows["time_ms"])
            .cast(pl.Datetime("ms", "UTC"))
            .dt.convert_time_zone(self.plant.timezone),
            "duration_s": duration_s,
            "price_per_kwh": rows["price_ms"] / duration_ms,
            "energy_kwh": rows["energy_kwh"],
            "cost": rows["cost"],
        }
        for name, tank in zip(self.plant.tanks, self._tanks[:count].T, strict=True):
            for field in ("level_m", "reading_m", "min_level_m", "max_level_m", "overflow_m3"):
                columns[f"{name}.{field}"] = tank[field]
            for field in ("inflow_m3", "demand_m3"):
                columns[f"{name}.{field}s"] = tank[field] / duration_s
        actuators = self.plant.actuators
        for name, link in zip(self.plant.links, self._links[:count].T, strict=True):
            for field in ("requested", "applied") if name in actuators else ():
                columns[f"{name}.{field}"] = np.round(link[f"{field}_ms"] / duration_ms, 9)
            columns[f"{name}.flow_m3s"] = link["moved_m3"] / duration_s
        unread = _UNREAD if self.open_ended else ()
        return pl.DataFrame({name: each for name, each in columns.items() if not name.endswith(unread)})
