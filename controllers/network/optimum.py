"""`optimum` for a drainage network: the stations' schedules, under the network rule that suits this very rain."""

from dataclasses import replace
from typing import Any

from controllers.modelled import as_twin
from controllers.network.rule import NetworkRoutine
from controllers.network.search import best_rules, coarse, spilled_m3
from controllers.network.storms import wettest
from controllers.network.topology import feeders
from controllers.optimum import Optimum
from controllers.retuned import Hindsight, within_rules
from controllers.switches import LevelSwitches
from twin.model.plant import Plant
from twin.routine import Routine
from twin.saving import costs_at_equal_storage
from twin.simulation import part_of, simulate


class _Fitted(NetworkRoutine):
    def notes(self) -> dict[str, Any]:
        remark = (
            "Its network rule is fitted to this very rain, so it is a baseline only, and no strict bound."
        )
        return super().notes() | {"remark": remark}


class NetworkOptimum(Hindsight):
    """Spills come first and cost second. Under a model it plans on the twin, with the model's flows."""

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        conditions, found = self.conditions, feeders(plant)
        if conditions.model:
            plant, conditions, _ = as_twin(plant, [conditions])
        planned = Optimum(conditions, part_of(self.progress, 0, 2)) if plant.pumps else LevelSwitches()
        alone = planned.routine(plant, seed)
        beginning = alone.snapshot()
        apart = simulate(plant, conditions, alone)
        alone.restore(beginning)
        if not (apart.overflow_m3 and plant.inflows):
            return alone
        quick = coarse(plant, found)
        storms = [replace(wettest(quick, conditions), seed=0)]
        rules = best_rules(quick, storms, found, LevelSwitches().routine, part_of(self.progress, 1, 2))
        joint = within_rules(_Fitted(plant, alone, rules))
        joined = joint.snapshot()
        results = [apart, simulate(plant, conditions, joint)]
        joint.restore(joined)
        ranks = list(
            zip(
                (spilled_m3(plant, each) for each in results),
                costs_at_equal_storage(plant, results),
                strict=True,
            )
        )
        return joint if ranks[1] < ranks[0] else alone
