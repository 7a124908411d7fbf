"""Prices for a plant that runs now, from a file that someone downloads again and again."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from twin.clock import DAY_MS, HOUR_MS, WEEK_MS, local_time, to_local_ms, utc_offsets
from twin.errors import InputError
from twin.logs import ColumnNotes
from twin.model.plant import Plant
from twin.prices import fixed_prices, publications_ms, read_market, with_fees
from twin.series import Floats, Series, Times

USUAL_DAYS = 28
LOOK_EVERY_S = 1.0
_EARLIER_MIDNIGHT_MS = 2 * HOUR_MS  # a market's day may end before the plant's, as CET's does in Lisbon
_QUARTER_MS, _QUARTERS = 900_000, 96


def _known_at(series: Series, times_ms: Times) -> Floats:
    inside = (times_ms >= series.edges_ms[0]) & (times_ms < series.edges_ms[-1])
    return np.where(inside, series.at(times_ms), np.nan)


def _overlaid(new: Series, old: Series) -> Series:
    """`new` wherever it has a value, and else `old`."""
    edges_ms = np.union1d(new.edges_ms, old.edges_ms)
    values = _known_at(new, edges_ms[:-1])
    return Series(edges_ms, np.where(np.isnan(values), _known_at(old, edges_ms[:-1]), values))


def _quarters(plant: Plant, start_ms: int, end_ms: int) -> tuple[Times, Times]:
    """The edges of the quarter hours, and the place of each in a working day followed by a day off."""
    edges_ms = np.arange(start_ms // _QUARTER_MS, -(-end_ms // _QUARTER_MS) + 1) * _QUARTER_MS
    offsets = utc_offsets(plant.timezone, int(edges_ms[0]), int(edges_ms[-1]))
    days, quarters = np.divmod(
        plant.tariff.minute_of_week(to_local_ms(edges_ms[:-1], offsets)) // 15, _QUARTERS
    )
    return edges_ms, quarters + _QUARTERS * (days >= 5)


def usual_prices(plant: Plant, market: Series, start_ms: int, end_ms: int) -> Series:
    """The mean at each time of a working day or a day off, over the last four weeks of `market`. Without fees."""
    last_ms = int(market.edges_ms[-1])
    edges_ms, places = _quarters(plant, last_ms - USUAL_DAYS * DAY_MS, last_ms)
    seen = _known_at(market, edges_ms[:-1])
    places, seen = places[~np.isnan(seen)], seen[~np.isnan(seen)]
    usual = np.full(2 * _QUARTERS, np.nanmean(market.values))
    for kinds in (1, 2):  # a short log tells the times of day, but not both kinds of day
        size = kinds * _QUARTERS
        totals, counts = (
            np.tile(np.bincount(places % size, each, size), 2 // kinds) for each in (seen, None)
        )
        np.divide(totals, counts, out=usual, where=counts > 0)
    edges_ms, places = _quarters(plant, start_ms, end_ms)
    return Series(edges_ms, usual[places])


class CurrentPrices:
    """The tariff's log is read again when it changes, and prices that a new download leaves out are kept.

    `market` holds all the prices read so far, without fees. It begins from `earlier`, and is None without a log.
    InputError if the log cannot be read at first. Later that is only an alarm.
    """

    def __init__(
        self, plant: Plant, earlier: Series | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._plant, self._clock, self.market = plant, clock, earlier
        self._looked_at, self._version, self._fault = clock(), self._file_version(), ""
        self._covering: Series | None = None
        self.notes: ColumnNotes | None = None  # of the last reading
        self._alarm, self._alarm_minute = "", 0
        if plant.tariff.log:
            self._read()

    def _file_version(self) -> list[tuple[str, int, int]]:
        if not self._plant.tariff.log:
            return []
        path = Path(self._plant.tariff.log)
        try:
            files = sorted(path.iterdir()) if path.is_dir() else [path]
            return [(file.name, (about := file.stat()).st_mtime_ns, about.st_size) for file in files]
        except OSError:
            return []

    def _read(self) -> None:
        read, self.notes = read_market(self._plant)
        self.market, self._covering = _overlaid(read, self.market) if self.market else read, None

    def refresh(self) -> bool:
        """Read the log again if it has changed. Whether `market` is new."""
        if self._clock() < self._looked_at + LOOK_EVERY_S:
            return False
        self._looked_at = self._clock()
        if (version := self._file_version()) == self._version:
            return False
        self._version, self._fault, self._alarm_minute = version, "", 0
        try:
            self._read()
        except InputError as error:
            self._fault = f"The prices cannot be read again, so the earlier ones stand: {error}"
        return not self._fault

    def logged(self) -> Series | None:
        """The whole price wherever the log gave one."""
        return self.market and with_fees(self._plant, self.market)

    def covering(self, start_ms: int, end_ms: int) -> Series:
        """The whole price from `start_ms` to at least a week after `end_ms`. Usual prices fill every gap."""
        held, plant = self._covering, self._plant
        if not (held and held.edges_ms[0] <= start_ms and end_ms + WEEK_MS <= held.edges_ms[-1]):
            start_ms, end_ms = start_ms - DAY_MS, end_ms + WEEK_MS + DAY_MS
            if self.market:
                filled = _overlaid(self.market, usual_prices(plant, self.market, start_ms, end_ms))
                held = with_fees(plant, filled.between(start_ms, end_ms))
            else:
                held = fixed_prices(plant, start_ms, end_ms)
            self._covering = held
        return held

    def is_usual(self, time_ms: int) -> bool:
        """Whether a usual price stands in at that time."""
        return self.market is not None and bool(np.isnan(_known_at(self.market, np.array([time_ms]))[0]))

    def alarm(self, time_ms: int) -> str:
        """What is wrong with the prices at that time, if anything."""
        if self.market and time_ms // 60_000 != self._alarm_minute:
            self._alarm_minute = time_ms // 60_000
            self._alarm = " ".join(filter(None, (self._fault, self._missing(self.market, time_ms))))
        return self._alarm

    def _missing(self, market: Series, time_ms: int) -> str:
        published_ms, horizons_ms = publications_ms(self._plant, time_ms, time_ms)
        spans = market.spans()
        ends_ms = spans[spans[:, 0] <= time_ms, 1]
        due_ms = horizons_ms[published_ms <= time_ms][-1] - _EARLIER_MIDNIGHT_MS
        if len(ends_ms) and ends_ms[-1] >= max(due_ms, time_ms + 1):
            return ""
        lacks = "no price for now"
        if len(ends_ms):
            lacks = f"no price from {local_time(ends_ms[-1], self._plant.timezone):%Y-%m-%d %H:%M}"
        return f"{Path(self._plant.tariff.log or '').name} has {lacks}, so the usual prices stand in."
