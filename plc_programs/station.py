"""The plain tables from which a plant's program and tag map are made. Settings are in thousandths."""

from dataclasses import dataclass, replace

NEVER_M = 1_000_000.0  # the start level of a standby pump


@dataclass(frozen=True)
class TankRow:
    name: str  # the user's text, which appears only in comments and tag names
    symbol: str  # begins the names of its variables
    height_m: float
    has_high_float: bool
    has_low_float: bool
    limits_m: tuple[float, float] | None  # outside them a supervisor ignores the agent; None without drives
    margin_m: float  # how far back inside them the level must come

    @property
    def has_floats(self) -> bool:
        return self.has_high_float and self.has_low_float


@dataclass(frozen=True)
class DriveRow:
    """A pump or a valve."""

    name: str
    symbol: str
    tank: TankRow
    fills: bool
    levels_m: tuple[float, float] | None  # start and stop; a standby pump has none
    on_setting: int
    first_call: int
    schedule: tuple[tuple[int, int], ...]  # each setting, after the ms since midnight from which it holds
    rated_m3s: float
    notch: int  # the distance between two settings that it can take
    min_setting: int
    fallback: int
    min_run_ms: int
    min_rest_ms: int
    start_spacing_ms: int
    group: int  # counts the duty groups from 1; 0 for none
    has_dry_run: bool
    may_run_dry: bool
    strokes: bool  # it takes time to follow its setting, so the program needs its position

    @property
    def start_m(self) -> float:
        return self.levels_m[0] if self.levels_m else -NEVER_M if self.fills else NEVER_M

    @property
    def stop_m(self) -> float:
        return self.levels_m[1] if self.levels_m else self.start_m


@dataclass(frozen=True)
class DutyRow:
    name: str
    symbol: str
    drives: tuple[DriveRow, ...]
    rotate: bool
    stagger_ms: int


@dataclass(frozen=True)
class StationRow:
    """The drives that work one tank in one direction, and how they reckon its level without a sensor."""

    tank: TankRow
    fills: bool
    drives: tuple[DriveRow, ...]
    assumed_m3s: float
    area_m2: float
    pause_m: float
    resume_m: float

    @property
    def direction(self) -> int:
        return -1 if self.fills else 1


@dataclass(frozen=True)
class StationTables:
    name: str
    step_ms: int
    watchdog_ms: int
    sensor_delay_ms: int
    first_delay_ms: int
    fallback_spacing_ms: int
    tanks: tuple[TankRow, ...]
    drives: tuple[DriveRow, ...]
    groups: tuple[DutyRow, ...]
    stations: tuple[StationRow, ...]
    meters: tuple[str, ...]
    has_rules: bool
    stale_ms: int  # how long a level from elsewhere may go without an update
    own_tank: str = ""  # in a program for one tank's drives, which gets the other levels by telemetry

    def only_at(self, tank: str) -> "StationTables":
        """For a PLC that works only that tank's drives."""
        groups = [group for group in self.groups if group.drives[0].tank.name == tank]
        numbers = {group.drives[0].group: number for number, group in enumerate(groups, 1)}
        drives = {
            drive.name: replace(drive, group=numbers.get(drive.group, 0))
            for drive in self.drives
            if drive.tank.name == tank
        }

        def renumbered(rows: tuple[DriveRow, ...]) -> tuple[DriveRow, ...]:
            return tuple(drives[drive.name] for drive in rows)

        return replace(
            self,
            name=f"{tank} in {self.name}",
            own_tank=tank,
            drives=(*drives.values(),),
            groups=tuple(replace(group, drives=renumbered(group.drives)) for group in groups),
            stations=tuple(
                replace(own, drives=renumbered(own.drives)) for own in self.stations if own.tank.name == tank
            ),
            meters=(),
        )

    @property
    def on_off(self) -> bool:
        """Whether every drive is only ever off or at full."""
        return all(drive.notch == 1000 and not drive.strokes for drive in self.drives)

    @property
    def in_block_order(self) -> list[DriveRow]:
        """The block numbers the drives so that those of each tank, and of each station, are neighbours."""
        places = {tank.name: place for place, tank in enumerate(self.tanks)}
        return sorted(self.drives, key=lambda drive: (places[drive.tank.name], drive.fills))
