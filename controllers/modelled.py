"""Training on SWMM or EPANET models: learn from their flows on the twin, and then check in the engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from controllers.guard import Guard
from controllers.network.spills import STREET, by_weight, flooded_m3, spilled_m3
from controllers.network.topology import feeders
from controllers.network.training import present_policy, weakened
from controllers.policy import DEFAULT_AGENT, Policy
from controllers.present import PresentControls
from controllers.switches import LevelSwitches
from controllers.trials import beside
from twin.clock import WEEK_MS
from twin.conditions import Conditions, logged
from twin.engines.importing.check import Conversion, convert
from twin.engines.models import Model
from twin.errors import InputError
from twin.model.plant import Plant
from twin.results import Result, is_more_harm
from twin.saving import savings
from twin.series import Series
from twin.simulation import simulate
from twin.wording import amount

FLOW_TABLES = {"inflows": "to", "demands": "from", "spills": "at"}  # each with the key that names its tank
SAME_FLOOD = 1.05  # times what floods the streets under the own controls, which timing alone may explain
RULE_SHARES = (0.25, 0.05, 0.0)  # of a network rule that does harm in the engine


def _with_their_flows(plant: Plant, imports: Sequence[Conversion]) -> Plant:
    """The user's tanks, pumps, tariff and limits, with every flow that any of the models has."""
    keys = plant.model_dump(by_alias=True, exclude_defaults=True)
    metered = {meter.of for meter in plant.meters.values()}  # a controller fits only a plant with its meters
    for table in FLOW_TABLES:
        keys[table] = {name: flow for name, flow in keys.get(table, {}).items() if name in metered}
    spelt = {name.casefold(): name for name in plant.tanks}
    for each in imports:
        ours = {
            name: name if name in plant.tanks else spelt.get(name.casefold()) for name in each.plant.tanks
        }
        if missing := [name for name, own in ours.items() if own is None]:
            raise InputError(
                f"{each.plant.name} has a tank {min(missing)}, which {plant.name} lacks, so its flows cannot be "
                "learned. Begin from the plant file that `pumptwin import` writes."
            )
        theirs = each.plant.model_dump(by_alias=True, exclude_defaults=True)
        for table, key in FLOW_TABLES.items():
            for flow in theirs.get(table, {}).values():
                flow[key] = ours[flow[key]]
        for table in (*FLOW_TABLES, "outfalls"):
            keys[table] = theirs.get(table, {}) | keys.get(table, {})
    keys.get("model", {}).pop("mismatch", None)  # the engine has the last word
    return Plant.model_validate(keys)


def _joined(plant: Plant, imports: Sequence[Conversion], runs: Sequence[Conditions]) -> dict[str, Series]:
    """One log, with a gap after each model. A model that overlaps an earlier one is moved on by whole weeks."""
    edges_ms, values, end_ms = [], [], None
    for each, run in sorted(zip(imports, runs, strict=True), key=lambda pair: pair[1].start_ms):
        if each.log is None:
            raise InputError(f"{each.plant.name} has no inflow or demand to learn from.")
        times_ms = each.log["time"].to_numpy().astype(np.int64)
        times_ms = np.minimum(np.append(times_ms - times_ms[0] + run.start_ms, run.end_ms), run.end_ms)
        if end_ms is not None and run.start_ms < end_ms:
            times_ms -= (run.start_ms - end_ms) // WEEK_MS * WEEK_MS
        flows_m3s = np.zeros((len(plant.flows), len(times_ms)))
        for own, name in zip(flows_m3s, plant.flows, strict=True):
            if (flow := each.plant.flows.get(name)) and flow.column in each.log.columns:
                own[:-1] = each.log[flow.column or ""].to_numpy()
        flows_m3s[:, -1], end_ms = np.nan, times_ms[-1]
        edges_ms.append(times_ms)
        values.append(flows_m3s)
    edges, rows = np.concatenate(edges_ms), np.hstack(values)
    kept = np.diff(edges) > 0
    edges = np.append(edges[:-1][kept], edges[-1])
    return {name: Series(edges, own[:-1][kept]) for name, own in zip(plant.flows, rows, strict=True)}


def _imported(model: Model, duration_s: float) -> Conversion:
    """A twin needs some flow. So a run that ends before any comes takes the whole model's."""
    replay = partial(simulate, controller=LevelSwitches())
    first = convert(model.cut_to(duration_s), replay)
    return convert(model, replay) if first.log is None and duration_s < model.duration_s else first


def as_twin(plant: Plant, runs: Sequence[Conditions]) -> tuple[Plant, Conditions, list[Conversion]]:
    """A plant that the twin can run, and the flows of the runs' models as one log."""
    imports = [_imported(run.model, run.duration_s) for run in runs if run.model]
    twin = _with_their_flows(plant, imports)
    return twin, logged(twin, _joined(twin, imports, runs), runs[0].seed, runs[0].scenario), imports


def _check(plant: Plant, run: Conditions, own: Result, policy: Policy) -> dict[str, Any]:
    assert run.model
    agent = simulate(plant, run, Guard(policy))
    street_m3, own_street_m3 = flooded_m3(plant, agent), flooded_m3(plant, own)
    extra_m3 = max(street_m3 - SAME_FLOOD * own_street_m3, 0)
    return {
        "model": run.model.path.name,
        "engine": run.model.engine.upper(),
        "own_overflow_m3": own.overflow_m3,
        "overflow_m3": agent.overflow_m3,
        "saving": savings(plant, [own, agent])[1],
        "weighted_m3": spilled_m3(plant, agent) + (STREET - 1) * extra_m3,
        "more_street_m3": street_m3 - own_street_m3 if extra_m3 else 0.0,
        "worse": spilled_m3(plant, agent) > 1.001 * spilled_m3(plant, own) + 1e-3,
    }


class _Tried(NamedTuple):
    policy: Policy
    checks: list[dict[str, Any]]  # one for each model
    why: str  # it is not what was learned

    @property
    def harm_m3(self) -> float:
        return float(sum(check["weighted_m3"] for check in self.checks))


def _sentence(plant: Plant, check: dict[str, Any]) -> str:
    clauses = []
    if check["overflow_m3"] or check["own_overflow_m3"] or check["saving"] is None:
        more = f", which is MORE{by_weight(plant)}" * check["worse"]
        clauses.append(
            f"spills {amount(check['overflow_m3'])} m3 against {amount(check['own_overflow_m3'])} m3{more}"
        )
    if check["more_street_m3"]:
        clauses.append(f"floods streets with {amount(check['more_street_m3'])} m3 MORE")
    if (saving := check["saving"]) is not None:
        clauses.append(f"costs {abs(saving):.1%} {'less' if saving >= 0 else 'MORE'}")
    return f"In {check['engine']}, beside the own controls of {check['model']}, it {', and '.join(clauses)}."


def train_on_models(
    plant: Plant, runs: Sequence[Conditions], learn: Callable[[Plant, Conditions], Policy]
) -> Policy:
    """Each of `runs` holds a model. `learn` gets them as a twin."""
    with beside() as (pool, carry_on):
        coming = pool.map(lambda run: simulate(plant, run, PresentControls(), progress=carry_on), runs)
        twin, conditions, imports = as_twin(plant, runs)
        policy = replace(learn(twin, conditions), plant=plant)
        present = list(coming)

    def tried(offered: Policy, why: str = "") -> _Tried:
        return _Tried(
            offered, [_check(plant, *each, offered) for each in zip(runs, present, strict=True)], why
        )

    own_m3, best = sum(spilled_m3(plant, own) for own in present), tried(policy)
    if "network.terms" in policy.arrays and best.harm_m3 > own_m3:
        for share in RULE_SHARES:
            why = f"The network rule that suited the twin did harm in the engine. {share:.0%} of it is kept."
            best = min(best, tried(weakened(policy, share), why), key=lambda each: each.harm_m3)
    if policy.agent == DEFAULT_AGENT and feeders(plant) and is_more_harm(best.harm_m3, own_m3):
        why = "It keeps the present levels, since what suited the twin spilled more in the engine."
        best = min(best, tried(present_policy(plant, conditions), why), key=lambda each: each.harm_m3)
    doubts = [
        f"It learned on a twin that does not match {each.name}: {each.model.mismatch} So that twin's figures "
        "are left out. Run `pumptwin stress --model` before you trust it."
        for each in (plant, *(own.plant for own in imports))
        if each.model and each.model.mismatch
    ][-1:]
    doubts += [best.why] if best.why else []
    training = {**best.policy.training, "source": "model", "models": best.checks}
    if doubts:
        training.pop("room", None)
    sentences = [
        *(doubts or [training.get("remark", "")]),
        *(_sentence(plant, check) for check in best.checks),
    ]
    return replace(best.policy, training=training | {"remark": " ".join(filter(None, sentences))})
