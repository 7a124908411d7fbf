"""The flow that each station had to keep up with while the twin ran: its inflow or, if it fills, its demand."""

import math
from dataclasses import dataclass

import numpy as np

from controllers.guard.limits import STATION_LIMITS, needed_flow_m3s, station_limits
from controllers.stations import Station
from twin.clock import DAY_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel import records
from twin.kernel.bill import published_price
from twin.kernel.compiled import Record, Rows, address, call, compiled, layout, pointer, record, row
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.plan import flow_of
from twin.kernel.step import advance
from twin.model.plant import Plant
from twin.results import Result
from twin.seams import AnyController
from twin.series import Floats, Times
from twin.simulation import Twin

MAX_SAMPLES = 40_000_000  # periods x stations

MOMENT = layout(running_ms=int, local_ms=int, price_per_kwh=float)
SAMPLE = layout(estimate_m3s=float, arrived_m3=float)  # the water that has arrived since the start


@dataclass(frozen=True, eq=False)
class Experience:
    """One row for each period of the run."""

    start_ms: Times  # on the running clock
    local_ms: Times
    duration_s: Floats
    prices: Floats
    estimates_m3s: Floats  # station x period: what the agent saw as the period began
    flows_m3s: Floats  # station x period: what then came
    result: Result


def period_ms(plant: Plant, found: list[Station], timed: bool) -> int:
    """How long a plan holds one stage: long enough for the pumps' limits, and for the level to move."""
    limits_s = [
        limit_s
        for pump in plant.pumps.values()
        for limit_s in (pump.min_run_s, pump.min_rest_s, 1800 / (pump.max_starts_per_hour or math.inf))
    ]
    shortest_s = max(
        [*limits_s, min(min(turnover_s(plant, station) for station in found) / 20, 900), 300 * timed]
    )
    return max(math.ceil(shortest_s * 1000 / plant.control_interval_ms), 1) * plant.control_interval_ms


def turnover_s(plant: Plant, station: Station) -> float:
    """How long the pumps take to move the water that the operating range holds."""
    low_m3, high_m3 = map(plant.tanks[station.tank].volume_m3, station.range_m)
    return (high_m3 - low_m3) / max(station.capacity_m3s, 1e-12)


@compiled
def _sample(net_at: int, limits_at: int, drives_at: int, period: int, moment: Record, samples: Rows) -> None:
    net = record(net_at, records.NETWORK)
    panel = record(net.panel_at, records.PANEL)
    moment.running_ms = panel.running_ms + (0 if net.sensed else net.last_step_ms)
    price = published_price(panel, panel.time_ms, panel.time_ms + period - panel.local_ms % period)
    moment.local_ms, moment.price_per_kwh = (
        panel.local_ms,
        price if np.isfinite(price) else panel.price_per_kwh,
    )
    for number in range(len(samples)):
        limits = row(limits_at, number, STATION_LIMITS)
        drives, tank = pointer(drives_at + 8 * limits.first, np.int64), tank_of(net, limits.tank)
        net_m3 = tank.volume_m3 + tank.overflow_m3
        for index in range(net.flow_count):
            if flow_of(net, index).tank == limits.tank:
                net_m3 -= flow_of(net, index).shortfall_m3
        arrived_m3 = limits.sign * net_m3
        for place in range(limits.count):
            arrived_m3 += link_of(net, drives[place]).total_m3
        samples[number].arrived_m3 = arrived_m3
        samples[number].estimate_m3s = needed_flow_m3s(panel, limits.tank, limits.sign, drives, limits.count)


@compiled
def _sample_stretch(
    addresses: Times, period: int, moments: Rows, samples: Rows, count: int
) -> tuple[int, int]:
    advance_at, net_at, limits_at, drives_at = addresses[0], addresses[1], addresses[2], addresses[3]
    panel = record(record(net_at, records.NETWORK).panel_at, records.PANEL)
    while True:
        status = call(advance_at, net_at, 0)
        if status != records.PAUSED:
            break
        if count == 0 or panel.local_ms // period != moments[count - 1].local_ms // period:
            count = min(count, len(moments) - 2)
            _sample(net_at, limits_at, drives_at, period, moments[count], samples[count])
            count += 1
    _sample(net_at, limits_at, drives_at, period, moments[count], samples[count])  # closes the last period
    return status, count


def experience(
    plant: Plant, conditions: Conditions, controller: AnyController, found: list[Station], period: int
) -> Experience:
    spans = np.diff(conditions.spans).ravel()
    most = int((spans // period + 2).sum() + spans.sum() // (100 * DAY_MS)) + 4
    if most * len(found) > MAX_SAMPLES:
        raise InputError(
            f"That is {most:,} decisions at each of {len(found)} stations; planning takes at most "
            f"{MAX_SAMPLES:,} in all. Use a shorter period or a longer control_interval_s."
        )
    twin, limits = Twin(plant, conditions, controller), station_limits(plant, found)
    drives = np.array([drive for station in found for drive in station.drives], np.int64)
    twin.network.state["pause"], twin.network.state["estimating"] = records.PAUSE_WHEN_DUE, True
    addresses = np.array([advance.at, twin.network.at, address(limits), address(drives)])
    moments, samples, count = np.zeros(most, MOMENT), np.zeros((most, len(found)), SAMPLE), 0
    for _ in twin.stretches():
        status, count = _sample_stretch(addresses, period, moments, samples, count)
        assert status == records.FINISHED, "built-in controllers do not fail"
    moments, samples = moments[: count + 1], samples[: count + 1]
    duration_s = np.diff(moments["running_ms"]) / 1000
    return Experience(
        moments["running_ms"][:-1].copy(),
        moments["local_ms"][:-1],
        duration_s,
        moments["price_per_kwh"][:-1].copy(),
        samples["estimate_m3s"][:-1].T,
        np.diff(samples["arrived_m3"], axis=0).T / duration_s,
        twin.result(),
    )
