"""Plan each station alone, and then search for a rule that makes the network spill less."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from controllers import planner
from controllers.guard import Guard
from controllers.network.drawdown import drawdowns
from controllers.network.rule import Rule, idle_terms, rules_of
from controllers.network.search import LEAST_GAIN, best_rules, coarse, spilled_m3
from controllers.network.storms import storms
from controllers.network.topology import Feeder, feeders, leads_s
from controllers.papers.learned import Weight, checking_options
from controllers.planner.table import ANY_FLOW_M3S, StationTable, TableRoutine, fixed_table
from controllers.planner.training import BREACH_WEIGHT, instructive
from controllers.policy import Policy, training_range
from controllers.stations import Station, stations
from controllers.supply import training as supply
from controllers.switches import LevelSwitches
from controllers.trials import in_threads
from twin.clock import DAY_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.plant import Plant
from twin.results import Result
from twin.simulation import Progress, part_of, simulate


def _present_table(plant: Plant, station: Station, slot_count: int) -> StationTable:
    """What its own controls do."""
    parts, sign = plant.actuators, -1 if station.fills else 1
    levels_m = [(name, own) for name in station.pumps if (own := plant.switch_levels(parts[name]))]
    table = fixed_table(plant, station, dict(sorted(levels_m, key=lambda own: sign * own[1][0])), slot_count)
    return replace(table, settings=table.settings * [parts[name].on_setting for name in station.pumps])


def _with_tables(policy: Policy, tables: dict[int, StationTable]) -> Policy:
    arrays = {
        f"{number}.{name}": own for number, table in tables.items() for name, own in asdict(table).items()
    }
    return replace(policy, arrays={**policy.arrays, **arrays})


def _alone(
    plant: Plant, conditions: Conditions, progress: Progress | None, options: dict[str, Any]
) -> Policy:
    """Gates cost nothing to run, so on their own they keep to their present controls."""
    if plant.pumps:
        policy = planner.train(plant, conditions, progress, leads_s=leads_s(plant), **options)
        slot_count = len(policy.arrays["0.usual_m3s"])
    else:
        settings, slot_count = {"cycle_s": DAY_MS // 1000, "switch_each_step": True}, 1
        policy = Policy("planner", plant, conditions.seed, {}, settings, training_range(plant, conditions))
    gated = {n: own for n, own in enumerate(stations(plant)) if plant.pumps.keys().isdisjoint(own.pumps)}
    plans = {n: own for n, own in policy.settings.get("plans", {}).items() if int(n) not in gated}
    policy = replace(policy, settings={**policy.settings, "plans": plans})
    return _with_tables(policy, {n: _present_table(plant, own, slot_count) for n, own in gated.items()})


def _for_any_flow(policy: Policy) -> Policy:
    """A storm beyond all in training would hand over to the level switches, just when the rule matters most."""
    tables = enumerate(planner.station_tables(policy))
    return _with_tables(
        policy, {n: replace(own, edges_m3s=np.append(own.edges_m3s[:-1], ANY_FLOW_M3S)) for n, own in tables}
    )


def _with_rules(policy: Policy, rules: list[Rule]) -> Policy:
    return replace(
        policy,
        arrays={**policy.arrays, "network.terms": np.array([rule.terms for rule in rules])},
        settings={**policy.settings, "network_tanks": [list(rule.feeder.tanks) for rule in rules]},
    )


def weakened(policy: Policy, share: float) -> Policy:
    """With only that share of what its network rule adds to each station's own choice."""
    rules = []
    for rule in rules_of(policy, policy.plant):
        own = idle_terms(policy.plant, rule.feeder)
        rules.append(Rule(rule.feeder, (own + share * (rule.terms - own)).round(4)))
    return _with_rules(policy, rules)


def _remarked(policy: Policy, sentence: str) -> Policy:
    remark = f"{policy.training.get('remark', '')} {sentence}".strip()
    return replace(policy, training={**policy.training, "remark": remark})


def _coordinated(
    alone: Policy, conditions: Conditions, found: list[Feeder], progress: Progress | None
) -> Policy:
    plant, quick, base = alone.plant, coarse(alone.plant, found), _for_any_flow(alone)
    receiving = {feeder.to for feeder in found}

    def spills(storm: Conditions) -> bool:
        tanks = simulate(quick, storm, LevelSwitches()).tanks
        return any(
            tanks[name].overflow_m3 for name in receiving | {own.station.tank for own in found if own.gates}
        )

    if not (stormy := storms(quick, conditions, spills)):
        return _remarked(
            alone, "No storm makes a tank spill that another feeds, so each station decides alone."
        )

    def checked(policy: Policy) -> list[Result]:
        return in_threads(lambda flows: simulate(plant, flows, Guard(policy)), (conditions, stormy[0]))

    usual, heavy = checked(alone)
    emptier = drawdowns(
        plant,
        conditions,
        stormy[0],
        planner.station_tables(base),
        lambda tables: Guard(_with_tables(base, tables)),
        (usual, heavy),
    )
    joint = _with_tables(base, emptier)
    tables, cycle_ms = planner.station_tables(joint), joint.settings["cycle_s"] * 1000
    following = partial(TableRoutine, tables=tables, cycle_ms=cycle_ms, switch_each_step=True)
    rules = best_rules(
        quick, stormy[1:], found, following if plant.pumps else LevelSwitches().routine, progress
    )
    sentences = []
    if names := dict.fromkeys(rule.feeder.station.tank for rule in rules if rule.gains):
        joint = _with_rules(joint, rules)
        sentences.append(f"A network rule coordinates {', '.join(names)}.")
    if drawn := [own.tank for number, own in enumerate(stations(plant)) if number in emptier]:
        sentences.append(f"In wet weather it draws down {', '.join(drawn)}.")
    if sentences:
        alone_m3, before_m3, joint_m3, after_m3 = (
            spilled_m3(plant, result) for result in (usual, heavy, *checked(joint))
        )
        if after_m3 < (1 - LEAST_GAIN) * before_m3 and joint_m3 <= (1 + LEAST_GAIN) * alone_m3:
            return _remarked(
                joint,
                f"{' '.join(sentences)} In heavy storms that the rule's search did not see, it spills "
                f"{1 - after_m3 / before_m3:.1%} less than each station alone.",
            )
    return _remarked(alone, "No network rule spilled less, so each station decides alone.")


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
    alone = _alone(plant, conditions, part_of(progress, 0, 2), options)
    return _coordinated(alone, instructive(plant, conditions), found, part_of(progress, 1, 2))
