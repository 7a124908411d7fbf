"""When each pump ran and how fast, from whichever of its signals a log has."""

from dataclasses import replace

import numpy as np

from twin.estimation import signals
from twin.estimation.inflow import volumes_m3
from twin.estimation.signals import Signal
from twin.estimation.station_log import Meter, PumpLog, StationLog
from twin.estimation.switch_events import RUNNING
from twin.model.nameplates import notches, rated_flow_m3s, static_lift_m
from twin.model.parts import Actuator, Valve
from twin.model.plant import Plant
from twin.series import Floats
from twin.units import GRAVITY

_TURNING = 0.05  # of full speed
_AMPS_PER_KW = 0.03  # half of what a motor draws at 11 kV


def _decoded(
    plant: Plant, log: StationLog, found: dict[str, Signal], units: dict[str, str]
) -> dict[str, Signal]:
    """The states that are in two codes. The level shows which code means running."""
    decoded, meanings = {}, dict[float, int]()
    states = {name: each for name, each in found.items() if name.endswith((".running", ".applied"))}
    for name, signal in states.items():
        part = plant.actuators[pump := name.rpartition(".")[0]]
        if (codes := signals.two_codes(part, signal.values, units[name])) is not None:
            signal = signal.with_values(np.where(np.isin(signal.values, codes), signal.values, np.nan))
            rise = signals.rise_with(signal, log.levels[part.tank]) if part.tank in log.levels else 0
            off, on = codes[::-1] if rise * (1 if part.fills else -1) < -3 else codes
            decoded[name] = signal.with_values(signal.values == on)
            meanings |= {off: 0, on: 1}
            if off != 0:
                log.remarks.append(
                    f"In the state of {pump}, {on:g} was read as running and {off:g} as stopped."
                )
    for name, signal in states.items():  # A standby that never switched shows only one of its fellows' codes.
        if np.ptp(signal.values) == 0 and signal.values[0] in meanings:
            decoded[name] = signal.with_values(np.full(len(signal.values), meanings[signal.values[0]]))
    return decoded


def _stated(part: Actuator, told: dict[str, Signal], coded: bool) -> PumpLog:
    """`told` holds its speed, its state, or both in that order. `coded` says that the first was only two codes."""
    setting = signals.only_while(*told.values()) if len(told) == 2 else next(iter(told.values()))
    varies, fractional = notches(part) > 1, not np.isin(setting.values, (0, 1)).all()
    is_speed = varies and not coded and (fractional or next(iter(told)).endswith(".applied"))
    if isinstance(part, Valve) and is_speed:
        return PumpLog(setting.with_values(setting.values > 0), setting.values)
    shares, means = signals.shares_of_rows(setting, _TURNING)
    speeds = setting.values / np.maximum(shares, 1e-9) if is_speed else np.ones(len(shares))
    return PumpLog(setting.with_values(shares), speeds.clip(0, 1), means, is_speed or not varies)


def add_pumps(
    plant: Plant, log: StationLog, found: dict[str, Signal], units: dict[str, str], headers: dict[str, str]
) -> None:
    """The three tables go by the names of signals. `log` has its levels and meters already."""
    decoded = _decoded(plant, log, found, units)
    own = {
        (meter.pumps[0], meter.quantity): meter.signal
        for meter in log.meters[::-1]
        if len(meter.pumps) == 1 and not meter.guessed
    }
    for name, part in plant.actuators.items():
        flow, rated_m3s, varies = own.get((name, "flow")), rated_flow_m3s(plant, part), notches(part) > 1
        keys = [key for key in (f"{name}.applied", f"{name}.running") if key in found]
        keys = keys if varies else keys[-1:]
        told = {
            key: decoded.get(key)
            or found[key].with_values(
                signals.settings(name, part, found[key].values, units[key], headers[key])
            )
            for key in keys
        }
        if told:
            pump = _stated(part, told, keys[0] in decoded)
            log.pumps[name] = _with_meter(plant, log, name, pump, flow) if flow else pump
            continue
        least_kw = 0.1 * GRAVITY * rated_m3s * max(static_lift_m(plant, part), 0)
        if flow:
            log.pumps[name] = _shown_by(flow, RUNNING * rated_m3s, varies, flow)
        elif power := own.get((name, "power")):
            log.pumps[name] = _shown_by(power, signals.running_threshold(power.values, least_kw), varies)
        elif current := found.get(f"{name}.current"):
            least = 10 * _AMPS_PER_KW * least_kw
            log.pumps[name] = _shown_by(current, signals.running_threshold(current.values, least), varies)
    for meter in [each for each in log.meters if each.quantity == "flow" and not each.guessed]:
        if len(meter.pumps) > 1 and not log.pumps.keys() & meter.pumps:
            _split(plant, log, meter)
    for name, pump in log.pumps.items():
        if not (pump.knows_speed or pump.flow) and pump.shares.values.any() and name in plant.pumps:
            log.remarks.append(
                f"The log has no speed or flow of {name}, so it counts as at full speed when it runs."
            )
    _place_rows(plant, log)


def _with_meter(plant: Plant, log: StationLog, name: str, pump: PumpLog, flow: Signal) -> PumpLog:
    """Where its state and its flow meter disagree about when it ran, the level decides between them."""
    part = plant.actuators[name]
    by_flow = _shown_by(flow, RUNNING * rated_flow_m3s(plant, part), notches(part) > 1, flow)
    stated, flowing = (
        pump.shares.at(flow.times_ms) > 0.5 * pump.shares.values.max(),
        by_flow.shares.values > 0.5,
    )
    if name in plant.valves or np.sum(stated & flowing) >= 0.5 * np.sum(stated | flowing):
        return replace(pump, flow=flow)
    level = log.levels.get(part.tank)
    by_state, by_meter = (
        abs(signals.rise_with(each.shares.with_values(each.shares.values > 0.5), level)) if level else 0
        for each in (pump, by_flow)
    )
    doubted = "state" if by_meter > by_state else "flow meter"
    log.remarks.append(
        f"The state and the flow meter of {name} disagree. Its {doubted} is suspect, and was not used."
    )
    if by_meter > by_state:
        return by_flow
    log.meters[:] = [meter for meter in log.meters if meter.signal is not flow]
    return pump


def _shown_by(signal: Signal, threshold: float, varies: bool, flow: Signal | None = None) -> PumpLog:
    shares, means = signals.shares_of_rows(signal, threshold)
    return PumpLog(signal.with_values(shares), np.ones(len(shares)), means, not varies, flow)


def _split(plant: Plant, log: StationLog, meter: Meter) -> None:
    """A meter on pumps without states. Its steps show how many run, in the order in which they were named."""
    parts, flows_m3s = [plant.actuators[name] for name in meter.pumps], meter.signal.values
    rated_m3s = np.array([rated_flow_m3s(plant, part) for part in parts])
    steps_m3s = _steps_m3s(flows_m3s, rated_m3s)
    # On a shared main the steps shrink because each pump slows the others, not because the later are weak.
    sizes = rated_m3s if any(getattr(part, "main", None) for part in parts) else np.diff(steps_m3s)
    log.meters.remove(meter)
    for place, (name, part) in enumerate(zip(meter.pumps, parts, strict=True)):
        shares = np.append(np.zeros(place + 1), sizes[place] / np.cumsum(sizes)[place:])
        flow = meter.signal.with_values(flows_m3s * shares[_running(flows_m3s, steps_m3s)])
        log.pumps[name] = _shown_by(flow, RUNNING * rated_m3s[place], notches(part) > 1, flow)
        log.meters.append(replace(meter, pumps=[name], signal=flow))


def _running(flows_m3s: Floats, steps_m3s: Floats) -> np.typing.NDArray[np.intp]:
    return np.searchsorted((steps_m3s[1:] + steps_m3s[:-1]) / 2, flows_m3s)


def _steps_m3s(flows_m3s: Floats, rated_m3s: Floats) -> Floats:
    """The usual flow with none, one, two... of the pumps running."""
    steps_m3s = np.append(0, np.cumsum(rated_m3s))
    if len(flowing := flows_m3s[flows_m3s > 3 * RUNNING * rated_m3s[0]]):
        steps_m3s *= np.quantile(flowing, 0.1) / rated_m3s[0]
    for _ in range(5):
        counts = _running(flows_m3s, steps_m3s)
        for count in np.unique(counts[counts > 0]):
            steps_m3s[count] = np.median(flows_m3s[counts == count])
    return steps_m3s


def _place_rows(plant: Plant, log: StationLog) -> None:
    """A mean may begin at its stamp, end there or surround it. The right place leaves the smoothest inflow."""
    for tank, level in log.levels.items():
        pumps = {
            name: pump
            for name, pump in log.pumps.items()
            if plant.actuators[name].tank == tank and np.array_equal(pump.shares.times_ms, level.times_ms)
        }
        if not any(pump.means for pump in pumps.values()):
            continue
        flows_m3s = {name: rated_flow_m3s(plant, plant.actuators[name]) for name in pumps}
        pumped_m3s = np.sum(
            [
                pump.shares.values * flows_m3s[name] * (1 if plant.actuators[name].fills else -1)
                for name, pump in pumps.items()
            ],
            axis=0,
        )
        slopes_m3s = 1000 * np.diff(volumes_m3(plant.tanks[tank], level.values)) / np.diff(level.times_ms)
        roughness = {
            start: np.abs(np.diff(slopes_m3s - (1 + start) * pumped_m3s[:-1] + start * pumped_m3s[1:])).sum()
            for start in (-0.5, 0.0, -1.0)
        }
        for name, pump in pumps.items():
            log.pumps[name] = replace(pump, means=True, row_start=min(roughness, key=roughness.__getitem__))
