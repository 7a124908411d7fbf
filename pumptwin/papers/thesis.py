"""The thesis's experiments: its eight problems, the variations of section 7.6 and the further work of 7.9."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from controllers.policy import Policy, agent_module
from pumptwin.papers.grading import GRADES, evaluate, spread
from twin.conditions import generated
from twin.model.plant import Plant, load_plant
from twin.simulation import Progress

Q_LEARNING, ACTOR_CRITIC = AGENTS = ("q-learning", "actor-critic")
PROBLEMS = ("basic", "gravity", "capacity", "demand")
ACTIONS = {"binary": "binary", "decimal": "tenths"}

# Chapter 6 and chapter 7, for Q-learning and then the actor-critic; with the level that either reports.
PUBLISHED = {
    ("basic", "binary"): (("near-optimal", "optimal", "10"), ("near-optimal", "not run", "10")),
    ("basic", "decimal"): (("no result", "no result", ""), ("no result", "not run", "")),
    ("gravity", "binary"): (("near-optimal", "acceptable", "7"), ("near-optimal", "acceptable", "7")),
    ("gravity", "decimal"): (("optimal", "near-optimal", "10"), ("acceptable", "acceptable", "10 to 14")),
    ("capacity", "binary"): (("near-optimal", "near-optimal", "10"), ("acceptable", "near-optimal", "8")),
    ("capacity", "decimal"): (("near-optimal", "near-optimal", "10"), ("acceptable", "acceptable", "12")),
    ("demand", "binary"): (("acceptable", "near-optimal", "10"), ("near-optimal", "acceptable", "8 or 10")),
    ("demand", "decimal"): (("near-optimal", "optimal", "10"), ("acceptable", "acceptable", "13")),
}


def _tank(**keys: object) -> dict[str, Any]:
    return {"tanks": {"tank": keys}}


def _inlet(**keys: object) -> dict[str, Any]:
    return {"valves": {"inlet": keys}}


def _demand(**keys: object) -> dict[str, Any]:
    return {"demands": {"outflow": keys}}


# The change to the decimal demand problem, and what the thesis found
VARIATIONS = {
    "unchanged": ({}, ""),
    "rectangular frustum": (_tank(area_m2=None, sides_m=(12, 10), top_sides_m=(18, 14)), "no change"),
    "1.5 times the height and area": (
        _tank(area_m2=270, height_m=30, target_level_m=15),
        "slower to fill, otherwise similar",
    ),
    "half the inflow": (_inlet(flow_m3s=1), "slower, but the same level"),
    "twice the inflow": (_inlet(flow_m3s=4), "more erratic; the actor-critic can fail"),
    "target 8": (_tank(target_level_m=8), "similar"),
    "target 12": (_tank(target_level_m=12), "similar"),
    "target 0.5": (_tank(target_level_m=0.5), "sometimes catastrophic"),
    "target 19.5": (_tank(target_level_m=19.5), "sometimes catastrophic"),
}


@dataclass(frozen=True)
class Setup:
    """An agent on the decimal demand problem. `trained_on` and `run_on` are changes to that plant."""

    label: str
    trained_on: Mapping[str, Any] = field(default_factory=dict)
    run_on: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)


_SHORT = {"updates": 300_000}
_CORRELATED = _demand(correlation_s=1800)
_WEEKENDS = _demand(
    weekend_peaks=[{"at": at, "flow_m3s": 0.9, "sigma_h": 1.5} for at in ("11:00", "22:00")],
)
_SPIKES = _demand(spikes={"per_day": 1, "flow_m3s": 0.9, "duration_s": 1800})
_SLEW = _inlet(stroke_s=360)
_PLAIN = Setup("as in the thesis")

# The agents to which each idea applies, a setup without it and a setup with it
FURTHER_WORK = {
    "A coarse table seeds the fine one": (
        [Q_LEARNING],
        Setup("300,000 updates", options=_SHORT),
        Setup("half of them on a table 5 times coarser", options=_SHORT | {"coarse": 5}),
    ),
    "Dyna-Q": (
        [Q_LEARNING],
        Setup("300,000 updates", options=_SHORT),
        Setup("each with 10 more from the model", options=_SHORT | {"dyna": 10}),
    ),
    "Adam": ([ACTOR_CRITIC], Setup("SGD"), Setup("Adam", options={"optimizer": "adam"})),
    "Correlated demand": (AGENTS, _PLAIN, Setup("noise with a memory of 30 min", _CORRELATED, _CORRELATED)),
    "Weekdays and weekends": (
        AGENTS,
        Setup("later peaks at weekends, untold", _WEEKENDS, _WEEKENDS, {"weekends": False}),
        Setup("told the kind of day", _WEEKENDS, _WEEKENDS, {"weekends": True}),
    ),
    "Rare spikes": (
        AGENTS,
        Setup("one a day, never met in training", run_on=_SPIKES),
        Setup("met in training", _SPIKES, _SPIKES),
    ),
    "A valve slew limit": (AGENTS, _PLAIN, Setup("a tenth each step", _SLEW, _SLEW)),
}


class _Experiments:
    """Trains and grades agents. Several experiments share a policy, which is trained once."""

    def __init__(self, seed: int, quick: bool) -> None:
        self.seed, self.quick = seed, quick
        self.starts, self.repeats = (2, 1) if quick else (25, 3)
        self._policies: dict[str, Policy] = {}

    def trained(self, plant: Plant, agent: str, updates: int, repeat: int = 0, **options: Any) -> Policy:
        if agent == Q_LEARNING:
            options |= {
                "alpha": 0.5,
                "gamma": 0.1,
                "updates": min(updates, 100_000) if self.quick else updates,
            }
        elif self.quick:
            options["samples"] = 3000
        key = f"{agent} {repeat} {options} {plant.to_toml()}"
        if key not in self._policies:
            conditions = generated(
                plant, "7d" if self.quick else "182d", seed=self.repeats * self.seed + repeat
            )
            self._policies[key] = agent_module(agent).train(plant, conditions, None, **options)
        return self._policies[key]

    def both_ways(self, plant: Plant, policy: Policy, with_quartiles: bool = False) -> dict[str, Any]:
        softmax = replace(policy, settings={**policy.settings, "temperature": 1.0})
        return {
            name: evaluate(plant, deployed, self.starts, self.seed).to_dict(with_quartiles)
            for name, deployed in (("greedy", policy), ("softmax", softmax))
        }

    def problem(self, problem: str, actions: str, agent: str) -> dict[str, Any]:
        plant = load_plant(f"thesis-{problem}").changed(**_inlet(positions=ACTIONS[actions]))
        policy = self.trained(plant, agent, 10**8 if problem == "demand" else 10**6)
        published = PUBLISHED[problem, actions][AGENTS.index(agent)]
        return {
            "problem": problem,
            "actions": actions,
            "agent": agent,
            "published": dict(zip(("chapter_6", "chapter_7", "level"), published, strict=True)),
            **self.both_ways(plant, policy, with_quartiles=True),
        }

    def variation(self, name: str, agent: str) -> dict[str, Any]:
        change, published = VARIATIONS[name]
        plant = load_plant("thesis-demand").changed(**change)
        results = self.both_ways(plant, self.trained(plant, agent, 10**7))
        return {"variation": name, "agent": agent, "published": published, **results}

    def _set_up(self, setup: Setup, agent: str) -> dict[str, Any]:
        """Over several training seeds, since the effects are small enough to be luck."""
        plant = load_plant("thesis-demand")
        taught, options = plant.changed(**setup.trained_on), {"updates": 10**7, **setup.options}
        policies = [self.trained(taught, agent, repeat=repeat, **options) for repeat in range(self.repeats)]
        runs = [
            evaluate(plant.changed(**setup.run_on), policy, self.starts, self.seed) for policy in policies
        ]
        fields = {
            "setup": setup.label,
            "error_m": spread([each.error_m for each in runs]),
            "steps_to_target": spread([each.steps_to_target for each in runs]),
        }
        if agent == Q_LEARNING:
            known = [each.arrays["visits.0"] | each.arrays.get("seeded.0", 0) for each in policies]
            fields["unknown_share"] = spread([float((cells == 0).mean()) for cells in known])
        return fields

    def idea(self, name: str, agent: str) -> dict[str, Any]:
        _, without, with_it = FURTHER_WORK[name]
        results = {"without": self._set_up(without, agent), "with": self._set_up(with_it, agent)}
        return {"idea": name, "agent": agent, **results}


def claims(
    problems: Sequence[Mapping[str, Any]], variations: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Each of the thesis's claims, judged on agents that are deployed by softmax, as its own were."""
    order = list(GRADES)

    def as_good(deployment: str) -> list[bool]:
        return [
            order.index(case[deployment]["grade"]) <= max(map(order.index, theirs))
            for case in problems
            if (theirs := [grade for grade in case["published"].values() if grade in order])
        ]

    def level_with(deployment: str) -> int:
        errors = (
            [case[deployment]["error_m"] for case in problems if case["agent"] == each] for each in AGENTS
        )
        return sum(own <= other + 0.05 for own, other in zip(*errors, strict=True))

    def grades(*names: str) -> list[tuple[str, str]]:
        return [
            (case["agent"], case["softmax"]["grade"]) for case in variations if case["variation"] in names
        ]

    unsafe = sum(case["softmax"]["grade"] in order[3:] for case in problems)
    alike = [each in grades("unchanged") for each in grades("rectangular frustum", "target 8", "target 12")]
    failed = [grade == order[-1] for _, grade in grades("target 0.5", "target 19.5")]
    count = len(problems) // len(AGENTS)
    judged = [
        (
            "Q-learning does as well as the actor-critic.",
            2 * level_with("softmax") > count,
            f"Here its error is smaller, or within 0.05, on {level_with('softmax')} of the {count} problems, and "
            f"on {level_with('greedy')} if deployed greedily. More than half would count.",
        ),
        (
            "Both agents keep the tank safe on every problem.",
            not unsafe,
            f"Here {unsafe} of the {len(problems)} results are dangerous or catastrophic.",
        ),
        (
            "The agents earn the grades of chapters 6 and 7.",
            all(as_good("softmax")),
            f"Here {sum(as_good('softmax'))} of {len(as_good('softmax'))} are as good as the lower of the two, "
            f"and {sum(as_good('greedy'))} if deployed greedily.",
        ),
        (
            "Another shape of tank, or a target of 8 or 12, changes little.",
            all(alike),
            f"Here {sum(alike)} of those {len(alike)} results keep their grade.",
        ),
        (
            "A target beside the floor or the top is sometimes catastrophic.",
            any(failed),
            f"Here {sum(failed)} of those {len(failed)} results are.",
        ),
    ]
    return [{"claim": claim, "holds": holds, "evidence": evidence} for claim, holds, evidence in judged]


def experiments(seed: int, quick: bool, progress: Progress | None) -> dict[str, Any]:
    runner = _Experiments(seed, quick)
    jobs: list[tuple[str, Callable[[], dict[str, Any]]]] = [
        *(("problems", partial(runner.problem, *case)) for case in product(PROBLEMS, ACTIONS, AGENTS)),
        *(("variations", partial(runner.variation, *case)) for case in product(VARIATIONS, AGENTS)),
        *(
            ("further_work", partial(runner.idea, name, agent))
            for name, (agents, _, _) in FURTHER_WORK.items()
            for agent in agents
        ),
    ]
    found: dict[str, Any] = {"starts": runner.starts, "further_work_seeds": runner.repeats}
    for number, (part, job) in enumerate(jobs):
        found.setdefault(part, []).append(job())
        if progress:
            progress((number + 1) / len(jobs))
    return found | {"claims": claims(found["problems"], found["variations"])}
