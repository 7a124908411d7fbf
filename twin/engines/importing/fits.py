"""Curves that follow the engine's run where it went, and a probe of the engine elsewhere."""

import numpy as np
from scipy.optimize import lsq_linear

from twin.model.curves import Points
from twin.series import Floats
from twin.units import GRAVITY

RATING_BINS = 24
STORAGE_BINS = 8
LAGS = (1, 4, 16, 64)  # in rows of the log; water in transit blurs the short ones, and drift the long ones
USUAL_MISFIT, REWEIGHTINGS = 0.02, 5  # of a slice's volume
CURVE_ERROR = 0.002


def thinned(xs: Floats, ys: Floats) -> Points:
    """Without the points that their neighbours imply."""
    xs, first = np.unique(np.round(xs, 4), return_index=True)
    ys, kept = ys[first], [0]
    for place in range(1, len(xs) - 1):
        span, ends = slice(kept[-1], place + 2), [kept[-1], place + 1]
        if (abs(np.interp(xs[span], xs[ends], ys[ends]) - ys[span]) > CURVE_ERROR * abs(ys[span])).any():
            kept.append(place)
    return [(float(xs[place]), float(ys[place])) for place in (*kept, len(xs) - 1)]


def rating(
    probed: tuple[Floats, Floats], sill_m: float, levels_m: Floats, flows_m3: Floats, open_s: Floats
) -> Points:
    """Flow by level. Each sample passed `flows_m3` in `open_s`, which is its time times the setting.

    Beyond the levels that were seen, the probed curve is scaled to meet the last of them.
    """
    grid_m, probed_m3s = (
        np.append(first, rest[probed[0] > sill_m]) for first, rest in zip((sill_m, 0), probed, strict=True)
    )
    seen = (open_s > 0) & (levels_m > sill_m + 1e-4)
    if not seen.any() or flows_m3[seen].sum() <= 0:
        return thinned(np.append(grid_m, grid_m[-1] + 0.001), np.append(probed_m3s, probed_m3s[-1]))
    depths = np.sqrt(levels_m[seen] - sill_m)
    bins = (depths / depths.max() * (RATING_BINS - 1e-9)).astype(int)
    times_s, volumes_m3, moments = (
        np.bincount(bins, weights) for weights in (open_s[seen], flows_m3[seen], (open_s * levels_m)[seen])
    )
    used = times_s > 0
    xs, ys = moments[used] / times_s[used], np.maximum(volumes_m3[used] / times_s[used], 0)
    ends = np.interp(xs[[0, -1]], grid_m, probed_m3s)
    low, high = np.divide(ys[[0, -1]], ends, out=np.ones(2), where=ends > 0)
    below, above = grid_m < xs[0], grid_m > xs[-1]
    return thinned(
        np.concatenate((grid_m[below], xs, grid_m[above])),
        np.concatenate((probed_m3s[below] * low, ys, np.maximum(probed_m3s[above] * high, ys[-1]))),
    )


def orifice(
    opening_m: float, upper_m: Floats, lower_m: Floats, flows_m3s: Floats, spans_s: Floats
) -> tuple[float, Floats]:
    """The effective area of the twin's orifice that best gives these flows, and its flows. Depths are over its sill."""
    high_m, low_m = np.maximum(np.maximum(upper_m, lower_m), 0), np.minimum(upper_m, lower_m)
    head_m = np.maximum(high_m - np.maximum(low_m, np.minimum(high_m, opening_m) / 2), 0)
    speeds_m_s = (
        np.sign(upper_m - lower_m) * np.minimum(high_m / opening_m, 1) * np.sqrt(2 * GRAVITY * head_m)
    )
    area_m2 = float((flows_m3s * speeds_m_s) @ spans_s / (speeds_m_s**2 @ spans_s + 1e-12))
    return area_m2, area_m2 * speeds_m_s


def storage(grid_m: Floats, probed_m3: Floats, levels_m: Floats, gains_m3: Floats) -> Floats:
    """The volumes at `grid_m` that best explain how the level answered each row's net gain.

    `levels_m` are at the rows' edges. A few slices of the probed volume each get a factor, which stays 1 where the
    level never went. Rows that fit badly count less: in a cloudburst, much of the gain is still in the sewers.
    """
    edges_m = np.linspace(levels_m.min(), levels_m.max(), STORAGE_BINS + 1)
    if edges_m[-1] - edges_m[0] < 0.02 * grid_m[-1]:
        return probed_m3
    edges_m3 = np.interp(edges_m, grid_m, probed_m3)

    def slices_m3(at_m: Floats) -> Floats:
        return np.clip(np.interp(at_m, grid_m, probed_m3)[:, None] - edges_m3[:-1], 0, np.diff(edges_m3))

    held_m3, gained_m3 = slices_m3(levels_m), np.append(0, np.cumsum(gains_m3))
    pairs = [(slice(lag, None), slice(None, -lag)) for lag in LAGS if lag < len(levels_m)]
    changes_m3 = np.concatenate([held_m3[later] - held_m3[earlier] for later, earlier in pairs])
    surplus_m3 = np.concatenate([gained_m3[later] - gained_m3[earlier] for later, earlier in pairs])
    surplus_m3 -= changes_m3.sum(axis=1)
    weighted_m3, usual_m3 = changes_m3.T, USUAL_MISFIT * np.diff(edges_m3).mean() + 1e-9
    for _ in range(REWEIGHTINGS):
        normal = weighted_m3 @ changes_m3
        normal += np.diag(0.01 * normal.diagonal() + np.diff(edges_m3) ** 2 * 0.1 + 1e-12)
        root = np.linalg.cholesky(normal)
        extra = lsq_linear(root.T, np.linalg.solve(root, weighted_m3 @ surplus_m3), bounds=(-0.9, 20)).x
        weighted_m3 = changes_m3.T / np.maximum(abs(surplus_m3 - changes_m3 @ extra) / usual_m3, 1)
    return probed_m3 + slices_m3(grid_m) @ extra


def system_curve(static_m: float, heads_m: Floats, flows_m3s: Floats, weights: Floats) -> tuple[float, float]:
    """The static head and the resistance of a rising main, from the heads at its start.

    It passes through the mean duty. Where the flow hardly varied, `static_m` gives the slope.
    """
    if weights.sum() <= 0:
        return static_m, 0.0
    squares = flows_m3s**2
    head_m, square = np.average(heads_m, weights=weights), np.average(squares, weights=weights)
    variance = np.average((squares - square) ** 2, weights=weights)
    resistance = (head_m - static_m) / square
    if variance > (0.2 * square) ** 2:
        resistance = np.average((squares - square) * (heads_m - head_m), weights=weights) / variance
    return float(head_m - max(resistance, 0) * square), max(float(resistance), 0.0)
