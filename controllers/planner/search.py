"""The search for each station's cheapest table that keeps to the start limit and passes the stress battery."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from controllers.battery import Battery, Verdict
from controllers.planner.agent import Planning, Terms
from controllers.planner.forecast import Forecast, planning_period_ms
from controllers.planner.model import StationModel
from controllers.planner.stages import cheapest_peak
from controllers.planner.table import StationTable, fixed_table
from controllers.retuned import Levels, best_levels, present_levels
from controllers.stations import Station
from controllers.trials import Score, Trials, in_threads, to_blame
from twin.model.plant import Plant
from twin.seams import AnyController
from twin.simulation import Progress

HEADROOMS = (0.03, 0.08, 0.16, 0.3, 0.5)  # shares of the range that are kept free, if none is too little
LEAST_START_WEIGHT, MOST_START_WEIGHT = 0.03, 50
# Of the start limit: aim for the middle, and accept either end. The rest is for seasons that training lacks.
START_SHARES = (0.86, 0.92, 0.96)
START_ROUNDS = 3
MOST_ROUNDS = 20  # after which scores stand: neighbours could change each other's choice for ever
UNTRIED = Score(np.inf, np.inf, harmful=False)


@dataclass(frozen=True, eq=False)
class Candidate:
    table: StationTable
    kind: str  # "table", "retuned" or "present"
    start_weight: float = 0.0
    headroom: float = 0.0
    score: Score = UNTRIED
    planning: Planning | None = None  # with it, the table is only the fallback for a PLC


def least_start_weight(model: StationModel) -> float:
    """Starts are free only where every pump has a variable speed and no limit."""
    pumps = [model.plant.pumps[name] for name in model.station.pumps if name in model.plant.pumps]
    limits = ("max_starts_per_hour", "max_starts_per_day", "min_run_s", "min_rest_s")
    wears = any(not pump.variable_speed or any(getattr(pump, key) for key in limits) for pump in pumps)
    return LEAST_START_WEIGHT * wears


def present_table(plant: Plant, station: Station, slot_count: int) -> StationTable:
    """What its own controls do, inside its range."""
    table = fixed_table(plant, station, present_levels(plant, station), slot_count)
    return replace(
        table, settings=table.settings * [plant.actuators[name].on_setting for name in station.pumps]
    )


def present(model: StationModel) -> Candidate:
    return Candidate(present_table(model.plant, model.station, len(model.chain.usual_m3s)), "present")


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
    """All stations are searched side by side: each run of the twin tries one candidate at every one of them.

    A station's candidates are its tables, which cost more the more headroom they keep, and the best fixed
    levels. It takes them from the cheapest up, until one passes. The present levels are the last resort.
    With `forecasts`, plans take the place of the tables, and it is they that are scored and judged.

    In a network they are scored under its rule, with `controller`. They are judged without it, with `alone`, since
    they must also serve when the links are down. The stations in `kept` keep their present levels.
    """

    def __init__(
        self,
        trials: Trials,
        models: list[StationModel],
        controller: Callable[[list[Candidate]], AnyController],
        alone: Callable[[list[Candidate]], AnyController],
        breach_weight: float,
        limit_starts: bool,
        forecasts: Sequence[Forecast] = (),
        kept: Collection[int] = (),
    ) -> None:
        self.trials, self.models, self.controller, self._alone, self._kept = (
            trials,
            models,
            controller,
            alone,
            kept,
        )
        self.breach_weight, self.limit_starts, self.forecasts = breach_weight, limit_starts, forecasts
        self._present = [present(model) for model in models]
        self.retuned: list[Levels] = []  # the best fixed levels, once `run` has found them
        self._verdicts: dict[tuple[tuple[StationTable, ...], frozenset[str] | None], Verdict] = {}

    def _retuned(self, number: int, levels: Levels) -> Candidate:
        model = self.models[number]
        table = fixed_table(self.trials.plant, model.station, levels, len(model.chain.usual_m3s))
        return Candidate(table, "retuned")

    def _best(self, candidates: Iterable[Candidate], most_starts: float) -> Candidate:
        """The cheapest of those within that share of the start limit, or else the one that is nearest to it."""
        return min(
            candidates,
            key=lambda each: (max(each.score.start_share * self.limit_starts, most_starts), each.score.cost),
        )

    def _scored(self, candidates: list[Candidate]) -> list[Candidate]:
        running = [self._present[n] if n in self._kept else each for n, each in enumerate(candidates)]
        scores = self.trials.scores(self.trials.run(self.controller(running)))
        return [replace(each, score=score) for each, score in zip(candidates, scores, strict=True)]

    def _solve(self, job: tuple[int, tuple[float, float]]) -> Candidate:
        number, (weight, headroom) = job
        return Candidate(
            self.models[number].table(self.breach_weight, weight, headroom), "table", weight, headroom
        )

    def _limit_starts(self, tables: list[Candidate]) -> list[Candidate]:
        """Solve again with other costs for a start, and keep each station's cheapest table within the limit."""
        tried = [[table] for table in tables]
        for _ in range(START_ROUNDS * self.limit_starts):
            weights = map(_next_start_weight, tried, map(least_start_weight, self.models))
            if not (jobs := {number: (weight, 0.0) for number, weight in enumerate(weights) if weight}):
                break
            solved = dict(zip(jobs, in_threads(self._solve, jobs.items()), strict=True))
            scored = self._scored([solved.get(number, own[-1]) for number, own in enumerate(tried)])
            for number in jobs:
                tried[number].append(scored[number])
        return [self._best(own, START_SHARES[-1]) for own in tried]

    def _planned(self, number: int, table: Candidate, daily_starts: float) -> Candidate:
        model, period_ms = self.models[number], planning_period_ms(self.trials.plant)
        periods = model.durations_s[0] * 1000 / period_ms  # of a plan, in one of the table's
        weights = float(table.start_weight * periods), float(least_start_weight(model) * periods)
        terms = Terms(self.breach_weight, *weights, daily_starts, table.headroom, float(model.peak_share))
        return replace(table, planning=Planning(self.forecasts[number], terms, model.stages, period_ms))

    def _plans(self, tables: list[Candidate]) -> list[Candidate]:
        """Plans on the terms that suited the tables. A demand charge adds the choice of a peak to keep under."""
        trials, models = self.trials, self.models
        share = START_SHARES[1] * self.limit_starts * 86_400 / trials.conditions.duration_s
        aims = [share * sum(trials.start_limits(station).values()) for station in trials.stations]
        plans = [self._planned(number, *each) for number, each in enumerate(zip(tables, aims, strict=True))]
        if not trials.plant.tariff.demand_charge:
            return self._fewer_starts(plans)

        def cost(peak_share: float) -> float:
            tried = [
                replace(each, planning=replace(own, terms=replace(own.terms, peak_share=peak_share)))
                for each in plans
                if (own := each.planning)
            ]
            return sum(each.score.cost for each in self._scored(tried))

        peak_share = cheapest_peak([model.stages for model in models], cost)
        self.models = [replace(model, peak_share=peak_share) for model in models]
        tables = in_threads(self._solve, enumerate((table.start_weight, 0.0) for table in tables))
        return self._fewer_starts(
            [self._planned(number, *each) for number, each in enumerate(zip(tables, aims, strict=True))]
        )

    def _fewer_starts(self, plans: list[Candidate]) -> list[Candidate]:
        """Scored. A short run leaves a plan no time to find the cost of a start, so there it begins higher."""
        plans = self._scored(plans)
        for _ in range(START_ROUNDS * self.limit_starts):
            if all(each.score.start_share <= 1 for each in plans):
                break
            for number, each in enumerate(plans):
                if each.planning and (share := each.score.start_share) > 1:
                    terms = each.planning.terms
                    dearer = replace(terms, start_weight=2 * share**2 * terms.start_weight)
                    slower = replace(dearer, daily_starts=terms.daily_starts / share)
                    plans[number] = replace(each, planning=replace(each.planning, terms=slower))
            plans = self._scored(plans)
        return plans

    @cached_property
    def battery(self) -> Battery:
        return Battery(self.trials.plant, self.trials.conditions)

    def judge(self, candidates: list[Candidate], only: frozenset[str] | None = None) -> Verdict:
        """The battery's verdict on the stations alone, in all its tests or only those named."""
        if (key := (tuple(each.table for each in candidates), only)) not in self._verdicts:
            self._verdicts[key] = self.battery.judge(partial(self._alone, candidates), only=only)
        return self._verdicts[key]

    def _failures(self, current: list[Candidate], only: frozenset[str] | None) -> dict[str, set[str]]:
        """By tank. A test that even the present levels fail behind the guard is no candidate's fault."""
        verdict = self.judge(current, only).apart()
        failures = {
            tank: {
                test
                for test in verdict.failures(tank)
                if tank not in self.judge(self._present, frozenset([test])).apart().failed_tanks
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
        plant, found, tables = self.trials.plant, self.trials.stations, self._scored(tables)
        # Each trial waits for the last, so the other cores prepare what comes next.
        with ThreadPoolExecutor(2) as beside:
            beside.submit(lambda: self.battery)
            retuning = beside.submit(best_levels, self.trials, rivals=[table.score for table in tables])
            tables = self._limit_starts(tables)
            options = [{"table": table} for table in (self._plans(tables) if self.forecasts else tables)]
        self.retuned = retuning.result()
        fixed = [self._retuned(number, own) for number, own in enumerate(self.retuned)]
        # Behind the guard, as they would run, fixed levels may cost more.
        for own, candidate, station in zip(options, self._scored(fixed), found, strict=True):
            if plant.tanks[station.tank].target_level_m is None:  # holding a target comes before the cost
                own["retuned"] = candidate
        return [{} if number in self._kept else own for number, own in enumerate(options)]

    def _replace(self, options: list[dict[str, Candidate]], jobs: dict[int, tuple[float, float]]) -> None:
        """Give those stations new tables. Each keeps the last one's place in the order until it is scored."""
        for number, table in zip(jobs, in_threads(self._solve, jobs.items()), strict=True):
            last = options[number]["table"]
            if last.planning:
                fewer = last.score.start_share if table.start_weight > last.start_weight else 1
                table = self._planned(number, table, last.planning.terms.daily_starts / fewer**2)
            options[number]["table"] = replace(table, score=last.score._replace(start_share=0.0))

    def _drop(self, options: list[dict[str, Candidate]], current: list[Candidate], failed: list[int]) -> None:
        """A table that failed gives way to one with more headroom, while there is one."""
        jobs = {}
        for number in failed:
            now = current[number]
            if now.kind == "table" and now.headroom < HEADROOMS[-1]:
                jobs[number] = now.start_weight, next(h for h in HEADROOMS if h > now.headroom)
            else:
                del options[number][now.kind]
        self._replace(options, jobs)

    def _rescore(self, options: list[dict[str, Candidate]], current: list[Candidate]) -> bool:
        """Whether the choice stands once it has been run. A table with too many starts is solved again."""
        scored, jobs = self._scored(current), {}
        for number, (own, now) in enumerate(zip(options, scored, strict=True)):
            if now.kind in own:
                own[now.kind] = now
            if self.limit_starts and now.score.start_share > 1 and 0 < now.start_weight < MOST_START_WEIGHT:
                jobs[number] = 2 * now.start_weight * now.score.start_share**2, now.headroom
        self._replace(options, jobs)
        return all(new.table is old.table for new, old in zip(self._cheapest(options), current, strict=True))

    def run(self, tables: list[Candidate], progress: Progress) -> list[Candidate]:
        """Each station's choice, from its first table."""
        options, suspect, rounds = self._options(tables), frozenset[str](), 0
        while True:
            progress(1 - 0.8 ** (rounds := rounds + 1))
            current, able = self._cheapest(options), [bool(own) for own in options]
            # The quick checks come first: the tests that have failed before, and then the training flows.
            failures = self._failures(current, suspect) if suspect else {}
            if not to_blame(self.trials.stations, set(failures), able):
                if suspect and rounds < MOST_ROUNDS and not self._rescore(options, current):
                    continue
                failures = self._failures(current, None)
            if not (blamed := to_blame(self.trials.stations, set(failures), able)):
                return current
            suspect = suspect.union(*failures.values())
            self._drop(options, current, blamed)
