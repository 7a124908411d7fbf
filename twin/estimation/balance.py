"""A tank's water balance, solved for its pumps' capacities and the flow that nobody meters.

In each interval between two level readings,

    change of volume / time = unmetered flow + metered flow + sum(capacity x gain x setting).

The unmetered flow and its trend wander like random walks, while a pump changes the level's slope at once;
that tells them apart. The readings have noise, and a pump may have switched at any moment between two. All of
this is linear with a banded covariance: generalised least squares, in time proportional to the log.

`estimate_capacities` gives the capacities, and `fit_noise` with `smooth` the unmetered flow for any capacities.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import repeat

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.linalg.lapack import dtbtrs
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize

from twin.series import Floats

MIN_READINGS = 20
_NOISE_M = (2e-4, 0.3)
_TUNING_READINGS = 7200
_RATING_SIGMA = 0.5  # the rated capacity counts as one more measurement, with this relative error
_PRECISE = 0.003  # a relative error that is not worth improving
_LONGEST_DRIFT_S = 600
_STORM_S = 7200
_ROUGHEST = 1e4
_BLOCKS = 12
_OUTLIER = 3.0  # standard deviations


@dataclass(frozen=True, eq=False)
class Balance:
    """One tank's n readings, and what happened in the n - 1 intervals between them."""

    times_s: Floats
    volumes_m3: Floats
    areas_m2: Floats  # of the surface at each reading
    pumps: list[int]  # the place of each of its pumps among the capacities; they are the columns below
    settings: Floats  # the mean in each interval
    timing_sigma: Floats  # the standard deviation of that mean
    gains: Floats  # 1 for a pump that fills this tank and -1 for one that empties it; less at a higher lift
    metered_m3s: Floats  # the net flow into the tank that is known
    usable: NDArray[np.bool_]  # false where the balance does not hold, as in a gap or a spill
    roughness: Floats | None = None  # between each two intervals, a factor on the unmetered flow's variance

    def part(self, first: int, last: int) -> "Balance":
        """From reading `first` to reading `last`."""
        at, within = slice(first, last + 1), slice(first, last)
        return Balance(
            *(self.times_s[at], self.volumes_m3[at], self.areas_m2[at], self.pumps),
            *(self.settings[within], self.timing_sigma[within], self.gains[within]),
            *(self.metered_m3s[within], self.usable[within]),
            None if self.roughness is None else self.roughness[first : last - 1],
        )

    def thinned(self, stride: int) -> "Balance":
        """With only every `stride`-th reading."""
        seconds = np.diff(self.times_s)[:, None]
        at = np.append(np.arange(0, len(seconds), stride), len(seconds))
        longer_s = np.diff(self.times_s[at])[:, None]

        def total(each: Floats) -> Floats:
            return np.add.reduceat(each, at[:-1])

        running_s = (self.settings + 1e-12) * seconds
        return Balance(
            *(self.times_s[at], self.volumes_m3[at], self.areas_m2[at], self.pumps),
            settings=total(self.settings * seconds) / longer_s,
            timing_sigma=np.sqrt(total((self.timing_sigma * seconds) ** 2)) / longer_s,
            gains=total(self.gains * running_s) / total(running_s),
            metered_m3s=total(self.metered_m3s * seconds[:, 0]) / longer_s[:, 0],
            usable=np.logical_and.reduceat(self.usable, at[:-1]),
        )


@dataclass(frozen=True)
class Noise:
    level_m: float
    flow_sigma_m3s: float  # how far the unmetered flow typically moves in a second
    trend_sigma_m3s2: float  # and how far its trend does


@dataclass(frozen=True, eq=False)
class Capacities:
    flows_m3s: Floats
    errors_m3s: Floats  # standard errors; near half the rating where the log tells nothing


@dataclass(frozen=True, eq=False)
class Smoothed:
    volumes_m3: Floats  # at each reading, without the noise
    unmetered_m3s: Floats  # net into the tank in each interval; where not usable, what the pumps alone imply
    settings: Floats  # as in Balance, with the moments of switching that the levels show


class _Changes:
    """Second differences of the balance, which are free of the unmetered flow's size and trend."""

    def __init__(self, balance: Balance, flows_m3s: Floats) -> None:
        seconds = np.diff(balance.times_s)
        self.slopes = np.diff(balance.volumes_m3) / seconds - balance.metered_m3s
        self.full_m3s = balance.gains * flows_m3s[balance.pumps]
        self.left_over = self.slopes - (self.full_m3s * balance.settings).sum(axis=1)
        self.timing = (balance.timing_sigma * self.full_m3s) ** 2
        scale = max(np.abs(self.slopes).max(), np.abs(self.full_m3s).max(initial=1e-6))
        variances = self.timing.sum(axis=1) + np.where(balance.usable, 0, (30 * scale) ** 2)
        waits_s = (seconds[1:] + seconds[:-1]) / 2
        of_trends = _differences(len(waits_s)) @ sparse.diags(1 / waits_s)
        self.change = of_trends @ _differences(len(seconds))
        self.per_metre = (
            sparse.diags(1 / seconds) @ _differences(len(seconds) + 1) @ sparse.diags(balance.areas_m2)
        )
        of_levels = self.change @ self.per_metre
        self._level_bands = _bands(of_levels @ of_levels.T)
        self._timing_bands = _bands(self.change @ sparse.diags(variances) @ self.change.T)
        rough_waits_s = waits_s if balance.roughness is None else waits_s * balance.roughness
        self._flow_bands = _bands(of_trends @ sparse.diags(rough_waits_s) @ of_trends.T)
        self._trend_waits_s = (rough_waits_s[1:] + rough_waits_s[:-1]) / 2

    def factor(self, noise: Noise) -> Floats:
        bands = noise.level_m**2 * self._level_bands + self._timing_bands
        bands += noise.flow_sigma_m3s**2 * self._flow_bands
        bands[0] += noise.trend_sigma_m3s2**2 * self._trend_waits_s + 1e-14 * bands[0]
        return np.asarray(cholesky_banded(bands, lower=True, check_finite=False))


def _differences(count: int) -> sparse.csr_matrix:
    return sparse.diags([-1.0, 1.0], [0, 1], shape=(count - 1, count), format="csr")


def _bands(matrix: sparse.csr_matrix) -> Floats:
    return np.array([np.pad(matrix.diagonal(-offset), (0, offset)) for offset in range(4)])


def _whitened(factor: Floats, changes: Floats) -> Floats:
    return np.asarray(dtbtrs(factor, changes, uplo="L")[0])


def fit_noise(balance: Balance, flows_m3s: Floats, near: Noise | None = None) -> Noise:
    """The most likely noise of the sensor and wander of the flow, from stretches all over the log."""
    intervals = len(balance.usable)
    count = 1 if intervals <= _TUNING_READINGS else 6
    length = min(intervals, _TUNING_READINGS // count)
    # Stretches begin at usable intervals, so that a long outage does not take their place.
    usable = np.flatnonzero(balance.usable) if balance.usable.any() else np.zeros(1, int)
    starts = np.minimum(usable[np.arange(count) * len(usable) // count], intervals - length)
    parts = [_Changes(balance.part(start, start + length), flows_m3s) for start in starts]
    jumps = [part.change @ part.left_over for part in parts]

    def misfit(logs: Floats) -> float:
        total = 0.0
        for part, each in zip(parts, jumps, strict=True):
            factor = part.factor(Noise(*np.exp(logs)))
            residuals = _whitened(factor, each)
            total += np.log(factor[0]).sum() + 15.5 * np.log1p(residuals**2 / 30).sum()  # Student's t
        return total

    step_s, area_m2 = np.median(np.diff(balance.times_s)), np.median(balance.areas_m2)
    flow_sigma = np.log(0.01 * area_m2 / step_s**1.5)  # as large as 1 cm of noise, over one step
    trend_sigma = flow_sigma - np.log(step_s)
    bounds = [np.log(_NOISE_M), (flow_sigma - 13, flow_sigma + 6), (trend_sigma - 14, trend_sigma + 5)]
    guesses = [
        np.array([np.log(0.01), flow_sigma + 2 * shift, trend_sigma + 3 * shift]) for shift in range(-4, 2)
    ]
    if near:
        guesses.append(np.clip(np.log(astuple(near)), *np.array(bounds).T))
    start = min(guesses, key=misfit)
    simplex = start + np.vstack([np.zeros(3), -np.eye(3)])
    options = {"initial_simplex": simplex, "xatol": 0.3, "fatol": 1.0}
    return Noise(
        *np.exp(minimize(misfit, start, method="Nelder-Mead", bounds=bounds, options=options).x).tolist()
    )


def estimate_capacities(balances: Sequence[Balance], rated_m3s: Floats) -> Capacities:
    """Each pump's flow at full speed, from all the tanks that it fills or empties."""
    chosen = [_best_spaced(balance, rated_m3s) for balance in balances]
    balances, noise = [balance for balance, _ in chosen], [each for _, each in chosen]
    flows, _ = _robust_fit(list(map(_regression, balances, repeat(rated_m3s), noise)), rated_m3s)
    # The noise depends on the capacities, and they on the noise.
    noise = list(map(fit_noise, balances, repeat(flows), noise))
    flows, _ = _robust_fit(list(map(_regression, balances, repeat(flows), noise)), rated_m3s)
    rough = list(map(_with_roughness, balances, repeat(flows), noise))
    problems = map(_regression, rough, repeat(flows), map(fit_noise, rough, repeat(flows), noise))
    return Capacities(*_robust_fit(list(problems), rated_m3s))


def _best_spaced(balance: Balance, rated_m3s: Floats) -> tuple[Balance, Noise]:
    """A damped sensor's noise drifts, and passes for flow unless its readings are taken further apart."""

    def judged(each: Balance) -> tuple[Noise, float]:
        noise = fit_noise(each, rated_m3s)
        pumps, *table = _regression(each, rated_m3s, noise)
        errors = _robust_fit([(list(range(len(pumps))), table[0], table[1])], rated_m3s[pumps])[1]
        return noise, float((errors / rated_m3s[pumps]).min(initial=1))

    noise, error = judged(balance)
    while error > _PRECISE and (fewer := balance.thinned(3)).usable.sum() > 10 * MIN_READINGS:
        if np.median(np.diff(fewer.times_s)) > _LONGEST_DRIFT_S:
            break
        fewer_noise, fewer_error = judged(fewer)
        if fewer_error > 0.9 * error:
            break
        balance, noise, error = fewer, fewer_noise, fewer_error
    return balance, noise


def _with_roughness(balance: Balance, flows_m3s: Floats, noise: Noise) -> Balance:
    """A flow moves far more in a storm than on a dry night, and a switch then tells less."""
    seen = balance.usable[1:] & balance.usable[:-1]
    moves = np.diff(smooth(balance, flows_m3s, noise).unmetered_m3s) ** 2 * seen
    window = max(round(_STORM_S / np.median(np.diff(balance.times_s))), 5)
    nearby = uniform_filter1d(moves, window).clip(0)
    usual = np.median(nearby[seen]) if seen.any() else 0
    return replace(balance, roughness=0.5 + np.minimum(nearby / (usual or np.inf), _ROUGHEST))


def _regression(balance: Balance, flows_m3s: Floats, noise: Noise) -> tuple[list[int], Floats, Floats]:
    """The pumps, their settings and the level's slopes, with errors made independent and of size one."""
    changes = _Changes(balance, flows_m3s)
    table = np.column_stack([changes.slopes, balance.gains * balance.settings])
    table = _whitened(changes.factor(noise), changes.change @ table)
    return balance.pumps, table[:, 1:], table[:, 0]


def _robust_fit(problems: list[tuple[list[int], Floats, Floats]], rated: Floats) -> tuple[Floats, Floats]:
    """Huber's regression, so that a spike or the front of a storm does not pull the result."""
    prior = 1 / (_RATING_SIGMA * rated) ** 2
    flows = None
    for _ in range(6):
        normal, scatter, moment = np.diag(prior), np.diag(prior), prior * rated
        for pumps, settings, slopes in problems:
            residuals = np.zeros(len(slopes)) if flows is None else slopes - settings @ flows[pumps]
            weighted = settings * (_OUTLIER / np.maximum(np.abs(residuals), _OUTLIER))[:, None]
            normal[np.ix_(pumps, pumps)] += weighted.T @ settings
            scatter[np.ix_(pumps, pumps)] += weighted.T @ (weighted * np.maximum(residuals**2, 1)[:, None])
            moment[pumps] += weighted.T @ slopes
        inverse = np.linalg.inv(normal)
        flows = inverse @ moment
    # Errors that last, as when a pump rags for a day, do not average out as the rows' own would.
    lasting = np.diag(prior)
    for pumps, settings, slopes in problems:
        scores = (
            settings * np.clip(slopes - settings @ (inverse @ moment)[pumps], -_OUTLIER, _OUTLIER)[:, None]
        )
        sums = np.array([each.sum(axis=0) for each in np.array_split(scores, _BLOCKS)])
        lasting[np.ix_(pumps, pumps)] += sums.T @ sums
    variances = [np.diag(inverse @ each @ inverse) for each in (scatter, lasting)]
    return inverse @ moment, np.sqrt(np.maximum(*variances))


def smooth(balance: Balance, flows_m3s: Floats, noise: Noise) -> Smoothed:
    """Share what the balance leaves over among the sensor, the pumps' timing and the unmetered flow."""
    changes = _Changes(balance, flows_m3s)
    weights = changes.change.T @ cho_solve_banded(
        (changes.factor(noise), True), changes.change @ changes.left_over
    )
    level_errors_m = noise.level_m**2 * (changes.per_metre.T @ weights)
    timing_m3s = changes.timing * weights[:, None]
    return Smoothed(
        volumes_m3=balance.volumes_m3 - level_errors_m * balance.areas_m2,
        unmetered_m3s=changes.left_over - changes.per_metre @ level_errors_m - timing_m3s.sum(axis=1),
        settings=balance.settings + balance.timing_sigma**2 * changes.full_m3s * weights[:, None],
    )
