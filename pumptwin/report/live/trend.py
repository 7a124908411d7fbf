"""Levels over a whole run, in bounded memory, and their chart."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from pumptwin.report.page import COLOURS, as_plotly
from twin.clock import to_local_ms, utc_offsets
from twin.model.limits import operating_ranges_m
from twin.model.plant import Plant
from twin.series import Floats, Times

MOST_BUCKETS = 800
FINEST_MS = 1000


class _Buckets:
    """The lowest and highest level in each span of `width_ms`, so that no peak is thinned away."""

    def __init__(self, tanks: int) -> None:
        self.width_ms, self.times_ms = FINEST_MS, np.zeros(0, np.int64)
        self.lows_m = self.highs_m = np.zeros((0, tanks), np.float32)

    def add(self, times_ms: Times, levels_m: Floats) -> None:
        self.times_ms = np.maximum.accumulate(np.append(self.times_ms, times_ms))  # a clock may be set back
        self.lows_m, self.highs_m = (
            np.concatenate([each, levels_m], dtype=np.float32) for each in (self.lows_m, self.highs_m)
        )
        self.merge()

    def merge(self) -> None:
        firsts = np.flatnonzero(np.append(True, np.diff(self.times_ms // self.width_ms)))
        self.times_ms = self.times_ms[firsts]
        self.lows_m, self.highs_m = (
            np.fmin.reduceat(self.lows_m, firsts),
            np.fmax.reduceat(self.highs_m, firsts),
        )

    def keep(self, rows: slice) -> None:
        self.times_ms, self.lows_m, self.highs_m = self.times_ms[rows], self.lows_m[rows], self.highs_m[rows]


class Trend:
    """The latest moments are kept in detail, and the whole run ever more coarsely."""

    def __init__(self, tanks: int) -> None:
        self._whole, self._recent = _Buckets(tanks), _Buckets(tanks)
        self._interrupted = False

    def interrupt(self) -> None:
        self._interrupted = len(self._recent.times_ms) > 0

    def add(self, times_ms: Times, levels_m: Floats) -> None:
        if self._interrupted:
            self._interrupted = False
            self.add((self._recent.times_ms[-1:] + times_ms[0]) // 2, np.full_like(levels_m[:1], np.nan))
        self._recent.add(times_ms, levels_m)
        self._recent.keep(slice(-MOST_BUCKETS, None))
        self._whole.add(times_ms, levels_m)
        while len(self._whole.times_ms) > MOST_BUCKETS:
            self._whole.width_ms *= 2
            self._whole.merge()

    def line(self, tank: int) -> tuple[Times, Floats]:
        """Times and levels, with NaN where there was no reading."""
        whole, recent = self._whole, self._recent
        if not len(recent.times_ms):
            return recent.times_ms, np.zeros(0)
        earlier = np.searchsorted(whole.times_ms, recent.times_ms[0])
        times_ms = np.append(whole.times_ms[:earlier], recent.times_ms)
        lows_m = np.append(whole.lows_m[:earlier, tank], recent.lows_m[:, tank])
        highs_m = np.append(whole.highs_m[:earlier, tank], recent.highs_m[:, tank])
        falling = np.diff(lows_m + highs_m, prepend=np.nan) < 0
        levels_m = np.where(falling, [highs_m, lows_m], [lows_m, highs_m]).T
        middles_ms = times_ms + np.minimum(np.diff(times_ms, append=times_ms[-1]), whole.width_ms) // 2
        wanted = np.column_stack([np.ones(len(times_ms), bool), highs_m > lows_m])
        return np.column_stack([times_ms, middles_ms])[wanted], levels_m[wanted].astype(np.float64)


def level_chart(plant: Plant, tank: str, lines: Mapping[str, tuple[Times, Floats]]) -> dict[str, Any]:
    """A plotly figure with a line for each controller, over the tank's operating range."""
    data = []
    for (name, (times_ms, levels_m)), colour in zip(lines.items(), cycle(COLOURS)):
        if len(times_ms):
            offsets = utc_offsets(plant.timezone, int(times_ms[0]), int(times_ms[-1]) + 1)
            data.append(
                {
                    "name": as_plotly(name),
                    "x": to_local_ms(times_ms, offsets).tolist(),
                    "y": np.where(np.isnan(levels_m), None, levels_m.round(3)).tolist(),  # type: ignore[call-overload]
                    "mode": "lines",
                    "line": {"color": colour, "width": 1.5},
                }
            )
    low_m, high_m = operating_ranges_m(plant)[tank]
    band = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": low_m, "y1": high_m, "layer": "below"}
    layout = {
        "height": 280,
        "xaxis": {"type": "date"},
        "yaxis": {"title": {"text": "Level, m"}, "range": [0, 1.03 * plant.tanks[tank].height_m]},
        "shapes": [band | {"fillcolor": "rgba(91,102,117,0.08)", "line": {"width": 0}}],
    }
    return {"data": data, "layout": layout}
