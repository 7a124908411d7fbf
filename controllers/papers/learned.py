"""What Q-learning and the actor-critic share: checked options, and a routine that acts on their scores."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from controllers.explain.values import Weighing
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

SEAT = layout(
    number=int,
    tank=int,
    drives_at=int,
    drive_count=int,
    actions=int,
    brain_at=int,  # the agent's own record for this station
    level_m=float,
    slot=int,
    scores_at=int,
    chosen=int,
    memo_at=int,
)
_SEAT_SIZE = SEAT.itemsize
MEMO = layout(state=np.int64, action=np.int64)
LEARNED = routine_layout(
    score_at=int,
    seats_at=int,
    seat_count=int,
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
def _pick(own: Record, seat: Record) -> int:
    """The best action, or one drawn by softmax. An untried action scores minus infinity."""
    call(own.score_at, seat.brain_at, own.seats_at + _SEAT_SIZE * seat.number)
    scores, best, top = pointer(seat.scores_at, np.float64), UNKNOWN, -np.inf
    for action in range(seat.actions):
        if scores[action] > top:
            best, top = action, scores[action]
    if own.temperature > 0 and best != UNKNOWN:
        total = 0.0
        for action in range(seat.actions):
            weight = np.exp((scores[action] - top) / own.temperature)
            total += weight
            if uniform(own) * total < weight:
                best = action
    return best


@inlined
def _choose(own: Record, seat: Record) -> int:
    if seat.memo_at == 0:
        return _pick(own, seat)
    # Levels are read to 1 mm, so states recur and a costly score need not be worked out again.
    millimetres = int(seat.level_m * 1000 + 0.5)
    state = (seat.slot << 32) + millimetres + 1
    memo = row(seat.memo_at, (millimetres + 4099 * seat.slot) & (MEMO_SIZE - 1), MEMO)
    if memo.state != state:
        memo.state, memo.action = state, _pick(own, seat)
    return memo.action


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, LEARNED), record(panel_at, PANEL), settings_of(routine_at)
    consult(own.switches_at, panel_at)
    own.unsure = False
    for number in range(own.seat_count):
        seat = row(own.seats_at, number, SEAT)
        gauge, drives = gauge_of(panel, seat.tank), pointer(seat.drives_at, np.int64)
        if panel.due:
            seat.chosen = UNKNOWN
            if gauge.good:
                seat.level_m = min(max(gauge.level_m, 0.0), gauge.height_m)
                seat.slot = slot_of(own, panel.local_ms)
                seat.chosen = _choose(own, seat)
            else:
                seat.level_m = np.nan
            if seat.chosen != UNKNOWN:
                put_action(panel, drives, seat.drive_count, seat.chosen, settings)
        if seat.chosen == UNKNOWN:
            own.unsure |= seat.level_m == seat.level_m
            for place in range(seat.drive_count):
                settings[drives[place]] = settings_of(own.switches_at)[drives[place]]
    return 0


class LearnedRoutine(Routine):
    """`score(brain_at, seat_at)` fills a seat's scores from its level and slot. `brains` has a row a station."""

    needs_estimate = False

    def __init__(
        self, policy: Policy, plant: Plant, seed: int, score: Entry, brains: Rows, costly: bool = False
    ) -> None:
        self.stations, self.clock = stations(plant), setting(policy, "clock", Clock)
        temperature = setting(policy, "temperature", Weight)
        self._seats = np.zeros(len(brains), SEAT)
        self._kept = [brains]
        for number, (seat, station) in enumerate(zip(self._seats, self.stations, strict=True)):
            seat["number"], seat["tank"], seat["brain_at"] = (
                number,
                station.tank_index,
                address(brains[number:]),
            )
            seat["drive_count"], seat["actions"] = len(station.drives), action_count(plant, station)
            seat["chosen"], seat["level_m"] = UNKNOWN, np.nan
            own = {"drives": np.array(station.drives, np.int64), "scores": np.zeros(seat["actions"])}
            if costly and not temperature:
                own["memo"] = np.zeros(MEMO_SIZE, MEMO)
            for name, rows in own.items():
                self._kept.append(rows)
                seat[f"{name}_at"] = address(rows)
        super().__init__(
            plant,
            _decide,
            LEARNED,
            every_step=True,  # for the level switches; the agent keeps to the control interval
            score_at=score.at,
            seats=self._seats,
            seat_count=len(brains),
            switches=LevelSwitches().routine(plant),
            temperature=temperature,
            random=stream(seed, "softmax").integers(2**63),
            **self.clock.model_dump(),
        )

    def weighing(
        self, number: int, station: Station, level_m: float, slot: int, chosen: int | None
    ) -> Weighing:
        raise NotImplementedError

    def weigh(self, observation: Observation) -> list[Weighing]:
        """As things stood at the last decision."""
        decisions = self._seats[["level_m", "slot", "chosen"]].tolist()
        return [
            self.weighing(number, self.stations[number], level_m, slot, None if chosen == UNKNOWN else chosen)
            for number, (level_m, slot, chosen) in enumerate(decisions)
            if level_m == level_m
        ]

    def reason(self, observation: Observation) -> str:
        sentences = [weighing.sentence() for weighing in self.weigh(observation)]
        if sentences and self.record["temperature"][0]:
            sentences.append("Choices are drawn by softmax, so they need not be the best.")
        return " ".join(sentences) or "With no good level reading, the level switches hold their state."
