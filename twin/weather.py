"""Generated flows, a block at a time. Each random part has a stream of its own, so a longer run
begins exactly as a shorter one does, and a change to one flow leaves the others alone."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from twin.clock import DAY_MS, HOUR_MS, WEEK_MS, is_weekend, since_midnight_ms, to_local_ms
from twin.conditions import Conditions
from twin.kernel.compiled import compiled
from twin.model.flows import Demand, Flow, Inflow, Peak, Spikes
from twin.model.plant import Plant
from twin.model.scenario import Storms
from twin.series import Floats, Series, Times

BLOCK = 16_384
ALL_BLOCKS = 2_000_000  # values held at once, however many flows there are
SMOOTH_STEP_MS = 300_000  # for flows that are not drawn anew on each step
REGIME_SPELL_MS = 2 * WEEK_MS  # of storms, under shifting rain
STORM_RATES = {"low": 0.4, "normal": 1.0, "high": 2.0}

Part = Callable[[Times], Floats]  # called on one block of times after another
Event = tuple[float, float, Callable[[Floats], Floats]]  # start, length, flow by time since the start


def stream(seed: int, *names: str) -> np.random.Generator:
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])


def in_blocks(plant: Plant, conditions: Conditions, grid_ms: int, values: Part) -> Iterator[Series]:
    size = min(BLOCK, ALL_BLOCKS // (len(plant.inflows) + len(plant.demands) + 1))
    block_ms = size * grid_ms
    for start_ms in range(conditions.start_ms, conditions.end_ms, block_ms):
        edges = np.arange(start_ms, min(start_ms + block_ms, conditions.end_ms) + grid_ms, grid_ms)
        yield Series(edges, values(edges[:-1]))


def _regime_means(flow: Flow, conditions: Conditions) -> Part:
    means = flow.regime_means_m3s
    if not means or conditions.regime != "shifting":
        mean = (
            {str(key): value for key, value in means.items()}[conditions.regime] if means else flow.mean_m3s
        )
        return lambda times: np.full(len(times), mean)
    levels, rain, state = np.array([means["low"], means["normal"], means["high"]]), stream(conditions.seed), 1

    def shifting(times: Times) -> Floats:
        nonlocal state
        draws = rain.random(len(times))
        moves = (draws < flow.switch_probability).astype(np.int32) + (draws < flow.switch_probability / 2)
        states = (state + np.cumsum(moves)) % 3
        state = states[-1]
        return levels[states]

    return shifting


def _bumps(peaks: list[Peak], hours: Floats) -> Floats:
    total = np.zeros(len(hours))
    for peak in peaks:
        distance_h = (hours - since_midnight_ms(peak.at) / HOUR_MS + 12) % 24 - 12
        total += peak.flow_m3s * np.exp(-0.5 * (distance_h / peak.sigma_h) ** 2)
    return total


def _daily(flow: Flow, storms: Storms | None, offsets: Series) -> Callable[[Floats, Times], Floats] | None:
    """Applies the time of day and of the week to a base flow."""
    own = flow.hourly_factors or flow.weekend_hourly_factors or flow.peaks or flow.weekend_peaks
    if not own and not storms:
        return None
    hours = np.arange(DAY_MS // 10_000) / 360  # tabulated every 10 s, for a weekday and then a weekend day
    weekday = flow.hourly_factors or [1.0] * 24
    factors = np.repeat([*weekday, *(flow.weekend_hourly_factors or weekday)], 360)
    if storms and not own:
        # Lowest before dawn, with morning and evening peaks.
        wave = -0.75 * np.cos((hours - 3) * np.pi / 12) - 0.45 * np.cos((hours - 3) * np.pi / 6)
        factors = np.tile(1 + storms.daily_swing * wave / 1.2, 2)
    weekend_peaks = flow.peaks if flow.weekend_peaks is None else flow.weekend_peaks
    bumps = np.concatenate((_bumps(flow.peaks, hours), _bumps(weekend_peaks, hours)))

    def apply(base: Floats, times: Times) -> Floats:
        local = to_local_ms(times, offsets)
        slots = (local % DAY_MS + DAY_MS * is_weekend(local)) // 10_000
        return base * factors[slots] + bumps[slots]

    return apply


@compiled
def _correlate(noise: Floats, previous: float, memory: float) -> None:
    fresh = np.sqrt(1 - memory * memory)
    for index in range(len(noise)):
        previous = noise[index] = memory * previous + fresh * noise[index]


def _noise(flow: Flow, step_s: float, draws: np.random.Generator) -> Part:
    previous = draws.standard_normal()

    def noise(times: Times) -> Floats:
        nonlocal previous
        values = draws.standard_normal(len(times))
        if flow.correlation_s:
            _correlate(values, previous, np.exp(-step_s / flow.correlation_s))
            previous = values[-1]
        return flow.noise_m3s * values

    return noise


def _events(events: Iterator[Event]) -> Part:
    coming, active = next(events), []

    def total(times: Times) -> Floats:
        nonlocal coming, active
        while coming[0] <= times[-1]:
            active.append(coming)
            coming = next(events)
        flow = np.zeros(len(times))
        for start_ms, length_ms, shape in active:
            first, last = np.searchsorted(times, np.ceil([start_ms, start_ms + length_ms]).astype(np.int64))
            flow[first:last] += shape(times[first:last].astype(np.float64) - start_ms)
        active = [event for event in active if event[0] + event[1] > times[-1]]
        return flow

    return total


def _spikes(spikes: Spikes, time_ms: float, draws: np.random.Generator) -> Iterator[Event]:
    while True:
        time_ms += draws.exponential(DAY_MS / spikes.per_day)
        yield time_ms, spikes.duration_s * 1000, lambda since: np.full(len(since), spikes.flow_m3s)


def _hydrograph(peak_m3s: float, rise_ms: float) -> Callable[[Floats], Floats]:
    return lambda since: peak_m3s * (since / rise_ms * np.exp(1 - since / rise_ms)) ** 2


def _storms(
    storms: Storms, flow: Flow, conditions: Conditions, local: np.random.Generator
) -> Iterator[Event]:
    """Every inflow meets the same storms, each with some local luck."""
    sky, time_ms = stream(conditions.seed, "storms"), float(conditions.start_ms)
    while True:
        if (rate := STORM_RATES.get(conditions.regime)) is None:
            spell = stream(conditions.seed, "spell", str((time_ms - conditions.start_ms) // REGIME_SPELL_MS))
            rate = spell.choice(list(STORM_RATES.values()))
        mean_ms = WEEK_MS / (storms.per_week * rate)
        close_ms = min(4 * storms.rise_h * HOUR_MS, mean_ms)
        apart_ms = (mean_ms - storms.clustering * close_ms) / (1 - storms.clustering)
        time_ms += sky.exponential(close_ms if sky.random() < storms.clustering else apart_ms)
        peak_m3s = (
            flow.mean_m3s
            * storms.peak_ratio
            * sky.lognormal(0, storms.peak_spread)
            * local.lognormal(0, 0.15)
        )
        rise_ms = storms.rise_h * HOUR_MS * sky.lognormal(0, 0.4)
        yield time_ms, 8 * rise_ms, _hydrograph(peak_m3s, rise_ms)


def demand_errors(conditions: Conditions) -> Series:
    """The scenario's factor on every demand, in each hour from the start. Without noise it is a single 1."""
    if not (noise := conditions.scenario.demand_noise):
        return Series(np.array([conditions.start_ms, conditions.end_ms]), np.ones(1))
    edges_ms = np.arange(conditions.start_ms, conditions.end_ms + HOUR_MS, HOUR_MS)
    return Series(
        edges_ms, np.maximum(stream(conditions.seed, "demand").normal(1, noise, len(edges_ms) - 1), 0)
    )


def with_errors(flow: Series, errors: Series) -> Series:
    edges_ms = np.union1d(flow.edges_ms, errors.between(flow.edges_ms[0], flow.edges_ms[-1]).edges_ms)
    return Series(edges_ms, flow.at(edges_ms[:-1]) * errors.at(edges_ms[:-1]))


def flow_blocks(
    plant: Plant, name: str, flow: Flow, conditions: Conditions, offsets: Series
) -> Iterator[Series]:
    """One flow in m3/s over the whole run: its log, or else what the plant file describes."""
    blocks = _flow_blocks(plant, name, flow, conditions, offsets)
    if isinstance(flow, Demand) and conditions.scenario.demand_noise:
        return map(partial(with_errors, errors=demand_errors(conditions)), blocks)
    return blocks


def _flow_blocks(
    plant: Plant, name: str, flow: Flow, conditions: Conditions, offsets: Series
) -> Iterator[Series]:
    scale, storms, seed = conditions.scenario.flow_scale, conditions.scenario.storms, conditions.seed
    if log := conditions.logged.get(name):
        return iter([log if scale == 1 else log.scaled(scale)])
    base, daily = _regime_means(flow, conditions), _daily(flow, storms, offsets)
    gamma = stream(seed, name, "gamma") if flow.gamma_shape else None
    extras = []
    if flow.noise_m3s:
        extras.append(_noise(flow, plant.step_s, stream(seed, name, "noise")))
    if flow.spikes:
        extras.append(_events(_spikes(flow.spikes, conditions.start_ms, stream(seed, name, "spikes"))))
    each_step = bool(extras or gamma or (flow.regime_means_m3s and conditions.regime == "shifting"))
    if storms and storms.per_week and isinstance(flow, Inflow):
        extras.append(_events(_storms(storms, flow, conditions, stream(seed, name, "storms"))))

    def values(times: Times) -> Floats:
        total = daily(base(times), times) if daily else base(times)
        if gamma and flow.gamma_shape:
            total *= gamma.gamma(flow.gamma_shape, 1 / flow.gamma_shape, len(times))
        for extra in extras:
            total += extra(times)
        return np.maximum(total, 0) * scale

    smooth_ms = SMOOTH_STEP_MS if daily else conditions.end_ms - conditions.start_ms
    return in_blocks(plant, conditions, plant.step_ms if each_step else smooth_ms, values)
