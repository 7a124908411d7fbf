"""One day of a trial: the real controller and each candidate on twins of their own, under one inflow."""

import io
from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from pumptwin.shadow.agreement import agreement, drift
from pumptwin.shadow.candidates import REAL, Candidate
from pumptwin.shadow.fit import readings_of
from pumptwin.shadow.follower import Steps, follow, follower, idle_conditions
from pumptwin.shadow.journal import Day, Journal
from pumptwin.shadow.periods import judge, longest
from pumptwin.shadow.samples import Samples
from pumptwin.shadow.steps import on_steps
from twin.clock import local_time
from twin.estimation.inflow import Inferred, InflowEstimator, as_flows, possible_signs, with_every_flow
from twin.estimation.scales import flow_scales_m3s
from twin.estimation.sensors import MARGIN_M
from twin.kernel.records import INFLOW
from twin.series import Floats, Series
from twin.simulation import Snapshot, Twin
from twin.trace import Trace

PERIODS_A_DAY = 100
_TRACE_ROWS_A_DAY = 288
_BACKWARD_SHARE = 0.15  # of a pump's flow


class Comparison:
    """Days must come in order. The twins carry their levels from one to the next, and over gaps."""

    def __init__(self, journal: Journal, candidates: list[Candidate], prices: Series | None) -> None:
        self._journal, self._candidates, self._prices = journal, candidates, prices
        self._plant, self._seed = with_every_flow(journal.plant), journal.trial["seed"]
        waiting = idle_conditions(self._plant, self._seed)
        self._inflow = InflowEstimator(self._plant)
        self._twins = {REAL: follower(self._plant)}
        self._twins |= {each.name: Twin(self._plant, waiting, each.on_twin) for each in candidates}
        # The water that each twin was given or lost by being set to the real level.
        self._shifted_m3 = np.zeros((len(self._twins), len(self._plant.tanks)))

    def snapshot(self) -> tuple[list[Snapshot], Floats, dict[str, Floats]]:
        twins = [twin.snapshot() for twin in self._twins.values()]
        return twins, self._shifted_m3.copy(), dict(self._inflow.in_transit_m3s)

    def restore(self, saved: tuple[list[Snapshot], Floats, dict[str, Floats]]) -> None:
        for twin, snapshot in zip(self._twins.values(), saved[0], strict=True):
            twin.restore(snapshot)
        self._shifted_m3, self._inflow.in_transit_m3s = saved[1].copy(), dict(saved[2])

    def close(self) -> None:
        for twin in self._twins.values():
            twin.routine.close()

    def day(self, samples: Samples, start_ms: int, end_ms: int) -> Day:
        """`samples` reach beyond both ends where they can."""
        plant, tanks = self._journal.plant, len(self._plant.tanks)
        judged = judge(plant, samples, self._prices, start_ms, end_ms)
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
        return Day(start_ms, facts | {"ledgers": self._ledgers()}, self._results(), readings, trace)

    def _start_at(self, levels_m: Floats, volumes_m3: Floats) -> None:
        for twin, shifted_m3 in zip(self._twins.values(), self._shifted_m3, strict=True):
            tanks = twin.network.tanks
            shifted_m3 += volumes_m3 - tanks["volume_m3"]
            tanks["volume_m3"] = volumes_m3
            for field in ("level_m", "initial_level_m", "min_level_m", "max_level_m"):
                tanks[field] = np.minimum(levels_m, tanks["height_m"])

    def _run(self, steps: Steps, inferred: Inferred) -> tuple[bytes, dict[str, Any]]:
        plant, usable, real = self._plant, steps.usable, self._twins[REAL]
        conditions = steps.conditions(as_flows(plant, inferred.net_m3s), self._seed, self._prices)
        if not real.network.state["steps"]:
            self._start_at(steps.levels_m[usable.argmax()], inferred.volumes_m3[usable.argmax()])
        traces = {}
        for name, twin in self._twins.items():
            twin.extend(conditions)
            # The twin's own trace cannot be extended, so each day has a new one.
            twin.network.state["trace_count"] = twin.network.state["trace_steps_left"] = 0
            traces[name] = Trace(twin.network, conditions, conditions.duration_s / _TRACE_ROWS_A_DAY)
        brimming = steps.levels_m >= real.network.tanks["height_m"] - MARGIN_M
        full = brimming[1:] & brimming[:-1] & possible_signs(self._journal.plant)[0] & usable[:, None]
        replayed = follow(real, steps, usable & np.diff(usable, prepend=False), full)
        self._shifted_m3[0] += replayed.shifted_m3
        for candidate in self._candidates:
            self._twins[candidate.name].run()
        frames = [
            each.frame().insert_column(0, pl.lit(name).alias("controller")) for name, each in traces.items()
        ]
        pl.concat(frames).write_ipc(stream := io.BytesIO(), compression="lz4")
        misses_m = (replayed.levels_m - steps.levels_m[:-1])[usable]
        return stream.getvalue(), {
            "full_s": (full.sum(axis=0) * plant.step_s).tolist(),
            "replay_error_m2s": ((misses_m**2).sum(axis=0) * plant.step_s).tolist(),
        }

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

    def _ledgers(self) -> list[dict[str, Any]]:
        """For each twin, from the start of the trial: its cost, and the water that it has not moved."""
        ledgers = []
        for twin, shifted_m3 in zip(self._twins.values(), self._shifted_m3, strict=True):
            tanks, flows = twin.network.tanks, twin.network.flows[twin.network.flows["kind"] != INFLOW]
            filed_m3 = [tank.volume_m3(tank.initial_level_m) for tank in self._plant.tanks.values()]
            ledgers.append(
                {
                    "cost": float(twin.network.state["cost"]),
                    "stored_m3": (tanks["volume_m3"] - filed_m3 - shifted_m3).tolist(),
                    "overflow_m3": tanks["overflow_m3"].tolist(),
                    "shortfall_m3": np.bincount(flows["tank"], flows["shortfall_m3"], len(tanks)).tolist(),
                }
            )
        return ledgers

    def _results(self) -> list[dict[str, Any]]:
        results = []
        for (name, twin), shifted_m3 in zip(
            self._twins.items(), self._shifted_m3.sum(axis=1).tolist(), strict=True
        ):
            result = twin.result(name).to_dict()
            result["stored_change_m3"] -= shifted_m3
            result["balance_error_m3"] = abs(result["balance_error_m3"] - abs(shifted_m3))
            results.append(result)
        return results
