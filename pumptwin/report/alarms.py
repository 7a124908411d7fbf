"""What is an alarm: each kind, its priority and its words, and the readings that raise it.

The same rules serve one moment of a running station, a journal's samples and a finished run. To add an alarm,
add a row to KINDS, and raise it in `AlarmRules.flags` or `of_result`. A sentence from elsewhere is a "notice".
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gateway.control import Control
from plc_programs.modes import Mode
from twin.model.plant import Plant
from twin.model.scenario import Fault
from twin.observation import HAND, MODES, OFF
from twin.results import EMPTY_M, Result
from twin.series import Flags, Times
from twin.wording import amount, counted, listed, period

Priority = Literal["bad", "warning"]  # water or a pump is being harmed; or someone should look

BRIM_SHARE, MOST_BRIM_M = 0.01, 0.03  # a sensor may read this far under the top of a full tank
LEAST_DRY_S = 60  # a pump may overshoot the floor for a step


class Kind(NamedTuple):
    priority: Priority
    now: str
    past: str


# The most urgent come first. A kind without words is told in a sentence by whatever knows the particulars.
KINDS = {
    "spill": Kind("bad", "{} is spilling", "{} spilled"),
    "shortfall": Kind("bad", "{} cannot meet its demand", "{} did not meet its demand"),
    "dry_running": Kind("bad", "{} is running dry", "{} ran dry"),
    "reserve": Kind("bad", "{} is under its reserve", "{} was under its reserve"),
    "link_down": Kind("bad", "The link to the PLC is down", "The link to the PLC was down"),
    "no_agent": Kind("bad", "{} has hung", "{} hung"),
    "trip": Kind("bad", "{} has tripped", "{} was tripped"),
    "dead_sensor": Kind("bad", "The level sensor of {} is dead", "The level sensor of {} was dead"),
    "fallback": Kind("bad", "The PLC has lost a level or its I/O", "The PLC had lost a level or its I/O"),
    "high_float": Kind("warning", "{} is at its high float", "{} was at its high float"),
    "low_float": Kind("warning", "{} is at its low float", "{} was at its low float"),
    "frozen": Kind("warning", "The level of {} is frozen, or nothing flows", "The level of {} was frozen"),
    "not_following": Kind(
        "warning", "The PLC is not following the setpoints", "The PLC did not follow the setpoints"
    ),
    "stood_down": Kind("warning", "", ""),
    "steering": Kind("warning", "", ""),
    "rule": Kind("warning", "{} breaks the rule", "{} broke the rule"),
    "cut_out": Kind("warning", "The dry-run cut-out holds {} off", "The dry-run cut-out held {} off"),
    "hand": Kind("warning", "{} is in hand", "{} was in hand"),
    "off": Kind("warning", "{} is out of service", "{} was out of service"),
    "prices": Kind("warning", "", ""),
    "drift": Kind("warning", "", ""),
    "notice": Kind("warning", "", ""),
}
_FAULT_KINDS = {"trip": "trip", "hand": "hand", "off": "off", "dead": "dead_sensor"}
_OF_DRIVES = ("dry_running", "trip", "cut_out", "hand", "off")


class Alarm(NamedTuple):
    """`part` names a tank, pump or controller. `detail` ends the sentence, and is the whole of a notice."""

    kind: str
    part: str = ""
    detail: str = ""

    @property
    def priority(self) -> Priority:
        return KINDS[self.kind].priority

    @property
    def of_drive(self) -> bool:
        """A pump may have its tank's name."""
        return self.kind in _OF_DRIVES

    def _sentence(self, opening: str) -> str:
        return f"{opening.format(self.part)} {self.detail}".strip().removesuffix(".") + "."

    @property
    def text(self) -> str:
        """While it stands."""
        return self._sentence(KINDS[self.kind].now)

    @property
    def past_text(self) -> str:
        return self._sentence(KINDS[self.kind].past)

    def lasting(self, duration_s: float) -> "Alarm":
        """With its total over a run, unless it has particulars of its own."""
        return self if self.detail else self._replace(detail=f"for {period(duration_s)} in all")

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "part": self.part,
            "of_drive": self.of_drive,
            "priority": self.priority,
            "text": self.text,
        }


class Spell(NamedTuple):
    """The time for which an alarm stood."""

    start_ms: int
    end_ms: int
    alarm: Alarm


def notice(sentence: str) -> Alarm:
    return Alarm("notice", detail=sentence)


def fault_alarm(fault: Fault) -> Alarm:
    part = fault.pump or fault.tank or ""
    if fault.kind in _FAULT_KINDS:
        return Alarm(_FAULT_KINDS[fault.kind], part)
    sentence = {
        "capacity": f"{part} moved {fault.capacity or 0:.0%} of its flow",
        "noise": f"The level sensor of {part} had noise of {fault.sigma_m} m",
        "stuck": f"The level sensor of {part} was stuck",
        "drift": f"The level sensor of {part} drifted by {fault.drift_m_per_h} m an hour",
    }
    return notice(sentence[fault.kind])._replace(part=part)


def of_steering(sentences: Iterable[str], control: Control) -> list[Alarm]:
    """The alarms of a Writer."""
    stood_down = control.why if control.who == "other" else None
    return [Alarm("stood_down" if each == stood_down else "steering", detail=each) for each in sentences]


def of_mode(mode: Mode | None, levels_m: Sequence[float]) -> list[Alarm]:
    """A program on its fallback, unless a dead sensor already tells of it."""
    return [Alarm("fallback")] if mode == Mode.FALLBACK and np.isfinite(levels_m).all() else []


def by_urgency(alarms: Sequence[Alarm]) -> list[Alarm]:
    places = {kind: place for place, kind in enumerate(KINDS)}
    return sorted(dict.fromkeys(alarms), key=lambda alarm: places[alarm.kind])


class Moment(Protocol):
    """An Observation, or the Readings of a PLC."""

    @property
    def levels_m(self) -> list[float]: ...
    @property
    def applied(self) -> list[float]: ...
    @property
    def tripped(self) -> list[bool]: ...
    @property
    def dry(self) -> list[bool]: ...
    @property
    def modes(self) -> Sequence[Any]: ...
    @property
    def high_floats(self) -> list[bool]: ...
    @property
    def low_floats(self) -> list[bool]: ...


class AlarmRules:
    """The limits of one plant."""

    def __init__(self, plant: Plant) -> None:
        self.plant, tanks = plant, plant.tanks.values()
        heights_m = np.array([tank.height_m for tank in tanks])
        self._spill_m = np.minimum(
            heights_m - np.minimum(BRIM_SHARE * heights_m, MOST_BRIM_M),
            np.nextafter(list(plant.spill_levels_m.values()), np.inf),
        )
        self._spill_m[np.isin(list(plant.tanks), list(plant.closed_tanks))] = np.inf
        self._reserves_m = np.array([tank.reserve_m or -np.inf for tank in tanks])
        drawn = {demand.tank for demand in plant.demands.values() if not demand.drains_freely}
        self._supplies = np.array([name in drawn for name in plant.tanks], bool)
        places = {name: place for place, name in enumerate(plant.tanks)}
        sources = [part.source if name in plant.pumps else None for name, part in plant.actuators.items()]
        self._sucks = np.array([source is not None for source in sources], bool)
        self._sources = np.array([places[source] if source else 0 for source in sources], np.int64)

    def parts(self, kind: str) -> list[str]:
        """What the columns of that kind's flags stand for."""
        return list(self.plant.actuators if kind in _OF_DRIVES else self.plant.tanks)

    def flags(
        self,
        levels_m: ArrayLike,
        settings: ArrayLike,
        *,
        tripped: ArrayLike = False,
        dry: ArrayLike = False,
        modes: ArrayLike = 0,
        high_floats: ArrayLike = False,
        low_floats: ArrayLike = False,
        frozen: ArrayLike = False,
    ) -> dict[str, Flags]:
        """Where each kind stands. A row is a moment and a column a part. A level that cannot be used is NaN."""
        levels_m, running = np.atleast_2d(levels_m), np.atleast_2d(settings) > 0
        found = {
            "spill": levels_m >= self._spill_m,
            "shortfall": self._supplies & (levels_m <= EMPTY_M),
            "dry_running": running & self._sucks & (levels_m[:, self._sources] <= EMPTY_M),
            "reserve": levels_m < self._reserves_m,
            "trip": tripped,
            "dead_sensor": np.isnan(levels_m) & ~np.asarray(frozen, bool),
            "high_float": high_floats,
            "low_float": low_floats,
            "frozen": frozen,
            "cut_out": dry,
            "hand": np.equal(modes, HAND),
            "off": np.equal(modes, OFF),
        }
        return {
            kind: np.broadcast_to(np.asarray(each, bool), (running if kind in _OF_DRIVES else levels_m).shape)
            for kind, each in found.items()
        }

    def standing(
        self, now: Moment, others: Sequence[Alarm] = (), *, link_up: bool = True, frozen: ArrayLike = False
    ) -> list[Alarm]:
        """The alarms of one moment with the caller's `others`, the most urgent first.

        A link that is down is one alarm, since nothing is then known of the station.
        """
        if not link_up:
            return by_urgency([Alarm("link_down"), *others])
        flags = self.flags(
            now.levels_m,
            now.applied,
            tripped=now.tripped,
            dry=now.dry,
            modes=[MODES.get(mode, mode) for mode in now.modes],
            high_floats=now.high_floats,
            low_floats=now.low_floats,
            frozen=frozen,
        )
        return by_urgency([*self.flagged(flags), *others])

    def flagged(self, flags: Mapping[str, Flags]) -> dict[Alarm, Flags]:
        """Each alarm that stands in any row, with its column."""
        return {
            Alarm(kind, self.parts(kind)[column]): each[:, column]
            for kind, each in flags.items()
            for column in np.flatnonzero(each.any(axis=0))
        }

    def spells(
        self, flags: Mapping[str, Flags], starts_ms: Times, ends_ms: Times, apart_ms: int = 0
    ) -> list[Spell]:
        """In time order, from rows with these times. Those no more than `apart_ms` apart are one."""
        spells = []
        for alarm, stands in self.flagged(flags).items():
            begun_ms, ended_ms = starts_ms[stands], ends_ms[stands]
            breaks = begun_ms[1:] - ended_ms[:-1] > apart_ms
            firsts_ms, lasts_ms = begun_ms[np.append(True, breaks)], ended_ms[np.append(breaks, True)]
            spells += [Spell(*ms, alarm) for ms in zip(firsts_ms.tolist(), lasts_ms.tolist(), strict=True)]
        return sorted(spells)


def _totals(parts: Mapping[str, Any], field: str, least: float = 0) -> dict[str, float]:
    """Of the parts that have any, the largest first. Older results lack some fields."""
    found = {name: part[field] for name, part in parts.items() if (part.get(field) or 0) > least}
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _of_totals(result: Mapping[str, Any]) -> Iterator[Alarm]:
    tanks = result["tanks"]
    if spilled := _totals(tanks, "overflow_m3"):
        detail = f"{amount(sum(spilled.values()))} m³ in {counted(result['spills'], 'spill')}"
        yield Alarm("spill", listed(spilled), detail)
    elif result["spills"] is None:
        yield Alarm("spill", "A tank", "an amount that its level cannot show")
    if short := _totals(tanks, "shortfall_m3"):
        yield Alarm("shortfall", listed(short), f"by {amount(sum(short.values()))} m³")
    if dry := _totals(result.get("pumps", {}), "dry_s", LEAST_DRY_S):
        yield Alarm("dry_running", listed(dry), f"for {'up to ' * (len(dry) > 1)}{period(max(dry.values()))}")
    if low := _totals(tanks, "below_reserve_s"):
        yield Alarm("reserve", listed(low), f"for {period(result['below_reserve_s'])}")
    for tank, dead_s in _totals(tanks, "dead_sensor_s").items():
        yield Alarm("dead_sensor", tank, f"for {dead_s / 3600:.3g} h")
    for rule, count in result.get("rule_breaches", {}).items():
        if count:
            where = [name for name, tank in tanks.items() if tank.get("rule_breaches", {}).get(rule)]
            lasted = (
                f", for {period(result['rule_breach_s'][rule])} in all" if "rule_breach_s" in result else ""
            )
            yield Alarm("rule", listed(where) or "The station", f"{rule} {counted(count, 'time')}{lasted}")


def note_raised(result: Result, alarms: Sequence[Alarm]) -> None:
    """Keep alarms that only the running command could see, with their kinds for `of_result`."""
    if alarms := by_urgency(alarms):
        result.notes["raised"] = [alarm._asdict() for alarm in alarms]
        result.alarms.extend(alarm.past_text for alarm in alarms if alarm.past_text not in result.alarms)


def of_result(result: Mapping[str, Any]) -> list[Alarm]:
    """The alarms of one entry of summary.json's results, with one for all the parts that share a kind."""
    alarms = [Alarm(**each) for each in result.get("raised", ())]
    kinds = {alarm.kind for alarm in alarms}
    alarms += [alarm for alarm in _of_totals(result) if alarm.kind not in kinds]
    told = {alarm.past_text for alarm in alarms}
    alarms += [notice(sentence) for sentence in result.get("alarms", ()) if sentence not in told]
    if failure := result.get("guard", {}).get("last_error"):
        alarms.append(notice(f"The guard took over after {failure}"))
    return by_urgency(alarms)
