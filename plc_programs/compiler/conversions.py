"""The functions named like REAL_TO_INT."""

import re

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import Value, calculate, cast, choose, compare, number
from plc_programs.compiler.datatypes import DAY_NS, SECOND_NS, Kind, Type
from plc_programs.compiler.emitter import Emitter, Term, settled
from plc_programs.compiler.syntax import Node

_TYPES = "|".join(dt.ELEMENTARY)
CONVERSION = re.compile(
    rf"(?:(?P<source>{_TYPES})_)?(?P<from_bcd>BCD_)?TO_(?P<to_bcd>BCD_)?(?P<target>{_TYPES})"
)


def conversion(code: Emitter, name: Node, parts: re.Match[str], term: Term) -> Term:
    source = dt.ELEMENTARY[parts["source"]] if parts["source"] else settled(term.type, None)
    target = dt.ELEMENTARY[parts["target"]]
    dt.require_kind(source, Kind.ELEMENTARY, term.node, name)
    coded = parts["from_bcd"] or parts["to_bcd"]
    if coded:
        for each in (source, target):
            dt.require_kind(each, Kind.WHOLE, name, "BCD")

    def write(_: Type) -> Value:
        value = code.coerce(term, source)
        if not coded:
            return cast(code.builder, _convert(code, value, target, name), target)
        if parts["to_bcd"]:
            return cast(code.builder, code.helper("__TO_BCD", name, value), target)
        decoded = code.helper("__FROM_BCD", name, value)
        valid = compare(code.builder, ">=", decoded, number(0, dt.LINT))
        return Value(cast(code.builder, decoded, target).raw, target, valid.raw)

    return Term(name, target, write)


def _convert(code: Emitter, value: Value, target: Type, where: Node) -> Value:
    builder, source = code.builder, value.type
    if source == target:
        return value
    if target == dt.STRING:
        return _to_string(code, value, where)
    if source == dt.STRING:
        if target == dt.BOOL:
            return code.helper("__READ_BOOL", where, value)
        reader = "__READ_REAL" if target.kind in Kind.REAL | Kind.CLOCK else "__READ_WHOLE"
        return _convert(code, code.helper(reader, where, value), target, where)
    if target == dt.BOOL:
        return value
    if source.kind in Kind.CLOCK:
        return _from_clock(code, value, target)
    if target.kind in Kind.CLOCK:
        # OpenPLC counts in seconds here, where most other systems count in milliseconds.
        second = number(SECOND_NS, dt.LINT)
        seconds = cast(builder, value, dt.LINT)
        whole = calculate(builder, "*", seconds, second)
        if source.kind is not Kind.REAL:
            return whole
        rest = calculate(
            builder, "*", calculate(builder, "-", cast(builder, value, dt.LREAL), seconds), second
        )
        return calculate(builder, "+", whole, cast(builder, rest, dt.LINT))
    if source.kind is Kind.REAL and target.kind in Kind.WHOLE:
        rounded = code.helper("__ROUND", where, value)
        if target.signed:
            return rounded
        return choose(builder, compare(builder, ">=", value, number(0, source)), rounded, number(0, dt.LINT))
    return value


def _from_clock(code: Emitter, value: Value, target: Type) -> Value:
    builder = code.builder
    if target.kind in Kind.CLOCK:
        day = number(DAY_NS, dt.LINT)
        since_midnight = calculate(builder, "+", calculate(builder, "MOD", value, day), day)
        since_midnight = calculate(builder, "MOD", since_midnight, day)
        if target == dt.DATE:
            return calculate(builder, "-", value, since_midnight)
        return since_midnight if target == dt.TOD else value
    seconds = calculate(builder, "/", value, number(SECOND_NS, dt.LINT))
    if target.kind is not Kind.REAL:
        return seconds
    rest = calculate(builder, "MOD", value, number(SECOND_NS, dt.LINT))
    return calculate(builder, "+", seconds, calculate(builder, "/", rest, number(SECOND_NS, dt.LREAL)))


def _to_string(code: Emitter, value: Value, where: Node) -> Value:
    source = value.type
    family = source.name if source.kind is Kind.DATE else source.kind.name
    return code.helper(f"__WRITE_{'SIGNED' if source.kind is Kind.ENUM else family}", where, value)
