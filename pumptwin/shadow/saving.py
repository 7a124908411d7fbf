"""Daily costs at equal stored water, and the interval of a saving."""

from typing import Any

import numpy as np

from twin.model.plant import Plant
from twin.saving import half_width, saving_interval, settled_cost, water_prices
from twin.series import Floats

FEWEST_DAYS = 3


def daily_costs(plant: Plant, days: list[dict[str, Any]], results: list[dict[str, Any]]) -> Floats:
    """Days by controllers. Water that was left in a tank, spilled or not supplied is paid for as if pumped."""
    prices = [water_prices(plant, result, results) for result in results]
    totals = [[settled_cost(*pair) for pair in zip(day["ledgers"], prices, strict=True)] for day in days]
    return np.diff(totals, axis=0, prepend=0)


def interval_over_days(real: Floats, candidate: Floats) -> list[float] | None:
    """None for too few days, or where negative prices leave it in doubt that there is a cost to save."""
    days = np.arange(len(real))
    if len(days) < FEWEST_DAYS or real.sum() <= 0:
        return None
    if real.min() < 0 and real.sum() <= (half_width(days, real - real.mean()) or 0):
        return None
    interval = saving_interval(real, candidate, days)
    return list(interval) if interval else None
