"""Daily costs at equal stored water, and the interval of a saving."""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from twin.model.plant import Plant
from twin.saving import settled_cost, water_prices
from twin.series import Floats

RESAMPLES = 4000
CONFIDENCE = 0.95


def daily_costs(plant: Plant, days: list[dict[str, Any]], results: list[dict[str, Any]]) -> Floats:
    """Days by controllers. Water that was left in a tank, spilled or not supplied is paid for as if pumped."""
    prices = [water_prices(plant, result, results) for result in results]
    totals = [[settled_cost(*pair) for pair in zip(day["ledgers"], prices, strict=True)] for day in days]
    return np.diff(totals, axis=0, prepend=0)


def saving_interval(real: Floats, candidate: Floats) -> list[float] | None:
    """Resamples whole days. The quantiles widen as Student's t does, since few days understate their spread."""
    if (count := len(real)) < 3:
        return None
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    if ((real_costs := drawn @ real) <= 0).mean() > (1 - CONFIDENCE) / 2:
        return None
    savings = 1 - (drawn @ candidate)[real_costs > 0] / real_costs[real_costs > 0]
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - CONFIDENCE) / 2))
    return list(np.quantile(savings, [tail, 1 - tail]).tolist())
