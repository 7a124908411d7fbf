"""TwinCAT 3's files: a .plcproj that lists units (.TcPOU), globals (.TcGVL), types (.TcDUT) and tasks (.TcTTO)."""

import re
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

from plc_programs.dialects import without_comments
from plc_programs.errors import ProgramError
from plc_programs.readers.documents import Element, read_document
from plc_programs.readers.networks import Body
from plc_programs.readers.project import (
    Project,
    Task,
    Unit,
    Writer,
    accessor_heading,
    refusal,
)
from plc_programs.readers.source import Line, Source, numbered
from plc_programs.readers.twincat_networks import network_body

MAX_FILES = 2_000
MAX_PROJECT_BYTES = 100_000_000

_PARTS = (".tcpou", ".tcgvl", ".tcdut", ".tctto")
_USUAL_FOLDERS = ("POUs", "GVLs", "DUTs")
_FOLDERS_UP = 6
_KIND = re.compile(r"\b(PROGRAM|FUNCTION_BLOCK|FUNCTION)\b", re.IGNORECASE)
_ACCESS = re.compile(r"^\s*(PUBLIC|PRIVATE|PROTECTED|INTERNAL)\b", re.IGNORECASE)
_LANGUAGES = {"SFC": "TwinCAT's Sequential Function Chart (SFC)", "CFC": "TwinCAT's own form of CFC"}


def read(path: Path, root: Element) -> Source:
    """A single unit brings its project with it, or else the files around it."""
    listing, parts = (path, _listed(path, root)) if root.tag == "Project" else _surroundings(path)
    if len(parts) > MAX_FILES or sum(part.stat().st_size for part in parts) > MAX_PROJECT_BYTES:
        raise ProgramError(
            f"{path}: a project may have {MAX_FILES:,} files, of {MAX_PROJECT_BYTES // 10**6} MB in all."
        )
    project = Project(str(path), "twincat", [listing, *parts] if listing else parts)
    for part in parts:
        for element in read_document(part):
            _add(project, element, str(part))
    for name in (element.get("Name", "") for element in root.iterfind("POU")):
        scheduled = [Line(of, "") for task in project.tasks for _, of in task.programs]
        if project.kind_of(name) != "PROGRAM" or name.upper() not in project.reached(scheduled):
            project.schedule([name])
    return project.source()


def _listed(listing: Path, root: Element) -> list[Path]:
    parts = []
    for entry in root.iter("Compile"):
        written = entry.get("Include", "")
        if written.lower().endswith(_PARTS) and entry.findtext("ExcludeFromBuild") != "true":
            part = listing.parent
            for name in unquote(written).split("\\"):
                part = _entry(part, name)
            if not part.is_file():
                raise ProgramError(f"{listing}:{entry.sourceline}: the project's file {written} is missing.")
            parts.append(part)
    return parts


def _entry(folder: Path, name: str) -> Path:
    """Windows ignores the case of a file's name."""
    if (folder / name).exists() or not folder.is_dir():
        return folder / name
    return next((each for each in folder.iterdir() if each.name.lower() == name.lower()), folder / name)


def _surroundings(path: Path) -> tuple[Path | None, list[Path]]:
    for folder in path.resolve().parents[:_FOLDERS_UP]:
        for listing in sorted(folder.glob("*.plcproj")):
            if path.resolve() in (parts := _listed(listing, read_document(listing))):
                return listing, parts
    home = path.resolve().parent
    near = [*path.parent.iterdir()]
    if home.name in _USUAL_FOLDERS:
        near = [
            *home.parent.iterdir(),
            *(each for name in _USUAL_FOLDERS for each in (home.parent / name).rglob("*")),
        ]
    parts = sorted(each for each in near if each.suffix.lower() in _PARTS)
    return None, parts if path.suffix.lower() in _PARTS else [path, *parts]


def _add(project: Project, element: Element, file: str) -> None:
    name = element.get("Name", "")
    place = f"{file}:{element.sourceline}: in {name}"
    if element.tag == "GVL":
        lines = _declaration(element, file, name)
        project.globals += [Line(f"NAMESPACE {name}", place), *lines, Line("END_NAMESPACE", place)]
    elif element.tag == "DUT":
        project.add(Unit(name, "TYPE", partial(_declaration, element, file, name), {}), place)
    elif element.tag == "Task":
        programs = [
            (each.text, each.text)
            for each in element.iterfind("PouCall/Name")
            if "." not in (each.text or ".")
        ]
        project.tasks.append(
            Task(name, f"INTERVAL := T#{element.findtext('CycleTime', '0')}us", programs, place)
        )
    elif element.tag == "POU":
        if not (kind := _KIND.search(without_comments(element.findtext("Declaration", "")))):
            raise ProgramError(f"{place}: its declaration names no PROGRAM, FUNCTION_BLOCK or FUNCTION.")
        methods: dict[str, Writer] = {}
        for each in element.iter("Action", "Method", "Property"):
            part = f"{name}.{each.get('Name')}"
            methods[each.get("Name", "").upper()] = (
                partial(_property, project, each, file, part)
                if each.tag == "Property"
                else partial(_pou, project, each, each.tag.upper(), file, part)
            )
        write = cache(partial(_pou, project, element, kind[0].upper(), file, name))
        project.add(Unit(name, kind[0].upper(), write, methods), place)


def _declaration(element: Element, file: str, part: str) -> list[Line]:
    text = element.find("Declaration")
    return (
        [] if text is None else numbered(text.text or "", file, text.sourceline, f"the declaration of {part}")
    )


def _pou(project: Project, element: Element, kind: str, file: str, part: str) -> list[Line]:
    place, body = f"{file}:{element.sourceline}: in {part}", _body(project, element, file, part)
    if kind == "ACTION":
        return [Line(f"ACTION {element.get('Name')}:", place), *body.statements, Line("END_ACTION", place)]
    lines = [*_declaration(element, file, part), *body.variables]
    # What an action remembers of edges must last from scan to scan, so it is kept in the unit.
    for action in element.iterfind("Action/Implementation/NWL/../.."):
        lines += _body(project, action, file, f"{part}.{action.get('Name')}").variables
    return [*lines, *body.statements, Line(f"END_{kind}", place)]


def _property(project: Project, element: Element, file: str, part: str) -> list[Line]:
    declared = without_comments(element.findtext("Declaration", ""))
    of, lines = " ".join(declared.rpartition(":")[2].split()).rstrip(";"), []
    for accessor in element.iter("Get", "Set"):
        place, body = f"{file}:{accessor.sourceline}: in {part}", _body(project, accessor, file, part)
        lines += [Line(accessor_heading(element.get("Name"), of, accessor.tag == "Set"), place)]
        lines += [
            line._replace(text=_ACCESS.sub("", line.text)) for line in _declaration(accessor, file, part)
        ]
        lines += [*body.variables, *body.statements, Line("END_METHOD", place)]
    return lines


def _body(project: Project, element: Element, file: str, part: str) -> Body:
    body = element.find("Implementation/*")
    if body is None:
        return Body([])
    if body.tag == "ST":
        return Body(numbered(body.text or "", file, body.sourceline, part))
    if body.tag == "NWL":
        return network_body(body, project, file, part)
    raise refusal(f"{file}:{body.sourceline}: in {part}", _LANGUAGES.get(body.tag, body.tag))
