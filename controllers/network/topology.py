"""Which stations can be coordinated, and whose levels each of them may read."""

from collections import defaultdict
from dataclasses import dataclass

from controllers.stations import Station, stations
from twin.model.plant import Plant
from twin.model.topology import downstream_order

MOST_LEVELS = 6  # that one rule reads, its own included
PASSING_S = 900  # for a station to pump on what has just arrived


@dataclass(frozen=True)
class Feeder:
    """The drives of one station that empty it into one other tank."""

    station: Station
    to: str
    names: tuple[str, ...]
    drives: tuple[int, ...]
    gates: bool  # they are valves that can stand part open
    widest: float  # the most that its share may be
    tanks: tuple[str, ...]  # its own, the one below, and then for gates the nearest others


def _nearest(neighbours: dict[str, list[str]], first: list[str]) -> tuple[str, ...]:
    found = list(first)
    for tank in found:
        if len(found) < MOST_LEVELS:
            found += [other for other in dict.fromkeys(neighbours[tank]) if other not in found]
    return tuple(found[:MOST_LEVELS])


def feeders(plant: Plant) -> list[Feeder]:
    """Whatever leaves the plant is left to its own station, since nothing says how much more its outfall can take."""
    actuators, found = plant.actuators, []
    neighbours: dict[str, list[str]] = defaultdict(list)
    for link in plant.links.values():
        if link.source and link.to:
            neighbours[link.source].insert(0, link.to)
            neighbours[link.to].append(link.source)
    for station in stations(plant) if not plant.zones else ():
        routes: dict[tuple[str, bool], dict[str, int]] = defaultdict(dict)
        for name, drive in zip(station.pumps, station.drives, strict=True):
            if (to := actuators[name].to) and not station.fills:
                routes[to, name in plant.valves and plant.valves[name].positions != "binary"][name] = drive
        for (to, gates), own in routes.items():
            tanks = _nearest(neighbours, [station.tank, to]) if gates else (station.tank, to)
            widest = min(plant.valves[name].widest_setting for name in own) if gates else 1.0
            found.append(Feeder(station, to, tuple(own), tuple(own.values()), gates, widest, tanks))
    return found


def leads_s(plant: Plant) -> dict[str, float]:
    """For each tank, how long after leaving it water is still being pumped further down."""
    onward, pumped = defaultdict(list), {pump.source for pump in plant.pumps.values() if not pump.fills}
    for link in plant.links.values():
        if link.to and link.to in pumped:
            onward[link.source].append((link.to, link.travel_time_s + PASSING_S))
    found: dict[str, float] = {}
    for tank in reversed(downstream_order(plant)):
        found[tank] = max((own_s + found.get(to, 0) for to, own_s in onward[tank]), default=0)
    return found
