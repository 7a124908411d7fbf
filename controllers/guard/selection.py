"""Settings that keep the operating rules: first the pumps that may run, and then their speeds."""

import numpy as np

from controllers.guard.ratings import RATING, flow_m3s, power_kw
from controllers.guard.rule_limits import START_SHARE
from controllers.guard.starts import is_storm_outlet, turn_to_run
from twin.kernel.compiled import Record, inlined, layout, row
from twin.kernel.panel import drive_of, start_wait_ms
from twin.kernel.records import HAND

UNDER_HALF = 0.4999  # PLCs do not all round a half alike
HALVINGS = 12  # which find a speed to 0.1%

CHOICE = layout(asked=float, wish=float, turn=int)  # for each rating, on this step
FORCED, WANTED, SPARE, BARRED = 0, 1, 4, 7  # turns; the middle two have three each


@inlined
def _totals(rules: Record, ratings_at: int, settings: Record, level_m: float) -> tuple[float, float, int]:
    total_m3s, total_kw, running = 0.0, 0.0, 0
    for place in range(rules.first, rules.first + rules.count):
        pump = row(ratings_at, place, RATING)
        if settings[pump.drive] > 0:
            own_m3s = flow_m3s(pump, settings[pump.drive], level_m)
            total_m3s += own_m3s
            total_kw += power_kw(pump, settings[pump.drive], level_m, own_m3s)
            running += 1
    factors = row(ratings_at, rules.first + max(running - 1, 0), RATING)
    return total_m3s * factors.flow_factor, total_kw * factors.power_factor, running


@inlined
def note_flow(panel: Record, rules: Record, ratings_at: int, scratch: Record, level_m: float) -> None:
    """Two periods together always cover the last `within_s`. Pumps that stand at the start of a run are no history."""
    for place in range(rules.first, rules.first + rules.count):
        index = row(ratings_at, place, RATING).drive
        scratch[index] = drive_of(panel, index).applied
    total_m3s = _totals(rules, ratings_at, scratch, level_m)[0]
    if total_m3s > 0 or panel.elapsed_ms > 0:
        rules.least_m3s, rules.peak_m3s = min(rules.least_m3s, total_m3s), max(rules.peak_m3s, total_m3s)
    rules.period_s += panel.elapsed_ms / 1000.0
    if rules.period_s >= rules.within_s:
        rules.earlier_least_m3s, rules.earlier_peak_m3s = rules.least_m3s, rules.peak_m3s
        rules.period_s, rules.least_m3s, rules.peak_m3s = 0.0, np.inf, -np.inf


@inlined
def _queue(own: Record, panel: Record, rules: Record, attempt: int, lean: float) -> None:
    """Give each pump its turn, and the setting that it would take."""
    for place in range(rules.first, rules.first + rules.count):
        pump, choice = row(own.ratings_at, place, RATING), row(own.choices_at, place, CHOICE)
        drive = drive_of(panel, pump.drive)
        wish = drive.applied if attempt == 1 else 0.0 if attempt == 2 else choice.asked
        turn = turn_to_run(panel, own.allowances_at, pump.drive)
        if not drive.available:
            choice.turn = FORCED if choice.asked > 0 else BARRED
        elif drive.applied > 0 and panel.running_ms < drive.may_stop_ms:
            choice.turn = FORCED
        elif drive.applied == 0 and start_wait_ms(panel, drive) > 0:
            choice.turn = BARRED
        elif wish > 0:  # where much must be pumped, a small pump that runs makes way for a large one
            choice.turn = WANTED + (max(turn, 1) if lean > 0 and not pump.large else turn)
        elif is_storm_outlet(own.allowances_at, pump.drive):
            choice.turn = BARRED
        else:  # and for a spare one, the other way round
            choice.turn = SPARE + (0 if lean < 0 and not pump.large else turn)
        choice.wish = max(min(wish, pump.top), pump.lowest)


@inlined
def _fits(
    rules: Record, ratings_at: int, settings: Record, level_m: float, cap_m3s: float, extra: bool
) -> bool:
    """An `extra` pump is started only if all will still fit when the level has moved."""
    fits = True
    for side in range(-1 if extra else 0, 2 if extra else 1):
        at_m = min(max(level_m + side * rules.drift_m, rules.low_m), rules.high_m)
        total_m3s, total_kw, running = _totals(rules, ratings_at, settings, at_m)
        fits &= running <= rules.max_running and total_m3s <= (rules.max_flow_m3s if side else cap_m3s)
        fits &= total_kw <= rules.max_power_kw * (START_SHARE if side else 1.0)
    return fits


@inlined
def _choose(
    own: Record,
    panel: Record,
    rules: Record,
    settings: Record,
    level_m: float,
    floor_m3s: float,
    cap_m3s: float,
) -> None:
    """Take pumps in turn while they fit at their lowest speeds: wanted ones largest first, then the smallest others."""
    running, staggered, reach_m3s, held_m3s = 0, False, 0.0, 0.0
    for place in range(rules.first, rules.first + rules.count):
        settings[row(own.ratings_at, place, RATING).drive] = 0.0
    for turn in range(BARRED):
        for step in range(rules.count):
            place = rules.first + (step if turn < SPARE else rules.count - 1 - step)
            if row(own.choices_at, place, CHOICE).turn != turn:
                continue
            pump = row(own.ratings_at, place, RATING)
            drive, factor = (
                drive_of(panel, pump.drive),
                row(own.ratings_at, rules.first + max(running - 1, 0), RATING).flow_factor,
            )
            waits = drive.applied == 0 and drive.stagger_ms > 0
            enough = running >= rules.min_running and reach_m3s * factor >= floor_m3s
            if turn > FORCED and ((turn >= SPARE and enough) or (waits and staggered)):
                continue
            holds = turn == FORCED or (drive.applied == 0 and drive.min_run_ms > 0)
            own_m3s = drive.rated_m3s * pump.lowest if holds else 0.0
            if turn > FORCED and holds and held_m3s + own_m3s > rules.spare_m3s:
                continue
            settings[pump.drive] = pump.lowest if drive.available else 1.0
            extra = drive.applied == 0 and running >= max(rules.min_running, 1)
            if turn == FORCED or _fits(rules, own.ratings_at, settings, level_m, cap_m3s, extra):
                running, staggered = running + 1, staggered or waits
                held_m3s += own_m3s
                reach_m3s += flow_m3s(pump, pump.top, level_m)
            else:
                settings[pump.drive] = 0.0


@inlined
def _set_speeds(
    own: Record,
    panel: Record,
    rules: Record,
    settings: Record,
    level_m: float,
    floor_m3s: float,
    cap_m3s: float,
) -> bool:
    """All move together, from their lowest speeds at 0 through their wishes at 1 to the top at 2. True if that does."""
    share, low, high = 1.0, 0.0, 2.0
    for halving in range(HALVINGS + 1):
        for place in range(rules.first, rules.first + rules.count):
            pump, wish = row(own.ratings_at, place, RATING), row(own.choices_at, place, CHOICE).wish
            drive = drive_of(panel, pump.drive)
            if settings[pump.drive] > 0 and drive.available:
                speed = wish + (share - 1.0) * (wish - pump.lowest if share < 1 else pump.top - wish)
                settings[pump.drive] = np.floor(speed * drive.notches + UNDER_HALF) / drive.notches
        total_m3s, total_kw, running = _totals(rules, own.ratings_at, settings, level_m)
        over, under = total_m3s > cap_m3s or total_kw > rules.max_power_kw, total_m3s < floor_m3s
        if halving == HALVINGS or (halving == 0 and not (over or under)):
            break
        if over or (share > 1 and not under):
            high = share
        else:
            low = share
        share = (low + high) / 2 if halving < HALVINGS - 1 else low if low < 1 else high
    return not (over or under) and rules.min_running <= running <= rules.max_running


@inlined
def keep_to_rules(
    own: Record, panel: Record, rules: Record, settings: Record, level_m: float, lean: float
) -> bool:
    """Whether the pumps will do anything else than they would have."""
    floor_m3s = max(rules.peak_m3s, rules.earlier_peak_m3s) - rules.change_m3s
    cap_m3s = min(min(rules.least_m3s, rules.earlier_least_m3s) + rules.change_m3s, rules.max_flow_m3s)
    steady = True
    for place in range(rules.first, rules.first + rules.count):
        pump = row(own.ratings_at, place, RATING)
        drive, asked = drive_of(panel, pump.drive), settings[pump.drive]
        # What the pump protection would make of it
        if not drive.available:
            asked = 1.0 if drive.mode == HAND and not drive.tripped and not drive.dry else 0.0
        elif drive.applied == 0 and start_wait_ms(panel, drive) > 0:
            asked = 0.0
        elif asked == 0 and panel.running_ms < drive.may_stop_ms:
            asked = drive.applied
        row(own.choices_at, place, CHOICE).asked = settings[pump.drive] = asked
        steady &= asked == drive.applied and (asked == 0 or pump.lowest <= asked <= pump.top)
    if steady:  # as on most steps. The search would find the same
        total_m3s, total_kw, running = _totals(rules, own.ratings_at, settings, level_m)
        within = floor_m3s <= total_m3s <= cap_m3s and total_kw <= rules.max_power_kw
        if within and rules.min_running <= running <= rules.max_running:
            return False
    # From the request, else from the pumps that run, else from none. If nothing serves, from the request after all.
    for attempt in range(4):
        _queue(own, panel, rules, attempt, lean)
        _choose(own, panel, rules, settings, level_m, floor_m3s, cap_m3s)
        if _set_speeds(own, panel, rules, settings, level_m, floor_m3s, cap_m3s):
            break
    changed = False
    for place in range(rules.first, rules.first + rules.count):
        changed |= (
            settings[row(own.ratings_at, place, RATING).drive] != row(own.choices_at, place, CHOICE).asked
        )
    return changed
