"""Random networks, with loops, empty tanks and every kind of part."""

import json
import math

import numpy as np
import pytest
from pydantic import ValidationError

from controllers.switches import LevelSwitches
from tests.twin.stations import Script, run
from twin.conditions import generated
from twin.model.plant import Plant
from twin.simulation import simulate


def random_plant(random, size):
    """`size(typical)` draws each quantity."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def shape(height_m):
        return pick(
            {"area_m2": size(30)},
            {"diameter_m": size(5), "top_diameter_m": size(5)},
            {"sides_m": [size(5), size(5)], "top_sides_m": [size(5), size(5)]},
            {"volume_curve": [[0, 0], [height_m / 3, (low_m3 := size(20))], [height_m, low_m3 + size(50)]]},
        )

    heights = {f"t{number}": size(4) for number in range(random.integers(1, 7))}
    tanks = {
        name: {"height_m": top, "initial_level_m": top * pick(0, 0, 0.5, 1), "floor_m": pick(0, size(2))}
        | shape(top)
        for name, top in heights.items()
    }
    tables = {table: {} for table in ("inflows", "demands", "pumps", "valves", "orifices", "weirs")}
    for number in range(random.integers(2, 20)):
        source, *others = random.permutation(list(heights)).tolist()
        ends, top = {"from": source}, heights[source]
        if others and random.random() < 0.75:
            ends |= {"to": others[0], "travel_time_s": pick(0, 0, 0, 70)}
        switched = ends | {"flow_m3s": size(0.3), "start_level_m": top * pick(0, 0.6), "stop_level_m": 0}
        curve = pick(
            {},
            {"head_curve": [[0, size(30)], [size(0.5), 0]]},
            {"level_flow_curve": [[0, 0], [top, size(1)]]},
        )
        pump = switched | curve | {"outlet_m": size(9), "friction_m": size(1), "main": pick(None, "main")}
        table, part = pick(
            ("inflows", {"to": source, "flow_m3s": size(0.1), "gamma_shape": pick(None, size(2))}),
            (
                "demands",
                {"from": source, "flow_m3s": pick(None, size(0.1)), "gravity_coefficient": size(0.1)},
            ),
            ("demands", {"from": source, "flow_m3s": size(0.1)}),
            *[("pumps", pump | {"variable_speed": True})] * 3,
            ("valves", switched | {"head_m": pick(None, size(1)), "stroke_s": size(60)}),
            ("valves", {"to": source, "flow_m3s": size(0.1), "start_level_m": 0, "stop_level_m": top}),
            ("orifices", ends | {"diameter_m": size(0.3), "in_floor": pick(True, False)}),
            ("weirs", ends | {"crest_m": top * random.random(), "width_m": size(1)}),
        )
        tables[table][f"part{number}"] = part
    mains = {"main": {"friction_m": size(3), "flow_m3s": size(0.5)}}
    return Plant.model_validate({"step_s": pick(1, 30, 900), "tanks": tanks, "mains": mains} | tables)


@pytest.mark.parametrize("batch", range(4))
def test_random_networks_conserve_water(batch):
    for seed in range(60 * batch, 60 * batch + 60):
        random = np.random.default_rng(seed)
        plant = random_plant(random, lambda typical, random=random: typical * random.lognormal(0, 1))
        requests = random.choice([0, 0.3, 1, 1], (300, len(plant.actuators))).tolist()
        result = run(plant, 300, Script(*requests) if seed % 2 else None, seed=seed)
        trace = result.trace.frame()
        # Each tank on its own, from the trace alone.
        for name, tank in plant.tanks.items():
            terms = [trace[f"{name}.inflow_m3s"].sum() * plant.step_s, -trace[f"{name}.overflow_m3"].sum()]
            for link_name, link in plant.links.items():
                moved_m3 = trace[f"{link_name}.flow_m3s"].to_numpy() * plant.step_s
                if link.to == name:
                    terms.append(moved_m3[: 300 - round(link.travel_time_s / plant.step_s)].sum())
                if link.source == name and (link.to or link_name not in plant.weirs):
                    terms.append(-moved_m3.sum())
            levels = result.tanks[name]
            terms += [tank.volume_m3(tank.initial_level_m), -tank.volume_m3(levels.final_level_m)]
            if not any(demand.source == name for demand in plant.demands.values()):
                assert abs(math.fsum(terms)) <= 1e-9 * max(1, *map(abs, terms)), (seed, name)
            assert 0 <= levels.min_level_m <= levels.max_level_m <= tank.height_m * (1 + 1e-12), (seed, name)
        moved_m3 = result.inflow_m3 + result.pumped_m3 + sum(map(abs, result.links_m3.values()))
        assert result.balance_error_m3 <= 1e-9 * max(moved_m3, 1), seed
        assert result.shortfall_m3 <= result.demand_m3 * (1 + 1e-12), seed


def test_absurd_sizes_are_refused_or_give_finite_results():
    accepted = 0
    for seed in range(600):
        random = np.random.default_rng(seed)

        def size(typical, random=random):
            return float(
                random.choice([typical, 1e-300, 1e-8, 1e11, 1e300], p=[0.6, 0.002, 0.2, 0.196, 0.002])
            )

        try:
            plant = random_plant(random, size)
        except ValidationError:
            continue
        accepted += 1
        result = simulate(plant, generated(plant, 50 * plant.step_s), LevelSwitches())
        assert "NaN" not in (text := json.dumps(result.to_dict())) and "Infinity" not in text, seed
    assert accepted > 200
