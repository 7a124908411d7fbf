"""From a PLC's readings to the trial, the live page and the terminal."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from gateway.remote_plant import Readings
from pumptwin.report.alarms import Alarm, AlarmRules, notice, of_mode
from pumptwin.report.live.board import Advice, Board, LinkHealth
from pumptwin.report.live.control import NO_LINK, of_program
from pumptwin.shadow import samples as s
from pumptwin.shadow.agreement import drift_alarm
from pumptwin.shadow.candidates import REAL
from pumptwin.shadow.periods import Period, joined
from pumptwin.shadow.reality import sample_flags
from pumptwin.shadow.samples import Samples
from pumptwin.shadow.trial import Trial
from twin.estimation.sensors import DEAD, GOOD
from twin.wording import period

COMMIT_EVERY_S = 0.2  # polls that come faster share a commit
_DRIFT_STANDS_STEPS = 10
_MOST_FAULTS = 200


def _row(readings: Readings, time_ms: int, gap: int) -> tuple[object, ...]:
    """In the order of `sample_layout`."""
    floats = zip(readings.high_floats, readings.low_floats, strict=True)
    states = zip(readings.tripped, readings.modes, readings.dry, strict=True)
    return (
        time_ms,
        gap,
        False,
        readings.levels_m,
        GOOD,
        [s.HIGH_FLOAT * high + s.LOW_FLOAT * low for high, low in floats],
        readings.applied,
        [s.TRIPPED if tripped else mode or s.DRY * dry for tripped, mode, dry in states],
        readings.meters_m3s,
    )


def _drift(candidate: str, drift: Period) -> Alarm:
    return Alarm("drift", detail=drift_alarm(candidate, drift.part))


class Monitor:
    """`announce` hears of each alarm as it arises."""

    def __init__(
        self, trial: Trial, url: str, page: Board | None, announce: Callable[[str], None], poll_s: float = 0.0
    ) -> None:
        self.trial, self._page, self.announce = trial, page, announce
        self.link = LinkHealth(url)
        self.last_ms = trial.last_ms
        self.watched_s: float = trial.journal.trial["watched_s"]
        self.clock_alarm = ""
        self._layout = s.sample_layout(trial.plant)
        self._rows: list[tuple[object, ...]] = []
        self._latest: Samples | None = None
        self._polled: tuple[int, Readings] | None = None
        self._gap = s.NO_GAP if trial.last_ms is None else s.NOT_POLLING
        self._committed_at = -math.inf
        self._answered_at = time.monotonic()
        self._rules, self._board = AlarmRules(trial.plant), page or Board(trial.plant, "")
        self._board.begin(REAL, poll_s)
        self._noted: set[str] = set()
        trial.rehearse()
        if page:
            self._recall()

    def _recall(self) -> None:
        """Put what the journal holds of earlier runs on the page."""
        journal, board = self.trial.journal, self._board
        for samples in journal.samples():
            self._record(samples)
        board.interrupt()
        days = [day["candidates"] for day in journal.facts()]
        for candidate, own in zip(self.trial.candidates, zip(*days, strict=True), strict=False):
            for drift in joined([Period(*each) for day in own for each in day["drifts"]]):
                board.log.add_past(_drift(candidate.name, drift), drift.start_ms, drift.end_ms)

    def _record(self, samples: Samples, others: Sequence[Alarm] = ()) -> list[Alarm]:
        """Gives the alarms that arose."""
        unwatched, raised = np.isin(samples["gap"], (s.NOT_POLLING, s.CLOCK_CHANGED)), []
        for rows in np.split(np.arange(len(samples)), np.flatnonzero(unwatched[1:]) + 1):
            part, stood = samples[rows], list(self._board.log.standing)
            if unwatched[rows[0]]:
                self._board.interrupt()
            flagged = self._rules.flagged(sample_flags(self._rules, part))
            silent = np.isnan(part["level_m"]).all(axis=1) & np.isnan(part["setting"]).all(axis=1)
            flagged[Alarm("link_down")] = silent & (part["gap"] != s.NO_GAP)
            arisen = self._board.record(part["time_ms"], s.trusted_levels_m(part), flagged, others)
            raised += [alarm for alarm in arisen if alarm not in stood]
        return raised

    def interrupt(self, gap: int) -> None:
        """Make a gap of the time up to the next sample. Across a change of the clock, no real time passed."""
        self._gap = gap if gap == s.CLOCK_CHANGED else self._gap or gap

    def note(self, time_ms: int, text: str) -> None:
        self.trial.journal.note(time_ms, text)
        self.announce(text)

    def add(self, readings: Readings, time_ms: int) -> None:
        """A poll that is no later than the last is shown, but not recorded: that time has been counted."""
        faults, self._polled = readings.causes(), (time_ms, readings)
        if readings.link_up:
            self._answered_at = time.monotonic()
        else:
            self.interrupt(s.LINK_DOWN)
        lost = self.link.up and not readings.link_up
        self.link = LinkHealth(
            self.link.url, readings.link_up, self.link.interruptions + lost, "".join(faults[:1])
        )
        for fault in faults:
            if fault not in self._noted and len(self._noted) < _MOST_FAULTS:
                self._noted.add(fault)
                self.note(time_ms, fault)
        if self.last_ms is None or time_ms > self.last_ms:
            self._rows.append(_row(readings, time_ms, self._gap))
            self.last_ms, self._gap = time_ms, s.NO_GAP if readings.link_up else s.LINK_DOWN
        if time.monotonic() - self._committed_at >= COMMIT_EVERY_S:
            if not self._rows and self.clock_alarm:  # Nothing is recorded, but the station is still shown.
                self._latest = np.array(
                    [_row(readings, time_ms, s.LINK_DOWN * (not readings.link_up))], self._layout
                )
                self._latest["quality"][np.isnan(self._latest["level_m"])] = DEAD
                self._judge(self._latest)
            self.commit()
            self.trial.refresh()
            self.show()

    def commit(self) -> None:
        if self._rows:
            samples, self._rows = np.array(self._rows, self._layout), []
            self.trial.take(samples, self.watched_s)
            self._latest = samples[-1:]
            self._judge(samples)
        self._committed_at = time.monotonic()

    def _judge(self, samples: Samples) -> None:
        trial, day = self.trial, self.trial.latest
        others = [notice(self.clock_alarm)] if self.clock_alarm else []
        if self._polled:
            others += of_mode(self._polled[1].mode, self._polled[1].levels_m)
        if prices := trial.prices.alarm(int(samples["time_ms"][-1])):
            others.append(Alarm("prices", detail=prices))
        if day and self.link.up:
            recent_ms = day.facts["end_ms"] - _DRIFT_STANDS_STEPS * trial.plant.step_ms
            for candidate, facts in zip(trial.candidates, day.facts["candidates"], strict=False):
                others += [
                    _drift(candidate.name, each) for each in facts["drifts"] if each.end_ms >= recent_ms
                ]
        for alarm in self._record(samples, others):
            self.announce(alarm.text)

    def show(self) -> None:
        """Put the last poll on the page."""
        if not (self._page and self._polled):
            return
        trial, (time_ms, readings) = self.trial, self._polled
        levels_m = np.array(readings.levels_m)
        if self._latest is not None:
            levels_m[self._latest["quality"][0] != GOOD] = np.nan
        costs = (
            [each["cost"] for each in trial.latest.results]
            if trial.latest
            else [None] * (len(trial.candidates) + 1)
        )
        advice = [
            Advice(candidate.name, adviser.settings.tolist(), adviser.reason(), cost)
            if self.link.up and not np.isnan(adviser.settings).all()
            else Advice(candidate.name, cost=cost)
            for candidate, adviser, cost in zip(trial.candidates, trial.advisers.each, costs[1:], strict=True)
        ]
        self._page.show(
            time_ms,
            levels_m.tolist(),
            readings.applied,
            of_program(readings.mode, readings.following) if self.link.up else NO_LINK,
            self.link,
            advice=advice,
            cost=costs[0],
            facts={"Watched": f"{period(self.watched_s)}, in {trial.journal.trial['samples']:,} samples"},
            age_s=time.monotonic() - self._answered_at,
        )
        advisers = zip(advice, trial.advisers.each, strict=True)
        self._page.show_plans(
            (each.name, own.routine, own.observation) for each, own in advisers if each.settings
        )
