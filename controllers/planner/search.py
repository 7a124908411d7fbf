"""The search for each station's cheapest table that keeps to the start limit and passes the stress battery."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from controllers.battery import Battery, Verdict
from controllers.planner.model import StationModel
from controllers.planner.table import StationTable, fixed_table
from controllers.retuned import Levels, best_levels, present_levels
from controllers.trials import Score, Trials, in_threads, to_blame
from twin.seams import AnyController
from twin.simulation import Progress

HEADROOMS = (0.03, 0.08, 0.16, 0.3, 0.5)  # shares of the range that are kept free, if none is too little
LEAST_START_WEIGHT = 0.03
# Of the start limit: aim for the middle, and accept either end. The rest is for seasons that training lacks.
START_SHARES = (0.86, 0.92, 0.96)
START_ROUNDS = 4
UNTRIED = Score(np.inf, np.inf, harmful=False)


@dataclass(frozen=True, eq=False)
class Candidate:
    table: StationTable
    kind: str  # "table", "retuned" or "present"
    start_weight: float = 0.0
    headroom: float = 0.0
    score: Score = UNTRIED


def least_start_weight(model: StationModel) -> float:
    """Starts are free only where every pump has a variable speed and no limit."""
    pumps = [model.plant.pumps[name] for name in model.station.pumps if name in model.plant.pumps]
    limits = ("max_starts_per_hour", "max_starts_per_day", "min_run_s", "min_rest_s")
    wears = any(not pump.variable_speed or any(getattr(pump, key) for key in limits) for pump in pumps)
    return LEAST_START_WEIGHT * wears


def _next_start_weight(tried: list[Candidate], least: float, rounds_left: int) -> float | None:
    """None once the starts are just under their limit, or under it at the least weight."""
    low, aim, high = START_SHARES
    weight, share = tried[-1].start_weight, max(tried[-1].score.start_share, 1e-3)
    # Headroom is tried at the weight that was found without it, and that is changed only if it has to be.
    if not rounds_left or (share <= high and (share >= low or weight <= least or tried[0].headroom > 0)):
        return None
    power = 0.4  # starts go inversely with the band, and the best band with about the root of a start's cost
    if len(tried) > 1 and (before := tried[-2]).score.start_share > 0 and before.start_weight != weight:
        power = np.log(before.score.start_share / share) / np.log(weight / before.start_weight)
    return max(weight * min((share / aim) ** (1 / np.clip(power, 0.15, 1)), 20), least)


def _with(current: list[Candidate], numbers: Iterable[int], others: list[Candidate]) -> list[Candidate]:
    changed = dict(zip(numbers, others, strict=True))
    return [changed.get(number, each) for number, each in enumerate(current)]


class Search:
    """All stations are searched side by side: each run of the twin tries one candidate at every one of them.

    A station's candidates are its tables, which cost more the more headroom they keep, and the best fixed
    levels. It takes them from the cheapest up, until one passes. The present levels are the last resort.
    """

    def __init__(
        self,
        trials: Trials,
        models: list[StationModel],
        controller: Callable[[list[StationTable]], AnyController],
        breach_weight: float,
        limit_starts: bool,
    ) -> None:
        self.trials, self.models, self.controller = trials, models, controller
        self.breach_weight, self.limit_starts = breach_weight, limit_starts
        self._present = [
            self._fixed(number, "present", present_levels(trials.plant, station))
            for number, station in enumerate(trials.stations)
        ]
        self._verdicts: dict[tuple[tuple[StationTable, ...], frozenset[str] | None], Verdict] = {}

    def _fixed(self, number: int, kind: str, levels: Levels) -> Candidate:
        model = self.models[number]
        table = fixed_table(self.trials.plant, model.station, levels, len(model.chain.usual_m3s))
        return Candidate(table, kind)

    def _best(self, candidates: Iterable[Candidate], most_starts: float) -> Candidate:
        """The cheapest of those within that share of the start limit, or else the one that is nearest to it."""
        return min(
            candidates,
            key=lambda each: (max(each.score.start_share * self.limit_starts, most_starts), each.score.cost),
        )

    def _scored(self, candidates: list[Candidate]) -> list[Candidate]:
        scores = self.trials.scores(self.trials.run(self.controller([each.table for each in candidates])))
        return [replace(each, score=score) for each, score in zip(candidates, scores, strict=True)]

    def _solve(self, job: tuple[int, tuple[float, float]]) -> Candidate:
        number, (weight, headroom) = job
        return Candidate(
            self.models[number].table(self.breach_weight, weight, headroom), "table", weight, headroom
        )

    def _limit_starts(self, current: list[Candidate], numbers: Iterable[int]) -> list[Candidate]:
        """Solve those stations again with other costs for a start, and keep the cheapest within the limit."""
        tried: dict[int, list[Candidate]] = {number: [] for number in numbers}
        going = list(tried)
        for rounds_left in reversed(range(START_ROUNDS if self.limit_starts else 1)):
            scored, jobs = self._scored(current), {}
            for number in going:
                tried[number].append(scored[number])
                weight = _next_start_weight(
                    tried[number], least_start_weight(self.models[number]), rounds_left
                )
                if weight is not None:
                    jobs[number] = weight, current[number].headroom
            if not (going := list(jobs)):
                break
            current = _with(current, going, in_threads(self._solve, jobs.items()))
        return _with(current, tried, [self._best(own, START_SHARES[-1]) for own in tried.values()])

    @cached_property
    def _battery(self) -> Battery:
        return Battery(self.trials.plant, self.trials.conditions)

    def judge(self, candidates: list[Candidate], only: frozenset[str] | None = None) -> Verdict:
        """The battery's verdict, in all its tests or only those named."""
        tables = [each.table for each in candidates]
        if (key := (tuple(tables), only)) not in self._verdicts:
            self._verdicts[key] = self._battery.judge(partial(self.controller, tables), only=only)
        return self._verdicts[key]

    def _failures(self, current: list[Candidate], only: frozenset[str] | None) -> dict[str, set[str]]:
        """By tank. A test that even the present levels fail behind the guard is no candidate's fault."""
        verdict = self.judge(current, only)
        failures = {
            tank: {
                test
                for test in verdict.failures(tank)
                if tank not in self.judge(self._present, frozenset([test])).failed_tanks
            }
            for tank in verdict.failed_tanks
        }
        return {tank: tests for tank, tests in failures.items() if tests}

    def _cheapest(self, options: list[dict[str, Candidate]]) -> list[Candidate]:
        return [
            self._best(own.values(), 1) if own else present
            for own, present in zip(options, self._present, strict=True)
        ]

    def _options(self, tables: list[Candidate]) -> list[dict[str, Candidate]]:
        """For each station, by kind, its table with no headroom and the best fixed levels."""
        plant, found = self.trials.plant, self.trials.stations
        with ThreadPoolExecutor(1) as beside:
            retuning = beside.submit(best_levels, self.trials)
            options = [{"table": table} for table in self._limit_starts(tables, range(len(tables)))]
        fixed = [self._fixed(number, "retuned", own) for number, own in enumerate(retuning.result())]
        # Behind the guard, as they would run, fixed levels may cost more.
        for own, candidate, station in zip(options, self._scored(fixed), found, strict=True):
            if plant.tanks[station.tank].target_level_m is None:  # holding a target comes before the cost
                own["retuned"] = candidate
        return options

    def run(self, tables: list[Candidate], progress: Progress) -> list[Candidate]:
        """Each station's choice, from its first table."""
        options, suspect, rounds = self._options(tables), None, 0
        while True:
            progress(1 - 0.5 ** (rounds := rounds + 1))
            current = self._cheapest(options)
            # The tests that failed last are tried first, since they alone are quick.
            failures = (self._failures(current, suspect) if suspect else None) or self._failures(
                current, None
            )
            blamed = to_blame(self.trials.stations, set(failures), [bool(own) for own in options])
            if not blamed:
                return current
            suspect, jobs = frozenset[str]().union(*failures.values()), {}
            for number in blamed:
                failed = options[number].pop(current[number].kind)
                if failed.kind == "table" and (more := [h for h in HEADROOMS if h > failed.headroom]):
                    jobs[number] = failed.start_weight, more[0]
            if jobs:
                current = self._limit_starts(
                    _with(current, jobs, in_threads(self._solve, jobs.items())), jobs
                )
                for number in jobs:
                    options[number]["table"] = current[number]
