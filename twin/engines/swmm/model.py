"""A SWMM input file, read through swmm-api, and the notes that its conversion makes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from charset_normalizer import from_bytes

from twin.errors import InputError
from twin.units import FOOT_M, US_GALLON_M3

MAX_BYTES = 200_000_000
FLOW_UNITS_M3S = {
    "CFS": FOOT_M**3,
    "GPM": US_GALLON_M3 / 60,
    "MGD": US_GALLON_M3 * 1e6 / 86_400,
    "CMS": 1.0,
    "LPS": 0.001,
    "MLD": 1000 / 86_400,
}
NODES = ("STORAGE", "JUNCTIONS", "DIVIDERS", "OUTFALLS")
LINKS = ("PUMPS", "ORIFICES", "WEIRS", "OUTLETS", "CONDUITS")
DRAWING = {"TITLE", "REPORT", "TAGS", "MAP", "COORDINATES", "VERTICES", "POLYGONS", "SYMBOLS", "LABELS"}
DRAWING |= {"BACKDROP", "PROFILES"}

# swmm-api hands a word with brackets to eval, so it must never see one.
_DEFUSED = str.maketrans("([{ ", "\u2768\u2772\u2774\u2423")
_WORD = re.compile(r'"[^"]*"|\S+')
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]

Part = Any  # one of swmm-api's objects
Keys = dict[str, Any]  # one of a plant file's tables
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Note:
    kind: Literal["not represented", "assumed"]
    text: str
    parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        more = f" and {len(self.parts) - 8} more" if len(self.parts) > 8 else ""
        return f"{', '.join(self.parts[:8])}{more}: {self.text}" if self.parts else self.text


def read_lines(path: Path) -> Iterator[Line]:
    """The words of each line, without comments."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is not a file of at most {MAX_BYTES // 1_000_000} MB.")
        stored = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    text = str(from_bytes(stored, cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"], threshold=1).best())
    for number, line in enumerate(text.splitlines(), 1):
        if words := _WORD.findall(line.partition(";")[0]):
            yield number, words


def hours(clock: str) -> float:
    """Decimal hours, or H:MM:SS."""
    return sum(float(part) / 60**place for place, part in enumerate(clock.split(":")))


@cache
def day(date: str) -> datetime:
    """Month first, as a number or a name."""
    month, day_of_month, year = re.split("[/-]", date.upper())
    return datetime(
        int(year), _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(day_of_month)
    )


class Model:
    """SWMM ignores case and swmm-api does not, so every word is held in capitals. `spelt` gives it back."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[str, list[Line]] = defaultdict(list)
        self._spellings: dict[str, str] = {}
        self._notes: dict[Note, dict[str, None]] = defaultdict(dict)
        self._split_sections()
        self.options = {words[0]: words[1] for _, words in self.lines["OPTIONS"] if len(words) > 1}
        units = self.options.get("FLOW_UNITS", "CFS")
        if units not in FLOW_UNITS_M3S:
            raise InputError(f"{path}: FLOW_UNITS must be one of {', '.join(FLOW_UNITS_M3S)}, not {units}.")
        self.m3s, self.m = FLOW_UNITS_M3S[units], FOOT_M if units in ("CFS", "GPM", "MGD") else 1.0
        self.dynamic = self.options.get("FLOW_ROUTING", "DYNWAVE").startswith(("DYNWAVE", "DW"))
        with self.reading("[OPTIONS], the dates and times"):
            first_day = self.options.get("START_DATE", "1/1/2004")
            self.start, self.end = (
                day(self.options.get(f"{edge}_DATE", first_day))
                + timedelta(seconds=round(3600 * hours(self.options.get(f"{edge}_TIME", "0"))))
                for edge in ("START", "END")
            )
        self.nodes, self.links = self._named(NODES), self._named(LINKS)
        self.sections = {section.link: section for _, section in self.parts("XSECTIONS")}
        self.losses = {loss.link: loss for _, loss in self.parts("LOSSES")}
        self.curves, self.patterns, self.rules = map(self._blocks, ("CURVES", "PATTERNS", "CONTROLS"))
        for name, link in self.links.items():
            for node in (link.from_node, link.to_node):
                self.look_up(self.nodes, node, "node", name)

    def _split_sections(self) -> None:
        section = "TITLE"
        for number, words in read_lines(self.path):
            if header := re.match(r"\[(\w+)\]", words[0]):
                section = header[1].upper()
            elif section not in DRAWING:
                plain = [word.strip('"').upper().translate(_DEFUSED) or '""' for word in words]
                self.lines[section].append((number, plain))
                if section in NODES or section in LINKS or plain[0] not in self._spellings:
                    self._spellings[plain[0]] = words[0].strip('"')
                if plain[0] == "RULE" or plain[1:2] == ["FILE"]:
                    self._spellings.setdefault(plain[-1], words[-1].strip('"'))
        if not any(self.lines[section] for section in NODES):
            raise InputError(f"{self.path} has no [STORAGE] or [JUNCTIONS] section. Give a SWMM .inp file.")

    def parts(self, section: str) -> Iterator[tuple[int, Part]]:
        """The objects of a section that has one to a line, each with its line's number."""
        reader = _readers()[section]
        for number, words in self.lines[section]:
            if section == "STORAGE" and words[4:5] == ["PARABOLIC"]:  # SWMM's word, which swmm-api lacks
                words[4] = "PARABOLOID"
            if section == "PUMPS" and len(words) == 3:
                words.append("*")
            with self.reading(f"line {number}, in [{section}]"):
                part = reader(*words)
            part.section = section
            yield number, part

    def _named(self, sections: tuple[str, ...]) -> dict[str, Part]:
        found = {}
        for section in sections:
            for number, part in self.parts(section):
                if part.name in found:
                    raise InputError(f"{self.path}, line {number}: {self.spelt(part.name)} is defined twice.")
                found[part.name] = part
        return found

    def _blocks(self, section: str) -> dict[str, Part]:
        with self.reading(f"[{section}]"):
            lines = [words for _, words in self.lines[section]]
            for words in lines:
                if words[0] == "PRIORITY" and section == "CONTROLS":  # swmm-api takes only whole numbers
                    words[1] = str(round(1000 * float(words[1])))
            return dict(_readers()[section].create_section(lines))

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """swmm-api checks nothing, so a wrong value shows itself as any of these."""
        try:
            with np.errstate(over="raise", divide="raise", invalid="raise"):
                yield
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, AttributeError) as error:
            raise InputError(
                f"{self.path}, {place}: a value is missing or wrong ({error!s:.100}). Check that SWMM runs the model."
            ) from None

    def spelt(self, name: str) -> str:
        return self._spellings.get(name, name)

    def look_up(self, parts: dict[str, Any], name: str, what: str, user: str) -> Any:
        if name not in parts:
            raise InputError(
                f"{self.path}: {self.spelt(user)} needs the {what} {name}, which is not defined."
            )
        return parts[name]

    def curve(self, name: str, user: str) -> list[tuple[float, float]]:
        return [(float(x), float(y)) for x, y in self.look_up(self.curves, name, "curve", user).points]

    def floor_m(self, node: str) -> float:
        return float(self.nodes[node].elevation * self.m)

    def offset_m(self, offset: float | str, node: str) -> float:
        """The height of a link's end above its node's floor."""
        if isinstance(offset, str):
            return 0.0
        datum_m = self.floor_m(node) if self.options.get("LINK_OFFSETS") == "ELEVATION" else 0.0
        return max(offset * self.m - datum_m, 0.0)

    def assume(self, text: str, *names: str) -> None:
        self._notes[Note("assumed", text)].update(dict.fromkeys(map(self.spelt, names)))

    def leave_out(self, text: str, *names: str) -> None:
        self._notes[Note("not represented", text)].update(dict.fromkeys(map(self.spelt, names)))

    def notes(self) -> list[Note]:
        notes = [Note(note.kind, note.text, tuple(parts)) for note, parts in self._notes.items()]
        return sorted(notes, key=lambda note: note.kind == "assumed")


def _readers() -> dict[str, Any]:
    try:
        from swmm_api.input_file.section_types import SECTION_TYPES
    except ImportError:
        raise InputError(
            "Reading SWMM models needs swmm-api. Install it with: pip install swmm-api"
        ) from None
    return dict(SECTION_TYPES)
