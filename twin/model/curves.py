"""Curves as datasheets and surveys give them, as the straight segments that the twin works with."""

import math

import numpy as np

Points = list[tuple[float, float]]

STEEPEST = 20  # EPANET fits no higher power of the flow
SLIVER = 1e-3  # the area of a level stretch in a volume table, as a share of the area above it


def _power_law(points: Points) -> tuple[Points, float] | None:
    """The three points and the C of head = A - B flow^C, where EPANET would fit that."""
    if len(points) == 1:
        flow_m3s, head_m = points[0]
        points = [(0.0, head_m * 4 / 3), points[0], (2 * flow_m3s, 0.0)]
    if len(points) != 3 or points[0][0] != 0:
        return None
    (_, shutoff_m), (design_m3s, design_m), (last_m3s, last_m) = points
    power = math.log((shutoff_m - last_m) / (shutoff_m - design_m)) / math.log(last_m3s / design_m3s)
    return (points, power) if power <= STEEPEST else None


def head_segments(points: Points) -> Points:
    """A duty point, or three points from shut-off, as a smooth curve down to no head. Others stay as they are."""
    if not (fitted := _power_law(points)):
        return points
    ((_, shutoff_m), (design_m3s, design_m), (last_m3s, last_m)), power = fitted
    # A curve that flattens out would never reach no head.
    runout = math.exp(min(math.log(shutoff_m / (shutoff_m - last_m)) / power, math.log(4)))
    flows_m3s = np.interp(
        np.arange(1, 49), [0, 20, 36, 48], [0, design_m3s, last_m3s, last_m3s * runout]
    ).tolist()
    segments = [(0.0, shutoff_m)]
    for flow_m3s in flows_m3s:
        head_m = max(shutoff_m - (shutoff_m - design_m) * (flow_m3s / design_m3s) ** power, 0.0)
        if head_m < segments[-1][1] - 1e-9 * shutoff_m:
            segments.append((flow_m3s, head_m))
    return segments


def kept_straight(points: Points) -> Points:
    """The same straight segments, with a point added if they would be read as a smooth curve."""
    if len(points) != 3 or not _power_law(points):
        return points
    (_, shutoff_m), (flow_m3s, head_m), _ = points
    return [points[0], (flow_m3s / 2, (shutoff_m + head_m) / 2), *points[1:]]


def volumes_from_floor(points: Points) -> Points:
    """A table of levels and volumes that begins with [0, 0]. What lies below level 0 never moves."""
    if points[0][0] > 0:
        points = [(0.0, 0.0), *points]
    points = [(level_m, volume_m3 - points[0][1]) for level_m, volume_m3 in points]
    first = next((index for index, (_, volume_m3) in enumerate(points) if volume_m3), 0)
    if first < 2 or points[first][0] <= points[first - 1][0]:
        return points
    # Each volume needs a level of its own.
    empty_m, (level_m, volume_m3) = points[first - 1][0], points[first]
    return [points[0], (empty_m, SLIVER * volume_m3 * min(empty_m / (level_m - empty_m), 1)), *points[first:]]
