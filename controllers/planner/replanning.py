"""Planning again as the station runs: on the prices published so far, its own forecast and the month's peak.

All of it is compiled and of fixed size, and one step makes only so many plans, so it is never late.
"""

import numpy as np

from controllers.guard.hard_limits import committed_by_m3
from controllers.guard.limits import STATION_LIMITS, needed_flow_m3s
from controllers.planner.forecast import DAY_SLOTS, SLOT_MS, flow_slot
from controllers.planner.model import ROOF, paid_stage, set_ceiling
from controllers.planner.problem import (
    MAY_TURN,
    MUST_TURN,
    PROBLEM,
    Problem,
    problem_at,
)
from controllers.planner.table import STATION, TABLE_FIELDS, change_stage
from controllers.planner.value_iteration import between, change_cost
from controllers.planner.views import floats
from twin.clock import DAY_MS, HOUR_MS
from twin.kernel.bill import published_price, published_until_ms
from twin.kernel.compiled import Entry, Record, call, inlined, layout, pointer, record, row
from twin.kernel.panel import drive_of, gauge_of, start_wait_ms
from twin.kernel.records import PANEL
from twin.routine import routine_layout
from twin.series import Floats, Rows
from twin.units import DAY_S, HOUR_S

SURPRISE = 0.03  # of the pumps' capacity: a forecast that has moved so far calls for a new plan at once
PRICE_MEMORY_S = 4 * DAY_S
START_MEMORY_DAYS = 4.0  # so many days' starts beyond the aim make a start e times as dear
MOST_START_FACTOR = 30.0
BARRED = 1e30  # the cost of a stage that cannot be had
STEP_WORK = 20_000_000  # periods x bins x stages x cells: about 1,000 plans for three pumps

PLAN = layout(
    station=int,
    problem_at=int,
    limits_at=int,
    roof_at=int,
    usual_flows_at=int,
    usual_prices_at=int,
    weights_at=int,
    risks_at=int,
    holding_at=int,  # without the risk of a new peak
    levels_at=int,  # by cell, in mm
    offers_at=int,  # by stage: what it would cost from now on
    flows_at=int,  # by period: the forecast
    period_ms=int,
    price_size=float,  # in training, at which the problem's other costs were set
    cell_kwh=float,
    share=float,  # of the power of all the plant's stations
    free_kw=float,
    least_start_cost=float,
    start_cost=float,
    start_rate=float,  # the starts in a second that it aims at; 0 if their cost is fixed
    turnover_m=float,
    turnover_ms=int,  # 0 without a turnover
    wet_m3s=float,
    # What it has seen
    watching=bool,
    now_m3s=float,  # the surplus over the usual flow
    hour_m3s=float,
    day_m3s=float,
    starts=int,
    start_factor=float,  # a logarithm
    turned_ms=int,  # on the running clock
    # The present plan
    begins_ms=int,
    until_ms=int,  # the end of the prices that it knew
    period=int,
    price_scale=float,
    count=int,  # of plans so far
)
PLANNER = routine_layout(
    **TABLE_FIELDS,
    plans_at=int,
    plan_count=int,
    follow_at=int,
    go_back_at=int,
    step_work=int,
    next_plan=int,  # has the first claim on that work
)


@inlined
def _watch(plan: Record, station: Record, panel: Record) -> None:
    drives, elapsed_s = pointer(station.drives_at, np.int64), panel.elapsed_ms / 1000
    gauge = gauge_of(panel, station.tank)
    if gauge.good:
        usual_m3s = pointer(plan.usual_flows_at, np.float64)[flow_slot(panel.local_ms)]
        flow_m3s = needed_flow_m3s(panel, station.tank, station.sign, drives, station.pump_count)
        plan.now_m3s = flow_m3s - usual_m3s
        plan.hour_m3s += (plan.now_m3s - plan.hour_m3s) * elapsed_s / (HOUR_S + elapsed_s)
        plan.day_m3s += (plan.now_m3s - plan.day_m3s) * elapsed_s / (DAY_S + elapsed_s)
        if gauge.level_m <= plan.turnover_m or usual_m3s + plan.hour_m3s > plan.wet_m3s:
            plan.turned_ms = panel.running_ms
    if np.isfinite(panel.price_per_kwh):
        prices, slot = pointer(plan.usual_prices_at, np.float64), panel.local_ms % DAY_MS // SLOT_MS
        prices[slot] += (panel.price_per_kwh - prices[slot]) * min(
            elapsed_s * DAY_SLOTS / PRICE_MEMORY_S, 1.0
        )
    starts = 0
    for place in range(station.pump_count):
        starts += drive_of(panel, drives[place]).starts
    if not plan.watching:
        plan.watching, plan.starts, plan.turned_ms = True, starts, panel.running_ms
    if plan.start_rate > 0:
        plan.start_factor += ((starts - plan.starts) / plan.start_rate - elapsed_s) / (
            START_MEMORY_DAYS * DAY_S
        )
    plan.starts = starts


@inlined
def _surplus_m3s(plan: Record, ahead: int) -> float:
    weights = pointer(plan.weights_at + 24 * ahead, np.float64)
    return weights[0] * plan.now_m3s + weights[1] * plan.hour_m3s + weights[2] * plan.day_m3s


@inlined
def _set_periods(plan: Record, p: Problem, panel: Record) -> float:
    """Their lengths, prices, flows and ceilings. Returns the usual price. Prices are scaled to training's size."""
    usual_prices, usual_m3s = (
        floats(plan.usual_prices_at, DAY_SLOTS),
        pointer(plan.usual_flows_at, np.float64),
    )
    limits, roof = record(plan.limits_at, STATION_LIMITS), record(plan.roof_at, ROOF)
    size = mean = 0.0
    for price in usual_prices:
        size, mean = size + abs(price) / DAY_SLOTS, mean + price / DAY_SLOTS
    plan.price_scale = plan.price_size / max(size, 0.01 * plan.price_size) if size > 0 else 1.0
    plan.begins_ms, plan.until_ms = panel.time_ms - panel.local_ms % plan.period_ms, published_until_ms(panel)
    for period in range(len(p.prices)):
        end_ms = plan.begins_ms + (period + 1) * plan.period_ms
        start_ms = max(end_ms - plan.period_ms, panel.time_ms)
        local_ms = start_ms + panel.local_ms - panel.time_ms
        price = published_price(panel, start_ms, end_ms)
        if not np.isfinite(price):
            price = usual_prices[local_ms % DAY_MS // SLOT_MS]
        # With free power, energy alone still decides.
        p.prices[period] = price * plan.price_scale if size > 0 or price != 0 else plan.price_size
        p.durations_s[period] = (end_ms - start_ms) / 1000
        surplus_m3s, usual = _surplus_m3s(plan, period), usual_m3s[flow_slot(local_ms)]
        flow_m3s = max(usual + surplus_m3s, min(usual, 0.0))
        pointer(plan.flows_at, np.float64)[period] = flow_m3s
        for bin in range(p.expected.shape[1]):
            p.expected[period, bin] = flow_m3s / p.cell_m3
            set_ceiling(p, limits, roof, period, bin, surplus_m3s)
    return mean * plan.price_scale


@inlined
def _set_turnover(plan: Record, p: Problem, panel: Record) -> None:
    """A low level counts only in the second half of the time, or else today's would do for tomorrow's."""
    due_ms = panel.time_ms + plan.turned_ms + plan.turnover_ms - panel.running_ms - plan.begins_ms
    due = max(due_ms // plan.period_ms - 1, 0)
    for period in range(len(p.turnovers)):
        counts = 0 < (due - period) * plan.period_ms <= plan.turnover_ms // 2
        p.turnovers[period] = MUST_TURN if period == due else MAY_TURN if counts else 0


@inlined
def _set_peak(plan: Record, p: Problem, panel: Record) -> None:
    """Stages beyond the peak are a last resort, and a backlog that risks one of them has its price."""
    (stage_count, count), usual = p.pumped.shape, paid_stage(p.powers_kw, plan.free_kw)
    paid = max(usual, paid_stage(p.powers_kw, plan.share * panel.month_peak_kw))
    for period in range(len(p.paid)):
        p.paid[period] = paid if plan.begins_ms + period * plan.period_ms < panel.month_end_ms else usual
    holding, risks = pointer(plan.holding_at, np.float64), floats(plan.risks_at, (stage_count, count))
    charge = p.surcharges[paid, min(paid + 1, stage_count - 1)] * plan.price_scale * (paid > 0)
    for cell in range(count):
        p.holding[cell] = holding[cell] + charge * risks[paid, count - 1 - cell]


@inlined
def _plan_again(plan: Record, p: Problem, panel: Record, go_back_at: int) -> None:
    own, usual_price = record(plan.problem_at, PROBLEM), _set_periods(plan, p, panel)
    if plan.turnover_ms > 0:
        _set_turnover(plan, p, panel)
    if panel.window_ms > 0:
        _set_peak(plan, p, panel)
    if plan.start_rate > 0:
        least = np.log(plan.least_start_cost / plan.start_cost)
        plan.start_factor = min(max(plan.start_factor, least), np.log(MOST_START_FACTOR))
        own.start_cost = plan.start_cost * np.exp(plan.start_factor)
    values = floats(own.values_at, (own.bin_count, own.state_count, own.cell_count))
    for bin in range(own.bin_count):
        for state in range(own.state_count):
            for cell in range(own.cell_count):  # what is left at the end has still to be pumped
                values[bin, state, cell] = cell * plan.cell_kwh * usual_price
    own.step, plan.count = own.period_count, plan.count + 1
    call(go_back_at, plan.problem_at, own.period_count)


@inlined
def _is_stale(plan: Record, p: Problem, panel: Record, period: int) -> bool:
    limits, age_ms = record(plan.limits_at, STATION_LIMITS), panel.time_ms - plan.begins_ms
    hours = max(len(p.prices) * plan.period_ms // DAY_MS, 1)  # for each day that it looks ahead
    if not 0 <= age_ms < max(hours * HOUR_MS, plan.period_ms):
        return True
    usual_m3s = pointer(plan.usual_flows_at, np.float64)[flow_slot(panel.local_ms)]
    moved_m3s = usual_m3s + _surplus_m3s(plan, 0) - pointer(plan.flows_at, np.float64)[period]
    return (
        abs(moved_m3s) > SURPRISE * limits.capacity_m3s or published_until_ms(panel) > plan.until_ms + HOUR_MS
    )


@inlined
def cell_of(plan: Record, backlog_m3: float) -> float:
    own = record(plan.problem_at, PROBLEM)
    return min(
        max((backlog_m3 - record(plan.roof_at, ROOF).least_m3) / own.cell_m3, 0.0), own.cell_count - 1.0
    )


@inlined
def price_stages(plan: Record, p: Problem, period: int, stage: int, cell: float, offers: Floats) -> None:
    """What each stage would cost, in that period and after it, when `stage` is running."""
    costs = floats(record(plan.problem_at, PROBLEM).costs_at, (len(p.prices), len(offers), len(p.holding)))
    for then in range(len(offers)):
        cost = between(costs[period, then], cell)
        offers[then] = cost + change_cost(p, stage, then) if np.isfinite(cost) else BARRED


@inlined
def choose(
    plan: Record, p: Problem, period: int, cell: float, offers: Floats, starts: Rows, stops: Rows
) -> int:
    """The cheapest stage. It holds for the period, unless the level reaches an edge: `starts` and `stops`, in mm."""
    chosen, needed, levels_mm = 0, p.needed[period, 0], floats(plan.levels_at, len(p.holding))
    for stage in range(len(offers)):
        chosen = stage if offers[stage] < offers[chosen] else chosen
    ceiling = p.ceilings[period, 0] if chosen < needed else max(p.ceilings[period, 0], cell)
    for stage in range(1, len(offers)):
        starts[stage - 1] = np.floor(between(levels_mm, ceiling + p.gap * max(stage - needed, 0)) + 0.5)
        stops[stage - 1] = np.floor(between(levels_mm, -0.25 * p.gap * (stage < needed)) + 0.5)
    return chosen


@inlined
def _is_locked(station: Record, panel: Record, stage: int, spare_m3: float) -> bool:
    """Whether that stage must start a pump that rests, or stop one within its minimum run.

    Or whether the guard would refuse its starts, since their minimum runs would move more than `spare_m3`.
    """
    drives, settings = pointer(station.drives_at, np.int64), pointer(station.settings_at, np.float64)
    starts = False
    for place in range(station.pump_count):
        drive, setting = drive_of(panel, drives[place]), settings[stage * station.pump_count + place]
        waits_ms = drive.may_stop_ms - panel.running_ms if drive.applied > 0 else start_wait_ms(panel, drive)
        if (setting > 0) != (drive.applied > 0) and waits_ms > 2 * panel.step_ms + drive.stagger_ms:
            return True
        starts |= setting > 0 and drive.applied == 0
        spare_m3 -= committed_by_m3(panel, drive, setting)
    return starts and spare_m3 < 0


@inlined
def _adopt_running(station: Record, panel: Record) -> None:
    """Where the guard or the PLC has other pumps running, their starts are paid for. So begin from those."""
    drives, settings = pointer(station.drives_at, np.int64), pointer(station.settings_at, np.float64)
    count = station.pump_count
    for turn in range(count if station.rotate else 1):
        for other in range(station.stage_count + 1):
            stage, lead, same = (station.stage + other) % (station.stage_count + 1), station.lead + turn, True
            for place in range(count):
                running = drive_of(panel, drives[(lead + place) % count]).applied > 0
                same &= running == (settings[stage * count + place] > 0)
            if same:
                station.stage, station.lead = stage, lead % count
                return


@inlined
def _decide(plan: Record, p: Problem, station: Record, panel: Record) -> None:
    gauge, count = gauge_of(panel, station.tank), station.stage_count
    cell, offers = cell_of(plan, station.sign * gauge.smooth_m3), floats(plan.offers_at, count + 1)
    spare_m3 = station.sign * gauge.smooth_m3 - record(plan.roof_at, ROOF).least_m3
    _adopt_running(station, panel)
    price_stages(plan, p, plan.period, station.stage, cell, offers)
    for stage in range(count + 1):
        if not station.rotate and _is_locked(station, panel, stage, spare_m3):
            offers[stage] += p.beyond[-1]
    starts, stops = pointer(station.starts_at, np.int32), pointer(station.stops_at, np.int32)
    change_stage(station, choose(plan, p, plan.period, cell, offers, starts, stops))


@Entry
def plan_and_follow(routine_at: int, panel_at: int) -> int:
    own, panel = record(routine_at, PLANNER), record(panel_at, PANEL)
    work, earliest = 0, own.next_plan
    for turn in range(own.plan_count):
        number = (earliest + turn) % own.plan_count
        plan = row(own.plans_at, number, PLAN)
        station = row(own.stations_at, plan.station, STATION)
        _watch(plan, station, panel)
        period = (panel.time_ms - plan.begins_ms) // plan.period_ms if panel.due else plan.period
        first = plan.count == 0 or panel.elapsed_ms == 0
        if (first or period != plan.period) and gauge_of(panel, station.tank).good:
            p = problem_at(plan.problem_at)
            serves = plan.count > 0 and 0 <= period < len(p.prices)
            if not serves or (work < own.step_work and _is_stale(plan, p, panel, period)):
                _plan_again(plan, p, panel, own.go_back_at)
                period, work, own.next_plan = 0, work + p.expected.size * p.pumped.size, number + 1
            plan.period = period
            _decide(plan, p, station, panel)
    return call(own.follow_at, routine_at, panel_at)
