"""What lies downstream: the guard adds no flow that would only move a spill, or make one.

It takes back what the other rules added to a drive. It never lowers what the controller asked for.
"""

import numpy as np

from controllers.stations import Station
from twin.kernel.compiled import Record, Rows, inlined, layout, row
from twin.kernel.panel import gauge_of
from twin.kernel.records import OUTSIDE
from twin.model.plant import Plant

# Levels, as shares of the level at which a tank spills
CROWDED = 0.75  # above this, a tank takes no extra water from one that is less full
FULL = 0.97  # and above this, from any
BAND = 0.05  # how far it must fall again, so that pumps do not short-cycle

OUTLET = layout(
    top_m=float,  # of the drive's own tank
    below=int,  # the tank that it delivers to, unless a spill there would matter less
    below_top_m=float,
    usual_share=float,  # of that, up to which its own pumps let it fill anyway
    most_share=float,  # beyond which the tank below takes nothing extra
    overflows=bool,  # it delivers to a brook
    fuller=bool,  # the guard then adds no more than the level switches would
    crowded=bool,  # and then nothing at all
)


def outlets(plant: Plant, found: list[Station]) -> Rows | None:
    """A row of OUTLET for each drive. None if nothing lies downstream of any."""
    actuators, tops_m = plant.actuators, plant.spill_levels_m
    rows, places = np.zeros(len(actuators), OUTLET), {name: place for place, name in enumerate(plant.tanks)}
    rows["below"] = OUTSIDE
    usual_m = {station.tank: station.range_m[1] for station in found if not station.throttles}
    for station in found:
        for drive, name in zip(station.drives, station.pumps, strict=True) if not station.fills else ():
            outlet, part, weight = rows[drive], actuators[name], plant.tanks[station.tank].spill_weight
            outlet["top_m"], outlet["overflows"] = tops_m[station.tank] or 1, plant.overflows(part)
            if part.to and (below_weight := plant.tanks[part.to].spill_weight) >= weight:
                outlet["below"], outlet["below_top_m"] = places[part.to], tops_m[part.to] or 1
                outlet["usual_share"] = usual_m.get(part.to, 0) / outlet["below_top_m"]
                outlet["most_share"] = FULL if below_weight == weight else CROWDED
    return rows if ((rows["below"] != OUTSIDE) | rows["overflows"]).any() else None


@inlined
def spare_downstream(
    panel: Record,
    limits: Record,
    drives: Record,
    outlets_at: int,
    asked: Record,
    switches: Record,
    settings: Record,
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
            outlet.fuller = share > max(own_share, outlet.usual_share) - (BAND if outlet.fuller else 0.0)
            outlet.crowded = share > max(own_share, CROWDED) - (BAND if outlet.crowded else 0.0)
        if outlet.crowded:
            settings[drive] = min(settings[drive], asked[drive])
        elif outlet.fuller or outlet.overflows:
            settings[drive] = min(settings[drive], max(asked[drive], switches[drive]))
        stand &= settings[drive] == asked[drive]
    return stand
