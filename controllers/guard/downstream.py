"""What lies downstream: the guard adds no flow that would only move a spill, or make one.

It takes back what the other rules added to a drive. It never lowers what the controller asked for.
"""

import math
from collections.abc import Container

import numpy as np

from controllers.stations import Station
from twin.kernel.compiled import Record, Rows, inlined, layout, row
from twin.kernel.panel import gauge_of, thousandths
from twin.kernel.records import OUTSIDE
from twin.model.plant import Plant

# Levels, as shares of the level at which a tank spills
ROOMY = 0.5  # up to this, a tank can relieve one that is about to spill
CROWDED = 0.75  # above this, a tank takes no extra water from one that is less full
FULL = 0.97  # and above this, from any
BAND = 0.05  # how far it must fall again, so that pumps do not short-cycle

OUTLET = layout(
    widest=float,  # setting, that the sewer below can carry
    sparing=bool,  # it delivers to a tank or a brook, so the guard adds no more than the level switches would,
    relieves=bool,  # unless its own tank is about to spill,
    narrowed=bool,  # or has passed a range that ends short of the switches
    top_m=float,  # of the drive's own tank
    below=int,  # the tank that it delivers to, unless spills matter less from there on
    below_top_m=float,
    roomy_share=float,  # beyond which the tank below relieves no other
    most_share=float,  # and takes nothing extra
    filling=bool,  # it has passed the first,
    crowded=bool,  # or the second
)


def outlets(plant: Plant, found: list[Station], tanks: Container[str]) -> Rows | None:
    """A row of OUTLET for each drive, filled in for those of `tanks`. None if nothing lies downstream of them."""
    actuators, tops_m, weights = plant.actuators, plant.spill_levels_m, heaviest_weights(plant)
    rows, places = np.zeros(len(actuators), OUTLET), {name: place for place, name in enumerate(plant.tanks)}
    rows["below"] = OUTSIDE
    rows["widest"] = [
        math.floor(1000 * getattr(part, "widest_setting", 1) + 0.5) / 1000 if part.tank in tanks else 1
        for part in actuators.values()
    ]
    usual_m = {station.tank: station.range_m[1] for station in found if not station.throttles}
    for station in (station for station in found if station.tank in tanks and not station.fills):
        for drive, name in zip(station.drives, station.pumps, strict=True):
            outlet, part, weight = rows[drive], actuators[name], plant.tanks[station.tank].spill_weight
            outlet["top_m"] = tops_m[station.tank] or 1
            outlet["sparing"] = bool(part.to) or plant.overflows(part)
            if not part.to:
                continue
            outlet["relieves"] = weights[part.to] <= weight
            outlet["narrowed"] = station.range_m[1] < (part.start_level_m or 0)
            if weights[part.to] >= weight:
                outlet["below"], outlet["below_top_m"] = places[part.to], tops_m[part.to] or 1
                outlet["roomy_share"] = max(
                    min(usual_m.get(part.to, 0) / outlet["below_top_m"], CROWDED), ROOMY
                )
                outlet["most_share"] = FULL if outlet["relieves"] else CROWDED
    return rows if (rows["sparing"] | (rows["widest"] < 1)).any() else None


def heaviest_weights(plant: Plant) -> dict[str, float]:
    """For each tank, the highest `spill_weight` of it and all that its water passes through."""
    weights = {name: tank.spill_weight for name, tank in plant.tanks.items()}
    feeds = [(link.source, link.to) for link in plant.links.values() if link.source and link.to]
    while lighter := [(source, to) for source, to in feeds if weights[source] < weights[to]]:
        for source, to in lighter:
            weights[source] = max(weights[source], weights[to])
    return weights


@inlined
def spare_downstream(
    panel: Record,
    limits: Record,
    drives: Record,
    outlets_at: int,
    asked: Record,
    switches: Record,
    settings: Record,
    near_limit: bool,
    above_range: bool,
) -> bool:
    """Whether the controller's settings now stand. Without a good level from below, a station looks after itself."""
    stand = True
    for place in range(limits.count):
        drive = drives[place]
        outlet = row(outlets_at, drive, OUTLET)
        if outlet.below != OUTSIDE:
            below, own_share = (
                gauge_of(panel, outlet.below),
                gauge_of(panel, limits.tank).level_m / outlet.top_m,
            )
            share = below.level_m / outlet.below_top_m if below.good else -1.0
            own_share = min(own_share, outlet.most_share)
            outlet.filling = share > outlet.roomy_share - (BAND if outlet.filling else 0.0)
            outlet.crowded = share > max(own_share, CROWDED) - (BAND if outlet.crowded else 0.0)
        urgent = near_limit or (above_range and outlet.narrowed)
        most = outlet.widest
        if outlet.crowded:
            most = 0.0
        elif outlet.sparing and not (urgent and outlet.relieves and not outlet.filling):
            most = thousandths(switches[drive])
        settings[drive] = min(settings[drive], max(asked[drive], most))
        stand &= settings[drive] == asked[drive]
    return stand
