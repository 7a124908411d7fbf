"""A project's parts, of which only those that its tasks can reach are translated."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from plc_programs.dialects import CODESYS_FAMILY, Dialect, without_comments
from plc_programs.errors import ProgramError
from plc_programs.readers.source import MAX_STATEMENTS, Line, Source

_MAIN_PROGRAMS = ("MAIN", "PLC_PRG")

Writer = Callable[[], list[Line]]


class Unit(NamedTuple):
    name: str
    kind: str  # PROGRAM, FUNCTION_BLOCK, FUNCTION or TYPE
    write: Writer
    methods: dict[str, Writer]  # and actions, by name in capitals


class Task(NamedTuple):
    name: str  # none for programs that run in every scan
    settings: str
    programs: list[tuple[str, str]]  # instance and type
    place: str


def refusal(place: str, feature: str) -> ProgramError:
    return ProgramError(f"{place}: {feature} is not supported. Write this unit in ST, ladder or FBD.")


def accessor_heading(name: str, of: str, sets: bool) -> str:
    """A property is compiled as two methods."""
    return f"METHOD __SET_{name} VAR_INPUT {name} : {of}; END_VAR" if sets else f"METHOD {name} : {of}"


@dataclass
class Project:
    name: str
    editor: Dialect | None
    files: list[Path]
    units: dict[str, Unit] = field(default_factory=dict)
    globals: list[Line] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)

    def add(self, unit: Unit, place: str) -> None:
        if self.units.setdefault(unit.name.upper(), unit) is not unit:
            raise ProgramError(f"{place}: {unit.name} is already declared.")

    @property
    def codesys(self) -> bool:
        return self.editor in CODESYS_FAMILY

    def kind_of(self, name: str) -> str | None:
        return self.units[name.upper()].kind if name.upper() in self.units else None

    def schedule(self, names: Iterable[str]) -> None:
        """Run these units in every scan, in place of any tasks."""
        self.tasks = [Task("", "", [(name, name) for name in names], self.name)]

    def source(self) -> Source:
        if not any(task.programs for task in self.tasks):
            self.schedule(self._outermost())
        lines = [*self.globals, *self._configuration()]
        lines = [line for part in self.reached(lines).values() for line in part] + lines
        text = "\n".join(line.text for line in lines)
        return Source(text, self.name, self.editor, tuple(line.place for line in lines), tuple(self.files))

    def _outermost(self) -> list[str]:
        """What an export without tasks is meant to run."""
        if main := [self.units[key].name for key in _MAIN_PROGRAMS if self.kind_of(key) == "PROGRAM"]:
            return main[:1]
        for kind in ("PROGRAM", "FUNCTION_BLOCK"):
            units = {key: unit for key, unit in self.units.items() if unit.kind == kind}
            used = set().union(*(_words(unit.write()) - {key} for key, unit in units.items()))
            names = [unit.name for key, unit in units.items() if key not in used]
            if len(names) == 1 or (names and kind == "PROGRAM"):
                return names
        raise ProgramError(
            f"{self.name}: there is no PROGRAM to run. Export the one that calls these blocks too."
        )

    def _configuration(self) -> list[Line]:
        lines = [Line("CONFIGURATION plc", self.name)]
        for name, settings, programs, place in self.tasks:
            lines += [Line(f"TASK {name}({settings});", place)] * bool(name and programs)
            within = f" WITH {name}" if name else ""
            lines += [Line(f"PROGRAM {instance}{within} : {of};", place) for instance, of in programs]
        return [*lines, Line("END_CONFIGURATION", self.name)]

    def reached(self, start: list[Line]) -> dict[str, list[Line]]:
        """The text of each unit that `start` names, directly or not, with those of its methods that are named."""
        words, count = _words(start) | {"FB_INIT"}, 0
        written: dict[str, dict[str, list[Line]]] = {}
        while due := [
            (key, part, write)
            for key, unit in self.units.items()
            if key in words
            for part, write in [("", unit.write), *unit.methods.items()]
            if (not part or part in words) and part not in written.get(key, ())
        ]:
            for key, part, write in due:
                written.setdefault(key, {})[part] = lines = write()
                words |= _words(lines)
                if (count := count + sum(";" in line.text for line in lines)) > MAX_STATEMENTS:
                    raise ProgramError(f"{self.name}: more than the limit of {MAX_STATEMENTS:,} statements.")
        return {key: [line for lines in parts.values() for line in lines] for key, parts in written.items()}


def _words(lines: list[Line]) -> set[str]:
    return set(re.findall(r"\w+", without_comments("\n".join(line.text for line in lines)).upper()))
