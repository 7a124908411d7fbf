"""A trace, packed for the page: as many rows as a few MB hold, with the peaks and the gaps kept.

assets/history.js unpacks it, and thins it again for each view.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pumptwin.report.page import History, as_plotly
from pumptwin.report.wording import period
from twin.model.parts import Tank
from twin.model.plant import Plant
from twin.series import Floats, Times

if TYPE_CHECKING:
    import polars as pl

PAGE_VALUES = 4_000_000  # about a byte each, once packed
FEWEST_ROWS = 200
SHADES = 2000  # of a flow or a price, between nothing and its peak


def pack(values: Floats | Times, quantum: float) -> dict[str, Any]:
    """Steps between values, in whole quanta, a byte plane at a time, deflated. Level 0 stands for NaN."""
    known = np.isfinite(values)
    low, high = (
        (float(values.min(where=known, initial=2**62)), float(values.max(where=known, initial=-(2**62))))
        if known.any()
        else (0.0, 0.0)
    )
    quantum = max(quantum, (high - low) / 2**29) or 1.0
    levels = np.where(known, np.rint((values - low) / quantum) + 1, 0).astype(np.int32)
    steps = np.diff(levels, prepend=np.int32(0))
    planes = ((steps << 1) ^ (steps >> 31)).astype("<i4").view(np.uint8).reshape(-1, 4).T
    packed = base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()
    return {"low": low, "quantum": quantum, "packed": packed}


@dataclass(frozen=True, eq=False)
class _Thinned:
    """One controller's trace, with the rows from each of `firsts` to the next joined into one."""

    columns: Mapping[str, "pl.Series"]  # a frame takes longer to find a column the more it has
    firsts: Times

    def column(self, name: str) -> Floats:
        return self.columns[name].to_numpy().astype(np.float64, copy=False)

    def _sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.firsts)

    def mean(self, name: str) -> Floats:
        duration_s = self.column("duration_s")
        return self._sum(self.column(name) * duration_s) / self._sum(duration_s)

    def extremes(self, low: str, high: str, quantum: float | None = None) -> dict[str, Any]:
        lows = np.fmin.reduceat(self.column(low), self.firsts)
        highs = np.fmax.reduceat(self.column(high), self.firsts)
        quantum = quantum or float(np.fmax.reduce(np.abs(highs), initial=0)) / SHADES
        return {"low": pack(lows, quantum), "high": pack(highs, quantum)}

    def running_total(self, *names: str) -> dict[str, Any]:
        amounts = self._sum(np.nan_to_num(sum(map(self.column, names), np.zeros(len(self.columns["time"])))))
        return pack(np.cumsum(amounts), float(np.abs(amounts).max()) / 50)


def _thin(frame: "pl.DataFrame", most_rows: int) -> tuple[_Thinned, dict[str, Any]]:
    """The joined rows and their times. No row bridges a gap, unless there are too many gaps to show."""
    starts_ms = frame["time"].dt.epoch("ms").to_numpy()
    lengths_ms = np.rint(frame["duration_s"].to_numpy() * 1000).astype(np.int64)
    gaps_ms = starts_ms[1:] - starts_ms[:-1] - lengths_ms[:-1]
    gaps = np.flatnonzero(gaps_ms > 1)
    after_gaps = gaps[np.argsort(-gaps_ms[gaps], kind="stable")[: most_rows // 2]] + 1
    is_first = np.zeros(len(frame), bool)
    is_first[:: -(-len(frame) // most_rows)] = is_first[after_gaps] = True
    firsts = np.flatnonzero(is_first)
    lasts = np.append(firsts[1:], len(frame)) - 1
    # The axis shows the wall clock, which is held still while the clocks go back.
    wall_ms = frame["time"].gather(firsts).dt.replace_time_zone(None).dt.epoch("ms").to_numpy()
    quantum_ms = 1000 if lengths_ms.max() >= 1000 else 1
    times = {
        "starts": pack(np.maximum.accumulate(wall_ms), quantum_ms),
        "lengths": pack(starts_ms[lasts] + lengths_ms[lasts] - starts_ms[firsts], quantum_ms),
        "afterGap": pack(np.isin(firsts, after_gaps).astype(np.int64), 1),
    }
    return _Thinned(frame.to_dict(), firsts), times


def _limits(tank: Tank, crests_m: list[float]) -> list[dict[str, Any]]:
    levels_m = {
        "Overflow": min([tank.height_m, *crests_m]),
        "Reserve": tank.reserve_m or None,
        "Target": tank.target_level_m,
        "High float": tank.high_float_m,
        "Low float": tank.low_float_m,
    }
    return [
        {"name": f"{label}, {level_m:g} m", "level": level_m, "hard": label in ("Overflow", "Reserve")}
        for label, level_m in levels_m.items()
        if level_m is not None
    ]


def _pack_controller(plant: Plant, rows: _Thinned) -> dict[str, Any]:
    """Columns that a trace lacks, as when a real plant made it, are left out."""
    columns = set(rows.columns)
    levels = []
    for name, tank in plant.tanks.items():
        pairs = [(f"{name}.min_level_m", f"{name}.max_level_m"), (f"{name}.level_m",) * 2]
        pair = next((pair for pair in pairs if pair[0] in columns), None)
        levels.append(pair and rows.extremes(pair[0], pair[1], min(0.001, tank.height_m / SHADES)))
    return {
        "levels": levels,
        "settings": [
            pack(rows.mean(column), 0.01) if (column := f"{name}.applied") in columns else None
            for name in plant.actuators
        ],
        "cost": rows.running_total(*columns & {"cost"}),
        "overflow": rows.running_total(*sorted(columns & {f"{name}.overflow_m3" for name in plant.tanks})),
    }


def _pack_conditions(plant: Plant, rows: _Thinned) -> dict[str, Any]:
    """What every controller met."""

    def series(column: str) -> dict[str, Any] | None:
        shown = column in rows.columns and np.nan_to_num(rows.column(column)).any()
        return rows.extremes(column, column) if shown else None

    drives: dict[str, list[int]] = {name: [] for name in plant.tanks}
    for number, part in enumerate(plant.actuators.values()):
        drives[part.tank].append(number)
    crests_m = defaultdict(list)
    for weir in plant.weirs.values():
        if not weir.to:
            crests_m[weir.source].append(weir.crest_m)
    return {
        "currency": plant.tariff.currency,
        "price": series("price_per_kwh"),
        "drives": as_plotly(list(plant.actuators)),
        "tanks": [
            {
                "name": name,
                "height": tank.height_m,
                "limits": _limits(tank, crests_m[name]),
                "drives": drives[name],
                "inflow": series(f"{name}.inflow_m3s"),
                "demand": series(f"{name}.demand_m3s"),
            }
            for name, tank in plant.tanks.items()
        ],
    }


def history(
    plant: Plant,
    trace: "pl.DataFrame",
    colours: Mapping[str, str],
    first_tank: str,
    values: int = PAGE_VALUES,
) -> History:
    """The controllers that `colours` names, in about `values` numbers. It opens on `first_tank`."""
    frames = {name: trace.filter(trace["controller"] == name) for name in colours}
    frames = {name: frame for name, frame in frames.items() if len(frame)}
    row_values = len(frames) * (2 * len(plant.tanks) + len(plant.actuators) + 2) + 2 * len(plant.flows)
    controllers, conditions, row_s = [], None, 0.0
    for name, frame in frames.items():
        rows, times = _thin(frame, max(values // row_values, FEWEST_ROWS))
        conditions = conditions or _pack_conditions(plant, rows)
        row_s = max(row_s, float(np.median(np.add.reduceat(frame["duration_s"].to_numpy(), rows.firsts))))
        controllers.append(
            {"name": as_plotly(name), "colour": colours[name]} | times | _pack_controller(plant, rows)
        )
    return History(
        {"controllers": controllers, "firstTank": list(plant.tanks).index(first_tank), **(conditions or {})},
        f"Drag across a chart to zoom, down to rows of {period(row_s)}; double-click to see it all. "
        "Lines are means, and the bands around them reach the lowest and highest values. "
        f"Gaps in the data are hatched. Times are in {plant.timezone}.",
    )
