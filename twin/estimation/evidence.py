"""A station's log, arranged as one water balance for each tank."""

import math
from dataclasses import dataclass

import numpy as np

from twin.errors import InputError
from twin.estimation.balance import MIN_READINGS, Balance
from twin.estimation.blind_spots import Cause, blind_intervals
from twin.estimation.inflow import drained_m3s, volumes_m3
from twin.estimation.sensors import Sensor, sensors_of
from twin.estimation.signals import Signal
from twin.estimation.station_log import PumpLog, StationLog
from twin.estimation.switch_events import RUNNING, Duty
from twin.logs.hold import usual_spacing_ms
from twin.model.nameplates import rated_flow_m3s
from twin.model.parts import Link, Tank
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Flags, Floats, Series, Times

# Levels are thinned to a step in this range, the longer the log the more. States keep all their samples.
_STEP_MS = (5000, 60_000)
_ENOUGH_READINGS = 500_000
_MEAN_TIMING = 0.25  # of a row


@dataclass(frozen=True, eq=False)
class TankEvidence:
    times_ms: Times
    levels_m: Floats
    balance: Balance
    duties: dict[str, Duty]  # in the order of the balance's columns, as they reach this tank
    blind: dict[Cause, Flags]
    spikes: int


@dataclass(frozen=True, eq=False)
class Evidence:
    tanks: dict[str, TankEvidence]
    duties: dict[str, Duty]  # of a metered pump, its flow as a share of its rating
    rated_m3s: Floats  # of all pumps and valves


def volume_table(tank: Tank) -> tuple[Floats, Floats]:
    levels_m = np.linspace(0, tank.height_m, 1001)
    return levels_m, volumes_m3(tank, levels_m)


def integral_to(series: Series, times_ms: Times) -> tuple[Floats, Floats]:
    """The volume, and the seconds with data, from the start of a series to each time."""
    known_s = np.where(np.isnan(series.values), 0, np.diff(series.edges_ms) / 1000)
    totals = (np.nan_to_num(series.values) * known_s, known_s)
    volumes, seconds = (
        np.interp(times_ms, series.edges_ms, np.append(0, np.cumsum(each))) for each in totals
    )
    return volumes, seconds


def gather(plant: Plant, log: StationLog) -> Evidence:
    rated = {name: rated_flow_m3s(plant, part) for name, part in plant.actuators.items()}
    for name in (name for name, flow_m3s in rated.items() if flow_m3s <= 0):
        raise InputError(f"By its head_curve, {name} cannot lift the water. Check the curve and elevations.")
    duties = {
        name: _duty(log.pumps.get(name), rated[name], log.levels.get(part.tank))
        for name, part in plant.actuators.items()
    }
    tanks = {
        name: _tank(plant, log, name, sensor, duties, rated)
        for name, sensor in zip(plant.tanks, sensors_of(plant), strict=True)
        if name in log.levels
    }
    return Evidence(tanks, duties, np.array(list(rated.values())))


def _duty(pump: PumpLog | None, rated_m3s: float, level: Signal | None) -> Duty:
    if pump is None:
        return Duty(np.array([0.0, 1.0]), np.zeros(2))
    signal, scan_s, late_s = pump.setting, 0.0, 0.0
    if pump.flow and pump.means and np.array_equal(pump.flow.times_ms, pump.shares.times_ms):
        flows_m3s = pump.flow.values / np.maximum(pump.shares.values, 1e-9)
        signal = pump.while_running(flows_m3s / rated_m3s)
    elif pump.flow:
        shares = pump.flow.values / rated_m3s
        return Duty(pump.flow.times_ms / 1000, np.where(shares > RUNNING / 2, shares, 0))
    if not signal.on_change:
        return Duty(signal.times_ms / 1000, signal.values)
    if pump.means:  # A mean places a switch only roughly.
        scan_s = _MEAN_TIMING * usual_spacing_ms(pump.shares.times_ms) / 1000
        late_s = scan_s / 2
    elif level:
        scan_s = _scan_s(signal.times_ms, level.times_ms)
    series = signal.series
    known = ~np.isnan(series.values)
    return Duty.of_changes(
        series.edges_ms[:-1][known] / 1000, series.values[known], series.edges_ms[-1] / 1000, scan_s
    ).delayed(late_s)


def _scan_s(changes_ms: Times, readings_ms: Times) -> float:
    """Changes that fall on the level's regular readings were seen by the same scan, and came before it."""
    if len(waits_ms := np.diff(readings_ms)) == 0:
        return 0.0
    usual_ms = float(np.median(waits_ms))
    regular_ms = readings_ms[1:][waits_ms > 0.9 * usual_ms]
    return usual_ms / 1000 if np.isin(changes_ms[1:], regular_ms).sum() > 0.8 * (len(changes_ms) - 1) else 0.0


def _columns(arrays: list[Floats], length: int) -> Floats:
    return np.column_stack(arrays) if arrays else np.zeros((length, 0))


def _readings(name: str, tank: Tank, level: Signal, sensor: Sensor) -> tuple[Times, Floats, int]:
    """The levels to use, and how many spikes were left out."""
    times_ms, levels_m = level.times_ms, level.values
    step_ms = np.clip(np.diff(level.series.spans()).sum() // _ENOUGH_READINGS, *_STEP_MS)
    spaced = np.flatnonzero(np.diff(times_ms // step_ms, prepend=np.nan))
    times_ms, levels_m = times_ms[spaced], levels_m[spaced]
    if len(times_ms) < 5 * MIN_READINGS:
        raise InputError(f"The log has {len(times_ms)} levels of {name}. Export at least {5 * MIN_READINGS}.")
    low_m, high_m = np.quantile(levels_m, [0.1, 0.9])
    if low_m < -0.1 * tank.height_m or high_m > 1.1 * tank.height_m or low_m == high_m:
        raise InputError(
            f"The levels of {name} lie mostly from {low_m:g} to {high_m:g} m, which does not suit a working tank "
            f"{tank.height_m:g} m high. They must be measured from its floor. Check --column and --level-unit."
        )
    wild = sensor.spikes(times_ms, levels_m)
    keep = ~wild & _tread_middles(levels_m)
    return times_ms[keep], levels_m[keep], int(wild.sum())


def _tread_middles(levels_m: Floats) -> Flags:
    """A coarse reading climbs in stairs, which would pass for a jerky flow: keep the middle of each tread."""
    firsts = np.flatnonzero(np.diff(levels_m, prepend=np.nan))
    lengths = np.diff(firsts, append=len(levels_m))
    if not 5 * MIN_READINGS < len(firsts) < 0.6 * len(levels_m):
        return np.ones(len(levels_m), bool)
    keep = np.repeat(lengths > 10 * np.quantile(lengths, 0.75), lengths)  # a spill, or a frozen sensor
    keep[firsts + lengths // 2] = keep[[0, -1]] = True
    return keep


def _unlogged(signal: Signal, duty: Duty | None, times_ms: Times) -> Flags:
    """The intervals in which a column has a gap, or waits so long that a pump may have cycled unseen."""
    unknown = np.diff(integral_to(signal.series, times_ms)[1]) < np.diff(times_ms) / 1000 - 0.01
    if duty is not None and len(duty.times_s) == len(signal.times_ms) > 1:
        waits_s = np.diff(duty.times_s)
        if (
            np.mean(np.abs(waits_s / np.median(waits_s) - 1) < 0.2) > 0.8
        ):  # else it is logged only when it moves
            silent_s = np.append(0, np.cumsum(np.where(waits_s > 3 * np.median(waits_s), waits_s, 0)))
            unknown |= np.diff(np.interp(times_ms / 1000, duty.times_s, silent_s)) > 0
    return unknown


def _link_gains(
    plant: Plant, log: StationLog, name: str, times_s: Floats, duties: dict[str, Duty]
) -> dict[str, Floats]:
    """The flow into a tank through each link, in each interval: of a pump or valve, for a setting of 1."""
    links = {key: link for key, link in plant.links.items() if name in (link.source, link.to)}
    gains = {}
    for delay_s in {_delay_s(link, name) for link in links.values()}:
        left_s = times_s - delay_s
        arriving = [key for key, link in links.items() if _delay_s(link, name) == delay_s]
        rates = LinkRates(plant, arriving)
        settings = {
            key: _while_running(duties[key], left_s, bool(key in log.pumps and log.pumps[key].flow))
            for key in rates.plant.actuators
        }
        flows_m3s = rates(log.levels_at(rates.plant, 500 * (left_s[1:] + left_s[:-1])), settings).flows_m3s
        for key in arriving:
            gains[key] = (
                (1 if links[key].to == name else -1) * flows_m3s[key] / np.maximum(settings.get(key, 1), 1e-9)
            )
    return gains


def _delay_s(link: Link, tank: str) -> float:
    return link.travel_time_s if link.to == tank else 0.0


def _while_running(duty: Duty, times_s: Floats, metered: bool) -> Floats:
    """The setting in each interval in which a pump runs at all."""
    ends, means = duty.at(times_s), duty.means(times_s)[0]
    fastest = np.maximum(np.maximum(ends[1:], ends[:-1]), means)
    if metered:
        return (fastest > RUNNING).astype(float)
    return np.ceil(fastest.round(6)) if np.isin(duty.settings, (0, 1)).all() else fastest


def _known_flows_m3s(plant: Plant, log: StationLog, name: str, times_ms: Times, levels_m: Floats) -> Floats:
    """The net flow into a tank from its metered inflows and demands, and from those that gravity sets."""
    unmetered = plant.model_copy(
        update={"demands": {k: v for k, v in plant.demands.items() if k not in log.flows}}
    )
    total_m3s = -drained_m3s(unmetered, name, (levels_m[1:] + levels_m[:-1]) / 2)
    for key, flow in plant.flows.items():
        if flow.tank == name and key in log.flows:
            moved_m3 = np.diff(integral_to(log.flows[key].series, times_ms)[0])
            total_m3s += (1000 if key in plant.inflows else -1000) * moved_m3 / np.diff(times_ms)
    return total_m3s


def _tank(
    plant: Plant,
    log: StationLog,
    name: str,
    sensor: Sensor,
    duties: dict[str, Duty],
    rated: dict[str, float],
) -> TankEvidence:
    tank = plant.tanks[name]
    parts = {key: part for key, part in plant.actuators.items() if name in (part.source, part.to)}
    own = {key: duties[key].delayed(_delay_s(part, name)) for key, part in parts.items()}
    times_ms, levels_m, spike_count = _readings(name, tank, log.levels[name], sensor)
    times_s = times_ms / 1000

    gap = _unlogged(log.levels[name], None, times_ms)
    for key in parts.keys() & log.pumps:
        gap |= _unlogged(
            log.pumps[key].flow or log.pumps[key].shares,
            duties[key],
            times_ms - round(1000 * _delay_s(parts[key], name)),
        )
    for key in (key for key, flow in plant.flows.items() if flow.tank == name and key in log.flows):
        gap |= _unlogged(log.flows[key], None, times_ms)
    switches_s = np.sort(np.concatenate([[], *(duty.times_s[duty.switches()] for duty in own.values())]))
    crest_m = min((weir.crest_m for weir in plant.weirs.values() if weir.source == name), default=math.inf)
    hidden = blind_intervals(
        sensor, times_ms, levels_m, (1000 * switches_s).round().astype(np.int64), crest_m
    )
    blind: dict[Cause, Flags] = {"gap": gap, **{cause: flags & ~gap for cause, flags in hidden.items()}}
    usable = ~np.any(list(blind.values()), axis=0)
    if usable.sum() < MIN_READINGS:
        cause = max(blind, key=lambda cause: blind[cause].sum())
        raise InputError(f"Too few levels of {name} can be used ({cause}). Check the columns and the period.")

    links_m3s = _link_gains(plant, log, name, times_s, duties)
    gains = {key: links_m3s.pop(key) / rated[key] for key in own}
    gains |= {
        key: np.full(len(gap), 1.0 if parts[key].to == name else -1.0)
        for key in own
        if key in log.pumps and log.pumps[key].flow
    }
    table_m, table_m3 = volume_table(tank)
    means = [duty.means(times_s) for duty in own.values()]
    balance = Balance(
        times_s=times_s,
        volumes_m3=volumes_m3(tank, levels_m),
        areas_m2=np.interp(levels_m, table_m, np.gradient(table_m3, table_m)),
        pumps=[list(rated).index(key) for key in own],
        settings=_columns([mean for mean, _ in means], len(gap)),
        timing_sigma=_columns([doubt for _, doubt in means], len(gap)),
        gains=_columns(list(gains.values()), len(gap)),
        metered_m3s=sum(links_m3s.values(), _known_flows_m3s(plant, log, name, times_ms, levels_m)),
        usable=usable,
    )
    return TankEvidence(times_ms, levels_m, balance, own, blind, spike_count)
