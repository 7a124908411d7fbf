"""When a pump ran, from samples of its state, and the levels at which it switched."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid

from twin.estimation.balance import Balance, Smoothed
from twin.series import Floats

RUNNING = 0.1  # of full flow; a meter shows a little with the pump at rest
_RUN_UP_S = 2.0


@dataclass(frozen=True, eq=False)
class Duty:
    """Samples of a pump's setting. Where two differ, it changed at some moment between them."""

    times_s: Floats
    settings: Floats

    @classmethod
    def of_changes(cls, times_s: Floats, settings: Floats, end_s: float, scan_s: float = 0) -> "Duty":
        """From a log with a row for each change, which came at most `scan_s` before the row."""
        following = np.append(times_s[1:], max(end_s, times_s[-1] + _RUN_UP_S))
        until = np.maximum(following - max(scan_s, _RUN_UP_S), times_s + 0.01 * (following - times_s))
        return cls(np.column_stack([times_s, until]).ravel(), settings.repeat(2))

    def delayed(self, seconds: float) -> "Duty":
        return Duty(self.times_s + seconds, self.settings)

    def at(self, times_s: Floats) -> Floats:
        return np.interp(times_s, self.times_s, self.settings)

    def run_s(self, times_s: Floats) -> Floats:
        """Seconds at full flow up to each time."""
        return np.interp(times_s, self.times_s, cumulative_trapezoid(self.settings, self.times_s, initial=0))

    def means(self, times_s: Floats) -> tuple[Floats, Floats]:
        """The mean setting between each two times, and its standard deviation."""
        variances = np.cumsum((np.diff(self.settings) * np.diff(self.times_s)) ** 2 / 12)
        variances = np.diff(np.interp(times_s, self.times_s, np.append(0, variances)))
        seconds = np.diff(times_s)
        return np.diff(self.run_s(times_s)) / seconds, np.sqrt(np.maximum(variances, 0)) / seconds

    def switches(self) -> NDArray[np.intp]:
        """The samples after which the pump started or stopped."""
        return np.flatnonzero(np.diff(self.settings > RUNNING))

    def brief_share(self) -> float:
        """The share of its runs and rests that last for one sample, if it has enough to judge by."""
        samples = np.diff(self.switches())
        return float(np.mean(samples == 1)) if len(samples) >= 20 else 0.0


@dataclass(frozen=True, eq=False)
class Switches:
    times_s: Floats
    starts: NDArray[np.bool_]  # else stops
    volumes_m3: Floats  # in the tank; NaN where the balance cannot tell


def find_switches(
    balance: Balance, smoothed: Smoothed, flows_m3s: Floats, duties: list[Duty]
) -> list[Switches]:
    """Each switch of a tank's pumps, placed between the readings where the level's slopes meet."""
    times = balance.times_s
    moments, refined = {}, {}
    for pump, duty in enumerate(duties):
        at = duty.switches()
        before, after = duty.times_s[at], duty.times_s[at + 1]
        # The run time that the levels add to a switch at the midpoint.
        added = smoothed.settings[:, pump] - balance.settings[:, pump]
        added_s = np.append(0, np.cumsum(added * np.diff(times)))
        first = np.clip(np.searchsorted(times, before, side="right") - 1, 0, len(times) - 1)
        last = np.minimum(np.searchsorted(times, after), len(times) - 1)
        shift_s = (added_s[last] - added_s[first]) / (duty.settings[at + 1] - duty.settings[at])
        moments[pump] = np.clip((before + after) / 2 - shift_s, before, after)
        refined[pump] = Duty(
            np.insert(duty.times_s, (at + 1).repeat(2), moments[pump].repeat(2)),
            np.insert(
                duty.settings,
                (at + 1).repeat(2),
                np.column_stack([duty.settings[at], duty.settings[at + 1]]).ravel(),
            ),
        )
    full_m3s = balance.gains * flows_m3s[balance.pumps]
    switches = []
    for pump, moment in moments.items():
        interval = np.clip(np.searchsorted(times, moment, side="right") - 1, 0, len(times) - 2)
        since = times[interval]
        volumes = smoothed.volumes_m3[interval] + (smoothed.unmetered_m3s + balance.metered_m3s)[interval] * (
            moment - since
        )
        for other, duty in refined.items():
            volumes += full_m3s[interval, other] * (duty.run_s(moment) - duty.run_s(since))
        seen = balance.usable[interval] & (moment >= times[0]) & (moment <= times[-1])
        starts = duties[pump].settings[duties[pump].switches()] <= RUNNING
        switches.append(Switches(moment, starts, np.where(seen, volumes, np.nan)))
    return switches
