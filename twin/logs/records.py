"""What a caller asks of a log, and what comes back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from twin.errors import InputError
from twin.series import Floats, Series, Times

Quantity = Literal["flow", "level", "state", "price", "number"]  # a number is left as it is written
_FLAG = re.compile(
    r"(?<!\S)--(?P<name>column|unit|true-unit|timezone|from|to|date-order|max-gap|decimal|where|stamps)\b"
    r"(?: (?P<value>'[^']+'|dmy|mdy|ymd|point|comma|start|end|UTC[-+:\d]*|\d+[a-z]+)(?!\w))?"
)
_ZONE_FROM = {
    "stamps": "The stamps carry their own zone.",
    "option": "Times are in {}, as given.",
    "file": "Times are in {}, as the file says.",
    "plant": "Times are assumed to be in {}, the plant's zone.",
}
_CHOICES = {"date_order": ("dmy", "mdy", "ymd"), "decimal": ("point", "comma"), "stamps": ("start", "end")}


@dataclass(frozen=True)
class LogOptions:
    """How to read a log. Each field is the option of its name; `start` and `end` are --from and --to.

    Raises:
        InputError: A value is not one of its choices, or both `unit` and `true_unit` are given.
    """

    unit: str | None = None  # of the flows, or of the prices
    timezone: str | None = None
    start: str | None = None  # local time
    end: str | None = None  # local time, exclusive
    date_order: str | None = None  # dmy, mdy or ymd
    max_gap: str | float | None = None
    decimal: str | None = None  # point or comma
    where: Mapping[str, str] | Sequence[str] | None = None  # the rows to keep: by column, or as COLUMN=VALUE
    stamps: str | None = None  # start or end: which end of its interval a stamp marks
    true_unit: str | None = None  # like `unit`, but it overrules the file

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if (given := getattr(self, name)) not in (None, *allowed):
                raise InputError(f"--{name.replace('_', '-')} must be {' or '.join(allowed)}, not {given!r}.")
        if self.unit and self.true_unit:
            raise InputError("--true-unit takes the place of --unit. Give only one of them.")
        object.__setattr__(self, "where", self.filters() or None)

    def filters(self) -> dict[str, str]:
        """`where`, as the value that each column must have."""
        if isinstance(self.where, Mapping):
            return {column: str(value) for column, value in self.where.items()}
        texts = [self.where] if isinstance(self.where, str) else self.where or []
        pairs = dict(text.split("=", 1) for text in texts if "=" in text)
        if len(pairs) < len(texts):
            raise InputError(f"--where takes COLUMN=VALUE, once for each column, not {' '.join(texts)!r}.")
        return pairs


@dataclass(frozen=True)
class Column:
    header: str | None = None  # a header or a tag; None takes the only possible one
    quantity: Quantity = "flow"
    unit: str | None = None  # used where neither the file nor the options give one
    selector: bool = False  # a state that is 1 in auto, and 0 in hand or off
    raw: bool = False  # a state that is left as it is written, such as a code, Hz or amps


@dataclass(frozen=True)
class ColumnNotes:
    """What was read, dropped and skipped. Counts are of the period asked for; skipped rows, of the file."""

    column: str
    unit: str
    timezone: str
    rows: int  # valid + missing + unreadable + duplicates + conflicts + error codes
    valid: int
    missing: int
    negative: int
    duplicates: int
    conflicts: int
    unreadable: int
    unreadable_examples: list[str]
    skipped_lines: int
    skipped_examples: list[str]
    usual_s: float
    duration_s: float
    gaps: int
    gap_s: float
    first: str
    last: str
    implausible: int = 0  # error codes, and a total's dropouts and leaps
    zone_from: str = ""  # stamps, option, file or plant
    stamps: str = "start"
    currency: str | None = None  # of a price, as its ISO code where the file or the unit tells it
    unread_files: int = 0  # of a folder or archive: those without a dated row, or with other headers
    unread_examples: Sequence[str] = ()

    def summary(self) -> dict[str, Any]:
        return asdict(self) | {"sentence": self.sentence()}

    def sentence(self) -> str:
        counts = {
            "missing": self.missing,
            "left out as error codes or meter faults": self.implausible,
            "negative, taken as zero": self.negative,
            "exact duplicates": self.duplicates,
            "dropped for differing at the same time": self.conflicts,
            f"not numbers ({_quoted(self.unreadable_examples)})": self.unreadable,
            f"lines without a time skipped ({_quoted(self.skipped_examples)})": self.skipped_lines,
            f"files NOT read, with other headers or no dates ({_quoted(self.unread_examples)})": self.unread_files,
            f"gaps, {self.gap_s / 3600:,.1f} h in all": self.gaps,
        }
        remarks = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        zone = _ZONE_FROM.get(self.zone_from, "").format(self.timezone)
        ending = " Each stamp ends its interval." if self.stamps == "end" else ""
        return (
            f"Read {self.valid:,} samples of {self.column!r}{self.unit and ' in '}{self.unit}, usually "
            f"{self.usual_s:.10g} s apart, from {self.first} to {self.last}{remarks}. {zone}{ending}"
        )


@dataclass(frozen=True, eq=False)
class Log:
    """Flows in m3/s, levels in m, states from 0 to 1 and prices per kWh, under the caller's names."""

    file: str
    series: dict[str, Series]
    samples: dict[str, tuple[Times, Floats]]
    notes: dict[str, ColumnNotes]

    def summary(self) -> dict[str, Any]:
        columns = {name: notes.summary() for name, notes in self.notes.items()}
        return {"file": self.file, "columns": columns}


def _quoted(examples: Sequence[str]) -> str:
    return ", ".join(map(repr, examples))


def as_keys(text: str, table: str) -> str:
    """A message with each option of a log spelled as its key in a table of a plant file."""

    def key(flag: re.Match[str]) -> str:
        name, value = flag["name"].replace("-", "_"), (flag["value"] or "").strip("'")
        if name == "where" and value:
            value = '{{ "{}" = "{}" }}'.format(*value.partition("=")[::2])
        elif value:
            value = f'"{value}"'
        return f"[{table}] {name}{value and ' = '}{value}"

    return _FLAG.sub(key, text.replace("Pass --", "Set --").replace("pass --", "set --"))
