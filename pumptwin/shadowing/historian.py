"""A historian's export as the samples that polling would have given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pumptwin.calibrating import _headers
from pumptwin.choosing import PathLike
from pumptwin.inputs import Columns
from pumptwin.shadowing import samples as s
from pumptwin.shadowing.journal import batch_size
from pumptwin.shadowing.samples import Samples
from twin.calibration.columns import _mentions, _words, split_shared_meters, station_columns
from twin.calibration.switching import RUNNING
from twin.durations import seconds
from twin.errors import InputError
from twin.logs import Column, Log, LogOptions, log_columns, read_log
from twin.logs.holding import logged_on_change, longest_hold_ms, usual_spacing_ms
from twin.nameplates import notches, rated_flow_m3s
from twin.plant import Plant
from twin.series import Floats, Times

# What a column can say of a pump besides whether it runs, and the words that show it in a header.
_STATES = {
    "auto": {"auto", "automatic", "mode", "available"},
    "hand": {"hand", "manual"},
    "tripped": {"trip", "tripped", "fault", "failed", "unavailable"},
}
_REGULAR_SHARE = 0.8


def _state_columns(
    plant: Plant, offered: Mapping[str, object], given: Mapping[str, str]
) -> dict[str, Column]:
    columns = {}
    for pump in plant.actuators:
        longer = [other for other in plant.actuators if _mentions(other, pump) and not _mentions(pump, other)]
        own = [h for h in offered if _mentions(h, pump) and not any(_mentions(h, other) for other in longer)]
        for state, words in _STATES.items():
            name = f"{pump}.{state}"
            found = (
                [given[name]] if name in given else [h for h in own if words & {*_words(h)} - {*_words(pump)}]
            )
            if len(found) > 1:
                raise InputError(
                    f"Several columns could be {name}: {', '.join(map(repr, found))}. "
                    f"Choose with --column {name}=HEADER."
                )
            if any(found):
                columns[name] = Column(found[0], "state")
    return columns


def _longest_wait_ms(times_ms: Times, max_gap: str | float | None) -> float:
    """A level is drawn straight between two readings, so a regular log may miss only two in a row."""
    usual_ms = usual_spacing_ms(times_ms)
    regular = np.mean(np.abs(np.diff(times_ms) / usual_ms - 1) < 0.1) > _REGULAR_SHARE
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

    def _switches_ms(self, name: str) -> Times:
        """The samples on either side of each change."""
        (times_ms, values), series = self.log.samples[name], self.log.series[name]
        if name in self.metered:
            values = self._settings(name, values) > 0
        elif logged_on_change(times_ms, values):
            return np.concatenate([series.edges_ms[:-1] - 1, series.edges_ms[:-1]])
        changes = np.flatnonzero(np.diff(values))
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

    def _states(self, pump: str, times_ms: Times, running: Floats) -> Times:
        flags = {
            state: self._values(name, times_ms)
            for state in _STATES
            if (name := f"{pump}.{state}") in self.log.series
        }
        states = np.where(flags.get("auto", 1.0) == 0, np.where(running > 0, s.HAND, s.OFF), s.AUTO)
        return np.where(
            flags.get("tripped", 0.0) > 0, s.TRIPPED, np.where(flags.get("hand", 0.0) > 0, s.HAND, states)
        )

    def batches(self) -> Iterator[tuple[Samples, float]]:
        """Each with the share of the log that is done after it."""
        plant, levels = self.plant, [self.log.samples[name] for name in self.plant.tanks]
        waits_ms = [_longest_wait_ms(read_ms, self.max_gap) for read_ms, _ in levels]
        lead = max(range(len(levels)), key=lambda tank: len(levels[tank][0]))
        read_ms = levels[lead][0]
        others = [name for name in self.log.samples if name not in plant.tanks]
        marks_ms = np.concatenate(
            [
                read_ms[:0],
                *(
                    self._switches_ms(n)
                    for n in others
                    if not np.array_equal(self.log.samples[n][0], read_ms)
                ),
            ]
        )
        all_ms = np.union1d(read_ms, marks_ms[_spanned(marks_ms, read_ms, waits_ms[lead])])
        all_ms = all_ms[all_ms <= all_ms[0] + 1000 * self.duration_s]
        gaps = np.diff(all_ms, prepend=all_ms[0]) > waits_ms[lead]
        for first in range(0, len(all_ms), size := batch_size(plant)):
            times_ms = all_ms[first : first + size]
            samples = s.blank_samples(plant, len(times_ms))
            samples["time_ms"], samples["gap"] = times_ms, s.NOT_LOGGED * gaps[first : first + size]
            samples["interpolated"] = ~_spanned(times_ms, read_ms, 0)
            for column, (own_ms, levels_m), wait_ms in zip(
                samples["level_m"].T, levels, waits_ms, strict=True
            ):
                near = slice(
                    max(np.searchsorted(own_ms, times_ms[0]) - 1, 0),
                    np.searchsorted(own_ms, times_ms[-1]) + 1,
                )
                column[:] = np.where(
                    _spanned(times_ms, own_ms, wait_ms),
                    np.interp(times_ms, own_ms[near], levels_m[near]),
                    np.nan,
                )
            for index, name in enumerate(plant.actuators):
                settings = (
                    self._settings(name, self._values(name, times_ms))
                    if name in self.log.series
                    else np.zeros(len(times_ms))
                )
                samples["setting"][:, index], samples["state"][:, index] = (
                    settings,
                    self._states(name, times_ms, settings),
                )
            for index, meter in enumerate(plant.meters.values()):
                if meter.of in self.metered or meter.of in plant.flows.keys() & self.log.series.keys():
                    samples["meter_m3s"][:, index] = self._values(meter.of, times_ms)
            yield samples, min((first + size) / len(all_ms), 1)


def read_export(
    plant: Plant, path: PathLike, column: Columns, level_unit: str, options: LogOptions, duration_s: float
) -> Export:
    offered, given = log_columns(path), _headers(column)
    states = _state_columns(plant, offered, given)
    own = {
        name: header
        for name, header in given.items()
        if name.rpartition(".")[2] not in _STATES or name.rpartition(".")[0] not in plant.actuators
    }
    # The inflow is always inferred, so a flow is read only for a candidate that has a meter on it.
    unwanted = dict.fromkeys(plant.flows.keys() - {meter.of for meter in plant.meters.values()}, "")
    taken = {each.header for each in states.values()}
    others = {header: quantity for header, quantity in offered.items() if header not in taken}
    columns = station_columns(plant, others, unwanted | own, bool(options.unit), level_unit)
    for name in (name for name in plant.tanks if name not in columns):
        raise InputError(f"Found no column for the level of {name}. Pass --column {name}=HEADER.")
    log = read_log(path, columns | states, options, plant.timezone)
    for name in states:
        if (np.nanmean(log.series[name].values) > 0.5) != name.endswith(".auto") and name not in given:
            raise InputError(
                f"By column {states[name].header!r}, {name.rpartition('.')[0]} is mostly not in auto. If it "
                f"says that, pass --column {name}=HEADER; if not, pass --column {name}= to ignore it."
            )
    metered = {name for name in plant.actuators if name in columns and columns[name].quantity == "flow"}
    return Export(plant, log, metered | split_shared_meters(plant, log), options.max_gap, duration_s)
