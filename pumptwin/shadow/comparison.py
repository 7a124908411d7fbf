"""One day of a trial: the real controller and each candidate on twins of their own, under one inflow."""

import io
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pumptwin.shadow.agreement import agreement, drift
from pumptwin.shadow.candidates import REAL, Candidate
from pumptwin.shadow.fit import readings_of
from pumptwin.shadow.journal import Day, Journal
from pumptwin.shadow.periods import judge, longest
from pumptwin.shadow.samples import Samples
from pumptwin.shadow.steps import Steps, on_steps
from twin.clock import local_time
from twin.conditions import Conditions
from twin.estimation.inflow import Inferred, InflowEstimator, as_flows, possible_signs, with_every_flow
from twin.estimation.scales import flow_scales_m3s, mean_areas_m2
from twin.estimation.sensors import MARGIN_M
from twin.follower import Follower, unprotected
from twin.loop import Loop
from twin.model.limits import operating_ranges_m, switch_levels_m
from twin.model.plant import Plant
from twin.model.scenario import Scenario
from twin.model.storage import storages
from twin.results import Result
from twin.series import Floats, Series, Times
from twin.simulation import Snapshot, Twin

PERIODS_A_DAY = 100
_TRACE_ROWS_A_DAY = 288
_LEAST_NOISE_M = 0.001  # a twin's own readings are rounded to that
_BACKWARD_SHARE = 0.15  # of a pump's flow


def _ledger(twin: Twin, result: Result) -> dict[str, Any]:
    """From the start of the trial: a twin's cost, and the water that it has not moved."""
    return {
        "cost": result.cost,
        "stored_m3": twin.recorder.stored_m3.tolist(),
        "overflow_m3": [tank.overflow_m3 for tank in result.tanks.values()],
        "shortfall_m3": [tank.shortfall_m3 for tank in result.tanks.values()],
    }


def _usual_levels(plant: Plant) -> tuple[Floats, Floats]:
    """By tank: 1 if it rises to harm and -1 if it falls, and how far that way the station's controller lets it."""
    signs = np.array([-1.0 if storage.filled else 1.0 for storage in storages(plant).values()])
    switches_m, ranges_m = switch_levels_m(plant), operating_ranges_m(plant)
    furthest_m = [
        (max if sign > 0 else min)(switches_m[name] or ranges_m[name])
        for name, sign in zip(plant.tanks, signs, strict=True)
    ]
    return signs, np.array(furthest_m)


class Comparison:
    """Days must come in order. The twins carry their levels from one to the next, and mostly over gaps."""

    def __init__(self, journal: Journal, candidates: list[Candidate], prices: Series | None) -> None:
        self._journal, self._candidates, self.prices = journal, candidates, prices
        self._plant, self._seed = with_every_flow(journal.plant), journal.trial["seed"]
        waiting = Conditions(0, self._plant.step_ms, self._seed)  # until the first day
        self._inflow = InflowEstimator(self._plant)
        self._signs, self._usual_m = _usual_levels(self._plant)
        self._twins = {REAL: Twin(unprotected(self._plant), waiting)}
        # On that twin every pump takes any setting, but max_speed is only for those that really do.
        self._twins[REAL].network.breaches.take_top_speeds(self._plant)
        self._twins |= {each.name: Twin(self._plant, waiting, each.on_twin) for each in candidates}

    def snapshot(self) -> tuple[list[Snapshot], dict[str, Floats]]:
        return [twin.snapshot() for twin in self._twins.values()], dict(self._inflow.in_transit_m3s)

    def restore(self, saved: tuple[list[Snapshot], dict[str, Floats]]) -> None:
        for (name, twin), snapshot in zip(self._twins.items(), saved[0], strict=True):
            twin.restore(snapshot, controller=name != REAL)  # Each day has a follower of its own.
        self._inflow.in_transit_m3s = dict(saved[1])

    def close(self) -> None:
        for twin in self._twins.values():
            twin.routine.close()

    def day(self, samples: Samples, start_ms: int, end_ms: int) -> Day:
        """`samples` reach beyond both ends where they can."""
        plant, tanks = self._journal.plant, len(self._plant.tanks)
        judged = judge(plant, samples, self.prices, start_ms, end_ms)
        left_out_s: dict[str, float] = defaultdict(float)
        for period in judged.left_out:
            left_out_s[period.cause] += (period.end_ms - period.start_ms) / 1000
        last_ms = min(end_ms, int(samples["time_ms"][-1]))
        facts: dict[str, Any] = {
            "date": f"{local_time(max(last_ms - 1, start_ms), plant.timezone):%Y-%m-%d}",
            "start_ms": start_ms,
            "end_ms": last_ms,
            "left_out_s": left_out_s,
            "left_out": longest(judged.left_out, PERIODS_A_DAY),
            "compared_s": 0,
            "spacing_s": 0,
            "switches": 0,
            "brief_runs": 0,
            "candidates": [],
        } | dict.fromkeys(("full_s", "backward_s", "replay_error_m2s"), [0] * tanks)
        readings = trace = None
        if steps := on_steps(plant, samples, judged, start_ms, end_ms):
            inferred = self._inflow(steps.levels_m, steps.settings, steps.usable, steps.spacing_ms)
            trace, found = self._run(steps, inferred)
            facts |= found | self._facts(samples, steps, inferred)
            readings = readings_of(plant, samples, steps, inferred)
        results = [twin.result(name) for name, twin in self._twins.items()]
        facts["ledgers"] = list(map(_ledger, self._twins.values(), results))
        return Day(start_ms, facts, [result.to_dict() for result in results], readings, trace)

    def _with_noise(self, conditions: Conditions, noise_m: Floats) -> Conditions:
        """A candidate would meet the real sensors. Their noise ends a step early, so that no day inherits it."""
        lasts_ms = int(conditions.spans[-1, 1]) - conditions.start_ms - self._plant.step_ms
        faults = [
            {"kind": "noise", "tank": tank, "sigma_m": sigma_m, "duration": f"{lasts_ms / 1000}s"}
            for tank, sigma_m in zip(self._plant.tanks, noise_m.tolist(), strict=True)
            if sigma_m > _LEAST_NOISE_M and lasts_ms > 0
        ]
        seed = self._seed + conditions.start_ms  # or each day would have the same noise
        return replace(conditions, scenario=Scenario.model_validate({"faults": faults}), seed=seed)

    def _run(self, steps: Steps, inferred: Inferred) -> tuple[bytes, dict[str, Any]]:
        plant, usable, real = self._plant, steps.usable, self._twins[REAL]
        conditions = steps.conditions(as_flows(plant, inferred.net_m3s), self._seed, self.prices)
        noise_m = inferred.noise_m3 / mean_areas_m2(plant)
        noisy = self._with_noise(conditions, noise_m)
        after_gap = usable & np.diff(usable, prepend=False)
        restarts = np.flatnonzero(after_gap)
        if real.time_ms == steps.edges_ms[restarts[0]]:  # only a new day
            restarts = restarts[1:]
        heights_m, traces = np.array([tank.height_m for tank in plant.tanks.values()]), {}
        for name, twin in self._twins.items():
            if not twin.recorder.duration_s:
                first = usable.argmax()
                twin.recorder.set_levels(
                    np.minimum(steps.levels_m[first], heights_m), inferred.volumes_m3[first]
                )
            twin.recorder.end_trace()
            twin.extend(conditions if name == REAL else noisy)
            traces[name] = twin.recorder.start_trace(conditions, conditions.duration_s / _TRACE_ROWS_A_DAY)
        brimming = steps.levels_m >= heights_m - MARGIN_M
        full = brimming[1:] & brimming[:-1] & possible_signs(self._journal.plant)[0] & usable[:, None]
        anchors_m = np.where(after_gap[:, None], steps.levels_m[:-1], np.nan)
        replayed = Follower(real, steps.settings, anchors_m, full)
        Loop(real, replayed).run()
        for candidate in self._candidates:
            levels_m = steps.levels_m[restarts].clip(0, heights_m)
            self._run_candidate(self._twins[candidate.name], steps.edges_ms[restarts], levels_m)
        frames = [
            each.frame().insert_column(0, pl.lit(name).alias("controller")) for name, each in traces.items()
        ]
        pl.concat(frames).write_ipc(stream := io.BytesIO(), compression="lz4")
        misses_m = (replayed.levels_m - steps.levels_m[:-1])[usable]
        return stream.getvalue(), {
            "noise_m": np.where(noise_m > _LEAST_NOISE_M, noise_m, 0).tolist(),
            "full_s": (full.sum(axis=0) * plant.step_s).tolist(),
            "replay_error_m2s": ((misses_m**2).sum(axis=0) * plant.step_s).tolist(),
        }

    def _run_candidate(self, twin: Twin, restarts_ms: Times, real_m: Floats) -> None:
        """`real_m` are the station's levels where each gap ends.

        Between its switch levels they tell nothing of where a candidate would be. Beyond them, a fault or a storm
        has taken the station's room, and would have taken a candidate's too.
        """
        for time_ms, levels_m in zip(restarts_ms.tolist(), real_m, strict=True):
            if (beyond := self._signs * (levels_m - self._usual_m) >= 0).any():
                twin.run(until_ms=time_ms)
                own_m = twin.network.tanks["level_m"]
                twin.set_levels(np.where(beyond & (self._signs * (levels_m - own_m) > 0), levels_m, own_m))
        twin.run()

    def _facts(self, samples: Samples, steps: Steps, inferred: Inferred) -> dict[str, Any]:
        plant, start_ms, end_ms = self._journal.plant, int(steps.edges_ms[0]), int(steps.edges_ms[-1])
        enters, leaves = possible_signs(plant)
        flows = inferred.sustained_m3s / flow_scales_m3s(plant)
        backward = ((flows > _BACKWARD_SHARE) & ~enters) | ((flows < -_BACKWARD_SHARE) & ~leaves)
        own = samples[(samples["time_ms"] >= start_ms) & (samples["time_ms"] <= end_ms)]
        switched = np.abs(np.diff(np.sign(own["setting"]), axis=0)) == 1
        # Only sparse samples of a pump's state can miss a cycle.
        sparse = steps.spacing_ms > 1.5 * plant.step_ms and not own["interpolated"].any()
        return {
            "compared_s": int(steps.usable.sum()) * plant.step_s,
            "backward_s": (backward.sum(axis=0) * plant.step_s).tolist(),
            "spacing_s": steps.spacing_ms / 1000,
            "switches": int(switched.sum()),
            "brief_runs": int((switched[1:] & switched[:-1]).sum()) if sparse else 0,
            "candidates": [
                agreement(plant, steps, self._journal.advice(number, start_ms, end_ms))
                | drift(plant, steps, inferred.sustained_m3s, candidate.trained_m3s)
                for number, candidate in enumerate(self._candidates)
            ],
        }
