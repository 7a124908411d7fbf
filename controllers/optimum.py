"""The cheapest schedule for an inflow that is known in advance. No station can know that: it is a yardstick."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from controllers.guard import watches
from controllers.planner.experience import certain, experience, period_ms
from controllers.planner.solving import Weights, switch_levels_mm
from controllers.planner.stages import stages_of
from controllers.planner.table import StationTable, TableRoutine
from controllers.stations import in_order_of_influence, stations
from controllers.switches import LevelSwitches
from twin.conditions import Conditions
from twin.errors import InputError
from twin.plant import Plant
from twin.seams import AnyController

BREACH_WEIGHT = 1000.0
MAX_DECISIONS = 3_000_000  # periods x stations
WORK = 200_000_000  # periods x stages x levels: a long run gets a coarser grid of levels


class _Schedule(TableRoutine):
    def notes(self) -> dict[str, Any]:
        apart = " Each station is planned on its own, so a joint plan might save more." * (
            len(self.stations) > 1
        )
        return {"remark": f"It knows the whole inflow in advance, so it is a yardstick only.{apart}"}


@dataclass(frozen=True)
class Optimum:
    conditions: Conditions

    def routine(self, plant: Plant, seed: int = 0) -> TableRoutine:
        found = stations(plant)
        if not found:
            raise InputError(f"{plant.name} has no pump or valve for optimum to schedule.")
        period = period_ms(plant, found, timed=False)
        if self.conditions.duration_s * 1000 / period * len(found) > MAX_DECISIONS:
            raise InputError(f"optimum plans at most {MAX_DECISIONS:,} decisions. Give a shorter run.")
        # With foresight there is no reading error to allow for, only the rounding to 1 mm.
        limits = watches(plant.changed(guard={"margin_m": 0.002}), found)
        tables: dict[int, StationTable] = {}
        controller: AnyController = LevelSwitches()
        for layer in in_order_of_influence(found):
            seen = experience(plant, self.conditions, controller, found, period)
            for number, station in enumerate(found):
                if number in layer or number not in tables:
                    stages, chain = (
                        stages_of(plant, station),
                        certain(np.ascontiguousarray(seen.loads_m3s[number])),
                    )
                    count = int(np.clip(WORK / (len(seen.prices) * len(stages.settings)), 60, 800))
                    weights = Weights(BREACH_WEIGHT, start=0.0, guarded=False, load_count=count, sweeps=1)
                    levels_mm = switch_levels_mm(
                        plant, station, limits[number], stages, chain, seen.prices, seen.duration_s, weights
                    )
                    tables[number] = StationTable(
                        stages.settings, chain.usual_m3s, chain.edges_m3s, *levels_mm
                    )
            schedule = [tables[number] for number in range(len(found))]
            controller = _Schedule(plant, schedule, begins_ms=seen.start_ms)
        return _Schedule(plant, schedule, begins_ms=seen.start_ms)
