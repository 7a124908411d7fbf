"""The default agent against Stable-Baselines3's PPO, which trains for at least ten times as long."""

import time

import pumptwin
from benchmarks.control import DATA, LOGS
from benchmarks.figures import Figure, not_measured
from examples.ppo import Ppo, train_ppo
from twin.saving import savings

LEAST_PPO_S = 120  # ten times the planner's few seconds would not be a fair try


def measure() -> list[Figure]:
    figures = []
    for name, (file, column, unit, split, *_) in LOGS.items():
        if not (DATA / file).exists():
            figures.append(not_measured(f"{name}: saving beyond guarded PPO's", DATA / file))
            continue
        plant, log = pumptwin.load_plant(name), {"log": DATA / file, "column": column, "unit": unit}
        started = time.perf_counter()
        policy = pumptwin.train(plant, end=split, **log)
        planner_s = time.perf_counter() - started
        ppo_s = max(10 * planner_s, LEAST_PPO_S)
        rival = Ppo(plant, train_ppo(plant, ppo_s, end=split, **log))
        plc, ours, ppo = pumptwin.replay(
            plant, controllers=["plc", policy, rival], start=split, **log
        ).results
        percents = [100 * (saved or 0) for saved in savings(plant, [plc, ours, ppo])[1:]]
        detail = (
            f"{percents[0]:.1f}% in {planner_s:.0f} s against {percents[1]:.1f}% in {ppo_s:.0f} s; "
            f"overflow {ours.overflow_m3:,.0f} and {ppo.overflow_m3:,.0f} m3"
        )
        figures.append(
            Figure(f"{name}: saving beyond guarded PPO's", percents[0] - percents[1], "points", detail, 0)
        )
    return figures
