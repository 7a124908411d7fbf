"""A trial takes samples, from a PLC or a log alike, and keeps its journal up to date.

Whatever it holds in memory follows from the journal's samples, so it resumes by going through them again.
"""

import time
from contextlib import closing
from datetime import datetime, timedelta
from typing import Self

import numpy as np

from controllers.switches import LevelSwitches
from pumptwin.shadow.advice import Advisers
from pumptwin.shadow.candidates import Candidate
from pumptwin.shadow.comparison import Comparison
from pumptwin.shadow.journal import Day, Writer
from pumptwin.shadow.samples import NO_GAP, Samples, blank_samples
from twin.clock import DAY_MS, local_time
from twin.current_prices import USUAL_DAYS, CurrentPrices
from twin.estimation.sensors import LONGEST_STILL_MS, Screen, sensors_of
from twin.outside import attach
from twin.series import Series

_SETTLED_MS = LONGEST_STILL_MS + 600_000  # by then, a level that froze before midnight has been found out
_REFRESH_S, _REFRESH_SHARE = 2.0, 0.03  # of the time


class Trial:
    def __init__(self, journal: Writer, candidates: list[Candidate]) -> None:
        self.journal, self.plant, self.candidates = journal, journal.plant, candidates
        kept = journal.trial.get("prices")
        earlier = kept and Series(np.array(kept["edges_ms"]), np.array(kept["values"], np.float64))
        self.prices = CurrentPrices(self.plant, earlier)
        if notes := self.prices.notes:
            journal.update(log=journal.trial.get("log", {}) | {"price": notes.summary()})
        self._kept_prices: Series | None = None
        self._routines = [attach(each.adviser, self.plant, journal.trial["seed"]) for each in candidates]
        self.advisers = Advisers(self.plant, self._routines, self.prices)
        self._screen = Screen(sensors_of(self.plant))
        self._comparison = Comparison(journal, candidates, self.prices.logged())
        self._open = [blank_samples(self.plant, 0)]  # the samples of the days that may still change
        self._start_ms = self._settled_ms = -(2**62)  # of the first of those days
        self._refresh_at = 0.0
        self.last_ms: int | None = None
        self.latest: Day | None = None
        for samples in journal.samples():
            samples["quality"] = self._screen(samples["time_ms"], samples["level_m"])
            self.advisers.advise(samples)
            self._keep(samples)

    def rehearse(self) -> None:
        """Compile all that a day needs, which would otherwise hold up the polling."""
        samples = blank_samples(self.plant, 4)
        samples["time_ms"] = np.arange(1, 5) * self.plant.step_ms
        samples["level_m"], samples["setting"] = [tank.height_m / 2 for tank in self.plant.tanks.values()], 0
        Screen(sensors_of(self.plant))(samples["time_ms"], samples["level_m"])
        Advisers(self.plant, [attach(LevelSwitches(), self.plant)], self.prices).advise(samples)
        with closing(Comparison(self.journal, [], None)) as comparison:
            comparison.day(samples, 0, 2**62)

    def take(self, samples: Samples, watched_s: float = 0.0) -> None:
        """Samples that are later than `last_ms`. They are committed when this returns."""
        if self.journal.trial["source"]["kind"] != "log":
            self._follow_prices(int(samples["time_ms"][0]))
        samples["quality"] = self._screen(samples["time_ms"], samples["level_m"])
        self.journal.record(samples, self.advisers.advise(samples), watched_s)
        self._keep(samples)

    def _follow_prices(self, now_ms: int) -> None:
        """The journal keeps the prices, since a resumed trial needs those that later downloads leave out."""
        if self.prices.refresh():
            self._comparison.prices = self.prices.logged()
        if (market := self.prices.market) and market is not self._kept_prices:
            self._kept_prices = market
            kept = self.journal.trial.get("prices")
            own = market.between(kept["edges_ms"][0] if kept else now_ms - USUAL_DAYS * DAY_MS, 2**62)
            if len(own.spans()):
                values = [None if np.isnan(value) else value for value in own.values.tolist()]
                self.journal.update(prices={"edges_ms": own.edges_ms.tolist(), "values": values})

    def _keep(self, samples: Samples) -> None:
        if self.last_ms is None:
            self._start_ms = int(samples["time_ms"][0])
        self.last_ms = int(samples["time_ms"][-1])
        self._open.append(samples)
        if len(self._open) > 1000:
            self._gathered()
        while self.last_ms >= self._settled_ms:
            end_ms = self._day_end_ms(self._gathered(), self._start_ms)
            self._settled_ms = end_ms + _SETTLED_MS
            if self.last_ms >= self._settled_ms:
                self._store([self._day(self._start_ms, end_ms)])
                self._open, self._start_ms = [self._from(end_ms - _SETTLED_MS)], end_ms

    def _gathered(self) -> Samples:
        if len(self._open) > 1:
            self._open = [np.concatenate(self._open)]
        return self._open[0]

    def _from(self, time_ms: int) -> Samples:
        samples = self._gathered()
        return samples[max(np.searchsorted(samples["time_ms"], time_ms, side="right") - 1, 0) :]

    def _day_end_ms(self, samples: Samples, start_ms: int) -> int:
        """Local midnight, on a step. A day that begins in a gap takes in the whole gap."""
        following = samples[np.searchsorted(samples["time_ms"], start_ms, side="right") :][:1]
        if len(following) and following["gap"][0] != NO_GAP:
            start_ms = int(following["time_ms"][0])
        now = local_time(start_ms, self.plant.timezone)
        midnight = datetime.combine(now.date() + timedelta(days=1), datetime.min.time(), now.tzinfo)
        return -(-round(midnight.timestamp() * 1000) // self.plant.step_ms) * self.plant.step_ms

    def _day(self, start_ms: int, end_ms: int) -> Day:
        samples = self._from(start_ms - _SETTLED_MS)
        window = samples[: np.searchsorted(samples["time_ms"], end_ms + _SETTLED_MS) + 1]
        return self._comparison.day(window, start_ms, end_ms)

    def _store(self, days: list[Day]) -> None:
        self.journal.keep(days)
        self.latest = days[-1]

    def conclude(self) -> None:
        """Compare the days that are still open. The trial can take no more samples after this."""
        if self.last_ms is None:
            return
        days: list[Day] = []
        start_ms = self._start_ms
        while start_ms < self.last_ms or not days:
            end_ms = self._day_end_ms(self._gathered(), start_ms)
            days.append(self._day(start_ms, end_ms))
            start_ms = end_ms
        self._store(days)

    def refresh(self) -> None:
        """Now and then, compare the open days so far and take that back, so that a report is up to date."""
        if (began := time.monotonic()) < self._refresh_at:
            return
        try:
            saved = self._comparison.snapshot()
        except Exception:  # A Python candidate cannot be copied. Days are then compared only as they close.
            self._refresh_at = np.inf
            return
        self.conclude()
        self._comparison.restore(saved)
        self._refresh_at = time.monotonic() + max(_REFRESH_S, (time.monotonic() - began) / _REFRESH_SHARE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._comparison.close()
        for routine in self._routines:
            routine.close()
