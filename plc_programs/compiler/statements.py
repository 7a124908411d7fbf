"""Checks the statements of one unit and writes their code."""

from collections.abc import Callable
from functools import partial, reduce

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.arithmetic import Raw, Value, calculate, choose, compare, number
from plc_programs.compiler.datatypes import Kind, Type
from plc_programs.compiler.emitter import RUNAWAY, Emitter, Term, settled
from plc_programs.compiler.expressions import assign, invocation, place, term
from plc_programs.compiler.memory import BUDGET_OFFSET
from plc_programs.compiler.syntax import Node, SourceError, rule

# Where each of EXIT, CONTINUE and RETURN leads from here.
Jumps = dict[str, Raw]


def write_unit(code: Emitter, unit: Type, body: Node) -> None:
    builder = code.builder
    end = builder.append_basic_block()
    variables = {name: code.place(code.scope[name], lambda: code.record, body) for name in unit.fields}
    if unit.kind is not Kind.PROGRAM:
        enabled = code.load(variables["EN"])
        code.store(variables["ENO"], enabled)
        _continue_if(code, enabled, end)
    for name, each in unit.fields.items():
        if each.section == "VAR_TEMP":
            code.store(variables[name], code.constant(each.type, each.type.initial, body))
    _block(code, body.children, {"RETURN": end})
    _move_to(code, end)
    builder.ret(number(0, dt.DINT).raw)


def _block(code: Emitter, statements: list[Node], jumps: Jumps) -> None:
    for node in statements:
        code.spend(1, node)
        _STATEMENTS[rule(node)](code, node, jumps)


def _move_to(code: Emitter, block: Raw) -> None:
    code.builder.branch(block)
    code.builder.position_at_end(block)


def _continue_if(code: Emitter, condition: Value, otherwise: Raw) -> None:
    onward = code.builder.append_basic_block()
    code.builder.cbranch(condition.raw, onward, otherwise)
    code.builder.position_at_end(onward)


def _condition(code: Emitter, node: Node) -> Value:
    return code.coerce(term(code, node), dt.BOOL)


def _assignment(code: Emitter, node: Node, _: Jumps) -> None:
    *targets, value = node.children
    for target in reversed(targets):
        assign(code, target, term(code, value))
        value = target


def _latch(code: Emitter, node: Node, _: Jumps) -> None:
    """Codesys's `S=` and `R=`."""
    target, sign, condition = node.children
    state = Term(sign, dt.BOOL, lambda _: number(int(sign.upper() == "S="), dt.BOOL))
    with code.builder.if_then(_condition(code, condition).raw):
        assign(code, target, state)


def _call(code: Emitter, node: Node, _: Jumps) -> None:
    invocation(code, node).value()


def _c_code(code: Emitter, node: Node, _: Jumps) -> None:
    if node[1:].lstrip()[:3].upper() in ("IF ", "IF("):
        raise SourceError(node, "conditional compilation is not supported. Keep the branch that you use.")
    code.c_code = code.c_code or node


def _jump(code: Emitter, node: Node, jumps: Jumps) -> None:
    word = node.children[0].upper()
    if word not in jumps:
        raise SourceError(node, f"{word} is outside any loop.")
    code.builder.branch(jumps[word])
    code.builder.position_at_end(code.builder.append_basic_block())


def _first_true(
    code: Emitter, arms: list[tuple[Callable[[], Value], list[Node]]], otherwise: Node, jumps: Jumps
) -> None:
    builder = code.builder
    end = builder.append_basic_block()
    for condition, statements in arms:
        next_arm = builder.append_basic_block()
        _continue_if(code, condition(), next_arm)
        _block(code, statements, jumps)
        builder.branch(end)
        builder.position_at_end(next_arm)
    if otherwise is not None:
        _block(code, otherwise.children, jumps)
    _move_to(code, end)


def _branch(code: Emitter, node: Node, jumps: Jumps) -> None:
    *parts, otherwise = node.children
    arms = zip(parts[::2], parts[1::2], strict=True)
    _first_true(
        code, [(partial(_condition, code, test), body.children) for test, body in arms], otherwise, jumps
    )


def _case(code: Emitter, node: Node, jumps: Jumps) -> None:
    builder, constants = code.builder, code.declarations.constants(code.scope)
    expression, *items, otherwise = node.children
    selector = term(code, expression)
    dt.require_kind(selector.type, Kind.LOGIC | Kind.ENUM, expression, "CASE")
    of = settled(selector.type, None)
    value = code.coerce(selector, of)

    def matches(label: Node) -> Raw:
        if rule(label) != "label_span":
            return compare(builder, "=", value, number(constants.value(label, of), of)).raw
        span = constants.span(label, of)
        above = compare(builder, ">=", value, number(span[0], of))
        return builder.and_(above.raw, compare(builder, "<=", value, number(span[-1], of)).raw)

    def matches_any(labels: Node) -> Value:
        return Value(reduce(builder.or_, map(matches, labels.children)), dt.BOOL)

    arms: list[tuple[Callable[[], Value], list[Node]]] = []
    for item in items:
        if rule(item) == "labels":
            arms.append((partial(matches_any, item), []))
        elif arms:
            arms[-1][1].append(item)
        else:
            raise SourceError(item, "this statement has no CASE label.")
    _first_true(code, arms, otherwise, jumps)


def _loop(
    code: Emitter,
    node: Node,
    body: Node,
    jumps: Jumps,
    before: Callable[[], Value | None] = lambda: None,
    after: Callable[[], Value | None] = lambda: None,
) -> None:
    """Repeat `body`. `before` and `after` run around each pass, and leave the loop by giving FALSE."""
    builder = code.builder
    start, passed, end = (builder.append_basic_block() for _ in range(3))
    steps_before = code.steps
    _move_to(code, start)
    if going_on := before():
        _continue_if(code, going_on, end)
    _block(code, body.children, jumps | {"EXIT": end, "CONTINUE": passed})
    _move_to(code, passed)
    if going_on := after():
        _continue_if(code, going_on, end)
    budget = code.fixed_place(BUDGET_OFFSET, dt.LINT, node)
    left = calculate(builder, "-", code.load(budget), number(code.steps - steps_before + 1, dt.LINT))
    code.store(budget, left)
    with builder.if_then(compare(builder, "<", left, number(0, dt.LINT)).raw, likely=False):
        code.fault(node, RUNAWAY)
    code.module.has_loops = True
    builder.branch(start)
    builder.position_at_end(end)


def _for_loop(code: Emitter, node: Node, jumps: Jumps) -> None:
    builder = code.builder
    variable, first, last, step, body = node.children
    counter = place(code, variable)
    of = counter.value_type
    dt.require_kind(of, Kind.WHOLE, variable, "FOR")
    code.assign(counter, term(code, first))

    # As in OpenPLC, the end and the step are worked out again on every pass.
    def bound(expression: Node) -> Value:
        if expression is None:
            return number(1, dt.DINT)
        checked = term(code, expression)
        dt.require_kind(checked.type, Kind.WHOLE, expression, "FOR")
        return checked.value(of)

    def in_range() -> Value:
        count, end = code.load(counter), bound(last)
        rising = compare(builder, ">", bound(step), number(0, dt.DINT))
        return choose(builder, rising, compare(builder, "<=", count, end), compare(builder, ">=", count, end))

    def advance() -> None:
        code.store(counter, calculate(builder, "+", code.load(counter), bound(step)))

    _loop(code, node, body, jumps, before=in_range, after=advance)


def _while_loop(code: Emitter, node: Node, jumps: Jumps) -> None:
    test, body = node.children
    _loop(code, node, body, jumps, before=partial(_condition, code, test))


def _repeat_loop(code: Emitter, node: Node, jumps: Jumps) -> None:
    body, test = node.children
    _loop(
        code, node, body, jumps, after=lambda: Value(code.builder.not_(_condition(code, test).raw), dt.BOOL)
    )


_STATEMENTS = {
    "assignment": _assignment,
    "latch": _latch,
    "call": _call,
    "jump": _jump,
    "C_CODE": _c_code,
    "branch": _branch,
    "case": _case,
    "for_loop": _for_loop,
    "while_loop": _while_loop,
    "repeat_loop": _repeat_loop,
}
