"""An exported program as a PLCopen XML project (TC6, version 2.01)."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from plc_programs.rendering import comment_text, templates

_UNIT = re.compile(r"^(FUNCTION_BLOCK|PROGRAM) (\w+)\n(.*^  END_VAR\n)(.*?)^END_\1", re.M | re.S)
_SECTION = re.compile(r"^  (VAR[A-Z_ ]*)\n(.*?)^  END_VAR", re.M | re.S)
_COMMENT = r"\(\* (?P<remark>[^*]*) \*\)"
_DECLARATION = re.compile(
    r"^ *(?P<names>\w[\w, ]*?)(?: AT (?P<address>\S+))? : (?:ARRAY \[(?P<low>\d+)\.\.(?P<high>\d+)\] OF )?"
    rf"(?P<type>\w+)(?: := \[?(?P<values>[^;\]]*)\]?)?;(?: {_COMMENT})?",
    re.M,
)
_TAGS = {
    "VAR_INPUT": "inputVars",
    "VAR_OUTPUT": "outputVars",
    "VAR": "localVars",
    "VAR CONSTANT": "localVars",
}


class Variable(NamedTuple):
    name: str
    address: str | None
    bounds: tuple[str, str] | None
    type: str
    values: list[str]
    remark: str | None


def _variables(section: str) -> Iterator[Variable]:
    for found in _DECLARATION.finditer(section):
        values = re.sub(_COMMENT, "", found["values"] or "").replace(",", " ").split()
        bounds = (found["low"], found["high"]) if found["low"] else None
        for name in found["names"].split(", "):
            yield Variable(name, found["address"], bounds, found["type"], values, found["remark"])


def project_xml(name: str, program: str, task_ms: int) -> str:
    """`program` is the text that `rendering` wrote, whose layout this relies on."""
    units = []
    for part in re.split(r"(?m)(?<=^END_FUNCTION_BLOCK)", program):
        found = _UNIT.search(part)
        assert found
        kind, unit, declarations, body = found.groups()
        sections = [
            (_TAGS[heading], heading == "VAR CONSTANT", list(_variables(text)))
            for heading, text in _SECTION.findall(declarations)
        ]
        # The comment above a unit opens its body, where every editor shows it.
        text = f"{part[: found.start()].strip()}\n{textwrap.dedent(body)}"
        units.append((unit, "program" if kind == "PROGRAM" else "functionBlock", sections, text))
    template = templates().get_template("project.xml.jinja")
    return template.render(name=comment_text(name), units=units, task_ms=task_ms)
