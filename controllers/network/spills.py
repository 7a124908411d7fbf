"""How a network's spills are counted when runs are compared."""

from twin.model.plant import Plant
from twin.results import Result

STREET = 10.0  # spills, for a m3 that floods a street


def spilled_m3(plant: Plant, result: Result) -> float:
    """With each tank's weight."""
    return sum(plant.tanks[name].spill_weight * tank.overflow_m3 for name, tank in result.tanks.items())


def by_weight(plant: Plant) -> str:
    """What a sentence about `spilled_m3` must add."""
    return ", by each tank's spill_weight" * any(tank.spill_weight != 1 for tank in plant.tanks.values())


def flooded_m3(plant: Plant, result: Result) -> float:
    """At a model's nodes that are no tanks. It is part of the overflow."""
    tanks = {name.casefold() for name in plant.tanks}
    flooding_m3 = result.notes.get("engine", {}).get("flooding_m3", {})
    return sum(own_m3 for node, own_m3 in flooding_m3.items() if node.casefold() not in tanks)
