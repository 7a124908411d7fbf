"""Readings that no water made: error codes, and a meter's total that drops out, leaps or resets."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from twin.clock import DAY_MS, HOUR_MS
from twin.errors import InputError
from twin.logs.units import Unit
from twin.series import Floats, Times

# Nines or the top of a register, with the decimal point where a scale may put it; or one digit over and over.
_FULL_SCALE = [
    *(10**count - 1 for count in range(3, 12)),
    *(2**bits - less for bits in (15, 16, 24, 31, 32) for less in (0, 1, 2)),
]
_CODES = [code / scale for code in _FULL_SCALE for scale in (1, 10, 100, 1000) if code >= 300 * scale]
_CODES += [6999.0, 7999.0, 8888.0, *(float(digit * count) for digit in "12345678" for count in range(5, 12))]
_SMALL_CODES = (99, 99.9, 99.99)  # these are often real
_ROUND_CODES = (1000, 4095, 10_000, 16_383, 27_648)  # the tops of scales, which a flow may also reach
_UNVOUCHED = 3  # readings at each end of a total
_LONGEST_FAULT = 1000  # readings
_LONGEST_RISE_MS = 18 * HOUR_MS
_COUNTER = re.compile(r"(?i)total|counter|cumul|accum|z(ä|ae)hler|index")


def error_codes(values: Floats, lowest: float = 0) -> NDArray[np.intp]:
    """The rows that hold a code of size `lowest` or more. A storm may pass through 999, but does not jump to it."""
    least = max(lowest, _SMALL_CODES[0])
    suspects = np.flatnonzero((values >= least) | (values <= -least))
    if not len(suspects):
        return suspects
    sizes = np.abs(values)
    coded = suspects[pl.Series(sizes[suspects]).is_in(_CODES).to_numpy()]
    if len(coded):
        sizes[coded] = np.nan
        others = np.flatnonzero(~np.isnan(sizes))
        around, after = np.pad(sizes[others], 1), np.searchsorted(others, coded)
        jumps = values[coded] > 2 * np.maximum(around[after], around[after + 1])
        # A pump may really give 999 or nothing, but nothing that is read turns so far negative.
        coded = coded[(values[coded] < 0) | (jumps & (around.any() | (values[coded] >= 9999)))]
    wild = _far_above(sizes, 300)
    wild = wild[(sizes[wild] >= 20_000) | (np.isin(sizes[wild], _SMALL_CODES) & (sizes[wild] >= lowest))]
    if len(tops := suspects[np.isin(sizes[suspects], _ROUND_CODES) & (sizes[suspects] > 2 * lowest)]):
        wild = np.union1d(wild, np.intersect1d(tops, _far_above(sizes, 30)))
    return np.union1d(coded, wild)


def _far_above(sizes: Floats, ratio: float) -> NDArray[np.intp]:
    """The few sizes that are `ratio` times all the rest. A storm also has the sizes in between."""
    positive = sizes[sizes > 0]
    if not len(positive) or positive.max() <= ratio * positive.min():
        return np.zeros(0, np.intp)
    few = min(max(5, len(positive) // 100), len(positive) // 3)
    top = np.sort(np.partition(positive, -few - 1)[-few - 1 :]) if few else positive[:0]
    steps = np.flatnonzero(top[1:] > ratio * top[:-1])
    return np.flatnonzero(sizes > top[steps[0]]) if len(steps) else steps


def refuse_running_total(times: Times, values: Floats, header: str, unit: Unit, stated: bool) -> None:
    """Flows and volumes of intervals fall about as often as they rise. A counter falls seldom, and then far.

    A rate whose unit the file has `stated` is believed, unless its header names a counter.
    """
    named = bool(_COUNTER.search(header))
    if stated and not (unit.volume or named):
        return
    values = values[~np.isnan(values)]
    steps = np.diff(values)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    resets = np.count_nonzero(values[1:] < values[:-1] / 2)
    creeps = rises > falls - resets and np.median(steps[steps > 0]) < 0.01 * np.median(values)
    if not unit.volume and rises > 6 * falls + 5:
        # A flow may rise for a morning, but not all day. Within hours, only a counter is so large for its steps.
        long = times[-1] - times[0] >= _LONGEST_RISE_MS
        large = creeps and np.median(steps[steps > 0]) < 1e-4 * np.median(values)
        if (named and creeps) or (falls - resets <= rises / 100 and (long or large)):
            raise InputError(
                f"it rises like a meter's running total, not like a flow in {unit.text}. Pass --unit 'm3 total', "
                f"with the meter's unit of volume, or --true-unit '{unit.text}' if it is a flow."
            )
    if unit.volume and (
        (rises >= 6 and rises > 6 * falls)
        or (rises >= 9 and rises > 2 * falls and resets > 0.9 * falls)
        or (falls == resets and creeps)
        or (falls - resets <= rises / 4 and named)
    ):
        raise InputError(
            f"the volumes hardly ever fall, like a meter's running total. Pass --unit '{unit.text} total' "
            f"if they are one, or --unit '{unit.text}/interval' if each belongs to its own interval."
        )


def rises_of_total(times: Times, totals: Floats) -> tuple[Floats, int]:
    """What passed between each two readings, NaN where they do not tell, and how many were wrong."""
    sound = _without_excursions(times, totals)
    totals = np.interp(times, times[sound], totals[sound])
    rises = np.diff(totals)
    rises[rises < 0] = np.nan  # a reset
    changes = np.flatnonzero(rises != 0)
    waits = np.diff(times[changes + 1], prepend=times[0])  # since the total last changed
    rates = rises[changes] / waits
    # A meter that is exchanged leaps once. At the log's ends, nothing vouches for a rise.
    alone, unvouched = _far_above(rates, 30), _far_above(rates, 10)
    at_edge = (unvouched < _UNVOUCHED) | (unvouched >= len(rates) - _UNVOUCHED)
    doubled = rises[changes[unvouched]] > totals[changes[unvouched]]
    leaps = [
        _far_above(rates, 1000),
        alone[_single(alone)],
        unvouched[at_edge & (_single(unvouched) | doubled)],
    ]
    leaps_at = changes[np.unique(np.concatenate(leaps))]
    if len(leaps_at):  # a tick of a coarse counter is no leap, however soon it comes
        leaps_at = leaps_at[rises[leaps_at] > 3 * np.nanmedian(rises[changes])]
    rises[leaps_at] = np.nan
    # The few readings that a break cuts off at either end were wrong, unless the counter began again from nothing.
    breaks = np.flatnonzero(np.isnan(rises))
    if len(breaks) and len(rises) > 4 * _UNVOUCHED and (rises > 0).any():
        breaks = breaks[totals[breaks + 1] > 5 * np.median(rises[rises > 0])]
        first = breaks[breaks < _UNVOUCHED].max(initial=0)
        last = breaks[breaks >= len(rises) - _UNVOUCHED].min(initial=len(rises))
        rises[:first] = rises[last:] = np.nan
        sound[:first] = sound[last + 2 :] = False
    # What a coarse counter ticks, or a frozen one catches up, passed since it last changed.
    if (moved := rises[changes] > 0).any():
        sizes, lengths = rises[changes], np.diff(changes, prepend=-1)
        coarse = np.mean((sizes < 1.5 * np.nanmin(sizes)) & (lengths > 1)) > 0.5
        caught_up = (sizes > 5 * np.nanpercentile(sizes, 90)) & (rates > 0.3 * np.nanmedian(rates))
        spread = moved & (coarse | caught_up)
        rows = np.flatnonzero(np.repeat(spread, lengths))
        rises[rows] = np.repeat(rates, lengths)[rows] * np.diff(times)[rows]
    return rises, int(np.count_nonzero(~sound)) + len(leaps_at)


def _single(rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    return ~(np.isin(rows + 1, rows) | np.isin(rows - 1, rows))


def _without_excursions(times: Times, totals: Floats) -> NDArray[np.bool_]:
    """False where a total left its course in a step and came back to it in another."""
    sound, steps = np.ones(len(totals), bool), np.diff(totals)
    falls = np.flatnonzero(steps < 0)
    # A counter that is reset at one time of day climbs back by real water, however fast.
    hours = times[falls + 1] % DAY_MS // HOUR_MS
    on_the_hour = np.bincount(hours, minlength=24)[hours]
    steep = 10 * np.median(steps[steps > 0]) if (steps > 0).any() else 0
    daily = on_the_hour >= max(2, 0.3 * (times[-1] - times[0]) / DAY_MS)
    daily &= totals[falls + 1] < np.minimum(totals[falls] / 2, 10 * steep)
    at_once = totals[np.minimum(falls + 4, len(steps))] > totals[falls]
    daily &= 2 * np.count_nonzero(daily & at_once) <= np.count_nonzero(daily)
    for fall in falls[~daily]:
        first = max(fall - _LONGEST_FAULT, 0)
        before = first + np.flatnonzero(sound[first : fall + 1])
        if not sound[fall + 1] or (low := totals[fall + 1]) >= (high := totals[before[-1]]):
            continue
        back = fall + 1 + np.flatnonzero(totals[fall + 1 : fall + _LONGEST_FAULT] >= high)[:1]
        # It dropped out, unless it counts on down there
        spans = [
            (before[-1], end) for end in back if end < fall + 4 or np.mean(steps[fall + 1 : end] > 0) < 0.8
        ]
        # Or it had leapt, unless it is only the log's first readings that say so
        starts = before[totals[before] <= low][-1:]
        spans += [(start, fall + 1) for start in starts if start >= _UNVOUCHED or fall < start + 12]
        spans = [
            (start, end)
            for start, end in spans
            if steps[start:end].max() >= min(0.6 * (high - low), steep if end - start < 12 else np.inf)
        ]
        if spans:
            start, end = min(spans, key=lambda span: np.count_nonzero(sound[span[0] : span[1]]))
            sound[start + 1 : end] = False
    return sound
