"""Sequential Function Charts in PLCopen XML, run as OpenPLC runs them.

A scan tests the transitions of the active steps, moves on from those that hold, and then runs the actions.
"""

from collections import defaultdict
from collections.abc import Callable

from plc_programs.readers.documents import Element, is_set
from plc_programs.readers.networks import Body, Networks
from plc_programs.readers.plcopen_diagrams import Diagram
from plc_programs.readers.project import Project
from plc_programs.readers.source import Line

_BRANCHES = (
    "selectionDivergence",
    "selectionConvergence",
    "simultaneousDivergence",
    "simultaneousConvergence",
)
# What each qualifier does. `on` is the variable that it drives, or else the action's state.
_QUALIFIERS = {
    "N": "IF {step}.X THEN {on} := TRUE; ELSIF {step}.was THEN {on} := FALSE; END_IF;",
    "S": "IF {step}.X THEN {action}.to_set := TRUE; END_IF;",
    "R": "IF {step}.X THEN {action}.to_reset := TRUE; END_IF;",
    "L": "IF {step}.X OR {step}.was THEN {on} := {step}.X AND {step}.T < {time}; END_IF;",
    "D": "IF {step}.X AND {step}.T >= {time} THEN {on} := TRUE; ELSIF {left} THEN {on} := FALSE; END_IF;",
    "P": "{on} := {entered};",
    "P1": "{on} := {entered};",
    "P0": "{on} := {left};",
    "SL": "IF {entered} THEN {action}.to_set := TRUE; {action}.reset_in := {time}; END_IF;",
    "SD": "IF {entered} THEN {action}.set_in := {time}; END_IF;",
    "DS": "IF {entered} THEN {action}.set_in := {time}; ELSIF {left} THEN {action}.set_in := T#0s; END_IF;",
}

BodyReader = Callable[[Element, str], Body]


def chart_body(chart: Element, project: Project, unit: str, read_body: BodyReader) -> Body:
    """`read_body` translates the body of one of the unit's named transitions."""
    return _Chart(chart, project, unit, read_body).body()


def _text(element: Element) -> str:
    return "".join(element.itertext()).strip()


class _Chart:
    def __init__(self, chart: Element, project: Project, unit: str, read_body: BodyReader) -> None:
        self._pou, self._unit, self._read_body = chart.getparent().getparent(), unit, read_body
        self._networks = Networks(project, f"{unit.replace('.', '_')}_chart")
        self._diagram = Diagram(chart, self._networks, unit)
        self._steps = {each.get("name", "").upper(): each for each in chart.iterfind("step")}
        self._named = {
            each.get("name", "").upper(): each for each in self._pou.iterfind("transitions/transition")
        }
        self._actions = {each.get("name", "").upper() for each in self._pou.iterfind("actions/action")}
        self._boxes: list[Line] = []  # of the conditions. They run among the actions.
        self._results: set[Element] = set()
        self._before: dict[Element, list[Element]] = defaultdict(list)
        self._after: dict[Element, list[Element]] = defaultdict(list)
        for element in chart:
            self._diagram.at(element)
            if element.tag == "macroStep":
                raise self._networks.error("macro steps are not supported.")
            for source in map(self._diagram.source, element.iterfind("connectionPointIn/connection")):
                self._before[element].append(source)
                self._after[source].append(element)

    def _next(self, element: Element, links: dict[Element, list[Element]], tag: str) -> list[Element]:
        """The steps or transitions that lie next to an element, beyond any branches and jumps."""
        found, seen, waiting = [], {element}, links[element][::-1]
        while waiting:
            each = waiting.pop()
            if each.tag == "jumpStep":
                self._diagram.at(each)
                if (target := each.get("targetName", "")).upper() not in self._steps:
                    raise self._networks.error(f"there is no step {target}.")
                each = self._steps[target.upper()]
            if each not in seen:
                seen.add(each)
                found += [each] * (each.tag == tag)
                waiting += links[each][::-1] if each.tag in _BRANCHES else []
        return found

    def _in_order(self) -> tuple[list[Element], list[Element]]:
        """The steps and the transitions, as they are met on the way from the first step."""
        met: dict[Element, None] = {}
        waiting = [step for step in reversed(self._steps.values()) if is_set(step, "initialStep")]
        if not waiting:
            raise self._networks.error("the chart has no initial step.")
        while waiting:
            if (each := waiting.pop()) not in met:
                met[each] = None
                waiting += self._next(each, self._after, "transition" if each.tag == "step" else "step")[::-1]
        return [each for each in met if each.tag == "step"], [each for each in met if each.tag != "step"]

    def body(self) -> Body:
        networks, (steps, transitions) = self._networks, self._in_order()
        for step in self._steps.values():
            self._diagram.at(step)
            networks.declare(f"__STEP := (X := {is_set(step, 'initialStep')})", name=step.get("name"))
            networks.add(f"{step.get('name')}();")
        self._move(transitions)
        self._act(steps)
        return networks.body()

    def _move(self, transitions: list[Element]) -> None:
        networks, leaving, entering = self._networks, [], []
        for transition in sorted(transitions, key=lambda each: self._diagram.number(each, "priority")):
            sources = [each.get("name") for each in self._next(transition, self._before, "step")]
            targets = [each.get("name") for each in self._next(transition, self._after, "step")]
            with networks.postponing_calls(self._boxes):
                condition = self._condition(transition)
            fires = networks.wire(" AND ".join([*(f"{step}.X" for step in sources), f"({condition}\n)"]))
            leave = f"IF {fires} THEN {' '.join(f'{step}.X := FALSE;' for step in sources)} END_IF;"
            # One with a priority shuts out those after it. Otherwise all that hold are taken.
            if self._diagram.number(transition, "priority"):
                networks.add(leave)
            else:
                leaving.append(leave)
            entering += [f"IF {fires} THEN {step}.X := TRUE; {step}.T := T#0s; END_IF;" for step in targets]
        for statement in (*leaving, *entering):
            networks.add(statement)

    def _condition(self, transition: Element) -> str:
        self._diagram.at(transition)
        given = transition.find("condition")
        if given is None or not len(given):
            raise self._networks.error("this transition has no condition.")
        if given.find("reference") is not None:
            value = self._referred(given.find("reference").get("name", ""))
        else:
            value = self._diagram.inputs(transition, [given])[0] or _text(given)
        value = value.strip().removeprefix(":=").removesuffix(";")
        return f"NOT ({value}\n)" if is_set(given, "negated") else value

    def _referred(self, name: str) -> str:
        if (named := self._named.get(name.upper())) is None:
            return name
        if (text := named.find("body/ST")) is not None:
            return _text(text)
        if named not in self._results:
            self._results.add(named)
            self._networks.declare("BOOL", name=name)
            self._networks.include(self._read_body(named, f"{self._unit}.{name}"))
        return name

    def _act(self, steps: list[Element]) -> None:
        networks = self._networks
        controls: dict[str | Element, str] = {}
        outputs: list[Line] = []
        bodies: list[Line] = []
        for step in steps:
            blocks = [each for each in self._after[step] if each.tag == "actionBlock"]
            for action in (each for block in blocks for each in block.iterfind("action")):
                self._diagram.at(step)
                name = "".join(each.get("name", "") for each in action.iterfind("reference"))
                key, is_body = name.upper() or action, not name or name.upper() in self._actions
                if key not in controls:
                    control = controls[key] = networks.declare("__ACTION")
                    networks.add(f"{control}();")
                    run = _run(control, name, action if is_body else None)
                    (bodies if is_body else outputs).extend(
                        Line(text, networks.place) for text in run.splitlines()
                    )
                self._associate(step.get("name"), action, controls[key], None if is_body else name)
            bodies += self._boxes if step is steps[0] else []
        networks.include(Body([*outputs, *bodies]))

    def _associate(self, step: str, action: Element, control: str, variable: str | None) -> None:
        if (qualifier := action.get("qualifier") or "N") not in _QUALIFIERS:
            raise self._networks.error(f"the qualifier {qualifier} is not supported.")
        self._networks.add(
            _QUALIFIERS[qualifier].format(
                step=step,
                action=control,
                on=variable or f"{control}.state",
                time=f"({action.get('duration')})",
                entered=f"{step}.X > {step}.was",
                left=f"{step}.X < {step}.was",
            )
        )


def _run(control: str, name: str, body: Element | None) -> str:
    """What an action does once every step has had its say. Without a body, `name` is a variable."""
    settle = (
        f"IF {control}.to_set THEN {control}.stored := TRUE; {control}.set_in := T#0s; END_IF; "
        f"IF {control}.to_reset THEN {control}.stored := FALSE; {control}.reset_in := T#0s; END_IF; "
    )
    if body is None:
        return f"{settle}IF {control}.to_reset OR {control}.to_set THEN {name} := NOT {control}.to_reset; END_IF;"
    work = f"{name}();" if name else "".join(map(_text, body.iterfind("inline")))
    return f"{settle}IF {control}.state OR {control}.stored THEN\n{work}\nEND_IF;"
