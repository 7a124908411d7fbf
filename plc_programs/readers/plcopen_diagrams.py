"""Ladder, FBD and CFC bodies in PLCopen XML, run in the order of the editor that drew them.

OpenPLC goes by execution number, then from the top down, and reads the contacts anew for each coil.
Codesys goes by the order in the file, and works out each branch once.
"""

from collections import Counter
from functools import cmp_to_key

from plc_programs.readers.documents import Element, is_set
from plc_programs.readers.networks import BLANK, NO_SHORT_CIRCUIT, Body, Modifiers, Networks
from plc_programs.readers.project import Project

_ACTIVE = ("coil", "outVariable", "inOutVariable", "block", "jump", "label", "return")
_SAME_ROW = 10
# Codesys numbers the elements of its nth FBD network from n times this.
_NETWORK_IDS = 10**10


def diagram_body(diagram: Element, project: Project, unit: str, prefix: str) -> Body:
    return Diagram(diagram, Networks(project, prefix), unit).body()


def _modifiers(element: Element, side: str = "") -> Modifiers:
    return Modifiers(
        is_set(element, f"negated{side}"), element.get(f"edge{side}"), element.get(f"storage{side}")
    )


def _connections(element: Element) -> list[Element]:
    return element.findall("connectionPointIn/connection")


def _operand(element: Element) -> str:
    return " ".join((element.findtext("variable") or element.findtext("expression") or "").split())


def _pin(variable: Element) -> str:
    return variable.get("formalParameter", "").strip()


class Diagram:
    def __init__(self, diagram: Element, networks: Networks, unit: str) -> None:
        self._diagram, self._networks, self._unit = diagram, networks, unit
        self._elements = {element.get("localId"): element for element in diagram}
        self._connectors = {each.get("name", "").upper(): each for each in diagram.iterfind("connector")}
        self._users = Counter(
            each.get("refLocalId") for each in diagram.iterfind("*//connectionPointIn/connection")
        )
        self._network: dict[Element, int] = {}
        titles = 0
        for element in diagram:
            titles += element.findtext(".//ElementType") == "networktitle"
            self._network[element] = titles
        self._outputs: dict[Element, dict[str, str]] = {}
        self._called: set[Element] = set()
        self._open_calls: set[Element] = set()
        self._under_way: set[Element] = set()
        # For the statement being put together: the values of branches, and the statements that set them.
        self._branches: dict[Element, str] = {}
        self._deferred: list[tuple[str, str]] = []
        self._numbered = False

    def body(self) -> Body:
        for branch in self._diagram.iterfind('vendorElement//ParallelBranch[@mode="sce"]'):
            self._refuse_blocks_in(branch)
        for element in self._in_order():
            self._run(element)
        return self._networks.body()

    def _refuse_blocks_in(self, branch: Element) -> None:
        """Codesys skips them while another line of the branch conducts."""
        seen = set(map(self.source, branch.iterfind("BranchInput//connection")))
        waiting = branch.findall("BranchTrees//connection")
        while waiting:
            if (element := self.source(waiting.pop())) not in seen:
                seen.add(element)
                waiting += element.findall(".//connection")
                if element.get("instanceName"):
                    self.at(element)
                    raise self._networks.error(NO_SHORT_CIRCUIT)

    def at(self, element: Element) -> None:
        network = self._network[element] or int(self.number(element, "localId")) // _NETWORK_IDS
        name = (
            element.get("instanceName") or element.get("typeName") or element.get("name") or _operand(element)
        )
        where = f"network {network}, " if network and self._networks.codesys else ""
        what = f"{element.tag} {name[:60]}".strip()
        self._networks.place = (
            f"{self._networks.project.name}:{element.sourceline}: in {self._unit}, {where}{what}"
        )

    def number(self, element: Element, attribute: str) -> float:
        text = "0" if element is None else element.get(attribute) or "0"
        if not text.removeprefix("-").replace(".", "", 1).isdecimal() or len(text) > 30:
            self._networks.place = f"{self._networks.project.name}:{element.sourceline}: in {self._unit}"
            raise self._networks.error(f"{attribute} must be a number, not {text[:30]!r}.")
        return float(text)

    def _order(self, element: Element) -> float:
        return 0 if element.tag == "coil" else self.number(element, "executionOrderId")

    def _in_order(self) -> list[Element]:
        active = [element for element in self._diagram if element.tag in _ACTIVE]
        if self._networks.codesys:
            return sorted(active, key=self._order)
        spots = {each: [self.number(each.find("position"), axis) for axis in "xy"] for each in active}

        def compare(first: Element, second: Element) -> int:
            across, down = (int(a) - int(b) for a, b in zip(spots[first], spots[second], strict=True))
            return across if abs(down) < _SAME_ROW else down

        rest = sorted(
            (each for each in active if not self._order(each)), key=lambda each: each.tag == "block"
        )
        return sorted(filter(self._order, active), key=self._order) + sorted(rest, key=cmp_to_key(compare))

    def _run(self, element: Element) -> None:
        networks = self._networks
        self.at(element)
        if element.tag == "block":
            self._call(element)
        elif element.tag == "label":
            networks.label(element.get("label", ""))
        elif value := self.inputs(element, [element])[0]:
            if element.tag == "jump":
                networks.jump(element.get("label", ""), value)
            elif element.tag == "return":
                networks.leave(value)
            else:
                modifiers = _modifiers(element, "In" if element.tag == "inOutVariable" else "")
                networks.assign(_operand(element), value, modifiers, self._enabled(element))

    def _enabled(self, element: Element) -> str | None:
        """A variable on a block's output keeps its value while the block is not enabled."""
        first, *others = _connections(element)
        block = self.source(first)
        if element.tag == "coil" or others or block.tag != "block":
            return None
        if self._networks.codesys and self._output_pin(block, first) == "ENO":
            return None
        pins = block.iterfind("inputVariables/variable")
        has_enable = any(_pin(each) == "EN" and _connections(each) for each in pins)
        return self._outputs[block]["ENO"] if has_enable else None

    def inputs(self, element: Element, pins: list[Element]) -> list[str | None]:
        """The values at an element's pins, for its statement. The blocks that they come from run first."""
        outer = self._branches, self._deferred, self._numbered
        self._branches = self._branches if self._networks.codesys else {}
        self._deferred, self._numbered = [], self._order(element) > 0 or self._diagram.tag == "CFC"
        values = [self._joined(pin) for pin in pins]
        for place, statement in self._deferred:
            self._networks.place = place
            self._networks.add(statement)
        self._branches, self._deferred, self._numbered = outer
        self.at(element)
        return values

    def source(self, connection: Element) -> Element:
        source = self._elements.get(connection.get("refLocalId"))
        if source is None:
            raise self._networks.error(
                f"a line leads to element {connection.get('refLocalId')}, which is missing."
            )
        return source

    def _joined(self, pin: Element) -> str | None:
        values = list(filter(None, map(self._value, _connections(pin))))
        return f"({' OR '.join(values)})" if len(values) > 1 else next(iter(values), None)

    def _value(self, connection: Element) -> str | None:
        source = self.source(connection)
        if source.tag == "block":
            return self._output(source, connection)
        if source in self._branches:
            return self._branches[source]
        self.at(source)
        if source.tag in ("inVariable", "inOutVariable"):
            text = _operand(source)
            if text in BLANK:
                return None
            modifiers = _modifiers(source, "Out" if source.tag == "inOutVariable" else "")
            return self._networks.modified(f"({text})", modifiers)
        if source in self._under_way:
            raise self._networks.error("its output leads back to its input. Put a variable in between.")
        self._under_way.add(source)
        value = self._passed(source)
        self._under_way.remove(source)
        users = self._users[source.get("localId")] + (source.tag == "coil")
        if value and value != "TRUE" and (users > 1 or source.tag == "continuation"):
            self._branches[source] = name = self._networks.declare()
            if self._networks.codesys:
                self._networks.add(f"{name} := {value};")
            else:
                self._deferred.append((self._networks.place, f"{name} := {value};"))
            return name
        return value

    def _passed(self, source: Element) -> str | None:
        """The value that leaves a rail, contact, coil or connector."""
        if source.tag == "leftPowerRail":
            return "TRUE"
        if source.tag in ("coil", "connector"):
            return self._joined(source)
        if source.tag == "continuation":
            if (connector := self._connectors.get(source.get("name", "").upper())) is None:
                raise self._networks.error(f"there is no connector called {source.get('name')}.")
            return self._joined(connector)
        if source.tag != "contact":
            raise self._networks.error("this kind of element is not supported.")
        if _operand(source) in BLANK:
            raise self._networks.error("this contact has no variable.")
        closed = self._networks.modified(f"({_operand(source)})", _modifiers(source))
        power = self._joined(source)
        self.at(source)
        if power is None:
            raise self._networks.error("nothing is connected to the left of this contact.")
        if self._networks.codesys:
            return f"{power} AND {closed}"
        # A statement of its own makes a mistake in the variable point at this contact.
        name = self._networks.declare("BOOL")
        self._deferred.append((self._networks.place, f"{name} := {power} AND {closed};"))
        return name

    def _output_pins(self, block: Element) -> dict[str, Element]:
        inputs = {_pin(each).upper() for each in block.iterfind("inputVariables/variable")} - {""}
        pins = block.iterfind("outputVariables/variable")
        return {_pin(each).upper(): each for each in pins if _pin(each).upper() not in inputs}

    def _output_pin(self, block: Element, connection: Element) -> str:
        pins, named = self._output_pins(block), _pin(connection).upper()
        if named or not pins:
            return named
        # Old files tell the pin only by where the line ends.
        ends, corner = connection.findall("position")[-1:], block.find("position")
        for name, pin in pins.items():
            down = self.number(corner, "y") + self.number(pin.find("connectionPointOut/relPosition"), "y")
            if ends and self.number(ends[0], "y") == down:
                return name
        return next(iter(pins))

    def _output(self, block: Element, connection: Element) -> str | None:
        name, pins = self._output_pin(block, connection), self._output_pins(block)
        if not self._numbered:
            self._call(block)
        elif block not in self._called and not block.get("instanceName"):
            self._declare_result(block)
        outputs = self._outputs_of(block)
        if name in outputs:
            if block in self._open_calls and name != "ENO" and outputs[name].startswith("__"):
                self.at(block)
                self._networks.feed_back(block.get("typeName", ""), outputs[name])
            return self._networks.modified(
                outputs[name], _modifiers(pins[name]) if name in pins else Modifiers()
            )
        for pin in self._input_pins(block):
            if _pin(pin).upper() == name:  # VAR_IN_OUT
                return self._joined(pin)
        self.at(block)
        raise self._networks.error(f"a line leaves the output {name}, which the block does not have.")

    def _declare_result(self, block: Element) -> None:
        """A function that is numbered after its user gives last scan's result. A call that never runs types it."""
        called, branches = set(self._called), dict(self._branches)
        self._networks.add("IF FALSE THEN")
        self._call(block)
        self._networks.add("END_IF;")
        self._called, self._branches = called, branches

    def _input_pins(self, block: Element) -> list[Element]:
        return [*block.iterfind("inputVariables/variable"), *block.iterfind("inOutVariables/variable")]

    def _outputs_of(self, block: Element) -> dict[str, str]:
        if block not in self._outputs:
            pins = list(self._output_pins(block))
            self._outputs[block] = self._networks.outputs(
                block.get("typeName", ""), block.get("instanceName"), pins
            )
        return self._outputs[block]

    def _call(self, block: Element) -> None:
        if block in self._called:
            return
        self._called.add(block)
        networks, pins, outputs = self._networks, self._input_pins(block), self._outputs_of(block)
        # A line may lead from a block back to itself through contacts.
        outer, self._under_way = self._under_way, set()
        self._open_calls.add(block)
        inputs = [
            (_pin(pin), networks.modified(value, _modifiers(pin)))
            for pin, value in zip(pins, self.inputs(block, pins), strict=True)
            if value
        ]
        self._open_calls.remove(block)
        self._under_way = outer
        box, instance = block.get("typeName", ""), block.get("instanceName")
        if (text := block.findtext(".//STCode")) is not None:
            outputs["ENO"] = networks.execute(text, dict(inputs).get("EN", "TRUE"))
        else:
            networks.call(box, instance, inputs, outputs)
        for name, pin in self._output_pins(block).items():
            if (target := (pin.findtext("connectionPointOut/expression") or "").strip()) not in BLANK:
                networks.assign(
                    target, outputs[name], _modifiers(pin), None if name == "ENO" else outputs["ENO"]
                )
