"""Checks expressions: literals, variables, and the operators and calls that join them."""

import math
from dataclasses import replace
from typing import NamedTuple

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler import operators
from plc_programs.compiler.arithmetic import Raw, Value, calculate, cast, compare, number
from plc_programs.compiler.calls import Argument, call, call_function
from plc_programs.compiler.datatypes import Field, Kind, Type
from plc_programs.compiler.emitter import Emitter, Place, Term
from plc_programs.compiler.library import field_key
from plc_programs.compiler.literals import read_literal
from plc_programs.compiler.memory import BAD_INDEX_OFFSET
from plc_programs.compiler.syntax import Node, SourceError, rule

_VARIABLES = ("NAME", "LOCATION", "THIS", "part", "element")
_CHARACTERS = Type("STRING", Kind.ARRAY, b"", element=dt.BYTE, dimensions=(range(dt.STRING_LENGTH + 1),))


class _Method(NamedTuple):
    owner: Place
    name: Node
    method: Type


def term(code: Emitter, node: Node) -> Term:
    if getter := _accessor(code, node):
        return call_function(code, getter.name, getter.method, [], getter.owner)
    match rule(node):
        case "NUMBER" | "LITERAL":
            return _literal(code, node)
        case "NAME" if _variable(code, node) is None:
            return Term(node, dt.TIME, lambda _: code.now) if node == "__NOW" else _enumerated(code, node)
        case "chain":
            # Codesys works out both sides of AND and OR, which shows only where one is a call.
            lazy = not (code.declarations.codesys and any(node.find_data("call")))
            terms = [term(code, each) for each in node.children[::2]]
            return operators.chain(code, node.children[1::2], terms, lazy)
        case "unary":
            return operators.unary(code, node.children[0], term(code, node.children[1]))
        case "call":
            return invocation(code, node)
    return code.reading(place(code, node))


def _method(code: Emitter, node: Node, prefix: str = "") -> _Method | None:
    """The method that `owner.name` means, or a bare name inside its owner."""
    if rule(node) == "part":
        owner, name = place(code, node.children[0]), node.children[1]
    elif rule(node) == "NAME" and code.owner:
        owner, name = _this(code, node), node
    else:
        return None
    name = name.update(value=prefix + name) if prefix else name
    method = code.declarations.method(owner.type, name)
    return _Method(owner, name, method) if method else None


def _accessor(code: Emitter, node: Node, prefix: str = "") -> _Method | None:
    """The method behind a property."""
    if not code.declarations.has_methods or (rule(node) == "NAME" and node.upper() in code.scope):
        return None
    return _method(code, node, prefix)


def assign(code: Emitter, target: Node, value: Term) -> None:
    if setter := _accessor(code, target, "__SET_"):
        given = [Argument(None, value, None, False, False)]
        call_function(code, setter.name, setter.method, given, setter.owner).value()
    else:
        code.assign(place(code, target), value)


def invocation(code: Emitter, node: Node) -> Term:
    callee, given = node.children
    if found := _method(code, callee):
        return call_function(code, found.name, found.method, arguments(code, given), found.owner)
    # A variable may share its name with a function, as a function's result does.
    variable = _variable(code, callee) if rule(callee) in ("NAME", "NOT") else None
    is_function = rule(callee) in ("NAME", "NOT") and not (
        variable and variable.type.kind in Kind.FUNCTION_BLOCK | Kind.PROGRAM
    )
    return call(code, callee if is_function else place(code, callee), arguments(code, given))


def arguments(code: Emitter, node: Node) -> list[Argument]:
    checked = []
    for each in node.children:
        if rule(each) == "open_pin":
            continue
        negated, name, value = None, None, each
        if rule(each) == "input":
            name, value = each.children
        elif rule(each) == "output":
            negated, name, value = each.children
        is_variable = rule(value) in _VARIABLES and (rule(value) != "NAME" or _variable(code, value))
        target = place(code, value) if is_variable and not _accessor(code, value) else None
        reading = code.reading(target) if target else term(code, value)
        checked.append(Argument(name, reading, target, rule(each) == "output", negated is not None))
    return checked


def _this(code: Emitter, where: Node) -> Place:
    if code.owner is None:
        raise SourceError(where, "THIS is outside any function block.")
    return Place(where, code.owner, lambda: code.record)


def place(code: Emitter, node: Node) -> Place:
    if rule(node) == "THIS":
        return _this(code, node)
    if rule(node) == "part":
        return _part(code, place(code, node.children[0]), node.children[1])
    if rule(node) == "element":
        return _element(code, place(code, node.children[0]), node.children[2:])
    variable = _variable(code, node)
    if variable is None:
        raise SourceError(node, f"{node} is not declared.")
    return code.place(variable, lambda: code.record, node)


def _variable(code: Emitter, name: Node) -> Field | None:
    if rule(name) == "LOCATION":
        return code.declarations.at_location(name)
    shared = code.declarations
    return code.scope.get(name.upper()) or shared.global_named(name) or shared.program_named(name)


def _part(code: Emitter, owner: Place, name: Node) -> Place:
    if rule(name) == "BIT":
        bit = int(name[:9])
        if owner.value_type.kind not in Kind.WHOLE or bit >= 8 * owner.type.size:
            raise SourceError(name, f"{owner.value_type.name} has no bit {name}.")
        return replace(owner, bit=bit)
    variable = owner.type.fields.get(field_key(owner.type, name))
    if variable is None:
        raise SourceError(name, f"{owner.value_type.name} has no field {name}.")
    inner = code.place(variable, owner.address, owner.node, owner.constant)
    return replace(inner, path=owner.path + inner.path)


def _element(code: Emitter, owner: Place, nodes: list[Node]) -> Place:
    builder = code.builder
    array = _CHARACTERS if owner.type == dt.STRING and code.in_library else owner.type
    element = array.element
    if element is None or len(nodes) != len(array.dimensions):
        needed = f"takes {len(array.dimensions)} indices, not {len(nodes)}" if element else "is not an array"
        raise SourceError(owner.node, f"{owner.value_type.name} {needed}.")
    indices = [term(code, node) for node in nodes]
    for index, span in zip(indices, array.dimensions, strict=True):
        dt.require_kind(index.type, Kind.WHOLE, index.node, "an index")
        if index.literal is not None and index.literal not in span:
            raise SourceError(index.node, f"index {index.literal!r} is outside {span[0]}..{span[-1]}.")

    def address() -> Raw:
        result = owner.address()
        for axis, (index, span) in enumerate(zip(indices, array.dimensions, strict=True)):
            stride = element.size * math.prod(map(len, array.dimensions[axis + 1 :]))
            if isinstance(index.literal, int):
                result = code.shifted(result, span.index(index.literal) * stride)
                continue
            value = cast(builder, index.value(dt.DINT), dt.LINT)
            position = calculate(builder, "-", value, number(span.start, dt.ULINT))
            with builder.if_then(
                compare(builder, ">=", position, number(len(span), dt.ULINT)).raw, likely=False
            ):
                code.store(code.fixed_place(BAD_INDEX_OFFSET, dt.LINT, index.node), value)
                code.fault(index.node, f"index {{index}} is outside {span[0]}..{span[-1]}.")
            result = code.shifted(result, calculate(builder, "*", position, number(stride, dt.ULINT)).raw)
        return result

    return Place(owner.node, element, address, owner.constant, path=owner.path)


def _literal(code: Emitter, token: Node) -> Term:
    literal = read_literal(token)
    if literal is None:
        return _enumerated(code, token)
    spelt, value = literal

    def write(wanted: Type) -> Value:
        if spelt != dt.ANY_INT:
            # Beside a REAL, a literal has 64 bits in OpenPLC and 32 in Codesys.
            held = (wanted if code.declarations.codesys else dt.LREAL) if spelt.open else spelt
            return code.constant(held, held.encode(value), token)
        # As in C, the first type that holds it, whatever it is used with.
        widths = [dt.DINT, dt.UDINT, dt.LINT, dt.ULINT] if "#" in token else [dt.DINT, dt.LINT, dt.ULINT]
        return number(value, next(width for width in widths if value in width.values))

    return Term(token, spelt, write, value)


def _enumerated(code: Emitter, token: Node) -> Term:
    owners = code.declarations.enumerations_with(token)

    def write(wanted: Type) -> Value:
        owner, value = code.declarations.enumerated(token, wanted)
        return number(value, owner)

    return Term(token, owners[0] if len(owners) == 1 else dt.ANY_ENUM, write)
