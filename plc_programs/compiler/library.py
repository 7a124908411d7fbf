"""The standard blocks and helpers, which are written in Structured Text and parsed only when used."""

import re
from functools import cache
from importlib.resources import files

from plc_programs.compiler.datatypes import Type
from plc_programs.compiler.syntax import Node, parse

_UNIT = re.compile(r"^FUNCTION(?:_BLOCK)? (\w+).*?^END_FUNCTION\w*", re.MULTILINE | re.DOTALL)
_COUNTERS = ("CTU", "CTD", "CTUD")
_CODESYS_INPUTS = {"RESET": "R", "RESET1": "R1", "SET": "S", "SET1": "S1", "LOAD": "LD"}


def _units(*names: str) -> dict[str, str]:
    source = "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)
    return {unit[1]: unit[0] for unit in _UNIT.finditer(source)}


@cache
def _texts(codesys: bool) -> dict[str, str]:
    texts = _units("blocks.st", "helpers.st")
    for counter in _COUNTERS:
        for width in ("DINT", "LINT", "UDINT", "ULINT"):
            name = f"{counter}_{width}"
            texts[name] = texts[counter].replace(counter, name).replace(": INT", f": {width}")
    # PID needs this one even in a program that has a DERIVATIVE of its own.
    texts["__DERIVATIVE"] = texts["DERIVATIVE"].replace("DERIVATIVE", "__DERIVATIVE")
    if not codesys:
        return texts
    for counter in _COUNTERS:
        texts[counter] = texts[counter].replace(": INT", ": WORD").replace("CV < PV", "CV < 65535")
    texts["__COMPARE_START"] = texts["__COMPARE"].replace("__COMPARE", "__COMPARE_START")
    # These have the names of blocks in Codesys's libraries, but work in another way.
    for name in ("PID", "INTEGRAL", "DERIVATIVE", "RAMP", "RTC"):
        del texts[name]
    return texts | _units("codesys.st")


@cache
def library_unit(name: str, codesys: bool) -> Node | None:
    return parse(_texts(codesys)[name]).children[0] if name in _texts(codesys) else None


def field_key(record: Type, name: str) -> str:
    """A field's key. The standard counters and latches also answer to Codesys's names for their inputs."""
    key = name.upper()
    is_standard = record.name in (*_COUNTERS, "SR", "RS") and key not in record.fields
    return _CODESYS_INPUTS.get(key, key) if is_standard else key
