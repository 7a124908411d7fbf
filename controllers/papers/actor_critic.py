"""The studies' actor-critic, with a pair of networks for each station.

The critic regresses the immediate reward of random actions from random states. The actor then learns
probabilities that follow the critic's values. Once trained, both run without torch.
"""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from controllers.explain.values import ActionValues, Alternative
from controllers.papers import networks
from controllers.papers.exploration import TRIAL, explore, training_record
from controllers.papers.learned import AGENT, LearnedRoutine, SlotSeconds, Weight, checking_options, setting
from controllers.papers.networks import Design, Optimizer, Weights, forward
from controllers.papers.rewards import POSTER_K
from controllers.papers.states import Clock, action_count, action_names, clock_for
from controllers.policy import Policy
from controllers.stations import Station, stations
from twin.conditions import Conditions
from twin.errors import InputError, RunError
from twin.kernel.compiled import Entry, Record, Rows, address, inlined, layout, pointer, record, row
from twin.model.plant import Plant
from twin.simulation import Progress
from twin.weather import stream

# The critic, the actor and the optimizer
DESIGNS: dict[str, tuple[Design, Design, Optimizer]] = {
    "thesis": (Design(1, 500, 100_000, 64, 1, 0.005), Design(1, 500, 10_000, 64, 5, 0.05), "sgd"),
    "poster": (Design(20, 24, 400_000, 256, 1, 0.005), Design(5, 24, 10_000, 128, 6, 0.05), "adam"),
}
MAX_SAMPLES = 20_000_000  # over all stations
INPUTS = 4  # the level, the time of day as a point on a circle, and the weekend

SAMPLE = layout(level_m=float, slot=int, action=int, reward=float)
BUFFER = layout(samples_at=int, count=int)
ACTOR = layout(
    first_at=int,
    first_bias_at=int,
    inner_at=int,
    inner_bias_at=int,
    last_at=int,
    last_bias_at=int,
    layers=int,
    width=int,
    height_m=float,
    times_at=int,
    seen_at=int,  # whether training met each slot
    scratch_at=int,
)


@Entry
def _store_sample(buffer_at: int, trial_at: int) -> int:
    buffer, trial = record(buffer_at, BUFFER), record(trial_at, TRIAL)
    sample = row(buffer.samples_at, buffer.count, SAMPLE)
    sample.level_m, sample.slot, sample.action, sample.reward = (
        trial.level_m,
        trial.slot,
        trial.action,
        trial.reward,
    )
    buffer.count += 1
    return 0


@inlined
def _dense(given: Record, inputs: int, matrix_at: int, bias_at: int, sums: Record, outputs: int) -> None:
    matrix = pointer(matrix_at, np.float32)
    for unit in range(outputs):
        sums[unit] = pointer(bias_at, np.float32)[unit]
    for source in range(inputs):
        value = given[source]
        if value != 0:
            for unit in range(outputs):
                sums[unit] += value * matrix[source * outputs + unit]


@Entry
def _score(actor_at: int, agent_at: int) -> int:
    """`networks.forward` for the actor, which offers nothing at a time of day that it never met."""
    actor, agent = record(actor_at, ACTOR), record(agent_at, AGENT)
    if not pointer(actor.seen_at, np.uint8)[agent.slot]:
        for action in range(agent.actions):
            pointer(agent.scores_at, np.float64)[action] = -np.inf
        return 0
    width, given = actor.width, pointer(actor.times_at + 8 * INPUTS * agent.slot, np.float64)
    hidden, sums = pointer(actor.scratch_at, np.float64), pointer(actor.scratch_at + 8 * width, np.float64)
    given[0] = 2 * agent.level_m / actor.height_m - 1
    _dense(given, INPUTS, actor.first_at, actor.first_bias_at, sums, width)
    for unit in range(width):
        hidden[unit] = max(sums[unit], 0.0)
    for layer in range(actor.layers - 1):
        skip = 4 * layer * width
        _dense(hidden, width, actor.inner_at + skip * width, actor.inner_bias_at + skip, sums, width)
        for unit in range(width):
            hidden[unit] += max(sums[unit], 0.0)
    _dense(
        hidden, width, actor.last_at, actor.last_bias_at, pointer(agent.scores_at, np.float64), agent.actions
    )
    return 0


def _states(clock: Clock, height_m: float, levels_m: Rows, slots: Rows) -> Rows:
    weekend, slot = np.divmod(slots, clock.per_day)
    angle, timed = 2 * np.pi * slot / clock.per_day, clock.per_day > 1
    return np.column_stack(
        (2 * levels_m / height_m - 1, timed * np.sin(angle), timed * np.cos(angle), weekend)
    )


def _with_action(states: Rows, actions: Rows, count: int) -> Rows:
    return np.column_stack((states, 2 * actions / (count - 1) - 1)).astype(np.float32)


def _critic_values(critic: Weights, states: Rows, count: int) -> Rows:
    """A row for each state and a column for each action."""
    pairs = _with_action(np.repeat(states, count, axis=0), np.tile(np.arange(count), len(states)), count)
    return np.concatenate([forward(critic, pairs[n : n + 512]) for n in range(0, len(pairs), 512)]).reshape(
        -1, count
    )


def _rescale(weights: dict[str, Rows], factor: float, shift: float) -> None:
    weights["last"] *= factor
    weights["last_bias"] *= factor
    weights["last_bias"] += shift


def _train_pair(
    designs: tuple[Design, Design, Optimizer],
    states: Rows,
    samples: Rows,
    count: int,
    draws: np.random.Generator,
    progress: Progress,
) -> dict[str, Weights]:
    critic_design, actor_design, optimizer = designs
    # Rewards are scaled, so that one learning rate suits every plant.
    middle, spread = samples["reward"].mean(), samples["reward"].std() or 1.0
    pairs, rewards = (
        _with_action(states, samples["action"], count),
        (samples["reward"][:, None] - middle) / spread,
    )
    critic = networks.fit(
        critic_design, optimizer, pairs, rewards, "mse_loss", draws, lambda s: progress(0.8 * s)
    )
    _rescale(critic, spread, middle)

    states = draws.permutation(states)[: actor_design.samples]
    values = _critic_values(critic, states, count)
    values -= values.max(axis=1, keepdims=True)
    softness = -np.median(values.min(axis=1)) / 10 or 1.0
    chances = np.exp(values / softness)
    chances /= chances.sum(axis=1, keepdims=True)
    actor = networks.fit(
        actor_design, optimizer, states, chances, "cross_entropy", draws, lambda s: progress(0.8 + 0.2 * s)
    )
    _rescale(actor, softness, 0.0)  # so its scores are in units of reward, as a softmax at deployment expects
    return {"critic": critic, "actor": actor}


@checking_options
def train(
    plant: Plant,
    conditions: Conditions,
    progress: Progress | None = None,
    *,
    k: Weight = POSTER_K,
    design: Literal["thesis", "poster"] | None = None,
    optimizer: Optimizer | None = None,
    samples: Annotated[int, Field(ge=100)] | None = None,
    slot_s: SlotSeconds | None = None,
    weekends: bool | None = None,
    temperature: Weight = 0.0,
) -> Policy:
    """docs/reference/studies.md describes the options."""
    found, clock = stations(plant), clock_for(plant, conditions, slot_s, weekends)
    design = design or (
        "poster" if any(plant.tanks[s.tank].target_level_m is None for s in found) else "thesis"
    )
    critic, actor, usual = DESIGNS[design]
    samples, optimizer = samples or critic.samples, optimizer or usual
    if samples * len(found) > MAX_SAMPLES:
        raise InputError(
            f"{samples:,} samples at each station are over the limit of {MAX_SAMPLES:,} in all. "
            "Give fewer, as --option samples=N."
        )
    designs = (critic, replace(actor, samples=max(actor.samples * samples // critic.samples, 100)), optimizer)

    gathered, buffers = np.zeros((len(found), samples), SAMPLE), np.zeros(len(found), BUFFER)
    buffers["samples_at"] = [address(own) for own in gathered]
    explore(
        plant,
        conditions,
        clock,
        k,
        samples,
        _store_sample,
        buffers,
        progress and (lambda s: progress(0.1 * s)),
    )
    arrays: dict[str, Rows] = {}
    for number, (station, own) in enumerate(zip(found, gathered, strict=True)):

        def report(share: float, number: int = number) -> None:
            if progress:
                progress(0.1 + 0.9 * (number + share) / len(found))

        states = _states(clock, plant.tanks[station.tank].height_m, own["level_m"], own["slot"])
        draws = stream(conditions.seed, "networks", str(number))
        for role, weights in _train_pair(
            designs, states, own, action_count(plant, station), draws, report
        ).items():
            arrays |= {f"{role}.{name}.{number}": array for name, array in weights.items()}
    arrays["seen"] = (np.bincount(gathered[0]["slot"], minlength=clock.slots) > 0).astype(np.uint8)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise RunError("The networks diverged in training. Try --option optimizer=adam.")
    settings = {"clock": clock.model_dump(), "temperature": temperature, "k": k}
    settings |= {"design": design, "optimizer": optimizer, "samples": samples}
    return Policy(
        "actor-critic", plant, conditions.seed, arrays, settings, training_record(plant, conditions)
    )


class ActorRoutine(LearnedRoutine):
    def __init__(self, policy: Policy, plant: Plant, seed: int) -> None:
        critic, actor, _ = DESIGNS[setting(policy, "design", Literal["thesis", "poster"])]
        clock, found = setting(policy, "clock", Clock), stations(plant)

        def weights(role: str, number: int, design: Design, inputs: int, outputs: int) -> Weights:
            shapes = networks.shapes(inputs, design.layers, design.width, outputs)
            own = {name: policy.array(f"{role}.{name}.{number}", np.float32, shapes[name]) for name in shapes}
            if not all(np.isfinite(array).all() for array in own.values()):
                raise policy.damaged(f"a weight of its {role} is not a number")
            return own

        self._critics = [weights("critic", n, critic, INPUTS + 1, 1) for n in range(len(found))]
        self._actors = [
            weights("actor", n, actor, INPUTS, action_count(plant, s)) for n, s in enumerate(found)
        ]
        self._times = _states(clock, 1.0, np.zeros(clock.slots), np.arange(clock.slots))
        self._scratch, actors = np.zeros(2 * actor.width), np.zeros(len(found), ACTOR)
        actors["layers"], actors["width"] = actor.layers, actor.width
        actors["times_at"], actors["scratch_at"] = address(self._times), address(self._scratch)
        self._seen = policy.array("seen", np.uint8, (clock.slots,))
        actors["seen_at"] = address(self._seen)
        for entry, station, own in zip(actors, found, self._actors, strict=True):
            entry["height_m"] = plant.tanks[station.tank].height_m
            for name, array in own.items():
                entry[f"{name}_at"] = address(array)
        super().__init__(policy, plant, seed, _score, actors, costly=True)

    def station_values(
        self, number: int, station: Station, level_m: float, slot: int, chosen: int | None
    ) -> ActionValues:
        names = action_names(self.plant, station)
        state = _states(
            self.clock, self.plant.tanks[station.tank].height_m, np.array([level_m]), np.array([slot])
        )
        scores = forward(self._actors[number], state)[0]
        chances = np.exp(scores - scores.max())
        values = _critic_values(self._critics[number], state, len(names))[0]
        alternatives = [
            Alternative(name, value, probability=chance) if self._seen[slot] else Alternative(name, None)
            for name, value, chance in zip(
                names, values.tolist(), (chances / chances.sum()).tolist(), strict=True
            )
        ]
        seen = self.clock.describe(f"{level_m:g} m", slot)
        return ActionValues(station.tank, seen, "critic's estimate", alternatives, chosen)


routine = ActorRoutine
