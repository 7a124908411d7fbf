"""A historian's export as the samples that polling would have given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from pumptwin.api.calibrate import given_headers
from pumptwin.api.choices import PathLike
from pumptwin.api.inputs import Columns
from pumptwin.shadow import samples as s
from pumptwin.shadow.journal import batch_size
from pumptwin.shadow.samples import Samples
from twin.durations import seconds
from twin.errors import InputError
from twin.estimation.columns import Offered, headers_saying, split_shared_meters, station_columns
from twin.estimation.switch_events import RUNNING
from twin.logs import Column, Log, LogOptions, log_columns, read_log
from twin.logs.hold import logged_on_change, longest_hold_ms, usual_spacing_ms
from twin.model.nameplates import notches, rated_flow_m3s
from twin.model.plant import Plant
from twin.series import Floats, Series, Times

# What a column can say of a pump besides whether it runs, and the words that show it in a header.
_STATES = {
    "auto": {"auto", "automatic", "mode"},
    "available": {"available", "ready", "healthy"},
    "hand": {"hand", "manual"},
    "tripped": {"trip", "tripped", "fault", "failed", "unavailable"},
}
# The value of each in normal running, and what any other means.
_MEANINGS = {"auto": (1, s.HAND), "hand": (0, s.HAND), "available": (1, s.OFF), "tripped": (0, s.TRIPPED)}
_REGULAR_SHARE = 0.8


def _state_columns(plant: Plant, offered: Offered, given: Mapping[str, str]) -> dict[str, Column]:
    columns = {}
    for pump, (state, words) in product(plant.actuators, _STATES.items()):
        name = f"{pump}.{state}"
        found = [given[name]] if name in given else headers_saying(plant, pump, words, offered)
        if len(found) > 1:
            raise InputError(
                f"Several columns could be {name}: {', '.join(map(repr, found))}. "
                f"Choose with --column {name}=HEADER."
            )
        if any(found):
            columns[name] = Column(found[0], "state", selector=state == "auto")
    return columns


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
    log: Log
    metered: set[str]  # the pumps whose columns are flows
    max_gap: str | float | None
    duration_s: float  # to use, from its start

    @cached_property
    def _waits_ms(self) -> dict[str, float]:
        return {
            name: _longest_wait_ms(times_ms, self.max_gap) for name, (times_ms, _) in self.log.samples.items()
        }

    @cached_property
    def _on_change(self) -> set[str]:
        """The columns that have a row only when they change, so that silence is no gap."""
        return {name for name, samples in self.log.samples.items() if logged_on_change(*samples)}

    def _switches_ms(self, name: str) -> Times:
        """The samples on either side of each change."""
        (times_ms, values), edges_ms = self.log.samples[name], self.log.series[name].edges_ms[:-1]
        if name in self._on_change:
            return np.concatenate([edges_ms - 1, edges_ms])
        changes = np.flatnonzero(np.diff(self._settings(name, values)))
        return np.concatenate([times_ms[changes], times_ms[changes + 1]])

    def _settings(self, name: str, values: Floats) -> Floats:
        if name not in self.metered:
            return values
        part = self.plant.actuators[name]
        shares = values / rated_flow_m3s(self.plant, part)
        return np.where(shares < RUNNING, 0, np.minimum(shares, 1) if notches(part) > 1 else np.sign(shares))

    def _values(self, name: str, times_ms: Times) -> Floats:
        series = self.log.series[name]
        return np.where(
            (times_ms < series.edges_ms[0]) | (times_ms > series.edges_ms[-1]), np.nan, series.at(times_ms)
        )

    def _states(self, pump: str, times_ms: Times) -> Times:
        states = np.full(len(times_ms), s.AUTO)
        for state, (usual, meaning) in _MEANINGS.items():
            if (name := f"{pump}.{state}") in self.log.series:
                states[np.abs(self._values(name, times_ms) - usual) > 0] = meaning
        return states

    def _levels_m(self, tank: str, times_ms: Times) -> Floats:
        read_ms, levels_m = self.log.samples[tank]
        first, last = np.searchsorted(read_ms, times_ms[[0, -1]])
        near = slice(max(first - 1, 0), last + 1)
        known = _spanned(times_ms, read_ms, self._waits_ms[tank])
        return np.where(known, np.interp(times_ms, read_ms[near], levels_m[near]), np.nan)

    def _pump_settings(self, name: str, times_ms: Times) -> Floats:
        if name not in self.log.samples:  # the user says that it never ran
            return np.zeros(len(times_ms))
        known = _spanned(times_ms, self.log.samples[name][0], self._waits_ms[name])
        return np.where(
            known | (name in self._on_change), self._settings(name, self._values(name, times_ms)), np.nan
        )

    def _samples(self, times_ms: Times) -> Samples:
        plant, samples = self.plant, s.blank_samples(self.plant, len(times_ms))
        samples["time_ms"] = times_ms
        for index, name in enumerate(plant.tanks):
            samples["level_m"][:, index] = self._levels_m(name, times_ms)
        for index, name in enumerate(plant.actuators):
            samples["setting"][:, index] = self._pump_settings(name, times_ms)
            samples["state"][:, index] = self._states(name, times_ms)
        for index, meter in enumerate(plant.meters.values()):
            if meter.of in self.metered or meter.of in plant.flows.keys() & self.log.series.keys():
                samples["meter_m3s"][:, index] = self._values(meter.of, times_ms)
        return samples

    def batches(self) -> Iterator[tuple[Samples, float]]:
        """A sample for each reading of the busiest level, and around each switch; with the share that is done."""
        columns, size = self.log.samples, batch_size(self.plant)
        lead = max(self.plant.tanks, key=lambda tank: len(columns[tank][0]))
        read_ms, wait_ms = columns[lead][0], self._waits_ms[lead]
        apart = [
            name
            for name in columns.keys() - self.plant.tanks
            if not np.array_equal(columns[name][0], read_ms)
        ]
        marks_ms = np.concatenate([read_ms[:0], *map(self._switches_ms, apart)])
        all_ms = np.union1d(read_ms, marks_ms[_spanned(marks_ms, read_ms, wait_ms)])
        all_ms = all_ms[all_ms <= all_ms[0] + 1000 * self.duration_s]
        gaps = np.diff(all_ms, prepend=all_ms[0]) > wait_ms
        for first in range(0, len(all_ms), size):
            samples = self._samples(all_ms[first : first + size])
            samples["gap"] = s.NOT_LOGGED * gaps[first : first + size]
            samples["interpolated"] = ~_spanned(samples["time_ms"], read_ms, 0)
            yield samples, min((first + size) / len(all_ms), 1)


def _check_levels(plant: Plant, log: Log) -> None:
    for name, tank in plant.tanks.items():
        if name not in log.samples:
            raise InputError(f"Found no column for the level of {name}. Pass --column {name}=HEADER.")
        levels_m = log.samples[name][1]
        if not len(levels_m) or np.mean((levels_m >= 0) & (levels_m <= 1.1 * tank.height_m)) < 0.5:
            raise InputError(
                f"Most levels of {name} lie outside 0 to {tank.height_m:g} m. They must be measured from its "
                "floor. Check --column and --level-unit."
            )


def _check_guess(name: str, header: str | None, series: Series) -> None:
    """A header alone cannot show that a number has the meaning that was assumed."""
    pump, _, state = name.rpartition(".")
    if abs(series.integral() * 1000 / np.diff(series.spans()).sum() - _MEANINGS[state][0]) > 0.5:
        raise InputError(
            f"By column {header!r}, {pump} is mostly not in automatic service. If that is so, pass "
            f"--column {name}=HEADER; if not, pass --column {name}= to ignore the column."
        )


def read_export(
    plant: Plant, path: PathLike, column: Columns, level_unit: str, options: LogOptions, duration_s: float
) -> Export:
    offered, given = log_columns(path), given_headers(column)
    states = _state_columns(plant, offered, given)
    of_states = {f"{pump}.{state}" for pump, state in product(plant.actuators, _STATES)}
    own = {name: header for name, header in given.items() if name not in of_states}
    # The inflow is always inferred, so a flow is read only for a candidate that has a meter on it.
    unwanted = dict.fromkeys(plant.flows.keys() - {meter.of for meter in plant.meters.values()}, "")
    taken = {each.header for each in states.values()}
    others = {header: quantity for header, quantity in offered.items() if header not in taken}
    columns = station_columns(plant, others, unwanted | own, bool(options.unit), level_unit)
    log = read_log(path, columns | states, options, plant.timezone)
    _check_levels(plant, log)
    for name in states.keys() - given.keys():
        _check_guess(name, states[name].header, log.series[name])
    metered = {name for name in plant.actuators if name in columns and columns[name].quantity == "flow"}
    return Export(plant, log, metered | split_shared_meters(plant, log), options.max_gap, duration_s)
