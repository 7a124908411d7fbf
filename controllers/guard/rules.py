"""Operating rules, which come after the rest of the guard and give way only to a hard limit.

They have a routine of their own, so that a plant without rules neither compiles nor runs any of this.
"""

from typing import Any

import numpy as np

from controllers.guard.causes import (
    DEAD_SENSOR,
    FOLLOWED,
    NEAR_LIMIT,
    OVERRUN,
    RULE,
    RULE_YIELDS,
    STILL_LEVEL,
    STORM,
    TURNOVER,
    count_override,
)
from controllers.guard.downstream import spare_downstream
from controllers.guard.hard_limits import keep_within_limits
from controllers.guard.limits import STATION_LIMITS, needed_flow_m3s
from controllers.guard.rule_limits import RULES, rule_tables
from controllers.guard.selection import CHOICE, keep_to_rules, note_flow
from controllers.guard.starts import is_storm_outlet
from controllers.guard.turnover import turnover_due
from controllers.stations import Station
from twin.kernel.compiled import Entry, Record, inlined, pointer, record, row
from twin.kernel.panel import gauge_of, settings_of
from twin.kernel.records import PANEL
from twin.model.plant import Plant
from twin.routine import Routine, routine_layout

RULE_ROUTINE = routine_layout(
    rules_at=int,
    ratings_at=int,
    choices_at=int,
    scratch_at=int,  # a setting for each drive
    # Shared with the guard
    station_count=int,
    limits_at=int,
    causes_at=int,
    drives_at=int,
    allowances_at=int,
    tallies_at=int,
    outlets_at=int,
    switched_at=int,  # the level switches' settings
)


@inlined
def _rule_station(own: Record, panel: Record, number: int, rules: Record, settings: Record) -> int:
    limits, so_far = row(own.limits_at, number, STATION_LIMITS), pointer(own.causes_at, np.int64)[number]
    drives, gauge = pointer(own.drives_at + 8 * limits.first, np.int64), gauge_of(panel, limits.tank)
    level_m = min(max(gauge.level_m, rules.low_m), rules.high_m) if gauge.good else rules.low_m
    needed_m3s = needed_flow_m3s(panel, limits.tank, limits.sign, drives, limits.count)
    scratch = pointer(own.scratch_at, np.float64)
    if rules.within_s > 0:
        note_flow(panel, rules, own.ratings_at, scratch, level_m)
    if rules.every_s > 0:
        # One that a hard limit still bars at its deadline is given up, or the tank would never fill again.
        if rules.since_s > rules.every_s and rules.yielded == (OVERRUN if limits.sign > 0 else NEAR_LIMIT):
            rules.since_s, rules.turning = 0.0, False
        rules.turning = turnover_due(
            rules, limits.sign, gauge.smooth_m3, needed_m3s, panel.elapsed_ms / 1000.0
        )
    yielded, rules.yielded = rules.yielded, FOLLOWED
    if so_far in (DEAD_SENSOR, STILL_LEVEL):  # without a level to trust, a spill is always at stake
        return FOLLOWED
    for place in range(limits.count if rules.turning else 0):
        if not is_storm_outlet(own.allowances_at, drives[place]):
            settings[drives[place]] = max(limits.sign, 0.0)
    volume_m3, trusted_m3s = limits.sign * gauge.smooth_m3, rules.trusted_share * needed_m3s
    # Only a pump-down starts pumps that the hard limits have not seen.
    rules.spare_m3s = trusted_m3s + (volume_m3 - limits.least_m3) / rules.run_s if rules.turning else np.inf
    # 1 where as much as possible should be pumped, and -1 where as little
    lean = 1.0 if so_far in (NEAR_LIMIT, STORM) else 0.0
    if rules.turning:
        lean = limits.sign
    elif volume_m3 < limits.range_least_m3:
        lean = -1.0
    if not (keep_to_rules(own, panel, rules, settings, level_m, lean) or rules.turning):
        return FOLLOWED
    # A tank is drawn down for a storm within the rules, until the inflow outruns them at a level
    # where the switches would run every pump.
    storms = yielded == STORM or (needed_m3s > rules.most_m3s and volume_m3 > rules.last_start_m3)
    # Where no reserve is at stake, a pump-down may overshoot by a step, as a level switch does.
    if rules.turning and trusted_m3s > 0 and not storms and volume_m3 < limits.range_most_m3:
        return TURNOVER
    for place in range(limits.count):
        scratch[drives[place]] = settings[drives[place]]
    rules.yielded = keep_within_limits(
        panel, limits, yielded, drives, own.allowances_at, settings, needed_m3s, storms, trusted_m3s
    )
    switches, near = pointer(own.switched_at, np.float64), rules.yielded == NEAR_LIMIT
    if own.outlets_at != 0 and spare_downstream(
        panel, limits, drives, own.outlets_at, scratch, switches, settings, near, False
    ):
        rules.yielded = FOLLOWED
    if rules.yielded != FOLLOWED:
        return RULE_YIELDS
    return TURNOVER if rules.turning else RULE


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel = record(routine_at, RULE_ROUTINE), record(panel_at, PANEL)
    for number in range(own.station_count):
        rules = row(own.rules_at, number, RULES)
        if rules.count > 0:
            cause = _rule_station(own, panel, number, rules, settings_of(routine_at))
            count_override(own.tallies_at, cause, rules.cause)
            rules.cause = cause
    return 0


class RuleRoutine(Routine):
    def __init__(self, plant: Plant, found: list[Station], **shared: Any) -> None:
        rules, ratings = rule_tables(plant, found)
        self.causes = rules["cause"]
        super().__init__(
            plant,
            _decide,
            RULE_ROUTINE,
            every_step=True,
            rules=rules,
            ratings=ratings,
            choices=np.zeros(len(ratings), CHOICE),
            scratch=np.zeros(len(plant.actuators)),
            **shared,
        )
