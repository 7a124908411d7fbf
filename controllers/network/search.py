"""Search for the network rule that spills least, with CMA-ES on the twin."""

import numpy as np

from controllers.guard import GuardRoutine
from controllers.network.equal_filling import equal_filling
from controllers.network.rule import TERMS, Rule, RuleRoutine
from controllers.network.topology import Feeder
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.routine import Routine
from twin.series import Floats
from twin.simulation import Progress, Twin

WORK = 150_000_000  # steps x tanks, over the whole search
FEWEST_RUNS, MOST_RUNS = 200, 2000
MOST_COUPLED = 60  # numbers; with more, the search learns only a scale for each
PIVOT = 0.75  # the filling about which a line turns, since that is where spills are decided
SHARE_STEP, GAIN_STEP = 0.3, 1.5  # the search's first strides
RESTRAINT = 1e-5  # of the spill, for each squared stride away from equal filling
STEPS_TO_FILL = 30


def spilled_m3(plant: Plant, result: Result) -> float:
    """With each tank's weight."""
    return sum(plant.tanks[name].spill_weight * tank.overflow_m3 for name, tank in result.tanks.items())


def coarse(plant: Plant, found: list[Feeder]) -> Plant:
    """With the longest step that divides the control interval, and in which no feeder's tank changes much."""
    tops_m, interval_ms = plant.spill_levels_m, plant.control_interval_ms
    longest_s = min(
        plant.tanks[tank].volume_m3(tops_m[tank]) / (feeder.station.capacity_m3s or 1) / STEPS_TO_FILL
        for feeder in found
        for tank in (feeder.station.tank, feeder.to)
    )
    steps_ms = range(plant.step_ms, min(int(1000 * longest_s), interval_ms // 2) + 1, plant.step_ms)
    return plant.changed(
        step_s=max((ms for ms in steps_ms if interval_ms % ms == 0), default=plant.step_ms) / 1000
    )


def best_rules(
    plant: Plant,
    conditions: Conditions,
    found: list[Feeder],
    alone: Routine,
    progress: Progress | None = None,
    guard: bool = True,
) -> list[Rule]:
    """It begins at equal filling, and counts water that is left in the tanks as spilled."""
    from cmaes import CMA, SepCMA  # type: ignore[import-untyped]

    routine = RuleRoutine(plant, alone, [equal_filling(plant, feeder) for feeder in found])
    twin = Twin(plant, conditions, GuardRoutine(plant, routine) if guard else routine)
    beginning, first, tops_m = twin.snapshot(), routine.terms.copy(), plant.spill_levels_m
    weights = np.array([tank.spill_weight for tank in plant.tanks.values()])
    strides = np.zeros((len(found), TERMS))
    for own, feeder in zip(strides, found, strict=True):
        own[: len(feeder.tanks) + 1] = [
            SHARE_STEP,
            *(GAIN_STEP / (tops_m[tank] or 1) for tank in feeder.tanks),
        ]
    free = strides > 0

    def terms_at(point: Floats) -> Floats:
        moves = np.zeros(first.shape)
        moves[free] = point
        terms = first + moves * strides
        terms[:, 0] -= PIVOT * GAIN_STEP * moves[:, 1:].sum(axis=1)
        return terms.round(4)

    def harm(point: Floats) -> float:
        twin.restore(beginning)
        routine.terms[:] = terms_at(point)
        twin.run()
        return float(weights @ twin.network.tanks["overflow_m3"] * (1 + RESTRAINT * point @ point))

    size = int(free.sum())
    runs = np.clip(WORK * plant.step_s / conditions.duration_s / len(plant.tanks), FEWEST_RUNS, MOST_RUNS)
    optimizer = (CMA if size <= MOST_COUPLED else SepCMA)(np.zeros(size), 1.0, seed=conditions.seed % 2**32)
    generations = int(runs // optimizer.population_size)
    for generation in range(generations):
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        optimizer.tell([(point, harm(point)) for point in points])
        if progress:
            progress((generation + 1) / generations)
    return [
        Rule(*each)
        for each in zip(found, terms_at(min(optimizer.mean, np.zeros(size), key=harm)), strict=True)
    ]
