"""Where a level log cannot tell the flows: spills, an empty tank, a frozen sensor."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation

from twin.estimation.sensors import MARGIN_M, Screen, Sensor, either_end
from twin.series import Flags, Floats, Times

Cause = Literal["gap", "frozen", "jump", "empty", "full", "weir"]


def runs(flags: Flags) -> NDArray[np.intp]:
    """The first index and the one past the last, for each unbroken run."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _touching(readings: Flags) -> Flags:
    """The intervals at and just beside some readings."""
    return np.asarray(binary_dilation(either_end(readings)))


def _ceiling_m(levels_m: Floats, height_m: float) -> float:
    """The tank's top, or a lower level at which readings pile up: an overflow, or the end of the sensor's range."""
    top_m = np.sort(levels_m)[-5]
    at_top = np.abs(levels_m - top_m + MARGIN_M / 2) <= MARGIN_M
    below = np.count_nonzero(np.abs(levels_m - top_m + 3.5 * MARGIN_M) <= 2 * MARGIN_M)
    # Under the smooth peak of a storm, the band below would hold as many readings as the top one.
    lasting = np.diff(runs(at_top)).max(initial=0) >= 5 and np.count_nonzero(at_top) > 3 * below > 0
    return min(height_m, float(np.median(levels_m[at_top]))) if lasting else height_m


def blind_intervals(
    sensor: Sensor, times_ms: Times, levels_m: Floats, switches_ms: Times, crest_m: float
) -> dict[Cause, Flags]:
    """For each cause, the intervals between readings that it hides. `switches_ms` are the pumps', sorted."""
    top_m = _ceiling_m(levels_m, sensor.height_m)
    full, empty = _touching(levels_m >= top_m - MARGIN_M), _touching(levels_m <= MARGIN_M)
    quality = Screen([sensor])(times_ms, levels_m[:, None])[:, 0]
    frozen = (
        either_end(sensor.stillness(times_ms, levels_m, quality, switches_ms, top_m).frozen) & ~full & ~empty
    )
    return {
        "frozen": frozen,
        "jump": sensor.jumps(times_ms, levels_m) & ~(frozen | full | empty),
        "empty": empty,
        "full": full,
        "weir": _touching(levels_m > crest_m) & ~full,
    }
