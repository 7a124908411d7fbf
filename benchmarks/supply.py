"""Van Zyl's supply network in EPANET, under its rules: `optimum`, and the default agent under noisy demands.

The model is read from `models/epanet` in PUMPTWIN_DATA.
"""

import os

import pumptwin
from benchmarks.figures import Figure, not_measured
from benchmarks.imports import MODELS

DAYS, TEST_SEED = 28, 1000


def _cpu_s() -> float:
    """With the engine's processes."""
    return sum(os.times()[:4])


def measure() -> list[Figure]:
    if not (model := MODELS / "epanet/van_zyl.inp").is_file():
        return [not_measured("Van Zyl in EPANET", model)]
    plant = pumptwin.import_swmm(model).plant
    plant = plant.changed(
        model={"hydraulic_step_s": 10},
        pumps={name: {"max_starts_per_day": 3} for name in plant.pumps},
    )
    began_s = _cpu_s()
    (best,) = pumptwin.run(plant, "optimum", model=model).results
    spent_s, noisy = _cpu_s() - began_s, pumptwin.Scenario(demand_noise=0.1)
    broken = [
        *best.alarms,
        *(f"{name} starts too often" for name, pump in best.pumps.items() if pump.starts > 3),
    ]
    (agent,) = pumptwin.run(
        plant,
        pumptwin.train(plant, model=model),
        model=model,
        duration=f"{DAYS}d",
        scenario=noisy,
        seed=TEST_SEED,
    ).results
    daily, lowest_m = agent.cost / DAYS, min(tank.min_level_m for tank in agent.tanks.values())
    return [
        Figure("Van Zyl at 10 s: optimum's cost", best.cost, "a day", "published: 325.14", at_most=325),
        Figure("Its time", spent_s, "CPU s", at_most=30),
        Figure("The rules that it breaks", len(broken), "", "; ".join(broken), at_most=0),
        Figure(
            "The agent's cost, against optimum's", daily / best.cost, "x", f"{daily:.2f} a day", at_most=1.05
        ),
        Figure("Its lowest level", lowest_m, "m", at_least=0.01),
    ]
