"""From the numbers that SCADA logs to levels, settings and power."""

import re
from dataclasses import dataclass, replace

import numpy as np

from twin.errors import InputError
from twin.logs.hold import flows_of_total, held, intervals_ms, longest_hold_ms, usual_spacing_ms
from twin.logs.units import parse_unit, plain
from twin.model.nameplates import notches
from twin.model.parts import Actuator, Tank
from twin.series import Flags, Floats, Series, Times

_ELEVATION = re.compile(
    r"(?i)(?<![a-z])(m?aod|m?a?\.?s\.?l|a?msl|m?ahd|nap|nh?n|datum|elev(ation)?)(?![a-z])"
)
SPANS = ("%", "pct", "percent", "ma")  # the units of a level as a share of its sensor's span
_PREFIXES = {"w": 1e-3, "k": 1.0, "m": 1e3}  # of kW or kWh
_OVERSPEED = 1.05


@dataclass(frozen=True, eq=False)
class Signal:
    """A column's valid samples, and the series in which each holds for its time."""

    times_ms: Times
    values: Floats
    series: Series
    on_change: bool = False  # it has a row only when it changes, so silence is no gap

    def with_values(self, values: Floats | Flags) -> "Signal":
        """Other values for the same samples. NaN drops a sample, and leaves a gap."""
        numbers, edges_ms = values.astype(np.float64), self.series.edges_ms
        rows = np.searchsorted(self.times_ms, edges_ms[:-1], side="right") - 1
        series = Series(edges_ms, np.where(np.isnan(self.series.values), np.nan, numbers[rows.clip(0)]))
        valid = ~np.isnan(numbers)
        return Signal(self.times_ms[valid], numbers[valid], series, self.on_change)

    def at(self, times_ms: Times) -> Floats:
        """NaN in a gap, and beyond the ends."""
        edges_ms = self.series.edges_ms
        return np.where(
            (times_ms < edges_ms[0]) | (times_ms > edges_ms[-1]), np.nan, self.series.at(times_ms)
        )


def levels_m(name: str, tank: Tank, values: Floats, unit: str, header: str) -> tuple[Floats, str | None]:
    """Levels above the floor, from metres or from a share of the sensor's span; and how they were read."""
    if plain(unit) in SPANS:
        if not tank.sensor_range_m:
            raise InputError(
                f"The level of {name} is in {unit}. Give [tanks.{name}] its sensor_range_m, the levels at the two "
                f"ends of the sensor's span, such as [0, {tank.height_m:g}]."
            )
        shares = (values - 4) / 16 if plain(unit) == "ma" else values / 100
        return tank.sensor_range_m[0] + shares * (tank.sensor_range_m[1] - tank.sensor_range_m[0]), None
    ends_m = np.quantile(values, [0.25, 0.75])

    def fits(floor_m: float) -> bool:
        return bool((np.abs((ends_m - floor_m) / tank.height_m - 0.5) <= 0.6).all())

    if tank.floor_m and fits(tank.floor_m) and (not fits(0) or _ELEVATION.search(f"{header} {unit}")):
        return (
            values - tank.floor_m,
            f"The levels of {name} were read as elevations, with its floor at {tank.floor_m:g} m.",
        )
    if not fits(0):
        raise InputError(
            f"The levels of {name} lie mostly from {ends_m[0]:g} to {ends_m[1]:g} m, which does not suit a tank "
            f"{tank.height_m:g} m high. They must be measured from its floor, or from the datum of its floor_m. "
            "Check --column and --level-unit, which may be %."
        )
    return values, None


def power_kw(signal: Signal, unit: str, header: str) -> Signal:
    if not re.fullmatch("[km]?wh?", plain(unit)):
        raise InputError(
            f"Column {header!r} needs a unit such as kW or kWh. Put it in the header, in brackets, or in a tag map."
        )
    return signal.with_values(signal.values.clip(0) * _PREFIXES[plain(unit)[0]])


def _is_counter(values: Floats) -> bool:
    """A counter seldom falls. It grows over the whole log, or else from each reset to the next."""
    steps, (early, _, late) = np.diff(values), np.array_split(values, 3)
    rises, falls = steps[steps > 0], -steps[steps < 0]
    if len(rises) <= 4 * len(falls) or not len(late):
        return False
    grows = np.quantile(late, 0.1) > np.quantile(early, 0.9)
    return bool(grows or np.median(rises) * len(rises) > 0.3 * falls.sum())


def power_of_energy(kwh: Signal, stamps: str | None, max_gap_s: float | None) -> Signal:
    """From a counter, or from the energy of each interval."""
    times_ms = kwh.times_ms
    usual_ms = usual_spacing_ms(times_ms)
    longest_ms = longest_hold_ms(usual_ms, max_gap_s)
    if _is_counter(kwh.values):
        powers_kw = 3600 * flows_of_total(times_ms, kwh.values, longest_ms)[0]
    else:
        times_ms = times_ms - (usual_ms if stamps == "end" else 0)
        powers_kw = 3.6e6 * kwh.values / intervals_ms(times_ms, usual_ms, longest_ms)
    known = ~np.isnan(powers_kw)
    return Signal(
        times_ms[known], powers_kw[known], held(times_ms[known], powers_kw[known], usual_ms, longest_ms)
    )


def two_codes(part: Actuator, values: Floats, unit: str) -> Floats | None:
    """The lower and the higher code, if the column is a state in other numbers than 0 and 1."""
    codes, counts = np.unique(values, return_counts=True)
    if 2 < len(codes) <= 4 and not (codes % 1).any():  # beside them, a fault may show for a few rows
        codes = codes[counts > 0.1 * np.sort(counts)[-2]]
    if len(codes) != 2 or codes.tolist() in ([0, 1], [-1, 0]) or plain(unit) == "hz":
        return None
    is_speed = notches(part) > 1 and codes[0] == 0 and (unit or codes[1] <= 1 or 65 < codes[1] <= 105)
    return None if is_speed else codes


def rise_with(state: Signal, level: Signal) -> float:
    """By how many standard errors the level's slope rises when the state does."""
    at = np.flatnonzero(np.diff(state.values)) + 1
    if len(at) < 4:
        return 0.0
    moments_ms, lasted_ms = state.times_ms[at], np.diff(state.times_ms[at])
    reach_ms = max(float(np.quantile(lasted_ms, 0.25)) / 2, usual_spacing_ms(level.times_ms))
    before, now, after = (
        np.interp(moments_ms + side * reach_ms, level.times_ms, level.values) for side in (-1, 0, 1)
    )
    bends = (after - 2 * now + before) * np.sign(state.values[at] - state.values[at - 1])
    return float(bends.mean() * np.sqrt(len(bends)) / (bends.std() + 1e-9))


def settings(name: str, part: Actuator, values: Floats, unit: str, header: str) -> Floats:
    """From 0 to 1, of a column of states, of percent or of Hz."""
    highest = float(np.quantile(values[values > 0], 0.99)) if (values > 0).any() else 0.0
    if plain(unit) == "hz":
        rated_hz = getattr(part, "rated_hz", None) or (max(highest, 10) if notches(part) == 1 else None)
        if not rated_hz or highest > _OVERSPEED * rated_hz:
            raise InputError(
                f"Column {header!r} is in Hz, and reaches {highest:.3g}. Give [pumps.{name}] its rated_hz, "
                "the frequency at which it delivers what the plant file says."
            )
        return (values / rated_hz).clip(0, 1)
    if plain(unit) == "rpm" and notches(part) == 1:
        return (values / max(highest, 100)).clip(0, 1)
    if values.min() == -1 and not highest:  # true, to Visual Basic and the historians built on it
        return -values
    percent = getattr(parse_unit(unit), "quantity", None) == "state" or (
        not unit and 65 < highest <= 105
    )  # above any Hz
    shares = values / 100 if percent else values
    top = highest / 100 if percent else highest
    if top > _OVERSPEED or (notches(part) == 1 and 0 < shares.max() < 0.95):
        raise InputError(
            f"Column {header!r} reaches {highest:.3g}, so it is no on/off state. If it is a flow, pass --unit. "
            "If it is a speed, put (Hz) or (%) in its header and set variable_speed in the plant file. "
            f"If it is amps, pass --column {name}.current=HEADER. "
            "For any other number, give its scale and offset in a tag map, with --tags."
        )
    return shares.clip(0, 1)


def running_threshold(values: Floats, least: float) -> float:
    """Of a current or a power, which need not fall to zero at rest. Nothing runs on less than `least`."""
    idle, top = np.quantile(values, 0.01), np.sort(values)[-min(3, len(values))]
    return max(float(idle + 0.15 * (top - idle)) if idle < top / 2 else 0.0, least)


def shares_of_rows(signal: Signal, threshold: float) -> tuple[Floats, bool]:
    """For how much of each row a pump ran, and whether the rows are means.

    In a log of means, half of the usual speed or flow is half of the row, not a pump that creeps.
    """
    values, on = signal.values, signal.values > threshold
    around = np.pad(np.where(on, values, 0), 1, mode="edge")
    beside, edge = np.maximum(around[:-2], around[2:]), on & (np.minimum(around[:-2], around[2:]) == 0)
    if signal.on_change or not (inner := values[on & ~edge]).size:
        return on.astype(float), False
    slowest = 0.95 * np.quantile(inner, 0.1)
    if np.count_nonzero(edge & (values < 0.85 * slowest)) < max(0.25 * np.count_nonzero(edge), 1):
        return on.astype(float), False
    part = on & ((edge & (values < 0.98 * beside)) | (values < 0.9 * slowest))
    whole = np.flatnonzero(on & ~part)
    nearest = whole[np.interp(np.arange(len(values)), whole, np.arange(len(whole))).round().astype(int)]
    return np.where(part, np.minimum(values / values[nearest], 1), on), True


def timed_runs(shares: Signal, values: Floats, row_start: float) -> Signal:
    """Each row of means as a run at its value, which lies against the run before or after it."""
    times_ms, usual_ms = shares.times_ms, usual_spacing_ms(shares.times_ms)
    starts_ms = times_ms + round(row_start * usual_ms)
    lengths_ms = np.diff(starts_ms, append=starts_ms[-1] + usual_ms)
    around = np.pad(shares.values, 1, mode="edge")
    late = around[2:] > around[:-2]
    turns_ms = starts_ms + (np.where(late, 1 - shares.values, shares.values) * lengths_ms).astype(np.int64)
    edges_ms = np.append(np.column_stack([starts_ms, turns_ms]), starts_ms[-1] + usual_ms)
    lasting = np.diff(edges_ms) > 0
    values = np.column_stack([values * ~late, values * late]).ravel()[lasting]
    times_ms = edges_ms[:-1][lasting]
    return Signal(times_ms, values, Series(np.append(times_ms, edges_ms[-1]), values), on_change=True)


def only_while(signal: Signal, running: Signal) -> Signal:
    """A drive may show its speed reference while it stands."""
    if np.array_equal(signal.times_ms, running.times_ms):
        return signal.with_values(signal.values * (running.values > 0))
    times_ms = np.union1d(signal.times_ms, running.times_ms)
    edges_ms = np.union1d(signal.series.edges_ms, running.series.edges_ms)
    values, holding = (signal.at(each) * np.sign(running.at(each)) for each in (times_ms, edges_ms[:-1]))
    known = ~np.isnan(values)
    return replace(running, times_ms=times_ms[known], values=values[known], series=Series(edges_ms, holding))
