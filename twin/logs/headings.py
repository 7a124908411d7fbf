"""The lines above a table's data, as a name and a unit for each column."""

import re
from collections import Counter
from dataclasses import dataclass

from twin.logs.sources import Grid
from twin.logs.stamps import CLOCK, HALF_DAY, STAMP
from twin.logs.units import Unit, parse_unit, plain, split_header

TIME_HEADER = re.compile(r"time|dat[eoau]|zeit|tijd|tid|fecha|hora|heure|epoch|unix|stamp|utc|^(ts?|dt|day)$")
CLOCK_HEADER = r"^(time|hh:?mm|uhrzeit|zeit|tijd|tid|klo|klokke|heure|h?ora)$"


@dataclass(frozen=True)
class Heading:
    name: str
    labels: list[str]  # every cell above the column, the name among them
    unit: Unit | None


def header_lines(
    grid: Grid, rows: list[list[str]], first_row: int, time_column: int, data: list[str]
) -> list[list[str]]:
    """The unbroken block of lines above the data, less titles and comments, with each cell over its column."""
    block: list[list[str]] = []
    for index in reversed(range(max(first_row - 30, 0), first_row)):
        row = rows[index]
        remark = not any(row[1:]) or all(re.fullmatch(r"[-=_+: ]*", cell) for cell in row)
        if block and (remark or row[0].startswith("# ")):
            break
        if not remark:
            block.insert(0, grid.head[index])
    if grid.separator == " ":
        return [words for line in block if (words := _words_over_columns(line, data, time_column))]
    if block and any(map(STAMP.fullmatch, block[-1])) and block[-1][0] in [line[0] for line in block[:-1]]:
        return []  # keys and values that run up to the data
    return [_over_row_names(line, data, time_column) for line in block]


def _over_row_names(line: list[str], data: list[str], time_column: int) -> list[str]:
    """R gives its column of row numbers no header."""
    numbered = time_column == 1 and data[0].isdigit() and data[-1] and len(line) < len(data)
    of_time = [bool(TIME_HEADER.search(plain(name))) for name in line[:2]]
    return ["", *line] if numbered and of_time == [True, False] else line


def _words_over_columns(line: list[str], data: list[str], time_column: int) -> list[str]:
    """Spaces also part a date from its time under one name, and a name from its unit."""
    data, clock = list(filter(None, data)), time_column + 1
    words = _over_row_names([word for word in line if word not in ("", "#")], data, time_column)
    if clock < min(len(words), len(data)) and CLOCK.fullmatch(data[clock]):
        named = re.search(f"{TIME_HEADER.pattern}|{CLOCK_HEADER}|^h(our|r|h)", plain(words[clock]))
        words[clock:clock] = [] if named else [""]
        if len(words) < len(data) and HALF_DAY.fullmatch(data[clock + 1]):
            words.insert(clock + 1, "")
    if len(words) > len(data):
        for index in reversed(range(1, len(words))):
            if parse_unit(words[index]):
                words[index - 1] += f" {words.pop(index)}"
    return words if len(words) == len(data) else []


def read_headings(header: list[list[str]], time_column: int, width: int, delimited: bool) -> list[Heading]:
    if not header:
        return [Heading(f"column {index + 1}", [], None) for index in range(width)]
    rows, block = [line + [""] * width for line in header], range(len(header))

    def likeness_to_names(index: int) -> tuple[int, bool, int]:
        cells = rows[index][:width]
        names = {
            (cell, column == time_column)
            for column, cell in enumerate(cells)
            if cell and not (STAMP.fullmatch(cell) or re.fullmatch(r"\d+[sdn]", cell) or parse_unit(cell))
        }
        of_time = bool(TIME_HEADER.search(plain(cells[time_column]))) and plain(cells[time_column]) != "ts"
        return len(names) + (not cells[time_column] and bool(names)), of_time, index

    names_row = max(block, key=likeness_to_names)
    if delimited:
        width = min(width, max(map(len, header[names_row:])))
    names = rows[names_row][:width]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    headings = []
    for column, name in enumerate(names):
        labels = [" ".join(rows[index][column].split()) for index in block if rows[index][column]]
        name = " ".join(labels if name in repeated or not name else name.split())
        units = [split_header(name)[1], *(parse_unit(label) for label in labels[::-1] if label != name)]
        units += [split_header(rows[index][column])[1] for index in block if index > names_row]
        headings.append(
            Heading(name[:300] or f"column {column + 1}", labels, next(filter(None, units), None))
        )
    return headings
