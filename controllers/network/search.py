"""Search for the network rule that spills least, with CMA-ES on the twin."""

from dataclasses import replace

import numpy as np

from controllers.guard import GuardRoutine
from controllers.guard.downstream import FULL
from controllers.network.equal_filling import equal_filling
from controllers.network.rule import TERMS, NetworkRoutine, Rule
from controllers.network.topology import Feeder
from controllers.stations import stations
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.routine import Routine
from twin.series import Floats
from twin.simulation import Progress, Twin

WORK = 300_000_000  # steps x tanks, over the whole search
PUMP_WORK = 4  # tanks: pumps take longer to run, and their rules are simpler
FEWEST_RUNS, RUNS_PER_NUMBER = 100, 100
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

    It has no price log, since storms are taken out of their dates.
    """
    tops_m, interval_ms = plant.spill_levels_m, plant.control_interval_ms
    longest_s = min(
        plant.tanks[tank].volume_m3(tops_m[tank]) / (feeder.station.capacity_m3s or 1) / STEPS_TO_FILL
        for feeder in found
        for tank in (feeder.station.tank, feeder.to)
    )
    steps_ms = range(plant.step_ms, min(int(1000 * longest_s), interval_ms // 2) + 1, plant.step_ms)
    step_ms = max((ms for ms in steps_ms if interval_ms % ms == 0), default=plant.step_ms)
    return plant.changed(step_s=step_ms / 1000, tariff={"log": None})


class _Trials:
    """One twin, which runs any rule through any batch of storms."""

    def __init__(self, plant: Plant, batches: list[Conditions], rules: list[Rule], alone: Routine) -> None:
        self._batches, self._routine = batches, NetworkRoutine(plant, alone, rules)
        # At a throttle that may use its whole tank the guard acts only at the brim, which is not worth twice the time.
        guarded = not all(own.throttles and own.range_m[1] > FULL * own.high_m for own in stations(plant))
        self._twin = Twin(plant, batches[0], GuardRoutine(plant, self._routine) if guarded else self._routine)
        self._beginning = self._twin.snapshot()
        self._weights = np.array([tank.spill_weight for tank in plant.tanks.values()])

    def spilled_m3(self, terms: Floats, batch: int) -> float:
        self._twin.restore(replace(self._beginning, conditions=self._batches[batch % len(self._batches)]))
        self._routine.terms[:] = terms
        self._twin.run()
        return float(self._weights @ self._twin.network.tanks["overflow_m3"])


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
        self.size = np.count_nonzero(self._strides)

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


def best_rules(
    plant: Plant,
    batches: list[Conditions],
    found: list[Feeder],
    alone: Routine,
    progress: Progress | None = None,
) -> list[Rule]:
    """Each generation meets other storms, so that none is learned by heart. `alone` makes each station's own choice."""
    from cmaes import CMA, SepCMA  # type: ignore[import-untyped]

    rules = [equal_filling(plant, feeder) for feeder in found]
    trials, space = _Trials(plant, batches, rules, alone), _Space(plant, rules)
    steps = batches[0].duration_s / plant.step_s * (len(plant.tanks) + PUMP_WORK * len(plant.pumps))
    runs = min(max(WORK / steps, FEWEST_RUNS), RUNS_PER_NUMBER * space.size)
    optimizer = (CMA if space.size <= MOST_COUPLED else SepCMA)(
        np.zeros(space.size), FIRST_SPREAD, seed=batches[0].seed % 2**32
    )
    generations, means = max(int(runs // optimizer.population_size), 4), []
    for generation in range(generations):
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        harms = (trials.spilled_m3(space.terms(x), generation) * (1 + RESTRAINT * x @ x) for x in points)
        optimizer.tell(list(zip(points, harms, strict=True)))
        means.append(optimizer.mean.copy())
        if progress:
            progress((generation + 1) / generations)
    terms = space.terms(np.mean(means[-generations // 4 :], axis=0))  # which evens out the batches' luck
    # A station should not depend on another's level for nothing.
    spilled_m3 = trials.spilled_m3(terms, generations)
    for number in (number for number, feeder in enumerate(found) if not feeder.gates):
        (without := terms.copy())[number] = np.eye(TERMS)[0]
        if (after_m3 := trials.spilled_m3(without, generations)) <= spilled_m3:
            terms, spilled_m3 = without, after_m3
    return [Rule(*each) for each in zip(found, terms, strict=True)]
