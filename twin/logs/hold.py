"""From samples in time order to a series: how long each one holds."""

import numpy as np

from twin.clock import HOUR_MS
from twin.errors import InputError
from twin.logs.units import Unit
from twin.series import Floats, Series, Times


def usual_spacing_ms(times: Times) -> int:
    return round(float(np.median(np.diff(times), overwrite_input=True))) if len(times) > 1 else 1


def longest_hold_ms(usual_ms: int, max_gap_s: float | None) -> float:
    return max(3 * usual_ms, HOUR_MS) if max_gap_s is None else max_gap_s * 1000


def held(times: Times, values: Floats, usual_ms: int, longest_ms: float) -> Series:
    """Each sample holds until the next; before a longer wait, for the usual time, and then comes a gap."""
    before_gap = np.flatnonzero(np.diff(times) > max(longest_ms, usual_ms))
    edges = np.insert(
        times, np.append(before_gap + 1, len(times)), np.append(times[before_gap], times[-1]) + usual_ms
    )
    return Series(edges, np.insert(values, before_gap + 1, np.nan) if len(before_gap) else values)


def logged_on_change(times: Times, states: Floats) -> bool:
    """Whether a state has a row only when it changes, so that silence is no gap."""
    if len(times) < 3:
        return True
    spacing = np.diff(times)
    regular = np.mean(np.abs(spacing / np.median(spacing) - 1) < 0.1) > 0.5
    return not regular or bool(np.mean(np.diff(states) != 0) > 0.9)


def flows_of_volumes(times: Times, volumes: Floats, unit: Unit, usual_ms: int, longest_ms: float) -> Floats:
    """The flow from each stamp on, of a volume in each interval or of a meter's running total."""
    known = np.flatnonzero(~np.isnan(volumes))
    rises, waits_ms = np.diff(volumes[known]), np.diff(times[known])
    if unit.volume == "total":
        flows = np.full(len(times), np.nan)
        # A fall is a reset of the meter, and tells nothing of the flow.
        usable = (rises >= 0) & (waits_ms <= longest_ms)
        if not usable.any():
            raise InputError(
                "a running total needs two readings in a row, the second not lower. Check --unit."
            )
        flows[known[:-1][usable]] = 1000 * rises[usable] / waits_ms[usable]
        return flows
    if unit.volume == "bare" and len(rises) >= 12 and np.mean(rises < 0) < 0.02 and np.mean(rises > 0) > 0.2:
        raise InputError(
            f"the volumes hardly ever fall, like a meter's running total. Pass --unit '{unit.text} total' "
            f"if they are one, or --unit {unit.text}/interval if each belongs to its own interval."
        )
    intervals = np.diff(times, append=times[-1] + usual_ms)
    intervals[intervals > longest_ms] = usual_ms
    # One long wait in a steady log is rows that were lost, not a longer interval.
    lost = np.flatnonzero((intervals[:-2] == intervals[2:]) & (intervals[1:-1] >= 2 * intervals[2:]))
    intervals[lost + 1] = intervals[lost]
    return 1000 * volumes / intervals
