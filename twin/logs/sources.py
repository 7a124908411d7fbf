"""Files as grids of cells: delimited text, workbooks and Parquet, alone or several together."""

import codecs
import csv
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from charset_normalizer import from_bytes

from twin.errors import InputError

MAX_BYTES = 20_000_000_000
MAX_FILES = 20_000
MAX_WORKBOOK_BYTES = 200_000_000
MAX_COLUMNS = 5000
HEAD_ROWS = 1200  # the header must lie within these
_HEAD_BYTES = 1 << 20
_BLOCK_SIZE = 1 << 22
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "latin_1"]
_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX)|/$")
_WORKBOOK_PARTS = {"[Content_Types].xml", "content.xml"}


@dataclass(frozen=True)
class LogFile:
    name: str
    size: int
    stored: Callable[[], Any]  # gives a stream of its bytes

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.stored() as stream:
            yield gzip.GzipFile(fileobj=stream, mode="rb") if self.name.lower().endswith(".gz") else stream


@dataclass(frozen=True)
class Grid:
    """One way to see a file as rows of cells."""

    head: list[list[str]]
    # Given the first row, the columns wanted and those that seem plain numbers, frames named by column number.
    blocks: Callable[[int, list[int], list[int]], Iterator[pl.DataFrame]]
    sheet: str = ""
    separator: str = ""
    file: LogFile | None = None


def log_files(path: Path) -> list[LogFile]:
    """A file, or the files of a folder or zip archive in the order of their names."""
    if path.is_dir():
        inner = sorted(
            each
            for each in path.rglob("*")
            if each.is_file() and not _HIDDEN.search(each.relative_to(path).as_posix())
        )
        files = [file for each in inner for file in log_files(each)]
    elif zipfile.is_zipfile(path) and not _WORKBOOK_PARTS & set(
        (archive := zipfile.ZipFile(path)).namelist()
    ):
        names = sorted(name for name in archive.namelist() if not _HIDDEN.search(name))
        files = [
            LogFile(name, archive.getinfo(name).file_size, partial(archive.open, name)) for name in names
        ]
    else:
        files = [LogFile(path.name, path.stat().st_size, partial(open, path, "rb"))]
    if len(files) > MAX_FILES or sum(file.size for file in files) > MAX_BYTES:
        raise InputError(f"more than the limit of {MAX_FILES:,} files or 20 GB. Export a shorter period.")
    return files


def open_grids(file: LogFile, rows: int) -> Iterator[Grid]:
    """Each sheet of a workbook, or a text under each separator that it might use, with its first `rows`."""
    with file.open() as stream:
        head = stream.read(size := _HEAD_BYTES * rows // HEAD_ROWS)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            if len(head := head + stream.read(MAX_WORKBOOK_BYTES)) > MAX_WORKBOOK_BYTES:
                raise InputError("larger than the limit of 200 MB for a workbook. Export it as CSV.")
            yield from _sheets(head)
        elif head.startswith(b"PAR1"):
            yield _parquet(
                stream.name if isinstance(stream, io.BufferedReader) else head + stream.read(MAX_BYTES)
            )
        elif head.strip():
            yield from _texts(file, head, len(head) == size, rows)


def _sheets(content: bytes) -> Iterator[Grid]:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        for name in book.sheet_names:
            cells = book.load_sheet(name, header_row=None, dtypes="string").to_polars().lazy()
            yield Grid(_text_rows(cells), partial(_frame_blocks, cells, 0), sheet=name)
    except fastexcel.FastExcelError as error:
        raise InputError(f"not a readable workbook ({str(error).splitlines()[0]}). Save it again.") from None


def _parquet(source: str | bytes) -> Grid:
    cells = pl.scan_parquet(Path(source).resolve() if isinstance(source, str) else source, glob=False)
    names = [name for name, kind in cells.collect_schema().items() if not kind.is_nested()]
    cells = cells.select(pl.selectors.by_name(names))
    return Grid([names, *_text_rows(cells)], partial(_frame_blocks, cells, 1))


def _text_rows(cells: pl.LazyFrame) -> list[list[str]]:
    head = cells.head(HEAD_ROWS).select(pl.all().cast(pl.String, strict=False).fill_null("")).collect()
    return [[cell.strip() for cell in row] for row in head.rows()]


def _frame_blocks(
    cells: pl.LazyFrame, name_rows: int, first: int, columns: list[int], _: list[int]
) -> Iterator[pl.DataFrame]:
    width = len(cells.collect_schema())
    wanted = [
        (pl.nth(index) if index < width else pl.lit(None, pl.String)).alias(str(index)) for index in columns
    ]
    yield cells.slice(first - name_rows).select(wanted).collect()


def _texts(file: LogFile, head: bytes, cut: bool, count: int) -> Iterator[Grid]:
    if cut:  # end on a whole character, in UTF-16 too
        line_end = max(head.rfind(b"\n"), head.rfind(b"\r"), 0)
        head = head[: line_end + line_end % 2]
    texts = from_bytes(head, cp_isolation=_ENCODINGS, threshold=1)
    text = next((each for each in texts if each.encoding == "utf_8" and b"\0" not in head[:99]), texts.best())
    if text is None:
        return
    content = str(text).lstrip("\ufeff")
    # polars reads UTF-8 with its usual line ends as it is.
    encoding = None if text.encoding == "utf_8" and not re.search("\r[^\n]", content) else text.encoding
    for separator in filter(content.__contains__, "\t;,| "):
        reader = csv.reader(io.StringIO(content, newline=None), delimiter=separator, skipinitialspace=True)
        rows, line_numbers = [], [0]
        try:
            for row in islice(reader, count):
                rows.append([cell.strip() for cell in row])
                line_numbers.append(reader.line_num)
        except csv.Error:  # a quote that never closes under this separator
            continue
        yield Grid(rows, partial(_text_blocks, file, encoding, separator, line_numbers), separator=separator)


def _text_blocks(
    file: LogFile,
    encoding: str | None,
    separator: str,
    line_numbers: list[int],
    first: int,
    columns: list[int],
    floats: list[int],
) -> Iterator[pl.DataFrame]:
    """Only a block of the text is in memory at a time, so that unused columns cost none."""
    # polars takes the width of a block from its first line.
    mark = separator.encode()
    names = mark.join(b"%d" % index for index in range(max(columns) + 1)) + b"\n"
    with file.open() as stream:
        stream = io.TextIOWrapper(stream, encoding, "replace") if encoding else stream

        def utf8(text: Any) -> bytes:
            return text.encode() if encoding else bytes(text)

        for _ in range(line_numbers[first]):
            stream.readline()
        for _ in range(MAX_BYTES // _BLOCK_SIZE):
            if not (block := utf8(stream.read(_BLOCK_SIZE)).removeprefix(codecs.BOM_UTF8)):
                return
            block = b"".join([names, block, utf8(stream.readline(_BLOCK_SIZE))])
            if separator == " ":
                block = re.sub(rb"(?m)^ +|(?<= ) +", b"", block)
            quoted = b'"' in block and re.search(rb'(?m)(^|[%b]) *"' % mark, block) is not None
            if quoted:
                block = block.replace(mark + b' "', mark + b'"')
                if block.count(b'"') % 2:  # the block ends inside a cell of several lines
                    for line in map(utf8, islice(stream, HEAD_ROWS)):
                        block += line
                        if line.count(b'"') % 2:
                            break
            parse = partial(
                pl.read_csv,
                block,
                separator=separator,
                columns=columns,
                infer_schema=False,
                encoding="utf8-lossy",
                quote_char='"' if quoted else None,
                truncate_ragged_lines=True,
            )
            try:
                cells = parse(schema_overrides=dict.fromkeys(map(str, floats), pl.Float64))
            except pl.exceptions.ComputeError:  # words among the numbers
                cells = parse()
            yield cells
    raise InputError("more than the limit of 20 GB. Export a shorter period.")
