"""Many twins that take one decision each in a single compiled call, and the episodes that they are cut into.

A twin's episodes follow one another on one long run. Each begins with new levels, while the weather, the pumps
and the inflow estimate carry on. So Python is needed only between episodes and at the timeline's events.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from controllers.envs.encoding import CODE, Encoding, encode, setting_for
from controllers.guard import Guard
from controllers.papers.rewards import GOAL, Goals, mark, reward_parts
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel.compiled import Entry, Record, address, call, inlined, invoke, layout, pointer, record, row
from twin.kernel.geometry import set_level
from twin.kernel.hydraulics import tank_of
from twin.kernel.panel import drive_of, gauge_of
from twin.kernel.plan import flow_of
from twin.kernel.records import NETWORK, NEVER, PANEL, PAUSED
from twin.kernel.step import advance
from twin.model.nameplates import rated_flow_m3s, static_lift_m
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.outside import Inbox
from twin.simulation import Twin
from twin.units import KWH_PER_M3_M

REWARDS = ["cost", "poster", "thesis"]
MAX_TWINS = 20_000  # each holds a block of weather, about 0.3 MB
TOGETHER = 16  # twins whose tables fit the fastest cache

READY, AT_EVENT, OVER = range(3)
BAD_ACTION = -1

ENV = layout(
    net_at=int,
    inbox_at=int,
    goals_at=int,
    state=int,
    steps_left=int,
    # The run's totals before this decision
    penalty=float,
    cost=float,
)
BATCH = layout(
    advance_at=int,
    code_at=int,
    envs_at=int,
    env_count=int,
    goal_count=int,  # 0 for the real cost
    discrete=bool,
    action_size=int,
    vector_size=int,
    tops_at=int,
    actions_at=int,
    levels_at=int,
    vectors_at=int,
    outcomes_at=int,  # a row each of rewards, risks and costs
    truncated_at=int,
    per_overflow_m3=float,
    per_shortfall_m3=float,
    per_reserve_ms=float,
    per_start=float,
)


@dataclass(frozen=True)
class Penalties:
    """In the tariff's currency. Those left as None follow from what pumping costs at the plant."""

    overflow_m3: float | None = None
    shortfall_m3: float | None = None
    below_reserve_h: float | None = None
    start: float = 0.0

    def rates(self, plant: Plant, top_price: float) -> dict[str, float]:
        """Losing water costs 20 times as much as pumping it; the reserve, 10 times running every pump."""
        pumps = plant.pumps.values()
        heads_m = [(static_lift_m(plant, pump) + pump.friction_m) / pump.efficiency for pump in pumps]
        per_m3 = max([0.0, *heads_m]) * KWH_PER_M3_M * top_price or 1.0
        per_h = per_m3 * 3600 * sum(rated_flow_m3s(plant, part) for part in plant.actuators.values())
        rates = {
            "per_overflow_m3": 20 * per_m3 if self.overflow_m3 is None else self.overflow_m3,
            "per_shortfall_m3": 20 * per_m3 if self.shortfall_m3 is None else self.shortfall_m3,
            "per_reserve_ms": (10 * per_h if self.below_reserve_h is None else self.below_reserve_h) / 3.6e6,
            "per_start": self.start,
        }
        if not all(0 <= rate < math.inf for rate in rates.values()):
            raise InputError(f"Penalties must be finite and not negative: {self}.")
        return rates


@inlined
def _penalty(batch: Record, net: Record) -> tuple[float, float]:
    """The penalties and the cost of the run so far."""
    penalty, cost = batch.per_reserve_ms * net.below_reserve_ms, net.cost
    for index in range(net.tank_count):
        penalty += batch.per_overflow_m3 * tank_of(net, index).overflow_m3
    for index in range(net.flow_count):
        penalty += batch.per_shortfall_m3 * flow_of(net, index).shortfall_m3
    if batch.per_start > 0:
        panel = record(net.panel_at, PANEL)
        for index in range(panel.drive_count):
            cost += batch.per_start * drive_of(panel, index).starts
    return penalty, cost


@inlined
def _report(batch: Record, number: int, net: Record, risk: float, cost: float, truncated: bool) -> None:
    outcomes, count = pointer(batch.outcomes_at, np.float64), batch.env_count
    outcomes[number], outcomes[count + number], outcomes[2 * count + number] = risk + cost, risk, cost
    pointer(batch.truncated_at, np.uint8)[number] = 1 if truncated else 0
    vector = pointer(batch.vectors_at + 4 * number * batch.vector_size, np.float32)
    encode(record(batch.code_at, CODE), record(net.panel_at, PANEL), vector)


@inlined
def _score(batch: Record, number: int) -> None:
    env = row(batch.envs_at, number, ENV)
    net, risk, cost = record(env.net_at, NETWORK), 0.0, 0.0
    if batch.goal_count == 0:
        penalty, spent = _penalty(batch, net)
        risk, cost, env.penalty, env.cost = env.penalty - penalty, env.cost - spent, penalty, spent
    for index in range(batch.goal_count):
        parts = reward_parts(net, row(env.goals_at, index, GOAL))
        risk, cost = risk + parts[0], cost + parts[1]
    env.steps_left -= 1
    env.state = READY if env.steps_left > 0 else OVER
    _report(batch, number, net, risk, cost, env.state == OVER)


@inlined
def _actions_are_sound(batch: Record) -> bool:
    tops = pointer(batch.tops_at, np.float64)
    for number in range(batch.env_count):
        action = pointer(batch.actions_at + 8 * number * batch.action_size, np.float64)
        for column in range(batch.action_size):
            value = action[column]
            if value != value or (batch.discrete and not 0 <= value == np.floor(value) <= tops[column]):
                return False
    return True


@inlined
def _take_action(batch: Record, number: int) -> None:
    env = row(batch.envs_at, number, ENV)
    net, settings = record(env.net_at, NETWORK), pointer(env.inbox_at, np.float64)
    action = pointer(batch.actions_at + 8 * number * batch.action_size, np.float64)
    for drive in range(record(net.panel_at, PANEL).drive_count):
        settings[drive] = setting_for(record(batch.code_at, CODE), action, drive)
    for index in range(batch.goal_count):
        mark(net, row(env.goals_at, index, GOAL))


@Entry
def _step(batch_at: int, _: int) -> int:
    """Returns how many twins need Python: those at an event, and those whose episode was already over."""
    batch = record(batch_at, BATCH)
    if not _actions_are_sound(batch):
        return BAD_ACTION
    waiting = 0
    # One twin's step is a chain in which each result waits for the last. Those of a few twins can overlap.
    for first in range(0, batch.env_count, TOGETHER):
        last = min(first + TOGETHER, batch.env_count)
        for number in range(first, last):
            if row(batch.envs_at, number, ENV).state != OVER:
                _take_action(batch, number)
        for number in range(first, last):
            env = row(batch.envs_at, number, ENV)
            if env.state != OVER and call(batch.advance_at, env.net_at, 0) != PAUSED:
                env.state = AT_EVENT
        for number in range(first, last):
            if row(batch.envs_at, number, ENV).state == READY:
                _score(batch, number)
            else:
                waiting += 1
    return waiting


@inlined
def _observe_now(batch: Record, net_at: int) -> None:
    net = record(net_at, NETWORK)
    record(net.panel_at, PANEL).next_due_ms = -NEVER
    net.sensed, net.until_ms = False, max(net.until_ms, net.time_ms + 1)
    call(batch.advance_at, net_at, 0)


@Entry
def _finish_step(batch_at: int, number: int) -> int:
    batch = record(batch_at, BATCH)
    net_at = row(batch.envs_at, number, ENV).net_at
    if not record(net_at, NETWORK).sensed:  # the run has ended
        _observe_now(batch, net_at)
    _score(batch, number)
    return 0


@Entry
def _begin_episode(batch_at: int, number: int) -> int:
    batch = record(batch_at, BATCH)
    env = row(batch.envs_at, number, ENV)
    net = record(env.net_at, NETWORK)
    panel = record(net.panel_at, PANEL)
    for index in range(net.tank_count):
        set_level(tank_of(net, index), pointer(batch.levels_at, np.float64)[index])
        gauge_of(panel, index).volume_m3 = np.nan  # the jump is no inflow
    panel.running_ms -= net.last_step_ms  # this instant is observed twice
    _observe_now(batch, env.net_at)
    env.state = READY
    env.penalty, env.cost = _penalty(batch, net)
    _report(batch, number, net, 0.0, 0.0, False)
    return 0


def _goals(plant: Plant, reward: str, k: float) -> Goals:
    goals = Goals(plant, k)
    if reward == "thesis" and not goals.rows["has_target"].all():
        raise InputError(f"The thesis's reward needs a target_level_m on each tank that {plant.name} works.")
    goals.rows["has_target"] = reward == "thesis"
    return goals


class Episodes:
    """Fill in `actions`, call `step`, and read `vectors`, `outcomes` and `truncated`, which it overwrites."""

    def __init__(
        self,
        encoding: Encoding,
        conditions: Conditions,
        count: int,
        *,
        reward: str,
        k: float,
        penalties: Penalties,
        guard: bool,
        episode_steps: int | None,
        random_start: bool,
    ) -> None:
        if reward not in REWARDS:
            raise InputError(f"There is no reward called {reward}. {suggest(str(reward), REWARDS)}")
        if episode_steps is not None and not 1 <= episode_steps <= NEVER:
            raise InputError(f"episode_steps must be at least 1, or None, not {episode_steps}.")
        if not 0 <= k < math.inf:
            raise InputError(f"k must be finite and not negative, not {k}.")
        if not 1 <= count <= MAX_TWINS:
            raise InputError(f"num_envs must lie between 1 and {MAX_TWINS:,}, not {count}.")
        self.encoding, self.plant, self.conditions = encoding, encoding.plant, conditions
        self._guard, self._episode_steps, self._random_start = guard, episode_steps or NEVER, random_start
        self.twins: dict[int, Twin] = {}
        self._draws = [np.random.default_rng() for _ in range(count)]
        self._goals = [] if reward == "cost" else [_goals(self.plant, reward, k) for _ in range(count)]
        self._heights_m = np.array([tank.height_m for tank in self.plant.tanks.values()])
        self._levels_m = np.array([tank.initial_level_m for tank in self.plant.tanks.values()])
        self._envs = np.zeros(count, ENV)
        self._states, self._steps_left = self._envs["state"], self._envs["steps_left"]
        self._envs["goals_at"] = [address(goals.rows) for goals in self._goals] or 0
        self.actions = np.zeros((count, len(encoding.tops)))
        self.vectors = np.zeros((count, len(encoding.names)), np.float32)
        self.outcomes, self.truncated = np.zeros((3, count)), np.zeros(count, bool)
        prices = conditions.prices.values if conditions.prices else self.plant.tariff.weeks()
        tables = {
            "envs": self._envs,
            "tops": encoding.tops,
            "actions": self.actions,
            "levels": self._levels_m,
            "vectors": self.vectors,
            "outcomes": self.outcomes,
            "truncated": self.truncated,
        }
        fields = {
            "advance_at": advance.at,
            "code_at": encoding.at,
            "env_count": count,
            "goal_count": len(self._goals[0].rows) if self._goals else 0,
            "discrete": encoding.actions == "discrete",
            "action_size": len(encoding.tops),
            "vector_size": len(encoding.names),
            **{f"{name}_at": address(rows) for name, rows in tables.items()},
            **penalties.rates(self.plant, float(np.nanmax(np.abs(prices)))),
        }
        self._batch = np.array([tuple(fields[name] for name in BATCH.names or ())], BATCH)
        self._at, self._step_at, self._begin_at = address(self._batch), _step.at, _begin_episode.at

    def _begin_run(self, number: int, seed: int | None, anywhere: bool) -> None:
        seed = int(self._draws[number].integers(2**32)) if seed is None else seed
        conditions, inbox = replace(self.conditions, seed=seed), Inbox(self.plant)
        twin = Twin(self.plant, conditions, Guard(inbox) if self._guard else inbox)
        interval_ms = self.plant.control_interval_ms
        latest = (conditions.spans[-1, 1] - conditions.start_ms) // interval_ms - self._episode_steps
        if not (conditions.logged or conditions.prices):  # any stretch of generated weather will do
            latest = min(latest, self._episode_steps)
        if anywhere and latest > 0:
            twin.network.state["time_ms"] += self._draws[number].integers(latest) * interval_ms
            twin.extend(conditions)
        twin.observe()
        self.twins[number], env = twin, self._envs[number]
        env["net_at"], env["inbox_at"] = twin.network.at, address(inbox.settings)

    def _next_episode(self, number: int) -> None:
        if self.twins[number].time_ms >= self.conditions.spans[-1, 1]:
            self._begin_run(number, None, anywhere=False)
        if self._random_start:
            np.multiply(self._heights_m, self._draws[number].random(len(self._heights_m)), self._levels_m)
        self._steps_left[number] = self._episode_steps
        invoke(self._begin_at, self._at, number)

    def reset(self, seeds: Sequence[int | None], chosen: Sequence[bool]) -> None:
        """Begin an episode for each chosen twin: with a seed, of a new run, as `run --seed` would."""
        for number, seed in enumerate(seeds):
            if number in self.twins and not chosen[number]:
                continue
            if seed is not None:
                self._draws[number] = np.random.default_rng(seed)
            if seed is not None or number not in self.twins or self._episode_steps == NEVER:
                self._begin_run(number, seed, anywhere=self._random_start)
            self._next_episode(number)

    def step(self) -> None:
        """A twin whose episode was over ignores its action, and begins the next."""
        if len(self.twins) < len(self._envs):
            raise InputError("Call reset() before step().")
        was_over = self.truncated.tobytes()
        if not (waiting := invoke(self._step_at, self._at, 0)):
            return
        if waiting == BAD_ACTION:
            raise self.encoding.refusal(self.actions.squeeze().tolist())
        for number in np.flatnonzero(self._states != READY).tolist():
            if was_over[number]:
                self._next_episode(number)
            elif self._states[number] == AT_EVENT:
                if self.twins[number].observe() is None:
                    self._steps_left[number] = 0
                invoke(_finish_step.at, self._at, number)
