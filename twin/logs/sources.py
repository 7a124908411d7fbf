"""Files as grids of cells: delimited text, workbooks and Parquet."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl
from charset_normalizer import from_bytes

from twin.errors import InputError

MAX_FILE_BYTES = 20_000_000_000
MAX_WORKBOOK_BYTES = 200_000_000
MAX_COLUMNS = 5000
HEAD_ROWS = 1200  # the header must lie within these
_HEAD_BYTES = 1 << 20
_BLOCK_CHARACTERS = 1 << 22
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "latin_1"]


@dataclass(frozen=True)
class Grid:
    """One way to see a file as rows of cells."""

    head: list[list[str]]
    # Given the first row and the columns wanted, frames whose columns are named by their number.
    blocks: Callable[[int, list[int]], Iterator[pl.DataFrame]]
    sheet: str = ""
    separator: str = ""


def open_grids(path: Path) -> Iterator[Grid]:
    """Each sheet of a workbook, or a text under each separator that it might use."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    workbook = head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0"))
    limit = MAX_WORKBOOK_BYTES if workbook else MAX_FILE_BYTES
    if path.stat().st_size > limit:
        raise InputError(f"larger than the limit of {limit // 1_000_000:,} MB. Export a shorter period.")
    if not head.strip():
        raise InputError("the file is empty.")
    if workbook:
        yield from _sheets(path)
    elif head.startswith(b"PAR1"):
        yield _parquet(path)
    else:
        yield from _texts(path, head)


def _sheets(path: Path) -> Iterator[Grid]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path.read_bytes())
        for name in book.sheet_names:
            cells = book.load_sheet(name, header_row=None, dtypes="string").to_polars().lazy()
            yield Grid(_text_rows(cells), partial(_frame_blocks, cells, 0), sheet=name)
    except fastexcel.FastExcelError as error:
        raise InputError(f"not a readable workbook ({str(error).splitlines()[0]}). Save it again.") from None


def _parquet(path: Path) -> Grid:
    cells = pl.scan_parquet(path.resolve(), glob=False)
    names = [name for name, kind in cells.collect_schema().items() if not kind.is_nested()]
    cells = cells.select(pl.selectors.by_name(names))
    return Grid([names, *_text_rows(cells)], partial(_frame_blocks, cells, 1))


def _text_rows(cells: pl.LazyFrame) -> list[list[str]]:
    head = cells.head(HEAD_ROWS).select(pl.all().cast(pl.String, strict=False).fill_null("")).collect()
    return [[cell.strip() for cell in row] for row in head.rows()]


def _frame_blocks(
    cells: pl.LazyFrame, name_rows: int, first: int, columns: list[int]
) -> Iterator[pl.DataFrame]:
    width = len(cells.collect_schema())
    wanted = [
        (pl.nth(index) if index < width else pl.lit(None, pl.String)).alias(str(index)) for index in columns
    ]
    yield cells.slice(first - name_rows).select(wanted).collect()


def _texts(path: Path, head: bytes) -> Iterator[Grid]:
    if len(head) == _HEAD_BYTES:  # end on a whole character, in UTF-16 too
        line_end = max(head.rfind(b"\n"), head.rfind(b"\r"), 0)
        head = head[: line_end + line_end % 2]
    text = from_bytes(head, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None:
        raise InputError("not a CSV, TSV, xlsx or Parquet file.")
    lines = io.StringIO(str(text).lstrip("\ufeff"), newline=None).readlines()
    for separator in "\t;,| ":
        if not any(separator in line for line in lines):
            continue
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows, line_numbers = [], [0]
        try:
            for row in islice(reader, HEAD_ROWS):
                rows.append([cell.strip() for cell in row])
                line_numbers.append(reader.line_num)
        except csv.Error:  # a quote that never closes under this separator
            continue
        blocks = partial(_text_blocks, path, text.encoding, separator, line_numbers)
        yield Grid(rows, blocks, separator=separator)


def _text_blocks(
    path: Path, encoding: str, separator: str, line_numbers: list[int], first: int, columns: list[int]
) -> Iterator[pl.DataFrame]:
    """Only a block of the text is in memory at a time, so that unused columns cost none."""
    # polars takes the width of a block from its first line.
    names = separator.join(map(str, range(max(columns) + 1))) + "\n"
    with path.open(encoding=encoding, errors="replace") as file:
        for _ in range(line_numbers[first]):
            file.readline()
        while block := file.read(_BLOCK_CHARACTERS) + file.readline(_BLOCK_CHARACTERS):
            block = block.lstrip("\ufeff")
            if separator == " ":
                block = re.sub(r"(?m)^ +|(?<= ) +", "", block)
            quoted = '"' in block and re.search(rf'(?m)(^|[{separator}]) *"', block) is not None
            if quoted:
                block = block.replace(f'{separator} "', f'{separator}"')
                if block.count('"') % 2:  # the block ends inside a cell of several lines
                    block += _rest_of_cell(file)
            yield pl.read_csv(
                (names + block).encode(),
                separator=separator,
                columns=columns,
                infer_schema=False,
                quote_char='"' if quoted else None,
                truncate_ragged_lines=True,
            )


def _rest_of_cell(file: io.TextIOBase) -> str:
    rest = ""
    for line in islice(file, HEAD_ROWS):
        rest += line
        if line.count('"') % 2:
            break
    return rest
