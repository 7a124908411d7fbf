"""Equal filling, the baseline of sewer control: a tank lets out more while it is fuller than those around it."""

from dataclasses import dataclass

import numpy as np

from controllers.network.rule import TERMS, NetworkRoutine, Rule
from controllers.network.topology import Feeder, feeders
from controllers.switches import LevelSwitches
from twin.errors import InputError
from twin.model.plant import Plant
from twin.routine import Routine
from twin.seams import StationLogic

GAIN = 4.0  # so a quarter of a tank's depth moves a gate from shut to its widest
PUMPS_SHARE = 1.5  # pumps are held back only once their tank is clearly the emptier


def equal_filling(plant: Plant, feeder: Feeder) -> Rule:
    """The present opening, plus the gain times its tank's filling less the mean filling of the tanks that it reads."""
    tops_m, terms, count = plant.spill_levels_m, np.zeros(TERMS), len(feeder.tanks)
    terms[0] = plant.actuators[feeder.names[0]].on_setting if feeder.gates else PUMPS_SHARE
    terms[1 : count + 1] = (
        GAIN * feeder.widest * (np.eye(count)[0] - 1 / count) / [tops_m[tank] or 1 for tank in feeder.tanks]
    )
    return Rule(feeder, terms.round(4))


@dataclass(frozen=True)
class EqualFilling(StationLogic):
    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        if not (found := feeders(plant)):
            raise InputError(
                f"equal-filling needs a pump or valve that empties one tank of {plant.name} into another."
            )
        return NetworkRoutine(
            plant, LevelSwitches().routine(plant), [equal_filling(plant, each) for each in found]
        )
