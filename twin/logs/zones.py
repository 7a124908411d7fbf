"""From clock time to UTC, through the changes to and from summer time."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from twin.clock import DAY_MS, HOUR_MS, local_time
from twin.errors import InputError
from twin.series import Floats, Times

# Abbreviations as North America, Europe and Oceania use them.
_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7},
    **{"MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "JST": 9, "AWST": 8},
    **{"ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
ZONE = re.compile(rf"(?:UTC|GMT)? ?[-+](?:[01]?\d)(?::?[0-5]\d)?|{'|'.join(_HOURS)}", re.IGNORECASE)
_MILLISECOND = timedelta(milliseconds=1)


def offset_ms(text: str) -> int:
    """The offset from UTC of any text that ZONE matches."""
    if numbers := re.search(r"([-+])(\d\d??):?(\d\d)?$", text):
        return int(numbers[1] + "1") * (60 * int(numbers[2]) + int(numbers[3] or 0)) * 60_000
    return round(_HOURS[text.upper()] * HOUR_MS)


def find_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        if ZONE.fullmatch(name):
            return timezone(offset_ms(name) * _MILLISECOND)
        raise InputError(
            f"{name!r} is not a time zone. Give --timezone a name such as Europe/Berlin, UTC or UTC+1."
        ) from None


def local_text(time_ms: int, zone: tzinfo) -> str:
    return local_time(time_ms, zone).isoformat(" ", "seconds")


def to_utc(clock_ms: Times, values: Floats, zone: tzinfo) -> tuple[Times, NDArray[np.bool_]]:
    """The UTC times of rows that run oldest first, and which of them the zone's clocks never showed."""
    days = clock_ms // DAY_MS
    starts = np.flatnonzero(np.diff(days, prepend=days[:1] - 1))
    each_day, which = np.unique(days[starts], return_inverse=True)
    lengths = np.diff(starts, append=len(days))
    del days
    at_start = _offsets_ms(each_day * DAY_MS, zone, fold=0)
    changes = at_start != _offsets_ms((each_day + 1) * DAY_MS - 1, zone, fold=1)
    times = clock_ms - np.repeat(at_start[which], lengths)
    impossible = np.zeros(len(times), bool)
    changing = np.flatnonzero(np.repeat(changes[which], lengths))
    for day in each_day[changes]:
        rows = changing[clock_ms[changing] // DAY_MS == day]
        quarters, quarter = np.unique(clock_ms[rows] // 900_000 * 900_000, return_inverse=True)
        before, after = (_offsets_ms(quarters, zone, fold)[quarter] for fold in (0, 1))
        twice, never = before > after, before < after
        before[twice] = np.where(
            _second_pass(clock_ms[rows[twice]], values[rows[twice]]), after[twice], before[twice]
        )
        times[rows] = clock_ms[rows] - before
        # A clock that jumps a little late does no harm; one that never jumps runs into the next hour.
        if never.any():
            last = rows[never][clock_ms[rows[never]].argmax()]
            impossible[rows[never]] = ((clock_ms[rows] > clock_ms[last]) & (times[rows] <= times[last])).any()
    return times, impossible


def _offsets_ms(clock_ms: Times, zone: tzinfo, fold: int) -> Times:
    moments = (moment.replace(fold=fold) for moment in clock_ms.astype("datetime64[ms]").tolist())
    return np.array([(zone.utcoffset(moment) or timedelta()) // _MILLISECOND for moment in moments], np.int64)


def _second_pass(clock_ms: Times, values: Floats) -> NDArray[np.bool_]:
    """Which rows of a repeated hour come after the clocks went back."""
    steps_back = np.flatnonzero(np.diff(clock_ms) < 0)
    if len(steps_back) == 1:
        return np.arange(len(clock_ms)) > steps_back[0]
    # The rows are hourly, or were sorted by their text: a stamp's later reading is the later time.
    _, first, stamp = np.unique(clock_ms, return_index=True, return_inverse=True)
    differs = ~np.isclose(values, values[first[stamp]], rtol=0, atol=0, equal_nan=True)
    all_alike = np.bincount(stamp, differs)[stamp] == 0
    return differs | (all_alike & (np.arange(len(clock_ms)) > first[stamp]))
