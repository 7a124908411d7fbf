"""What an engine's importer hands to the check: a plant's keys, its log, and the engine's own figures."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from twin.clock import is_weekend
from twin.engines.models import Model
from twin.engines.sections import lines
from twin.series import Floats, Times

Keys = dict[str, Any]  # one of a plant file's tables
CONTROL_INTERVAL_S = 300
SHOWN_PARTS = 8


@dataclass(frozen=True)
class Note:
    kind: Literal["not represented", "assumed"]
    text: str
    parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        more = f" and {len(self.parts) - SHOWN_PARTS} more" if len(self.parts) > SHOWN_PARTS else ""
        return f"{', '.join(self.parts[:SHOWN_PARTS])}{more}: {self.text}" if self.parts else self.text


class Notes:
    """Each text once, with all the parts that it concerns."""

    def __init__(self) -> None:
        self._parts: dict[Note, dict[str, None]] = {}

    def assume(self, text: str, *names: str) -> None:
        self._parts.setdefault(Note("assumed", text), {}).update(dict.fromkeys(names))

    def leave_out(self, text: str, *names: str) -> None:
        self._parts.setdefault(Note("not represented", text), {}).update(dict.fromkeys(names))

    def listed(self) -> list[Note]:
        notes = [Note(note.kind, note.text, tuple(parts)) for note, parts in self._parts.items()]
        return sorted(notes, key=lambda note: note.kind == "assumed")


class Figures(NamedTuple):
    """Of one pump or of all, under the model's own controls. Cost is that of energy alone."""

    pumped_m3: float
    spilled_m3: float
    starts: int
    cost: float


@dataclass
class Log:
    """Mean flows in m3/s over rows of one length, by the name of the plant's flow."""

    start: datetime
    row_s: int
    rows: int
    taken: Collection[str]  # names that a flow cannot have
    flows_m3s: dict[str, Floats] = field(default_factory=dict)

    @property
    def edges_ms(self) -> Times:
        return np.datetime64(self.start, "ms").astype(np.int64) + np.arange(self.rows + 1) * 1000 * self.row_s

    def add(self, table: Keys, name: str, flow_m3s: Floats, keys: Keys) -> str:
        """Put a flow in the log and in the plant's table, and give the name that it got."""
        while name in self.taken or name in self.flows_m3s:
            name += "_"
        self.flows_m3s[name] = np.maximum(flow_m3s, 0).round(9) + 0.0  # adding clears the sign of a zero
        table[name] = keys | {"column": f"{name} (m3/s)"}
        return name

    def usual_day(self, flow_m3s: Floats) -> Keys:
        """The keys from which `run` generates a flow: its mean, in the shape of its median day."""
        keys: Keys = {"flow_m3s": (mean_m3s := max(float(flow_m3s.mean()), 0.0))}
        times_ms = self.edges_ms[:-1]
        hours, weekend = times_ms // 3_600_000 % 24, is_weekend(times_ms)
        days = {}
        for key, chosen in (("hourly_factors", ~weekend), ("weekend_hourly_factors", weekend)):
            if len(np.unique(hours[chosen])) == 24:
                days[key] = np.array([np.median(flow_m3s[chosen & (hours == hour)]) for hour in range(24)])
        if not days or not mean_m3s:
            return keys
        first = next(iter(days.values()))
        if np.allclose(first, days.get("weekend_hourly_factors", first), rtol=0.01):
            days = {"hourly_factors": first}
        base_m3s = max(
            mean_m3s - np.average([day.mean() for day in days.values()], weights=[5, 2][: len(days)]), 0
        )
        factors = {key: np.maximum((day + base_m3s) / mean_m3s, 0).round(3) for key, day in days.items()}
        return keys | {
            key: day.tolist() for key, day in factors.items() if np.ptp(list(factors.values())) > 0.01
        }


@dataclass(frozen=True)
class Draft:
    keys: Keys
    log: Log
    notes: Notes
    engine: Figures
    pumps: Mapping[str, Figures]
    doubts: tuple[str, ...] = ()  # what may explain a mismatch
    obstacle: str = ""  # why there can be no twin at all


class Reading(NamedTuple):
    """One way to read the engine's run. The defaults keep most of the model's own physics."""

    fitted_storage: bool = True  # or as the probes found it
    rated_pumps: bool = False  # each gives what it was seen to give at each level, in place of its own curve
    balanced_inflow: bool = (
        False  # from each tank's level and outflows, in place of the flows into its sewers
    )
    step_factor: float = 1.0


def timing(step_s: int) -> Keys:
    return {"step_s": step_s, "control_interval_s": step_s * round(CONTROL_INTERVAL_S / step_s)}


def network_digest(model: Model, sections: Iterable[str]) -> str:
    """The same for every model of one network, whatever its weather, dates and controls."""
    words = [[word.upper() for word in line] for section in sections for line in lines(model.text, section)]
    return hashlib.sha256(repr(sorted(words)).encode()).hexdigest()[:16]
