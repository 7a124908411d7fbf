"""Machine arithmetic by the rules of C, into which OpenPLC translates a program.

So an intermediate result is at least 32 bits wide, and a real literal makes it a 64-bit float.
Where C leaves a result open, this gives what an x86-64 processor gives, and never traps.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.datatypes import Kind, Type

# A value or a builder of llvmlite's, which has no type annotations.
Raw: TypeAlias = Any

POINTER = ir.PointerType()
COMPARISONS = {"=": "==", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}

_WHOLE_INSTRUCTIONS = {"+": "add", "-": "sub", "*": "mul", "AND": "and_", "OR": "or_", "XOR": "xor"}
_REAL_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


@dataclass(frozen=True)
class Value:
    """A result as the machine holds it. A string, array or record is held by its address."""

    raw: Raw
    type: Type
    # False when a standard function could not do its work, which clears ENO.
    valid: Raw = None


def machine_type(of: Type) -> Raw:
    if of.kind is Kind.REAL:
        return ir.FloatType() if of.size == 4 else ir.DoubleType()
    if of.kind in Kind.SCALAR:
        return ir.IntType(1 if of.kind is Kind.BOOL else 8 * of.size)
    return POINTER


def number(value: Any, of: Type) -> Value:
    return Value(ir.Constant(machine_type(of), float(value) if of.kind is Kind.REAL else value), of)


def cast(builder: Raw, value: Value, target: Type) -> Value:
    source, raw, wanted = value.type, value.raw, machine_type(target)
    if raw.type == wanted:
        return Value(raw, target)
    if target.kind is Kind.BOOL:
        return compare(builder, "<>", value, number(0, source))
    if source.kind is Kind.REAL and target.kind is Kind.REAL:
        convert = builder.fpext if source.size < target.size else builder.fptrunc
    elif source.kind is Kind.REAL:
        return cast(builder, _truncate(builder, value, target), target)
    elif target.kind is Kind.REAL:
        convert = builder.sitofp if source.signed else builder.uitofp
    elif raw.type.width > wanted.width:
        convert = builder.trunc
    else:
        convert = builder.sext if source.signed else builder.zext
    return Value(convert(raw, wanted), target)


def _truncate(builder: Raw, value: Value, target: Type) -> Value:
    whole = dt.DINT if promoted(target) == dt.DINT else dt.LINT
    lowest = whole.values[0]
    inside = builder.and_(
        compare(builder, ">=", value, number(lowest, value.type)).raw,
        compare(builder, "<", value, number(-lowest, value.type)).raw,
    )
    converted = builder.fptosi(value.raw, machine_type(whole))
    return Value(builder.select(inside, converted, number(lowest, whole).raw), whole)


def promoted(of: Type) -> Type:
    if of.kind is Kind.REAL:
        return dt.REAL if of.size == 4 else dt.LREAL
    if of.size == 8:
        return dt.LINT if of.signed else dt.ULINT
    return dt.UDINT if of.size == 4 and not of.signed else dt.DINT


def _balance(builder: Raw, left: Value, right: Value) -> tuple[Raw, Raw, Type]:
    def rank(of: Type) -> tuple[bool, int, bool]:
        return of.kind is Kind.REAL, of.size, not of.signed

    both = max(promoted(left.type), promoted(right.type), key=rank)
    return cast(builder, left, both).raw, cast(builder, right, both).raw, both


def compare(builder: Raw, sign: str, left: Value, right: Value) -> Value:
    first, second, both = _balance(builder, left, right)
    if both.kind is Kind.REAL:
        instruction = builder.fcmp_unordered if sign == "<>" else builder.fcmp_ordered
    else:
        instruction = builder.icmp_signed if both.signed else builder.icmp_unsigned
    return Value(instruction(COMPARISONS[sign], first, second), dt.BOOL)


def calculate(builder: Raw, sign: str, left: Value, right: Value) -> Value:
    """A whole number divided by zero gives zero here. Callers that must stop check first."""
    first, second, both = _balance(builder, left, right)
    instructions = _REAL_INSTRUCTIONS if both.kind is Kind.REAL else _WHOLE_INSTRUCTIONS
    if sign in instructions:
        return Value(getattr(builder, instructions[sign])(first, second), both)
    zero, one, minus_one = (number(each, both).raw for each in (0, 1, -1))
    by_zero = builder.icmp_signed("==", second, zero)
    divisor = builder.select(by_zero, one, second)
    if both.signed:
        # The lowest number divided by -1 would trap.
        negating = builder.icmp_signed("==", second, minus_one)
        first = builder.select(negating, builder.neg(first), first)
        divisor = builder.select(negating, one, divisor)
    divide = getattr(builder, ("s" if both.signed else "u") + ("div" if sign == "/" else "rem"))
    return Value(builder.select(by_zero, zero, divide(first, divisor)), both)


def negate(builder: Raw, value: Value) -> Value:
    wide = cast(builder, value, promoted(value.type))
    return Value(builder.fneg(wide.raw) if wide.type.kind is Kind.REAL else builder.neg(wide.raw), wide.type)


def choose(builder: Raw, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return Value(builder.select(condition.raw, chosen.raw, otherwise.raw), chosen.type)


def call_math(builder: Raw, name: str, *arguments: Value) -> Value:
    """Call the C library's function for the width of the arguments."""
    width = arguments[0].type
    name += "f" if width.size == 4 else ""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(machine_type(width), [machine_type(width)] * len(arguments))
        function = ir.Function(builder.module, signature, name)
        # Or LLVM would swap one function for another whose last bit differs.
        function.attributes.add("nobuiltin")
    return Value(builder.call(function, [each.raw for each in arguments]), width)
