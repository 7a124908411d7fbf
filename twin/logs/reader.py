"""From a file to series: choose the columns, read their rows, and account for each one."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from twin.clock import instant_ms
from twin.durations import seconds
from twin.errors import InputError
from twin.logs.channels import Channel, choose, columns_of, find_tables, load, offered
from twin.logs.hold import (
    flows_of_total,
    held,
    intervals_ms,
    logged_on_change,
    longest_hold_ms,
    refuse_doubtful_gaps,
    usual_spacing_ms,
)
from twin.logs.plausible import error_codes
from twin.logs.records import Column, ColumnNotes, Log, LogOptions
from twin.logs.rows import ALL_TIME_MS, TOLERATED, Rows, Stamps, dated_rows, without_repeats
from twin.logs.sources import LogFile, log_files
from twin.logs.stamps import read_stamps
from twin.logs.units import Unit, parse_unit
from twin.logs.zones import find_zone, local_text
from twin.series import Floats, Series, Times


def log_units(path: str | os.PathLike[str], options: LogOptions | None = None) -> dict[str, Unit | None]:
    """The headers or tags that a log offers, each with the unit that the file gives it."""
    with _faults_of(path):
        channels, _ = offered(find_tables(log_files(Path(path))), options or LogOptions())
    return {channel.name: channel.unit for channel in channels}


def read_log(
    path: str | os.PathLike[str], columns: Mapping[str, Column], options: LogOptions, zone: str
) -> Log:
    """Read `columns` under the caller's names. `zone` serves where neither options nor file give one."""
    local = find_zone(options.timezone or zone)
    with _faults_of("--from"):
        start = instant_ms(options.start, local) if options.start else ALL_TIME_MS[0]
    with _faults_of("--to"):
        end = instant_ms(options.end, local) if options.end else ALL_TIME_MS[1]
    if start >= end:
        raise InputError("--from must come before --to.")
    max_gap_s = None if options.max_gap is None else seconds(options.max_gap)
    log = Log(Path(path).name, {}, {}, {})
    with _faults_of(path):
        files = log_files(Path(path))
        read = _read_rows(files, columns, options, local)
        tables = {column.channel.table for column in read.values()}
        used = {part.grid.file for table in tables for part in (table, *table.more)}
        unread = [file.name for file in files if file not in used]
        last_ms = max((int(column.rows.times[-1]) for column in read.values()), default=0)
        for name, column in read.items():
            with _faults_of(f"column {column.channel.name!r}"):
                log.series[name], log.samples[name], notes = _account(
                    column, (start, end), max_gap_s, last_ms
                )
            log.notes[name] = replace(notes, unread_files=len(unread), unread_examples=tuple(unread[:5]))
    return log


@contextmanager
def _faults_of(where: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except OSError as error:
        raise InputError(f"{where}: {error.strerror or error}.") from None
    except (EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"{where}: it cannot be unpacked ({error}). Unpack it, or export it again."
        ) from None
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{where}: the table is damaged, as by a quote that never closes or a file cut short "
            f"({str(error).splitlines()[0][:200]}). Export it again."
        ) from None


class _Read(NamedTuple):
    rows: Rows
    channel: Channel
    zone: tzinfo
    zone_from: str
    stamps: str
    raw: bool


def _read_rows(
    files: list[LogFile], columns: Mapping[str, Column], options: LogOptions, zone: tzinfo
) -> dict[str, _Read]:
    channels, frames = offered(find_tables(files), options)
    given = options.true_unit or options.unit
    unit = (parse_unit(given) or Unit(None, 1, given)) if given else None
    exact = {channel.name: channel for channel in channels}
    chosen = {
        name: exact.get(each.header or "") or choose(channels, each, unit) for name, each in columns.items()
    }
    for table in {channel.table for channel in chosen.values()} - set(frames):
        wanted = [columns_of(table, channel.column) for channel in chosen.values() if channel.table is table]
        frames[table] = load(table, set().union(*wanted), options)
    parsed: dict[object, tuple[pl.DataFrame, Stamps]] = {}
    read = {}
    for name, channel in chosen.items():
        table, frame = channel.table, frames[channel.table]
        parts = table.stamp_columns(channel.column)
        if (key := (table, parts[0])) not in parsed:
            header = " ".join(table.headings[parts[0]].labels)
            times = read_stamps([frame[str(part)] for part in parts], header, options.date_order)
            parsed[key] = times, Stamps.of(times)
        times, stamps = parsed[key]
        if channel.tags:
            own = frame[str(table.tag)].is_in(channel.tags)
            frame, stamps = frame.filter(own), Stamps.of(times.filter(own))
        source = "option" if options.timezone else "file" if table.zone else "plant"
        source = source if stamps.local.any() else "stamps"
        clock = find_zone(table.zone) if table.zone and source == "file" else zone
        marked = table.stamps_mark(channel.column, columns[name].quantity)
        if (marked, options.stamps) == ("start", "end"):
            raise InputError("the file gives the start of each interval. Leave out --stamps.")
        ends = options.stamps or marked or "start"
        with _faults_of(f"column {channel.name!r}"):
            rows = dated_rows(frame, stamps, channel, columns[name], options, clock)
        of_intervals = rows.unit.quantity in ("flow", "price") and rows.unit.volume != "total"
        read[name] = _Read(rows, channel, clock, source, ends if of_intervals else "start", columns[name].raw)
    return read


def _account(
    column: _Read, period: tuple[int, int], max_gap_s: float | None, last_ms: int
) -> tuple[Series, tuple[Times, Floats], ColumnNotes]:
    def within(times: Times) -> slice:
        return slice(None) if period == ALL_TIME_MS else slice(*times.searchsorted(period))

    zone, (rows, duplicates, conflicts) = column.zone, without_repeats(column.rows)
    if column.stamps == "end":
        usual_ms = usual_spacing_ms(rows.times)
        lengths = intervals_ms(-rows.times[::-1], usual_ms, longest_hold_ms(usual_ms, max_gap_s))
        rows = replace(rows, times=rows.times - lengths[::-1])
    # Markets do reach prices such as 999.
    codes = error_codes(rows.values, lowest=9999 if rows.unit.quantity == "price" else 0)
    rows.values[codes], coded = np.nan, len(codes[within(rows.times[codes])])
    duplicates, conflicts = duplicates[within(duplicates)], conflicts[within(conflicts)]
    asked, quantity = rows.only(within(rows.times)), rows.unit.quantity
    voided = 0 if quantity == "state" else len(set(conflicts.tolist()))
    if voided > TOLERATED * len(asked.times):
        raise InputError(
            f"rows of the same time differ, at {local_text(conflicts[0], zone)} and {voided - 1:,} other "
            "times. Remove the wrong rows, or if they are of several places, choose one with --where."
        )
    negative = int(np.count_nonzero(asked.values < 0)) if quantity == "flow" else 0
    series, times, values, usual_ms, wrong = _hold(rows, column, max_gap_s, last_ms)
    spans = (series if period == ALL_TIME_MS else series.between(*period)).spans()
    if not len(spans):
        first, last = (local_text(time, zone) for time in times[[0, -1]])
        raise InputError(f"no data between --from and --to. The log runs from {first} to {last}.")
    times, values = times[within(times)], values[within(times)]
    duration_ms, unreadable = int(np.diff(spans).sum()), int(np.count_nonzero(asked.unreadable))
    notes = ColumnNotes(
        column=column.channel.name,
        unit=rows.unit.text,
        timezone=str(zone),
        rows=len(asked.times) + len(duplicates) + len(conflicts),
        valid=len(times),
        missing=len(asked.times) - len(times) - unreadable - voided - coded,
        negative=negative,
        duplicates=len(duplicates),
        conflicts=len(conflicts) + voided,
        unreadable=unreadable,
        unreadable_examples=[text[:60] for text in rows.unreadable_examples] if unreadable else [],
        skipped_lines=len(rows.skipped),
        skipped_examples=[text[:60] for text in rows.skipped[:3]],
        implausible=wrong + coded,
        zone_from=column.zone_from,
        stamps=column.stamps,
        currency=rows.unit.currency,
        usual_s=usual_ms / 1000,
        duration_s=duration_ms / 1000,
        gaps=len(spans) - 1,
        gap_s=int(spans[-1, 1] - spans[0, 0] - duration_ms) / 1000,
        first=local_text(spans[0, 0], zone),
        last=local_text(times[-1] if len(times) else spans[0, 0], zone),
    )
    whole = (spans[0, 0], spans[-1, 1]) == (series.edges_ms[0], series.edges_ms[-1])
    return series if whole else series.between(spans[0, 0], spans[-1, 1]), (times, values), notes


def _hold(
    rows: Rows, column: _Read, max_gap_s: float | None, last_ms: int
) -> tuple[Series, Times, Floats, int, int]:
    """The series in SI units, its valid samples, their usual spacing, and how many readings of a total were wrong."""
    unit = rows.unit
    if unit.volume and 2 * np.count_nonzero(rows.blank) >= len(rows.blank):
        rows = rows.only(~rows.blank)  # the other rows belong to columns that are logged more often
    if np.isnan(rows.values).all():
        raise InputError("it holds no valid value. Check --column and the export.")
    if len(rows.times) < 2 and unit.quantity != "state":
        raise InputError("one row does not say how long its value holds. A log needs two times or more.")
    usual_ms = usual_spacing_ms(rows.times)
    longest_ms = longest_hold_ms(usual_ms, max_gap_s)
    values, wrong = np.multiply(rows.values, unit.factor, out=rows.values), 0
    if unit.quantity == "flow" and max_gap_s is None:
        refuse_doubtful_gaps(rows.times[~rows.blank] if rows.blank.any() else rows.times, longest_ms)
    if unit.volume == "total":
        values, wrong = flows_of_total(rows.times, values, longest_ms)
    elif unit.volume:
        values *= 1000 / intervals_ms(rows.times, usual_ms, longest_ms)
    if unit.quantity in ("flow", "state") and not column.raw:
        values.clip(0, 1 if unit.quantity == "state" else None, out=values)
    valid = ~np.isnan(values)
    times, samples = (rows.times, values) if valid.all() else (rows.times[valid], values[valid])
    if unit.quantity == "state" and logged_on_change(times, samples):
        edges = np.append(rows.times[~rows.blank], max(last_ms, rows.times[-1] + 1))
        return Series(edges, values[~rows.blank]), times, samples, usual_ms, wrong
    return held(times, samples, usual_ms, longest_ms), times, samples, usual_ms, wrong
