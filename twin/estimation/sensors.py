"""Which readings of a level cannot be believed: those of a dead or frozen sensor, spikes and jumps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from twin.estimation.scales import flow_scales_m3s, mean_areas_m2, ratings_m3s
from twin.kernel.compiled import Rows, compiled, layout
from twin.model.plant import Plant
from twin.series import Flags, Floats, Times

GOOD, DEAD, FROZEN = range(3)  # a level's quality
MARGIN_M = 0.03  # three times a good sensor's noise
_FEWEST_REPEATS, _FROZEN_SWITCHES = 5, 3
LONGEST_STILL_MS = 3 * 3_600_000
_STILL_SAMPLES, _COARSEST_DIGIT_MM = 10, 10
_STILL_DIGITS = 300  # a level is frozen once a pump alone would have moved its last digit this often
_STILL_WAITS = 20  # and has stood for this many of its latest waits, as a level that is turning does not

STILLNESS = layout(
    height_m=float,
    pump_mm_per_ms=float,
    digit_mm=int,
    level_m=float,
    since_ms=int,
    repeats=int,
    waited_ms=int,
)


def either_end(flags: Flags) -> Flags:
    """The intervals that touch a flagged reading."""
    return flags[1:] | flags[:-1]


class Stillness(NamedTuple):
    """For each reading, from the first of its repeats."""

    frozen: Flags  # the water must have moved meanwhile
    idle: Flags  # it stood too long, but no pump switched: perhaps nothing changed


@dataclass(frozen=True)
class Sensor:
    """A tank's level sensor, with the speeds at which the water under it can move."""

    height_m: float
    pump_m_per_s: float  # under its largest pump
    fastest_m_per_s: float  # under all of them

    def stillness(
        self, times_ms: Times, levels_m: Floats, quality: Rows, switches_ms: Times, top_m: float
    ) -> Stillness:
        """`quality` is the Screen's, and the switches are sorted. At `top_m` an overflow holds the level still.

        A freeze that was too short for the Screen shows by the switches in it, or by the leap with which it ends.
        """
        firsts = np.flatnonzero(np.diff(levels_m, prepend=np.nan))
        counts = np.diff(firsts, append=len(levels_m))
        lasts, held_m = firsts + counts - 1, levels_m[firsts]
        switches = np.searchsorted(switches_ms, times_ms[lasts]) - np.searchsorted(
            switches_ms, times_ms[firsts]
        )
        waits_s = np.append(times_ms[firsts[1:]] - times_ms[lasts[:-1]], 0) / 1000
        leaps = np.abs(np.diff(held_m, append=held_m[-1:])) > 2 * np.maximum(
            self.pump_m_per_s * waits_s, MARGIN_M
        )
        pumped_m = self.pump_m_per_s * (times_ms[lasts] - times_ms[firsts]) / 1000
        ignores_pumps = (switches >= _FROZEN_SWITCHES) & (counts > 3) & (pumped_m > 2 * MARGIN_M)
        ignores_pumps &= (held_m > MARGIN_M) & (held_m < top_m - MARGIN_M)
        too_long = quality[lasts] == FROZEN
        frozen = ignores_pumps | (leaps & (counts >= _FEWEST_REPEATS)) | (too_long & (switches > 0))
        return Stillness(frozen.repeat(counts), (too_long & ~frozen).repeat(counts))

    def spikes(self, times_ms: Times, levels_m: Floats) -> Flags:
        """Readings further from their neighbours than the water could have moved."""
        if len(levels_m) < 5:
            return np.zeros(len(levels_m), bool)
        reach_m = 5 * MARGIN_M + 2 * self.fastest_m_per_s * np.gradient(times_ms) / 1000
        return np.asarray(np.abs(levels_m - median_filter(levels_m, 5, mode="mirror")) > reach_m)

    def jumps(self, times_ms: Times, levels_m: Floats) -> Flags:
        """The intervals in which the level moved further than any storm could move it."""
        reach_m = (
            max(0.05 * self.height_m, 5 * MARGIN_M) + 10 * self.fastest_m_per_s * np.diff(times_ms) / 1000
        )
        return np.asarray(np.abs(np.diff(levels_m)) > reach_m)


def sensors_of(plant: Plant) -> list[Sensor]:
    areas_m2, largest_m3s = mean_areas_m2(plant), flow_scales_m3s(plant)
    speeds = np.array([largest_m3s, np.maximum(ratings_m3s(plant).sum(axis=0), largest_m3s)]) / areas_m2
    return [
        Sensor(tank.height_m, *each)
        for tank, each in zip(plant.tanks.values(), speeds.T.tolist(), strict=True)
    ]


@compiled
def _screen(tanks: Rows, times_ms: Times, levels_m: Floats) -> Rows:
    quality = np.zeros(levels_m.shape, np.int8)
    for sample in range(len(times_ms)):
        for index in range(len(tanks)):
            tank, level_m = tanks[index], levels_m[sample, index]
            # Zero is what a broken loop or an unwritten register shows.
            if not 0 < level_m <= 1.02 * tank.height_m + 2 * MARGIN_M:
                quality[sample, index] = DEAD
            elif level_m != tank.level_m or level_m >= tank.height_m - MARGIN_M:
                tank.digit_mm = math.gcd(tank.digit_mm, round(1000 * level_m))
                tank.waited_ms = times_ms[sample] - tank.since_ms if tank.repeats else 0
                tank.level_m, tank.since_ms, tank.repeats = level_m, times_ms[sample], 0
            else:
                tank.repeats += 1
                limit_ms = max(
                    _STILL_DIGITS * tank.digit_mm / tank.pump_mm_per_ms, _STILL_WAITS * tank.waited_ms
                )
                limit_ms = min(limit_ms, LONGEST_STILL_MS)
                if tank.repeats >= _STILL_SAMPLES and times_ms[sample] - tank.since_ms >= limit_ms:
                    quality[sample, index] = FROZEN
    return quality


class Screen:
    """Gives the quality of each level, from that reading and the ones before it."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._tanks = np.zeros(len(sensors), STILLNESS)
        self._tanks["height_m"] = [sensor.height_m for sensor in sensors]
        self._tanks["pump_mm_per_ms"] = [sensor.pump_m_per_s for sensor in sensors]
        self._tanks["digit_mm"], self._tanks["level_m"] = _COARSEST_DIGIT_MM, np.nan

    def __call__(self, times_ms: Times, levels_m: Floats) -> Rows:
        """`levels_m` has a column for each sensor."""
        return np.asarray(_screen(self._tanks, times_ms.copy(), levels_m.copy()))
