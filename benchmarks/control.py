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
from twin.saving import savings

DATA = Path(os.environ.get("PUMPTWIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
SEEDS = range(5)
TEST_SEED = 1000
# plant: log, column, unit, first day of the test period
LOGS = {
    "storm-station": ("dhi_wwtp.csv", None, "m3/h", "2024-08-01"),
    "supply-reservoir": ("bwdf_inflow.xlsx", "DMA 5", None, "2022-07-01"),
}
# plant, what is changed in its tank, least saving
STATIONS = (
    ("storm-station", {}, 17),
    ("storm-station", {"operating_range_m": [1, 6]}, 28),
    ("storm-station", {"area_m2": 100}, 2),
    ("supply-reservoir", {}, 23),
)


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


def _saving(
    work: str, plant: pumptwin.Plant, plc: Result, results: list[Result], least: float | None = None
) -> Figure:
    shares = [100 * (share or 0) for share in savings(plant, [plc, *results])[1:]]
    return Figure(
        f"{work}: saving", statistics.median(shares), "%", f"{min(shares):.1f} to {max(shares):.1f}", least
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
                _saving(work, plant, plc, results, least),
                Figure(
                    f"{work}: overflow rate", 100 * worst, "%", "worst seed", at_most=100 * plc.overflow_rate
                ),
            ]
    return figures


def _harm(results: list[Result]) -> float:
    return max(result.overflow_m3 + result.shortfall_m3 + result.below_reserve_s for result in results)


def _station(name: str, changes: dict, least: float) -> list[Figure]:
    file, column, unit, split = LOGS[name]
    work, plant = (
        " ".join([name, *(f"{key}={value}" for key, value in changes.items())]),
        pumptwin.load_plant(name),
    )
    if not (DATA / file).exists():
        return [not_measured(work, DATA / file)]
    (tank,) = plant.tanks
    plant, started = plant.changed(tanks={tank: changes}), time.perf_counter()
    policy = pumptwin.train(plant, log=DATA / file, column=column, unit=unit, end=split)
    training_s = time.perf_counter() - started
    test = conditions_for(plant, log=DATA / file, column=column, options=LogOptions(unit=unit, start=split))
    plc, (agent, optimum, retuned, *careless) = _against_plc(
        plant, test, [policy, "optimum", "retuned", AlwaysOff(), Random()]
    )
    noise = Scenario(faults=[Fault(kind="noise", tank=tank, sigma_m=0.015)])
    noisy = pumptwin.compare(plant, replace(test, scenario=noise), policy).results[0]
    _, calm_saving, noisy_saving = (100 * (share or 0) for share in savings(plant, [plc, agent, noisy]))
    allowed = max(2 * plc.starts, 2 * len(plant.pumps) * test.duration_s / 86_400)
    harm, margins = (
        "overflow + shortfall + time under reserve",
        (each.tanks[tank].time_to_spill_s or 0 for each in (agent, plc)),
    )
    return [
        _saving(work, plant, plc, [agent], least),
        Figure(f"{work}: starts", agent.starts, "", f"plc {plc.starts}", at_most=allowed),
        Figure(
            f"{work}: {harm}", _harm([agent]), "", f"plc {_harm([plc]):,.0f}", at_most=1.01 * _harm([plc])
        ),
        Figure(f"{work}: time to spill", next(margins) / 60, "min", f"plc {next(margins) / 60:.0f}"),
        Figure(f"{work}: starts with 1.5 cm of noise", noisy.starts / agent.starts, "x", at_most=1.2),
        Figure(f"{work}: saving lost to that noise", calm_saving - noisy_saving, "points", at_most=2),
        Figure(f"{work}: training", training_s, "s", at_most=60),
        _saving(f"{work}, optimum", plant, plc, [optimum]),
        _saving(f"{work}, retuned", plant, plc, [retuned]),
        Figure(f"{work}: always off and random, guarded: {harm}", _harm(careless), ""),
    ]


def _network() -> list[Figure]:
    plant = pumptwin.load_plant("sewer-network")
    policies = [pumptwin.train(plant, storms=True, seed=seed) for seed in SEEDS]
    plc, agents = _against_plc(
        plant, generated(plant, "2y", seed=TEST_SEED, scenario=Scenario(storms=Storms())), policies
    )
    worst_m3 = max(agent.overflow_m3 for agent in agents)
    return [
        _saving("sewer-network", plant, plc, agents, 10),
        Figure("sewer-network: overflow", worst_m3, "m3", "worst seed", at_most=plc.overflow_m3),
    ]


def _copies(plant: pumptwin.Plant, count: int) -> pumptwin.Plant:
    tables = plant.model_dump(by_alias=True, exclude_defaults=True)
    for table in ("tanks", "inflows", "pumps"):
        tables[table] = {
            f"{name}_{copy}": part | {end: f"{part[end]}_{copy}" for end in part.keys() & {"from", "to"}}
            for copy in range(count)
            for name, part in tables[table].items()
        }
    return pumptwin.Plant.model_validate(tables)


def _scale() -> Figure:
    times_s = []
    for count in (1, 10):
        plant, started = _copies(pumptwin.load_plant("sewer-network"), count), time.perf_counter()
        pumptwin.train(plant)
        times_s.append(time.perf_counter() - started)
    detail = f"{times_s[0]:.1f} s and {times_s[1]:.1f} s"
    return Figure("Training 50 stations against 5", times_s[1] / times_s[0], "x", detail, at_most=12)


def measure() -> list[Figure]:
    stations = [figure for case in STATIONS for figure in _station(*case)]
    return [*stations, *_poster(), *_network(), _scale()]
