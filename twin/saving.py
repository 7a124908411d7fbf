"""Costs at equal stored water, which every saving is worked out from.

Water that a controller leaves in a tank, spills or fails to supply is a cost that it has only put off or
passed on. So it is charged for that water at what its own pumping cost.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twin.model.plant import Plant
from twin.results import Result
from twin.series import Floats

Fields = Mapping[str, Any]  # a result, as summary.json holds it
Route = tuple[str | None, str | None]  # from and to

CONFIDENCE = 0.95
FAINT = 1e-6  # of the largest volume: a route that counts only for a tank that no other reaches
MOST_DENSE_TANKS = 500  # a sparse solver takes longer to import than a dense one takes for this many


def _pumped(plant: Plant, result: Fields, drawn: Mapping[str, str]) -> dict[Route, Floats]:
    """The volume and the cost along each route on which a pump ran."""
    routes: dict[Route, Floats] = {}
    for name, pump in plant.pumps.items():
        if (work := result["pumps"][name])["pumped_m3"] > 0:
            route = pump.source or drawn.get(name), pump.to
            routes[route] = routes.get(route, 0) + np.array([work["pumped_m3"], work["cost"]])
    return routes


def _through_pipes(plant: Plant, result: Fields) -> tuple[Mapping[str, str], list[Route]]:
    """The tank that each booster draws on, and the pairs of tanks that pipes under pressure join."""
    zones, fed = plant.zones.values(), (result.get("engine") or {}).get("fed_by")
    if fed and not zones:
        return fed["pumps"], list(fed["tanks"].items())
    drawn = {name: tank for zone in zones for name, tank in zone.sources().items()}
    return drawn, [pair for zone in zones for pair in combinations(zone.tanks, 2)]


def water_prices(plant: Plant, result: Fields, others: Sequence[Fields] = ()) -> Floats:
    """For each tank, what one more m3 in it will cost: positive to pump it out, negative if it saves pumping in.

    Across each pump the price falls by the mean cost of that lift, and across a gravity link it is level.
    Where routes disagree, each counts by its volume. A lift that `result` never made is priced from `others`.
    A tank that floats on a network, with no pump of its own, takes the price of those that it is joined to.
    """
    lifts: dict[Route, Floats] = {}
    drawn, joined = _through_pipes(plant, result)
    for each in reversed([result, *others]):
        lifts |= _pumped(plant, each, drawn)
    links = plant.links
    moved = [(route, *work) for route, work in lifts.items()] + [
        ((source, link.to), abs(volume_m3), 0.0)
        for name, volume_m3 in result["links_m3"].items()
        if (source := (link := links[name]).source or drawn.get(name)) and link.to
    ]
    count = len(plant.tanks)
    if not lifts:
        return np.zeros(count)
    faint_m3 = FAINT * max(volume_m3 for _, volume_m3, _ in moved)
    moved += [(route, faint_m3, 0.0) for route in joined]
    rows = {None: count} | {name: number for number, name in enumerate(plant.tanks)}
    sources, targets = np.array([(rows[source], rows[to]) for (source, to), *_ in moved]).T
    volumes_m3, costs = np.array([work for _, *work in moved]).T
    # The normal equations of that weighted fit. The small ridge settles tanks that no route leads out of.
    every = np.arange(count + 1)
    at = (
        np.concatenate((sources, targets, sources, targets, every)),
        np.concatenate((sources, targets, targets, sources, every)),
    )
    ridge = np.full(count + 1, 1e-12 * volumes_m3.max())
    entries = np.concatenate((volumes_m3, volumes_m3, -volumes_m3, -volumes_m3, ridge))
    paid = (np.bincount(sources, costs, count + 1) - np.bincount(targets, costs, count + 1))[:count]
    if count > MOST_DENSE_TANKS:
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import spsolve

        return spsolve(csc_array((entries, at))[:count, :count], paid)
    matrix = np.zeros((count + 1, count + 1))
    np.add.at(matrix, at, entries)
    return np.linalg.solve(matrix[:count, :count], paid).astype(np.float64)


def ledger(plant: Plant, result: Fields) -> dict[str, Any]:
    """What a controller has paid so far, and for each tank the water that it has not moved."""
    tanks = [(tank, result["tanks"][name]) for name, tank in plant.tanks.items()]
    return {
        "cost": result["cost"],
        "stored_m3": [
            tank.volume_m3(own["final_level_m"]) - tank.volume_m3(tank.initial_level_m) for tank, own in tanks
        ],
        "overflow_m3": [own["overflow_m3"] for _, own in tanks],
        "shortfall_m3": [own["shortfall_m3"] for _, own in tanks],
    }


def settled_cost(account: Fields, prices: Floats) -> float:
    """A ledger's cost once its water is paid for at `water_prices`."""
    return float(
        account["cost"]
        + prices @ account["stored_m3"]
        + np.maximum(prices, 0) @ account["overflow_m3"]
        + np.maximum(-prices, 0) @ account["shortfall_m3"]
    )


def costs_at_equal_storage(plant: Plant, results: Sequence[Result | Fields]) -> list[float]:
    """What each of several results on the same flows would have cost, had it ended with the water it began with."""
    fields = [result.to_dict() if isinstance(result, Result) else result for result in results]
    return [settled_cost(ledger(plant, each), water_prices(plant, each, fields)) for each in fields]


def saving(cost: float, baseline_cost: float) -> float | None:
    """The share of the baseline's cost that is saved, without rounding noise. None if the baseline cost nothing."""
    return round(1 - cost / baseline_cost, 10) + 0.0 if baseline_cost > 0 else None


def savings(plant: Plant, results: Sequence[Result | Fields]) -> list[float | None]:
    """Each result's saving against the first, at equal stored water."""
    costs = costs_at_equal_storage(plant, results)
    return [saving(cost, costs[0]) for cost in costs]


def half_width(groups: ArrayLike, residuals: Floats) -> float | None:
    """Of Student's t interval of a sum, where the groups are independent and their members need not be."""
    from scipy.special import stdtrit

    sums = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    if (count := len(sums)) < 2:
        return None
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.sqrt(sums @ sums * count / (count - 1)))


def saving_interval(base_costs: Floats, costs: Floats, *groupings: ArrayLike) -> tuple[float, float] | None:
    """The interval of the pooled saving, by whichever grouping of the costs makes it widest."""
    ratio = float(costs.sum() / base_costs.sum())
    residuals = (costs - ratio * base_costs) / base_costs.sum()
    widths = [width for groups in groupings if (width := half_width(groups, residuals)) is not None]
    return (1 - ratio - max(widths), 1 - ratio + max(widths)) if widths else None
