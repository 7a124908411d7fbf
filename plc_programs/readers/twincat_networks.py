"""TwinCAT's ladder and FBD bodies. Both are stored as one tree of boxes for each network."""

from plc_programs.readers.documents import Element
from plc_programs.readers.networks import BLANK, NO_SHORT_CIRCUIT, Body, Modifiers, Networks
from plc_programs.readers.project import Project

# The bits of an operand's flags. A reset is a negated set.
_NEGATED, _SET, _JUMP, _RETURN, _RISING, _FALLING = 1, 2, 4, 8, 16, 32


def network_body(stored: Element, project: Project, file: str, unit: str) -> Body:
    networks = Networks(project, unit.replace(".", "_"))
    for number, network in enumerate(stored.iterfind('.//l2[@n="NetworkList"]/o'), start=1):
        networks.place = f"{file}:{network.sourceline}: in {unit}, network {number}"
        if _text(network, "OutCommented") == "true":
            continue
        if _text(network, "ILActive") == "true" and _text(network, "FBDValid") != "true":
            raise networks.error("Instruction List (IL) is not supported. View it as FBD, and save it.")
        if label := _text(network, "Label"):
            networks.label(label)
        tree = _Tree(networks)
        for item in _items(network, "NetworkItems"):
            tree.value(item)
    return networks.body()


def _child(element: Element, name: str) -> Element | None:
    return element.find(f'o[@n="{name}"]')


def _items(element: Element | None, name: str) -> list[Element]:
    return [] if element is None else element.findall(f'l2[@n="{name}"]/*')


def _text(element: Element | None, name: str) -> str:
    stored = "" if element is None else element.findtext(f'v[@n="{name}"]') or ""
    return stored[1:-1].strip() if stored.startswith('"') else stored


def _bits(flags: Element | None) -> int:
    text = _text(flags, "Flags")
    return int(text[:9]) if text.isdecimal() else 0


def _modifiers(flags: Element | None) -> Modifiers:
    bits = _bits(flags)
    edge = "rising" if bits & _RISING else "falling" if bits & _FALLING else None
    if bits & _SET:
        return Modifiers(False, edge, "reset" if bits & _NEGATED else "set")
    return Modifiers(bool(bits & _NEGATED), edge)


def _pins(box: Element, side: str) -> list[str]:
    return [(name.text or "").strip() for name in _items(_child(box, side), "Names")]


class _Tree:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._branches: dict[str, str] = {}
        self._power = "TRUE"  # where a branch begins

    def value(self, item: Element | None) -> str | None:
        """Run an item, and give what leaves it. None for an open pin."""
        if item is None or item.tag != "o":
            return None
        kind = item.get("t") or item.getparent().get("cet", "")
        match kind.removeprefix("BoxTree"):
            case "Operand":
                operand = _child(item, "Operand")
                if operand is None or (text := _text(operand, "Operand")) in BLANK:
                    return None
                return self._networks.modified(f"({text})", _modifiers(_child(operand, "Flags")))
            case "Terminator":
                value = self.value(_child(item, "Input")) or self._power
            case "Demux":
                if fed := self.value(_child(item, "Input")):
                    self._branches[_text(item, "VarId")] = self._networks.wire(fed)
                value = self._branches.setdefault(_text(item, "VarId"), "TRUE")
            case "Parallel":
                value = self._parallel(item)
            case "Assign":
                value = self._networks.wire(self._flagged(item, self.value(_child(item, "RValue")) or "TRUE"))
                for target in _items(_child(item, "OutputItems"), "OutputItems"):
                    self._deliver(target, value)
                return value
            case "Box":
                if (result := self._box(item)) is None:
                    return None
                value = result
            case _:
                raise self._networks.error(f"the element {kind} is not supported.")
        return self._flagged(item, value)

    def _flagged(self, item: Element, value: str) -> str:
        return self._networks.modified(value, _modifiers(_child(item, "Flags")))

    def _parallel(self, item: Element) -> str:
        instances = item.iterfind('l2[@n="Trees"]//o[@n="Instance"]')
        if _text(item, "Mode") == "BoxShortCircuit" and any(_text(each, "Operand") for each in instances):
            raise self._networks.error(NO_SHORT_CIRCUIT)
        outer = self._power
        self._power = power = self._networks.wire(self.value(_child(item, "Input")) or outer)
        branches = [self.value(branch) or "TRUE" for branch in _items(item, "Trees")]
        self._power = outer
        return f"({power} AND ({' OR '.join(branches)}))"

    def _deliver(self, target: Element, value: str, enabled: str | None = None) -> None:
        name, flags = _text(target, "Operand"), _child(target, "Flags")
        if _bits(flags) & _RETURN:
            self._networks.leave(self._networks.modified(value, _modifiers(flags)))
        elif _bits(flags) & _JUMP:
            self._networks.jump(name, self._networks.modified(value, _modifiers(flags)))
        elif name not in BLANK:
            self._networks.assign(name, value, _modifiers(flags), enabled)

    def _box(self, box: Element) -> str | None:
        networks, name = self._networks, _text(box, "BoxType")
        instance = _text(_child(box, "Instance"), "Operand") or None
        pins, flags, inputs = _pins(box, "InputParam"), _items(box, "InputFlags"), []
        for i, item in enumerate(_items(box, "InputItems")):
            if value := self.value(item):
                value = networks.modified(value, _modifiers(flags[i] if i < len(flags) else None))
                inputs.append((pins[i] if i < len(pins) else "", value))
        if (snippet := _child(box, "STSnippet")) is not None:
            lines = [(line.text or "")[1:-1] for line in snippet.iterfind('.//v[@n="Text"]')]
            return networks.execute("\n".join(lines), dict(inputs).get("EN", "TRUE"))
        results = [pin.upper() for pin in _pins(box, "OutputParam")]
        # The AND and OR behind a ladder's contacts list no pins.
        results = results or [""] * (name.upper() in ("AND", "OR"))
        outputs = networks.outputs(name, instance, results)
        networks.call(name, instance, inputs, outputs)
        for pin, target in zip(results, _items(_child(box, "OutputItems"), "OutputItems"), strict=False):
            self._deliver(target, outputs[pin], None if pin == "ENO" else outputs["ENO"])
        return outputs[results[0]] if results else None
