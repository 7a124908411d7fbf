"""What each station had to keep up with while the twin ran, and the Markov chain learned from that."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from controllers.guard import WATCH, load_rate_m3s, watches
from controllers.stations import Station
from twin.clock import DAY_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel import records
from twin.kernel.compiled import Record, Rows, address, call, compiled, layout, pointer, record, row
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.plan import flow_of
from twin.kernel.step import advance
from twin.model.plant import Plant
from twin.seams import AnyController
from twin.series import Floats, Times
from twin.simulation import Twin

MAX_SAMPLES = 40_000_000  # periods x stations
INFLOW_BINS = 16
FLOOD = 5  # times the pumps' capacity. More teaches nothing new, and would coarsen the chain
# The flows are learned again at other sizes, so that the table also covers storms worse than they hold.
# Each copy: its scale as estimated, its scale as it comes, and how many periods it counts for. So the more
# that was really seen, the less the copies matter.
COPIES = np.array([(1.0, 1.0, np.inf), (0.8, 0.8, 2000), (1.25, 1.25, 4000), (1.6, 1.6, 1000), (1.0, 1.6, 0)])
# An inflow that never shifted is no evidence, however long, that it never will. Copies then get these weights.
STEADY_WEIGHTS = np.array([1.0, 0.5, 0.5, 0.25, 0.1])

MOMENT = layout(running_ms=int, local_ms=int, price_per_kwh=float)
SAMPLE = layout(estimate_m3s=float, arrived_m3=float)  # the load that has arrived since the start
OUTCOME = layout(next_bin=int, surplus_m3s=float, chance=float)


@dataclass(frozen=True, eq=False)
class Experience:
    """One row for each period of the run."""

    start_ms: Times  # on the running clock
    local_ms: Times
    duration_s: Floats
    prices: Floats
    estimates_m3s: Floats  # station x period: what the agent saw as the period began
    loads_m3s: Floats  # station x period: what then came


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
    tank = plant.tanks[station.tank]
    return (tank.volume_m3(station.high_m) - tank.volume_m3(station.low_m)) / max(station.capacity_m3s, 1e-12)


@compiled
def _sample(net_at: int, watches_at: int, drives_at: int, moment: Record, samples: Rows) -> None:
    net = record(net_at, records.NETWORK)
    panel = record(net.panel_at, records.PANEL)
    moment.running_ms = panel.running_ms + (0 if net.sensed else net.last_step_ms)
    moment.local_ms, moment.price_per_kwh = panel.local_ms, panel.price_per_kwh
    for number in range(len(samples)):
        watch = row(watches_at, number, WATCH)
        drives, tank = pointer(drives_at + 8 * watch.first, np.int64), tank_of(net, watch.tank)
        net_m3 = tank.volume_m3 + tank.overflow_m3
        for index in range(net.flow_count):
            if flow_of(net, index).tank == watch.tank:
                net_m3 -= flow_of(net, index).shortfall_m3
        arrived_m3 = watch.sign * net_m3
        for place in range(watch.count):
            arrived_m3 += link_of(net, drives[place]).total_m3
        samples[number].arrived_m3 = arrived_m3
        samples[number].estimate_m3s = load_rate_m3s(panel, watch.tank, watch.sign, drives, watch.count)


@compiled
def _sample_stretch(
    addresses: Times, period: int, moments: Rows, samples: Rows, count: int
) -> tuple[int, int]:
    advance_at, net_at, watches_at, drives_at = addresses[0], addresses[1], addresses[2], addresses[3]
    panel = record(record(net_at, records.NETWORK).panel_at, records.PANEL)
    while True:
        status = call(advance_at, net_at, 0)
        if status != records.PAUSED:
            break
        if count == 0 or panel.local_ms // period != moments[count - 1].local_ms // period:
            count = min(count, len(moments) - 2)
            _sample(net_at, watches_at, drives_at, moments[count], samples[count])
            count += 1
    _sample(net_at, watches_at, drives_at, moments[count], samples[count])  # closes the last period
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
    twin, limits = Twin(plant, conditions, controller), watches(plant, found)
    drives = np.array([drive for station in found for drive in station.drives], np.int64)
    twin.network.state["pause"], twin.network.state["estimating"] = records.PAUSE_WHEN_DUE, True
    addresses = np.array([advance.at, twin.network.at, address(limits), address(drives)])
    moments, samples, count = np.zeros(most, MOMENT), np.zeros((most, len(found)), SAMPLE), 0
    while twin.timeline.next_stretch():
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
    )


@dataclass(frozen=True, eq=False)
class Chain:
    """The load as what is usual for the time, plus a surplus whose future depends on its present bin."""

    usual_m3s: Floats  # by slot
    edges_m3s: Floats  # each bin's highest estimated surplus
    centres_m3s: Floats  # each bin's mean surplus to come
    first: NDArray[np.int64]  # each bin's outcomes begin here
    outcomes: Rows
    steady: bool = False  # the inflow never shifted in training


def certain(loads_m3s: Floats) -> Chain:
    """A load that is known in advance."""
    return Chain(
        loads_m3s, np.array([np.inf]), np.zeros(1), np.array([0, 1]), np.array([(0, 0.0, 1.0)], OUTCOME)
    )


def _usual(loads_m3s: Floats, slots: Times, slot_count: int) -> Floats:
    order = np.argsort(slots, kind="stable")
    groups = np.split(loads_m3s[order], np.searchsorted(slots[order], np.arange(1, slot_count)))
    # A mean without the top tenth: storms stay out of it, and an upstream pump's cycling stays in.
    typical = [
        np.mean(np.sort(group)[: math.ceil(0.9 * len(group))]) if len(group) else np.median(loads_m3s)
        for group in groups
    ]
    return np.array([float(f"{value:.4g}") for value in typical])


def _edges(surplus_m3s: Floats, weights: Floats, capacity_m3s: float) -> Floats:
    """Half by how often each surplus occurs and half by its size, so that rare storms get bins too."""
    counts, marks = np.histogram(surplus_m3s, 4096, weights=weights)
    blend = np.cumsum(counts) / counts.sum() + np.linspace(0, 1, len(counts))
    edges = np.interp(np.linspace(0, 2, INFLOW_BINS + 1)[1:-1], blend, marks[1:])
    inside = edges[(edges >= surplus_m3s.min()) & (edges < surplus_m3s.max())]
    return np.unique([float(f"{edge:.4g}") for edge in (*inside, surplus_m3s.max() + 0.1 * capacity_m3s)])


def learn(
    seen: Experience, number: int, station: Station, slots: Times, slot_count: int, grain_m3s: float
) -> Chain:
    """`slots` gives each period's place in the day or week. Outcomes within `grain_m3s` are merged."""
    most_m3s = FLOOD * station.capacity_m3s
    came_m3s = np.clip(seen.loads_m3s[number], -most_m3s, most_m3s)
    usual = _usual(came_m3s, slots, slot_count)
    estimates = COPIES[:, :1] * seen.estimates_m3s[number] - usual[slots]
    loads = COPIES[:, 1:2] * came_m3s - usual[slots]
    spells_m3s = loads[0, : len(slots) // 48 * 48].reshape(-1, 48).mean(axis=1)
    steady = not station.fills and spells_m3s.std() < 0.1 * np.abs(usual).mean()
    weights = (STEADY_WEIGHTS if steady else np.minimum(COPIES[:, 2] / len(slots), 1))[
        :, None
    ] * seen.duration_s
    edges = _edges(estimates, weights, station.capacity_m3s)
    bins = np.searchsorted(edges[:-1], estimates)
    grains = np.round(loads / max(grain_m3s, np.ptp(loads) / 200)).astype(np.int64)
    grains -= grains.min()
    shape = (len(edges), len(edges), int(grains.max()) + 1)
    following = np.concatenate((bins[:, 1:], bins[:, -1:]), axis=1)
    keys = np.ravel_multi_index((bins, following, grains), shape).ravel()
    mass, moment = (
        np.bincount(keys, values.ravel(), math.prod(shape)).reshape(shape)
        for values in (weights, weights * loads)
    )
    for empty in np.flatnonzero(mass.sum(axis=(1, 2)) == 0):  # never seen: take it to last, at its worst
        mass[empty, empty, 0], moment[empty, empty, 0] = 1, edges[empty]
    totals, (origins, targets, _) = mass.sum(axis=(1, 2)), np.nonzero(mass)
    outcomes = np.zeros(len(origins), OUTCOME)
    outcomes["next_bin"], outcomes["chance"] = targets, mass[mass > 0] / totals[origins]
    outcomes["surplus_m3s"] = moment[mass > 0] / mass[mass > 0]
    first = np.searchsorted(origins, np.arange(len(edges) + 1))
    return Chain(usual, edges, moment.sum(axis=(1, 2)) / totals, first, outcomes, bool(steady))
