"""The functions named like REAL_TO_INT."""

import re

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import Value, calculate, cast, choose, compare, number
from plc_programs.compiler.datatypes import DAY_NS, SECOND_NS, Kind, Type
from plc_programs.compiler.emitter import Emitter, Term, settled
from plc_programs.compiler.syntax import Node, SourceError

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
        return _from_clock(code, value, target, where)
    if target.kind in Kind.CLOCK:
        unit = number(_unit_ns(code, target, where), dt.LINT)
        count = cast(builder, value, dt.LINT)
        whole = calculate(builder, "*", count, unit)
        if source.kind is not Kind.REAL:
            return whole
        rest = calculate(builder, "*", calculate(builder, "-", cast(builder, value, dt.LREAL), count), unit)
        return calculate(builder, "+", whole, cast(builder, rest, dt.LINT))
    if source.kind is Kind.REAL and target.kind in Kind.WHOLE:
        rounded = code.helper("__ROUND", where, value)
        if target.signed or code.declarations.codesys:
            return rounded
        return choose(builder, compare(builder, ">=", value, number(0, source)), rounded, number(0, dt.LINT))
    return value


def _unit_ns(code: Emitter, clock: Type, where: Node) -> int:
    """What 1 stands for in a conversion between a number and a time."""
    dialect = code.declarations.dialect
    if code.in_library or clock in (dt.DATE, dt.DT) or dialect == "openplc-v3":
        return SECOND_NS
    if dialect is None:
        raise SourceError(
            where,
            f"{where} counts seconds in OpenPLC v3, but milliseconds in Codesys, TwinCAT and OpenPLC v4. "
            'Name the dialect: put dialect = "codesys", "twincat", "openplc-v3" or "openplc-v4" at the top of '
            "the tag map (for plc, --dialect), or a comment such as (* dialect: codesys *) in the program.",
        )
    return SECOND_NS // 1000


def _from_clock(code: Emitter, value: Value, target: Type, where: Node) -> Value:
    builder = code.builder
    if target.kind in Kind.CLOCK:
        day = number(DAY_NS, dt.LINT)
        since_midnight = calculate(builder, "+", calculate(builder, "MOD", value, day), day)
        since_midnight = calculate(builder, "MOD", since_midnight, day)
        if target == dt.DATE:
            return calculate(builder, "-", value, since_midnight)
        return since_midnight if target == dt.TOD else value
    unit_ns = _unit_ns(code, value.type, where)
    count = calculate(builder, "/", value, number(unit_ns, dt.LINT))
    if target.kind is not Kind.REAL:
        return count
    rest = calculate(builder, "MOD", value, number(unit_ns, dt.LINT))
    return calculate(builder, "+", count, calculate(builder, "/", rest, number(unit_ns, dt.LREAL)))


def _to_string(code: Emitter, value: Value, where: Node) -> Value:
    source = value.type
    family = source.name if source.kind is Kind.DATE else source.kind.name
    return code.helper(f"__WRITE_{'SIGNED' if source.kind is Kind.ENUM else family}", where, value)
