"""Times as logs spell them. polars parses them; this module tells it the format."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import polars as pl

from twin.clock import DAY_MS
from twin.errors import InputError
from twin.logs.zones import ZONE, offset_ms

# How each month begins in English and the other languages of western Europe.
_MONTHS = {
    **{"Jan": "jan|jän|ene|gen", "Feb": "feb|f[eé]v", "Mar": "mar|mär|mrz|mrt|maa", "Apr": "apr|avr|abr"},
    **{"May": "ma[yijg]|mei", "Jun": "jun|juin|giu", "Jul": "jul|juil|lug", "Aug": "aug|ao[uû]|ago"},
    **{"Sep": "sep|set", "Oct": "o[ckut]t", "Nov": "nov", "Dec": "d[eéi][cz]|des"},
}
_MONTH = rf"(?:{'|'.join(_MONTHS.values())})[a-z]{{0,7}}"
_CLOCK = (
    r"(?P<hour>\d\d?)(?P<colon>[:.h])(?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?P<fraction>\.\d{1,9})?)?"
    r"(?: ?(?P<half>[ap]m))?"
)
_DATES = (
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?",
    r"(?P<first>\d\d?)[-/.] ?(?P<middle>\d\d?)[-/.] ?(?P<last>\d{4}|\d\d)",
    rf"(?P<day_2>\d\d?)\.?[-/ ]?(?P<name>{_MONTH})\.?[-/ ,]{{0,2}}(?P<year_2>\d{{4}}|\d\d)",
    rf"(?P<name_2>{_MONTH})\.?[-/ ](?P<day_3>\d\d?)[-/ ,]{{1,2}}(?P<year_3>\d{{4}})",
    rf"(?P<year_4>\d{{4}})[-/ ](?P<name_3>{_MONTH})[-/ ](?P<day_4>\d\d?)",
    r"(?P<packed>(?:19|20)\d\d[01]\d[0-3]\d)(?=[T _/]\d)(?:[T _/](?P<packed_clock>\d{6}|\d{4})(?![:\d]))?",
)
_STAMP = (
    rf"(?:(?P<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{'|'.join(_DATES)})"
    rf"(?:(?:T|[,.]? +|[_:]| [-@] |-(?=\d\d:\d\d:)){_CLOCK})?(?: ?(?P<zone>{ZONE.pattern}))?"
)
_WHOLE_STAMP = re.compile(_STAMP, re.IGNORECASE)
_YEAR_LAST = r"[A-Z][a-z]{2} ([A-Z][a-z]{2}) +(\d\d?) (\d\d:\d\d:\d\d(?: [A-Z]{3,4})?) (\d{4})"  # C and Java
_CLOCK_FIRST = r"^(\d\d?:\d\d(?::\d\d)?(?: [AP]M)?),? +(\d+[-/.]\w+[-/.]\d+)$"
_WEEKDAY = r"[A-Za-z][a-z]\.?,? "  # in two letters
_ZONE_ID = r"\[[\w/+-]+\]"
_SEASON = r"(?: \([A-Z/]{3,9}\))?"
_UNTIL = (
    rf"{_SEASON} ?[-\u2013] ?((?:[\d./-]{{8,10}}[ T])?\d\d?:\d\d(?::\d\d)?){_SEASON}"  # an interval's end
)
_INTERVAL = re.compile(rf":\d\d{_UNTIL}$")
HOURS = r"(\d\d?)(?:\s?h|\s?[-\u2013]\s?\d\d?)?"  # an hour alone, or 06 - 07
# These two find stamps among other cells, so they also take what _tidied mends.
STAMP = re.compile(
    rf"(?:{_WEEKDAY})?{_STAMP}(?:[,:]\d+| ?[ap]\.m\.| [A-Z]{{2,5}}|{_ZONE_ID}|{_UNTIL}|[ T]{HOURS}(?: ?[ap]m|Z)?)?"
    rf"|{_YEAR_LAST}|{_CLOCK_FIRST}",
    re.IGNORECASE,
)
CLOCK = re.compile(
    r"(1899-12-3[01] )?\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?( ?(Z|[-+\u2013] ?[\d:]+))?", re.IGNORECASE
)
HALF_DAY = re.compile("[ap]m", re.IGNORECASE)

_CODES = {
    **{"year": "%Y", "month": "%m", "day": "%d", "name": "%B", "packed": "%Y%m%d"},
    **{"hour": "%H", "minute": "%M", "second": "%S", "fraction": "%.f", "half": "%p"},
}
_ORDERS = {"dmy": ("day", "month", "year"), "mdy": ("month", "day", "year"), "ymd": ("year", "month", "day")}
_MAX_SPELLINGS = 100
_SERIAL_DAYS = (25_569, 73_051)  # a spreadsheet's numbers for 1970 and 2100
_EPOCH_S = (3e8, 1.97e9)  # beyond 2032, ten digits would also read as year, month, day and hour
_PACKED_PATTERN = r"(?!19[0-6]\d{7}$)(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}"
PACKED_TO_MINUTES = re.compile(rf"(?=\d{{12}}){_PACKED_PATTERN}")  # no measurement looks like these


def is_numeric_stamp(cell: str) -> bool:
    if not re.fullmatch(r"\d{5,19}([.,]\d+)?(e\+?\d\d?)?|\d\.\d+e\+?\d\d?", cell):
        return False
    number = float(cell.replace(",", "."))
    return (
        _SERIAL_DAYS[0] < number < _SERIAL_DAYS[1]
        or bool(re.fullmatch(_PACKED_PATTERN, cell))
        or any(_EPOCH_S[0] < number / 1000**power < _EPOCH_S[1] for power in range(4))
    )


def spread(cells: pl.Series, count: int) -> pl.Series:
    """About `count` cells from all over a column."""
    return cells.gather_every(1 + len(cells) // count).drop_nulls()


def read_stamps(parts: Sequence[pl.Series], header: str, order: str | None) -> pl.DataFrame:
    """Each row's `ms` since 1970, null if it has no time, and whether it is `local` clock time or UTC."""
    kind = parts[0].dtype
    if len(parts) == 1 and isinstance(kind, pl.Datetime):
        return _stamps(parts[0].dt.epoch("ms"), local=kind.time_zone is None)
    cells = _joined(parts)
    example = [cell.strip() for cell in spread(cells, 20)]
    if 2 * sum(map(is_numeric_stamp, example)) > len(example):
        return _numeric_stamps(cells.str.strip_chars(), next(filter(is_numeric_stamp, example)))
    ends = {end[1] for end in map(_INTERVAL.search, spread(cells, 200).to_list()) if end}
    if len(ends) > 3 or any(len(end) > 8 for end in ends):  # too many or too long to be offsets from UTC
        cells = cells.str.replace(rf"(:\d\d){_UNTIL}$", "${1}")
    stated = re.search(r"(dd?\W?mm?\W?yy|tt\W?mm\W?jj)|(mm?\W?dd?\W?yy)", header.lower())
    return _spelled_stamps(cells, order or (stated and ("dmy" if stated[1] else "mdy")) or None)


def _stamps(ms: pl.Series, local: bool) -> pl.DataFrame:
    return pl.DataFrame({"ms": ms}).with_columns(local=pl.lit(local))


def _joined(parts: Sequence[pl.Series]) -> pl.Series:
    texts = [part.cast(pl.String) for part in parts]
    if len(texts) == 1:
        return texts[0]
    texts = [text.str.strip_chars() for text in texts]
    if _some(texts[0], r"^\d{4}$"):  # year, month and day, each in a column
        texts[:3] = [_glued(texts[:3], "-")]
    if len(texts) > 1 and _some(texts[1], rf"^{HOURS}$"):
        texts[1] = texts[1].str.replace(rf"^{HOURS}$", "${1}")
    fields = len(list(takewhile(lambda text: _some(text, r"^\d+$"), texts[1:])))
    if fields > 1:  # hour, minute and second likewise
        texts[1 : 1 + fields] = [_glued([text.str.zfill(2) for text in texts[1 : 1 + fields]], ":")]
    elif fields:  # the hour alone, or 2330
        clock = texts[1].str.zfill(4) if _some(texts[1], r"\d{3}") else texts[1].str.zfill(2) + "00"
        texts[1] = clock.str.replace(r"^(\d\d)(\d\d)$", "${1}:${2}")
    if len(texts) > 1 and _some(texts[1], r"^(1899-\S+ )?\d+[:.h]"):
        texts[0] = texts[0].fill_null(strategy="forward")  # reports give the date once a day
        # A workbook gives a date its midnight, and a time of day a date in 1899.
        texts[0] = texts[0].str.replace(r"[ T]00:00(:00(\.0+)?)?$", "")
        texts[1] = texts[1].str.replace(r"^1899-12-3[01] ", "").str.replace("^1900-01-01 00", "24")
    return _glued(texts, " ")


def _some(cells: pl.Series, pattern: str) -> bool:
    return spread(cells, 50).str.contains(pattern).any()


def _glued(texts: list[pl.Series], separator: str) -> pl.Series:
    return pl.select(pl.concat_str(map(pl.lit, texts), separator=separator)).to_series()


def _numeric_stamps(cells: pl.Series, example: str) -> pl.DataFrame:
    if re.fullmatch(_PACKED_PATTERN, example):
        spelled = cells.str.pad_end(14, "0").str.replace(r"^(\d{8})(\d\d)(\d\d)", "${1} ${2}:${3}:")
        return _spelled_stamps(spelled, None)
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    size = float(example.replace(",", "."))
    if size > _SERIAL_DAYS[1]:
        seconds = numbers / next(1000**power for power in range(4) if size / 1000**power < _EPOCH_S[1])
        return _stamps((seconds * 1000).round().cast(pl.Int64, strict=False), local=False)
    if np.median(np.diff(numbers.drop_nulls().head(1000).unique().sort().to_numpy(), prepend=size - 1)) > 1:
        raise InputError(
            f"times such as {example} are no dates. Export the log with a date and time in each row."
        )
    seconds = ((numbers - _SERIAL_DAYS[0]) * 86_400).round()
    return _stamps(seconds.cast(pl.Int64, strict=False) * 1000, local=True)


def _spelled_stamps(cells: pl.Series, order: str | None) -> pl.DataFrame:
    """Parse the column in the spelling of some of its cells, then what is left in theirs, and so on."""
    ms = np.zeros(len(cells), np.int64)
    local, read = np.ones(len(cells), bool), np.zeros(len(cells), bool)
    left, rows = cells, np.arange(len(cells), dtype=np.uint32)
    for tidy in (False, True):
        late = np.zeros(len(cells), bool)
        if tidy:
            late[rows] = left.str.contains(r"(^|[ T])24(:00|$)").fill_null(False).to_numpy()
            left = _tidied(left)
        tried: set[tuple[str, int | None]] = set()
        while True:
            matches = list(filter(None, map(_WHOLE_STAMP.fullmatch, spread(left, 200).to_list())))
            if order is None and any(match["first"] for match in matches):
                order = _date_order(left if tidy and not read.any() else cells)
            spellings = (_spelling(match, order) for match in matches)
            spelling = next((spelling for spelling in spellings if spelling not in tried), None)
            if spelling is None or len(tried) > _MAX_SPELLINGS:
                break
            tried.add(spelling)
            pattern, offset = spelling
            parse = pl.first().str.to_datetime(pattern, time_unit="ms", strict=False, cache=False)
            parsed = (
                left.to_frame().lazy().select(parse.dt.epoch("ms")).collect(engine="streaming").to_series()
            )
            # A two-digit year also reads as one in the first century.
            fits = (parsed > -100 * 365 * DAY_MS).fill_null(False)
            if len(left) == len(cells) and fits.all() and not tidy:
                return _stamps(parsed - (offset or 0), local=offset is None)
            found = rows[fits.to_numpy()]
            ms[found] = parsed.filter(fits).to_numpy() - (offset or 0)
            local[found], read[found] = offset is None, True
            left, rows = left.filter(~fits), rows[~fits.to_numpy()]
        ms[late] += DAY_MS
    for cell in spread(left, 200):
        if unknown := re.fullmatch(rf"(?i:{_STAMP}) (?P<unknown>[A-Z]{{2,5}})", cell):
            raise InputError(
                f"the zone {unknown['unknown']} in {cell!r} is unknown or has several meanings. "
                "Export the times with an offset such as +01:00, or without a zone and pass --timezone."
            )
    stamps = pl.DataFrame({"ms": ms, "local": local})
    return stamps.with_columns(ms=pl.when(pl.Series(read)).then("ms"))


def _tidied(cells: pl.Series) -> pl.Series:
    cells = (
        cells.str.normalize("NFKC")
        .str.strip_chars(" \t\"'\0")
        .str.replace(r"(:\d\d:\d\d)[,:](\d+)", "${1}.${2}")
        .str.replace_all(rf"^{_WEEKDAY}| Uhr$|{_ZONE_ID}$", "")
        .str.replace(r"(?i)([ap])\.m\.", "${1}m")
        .str.replace(rf"^([^:]{{8,}}[ T]){HOURS}( ?[aApP][mM]|Z)?$", "${1}${2}:00${3}")
        .str.replace(_CLOCK_FIRST, "${2} ${1}")
        .str.replace(r"([ T])24:00", "${1}00:00")
        .str.replace(_YEAR_LAST, "${2} ${1} ${4} ${3}")
    )
    for month, beginnings in _MONTHS.items() if cells.str.contains(rf"(?i){_MONTH}").any() else ():
        cells = cells.str.replace(rf"(?i)\b({beginnings})\pL*\.?", month)
    return cells


def _spelling(match: re.Match[str], order: str | None) -> tuple[str, int | None]:
    """The strptime format of a stamp, with its zone as plain text, and that zone's offset."""
    roles = dict(zip(("first", "middle", "last"), _ORDERS[order or "dmy"], strict=True))
    pattern, done = "", 0
    for group, text in sorted(match.groupdict().items(), key=lambda item: match.start(item[0])):
        role = roles.get(group, group.rstrip("_234"))
        if role == "packed_clock" and text:
            code = "%H%M%S"[: len(text)]
        elif text is None or role not in _CODES:
            continue
        elif role == "year" and len(text) == 2:
            code = "%y"
        else:
            code = "%I" if role == "hour" and match["half"] else _CODES[role]
        pattern += match.string[done : match.start(group)] + code
        done = match.end(group)
    return pattern + match.string[done:], offset_ms(match["zone"]) if match["zone"] else None


def _date_order(cells: pl.Series) -> str:
    """Day-first or month-first, where a number above 12 proves it."""
    above_12, any_day, mark = r"(1[3-9]|[23]\d)", r"\d\d?", r"[-/.] ?"
    day_first = cells.filter(cells.str.contains(rf"^\D*{above_12}{mark}{any_day}{mark}\d")).head(1)
    month_first = cells.filter(cells.str.contains(rf"^\D*{any_day}{mark}{above_12}{mark}\d")).head(1)
    if len(day_first) and len(month_first):
        raise InputError(
            f"{day_first[0]!r} is day-first but {month_first[0]!r} is month-first. Export them in one order."
        )
    fields = (
        spread(cells, 2000)
        .str.extract_groups(rf"^\D*(\d\d?){mark}(\d\d?){mark}(\d+)")
        .struct.unnest()
        .drop_nulls()
    )
    first, middle, last = fields.cast(pl.Int64, strict=False)
    if last.n_unique() > first.n_unique() and (last < 32).all() and not len(month_first):
        raise InputError(
            f"dates such as {'-'.join(fields.row(0))} may begin with the year. "
            "Pass --date-order ymd, dmy or mdy."
        )
    if len(day_first) or len(month_first) or (first == middle).all():
        return "mdy" if len(month_first) else "dmy"
    example = "/".join(fields.filter(first != middle).row(0))
    raise InputError(
        f"dates such as {example} read both day-first and month-first. "
        "Pass --date-order dmy or --date-order mdy."
    )
