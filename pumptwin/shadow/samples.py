"""A station's readings as rows, whether they were polled or logged, and the screen that they all pass."""

import math
from typing import Any

import numpy as np

from twin.kernel.compiled import Rows, compiled, layout
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant
from twin.series import Floats, Times

Samples = Rows  # of `sample_layout`, in rising time

# What lies between a sample and the one before it.
NO_GAP, LINK_DOWN, NOT_POLLING, CLOCK_CHANGED, NOT_LOGGED = range(5)
# A level's quality.
GOOD, DEAD, FROZEN = range(3)
# A pump's state. The first three are the kernel's modes.
AUTO, HAND, OFF, TRIPPED, DRY = range(5)
HIGH_FLOAT, LOW_FLOAT = 1, 2

BRIM_M = 0.03  # a level this near the top may be a spill
LONGEST_STILL_MS = 3 * 3_600_000
_STILL_SAMPLES, _COARSEST_DIGIT_MM = 10, 10
_STILL_DIGITS = 300  # a level is frozen once a pump alone would have moved its last digit this often
_STILL_WAITS = (
    20  # and once it has stood for this many of its latest waits, as a level that is turning does not
)

STILLNESS = layout(
    height_m=float,
    pump_mm_per_ms=float,
    digit_mm=int,
    level_m=float,
    since_ms=int,
    repeats=int,
    waited_ms=int,
)


def sample_layout(plant: Plant) -> np.dtype[Any]:
    tanks, drives = (len(plant.tanks),), (len(plant.actuators),)
    return np.dtype(
        [
            ("time_ms", np.int64),
            ("gap", np.int8),
            ("interpolated", np.bool_),  # the levels were not read now: the row marks a pump's switch
            ("level_m", np.float64, tanks),
            ("quality", np.int8, tanks),
            ("floats", np.int8, tanks),
            ("setting", np.float64, drives),
            ("state", np.int8, drives),
            ("meter_m3s", np.float64, (len(plant.meters),)),
        ]
    )


def blank_samples(plant: Plant, count: int) -> Samples:
    samples = np.zeros(count, sample_layout(plant))
    samples["level_m"] = samples["setting"] = samples["meter_m3s"] = np.nan
    return samples


def trusted_levels_m(samples: Samples) -> Floats:
    return np.where(samples["quality"] == GOOD, samples["level_m"], np.nan)


def mean_areas_m2(plant: Plant) -> Floats:
    return np.array([tank.volume_m3(tank.height_m) / tank.height_m for tank in plant.tanks.values()])


def ratings_m3s(plant: Plant) -> Floats:
    """Pumps and valves by tanks: each one's rated flow, under the tank that works it."""
    ratings, tanks = np.zeros((len(plant.actuators), len(plant.tanks))), list(plant.tanks)
    for row, part in zip(ratings, plant.actuators.values(), strict=True):
        row[tanks.index(part.tank)] = rated_flow_m3s(plant, part)
    return ratings


def signs(plant: Plant) -> Floats:
    """1 for a pump or valve that fills its tank, and -1 for one that empties it."""
    return np.array([1.0 if part.fills else -1.0 for part in plant.actuators.values()])


def flow_scales_m3s(plant: Plant) -> Floats:
    """The flow against which each tank's errors are judged: its largest pump's, else the plant's."""
    largest = ratings_m3s(plant).max(axis=0)
    return np.where(largest > 0, largest, largest.max())


@compiled
def _screen(tanks: Rows, times_ms: Times, levels_m: Floats) -> Rows:
    quality = np.zeros(levels_m.shape, np.int8)
    for sample in range(len(times_ms)):
        for index in range(len(tanks)):
            tank, level_m = tanks[index], levels_m[sample, index]
            # Zero is what a broken loop or an unwritten register shows.
            if not 0 < level_m <= 1.02 * tank.height_m + 2 * BRIM_M:
                quality[sample, index] = DEAD
            elif level_m != tank.level_m or level_m >= tank.height_m - BRIM_M:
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
    """Sets the quality of each level, from that reading and the ones before it."""

    def __init__(self, plant: Plant) -> None:
        self._tanks = np.zeros(len(plant.tanks), STILLNESS)
        self._tanks["height_m"] = [tank.height_m for tank in plant.tanks.values()]
        self._tanks["pump_mm_per_ms"] = flow_scales_m3s(plant) / mean_areas_m2(plant)
        self._tanks["digit_mm"], self._tanks["level_m"] = _COARSEST_DIGIT_MM, np.nan

    def __call__(self, samples: Samples) -> None:
        samples["quality"] = _screen(self._tanks, samples["time_ms"].copy(), samples["level_m"].copy())
