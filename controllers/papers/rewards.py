"""The two studies' rewards, for each station of any plant, as a risk part and a cost part.

A tank with a target level takes the thesis's reward: the gain in utility, with no cost part. Any other takes
the poster's: the fall in level, less k x freeboard x cost. Where pumps fill the tank that is mirrored: the
rise in level, less k x the depth above the reserve x cost.
"""

import numpy as np

from controllers.stations import stations
from twin.kernel.compiled import Record, Rows, address, inlined, layout, pointer
from twin.kernel.hydraulics import link_of, tank_of
from twin.model.plant import Plant

POSTER_K = 0.108

GOAL = layout(
    tank=int,
    drives_at=int,
    drive_count=int,
    fills=bool,
    has_target=bool,
    target_m=float,
    limit_m=float,  # the level that the pumps must keep away from
    top_area_m2=float,
    k=float,
    # As they stood at `mark`
    level_m=float,
    overflow_m3=float,
    cost=float,
)


@inlined
def utility(level_m: float, target_m: float, height_m: float) -> float:
    return 100.0 - (level_m - target_m) ** 2 - max(level_m - height_m, 0.0) ** 2


@inlined
def _spent(net: Record, goal: Record) -> float:
    cost = 0.0
    for place in range(goal.drive_count):
        cost += link_of(net, pointer(goal.drives_at, np.int64)[place]).cost
    return cost


@inlined
def mark(net: Record, goal: Record) -> None:
    """Call before the steps that are to be rewarded."""
    tank = tank_of(net, goal.tank)
    goal.level_m, goal.overflow_m3, goal.cost = tank.level_m, tank.overflow_m3, _spent(net, goal)


@inlined
def reward_parts(net: Record, goal: Record) -> tuple[float, float]:
    """The risk and cost parts since `mark`. The reward is their sum."""
    tank = tank_of(net, goal.tank)
    spilled_m = (tank.overflow_m3 - goal.overflow_m3) / goal.top_area_m2
    if goal.has_target:
        after = utility(tank.level_m + spilled_m, goal.target_m, tank.height_m)
        return after - utility(goal.level_m, goal.target_m, tank.height_m), 0.0
    sign = -1.0 if goal.fills else 1.0
    margin_m = max(sign * (goal.limit_m - goal.level_m), 0.0)
    risk = sign * (goal.level_m - tank.level_m) - spilled_m
    return risk, -goal.k * margin_m * (_spent(net, goal) - goal.cost)


class Goals:
    """A GOAL for each of `stations(plant)`. Keep it alive while compiled code reads `rows`."""

    def __init__(self, plant: Plant, k: float = POSTER_K) -> None:
        found = stations(plant)
        self.rows: Rows = np.zeros(len(found), GOAL)
        self._drives = [np.array(station.drives, np.int64) for station in found]
        for goal, station, drives in zip(self.rows, found, self._drives, strict=True):
            tank = plant.tanks[station.tank]
            top_m3 = tank.volume_m3(tank.height_m) - tank.volume_m3(0.999 * tank.height_m)
            goal["tank"], goal["fills"], goal["k"] = station.tank_index, station.fills, k
            goal["drives_at"], goal["drive_count"] = address(drives), len(drives)
            goal["has_target"], goal["target_m"] = tank.target_level_m is not None, tank.target_level_m or 0
            goal["limit_m"] = station.low_m if station.fills else station.high_m
            goal["top_area_m2"] = top_m3 / (0.001 * tank.height_m)
