"""Moves a PLC's start and stop levels over a link, and puts them back."""

import math
import time
from contextlib import suppress

from gateway.control import Control
from gateway.links.addresses import OPC_UA
from gateway.links.link import OUT_OF_RANGE, Client, LinkError
from gateway.signals import Signals
from gateway.steering.level import Level
from gateway.steering.record import LevelRecord
from gateway.steering.station import Move, Station
from plc_programs.errors import ProgramError
from twin.errors import InputError, RunError
from twin.observation import Observation

WRITES_PER_DAY = 48  # to each level. Flash that takes 100,000 writes then lasts over five years at the worst.
SCAN_S = 0.25  # for the program to clamp a value. A later change is taken for an operator's.
LEAVING_S = 10.0  # for which a PLC that has stopped answering is tried
_LEAVING_ROUNDS = 8


def steers_by_levels(signals: Signals) -> bool:
    """Whether the map has start and stop levels. ProgramError if it has too little to steer by."""
    found, names = signals.found, list(signals.plant.actuators)
    for row in found["start_level"].keys() ^ found["stop_level"].keys():
        raise ProgramError(f"Steering needs both {names[row]}.start_level and {names[row]}.stop_level.")
    unseen = signals.lacking("running", "run", "applied", "setting")
    for name in (names[row] for row in found["start_level"] if names[row] in unseen):
        raise ProgramError(f'Steering must see whether {name} runs. Add [tags."{name}.running"].')
    return bool(found["start_level"])


def restore_levels(signals: Signals, link: Client) -> None:
    """Put back what an earlier run left, if it can be done, and unless that run is still going."""
    with suppress(RunError, ProgramError):
        if steers_by_levels(signals):
            LevelWriter(signals, link).close()


class LevelWriter:
    """`scan_s` is the wait between a write and its reading back. None leaves that to the next `send`, for a
    program that scans in between. Without `recorded`, nothing is kept on disk.
    """

    def __init__(
        self,
        signals: Signals,
        link: Client,
        writes_per_day: float = WRITES_PER_DAY,
        scan_s: float | None = SCAN_S,
        recorded: bool = True,
    ) -> None:
        if not writes_per_day >= 1:
            raise InputError(f"--level-writes must be 1 or more, not {writes_per_day:g}.")
        self._link, self._scan_s = link, scan_s
        parts = list(signals.plant.actuators.values())
        works = dict.fromkeys((parts[row].tank, parts[row].fills) for row in signals.found["start_level"])
        self._stations = [Station(signals, *work, writes_per_day) for work in works]
        self._levels = {level.name: level for station in self._stations for level in station.levels}
        link.check_writable(self._levels)
        link.keep_whole(self._levels)
        self._drives = Observation(signals.plant).drives
        self.events: list[str] = []  # for the caller to show and remove
        self._unfit: dict[Station, str] = {}  # by station, once its original levels are back and known
        self._unread = self._stood_down = self._left = ""
        self._now_s, self._written_at, self._closed = 0.0, -math.inf, False
        self._record = LevelRecord(link.url) if recorded else None
        for level in self._levels.values():
            if self._record and (entry := self._record.entries.get(self._place(level))):
                level.resume(entry)
        self._first_look = True

    @property
    def writes(self) -> int:
        return sum(level.writes for level in self._levels.values())

    @property
    def following(self) -> bool:
        return self.control.who == "agent" and all(station.following for station in self._stations)

    @property
    def control(self) -> Control:
        if self._stood_down:
            return Control("other", self._stood_down)
        if self._closed:
            return Control("plc", self.farewell)
        if self._unread:
            return Control("plc", f"The PLC keeps the start and stop levels that it has. {self._unread}")
        reasons = [self._unfit.get(station) or station.why_not for station in self._stations]
        if all(reasons):
            return Control("plc", " ".join(dict.fromkeys(reasons)))
        return Control("agent", " ".join(["It steers by the start and stop levels.", *filter(None, reasons)]))

    @property
    def restored(self) -> bool:
        return self._closed and not self._left

    @property
    def farewell(self) -> str:
        """What `close` left in the PLC."""
        return self._left or "No level is left where the agent put it."

    @property
    def alarms(self) -> list[str]:
        alarms = [self._left, self._stood_down, self._unread]
        if not self._stood_down:
            alarms += [self._unfit.get(each) or each.unheeded for each in self._stations]
            alarms += [
                each.why_not for each in self._stations if each in self._unfit and not self._unfit[each]
            ]
        return list(filter(None, alarms + [level.alarm for level in self._levels.values()]))

    def send(self, settings: list[float], observation: Observation) -> None:
        """Call it on every poll, whether or not the settings have changed."""
        self._now_s = observation.time_ms / 1000
        for _ in range(2):  # to widen bands, and then to narrow them
            if not self._look():
                return
            moves = [
                move for station in self._stations for move in self._moves(station, settings, observation)
            ]
            if not self._write(moves) or self._scan_s is None:
                return
        self._look()

    def _moves(self, station: Station, settings: list[float], observation: Observation) -> list[Move]:
        if self._stood_down:
            return station.restoring_moves()
        if station not in self._unfit:
            if any(level.moved or level.sent for level in station.levels):
                station.why_not = "The levels that an earlier run left are being put back."
                return station.restoring_moves()
            self._unfit[station] = station.begin(self._drives)
        return [] if self._unfit[station] else station.moves(settings, observation)

    def _look(self) -> bool:
        """Read every level. False if that fails, and then nothing may be written."""
        time.sleep(max(self._written_at + (self._scan_s or 0) - time.monotonic(), 0))
        readings = self._link.read(self._levels)
        faults = [
            f"{name}: {each.fault}"
            for name, each in readings.items()
            if not each.good and (each.fault != OUT_OF_RANGE or not math.isfinite(each.value))
        ]
        levels_m = {name: each.value for name, each in readings.items()}
        faults += [
            f"The levels of {switch.name} are zero, as at start-up."
            for station in self._stations
            for switch in station.switches
            if all(levels_m[each.name] == each.tag.decode(0) for each in (switch.start, switch.stop))
        ]
        self._unread = next(iter(faults), "")
        if faults:
            for level in self._levels.values():
                level.fresh = False
            return False
        changed = [
            level for each in self._stations for level in each.see(levels_m, self._now_s, self._drives)
        ]
        if self._first_look:
            self._first_look = False
            self._announce()
        elif changed and not self._stood_down:
            self._stood_down = (
                f"Someone else set {changed[0].name} to {levels_m[changed[0].name]:g} m, so the agent has stood "
                "down. That level stays, and the others go back where that is safe."
            )
        self._save()
        return True

    def _announce(self) -> None:
        levels = self._levels.values()
        for level in levels:
            level.forget_failures()
        if any(level.moved for level in levels):
            self.events.append("An earlier run left levels moved. They are put back first.")
        listed = ", ".join(f"{level.name} {level.sign * level.original:g} m" for level in levels)
        self.events.append(f"The original levels are {listed}.")

    def _write(self, moves: list[Move]) -> bool:
        """One request for each level, because no PLC promises to take two in the same scan."""
        for level, to in moves:
            level.note_write(to)
            try:
                self._save()
            except OSError:
                level.sent = None
                raise
            try:
                self._link.write({level.name: level.sign * to})
            except LinkError:  # It may yet land, and reading back will tell.
                break
            except RunError as refusal:
                level.note_refusal(str(refusal))
                break
            finally:
                self._written_at = time.monotonic()
        return bool(moves)

    def _save(self) -> None:
        if self._record:
            try:
                self._record.update({self._place(each): each.to_record() for each in self._levels.values()})
            except OSError:
                if not self._closed:  # A full disk must not keep the levels from going back.
                    raise

    def _place(self, level: Level) -> str:
        point = level.tag.point
        if point is None or self._link.url.startswith(OPC_UA):
            return str(self._link.tags.node(level.name))
        return f"{point.table} {point.address}"

    def close(self) -> None:
        """Put the original levels back. If that fails it stands in `alarms`, and the next start does it."""
        if self._closed:
            return
        self._closed, self._scan_s = True, self._scan_s or 0
        for _ in range(_LEAVING_ROUNDS):
            with suppress(KeyboardInterrupt):  # A second Ctrl-C must not leave the levels half way.
                self._restore()
                break
        if left := [level for level in self._levels.values() if level.moved or level.sent]:
            listed = ", ".join(f"{level.name} to {level.sign * level.original:g} m" for level in left)
            again = ", or start pumptwin again with this PLC" if self._record else ""
            self._left = f"The original levels could not be put back. Set {listed}{again}."
        if self._record:
            self._record.close()

    def _restore(self) -> None:
        levels, heard_at = self._levels.values(), time.monotonic()
        for _ in range(_LEAVING_ROUNDS):
            if not any(level.to_record() for level in levels) or time.monotonic() - heard_at > LEAVING_S:
                return
            for level in levels:
                level.forget_failures()
            if not self._look():
                time.sleep(SCAN_S)
                continue
            for level in levels:
                level.forget_failures()
            if not self._write([move for each in self._stations for move in each.restoring_moves()]):
                return
            heard_at = time.monotonic()  # A slow PLC gets the time that it needs.
