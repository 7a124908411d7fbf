"""One channel's rows: each with a time in UTC and a value, in time order."""

import math
import re
from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twin.clock import DAY_MS
from twin.errors import InputError
from twin.logs.cells import bad_quality, decimal_mark, read_numbers
from twin.logs.channels import Channel
from twin.logs.hold import usual_spacing_ms
from twin.logs.plausible import error_codes, refuse_running_total
from twin.logs.records import Column, LogOptions
from twin.logs.units import EXAMPLES, SCALED_EXAMPLES, Unit, parse_unit, unhonoured
from twin.logs.zones import standard_time, to_utc
from twin.series import Floats, Times

ALL_TIME_MS = (-25_567 * DAY_MS, 84_006 * DAY_MS)  # 1900 to 2200
_RATE = re.compile(r"[ -~]+/(s|h|d|[kM]Wh)").fullmatch
TOLERATED = 0.01  # the share of rows that may lack a time, or contradict another, before a log is refused


@dataclass(frozen=True, eq=False)
class Stamps:
    ms: Times
    local: NDArray[np.bool_]
    dated: NDArray[np.bool_]

    @classmethod
    def of(cls, stamps: pl.DataFrame) -> "Stamps":
        ms = stamps["ms"].fill_null(ALL_TIME_MS[1]).to_numpy()
        return cls(ms, stamps["local"].to_numpy(), (ms >= ALL_TIME_MS[0]) & (ms < ALL_TIME_MS[1]))


@dataclass(frozen=True, eq=False)
class Rows:
    times: Times
    values: Floats  # in `unit`; NaN where there is none
    unreadable: NDArray[np.bool_]
    blank: NDArray[np.bool_]
    unit: Unit
    unreadable_examples: list[str]
    skipped: list[str]  # the lines without a time

    def only(self, index: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Rows":
        times, values = self.times[index], self.values[index]
        return replace(
            self, times=times, values=values, unreadable=self.unreadable[index], blank=self.blank[index]
        )


def dated_rows(
    frame: pl.DataFrame, stamps: Stamps, channel: Channel, wanted: Column, options: LogOptions, zone: tzinfo
) -> Rows:
    """The rows of `frame` that have a time."""
    table, cells, dated = channel.table, frame.get_column(str(channel.column)), stamps.dated
    neighbours = (row[index] for row in table.sample for index in table.numeric)
    decimal = decimal_mark(cells, neighbours, table.grid.separator, options.decimal)
    numbers = read_numbers(cells, wanted.quantity, decimal, wanted.selector)
    values, unreadable, examples, skipped = numbers.values, numbers.unreadable, [], []
    for quality in table.quality_columns(channel.column):
        bad = bad_quality(frame[str(quality)], table.headings[quality].name)
        values[bad], unreadable[bad] = np.nan, False
    if not (len(dated) and dated.all()):
        skipped = _skipped_texts(frame.filter(~dated), channel, values[~dated], len(frame)).to_list()
    if count := np.count_nonzero(unreadable & dated):
        examples = cells.filter(unreadable & dated).cast(pl.String).unique(maintain_order=True)[:3].to_list()
        if count > np.count_nonzero(~np.isnan(values)):
            raise InputError(
                f"most cells are no {wanted.quantity}, such as {examples[0][:60]!r}. Check --column."
            )
    stated = [channel.unit, numbers.unit]
    if table.unit is not None:
        texts = frame[str(table.unit)].unique(maintain_order=True).drop_nulls()
        stated += (
            parse_unit(text) or Unit(None, 1, text) for text in texts if parse_unit(text) or _RATE(text)
        )
    unit = _agreed_unit([unit for unit in stated if unit], channel, wanted, options, stamps.ms, values)
    blank = cells.is_null().to_numpy() if cells.has_nulls() else np.zeros(len(cells), bool)
    rows = Rows(stamps.ms, values, unreadable, blank, unit, examples, skipped)
    local = stamps.local
    if not dated.all():
        rows, local = rows.only(dated), local[dated]
    rows = _in_utc_order(rows, local, zone)
    if unit.volume == "bare" or (unit.quantity == "flow" and not (unit.volume or options.true_unit)):
        refuse_running_total(rows.times, rows.values, channel.name, unit, any(stated))
    return rows


def _skipped_texts(undated: pl.DataFrame, channel: Channel, values: Floats, all_rows: int) -> pl.Series:
    """Footers, remarks and repeated headers, once it is clear that no data goes with them."""

    def joined(columns: list[int]) -> pl.Series:
        text = pl.concat_str(map(str, columns), separator=" ", ignore_nulls=True)
        return undated.select(text.str.strip_chars()).to_series()

    table = channel.table
    parts = table.stamp_columns(channel.column)
    lost = joined(parts).filter(~np.isnan(values) & joined(parts).str.contains(r"^\W*\d").to_numpy())
    if len(lost) > TOLERATED * all_rows or len(undated) == all_rows:
        example = joined(parts).filter(joined(parts) != "").head(1) if lost.is_empty() else lost
        raise InputError(
            f"some times cannot be read as dates from 1900 to 2200, such as {example.first()!r}. "
            "Check --date-order, or remove those rows."
        )
    others = {heading.name for heading in table.headings} - {table.headings[channel.column].name}
    again = joined([channel.column]).filter(joined(parts[:1]) == table.headings[parts[0]].name)
    if moved := others.intersection(again):
        raise InputError(f"a later header has {min(moved)!r} in this column's place. Split the file there.")
    texts = joined([*parts, channel.column])
    return texts.filter(texts != "")


def _agreed_unit(
    stated: list[Unit], channel: Channel, wanted: Column, options: LogOptions, times: Times, values: Floats
) -> Unit:
    """The one unit on which the file and the user agree."""
    quantity = wanted.quantity
    if quantity == "number" or wanted.raw:
        return Unit(quantity, 1, stated[0].text if stated else "")
    optional = quantity in ("flow", "price")
    flag = (options.true_unit or options.unit) if optional else None
    labels = list(dict.fromkeys([channel.name, *channel.table.headings[channel.column].labels]))
    if flag and options.true_unit:
        stated, labels = [], []
    if flag or any(unit.quantity for unit in stated):  # "Flow (A)" is a name, not a current
        stated = [unit for unit in stated if unit.quantity or len(unit.text) > 1]
    if flag:  # and "PS1_FT" is a flow transmitter
        stated = [unit for unit in stated if unit.text != "FT"]
    text = flag or (stated[0].text if stated else wanted.unit)
    if text is None and quantity == "state":
        return _state_unit(values)
    unit = parse_unit(text or "")
    for word in filter(None, (unhonoured(label, unit or Unit(None, 1, "")) for label in labels)):
        remedy = "Pass --true-unit with" if optional else "Put in its header, in brackets and alone,"
        raise InputError(
            f"its header says {word!r}, which {text or 'no known unit'} {'leaves out' if text else 'has'}. "
            f"{remedy} what one unit of its numbers is, such as {SCALED_EXAMPLES[quantity]}."
        )
    if unit is None or unit.quantity != quantity:
        fault = f"{text!r} is not a unit of {quantity}" if text else "its unit is unknown"
        option = "--true-unit" if stated or options.true_unit else "--unit"
        remedy = f"Pass {option} with" if optional else "Put in its header, in brackets,"
        raise InputError(f"{fault}. {remedy} {EXAMPLES[quantity]}.")
    for other in stated:
        kinds = {(each.quantity, bool(each.volume)) for each in (unit, other)}
        if kinds == {("flow", True), ("flow", False)} and flag and other.volume == "bare":
            # Hourly rows of m3 are rows of m3/h.
            agree = math.isclose(other.factor, unit.factor * usual_spacing_ms(np.unique(times)) / 1000)
            unit = other if agree else unit
        else:
            currencies = {unit.currency, other.currency} - {None}
            agree = len(kinds) == 1 and math.isclose(other.factor, unit.factor) and len(currencies) < 2
        if not agree:
            raise InputError(
                f"the file gives its unit as {other.text}, but --unit says {unit.text}. "
                f"Leave out --unit, or if the file is wrong, pass --true-unit '{unit.text}' in its place."
                if flag
                else f"the file gives its unit as both {unit.text} and {other.text}. Export it in one unit."
            )
    return unit


def _state_unit(values: Floats) -> Unit:
    values = np.delete(values, error_codes(values))
    lowest, highest = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    if (lowest, highest) == (-1, 0):  # true, to Visual Basic and the historians built on it
        return Unit("state", -1, "on/off")
    if highest <= 1:
        return Unit("state", 1, "on/off")
    if 65 < highest <= 105:  # above any speed in Hz
        return Unit("state", 0.01, "%")
    raise InputError(f"values up to {highest:g} are no on/off state. For percent, put (%) in the header.")


def _in_utc_order(rows: Rows, local: NDArray[np.bool_], zone: tzinfo) -> Rows:
    """Oldest first, with the `local` times converted from `zone`."""
    earlier, later = rows.times[:-1], rows.times[1:]
    if (back := np.count_nonzero(later < earlier)) and back > 2 * np.count_nonzero(
        later > earlier
    ):  # newest first
        rows, local = rows.only(slice(None, None, -1)), local[::-1]
    if local.any():
        utc, impossible = to_utc(clock := rows.times, rows.values, zone)
        rows = replace(rows, times=utc if local.all() else np.where(local, utc, rows.times))
        if (impossible := impossible & local).any():
            for time in clock[impossible & ~np.isnan(rows.values)][:1]:
                raise InputError(
                    f"it runs through {np.datetime64(int(time), 'ms').item()}, which the clocks of {zone} "
                    f"skip, so it is not in that zone. If the logger keeps standard time all year, pass "
                    f"--timezone {standard_time(zone, time)}; if it keeps UTC, pass --timezone UTC."
                )
            rows = rows.only(~impossible)
    in_order = (rows.times[1:] >= rows.times[:-1]).all()
    return rows if in_order else rows.only(np.argsort(rows.times, kind="stable"))


def without_repeats(rows: Rows) -> tuple[Rows, Times, Times]:
    """One row for each time, and the times of the duplicates and of the contradictions that were dropped."""
    times = rows.times
    repeats = np.flatnonzero(times[1:] == times[:-1])
    if not len(repeats):
        return rows, times[:0], times[:0]
    involved = np.union1d(repeats, repeats + 1)
    value = pl.col("value").fill_nan(None)
    groups = (
        pl.DataFrame({"row": involved, "time": times[involved], "value": rows.values[involved]})
        .group_by("time", maintain_order=True)
        .agg(pl.len(), pl.first("row"), value.drop_nulls().last(), differ=value.min() != value.max())
    )
    differ, firsts = groups["differ"].fill_null(False).to_numpy(), groups["row"].to_numpy()
    values, keep = rows.values.copy(), np.ones(len(times), bool)
    values[firsts], keep[repeats + 1] = groups["value"].to_numpy(), False
    if rows.unit.quantity != "state":  # a state may change twice within a second; the last one stands
        values[firsts[differ]] = np.nan
    absent, contradicts = np.isnan(values), np.repeat(differ, groups["len"].to_numpy() - 1)
    rows = replace(rows, values=values, unreadable=rows.unreadable & absent, blank=rows.blank & absent)
    return rows.only(keep), times[repeats[~contradicts]], times[repeats[contradicts]]
