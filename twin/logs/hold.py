"""From samples in time order to a series: how long each one holds."""

import math

import numpy as np
import polars as pl

from twin.clock import HOUR_MS
from twin.errors import InputError
from twin.logs.plausible import rises_of_total
from twin.series import Floats, Series, Times


def usual_spacing_ms(times: Times) -> int:
    waits = np.diff(times)
    if not len(waits) or waits.min() == waits.max():
        return int(waits[0]) if len(waits) else 1
    return round(float(np.median(waits, overwrite_input=True)))


def longest_hold_ms(usual_ms: int, max_gap_s: float | None) -> float:
    return max(3 * usual_ms, HOUR_MS) if max_gap_s is None else max_gap_s * 1000


def held(times: Times, values: Floats, usual_ms: int, longest_ms: float) -> Series:
    """Each sample holds until the next; before a longer wait, for the usual time, and then comes a gap."""
    before_gap = np.flatnonzero(times[1:] - times[:-1] > int(max(longest_ms, usual_ms)))
    if not len(before_gap):
        return Series(np.append(times, times[-1] + usual_ms), values)
    edges = np.insert(
        times, np.append(before_gap + 1, len(times)), np.append(times[before_gap], times[-1]) + usual_ms
    )
    return Series(edges, np.insert(values, before_gap + 1, np.nan))


def logged_on_change(times: Times, states: Floats) -> bool:
    """Whether a state has a row only when it changes, so that silence is no gap."""
    if len(times) < 3:
        return True
    return not _regular(np.diff(times)) or bool(np.mean(np.diff(states) != 0) > 0.9)


def _regular(waits: Times) -> bool:
    return bool(np.mean(np.abs(waits / np.median(waits) - 1) < 0.1) > 0.5)


def refuse_doubtful_gaps(times: Times, longest_ms: float) -> None:
    """A flow that is logged on change falls silent while it is steady, just as a broken logger does."""
    waits = times[1:] - times[:-1]
    gaps = waits[waits > int(longest_ms)]
    if not len(gaps):
        return
    share, in_bursts = gaps.sum() / waits.sum(), len(gaps) >= max(2, len(times) / 100)
    if (share > 0.5 and in_bursts) or (share > 0.1 and not _regular(waits)):
        raise InputError(
            f"it falls silent {len(gaps):,} times, for {share:.0%} of its period. If it is logged on change, pass "
            f"--max-gap {math.ceil(gaps.max() / HOUR_MS)}h to hold each value until the next. If the logger "
            f"was out, pass --max-gap {math.ceil(longest_ms / 60_000)}min to skip those times."
        )


def intervals_ms(times: Times, usual_ms: int, longest_ms: float) -> Times:
    """The length of the interval that each stamp begins."""
    intervals = np.diff(times, append=times[-1] + usual_ms)
    intervals[intervals > max(longest_ms, usual_ms)] = usual_ms
    # One long wait in a steady log is rows that were lost, not a longer interval.
    lost = np.flatnonzero((intervals[:-2] == intervals[2:]) & (intervals[1:-1] >= 2 * intervals[2:]))
    intervals[lost + 1] = intervals[lost]
    return intervals


def flows_of_total(times: Times, totals: Floats, longest_ms: float) -> tuple[Floats, int]:
    """The rate of a meter's running total from each stamp on, and how many readings were wrong."""
    known, flows = np.flatnonzero(~np.isnan(totals)), np.full(len(times), np.nan)
    rises, wrong = rises_of_total(times[known], totals[known])
    waits_ms = np.diff(times[known])
    # Across a reset the flow was most likely that of the interval beside it.
    rates = pl.Series(1000 * rises / waits_ms, nan_to_null=True).forward_fill(3).backward_fill(3)
    flows[known[:-1]] = np.where(waits_ms <= longest_ms, rates.to_numpy(), np.nan)
    if np.isnan(flows).all():
        raise InputError("a running total needs two readings in a row, the second not lower. Check --unit.")
    return flows, wrong
