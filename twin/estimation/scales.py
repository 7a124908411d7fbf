"""The sizes against which a station's levels and flows are judged."""

import numpy as np

from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant
from twin.series import Floats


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
    largest = ratings_m3s(plant).max(axis=0, initial=0)
    return np.where(largest > 0, largest, largest.max() or np.inf)
