"""Where a grid's header, stamps and values lie."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, filterfalse, pairwise, takewhile

from twin.errors import InputError
from twin.logs.cells import MISSING, RAISED_IF_BAD
from twin.logs.headings import CLOCK_HEADER, TIME_HEADER, Heading, header_lines, read_headings
from twin.logs.records import Quantity
from twin.logs.sources import HEAD_ROWS, MAX_COLUMNS, Grid
from twin.logs.stamps import CLOCK, HALF_DAY, HOURS, PACKED_TO_MINUTES, STAMP, is_numeric_stamp
from twin.logs.units import parse_unit, plain, split_header
from twin.logs.zones import ZONE, zone_named_in, zone_remarked_in

_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?( ?[a-z%][\w/]{0,5})?", re.IGNORECASE)
_TAG = re.compile(
    r"(tag|point|item|var|variable|signal|sensor|channel|parameter|series|measure|metric)_?(name|path|id)?"
    r"|name|_field|attribute|messstelle"
)
_VALUE = re.compile(
    r"(_|v|var|real|float|tag|num|numeric_?)?val(ue)?|(mess)?wert|valeur|valore?|waarde|reading"
)
_QUALITY = re.compile(
    rf"qualit|validity|(^|[_.])(qual|q?flags?|qc|cd)$|^(status|statuscode|(is)?(good|valid)|{RAISED_IF_BAD})$"
)
_ROW_QUALITY = re.compile(r"(opc|data)?_?(quality_?(detail|code|flag)?|validity)")
_ENDING = re.compile(r"^he$|(^|interval|period|hour|time|[\W_])end(ing|time|_|\b)")
_STARTING = re.compile(r"start|begin|^from")
_UNIT = re.compile(r"(eng\.?|engineering)?_?units?(_?name|ofmeasure)?|uom|einheit|unité")
_COUNTER = re.compile(
    r"#|record|rec|row|index|id|no\.?|nr\.?|seq|site_no|__index_level_0__|unnamed:0|(time_)?ms"
)
_CALENDAR = (
    "year|yr|yyyy|jahr",
    "month|mon?|mm|monat",
    "day|dd|tag",
    "(hours?|hr)_?(end(ing)?|beginning|[a-z]e[st]?t)?|he|hh|stunde",
    "minute|min|mi",
    "second|sec|ss",
)
_REMARK = re.compile(
    r"^column|comm[ae]nt|note|remark|bemerkung|annot|alarm|event|host|coupler|stopped|endof|complete|code"
)
_ABOUT_ZONE = re.compile(r"(?i)\W*(time[ _]?zone|zeitzone|(all )?time(stamp)?s (are|in)\b)")
_ABOUT_VALUES = re.compile(r"(?i)\W*(?:units?|einheit|multiplier|(?:scal\w+ )?factor|scale)\s*[:=]\s*(.+)")
_ZONE_HEADER = re.compile(r"zone|tz|offset")
_MEASURED = re.compile(r"-?\d{1,3}(?:[.,]\d+)?").fullmatch  # most cells, and never a time
_DECIMALS = re.compile(r"-?\d+[.,]\d{3,}").fullmatch
_SAMPLE_CELLS = 20_000


@dataclass(frozen=True, eq=False)
class Table:
    grid: Grid
    first_row: int
    headings: list[Heading]
    sample: list[list[str]]  # some data rows, all as wide as the headings
    stamps: list[list[int]]  # the columns that spell a time; several where each value has its own
    values: list[int]
    numeric: list[int]
    qualities: list[int]
    tag: int | None
    unit: int | None
    zone: str | None  # named in the header, the preamble or a column
    more: list["Table"] = field(default_factory=list)  # the same table in other files

    def stamp_columns(self, value: int) -> list[int]:
        return next((group for group in reversed(self.stamps) if group[0] < value), self.stamps[0])

    def quality_columns(self, value: int) -> list[int]:
        """Those right after a value, those named for it, and those that speak for the whole row."""
        if not self.qualities:
            return []
        if self.tag is not None or self.numeric == [value]:
            return [index for index in self.qualities if index != value]
        own = plain(split_header(self.headings[value].name)[0])
        names = {index: plain(self.headings[index].name) for index in self.qualities if index != value}
        beside = takewhile(lambda index: names.get(index, "status") != "status", count(value + 1))
        named = [
            i for i, name in names.items() if re.match(rf"{re.escape(own)}[\W_]*(q|stat|flag|valid)", name)
        ]
        shared = all(i > self.numeric[-1] or i < self.numeric[0] for i in names) if self.numeric else False
        return [*beside, *named, *(i for i, name in names.items() if shared and _ROW_QUALITY.fullmatch(name))]

    def is_plain(self) -> bool:
        """Whether it is a header, and under it a time and numbers for each row."""
        numbers = self.values == self.numeric and self.tag is None and all(self.sample[-1])
        return (
            numbers
            and 0 < self.first_row < 5 < len(self.sample)
            and not _times_repeat(self.sample, self.stamps[0])
        )

    def stamps_mark(self, value: int, quantity: Quantity) -> str | None:
        """The start or end of its interval, where the file says which each stamp marks."""
        parts = self.stamp_columns(value)
        names = [plain(self.headings[index].name) for index in parts]
        if any(map(_STARTING.search, names)) or re.search(r"\d [-\u2013] \d", self.sample[-1][parts[-1]]):
            return "start"
        # Markets number a day's hours from 1 to 24.
        hours = {row[parts[-1]].lstrip("0") for row in self.sample} if quantity == "price" else set()
        numbered = {"1", "24"} <= hours and "" not in hours
        return "end" if numbered or any(map(_ENDING.search, names)) else None


def find_table(grid: Grid) -> Table | None:
    """The table in a grid, if it has a column of times and another beside it."""
    width = max(map(len, grid.head), default=0)
    if width < 2:
        return None
    if width > MAX_COLUMNS:
        raise InputError(f"more than the limit of {MAX_COLUMNS:,} columns. Export fewer.")
    rows = [row + [""] * (width - len(row)) for row in grid.head]
    time_column, stamped = _stamped_rows(rows)
    stamped = [index for index in stamped if len(grid.head[index]) > 1]
    if not stamped or (grid.separator == " " and re.search("[;\t]|,\\d+,", " ".join(rows[stamped[-1]]))):
        return None
    later = stamped[len(stamped) // 2 :]  # clear of any preamble
    sample = [rows[index] for index in later[:: 1 + len(later) * width // _SAMPLE_CELLS]]
    numeric = [
        index
        for index in range(width)
        if index != time_column and any(_is_number(row[index]) for row in sample)
    ]
    first_row = _first_row(rows, stamped, time_column, numeric)
    header = header_lines(
        grid, rows, first_row, time_column, max((grid.head[index] for index in later), key=len)
    )
    width = max(map(len, [*(grid.head[index] for index in later), *header[-1:]]))
    sample = [rows[index][:width] for index in stamped if index >= first_row]
    sample = sample[:: 1 + len(sample) * width // _SAMPLE_CELLS]
    headings = read_headings(header, time_column, width, bool(grid.separator))
    return _with_roles(grid, first_row, headings, [row[: len(headings)] for row in sample], time_column)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not STAMP.fullmatch(cell)


def _stamped_rows(rows: list[list[str]]) -> tuple[int, list[int]]:
    """The first column that is full of dates, and the rows in which it holds one."""
    filled = [row for row in rows if any(row) and not row[0].startswith("#")]
    probe = filled[:: 1 + len(filled) // 40] + filled[-5:]
    # Most numbers are times only under a header that says so.
    kinds: list[tuple[Callable[[str], object], Callable[[str], object] | None]] = [
        (lambda cell: STAMP.fullmatch(cell) and not CLOCK.fullmatch(cell), None),
        (is_numeric_stamp, TIME_HEADER.search),
        (re.compile(r"(19|20)\d\d").fullmatch, re.compile(_CALENDAR[0]).fullmatch),
    ]
    cells = [(i, cell) for row in probe for i, cell in enumerate(row) if not _MEASURED(cell)]
    found = [Counter(i for i, cell in cells if test(cell)) for test, _ in kinds]
    dates_in_preamble = 4 * found[0].total() < found[1].total() + found[2].total()
    for kind in (1, 2, 0) if dates_in_preamble else (0, 1, 2):
        (is_stamp, header), counts = kinds[kind], found[kind]
        full = [index for index, hits in counts.items() if 2 * hits > max(counts.values())]
        # A column of one date, such as the start of the query, comes last.
        for column in sorted(full, key=lambda index: (_is_constant(probe, index, is_stamp), index)):
            stamped = [index for index, row in enumerate(rows) if is_stamp(row[column])]
            evident = header is None or PACKED_TO_MINUTES.fullmatch(rows[stamped[-1]][column])
            if evident or (header and any(header(plain(row[column])) for row in rows[: stamped[0]])):
                return column, stamped
    return 0, []


def _is_constant(rows: list[list[str]], column: int, is_stamp: Callable[[str], object]) -> bool:
    """Whether it never changes and no column of clock times goes with it."""
    stamped = [row for row in rows if is_stamp(row[column])]
    return len({row[column] for row in stamped}) == 1 and not any(map(CLOCK.fullmatch, stamped[-1]))


def _first_row(rows: list[list[str]], stamped: list[int], time_column: int, numeric: list[int]) -> int:
    """A preamble may hold dates too, but not with a number and, where the data have one, a time of day."""

    def timed(index: int) -> bool:
        return any(re.search(r"\d:\d\d", cell) for cell in rows[index][time_column : time_column + 2])

    middle = stamped[len(stamped) // 2]
    candidates = stamped[next((n for n, i in enumerate(stamped[:20]) if timed(i) >= timed(middle)), 0) :]
    with_number = (i for i in candidates if any(_is_number(rows[i][column]) for column in numeric))
    first = next(with_number, middle)
    for index in range(first, stamped[:4][-1]):  # unless a header follows at once
        row = rows[index]
        names = [row[column] for column in numeric if row[column] and not _is_number(row[column])]
        fresh = index not in stamped and set(row) not in map(set, rows[:first]) and not row[0].startswith("#")
        if fresh and names and TIME_HEADER.search(plain(row[time_column])):
            return next(later for later in stamped if later > index)
    for index in reversed(range(first)):
        if index in stamped:
            first = index
        elif any(rows[index][1:]):
            break
    return first


def _with_roles(
    grid: Grid, first_row: int, headings: list[Heading], sample: list[list[str]], time: int
) -> Table:
    cells = [[row[index] for row in sample if row[index]] for index in range(len(headings))]
    names = [plain(split_header(heading.name)[0] or heading.name) for heading in headings]
    stamps, of_time = _stamp_columns(names, cells, time)
    unit = _named(names, _UNIT)
    values = [index for index in range(len(names)) if index not in {*of_time, unit}]
    # Numbers under MEASURE or CHANNEL are tags only beside a value, or where times repeat.
    long = _named(names, _VALUE) is not None or _times_repeat(sample, stamps[0])
    tags = [i for i in values if long or not any(map(_is_number, cells[i]))]

    def may_hold_numbers(index: int) -> bool:
        name, heading = names[index], headings[index]
        row_numbers = not heading.labels and cells[index][:3] in (["0", "1", "2"], ["1", "2", "3"])
        label = _COUNTER.fullmatch(name) or (_TAG.fullmatch(name) and index in tags)
        if row_numbers or _QUALITY.search(name) or (label and not heading.unit):
            return False
        # A meter may be out for all of the rows that were looked at.
        silent = len(grid.head) >= HEAD_ROWS and all(re.match(MISSING, cell.lower()) for cell in cells[index])
        named = (
            heading.unit or _VALUE.fullmatch(name) or (silent and heading.labels and not _REMARK.search(name))
        )
        return bool(named or any(map(_is_number, cells[index])))

    numeric = list(filter(may_hold_numbers, values))
    value = _named(names, _VALUE)
    value = numeric[0] if value is None and len(numeric) == 1 else value
    tag = None
    if value is not None and len(stamps) == 1:
        texts = [i for i in values if i not in numeric and cells[i] and not _QUALITY.search(names[i])]
        tag = _tag_column(names, sample, stamps[0], texts)
        if tag is not None:
            values = numeric = [value]
    above = [" ".join(row).strip() for row in grid.head[:first_row]]
    if len(numeric) == 1:  # what the preamble says of units can only be about this column
        for line in filter(None, map(_ABOUT_VALUES.fullmatch, above)):
            own = headings[numeric[0]]
            headings[numeric[0]] = Heading(own.name, [*own.labels, line[0]], own.unit or parse_unit(line[1]))
    zone = _stated_zone(above, [headings[index] for index in stamps[0]], names, cells, time)
    zone = zone or zone_remarked_in([*(label for each in headings for label in each.labels), *above])
    qualities = [
        i
        for i, name in enumerate(names)
        if _QUALITY.search(name)
        or (i not in numeric and name.endswith("status"))
        or (i not in (*numeric, tag) and not {"good", "valid", "gut"}.isdisjoint(map(plain, cells[i])))
    ]
    return Table(grid, first_row, headings, sample, stamps, values, numeric, qualities, tag, unit, zone)


def _times_repeat(sample: list[list[str]], stamp: list[int]) -> bool:
    return len(sample) > 1.2 * len({tuple(row[index] for index in stamp) for row in sample})


def _named(names: list[str], pattern: re.Pattern[str] | str) -> int | None:
    return next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _parts(names: list[str], patterns: tuple[str, ...]) -> list[int]:
    """The column for each pattern, up to the first that has none."""
    found = [*(_named(names, pattern) for pattern in patterns), None]
    return [index for index in found[: found.index(None)] if index is not None]


def _stamp_columns(names: list[str], cells: list[list[str]], time: int) -> tuple[list[list[int]], set[int]]:
    """The groups of columns that each spell a time, and all columns that hold any part of one."""

    some = [list(filterfalse(_DECIMALS, column[:20])) for column in cells]

    def holding(pattern: re.Pattern[str]) -> list[int]:
        return [
            i for i, each in enumerate(some) if 2 * len(list(filter(pattern.fullmatch, each))) > len(each)
        ]

    clocks = holding(CLOCK)
    dates = sorted({time, *holding(STAMP)} - set(clocks))
    zones = [index for index in holding(ZONE) if _ZONE_HEADER.search(names[index])]
    stamp = [time]
    if re.fullmatch(_CALENDAR[0], names[time]):
        stamp = _parts(names, _CALENDAR[:3])
    if not any(re.search(r"[1-9]\d?:\d\d|:0?[1-9]", cell) for cell in cells[time]):  # dates alone
        digits = holding(re.compile(rf"\d{{1,4}}|{HOURS}|\d\d?[.h]\d\d(\.\d\d)?"))
        hours = [index for index in _parts(names, _CALENDAR[3:]) if index in digits]
        if {"min", "max"} <= set(names):  # then "min" is no minute
            hours = hours[:1]
        if hours and not clocks:
            clocks = hours
            stamp += hours
        else:
            clocks += [index for index in digits if re.search(CLOCK_HEADER, names[index])]
            stamp += sorted(clocks, key=lambda index: (index < time, abs(index - time)))[:1]
            stamp += [index for index in holding(HALF_DAY) if index == stamp[-1] + 1 and clocks]
    of_time = {*dates, *clocks, *zones, *stamp}
    strides = {later - earlier for earlier, later in pairwise([*dates, len(names)])}
    if len(dates) > 1 and not clocks and min(strides) > 1 and max(strides) - min(strides) < 2:
        return [[index] for index in dates], of_time
    if len(stamp) == 1:  # the day may come before a column of the day and its time
        same_day = [time, *(index for index in dates if cells[index][0][:8] == cells[time][0][:8])]
        stamp = [max(same_day, key=lambda index: len(set(cells[index])) >= 2 * len(set(cells[time])))]
    has_zone = any(re.search(r":\d\d.*[-+Z]", cell) for cell in cells[stamp[-1]][:20])
    return [stamp if has_zone else stamp + zones[:1]], of_time


def _tag_column(names: list[str], sample: list[list[str]], stamp: list[int], texts: list[int]) -> int | None:
    times = [tuple(row[index] for index in stamp) for row in sample] if texts else []
    for index in texts:  # whatever its header, a column holds tags if it tells apart the rows of one time
        if len({(time, row[index]) for time, row in zip(times, sample, strict=True)}) > 1.2 * len(set(times)):
            return index
    named = (
        index
        for index in texts
        if _named(names, _VALUE) is not None and re.search("tag|name|point|id$", names[index])
    )
    return next((index for index in texts if _TAG.fullmatch(names[index])), next(named, None))


def _stated_zone(
    above: list[str], stamp: list[Heading], names: list[str], cells: list[list[str]], time: int
) -> str | None:
    texts = [label for heading in stamp for label in heading.labels[::-1]]
    texts += [
        column[0]
        for name, column in zip(names, cells, strict=True)
        if column and _ZONE_HEADER.search(name) and "/" in column[0]
    ]
    texts += filter(_ABOUT_ZONE.match, above)
    texts += re.findall(r"\([A-Z/]+\)", " ".join(cells[time][:1]))
    return next(filter(None, map(zone_named_in, texts)), None)
