"""Costs at equal stored water, and the interval of a saving."""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from twin.model.plant import Plant
from twin.series import Floats

RESAMPLES = 4000
CONFIDENCE = 0.95


def _water_costs(plant: Plant, results: list[dict[str, Any]]) -> Floats:
    """For each tank, what one more m3 in it will cost: positive if it must be pumped out, negative if it saves
    pumping in. From tank to tank it differs by the first result's mean cost of that lift."""
    rows, costs, tanks = [], [], list(plant.tanks)
    for name, link in plant.links.items():
        # A pump that it never ran is priced as another controller ran it.
        pumps = [result["pumps"][name] for result in results if name in plant.pumps]
        pump = next((each for each in pumps if each["pumped_m3"] > 0), None)
        if pump or (name not in plant.pumps and link.source and link.to):
            weight = np.sqrt(pump["pumped_m3"] if pump else abs(results[0]["links_m3"][name]))
            rows.append([weight * ((tank == link.source) - (tank == link.to)) for tank in tanks])
            costs.append(weight * pump["cost"] / pump["pumped_m3"] if pump else 0.0)
    return np.linalg.lstsq(np.array(rows), np.array(costs))[0] if rows else np.zeros(len(tanks))


def daily_costs(plant: Plant, days: list[dict[str, Any]], results: list[dict[str, Any]]) -> Floats:
    """Days by controllers. Water that was left in a tank, spilled or not supplied is paid for as if pumped."""
    prices = [_water_costs(plant, [result, *results]) for result in results]
    totals = [
        [
            ledger["cost"]
            + per_m3 @ ledger["stored_m3"]
            + np.maximum(per_m3, 0) @ ledger["overflow_m3"]
            + np.maximum(-per_m3, 0) @ ledger["shortfall_m3"]
            for ledger, per_m3 in zip(day["ledgers"], prices, strict=True)
        ]
        for day in days
    ]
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
