"""Structured Text for the compiler, with the place in the user's files of each line."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from plc_programs.dialects import Dialect
from plc_programs.errors import ProgramError

MAX_SOURCE_BYTES = 20_000_000
MAX_STATEMENTS = 100_000


class Line(NamedTuple):
    text: str
    place: str


@dataclass(frozen=True)
class Source:
    text: str
    name: str
    editor: Dialect | None = None  # that saved the file, if it shows
    places: tuple[str, ...] = ()  # none where the text is the file itself
    files: tuple[Path, ...] = ()  # all that were read

    def located(self, message: str) -> str:
        """A message that begins with `line:column: ` in the text, with the user's own place instead."""
        if not self.places:
            return f"{self.name}:{message}"
        line, _, rest = message.split(":", 2)
        return f"{self.places[min(int(line), len(self.places)) - 1]}:{rest}"


def numbered(text: str, file: str, first_line: int, part: str) -> list[Line]:
    """Text that the user typed. It is counted as the editor does, and also in the file that holds it."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [Line(line, f"{file}:{first_line + i}: in {part}, line {i + 1}") for i, line in enumerate(lines)]


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stored = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise ProgramError(f"{path}: {error.strerror}.") from None
    if len(stored) > MAX_SOURCE_BYTES:
        raise ProgramError(f"{path}: larger than the limit of {MAX_SOURCE_BYTES // 10**6} MB.")
    return stored
