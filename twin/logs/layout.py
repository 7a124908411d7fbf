"""Where a grid's header, stamps and values lie."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from twin.errors import InputError
from twin.logs.sources import MAX_COLUMNS, Grid
from twin.logs.stamps import CLOCK, STAMP, is_numeric_stamp
from twin.logs.units import Unit, parse_unit, plain, split_header
from twin.logs.zones import ZONE

_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?( ?[a-z%][\w/]{0,5})?", re.IGNORECASE)
_TIME = re.compile(r"time|dat[eoau]|zeit|tijd|tid|fecha|hora|heure|epoch|unix|stamp|utc|^(ts?|dt|day)$")
_TAG = re.compile(
    r"(tag|point|item|var|variable|signal|sensor|channel|parameter|series|measure|metric)_?(name|path|id)?"
    r"|name|_field|attribute|messstelle"
)
_VALUE = re.compile(
    r"(_|v|var|real|float|tag|num|numeric_?)?val(ue)?|(mess)?wert|valeur|valore?|waarde|reading"
)
_QUALITY = re.compile(r"qualit|validity|(^|[_.])(qual|q?flags?|qc|cd)$|^(status|statuscode|good|isgood)$")
_UNIT = re.compile(r"(eng\.?|engineering)?_?units?(_?name|ofmeasure)?|uom|einheit|unité")
_COUNTER = re.compile(
    r"#|record|rec|row|index|id|no\.?|nr\.?|seq|site_no|__index_level_0__|unnamed:0|time_ms"
)
_CALENDAR = (
    "year|yyyy|jahr",
    "month|mm|monat",
    "day|dd|tag",
    "hour|hr|hh|stunde",
    "minute|min|mi",
    "second|sec|ss",
)
_SAMPLE_CELLS = 20_000


@dataclass(frozen=True)
class Heading:
    name: str
    labels: list[str]  # every cell above the column, the name among them
    unit: Unit | None


@dataclass(frozen=True, eq=False)
class Table:
    grid: Grid
    first_row: int
    headings: list[Heading]
    sample: list[list[str]]  # some data rows, all as wide as the headings
    stamps: list[list[int]]  # the columns that spell a time; several where each value has its own
    values: list[int]
    numeric: list[int]
    tag: int | None
    unit: int | None

    def stamp_columns(self, value: int) -> list[int]:
        return next((group for group in reversed(self.stamps) if group[0] < value), self.stamps[0])

    def quality_column(self, value: int) -> int | None:
        """The quality beside a value, or anywhere in a table of one value."""
        alone = self.tag is not None or self.numeric == [value]
        for index in range(len(self.headings)) if alone else range(value + 1, len(self.headings))[:1]:
            name = plain(self.headings[index].name)
            if index != value and _QUALITY.search(name) and (alone or name != "status"):
                return index
        return None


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
    if not stamped:
        return None
    later = stamped[len(stamped) // 2 :]  # clear of any preamble
    sample = [rows[index] for index in later[:: 1 + len(later) * width // _SAMPLE_CELLS]]
    numeric = [
        index
        for index in range(width)
        if index != time_column and any(_is_number(row[index]) for row in sample)
    ]
    first_row = _first_row(rows, stamped, numeric)
    width = max(len(grid.head[index]) for index in [*later, *_header_rows(rows, first_row)[-1:]])
    sample = [rows[index][:width] for index in stamped if index >= first_row]
    sample = sample[:: 1 + len(sample) * width // _SAMPLE_CELLS]
    headings = _headings(grid, rows, first_row, time_column, width)
    return _with_roles(grid, first_row, headings, [row[: len(headings)] for row in sample], time_column)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not STAMP.fullmatch(cell)


def _stamped_rows(rows: list[list[str]]) -> tuple[int, list[int]]:
    """The first column that is full of dates, and the rows in which it holds one."""
    filled = [row for row in rows if any(row) and not row[0].startswith("#")]
    probe = filled[:: 1 + len(filled) // 40] + filled[-5:]
    for is_stamp in (STAMP.fullmatch, is_numeric_stamp, re.compile(r"(19|20)\d\d").fullmatch):
        counts = Counter(index for row in probe for index, cell in enumerate(row) if is_stamp(cell))
        for column in sorted(index for index, count in counts.items() if 2 * count > max(counts.values())):
            stamped = [index for index, row in enumerate(rows) if is_stamp(row[column])]
            above = [plain(row[column]) for row in rows[: stamped[0]]]
            # A number is a time only under a header that says so.
            if STAMP.fullmatch(rows[stamped[0]][column]) or any(
                _TIME.search(label) if is_stamp is is_numeric_stamp else re.fullmatch(_CALENDAR[0], label)
                for label in above
            ):
                if 4 * counts[column] >= min(len(probe), 8) or len(filled) < 40:
                    return column, stamped
    return 0, []


def _first_row(rows: list[list[str]], stamped: list[int], numeric: list[int]) -> int:
    """A preamble may hold dates too, but not with a number beside them."""
    with_number = (index for index in stamped if any(_is_number(rows[index][column]) for column in numeric))
    first = next(with_number, stamped[len(stamped) // 2])
    for index in reversed(range(first)):
        if index in stamped:
            first = index
        elif any(rows[index][1:]):
            break
    return first


def _header_rows(rows: list[list[str]], first_row: int) -> list[int]:
    """The unbroken block of lines above the data, less titles and comments."""
    block: list[int] = []
    for index in reversed(range(max(first_row - 30, 0), first_row)):
        row = rows[index]
        remark = not any(row[1:]) or all(re.fullmatch(r"[-=_+: ]*", cell) for cell in row)
        if block and (remark or row[0].startswith("# ")):
            break
        if not remark:
            block.insert(0, index)
    return block


def _headings(
    grid: Grid, rows: list[list[str]], first_row: int, time_column: int, width: int
) -> list[Heading]:
    block = _header_rows(rows, first_row)
    if not block:
        return [Heading(f"column {index + 1}", [], None) for index in range(width)]

    def likeness_to_names(index: int) -> tuple[int, bool, int]:
        cells = rows[index][:width]
        names = {
            (cell, column == time_column)
            for column, cell in enumerate(cells)
            if cell and not (STAMP.fullmatch(cell) or re.fullmatch(r"\d+[sdn]", cell) or parse_unit(cell))
        }
        of_time = bool(_TIME.search(plain(cells[time_column]))) and plain(cells[time_column]) != "ts"
        return len(names) + (not cells[time_column] and bool(names)), of_time, index

    names_row = max(block, key=likeness_to_names)
    if grid.separator and grid.separator != " ":
        width = min(width, max(len(grid.head[index]) for index in block if index >= names_row))
    names = rows[names_row][:width]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    headings = []
    for column, name in enumerate(names):
        labels = [" ".join(rows[index][column].split()) for index in block if rows[index][column]]
        name = " ".join(labels if name in repeated or not name else name.split())
        units = [split_header(name)[1], *map(parse_unit, reversed(labels))]
        units += [split_header(rows[index][column])[1] for index in block if index > names_row]
        headings.append(Heading(name or f"column {column + 1}", labels, next(filter(None, units), None)))
    return headings


def _with_roles(
    grid: Grid, first_row: int, headings: list[Heading], sample: list[list[str]], time_column: int
) -> Table:
    columns = range(len(headings))
    cells = [[row[index] for row in sample if row[index]] for index in columns]
    names = [plain(split_header(heading.name)[0] or heading.name) for heading in headings]

    def holding(pattern: re.Pattern[str]) -> list[int]:
        return [
            i
            for i in columns
            if 2 * sum(bool(pattern.fullmatch(c)) for c in cells[i][:20]) > len(cells[i][:20])
        ]

    def named(pattern: re.Pattern[str] | str) -> int | None:
        return next((index for index in columns if re.fullmatch(pattern, names[index])), None)

    clocks = holding(CLOCK)
    dates = sorted({time_column, *holding(STAMP)} - set(clocks))
    zones = [index for index in holding(ZONE) if re.search("zone|tz|offset", names[index])]
    stamp = [time_column]
    if re.fullmatch(_CALENDAR[0], names[time_column]):
        parts = [*map(named, _CALENDAR), None]
        stamp = [part for part in parts[: parts.index(None)] if part is not None]
    elif not any(re.search(r"[1-9]\d?:\d\d|:[1-9]|:0[1-9]", cell) for cell in cells[time_column]):
        stamp += sorted(clocks, key=lambda index: (index < time_column, abs(index - time_column)))[:1]
    stamps = [stamp + zones[:1]]
    strides = {later - earlier for earlier, later in pairwise([*dates, len(headings)])}
    if len(dates) > 1 and not clocks and min(strides) > 1 and max(strides) - min(strides) < 2:
        stamps = [[index] for index in dates]

    unit = named(_UNIT)
    values = [index for index in columns if index not in {*dates, *clocks, *zones, *stamp, unit}]
    numeric = [
        index
        for index in values
        if not _QUALITY.search(names[index])
        and not _COUNTER.fullmatch(names[index])
        and not _TAG.fullmatch(names[index])
        and (headings[index].labels or not _counts_rows(cells[index]))
        and (any(map(_is_number, cells[index])) or headings[index].unit or _VALUE.fullmatch(names[index]))
    ]
    value = named(_VALUE) if named(_VALUE) is not None else numeric[0] if len(numeric) == 1 else None
    tag = None
    if value is not None and len(stamps) == 1:
        times = [tuple(row[index] for index in stamp) for row in sample]
        texts = [i for i in values if i not in numeric and cells[i] and not _QUALITY.search(names[i])]
        # Whatever its header, a column holds tags if it tells apart the rows of one time.
        telling = (
            index
            for index in texts
            if len({(time, row[index]) for time, row in zip(times, sample, strict=True)})
            > 1.2 * len(set(times))
        )
        tag = next(telling, named(_TAG))
        if tag is None and texts and _VALUE.fullmatch(names[value]) and len(numeric) == 1:
            tag = texts[0] if re.search("tag|name|point|id$", names[texts[0]]) else None
        if tag is not None:
            values = numeric = [value]
    return Table(grid, first_row, headings, sample, stamps, values, numeric, tag, unit)


def _counts_rows(cells: list[str]) -> bool:
    """Whether a column without a header is only the index that a data frame writes."""
    return cells[:3] in (["0", "1", "2"], ["1", "2", "3"])
