"""A station is the pumps that work one tank in one direction. The guard and the planner take one at a time."""

from dataclasses import dataclass

from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant


@dataclass(frozen=True)
class Station:
    tank: str
    tank_index: int
    fills: bool
    pumps: tuple[str, ...]  # valves too
    drives: tuple[int, ...]  # their places in a list of settings
    capacity_m3s: float
    low_m: float  # the limits of the level
    high_m: float
    last_stop_m: float  # where the level switches stop the first of the pumps when all are running
    neighbours: frozenset[str]  # the other tanks that its pumps fill or draw on


def _limits_m(plant: Plant, name: str, dry_run_m: float, crest_m: float) -> tuple[float, float]:
    tank = plant.tanks[name]
    high_m = min(tank.height_m, crest_m, tank.height_m if tank.high_float_m is None else tank.high_float_m)
    return min(max(tank.reserve_m, tank.low_float_m or 0, dry_run_m), high_m), high_m


def stations(plant: Plant) -> list[Station]:
    actuators = plant.actuators
    members: dict[tuple[str, bool], list[tuple[int, str]]] = {}
    for index, (name, part) in enumerate(actuators.items()):
        members.setdefault((part.tank, part.fills), []).append((index, name))
    dry_run_m, crest_m = dict.fromkeys(plant.tanks, 0.0), dict.fromkeys(plant.tanks, float("inf"))
    for pump in plant.pumps.values():
        if pump.source:
            dry_run_m[pump.source] = max(dry_run_m[pump.source], pump.dry_run_m or 0)
    for weir in plant.weirs.values():
        if not weir.to:
            crest_m[weir.source] = min(crest_m[weir.source], weir.crest_m)
    rows = {name: index for index, name in enumerate(plant.tanks)}
    found = []
    for (tank, fills), own in members.items():
        drives, names = zip(*own, strict=True)
        stops_m = [levels[1] for name in names if (levels := plant.switch_levels(actuators[name]))]
        ends = [end for name in names for end in (actuators[name].source, actuators[name].to)]
        found.append(
            Station(
                tank,
                rows[tank],
                fills,
                names,
                drives,
                sum(rated_flow_m3s(plant, actuators[name], together=True) for name in names),
                *_limits_m(plant, tank, dry_run_m[tank], crest_m[tank]),
                min(stops_m) if fills else max(stops_m),
                frozenset(end for end in ends if end and end != tank),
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
