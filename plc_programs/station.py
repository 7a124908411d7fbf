"""The plain tables from which a station's program and tag map are made. Settings are in thousandths."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TankRow:
    name: str  # the user's text, which appears only in comments and tag names
    symbol: str  # begins the names of its variables
    height_m: float
    has_high_float: bool
    has_low_float: bool
    limits_m: tuple[float, float] | None  # outside them a supervisor ignores the agent; None without drives
    margin_m: float  # how far back inside them the level must come


@dataclass(frozen=True)
class DriveRow:
    """A pump or a valve."""

    name: str
    symbol: str
    tank: TankRow
    fills: bool
    levels_m: tuple[float, float] | None  # start and stop; a standby pump has none
    notch: int  # the distance between two settings that it can take
    min_setting: int
    fallback: int
    min_run_ms: int
    min_rest_ms: int
    start_spacing_ms: int
    has_dry_run: bool
    strokes: bool  # it takes time to follow its setting, so the program needs its position


@dataclass(frozen=True)
class DutyRow:
    name: str
    symbol: str
    drives: tuple[DriveRow, ...]
    rotate: bool
    stagger_ms: int


@dataclass(frozen=True)
class StationTables:
    name: str
    step_ms: int
    watchdog_ms: int
    tanks: tuple[TankRow, ...]
    drives: tuple[DriveRow, ...]
    groups: tuple[DutyRow, ...]
    meters: tuple[str, ...]

    def group_of(self, drive: DriveRow) -> DutyRow | None:
        return next((group for group in self.groups if drive in group.drives), None)
