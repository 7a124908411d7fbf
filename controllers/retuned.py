"""The best fixed start and stop levels for an inflow, found in hindsight: what an engineer would try first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from controllers.stations import Station, stations
from controllers.switches import LevelSwitches, SwitchRoutine
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.simulation import Progress, simulate

Levels = dict[str, tuple[float, float]]

MORE_STARTS = 4  # how many times as often the pumps may start


def _moved(plant: Plant, station: Station, first: float, last: float, band: float) -> Levels:
    """Levels in the pumps' present order. Each share runs from the idle end of the range to the limit."""
    present = {
        name: levels for name in station.pumps if (levels := plant.switch_levels(plant.actuators[name]))
    }
    order = sorted(present, key=lambda name: present[name][0], reverse=station.fills)
    ends_m = (station.high_m, station.low_m) if station.fills else (station.low_m, station.high_m)
    starts = np.linspace(first, last, len(order)) if len(order) > 1 else [first]
    return {
        name: (
            round(float(np.interp(start, (0, 1), ends_m)), 2),
            round(float(np.interp(max(start - band, 0.02), (0, 1), ends_m)), 2),
        )
        for name, start in zip(order, starts, strict=True)
    }


def _no_worse(tried: Result, present: Result) -> bool:
    harms = ("overflow_m3", "shortfall_m3", "below_reserve_s")
    safe = all(getattr(tried, harm) <= getattr(present, harm) for harm in harms)
    return safe and tried.starts <= MORE_STARTS * (present.starts + 1)


def best_levels(plant: Plant, conditions: Conditions, progress: Progress | None = None) -> Levels:
    """Search a grid at each station in turn, and then a finer one around the best point."""
    best: Levels = {}
    present = simulate(plant, conditions, LevelSwitches())
    lowest_cost = present.cost
    found = stations(plant)
    for number, station in enumerate(found):
        centre, several = None, len(station.pumps) > 1
        grid = [
            (first, last, band)
            for first in np.arange(0.15, 1, 0.1)
            for last in ((first + 0.05, first + 0.2) if several else (first,))
            for band in (0.05, 0.2)
        ]
        for depth, reach in enumerate((0.05, 0.02, None)):
            for place, (first, last, band) in enumerate(grid):
                if progress:
                    progress((number + (depth + place / len(grid)) / 3) / len(found))
                if 0 < band < first <= last < 1:
                    levels = best | _moved(plant, station, first, last, band)
                    tried = simulate(plant, conditions, SwitchRoutine(plant, levels))
                    if tried.cost < lowest_cost and _no_worse(tried, present):
                        best, lowest_cost, centre = levels, tried.cost, np.array([first, last, band])
            if centre is None or reach is None:
                break
            moves = np.array([(1, 1, 0), (0, 0, 1), (1, 1, 1), *([(1, 0, 0), (0, 1, 0)] * several)])
            grid = list(centre + reach * np.concatenate((moves, -moves)))
    return best


class RetunedSwitches(SwitchRoutine):
    def __init__(self, plant: Plant, levels_m: Levels) -> None:
        super().__init__(plant, levels_m)
        self._levels_m = levels_m

    def notes(self) -> dict[str, Any]:
        listed = "; ".join(
            f"{name} starts at {start:g} m and stops at {stop:g} m"
            for name, (start, stop) in self._levels_m.items()
        )
        return {
            "switch_levels_m": {
                name: {"start": start, "stop": stop} for name, (start, stop) in self._levels_m.items()
            },
            "remark": f"Tuned in hindsight on this inflow: {listed}."
            if listed
            else "No other levels did better.",
        }


@dataclass(frozen=True)
class Yardstick:
    """A controller that is planned with the whole of a run's inflow known."""

    conditions: Conditions
    progress: Progress | None = None


class Retuned(Yardstick):
    def routine(self, plant: Plant, seed: int = 0) -> SwitchRoutine:
        return RetunedSwitches(plant, best_levels(plant, self.conditions, self.progress))
