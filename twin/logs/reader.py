"""From a file to series: choose the columns, read their rows, and account for each one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path

import numpy as np
import polars as pl

from twin.clock import instant_ms
from twin.durations import seconds
from twin.errors import InputError
from twin.logs.channels import choose, columns_of, find_tables, load, offered
from twin.logs.hold import flows_of_volumes, held, logged_on_change, longest_hold_ms, usual_spacing_ms
from twin.logs.records import Column, ColumnNotes, Log, LogOptions, Quantity
from twin.logs.rows import ALL_TIME_MS, TOLERATED, Rows, dated_rows, without_repeats
from twin.logs.stamps import read_stamps
from twin.logs.zones import find_zone, local_text
from twin.series import Floats, Series, Times


def log_columns(path: str | os.PathLike[str]) -> dict[str, Quantity | None]:
    """The headers or tags that a log offers, each with the quantity that its unit shows."""
    with _faults_of(path):
        channels, _ = offered(find_tables(Path(path)))
    return {channel.name: channel.unit.quantity if channel.unit else None for channel in channels}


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
        read = _read_rows(Path(path), columns, options, local)
        last_ms = max((int(rows.times[-1]) for rows, _, _ in read.values()), default=0)
        for name, (rows, header, clock) in read.items():
            with _faults_of(f"column {header!r}"):
                accounted = _account(rows, header, clock, (start, end), max_gap_s, last_ms)
            log.series[name], log.samples[name], log.notes[name] = accounted
    return log


@contextmanager
def _faults_of(where: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except OSError as error:
        raise InputError(f"{where}: {error.strerror or error}.") from None
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{where}: the table is damaged, as by a quote that never closes or a file cut short "
            f"({str(error).splitlines()[0][:200]}). Export it again."
        ) from None


def _read_rows(
    path: Path, columns: Mapping[str, Column], options: LogOptions, zone: tzinfo
) -> dict[str, tuple[Rows, str, tzinfo]]:
    channels, frames = offered(find_tables(path))
    chosen = {name: choose(channels, wanted, bool(options.unit)) for name, wanted in columns.items()}
    for table in {channel.table for channel in chosen.values()} - set(frames):
        wanted = [columns_of(table, channel.column) for channel in chosen.values() if channel.table is table]
        frames[table] = load(table, set().union(*wanted))
    stamps: dict[object, pl.DataFrame] = {}
    read = {}
    for name, channel in chosen.items():
        table, frame = channel.table, frames[channel.table]
        parts = table.stamp_columns(channel.column)
        if (key := (table, parts[0])) not in stamps:
            header = table.headings[parts[0]].name
            stamps[key] = read_stamps([frame[str(part)] for part in parts], header, options.date_order)
        frame = frame.hstack(stamps[key])
        if channel.tags:
            frame = frame.filter(pl.col(str(table.tag)).is_in(channel.tags))
        clock = find_zone(table.zone) if table.zone and not options.timezone else zone
        with _faults_of(f"column {channel.name!r}"):
            read[name] = dated_rows(frame, channel, columns[name], options, clock), channel.name, clock
    return read


def _account(
    rows: Rows, header: str, zone: tzinfo, period: tuple[int, int], max_gap_s: float | None, last_ms: int
) -> tuple[Series, tuple[Times, Floats], ColumnNotes]:
    def within(times: Times) -> slice:
        return slice(*np.searchsorted(times, period))

    rows, duplicates, conflicts = without_repeats(rows)
    duplicates, conflicts = duplicates[within(duplicates)], conflicts[within(conflicts)]
    asked, quantity = rows.only(within(rows.times)), rows.unit.quantity
    voided = 0 if quantity == "state" else len(np.unique(conflicts))
    if voided > TOLERATED * len(asked.times):
        raise InputError(
            f"rows of the same time differ, at {local_text(conflicts[0], zone)} and {voided - 1:,} other "
            "times. Remove the wrong rows, or export one station with the full time in each row."
        )
    series, times, values, usual_ms = _hold(rows, max_gap_s, last_ms)
    spans = series.between(*period).spans()
    if not len(spans):
        first, last = (local_text(time, zone) for time in times[[0, -1]])
        raise InputError(f"no data between --from and --to. The log runs from {first} to {last}.")
    times, values = times[within(times)], values[within(times)]
    duration_ms, unreadable = int(np.diff(spans).sum()), int(np.count_nonzero(asked.unreadable))
    notes = ColumnNotes(
        column=header,
        unit=rows.unit.text,
        timezone=str(zone),
        rows=len(asked.times) + len(duplicates) + len(conflicts),
        valid=len(times),
        missing=len(asked.times) - len(times) - unreadable - voided,
        negative=int(np.count_nonzero(asked.values < 0)) if quantity == "flow" else 0,
        duplicates=len(duplicates),
        conflicts=len(conflicts) + voided,
        unreadable=unreadable,
        unreadable_examples=_examples(rows.unreadable_texts) if unreadable else [],
        skipped_lines=len(rows.skipped_texts),
        skipped_examples=_examples(rows.skipped_texts),
        in_skipped_hour=rows.in_skipped_hour,
        usual_s=usual_ms / 1000,
        duration_s=duration_ms / 1000,
        gaps=len(spans) - 1,
        gap_s=int(spans[-1, 1] - spans[0, 0] - duration_ms) / 1000,
        first=local_text(spans[0, 0], zone),
        last=local_text(times[-1] if len(times) else spans[0, 0], zone),
    )
    return series.between(spans[0, 0], spans[-1, 1]), (times, values), notes


def _examples(texts: pl.Series) -> list[str]:
    return [text[:60] for text in texts.head(3)]


def _hold(rows: Rows, max_gap_s: float | None, last_ms: int) -> tuple[Series, Times, Floats, int]:
    """The series in SI units, its valid samples, and their usual spacing."""
    unit = rows.unit
    if unit.volume and 2 * np.count_nonzero(rows.blank) >= len(rows.blank):
        rows = rows.only(~rows.blank)  # the other rows belong to columns that are logged more often
    if np.isnan(rows.values).all():
        raise InputError("it holds no valid value. Check --column and the export.")
    if len(rows.times) < 2 and unit.quantity != "state":
        raise InputError("one row does not say how long its value holds. A log needs two times or more.")
    usual_ms = usual_spacing_ms(rows.times)
    longest_ms = longest_hold_ms(usual_ms, max_gap_s)
    values = rows.values * unit.factor
    if unit.volume:
        values = flows_of_volumes(rows.times, values, unit, usual_ms, longest_ms)
    if unit.quantity in ("flow", "state"):
        np.clip(values, 0, 1 if unit.quantity == "state" else None, out=values)
    valid = ~np.isnan(values)
    times, samples = (rows.times, values) if valid.all() else (rows.times[valid], values[valid])
    if unit.quantity == "state" and logged_on_change(times, samples):
        edges = np.append(rows.times[~rows.blank], max(last_ms, rows.times[-1] + 1))
        return Series(edges, values[~rows.blank]), times, samples, usual_ms
    return held(times, samples, usual_ms, longest_ms), times, samples, usual_ms
