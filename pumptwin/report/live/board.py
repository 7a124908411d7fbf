"""What the live page shows: the latest moment, and a history of bounded size."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pumptwin.report.page import COLOURS, as_plotly
from twin.clock import local_time
from twin.model.plant import Plant

REDRAW_S = 0.25
HISTORY_POINTS = 1500
CHARTED_TANKS = 8
PAST_ALARMS = 50
LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Advice:
    """One controller's wish. Whatever is left out is not shown."""

    name: str
    settings: Sequence[float] = ()
    reason: str = ""
    cost: float | None = None


@dataclass(frozen=True)
class LinkHealth:
    url: str
    up: bool = True
    interruptions: int = 0
    fault: str = ""


def _numbers(values: Sequence[float]) -> list[float | None]:
    return list(as_plotly([float(value) for value in values]))  # JSON has no NaN


class Board:
    """One thread calls `show` while others call `state`."""

    def __init__(self, plant: Plant, title: str) -> None:
        self.plant = plant
        self._lock = threading.Lock()
        self._shown_at = -REDRAW_S
        self._history: deque[tuple[str, list[float | None]]] = deque(maxlen=HISTORY_POINTS)
        self._standing: dict[str, str] = {}  # since when
        self._past: deque[dict[str, str]] = deque(maxlen=PAST_ALARMS)
        self._moment: dict[str, Any] | None = None
        self._fixed = {
            "title": title,
            "plant": plant.name,
            "currency": plant.tariff.currency,
            "tanks": [{"name": name, "height_m": tank.height_m} for name, tank in plant.tanks.items()],
            "drives": list(plant.actuators),
            "lines": as_plotly(list(plant.tanks)[:CHARTED_TANKS]),
            "colours": COLOURS[1:],
        }

    @property
    def due(self) -> bool:
        """Whether the page is ready for another moment. A fast loop asks this before it gathers one."""
        return time.monotonic() - self._shown_at >= REDRAW_S

    def show(
        self,
        time_ms: int,
        levels_m: Sequence[float],
        settings: Sequence[float],
        *,
        advice: Sequence[Advice] = (),
        cost: float | None = None,
        link: LinkHealth | None = None,
        alarms: Sequence[str] = (),
        facts: Mapping[str, str] | None = None,
    ) -> None:
        """`settings` and `cost` are the real ones, with NaN for no reading. `alarms` are all that stand now."""
        when = f"{local_time(time_ms, self.plant.timezone):%Y-%m-%d %H:%M:%S}"
        standing = {text[:LONGEST_TEXT]: self._standing.get(text[:LONGEST_TEXT], when) for text in alarms}
        levels = _numbers(levels_m)
        moment = {
            "time": when,
            "levels_m": levels,
            "settings": _numbers(settings),
            "cost": as_plotly(cost),
            "advice": [
                {
                    "name": each.name,
                    "settings": _numbers(each.settings),
                    "reason": each.reason[:LONGEST_TEXT],
                    "cost": as_plotly(each.cost),
                }
                for each in advice
            ],
            "link": link and asdict(link),
            "alarms": [{"text": text, "from": since} for text, since in standing.items()],
            "facts": dict(facts or {}),
        }
        with self._lock:
            ended = [(text, since) for text, since in self._standing.items() if text not in standing]
            self._past.extendleft({"text": text, "from": since, "to": when} for text, since in ended)
            self._history.append((when, levels[:CHARTED_TANKS]))
            self._moment, self._standing, self._shown_at = moment, standing, time.monotonic()

    def state(self) -> dict[str, Any]:
        with self._lock:
            moment, history, past = self._moment, list(self._history), list(self._past)
            age_s = time.monotonic() - self._shown_at
        return self._fixed | {
            "now": moment and moment | {"age_s": age_s},
            "past_alarms": past,
            "times": [when for when, _ in history],
            "levels_m": np.array([levels for _, levels in history], object).T.tolist(),
        }
