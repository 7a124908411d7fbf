"""Capacities from a station's flow meters, and efficiency and friction from its meters of power."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from twin.estimation.meters import FEWEST_ROWS, Check, Moments, Period, groups_of, total_of, with_speeds
from twin.estimation.station_log import Meter, StationLog
from twin.model.nameplates import rated_flow_m3s, static_lift_m
from twin.model.parts import Actuator, Pump
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Floats

PLAUSIBLE = (0.2, 10.0)  # a capacity over the plant file's; beyond this a tag or a unit is wrong
_EFFICIENCIES = (0.1, 0.95)  # at a pump's best, from wire to water
_PRIOR_SIGMA = 0.2  # of the plant file's flows and efficiencies, and of its friction as a share of the head
_FITTED_ROWS = 1500

Keys = dict[str, dict[str, Any]]  # by the name of each part


def _rounded(number: float) -> float:
    return float(f"{number:.5g}")


def scaled(part: Actuator, factor: float) -> dict[str, Any]:
    """The keys that make it deliver `factor` times the flow at every lift."""
    keys = part.model_dump(exclude_none=True) if factor != 1 else {}
    changed = {key: _rounded(factor * keys[key]) for key in keys.keys() & {"flow_m3s", "shutoff_power_kw"}}
    curves = {
        key: [(_rounded(factor * flow_m3s), other) for flow_m3s, other in keys[key]]
        for key in keys.keys() & {"head_curve", "efficiency_curve"}
    }
    if "level_flow_curve" in keys:
        curves["level_flow_curve"] = [
            (level, _rounded(factor * flow)) for level, flow in keys["level_flow_curve"]
        ]
    return changed | curves


def best_efficiency(pump: Pump) -> float:
    return max(share for _, share in pump.efficiency_curve or [(0, pump.efficiency)])


def with_keys(plant: Plant, keys: Keys) -> Plant:
    tables = ("tanks", "pumps", "valves", "inflows", "demands")
    return plant.changed(
        **{t: {name: keys[name] for name in getattr(plant, t) if name in keys} for t in tables}
    )


@dataclass
class MeterFit:
    plant: Plant
    flows: set[str] = field(default_factory=set)  # the pumps whose capacity a meter gave
    powers: set[str] = field(default_factory=set)  # and whose efficiency
    notes: list[str] = field(default_factory=list)


class _Group:
    """Pumps that meters and mains tie together. Each unknown is a factor, which is 1 in the plant file."""

    def __init__(self, plant: Plant, moments: Moments, checks: list[Check]) -> None:
        self.plant, self.moments, self.checks = plant, moments, checks
        ran = [name for name, shares in moments.shares.items() if np.count_nonzero(shares) >= FEWEST_ROWS]
        self.flows, self.powers = (
            [name for name in ran if any(name in c.meter.pumps and c.meter.quantity == word for c in checks)]
            for word in ("flow", "power")
        )
        self.powers = [name for name in self.powers if name in plant.pumps]
        self._heads_m = {name: max(static_lift_m(plant, plant.pumps[name]), 1) for name in self.powers}
        mains = {plant.pumps[name].main or "": head_m for name, head_m in self._heads_m.items()}
        self._main_heads_m = {name: head_m for name, head_m in mains.items() if name}
        # More friction takes flow from a pump with a curve, which a larger curve must then give back.
        self._held = [
            n
            for n in ran
            if n not in self.flows and self.powers and getattr(plant.actuators[n], "head_curve", None)
        ]
        self._filed = moments.expected(plant)
        self.factors = dict.fromkeys(
            [
                *(("flow", name) for name in (*self.flows, *self._held)),
                *(("power", name) for name in self.powers),
                *(("friction", name) for name in self.powers if not plant.pumps[name].main),
                *(("main", name) for name in self._main_heads_m),
            ],
            1.0,
        )

    def keys(self, factors: dict[tuple[str, str], float]) -> tuple[Keys, Keys]:
        parts: Keys = {}
        for name, part in self.plant.actuators.items():
            if isinstance(part, Pump) and (more := factors.get(("friction", name), 1) - 1):
                friction_m = round(max(part.friction_m + more * self._heads_m[name], 0), 3)
                flow_m3s = part.flow_m3s or rated_flow_m3s(self.plant, part)
                parts[name] = {"friction_m": friction_m, "flow_m3s": flow_m3s}
                part = part.model_copy(update=parts[name])
            keys = parts[name] = parts.get(name, {}) | scaled(part, factors.get(("flow", name), 1))
            if isinstance(part, Pump) and (more_kw := factors.get(("power", name), 1)) != 1:
                if curve := keys.get("efficiency_curve", part.efficiency_curve):
                    keys["efficiency_curve"] = [
                        (flow, max(_rounded(share / more_kw), 0.01)) for flow, share in curve
                    ]
                else:
                    keys["efficiency"] = _rounded(part.efficiency / more_kw)
        mains = {
            name: {
                "friction_m": round(
                    max(self.plant.mains[name].friction_m + (factors["main", name] - 1) * head_m, 0), 3
                )
            }
            for name, head_m in self._main_heads_m.items()
        }
        return parts, mains

    def _changed(self, factors: dict[tuple[str, str], float]) -> Plant:
        parts, mains = self.keys(factors)
        tables = {
            table: {
                name: part.model_copy(update=keys.get(name, {}))
                for name, part in getattr(self.plant, table).items()
            }
            for table, keys in (("pumps", parts), ("valves", parts), ("mains", mains))
        }
        return self.plant.model_copy(update=tables)

    def fit_shapes(self) -> None:
        """Share the meters among their pumps, and tell friction from efficiency by how the power varies."""
        running = np.any(list(self.moments.shares.values()), axis=0)
        steady = running & ~self.moments.near_switches()
        rows = steady if steady.sum() >= 5 * FEWEST_ROWS else running
        rows = rows & (np.cumsum(rows) % -(-rows.sum() // _FITTED_ROWS) == 0)
        moments = self.moments.only(rows)
        readings = [(check.meter, check.readings[rows]) for check in self.checks]
        held_m3s = {name: self._filed["flow"][name][rows].sum() or 1.0 for name in self._held}

        def misfits(values: Floats) -> list[Floats]:
            expected = moments.expected(self._changed(dict(zip(self.factors, values.tolist(), strict=True))))
            found = [(total_of(meter, expected) - read)[~np.isnan(read)] for meter, read in readings]
            return [
                *found,
                np.array([expected["flow"][name].sum() / m3s - 1 for name, m3s in held_m3s.items()]),
            ]

        values = np.array(list(self.factors.values()))
        sizes = [np.nansum(read) / max(np.sum(read > 0), 1) for _, read in readings]
        for _ in range(2):
            sigmas = [*map(_sigma, misfits(values)[:-1], sizes), 0.001]

            def residuals(values: Floats, sigmas: list[float] = sigmas) -> Floats:
                return np.concatenate([*map(np.divide, misfits(values), sigmas), (values - 1) / _PRIOR_SIGMA])

            bounds = ([self._lowest(*key) for key in self.factors], 20)
            start = np.clip(values, np.add(bounds[0], 1e-3), 19)
            values = least_squares(residuals, start, bounds=bounds, diff_step=2e-3, ftol=1e-3, max_nfev=10).x
        self.factors = dict(zip(self.factors, values.tolist(), strict=True))

    def _lowest(self, kind: str, name: str) -> float:
        if kind == "main":
            return 1 - self.plant.mains[name].friction_m / self._main_heads_m[name]
        return 1 - self.plant.pumps[name].friction_m / self._heads_m[name] if kind == "friction" else 0.02

    def match_totals(self) -> None:
        """Whatever the shapes miss, each meter's sum is met. On a main that takes several rounds."""
        for quantity in ("flow", "power"):
            for _ in range(12):
                expected, worst = self.moments.expected(self._changed(self.factors)), 0.0
                finer: set[str] = set()
                for check in (each for each in self.checks if each.meter.quantity == quantity):
                    metered, twin = check.totals(total_of(check.meter, expected))
                    ratio = float(np.clip(metered / twin, 0.1, 10)) if twin else 1.0
                    for name in {
                        name for name in check.meter.pumps if (quantity, name) in self.factors
                    } - finer:
                        self.factors[quantity, name] *= ratio
                        worst = max(worst, abs(ratio - 1))
                    finer.update(check.meter.pumps)
                if worst < 1e-3:
                    break

    def implausible(self) -> dict[Check, str]:
        """The meters that no pump could agree with, and what they would mean."""
        found = {}
        for check in self.checks:
            for name in check.meter.pumps:
                factor = self.factors.get((check.meter.quantity, name))
                if factor and check.meter.quantity == "flow" and not PLAUSIBLE[0] < factor < PLAUSIBLE[1]:
                    return {check: f"{name} moves {factor:.0%} of its flow in the plant file"}
                if factor and check.meter.quantity == "power":
                    efficiency = best_efficiency(self.plant.pumps[name]) / factor
                    if not _EFFICIENCIES[0] < efficiency < _EFFICIENCIES[1]:
                        found[check] = f"{name} is {efficiency:.0%} efficient"
        return found


def _sigma(misfits: Floats, size: float) -> float:
    """Of one row, widened as far as rows repeat each other's error."""
    if len(misfits) < 3:
        return size or 1.0
    spread = float(misfits @ misfits) + 1e-30
    alike = min(max(float(misfits[1:] @ misfits[:-1]) / spread, 0), 0.99)
    return max(float(np.sqrt(spread / len(misfits) * (1 + alike) / (1 - alike))), 0.002 * size, 1e-12)


def _suspect(meter: Meter, why: str) -> str:
    return (
        f"Column {meter.header!r} is suspect, and was not used: {why}. Check its unit and what it measures."
    )


def _raised_to_meters(found: MeterFit, log: StationLog, period_s: Period) -> None:
    """Without its speed, a pump's flow shows only the least that it can do: it may never have run flat out."""
    for name, pump in log.pumps.items():
        if pump.knows_speed or not pump.flow:
            continue
        part = LinkRates(found.plant, [name]).plant
        moments = Moments.of(part, log, period_s)
        alone = Moments(moments.times_ms, 0, moments.levels_m, {name: moments.speeds[name]}, moments.shares)
        if np.count_nonzero(whole := moments.shares[name] == 1) < FEWEST_ROWS:
            continue
        most_m3s = np.maximum(alone.expected(part)["flow"][name][whole], 1e-9)
        reach = float(np.nanquantile(pump.flow.at(moments.times_ms[whole]) / most_m3s, 0.98))
        if 1.01 < reach < PLAUSIBLE[1]:
            found.plant = with_keys(found.plant, {name: scaled(part.actuators[name], reach)})
            found.flows.add(name)
        elif reach < 0.95:
            found.notes.append(
                f"The meter of {name} reaches {reach:.0%} of its flow in the plant file. The log does not give its "
                "speed, so its capacity stands."
            )


def fit_meters(plant: Plant, log: StationLog, period_s: Period) -> MeterFit:
    """The plant whose twin, at the logged levels and settings, meets the meters in a period."""
    found = MeterFit(plant)
    _raised_to_meters(found, log, period_s)
    # A meter that gave a pump's speed can tell nothing more.
    spent = [pump.flow for pump in log.pumps.values() if not pump.knows_speed]
    log = replace(
        with_speeds(found.plant, log), meters=[each for each in log.meters if each.signal not in spent]
    )
    keys: Keys = {}
    main_keys: Keys = {}
    for part, meters in groups_of(found.plant, log):
        moments = Moments.of(part, log, period_s)
        if not len(moments.times_ms):
            continue
        expected = moments.expected(part)
        checks = [Check.of(meter, moments, total_of(meter, expected)) for meter in meters]
        for check in (each for each in checks if not each.follows):
            found.notes.append(_suspect(check.meter, f"it does not follow {', '.join(check.meter.pumps)}"))
        checks = [each for each in checks if each.follows and np.sum(each.readings > 0) >= FEWEST_ROWS]
        while checks:
            group = _Group(part, moments, checks)
            group.match_totals()
            if not group.implausible() and (
                group.powers or any(len(each.meter.pumps) > 1 for each in checks)
            ):
                group.fit_shapes()
                group.match_totals()
            if not (wrong := group.implausible()):
                parts, mains = group.keys(group.factors)
                keys, main_keys = keys | parts, main_keys | mains
                found.flows.update(group.flows)
                found.powers.update(group.powers)
                break
            found.notes += [_suspect(check.meter, f"by it, {why}") for check, why in wrong.items()]
            checks = [each for each in checks if each not in wrong]
        found.notes += [
            f"Column {each.meter.header!r} shows {each.idle:.3g} kW with its pumps at rest. The twin leaves that out."
            for each in checks
            if each.idle > 0.02 * np.nanmean(each.readings)
        ]
    found.plant = with_keys(found.plant, keys).changed(mains=main_keys)
    return found
