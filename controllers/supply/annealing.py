"""Simulated annealing of a schedule, and of a rule of levels. The same seed gives the same answer."""

from typing import NamedTuple

import numpy as np

from controllers.supply.simulation import Horizon, Network, simulate
from twin.kernel.compiled import Rows, compiled
from twin.series import Floats, Times

LEAST_BAND = 0.1  # of the range, between a stage's start and its stop


class Cooling(NamedTuple):
    seed: int
    tries: int
    first: float  # temperatures, in the simulation's costs
    last: float


class Slots(NamedTuple):
    """A rule's levels run straight through each segment of the day, which leaves few numbers to fit to the noise."""

    segments: Times  # by slot
    positions: Floats  # by slot, from 0 to 1 within its segment
    bounds: Floats  # stage x the fills at which it is most and least needed


@compiled
def _accepts(cooling: Cooling, done: int, rise: float) -> bool:
    temperature = cooling.first * (cooling.last / cooling.first) ** (done / cooling.tries)
    return bool(rise <= -temperature * np.log(np.random.random()))


@compiled
def _pick(count: int) -> int:
    return int(np.random.random() * count)


@compiled
def _either_way(least: float, most: float) -> float:
    """Each order of size is as likely as the next."""
    return float((1 - 2 * _pick(2)) * least * (most / least) ** np.random.random())


@compiled
def _some_switch(own_s: Floats) -> int:
    """One that does something, if a few draws find it: two at one time cancel."""
    for _ in range(6):
        place = _pick(len(own_s))
        if own_s[place] != own_s[place - 1] and own_s[place] != own_s[(place + 1) % len(own_s)]:
            break
    return place


@compiled
def _make_up(switches_s: Floats, order: Times, drive: int, gain_s: float) -> None:
    """One drive runs that much longer. So it runs less at another time, or its neighbour or any other does."""
    whose = np.random.random()
    if whose > 0.5:
        drive = (drive + 1 - 2 * _pick(2)) % len(order) if whose < 0.75 else _pick(len(order))
        gain_s *= (0.4 + 1.2 * np.random.random()) * (1 if _pick(4) else -1)
    elif whose > 0.25:
        gain_s *= 0.8 + 0.4 * np.random.random()
    own_s = switches_s[order[drive]]
    place = _some_switch(own_s)
    own_s[place] += gain_s * (1 - 2 * (place % 2))


@compiled
def _change_schedule(switches_s: Floats, order: Times, periods: Rows, step_s: float) -> None:
    begin_s, end_s, drive = periods[0].start_s, periods[-1].end_s, _pick(len(order))
    own_s, other_s = switches_s[order[drive]], switches_s[_pick(len(order))]
    place, kind, shift_s = _some_switch(own_s), np.random.random(), _either_way(step_s, 14_400.0)
    if kind < 0.66:
        shift_s = min(max(own_s[place] + shift_s, begin_s), end_s) - own_s[place] or shift_s
        own_s[place] += shift_s
        shares = (kind > 0.15) + (kind > 0.55)
        for _ in range(shares):
            _make_up(switches_s, order, drive, shift_s * (2 * (place % 2) - 1) / shares)
    elif kind < 0.72:  # two that happen together stay together
        time_s = own_s[place]
        for index in np.ndindex(switches_s.shape):
            switches_s[index] += shift_s * (abs(switches_s[index] - time_s) <= 5 * step_s)
    elif kind < 0.76:
        own_s[place] = other_s[_some_switch(other_s)] if _pick(2) else np.round(own_s[place] / 3600) * 3600
    else:  # a run or a rest is moved, made or ended
        place = _pick(len(own_s) - 1)
        old_s, time_s = own_s[place + 1] - own_s[place], begin_s + np.random.random() * (end_s - begin_s)
        length_s = (old_s or abs(shift_s)) * (kind < 0.92)
        gain_s = old_s * (2 * (place % 2) - 1)
        own_s[place] = own_s[place + 1] = time_s
        gain_s += length_s * (1 - 2 * (np.sum(own_s < time_s) % 2))
        own_s[place + 1] += length_s
        if gain_s:
            own_s.sort()
            _make_up(switches_s, order, drive, gain_s)
    for own_s in switches_s:
        for place in range(len(own_s)):
            time_s, below = min(max(np.round(own_s[place] / step_s) * step_s, begin_s), end_s), place
            while below and own_s[below - 1] > time_s:  # nearly in order already
                own_s[below], below = own_s[below - 1], below - 1
            own_s[below] = time_s


@compiled
def anneal_schedule(
    net: Network, horizon: Horizon, switches_s: Floats, step_s: float, cooling: Cooling
) -> tuple[float, Floats]:
    """The least cost that it found from `switches_s` on, and its switches, which fall on whole steps."""
    np.random.seed(cooling.seed)
    no_rule = np.zeros((0, 0, 2))
    cost = least = simulate(net, horizon, no_rule, switches_s, np.bool_(False))
    best_s = switches_s
    for done in range(cooling.tries):
        tried_s = switches_s.copy()
        _change_schedule(tried_s, net.order, horizon.periods, step_s)
        tried = simulate(net, horizon, no_rule, tried_s, np.bool_(False))
        if _accepts(cooling, done, tried - cost):
            cost, switches_s = tried, tried_s
            if cost < least:
                least, best_s = cost, switches_s
    return least, best_s


@compiled
def levels_of(shape: Floats, slots: Slots) -> Floats:
    """Slot x stage x start and stop, from a `shape` of stage x segment x its two ends x start and stop.

    A shape holds shares of the range, from the end at which the stage is most needed.
    """
    levels = np.empty((len(slots.segments), len(shape), 2))
    for slot, stage in np.ndindex(levels.shape[:2]):
        ends, position = shape[stage, slots.segments[slot]], slots.positions[slot]
        start = min(max(ends[0, 0] + position * (ends[1, 0] - ends[0, 0]), 0.0), 1 - LEAST_BAND)
        stop = min(max(ends[0, 1] + position * (ends[1, 1] - ends[0, 1]), start + LEAST_BAND), 1.0)
        needed, idle = slots.bounds[stage, 0], slots.bounds[stage, 1]
        levels[slot, stage, 0] = needed + start * (idle - needed)
        levels[slot, stage, 1] = needed + stop * (idle - needed)
    return levels


@compiled
def _change_rule(shape: Floats) -> None:
    stage, first, count = (
        _pick(len(shape)),
        _pick(shape.shape[1]),
        1 + _pick(2) * _pick(shape.shape[1] // 2 + 1),
    )
    end, side, shift = _pick(4), _pick(3), _either_way(0.01, 0.8)  # beyond 1 is both
    for number, each_end, each_side in np.ndindex(count, 2, 2):
        if end != 1 - each_end and side != 1 - each_side:
            at = stage, (first + number) % shape.shape[1], each_end, each_side
            shape[at] = min(max(shape[at] + shift, -0.1), 1.1)


@compiled
def _change_order(net: Network) -> None:
    """Two unlike pumps of a station swap their turns. Operating rules are tabulated for one order."""
    station = net.stations[_pick(len(net.stations))]
    if not station.rotate and station.first_barred < 0:
        one, other = station.first + _pick(station.count), station.first + _pick(station.count)
        net.order[one], net.order[other] = net.order[other], net.order[one]


@compiled
def anneal_rule(
    net: Network, horizon: Horizon, shape: Floats, slots: Slots, cooling: Cooling
) -> tuple[float, Floats, Times]:
    """The least cost that it found from `shape` on, its shape and its order of drives. It alters `net.order`."""
    np.random.seed(cooling.seed)
    no_schedule = np.zeros((0, 0))
    cost = least = simulate(net, horizon, levels_of(shape, slots), no_schedule, np.bool_(False))
    best, best_order = shape, net.order.copy()
    for done in range(cooling.tries):
        tried_shape, order = shape.copy(), net.order.copy()
        if not _pick(10):
            _change_order(net)
        for _ in range(1 + _pick(2) if (net.order == order).all() else 0):
            _change_rule(tried_shape)
        tried = simulate(net, horizon, levels_of(tried_shape, slots), no_schedule, np.bool_(False))
        if _accepts(cooling, done, tried - cost):
            cost, shape = tried, tried_shape
            if cost < least:
                least, best, best_order = cost, shape, net.order.copy()
        else:
            for place in range(len(order)):
                net.order[place] = order[place]
    return least, best, best_order
