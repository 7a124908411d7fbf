"""What a caller asks of a log, and what comes back."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Literal
from zoneinfo import ZoneInfo

from twin.series import Floats, Series, Times

Quantity = Literal["flow", "level", "state", "price"]


@dataclass(frozen=True)
class LogOptions:
    unit: str | None = None  # of the flows
    timezone: str | None = None
    start: str | None = None  # local time
    end: str | None = None  # local time, exclusive
    date_order: str | None = None  # dmy, mdy or ymd
    max_gap: str | float | None = None
    decimal: str | None = None  # point or comma


@dataclass(frozen=True)
class Column:
    header: str | None = None  # a header or a tag; None takes the only possible one
    quantity: Quantity = "flow"
    unit: str | None = None  # used where neither the file nor the options give one
    selector: bool = False  # a state that is 1 in auto, and 0 in hand or off


@dataclass(frozen=True)
class ColumnNotes:
    """What was read, dropped and skipped. Counts are of the period asked for; skipped rows, of the file."""

    column: str
    unit: str
    timezone: str
    rows: int  # valid + missing + unreadable + duplicates + conflicts
    valid: int
    missing: int
    negative: int
    duplicates: int
    conflicts: int
    unreadable: int
    unreadable_examples: list[str]
    skipped_lines: int
    skipped_examples: list[str]
    in_skipped_hour: int
    usual_s: float
    duration_s: float
    gaps: int
    gap_s: float
    first: str
    last: str

    def sentence(self) -> str:
        counts = {
            "missing": self.missing,
            "negative, taken as zero": self.negative,
            "exact duplicates": self.duplicates,
            "dropped for differing at the same time": self.conflicts,
            f"not numbers ({_quoted(self.unreadable_examples)})": self.unreadable,
            f"lines without a time skipped ({_quoted(self.skipped_examples)})": self.skipped_lines,
            f"gaps, {self.gap_s / 3600:,.1f} h in all": self.gaps,
        }
        remarks = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        if self.in_skipped_hour:
            remarks += (
                f". Dropped {self.in_skipped_hour:,} in the hour that {self.timezone} skips in spring: if the "
                f"logger keeps standard time all year, pass --timezone {_standard_time(self.timezone)}"
            )
        return (
            f"Read {self.valid:,} samples of {self.column!r} in {self.unit}, usually {self.usual_s:.10g} s "
            f"apart, from {self.first} to {self.last}{remarks}."
        )


@dataclass(frozen=True, eq=False)
class Log:
    """Flows in m3/s, levels in m, states from 0 to 1 and prices per kWh, under the caller's names."""

    file: str
    series: dict[str, Series]
    samples: dict[str, tuple[Times, Floats]]
    notes: dict[str, ColumnNotes]

    def summary(self) -> dict[str, Any]:
        columns = {
            name: {**asdict(notes), "sentence": notes.sentence()} for name, notes in self.notes.items()
        }
        return {"file": self.file, "columns": columns}


def _standard_time(zone: str) -> str:
    seasons = [datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    return str(timezone(min(season.utcoffset() or timedelta() for season in seasons)))


def _quoted(examples: list[str]) -> str:
    return ", ".join(map(repr, examples))
