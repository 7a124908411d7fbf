"""The emergency storage of each tank: the room that is left when its pumps stop."""

from dataclasses import dataclass

from twin.model.plant import Plant


@dataclass(frozen=True)
class Storage:
    filled: bool  # its pumps fill it, so without them it runs down
    limit_m: float  # the reserve of a filled tank, and otherwise the level at which it spills


def storages(plant: Plant) -> dict[str, Storage]:
    """A tank is filled if no pump or valve empties it by its level, and one fills it or a demand draws on it."""
    emptied = {part.tank for part in plant.actuators.values() if not part.fills}
    filled = {part.tank for part in plant.actuators.values() if part.fills}
    filled |= {demand.source for demand in plant.demands.values() if not demand.drains_freely}
    spill_m = plant.spill_levels_m
    return {
        name: Storage(True, tank.reserve_m)
        if name in filled and name not in emptied
        else Storage(False, spill_m[name])
        for name, tank in plant.tanks.items()
    }
