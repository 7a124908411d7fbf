"""The type and value that a literal spells."""

import math
import re
from datetime import date, time
from fractions import Fraction

from plc_programs.compiler import datatypes as dt
from plc_programs.compiler.datatypes import DAY_NS, SECOND_NS, Constant, Kind, Type
from plc_programs.compiler.syntax import Node, SourceError

_UNIT_NS = {
    "D": DAY_NS,
    "H": 3600 * SECOND_NS,
    "M": 60 * SECOND_NS,
    "S": SECOND_NS,
    "MS": 10**6,
    "US": 10**3,
    "NS": 1,
}
_ESCAPES = {b"L": b"\n", b"N": b"\n", b"P": b"\f", b"R": b"\r", b"T": b"\t"}
_PREFIXES = dt.ELEMENTARY | {"T": dt.TIME, "D": dt.DATE}


def read_literal(token: Node) -> tuple[Type, Constant] | None:
    """None for a value of an enumeration, which only the declarations can tell."""
    if token[0] in "'\"":
        return dt.STRING, _string(token)
    text = token.upper()
    if text in ("TRUE", "FALSE", "BOOL#TRUE", "BOOL#FALSE"):
        return dt.BOOL, int(text.endswith("TRUE"))
    prefix, _, digits = text.partition("#") if token.type == "LITERAL" else ("", "", text)
    named = _PREFIXES.get(prefix)
    if prefix and (named is None or digits[0].isalpha()):
        return None
    digits = digits.replace("_", "").lstrip()
    try:
        if named and named.kind in Kind.CLOCK:
            return named, _nanoseconds(named, digits)
        spelt, value = _number(digits)
    except (ValueError, OverflowError):
        raise SourceError(token, f"{token[:40]} is not a valid value, or is out of range.") from None
    if named is None:
        return spelt, value
    dt.require_fit(spelt, named, token, value)
    return named, named.decode(named.encode(value))


def _number(digits: str) -> tuple[Type, int | float]:
    if "#" in digits:
        base, _, figures = digits.lstrip("+-").partition("#")
        whole = int(figures, int(base)) * (-1 if digits[0] == "-" else 1)
    elif "." in digits or "E" in digits:
        if math.isinf(float(digits)):
            raise OverflowError
        return dt.ANY_REAL, float(digits)
    else:
        whole = int(digits)
    if whole.bit_length() > 64:
        raise OverflowError
    return dt.ANY_INT, whole


def _nanoseconds(clock: Type, digits: str) -> int:
    if clock == dt.TIME:
        parts = re.findall(r"([\d.]+)([A-Z]+)", digits)
        if not parts or any(unit not in _UNIT_NS for _, unit in parts):
            raise ValueError
        total = int(sum(Fraction(count) * _UNIT_NS[unit] for count, unit in parts))
        total *= -1 if digits[0] == "-" else 1
    else:
        figures = re.split("[-:]", digits)
        total = 0
        if clock != dt.TOD:
            year, month, day, *figures = figures
            total = (date(int(year), int(month), int(day)) - date(1970, 1, 1)).days * DAY_NS
        if clock != dt.DATE:
            hours, minutes, seconds, *_ = *figures, "0"
            time(int(hours), int(minutes), int(float(seconds)))
            total += int((int(hours) * 3600 + int(minutes) * 60 + Fraction(seconds)) * SECOND_NS)
    if total not in clock.values:
        raise OverflowError
    return total


def _string(token: Node) -> bytes:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else _ESCAPES.get(code.upper(), code)

    text = re.sub(rb"\$([0-9A-Fa-f]{2}|.)", unescape, token[1:-1].encode(errors="replace"))
    if len(text) > dt.STRING_LENGTH:
        raise SourceError(token, f"a string holds at most {dt.STRING_LENGTH} bytes.")
    return text
