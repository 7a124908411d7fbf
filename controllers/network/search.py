"""Search for the network rule that spills least, with CMA-ES on the twin."""

import os
from dataclasses import replace
from functools import partial
from itertools import cycle, zip_longest
from math import gcd
from queue import SimpleQueue

import numpy as np

from controllers.guard import GuardRoutine
from controllers.guard.downstream import FULL
from controllers.network.equal_filling import equal_filling
from controllers.network.rule import NetworkRoutine, Rule, idle_terms
from controllers.network.space import Space
from controllers.network.topology import Feeder
from controllers.stations import stations
from controllers.switches import LevelSwitches
from controllers.trials import Trials, in_threads
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.model.topology import networks
from twin.results import Result
from twin.series import Floats
from twin.simulation import Progress, Twin, part_of, simulate

WORK = 300_000_000  # steps x tanks, over the whole search
PUMP_WORK = 4  # tanks: pumps take longer to run, and their rules are simpler
FEWEST_RUNS, FEWEST_GENERATIONS = 100, 4
GATE_RUNS, PUMP_RUNS = 500, 90  # at most, for each rule
ALIKE_RUNS = 200  # of them all, at most, while the stations share their numbers
LEAST_GAIN = 0.002  # of the spill: for less, a station should not depend on another's level
POPULATION = 4.5  # half as many again as CMA-ES's usual, since each batch ranks them a little differently
MOST_COUPLED = 60  # numbers; with more, the search learns only a scale for each
RESTRAINT = 0.002  # of the spill, for a stride in every number. Very steep rules make gates hunt
FREE_START_SHARE = 0.6  # of a station's start limit, of which its table needs the rest
START_PENALTY = 0.03  # of the spill, for a whole limit more: spills come first
MOST_TWINS = 16
STEPS_TO_FILL = 15


def coarse(plant: Plant, found: list[Feeder]) -> Plant:
    """With the longest step that divides the control interval, and in which no feeder's tank changes much.

    It has no tariff: only spills are counted, and storms are taken out of their dates.
    """
    tops_m, interval_ms = plant.spill_levels_m, plant.control_interval_ms
    longest_s = min(
        plant.tanks[tank].volume_m3(tops_m[tank]) / (feeder.station.capacity_m3s or 1) / STEPS_TO_FILL
        for feeder in found
        for tank in (feeder.station.tank, feeder.to)
    )
    steps_ms = range(
        plant.step_ms, min(int(1000 * longest_s), interval_ms // 2) + 1, gcd(plant.step_ms, 1000)
    )
    step_ms = max((ms for ms in steps_ms if interval_ms % ms == 0), default=plant.step_ms)
    return plant.changed(step_s=step_ms / 1000, tariff=None)


class _Trial:
    """One twin, which runs any rule through any batch of storms."""

    def __init__(self, plant: Plant, batch: Conditions, rules: list[Rule]) -> None:
        self._routine = NetworkRoutine(plant, LevelSwitches().routine(plant), rules)
        # At a throttle that may use its whole tank the guard acts only at the brim, which is not worth twice the time.
        guarded = not all(own.throttles and own.range_m[1] > FULL * own.high_m for own in stations(plant))
        self._twin = Twin(plant, batch, GuardRoutine(plant, self._routine) if guarded else self._routine)
        self._beginning = self._twin.snapshot()

    def run(self, terms: Floats, batch: Conditions) -> Result:
        self._twin.restore(replace(self._beginning, conditions=batch))
        self._routine.terms[:] = terms
        self._twin.run()
        return self._twin.result()


class _Trials:
    """A twin for each core."""

    def __init__(
        self, plant: Plant, batches: list[Conditions], rules: list[Rule], parts: list[set[str]]
    ) -> None:
        self.batches, self._free = cycle(batches), SimpleQueue[_Trial]()
        for _ in range(min(os.cpu_count() or 1, MOST_TWINS)):
            self._free.put(_Trial(plant, batches[0], rules))
        self._weights = np.array(
            [[tank.spill_weight * (name in own) for name, tank in plant.tanks.items()] for own in parts]
        )
        found, present = stations(plant), simulate(plant, batches[0], LevelSwitches())
        self._limits = Trials(plant, batches[0], found, present)
        self._members = np.array([[station.tank in own for station in found] for own in parts])
        self._free_shares = np.maximum(self._start_shares(present), FREE_START_SHARE)

    def _start_shares(self, result: Result) -> Floats:
        return np.array([score.start_share for score in self._limits.scores(result)])

    def _harm(self, batch: Conditions, terms: Floats) -> Floats:
        trial = self._free.get()
        try:
            result = trial.run(terms, batch)
        finally:
            self._free.put(trial)
        excess = self._members @ np.maximum(self._start_shares(result) - self._free_shares, 0)
        spills_m3 = self._weights @ [tank.overflow_m3 for tank in result.tanks.values()]
        return np.asarray(spills_m3 * (1 + START_PENALTY * excess))

    def harms(self, points: list[Floats], batch: Conditions) -> Floats:
        """By point and network: the spill with each tank's weight, and more where pumps near their start limit."""
        return np.array(in_threads(partial(self._harm, batch), points))


class _Search:
    """CMA-ES for the rules of one network."""

    def __init__(self, space: Space, population: int, seed: int) -> None:
        from cmaes import CMA, SepCMA  # type: ignore[import-untyped]

        self._space, self._means = space, list[Floats]()
        self._optimizer = (CMA if space.size <= MOST_COUPLED else SepCMA)(
            np.zeros(space.size), 1.0, seed=seed % 2**32, population_size=population
        )

    def ask(self) -> list[Floats]:
        self._points = [self._optimizer.ask() for _ in range(self._optimizer.population_size)]
        return [self._space.terms(point) for point in self._points]

    def tell(self, harms: Floats) -> None:
        tried = zip(self._points, harms, strict=True)
        self._optimizer.tell([(x, harm * (1 + RESTRAINT * np.mean(x**2))) for x, harm in tried])
        self._means.append(self._optimizer.mean.copy())

    def best(self) -> list[Rule]:
        """The mean of the last generations, which evens out the batches' luck."""
        terms = self._space.terms(np.mean(self._means[-len(self._means) // 4 :], axis=0))
        return [Rule(*each) for each in zip(self._space.feeders, terms, strict=True)]


def _improved(
    trials: _Trials, spaces: list[Space], runs: float, seed: int, progress: Progress | None
) -> list[list[Rule]]:
    """Networks that no link joins are searched side by side. A run tries a rule in each, and scores it alone."""
    population = 4 + int(POPULATION * np.log(max(space.size for space in spaces)))
    searches = [_Search(space, population, seed) for space in spaces]
    generations = max(int(runs // population), FEWEST_GENERATIONS)
    for generation in range(generations):
        points = [np.vstack(own) for own in zip(*(search.ask() for search in searches), strict=True)]
        for search, harm in zip(searches, trials.harms(points, next(trials.batches)).T, strict=True):
            search.tell(harm)
        if progress:
            progress((generation + 1) / generations)
    return [search.best() for search in searches]


def _terms(groups: list[list[Rule]]) -> Floats:
    return np.array([rule.terms for own in groups for rule in own])


def _pruned(trials: _Trials, groups: list[list[Rule]], idle: Floats) -> Floats:
    """A station should not depend on another's level for nothing. Each run drops a rule in each network."""
    terms, batch = _terms(groups), next(trials.batches)
    places, least = iter(range(len(terms))), trials.harms([terms], batch)[0]
    numbers = [[(next(places), rule.feeder) for rule in group] for group in groups]
    for turn in zip_longest(*([n for n, feeder in own if not feeder.gates] for own in numbers)):
        dropped = {network: number for network, number in enumerate(turn) if number is not None}
        (without := terms.copy())[[*dropped.values()]] = idle[[*dropped.values()]]
        after = trials.harms([without], batch)[0]
        for network, number in dropped.items():
            if after[network] <= least[network]:
                terms[number], least[network] = idle[number], after[network]
    return terms


def best_rules(
    plant: Plant, batches: list[Conditions], found: list[Feeder], progress: Progress | None = None
) -> list[Rule]:
    """One for each feeder, or none if no rule gains anything.

    Each generation meets another of `batches`, so that none is learned by heart. The stations keep to their level
    switches meanwhile: in a storm, any table does much the same.
    """
    parts = [own for own in networks(plant) if any(feeder.to in own for feeder in found)]
    groups = [[equal_filling(plant, feeder) for feeder in found if feeder.to in own] for own in parts]
    rules, seed = [rule for own in groups for rule in own], batches[0].seed
    trials = _Trials(plant, batches, rules, parts)
    steps = batches[0].duration_s / plant.step_s * (len(plant.tanks) + PUMP_WORK * len(plant.pumps))
    enough = max(sum(GATE_RUNS if rule.feeder.gates else PUMP_RUNS for rule in own) for own in groups)
    runs = min(max(WORK / steps, FEWEST_RUNS), enough)
    first_runs, idle = min(runs / 2, ALIKE_RUNS), np.array([idle_terms(plant, rule.feeder) for rule in rules])
    spaces = [Space(plant, own, alike=True) for own in groups]
    groups = _improved(trials, spaces, first_runs, seed, part_of(progress, 0, 2))
    gates_only = np.where([[rule.feeder.gates] for rule in rules], _terms(groups), idle)
    unruled, *tried = trials.harms([idle, _terms(groups), gates_only], next(trials.batches))
    if not (np.array(tried) < (1 - LEAST_GAIN) * unruled).any():
        return []
    spaces = [Space(plant, own, alike=False) for own in groups]
    groups = _improved(trials, spaces, runs - first_runs, seed, part_of(progress, 1, 2))
    terms = dict(zip((rule.feeder for rule in rules), _pruned(trials, groups, idle), strict=True))
    rules = [Rule(feeder, terms[feeder]) for feeder in found]
    return rules if any(rule.gains for rule in rules) else []
