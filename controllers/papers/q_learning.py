"""Tabular Q-learning, with a table over time, level and action for each station.

A zero can mean "never tried", so visits are counted, and only an action that has some is ever chosen.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from controllers.explain.values import ActionValues, Alternative
from controllers.papers.exploration import TRIAL, explore, training_record
from controllers.papers.learned import AGENT, LearnedRoutine, SlotSeconds, Weight, checking_options, setting
from controllers.papers.rewards import POSTER_K
from controllers.papers.states import Clock, action_count, action_names, clock_for, uniform
from controllers.policy import Policy
from controllers.stations import Station, stations
from twin.clock import DAY_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.kernel.compiled import Entry, Record, Rows, address, inlined, layout, pointer, record, row
from twin.model.parts import require
from twin.model.plant import Plant
from twin.simulation import Progress
from twin.weather import stream

MAX_CELLS = 200_000_000
MOST_VISITS = 2**32 - 1
# By default each cell is visited this often, within these bounds on the work.
USUAL_VISITS, FEWEST_STEPS, MOST_STEPS = 40, 3_000_000, 400_000_000

TABLE = layout(
    values_at=int,
    visits_at=int,
    seeded_at=int,  # the visits of the coarse cell that gave each its first value; or the visits again
    levels=int,
    actions=int,
    level_step_m=float,
    alpha=float,
    gamma=float,
    dyna=int,
    model_at=int,
    tried_at=int,
    tried_count=int,
    random=np.uint64,
)
OUTCOME = layout(reward=np.float32, next_row=np.int32)


def _below_one(gamma: float) -> float:
    require(gamma < 1, "a discount of 1 or more lets values grow without limit. Give a smaller one.")
    return gamma


LevelStep = Annotated[float, Field(ge=0.001, le=1e6)]


@inlined
def _level_index(level_m: float, step_m: float) -> int:
    return int(level_m / step_m + 0.5)


@inlined
def _row_of(table: Record, slot: int, level_m: float) -> int:
    """The first of a state's cells."""
    level = min(_level_index(level_m, table.level_step_m), table.levels - 1)
    return (slot * table.levels + level) * table.actions


@inlined
def _known_value(table: Record, cell: int) -> np.float32:
    known = pointer(table.visits_at, np.uint32)[cell] | pointer(table.seeded_at, np.uint32)[cell]
    return pointer(table.values_at, np.float32)[cell] if known else np.float32(-np.inf)


@inlined
def _update(table: Record, cell: int, reward: float, next_row: int, earlier: int) -> None:
    best = np.float32(-np.inf)
    for action in range(table.actions):
        best = max(best, _known_value(table, next_row + action))
    target = reward + (table.gamma * best if best > -np.inf else 0.0)
    alpha = table.alpha if table.alpha > 0 else 1 / (1 + (1 - table.gamma) * earlier)
    values = pointer(table.values_at, np.float32)
    values[cell] += alpha * (target - values[cell])


@inlined
def _plan(table: Record, cell: int, visits: int, reward: float, next_row: int) -> None:
    """Dyna-Q: note the mean reward and the latest outcome, then rehearse other cells from those notes."""
    tried, outcome = pointer(table.tried_at, np.int32), row(table.model_at, cell, OUTCOME)
    if visits == 0:
        tried[table.tried_count] = cell
        table.tried_count += 1
    outcome.reward += (reward - outcome.reward) / (visits + 1)
    outcome.next_row = next_row
    for _ in range(table.dyna):
        other = np.int64(tried[int(uniform(table) * table.tried_count)])
        outcome = row(table.model_at, other, OUTCOME)
        _update(table, other, outcome.reward, outcome.next_row, pointer(table.visits_at, np.uint32)[other])


@Entry
def _learn(table_at: int, trial_at: int) -> int:
    table, trial = record(table_at, TABLE), record(trial_at, TRIAL)
    cell = _row_of(table, trial.slot, trial.level_m) + trial.action
    next_row = _row_of(table, trial.next_slot, trial.next_level_m)
    counts = pointer(table.visits_at, np.uint32)
    visits = np.int64(counts[cell])
    _update(table, cell, trial.reward, next_row, visits)
    counts[cell] = min(visits + 1, MOST_VISITS)
    if table.dyna > 0:
        _plan(table, cell, visits, trial.reward, next_row)
    return 0


@Entry
def _score(table_at: int, agent_at: int) -> int:
    table, agent = record(table_at, TABLE), record(agent_at, AGENT)
    first = _row_of(table, agent.slot, agent.level_m)
    for action in range(table.actions):
        pointer(agent.scores_at, np.float64)[action] = _known_value(table, first + action)
    return 0


def _shapes(plant: Plant, clock: Clock, level_step_m: float) -> list[tuple[int, int, int]]:
    return [
        (
            clock.slots,
            _level_index.py_func(plant.tanks[station.tank].height_m, level_step_m) + 1,
            action_count(plant, station),
        )
        for station in stations(plant)
    ]


def _tables(arrays: Mapping[str, Rows], count: int, level_step_m: float) -> Rows:
    tables = np.zeros(count, TABLE)
    for number, table in enumerate(tables):
        values, visits = arrays[f"values.{number}"], arrays[f"visits.{number}"]
        table["values_at"], table["visits_at"] = address(values), address(visits)
        table["seeded_at"] = address(arrays.get(f"seeded.{number}", visits))
        table["levels"], table["actions"], table["level_step_m"] = *values.shape[1:], level_step_m
    return tables


def _refine(coarse: Rows, coarse_clock: Clock, clock: Clock, levels: int, factor: int) -> Rows:
    """Each fine cell takes what the coarse cell around it holds."""
    weekend, slot = np.divmod(np.arange(clock.slots), clock.per_day)
    slots = weekend * coarse_clock.per_day + slot * clock.slot_ms // coarse_clock.slot_ms
    rows = np.minimum((np.arange(levels) + factor // 2) // factor, coarse.shape[1] - 1)
    return np.ascontiguousarray(coarse[np.ix_(slots, rows)])


@checking_options
def train(
    plant: Plant,
    conditions: Conditions,
    progress: Progress | None = None,
    *,
    k: Weight = POSTER_K,
    updates: Annotated[int, Field(ge=1, le=10**11)] | None = None,
    alpha: Annotated[float, Field(gt=0, le=1)] | None = None,
    gamma: Annotated[float, Field(ge=0), AfterValidator(_below_one)] = 0.1,
    level_step_m: LevelStep = 0.1,
    slot_s: SlotSeconds | None = None,
    weekends: bool | None = None,
    coarse: Annotated[int, Field(ge=1, le=1000)] = 1,
    dyna: Annotated[int, Field(ge=0, le=1000)] = 0,
    temperature: Weight = 0.0,
) -> Policy:
    """docs/reference/studies.md describes the options."""
    clock = clock_for(plant, conditions, slot_s, weekends)
    shapes = _shapes(plant, clock, level_step_m)
    cells = [slots * levels * actions for slots, levels, actions in shapes]
    if sum(cells) > MAX_CELLS:
        raise InputError(
            f"The tables would have {sum(cells):,} cells, over the limit of {MAX_CELLS:,}. "
            "Give a larger level_step_m or slot_s."
        )
    steps = plant.control_interval_ms // plant.step_ms * len(shapes)
    updates = updates or max(
        min(max(USUAL_VISITS * max(cells), FEWEST_STEPS // steps), MOST_STEPS // steps), 1
    )

    def learn(arrays: dict[str, Rows], clock: Clock, step_m: float, done: int, count: int) -> None:
        tables, kept = _tables(arrays, len(shapes), step_m), []
        tables["alpha"], tables["gamma"], tables["dyna"] = alpha or 0, gamma, dyna
        tables["random"] = stream(conditions.seed, "dyna").integers(2**63, size=len(tables))
        for table, size in zip(tables, cells if dyna else [], strict=False):
            kept.append((np.zeros(size, OUTCOME), np.zeros(size, np.int32)))
            table["model_at"], table["tried_at"] = map(address, kept[-1])
        report = progress and (lambda share: progress((done + share * count) / updates))
        explore(plant, conditions, clock, k, count, _learn, tables, report)

    def zero_tables(shapes: list[tuple[int, int, int]]) -> dict[str, Rows]:
        kinds = {"values": np.float32, "visits": np.uint32}
        return {
            f"{name}.{n}": np.zeros(shape, kinds[name]) for n, shape in enumerate(shapes) for name in kinds
        }

    arrays, first = zero_tables(shapes), updates // 2 if coarse > 1 else 0
    if first:
        rough_clock = Clock(slot_ms=min(clock.slot_ms * coarse, DAY_MS), weekends=clock.weekends)
        rough = zero_tables(_shapes(plant, rough_clock, level_step_m * coarse))
        learn(rough, rough_clock, level_step_m * coarse, 0, first)
        for n, (_, levels, _) in enumerate(shapes):
            for name, source in (("values", "values"), ("seeded", "visits")):
                arrays[f"{name}.{n}"] = _refine(rough[f"{source}.{n}"], rough_clock, clock, levels, coarse)
    learn(arrays, clock, level_step_m, first, updates - first)
    settings: dict[str, Any] = {"clock": clock.model_dump(), "level_step_m": level_step_m}
    settings |= {"temperature": temperature, "k": k, "updates": updates, "alpha": alpha, "gamma": gamma}
    settings |= {"coarse": coarse, "dyna": dyna}
    return Policy("q-learning", plant, conditions.seed, arrays, settings, training_record(plant, conditions))


class TableRoutine(LearnedRoutine):
    def __init__(self, policy: Policy, plant: Plant, seed: int) -> None:
        self._step_m = setting(policy, "level_step_m", LevelStep)
        shapes = _shapes(plant, setting(policy, "clock", Clock), self._step_m)
        self._arrays = {
            f"{name}.{number}": policy.array(f"{name}.{number}", kind, shape)
            for number, shape in enumerate(shapes)
            for name, kind in (("values", np.float32), ("visits", np.uint32), ("seeded", np.uint32))
            if name != "seeded" or f"seeded.{number}" in policy.arrays
        }
        if not all(np.isfinite(array).all() for array in self._arrays.values()):
            raise policy.damaged("a Q-value is not a number")
        super().__init__(policy, plant, seed, _score, _tables(self._arrays, len(shapes), self._step_m))

    def station_values(
        self, number: int, station: Station, level_m: float, slot: int, chosen: int | None
    ) -> ActionValues:
        level = _level_index.py_func(level_m, self._step_m)
        values, visits, seeded = (
            self._arrays.get(f"{name}.{number}", self._arrays[f"visits.{number}"])[slot, level].tolist()
            for name in ("values", "visits", "seeded")
        )
        alternatives = [
            Alternative(
                name,
                value if own or nearby else None,
                own,
                remark=f"from {nearby:,} in the coarse table" if nearby and not own else "",
            )
            for name, value, own, nearby in zip(
                action_names(self.plant, station), values, visits, seeded, strict=True
            )
        ]
        state = self.clock.describe(f"{round(level * self._step_m, 6):g} m", slot)
        return ActionValues(station.tank, state, "Q-value", alternatives, chosen)


routine = TableRoutine
