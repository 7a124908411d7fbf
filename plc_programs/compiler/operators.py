"""The infix and prefix operators."""

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import (
    COMPARISONS,
    Value,
    calculate,
    call_math,
    cast,
    compare,
    negate,
    number,
    promoted,
)
from plc_programs.compiler.datatypes import Kind, Type
from plc_programs.compiler.emitter import Emitter, Term, settled
from plc_programs.compiler.syntax import Node, SourceError

OPERAND_KINDS = (
    dict.fromkeys(("+", "-", "*", "/", "**"), Kind.NUMBER)
    | dict.fromkeys(("AND", "OR", "XOR"), Kind.LOGIC)
    | dict.fromkeys(COMPARISONS, Kind.ELEMENTARY)
    | {"MOD": Kind.WHOLE}
)


def clock_result(sign: str, left: Type, right: Type, where: Node) -> Type:
    """The type of arithmetic on a duration or a date."""
    if sign in ("+", "-") and left.kind in Kind.CLOCK and right == dt.TIME:
        return left
    if sign == "+" and (left, right) == (dt.DATE, dt.TOD):
        return dt.DT
    if sign == "-" and left == right:
        return dt.TIME
    if sign in ("*", "/") and left == dt.TIME and right.kind in Kind.NUMBER:
        return dt.TIME
    if sign == "*" and left.kind in Kind.NUMBER and right == dt.TIME:
        return dt.TIME
    raise SourceError(where, f"cannot work out {left.name} {sign} {right.name}.")


def clock_arithmetic(code: Emitter, sign: str, left: Value, right: Value, where: Node) -> Value:
    builder = code.builder
    if sign in ("+", "-"):
        result = calculate(builder, sign, left, right)
    else:
        if sign == "/":
            _stop_if_zero(code, right, where)
        scaled = calculate(builder, sign, cast(builder, left, dt.LREAL), cast(builder, right, dt.LREAL))
        result = code.helper("__ROUND", where, scaled)
    return Value(result.raw, dt.TIME)


def compare_any(code: Emitter, sign: str, left: Value, right: Value, where: Node) -> Value:
    if left.type == dt.STRING:
        left, right = code.helper("__COMPARE", where, left, right), number(0, dt.DINT)
    return compare(code.builder, sign, left, right)


def _stop_if_zero(code: Emitter, divisor: Value, where: Node) -> None:
    with code.builder.if_then(compare(code.builder, "=", divisor, number(0, divisor.type)).raw, likely=False):
        code.fault(where, "division by zero.")


def _sign(token: Node) -> str:
    return "AND" if token == "&" else token.upper().partition("_")[0]


def _operand_type(token: Node, left: Type, right: Type) -> Type:
    sign = _sign(token)
    if (left.kind in Kind.CLOCK or (sign, right) == ("*", dt.TIME)) and sign not in COMPARISONS:
        return clock_result(sign, left, right, token)
    both = dt.common_type(left, right, token)
    dt.require_kind(both, OPERAND_KINDS[sign], token, sign)
    return dt.ANY_REAL if sign == "**" and both.kind is not Kind.REAL else both


def chain(code: Emitter, tokens: list[Node], terms: list[Term], lazy: bool) -> Term:
    """`a + b - c` and the like, from left to right. If `lazy`, AND and OR stop once the result is known."""
    result = terms[0].type
    operand_types = []
    for token, term in zip(tokens, terms[1:], strict=True):
        operand_types.append(_operand_type(token, result, term.type))
        result = dt.BOOL if _sign(token) in COMPARISONS else operand_types[-1]

    def write(wanted: Type | None) -> Value:
        types = []
        for token, given in zip(reversed(tokens), reversed(operand_types), strict=True):
            wanted = settled(given, None if _sign(token) in COMPARISONS else wanted)
            types.append(wanted)
        value = terms[0].value(wanted)
        for token, term, both in zip(tokens, terms[1:], reversed(types), strict=True):
            value = _apply(code, token, value, term, both, lazy or "_" in token)
        return value

    return Term(terms[0].node, result, write)


def _apply(code: Emitter, token: Node, left: Value, term: Term, both: Type, lazy: bool) -> Value:
    builder, sign = code.builder, _sign(token)
    if lazy and both == dt.BOOL and sign in ("AND", "OR"):
        return _short_circuit(code, sign, cast(builder, left, dt.BOOL), term)
    right = term.value(both)
    if sign in COMPARISONS:
        return compare_any(code, sign, left, right, token)
    if both.kind in Kind.CLOCK:
        return clock_arithmetic(code, sign, left, right, token)
    if sign == "**":
        return call_math(builder, "pow", cast(builder, left, dt.LREAL), cast(builder, right, dt.LREAL))
    if sign == "/" and Kind.REAL not in (left.type.kind, right.type.kind):
        _stop_if_zero(code, right, token)
    result = calculate(builder, sign, left, right)
    return cast(builder, result, dt.BOOL) if both == dt.BOOL else result


def _short_circuit(code: Emitter, sign: str, left: Value, term: Term) -> Value:
    builder = code.builder
    skipped_from = builder.block
    with builder.if_then(left.raw if sign == "AND" else builder.not_(left.raw)):
        right = code.coerce(term, dt.BOOL)
        reached_from = builder.block
    result = builder.phi(left.raw.type)
    result.add_incoming(left.raw, skipped_from)
    result.add_incoming(right.raw, reached_from)
    return Value(result, dt.BOOL)


def unary(code: Emitter, token: Node, term: Term) -> Term:
    builder, sign = code.builder, token.upper()
    dt.require_kind(term.type, Kind.LOGIC if sign == "NOT" else Kind.NUMBER | Kind.TIME, token, sign)
    if sign == "+":
        return term

    def write(wanted: Type) -> Value:
        value = term.value(wanted)
        if sign == "-":
            return negate(builder, value)
        value = cast(builder, value, dt.BOOL if wanted == dt.BOOL else promoted(value.type))
        return Value(builder.not_(value.raw), value.type)

    literal = -term.literal if sign == "-" and isinstance(term.literal, int) and term.type.open else None
    return Term(token, term.type, write, literal)
