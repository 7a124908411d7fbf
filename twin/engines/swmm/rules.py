"""Start and stop levels, from a pump's own depths and from control rules.

The rules that act on a link are tried at every depth, from off and from on. They are represented if
the answers are those of one pair of level switches, however the rules were written.
"""

import operator
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from twin.engines.swmm.model import Model, Part

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_RELATIONS |= {"=": operator.eq, "<>": operator.ne}
_STATES = {"ON": 1.0, "OPEN": 1.0, "OFF": 0.0, "CLOSED": 0.0}
MAX_CONDITIONS = 200  # on one link


@dataclass(frozen=True)
class Switch:
    tank: str
    start_m: float
    stop_m: float


def _number(text: str) -> float | None:
    try:
        return _STATES[text] if text in _STATES else float(text)
    except ValueError:
        return None


class Rules:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.acting: dict[str, dict[str, Part]] = defaultdict(dict)  # by link, then by name
        for name, rule in model.rules.items():
            for action in [*getattr(rule, "actions_if", []), *getattr(rule, "actions_else", [])]:
                self.acting[action.label][name] = rule

    def report_unused(self) -> None:
        for link, rules in self.acting.items():
            self.model.leave_out(
                f"control of {self.model.spelt(link)} that is not one start and one stop level, in the tank that "
                "it empties or fills. Write it as a controller.",
                *rules,
            )

    def _depth_m(self, condition: Part) -> float:
        datum_m = self.model.floor_m(condition.label) if condition.attribute == "HEAD" else 0.0
        return float(condition.value) * self.model.m - datum_m

    def _holds(self, rule: Part, depth_m: float, setting: float) -> bool:
        holds = True
        for condition in rule.conditions:  # OR binds more tightly than AND
            if condition.logic != "OR" and not holds:
                break
            if condition.logic != "OR" or not holds:
                if condition.object_kind == "NODE":
                    holds = _RELATIONS[condition.relation](depth_m, self._depth_m(condition))
                else:
                    holds = _RELATIONS[condition.relation](setting, _number(condition.value) or 0.0)
        return holds

    def _setting(self, link: Part, rules: list[Part], depth_m: float, setting: float) -> float | None:
        for rule in sorted(rules, key=lambda rule: -rule.priority):
            for action in rule.actions_if if self._holds(rule, depth_m, setting) else rule.actions_else:
                if action.label == link.name:
                    return _number(action.value)
        start_m, stop_m = self._own_depths_m(link)
        return float(depth_m >= stop_m if setting else 0 < start_m < depth_m)

    def _own_depths_m(self, link: Part) -> tuple[float, float]:
        return getattr(link, "depth_on", 0) * self.model.m, getattr(link, "depth_off", 0) * self.model.m

    def _from_rules(self, link: Part, rules: list[Part], target: str | None) -> Switch | None:
        conditions = [condition for rule in rules for condition in rule.conditions]
        levels = [c for c in conditions if c.object_kind == "NODE" and c.attribute in ("DEPTH", "HEAD")]
        own = [c for c in conditions if c.label == link.name and c.attribute in ("STATUS", "SETTING")]
        own_m = [depth_m for depth_m in self._own_depths_m(link) if depth_m > 0]
        tanks = {condition.label for condition in levels} | ({link.from_node} if own_m else set())
        plain = len(levels) + len(own) == len(conditions) <= MAX_CONDITIONS
        if (
            not plain
            or None in (_number(c.value) for c in conditions)
            or tanks not in ({link.from_node}, {target})
        ):
            return None
        edges_m = sorted({max(depth_m, 0) for depth_m in (*map(self._depth_m, levels), *own_m)} | {0.0})
        trials_m = [(low + high) / 2 for low, high in pairwise([*edges_m, edges_m[-1] + 1])]
        empties = tanks == {link.from_node}
        found_m = []
        for setting in (0.0, 1.0):
            answers = [self._setting(link, rules, depth_m, setting) for depth_m in trials_m]
            below, above = (0.0, 1.0) if empties else (1.0, 0.0)
            count = answers.count(below)
            if count == len(answers) or answers != [below] * count + [above] * (len(answers) - count):
                return None
            found_m.append(edges_m[count])
        start_m, stop_m = found_m
        return (
            Switch(tanks.pop(), start_m, stop_m)
            if (start_m >= stop_m if empties else start_m <= stop_m)
            else None
        )

    def switch(self, link: Part, target: str | None) -> Switch | None:
        """The level switches that do what a link's rules do. Those rules are then accounted for."""
        rules = list(self.acting.get(link.name, {}).values())
        if found := self._from_rules(link, rules, target) if rules else None:
            del self.acting[link.name]
        return found

    def own_switch(self, pump: Part, height_m: float) -> Switch:
        """What a pump does without rules."""
        model, (start_m, stop_m) = self.model, self._own_depths_m(pump)
        if start_m == 0 and pump.status == "OFF" and pump.name not in self.acting:
            model.assume(
                "it is off and nothing starts it, so its start level is the top of its tank.", pump.name
            )
            return Switch(pump.from_node, height_m, stop_m)
        if start_m == 0:
            model.assume(
                "it has no start depth, so it runs whenever there is water above its stop level.", pump.name
            )
        return Switch(pump.from_node, max(start_m, stop_m), stop_m)
