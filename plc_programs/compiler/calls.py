"""Calls of functions, function blocks and programs, with EN and ENO."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import Value, choose, number
from plc_programs.compiler.datatypes import Kind, Type
from plc_programs.compiler.emitter import Emitter, Place, Term
from plc_programs.compiler.library import field_key
from plc_programs.compiler.standard_functions import StandardFunction, standard_function
from plc_programs.compiler.syntax import Node, SourceError

NOTHING = Type("a call without a result", Kind.FUNCTION, b"")
TRUE = number(1, dt.BOOL)

_PARAMETERS = ("VAR_INPUT", "VAR_IN_OUT", "VAR_OUTPUT")


@dataclass(frozen=True)
class Argument:
    name: Node | None
    term: Term
    # Set if the argument is a variable, which can then take a result.
    place: Place | None
    is_output: bool
    negated: bool


def call(code: Emitter, callee: Place | Node, given: list[Argument]) -> Term:
    """`callee` is a block's instance or a function's name."""
    if isinstance(callee, Place):
        dt.require_kind(callee.type, Kind.FUNCTION_BLOCK | Kind.PROGRAM, callee.node, "a call")
        return _block(code, callee, given)
    if callee.upper() == "TIME" and not given:
        return Term(callee, dt.TIME, lambda _: code.now)
    standard = standard_function(callee.upper())
    # A program's own MAX hides the standard one, but not from the library.
    if code.declarations.unit(callee) and not (standard and code.in_library):
        unit = code.declarations.type_named(callee)
        if unit.kind is not Kind.FUNCTION:
            raise SourceError(callee, f"{callee} is not a function. Declare an instance of it and call that.")
        return call_function(code, callee, unit, given)
    if standard:
        return _standard(code, callee, standard, given)
    raise SourceError(callee, f"{callee} is not a known function or an instance of a function block.")


def _bind(
    callee: str, sections: Mapping[str, str], order: Sequence[str], given: list[Argument]
) -> dict[str, Argument]:
    """Match arguments to parameters, and give them in the order of the declaration."""
    bound: dict[str, Argument] = {}
    unnamed = iter(order)
    for argument in given:
        where = argument.name or argument.term.node
        name = argument.name.upper() if argument.name else next(unnamed, None)
        if name is None:
            raise SourceError(where, f"too many arguments for {callee}.")
        if name not in sections:
            raise SourceError(where, f"{callee} has no parameter {argument.name}. It has {', '.join(order)}.")
        if name in bound:
            raise SourceError(where, f"{name} is given twice.")
        if argument.name and argument.is_output != (sections[name] == "VAR_OUTPUT"):
            raise SourceError(where, f"write {name} {':=' if argument.is_output else '=>'} here.")
        if sections[name] != "VAR_INPUT" and argument.place is None:
            raise SourceError(argument.term.node, f"{name} gives a result, so it needs a variable.")
        bound[name] = argument
    return {name: bound[name] for name in sections if name in bound}


def _bind_unit(code: Emitter, unit: Type, given: list[Argument]) -> dict[str, Argument]:
    sections = {name: each.section for name, each in unit.fields.items() if each.section in _PARAMETERS}
    given = [
        replace(each, name=each.name.update(value=field_key(unit, each.name)))
        if each.name and each.name.upper() not in sections and field_key(unit, each.name) in sections
        else each
        for each in given
    ]
    order = [name for name in sections if not unit.fields[name].implicit]
    # In Codesys an output always has its name.
    order.sort(key=lambda name: code.declarations.codesys and sections[name] == "VAR_OUTPUT")
    return _bind(unit.name, sections, order, given)


def _deliver(code: Emitter, argument: Argument, result: Term) -> None:
    assert argument.place is not None
    if argument.negated:
        flag = code.coerce(result, dt.BOOL)
        result = Term(result.node, dt.BOOL, lambda _: Value(code.builder.not_(flag.raw), dt.BOOL))
    code.assign(argument.place, result)


def _block(code: Emitter, instance: Place, given: list[Argument]) -> Term:
    unit = instance.type
    bound = _bind_unit(code, unit, given)

    def write(_: Type) -> Value:
        record = instance.address()
        places = {
            name: code.place(unit.fields[name], lambda: record, bound[name].term.node) for name in bound
        }
        for name, argument in bound.items():
            if unit.fields[name].section != "VAR_OUTPUT":
                code.store(places[name], code.coerce(argument.term, places[name].type))
                code.usage.written.update(places[name].path)
        code.run(unit, record, instance.node)
        # As in OpenPLC, VAR_IN_OUT is copied in and out again.
        for name, argument in bound.items():
            if unit.fields[name].section != "VAR_INPUT":
                _deliver(code, argument, code.reading(places[name]))
        return Value(None, NOTHING)

    return Term(instance.node, NOTHING, write)


def call_function(
    code: Emitter, name: Node, unit: Type, given: list[Argument], owner: Place | None = None
) -> Term:
    """With an `owner`, the function is one of its methods."""
    bound = _bind_unit(code, unit, given)
    needed = [key for key, each in unit.fields.items() if each.section == "VAR_INPUT" and not each.implicit]
    if not any(argument.name for argument in given) and given:
        _require_all(name, needed, bound)
    result = unit.fields.get(name.upper())

    def write(_: Type) -> Value:
        inputs = {
            key: code.coerce(argument.term, unit.fields[key].type)
            for key, argument in bound.items()
            if unit.fields[key].section != "VAR_OUTPUT"
        }
        places = code.call_function(unit, inputs, name, owner)
        value = code.kept(places[name.upper()]) if result else Value(None, NOTHING)
        for key, argument in bound.items():
            if unit.fields[key].section != "VAR_INPUT":
                enabled = TRUE if key == "ENO" else inputs.get("EN", TRUE)
                with code.builder.if_then(enabled.raw):
                    _deliver(code, argument, code.reading(places[key]))
        return value

    return Term(name, result.type if result else NOTHING, write)


def _require_all(name: Node, needed: Sequence[str], bound: Mapping[str, Argument]) -> None:
    if missing := [each for each in needed if each not in bound]:
        raise SourceError(name, f"{name} needs a value for {', '.join(missing)}.")


def _standard(code: Emitter, name: Node, function: StandardFunction, given: list[Argument]) -> Term:
    builder = code.builder
    names = [argument.name.upper() for argument in given if argument.name]
    order = function.parameters_for(names, len(given) - len(names))
    bound = _bind(name, dict.fromkeys([*order, "EN"], "VAR_INPUT") | {"ENO": "VAR_OUTPUT"}, order, given)
    if not names:
        _require_all(name, order, bound)
    # A pin that is left open in a ladder diagram is zero.
    unconnected = Term(name, dt.ANY_INT, lambda of: number(0, of), 0)
    plain = function.check(code, name, [bound[each].term if each in bound else unconnected for each in order])

    def write(wanted: Type) -> Value:
        value = plain.value(wanted)
        conditions = [] if value.valid is None else [value.valid]
        if "EN" in bound:
            conditions.append(code.coerce(bound["EN"].term, dt.BOOL).raw)
        done = Value(reduce(builder.and_, conditions), dt.BOOL) if conditions else TRUE
        if "ENO" in bound:
            _deliver(code, bound["ENO"], Term(name, dt.BOOL, lambda _: done))
        if not conditions:
            return value
        return choose(builder, done, value, code.constant(value.type, bytes(value.type.size), name))

    return Term(name, plain.type, write)
