"""From a file to series: choose the columns, read their rows, and account for each one."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twin.durations import seconds
from twin.errors import InputError
from twin.logs.cells import bad_quality, decimal_mark, read_numbers
from twin.logs.channels import Channel, choose, columns_of, find_tables, load, offered
from twin.logs.holding import flows_of_volumes, held, logged_on_change, longest_hold_ms
from twin.logs.records import Column, ColumnNotes, Log, LogOptions
from twin.logs.stamps import read_stamps
from twin.logs.units import EXAMPLES, Unit, parse_unit
from twin.logs.zones import find_zone, local_text, moment_ms, to_utc
from twin.series import Floats, Series, Times

_YEARS_MS = (-70 * 365 * 86_400_000, 230 * 365 * 86_400_000)  # about 1900 to 2200
_TOLERATED = 0.01  # the share of rows that may lack a time, or contradict another, before the log is refused
_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class _Rows:
    """One channel's dated rows, in time order."""

    times: Times
    values: Floats
    unit: Unit
    zone: tzinfo
    unreadable: NDArray[np.bool_]
    blank: NDArray[np.bool_]
    unreadable_examples: list[str]
    skipped: pl.Series


def log_columns(path: str | os.PathLike[str]) -> list[str]:
    """The headers or tags that a log offers."""
    with _faults_of(path):
        return [channel.name for channel in offered(find_tables(Path(path)))[0]]


def read_log(
    path: str | os.PathLike[str], columns: Mapping[str, Column], options: LogOptions, zone: str
) -> Log:
    """Read `columns` under the caller's names. Stamps without a zone are in `options.timezone`, else `zone`."""
    local = find_zone(options.timezone or zone)
    start = moment_ms(options.start, local, "--from") if options.start else _YEARS_MS[0]
    end = moment_ms(options.end, local, "--to") if options.end else _YEARS_MS[1]
    if start >= end:
        raise InputError("--from must come before --to.")
    max_gap_s = None if options.max_gap is None else seconds(options.max_gap)
    with _faults_of(path):
        rows = _read_rows(Path(path), columns, options, local, (start, end))
        last_ms = max((int(each.times[-1]) for each, _ in rows.values()), default=0)
        log = Log(Path(path).name, {}, {}, {})
        for name, (each, header) in rows.items():
            with _faults_of(f"column {header!r}"):
                series, samples, notes = _account(each, header, (start, end), max_gap_s, last_ms)
            log.series[name], log.samples[name], log.notes[name] = series, samples, notes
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
        raise InputError(f"{where}: the table is damaged: {str(error).splitlines()[0][:200]}") from None


def _read_rows(
    path: Path, columns: Mapping[str, Column], options: LogOptions, zone: tzinfo, period: tuple[int, int]
) -> dict[str, tuple[_Rows, str]]:
    channels, loaded = offered(find_tables(path))
    chosen = {name: choose(channels, wanted) for name, wanted in columns.items()}
    for table in {channel.table for channel in chosen.values()} - set(loaded):
        wanted = [columns_of(table, channel.column) for channel in chosen.values() if channel.table is table]
        loaded[table] = load(table, set().union(*wanted))
    stamps: dict[object, pl.DataFrame] = {}
    rows = {}
    for name, channel in chosen.items():
        table, frame = channel.table, loaded[channel.table]
        parts = table.stamp_columns(channel.column)
        header = " ".join(label for part in parts for label in table.headings[part].labels[-4:])
        if (key := (table, parts[0])) not in stamps:
            stamps[key] = read_stamps([frame[str(part)] for part in parts], header, options.date_order)
        frame = frame.hstack(stamps[key])
        if channel.tags:
            frame = frame.filter(pl.col(str(table.tag)).is_in(channel.tags))
        stated = re.search(r"(?i)(?<![a-z])(?:UTC|GMT)( ?[-+][01]?\d(:?[0-5]\d)?)?(?![a-z/])", header)
        clock = find_zone(stated[0].upper()) if stated and not options.timezone else zone
        with _faults_of(f"column {channel.name!r}"):
            rows[name] = _dated_rows(frame, channel, columns[name], options, clock, period), channel.name
    return rows


def _dated_rows(
    frame: pl.DataFrame,
    channel: Channel,
    wanted: Column,
    options: LogOptions,
    zone: tzinfo,
    period: tuple[int, int],
) -> _Rows:
    table, cells = channel.table, frame[str(channel.column)]
    neighbours = [row[index] for row in table.sample for index in table.numeric]
    numbers = read_numbers(
        cells, wanted.quantity, decimal_mark(cells, neighbours, table.grid.separator, options.decimal)
    )
    values, unreadable = numbers.values, numbers.unreadable
    if (quality := table.quality_column(channel.column)) is not None:
        bad = bad_quality(frame[str(quality)], table.headings[quality].name)
        values[bad], unreadable[bad] = np.nan, False
    dated = frame["ms"].is_between(*_YEARS_MS).fill_null(False)
    spelled = pl.concat_str(map(str, table.stamp_columns(channel.column)), separator=" ", ignore_nulls=True)
    undated = frame.filter(~dated).select(stamp=spelled.str.strip_chars(), cell=cells.name)
    lost = undated.filter(~np.isnan(values[~dated.to_numpy()]))["stamp"]
    lost = lost.filter(lost.str.contains(r"^\W*\d"))
    if len(lost) > _TOLERATED * len(frame) or not dated.any():
        example = f", such as {lost[0]!r}" if len(lost) else ""
        raise InputError(
            f"{len(lost):,} rows have a time that cannot be read{example}. Check them and --date-order."
        )
    skipped = undated.select(
        pl.concat_str(pl.all(), separator=" ", ignore_nulls=True).str.strip_chars()
    ).to_series()

    examples = (
        cells.filter(unreadable & dated.to_numpy())
        .cast(pl.String)
        .unique(maintain_order=True)
        .head(_EXAMPLES)
    )
    if unreadable.sum() > (~np.isnan(values)).sum() and len(examples):
        raise InputError(
            f"most cells are no {wanted.quantity}, such as {examples[0][:60]!r}. Check --column."
        )
    unit = _unit(
        frame.filter(dated) if table.unit is not None else frame,
        channel,
        numbers.unit,
        wanted,
        options,
        values,
    )

    times, local, blank = (
        frame["ms"].fill_null(0).to_numpy(),
        frame["local"].to_numpy(),
        cells.is_null().to_numpy(),
    )
    keep: slice | NDArray[np.bool_] = slice(None) if dated.all() else dated.to_numpy()
    times, local, values, unreadable, blank = (
        each[keep] for each in (times, local, values, unreadable, blank)
    )
    if np.count_nonzero(times[1:] < times[:-1]) > np.count_nonzero(times[1:] > times[:-1]):  # newest first
        times, local, values, unreadable, blank = (
            each[::-1] for each in (times, local, values, unreadable, blank)
        )
    if local.any():
        utc, impossible = to_utc(times, values, zone)
        impossible &= local & ~np.isnan(values) & (utc >= period[0]) & (utc < period[1])
        if impossible.any():
            raise InputError(
                f"{times[impossible][0].astype('datetime64[ms]').item()} does not exist in {zone}, where the clocks "
                "went forward. If the logger keeps one time all year, pass that, as in --timezone UTC or UTC+1."
            )
        times = utc if local.all() else np.where(local, utc, times)
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        times, values, unreadable, blank = (each[order] for each in (times, values, unreadable, blank))
    return _Rows(
        times, values, unit, zone, unreadable, blank, _short(examples), skipped.filter(skipped != "")
    )


def _short(texts: pl.Series) -> list[str]:
    return texts.head(_EXAMPLES).str.slice(0, 60).to_list()


def _unit(
    frame: pl.DataFrame,
    channel: Channel,
    beside: Unit | None,
    wanted: Column,
    options: LogOptions,
    values: Floats,
) -> Unit:
    """The one unit on which the file and the user agree."""
    quantity, units = wanted.quantity, [channel.unit, beside]
    if channel.table.unit is not None:
        units += map(parse_unit, frame[str(channel.table.unit)].cast(pl.String).unique().drop_nulls().sort())
    stated = list(filter(None, units))
    given = options.unit if quantity == "flow" and options.unit else None if stated else wanted.unit
    unit = parse_unit(given) if given else next(iter(stated), None)
    if unit is None and not given and quantity == "state":
        return _state_unit(values)
    if unit is None or unit.quantity != quantity:
        fault = (
            f"{given or unit.text!r} is not a unit of {quantity}" if given or unit else "its unit is unknown"
        )  # type: ignore[union-attr]
        where = "Pass --unit with" if quantity == "flow" else "Put in its header, in brackets,"
        raise InputError(f"{fault}. {where} {EXAMPLES[quantity]}.")
    for other in stated:
        alike = other.quantity == quantity and math.isclose(other.factor, unit.factor)
        if not alike or bool(other.volume) != bool(unit.volume):
            raise InputError(
                f"the file gives its unit as {other.text}, but --unit says {unit.text}. Drop --unit, or mend the file."
                if given
                else f"the file gives its unit as both {unit.text} and {other.text}. Export it in one unit."
            )
    return unit


def _state_unit(values: Floats) -> Unit:
    lowest, highest = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    if (lowest, highest) == (-1, 0):  # true, to Visual Basic and the historians built on it
        return Unit("state", -1, "on/off")
    if highest <= 1:
        return Unit("state", 1, "on/off")
    if 65 < highest <= 105:  # above any speed in Hz
        return Unit("state", 0.01, "%")
    raise InputError(
        f"values up to {highest:g} are no on/off state. If they are percent, put (%) in the header."
    )


def _without_repeats(rows: _Rows) -> tuple[_Rows, Times, Times]:
    """One row for each time, and the times of the duplicates and of the contradictions that were dropped."""
    times = rows.times
    repeats = np.flatnonzero(times[1:] == times[:-1])
    if not len(repeats):
        return rows, times[:0], times[:0]
    involved = np.union1d(repeats, repeats + 1)
    value = pl.col("value")
    groups = (
        pl.DataFrame(
            {"row": involved, "time": times[involved], "value": rows.values[involved]}, nan_to_null=True
        )
        .group_by("time", maintain_order=True)
        .agg(pl.len(), pl.first("row"), value.drop_nulls().last(), differ=value.min() != value.max())
    )
    differ, firsts = groups["differ"].fill_null(False).to_numpy(), groups["row"].to_numpy()
    values, keep = rows.values.copy(), np.ones(len(times), bool)
    values[firsts] = groups["value"].to_numpy()
    keep[repeats + 1] = False
    dropped = np.repeat(differ, groups["len"].to_numpy() - 1)
    if (
        rows.unit.quantity != "state"
    ):  # a state may change twice within a second, and then the last one stands
        values[firsts[differ]] = np.nan
    unreadable, blank = rows.unreadable & np.isnan(values), rows.blank & np.isnan(values)
    single = replace(
        rows, times=times[keep], values=values[keep], unreadable=unreadable[keep], blank=blank[keep]
    )
    return single, times[repeats[~dropped]], times[repeats[dropped]]


def _account(
    rows: _Rows, header: str, period: tuple[int, int], max_gap_s: float | None, last_ms: int
) -> tuple[Series, tuple[Times, Floats], ColumnNotes]:
    def within(times: Times) -> slice:
        return slice(*np.searchsorted(times, period))

    rows, duplicates, conflicts = _without_repeats(rows)
    duplicates, conflicts = duplicates[within(duplicates)], conflicts[within(conflicts)]
    stamps, unit, asked = rows.times, rows.unit, within(rows.times)
    if len(conflicts) > _TOLERATED * len(stamps[asked]) and unit.quantity != "state":
        raise InputError(
            f"{len(conflicts):,} rows differ from another of the same time, first at {local_text(conflicts[0], rows.zone)}. "
            "Remove the wrong rows, or export one station with the full time in each row."
        )
    if len(stamps) < 2 and unit.quantity != "state":
        raise InputError("one row does not say how long its value holds. A log needs two times or more.")
    usual_ms = round(float(np.median(np.diff(stamps), overwrite_input=True))) if len(stamps) > 1 else 1000
    longest_ms = longest_hold_ms(usual_ms, max_gap_s)
    values = rows.values * unit.factor
    if unit.volume:
        values = flows_of_volumes(stamps, values, unit, usual_ms, longest_ms)
    negative = 0
    if unit.quantity in ("flow", "state"):
        negative = np.count_nonzero(values[asked] < 0)
        np.clip(values, 0, 1 if unit.quantity == "state" else None, out=values)
    valid = ~np.isnan(values)
    if not valid.any():
        raise InputError("it holds no valid value. Check --column and the export.")
    times, samples = (stamps, values) if valid.all() else (stamps[valid], values[valid])
    if unit.quantity == "state" and max_gap_s is None and logged_on_change(times, samples):
        series = Series(np.append(stamps[~rows.blank], max(last_ms, stamps[-1] + 1)), values[~rows.blank])
    else:
        series = held(times, samples, usual_ms, longest_ms)
    spans = series.between(*period).spans()
    if not len(spans):
        first, last = (local_text(time, rows.zone) for time in times[[0, -1]])
        raise InputError(f"no data between --from and --to. The log runs from {first} to {last}.")
    series = series.between(spans[0, 0], spans[-1, 1])
    duration_ms = int(np.diff(spans).sum())
    times, samples, unreadable = (
        times[within(times)],
        samples[within(times)],
        int(rows.unreadable[asked].sum()),
    )
    voided = 0 if unit.quantity == "state" else len(np.unique(conflicts))
    notes = ColumnNotes(
        column=header,
        unit=unit.text,
        timezone=str(rows.zone),
        rows=len(stamps[asked]) + len(duplicates) + len(conflicts),
        valid=len(times),
        missing=len(stamps[asked]) - len(times) - unreadable - voided,
        negative=int(negative),
        duplicates=len(duplicates),
        conflicts=len(conflicts) + voided,
        unreadable=unreadable,
        unreadable_examples=rows.unreadable_examples if unreadable else [],
        skipped_lines=len(rows.skipped),
        skipped_examples=_short(rows.skipped),
        usual_s=usual_ms / 1000,
        duration_s=duration_ms / 1000,
        gaps=len(spans) - 1,
        gap_s=int(spans[-1, 1] - spans[0, 0] - duration_ms) / 1000,
        first=local_text(spans[0, 0], rows.zone),
        last=local_text(times[-1] if len(times) else spans[0, 0], rows.zone),
    )
    return series, (times, samples), notes
