"""A station's readings as rows, whether they were polled or logged."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.estimation.sensors import GOOD
from twin.model.plant import Plant
from twin.series import Floats

Samples = NDArray[Any]  # of `sample_layout`, in rising time

# What lies between a sample and the one before it.
NO_GAP, LINK_DOWN, NOT_POLLING, CLOCK_CHANGED, NOT_LOGGED = range(5)
# A pump's state. The first three are the kernel's modes.
AUTO, HAND, OFF, TRIPPED, DRY = range(5)
HIGH_FLOAT, LOW_FLOAT = 1, 2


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
