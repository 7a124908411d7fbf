"""Direct and dry-weather inflows, gathered at the tanks that they reach."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from twin.clock import is_weekend, weekdays
from twin.engines.swmm.model import Line, Model, Part, day, hours, read_lines
from twin.engines.swmm.sewers import Sewers, travel_time_s
from twin.errors import InputError
from twin.series import Floats

ROW_STEPS_S = (1, 5, 15, 60, 300, 900, 3600)
ROOMY_LOG = 1_000_000  # values; a longer log takes a longer step
MAX_LOG = 50_000_000
_FLAT = np.ones(24)
_CYCLES = {"MONTHLY": 12, "DAILY": 7, "HOURLY": 24, "WEEKEND": 24}


@dataclass(frozen=True)
class Source:
    tank: str
    delay_s: int
    base_m3s: float
    patterns: dict[str, Floats]  # by cycle
    series: Floats | None  # seconds from the start, and m3/s, as two rows
    limit: tuple[float, str] | None  # the least capacity on its way, and whose it is


def _series(model: Model, lines: Iterable[Line], file: str) -> Floats:
    """swmm-api's own reading of dates depends on the locales installed, and refuses 24:00."""
    points, date_s = [], 0.0
    for number, listed in lines:
        words = iter(listed)
        try:
            for word in words:
                if word.count("/") + word.count("-") == 2:
                    date_s, word = (day(word) - model.start).total_seconds(), next(words)
                points.append((date_s + 3600 * hours(word), float(next(words))))
        except (ValueError, StopIteration):
            raise InputError(f"{file}, line {number}: a time series needs [date] time value.") from None
    series = np.array(points).reshape(-1, 2).T
    if not len(points) or not np.isfinite(series).all() or (np.diff(series[0]) < 0).any():
        raise InputError(f"{file}: a time series is empty, holds no number, or goes back in time.")
    return series


class Inflows:
    def __init__(self, sewers: Sewers) -> None:
        self.model = model = sewers.model
        self._sewers = sewers
        self._series_lines: dict[str, list[Line]] = defaultdict(list)
        self._read: dict[str, Floats | None] = {}
        for number, (name, *words) in model.lines["TIMESERIES"]:
            self._series_lines[name].append((number, words))
        self.sources: list[Source] = []
        for section in ("INFLOWS", "DWF"):
            # As in SWMM, a later line for a node replaces an earlier one.
            latest = {(part.node, part.constituent): (line, part) for line, part in model.parts(section)}
            for line, inflow in latest.values():
                with model.reading(f"line {line}, in [{section}]"):
                    self._add(inflow)

    def _named_series(self, name: str, user: str) -> Floats | None:
        model = self.model
        lines = model.look_up(self._series_lines, name, "time series", user)
        if lines[0][1][:1] != ["FILE"]:
            return _series(model, lines, str(model.path))
        written = model.spelt(lines[0][1][1])
        # A model that has moved between machines often keeps its old paths.
        for place in (written.replace("\\", "/"), PureWindowsPath(written).name):
            if (path := model.path.parent / place).is_file():
                return _series(model, read_lines(path), str(path))
        model.leave_out(f"the inflow in {written}, which was not found. Put it beside the model.", name)
        return None

    def _add(self, inflow: Part) -> None:
        model, series = self.model, None
        model.look_up(model.nodes, inflow.node, "node", "an inflow")
        if inflow.constituent != "FLOW":
            model.leave_out("pollutants in an inflow.", inflow.node)
            return
        if (name := getattr(inflow, "time_series", None)) and isinstance(name, str) and name != '""':
            if name not in self._read:
                self._read[name] = self._named_series(name, inflow.node)
            if (read := self._read[name]) is not None:
                series = read * [[1], [inflow.scale_factor * model.m3s]]
        if series is None and inflow.base_value == 0:
            return
        route = self._sewers.route(inflow.node)
        if route.tank is None:
            model.leave_out("an inflow that reaches no tank.", inflow.node)
            return
        patterns = {}
        for key in ("pattern", "pattern1", "pattern2", "pattern3", "pattern4"):
            if isinstance(name := getattr(inflow, key, None), str) and name != '""':
                pattern = model.look_up(model.patterns, name, "pattern", inflow.node)
                patterns[pattern.cycle] = np.append(pattern.factors, _FLAT)[: _CYCLES[pattern.cycle]]
        limits = [(pipe.area_m2 * pipe.speed_m_s, pipe.name) for pipe in route.pipes if not pipe.pressurised]
        base_m3s, delay_s = inflow.base_value * model.m3s, travel_time_s(route.pipes)
        self.sources.append(
            Source(route.tank, delay_s, base_m3s, patterns, series, min(limits, default=None))
        )

    def _row_step_s(self, length_s: float, columns: int) -> int:
        """Fine enough to follow each series, and if possible to end when the model does."""
        spacings_s = [
            np.median(np.diff(s[0])) for s in self._read.values() if s is not None and s.shape[1] > 1
        ]
        wanted_s = max(min(300, length_s / 50, *(spacing_s / 5 for spacing_s in spacings_s)), 1)
        finest_s = max(step_s for step_s in ROW_STEPS_S if step_s <= wanted_s)
        roomy = (s for s in ROW_STEPS_S if s >= finest_s and length_s / s * columns <= ROOMY_LOG)
        step_s = min(next(roomy, 3600), max(finest_s, 300))
        if length_s / step_s * columns > MAX_LOG:
            raise InputError(
                f"{self.model.path}: its inflows need over {MAX_LOG:,} values. Set an earlier END_DATE."
            )
        return step_s

    def log(self) -> tuple[Any, dict[str, Floats]]:
        """The start of each row, and the mean flow into each tank over it."""
        model, length_s = self.model, (self.model.end - self.model.start).total_seconds()
        if length_s < 2:
            length_s = 86_400
            model.assume("The model has no length, so the log covers one day.")
        step_s = self._row_step_s(length_s, len({source.tank for source in self.sources}) or 1)
        edges_s = np.arange(round(length_s / step_s) + 1.0) * step_s
        if self.sources and edges_s[-1] != length_s:
            model.assume(
                f"The log ends with a whole row, at {model.start + timedelta(seconds=int(edges_s[-1]))}."
            )
        start = np.datetime64(model.start, "ms")
        flows: dict[str, Floats] = {}
        throttled: dict[tuple[float, str], Any] = defaultdict(float)
        for source in self.sources:
            flow_m3s = _means_m3s(source, start, edges_s - source.delay_s)
            flows[source.tank] = flows.get(source.tank, 0) + flow_m3s
            if source.limit:
                throttled[source.limit] += flow_m3s.max()
        for (capacity_m3s, pipe), peak_m3s in throttled.items():
            if peak_m3s > capacity_m3s:
                model.leave_out(
                    "surcharge and flooding upstream of a pipe that its inflow can overload.", pipe
                )
        return start + (edges_s[:-1] * 1000).astype(np.int64), flows

    def daily_pattern(self, tank: str, mean_m3s: float) -> dict[str, list[float]]:
        """What `run` needs to repeat a tank's dry-weather day."""
        own = [source for source in self.sources if source.tank == tank and source.base_m3s > 0]
        keys = {}
        for key, cycle in (("hourly_factors", "HOURLY"), ("weekend_hourly_factors", "WEEKEND")):
            if any(cycle in source.patterns for source in own):
                flat_m3s = max(
                    mean_m3s - sum(s.base_m3s * s.patterns.get("HOURLY", _FLAT).mean() for s in own), 0
                )
                shaped = sum(s.base_m3s * s.patterns.get(cycle, s.patterns.get("HOURLY", _FLAT)) for s in own)
                keys[key] = (np.maximum(shaped + flat_m3s, 0) / mean_m3s).tolist()
        return keys


def _means_m3s(source: Source, start: Any, edges_s: Floats) -> Floats:
    middles = start + (500 * (edges_s[1:] + edges_s[:-1])).astype(np.int64)
    months, hour = (middles.astype(f"datetime64[{unit}]").astype(np.int64) for unit in "Mh")
    local_ms = middles.astype(np.int64)
    weekday, patterns = weekdays(local_ms), source.patterns
    hourly = patterns.get("HOURLY", _FLAT)
    flow_m3s = source.base_m3s * np.where(
        is_weekend(local_ms), patterns.get("WEEKEND", hourly)[hour % 24], hourly[hour % 24]
    )
    # SWMM's week begins on Sunday.
    flow_m3s *= patterns.get("MONTHLY", _FLAT)[months % 12] * patterns.get("DAILY", _FLAT)[(weekday + 1) % 7]
    if source.series is not None:
        # Straight lines between the points and nothing beyond them, as in SWMM. Means keep the volume.
        times_s, flows_m3s = source.series
        knots_s = np.union1d(edges_s, times_s)
        heights = np.interp((knots_s[1:] + knots_s[:-1]) / 2, times_s, flows_m3s, left=0, right=0)
        volumes_m3 = np.append(0, np.cumsum(heights * np.diff(knots_s)))
        flow_m3s += np.diff(volumes_m3[np.searchsorted(knots_s, edges_s)]) / np.diff(edges_s)
    return flow_m3s
