"""What the names in a tag map mean, and how a map fits a plant.

A name is `<tank>.level`, `<pump>.setting` and so on, or a bare word such as `elapsed`. A valve has the signals
of a pump. A map may leave out whatever its program lacks, and may hold other tags, which are ignored.
"""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from gateway.links.link import Reading
from gateway.lockstep import ACKNOWLEDGE, COUNT, SEQUENCE
from plc_programs.errors import ProgramError
from plc_programs.tags import DataType, Tag, TagMap
from plc_programs.wiring import LAYOUTS
from twin.clock import DAY_MS, week_ms
from twin.errors import RunError
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.observation import AUTO, HAND, OFF, Observation
from twin.wording import listed

RESET, BALLOT_ONLY, HEARTBEAT, ENABLE = "reset", "ballot_only", "heartbeat", "enable"
MARKER, LAYOUT, FOLLOWING, ALARM = "marker", "layout", "following", "alarm"
MODE = "mode"  # see plc_programs.modes
STAMP = re.compile(r"stamp\d+")
BEATS = 32_767  # A counter of ours runs from 1 to this, which fits any register.

_MINUTE_MS = 60_000
_WIDEST_SETTING = (-0.5, 1.5)  # Beyond this a tag has the wrong scale.


class Signal(NamedTuple):
    table: str  # of an Observation
    field: str = ""  # of that table; none for a signal that the plant does not give
    to_si: Callable[[Any], Any] = operator.pos
    unit: str = ""
    steady: bool = False  # It seldom changes, so a link need not send it with every step.


SIGNALS = {
    "level": Signal("gauges", "level_m", unit="m"),
    "level_ok": Signal("gauges", "good", steady=True),
    "high_float": Signal("gauges", "high_float", steady=True),
    "low_float": Signal("gauges", "low_float", steady=True),
    "applied": Signal("drives", "applied"),
    "running": Signal("drives", "applied", lambda applied: applied > 0, steady=True),
    "tripped": Signal("drives", "tripped", steady=True),
    "dry": Signal("drives", "dry", steady=True),
    "auto": Signal("drives", "mode", lambda mode: mode == AUTO, steady=True),
    "hand": Signal("drives", "mode", lambda mode: mode == HAND, steady=True),
    "off": Signal("drives", "mode", lambda mode: mode == OFF, steady=True),
    "flow": Signal("meters", "flow_m3s", unit="m3/s"),
    "elapsed": Signal("panel", "elapsed_ms", lambda ms: ms / 1000, "s"),
    "clock": Signal("panel", "local_ms", lambda ms: week_ms(ms) // _MINUTE_MS * 60, "s"),
    "clock_ms": Signal("panel", "local_ms", lambda ms: ms % _MINUTE_MS / 1000, "s"),
    "time_of_day": Signal("panel", "local_ms", lambda ms: ms % DAY_MS / 1000, "s"),
    "price": Signal("panel", "price_per_kwh"),
    "io_pulse": Signal(
        "panel", "running_ms", lambda ms: ms % 32_749
    ),  # a prime, so that every step changes it
    # In the twin the clock is always right, and the operator always allows an agent.
    **dict.fromkeys(("clock_valid", ENABLE), Signal("panel", "step_ms", lambda ms: ms > 0, steady=True)),
    **dict.fromkeys(("setting", "run", "ballot", "setpoint"), Signal("drives")),
    **dict.fromkeys(("start_level", "stop_level"), Signal("drives", unit="m")),
    **dict.fromkeys((SEQUENCE, ACKNOWLEDGE, COUNT, RESET, BALLOT_ONLY, HEARTBEAT), Signal("panel")),
    **dict.fromkeys((MARKER, LAYOUT, FOLLOWING, ALARM, MODE), Signal("panel")),
}
_OWNERS = {"gauges": "tank", "drives": "pump or valve", "meters": "meter"}


class Signals:
    """A tag map, checked against a plant. `found["level"]` gives the tag of each row that has one."""

    def __init__(self, plant: Plant, tags: TagMap) -> None:
        self.plant, self.tags = plant, tags
        self.found: dict[str, dict[int, str]] = {signal: {} for signal in SIGNALS}
        parts: dict[str, Iterable[str]] = {
            "gauges": plant.tanks,
            "drives": plant.actuators,
            "meters": plant.meters,
            "panel": [""],
        }
        self._rows = {table: {name: row for row, name in enumerate(own)} for table, own in parts.items()}
        for name in tags.tags:
            self._place(name)
        if not any(self.found[signal] for signal in ("level", "high_float", "low_float")):
            raise ProgramError(f'The tag map has no level. Add [tags."{next(iter(plant.tanks))}.level"].')
        if (SEQUENCE in tags) != (ACKNOWLEDGE in tags):
            raise ProgramError(
                f"Lock-step needs both {SEQUENCE} and {ACKNOWLEDGE}. Add the other to the tag map."
            )

    def _place(self, name: str) -> None:
        owner, _, word = name.rpartition(".")
        signal = SIGNALS.get(word)
        if signal and owner in self._rows[signal.table]:
            tag = self.tags[name]
            if tag.unit and tag.si_unit != signal.unit:
                measure = f"a unit such as {signal.unit}" if signal.unit else "% or no unit"
                raise ProgramError(
                    f"Tag {name} cannot be in {tag.unit}. Give {measure}, and a scale to match."
                )
            self.found[word][self._rows[signal.table][owner]] = name
        elif signal and signal.table in ("gauges", "drives"):
            names = list(self._rows[signal.table])
            remedy = suggest(owner, names) if owner else f'Write [tags."{"".join(names[:1])}.{word}"].'
            raise ProgramError(
                f"Tag {name}: {self.plant.name} has no {_OWNERS[signal.table]} called {owner!r}. {remedy}"
            )
        elif not signal:
            own = [known for known, each in SIGNALS.items() if owner in self._rows[each.table]]
            for close in get_close_matches(word.lower(), own, n=1, cutoff=0.85):
                raise ProgramError(f"Tag {name} is no signal. Did you mean {name.removesuffix(word)}{close}?")

    def names(self, *signals: str) -> list[str]:
        return [name for signal in signals for name in self.found[signal].values()]

    def measured(self) -> list[str]:
        """The signals in the map that the plant gives."""
        return [word for word, signal in SIGNALS.items() if signal.field and self.found[word]]

    def lacking(self, *signals: str) -> list[str]:
        """The pumps and valves that have none of these signals."""
        return [
            name
            for name, row in self._rows["drives"].items()
            if all(row not in self.found[s] for s in signals)
        ]

    def elsewhere(self) -> list[str]:
        """The pumps and valves of the tanks at which the map sets none. They are taken to be another PLC's."""
        unset, parts = set(self.lacking("setting", "run")), self.plant.actuators
        worked = {part.tank for name, part in parts.items() if name not in unset}
        return [name for name, part in parts.items() if part.tank not in worked]

    def require(self, signal: str, purpose: str) -> None:
        if SIGNALS[signal].table == "panel":
            missing = [] if signal in self.tags else [signal]
        else:
            lacking, elsewhere = self.lacking(signal), self.elsewhere()
            if lacking and lacking == elsewhere and self.found[signal]:
                raise ProgramError(
                    f"{purpose} needs a program for all of {self.plant.name}, but this one leaves out "
                    f"{listed(lacking)}. Export the whole plant, or let this station run its own policy."
                )
            missing = [f"{name}.{signal}" for name in lacking]
        if missing:
            raise ProgramError(
                f"{purpose} needs the tag {missing[0]}. Add it to the program and its tag map."
            )

    def require_outputs(self) -> None:
        if self.plant.actuators and not self.names("setting", "run"):
            first = next(iter(self.plant.actuators))
            raise ProgramError(f'The tag map sets no pump or valve. Add [tags."{first}.setting"].')

    def remarks(self) -> dict[str, str]:
        """For a result."""
        elsewhere = self.elsewhere()
        fates = {
            "the program left it off": [n for n in self.lacking("setting", "run") if n not in elsewhere],
            "the plant file's level switches ran it": elsewhere,
        }
        said = [
            f"The tag map has no setting for {', '.join(own)}, so {fate}."
            for fate, own in fates.items()
            if own
        ]
        return {"remark": " ".join(said)} if said else {}

    def check_layout(self, reading: Reading, program: str) -> None:
        """Any other number there comes from a program that was not exported, and says nothing."""
        if not reading.good and LAYOUTS.start <= reading.value < LAYOUTS.stop:
            raise ProgramError(
                f"{program} was made for another plant or build than this tag map. Export the program again "
                "from this plant, or give its own map with --tags."
            )


class Sampler:
    """The values of some signals' tags, kept up with an observation that changes in place."""

    def __init__(self, signals: Signals, observation: Observation, words: Iterable[str]) -> None:
        tags = signals.tags
        self.values: dict[str, float] = {}
        self._dead = {name: tags[name].decode(dead_raw(tags[name])) for name in signals.names("level")}
        places: dict[tuple[str, str], list[tuple[str, int, Callable[[Any], Any]]]] = defaultdict(list)
        for word in words:
            table, field, to_si, _, _ = SIGNALS[word]
            places[table, field] += [(name, row, to_si) for row, name in signals.found[word].items()]
        # This runs on every step, and a memoryview is the quickest way to read a field.
        self._columns = [getattr(observation, table)[field].data for table, field in places]
        self._places = list(places.values())
        self._seen: list[Any] = [None] * len(places)

    def update(self) -> dict[str, float]:
        """Bring `values` up to date, and return those that have changed."""
        seen, changed = list(map(memoryview.tolist, self._columns)), {}
        if seen != self._seen:
            for column, before, places in zip(seen, self._seen, self._places, strict=True):
                for name, row, to_si in places if column != before else ():
                    value = to_si(column[row]) if column[row] == column[row] else self._dead[name]
                    if value != self.values.get(name):
                        self.values[name] = changed[name] = value
            self._seen = seen
        return changed


def dead_raw(tag: Tag, kind: DataType | None = None) -> int:
    """How a dead sensor reads: outside the tag's valid range if it has one, and otherwise as a broken loop."""
    kind, (low, high) = kind or tag.data_type, tag.valid_si
    candidates = (0, int(min(kind.high, 2**31 - 1)) if kind else BEATS, -1 if not kind or kind.low else 0)
    return next((raw for raw in candidates if not low <= tag.decode(raw) <= high), 0)


def setting_bounds(tag: Tag) -> tuple[float, float]:
    return tag.valid_si if tag.valid else _WIDEST_SETTING


def bad_setting(name: str, value: float) -> str:
    return (
        f"The program gave {value:g} for {name}, where 0 is off and 1 is full. "
        "Check the tag's scale, unit and valid range."
    )


def is_bit(tag: Tag) -> bool:
    return tag.data_type is not None and tag.data_type.bits == 1


def next_beat(tags: TagMap, beat: int) -> int:
    """The heartbeat after `beat`. A counter is never 0, which tells the program that the agent has left."""
    return 1 - beat % 2 if is_bit(tags[HEARTBEAT]) else beat % BEATS + 1


def setpoints(signals: Signals, settings: list[float], observation: Observation) -> dict[str, float]:
    """An agent's settings as the values of its tags, rounded as the twin rounds them."""
    if not math.isfinite(sum(settings)):
        when = f"{observation.time:%Y-%m-%d %H:%M:%S}"
        raise RunError(f"The controller gave a setting that is not a number at {when}.")
    values = {}
    for row, name in signals.found["setpoint"].items():
        notches = 1 if is_bit(signals.tags[name]) else 1000
        values[name] = math.floor(min(max(settings[row], 0.0), 1.0) * notches + 0.5) / notches
    return values
