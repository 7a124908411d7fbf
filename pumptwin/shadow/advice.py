"""What a candidate would have done at the real levels, and why."""

import numpy as np

from pumptwin.shadow import samples as s
from pumptwin.shadow.journal import Advised
from pumptwin.shadow.samples import AUTO, DRY, HIGH_FLOAT, LOW_FLOAT, OFF, TRIPPED, Samples
from twin.clock import HOUR_MS, to_local_ms, utc_offsets
from twin.current_prices import CurrentPrices
from twin.estimation.scales import ratings_m3s
from twin.model.plant import Plant
from twin.playback import LEVEL, MOMENT, STATE, Playback, Recording
from twin.rates import LinkRates
from twin.routine import Routine
from twin.series import Rows, Series


class Advisers:
    """Shows each candidate the first sample of each of the plant's steps, as the twin would."""

    def __init__(self, plant: Plant, routines: list[Routine], prices: CurrentPrices) -> None:
        self._plant, self._prices = plant, prices
        self.each = [Playback(routine) for routine in routines]
        self._rates = LinkRates(plant) if plant.tariff.demand_charge else None
        self._last_ms = -(2**62)
        self._gap_since, self._works = True, ratings_m3s(plant) > 0
        self._running = np.zeros((1, len(plant.actuators)), bool)

    def advise(self, samples: Samples) -> list[Advised]:
        """Each change of advice."""
        answered = ~(np.isnan(samples["level_m"]).all(axis=1) & np.isnan(samples["setting"]).all(axis=1))
        read = np.flatnonzero(answered & ~samples["interpolated"])
        step_ms = self._plant.step_ms
        shown = read[np.diff(samples["time_ms"][read] // step_ms, prepend=self._last_ms // step_ms) > 0]
        gaps = self._gap_since + np.cumsum(samples["gap"] != s.NO_GAP)
        self._gap_since = bool(gaps[-1] > (gaps[shown[-1]] if len(shown) else 0))
        if not len(shown):
            return []
        prices = self._prices.covering(*samples["time_ms"][shown[[0, -1]]].tolist())
        recording = self._recording(samples[shown], prices, np.diff(gaps[shown], prepend=0) > 0)
        return [
            Advised(number, observation.time_ms, playback.settings.tolist(), playback.reason())
            for number, playback in enumerate(self.each)
            for observation in playback.changes(recording, prices)
        ]

    def _recording(self, samples: Samples, prices: Series, after_gap: Rows) -> Recording:
        plant, times_ms = self._plant, samples["time_ms"]
        offsets = utc_offsets(plant.timezone, int(times_ms[0]), int(times_ms[-1]) + 1)
        moments, levels = np.zeros(len(samples), MOMENT), np.zeros(samples["level_m"].shape, LEVEL)
        moments["time_ms"], moments["local_ms"] = times_ms, to_local_ms(times_ms, offsets)
        moments["elapsed_ms"] = np.where(after_gap, 0, np.diff(times_ms, prepend=self._last_ms))
        moments["price_per_kwh"] = prices.at(times_ms)
        running = samples["setting"] > 0
        switched = np.diff(running, axis=0, prepend=self._running)
        moments["explain"] = after_gap | switched.any(axis=1)
        levels["hides_inflow"] = after_gap[:, None] | switched @ self._works
        levels["level_m"] = s.trusted_levels_m(samples)
        if self._rates:
            power_kw = self._rates.total_kw(levels["level_m"], samples["setting"])
            moments["energy_kwh"] = power_kw * moments["elapsed_ms"] / HOUR_MS
        levels["high_float"], levels["low_float"] = (
            samples["floats"] & HIGH_FLOAT,
            samples["floats"] & LOW_FLOAT,
        )
        states, state = np.zeros(running.shape, STATE), samples["state"]
        states["mode"] = np.where(state <= OFF, state, AUTO)
        states["tripped"], states["dry"] = state == TRIPPED, state == DRY
        self._last_ms, self._running = int(times_ms[-1]), running[-1:]
        return Recording(moments, levels, samples["setting"].copy(), states, samples["meter_m3s"].copy())
