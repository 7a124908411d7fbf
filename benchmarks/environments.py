"""The Gymnasium environments against the poster's tank written as a plain Python environment."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from benchmarks.figures import Figure
from pumptwin.environments import PumpEnv, PumpVectorEnv

TWINS = 256


class PlainTank(gymnasium.Env[Any, Any]):
    """One tank, one number observed, and none of the twin's tariffs, limits or results."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(11)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(0, 30), 0
        return np.array([self.level / 30], dtype=np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before, inflow = self.level, self.np_random.gamma(16, 2.7 / 16)
        pumped = min(6 * int(action) / 10, before + inflow)
        self.level = min(before + inflow - pumped, 30.0)
        self.steps += 1
        risk, cost = before - self.level, -0.108 * (30 - before) * (36 - before) * pumped * 0.114
        observation = np.array([self.level / 30], dtype=np.float32)
        return observation, risk + cost, False, self.steps >= 1000, {"risk": risk, "cost": cost}


def _seconds(env: Any, actions: Sequence[Any]) -> float:
    single, start = isinstance(env, gymnasium.Env), time.process_time()
    for action in actions:
        truncated = env.step(action)[3]
        if single and truncated:
            env.reset()
    return time.process_time() - start


def measure() -> list[Figure]:
    draws = np.random.default_rng(0)
    # Each round of the vector covers one whole block of generated rain, and the resets in it.
    one, many = draws.integers(11, size=100_000), draws.integers(11, size=(16_400, TWINS))
    contenders: list[tuple[Any, Any]] = [
        (PlainTank(), one),
        (gymnasium.vector.SyncVectorEnv([PlainTank] * TWINS), many[:200]),
        (PumpEnv("poster", reward="poster"), one),
        (PumpVectorEnv("poster", TWINS, reward="poster"), many),
        (PumpVectorEnv("storm-station", TWINS, storms=True), many[:1000] % 4),
    ]
    for env, _ in contenders:
        env.reset(seed=0)
    rounds = [[actions.size / _seconds(env, list(actions)) for env, actions in contenders] for _ in range(4)]
    plain, synced, single, vector, station = np.max(rounds, axis=0)

    def figure(work: str, ours: float, peer: float, at_least: float | None) -> Figure:
        return Figure(work, ours / peer, "x", f"{ours:,.0f} against {peer:,.0f} steps/s", at_least)

    return [
        figure("PumpEnv, against a plain Python tank", single, plain, None),
        figure(f"PumpVectorEnv of {TWINS}, against a plain Python tank", vector, plain, 20),
        figure(f"PumpVectorEnv of {TWINS}, against SyncVectorEnv of that tank", vector, synced, 20),
        figure("The same of storm-station, whose step is 30 of its plant's", station, plain, None),
    ]
