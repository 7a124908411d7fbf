"""Each pump's flow and power at a speed and a level, as two short formulas that a PLC can evaluate on every step.

They are fitted to the twin's hydraulics. A factor for each number of running pumps then covers a shared main, the
levels of other tanks and the error of the fit, so that the total is never too low near a cap.
"""

import numpy as np

from controllers.stations import Station
from twin.kernel.compiled import Record, Rows, inlined, layout
from twin.model.nameplates import notches, rated_flow_m3s
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Floats

SAMPLES = 400  # for each pump alone, and for each number of pumps together
NEAR_CAP = 0.15  # the factors fit the samples within this share of a cap
LARGE_SHARE = 0.75  # of the largest pump's flow
READING_SHARE = 0.003  # of a total that depends on the level, for the error of its reading

_FLOW_TERMS, _POWER_TERMS = [f"q{n}" for n in range(6)], [f"p{n}" for n in range(5)]
# A station's rows run from its largest pump to its smallest.
RATING = layout(
    drive=int,
    large=bool,
    lowest=float,  # setting, while it runs
    top=float,
    **dict.fromkeys([*_FLOW_TERMS, *_POWER_TERMS], float),
    flow_factor=float,  # of the station's total: the first row's with one pump running, and so on
    power_factor=float,
)


@inlined
def flow_m3s(pump: Record, speed: float, level_m: float) -> float:
    """By the affinity laws, its square is close to linear in the level and in the square of the speed."""
    by_level = pump.q3 + level_m * (pump.q4 + level_m * pump.q5)
    return np.sqrt(np.maximum(pump.q0 + pump.q1 * level_m + speed * (pump.q2 + speed * by_level), 0.0))


@inlined
def power_kw(pump: Record, speed: float, level_m: float, flow_m3s: float) -> float:
    per_m3s = pump.p1 + pump.p2 * level_m + speed * (pump.p3 * speed + pump.p4 * flow_m3s)
    return pump.p0 * speed * speed * speed + flow_m3s * per_m3s


def _each(pumps: Rows, speeds: Floats, level_m: Floats) -> Floats:
    """Flows and powers, with pumps on the last axis."""
    terms, level_m = pumps.view(np.recarray), np.asarray(level_m)[..., None]
    flows_m3s = flow_m3s.py_func(terms, speeds, level_m)
    return np.array([flows_m3s, power_kw.py_func(terms, speeds, level_m, flows_m3s)]) * (speeds > 0)


def totals(pumps: Rows, speeds: Floats, level_m: Floats) -> Floats:
    """The station's flow and power as the guard takes them."""
    factors = pumps[np.count_nonzero(speeds, axis=-1) - 1]
    flow, power = _each(pumps, speeds, level_m).sum(axis=-1)
    return np.array([flow * factors["flow_factor"], power * factors["power_factor"]])


def _fit(pumps: Rows, place: int, names: list[str], terms: Floats, wanted: Floats, weights: Floats) -> None:
    fitted = np.linalg.lstsq((terms * weights).T, wanted * weights, rcond=1e-9)[0]
    for name, value in zip(names, fitted, strict=True):
        pumps[name][place] = float(f"{value:.10g}") if abs(value) > 1e-11 * abs(fitted).max() else 0.0


def _factor(true: Floats, estimated: Floats, cap: float | None) -> float:
    cap = min(cap or np.inf, true.max())
    near = (true > (1 - NEAR_CAP) * cap) & (estimated > 0)
    ratios = np.minimum(true, (1 + NEAR_CAP) * cap)[near] / estimated[near]
    # A sample misses the very worst case by a small part of the fit's scatter.
    return float(ratios.max() + 0.1 * np.std(true[near] / estimated[near])) if near.any() else 1.0


def ratings(plant: Plant, station: Station) -> Rows:
    """A row of RATING for each pump of a station that has rules."""
    rules, parts, count = plant.rules[station.tank], plant.actuators, len(station.pumps)
    sizes_m3s = np.array([rated_flow_m3s(plant, parts[name]) for name in station.pumps])
    order = np.argsort(-sizes_m3s, kind="stable")
    names, pumps = [station.pumps[place] for place in order], np.zeros(count, RATING)
    pumps["drive"], pumps["large"] = (
        np.take(station.drives, order),
        sizes_m3s[order] >= LARGE_SHARE * max(sizes_m3s),
    )
    pumps["lowest"] = [max(round(getattr(parts[n], "min_speed", 0), 3), 1 / notches(parts[n])) for n in names]
    pumps["top"] = [rules.top_setting(parts[name]) for name in names]
    rates, draws = LinkRates(plant, names), np.random.default_rng(0)

    def shares(*shape: int) -> Floats:
        return draws.uniform(-0.2, 1.2, shape).clip(0, 1)  # often at an end

    def truth(speeds: Floats, levels_m: dict[str, Floats], others: dict[str, Floats]) -> Floats:
        found = rates(levels_m, others | dict(zip(names, speeds.T, strict=True)))
        return np.array([[each[name] for name in names] for each in found])

    level_m = station.low_m + (station.high_m - station.low_m) * shares(SAMPLES)
    speeds = pumps["lowest"] + (pumps["top"] - pumps["lowest"]) * shares(SAMPLES, count)
    for place, alone in enumerate(np.eye(count)):
        s, h, (q, kw) = (
            speeds[:, place],
            level_m,
            truth(speeds * alone, {station.tank: level_m}, {})[:, place],
        )
        terms = np.array([s**0, h, s, s * s, s * s * h, s * s * h * h])
        _fit(pumps, place, _FLOW_TERMS, terms, q * q, (q > 0) / (q + (q.max() or 1)))
        _fit(pumps, place, _POWER_TERMS, np.array([s**3, q, q * h, q * s * s, q * q * s]), kw, s)
    levels_m = {name: tank.height_m * shares(SAMPLES) for name, tank in rates.plant.tanks.items()}
    others = {name: shares(SAMPLES).round() for name in rates.plant.actuators}
    ranks = draws.random((SAMPLES, count)).argsort()
    for place, pump in enumerate(pumps):
        chosen = speeds * (ranks <= place)
        true = truth(chosen, levels_m | {station.tank: level_m}, others).sum(axis=1)
        estimated = _each(pumps, chosen, level_m).sum(axis=-1)
        steady = np.allclose(estimated[0], _each(pumps, chosen, level_m[::-1])[0].sum(axis=-1))
        flow_factor = _factor(true[0], estimated[0], rules.max_flow_m3s)
        pump["flow_factor"] = round(flow_factor * (1 if steady else 1 + READING_SHARE), 6)
        pump["power_factor"] = round(
            _factor(true[1], estimated[1], rules.max_power_kw) * (1 + READING_SHARE), 6
        )
    return pumps
