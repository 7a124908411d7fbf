"""PLCopen XML (TC6, versions 1.0 to 2.01), as the OpenPLC editor, Codesys and TwinCAT write it."""

import re
from functools import cache, partial
from pathlib import Path

from plc_programs.dialects import Dialect
from plc_programs.errors import ProgramError
from plc_programs.readers.documents import Element, is_set
from plc_programs.readers.networks import Body
from plc_programs.readers.plcopen_charts import chart_body
from plc_programs.readers.plcopen_diagrams import diagram_body
from plc_programs.readers.project import Project, Task, Unit, Writer, accessor_heading, refusal
from plc_programs.readers.source import Line, Source, numbered

_KINDS = {"program": "PROGRAM", "functionblock": "FUNCTION_BLOCK", "function": "FUNCTION"}
_SECTIONS = {
    "localVars": "VAR",
    "tempVars": "VAR_TEMP",
    "inputVars": "VAR_INPUT",
    "outputVars": "VAR_OUTPUT",
    "inOutVars": "VAR_IN_OUT",
    "externalVars": "VAR_EXTERNAL",
    "globalVars": "VAR_GLOBAL",
}
_OTHER_LANGUAGES = {"SFC": "Codesys's Sequential Function Chart (SFC)", "IL": "Instruction List (IL)"}
_DURATION = re.compile(r"PT(?=\d)([\d.]+H)?([\d.]+M)?([\d.]+S)?|(\d+):(\d+):([\d.]+)")


def read(path: Path, root: Element) -> Source:
    project = Project(str(path), _editor(root), [path])
    # Only the editor for OpenPLC v3 keeps this file beside the project.
    if not project.editor and (beside := path.with_name("beremiz.xml")).is_file():
        project.editor = "openplc-v3"
        project.files.append(beside)
    reader = _Reader(project)
    resources = [each for each in root.iter("resource") if each.find(".//pouInstance") is not None]
    if project.codesys and len(resources) > 1:
        names = ", ".join(each.get("name", "") for each in resources)
        raise ProgramError(
            f"{path}: holds several applications ({names}). Export the one that runs the pumps."
        )
    for element in root.iter("dataType", "pou"):
        reader.add_unit(element)
    for element in root.iter("globalVars"):
        if next(element.iterancestors("globalVars", "pou"), None) is None:
            reader.add_globals(element)
    reader.add_missing_globals(root)
    for resource in resources:
        for element in [*resource.iterfind("task"), resource]:
            reader.add_task(element)
    return project.source()


def _editor(root: Element) -> Dialect | None:
    header = " ".join(value for each in root.iterfind("fileHeader") for value in each.attrib.values()).lower()
    if "twincat" in header:
        return "twincat"
    marked = any("3s-software.com" in each.get("name", "") for each in root.iter("data"))
    return "codesys" if marked or "codesys" in header else None


class _Reader:
    def __init__(self, project: Project) -> None:
        self._project = project

    def _place(self, element: Element, part: str) -> str:
        return f"{self._project.name}:{element.sourceline}: in {part}"

    def _child(self, element: Element, path: str) -> Element:
        if (child := element.find(path)) is None:
            missing = path.removesuffix("/*")
            raise ProgramError(
                f"{self._project.name}:{element.sourceline}: <{element.tag}> has no <{missing}>."
            )
        return child

    def add_unit(self, element: Element) -> None:
        name = element.get("name", "")
        place = self._place(element, name)
        if element.tag == "dataType":
            self._project.add(Unit(name, "TYPE", partial(self._data_type, element, name), {}), place)
            return
        if (kind := _KINDS.get(element.get("pouType", "").lower())) is None:
            raise ProgramError(f"{place}: pouType must be program, functionBlock or function.")
        methods: dict[str, Writer] = {}
        for each in element.iter("action", "Method", "Property"):
            own = each.get("name", "")
            if each.tag == "Property":
                methods[own.upper()] = partial(self._property, each, f"{name}.{own}")
            elif own:
                methods[own.upper()] = partial(self._pou, each, "METHOD", f"{name}.{own}")
        # What an action remembers of edges must last from scan to scan, so it is kept in the unit.
        actions = {each: f"{name}.{each.get('name')}" for each in element.iterfind("actions/action")}
        self._project.add(
            Unit(name, kind, cache(partial(self._pou, element, kind, name, actions)), methods), place
        )

    def add_globals(self, element: Element) -> None:
        name = element.get("name", "")
        place = self._place(element, name or "the globals")
        # Codesys repeats a list that mixes constants and variables, with each part's own qualifiers.
        parts = element.findall(".//MixedAttrsVarList/globalVars") or [element]
        lines = [line for part in parts for line in self._section(part, name or "the globals")]
        if name.isidentifier():
            lines = [Line(f"NAMESPACE {name}", place), *lines, Line("END_NAMESPACE", place)]
        self._project.globals += lines

    def add_missing_globals(self, root: Element) -> None:
        """A VAR_EXTERNAL that the file does not declare is set by firmware or by another export: an input."""
        known = {each.get("name", "").upper() for each in root.iterfind(".//globalVars/variable")}
        for each in root.iterfind(".//externalVars/variable"):
            if (name := each.get("name", "")).upper() not in known:
                known.add(name.upper())
                text = f"VAR_GLOBAL {name} AT %I* : {self._type(self._child(each, 'type/*'))}; END_VAR"
                self._project.globals.append(Line(text, self._place(each, f"variable {name}")))

    def add_task(self, element: Element) -> None:
        """A resource stands for the programs that it runs without a task."""
        programs = [
            (each.get("name", ""), each.get("typeName") or each.get("type") or each.get("name", ""))
            for each in element.iterfind("pouInstance")
        ]
        name, settings = element.get("name", "") if element.tag == "task" else "", []
        if self._project.codesys:
            # Tasks for screens, alarms and fieldbuses run the libraries' own programs.
            programs = [
                (instance, of)
                for instance, of in programs
                if "." not in of or of.partition(".")[0].upper() in self._project.units
            ]
        if interval := element.get("interval"):
            if parts := _DURATION.fullmatch(interval):
                interval = f"T#{interval[2:]}" if parts[4] is None else f"T#{parts[4]}h{parts[5]}m{parts[6]}s"
            settings.append(f"INTERVAL := {interval}")
        if single := element.get("single"):
            settings.append(f"SINGLE := {single}")
        self._project.tasks.append(
            Task(name, ", ".join(settings), programs, self._place(element, f"task {name}"))
        )

    def _data_type(self, element: Element, name: str) -> list[Line]:
        place, of = self._place(element, name), self._child(element, "baseType/*")
        if of.tag != "struct":
            return [Line(f"TYPE {name} : {self._type(of)}{self._initial(element)}; END_TYPE", place)]
        fields = [self._variable(each, name) for each in of.iterfind("variable")]
        end = f"END_STRUCT{self._initial(element)}; END_TYPE"
        return [Line(f"TYPE {name}{_extends(element)} : STRUCT", place), *fields, Line(end, place)]

    def _pou(
        self, element: Element, kind: str, part: str, actions: dict[Element, str] | None = None
    ) -> list[Line]:
        place, result = self._place(element, part), element.find("interface/returnType/*")
        returns = "" if result is None else f" : {self._type(result)}"
        base = _extends(element.find("interface"))
        lines = [Line(f"{kind} {part.rpartition('.')[2]}{base}{returns}", place)]
        lines += self._interface(element, part)
        body = self._body(element, part)
        lines += body.variables if element.tag != "action" else []
        for action, name in (actions or {}).items():
            if not any(action.find(f"body/{language}") is not None for language in _OTHER_LANGUAGES):
                lines += self._body(action, name).variables
        return [*lines, *body.statements, Line(f"END_{kind}", place)]

    def _interface(self, element: Element, part: str) -> list[Line]:
        sections = (each for each in element.iterfind("interface/*") if each.tag in _SECTIONS)
        return [line for section in sections for line in self._section(section, part)]

    def _property(self, element: Element, part: str) -> list[Line]:
        of, lines = self._type(self._child(element, "interface/returnType/*")), []
        for accessor in element.iter("GetAccessor", "SetAccessor"):
            place, body = self._place(accessor, part), self._body(accessor, part)
            lines += [Line(accessor_heading(element.get("name"), of, accessor.tag == "SetAccessor"), place)]
            lines += [
                *self._interface(accessor, part),
                *body.variables,
                *body.statements,
                Line("END_METHOD", place),
            ]
        return lines

    def _body(self, element: Element, part: str) -> Body:
        # Codesys puts a CFC beside an empty body in Structured Text.
        bodies = element.findall("body/addData/data/CFC") or [
            each for each in element.iterfind("body/*") if each.tag not in ("documentation", "addData")
        ]
        if not bodies and element.find("body/addData/data/*") is not None:
            raise refusal(self._place(element, part), "this kind of body")
        statements: list[Line] = []
        variables: list[Line] = []
        for number, body in enumerate(bodies):
            if body.tag == "ST":
                first_line = next(body.iterchildren(), body).sourceline
                for line_break in body.iter("br"):
                    line_break.text = "\n"
                text = "".join(text for each in list(body) or [body] for text in each.itertext())
                statements += numbered(text, self._project.name, first_line, part)
            elif body.tag in ("LD", "FBD", "CFC") or (body.tag == "SFC" and not self._project.codesys):
                if body.tag == "SFC":
                    drawn = chart_body(body, self._project, part, self._body)
                else:
                    drawn = diagram_body(body, self._project, part, f"{part.replace('.', '_')}_{number}")
                statements += drawn.statements
                variables += drawn.variables
            else:
                raise refusal(self._place(body, part), _OTHER_LANGUAGES.get(body.tag, body.tag))
        return Body(statements, variables)

    def _section(self, element: Element, part: str) -> list[Line]:
        place, heading = (
            self._place(element, part),
            _SECTIONS[element.tag] + " CONSTANT" * is_set(element, "constant"),
        )
        variables = [self._variable(each, part) for each in element.iterfind("variable")]
        return [Line(heading, place), *variables, Line("END_VAR", place)]

    def _variable(self, element: Element, part: str) -> Line:
        name, address = element.get("name", ""), element.get("address", "").strip()
        at = f" AT {address}" if address else ""
        text = f"{name}{at} : {self._type(self._child(element, 'type/*'))}{self._initial(element)};"
        return Line(" ".join(text.splitlines()), self._place(element, f"{part}, variable {name}"))

    def _type(self, element: Element) -> str:
        match element.tag:
            case "derived":
                return element.get("name", "")
            case "array":
                spans = ", ".join(map(_span, element.iterfind("dimension")))
                return f"ARRAY[{spans}] OF {self._type(self._child(element, 'baseType/*'))}"
            case "subrangeSigned" | "subrangeUnsigned":
                return f"{self._type(self._child(element, 'baseType/*'))}({_span(self._child(element, 'range'))})"
            case "enum":
                members = [
                    each.get("name", "") + (f" := {each.get('value')}" if each.get("value") else "")
                    for each in element.iterfind("values/value")
                ]
                return f"({', '.join(members)})"
            case "struct":
                fields = " ".join(self._variable(each, "").text for each in element.iterfind("variable"))
                return f"STRUCT {fields} END_STRUCT"
            case "pointer":
                return "POINTER TO BYTE"
        return element.tag.upper()

    def _initial(self, declared: Element) -> str:
        given = declared.find("initialValue/*")
        value = "" if given is None else self._value(given)
        # The OpenPLC editor keeps a string without its quotes.
        if (
            value
            and declared.find("type/string") is not None
            and value[0] not in "'\""
            and not self._project.codesys
        ):
            value = f"'{value}'"
        return f" := {value}" if value else ""

    def _value(self, element: Element) -> str:
        items = [(each, "".join(map(self._value, each))) for each in element.iterfind("value")]
        if element.tag == "structValue":
            fields = [f"{each.get('member')} := {value}" for each, value in items]
            return f"({', '.join(fields)})" if items else ""
        if element.tag == "arrayValue":
            counts = [each.get("repetitionValue", "1") for each, _ in items]
            values = [
                value if n == "1" else f"{n}({value})" for n, (_, value) in zip(counts, items, strict=True)
            ]
            return f"[{', '.join(values)}]" if items else ""
        return element.get("value", "").strip()


def _span(element: Element) -> str:
    return f"{element.get('lower')}..{element.get('upper')}"


def _extends(element: Element | None) -> str:
    base = None if element is None else element.findtext("addData/data/Inheritance/Extends")
    return f" EXTENDS {base}" if base else ""
