"""What a rule of levels or a schedule would cost in a supply network, quickly enough to try a million.

It steps from event to event through the zones' tables. A tank's `fill` is 0 at its reserve and 1 at its top, and may
go below 0, so that a search can tell a near miss from a far one. Costs are in usual days' costs.
"""

from typing import NamedTuple

import numpy as np

from twin.kernel.compiled import Record, Rows, compiled, inlined, layout
from twin.series import Floats, Times

FULL = 1 - 1e-6
LAG_S = 30.0  # from a level's crossing to the switch
RESERVE_PENALTY = 20.0  # for a whole tank too little, for an hour
SPILL_PENALTY = 1.0
PRESSURE_PENALTY = 0.1  # for a metre too little, for an hour
BREACH_PENALTY = 0.05  # for a start, or an hour, against a limit
BREACH_STARTS = 100  # what such a start costs besides, so that dearer starts also mean fewer breaches
CAP_PENALTY = 0.5  # of the demand charge, for each hour over a cap
MOST_DEFICIT_M = 10.0  # a node that is cut off has no true pressure

TANK = layout(
    capacity_m3=float,
    least=float,  # the fill to stay above
    low=float,  # the operating range
    high=float,
    straying=float,  # the cost of being a whole tank outside it, for an hour
    target=float,  # the fill to end with,
    restocking=float,  # the cost of a whole tank less,
    worth=float,  # and what a whole tank more is worth
    turnover=float,
    every_s=float,
    fill=float,
    rate=float,  # of the fill, a second
    turned_s=float,
)
DRIVE = layout(
    min_run_s=float,
    min_rest_s=float,
    spacing_s=float,
    daily_starts=int,
    start_cost=float,
    on=bool,
    wanted=bool,
    switched_s=float,
    started_s=float,
    starts_today=int,
    starts_in_day=int,  # of the run's own days
    passed=int,  # of its schedule's switches
)
STATION = layout(
    tank=int,
    sign=float,
    first=int,  # into the order of drives, and into a rule's stages
    count=int,
    stage_count=int,
    rotate=bool,
    first_barred=int,  # -1 without rules
    stage=int,
    lead=int,
)
ZONE = layout(
    first_tank=int,
    tank_count=int,
    first_drive=int,
    drive_count=int,
    first_term=int,
    term_count=int,  # of each row: a quadratic's, or only its linear ones
    full_states=bool,  # the table also has the states in which tanks are full
    min_pressure_m=float,
)
PERIOD = layout(
    start_s=float, end_s=float, end_ms=int, local_ms=int, price=float, slot=int, midnight=bool, new_day=bool
)


class Network(NamedTuple):
    """`tanks`, `drives` and `stations` also hold the state from which a simulation begins."""

    tanks: Rows
    drives: Rows
    stations: Rows
    order: Times  # each station's drives, as they start
    barred: Rows  # by station, then by the bits of its drives in that order: the operating rules forbid it
    heights: Floats  # by tank, at even steps of its fill: the level over the height
    zones: Rows
    zone_tanks: Times
    zone_drives: Times
    terms: Floats  # by zone and state, rows for each tank's inflow, the kW and the least pressure


class Horizon(NamedTuple):
    periods: Rows
    demands: Floats  # period x zone, over the usual
    corrections: Floats  # period x tank, added to the rate of its fill
    peak_price: float  # for a kW
    cap_kw: float = np.inf  # a peak falls only with its last overlap, so a search needs this to find the way


@inlined
def _row(terms: Floats, first: int, inputs: Floats, count: int) -> float:
    value = 0.0
    for term in range(count):
        value += terms[first + term] * inputs[term]
    return value


@inlined
def _solve(net: Network, tanks: Rows, drives: Rows, zone: Record, demand: float, work: Floats) -> int:
    """Leaves the zone's rows in `work[0]`, with every tank open, and its terms in `work[1]`. Returns its state."""
    rows, inputs, count, size = work[0], work[1], zone.tank_count, zone.term_count
    state, term = 0, count + 2
    for place in range(zone.drive_count):
        state |= int(drives[net.zone_drives[zone.first_drive + place]].on) << place
    inputs[0], inputs[count + 1] = 1.0, demand
    for place in range(count):
        tank = net.zone_tanks[zone.first_tank + place]
        position = min(max(tanks[tank].fill, 0.0), FULL) * (net.heights.shape[1] - 1)
        below = net.heights[tank, int(position)]
        inputs[place + 1] = below + (position - int(position)) * (
            net.heights[tank, int(position) + 1] - below
        )
    for first in range(1, count + 2 if size > term else 0):
        for second in range(first, count + 2):
            inputs[term] = inputs[first] * inputs[second]
            term += 1
    for number in range(count + 2):
        rows[number] = _row(net.terms, zone.first_term + (state * (count + 2) + number) * size, inputs, size)
    return state


@inlined
def _shut_full_tanks(net: Network, tanks: Rows, zone: Record, state: int, work: Floats) -> None:
    """A full tank's inlet opens and shuts as fast as the model is stepped, so the rows are the mean that keeps it full.

    Without full states, the head at the inlet rises instead, by at most the tank's height.
    The tanks' rates are those of all other zones.
    """
    rows, inputs, count, size = work[0], work[1], zone.tank_count, zone.term_count
    for place in range(count):
        tank = tanks[net.zone_tanks[zone.first_tank + place]]
        surplus_m3s = rows[place] + tank.rate * tank.capacity_m3
        if tank.fill < FULL or rows[place] <= 0 or surplus_m3s <= 0:
            continue
        if zone.full_states:
            shut = state | 1 << (zone.drive_count + place)
            first = zone.first_term + shut * (count + 2) * size
            saved_m3s = rows[place] - _row(net.terms, first + place * size, inputs, size)
            share = surplus_m3s / max(saved_m3s, surplus_m3s)
            for number in range(count + 2):
                rows[number] += share * (_row(net.terms, first + number * size, inputs, size) - rows[number])
            state = shut if share > 0.5 else state
        else:
            first = zone.first_term + state * (count + 2) * size + place + 1
            share = surplus_m3s / max(-net.terms[first + place * size], surplus_m3s)
            for number in range(count + 2):
                rows[number] += share * net.terms[first + number * size]


@inlined
def _add_rates(net: Network, tanks: Rows, zone: Record, rows: Floats, sign: float) -> None:
    for place in range(zone.tank_count):
        tank = tanks[net.zone_tanks[zone.first_tank + place]]
        tank.rate += sign * rows[place] / tank.capacity_m3


@inlined
def _solve_all(
    net: Network, tanks: Rows, drives: Rows, horizon: Horizon, period: int, work: Floats
) -> tuple[float, float]:
    """Sets each tank's rate. Returns the kW, and the metres of pressure that lack."""
    any_full, state = False, 0
    for index in range(len(tanks)):
        tanks[index].rate = horizon.corrections[period, index]
        any_full |= tanks[index].fill >= FULL
    # What a full tank takes from one zone depends on what the others draw.
    for shutting in range(1 + any_full):
        power_kw = deficit_m = 0.0
        for index in range(len(net.zones)):
            zone = net.zones[index]
            if not shutting or len(net.zones) > 1:
                state = _solve(net, tanks, drives, zone, horizon.demands[period, index], work)
            if shutting:
                _add_rates(net, tanks, zone, work[0], -1.0)
                _shut_full_tanks(net, tanks, zone, state, work)
            _add_rates(net, tanks, zone, work[0], 1.0)
            power_kw += max(work[0, zone.tank_count], 0.0)
            deficit_m += min(max(zone.min_pressure_m - work[0, zone.tank_count + 1], 0.0), MOST_DEFICIT_M)
    return power_kw, deficit_m


@inlined
def _follow_rule(net: Network, tanks: Rows, drives: Rows, stations: Rows, levels: Floats) -> None:
    for station in stations:
        stage, backlog = 0, station.sign * tanks[station.tank].fill
        for number in range(station.stage_count):
            if backlog > station.sign * levels[station.first + number, int(number < station.stage)]:
                stage = number + 1
        if station.rotate and stage < station.stage:
            station.lead = (station.lead + station.stage - stage) % station.count
        station.stage = stage
        for place in range(station.count):
            drives[net.order[station.first + (station.lead + place) % station.count]].wanted = place < stage


@inlined
def _until_a_level(tanks: Rows, stations: Rows, levels: Floats, step_s: float) -> float:
    for station in stations:
        tank = tanks[station.tank]
        for number in range(station.stage_count):
            ahead = levels[station.first + number, int(number < station.stage)] - tank.fill
            if ahead * tank.rate > 0 and abs(ahead) < abs(tank.rate) * step_s:
                step_s = min(ahead / tank.rate + LAG_S, step_s)
    return step_s


@inlined
def _follow_schedule(drives: Rows, switches_s: Floats, time_s: float, step_s: float) -> float:
    for index in range(len(drives)):
        drive = drives[index]
        while drive.passed < switches_s.shape[1] and switches_s[index, drive.passed] <= time_s:
            drive.passed += 1
        drive.wanted = drive.passed % 2 == 1
        if drive.passed < switches_s.shape[1]:
            step_s = min(step_s, switches_s[index, drive.passed] - time_s)
    return step_s


@inlined
def _switch(drives: Rows, time_s: float) -> float:
    """Returns the cost of the starts, and of the limits that they break."""
    cost = 0.0
    for drive in drives:
        if drive.wanted == drive.on:
            continue
        breaches = int(time_s - drive.switched_s < (drive.min_run_s if drive.on else drive.min_rest_s))
        if drive.wanted:
            drive.starts_today += 1
            drive.starts_in_day += 1
            breaches += max(drive.starts_today, drive.starts_in_day) > drive.daily_starts
            breaches += time_s - drive.started_s < drive.spacing_s
            drive.started_s, cost = time_s, cost + drive.start_cost
        drive.on, drive.switched_s, cost = (
            drive.wanted,
            time_s,
            cost + breaches * (4 * BREACH_PENALTY + BREACH_STARTS * drive.start_cost),
        )
    return cost


@inlined
def _barred(net: Network, drives: Rows, stations: Rows) -> int:
    count = 0
    for station in stations:
        if station.first_barred >= 0:
            bits = 0
            for place in range(station.count):
                bits |= int(drives[net.order[station.first + place]].on) << place
            count += net.barred[station.first_barred + bits]
    return count


@inlined
def _excursion(before: float, after: float, hours: float) -> float:
    """Beyond a limit, in tank-hours. Going further counts as half an hour, so that a brief peak is not free."""
    return max(after, 0.0) * hours + max(after - max(before, 0.0), 0.0) / 2


@inlined
def _move_water(tanks: Rows, time_s: float, step_s: float) -> float:
    """Returns the penalties for where that leaves the levels."""
    penalty, hours = 0.0, step_s / 3600
    for tank in tanks:
        was, fill = tank.fill, tank.fill + tank.rate * step_s
        tank.fill = min(fill, 1.0)
        penalty += RESERVE_PENALTY * _excursion(tank.least - was, tank.least - fill, hours)
        penalty += tank.straying * _excursion(tank.low - was, tank.low - fill, hours)
        penalty += tank.straying * _excursion(was - tank.high, tank.fill - tank.high, hours)
        penalty += SPILL_PENALTY * (fill - tank.fill)
        if fill <= tank.turnover:
            tank.turned_s = time_s + step_s
        elif time_s + step_s - tank.turned_s > tank.every_s:
            penalty += BREACH_PENALTY * (hours + 0.1) * (1 + fill - tank.turnover)
    return penalty


@inlined
def _run(
    net: Network,
    tanks: Rows,
    drives: Rows,
    stations: Rows,
    horizon: Horizon,
    levels: Floats,
    switches_s: Floats,
    work: Floats,
) -> float:
    cost, peak_kw, timed = 0.0, 0.0, switches_s.size > 0
    for drive in drives:
        drive.passed = 0
    for number in range(len(horizon.periods)):
        period, energy_kws = horizon.periods[number], 0.0
        for drive in drives:
            drive.starts_today *= not period.midnight
            drive.starts_in_day *= not period.new_day
        time_s = period.start_s
        while time_s < period.end_s - 1e-6:
            step_s = period.end_s - time_s
            if timed:
                step_s = _follow_schedule(drives, switches_s, time_s + 1e-6, step_s - 1e-6) + 1e-6
            else:
                _follow_rule(net, tanks, drives, stations, levels[period.slot])
            cost += _switch(drives, time_s)
            power_kw, deficit_m = _solve_all(net, tanks, drives, horizon, number, work)
            for tank in tanks:
                if tank.fill < FULL and tank.fill + tank.rate * step_s > 1:
                    step_s = (1 - tank.fill) / tank.rate
            if not timed:
                step_s = _until_a_level(tanks, stations, levels[period.slot], step_s)
            hourly = PRESSURE_PENALTY * deficit_m + 4 * BREACH_PENALTY * _barred(net, drives, stations)
            hourly += CAP_PENALTY * horizon.peak_price * max(power_kw - horizon.cap_kw, 0.0)
            cost += hourly * step_s / 3600 + _move_water(tanks, time_s, step_s)
            energy_kws, peak_kw = energy_kws + power_kw * step_s, max(peak_kw, power_kw * (step_s > 1))
            time_s += step_s
        cost += period.price * energy_kws / 3600
    for tank in tanks:
        cost += tank.restocking * max(tank.target - tank.fill, 0.0) - tank.worth * (tank.fill - tank.target)
    return cost + horizon.peak_price * peak_kw


@compiled
def simulate(net: Network, horizon: Horizon, levels: Floats, switches_s: Floats, keep: bool) -> float:
    """The cost with all penalties, under `switches_s` if it has any, and else under `levels`.

    `switches_s` is drive x rising times, at which it starts and stops in turn. `levels` is slot x stage x the fills
    that start and stop it. With `keep`, the network's state moves on to the end.
    """
    tanks, drives, stations = net.tanks, net.drives, net.stations
    if not keep:
        tanks, drives, stations = tanks.copy(), drives.copy(), stations.copy()
    work = np.empty((2, (len(tanks) + 2) * (len(tanks) + 3)))
    return float(_run(net, tanks, drives, stations, horizon, levels, switches_s, work))
