"""A station's log in the twin's terms, for calibration and shadow mode alike."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twin.estimation import signals
from twin.estimation.signals import Signal
from twin.model.plant import Plant
from twin.series import Floats, Times


@dataclass(frozen=True, eq=False)
class PumpLog:
    """What a pump or valve did."""

    shares: Signal  # of each row, for which it ran
    speeds: Floats  # while it ran, in each of those rows; 1 where the log does not say
    means: bool = False  # rows are means over their intervals
    knows_speed: bool = True
    flow: Signal | None = None  # by a meter of its own
    row_start: float = -0.5  # of means: how many rows after its stamp an interval begins

    def while_running(self, values: Floats) -> Signal:
        """A value for each row, and zero at rest."""
        if self.means:
            return signals.timed_runs(self.shares, values, self.row_start)
        return self.shares.with_values(self.shares.values * values)

    @property
    def setting(self) -> Signal:
        return self.while_running(self.speeds)


@dataclass(frozen=True, eq=False)
class Meter:
    quantity: str  # "flow" in m3/s, or "power" in kW
    pumps: list[str]
    signal: Signal
    header: str
    guessed: bool = False  # nothing but its header says that it is on these pumps


@dataclass(frozen=True, eq=False)
class StationLog:
    file: str
    columns: dict[str, Any]  # what was read, as the reader tells it
    remarks: list[str]
    levels: dict[str, Signal] = field(default_factory=dict)
    flows: dict[str, Signal] = field(default_factory=dict)  # of inflows and demands
    pumps: dict[str, PumpLog] = field(default_factory=dict)  # one that never ran may be absent
    meters: list[Meter] = field(default_factory=list)
    states: dict[str, Signal] = field(default_factory=dict)  # such as p1.auto

    def levels_at(self, plant: Plant, times_ms: Times | Floats) -> dict[str, Floats]:
        """A tank without a column stays at its initial level."""
        return {
            name: np.interp(times_ms, self.levels[name].times_ms, self.levels[name].values)
            if name in self.levels
            else np.full(len(times_ms), tank.initial_level_m)
            for name, tank in plant.tanks.items()
        }
