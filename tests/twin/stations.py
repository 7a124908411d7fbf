"""Small plants whose results can be worked out by hand."""

import numpy as np

from controllers.switches import LevelSwitches
from twin.clock import instant_ms
from twin.conditions import generated
from twin.model.plant import Plant
from twin.model.scenario import Scenario
from twin.series import Series
from twin.simulation import simulate

MONDAY_MS = instant_ms("2024-01-01", "UTC")
PUMP = {"from": "well", "outlet_m": 20, "flow_m3s": 0.2, "start_level_m": 6, "stop_level_m": 2}


def well(level_m=5, inflow_m3s=0.1, pump=PUMP, **tables):
    """100 m2 by 10 m, in steps of 10 s: the inflow adds 1 cm a step, and the pump takes 2 cm."""
    pumps = ({"p1": pump} if pump else {}) | tables.get("pumps", {})
    return Plant.model_validate(
        {
            "step_s": 10,
            "tanks": {"well": {"area_m2": 100, "height_m": 10, "initial_level_m": level_m}},
            "inflows": {"sewer": {"to": "well", "flow_m3s": inflow_m3s}},
        }
    ).changed(**tables | {"pumps": pumps})


def tank(level_m, area_m2=100, **keys):
    return {"area_m2": area_m2, "height_m": 10, "initial_level_m": level_m, **keys}


class Script:
    """Gives its settings one to a step, and then holds the last."""

    every_step = True

    def __init__(self, *settings):
        self.settings = list(settings)

    def decide(self, observation):
        return self.settings.pop(0) if len(self.settings) > 1 else self.settings[0]


class Watcher(Script):
    """Also keeps some fields of every observation."""

    def __init__(self, fields, *settings):
        super().__init__(*settings)
        self.seen = {field: [] for field in fields.split()}

    def decide(self, observation):
        for field, values in self.seen.items():
            values.append(getattr(observation, field))
        return super().decide(observation)


def scenario(*faults, **keys):
    return Scenario.model_validate({"faults": faults, **keys})


def run(plant, steps, controller=None, faults=(), **options):
    conditions = generated(plant, steps * plant.step_s, scenario=scenario(*faults), **options)
    return simulate(plant, conditions, controller or LevelSwitches(), trace=True)


def column(result, name):
    return result.trace.frame()[name].to_list()


def series(edges_s, values):
    return Series(
        MONDAY_MS + np.round(np.array(edges_s) * 1000).astype(np.int64), np.array(values, dtype=float)
    )
