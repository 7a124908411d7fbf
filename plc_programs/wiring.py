"""Where each build of a station's program keeps its signals: the declarations and the tag map, made together.

simulation  the twin is the Modbus client, so inputs are in %MW
remote      the PLC polls the twin, whose registers OpenPLC shows from %IW100 and %QW100
field       inputs come from the station's own wiring in %I
remote-io   a field build whose wiring ends on Modbus I/O, which OpenPLC polls
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from plc_programs.errors import ProgramError
from plc_programs.locations import AREAS, Location
from plc_programs.station import StationTables, TankRow
from plc_programs.tags import Tag, TagMap

Build = Literal["simulation", "remote", "field", "remote-io"]
FIELD_BUILDS = ("field", "remote-io")

MARKER = 0x5349  # "SI": the program takes simulated levels
LAYOUTS = range(41_000, 49_000)  # Every build shows one of these at the same place.
MINUTES_A_WEEK = 7 * 24 * 60
# A 4-20 mA transmitter on a 0-20 mA input of 16 bits. Below 3.6 mA its loop is broken.
RAW_BROKEN, RAW_EMPTY, RAW_FULL = 11_796, 13_107, 65_535
IO_TIMEOUT_MS, FROZEN_MS = 5000, 600_000  # for the pulse of the I/O, and for a level where it has none
BAD_LEVEL = 65_535  # what a station sends to others in place of its level
SENT_SHARE = 1.05  # of a tank's height: a level that is sent may lie a little over the top
REMOTE_START, REMOTE_WORDS = 100, 400  # OpenPLC's room for all its slave devices
DEVICE_WORDS = 120  # fits one request

_LARGEST_WORD, _LARGEST_DINT = 2**16 - 1, 2**31 - 1
_AFTER_LAYOUT = (
    "mode",
    "io_pulse",
)  # They come last and are not in its number, so earlier programs still fit.
_SETTING = {"scale": 0.001, "valid": (0, 1)}


class Wire(NamedTuple):
    tag: str
    variable: str
    bits: int = 16
    keys: dict[str, Any] = {}  # of its Tag


@dataclass
class Wiring:
    located: list[tuple[str, Location, str]] = field(default_factory=list)  # variable, place, type
    unpacked: list[tuple[str, str, str]] = field(default_factory=list)  # variable, type, expression
    stamps: list[str] = field(default_factory=list)  # equal when every request has brought the same step
    tags: dict[str, Tag] = field(default_factory=dict)
    used: Counter[str] = field(default_factory=Counter)  # the next free offset in each area
    layout: int = 0

    @property
    def tag_map(self) -> TagMap:
        return TagMap(tags=self.tags)

    def is_wide(self, tag: str) -> bool:
        return self.tags[tag].type == "int32"

    def remote_count(self, area: str) -> int:
        """How many of the area's locations belong to the devices that OpenPLC polls."""
        return max(self.used[area] - _remote_start(area), 0)

    def declare(self, variable: str, area: str, type_name: str) -> Location:
        place = Location(area, self.used[area])
        if place.offset >= AREAS[area].size:
            raise ProgramError(
                f"The plant needs more than the {AREAS[area].size:,} %{area} locations that a PLC has. "
                "Export each station on its own, with --station."
            )
        self.used[area] += 1
        self.located.append((variable, place, type_name))
        return place

    def add(self, wire: Wire, area: str) -> None:
        place = self.declare(wire.variable, area, {1: "BOOL", 16: "UINT", 32: "DINT"}[wire.bits])
        self.tags[wire.tag] = Tag(at=str(place), type="int32" if wire.bits == 32 else None, **wire.keys)

    def pack(self, flags: list[Wire], area: str) -> Iterator[tuple[Wire, str, Location, int]]:
        """Sixteen flags share a word."""
        for first in range(0, len(flags), 16):
            word = f"flags{first // 16 + 1}"
            place = self.declare(word, area, "WORD")
            for bit, flag in enumerate(flags[first : first + 16]):
                self.unpacked.append((flag.variable, "BOOL", f"({word} AND 16#{1 << bit:04X}) <> 16#0000"))
                yield flag, word, place, bit


def _remote_start(area: str) -> int:
    return REMOTE_START * (8 if area.endswith("X") else 1)


def millimetres(level_m: float) -> int:
    return math.floor(level_m * 1000 + 0.5)


def highest_sent_mm(tank: TankRow) -> int:
    if (highest_mm := millimetres(SENT_SHARE * tank.height_m)) >= BAD_LEVEL:
        raise ProgramError(
            f"{tank.name} is too high to send its level in one register. Export the whole plant instead."
        )
    return highest_mm


def _sent_level(tank: TankRow, signal: str, variable: str) -> Wire:
    keys = {"unit": "mm", "valid": (0, highest_sent_mm(tank))}
    return Wire(f"{tank.name}.{signal}", f"{tank.symbol}_{variable}", 16, keys)


def _telemetry(station: StationTables) -> tuple[list[Wire], list[Wire]]:
    """What one station's PLC is sent by the others, and what it shows them."""
    received, shown = [], []
    for tank in station.tanks if station.own_tank else ():
        if tank.name == station.own_tank:
            shown.append(_sent_level(tank, "sent_level", "sent"))
        else:
            received += [_sent_level(tank, "level", "mm"), Wire(f"{tank.name}.pulse", f"{tank.symbol}_pulse")]
    return received, shown + _own("stale") * bool(received)


def _own(*names: str) -> list[Wire]:
    return [Wire(name, name) for name in names]


def _each_drive(station: StationTables, signal: str) -> list[Wire]:
    return [Wire(f"{row.name}.{signal}", f"{row.symbol}_{signal}", 16, _SETTING) for row in station.drives]


def _positions(station: StationTables) -> list[Wire]:
    pairs = zip(_each_drive(station, "applied"), station.drives, strict=True)
    return [wire for wire, row in pairs if row.strokes]


def _clock() -> list[Wire]:
    return [
        Wire("clock", "clock", 16, {"unit": "min", "valid": (0, MINUTES_A_WEEK - 1)}),
        Wire("clock_ms", "clock_ms", 16, {"unit": "ms", "valid": (0, 59_999)}),
    ]


def _stepped(station: StationTables) -> list[Wire]:
    """What the twin sends with every step."""
    levels = []
    for tank in station.tanks:
        top_mm = millimetres(tank.height_m)
        if top_mm >= _LARGEST_DINT:
            raise ProgramError(f"{tank.name} is too high for a level in millimetres. Lower height_m.")
        keys = {"unit": "mm", "valid": (0, top_mm)}
        levels.append(
            Wire(f"{tank.name}.level", f"{tank.symbol}_mm", 16 if top_mm < _LARGEST_WORD else 32, keys)
        )
    elapsed = Wire("elapsed", "elapsed", 16 if station.step_ms <= _LARGEST_WORD else 32, {"unit": "ms"})
    return [*levels, *_own("sequence"), elapsed, *_own("reset", "ballot_only"), *_clock()]


def _from_agent(station: StationTables) -> list[Wire]:
    return [*_each_drive(station, "setpoint"), *_own("heartbeat")]


def _contacts(station: StationTables) -> list[Wire]:
    found = [
        (tank.name, tank.symbol, signal)
        for tank in station.tanks
        for signal, fitted in (("high_float", tank.has_high_float), ("low_float", tank.has_low_float))
        if fitted
    ]
    switches = [
        (drive.name, drive.symbol, signal)
        for drive in station.drives
        for signal in ("tripped", "hand", "off", *["dry"] * drive.has_dry_run)
    ]
    return [Wire(f"{name}.{signal}", f"{symbol}_{signal}", 1) for name, symbol, signal in found + switches]


def _answers(station: StationTables) -> list[Wire]:
    status = _own("acknowledge", "count", "marker", "layout", "following", "alarm")
    return [*status, *_each_drive(station, "setting"), *_each_drive(station, "ballot"), *_own("mode")]


def _wire_simulation(wiring: Wiring, station: StationTables) -> None:
    meters = [
        Wire(f"{name}.flow", f"meter{number}_flow", 32, {"scale": 0.0001, "unit": "m3/s"})
        for number, name in enumerate(station.meters, 1)
    ]
    stepped = [*_stepped(station), *_each_drive(station, "applied"), *meters]
    words, wide = ([wire for wire in stepped if wire.bits == bits] for bits in (16, 32))
    seldom, flags = _own("enable", "clock_valid"), _contacts(station)

    def add_seldom() -> None:
        for wire in seldom:
            wiring.add(wire, "MW")
        for flag, _, place, bit in wiring.pack(flags, "MW"):
            wiring.tags[flag.tag] = Tag(at=str(place), bit=bit)

    if wide:  # The last %MW is the neighbour of the first %MD, so a step is still one write.
        add_seldom()
        words = [*_from_agent(station), *words]
        wiring.used["MW"] = max(wiring.used["MW"], AREAS["MW"].size - len(words))
    else:
        words += _from_agent(station)
    for wire in (*words, *wide):
        wiring.add(wire, "MW" if wire.bits == 16 else "MD")
    if not wide:
        add_seldom()
    for wire in _answers(station):
        wiring.add(wire, "QW")


def _wire_remote(wiring: Wiring, station: StationTables) -> None:
    """The tags are the twin's own registers, which count from 0."""
    words = [*_stepped(station), *_positions(station), *_from_agent(station), *_own("enable", "clock_valid")]
    flags, answers = _contacts(station), _answers(station)
    several = sum(wire.bits // 16 for wire in words) + math.ceil(len(flags) / 16) > DEVICE_WORDS
    wiring.used.update(IW=REMOTE_START, QW=REMOTE_START)

    def make_room(count: int) -> None:
        """Begin each device with a stamp, and keep the two halves of a value together."""
        left = -(wiring.used["IW"] - REMOTE_START) % DEVICE_WORDS
        if several and left < count:
            wiring.used["IW"] += left
            wiring.stamps.append(stamp := f"stamp{len(wiring.stamps) + 1}")
            place = wiring.declare(stamp, "IW", "UINT")
            wiring.tags[stamp] = Tag(table="input", address=place.offset - REMOTE_START)

    for wire in words:
        make_room(wire.bits // 16)
        halves = [wire.variable] if wire.bits == 16 else [f"{wire.variable}_high", f"{wire.variable}_low"]
        address = min(wiring.declare(half, "IW", "UINT").offset for half in halves) - REMOTE_START
        if wire.bits == 32:
            joined = f"UINT_TO_DINT({halves[0]}) * 65536 + UINT_TO_DINT({halves[1]})"
            wiring.unpacked.append((wire.variable, "DINT", joined))
        wiring.tags[wire.tag] = Tag(
            table="input", address=address, type="int32" if wire.bits == 32 else None, **wire.keys
        )
    make_room(math.ceil(len(flags) / 16))
    for flag, word, place, bit in wiring.pack(flags, "IW"):
        wiring.tags[flag.tag] = Tag(
            table="input", address=place.offset - REMOTE_START, bit=bit, node=f"s={word}"
        )
    for wire in answers:
        place = wiring.declare(wire.variable, "QW", "UINT")
        wiring.tags[wire.tag] = Tag(table="holding", address=place.offset - REMOTE_START, **wire.keys)


def _wire_field(wiring: Wiring, station: StationTables, remote_io: bool) -> None:
    levels, (received, shown) = [], _telemetry(station)
    for tank in (tank for tank in station.tanks if station.own_tank in ("", tank.name)):
        scale, slack = tank.height_m / (RAW_FULL - RAW_EMPTY), (RAW_EMPTY - RAW_BROKEN + 0.5)
        valid = (-slack * scale, tank.height_m + slack * scale)
        keys = {"scale": scale, "offset": -RAW_EMPTY * scale, "unit": "m", "valid": valid}
        levels.append(Wire(f"{tank.name}.level", f"{tank.symbol}_raw", 16, keys))
    status, settings = _own("following", "count", "alarm", "layout"), _each_drive(station, "setting")
    sections = [
        ("IW", [*levels, *_positions(station), *_own("io_pulse")]),
        ("IX", [Wire("enable", "enable", 1), *_contacts(station)]),
        ("MW", [*_from_agent(station), *_clock(), *_own("clock_valid"), *received]),
        ("QW", [*status, *([] if remote_io else settings), *_own("mode"), *shown]),
        ("QX", [Wire(f"{drive.name}.run", f"{drive.symbol}_run", 1) for drive in station.drives]),
    ]
    if remote_io:
        wiring.used.update({area: _remote_start(area) for area in ("IW", "IX", "QX")})
    for area, wires in sections:
        for wire in wires:
            wiring.add(wire, area)
    if remote_io:
        wiring.used["QW"] = REMOTE_START
        for wire in settings:
            wiring.add(wire, "QW")


def wire(station: StationTables, build: Build = "simulation") -> Wiring:
    wiring = Wiring()
    if build in FIELD_BUILDS:
        _wire_field(wiring, station, remote_io=build == "remote-io")
    else:
        {"simulation": _wire_simulation, "remote": _wire_remote}[build](wiring, station)
    # The program shows this number and the map expects it, so that neither is used with another plant's.
    places = [
        (variable, str(place)) for variable, place, _ in wiring.located if variable not in _AFTER_LAYOUT
    ]
    wiring.layout = LAYOUTS[zlib.crc32(repr((places, wiring.unpacked)).encode()) % len(LAYOUTS)]
    expected = wiring.tags["layout"].model_dump(exclude_defaults=True)
    wiring.tags["layout"] = Tag(**expected, valid=(wiring.layout, wiring.layout))
    return wiring
