"""The columns and tags that a file offers, and the one that a user means."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

import polars as pl

from twin.errors import InputError
from twin.logs.cells import plainly_pointed
from twin.logs.layout import Table, find_table
from twin.logs.records import Column, LogOptions
from twin.logs.sources import HEAD_ROWS, LogFile, open_grids
from twin.logs.units import Unit, parse_unit, plain, split_header, unhonoured

MAX_ROWS = 100_000_000
MAX_TAGS = 100_000
_GLANCE_ROWS = 30
_SITE = re.compile(r"(station|site|(price|map)?_?area|region|location|plant|place)_?(id|name|no|code)?")
_SPILLED = r"^\s*\d+(\.\d+)?\s*$"
_LIKE_A_FLOW = re.compile(r"flow|discharge|demand|^(q|fi?t)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Channel:
    """A column of a wide table, or the rows of one tag in a historian's."""

    name: str
    table: Table
    column: int
    unit: Unit | None
    tags: tuple[str, ...] = ()  # as the file spells it


def find_tables(files: list[LogFile]) -> list[Table]:
    """A table for each sheet that has one. Files with the same columns make one table."""
    tables: list[Table] = []
    found = [table for file in files for table in _tables_of(file, named=len(files) > 1)]
    for table in sorted(found, key=lambda each: -len(each.headings)):
        like = (each for each in tables if each.grid.file is not table.grid.file and _continues(each, table))
        if first := next(like, None):
            first.more.append(table)
        else:
            tables.append(table)
    if not tables:
        raise InputError(
            f"it is empty, or has no rows with a date and a value in its first {HEAD_ROWS:,} lines. A log is a "
            "CSV, TSV, xlsx or Parquet table with a time such as 2024-08-01 06:00 in each row."
        )
    return sorted(tables, key=found.index)


def _tables_of(file: LogFile, named: bool) -> list[Table]:
    """A text has one, under the separator that fits best. A glance is enough for plain numbers under a header."""
    for rows in (_GLANCE_ROWS, HEAD_ROWS):
        tables: list[Table] = []
        for grid in open_grids(file, rows):
            if grid.separator == " " and tables:
                break
            if table := find_table(replace(grid, sheet=grid.sheet or file.name * named, file=file)):
                tables.append(table)
            if not grid.separator:
                rows = HEAD_ROWS
        if tables and tables[0].grid.separator:
            counts = {each: sum(len(row) > 1 for row in each.grid.head[each.first_row :]) for each in tables}
            tables = [table for table in tables if 2 * counts[table] > max(counts.values())]
            tables = [max(tables, key=lambda table: (bool(table.headings[1].labels), bool(table.numeric)))]
        if rows == HEAD_ROWS or (tables and tables[0].is_plain()):
            break
    return tables


def _places(table: Table) -> dict[object, int]:
    keys = [(plain(heading.name), heading.unit) for heading in table.headings]
    return {(key, keys[:index].count(key)): index for index, key in enumerate(keys)}


def _continues(table: Table, later: Table) -> bool:
    same_clock = (table.zone, len(table.stamps[0])) == (later.zone, len(later.stamps[0]))
    return same_clock and _places(later).keys() <= _places(table).keys()


def load(table: Table, columns: set[int], options: LogOptions) -> pl.DataFrame:
    """Some columns of the rows that --where keeps, from all of a table's files, each named by its number."""
    filters = {_column_called(table, header): value for header, value in options.filters().items()}
    texts = set(table.values) - set(table.numeric) if table.tag is None else set()
    sites = {index for index in texts if _SITE.fullmatch(plain(table.headings[index].name))}
    columns, blocks, rows, seen = columns | filters.keys() | sites, [], 0, set()
    labels = [str(index) for index in (table.tag, table.unit) if index in columns]
    floats = set(table.numeric) - filters.keys() if options.decimal != "comma" else set()
    for part in (table, *table.more):
        own = _places(part) if table.more else {}
        places = (
            {own[key]: i for key, i in _places(table).items() if key in own}
            if own
            else {i: i for i in columns}
        )
        places = {place: index for place, index in places.items() if index in columns}
        for block in _blocks(part, set(places), {place for place in places if places[place] in floats}):
            if table.more:
                block.columns = [str(places[int(name)]) for name in block.columns]
            for index, value in filters.items():
                cells = block.get_column(str(index), default=pl.Series([None] * len(block))).cast(pl.String)
                spellings = cells.unique().drop_nulls().to_list()
                seen.update(spellings[:20])
                block = block.filter(cells.is_in([each for each in spellings if plain(each) == plain(value)]))
            if (rows := rows + len(block)) > MAX_ROWS:
                raise InputError(f"more than the limit of {MAX_ROWS:,} rows. Export a shorter period.")
            if labels:
                block = block.with_columns(pl.col(labels).cast(pl.String).cast(pl.Categorical))
            blocks.append(block)
    if filters and not rows:
        raise InputError(f"no row meets --where. Its columns hold {', '.join(map(repr, sorted(seen)[:20]))}.")
    frame = pl.concat(blocks, how="diagonal_relaxed") if len(blocks) > 1 else blocks[0]
    for index in sites:
        header, counts = table.headings[index].name, frame[str(index)].drop_nulls().value_counts().rows()
        if len(names := sorted(str(name) for name, count in counts if count > 1 and name != header)) > 1:
            raise InputError(
                f"its rows are of several places: {', '.join(names[:20])}. "
                f"Choose one, as with --where '{header}={names[0]}'."
            )
    return frame


def _column_called(table: Table, header: str) -> int:
    columns = [Channel(heading.name, table, index, None) for index, heading in enumerate(table.headings)]
    for match in _matching(columns, header):
        return match.column
    raise InputError(f"--where names {header!r}, which is no column. The log has {_listed(columns)}.")


def _blocks(table: Table, columns: set[int], numeric: set[int]) -> Iterator[pl.DataFrame]:
    beyond = len(table.headings)
    spaced = table.numeric if table.grid.separator == " " else []
    floats = [i for i in numeric if not spaced and plainly_pointed([row[i] for row in table.sample[:60]])]
    checked = {*spaced[:1], *spaced[-1:], beyond}
    for block in table.grid.blocks(table.first_row, sorted(columns | checked), floats):
        if len(spaced) > 1:
            _refuse_shifted(block.head(-1), str(table.stamps[0][0]), str(spaced[0]), str(spaced[-1]))
        extra = block[str(beyond)]
        if extra.null_count() < len(extra) and len(extra := extra.filter(extra.str.contains(_SPILLED))):
            cells = block.filter(pl.col(str(beyond)) == extra[0]).row(0)
            raise InputError(
                f"the row with {', '.join(map(repr, filter(None, cells)))} has more cells than the header. "
                "If its numbers hold commas, export it with quotes or semicolons."
            )
        for index in checked - columns:
            block.drop_in_place(str(index))
        yield block


def _refuse_shifted(block: pl.DataFrame, time: str, first: str, last: str) -> None:
    """Between spaces, an empty cell lets the later ones slip into its place."""
    short = pl.col(time).str.contains(r"^\d") & (pl.col(first) != "") & (pl.col(last).fill_null("") == "")
    for stamp in block.filter(short)[time].head(1):
        raise InputError(
            f"a row of {stamp} lacks a cell, and spaces do not show which. Export it with commas or tabs."
        )


def columns_of(table: Table, value: int) -> set[int]:
    wanted = {value, *table.stamp_columns(value), *table.quality_columns(value), table.tag, table.unit}
    return {index for index in wanted if index is not None}


def offered(tables: list[Table], options: LogOptions) -> tuple[list[Channel], dict[Table, pl.DataFrame]]:
    """Every channel, and the rows that had to be loaded to learn the tags."""
    channels, loaded = [], {}
    for table in tables:
        if table.tag is None:
            channels += [
                Channel(table.headings[i].name, table, i, table.headings[i].unit) for i in table.values
            ]
        else:
            loaded[table] = load(table, columns_of(table, table.values[0]), options)
            channels += _tags(table, loaded[table])
    counts = Counter(channel.name for channel in channels)
    for index, channel in enumerate(channels):
        if counts[channel.name] > 1:
            sheet = channel.table.grid.sheet
            name = f"{sheet}!{channel.name}" if len(tables) > 1 else f"{channel.name} #{channel.column + 1}"
            channels[index] = replace(channel, name=name)
    return channels, loaded


def _tags(table: Table, rows: pl.DataFrame) -> list[Channel]:
    value = table.values[0]
    dated = pl.col(str(table.stamps[0][0])).cast(pl.String).str.contains(r"\d")
    unit = pl.lit(None, pl.String) if table.unit is None else pl.col(str(table.unit)).drop_nulls().first()
    tags = (
        rows.lazy().group_by(tag=str(table.tag)).agg(unit=unit, dated=dated.any()).filter("dated").collect()
    )
    if len(tags) > MAX_TAGS:
        raise InputError(f"more than the limit of {MAX_TAGS:,} tags. Export fewer.")
    channels: dict[str, Channel] = {}
    for tag, unit_text, _ in sorted(tags.drop_nulls("tag").rows()):
        stated = parse_unit(unit_text or "") or table.headings[value].unit or split_header(tag)[1]
        channel = channels.get(plain(tag), Channel(tag.strip(), table, value, stated))
        channels[plain(tag)] = replace(channel, tags=(*channel.tags, tag))
    return list(channels.values())


def choose(channels: list[Channel], wanted: Column, given: Unit | None) -> Channel:
    if wanted.header is None:
        numeric = [channel for channel in channels if channel.column in channel.table.numeric]
        matches = [
            channel
            for channel in numeric or channels
            if channel.unit is None or channel.unit.quantity == wanted.quantity
        ]
        if not given and any(channel.unit for channel in matches):
            matches = [each for each in matches if each.unit or _LIKE_A_FLOW.search(each.name)]
        if given and given.currency:
            matches = [each for each in matches if not unhonoured(each.name, given)] or matches
        matches = matches or (numeric if given and len(numeric) == 1 else [])  # its header may be wrong
        if not matches:
            raise InputError(f"no column holds a {wanted.quantity}. The log has {_listed(channels)}.")
    else:
        matches = _matching(channels, wanted.header)
        if not matches:
            names = {plain(channel.name): channel.name for channel in channels[:2000]}
            close = get_close_matches(plain(wanted.header), names, n=1)
            remedy = (
                f"Did you mean {names[close[0]]!r}?"
                if close
                else f"Give --column one of {_listed(channels)}."
            )
            raise InputError(f"no column or tag is called {wanted.header!r}. {remedy}")
    if len(matches) > 1:
        raise InputError(
            f"several columns could be the {wanted.quantity}: {_listed(matches)}. Choose one with --column."
        )
    return matches[0]


def _matching(channels: list[Channel], header: str) -> list[Channel]:
    """The channels that match most strictly."""

    def labels(channel: Channel) -> list[str]:
        above = channel.table.headings[channel.column].labels
        return [*above, " ".join(above), f"{channel.table.grid.sheet}!{channel.name}"]

    def letters(text: str) -> str:
        return re.sub(r"[\W_]+", "", plain(text))

    for fits in (
        lambda channel: channel.name == header,
        lambda channel: plain(channel.name) == plain(header),
        lambda channel: plain(split_header(channel.name)[0]) == plain(header),
        lambda channel: plain(header) in map(plain, labels(channel)),
        lambda channel: (
            letters(header) in (letters(channel.name), letters(split_header(channel.name)[0]) or None)
        ),
        lambda channel: plain(re.split(r"[\\/]", split_header(channel.name)[0])[-1]) == plain(header),
        lambda channel: plain(header) == f"column{channel.column + 1}",
    ):
        if matches := list(filter(fits, channels)):
            return matches
    return []


def _listed(channels: list[Channel]) -> str:
    more = f" and {len(channels) - 20:,} more" if len(channels) > 20 else ""
    return (", ".join(repr(channel.name[:80]) for channel in channels[:20]) or "no values") + more
