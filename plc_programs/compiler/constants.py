"""Values that are known before the program runs: bounds, labels and initial values."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.datatypes import Field, Kind, Type
from plc_programs.compiler.literals import read_literal
from plc_programs.compiler.syntax import Node, SourceError, rule

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "MOD": math.fmod,
}


@dataclass(frozen=True)
class Constants:
    """Evaluates with the names of one scope."""

    variable: Callable[[Node], Field | None]
    enumerated: Callable[[Node, Type], tuple[Type, int]]

    def value(self, node: Node, wanted: Type) -> Any:
        given, value = self._evaluate(node, wanted)
        dt.require_fit(given, wanted, node, value)
        return value

    def span(self, node: Node, wanted: Type = dt.LINT) -> range:
        low, high = (self.value(end, wanted) for end in node.children)
        if low > high:
            raise SourceError(node, f"the range {low}..{high} is empty.")
        return range(low, high + 1)

    def _evaluate(self, node: Node, wanted: Type) -> tuple[Type, Any]:
        match rule(node):
            case "NUMBER" | "LITERAL":
                return read_literal(node) or self.enumerated(node, wanted)
            case "NAME":
                field = self.variable(node)
                if field is None or node.upper() in wanted.members:
                    return self.enumerated(node, wanted)
                if field.constant and field.type.kind in Kind.ELEMENTARY:
                    return field.type, field.type.decode(field.type.initial)
            case "unary" if node.children[0] in ("+", "-"):
                sign, operand = node.children
                given, value = self._evaluate(operand, wanted)
                dt.require_kind(given, Kind.NUMBER | Kind.TIME, sign, sign)
                return given, -value if sign == "-" else value
            case "chain" if node.children[1].upper() in _OPERATIONS:
                result = self._evaluate(node.children[0], wanted)
                for sign, operand in zip(node.children[1::2], node.children[2::2], strict=True):
                    result = self._combine(sign, result, operand, wanted)
                return result
        raise SourceError(node, "this must be a constant.")

    def _combine(self, sign: Node, left: tuple[Type, Any], operand: Node, wanted: Type) -> tuple[Type, Any]:
        right = self._evaluate(operand, wanted)
        result = dt.common_type(left[0], right[0], sign)
        dt.require_kind(result, Kind.NUMBER | Kind.TIME, sign, sign)
        if sign.upper() in ("/", "MOD") and right[1] == 0:
            raise SourceError(sign, "division by zero.")
        value = _OPERATIONS[sign.upper()](left[1], right[1])
        if not abs(value) < (math.inf if result.kind is Kind.REAL else 2**64):
            raise SourceError(sign, "this constant is out of range.")
        return result, value if result.kind is Kind.REAL else int(value)

    def initial(self, node: Node, declared: Type) -> bytes:
        """The bytes with which a variable starts."""
        if node is None:
            return declared.initial
        if rule(node) == "elements" and declared.element:
            given = self._elements(node, declared.element, declared.size)
            return given + declared.initial[len(given) :]
        if rule(node) == "fields" and declared.fields:
            record = bytearray(declared.initial)
            for name, value in (each.children for each in node.children):
                field = declared.fields.get(name.upper())
                if field is None or field.fixed:
                    raise SourceError(name, f"{declared.name} has no field {name}.")
                record[field.offset : field.offset + field.type.size] = self.initial(value, field.type)
            return bytes(record)
        if rule(node) in ("elements", "fields"):
            raise SourceError(node, f"this initial value does not suit {declared.name}.")
        return declared.encode(self.value(node, declared))

    def _elements(self, node: Node, element: Type, room: int) -> bytes:
        given = bytearray()
        for item in node.children[1:]:
            count = 1
            if rule(item) == "repetition":
                count, value = self.value(item.children[0], dt.UDINT), item.children[1]
                values = self.initial(value, element)
            elif rule(item) == "NUMBER_RUN":
                values = _number_run(item, element)
            elif rule(item) == "elements" and not element.element:
                values = self._elements(item, element, room)
            else:
                values = self.initial(item, element)
            if len(given) + count * len(values) > room:
                raise SourceError(
                    item, f"more initial values than the array's {room // element.size} elements."
                )
            given += values * count
        return bytes(given)


def _number_run(run: Node, element: Type) -> bytes:
    texts = run.split(",")[:-1]
    numbers: list[Any] = [float(text) if "." in text else int(text) for text in texts]
    for extreme in (min(numbers), max(numbers)):
        dt.require_fit(dt.ANY_REAL if "." in run else dt.ANY_INT, element, run, extreme)
    with np.errstate(over="ignore"):
        return np.array(numbers, element.dtype).tobytes()
