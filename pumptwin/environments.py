"""Any plant as a Gymnasium environment, single or vectorised. `gymnasium.make` imports this module by name."""

from typing import Any, Unpack

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

# Through the front door and first, so that a user's module that hides one of ours is named.
from pumptwin import Encoding

# isort: split
from controllers.envs.episodes import Episodes, Penalties
from controllers.papers.rewards import POSTER_K
from pumptwin.api.inputs import Columns, FlowKeywords, LogKeywords, conditions_for
from pumptwin.api.train import generated_s
from twin.errors import InputError
from twin.files import PathLike
from twin.logs import LogOptions
from twin.model.plant import PlantLike, load_plant
from twin.model.scenario import ScenarioLike
from twin.model.schema import suggest

ENV_ID = "PumpTwin-v0"

Vector = NDArray[np.float32]
Info = dict[str, Any]


class EnvKeywords(FlowKeywords, total=False):
    actions: str
    price_hours: int
    reward: str | None
    k: float
    penalties: Penalties | None
    guard: bool
    episode_steps: int | None
    random_start: bool
    render_mode: str | None


def _episodes(
    plant: PlantLike,
    count: int,
    *,
    actions: str = "discrete",
    price_hours: int = 0,
    reward: str | None = None,
    k: float = POSTER_K,
    penalties: Penalties | None = None,
    guard: bool = False,
    episode_steps: int | None = 1000,
    random_start: bool = True,
    duration: str | float | None = None,
    regime: str | None = None,
    storms: bool = False,
    scenario: ScenarioLike = None,
    log: PathLike | None = None,
    column: Columns = None,
    render_mode: str | None = None,  # nothing is drawn, but Stable-Baselines3 passes it unasked
    **log_options: Unpack[LogKeywords],
) -> Episodes:
    known = list(EnvKeywords.__annotations__)
    for name in log_options.keys() - known:
        raise InputError(f"The environments have no option {name}. {suggest(name, known)}")
    plant = load_plant(plant)
    conditions = conditions_for(
        plant,
        log=log,
        column=column,
        options=LogOptions(**log_options),
        duration=duration,
        default_duration=generated_s(plant),
        regime=regime,
        storms=storms,
        scenario=scenario,
    )
    has_targets = all(plant.tanks[part.tank].target_level_m is not None for part in plant.actuators.values())
    return Episodes(
        Encoding(plant, actions, price_hours),
        conditions,
        count,
        reward=reward or ("thesis" if has_targets else "cost"),
        k=k,
        penalties=penalties or Penalties(),
        guard=guard,
        episode_steps=episode_steps,
        random_start=random_start,
    )


def _spaces(encoding: Encoding) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """Of observations, and of actions."""
    observations, choices = spaces.Box(encoding.low, encoding.high), encoding.tops.astype(np.int64) + 1
    if encoding.actions == "continuous":
        return observations, spaces.Box(0, 1, choices.shape)
    return observations, spaces.Discrete(choices[0]) if len(choices) == 1 else spaces.MultiDiscrete(choices)


class PumpEnv(gymnasium.Env[Vector, Any], EzPickle):
    """A plant as a Gymnasium environment. A step is one control interval.

    Episodes are truncated, and never terminate. `info` holds the reward's two parts, "risk" and "cost". A
    copy is a new environment, which needs its own `reset`.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        options: The actions, reward, episodes and flows, as docs/reference/environments.md lists them.

    Raises:
        InputError: The plant or an option cannot be used; or, from `step`, the action.
    """

    def __init__(self, plant: PlantLike = "poster", **options: Unpack[EnvKeywords]) -> None:
        EzPickle.__init__(self, plant, **options)
        self._episodes = episodes = _episodes(plant, 1, **options)
        self.plant, self.encoding = episodes.plant, episodes.encoding
        self.observation_space, self.action_space = _spaces(self.encoding)
        self._action, self._vector = episodes.actions[0], episodes.vectors[0]
        self._one_number = isinstance(self.action_space, spaces.Discrete)
        # A memoryview is the quickest way to single numbers.
        self._outcome: Any = episodes.outcomes.ravel().data
        self._truncated: Any = episodes.truncated.data

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Vector, Info]:
        super().reset(seed=seed)
        self._episodes.reset([seed], [True])
        return self._vector.copy(), {}

    def step(self, action: Any) -> tuple[Vector, float, bool, bool, Info]:
        try:
            if self._one_number and not isinstance(action, np.ndarray):
                self._action[0] = action
            else:
                self._action[:] = np.asarray(action).reshape(self._action.shape)
        except (TypeError, ValueError):
            raise self.encoding.refusal(action) from None
        self._episodes.step()
        reward, risk, cost = self._outcome.tolist()
        return self._vector.copy(), reward, False, self._truncated[0], {"risk": risk, "cost": cost}


class PumpVectorEnv(VectorEnv[Vector, Any, NDArray[Any]], EzPickle):
    """`num_envs` twins that step in one compiled call. Twin `i` under seed `s` is PumpEnv under seed `s + i`.

    The other arguments and the errors are those of PumpEnv.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        plant: PlantLike = "poster",
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:
        if max_episode_steps is not None:  # gymnasium.make_vec leaves it to the environment
            options["episode_steps"] = max_episode_steps
        EzPickle.__init__(self, plant, num_envs, **options)
        self._episodes = _episodes(plant, num_envs, **options)
        self.plant, self.encoding, self.num_envs = self._episodes.plant, self._episodes.encoding, num_envs
        self.single_observation_space, self.single_action_space = _spaces(self.encoding)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._all = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: Info | None = None
    ) -> tuple[Vector, Info]:
        """`options={"reset_mask": mask}` resets only some of the twins."""
        if isinstance(seed, list):
            seeds = seed
        else:
            super().reset(seed=seed)
            seeds = [None if seed is None else seed + number for number in range(self.num_envs)]
        chosen = list((options or {}).get("reset_mask", self._all))
        if not len(seeds) == len(chosen) == self.num_envs:
            raise InputError(f"A list of seeds or a reset_mask needs {self.num_envs} entries.")
        self._episodes.reset(seeds, chosen)
        return self._episodes.vectors.copy(), {}

    def step(self, actions: Any) -> tuple[Vector, NDArray[Any], NDArray[Any], NDArray[Any], Info]:
        episodes = self._episodes
        try:
            episodes.actions[:] = np.asarray(actions).reshape(episodes.actions.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"Give actions of shape {self.action_space.shape}, not {actions!r:.80}."
            ) from None
        episodes.step()
        outcomes, known = episodes.outcomes.copy(), self._all.copy()
        info = {"risk": outcomes[1], "_risk": known, "cost": outcomes[2], "_cost": known}
        return episodes.vectors.copy(), outcomes[0], ~known, episodes.truncated.copy(), info


gymnasium.register(ENV_ID, f"{__name__}:PumpEnv", vector_entry_point=f"{__name__}:PumpVectorEnv")
