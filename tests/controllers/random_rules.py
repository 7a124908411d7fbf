"""Seeded stations with operating rules that they can keep, and controllers that ignore them."""

import numpy as np

from twin.conditions import logged
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Series


class Erratic:
    """It holds each whim for minutes or for hours."""

    def reset(self, plant, seed):
        self.draws, self.count = np.random.default_rng(seed), len(plant.actuators)
        self.settings, self.fickle = np.zeros(self.count), self.draws.choice([0.03, 0.3, 1])

    def decide(self, observation):
        if self.draws.random() < self.fickle:
            running = self.draws.random(self.count) < self.draws.choice([0, 0.5, 1])
            self.settings = running * self.draws.uniform(0.3, 1.4, self.count).clip(0, 1)
        return self.settings


def ruled_station(seed):
    """A plant, and a flow that lies between the least and the most that its rules let it pump."""
    draws = np.random.default_rng(seed)
    fills, curves, main, variable = draws.random(4) < [0.4, 0.5, 0.3, 0.5]
    count, pumps = int(draws.integers(3, 6)), {}
    for number in range(count):
        size = float(draws.choice([0.1, 0.1, 0.08, 0.05]))
        pumps[f"p{number}"] = {
            **({"source_m": -20, "to": "tank"} if fills else {"from": "tank", "outlet_m": 26}),
            **({"head_curve": [[size, 25]]} if curves else {"flow_m3s": size, "friction_m": 2}),
            **({"variable_speed": True, "min_speed": 0.92 if curves else 0.5} if variable else {}),
            "main": "main" if main else None,
            "efficiency": float(draws.uniform(0.6, 0.8)),
            "start_level_m": 2.5 if fills else 3.5,
            "stop_level_m": 3.5 if fills else 2.5,
            "min_run_s": int(draws.choice([0, 300, 1200])),
            "min_rest_s": int(draws.choice([0, 300, 1200])),
            "max_starts_per_hour": [None, 4][draws.integers(2)],
            "max_starts_per_day": [None, 3][draws.integers(2)],
        }
    plant = Plant.model_validate(
        {
            "step_s": 60,
            "control_interval_s": 300,
            "tanks": {"tank": {"height_m": 6, "initial_level_m": 3, "area_m2": 900, "reserve_m": 0.3}},
            "pumps": pumps,
            "mains": {"main": {"friction_m": 1.5, "flow_m3s": 0.1 * count}},
            ("demands" if fills else "inflows"): {
                "flow": {"from" if fills else "to": "tank", "flow_m3s": 0.1}
            },
        }
    )
    rates = LinkRates(plant)(
        {"tank": np.array([0.0, 6.0])}, dict(zip(pumps, np.eye(count)[..., None], strict=True))
    )
    flows_m3s, powers_kw = (sum(each.values()) for each in rates)  # by pump, at both levels
    fewest = min(count - 1, 3)
    rules = {
        "min_running": int(draws.integers(2)),
        "max_running": int(draws.integers(fewest, count + 1)),
        "max_flow_m3s": float(flows_m3s.max() * draws.uniform(2.2, 3.5)),
        "max_power_kw": float(powers_kw.max() * draws.uniform(2.2, 3.5)),
        "max_speed": 0.97 if variable else None,
        "max_flow_change": {"flow_m3s": float(flows_m3s.max() * draws.uniform(1.05, 2)), "within": "10min"},
        "turnover": {"level_m": 2, "every": str(draws.choice(["16h", "24h"]))},
    }
    rules = {name: value for name, value in rules.items() if draws.random() < 0.7}
    slowest_m3s = flows_m3s.min(axis=1)
    if rules.get(
        "min_running"
    ):  # the water must keep one pump busy, and two must be able to bring the level down
        usual_m3s = flows_m3s.max() * 1.3 if fills else flows_m3s.max() * 0.7
        if fills:
            rules.pop("turnover", None)
    else:
        usual_m3s = slowest_m3s.mean() * 0.7
    hourly_m3s = usual_m3s * (1 + 0.25 * np.sin(np.arange(72) * np.pi / 12 + draws.uniform(0, 7)))
    plant = plant.changed(rules={"tank": rules})
    return plant, logged(plant, {"flow": Series(np.arange(73) * 3_600_000, hourly_m3s)})
