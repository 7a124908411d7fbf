"""The thesis's evaluation: runs from random starts, and its five grades with numeric bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twin.clock import WEEK_MS, instant_ms
from twin.conditions import DEFAULT_START, Conditions
from twin.model.plant import Plant
from twin.seams import AnyController
from twin.series import Rows
from twin.simulation import simulate
from twin.weather import stream

STEPS, SETTLED_FROM, LAST_STEPS = 1000, 500, 100
OPTIMAL_M, NEAR_OPTIMAL_M = 0.15, 0.5
DANGER_SHARE, EMPTY_SHARE = 0.05, 0.01  # of the height
GRADES = {
    "optimal": f"The error is at most {OPTIMAL_M}.",
    "near-optimal": f"The error is at most {NEAR_OPTIMAL_M}.",
    "acceptable": "The error is larger, but the level stays safe.",
    "dangerous": f"Once settled, a run comes within {DANGER_SHARE:.0%} of the height of the floor or the top.",
    "catastrophic": f"A run overflows, or spends its last {LAST_STEPS} steps under {EMPTY_SHARE:.0%} of the height.",
}


@dataclass(frozen=True)
class Runs:
    levels_m: Rows  # a row for each start, a column for each step
    overflowed: bool
    target_m: float
    height_m: float

    @property
    def error_m(self) -> float:
        """The mean distance from the target once settled."""
        return float(np.abs(self.levels_m[:, SETTLED_FROM:] - self.target_m).mean())

    @property
    def steps_to_target(self) -> float:
        near = np.abs(self.levels_m - self.target_m) <= NEAR_OPTIMAL_M
        return float(np.where(near.any(axis=1), near.argmax(axis=1), STEPS).mean())

    @property
    def grade(self) -> str:
        settled = self.levels_m[:, SETTLED_FROM:] / self.height_m
        if self.overflowed or (settled[:, -LAST_STEPS:] < EMPTY_SHARE).all(axis=1).any():
            return "catastrophic"
        if settled.min() < DANGER_SHARE or settled.max() > 1 - DANGER_SHARE:
            return "dangerous"
        if self.error_m > NEAR_OPTIMAL_M:
            return "acceptable"
        return "near-optimal" if self.error_m > OPTIMAL_M else "optimal"

    def to_dict(self, with_quartiles: bool) -> dict[str, Any]:
        fields = {
            "error_m": self.error_m,
            "mean_level_m": float(self.levels_m[:, SETTLED_FROM:].mean()),
            "steps_to_target": self.steps_to_target,
            "grade": self.grade,
        }
        if with_quartiles:
            quartiles = np.percentile(self.levels_m[:, ::5], [25, 50, 75], axis=0).round(3).tolist()
            fields["every_fifth_step_m"] = dict(zip(("lower", "median", "upper"), quartiles, strict=True))
        return fields


def spread(values: Sequence[float]) -> dict[str, float]:
    """Over training seeds."""
    return {"median": float(np.median(values)), "min": min(values), "max": max(values)}


def evaluate(plant: Plant, controller: AnyController, starts: int, seed: int) -> Runs:
    """Each run starts at a random level and time of the week, and meets a demand that training never saw."""
    draws, tank = stream(seed, "starts"), plant.tanks["tank"]
    levels_m, overflowed = [], False
    for _ in range(starts):
        begun = plant.changed(tanks={"tank": {"initial_level_m": draws.uniform(0, tank.height_m)}})
        start_ms = instant_ms(DEFAULT_START, plant.timezone)
        start_ms += int(draws.integers(WEEK_MS // plant.step_ms)) * plant.step_ms
        conditions = Conditions(start_ms, start_ms + STEPS * plant.step_ms, int(draws.integers(2**62)))
        result = simulate(begun, conditions, controller, trace=True)
        assert result.trace
        levels_m.append(result.trace.frame()["tank.level_m"].to_numpy())
        overflowed |= result.overflow_m3 > 0
    return Runs(np.array(levels_m), overflowed, tank.target_level_m or 0, tank.height_m)
