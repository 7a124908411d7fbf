"""A plan's run in the engine or the twin: what it broke, and where the simulation was out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from controllers.supply.problem import Problem, part
from controllers.supply.simulation import Horizon, simulate
from twin import simulation
from twin.model.limits import hard_limits_m
from twin.results import Result
from twin.seams import AnyController
from twin.series import Floats, Rows

NO_RULE = np.zeros((0, 0, 2))
EMPTY_M = 0.001  # above the reserve: EPANET holds a tank there, and never lets it below
SLIGHT = 1e-5  # of the demand, which is rounding


def switches_of(on: Rows, first: int, step_s: float, least: int = 2) -> Floats:
    """From drive x step, which begins at step `first`. Rows are filled up with the time of its end."""
    steps = [np.flatnonzero(np.diff(own, prepend=False, append=False)) for own in on]
    count = max(least, *map(len, steps))
    return step_s * (
        first + np.array([np.pad(own, (0, count - len(own)), constant_values=on.shape[1]) for own in steps])
    )


@dataclass(frozen=True, eq=False)
class Check:
    problem: Problem
    result: Result
    times_s: Floats  # each step's start, and the end
    fills: Floats  # tank x those times
    on: Rows  # drive x step
    flows_m3s: Floats

    @classmethod
    def of(cls, problem: Problem, controller: AnyController) -> "Check":
        plant = problem.plant
        result = simulation.simulate(plant, problem.conditions, controller, trace=plant.step_s)
        assert result.trace
        trace = result.trace.frame()
        fills = [
            problem.fill(number, np.append(trace[f"{name}.level_m"], tank.final_level_m))
            for number, (name, tank) in enumerate(result.tanks.items())
        ]
        applied, flows_m3s = (
            np.array([trace[f"{name}.{field}"].to_numpy() for name in plant.actuators])
            for field in ("applied", "flow_m3s")
        )
        return cls(
            problem,
            result,
            np.append(0, np.cumsum(trace["duration_s"].to_numpy())),
            np.array(fills),
            applied > 0,
            flows_m3s,
        )

    @property
    def warnings(self) -> list[str]:
        return list(self.result.notes.get("engine", {}).get("warnings", ()))

    @cached_property
    def pressure_deficit_m(self) -> float:
        lowest, model = self.result.notes.get("engine", {}).get("lowest_pressure"), self.problem.plant.model
        return max((model.min_pressure_m if model else 0) - lowest["pressure_m"], 0.0) if lowest else 0.0

    @cached_property
    def emptied(self) -> Rows:
        """By tank, whether it fell to its reserve, and lower than it began."""
        lows_m = np.array([low_m for low_m, _ in hard_limits_m(self.problem.plant).values()]) + EMPTY_M
        lowest_m = np.array([tank.min_level_m for tank in self.result.tanks.values()])
        return (lowest_m < lows_m) & (self.fills[:, 0] > self.fills.min(axis=1))

    def harms(self) -> list[str]:
        """A clause for each."""
        result, slight_m3 = self.result, SLIGHT * self.result.demand_m3
        tanks = [name for name, emptied in zip(result.tanks, self.emptied, strict=True) if emptied]
        harms = {
            f"the pressure falls {self.pressure_deficit_m:.3g} m short": self.pressure_deficit_m,
            f"{result.shortfall_m3:,.0f} m3 of demand is not met": result.shortfall_m3 > slight_m3,
            f"{result.overflow_m3:,.0f} m3 overflows": result.overflow_m3 > slight_m3,
            **{f"{name} falls to its reserve": True for name in tanks},
            **{f"it breaks {rule}": count for rule, count in result.rule_breaches.items()},
        }
        return [clause for clause, harmful in harms.items() if harmful]

    def corrections(self, horizon: Horizon) -> Floats:
        """What each period's rates lacked, when simulated from the run's own levels and settings."""
        net, periods = self.problem.network(), horizon.periods
        plain = horizon._replace(corrections=np.zeros_like(horizon.corrections))
        edges = np.searchsorted(self.times_s, np.append(periods["start_s"], periods["end_s"][-1]) - 1e-3)
        switches_s, errors = (
            switches_of(self.on, 0, self.problem.plant.step_s),
            np.zeros_like(plain.corrections),
        )
        for number in range(len(periods)):
            net.tanks["fill"] = self.fills[:, edges[number]]
            simulate(net, part(plain, number, number + 1), NO_RULE, switches_s, True)
            # An empty tank gives no water, which is no credit to the plan.
            reached = self.fills[:, edges[number + 1]]
            errors[number] = (reached - net.tanks["fill"]) * (reached > 1e-3)
        return errors / (periods["end_s"] - periods["start_s"])[:, None]
