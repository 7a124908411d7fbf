"""The rules of one network as the points of a search: first all its stations move alike, and then each alone."""

import numpy as np

from controllers.network.rule import TERMS, Rule
from controllers.stations import stations
from twin.model.plant import Plant
from twin.series import Floats

PIVOT = 0.75  # the filling about which a line turns, since that is where spills are decided
# A search's first strides: for the share, and the gains on a station's own tank, the one below and each other
ALIKE_STRIDES, ALONE_STRIDES = (1.5, 3.0, 3.0, 0.6), (0.6, 1.5, 1.5, 0.7)
KINDS = np.minimum(np.arange(TERMS), 3)  # of each term, as above


class Space:
    """Its origin is `rules`. With `alike`, the gates share their numbers, and so do the pumps.

    A few shared numbers are soon found, however large the network, and no batch of storms can mislead them far.
    """

    def __init__(self, plant: Plant, rules: list[Rule], alike: bool) -> None:
        self.feeders, self._origin = [rule.feeder for rule in rules], np.array([rule.terms for rule in rules])
        self._pumped = np.array([not feeder.gates for feeder in self.feeders])
        usual_m = {own.tank: own.range_m[1] for own in stations(plant) if not own.throttles}
        self._usual_m = np.array([usual_m.get(feeder.to, 0) for feeder in self.feeders])
        self._strides, self._per_m = np.zeros((2, *self._origin.shape))
        tops_m, strides = plant.spill_levels_m, np.array(ALIKE_STRIDES if alike else ALONE_STRIDES)[KINDS]
        for own, per_m, feeder in zip(self._strides, self._per_m, self.feeders, strict=True):
            count = len(feeder.tanks) + 1
            own[:count] = feeder.widest * strides[:count]
            per_m[:count] = [1, *(1 / (tops_m[tank] or 1) for tank in feeder.tanks)]
        numbers = KINDS + TERMS * self._pumped[:, None] if alike else np.arange(self._origin.size)
        used, self._numbers = np.unique(numbers.ravel()[self._strides.ravel() > 0], return_inverse=True)
        self.size = len(used)

    def terms(self, point: Floats) -> Floats:
        moves = self._strides.copy()
        moves[moves > 0] *= point[self._numbers]
        terms = self._origin + moves * self._per_m
        terms[:, 0] -= PIVOT * moves[:, 1:].sum(axis=1)
        # Pumps are left to their plans while the tank below is in its range, and a fuller tank never holds its own.
        pumps = terms[self._pumped]
        pumps[:, 1], pumps[:, 2] = np.maximum(pumps[:, 1], 0), np.minimum(pumps[:, 2], 0)
        pumps[:, 0] = np.maximum(pumps[:, 0], 1 - pumps[:, 2] * self._usual_m[self._pumped])
        terms[self._pumped] = pumps
        return terms.round(4)
