"""Which stretches of a trial can be compared, and why the others cannot."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pumptwin.shadow import samples as s
from pumptwin.shadow.samples import Samples
from twin.estimation.scales import ratings_m3s
from twin.estimation.sensors import DEAD, GOOD, either_end, sensors_of
from twin.model.plant import Plant
from twin.series import Flags, Floats, Series, Times

# The first five are in the order of a sample's `gap`. Where several apply, the earliest counts.
CAUSES = {
    "": "",
    "link_down": "The link to the PLC was down",
    "not_polling": "Shadow mode was not polling",
    "clock_changed": "The clock was changed",
    "not_logged": "The log has a gap",
    "dead_sensor": "The level sensor of {part} was dead",
    "frozen": "The level of {part} was frozen",
    "frozen_idle": "The level of {part} was frozen, or nothing flowed",
    "jump": "The level of {part} jumped further than water can",
    "unknown_setting": "The setting of {part} was unknown",
    "hand": "{part} was in hand",
    "out_of_service": "{part} was out of service",
    "no_price": "The price log has no price",
}
# Periods that are left out although nothing need be wrong with the data.
EXCUSED = ("clock_changed", "frozen_idle", "hand", "out_of_service")


class Period(NamedTuple):
    start_ms: int
    end_ms: int
    cause: str
    part: str = ""


@dataclass(frozen=True, eq=False)
class Judged:
    levels_m: Floats  # NaN where they are not to be believed
    usable: Flags  # for each interval between two samples
    left_out: list[Period]


def _sensor_faults(plant: Plant, samples: Samples) -> tuple[Flags, Flags, Flags]:
    """Frozen levels, those of them during which none of the tank's pumps ran, and the intervals with a jump."""
    frozen, idle, spikes = np.zeros((3, *samples["quality"].shape), bool)
    times_ms, works = samples["time_ms"], ratings_m3s(plant) > 0
    pumping = (samples["setting"] > 0) @ works
    switched = (np.abs(np.diff(np.sign(samples["setting"]), axis=0)) == 1) @ works
    # A row that only marks a switch goes with the reading before it.
    latest = np.maximum.accumulate(np.where(samples["interpolated"], 0, np.arange(len(samples))))
    jumps = []
    for tank, sensor in enumerate(sensors_of(plant)):
        levels_m, quality = samples["level_m"][:, tank], samples["quality"][:, tank]
        read = np.flatnonzero((quality != DEAD) & ~samples["interpolated"])
        switches_ms = times_ms[:-1][switched[:, tank]]
        still = sensor.stillness(times_ms[read], levels_m[read], quality[read], switches_ms, sensor.height_m)
        repeats = np.cumsum(np.diff(levels_m[read], prepend=np.nan) != 0)
        frozen[read, tank] = still.frozen | still.idle
        idle[read, tank] = frozen[read, tank] & ~np.isin(repeats, repeats[pumping[read, tank]])
        spikes[read, tank] = sensor.spikes(times_ms[read], levels_m[read])
        jumps.append(
            sensor.jumps(times_ms, np.where(frozen[latest, tank] | (quality != GOOD), np.nan, levels_m))
        )
    return frozen[latest], idle[latest], np.column_stack(jumps) | either_end(spikes[latest])


def _unpriced(times_ms: Times, prices: Series | None) -> Flags:
    if prices is None:
        return np.zeros(len(times_ms), bool)
    return (times_ms < prices.edges_ms[0]) | (times_ms > prices.edges_ms[-1]) | np.isnan(prices.at(times_ms))


def judge(plant: Plant, samples: Samples, prices: Series | None, start_ms: int, end_ms: int) -> Judged:
    """Only the periods between `start_ms` and `end_ms` are listed."""
    times_ms, states = samples["time_ms"], samples["state"]
    frozen, idle, jumps = _sensor_faults(plant, samples)
    levels_m = np.where(frozen, np.nan, s.trusted_levels_m(samples))
    tanks, drives = list(plant.tanks), list(plant.actuators)
    findings = {
        "dead_sensor": (either_end(samples["quality"] == DEAD), tanks),
        "frozen": (either_end(frozen & ~idle), tanks),
        "frozen_idle": (either_end(idle), tanks),
        "jump": (jumps, tanks),
        "unknown_setting": (either_end(np.isnan(samples["setting"])), drives),
        "hand": (either_end(states == s.HAND), drives),
        "out_of_service": (either_end((states == s.OFF) | (states == s.TRIPPED)), drives),
        "no_price": (either_end(_unpriced(times_ms, prices))[:, None], [""]),
    }
    labels = [(cause, "") for cause in list(CAUSES)[: s.NOT_LOGGED + 1]]
    codes = samples["gap"][1:].astype(np.int64)
    for cause, (flags, parts) in findings.items():
        fresh = (codes == s.NO_GAP) & flags.any(axis=1)
        codes[fresh] = len(labels) + flags[fresh].argmax(axis=1)
        labels += [(cause, part) for part in parts]
    changes = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    edges_ms = times_ms[changes].clip(start_ms, end_ms).tolist()
    left_out = [
        Period(first_ms, last_ms, *labels[code])
        for first_ms, last_ms, code in zip(edges_ms, edges_ms[1:], codes[changes[:-1]].tolist(), strict=False)
        if code and last_ms > first_ms
    ]
    return Judged(levels_m, codes == s.NO_GAP, left_out)


def joined(periods: list[Period]) -> list[Period]:
    """In time order, with those that were cut at midnight made whole."""
    whole: list[Period] = []
    for period in sorted(periods, key=lambda period: (period.cause, period.part, period.start_ms)):
        last = whole[-1] if whole else None
        if last and (last.end_ms, last.cause, last.part) == (period.start_ms, period.cause, period.part):
            whole[-1] = last._replace(end_ms=period.end_ms)
        else:
            whole.append(period)
    return sorted(whole)


def longest(periods: list[Period], count: int) -> list[Period]:
    return sorted(sorted(periods, key=lambda period: period.start_ms - period.end_ms)[:count])
