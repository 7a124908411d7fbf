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
# In a header, these name clocks that may change. So does a pair such as CET/CEST.
_CHANGING = {
    **{"WET": "Europe/Lisbon", "CET": "CET", "EET": "EET", "EPT": "America/New_York"},
    **{"CPT": "America/Chicago", "MPT": "America/Denver", "PPT": "America/Los_Angeles"},
    **{
        "ET": "America/New_York",
        "CT": "America/Chicago",
        "MT": "America/Denver",
        "PT": "America/Los_Angeles",
    },
}
_SUMMER = {
    **{"WEST": "Europe/Lisbon", "BST": "Europe/London", "CEST": "CET", "MESZ": "CET", "EEST": "EET"},
    **{
        "ADT": "America/Halifax",
        "EDT": "America/New_York",
        "CDT": "America/Chicago",
        "MDT": "America/Denver",
    },
    **{"PDT": "America/Los_Angeles", "AEDT": "Australia/Sydney", "NZDT": "Pacific/Auckland"},
}
_ZONE_NAME = re.compile(
    r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific|US|Etc)/[\w/+-]+"
    r"|(?:(?i:UTC|GMT) ?|(?<=[(\[]))[-+][01]?\d(?::?[0-5]\d)?"
)
_SPELLED_OUT = re.compile(r"(Central|Eastern|Western|Mountain|Pacific)( European)?( Prevailing)? Time")
# These cannot be a place, an instrument or a word, so they count wherever they stand.
_UNMISTAKABLE = re.compile(
    r"(?<![A-Za-z])((UTC|GMT)( ?[-+\u2212][\d:]+)?|[CE]ES?T|MES?Z|A[ECW][SD]T|NZ[SD]T|[ECMP]ST/[ECMP]DT|P[SD]T|EDT"
    r"|(America|Australia|Europe)/[A-Z]\w+)(?![A-Za-z])"
)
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


def zone_named_in(text: str) -> str | None:
    """The zone in a time's header, or in a line about it. An unknown abbreviation is returned as it is."""
    if name := _ZONE_NAME.search(text.replace("\u2212", "-")):
        return name[0]
    text = _SPELLED_OUT.sub(lambda it: f"({''.join(word[0] for word in it[0].split())})", text)
    spelled = re.findall(r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+", text)
    words = [word.upper() for word in spelled]
    summer = [_SUMMER[word] for word in words if word in _SUMMER]
    if summer and len(_HOURS.keys() & words) > 1:
        return summer[0]
    if "UTC" in words or "GMT" in words:
        return "UTC"
    # Elsewhere in a header, WEST or EST may be a place.
    for word in [*re.findall(r"[(\[] ?(\w+) ?[)\]]", text.upper()), *words[1:][-1:]]:
        if word in _CHANGING or word in _HOURS:
            return _CHANGING.get(word) or str(timezone(offset_ms(word) * _MILLISECOND))
    unknown = re.search(r"(?:[(\[]|(?i:time|zone)\W+)(?!LS?T\b|START)([A-Z]{1,3}T|MSK)\b", text)
    unknown = unknown or re.search(r"\b(?!Local)(\w+ (?:Standard|Daylight|Summer) Time)", text)
    return unknown[1] if unknown else None


def zone_remarked_in(texts: list[str]) -> str | None:
    """The zone in any other header or a title. One beside a time or an offset, as of the export, is not the log's."""
    texts = [text for text in texts if not re.search(r"(?i)(?<![-+\d])\d+:\d\d|offset", text)]
    named = next(filter(None, map(_UNMISTAKABLE.search, texts)), None)
    return named and zone_named_in(f"({named[0]})")


def standard_time(zone: tzinfo, clock_ms: int) -> str:
    return str(timezone(int(_offsets_ms(np.array([clock_ms]), zone, fold=0)[0]) * _MILLISECOND))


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
