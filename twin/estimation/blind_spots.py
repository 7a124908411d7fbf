"""Where a level log cannot tell the flows: spills, an empty tank, a frozen sensor."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, median_filter

from twin.series import Floats

Flags = NDArray[np.bool_]
Cause = Literal["gap", "frozen", "empty", "full", "weir"]

MARGIN_M = 0.03  # three times a good sensor's noise
_FROZEN_SWITCHES = 3
_FROZEN_S = 6 * 3600


def runs(flags: Flags) -> NDArray[np.intp]:
    """The first index and the one past the last, for each unbroken run."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def spikes(times_s: Floats, levels_m: Floats, fastest_ms: float) -> Flags:
    """Readings further from their neighbours than the water could have moved."""
    reach_m = 5 * MARGIN_M + 2 * fastest_ms * np.gradient(times_s)
    return np.asarray(np.abs(levels_m - median_filter(levels_m, 5, mode="mirror")) > reach_m)


def _touching(readings: Flags) -> Flags:
    """The intervals at and just beside some readings."""
    return np.asarray(binary_dilation(readings[1:] | readings[:-1]))


def _ceiling_m(levels_m: Floats, height_m: float) -> float:
    """The tank's top, or a lower level at which readings pile up: an overflow, or the end of the sensor's range."""
    top_m = np.sort(levels_m)[-5]
    at_top = np.abs(levels_m - top_m + MARGIN_M / 2) <= MARGIN_M
    below = np.count_nonzero(np.abs(levels_m - top_m + 3.5 * MARGIN_M) <= 2 * MARGIN_M)
    # Under the smooth peak of a storm, the band below would hold as many readings as the top one.
    lasting = np.diff(runs(at_top)).max(initial=0) >= 5 and np.count_nonzero(at_top) > 3 * below > 0
    return min(height_m, float(np.median(levels_m[at_top]))) if lasting else height_m


def blind_intervals(
    times_s: Floats, levels_m: Floats, switches_s: Floats, height_m: float, crest_m: float
) -> dict[Cause, Flags]:
    """For each cause, the intervals between readings that it hides. `switches_s` are the pumps', sorted."""
    full = _touching(levels_m >= _ceiling_m(levels_m, height_m) - MARGIN_M)
    empty = _touching(levels_m <= MARGIN_M)
    frozen = np.zeros(len(full), bool)
    still = runs((np.diff(levels_m) == 0) & ~full & ~empty)
    switched = np.diff(np.searchsorted(switches_s, times_s[still])).ravel()
    lasted_s = np.diff(times_s[still]).ravel()
    stuck = (switched >= _FROZEN_SWITCHES) | ((switched > 0) & (lasted_s > _FROZEN_S))
    for first, last in still[stuck & (np.diff(still).ravel() > 2)]:
        frozen[first : last + 1] = True  # with the jump at which the sensor recovers
    return {"frozen": frozen, "empty": empty, "full": full, "weir": _touching(levels_m > crest_m) & ~full}
