"""Level and volume, for tanks and for their gauges."""

from twin.kernel.compiled import Record, inlined, row
from twin.kernel.records import FRUSTUM, KNOT, PRISM


@inlined
def interpolate(knots_at: int, count: int, x: float) -> float:
    """The end segments carry on beyond the ends."""
    first, last = 0, count - 1
    while last - first > 1:
        middle = (first + last) >> 1
        if x < row(knots_at, middle, KNOT).x:
            last = middle
        else:
            first = middle
    low, high = row(knots_at, first, KNOT), row(knots_at, last, KNOT)
    return low.y + (high.y - low.y) * (x - low.x) / (high.x - low.x)


@inlined
def look_up(knots_at: int, count: int, x: float) -> float:
    """The end values hold beyond the ends."""
    x = min(max(x, row(knots_at, 0, KNOT).x), row(knots_at, count - 1, KNOT).x)
    return interpolate(knots_at, count, x)


@inlined
def volume_at(tank: Record, level_m: float) -> float:
    if tank.shape == PRISM:
        return level_m * tank.a
    if tank.shape == FRUSTUM:
        return level_m * (tank.a + level_m * (tank.b / 2 + level_m * (tank.c / 3)))
    return interpolate(tank.knots_at, tank.knot_count, level_m)


@inlined
def level_at(tank: Record, volume_m3: float) -> float:
    if tank.shape == PRISM:
        return volume_m3 * tank.per_area
    if tank.shape == FRUSTUM:
        level_m = tank.level_m
        for _ in range(60):
            area_m2 = tank.a + level_m * (tank.b + level_m * tank.c)
            change_m = (volume_m3 - volume_at(tank, level_m)) / area_m2
            level_m = min(max(level_m + change_m, 0.0), tank.height_m)
            if abs(change_m) < 1e-12:
                break
        return level_m
    # The same knots follow with their columns swapped.
    return interpolate(tank.knots_at + 16 * tank.knot_count, tank.knot_count, volume_m3)


@inlined
def set_level(tank: Record, level_m: float) -> None:
    """For training from chosen states. It breaks the water balance."""
    tank.level_m = level_m
    tank.volume_m3 = volume_at(tank, level_m)
