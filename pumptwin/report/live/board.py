"""What the live page shows: the latest moment, and a history of bounded size."""

import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from controllers.planner.outlook import Outlook, outlooks
from pumptwin.report.alarm_log import MOST_PAST, AlarmLog
from pumptwin.report.alarms import Alarm, by_urgency
from pumptwin.report.findings import Finding
from pumptwin.report.live.control import InControl
from pumptwin.report.live.trend import Trend, level_chart
from pumptwin.report.outlook import outlook_chart
from pumptwin.report.page import as_plotly
from pumptwin.report.schematic import MOST_TANKS
from twin.clock import local_time
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine
from twin.series import Flags, Floats, Times
from twin.wording import listed, money, period

REDRAW_S = 0.25
STALE_S = 6.0  # beyond two of the usual intervals
WATCHED_S = 5.0  # since a browser last asked
LONGEST_TEXT = 2000
MOST_RUNS = 16
_REPLAN_S, _REPLAN_SHARE = 5.0, 0.01  # of the loop's time

Ending = Literal["finished", "stopped", "failed"]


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
    """A run calls `begin` for each controller, then `record` and `show`, and last `end`. Any thread may."""

    def __init__(self, plant: Plant, title: str) -> None:
        self.plant, self.title, self.log = plant, title, AlarmLog()
        self.ended = threading.Event()
        self._lock = threading.Lock()
        self._runs: dict[str, tuple[Trend, AlarmLog]] = {}
        self._moment: dict[str, Any] | None = None
        self._ending: dict[str, Any] | None = None
        self._plans: dict[str, tuple[str, Outlook]] = {}  # by tank, with whose it is
        self._shown_at = self._asked_at = self._replan_at = -math.inf
        self._every_s = 0.0

    def begin(self, name: str, every_s: float) -> None:
        """Start a line and an alarm log for that controller. A new moment is expected every `every_s`."""
        with self._lock:
            self.log.interrupt()
            earlier = [] if self._ending else list(self._runs.items())[1 - MOST_RUNS :]
            self._trend, self.log = Trend(min(len(self.plant.tanks), MOST_TANKS)), AlarmLog()
            self._runs = {**dict(earlier), name: (self._trend, self.log)}
            self._every_s, self._ending, self._plans, self._replan_at = every_s, None, {}, -math.inf
            self.ended.clear()

    @property
    def due(self) -> bool:
        """Whether the page is ready for another moment. A fast loop asks this before it gathers one."""
        return time.monotonic() - self._shown_at >= REDRAW_S

    @property
    def watched(self) -> bool:
        return time.monotonic() - self._asked_at < WATCHED_S

    def record(
        self, times_ms: Times, levels_m: Floats, flagged: Mapping[Alarm, Flags], others: Sequence[Alarm] = ()
    ) -> list[Alarm]:
        """Every moment since the last call, as for `AlarmLog.take`. Gives the alarms that arose."""
        with self._lock:
            self._trend.add(times_ms, levels_m[:, :MOST_TANKS])
            return self.log.take(times_ms, flagged, others)

    def interrupt(self) -> None:
        """Nobody watched between the last moment and the next."""
        with self._lock:
            self._trend.interrupt()
            self.log.interrupt()

    def show(
        self,
        time_ms: int,
        levels_m: Sequence[float],
        settings: Sequence[float],
        control: InControl,
        link: LinkHealth,
        *,
        advice: Sequence[Advice] = (),
        cost: float | None = None,
        facts: Mapping[str, str] | None = None,
        age_s: float = 0.0,
    ) -> None:
        """`settings` and `cost` are the real ones, with NaN for no reading. `age_s` is that of the readings."""
        costs = {"Cost so far": cost} | {f"Cost under {each.name}": each.cost for each in advice}
        currency = self.plant.tariff.currency
        priced = {label: money(each, currency) for label, each in costs.items() if each is not None}
        moment = {
            "time": self._when(time_ms),
            "levels_m": _numbers(levels_m),
            "settings": _numbers(settings),
            "control": control.to_dict(),
            "advice": [
                {"name": each.name, "wish": self._wish(each.settings), "reason": each.reason[:LONGEST_TEXT]}
                for each in advice
                if len(each.settings)
            ],
            "link": asdict(link),
            "facts": priced | dict(facts or {}),
            "age_s": age_s,
        }
        with self._lock:
            self._moment, self._shown_at = moment, time.monotonic()

    def show_plans(self, agents: Iterable[tuple[str, Routine, Observation]]) -> None:
        """Of the first agent that has any. They take time, so only now and then, and only for a reader."""
        if self.watched and (began := time.monotonic()) >= self._replan_at:
            found = ((name, outlooks(agent, observation)) for name, agent, observation in agents)
            name, own = next((pair for pair in found if pair[1]), ("", []))
            self._plans = {outlook.tank: (name, outlook) for outlook in own}
            spent_s = min(time.monotonic() - began, 0.6)  # the first may compile
            self._replan_at = time.monotonic() + max(_REPLAN_S, spent_s / _REPLAN_SHARE)

    def end(self, how: Ending, told: Iterable[Mapping[str, Any]] = ()) -> None:
        """`told` are findings, as summary.json holds them."""
        findings = [Finding(**each) for each in told]
        lines = [{"text": each.line, "tone": each.tone} for each in findings]
        verdicts = [each.text for each in findings if each.kind in ("verdict", "decision")]
        with self._lock:
            self._ending = {"how": how, "verdict": next(iter(verdicts), ""), "findings": lines}
        self.ended.set()

    def _when(self, time_ms: int) -> str:
        return f"{local_time(time_ms, self.plant.timezone):%Y-%m-%d %H:%M:%S}"

    def _wish(self, settings: Sequence[float]) -> str:
        pairs = zip(self.plant.actuators, settings, strict=True)
        on = [name + f" at {setting:.0%}" * (setting < 1) for name, setting in pairs if setting > 0]
        return listed(on, 8) or "everything off"

    def _described(self, alarm: Alarm, start_ms: int) -> dict[str, Any]:
        return alarm.to_dict() | {"text": alarm.text[:LONGEST_TEXT], "from": self._when(start_ms)}

    def state(self) -> dict[str, Any]:
        """What state.json holds."""
        with self._lock:
            self._asked_at = time.monotonic()
            moment, ending, standing = self._moment, self._ending, dict(self.log.standing)
            past = [
                (name, each)
                for name, (_, log) in reversed(self._runs.items())
                for each in sorted(log.past, key=lambda entry: -entry.start_ms)
            ]
            count = len(past) + sum(log.dropped for _, log in self._runs.values())
            runs, silent_s = list(self._runs), self._asked_at - self._shown_at
        if moment:
            age_s, stale_s = moment["age_s"] + silent_s, STALE_S + 2 * self._every_s
            moment = moment | {"age_s": age_s, "stale": age_s > stale_s and not ending}
            if silent_s > stale_s and not ending:
                moment["control"] = InControl("unknown", "The run has stopped giving values.").to_dict()
        return {
            "title": self.title,
            "plant": self.plant.name,
            "tanks": list(self.plant.tanks)[:MOST_TANKS],
            "controllers": runs,
            "now": moment,
            "alarms": [self._described(alarm, standing[alarm]) for alarm in by_urgency(list(standing))],
            "past_alarms": [
                self._described(each.alarm, each.start_ms)
                | {
                    "text": each.alarm.past_text[:LONGEST_TEXT],
                    "lasted": period((each.end_ms - each.start_ms) / 1000),
                    "times": each.times,
                    "controller": name,
                }
                for name, each in past[:MOST_PAST]
            ],
            "past_count": count,
            "ending": ending,
        }

    def _voids_plan(self, alarm: Alarm, tank: str) -> bool:
        """A plan counts on the station's level, on all its pumps, and on being followed."""
        if alarm.kind in ("trip", "hand", "off"):
            return self.plant.actuators[alarm.part].tank == tank
        if alarm.kind in ("dead_sensor", "frozen"):
            return alarm.part == tank
        return alarm.kind in ("link_down", "no_agent", "not_following", "stood_down")

    def charts(self, place: int) -> dict[str, Any]:
        """The levels of the tank at that place in the plant file, and the plan for it if there is one."""
        tank = list(self.plant.tanks)[place]
        with self._lock:
            lines = {name: trend.line(place) for name, (trend, _) in self._runs.items()}
            void = self._ending or any(self._voids_plan(alarm, tank) for alarm in self.log.standing)
        charts = {"tank": tank, "levels": level_chart(self.plant, tank, lines), "plan": None}
        if not void and (planned := self._plans.get(tank)):
            name, outlook = planned
            chart = outlook_chart(self.plant, outlook)
            caption = f"{name}, from {self._when(int(outlook.times_ms[0]))[:-3]}. {chart.caption}"
            charts["plan"] = chart.described() | {"caption": caption}
        return charts
