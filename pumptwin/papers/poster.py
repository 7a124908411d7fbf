"""The poster's experiments: its table over several training seeds, shifting rain, and the frontier over k."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from controllers.papers import actor_critic, q_learning
from controllers.papers.rewards import POSTER_K
from controllers.papers.vote import Vote
from controllers.switches import LevelSwitches
from pumptwin.papers.grading import spread
from twin.conditions import REGIMES, generated
from twin.model.plant import Plant, load_plant
from twin.saving import savings
from twin.seams import AnyController
from twin.simulation import Progress, simulate
from twin.weather import stream

EPISODE_STEPS = 1000
WEIGHTS = (0.03, 0.05, 0.075, POSTER_K, 0.15, 0.2, 0.3, 0.5)
FRONTIER_REGIMES = ("normal", "high")
CONTROLLERS = ("plc", "q-learning", "actor-critic", "ensemble")

# In low, normal and high rain: the level and its deviation, the cost and its deviation, the overflow in %
_TABLE = {
    "plc": ((14.0, 5.7, 2.9, 0.6, 0), (14.9, 6.3, 5.2, 0.9, 0), (15.7, 6.7, 7.3, 1.1, 0)),
    "q-learning": ((21.9, 3.2, 1.8, 0.4, 0), (23.4, 3.6, 3.6, 0.6, 0), (24.3, 4.0, 4.4, 0.7, 0.36)),
    "actor-critic": ((22.3, 3.2, 1.8, 0.4, 0), (23.8, 3.6, 3.6, 0.6, 0), (24.9, 4.2, 4.3, 0.7, 2.1)),
    "ensemble": ((21.9, 3.2, 1.8, 0.4, 0), (23.3, 3.6, 3.7, 0.6, 0), (24.3, 4.0, 4.5, 0.7, 0.27)),
}
_PUBLISHED_FIELDS = ("mean_level_m", "std_level_m", "cost_per_step", "std_cost", "median_overflow_percent")
PUBLISHED = {
    (controller, regime): dict(zip(_PUBLISHED_FIELDS, row, strict=True))
    for controller, rows in _TABLE.items()
    for regime, row in zip(REGIMES, rows, strict=False)
}

Measures = dict[tuple[str, str], dict[str, float]]  # by controller and regime


def _controllers(plant: Plant, k: float, seed: int, quick: bool) -> dict[str, AnyController]:
    rain = generated(plant, 20_000 if quick else 1_000_000, "normal", seed)
    table = q_learning.train(plant, rain, k=k, updates=200_000 if quick else None)
    networks = actor_critic.train(plant, rain, k=k, samples=10_000 if quick else None)
    voters: list[AnyController] = [LevelSwitches(), table, networks]
    return dict(zip(CONTROLLERS, [*voters, Vote(voters)], strict=True))


def _measure(
    plant: Plant, controllers: Mapping[str, AnyController], regimes: Sequence[str], episodes: int, seed: int
) -> Measures:
    measures: Measures = {}
    for regime in regimes:
        rain = generated(plant, episodes * EPISODE_STEPS * plant.step_s, regime, seed)
        results = [
            simulate(plant, rain, controller, trace=plant.step_s) for controller in controllers.values()
        ]
        for name, result, saved in zip(controllers, results, savings(plant, results), strict=True):
            assert result.trace
            spilling = (result.trace.frame()["tank.overflow_m3"].to_numpy() > 0).reshape(episodes, -1)
            cost = result.cost / spilling.size
            measures[name, regime] = {
                "mean_level_m": result.tanks["tank"].mean_level_m,
                "std_level_m": result.tanks["tank"].std_level_m,
                "cost_per_step": cost,
                "saving": saved or 0.0,
                "overflow_percent": 100 * result.overflow_rate,
                "median_overflow_percent": 100 * float(np.median(spilling.mean(axis=1))),
            }
    return measures


def claims(table: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each of the poster's claims, judged on the medians over the training seeds."""
    rows = {(row["controller"], row["regime"]): row for row in table}
    rains = REGIMES[:3]

    def ours(field: str, controller: str, regime: str = "high") -> float:
        return rows[controller, regime][field]["median"]

    def off_m(*controllers: str) -> float:
        return max(
            abs(ours("mean_level_m", name, rain) - PUBLISHED[name, rain]["mean_level_m"])
            for name in controllers
            for rain in rains
        )

    saved = [ours("saving", "ensemble", rain) for rain in rains]
    plc, table_spill, actor, ensemble = (ours("overflow_percent", name) for name in CONTROLLERS)
    plc_median = ours("median_overflow_percent", "plc")
    judged = [
        (
            "The ensemble costs 30% less than the PLC.",
            min(saved) >= 0.3,
            "Here it saves {:.1%}, {:.1%} and {:.1%} in low, normal and high rain.".format(*saved),
        ),
        (
            "The ensemble overflows at most 0.27% in high rain.",
            ensemble <= 0.27,
            f"Here it overflows {ensemble:.3g}%.",
        ),
        (
            "The vote cuts the actor-critic's overflow in high rain several times over, from 2.1% to 0.27%.",
            actor > 0 and ensemble <= actor / 2,
            f"Here it goes from {actor:.3g}% to {ensemble:.3g}%. A cut by half would count.",
        ),
        (
            "In high rain, which they never saw, both agents overflow more than the PLC.",
            min(table_spill, actor) > plc,
            f"Here Q-learning overflows {table_spill:.3g}%, the actor-critic {actor:.3g}% and the PLC {plc:.3g}%.",
        ),
        (
            "The PLC's median overflow rate is 0% in high rain.",
            plc_median == 0,
            f"Here it is {plc_median:.3g}% over episodes of {EPISODE_STEPS:,} steps, a length that the poster omits.",
        ),
        (
            "The agents and the ensemble hold the level at 22 to 25 m.",
            off_m(*CONTROLLERS[1:]) <= 1,
            f"Ours are within {off_m(*CONTROLLERS[1:]):.1f} m of its means. The plant was fitted to this.",
        ),
        (
            "The PLC holds the level at 14 to 16 m.",
            off_m("plc") <= 1,
            f"Ours is up to {off_m('plc'):.1f} m from its means, for no reason that we could find.",
        ),
    ]
    return [{"claim": claim, "holds": holds, "evidence": evidence} for claim, holds, evidence in judged]


def experiments(seed: int, quick: bool, progress: Progress | None) -> dict[str, Any]:
    plant, episodes = load_plant("poster"), 20 if quick else 200
    # Every controller meets the same rain, which none was trained on.
    rain_seed, *seeds = stream(seed, "poster").integers(2**31, size=3 if quick else 6).tolist()
    weights = WEIGHTS[1::2] if quick else WEIGHTS
    trainings = [(POSTER_K, each) for each in seeds] + [(k, seeds[0]) for k in weights if k != POSTER_K]
    measured = {}
    for number, (k, each) in enumerate(trainings):
        regimes = REGIMES if k == POSTER_K else FRONTIER_REGIMES
        measured[k, each] = _measure(plant, _controllers(plant, k, each, quick), regimes, episodes, rain_seed)
        if progress:
            progress((number + 1) / len(trainings))
    table = [
        {"controller": name, "regime": regime, "published": PUBLISHED.get((name, regime))}
        | {key: spread([measured[POSTER_K, each][name, regime][key] for each in seeds]) for key in fields}
        for (name, regime), fields in measured[POSTER_K, seeds[0]].items()
    ]
    frontier = [
        {"controller": name, "regime": regime, "k": k, **measured[k, seeds[0]][name, regime]}
        for regime in FRONTIER_REGIMES
        for name in CONTROLLERS
        for k in weights
    ]
    sizes = {"training_seeds": seeds, "steps": episodes * EPISODE_STEPS}
    return sizes | {"claims": claims(table), "table": table, "frontier": frontier}
