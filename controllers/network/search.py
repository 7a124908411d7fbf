"""Search for the network rule that spills least, with CMA-ES on the twin."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from queue import SimpleQueue

import numpy as np

from controllers.guard import GuardRoutine
from controllers.guard.downstream import FULL
from controllers.network.equal_filling import equal_filling
from controllers.network.rule import NetworkRoutine, Rule, idle_terms
from controllers.network.topology import Feeder, networks
from controllers.stations import stations
from controllers.trials import in_threads
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.routine import Routine
from twin.series import Floats
from twin.simulation import Progress, Twin

WORK = 300_000_000  # steps x tanks, over the whole search
PUMP_WORK = 4  # tanks: pumps take longer to run, and their rules are simpler
FEWEST_RUNS, FEWEST_GENERATIONS = 100, 4
GATE_RUNS, PUMP_RUNS = 100, 30  # at most, for each number of a rule
LEAST_GAIN = 0.002  # of the spill: for less, a station should not depend on another's level
FIRST_SPREAD = 1.5
MOST_COUPLED = 60  # numbers; with more, the search learns only a scale for each
PIVOT = 0.75  # the filling about which a line turns, since that is where spills are decided
SHARE_STEP, GAIN_STEP = 0.3, 1.5  # the search's first strides
RESTRAINT = 1e-5  # of the spill, for each squared stride away from equal filling
STEPS_TO_FILL = 30


def spilled_m3(plant: Plant, result: Result) -> float:
    """With each tank's weight."""
    return sum(plant.tanks[name].spill_weight * tank.overflow_m3 for name, tank in result.tanks.items())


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
    steps_ms = range(plant.step_ms, min(int(1000 * longest_s), interval_ms // 2) + 1, plant.step_ms)
    step_ms = max((ms for ms in steps_ms if interval_ms % ms == 0), default=plant.step_ms)
    return plant.changed(step_s=step_ms / 1000, tariff=None)


class _Trial:
    """One twin, which runs any rule through any batch of storms."""

    def __init__(self, plant: Plant, batch: Conditions, rules: list[Rule], alone: Routine) -> None:
        self._routine = NetworkRoutine(plant, alone, rules)
        # At a throttle that may use its whole tank the guard acts only at the brim, which is not worth twice the time.
        guarded = not all(own.throttles and own.range_m[1] > FULL * own.high_m for own in stations(plant))
        self._twin = Twin(plant, batch, GuardRoutine(plant, self._routine) if guarded else self._routine)
        self._beginning = self._twin.snapshot()

    def overflows_m3(self, terms: Floats, batch: Conditions) -> Floats:
        self._twin.restore(replace(self._beginning, conditions=batch))
        self._routine.terms[:] = terms
        self._twin.run()
        return self._twin.network.tanks["overflow_m3"].copy()


class _Trials:
    """A twin for each core."""

    def __init__(
        self,
        plant: Plant,
        batches: list[Conditions],
        rules: list[Rule],
        alone: Callable[[Plant], Routine],
        parts: list[set[str]],
        most_twins: int,
    ) -> None:
        self._batches, self._free = batches, SimpleQueue[_Trial]()
        for _ in range(min(os.cpu_count() or 1, most_twins)):
            self._free.put(_Trial(plant, batches[0], rules, alone(plant)))
        self._weights = np.array(
            [[tank.spill_weight * (name in own) for name, tank in plant.tanks.items()] for own in parts]
        )

    def spilled_m3(self, points: list[Floats], batch: int) -> Floats:
        """By point and network, with each tank's weight."""

        def run(terms: Floats) -> Floats:
            trial = self._free.get()
            try:
                return self._weights @ trial.overflows_m3(terms, self._batches[batch % len(self._batches)])
            finally:
                self._free.put(trial)

        return np.array(in_threads(run, points))


class _Space:
    """The search's points as terms. Its origin is equal filling."""

    def __init__(self, plant: Plant, rules: list[Rule]) -> None:
        self._origin, tops_m = np.array([rule.terms for rule in rules]), plant.spill_levels_m
        self._strides = np.zeros(self._origin.shape)
        self._pumped = np.array([not rule.feeder.gates for rule in rules])
        usual_m = {own.tank: own.range_m[1] for own in stations(plant) if not own.throttles}
        self._usual_m = np.array([usual_m.get(rule.feeder.to, 0) for rule in rules])
        for own, rule in zip(self._strides, rules, strict=True):
            gains = [GAIN_STEP / (tops_m[tank] or 1) for tank in rule.feeder.tanks]
            own[: len(gains) + 1] = [SHARE_STEP, *gains]
        sizes = np.count_nonzero(self._strides, axis=1)
        self.size, self.most_runs = (
            int(sizes.sum()),
            int(sizes @ np.where(self._pumped, PUMP_RUNS, GATE_RUNS)),
        )

    def terms(self, point: Floats) -> Floats:
        moves = np.zeros(self._origin.shape)
        moves[self._strides > 0] = point
        terms = self._origin + moves * self._strides
        terms[:, 0] -= PIVOT * GAIN_STEP * moves[:, 1:].sum(axis=1)
        # Pumps are left to their plans while the tank below is in its range, and a fuller tank never holds its own.
        pumps = terms[self._pumped]
        pumps[:, 1], pumps[:, 2] = np.maximum(pumps[:, 1], 0), np.minimum(pumps[:, 2], 0)
        pumps[:, 0] = np.maximum(pumps[:, 0], 1 - pumps[:, 2] * self._usual_m[self._pumped])
        terms[self._pumped] = pumps
        return terms.round(4)


class _Search:
    """CMA-ES for the rules of one network."""

    def __init__(self, space: _Space, population: int, seed: int) -> None:
        from cmaes import CMA, SepCMA  # type: ignore[import-untyped]

        self.space, self._means = space, list[Floats]()
        self._optimizer = (CMA if space.size <= MOST_COUPLED else SepCMA)(
            np.zeros(space.size), FIRST_SPREAD, seed=seed % 2**32, population_size=population
        )

    def ask(self) -> list[Floats]:
        self._points = [self._optimizer.ask() for _ in range(self._optimizer.population_size)]
        return [self.space.terms(point) for point in self._points]

    def tell(self, spilled_m3: Floats) -> None:
        tried = zip(self._points, spilled_m3, strict=True)
        self._optimizer.tell([(x, own_m3 * (1 + RESTRAINT * x @ x)) for x, own_m3 in tried])
        self._means.append(self._optimizer.mean.copy())

    def best(self) -> Floats:
        """The mean of the last generations, which evens out the batches' luck."""
        return self.space.terms(np.mean(self._means[-len(self._means) // 4 :], axis=0))


def _pruned(trials: _Trials, terms: Floats, idle: Floats, groups: list[list[Feeder]], batch: int) -> Floats:
    """A station should not depend on another's level for nothing. Each run drops a rule in each network."""
    places, least_m3 = iter(range(len(terms))), trials.spilled_m3([terms], batch)[0]
    numbers = [[(next(places), feeder) for feeder in group] for group in groups]
    for turn in zip_longest(*([n for n, feeder in own if not feeder.gates] for own in numbers)):
        dropped = {network: number for network, number in enumerate(turn) if number is not None}
        (without := terms.copy())[[*dropped.values()]] = idle[[*dropped.values()]]
        after_m3 = trials.spilled_m3([without], batch)[0]
        for network, number in dropped.items():
            if after_m3[network] <= least_m3[network]:
                terms[number], least_m3[network] = idle[number], after_m3[network]
    return terms


def best_rules(
    plant: Plant,
    batches: list[Conditions],
    found: list[Feeder],
    alone: Callable[[Plant], Routine],
    progress: Progress | None = None,
) -> list[Rule]:
    """Each generation meets other storms, so that none is learned by heart. `alone` makes each station's own choice.

    Networks that no link joins are searched side by side: each run tries a rule in every one, and scores it alone.
    """
    parts = [own for own in networks(plant) if any(feeder.to in own for feeder in found)]
    groups = [[feeder for feeder in found if feeder.to in own] for own in parts]
    origins = [[equal_filling(plant, feeder) for feeder in group] for group in groups]
    rules, spaces = [rule for own in origins for rule in own], [_Space(plant, own) for own in origins]
    population = 4 + int(3 * np.log(max(space.size for space in spaces)))  # CMA-ES's usual
    trials = _Trials(plant, batches, rules, alone, parts, population)
    searches = [_Search(space, population, batches[0].seed) for space in spaces]
    steps = batches[0].duration_s / plant.step_s * (len(plant.tanks) + PUMP_WORK * len(plant.pumps))
    runs = min(max(WORK / steps, FEWEST_RUNS), max(space.most_runs for space in spaces))
    generations = max(int(runs // population), FEWEST_GENERATIONS)
    idle, gained = np.array([idle_terms(plant, rule.feeder) for rule in rules]), False
    for generation in range(generations):
        points = [np.vstack(own) for own in zip(*(search.ask() for search in searches), strict=True)]
        tried_m3 = trials.spilled_m3(points + [idle] * (not gained), generation)
        gained = gained or bool((tried_m3 < (1 - LEAST_GAIN) * tried_m3[-1]).any())
        if not gained and generation + 1 >= max(generations // 4, FEWEST_GENERATIONS):
            return [Rule(feeder, idle_terms(plant, feeder)) for feeder in found]
        for search, own_m3 in zip(searches, tried_m3[:population].T, strict=True):
            search.tell(own_m3)
        if progress:
            progress((generation + 1) / generations)
    terms = _pruned(trials, np.vstack([search.best() for search in searches]), idle, groups, generations)
    by_feeder = {rule.feeder: own for rule, own in zip(rules, terms, strict=True)}
    return [Rule(feeder, by_feeder[feeder]) for feeder in found]
