"""Sewers that carry less than the pumps and gates can send. The twin has no sewers, so only an engine shows them.

They show as overflow that is counted at a tank which is not full, beyond what floods there whatever is done.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from controllers.network.joint.forecast import Forecast
from controllers.network.joint.routes import Layout
from twin.series import Floats

MARGIN = 0.05  # of a sewer's capacity
AGAIN = 0.75  # of its capacity as it was known
SLIGHT = 1e-4  # of all the inflow: less flooding at a tank may be rounding in the log of the rest
NEARLY_FULL = 0.97


class Bottleneck(NamedTuple):
    """What these routes carry together floods a street, beyond `most_m3s`."""

    tank: str  # at which that is counted
    routes: tuple[int, ...]
    shared: bool  # the tank's own inflow passes it too
    most_m3s: float


class History(NamedTuple):
    """What really happened, by the end of each period."""

    volumes_m3: Floats  # period x tank
    overflows_m3: Floats
    moved_m3: Floats  # period x link


def _fit(flows_m3s: Floats, durations_s: Floats, flooded_m3: Floats) -> tuple[float, float]:
    """The flow above which as much passes as flooded, after the share of the flooding that this leaves unexplained."""
    order = np.argsort(-flows_m3s)
    falling_m3s, times_s = flows_m3s[order], np.cumsum(durations_s[order])
    above_m3 = np.cumsum(falling_m3s * durations_s[order]) - falling_m3s * times_s
    most_m3s = float(np.interp(flooded_m3.sum(), above_m3, falling_m3s))
    errors_m3 = np.maximum(flows_m3s - most_m3s, 0) * durations_s - flooded_m3
    return float(errors_m3 @ errors_m3 / (flooded_m3 @ flooded_m3)), most_m3s


def bottlenecks(layout: Layout, forecast: Forecast, history: History) -> Iterator[Bottleneck]:
    """For each tank whose sewers flooded: of each route to it and all together, the one that best explains when."""
    durations_s, links = np.diff(forecast.edges_s), list(layout.plant.links)
    overflows_m3, moved_m3 = (np.diff(own, axis=0, prepend=0).T for own in history[1:])
    for place, (name, store) in enumerate(layout.stores.items()):
        full = history.volumes_m3[:, place] > NEARLY_FULL * store.spill_m3
        seen, flooded_m3, flows_m3s = ~(full | np.roll(full, 1)), overflows_m3[place], {}
        for number, route in enumerate(layout.routes):
            own_m3 = moved_m3[[links.index(link) for link in route.names]].sum(axis=0)
            if route.overflows and route.source == name:
                flooded_m3 = flooded_m3 - own_m3
            elif (route.to or route.source) == name:
                flows_m3s[number] = own_m3 / durations_s
        added_m3 = flooded_m3 - forecast.spills_m3[place]
        if added_m3[seen].sum() <= SLIGHT * np.abs(forecast.inflows_m3).sum() or not flows_m3s:
            continue
        arriving = tuple(number for number in flows_m3s if layout.routes[number].to)
        # What flooded under the model's own controls may have come from elsewhere, or by these routes too.
        causes = (False, added_m3), (True, added_m3), (False, flooded_m3)
        fits = []
        for routes, (shared, lost_m3) in product(filter(None, [*zip(flows_m3s), arriving]), causes):
            passing_m3s = shared * np.maximum(forecast.inflows_m3[place], 0) / durations_s
            passing_m3s += sum(flows_m3s[number] for number in routes)
            error, most_m3s = _fit(passing_m3s[seen], durations_s[seen], lost_m3[seen])
            fits.append((error, Bottleneck(name, routes, shared, (1 - MARGIN) * most_m3s)))
        yield min(fits)[1]


def narrowed(known: list[Bottleneck], found: Iterable[Bottleneck]) -> list[Bottleneck]:
    """One that flooded although the plan knew of it is cut by a good step, since the engine's runs are few."""
    by_place = {(own.tank, own.routes, own.shared): own for own in known}
    for own in found:
        if earlier := by_place.get(place := (own.tank, own.routes, own.shared)):
            own = own._replace(most_m3s=min(own.most_m3s, AGAIN * earlier.most_m3s))
        by_place[place] = own
    return list(by_place.values())
