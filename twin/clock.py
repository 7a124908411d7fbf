"""Local time. The twin itself counts whole milliseconds since 1970, UTC."""

import re
from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from twin.errors import InputError
from twin.series import Series, Times

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
WEEK_MS = 7 * DAY_MS
MONDAY_MS = 4 * DAY_MS  # 1970 began on a Thursday
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _checked_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. Use a name such as Europe/London or UTC.") from None
    return name


def _checked_time_of_day(given: object) -> str:
    text = given.isoformat() if isinstance(given, time) else str(given)
    match = re.fullmatch(r"(\d\d?):([0-5]\d)(:00)?", text)
    if not match or int(match[1]) * 60 + int(match[2]) > 24 * 60:
        raise ValueError(f'{given!r} is not a time of day. Write it as "07:30".')
    return f"{int(match[1]):02}:{match[2]}"


Zone = Annotated[str, AfterValidator(_checked_zone)]
TimeOfDay = Annotated[str, BeforeValidator(_checked_time_of_day)]


def since_midnight_ms(time_of_day: str) -> int:
    return (int(time_of_day[:2]) * 60 + int(time_of_day[3:])) * 60_000


def _rules(zone: str | tzinfo) -> tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else zone


def instant_ms(when: str | date, zone: str | tzinfo) -> int:
    """An ISO date or time, read in `zone` unless it carries an offset."""
    try:
        moment = datetime.fromisoformat(str(when).strip())
    except ValueError:
        raise InputError(f"{when!r} is not a date. Write it as 2024-08-01 or 2024-08-01T06:00.") from None
    if not 1900 <= moment.year <= 3000:
        raise InputError(f"{when} lies outside the years 1900 to 3000.")
    return round((moment if moment.tzinfo else moment.replace(tzinfo=_rules(zone))).timestamp() * 1000)


def local_time(time_ms: int, zone: str | tzinfo) -> datetime:
    # On Windows, fromtimestamp refuses the years before 1970, where long rainfall records begin.
    return (_EPOCH + timedelta(milliseconds=int(time_ms))).astimezone(_rules(zone))


def utc_offset_ms(time_ms: int, zone: str) -> int:
    offset = local_time(time_ms, zone).utcoffset()
    return round(offset.total_seconds() * 1000) if offset else 0


def utc_offsets(zone: str, start_ms: int, end_ms: int) -> Series:
    """The zone's offset in ms, with an edge wherever the clocks change."""

    def offset_ms(second: int) -> float:
        return float(utc_offset_ms(1000 * second, zone))

    week_s = WEEK_MS // 1000
    edges, values = [start_ms], [offset_ms(start_ms // 1000)]
    for first in range(start_ms // 1000, end_ms // 1000 + 1, week_s):
        if (later := offset_ms(first + week_s)) != values[-1]:
            week = range(first, first + week_s + 1)
            edges.append(1000 * week[bisect_left(week, True, key=lambda second: offset_ms(second) == later)])
            values.append(later)
    return Series(np.array([*edges, max(end_ms, edges[-1] + 1)]), np.array(values))


def to_local_ms(times_ms: Times, offsets: Series) -> Times:
    return times_ms + offsets.at(times_ms).astype(np.int64)


def week_ms(local_ms: Any) -> Any:
    """The time since Monday began, for one local time or an array of them."""
    return (local_ms + (WEEK_MS - MONDAY_MS)) % WEEK_MS  # generated PLC code can add, but not subtract


def unwrapped_ms(shown_week_ms: int, near_ms: int, zone: str, back_ms: int = 0) -> int:
    """The instant at which a weekly clock shows that time: the first from `back_ms` before `near_ms`."""
    ahead_ms = shown_week_ms - week_ms(near_ms + utc_offset_ms(near_ms, zone))
    return int(near_ms + (ahead_ms + back_ms) % WEEK_MS - back_ms)


def weekdays(local_ms: Times) -> Times:
    """Monday is 0."""
    return week_ms(local_ms) // DAY_MS


def is_weekend(local_ms: Any) -> Any:
    """For one local time or an array of them. It calls nothing, so that compiled code can inline it."""
    return (local_ms - MONDAY_MS) % WEEK_MS >= 5 * DAY_MS
