"""Experience as the thesis gathers it: random actions from random levels, one decision at a time.

The trials are spread over the training period and go through the twin's own kernel. Where there are
more trials than decisions, the twin is rewound and meets the same water again.
"""

from typing import Any

import numpy as np

from controllers.papers.rewards import GOAL, Goals, mark, reward_parts
from controllers.papers.states import CLOCK_FIELDS, Clock, action_count, put_action, slot_of, uniform
from controllers.policy import training_range
from controllers.stations import stations
from controllers.switches import LevelSwitches
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel.compiled import (
    Entry,
    Record,
    Rows,
    address,
    call,
    inlined,
    invoke,
    layout,
    pointer,
    record,
    row,
)
from twin.kernel.feeds import value_at
from twin.kernel.geometry import set_level
from twin.kernel.hydraulics import tank_of
from twin.kernel.panel import consult, drive_of, gauge_of, mark_availability, settings_of
from twin.kernel.records import FEED, NETWORK, NO_PAUSE, PANEL
from twin.kernel.step import advance
from twin.model.plant import Plant
from twin.routine import Routine, routine_layout
from twin.simulation import Progress, Twin, simulate
from twin.weather import stream

STEPS_BETWEEN_REPORTS = 4_000_000  # times the number of stations

TRIAL = layout(
    actions=int, level_m=float, slot=int, action=int, reward=float, next_level_m=float, next_slot=int
)
_TRIAL_SIZE = TRIAL.itemsize
EXPLORATION = layout(
    advance_at=int,
    network_at=int,
    goals_at=int,
    trials_at=int,
    learners_at=int,
    learner_size=int,
    learn_at=int,
    station_count=int,
    per_decision=float,
    owed=float,
    left=int,
    random=np.uint64,
    **CLOCK_FIELDS,
)


@inlined
def _rewind(feed: Record, time_ms: int) -> None:
    edges = pointer(feed.edges_at, np.int64)
    while feed.cursor > 1 and edges[feed.cursor - 1] > time_ms:
        feed.cursor -= 1
        feed.value, feed.until_ms = pointer(feed.values_at, np.float64)[feed.cursor - 1], edges[feed.cursor]


@inlined
def _try_once(own: Record, net: Record, panel: Record, steps: int, slot: int, next_slot: int) -> None:
    start_ms, settings = net.time_ms, settings_of(net.routine_at)
    for index in range(own.station_count):
        tank = tank_of(net, row(own.goals_at, index, GOAL).tank)
        set_level(tank, uniform(own) * tank.height_m)
    for index in range(own.station_count):
        goal, trial = row(own.goals_at, index, GOAL), row(own.trials_at, index, TRIAL)
        drives = pointer(goal.drives_at, np.int64)
        for place in range(goal.drive_count):
            drive = drive_of(panel, drives[place])
            drive.dry = False  # the first reading will tell
            mark_availability(drive)
        trial.action = int(uniform(own) * trial.actions)
        put_action(panel, drives, goal.drive_count, trial.action, settings)
        for place in range(goal.drive_count):
            # The machines are at their settings already, so no timer of an earlier trial holds them.
            drive_of(panel, drives[place]).applied = settings[drives[place]]
        mark(net, goal)
    call(own.advance_at, own.network_at, steps)
    for index in range(own.station_count):
        goal, trial = row(own.goals_at, index, GOAL), row(own.trials_at, index, TRIAL)
        risk, cost = reward_parts(net, goal)
        trial.level_m, trial.slot, trial.reward = goal.level_m, slot, risk + cost
        trial.next_level_m, trial.next_slot = tank_of(net, goal.tank).level_m, next_slot
        call(own.learn_at, own.learners_at + index * own.learner_size, own.trials_at + index * _TRIAL_SIZE)
    net.time_ms = start_ms
    for index in range(net.flow_count):
        _rewind(row(net.flow_feeds_at, index, FEED), start_ms)
    _rewind(record(net.price_feed_at, FEED), start_ms)


@Entry
def _explore(exploration_at: int, most: int) -> int:
    """Make up to `most` trials before the next event."""
    own = record(exploration_at, EXPLORATION)
    net = record(own.network_at, NETWORK)
    panel = record(net.panel_at, PANEL)
    steps = panel.interval_ms // panel.step_ms
    while net.time_ms < net.until_ms:
        local_ms = net.time_ms + int(value_at(record(net.offset_feed_at, FEED), net.time_ms))
        late_ms = local_ms % panel.interval_ms
        if steps > 1 and late_ms > 0:
            net.time_ms += panel.interval_ms - late_ms
            continue
        end_ms = net.time_ms + panel.interval_ms
        # An event would cut this decision short, so its trials wait for the next.
        if end_ms - panel.step_ms < net.until_ms and end_ms <= net.span_end_ms:
            slot, next_slot = slot_of(own, local_ms), slot_of(own, local_ms + panel.interval_ms)
            while own.owed > 0 and own.left > 0:
                _try_once(own, net, panel, steps, slot, next_slot)
                own.owed, own.left, most = own.owed - 1, own.left - 1, most - 1
                if most == 0:
                    return 0
        # Sparse trials, if evenly spaced, could fall in step with the day, and miss some times altogether.
        own.owed += own.per_decision * (2 * uniform(own) if own.per_decision < 1 else 1.0)
        net.time_ms = end_ms
    return 0


def explore(
    plant: Plant,
    conditions: Conditions,
    clock: Clock,
    k: float,
    count: int,
    learn: Entry,
    learners: Rows,
    progress: Progress | None,
) -> None:
    """Make `count` trials at each station. After each, `learn(learner_at, trial_at)` gets its row of `learners`."""
    goals, trials = Goals(plant, k), np.zeros(len(learners), TRIAL)
    trials["actions"] = [action_count(plant, station) for station in stations(plant)]
    own = np.zeros(1, EXPLORATION)
    state = own[0]
    state["advance_at"], state["learn_at"] = advance.at, learn.at
    state["goals_at"], state["trials_at"] = address(goals.rows), address(trials)
    state["learners_at"], state["learner_size"] = address(learners), learners.itemsize
    state["station_count"], state["left"] = len(learners), count
    state["slot_ms"], state["weekends"] = clock.slot_ms, clock.weekends
    state["random"] = stream(conditions.seed, "practice", str(count)).integers(2**63)
    decisions = max(conditions.duration_s * 1000 / plant.control_interval_ms, 1)
    most = max(STEPS_BETWEEN_REPORTS * plant.step_ms // (plant.control_interval_ms * len(learners)), 1)
    # Gaps and events leave a few trials over, which another pass makes.
    while (left := int(state["left"])) > 0:
        twin = Twin(plant, conditions)
        twin.network.state["pause"], twin.network.state["estimating"] = NO_PAUSE, False
        state["network_at"] = twin.network.at
        state["owed"] = state["per_decision"] = left / decisions
        for _ in twin.stretches():
            invoke(_explore.at, address(own), most)
            if progress:
                progress(1 - int(state["left"]) / count)
            if state["left"] <= 0:
                break
        if state["left"] == left:
            raise InputError(
                f"The training period holds no whole control interval of {plant.control_interval_ms / 1000:g} s. "
                "Give a longer log."
            )


RANGE = layout(low_m3s=float, high_m3s=float)
RANGE_RECORDER = routine_layout(switches_at=int, ranges_at=int)


@Entry
def _record_ranges(routine_at: int, panel_at: int) -> int:
    own, panel = record(routine_at, RANGE_RECORDER), record(panel_at, PANEL)
    consult(own.switches_at, panel_at)
    for drive in range(panel.drive_count):
        settings_of(routine_at)[drive] = settings_of(own.switches_at)[drive]
    for tank in range(panel.gauge_count):
        gauge, seen = gauge_of(panel, tank), row(own.ranges_at, tank, RANGE)
        if panel.running_ms > 5000 * gauge.filter_s:  # the estimate starts from nothing
            seen.low_m3s = min(seen.low_m3s, gauge.inflow_m3s)
            seen.high_m3s = max(seen.high_m3s, gauge.inflow_m3s)
    return 0


class _InflowRanges:
    """The level switches, noting the range of each tank's inflow estimate."""

    def __init__(self, plant: Plant) -> None:
        self.ranges = np.array([(np.inf, -np.inf)] * len(plant.tanks), RANGE)

    def routine(self, plant: Plant, seed: int) -> Routine:
        switches = LevelSwitches().routine(plant)
        return Routine(
            plant, _record_ranges, RANGE_RECORDER, every_step=True, switches=switches, ranges=self.ranges
        )


def training_record(plant: Plant, conditions: Conditions) -> dict[str, Any]:
    recorder = _InflowRanges(plant)
    simulate(plant, conditions, recorder)
    ranges = zip(plant.tanks, recorder.ranges.tolist(), strict=True)
    seen = {tank: [low, high] for tank, (low, high) in ranges if low <= high}
    return training_range(plant, conditions) | {"inflow_m3s": seen}
