"""Seeded plants that use every rule of a station's program, and conditions that provoke each."""

import random
from dataclasses import replace

import numpy as np

from twin.conditions import generated, logged
from twin.model.plant import Plant
from twin.model.scenario import Scenario
from twin.series import Series


def _levels(draw, height_m, fills):
    low, high = sorted(round(draw.uniform(0.1, 0.9) * height_m, draw.choice([1, 3, 5])) for _ in range(2))
    return {"start_level_m": low if fills else high, "stop_level_m": high if fills else low}


def _some(draw, **choices):
    return {key: value for key, value in choices.items() if draw.random() < 0.5}


def random_plant(seed, tanks=None):
    draw = random.Random(seed)
    step_s = draw.choice([0.5, 7, 30, 120])
    tables = {key: {} for key in ("tanks", "inflows", "demands", "pumps", "valves", "duty", "meters")}
    for number in range(tanks or draw.randint(1, 3)):
        name, height_m, fills = f"tank {number}", draw.choice([2.5, 8, 40, 90]), draw.random() < 0.4
        tables["tanks"][name] = {
            "area_m2": 10 * step_s / height_m,  # One m3/s fills it in ten steps.
            "height_m": height_m,
            "initial_level_m": draw.uniform(0, height_m),
            **_some(draw, high_float_m=0.85 * height_m, low_float_m=0.12 * height_m),
        }
        flow = {"from" if fills else "to": name, "flow_m3s": 0.5}
        tables["demands" if fills else "inflows"][f"flow {number}"] = flow
        ends = {"to": name, "source_m": 0} if fills else {"from": name, "outlet_m": 100}
        pumps = [f"pump {number}.{place}" for place in range(draw.randint(1, 2 if tanks else 4))]
        for pump in pumps:
            tables["pumps"][pump] = {
                **ends,
                **_levels(draw, height_m, fills),
                "flow_m3s": draw.uniform(0.3, 1.2),
                **_some(draw, min_run_s=draw.uniform(0, 6) * step_s, min_rest_s=draw.randint(0, 6) * step_s),
                **_some(draw, max_starts_per_hour=360 / step_s, fallback_setting=draw.random()),
                **({} if fills else _some(draw, dry_run_m=0.15 * height_m)),
                **draw.choice([{}, {"variable_speed": True, "min_speed": draw.choice([0, 0.35])}]),
            }
        if len(pumps) > 1 and draw.random() < 0.7:
            draw.shuffle(pumps)
            stagger_s = draw.choice([0, 2.5]) * step_s
            tables["duty"][name] = {"pumps": pumps, "rotate": draw.random() < 0.7, "stagger_s": stagger_s}
            for key in ("start_level_m", "stop_level_m") if draw.random() < 0.5 else ():
                del tables["pumps"][pumps[-1]][key]
        if draw.random() < (0.1 if tanks else 0.6):
            valve_fills = draw.random() < 0.5
            tables["valves"][f"valve {number}"] = {
                "to" if valve_fills else "from": name,
                "flow_m3s": 0.4,
                "positions": draw.choice(["binary", "tenths", "continuous"]),
                **_levels(draw, height_m, valve_fills),
                **_some(draw, stroke_s=3.3 * step_s, fallback_setting=draw.random()),
            }
    tables["meters"] = _some(draw, meter={"of": "flow 0"})
    return Plant.model_validate({"step_s": step_s, "tariff": {"price_per_kwh": 0.2}, **tables})


def hard_conditions(plant, seed, steps=600):
    """Faults of every kind, and logs with gaps that cut steps short."""
    draw, length_s = random.Random(seed), steps * plant.step_s

    def when():
        return {
            "at": f"{draw.uniform(0, length_s):.1f}s",
            "duration": f"{draw.uniform(0.01, 0.15) * length_s:.2f}s",
        }

    faults = [
        {"kind": kind, "pump": draw.choice(list(plant.actuators)), **when()}
        for kind in ("trip", "hand", "off") * 2
    ]
    for kind in ({"kind": "dead"}, {"kind": "dead"}, {"kind": "stuck"}, {"kind": "noise", "sigma_m": 0.3}):
        faults.append({**kind, "tank": draw.choice(list(plant.tanks)), **when()})
    start_ms, numbers = generated(plant, "1s").start_ms, np.random.default_rng(seed)
    edges_ms = start_ms + np.sort(numbers.integers(0, round(length_s * 1000), 41))
    gaps = np.where(np.arange(40) % 9 == 4, np.nan, 1)
    flows = {name: Series(edges_ms, numbers.uniform(0, 1.5, 40) * gaps) for name in plant.flows}
    # Put in afterwards, since `logged` refuses those that happen to fall in a gap.
    return replace(logged(plant, flows, seed), scenario=Scenario.model_validate({"faults": faults}))


class Erratic:
    """An agent that asks for anything at all."""

    def reset(self, plant, seed):
        self._draw, self._count = random.Random(seed), len(plant.actuators)

    def decide(self, observation):
        return [self._draw.choice([0, 0, 1, 1.5, self._draw.random()]) for _ in range(self._count)]
