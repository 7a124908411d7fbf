"""The best fixed start and stop levels for an inflow, found in hindsight: what an engineer would try first."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from controllers.guard import GuardRoutine
from controllers.stations import Station, stations
from controllers.switches import LevelSwitches, SwitchRoutine
from controllers.trials import Score, Trials, in_threads, to_blame
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.routine import Routine
from twin.simulation import Progress, simulate

Levels = dict[str, tuple[float, float]]

REFINEMENTS = (0.12, 0.05)  # each moves the best levels so far by this share of the range
MOST_REFINED = 0.04  # of the cost: more than refining gains on the grid's best


class _Shape(NamedTuple):
    """A station's levels, as shares of its range from the end at which the pumps have nothing to do."""

    top: float  # where the last pump starts
    spread: float  # from the first pump's start to the last one's
    band: float  # from each start to its stop


def present_levels(plant: Plant, station: Station) -> Levels:
    """Its pumps' own levels, brought inside the range, in the order in which they start. Storm outlets are left out."""
    low_m, high_m = station.range_m
    found, storm_outlets = {}, plant.storm_outlets
    for name in station.pumps:
        if (own := plant.switch_levels(plant.actuators[name])) and name not in storm_outlets:
            start_m, stop_m = (min(max(level_m, low_m), high_m) for level_m in own)
            whole = (low_m, high_m) if station.fills else (high_m, low_m)
            found[name] = whole if start_m == stop_m and own[0] != own[1] else (start_m, stop_m)
    return dict(sorted(found.items(), key=lambda item: item[1][0], reverse=station.fills))


def _levels(plant: Plant, station: Station, shape: _Shape) -> Levels:
    order = list(present_levels(plant, station))
    starts = np.maximum(shape.top - np.linspace(0, shape.spread, len(order))[::-1], 0.05)
    shares = np.column_stack((starts, starts - shape.band))
    levels_m = np.interp(shares, (0, 1), station.range_m[:: -1 if station.fills else 1])
    levels_m = np.clip(levels_m.round(2), *station.range_m)
    return {name: (start_m, stop_m) for name, (start_m, stop_m) in zip(order, levels_m.tolist(), strict=True)}


def _grid(plant: Plant, station: Station, present: Score) -> list[_Shape]:
    # Starts go inversely with the band, so this is about the narrowest that the start limit allows.
    start_m, stop_m = next(iter(present_levels(plant, station).values()))
    band = max(abs(start_m - stop_m) / max(float(np.ptp(station.range_m)), 1e-9) * present.start_share, 0.04)
    return [
        _Shape(top, spread, wider * band)
        for top, (spread, wider) in product((1, 0.8, 0.6, 0.35), ((0.08, 1.15), (0.2, 1.8)))
    ]


def _around(shape: _Shape, reach: float) -> list[_Shape]:
    top, spread, band = shape
    return [
        moved
        for way in (1, -1)
        for moved in (
            _Shape(min(top + way * reach, 1), spread, band),
            _Shape(top, spread * (1 + 5 * reach) ** way, band),
            _Shape(top, spread, band * (1 + 2 * reach) ** way),
        )
    ]


def _rank(score: Score) -> tuple[bool, float, float]:
    return score.harmful, max(score.start_share, 1), score.cost


def _hopeless(score: Score, rival: Score) -> bool:
    return not score.harmful and score.start_share <= 1 and score.cost > (1 + MOST_REFINED) * rival.cost


def within_rules(routine: Routine) -> Routine:
    """Behind the guard, if the plant has operating rules for it to hold."""
    return GuardRoutine(routine.plant, routine) if routine.plant.rules else routine


def _scores(trials: Trials, levels: list[Levels]) -> list[Score]:
    return trials.scores(trials.run(within_rules(RetunedSwitches(trials.plant, levels))))


def _search(
    trials: Trials, present: list[Score], progress: Progress | None, rivals: Sequence[Score]
) -> list[tuple[Score, Levels]]:
    """Each station's best: first on a grid, and then around the best point."""
    plant, found = trials.plant, trials.stations

    def tried(shapes: tuple[_Shape, ...]) -> list[tuple[Score, Levels, _Shape]]:
        levels = [_levels(plant, station, shape) for station, shape in zip(found, shapes, strict=True)]
        return list(zip(_scores(trials, levels), levels, shapes, strict=True))

    proposed = [_grid(plant, station, score) for station, score in zip(found, present, strict=True)]
    runs = []
    for done, reach in enumerate((*REFINEMENTS, 0), 1):
        runs += in_threads(tried, zip(*proposed, strict=True))
        best = [min(own, key=lambda entry: _rank(entry[0])) for own in zip(*runs, strict=True)]
        if rivals and all(_hopeless(score, rival) for (score, *_), rival in zip(best, rivals, strict=True)):
            break
        proposed = [_around(shape, reach) for *_, shape in best]
        if progress:
            progress(done / (len(REFINEMENTS) + 1))
    return [(score, levels) for score, levels, _ in best]


def best_levels(
    trials: Trials, progress: Progress | None = None, rivals: Sequence[Score] = ()
) -> list[Levels]:
    """For each station, the cheapest levels in its range that do no more harm and keep to the start limit.

    Given a rival's score at each station, the search ends early if it is far behind them all.
    """
    found = trials.stations
    present = [present_levels(trials.plant, station) for station in found]
    bars = _scores(trials, present)
    chosen = [
        levels if _rank(score) < _rank(bar) else own
        for (score, levels), bar, own in zip(
            _search(trials, bars, progress, rivals), bars, present, strict=True
        )
    ]
    # Each was scored beside other neighbours than it now has. Where that does harm, the present levels stay.
    while len(found) > 1:
        scores = zip(found, _scores(trials, chosen), bars, strict=True)
        worse = {station.tank for station, score, bar in scores if _rank(score)[:2] > _rank(bar)[:2]}
        moved = [new != old for new, old in zip(chosen, present, strict=True)]
        if not (blamed := to_blame(found, worse, moved)):
            break
        for number in blamed:
            chosen[number] = present[number]
    return chosen


class RetunedSwitches(SwitchRoutine):
    def __init__(self, plant: Plant, levels: list[Levels]) -> None:
        joined = {name: pair for own in levels for name, pair in own.items()}
        super().__init__(plant, joined)
        present = {name: plant.switch_levels(part) for name, part in plant.actuators.items()}
        self._moved_m = {name: pair for name, pair in joined.items() if pair != present[name]}

    def notes(self) -> dict[str, Any]:
        listed = "; ".join(
            f"{name} starts at {start:g} m and stops at {stop:g} m"
            for name, (start, stop) in self._moved_m.items()
        )
        return {
            "switch_levels_m": {
                name: {"start": start, "stop": stop} for name, (start, stop) in self._moved_m.items()
            },
            "remark": f"Tuned in hindsight on this inflow: {listed}."
            if listed
            else "No other levels did better.",
        }


@dataclass(frozen=True)
class Hindsight:
    """A controller that is planned with the whole of a run's inflow known."""

    conditions: Conditions
    progress: Progress | None = None

    def result(self, plant: Plant, name: str, trace: bool | float) -> Result:
        return simulate(plant, self.conditions, self, name, trace=trace)

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        raise NotImplementedError

    def trials(self, plant: Plant) -> Trials:
        return Trials(
            plant, self.conditions, stations(plant), simulate(plant, self.conditions, LevelSwitches())
        )


class Retuned(Hindsight):
    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        return within_rules(RetunedSwitches(plant, best_levels(self.trials(plant), self.progress)))
