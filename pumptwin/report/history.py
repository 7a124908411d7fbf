"""A trace, packed for the page: as many rows as a few MB hold, with the peaks and the gaps kept.

assets/history.js unpacks it, and thins it again for each view.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pumptwin.report.events import SCENARIO, Event, shown, wall_ms
from pumptwin.report.page import History, as_plotly
from twin.model.parts import Tank
from twin.model.plant import Plant
from twin.series import Floats, Times
from twin.wording import period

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
        return self.band(self.column(low), self.column(high), quantum)

    def band(self, lows: Floats, highs: Floats, quantum: float | None = None) -> dict[str, Any]:
        lows, highs = np.fmin.reduceat(lows, self.firsts), np.fmax.reduceat(highs, self.firsts)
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


def _limits(tank: Tank, spill_m: float) -> list[dict[str, Any]]:
    levels_m = {
        "Overflow": spill_m,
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


def _inflows(plant: Plant, rows: _Thinned) -> list[dict[str, Any] | None]:
    """Of each tank that another feeds: its own inflow and what arrives from there, which depends on the controller."""
    edges_s = np.append(0, np.cumsum(rows.column("duration_s")))
    totals_m3s: dict[str, Floats] = {}
    for name, link in plant.links.items():
        if link.source and link.to and f"{name}.flow_m3s" in rows.columns:
            sent_m3 = np.append(
                0, np.cumsum(np.nan_to_num(rows.column(f"{name}.flow_m3s")) * np.diff(edges_s))
            )
            arrived_m3s = np.diff(np.interp(edges_s - link.travel_time_s, edges_s, sent_m3)) / np.diff(
                edges_s
            )
            if link.to not in totals_m3s:
                totals_m3s[link.to] = rows.column(f"{link.to}.inflow_m3s")
            totals_m3s[link.to] = totals_m3s[link.to] + arrived_m3s
    return [
        rows.band(totals_m3s[tank], totals_m3s[tank]) if tank in totals_m3s else None for tank in plant.tanks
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
        "inflows": _inflows(plant, rows),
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
        known = column in rows.columns and np.nan_to_num(rows.column(column)).any()
        return rows.extremes(column, column) if known else None

    drives: dict[str, list[int]] = {name: [] for name in plant.tanks}
    for number, part in enumerate(plant.actuators.values()):
        drives[part.tank].append(number)
    spill_m = plant.spill_levels_m
    return {
        "currency": plant.tariff.currency,
        "price": series("price_per_kwh"),
        "drives": as_plotly(list(plant.actuators)),
        "driveLabels": list(plant.actuators),
        "tanks": [
            {
                "name": name,
                "label": as_plotly(name),
                "height": tank.height_m,
                "limits": _limits(tank, spill_m[name]),
                "drives": drives[name],
                "inflow": series(f"{name}.inflow_m3s"),
                "demand": series(f"{name}.demand_m3s"),
            }
            for name, tank in plant.tanks.items()
        ],
    }


def _marks(plant: Plant, events: Sequence[Event]) -> list[dict[str, Any]]:
    places = {tank: place for place, tank in enumerate(plant.tanks)}
    return [
        {
            "tank": places.get(event.tank(plant), -1),
            "from": wall_ms(plant, event.spell.start_ms),
            "to": wall_ms(plant, event.spell.end_ms),
            "text": event.spell.alarm.past_text.removesuffix("."),
            "priority": event.spell.alarm.priority,
            "whose": as_plotly(event.whose),
            "label": event.whose,
            "fault": event.whose == SCENARIO,
        }
        for event in shown(events)
    ]


def history(
    plant: Plant,
    trace: "pl.DataFrame",
    colours: Mapping[str, str],
    first_tank: str,
    values: int = PAGE_VALUES,
    events: Sequence[Event] = (),
    flow_scale: float = 1,
) -> History:
    """The controllers that `colours` names, in about `values` numbers. It opens on `first_tank`."""
    frames = {name: trace.filter(trace["controller"] == name) for name in colours}
    frames = {name: frame for name, frame in frames.items() if len(frame)}
    fed = {link.to for link in plant.links.values() if link.source and link.to}
    row_values = len(frames) * (2 * len(plant.tanks) + 2 * len(fed) + len(plant.actuators) + 2) + 2 * len(
        plant.flows
    )
    controllers, conditions, row_s = [], None, 0.0
    for name, frame in frames.items():
        rows, times = _thin(frame, max(values // row_values, FEWEST_ROWS))
        conditions = conditions or _pack_conditions(plant, rows)
        row_s = max(row_s, float(np.median(np.add.reduceat(frame["duration_s"].to_numpy(), rows.firsts))))
        controllers.append(
            {"name": as_plotly(name), "label": name, "colour": colours[name]}
            | times
            | _pack_controller(plant, rows)
        )
    opening = {"firstTank": list(plant.tanks).index(first_tank), "flowScale": flow_scale}
    return History(
        {"controllers": controllers, "events": _marks(plant, events), **opening, **(conditions or {})},
        f"Use the buttons or drag a mouse to zoom, down to rows of {period(row_s)}. Totals add up from the left. "
        "Lines are means, and the bands around them reach the lowest and highest values. "
        f"Gaps in the data are hatched, and a scenario's faults shaded. Times are in {plant.timezone}.",
    )
