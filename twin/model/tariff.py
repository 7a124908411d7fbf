"""What electricity costs, and when."""

import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from twin.clock import DAY_MS, MONDAY_MS, WEEK_MS, TimeOfDay, since_midnight_ms, to_local_ms, weekdays
from twin.logs import LogOptions
from twin.model.parts import Number, require
from twin.model.schema import Table
from twin.series import Floats, Series, Times

DayName = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAYS: tuple[DayName, ...] = get_args(DayName)
_DAY = rf"({'|'.join(DAYS)})(?:s|r|rs|day|sday|nesday|rsday|urday)?s?"
_DAY_MINUTES = 24 * 60
_LOG_OPTIONS = [option.name for option in fields(LogOptions)]

LocalTime = Annotated[str, BeforeValidator(str)]  # TOML reads a bare date as one


def _day_names(given: object) -> object:
    """`"weekdays"`, `"Mon-Fri"`, `"sat, sun"` or a list of such."""
    text = ",".join(map(str, given)) if isinstance(given, list) else str(given)
    days: list[DayName] = []
    for part in text.lower().split(","):
        part = re.sub("^weekends?$", "sat-sun", re.sub("^weekdays?$", "mon-fri", part.strip()))
        span = re.fullmatch(rf"{_DAY}(?: ?(?:-|to) ?{_DAY})?", part)
        if span is None:
            raise ValueError(f'{part!r} names no days. Write "weekdays", "mon-sat" or ["mon", "sat"].')
        first, last = DAYS.index(span[1]), DAYS.index(span[2] or span[1])
        days += (DAYS * 2)[first : first + (last - first) % 7 + 1]
    return days


class Band(Table):
    start: TimeOfDay = Field(alias="from")
    to: TimeOfDay
    price_per_kwh: Number
    days: Annotated[list[DayName], BeforeValidator(_day_names)] = list(DAYS)

    def minutes(self) -> Times:
        """The minutes of the week that it covers. A band may run past midnight."""
        start, end = (since_midnight_ms(edge) // 60_000 for edge in (self.start, self.to))
        span = np.arange(start, end if end > start else end + _DAY_MINUTES)
        days = np.array([DAYS.index(day) for day in set(self.days)], dtype=np.int64)
        return (days[:, None] * _DAY_MINUTES + span).ravel() % (7 * _DAY_MINUTES)


class Tariff(Table):
    base_price: Number | None = Field(None, alias="price_per_kwh")
    bands: list[Band] = Field([], max_length=1000)
    log: str | None = None
    # The options of that log
    column: str | None = None
    unit: str | None = None
    true_unit: str | None = None
    timezone: str | None = None
    start: LocalTime | None = Field(None, alias="from")
    end: LocalTime | None = Field(None, alias="to")
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    max_gap: str | None = None
    where: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] | None = None
    stamps: Literal["start", "end"] | None = None

    @property
    def price_per_kwh(self) -> float:
        """Outside all bands."""
        return self.base_price or 0.0

    @property
    def log_options(self) -> LogOptions:
        return LogOptions(**{key: getattr(self, key) for key in _LOG_OPTIONS})

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("column", *_LOG_OPTIONS):
            written = type(self).model_fields[key].alias or key
            require(self.log or not getattr(self, key), f"{written} describes a price log. Add log.")
        covered = np.zeros(7 * _DAY_MINUTES, dtype=bool)
        for band in self.bands:
            require(
                not covered[band.minutes()].any(),
                f"the band from {band.start} to {band.to} overlaps an earlier one. Shorten one of them.",
            )
            covered[band.minutes()] = True
        require(
            self.base_price is not None or self.log or not self.bands or covered.all(),
            "the bands do not cover the whole week. Add price_per_kwh for the other hours.",
        )
        return self

    def by_minute(self) -> Floats:
        """The price in each minute of the local week, from Monday 00:00."""
        prices = np.full(7 * _DAY_MINUTES, self.price_per_kwh)
        for band in self.bands:
            prices[band.minutes()] = band.price_per_kwh
        return prices

    def prices(self, offsets: Series) -> Iterator[Series]:
        """The price over the time that `offsets` covers, a year to a block."""
        prices = self.by_minute()
        changes_ms = np.flatnonzero(prices != np.roll(prices, 1)) * 60_000
        last = int(offsets.edges_ms[-1])
        for start in range(int(offsets.edges_ms[0]), last, 52 * WEEK_MS):
            end = min(start + 52 * WEEK_MS, last)
            mondays = np.arange(start // WEEK_MS - 1, end // WEEK_MS + 2) * WEEK_MS + MONDAY_MS
            # Trying every offset in use adds harmless edges, and needs no rule for repeated hours.
            shifts = np.unique(offsets.values).astype(np.int64)
            candidates = (mondays[:, None, None] + changes_ms[:, None] - shifts).ravel()
            edges = np.unique(np.clip(np.concatenate((candidates, offsets.edges_ms)), start, end))
            local = to_local_ms(edges[:-1], offsets)
            yield Series(edges, prices[weekdays(local) * _DAY_MINUTES + local % DAY_MS // 60_000])
