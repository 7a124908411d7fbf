"""The standard functions. Unlike an operator, a function works in the width of its arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import (
    Value,
    calculate,
    call_math,
    cast,
    choose,
    compare,
    negate,
    number,
    promoted,
)
from plc_programs.compiler.conversions import CONVERSION, conversion
from plc_programs.compiler.datatypes import Kind, Type
from plc_programs.compiler.emitter import Emitter, Term, settled
from plc_programs.compiler.operators import OPERAND_KINDS, clock_arithmetic, clock_result, compare_any
from plc_programs.compiler.syntax import Node


@dataclass(frozen=True)
class StandardFunction:
    parameters: tuple[str, ...]
    check: Callable[[Emitter, Node, list[Term]], Term]
    # Takes any number of further arguments, numbered on from the last parameter.
    extensible: bool = False

    def parameters_for(self, names: list[str], unnamed: int) -> list[str]:
        """The parameters of a call with these named arguments, and so many without a name."""
        order = list(self.parameters)
        highest = max((int(name[2:]) for name in names if re.fullmatch(r"IN\d{1,3}", name)), default=0)
        while self.extensible and (len(order) < unnamed or int(order[-1][2:]) < highest):
            order.append(f"IN{int(order[-1][2:]) + 1}")
        return order


def _shared_type(name: Node, terms: list[Term], kinds: Kind) -> Type:
    shared = reduce(lambda both, term: dt.common_type(both, term.type, term.node), terms, terms[0].type)
    if kinds is Kind.REAL and shared.kind in Kind.WHOLE:
        return dt.ANY_REAL if shared.open else dt.REAL
    dt.require_kind(shared, kinds, name, name)
    return shared


def _uniform(kinds: Kind, work: Callable[..., Value]) -> Callable[[Emitter, Node, list[Term]], Term]:
    """A function whose arguments and result all have one type."""

    def check(code: Emitter, name: Node, terms: list[Term]) -> Term:
        def write(of: Type) -> Value:
            result = work(code, name, *(code.coerce(term, of) for term in terms))
            return Value(cast(code.builder, result, of).raw, of, result.valid)

        return Term(name, _shared_type(name, terms, kinds), write)

    return check


def _arithmetic(sign: str, code: Emitter, name: Node, terms: list[Term]) -> Term:
    builder = code.builder

    def fold(_: Emitter, __: Node, *values: Value) -> Value:
        result = reduce(lambda a, b: cast(builder, calculate(builder, sign, a, b), a.type), values)
        return Value(result.raw, result.type, cast(builder, values[1], dt.BOOL).raw if sign == "/" else None)

    def on_clock(left: Term, right: Term) -> Term:
        result = clock_result(sign, left.type, right.type, name)
        return Term(name, result, lambda _: clock_arithmetic(code, sign, left.value(), right.value(), name))

    if any(term.type.kind in Kind.CLOCK for term in terms):
        return reduce(on_clock, terms)
    return _uniform(OPERAND_KINDS[sign], fold)(code, name, terms)


def _comparison(sign: str, code: Emitter, name: Node, terms: list[Term]) -> Term:
    shared = settled(_shared_type(name, terms, Kind.ELEMENTARY), None)

    def write(_: Type) -> Value:
        values = [code.coerce(term, shared) for term in terms]
        holds = [compare_any(code, sign, left, right, name).raw for left, right in pairwise(values)]
        return Value(reduce(code.builder.and_, holds, number(1, dt.BOOL).raw), dt.BOOL)

    return Term(name, dt.BOOL, write)


def _extreme(sign: str, code: Emitter, name: Node, *values: Value) -> Value:
    return reduce(lambda a, b: choose(code.builder, compare_any(code, sign, b, a, name), b, a), values)


def _limit(code: Emitter, name: Node, low: Value, value: Value, high: Value) -> Value:
    capped = _extreme("<", code, name, high, value)
    return choose(code.builder, compare_any(code, ">", value, low, name), capped, low)


def _absolute(code: Emitter, _: Node, value: Value) -> Value:
    builder = code.builder
    negated = cast(builder, negate(builder, value), value.type)
    return choose(builder, compare(builder, "<", value, number(0, value.type)), negated, value)


def _select(selector_type: Type, code: Emitter, name: Node, terms: list[Term]) -> Term:
    builder = code.builder
    selector, *choices = terms
    dt.require_kind(selector.type, Kind.LOGIC, selector.node, name)

    def write(of: Type) -> Value:
        index = code.coerce(selector, dt.BOOL) if selector_type == dt.BOOL else selector.value()
        result, *others = (code.coerce(term, of) for term in choices)
        for position, value in enumerate(others, start=1):
            result = choose(builder, compare(builder, "=", index, number(position, dt.DINT)), value, result)
        valid = compare(builder, "<", cast(builder, index, dt.ULINT), number(len(choices), dt.ULINT))
        return Value(result.raw, of, None if selector_type == dt.BOOL else valid.raw)

    return Term(name, _shared_type(name, choices, Kind.ANY), write)


def _shift(left: bool, rotate: bool, code: Emitter, name: Node, terms: list[Term]) -> Term:
    builder = code.builder
    dt.require_kind(terms[1].type, Kind.WHOLE, terms[1].node, name)

    def write(of: Type) -> Value:
        value, count = code.coerce(terms[0], of), terms[1].value()
        if of == dt.BOOL:
            return value if rotate else choose(builder, cast(builder, count, of), number(0, of), value)
        # The processor takes the count modulo the width of its register.
        held = of if rotate else promoted(of)
        bits, places = cast(builder, value, held).raw, cast(builder, count, held).raw
        mask = number(8 * held.size - 1, held).raw
        right = builder.ashr if of.signed and not rotate else builder.lshr
        forth, back = (builder.shl, right) if left else (right, builder.shl)
        result = forth(bits, builder.and_(places, mask))
        if rotate:
            result = builder.or_(result, back(bits, builder.and_(builder.neg(places), mask)))
        return cast(builder, Value(result, held), of)

    return Term(name, _shared_type(name, terms[:1], Kind.LOGIC), write)


def _power(code: Emitter, name: Node, terms: list[Term]) -> Term:
    builder = code.builder
    dt.require_kind(terms[1].type, Kind.NUMBER, terms[1].node, name)

    def write(of: Type) -> Value:
        base = code.coerce(terms[0], of)
        # OpenPLC takes a literal exponent as REAL, even with an LREAL base.
        exponent = code.coerce(terms[1], settled(terms[1].type, dt.REAL))
        width = dt.REAL if of == exponent.type == dt.REAL else dt.LREAL
        power = call_math(builder, "pow", cast(builder, base, width), cast(builder, exponent, width))
        return cast(builder, power, of)

    return Term(name, _shared_type(name, terms[:1], Kind.REAL), write)


def _truncate(code: Emitter, name: Node, terms: list[Term]) -> Term:
    real = settled(_shared_type(name, terms, Kind.REAL), None)
    return Term(name, dt.ANY_INT, lambda of: cast(code.builder, code.coerce(terms[0], real), of))


def _text(helper: str, strings: int, result: Type, code: Emitter, name: Node, terms: list[Term]) -> Term:
    """A function of some strings and then some counts, which fails on a negative count."""
    builder = code.builder
    for term in terms[strings:]:
        dt.require_kind(term.type, Kind.WHOLE, term.node, name)

    def write(of: Type) -> Value:
        texts = [code.coerce(term, dt.STRING) for term in terms[:strings]]
        counts = [cast(builder, term.value(), dt.LINT) for term in terms[strings:]]
        sound = [compare(builder, ">=", count, number(0, dt.LINT)).raw for count in counts]
        raw = cast(builder, code.helper(helper, name, *texts, *counts), of).raw
        return Value(raw, of, reduce(builder.and_, sound) if sound else None)

    return Term(name, result, write)


def _concatenate(code: Emitter, name: Node, terms: list[Term]) -> Term:
    def join(_: Emitter, __: Node, *values: Value) -> Value:
        return reduce(partial(code.helper, "__CONCAT", name), values)

    if terms[0].type == dt.DATE:
        return _arithmetic("+", code, name, terms)
    return _uniform(Kind.STRING, join)(code, name, terms)


def _mathematical(symbol: str, code: Emitter, _: Node, value: Value) -> Value:
    return call_math(code.builder, symbol, value)


def _two_or_more(check: Callable[[Emitter, Node, list[Term]], Term], more: bool = True) -> StandardFunction:
    # OpenPLC also takes just one where it would take more.
    return StandardFunction(_TWO[:1] if more else _TWO, check, extensible=more)


_ONE, _TWO = ("IN",), ("IN1", "IN2")
_SIGNS = {
    "ADD": "+",
    "SUB": "-",
    "MUL": "*",
    "DIV": "/",
    "MOD": "MOD",
    "AND": "AND",
    "OR": "OR",
    "XOR": "XOR",
}
_ORDERS = {"GT": ">", "GE": ">=", "EQ": "=", "LE": "<=", "LT": "<", "NE": "<>"}
_MATH = {"LN": "log", "LOG": "log10"} | {
    name: name.lower() for name in ("SQRT", "EXP", "SIN", "COS", "TAN", "ASIN", "ACOS", "ATAN")
}
_TEXT = {
    "LEN": (_ONE, dt.ANY_INT),
    "FIND": (_TWO, dt.ANY_INT),
    "LEFT": (("IN", "L"), dt.STRING),
    "RIGHT": (("IN", "L"), dt.STRING),
    "MID": (("IN", "L", "P"), dt.STRING),
    "DELETE": (("IN", "L", "P"), dt.STRING),
    "INSERT": ((*_TWO, "P"), dt.STRING),
    "REPLACE": ((*_TWO, "L", "P"), dt.STRING),
}
_FUNCTIONS = {
    **{
        name: _two_or_more(partial(_arithmetic, sign), more=sign not in ("-", "/", "MOD"))
        for name, sign in _SIGNS.items()
    },
    **{name: _two_or_more(partial(_comparison, sign), more=name != "NE") for name, sign in _ORDERS.items()},
    **{
        name: StandardFunction(_ONE, _uniform(Kind.REAL, partial(_mathematical, symbol)))
        for name, symbol in _MATH.items()
    },
    **{
        name: StandardFunction(("IN", "N"), partial(_shift, name.endswith("L"), name.startswith("RO")))
        for name in ("SHL", "SHR", "ROL", "ROR")
    },
    **{
        name: StandardFunction(names, partial(_text, f"__{name}", sum("IN" in n for n in names), result))
        for name, (names, result) in _TEXT.items()
    },
    "ABS": StandardFunction(_ONE, _uniform(Kind.NUMBER | Kind.TIME, _absolute)),
    "MOVE": StandardFunction(_ONE, _uniform(Kind.ANY, lambda _, __, value: value)),
    "NOT": StandardFunction(_ONE, _uniform(Kind.LOGIC, lambda c, _, v: Value(c.builder.not_(v.raw), v.type))),
    "MAX": _two_or_more(_uniform(Kind.ELEMENTARY, partial(_extreme, ">"))),
    "MIN": _two_or_more(_uniform(Kind.ELEMENTARY, partial(_extreme, "<"))),
    "LIMIT": StandardFunction(("MN", "IN", "MX"), _uniform(Kind.ELEMENTARY, _limit)),
    "SEL": StandardFunction(("G", "IN0", "IN1"), partial(_select, dt.BOOL)),
    "MUX": StandardFunction(("K", "IN0", "IN1"), partial(_select, dt.LINT), extensible=True),
    "EXPT": StandardFunction(_TWO, _power),
    "TRUNC": StandardFunction(_ONE, _truncate),
    "CONCAT": _two_or_more(_concatenate),
}
# ADD_INT, SUB_DT_TIME and MULTIME are the plain functions with their types spelt out.
_SPELT_OUT = re.compile(rf"([A-Z]+)(_({'|'.join(dt.ELEMENTARY)})){{1,2}}|(MUL|DIV)TIME")


def standard_function(name: str) -> StandardFunction | None:
    if parts := CONVERSION.fullmatch(name):
        return StandardFunction(_ONE, lambda code, token, terms: conversion(code, token, parts, terms[0]))
    spelt = _SPELT_OUT.fullmatch(name)
    return _FUNCTIONS.get(spelt[1] or spelt[4] if spelt else name)
