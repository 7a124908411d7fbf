"""Two small drainage networks in which the last tank is the bottleneck, and seeded random ones."""

import random
from collections import defaultdict

import numpy as np

from twin.conditions import logged
from twin.model.plant import Plant
from twin.series import Series


def _outlet(most_m3s):
    return [[level_m, most_m3s * (level_m / 4) ** 0.5] for level_m in (0, 0.05, 0.25, 1, 2, 4)]


def _network(**tables):
    areas_m2 = {"east": 500, "west": 150, "last": 200}
    return Plant.model_validate(
        {
            "step_s": 60,
            "control_interval_s": 300,
            "tanks": {
                name: {"area_m2": area_m2, "height_m": 4, "initial_level_m": 0.5}
                for name, area_m2 in areas_m2.items()
            },
            "inflows": {f"into_{name}": {"to": name, "flow_m3s": 0.01} for name in areas_m2},
            "orifices": {"works": {"from": "last", "level_flow_curve": _outlet(0.15)}},
            **tables,
        }
    )


_GATE = {"to": "last", "start_level_m": 0, "stop_level_m": 0, "on_setting": 0.5, "initially_on": True}
_PUMP = {"to": "last", "outlet_m": 10, "flow_m3s": 0.04, "min_run_s": 120}
STORM_PUMP = {"outfall": "river", "outlet_m": 5, "flow_m3s": 0.045, "start_level_m": 3.5, "stop_level_m": 3}
GATES = _network(
    valves={
        f"{name}_gate": {"from": name, "level_flow_curve": _outlet(0.14), **_GATE}
        for name in ("east", "west")
    }
)
PUMPS = _network(
    pumps={
        f"{name}_{number}": {
            "from": name,
            "start_level_m": 0.5 + number / 2,
            "stop_level_m": number / 3,
            **_PUMP,
        }
        for name in ("east", "west")
        for number in (1, 2)
    }
)


def rain(plant, seed, days=4, peak_m3s=0.12):
    """A storm of a few hours on each day, of another strength at each tank."""
    draws, hours = np.random.default_rng(seed), np.arange(days * 288) / 12
    edges_ms = 1_704_067_200_000 + 300_000 * np.arange(len(hours) + 1)
    shape = np.exp(-(((hours % 24 - 8) / 2) ** 2))
    strengths = {name: draws.uniform(0.5, 1.5, days).repeat(288) for name in plant.inflows}
    return logged(
        plant, {name: Series(edges_ms, 0.01 + peak_m3s * own * shape) for name, own in strengths.items()}
    )


def random_network(seed):
    """A tree of two to five weighted tanks, each emptied by pumps, a fixed gate, a sluice or an orifice."""
    draw, tables = random.Random(seed), defaultdict(dict)
    count = draw.randint(2, 5)
    below = [draw.randint(number + 1, count - 1) for number in range(count - 1)]
    usual_m3s = [0.01] * count
    for number in range(count):
        name, most_m3s = f"tank{number}", usual_m3s[number] * draw.uniform(2, 5)
        tables["tanks"][name] = {
            "area_m2": most_m3s * draw.choice([450, 2700, 7500]),
            "height_m": 4,
            "initial_level_m": 0.5,
            "spill_weight": draw.choice([1, 1, 2, 5]),
        }
        tables["inflows"][f"into_{name}"] = {"to": name, "flow_m3s": 0.01}
        ends = {"from": name}
        if number < count - 1:
            usual_m3s[below[number]] += usual_m3s[number]
            ends |= {"to": f"tank{below[number]}", "travel_time_s": draw.choice([0, 1200])}
        kind = draw.choice(["pumps", "pumps", "gate", "sluice"] + ["orifice"] * bool(number))
        if kind == "pumps":
            for place in (1, 2):
                levels = {"start_level_m": 0.8 + place * 0.7, "stop_level_m": place / 2}
                pump = {"outlet_m": 20, "flow_m3s": most_m3s / 2, "min_run_s": 120}
                tables["pumps"][f"{name}_{place}"] = ends | levels | pump
        elif kind == "orifice":
            tables["orifices"][f"{name}_outlet"] = ends | {"level_flow_curve": _outlet(most_m3s)}
        else:
            own = {"start_level_m": 0, "stop_level_m": 0, "on_setting": 0.5, "initially_on": True}
            own = own if kind == "gate" else {"start_level_m": 2, "stop_level_m": 1}
            tables["valves"][f"{name}_gate"] = ends | own | {"level_flow_curve": _outlet(2 * most_m3s)}
    return Plant.model_validate({"step_s": 30, **tables})
