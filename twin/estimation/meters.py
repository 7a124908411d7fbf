"""A station's meters of flow and power, beside what the twin makes of the same levels and settings."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_dilation

from twin.estimation.station_log import Meter, PumpLog, StationLog
from twin.logs.hold import usual_spacing_ms
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Flags, Floats, Times

Period = tuple[float, float]  # in seconds
ALWAYS = (-np.inf, np.inf)
FEWEST_ROWS = 4  # in which a pump ran, for a meter to tell anything of it
_MOST_ROWS = 200_000
_HALVINGS = 11  # settings are applied to 0.1%


def with_speeds(plant: Plant, log: StationLog) -> StationLog:
    """Where a meter gives a pump's flow but nothing its speed, the speed at which the twin delivers that flow."""
    unknown = {name: pump.flow for name, pump in log.pumps.items() if pump.flow and not pump.knows_speed}
    pumps = dict(log.pumps)
    # Pumps on one main slow each other, so their speeds settle over a few rounds.
    for _ in range(5 if any(getattr(plant.actuators[name], "main", None) for name in unknown) else 1):
        for name, flow in unknown.items():
            rates, shares = LinkRates(plant, [name]), pumps[name].shares
            times_ms = shares.times_ms[running := shares.values > 0]
            wanted_m3s = np.nan_to_num(flow.at(times_ms)) / shares.values[running]
            levels_m = log.levels_at(rates.plant, times_ms)
            settings = {
                key: _speeds_at(pumps[key], times_ms) for key in rates.plant.actuators if key in pumps
            }
            settings[name] = np.full(len(times_ms), 0.5)
            for halving in range(2, _HALVINGS + 2):
                short = rates(levels_m, settings).flows_m3s[name] < wanted_m3s
                settings[name] += np.where(short, 1, -1) / 2**halving
            speeds = np.ones(len(running))
            speeds[running] = settings[name].round(3)
            pumps[name] = replace(pumps[name], speeds=speeds)
    return replace(log, pumps=pumps)


def _speeds_at(pump: PumpLog, times_ms: Times) -> Floats:
    return np.nan_to_num(pump.shares.with_values(pump.speeds * (pump.shares.values > 0)).at(times_ms))


@dataclass(frozen=True, eq=False)
class Moments:
    """Evenly spaced moments of a log, with all that the twin needs of some pumps."""

    times_ms: Times
    step_h: float
    levels_m: dict[str, Floats]
    speeds: dict[str, Floats]
    shares: dict[str, Floats]

    @classmethod
    def of(cls, plant: Plant, log: StationLog, period_s: Period) -> "Moments":
        """`plant` is the part of the plant that those pumps need."""
        pumps = {name: log.pumps[name] for name in plant.actuators if name in log.pumps}
        levels = [log.levels[name] for name in plant.tanks if name in log.levels]
        lead = (levels or list(log.levels.values()))[0]
        spans, usual_ms = lead.series.spans(), usual_spacing_ms(lead.times_ms)
        step_ms = usual_ms * -(-int(np.diff(spans).sum()) // (usual_ms * _MOST_ROWS))
        times_ms = np.concatenate([np.arange(start_ms, end_ms, step_ms) for start_ms, end_ms in spans])
        known = (times_ms >= 1000 * period_s[0]) & (times_ms < 1000 * period_s[1])
        for signal in (*levels, *(pump.shares for pump in pumps.values())):
            known &= ~np.isnan(signal.at(times_ms))
        times_ms = times_ms[known]
        shares = {name: np.zeros(len(times_ms)) for name in plant.actuators}
        return cls(
            times_ms,
            step_ms / 3.6e6,
            log.levels_at(plant, times_ms),
            {name: _speeds_at(pump, times_ms) for name, pump in pumps.items()},
            shares | {name: pump.shares.at(times_ms) for name, pump in pumps.items()},
        )

    def only(self, rows: Flags) -> "Moments":
        tables = (
            {name: each[rows] for name, each in table.items()}
            for table in (self.levels_m, self.speeds, self.shares)
        )
        return Moments(self.times_ms[rows], self.step_h, *tables)

    def near_switches(self) -> Flags:
        """Where a meter that is read at other moments than the states may already, or not yet, show a change."""
        near = np.zeros(len(self.times_ms), bool)
        for shares in self.shares.values():
            near |= np.diff(shares, prepend=shares[:1]) != 0
        return np.asarray(binary_dilation(near, [1, 1, 0]) | near | np.roll(near, 1))

    def expected(self, plant: Plant) -> dict[str, dict[str, Floats]]:
        """The twin's "flow" and "power" of each pump."""
        rates = LinkRates(plant)(self.levels_m, self.speeds)
        return {
            quantity: {name: each[name] * shares for name, shares in self.shares.items()}
            for quantity, each in zip(("flow", "power"), rates, strict=True)
        }


@dataclass(frozen=True, eq=False)
class Check:
    """One meter at a log's moments."""

    meter: Meter
    readings: Floats  # less `idle`; NaN where they do not count
    idle: float  # what it shows while its pumps rest, such as a station's fans and lights
    follows: bool  # whether it rises and falls with its pumps

    @classmethod
    def of(cls, meter: Meter, moments: Moments, expected: Floats) -> "Check":
        readings, near = meter.signal.at(moments.times_ms), moments.near_switches()
        running = np.sum([moments.shares[name] for name in meter.pumps], axis=0) > 0
        known = ~np.isnan(readings)
        resting = readings[known & ~running & ~near]
        idle = float(np.median(resting)) if len(resting) >= FEWEST_ROWS and meter.quantity == "power" else 0.0
        readings = readings - idle
        steady = known & ~near if np.count_nonzero(known & ~near & running) >= FEWEST_ROWS else known
        if not (steady & running).any():
            return cls(
                meter,
                np.full(len(readings), np.nan),
                idle,
                not (readings[known] > 0).any() or not running.any(),
            )
        usual = float(np.quantile(readings[steady & running], 0.75))
        # A meter that drops out or leaps for a while says nothing of the pumps.
        wrong = (steady & running & (readings < 0.02 * usual)) | (readings > 5 * len(meter.pumps) * usual)
        scaled = expected * (usual / (float(np.quantile(expected[steady & running], 0.75)) or np.inf))
        misfit = np.abs(readings - scaled)[steady].sum() / (np.abs(readings)[steady].sum() or 1e-12)
        follows = usual > 0 and misfit < 0.6
        if (
            meter.guessed
        ):  # A demand, or an inflow, is much like the pumps' flow on average. It lacks their steps.
            sound = steady & ~(readings > 5 * len(meter.pumps) * usual)
            follows &= misfit < 0.02 or np.var((readings - scaled)[sound]) < 0.2 * np.var(readings[sound])
        return cls(meter, np.where((running | near) & ~wrong, readings, np.nan), idle, bool(follows))

    def totals(self, expected: Floats) -> tuple[float, float]:
        """The sums of its readings and of the twin's values at the same moments."""
        counts = ~np.isnan(self.readings)
        return float(self.readings[counts].sum()), float(expected[counts].sum())


def total_of(meter: Meter, expected: dict[str, dict[str, Floats]]) -> Floats:
    return np.sum([expected[meter.quantity][name] for name in meter.pumps], axis=0)


def groups_of(plant: Plant, log: StationLog) -> list[tuple[Plant, list[Meter]]]:
    """The parts of the plant that meters and mains tie together, each with its meters.

    A pump's own meter goes before one that it shares, and power before energy.
    """
    meters, covered = [], set[tuple[str, str]]()
    for meter in sorted(log.meters, key=lambda meter: len(meter.pumps)):
        ran = {
            (meter.quantity, name)
            for name in meter.pumps
            if name in log.pumps and log.pumps[name].shares.values.any()
        }
        if not ran <= covered:
            meters.append(meter)
            covered |= ran
    groups: list[tuple[set[str], list[Meter]]] = []
    for meter in meters:
        names, own = set(LinkRates(plant, meter.pumps).plant.actuators), [meter]
        for other in [group for group in groups if group[0] & names]:
            groups.remove(other)
            names, own = names | other[0], other[1] + own
        groups.append((names, own))
    return [(LinkRates(plant, names).plant, own) for names, own in groups]


@dataclass(frozen=True)
class Total:
    """What a meter showed in a period, in m3 or kWh, and what the twin gives for the same moments."""

    quantity: str
    pumps: list[str]
    header: str
    metered: float
    twin: float
    rows: int
    follows: bool


def compare(plant: Plant, log: StationLog, period_s: Period = ALWAYS) -> list[Total]:
    """A meter that was only guessed to be the station's, and does not follow its pumps, is left out."""
    totals, log = [], with_speeds(plant, log)
    for part, meters in groups_of(plant, log):
        moments = Moments.of(part, log, period_s)
        if not len(moments.times_ms):
            continue
        expected = moments.expected(part)
        for meter in meters:
            check = Check.of(meter, moments, own := total_of(meter, expected))
            size = moments.step_h * (3600 if meter.quantity == "flow" else 1)
            metered, twin = (size * each for each in check.totals(own))
            rows = int(np.count_nonzero(check.readings > 0))
            if (check.follows or not meter.guessed) and (metered or twin or not check.follows):
                totals.append(
                    Total(meter.quantity, meter.pumps, meter.header, metered, twin, rows, check.follows)
                )
    return totals
