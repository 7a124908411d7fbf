"""A plan's run in the engine or the twin: what it broke, and where the simulation was out."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from controllers.present import PresentControls
from controllers.stations import is_supply_network
from controllers.supply.problem import Problem, part
from controllers.supply.simulation import MOST_DEFICIT_M, Horizon, simulate
from twin.errors import RunError
from twin.model.limits import hard_limits_m
from twin.results import Result
from twin.seams import AnyController
from twin.series import Floats, Rows
from twin.simulation import Twin
from twin.wording import amount

NO_RULE = np.zeros((0, 0, 2))
EMPTY_M = 0.001  # above the reserve: EPANET holds a tank there, and never lets it below
DRY = 1e-3  # a fill
SLIGHT = 1e-4  # of the demand: rounding, or a step that EPANET could not solve


def switches_of(on: Rows, first: int, step_s: float, least: int = 2) -> Floats:
    """From drive x step, which begins at step `first`. Rows are filled up with the time of its end."""
    steps = [np.flatnonzero(np.diff(own, prepend=False, append=False)) for own in on]
    count = max(least, *map(len, steps))
    return step_s * (
        first + np.array([np.pad(own, (0, count - len(own)), constant_values=on.shape[1]) for own in steps])
    )


def traced(problem: Problem, controller: AnyController) -> Twin:
    return Twin(problem.plant, problem.conditions, controller, trace=problem.plant.step_s)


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
        with traced(problem, controller) as twin:
            twin.run()
            return cls.read(problem, twin.result())

    @classmethod
    def read(cls, problem: Problem, result: Result) -> "Check":
        plant = problem.plant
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
        if not lowest:
            return 0.0
        # A node that is cut off has a pressure of millions of metres below 0.
        return float(
            max((model.min_pressure_m if model else 0) - max(lowest["pressure_m"], -MOST_DEFICIT_M), 0)
        )

    @cached_property
    def emptied(self) -> Rows:
        """By tank, whether it fell to its reserve, and lower than it began."""
        lows_m = np.array([low_m for low_m, _ in hard_limits_m(self.problem.plant).values()]) + EMPTY_M
        lowest_m = np.array([tank.min_level_m for tank in self.result.tanks.values()])
        return (lowest_m < lows_m) & (self.fills[:, 0] > self.fills.min(axis=1))

    @property
    def pressure_lack_m(self) -> float:
        """What to add to a plan's margin. An empty tank takes away all pressure, and has a margin of its own."""
        return min(self.pressure_deficit_m, 1.0 if self.emptied.any() else MOST_DEFICIT_M / 2)

    @property
    def unmet_m3(self) -> float:
        return self.result.shortfall_m3 * (self.result.shortfall_m3 > SLIGHT * self.result.demand_m3)

    @cached_property
    def _harms(self) -> dict[str, float]:
        """The size of each harm, by a clause that may have a place for it."""
        result, slight_m3 = self.result, SLIGHT * self.result.demand_m3
        lows = result.notes.get("engine", {}).get("low_pressures", {})
        dry_steps = np.maximum((self.fills <= DRY).sum(axis=1), 1) * self.emptied
        sizes = {
            "the pressure falls {} m short": self.pressure_deficit_m,
            "it is too low for {} node-hours": sum(own["duration_s"] for own in lows.values()) / 3600,
            "{} m3 of demand is not met": self.unmet_m3,
            "{} m3 overflows": result.overflow_m3 * (result.overflow_m3 > slight_m3),
            **{
                f"{name} falls to its reserve": own for name, own in zip(result.tanks, dry_steps, strict=True)
            },
            **{f"it breaks {rule}": count for rule, count in result.rule_breaches.items()},
        }
        return {clause: float(size) for clause, size in sizes.items() if size}

    def harms(self) -> list[str]:
        return [clause.replace("{}", amount(size), 1) for clause, size in self._harms.items()]

    def excess(self, other: "Check") -> float:
        """The share of each harm that another run did not do, summed. 0 if this one is no worse in any."""
        return sum(max(1 - other._harms.get(clause, 0) / size, 0.0) for clause, size in self._harms.items())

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
            # An empty tank gives no water, which is no credit to the plan. Nor is the demand that then goes unmet.
            reached = self.fills[:, edges[number + 1]]
            wet = reached > DRY
            if not (self.result.shortfall_m3 and (self.emptied & ~wet).any()):
                errors[number] = (reached - net.tanks["fill"]) * wet
        return errors / (periods["end_s"] - periods["start_s"])[:, None]


def first_corrections(problem: Problem, horizon: Horizon) -> Floats:
    """A probed table knows only the whole demand, and a run of the model shows how districts share it.

    That run has the plant's step, as a plan will: at the model's own, its error would pass for the table's.
    """
    if not is_supply_network(plant := problem.plant):
        fine = replace(problem, plant=plant.changed(model={"hydraulic_step_s": plant.step_s}))
        with suppress(RunError):
            return Check.of(fine, PresentControls()).corrections(horizon)
    return np.zeros_like(horizon.corrections)
