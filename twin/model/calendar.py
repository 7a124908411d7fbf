"""The days, months and public holidays that a tariff names."""

import re
from datetime import date
from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from twin.model.parts import require
from twin.series import Times

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
DAYS = tuple(name[:3] for name in _DAY_NAMES)
MONTHS = tuple(name[:3] for name in _MONTH_NAMES)
_EPOCH = date(1970, 1, 1)


def _named(text: str, names: tuple[str, ...], remedy: str) -> list[str]:
    """The short names in a list such as `"mon-wed, saturday"`. A range may pass the end of `names`."""
    found: list[str] = []
    for part in text.split(","):
        words = [word.removesuffix("s") for word in re.split(r" ?[-\u2013] ?| to ", part.strip())]
        ends = [
            place for word in words for place, name in enumerate(names) if word[2:] and name.startswith(word)
        ]
        require(len(ends) == len(words) <= 2, f"{part.strip()!r} names no {remedy}")
        found += (names * 2)[ends[0] : ends[0] + (ends[-1] - ends[0]) % len(names) + 1]
    return [name[:3] for name in found]


def _text(given: object) -> str:
    return (",".join(map(str, given)) if isinstance(given, list) else str(given)).lower()


def _days(given: object) -> list[str]:
    text = re.sub("weekends?", "sat-sun", re.sub("weekdays?", "mon-fri", _text(given)))
    return _named(text, _DAY_NAMES, 'days. Write "weekdays", "mon-sat" or ["mon", "sat"].')


def _months(given: object) -> list[str]:
    text = re.sub(r"\b(0?[1-9]|1[0-2])\b", lambda number: MONTHS[int(number[0]) - 1], _text(given))
    return list(
        dict.fromkeys(_named(text, _MONTH_NAMES, 'months. Write "nov-mar", ["jun", "jul"] or [6, 7].'))
    )


@lru_cache(maxsize=4096)
def _holidays_in(place: str, year: int) -> list[int]:
    import holidays  # only tariffs that name a country wait for it to load

    country, _, region = place.partition("-")
    try:
        return [(day - _EPOCH).days for day in holidays.country_holidays(country, region or None, year)]
    except NotImplementedError:
        regions = holidays.list_supported_countries().get(country)
        remedy = f"{country} has {', '.join(regions)}" if regions else 'Write a code such as "DK" or "DE-BY"'
        raise ValueError(f"the holidays of {place!r} are not known. {remedy}.") from None


def _holidays(given: object) -> list[str]:
    entries = [str(entry).strip().upper() for entry in (given if isinstance(given, list) else [given])]
    for entry in entries:
        if re.fullmatch(r"[A-Z]{2,3}(-\w+)?", entry):
            _holidays_in(entry, 2024)
        else:
            require(
                re.fullmatch(r"\d{4}-\d\d-\d\d", entry) and date.fromisoformat(entry),
                f'{entry!r} is no country and no date. Write "DK", "DE-BY" or ["DK", 2025-12-24].',
            )
    return entries


Days = Annotated[list[str], BeforeValidator(_days)]
Months = Annotated[list[str], BeforeValidator(_months)]
Holidays = Annotated[list[str], BeforeValidator(_holidays), Field(max_length=10_000)]


def is_holiday(holidays: list[str], days: Times) -> NDArray[np.bool_]:
    """Whether each day, counted from 1970, is one of `holidays`: dates, and the codes of countries."""
    if not holidays:
        return np.zeros(days.shape, dtype=bool)
    years = np.unique(days.astype("datetime64[D]").astype("datetime64[Y]")).astype(np.int64) + 1970
    listed: list[int] = []
    for entry in holidays:
        if entry[0].isdigit():
            listed.append((date.fromisoformat(entry) - _EPOCH).days)
        else:
            listed += (day for year in years.tolist() for day in _holidays_in(entry, year))
    return np.isin(days, listed)
