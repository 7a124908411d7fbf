"""A station is the pumps that work one tank in one direction. The guard and the planner take one at a time."""

import math
from dataclasses import dataclass

from twin.model.limits import Levels, hard_limits_m, operating_ranges_m
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant

_LIMIT_MARGIN = 0.05  # of a tank's height


@dataclass(frozen=True)
class Station:
    tank: str
    tank_index: int
    fills: bool
    pumps: tuple[str, ...]  # valves too
    drives: tuple[int, ...]  # their places in a list of settings
    capacity_m3s: float
    low_m: float  # the hard limits of the level
    high_m: float
    range_m: Levels  # the operating range, which lies within them
    last_stop_m: float  # where the level switches stop the first of the pumps when all are running
    neighbours: frozenset[str]  # the other tanks that its pumps fill or draw on
    throttles: bool  # it has only gates that its own controls hold at one opening


def stations(plant: Plant) -> list[Station]:
    actuators, storm_outlets = plant.actuators, plant.storm_outlets
    members: dict[tuple[str, bool], list[tuple[int, str]]] = {}
    for index, (name, part) in enumerate(actuators.items()):
        members.setdefault((part.tank, part.fills), []).append((index, name))
    limits_m, ranges_m = hard_limits_m(plant), operating_ranges_m(plant)
    rows = {name: index for index, name in enumerate(plant.tanks)}
    found = []
    for (tank, fills), own in members.items():
        drives, names = zip(*own, strict=True)
        usual = [actuators[name] for name in names if name not in storm_outlets]
        stops_m = [levels[1] for part in usual if (levels := plant.switch_levels(part))]
        ends = [end for name in names for end in (actuators[name].source, actuators[name].to)]
        found.append(
            Station(
                tank,
                rows[tank],
                fills,
                names,
                drives,
                sum(rated_flow_m3s(plant, actuators[name], together=True) for name in names),
                *limits_m[tank],
                ranges_m[tank],
                min(stops_m) if fills else max(stops_m),
                frozenset(end for end in ends if end and end != tank),
                all(actuators[name].throttles for name in names),
            )
        )
    return found


def in_order_of_influence(found: list[Station]) -> list[list[int]]:
    """Stations in layers. Each comes after those whose pumps fill or draw on its tank."""
    layers: list[list[int]] = []
    waiting = list(range(len(found)))
    while waiting:
        disturbed = {tank for number in waiting for tank in found[number].neighbours}
        # In a loop, nobody can go first.
        layers.append([number for number in waiting if found[number].tank not in disturbed] or waiting)
        waiting = [number for number in waiting if number not in layers[-1]]
    return layers


def program_limits_m(plant: Plant) -> dict[str, tuple[float, float]]:
    """The levels beyond which a PLC program ignores an outside agent.

    They lie just outside the operating range, so that the guard acts first, and short of each hard limit. They are
    never inside the level switches' own band, where the switches would not bring the level back. The top of a
    tank that shuts its own inlet is no limit.
    """
    limits: dict[str, tuple[float, float]] = {}
    actuators, closed = plant.actuators, plant.closed_tanks
    for station in stations(plant):
        tank = plant.tanks[station.tank]
        step_m = station.capacity_m3s * plant.step_s * tank.height_m / tank.volume_m3(tank.height_m)
        spare_m = max(_LIMIT_MARGIN * tank.height_m, step_m)
        overshoot_m = plant.guard.margin_m + 2 * step_m
        levels_m = [level for name in station.pumps for level in plant.switch_levels(actuators[name]) or ()]
        levels_m += limits.get(station.tank, ())
        shuts = station.tank in closed and station.high_m == tank.height_m
        safe_m = math.inf if shuts else station.high_m - spare_m
        limits[station.tank] = (
            min(round(max(station.range_m[0] - overshoot_m, station.low_m + spare_m), 3), *levels_m),
            max(round(min(station.range_m[1] + overshoot_m, safe_m), 3), *levels_m),
        )
    return limits


def is_supply_network(plant: Plant) -> bool:
    """Whether its zones move all its water."""
    zones = plant.zones.values()
    inside = {name for zone in zones for name in (*zone.links, *zone.demands)}
    return bool(zones) and inside >= {*plant.links, *plant.flows}
