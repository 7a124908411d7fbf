"""The network rule: for each feeder, a share that is a straight line in a few tanks' levels.

For gates the share is the opening. For pumps it is how many of them the station may run. Once a level that a
rule reads is stale, the station's own choice stands, until a control interval begins with all of them good. So a link
that comes and goes cannot work the machines. plc_programs/templates/network.st.jinja repeats the arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from controllers import planner
from controllers.explain.query import action_values_of
from controllers.explain.values import ActionValues
from controllers.network.topology import MOST_LEVELS, Feeder, feeders
from controllers.policy import Policy
from twin.clock import HOUR_MS
from twin.kernel.compiled import Entry, Record, inlined, layout, pointer, record, row
from twin.kernel.panel import consult, gauge_of, settings_of
from twin.kernel.records import PANEL, ROUTINE
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.series import Floats

TERMS = 1 + MOST_LEVELS  # the share when the tanks are empty, and then what each adds for each metre
STICKING = 750  # thousandths of a pump: how far the share must move before the number allowed does
FROZEN_MS = 4 * HOUR_MS  # a level that stands still so long may be stuck. Less would be every long spill

FEEDER = layout(
    first=int,
    count=int,
    gates=bool,
    widest=float,
    share=int,  # in thousandths
    allowed=int,
    stale=bool,
    below_m=float,  # at the last control interval,
    still=int,  # and for how many it has not changed
)
RULE = routine_layout(
    inner_at=int, feeders_at=int, feeder_count=int, terms_at=int, tanks_at=int, drives_at=int, most_still=int
)


@inlined
def _update(own: Record, panel: Record, number: int, feeder: Record) -> None:
    terms = pointer(own.terms_at + 8 * TERMS * number, np.float64)
    tanks = pointer(own.tanks_at + 8 * MOST_LEVELS * number, np.int64)
    share = terms[0]
    if panel.due:
        below_m = gauge_of(panel, tanks[1]).level_m if terms[2] != 0 else np.nan
        feeder.still, feeder.below_m = feeder.still + 1 if below_m == feeder.below_m else 0, below_m
        feeder.stale = feeder.still >= own.most_still
    for place in range(MOST_LEVELS):
        if terms[place + 1] != 0:
            gauge = gauge_of(panel, tanks[place])
            feeder.stale |= not gauge.good
            share += terms[place + 1] * gauge.level_m
    if feeder.stale:
        feeder.allowed = feeder.count
    elif panel.due:
        feeder.share = int(1000.0 * min(max(share, 0.0), feeder.widest) + 0.5)
        if abs(feeder.share * feeder.count - 1000 * feeder.allowed) > STICKING:
            feeder.allowed = (feeder.share * feeder.count + 500) // 1000


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, RULE), record(panel_at, PANEL), settings_of(routine_at)
    status = consult(own.inner_at, panel_at)
    own.unsure = record(own.inner_at, ROUTINE).unsure
    for drive in range(panel.drive_count):
        settings[drive] = settings_of(own.inner_at)[drive]
    for number in range(own.feeder_count):
        feeder, running = row(own.feeders_at, number, FEEDER), 0
        _update(own, panel, number, feeder)
        for place in range(0 if feeder.stale else feeder.count):
            drive = pointer(own.drives_at, np.int64)[feeder.first + place]
            running += settings[drive] > 0
            if feeder.gates:
                settings[drive] = feeder.share / 1000.0
            elif running > feeder.allowed:
                settings[drive] = 0.0
    return status


@dataclass(frozen=True, eq=False)
class Rule:
    feeder: Feeder
    terms: Floats

    @property
    def gains(self) -> dict[str, float]:
        """For each metre, by the tanks that it reads."""
        return {
            tank: gain for tank, gain in zip(self.feeder.tanks, self.terms[1:].tolist(), strict=False) if gain
        }

    @property
    def idle(self) -> bool:
        """Whether it lets every pump run, whatever the levels."""
        return not (self.feeder.gates or self.gains) and self.terms[0] >= 1

    def formula(self) -> str:
        terms = (f"{'-' if gain < 0 else '+'} {abs(gain):g} x {tank}" for tank, gain in self.gains.items())
        return " ".join([f"{self.terms[0]:g}", *terms])


def most_still(plant: Plant) -> int:
    """After so many control intervals without a change, the level below counts as stale."""
    return -(-FROZEN_MS // plant.control_interval_ms)


def idle_terms(plant: Plant, feeder: Feeder) -> Floats:
    """The rule that leaves gates at their present setting, and lets every pump run."""
    return np.eye(TERMS)[0] * (plant.actuators[feeder.names[0]].on_setting if feeder.gates else 1)


class NetworkRoutine(Routine):
    """`inner` makes each station's own choice. `terms` may be changed between runs."""

    needs_estimate = False

    def __init__(self, plant: Plant, inner: Routine, rules: list[Rule]) -> None:
        self.inner, self.terms = inner, np.array([rule.terms for rule in rules])
        self.rules = [Rule(rule.feeder, terms) for rule, terms in zip(rules, self.terms, strict=True)]
        rows = self._rows = np.zeros(len(rules), FEEDER)
        rows["count"] = rows["allowed"] = [len(rule.feeder.drives) for rule in rules]
        rows["first"], rows["stale"] = np.cumsum(rows["count"]) - rows["count"], True
        rows["below_m"] = np.nan
        rows["gates"] = [rule.feeder.gates for rule in rules]
        rows["widest"] = [rule.feeder.widest for rule in rules]
        places = {name: place for place, name in enumerate(plant.tanks)}
        super().__init__(
            plant,
            _decide,
            RULE,
            every_step=True,
            inner=inner,
            feeders=rows,
            feeder_count=len(rules),
            most_still=most_still(plant),
            terms=self.terms,
            tanks=np.array(
                [np.resize([places[tank] for tank in rule.feeder.tanks], MOST_LEVELS) for rule in rules]
            ),
            drives=np.array([drive for rule in rules for drive in rule.feeder.drives], np.int64),
        )

    def _sentence(self, observation: Observation, rule: Rule, state: Record) -> str:
        feeder, good = rule.feeder, dict(zip(self.plant.tanks, observation.good, strict=True))
        if stale := [tank for tank in rule.gains if not good[tank]]:
            return f"{feeder.station.tank} decides alone, since there is no level from {', '.join(stale)}."
        if state["still"] >= most_still(self.plant):
            return f"{feeder.station.tank} decides alone, since the level of {feeder.to} has not changed for hours."
        if state["stale"]:
            return f"{feeder.station.tank} decides alone until the next control interval, since a level was missing."
        levels_m = dict(zip(self.plant.tanks, observation.levels_m, strict=True))
        now = rule.terms[0] + sum(gain * levels_m[tank] for tank, gain in rule.gains.items())
        choice = (
            f"opens {', '.join(feeder.names)} to {state['share'] / 1000:.0%}"
            if feeder.gates
            else f"lets {state['allowed']} of {state['count']} run from {feeder.station.tank} to {feeder.to}"
        )
        return f"The network rule {choice}: {rule.formula()}, with levels in m, is {now:.2f}."

    def reason(self, observation: Observation) -> str:
        working = [each for each in zip(self.rules, self._rows, strict=True) if not each[0].idle]
        sentences = [self._sentence(observation, *each) for each in working]
        sentences += ["A rule lets none through at 0 or less, and all that it may at 1."] * bool(working)
        set_by_rule = self._rows["count"][self._rows["gates"] & ~self._rows["stale"]].sum()
        return " ".join([self.inner.reason(observation)] * int(set_by_rule < len(self.settings)) + sentences)

    def action_values(self, observation: Observation) -> list[ActionValues]:
        """Those of the stations' own choices, where no gate takes their place."""
        gated = {rule.feeder.station.tank for rule in self.rules if rule.feeder.gates}
        return [each for each in action_values_of(self.inner, observation) if each.tank not in gated]


def rules_of(policy: Policy, plant: Plant) -> list[Rule]:
    """None if each station is on its own."""
    if "network.terms" not in policy.arrays:
        return []
    found = feeders(plant)
    if [list(feeder.tanks) for feeder in found] != policy.settings.get("network_tanks"):
        raise policy.damaged(f"its tanks are not linked as those of {plant.name} are")
    terms = policy.array("network.terms", np.float64, (len(found), TERMS))
    if not np.isfinite(terms).all():
        raise policy.damaged("its network rule holds an impossible number")
    return [Rule(*each) for each in zip(found, terms, strict=True)]


def routine(policy: Policy, plant: Plant, seed: int = 0) -> Routine:
    alone, rules = planner.routine(policy, plant, seed), rules_of(policy, plant)
    return NetworkRoutine(plant, alone, rules) if rules else alone
