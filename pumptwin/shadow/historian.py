"""A historian's export as the samples that polling would have given."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pumptwin.shadow import samples as s
from pumptwin.shadow.journal import batch_size
from pumptwin.shadow.samples import Samples
from twin.durations import seconds
from twin.errors import InputError
from twin.estimation.meters import with_speeds
from twin.estimation.signals import Signal
from twin.estimation.station_log import StationLog
from twin.logs.hold import longest_hold_ms, usual_spacing_ms
from twin.model.plant import Plant
from twin.series import Floats, Times

# The value of each state in normal running, and what any other means.
_MEANINGS = {"auto": (1, s.HAND), "hand": (0, s.HAND), "available": (1, s.OFF), "tripped": (0, s.TRIPPED)}
_REGULAR_SHARE = 0.8


def _longest_wait_ms(times_ms: Times, max_gap: str | float | None) -> float:
    """A level is drawn straight between two readings, so a regular log may miss only two in a row."""
    usual_ms = usual_spacing_ms(times_ms)
    regular = np.sum(np.abs(np.diff(times_ms) / usual_ms - 1) < 0.1) > _REGULAR_SHARE * len(times_ms)
    if max_gap is None and regular:
        return 3.1 * usual_ms
    return max(longest_hold_ms(usual_ms, None if max_gap is None else seconds(max_gap)), usual_ms)


def _spanned(times_ms: Times, read_ms: Times, longest_ms: float) -> np.typing.NDArray[np.bool_]:
    """Whether each time is that of a reading, or lies between two that are near enough."""
    before = np.searchsorted(read_ms, times_ms, side="right") - 1
    after = np.searchsorted(read_ms, times_ms)
    inside = (before >= 0) & (after < len(read_ms))
    return inside & (read_ms[np.minimum(after, len(read_ms) - 1)] - read_ms[before] <= longest_ms)


@dataclass(frozen=True, eq=False)
class Export:
    plant: Plant
    log: StationLog
    max_gap: str | float | None
    duration_s: float  # to use, from its start

    def __post_init__(self) -> None:
        for name in (name for name in self.plant.tanks if name not in self.log.levels):
            raise InputError(f"Found no column for the level of {name}. Pass --column {name}=HEADER.")

    @cached_property
    def _settings(self) -> dict[str, Signal]:
        pumps = with_speeds(self.plant, self.log).pumps
        return {name: pump.setting for name, pump in pumps.items()}

    @cached_property
    def _waits_ms(self) -> dict[str, float]:
        signals = self.log.levels | {name: pump.shares for name, pump in self.log.pumps.items()}
        return {name: _longest_wait_ms(signal.times_ms, self.max_gap) for name, signal in signals.items()}

    @cached_property
    def period_s(self) -> tuple[float, float]:
        start_s = float(self.log.levels[self._lead].times_ms[0]) / 1000
        return start_s, start_s + self.duration_s

    @cached_property
    def _lead(self) -> str:
        """The tank with the most readings."""
        return max(self.log.levels, key=lambda tank: len(self.log.levels[tank].times_ms))

    def _states(self, pump: str, times_ms: Times) -> Times:
        states = np.full(len(times_ms), s.AUTO)
        for state, (usual, meaning) in _MEANINGS.items():
            if signal := self.log.states.get(f"{pump}.{state}"):
                states[np.abs(signal.at(times_ms) - usual) > 0] = meaning
        return states

    def _levels_m(self, tank: str, times_ms: Times) -> Floats:
        read_ms, levels_m = self.log.levels[tank].times_ms, self.log.levels[tank].values
        first, last = np.searchsorted(read_ms, times_ms[[0, -1]])
        near = slice(max(first - 1, 0), last + 1)
        known = _spanned(times_ms, read_ms, self._waits_ms[tank])
        return np.where(known, np.interp(times_ms, read_ms[near], levels_m[near]), np.nan)

    def _pump_settings(self, name: str, times_ms: Times) -> Floats:
        if name not in self.log.pumps:  # the user says that it never ran
            return np.zeros(len(times_ms))
        logged = self.log.pumps[name].shares
        known = _spanned(times_ms, logged.times_ms, self._waits_ms[name]) | logged.on_change
        return np.where(known, self._settings[name].at(times_ms), np.nan)

    def _samples(self, times_ms: Times) -> Samples:
        plant, samples = self.plant, s.blank_samples(self.plant, len(times_ms))
        samples["time_ms"] = times_ms
        for index, name in enumerate(plant.tanks):
            samples["level_m"][:, index] = self._levels_m(name, times_ms)
        for index, name in enumerate(plant.actuators):
            samples["setting"][:, index] = self._pump_settings(name, times_ms)
            samples["state"][:, index] = self._states(name, times_ms)
        flows = self.log.flows | {name: pump.flow for name, pump in self.log.pumps.items() if pump.flow}
        for index, meter in enumerate(plant.meters.values()):
            if meter.of in flows:
                samples["meter_m3s"][:, index] = flows[meter.of].at(times_ms)
        return samples

    def batches(self) -> Iterator[tuple[Samples, float]]:
        """A sample for each reading of the busiest level, and around each switch; with the share that is done."""
        read_ms, wait_ms = self.log.levels[self._lead].times_ms, self._waits_ms[self._lead]
        signals, size = [*self._settings.values(), *self.log.states.values()], batch_size(self.plant)
        apart = [signal for signal in signals if not np.array_equal(signal.times_ms, read_ms)]
        marks_ms = np.concatenate([read_ms[:0], *map(_switches_ms, apart)])
        all_ms = np.union1d(read_ms, marks_ms[_spanned(marks_ms, read_ms, wait_ms)])
        all_ms = all_ms[all_ms <= 1000 * self.period_s[1]]
        gaps = np.diff(all_ms, prepend=all_ms[0]) > wait_ms
        for first in range(0, len(all_ms), size):
            samples = self._samples(all_ms[first : first + size])
            samples["gap"] = s.NOT_LOGGED * gaps[first : first + size]
            samples["interpolated"] = ~_spanned(samples["time_ms"], read_ms, 0)
            yield samples, min((first + size) / len(all_ms), 1)


def _switches_ms(signal: Signal) -> Times:
    """The samples on either side of each change."""
    if signal.on_change:
        edges_ms = signal.series.edges_ms[:-1][np.diff(signal.series.values, prepend=np.nan) != 0]
        return np.concatenate([edges_ms - 1, edges_ms])
    changes = np.flatnonzero(np.diff(signal.values))
    return np.concatenate([signal.times_ms[changes], signal.times_ms[changes + 1]])
