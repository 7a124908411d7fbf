"""The default agent, the guard and the optimum against their targets. Test periods are never trained on."""

import os
import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import pumptwin
from benchmarks.figures import Figure, not_measured
from pumptwin.api.inputs import conditions_for
from twin.conditions import Conditions, generated
from twin.logs import LogOptions
from twin.model.scenario import Fault, Scenario, Storms
from twin.results import Result

DATA = Path(os.environ.get("PUMPTWIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
SEEDS = range(5)
TEST_SEED = 1000
# plant: log, column, unit, first day of the test period, least saving, the optimum's known cost
LOGS = {
    "storm-station": ("dhi_wwtp.csv", None, "m3/h", "2024-08-01", 33, 36_741),
    "supply-reservoir": ("bwdf_inflow.xlsx", "DMA 5", None, "2022-07-01", 31, 49_834),
}


class AlwaysOff:
    def decide(self, observation: pumptwin.Observation) -> float:
        return 0.0


class Random:
    def reset(self, plant: pumptwin.Plant, seed: int) -> None:
        self.draws, self.count = np.random.default_rng(seed), len(plant.actuators)

    def decide(self, observation: pumptwin.Observation) -> list[float]:
        return self.draws.random(self.count).tolist()


def _against_plc(
    plant: pumptwin.Plant, conditions: Conditions, controllers: list
) -> tuple[Result, list[Result]]:
    plc, *results = pumptwin.compare(plant, conditions, ["plc", *controllers]).results
    return plc, results


def _saving(work: str, plc: Result, results: list[Result], least: float) -> Figure:
    savings = [100 * (1 - result.cost / plc.cost) for result in results]
    return Figure(
        f"{work}: saving", statistics.median(savings), "%", f"{min(savings):.1f} to {max(savings):.1f}", least
    )


def _poster() -> list[Figure]:
    plant, figures = pumptwin.load_plant("poster"), []
    for trained, regimes, least in (
        ("shifting", ("low", "normal", "high", "shifting"), 41),
        ("normal", ("high", "shifting"), 30),
    ):
        policies = [pumptwin.train(plant, regime=trained, seed=seed) for seed in SEEDS]
        for regime in regimes:
            plc, results = _against_plc(plant, generated(plant, "30d", regime, TEST_SEED), policies)
            work, worst = (
                f"poster, trained on {trained}, in {regime}",
                max(result.overflow_rate for result in results),
            )
            figures += [
                _saving(work, plc, results, least),
                Figure(
                    f"{work}: overflow rate", 100 * worst, "%", "worst seed", at_most=100 * plc.overflow_rate
                ),
            ]
    return figures


def _harm(results: list[Result]) -> float:
    return max(result.overflow_m3 + result.shortfall_m3 + result.below_reserve_s for result in results)


def _station(name: str) -> list[Figure]:
    file, column, unit, split, least, known_cost = LOGS[name]
    plant, started = pumptwin.load_plant(name), time.perf_counter()
    policies = [
        pumptwin.train(plant, log=DATA / file, column=column, unit=unit, end=split, seed=seed)
        for seed in SEEDS
    ]
    training_s = (time.perf_counter() - started) / len(SEEDS)
    test = conditions_for(plant, log=DATA / file, column=column, options=LogOptions(unit=unit, start=split))
    plc, (optimum, retuned, off, random, *agents) = _against_plc(
        plant, test, ["optimum", "retuned", AlwaysOff(), Random(), *policies]
    )
    harm = "overflow + shortfall + time under reserve"
    figures = [
        _saving(name, plc, agents, least),
        Figure(
            f"{name}: {harm}", _harm(agents), "", f"{agents[0].starts} starts, plc {plc.starts}", at_most=0
        ),
        Figure(f"{name}: training", training_s, "s", at_most=60),
        Figure(
            f"{name}: optimum, off its known cost",
            abs(100 * (optimum.cost / known_cost - 1)),
            "%",
            f"{optimum.cost:,.0f}",
            at_most=1.5,
        ),
        Figure(f"{name}: retuned saving", 100 * (1 - retuned.cost / plc.cost), "%"),
        Figure(f"{name}: always off and random, guarded: {harm}", _harm([off, random]), "", at_most=0),
    ]
    for label, scenario in (
        ("flows x 1.25", Scenario(flow_scale=1.25)),
        ("p1 out", Scenario(faults=[Fault(kind="trip", pump="p1")])),
    ):
        plc, agents = _against_plc(plant, replace(test, scenario=scenario), policies)
        worst_m3 = max(agent.overflow_m3 for agent in agents)
        excess = 100 * (worst_m3 - plc.overflow_m3) / (plc.inflow_m3 or plc.demand_m3)
        detail = f"{worst_m3:,.0f} m3, plc {plc.overflow_m3:,.0f}"
        figures.append(
            Figure(f"{name}, {label}: overflow beyond plc's", excess, "% of inflow", detail, at_most=0.05)
        )
    return figures


def _network() -> list[Figure]:
    plant = pumptwin.load_plant("sewer-network")
    policies = [pumptwin.train(plant, storms=True, seed=seed) for seed in SEEDS]
    plc, agents = _against_plc(
        plant, generated(plant, "2y", seed=TEST_SEED, scenario=Scenario(storms=Storms())), policies
    )
    worst_m3 = max(agent.overflow_m3 for agent in agents)
    return [
        _saving("sewer-network", plc, agents, 20),
        Figure("sewer-network: overflow", worst_m3, "m3", "worst seed", at_most=plc.overflow_m3),
    ]


def measure() -> list[Figure]:
    stations = []
    for name, (file, *_) in LOGS.items():
        stations += _station(name) if (DATA / file).exists() else [not_measured(name, DATA / file)]
    return [*stations, *_poster(), *_network()]
