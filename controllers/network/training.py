"""Search for a rule that makes the network spill less, and plan each station under it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from controllers import planner
from controllers.battery import Battery
from controllers.guard import Guard
from controllers.network.drawdown import drawdowns
from controllers.network.rule import NetworkRoutine, Rule, idle_terms, rules_of
from controllers.network.search import LEAST_GAIN, best_rules, coarse
from controllers.network.spills import by_weight, spilled_m3
from controllers.network.storms import TRIED_STRENGTHS, storms
from controllers.network.topology import Feeder, feeders, leads_s
from controllers.papers.learned import Weight, checking_options
from controllers.planner.search import Candidate, present_table
from controllers.planner.table import ANY_FLOW_M3S, table_arrays
from controllers.planner.training import BREACH_WEIGHT, Surroundings, Training, instructive, plan_stations
from controllers.policy import Policy, training_range
from controllers.stations import stations
from controllers.supply import training as supply
from controllers.switches import LevelSwitches
from controllers.trials import in_threads
from twin.clock import DAY_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.plant import Plant
from twin.results import Result, is_more_harm
from twin.seams import AnyController
from twin.simulation import Progress, part_of, simulate
from twin.wording import amount, listed

MOST_NAMED = 10  # stations in a sentence


def _with_rules(policy: Policy, rules: list[Rule]) -> Policy:
    return replace(
        policy,
        arrays={**policy.arrays, "network.terms": np.array([rule.terms for rule in rules])},
        settings={**policy.settings, "network_tanks": [list(rule.feeder.tanks) for rule in rules]},
    )


def weakened(policy: Policy, share: float) -> Policy:
    """With only that share of what its network rule adds to each station's own choice."""
    if not share:  # no rule stands for a gate that its own level opens and shuts
        arrays = {name: own for name, own in policy.arrays.items() if name != "network.terms"}
        return replace(policy, arrays=arrays)
    rules = []
    for rule in rules_of(policy, policy.plant):
        own = idle_terms(policy.plant, rule.feeder)
        rules.append(Rule(rule.feeder, (own + share * (rule.terms - own)).round(4)))
    return _with_rules(policy, rules)


def _remarked(policy: Policy, sentence: str) -> Policy:
    remark = f"{policy.training.get('remark', '')} {sentence}".strip()
    return replace(policy, training={**policy.training, "remark": remark})


def _storms(plant: Plant, conditions: Conditions, found: list[Feeder]) -> list[Conditions]:
    """Strong enough for a spill that a rule could change."""
    tanks = {feeder.to for feeder in found} | {feeder.station.tank for feeder in found if feeder.gates}

    def spills(storm: Conditions) -> bool:
        result = simulate(plant, storm, LevelSwitches())
        return any(result.tanks[name].overflow_m3 for name in tanks)

    return storms(plant, conditions, spills)


@dataclass(frozen=True, eq=False)
class _Check:
    """The training flows, and storms that the rule's search did not see."""

    plant: Plant
    conditions: Conditions
    stormy: Conditions

    def results(self, make: Callable[[], AnyController]) -> list[Result]:
        jobs = [(make(), flows) for flows in (self.conditions, self.stormy)]
        return in_threads(lambda job: simulate(self.plant, job[1], job[0]), jobs)

    def gain(self, before: list[Result], after: list[Result]) -> float:
        """The share less that it spills in the storms. 0 if that is slight, or it spills more on the training flows."""
        usual_m3, heavy_m3, now_m3, less_m3 = (spilled_m3(self.plant, each) for each in (*before, *after))
        better = less_m3 < (1 - LEAST_GAIN) * heavy_m3 and now_m3 <= (1 + LEAST_GAIN) * usual_m3
        return 1 - less_m3 / heavy_m3 if better else 0.0

    def cautioned(self, policy: Policy) -> Policy:
        """A station alone may use its range, and follows no schedule. So beating it is not beating the switches."""
        runs = in_threads(partial(simulate, self.plant, self.stormy), [Guard(policy), LevelSwitches()])
        ours_m3, theirs_m3 = (spilled_m3(self.plant, run) for run in runs)
        if not is_more_harm(ours_m3, theirs_m3):
            return policy
        return _remarked(
            policy,
            f"In heavy storms it spills MORE than the present controls{by_weight(self.plant)}: "
            f"{amount(ours_m3)} m3 against {amount(theirs_m3)} m3.",
        )


def _for_any_flow(candidate: Candidate) -> Candidate:
    """A storm beyond all in training would hand over to the level switches, just when the rule matters most."""
    edges_m3s = np.append(candidate.table.edges_m3s[:-1], ANY_FLOW_M3S)
    return replace(candidate, table=replace(candidate.table, edges_m3s=edges_m3s))


def _sentences(plant: Plant, rules: list[Rule], drawn: list[str], gain: float) -> str:
    if not gain:
        return "No network rule spilled less, so each station decides alone."
    names = dict.fromkeys(rule.feeder.station.tank for rule in rules if rule.gains)
    return " ".join(
        [
            *[f"A network rule coordinates {listed(names, MOST_NAMED)}."] * bool(names),
            *[f"In wet weather it draws down {listed(drawn, MOST_NAMED)}."] * bool(drawn),
            f"In heavy storms that the rule's search did not see, it spills {gain:.1%} less than each station "
            f"alone{by_weight(plant)}.",
        ]
    )


def present_policy(plant: Plant, conditions: Conditions) -> Policy:
    """Every station at its present levels and openings. Gates on their own keep to those, since they cost nothing."""
    arrays = table_arrays([present_table(plant, station, 1) for station in stations(plant)])
    settings = {"cycle_s": DAY_MS // 1000, "switch_each_step": True}
    return Policy("planner", plant, conditions.seed, arrays, settings, training_range(plant, conditions))


def _with_gates(check: _Check, rules: list[Rule]) -> Policy:
    alone = present_policy(check.plant, check.conditions)
    joint = _with_rules(alone, rules) if rules else alone
    if gain := check.gain(*(check.results(partial(Guard, each)) for each in (alone, joint))):
        verdict = Battery(check.plant, check.conditions).judge(partial(Guard, joint))
        alone = _remarked(joint, " ".join(verdict.sentences()))
    return _remarked(alone, _sentences(check.plant, rules, [], gain))


def _with_pumps(check: _Check, rules: list[Rule], ruled: Training) -> Policy:
    alone = replace(ruled, surroundings=replace(ruled.surroundings, rule=None))
    ruled = replace(ruled, chosen=[_for_any_flow(each) for each in ruled.chosen])
    before, unlowered = check.results(alone.controller), check.results(ruled.controller)
    emptier = drawdowns(ruled, check.stormy, *unlowered)
    offers: list[tuple[float, Training, list[Rule], list[str]]] = [
        (0.0, alone, [], []),
        (check.gain(before, unlowered), ruled, rules, []),
    ]
    if drawn := [ruled.search.trials.stations[number].tank for number in emptier]:
        lowered = ruled.with_tables(emptier)
        offers.append((check.gain(before, check.results(lowered.controller)), lowered, rules, drawn))
    gain, best, kept, drawn = max(offers, key=lambda offer: offer[0])
    policy = _with_rules(best.policy(), kept) if kept else best.policy()
    return _remarked(policy, _sentences(check.plant, kept, drawn, gain))


@checking_options
def train(
    plant: Plant,
    conditions: Conditions,
    progress: Progress | None = None,
    *,
    breach_weight: Weight = BREACH_WEIGHT,
    start_weight: Weight | None = None,
    plan: bool = False,
    coordinate: bool = True,
) -> Policy:
    """The weights and `plan` are the planner's. Without `coordinate`, each station is planned alone."""
    options: dict[str, Any] = {"breach_weight": breach_weight, "start_weight": start_weight, "plan": plan}
    if coordinate and supply.serves(plant, conditions):
        if plan or start_weight is not None or breach_weight != BREACH_WEIGHT:
            raise InputError(
                "The weights and plan are for stations that are planned alone. Add --option coordinate=false."
            )
        return supply.train(plant, [conditions], progress)
    found = feeders(plant)
    if not (found and coordinate and plant.inflows):
        return planner.train(plant, conditions, progress, **options)
    conditions, quick = instructive(plant, conditions), coarse(plant, found)
    stormy = _storms(quick, conditions, found)
    rules = best_rules(quick, stormy[1:], found, part_of(progress, 0, 2)) if stormy else []
    if plant.pumps:
        gated = [n for n, own in enumerate(stations(plant)) if plant.pumps.keys().isdisjoint(own.pumps)]
        around = Surroundings(leads_s(plant), gated, partial(NetworkRoutine, rules=rules) if rules else None)
        ruled = plan_stations(plant, conditions, part_of(progress, 1, 2), surroundings=around, **options)
    if not stormy:
        policy = ruled.policy() if plant.pumps else present_policy(plant, conditions)
        return _remarked(
            policy,
            f"Even at {TRIED_STRENGTHS[-1]:g} times its strength, no storm in the training flows makes a spill that "
            "a network rule could change. So each station decides alone.",
        )
    check = _Check(plant, conditions, stormy[0])
    return check.cautioned(_with_pumps(check, rules, ruled) if plant.pumps else _with_gates(check, rules))
