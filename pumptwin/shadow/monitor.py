"""From a PLC's readings to the trial, the live page and the terminal."""

import math
import time
from collections.abc import Callable

import numpy as np

from gateway.remote_plant import Readings
from pumptwin.report.live import Advice, LinkHealth, LivePage
from pumptwin.report.wording import period
from pumptwin.shadow import samples as s
from pumptwin.shadow.agreement import drift_alarm
from pumptwin.shadow.samples import Samples
from pumptwin.shadow.trial import Trial
from twin.estimation.sensors import DEAD, FROZEN, GOOD

COMMIT_EVERY_S = 0.2  # polls that come faster share a commit
_DRIFT_STANDS_STEPS = 10
_MOST_FAULTS = 200

_LEVEL_ALARMS = {
    DEAD: "The level sensor of {} is dead.",
    FROZEN: "The level of {} is frozen, or nothing flows.",
}
_DRIVE_ALARMS = {s.HAND: "{} is in hand.", s.OFF: "{} is out of service.", s.TRIPPED: "{} has tripped."}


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


class Watch:
    """`announce` hears of each alarm as it arises."""

    def __init__(
        self, trial: Trial, url: str, page: LivePage | None, announce: Callable[[str], None]
    ) -> None:
        self.trial, self._page, self.announce = trial, page, announce
        self.link = LinkHealth(url)
        self.last_ms = trial.last_ms
        self.watched_s: float = trial.journal.trial["watched_s"]
        self.clock_alarm = ""
        self._layout = s.sample_layout(trial.plant)
        self._rows: list[tuple[object, ...]] = []
        self._latest: Samples | None = None
        self._gap = s.NO_GAP if trial.last_ms is None else s.NOT_POLLING
        self._committed_at = -math.inf
        self._standing: list[str] = []
        self._noted: set[str] = set()
        trial.rehearse()

    def interrupt(self, gap: int) -> None:
        """Make a gap of the time up to the next sample. Across a change of the clock, no real time passed."""
        self._gap = gap if gap == s.CLOCK_CHANGED else self._gap or gap

    def note(self, time_ms: int, text: str) -> None:
        self.trial.journal.note(time_ms, text)
        self.announce(text)

    def add(self, readings: Readings, time_ms: int) -> None:
        """A poll that is no later than the last is shown, but not recorded: that time has been counted."""
        faults = [f"{tag} cannot be used: {why.rstrip('.')}." for tag, why in readings.faults.items()]
        if not readings.link_up:
            faults = [f"The link is down: {why.rstrip('.')}." for why in readings.faults.values()][:1]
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
            self.commit()
            self.trial.refresh()
            self._show(time_ms, readings)

    def commit(self) -> None:
        if self._rows:
            samples, self._rows = np.array(self._rows, self._layout), []
            self.trial.take(samples, self.watched_s)
            self._latest = samples[-1:]
        self._committed_at = time.monotonic()

    def _alarms(self) -> list[str]:
        plant, day, alarms = (
            self.trial.plant,
            self.trial.latest,
            [self.clock_alarm] if self.clock_alarm else [],
        )
        if self.last_ms is not None and (alarm := self.trial.prices.alarm(self.last_ms)):
            alarms.append(alarm)
        if not self.link.up:
            return [*alarms, "The link to the PLC is down."]
        if self._latest is not None:
            for texts, parts, field in (
                (_LEVEL_ALARMS, plant.tanks, "quality"),
                (_DRIVE_ALARMS, plant.actuators, "state"),
            ):
                codes = zip(parts, self._latest[field][0].tolist(), strict=True)
                alarms += [texts[code].format(name) for name, code in codes if code in texts]
        for candidate, facts in zip(
            self.trial.candidates, day.facts["candidates"] if day else (), strict=False
        ):
            assert day
            recent_ms = day.facts["end_ms"] - _DRIFT_STANDS_STEPS * plant.step_ms
            alarms += [
                drift_alarm(candidate.name, each.part) for each in facts["drifts"] if each.end_ms >= recent_ms
            ]
        return alarms

    def _show(self, time_ms: int, readings: Readings) -> None:
        trial, alarms = self.trial, self._alarms()
        for alarm in alarms:
            if alarm not in self._standing:
                self.announce(alarm)
        self._standing = alarms
        if not self._page:
            return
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
            advice=advice,
            cost=costs[0],
            link=self.link,
            alarms=alarms,
            facts={f"watched, in {trial.journal.trial['samples']:,} samples": period(self.watched_s)},
        )
