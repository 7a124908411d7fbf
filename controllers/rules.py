"""Which settings a station's operating rules allow, for whoever plans them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from controllers.stations import Station
from twin.model.plant import Plant
from twin.rates import LinkRates


def allowed(plant: Plant, station: Station, level_m: ArrayLike, settings: ArrayLike) -> NDArray[np.bool_]:
    """Whether the guard lets these settings pass at this level, by the rules that need no history.

    The last axis of `settings` follows `station.pumps`, and the others broadcast with `level_m`.
    """
    settings, rules = np.asarray(settings, float), plant.rules.get(station.tank)
    fine = np.ones(np.broadcast_shapes(np.shape(level_m), settings.shape[:-1]), bool)
    if not rules:
        return fine
    running = (settings > 0).sum(axis=-1)
    fine &= (running >= rules.min_running) & (running <= (rules.max_running or np.inf))
    fine &= (settings <= [rules.top_setting(plant.actuators[name]) for name in station.pumps]).all(axis=-1)
    rates = LinkRates(plant, station.pumps)(
        {station.tank: level_m}, dict(zip(station.pumps, np.moveaxis(settings, -1, 0), strict=True))
    )
    for cap, each in ((rules.max_flow_m3s, rates.flows_m3s), (rules.max_power_kw, rates.powers_kw)):
        fine &= sum(each[name] for name in station.pumps) <= (cap or np.inf) * (1 + 1e-9)
    return fine
