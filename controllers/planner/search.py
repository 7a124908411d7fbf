"""The search for each station's cheapest table that keeps to the start limit and passes the stress battery."""

from collections.abc import Callable, Iterable, Mapping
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

HEADROOMS: tuple[float, ...] = (
    0.0,
    0.03,
    0.06,
    0.12,
    0.2,
    0.3,
    0.45,
    0.7,
)  # shares of the range that are kept free
LEAST_START_WEIGHT = 0.03
# Of the start limit: aim for the middle, and accept either end. The rest is for seasons that training lacks.
START_SHARES = (0.8, 0.88, 0.93)
START_ROUNDS = 5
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


def _next_start_weight(tried: list[Candidate], least: float) -> float | None:
    """None once the starts are just under their limit, or under it at the least weight."""
    low, aim, high = START_SHARES
    weight, share = tried[-1].start_weight, max(tried[-1].score.start_share, 1e-3)
    if share <= high and (share >= low or weight <= least):
        return None
    power = 0.4  # starts go inversely with the band, and the best band with about the root of a start's cost
    if len(tried) > 1 and (before := tried[-2]).score.start_share > 0 and before.start_weight != weight:
        power = np.log(before.score.start_share / share) / np.log(weight / before.start_weight)
    return max(weight * min((share / aim) ** (1 / np.clip(power, 0.15, 1)), 20), least)


class Search:
    """All stations are searched side by side: each run of the twin tries one candidate at every one of them."""

    def __init__(
        self,
        trials: Trials,
        models: list[StationModel],
        controller: Callable[[list[StationTable]], AnyController],
        breach_weight: float,
        first: list[Candidate],
        limit_starts: bool,
    ) -> None:
        self.trials, self.models, self.controller = trials, models, controller
        self.breach_weight, self.limit_starts = breach_weight, limit_starts
        self.current = list(first)  # what each station runs while the others try something new
        self._present = [
            self._fixed(number, "present", present_levels(trials.plant, station))
            for number, station in enumerate(trials.stations)
        ]
        self._verdicts: dict[tuple[Candidate, ...], Verdict] = {}

    def _rank(self, score: Score, most_starts: float) -> tuple[float, float]:
        return max(score.start_share * self.limit_starts, most_starts), score.cost

    def _best(
        self, candidates: Iterable[Candidate | None], most_starts: float = START_SHARES[-1]
    ) -> list[Candidate]:
        """Best first: the cheapest of those within that share of the start limit, and then those nearest to it."""
        return sorted(
            filter(None, dict.fromkeys(candidates)), key=lambda each: self._rank(each.score, most_starts)
        )

    def _score(self, numbers: list[int]) -> None:
        scores = self.trials.scores(self.trials.run(self.controller([each.table for each in self.current])))
        for number in numbers:
            self.current[number] = replace(self.current[number], score=scores[number])

    def _solve(self, job: tuple[int, float, float]) -> None:
        number, weight, headroom = job
        now = self.current[number]
        if (now.kind, now.start_weight, now.headroom) != ("table", weight, headroom):
            table = self.models[number].table(self.breach_weight, weight, headroom)
            self.current[number] = Candidate(table, "table", weight, headroom)

    def _limit_starts(self, headrooms: Mapping[int, float]) -> None:
        """Give these stations the cheapest table with that headroom that keeps to the start limit."""
        weights = {number: self.current[number].start_weight for number in headrooms}
        tried: dict[int, list[Candidate]] = {number: [] for number in headrooms}
        for _ in range(START_ROUNDS if self.limit_starts else 1):
            in_threads(self._solve, [(number, weights[number], headrooms[number]) for number in weights])
            self._score(list(weights))
            for number in list(weights):
                tried[number].append(self.current[number])
                weight = _next_start_weight(tried[number], least_start_weight(self.models[number]))
                if weight is None:
                    del weights[number]
                else:
                    weights[number] = weight
            if not weights:
                break
        for number, own in tried.items():
            self.current[number] = self._best(own)[0]

    @cached_property
    def _battery(self) -> Battery:
        return Battery(self.trials.plant, self.trials.conditions)

    def judge(self, candidates: list[Candidate]) -> Verdict:
        if (key := tuple(candidates)) not in self._verdicts:
            self._verdicts[key] = self._battery.judge(partial(self.controller, [each.table for each in key]))
        return self._verdicts[key]

    def _failed_tanks(self) -> set[str]:
        """A test that even the present levels fail behind the guard is no table's fault, and does not count."""
        verdict = self.judge(self.current)
        return {
            tank
            for tank in verdict.failed_tanks
            if set(verdict.failures(tank)) - set(self.judge(self._present).failures(tank))
        }

    def _passing_tables(self, progress: Progress) -> list[Candidate | None]:
        """Try no headroom first. Where that fails, bisect for the least that passes."""
        best: list[Candidate | None] = [None] * len(self.models)
        untried = dict.fromkeys(range(len(self.models)), HEADROOMS)
        headrooms = dict.fromkeys(untried, HEADROOMS[0])
        for done in range(1, len(HEADROOMS)):
            self._limit_starts(headrooms)
            failed = self._failed_tanks()
            for number, headroom in headrooms.items():
                passed = self.models[number].station.tank not in failed
                if passed:
                    best[number] = self._best((self.current[number], best[number]))[0]
                untried[number] = tuple(
                    h for h in untried[number] if (h < headroom if passed else h > headroom)
                )
            headrooms = {number: left[len(left) // 2] for number, left in untried.items() if left}
            progress(done / 4)
            if not headrooms:
                break
        return best

    def _fixed(self, number: int, kind: str, levels: Levels) -> Candidate:
        model = self.models[number]
        table = fixed_table(self.trials.plant, model.station, levels, len(model.chain.usual_m3s))
        return Candidate(table, kind, self.current[number].start_weight)

    def run(self, progress: Progress) -> list[Candidate]:
        """Each station's choice: the cheaper of its table and the best fixed levels, or else its present ones."""
        plant, found = self.trials.plant, self.trials.stations
        with ThreadPoolExecutor(1) as beside:
            retuning = beside.submit(best_levels, self.trials)
            tables = self._passing_tables(progress)
            retuned = retuning.result()
        rivals = []  # the stations at which fixed levels may do better than the table
        for number, (table, (levels, score)) in enumerate(zip(tables, retuned, strict=True)):
            holds_target = plant.tanks[found[number].tank].target_level_m is not None
            if table and (holds_target or self._rank(table.score, 1) < self._rank(score, 1)):
                self.current[number] = table
                continue
            moved = levels != present_levels(plant, found[number])
            self.current[number] = self._fixed(number, "retuned", levels) if moved else self._present[number]
            rivals.append(number)
        if rivals:
            self._score(rivals)  # behind the guard, as they would run
        # Each station's options, best first. The last is taken even if it fails.
        options = [
            [*self._best((table, now), 1), present]
            for table, now, present in zip(tables, self.current, self._present, strict=True)
        ]
        while True:
            self.current = [own[0] for own in options]
            blamed = to_blame(found, self._failed_tanks(), [len(own) > 1 for own in options])
            if not blamed:
                return self.current
            for number in blamed:
                del options[number][0]
