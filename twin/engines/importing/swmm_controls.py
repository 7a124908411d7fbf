"""What a SWMM model's rules and start depths say about each link."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from twin.engines.importing.sewers import Sewers
from twin.engines.importing.switching import Control, Trigger
from twin.engines.models import Model
from twin.engines.sections import lines
from twin.engines.swmm.text import switch_depths

_STATES = {"ON": "1", "OPEN": "1", "OFF": "0", "CLOSED": "0"}
Clause = list[str]  # in capitals, without its first word


def actions(model: Model) -> Iterator[tuple[int, Clause, list[Clause], bool]]:
    """Each action's link and clause, its rule's conditions, and whether it is taken when they hold."""
    part, conditions = "", list[Clause]()
    for line in lines(model.text, "CONTROL"):
        first, *clause = (word.strip('"').upper() for word in line)
        part = part if first in ("AND", "OR") else first
        if part == "RULE":
            conditions = []
        elif part == "IF":
            conditions.append(clause)
        elif part in ("THEN", "ELSE") and (link := model.link(clause[1])) is not None:
            yield link, clause, conditions, part == "THEN"


def _trigger(model: Model, sewers: Sewers, condition: Clause, setting: float, holds: bool) -> Trigger | None:
    node = model.node(condition[1]) if condition[0] == "NODE" else None
    if node not in sewers.pool or node is None or condition[2] not in ("DEPTH", "HEAD"):
        return None
    tank = sewers.nodes[sewers.pool[node]]
    datum_m = (sewers.nodes[node].floor_m if condition[2] == "DEPTH" else 0.0) - tank.floor_m
    level_m = float(condition[4]) * sewers.survey.model_m + datum_m
    return Trigger(tank.name, level_m, condition[3].startswith(">") == holds, setting)


def controls(model: Model, sewers: Sewers) -> dict[int, Control]:
    found: dict[int, Control] = defaultdict(Control)
    for at, action, conditions, holds in actions(model):
        control = found[at]
        for condition in conditions:
            trigger = None
            with suppress(ValueError, IndexError):  # a modulated setting, or a comparison of two variables
                trigger = _trigger(model, sewers, condition, float(_STATES.get(action[4], action[4])), holds)
            if condition[0] == "SIMULATION":
                control.timed = True
            elif trigger is None:
                control.other |= condition[1] != action[1] or condition[2] not in ("STATUS", "SETTING")
            elif trigger.above and trigger.level_m <= 0:  # a way to say always
                continue
            else:
                control.triggers.append(trigger)
    depths = switch_depths(model.text)
    for at in sewers.drives:
        link = sewers.links[at]
        tank = sewers.nodes[sewers.pool[link.source]]
        datum_m = sewers.nodes[link.source].floor_m - tank.floor_m
        for depth, on in zip(depths.get(link.name.upper(), ()), (True, False), strict=False):
            if depth > 0:
                found[at].triggers.append(
                    Trigger(tank.name, depth * sewers.survey.model_m + datum_m, on, float(on))
                )
    return {at: found[at] for at in sewers.drives}
