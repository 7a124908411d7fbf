"""What Q-learning and the actor-critic share: checked options, and a routine that acts on their scores."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from controllers.explain.values import ActionValues
from controllers.papers.states import CLOCK_FIELDS, Clock, action_count, put_action, slot_of, uniform
from controllers.policy import Policy
from controllers.stations import Station, stations
from controllers.switches import LevelSwitches
from twin.errors import InputError
from twin.files import first_fault
from twin.kernel.compiled import Entry, Record, Rows, address, call, inlined, layout, pointer, record, row
from twin.kernel.panel import consult, gauge_of, settings_of
from twin.kernel.records import PANEL
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.weather import stream

Weight = Annotated[float, Field(ge=0, le=1e6)]
SlotSeconds = Annotated[float, Field(ge=1, le=86_400)]
Options = ParamSpec("Options")

UNKNOWN = -1  # in place of an action
MEMO_SIZE = 2**16

AGENT = layout(
    number=int,
    tank=int,
    drives_at=int,
    drive_count=int,
    actions=int,
    model_at=int,  # its table or network, for this station
    level_m=float,
    slot=int,
    scores_at=int,
    chosen=int,
    memo_at=int,
)
_AGENT_SIZE = AGENT.itemsize
MEMO = layout(state=np.int64, action=np.int64)
LEARNED = routine_layout(
    score_at=int,
    agents_at=int,
    agent_count=int,
    switches_at=int,
    temperature=float,
    random=np.uint64,
    **CLOCK_FIELDS,
)


def checking_options(train: Callable[Options, Policy]) -> Callable[Options, Policy]:
    """Hold each keyword option to its annotation."""
    parameters = inspect.signature(train).parameters

    @functools.wraps(train)
    def checked(*arguments: Options.args, **options: Options.kwargs) -> Policy:
        for name, value in options.items():
            if name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY:
                adapter = TypeAdapter[Any](
                    parameters[name].annotation, config=ConfigDict(allow_inf_nan=False)
                )
                try:
                    options[name] = adapter.validate_python(value)
                except ValidationError as error:
                    raise InputError(f"The option {name}: {first_fault(error)}") from None
        return train(*arguments, **options)

    return checked


def setting(policy: Policy, name: str, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(policy.settings[name])
    except ValidationError as error:
        raise policy.damaged(f"its setting {name} is wrong ({first_fault(error)})") from None


@inlined
def _pick(own: Record, agent: Record) -> int:
    """The best action, or one drawn by softmax. An untried action scores minus infinity."""
    call(own.score_at, agent.model_at, own.agents_at + _AGENT_SIZE * agent.number)
    scores, best, top = pointer(agent.scores_at, np.float64), UNKNOWN, -np.inf
    for action in range(agent.actions):
        if scores[action] > top:
            best, top = action, scores[action]
    if own.temperature > 0 and best != UNKNOWN:
        total = 0.0
        for action in range(agent.actions):
            weight = np.exp((scores[action] - top) / own.temperature)
            total += weight
            if uniform(own) * total < weight:
                best = action
    return best


@inlined
def _choose(own: Record, agent: Record) -> int:
    if agent.memo_at == 0:
        return _pick(own, agent)
    # Levels are read to 1 mm, so states recur and a costly score need not be worked out again.
    millimetres = int(agent.level_m * 1000 + 0.5)
    state = (agent.slot << 32) + millimetres + 1
    memo = row(agent.memo_at, (millimetres + 4099 * agent.slot) & (MEMO_SIZE - 1), MEMO)
    if memo.state != state:
        memo.state, memo.action = state, _pick(own, agent)
    return memo.action


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, LEARNED), record(panel_at, PANEL), settings_of(routine_at)
    consult(own.switches_at, panel_at)
    own.unsure = False
    for number in range(own.agent_count):
        agent = row(own.agents_at, number, AGENT)
        gauge, drives = gauge_of(panel, agent.tank), pointer(agent.drives_at, np.int64)
        if panel.due:
            agent.chosen = UNKNOWN
            if gauge.good:
                agent.level_m = min(max(gauge.level_m, 0.0), gauge.height_m)
                agent.slot = slot_of(own, panel.local_ms)
                agent.chosen = _choose(own, agent)
            else:
                agent.level_m = np.nan
            if agent.chosen != UNKNOWN:
                put_action(panel, drives, agent.drive_count, agent.chosen, settings)
        if agent.chosen == UNKNOWN:
            own.unsure |= agent.level_m == agent.level_m
            for place in range(agent.drive_count):
                settings[drives[place]] = settings_of(own.switches_at)[drives[place]]
    return 0


class LearnedRoutine(Routine):
    """`score(model_at, agent_at)` fills an agent's scores from its level and slot. `models` has a row a station."""

    needs_estimate = False

    def __init__(
        self, policy: Policy, plant: Plant, seed: int, score: Entry, models: Rows, costly: bool = False
    ) -> None:
        self.stations, self.clock = stations(plant), setting(policy, "clock", Clock)
        temperature = setting(policy, "temperature", Weight)
        self._agents = np.zeros(len(models), AGENT)
        self._kept = [models]
        for number, (agent, station) in enumerate(zip(self._agents, self.stations, strict=True)):
            agent["number"], agent["tank"], agent["model_at"] = (
                number,
                station.tank_index,
                address(models[number:]),
            )
            agent["drive_count"], agent["actions"] = len(station.drives), action_count(plant, station)
            agent["chosen"], agent["level_m"] = UNKNOWN, np.nan
            own = {"drives": np.array(station.drives, np.int64), "scores": np.zeros(agent["actions"])}
            if costly and not temperature:
                own["memo"] = np.zeros(MEMO_SIZE, MEMO)
            for name, rows in own.items():
                self._kept.append(rows)
                agent[f"{name}_at"] = address(rows)
        super().__init__(
            plant,
            _decide,
            LEARNED,
            every_step=True,  # for the level switches; the agent keeps to the control interval
            score_at=score.at,
            agents=self._agents,
            agent_count=len(models),
            switches=LevelSwitches().routine(plant),
            temperature=temperature,
            random=stream(seed, "softmax").integers(2**63),
            **self.clock.model_dump(),
        )

    def station_values(
        self, number: int, station: Station, level_m: float, slot: int, chosen: int | None
    ) -> ActionValues:
        raise NotImplementedError

    def action_values(self, observation: Observation) -> list[ActionValues]:
        """As things stood at the last decision."""
        decisions = self._agents[["level_m", "slot", "chosen"]].tolist()
        return [
            self.station_values(
                number, self.stations[number], level_m, slot, None if chosen == UNKNOWN else chosen
            )
            for number, (level_m, slot, chosen) in enumerate(decisions)
            if level_m == level_m
        ]

    def reason(self, observation: Observation) -> str:
        sentences = [values.sentence() for values in self.action_values(observation)]
        if sentences and self.record["temperature"][0]:
            sentences.append("Choices are drawn by softmax, so they need not be the best.")
        return " ".join(sentences) or "With no good level reading, the level switches hold their state."
