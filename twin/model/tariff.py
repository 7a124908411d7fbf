"""What electricity costs, and when."""

import filecmp
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from twin.clock import DAY_MS, MONDAY_MS, WEEK_MS, TimeOfDay, since_midnight_ms, to_local_ms, weekdays
from twin.logs import LogOptions
from twin.model.calendar import DAYS, MONTHS, Days, Holidays, Months, is_holiday
from twin.model.parts import NotNegative, Number, require
from twin.model.schema import Table
from twin.series import Floats, Series, Times

_DAY_MINUTES = 24 * 60
_LOG_OPTIONS = [option.name for option in fields(LogOptions)]


def _currency(given: object) -> str:
    require(
        isinstance(given, str) and re.fullmatch("[A-Za-z]{3}", given),
        f'{given!r} is no currency code. Write its three letters, as in "EUR" or "GBP".',
    )
    return str(given).upper()


Currency = Annotated[str, BeforeValidator(_currency)]
LocalTime = Annotated[str, BeforeValidator(lambda given: str(given))]  # TOML reads a bare date as one


class Band(Table):
    start: TimeOfDay = Field(alias="from")
    to: TimeOfDay
    price_per_kwh: Number
    days: Days = list(DAYS)
    months: Months = list(MONTHS)

    @model_validator(mode="before")
    @classmethod
    def _whole_days(cls, given: object) -> object:
        if (
            isinstance(given, dict)
            and given.keys() & {"days", "months"}
            and not given.keys() & {"from", "to"}
        ):
            return {"from": "00:00", "to": "24:00"} | given
        return given

    def minutes(self) -> Times:
        """The minutes of the week that it covers. A band may run past midnight."""
        start, end = (since_midnight_ms(edge) // 60_000 for edge in (self.start, self.to))
        span = np.arange(start, end if end > start else end + _DAY_MINUTES)
        days = np.array([DAYS.index(day) for day in set(self.days)], dtype=np.int64)
        return (days[:, None] * _DAY_MINUTES + span).ravel() % (7 * _DAY_MINUTES)


class DemandCharge(Table):
    """On each calendar month's highest mean power over a window."""

    price_per_kw: NotNegative
    window_s: Number = 900.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(
            self.window_s >= 60 and 3600 % self.window_s == 0,
            "window_s must be at least a minute and divide an hour, as 900, 1800 and 3600 do.",
        )
        return self


class Tariff(Table):
    currency: Currency | None = None
    base_price: Number | None = Field(None, alias="price_per_kwh")
    bands: list[Band] = Field([], max_length=1000)
    holidays: Holidays = []
    demand_charge: DemandCharge | None = None
    log: str | None = None
    published_at: TimeOfDay = "13:00"  # when the next day's prices become known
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

    @property
    def seasonal(self) -> bool:
        return any(len(band.months) < len(MONTHS) for band in self.bands)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("column", *_LOG_OPTIONS):
            written = type(self).model_fields[key].alias or key
            require(self.log or not getattr(self, key), f"{written} describes a price log. Add log.")
        require(
            self.log or "published_at" not in self.model_fields_set,
            "published_at describes a price log. Add log.",
        )
        require(
            not self.holidays or self.log or any(len(set(band.days)) < 7 for band in self.bands),
            "holidays are priced as Sundays, and no band names its days. Add days, or remove holidays.",
        )
        for month in MONTHS if self.seasonal else MONTHS[:1]:
            covered, when = np.zeros(7 * _DAY_MINUTES, dtype=bool), f" in {month.title()}" * self.seasonal
            for band in (band for band in self.bands if month in band.months):
                require(
                    not covered[minutes := band.minutes()].any(),
                    f"the band from {band.start} to {band.to} overlaps an earlier one{when}. Shorten one of them.",
                )
                covered[minutes] = True
            require(
                self.base_price is not None or self.log or not self.bands or covered.all(),
                f"the bands do not cover the whole week{when}. Add price_per_kwh for the other hours.",
            )
        return self

    def differences(self, earlier: "Tariff") -> list[str]:
        """The parts in which it charges otherwise. A log that was downloaded again, or moved, is the same."""
        same_log = self.log == earlier.log
        if self.log and earlier.log and not same_log:
            ours, theirs = Path(self.log), Path(earlier.log)
            both = ours.is_file() and theirs.is_file()
            same_log = filecmp.cmp(ours, theirs, shallow=False) if both else ours.name == theirs.name
        chosen = ("column", "where", "unit", "true_unit")
        same = {
            "prices or bands": np.array_equal(self.weeks(), earlier.weeks()),
            "price log": same_log and all(getattr(self, key) == getattr(earlier, key) for key in chosen),
            "holidays": self.holidays == earlier.holidays,
            "demand charge": self.demand_charge == earlier.demand_charge,
        }
        return [part for part, alike in same.items() if not alike]

    def weeks(self) -> Floats:
        """The price in each minute of the local week from Monday 00:00: a row for each month, or one for all."""
        months = MONTHS if self.seasonal else MONTHS[:1]
        prices = np.full((len(months), 7 * _DAY_MINUTES), self.price_per_kwh)
        for band in self.bands:
            in_season = np.isin(months, band.months)
            prices[np.ix_(in_season, band.minutes())] = band.price_per_kwh
        return prices

    def by_minute(self) -> Floats:
        """The mean week of the year, without holidays."""
        return self.weeks().mean(axis=0)

    def price_at(self, local_ms: Times) -> Floats:
        """What `price_per_kwh` and the bands charge at each local time. A log's price comes on top."""
        weeks = self.weeks()
        months = local_ms.astype("datetime64[ms]").astype("datetime64[M]").astype(np.int64) % len(weeks)
        return weeks[months, self.minute_of_week(local_ms)]

    def minute_of_week(self, local_ms: Times) -> Times:
        """Counted from Monday 00:00. A holiday is a Sunday."""
        days = np.where(is_holiday(self.holidays, local_ms // DAY_MS), 6, weekdays(local_ms))
        return days * _DAY_MINUTES + local_ms % DAY_MS // 60_000

    def prices(self, offsets: Series) -> Iterator[Series]:
        """`price_at` over the time that `offsets` covers, a year to a block."""
        weeks = self.weeks()
        changes = (weeks != np.roll(weeks, 1, axis=1)).any(axis=0).reshape(7, -1)
        if self.seasonal or self.holidays:
            changes |= changes[6]
            changes[:, 0] = True
        changes_ms = np.flatnonzero(changes) * 60_000
        last = int(offsets.edges_ms[-1])
        for start in range(int(offsets.edges_ms[0]), last, 52 * WEEK_MS):
            end = min(start + 52 * WEEK_MS, last)
            mondays = np.arange(start // WEEK_MS - 1, end // WEEK_MS + 2) * WEEK_MS + MONDAY_MS
            # Trying every offset in use adds harmless edges, and needs no rule for repeated hours.
            shifts = np.unique(offsets.values).astype(np.int64)
            candidates = (mondays[:, None, None] + changes_ms[:, None] - shifts).ravel()
            edges = np.unique(np.clip(np.concatenate((candidates, offsets.edges_ms)), start, end))
            yield Series(edges, self.price_at(to_local_ms(edges[:-1], offsets)))
