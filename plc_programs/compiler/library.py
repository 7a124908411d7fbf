"""The standard blocks and helpers, which are written in Structured Text and parsed only when used."""

import re
from functools import cache
from importlib.resources import files

from plc_programs.compiler.syntax import Node, parse

_UNIT = re.compile(r"^FUNCTION(?:_BLOCK)? (\w+).*?^END_FUNCTION\w*", re.MULTILINE | re.DOTALL)


@cache
def _texts() -> dict[str, str]:
    folder = files(__package__)
    source = "".join(
        folder.joinpath(name).read_text(encoding="utf-8") for name in ("blocks.st", "helpers.st")
    )
    texts = {unit[1]: unit[0] for unit in _UNIT.finditer(source)}
    for counter in ("CTU", "CTD", "CTUD"):
        for width in ("DINT", "LINT", "UDINT", "ULINT"):
            name = f"{counter}_{width}"
            texts[name] = texts[counter].replace(counter, name).replace(": INT", f": {width}")
    # PID needs this one even in a program that has a DERIVATIVE of its own.
    texts["__DERIVATIVE"] = texts["DERIVATIVE"].replace("DERIVATIVE", "__DERIVATIVE")
    return texts


@cache
def library_unit(name: str) -> Node | None:
    return parse(_texts()[name]).children[0] if name in _texts() else None
