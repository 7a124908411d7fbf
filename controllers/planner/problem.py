"""One station's planning problem, as Python builds it and as compiled code finds it by address."""

from typing import NamedTuple

import numpy as np

from controllers.planner.views import floats, integers
from twin.kernel.compiled import Rows, address, inlined, layout, record
from twin.series import Floats, Times

MAY_TURN, MUST_TURN = 1, 2  # as a period ends: a low level counts as the turnover, or the turnover is due


class Problem(NamedTuple):
    """Flows are in cells a second."""

    pumped: Floats  # stage x cell
    powers_kw: Floats
    surcharges: Floats  # stage x stage: the demand charge of the second, once that of the first is paid
    states: Times  # by stage, numbered as they first occur. Stages that run the same pumps share one
    starts: Floats  # stage x stage: the pumps that start on going from one to the other
    jumps: Floats  # stage x stage: the cost of changing the flow faster than the rules allow
    holding: Floats  # by cell, for each second: the cost of a risk, or of being off the target level
    undone: Floats  # by cell: the cost of a turnover that ends there
    beyond: Floats  # the cost of ending a period 0, 1, 2... cells beyond the grid
    prices: Floats  # by period
    durations_s: Floats
    paid: Times
    turnovers: Times
    expected: Floats  # period x bin: the flow to keep up with
    ceilings: Floats  # period x bin: the most backlog that the pumps may leave
    needed: Times  # period x bin: the stage that starts at the ceiling; 0 if a stage holds all period
    first: Times  # each bin's outcomes begin here
    outcomes: Rows  # none if the flow is taken as certain. Compiled code gets their address
    cell_m3: float
    step_s: float
    start_cost: float
    overrun_cost: float  # for each cell pumped below the grid
    gap: float  # the least distance between two switch points


_NUMBERS = [name for name, kind in Problem.__annotations__.items() if kind is float]
_ARRAYS = [name for name in Problem._fields if name not in _NUMBERS]
PROBLEM = layout(
    **dict.fromkeys(_NUMBERS, float),
    **{f"{name}_at": int for name in (*_ARRAYS, "values", "costs", "padded", "work", "switches")},
    **{f"{name}_count": int for name in ("stage", "state", "cell", "period", "bin", "outcome", "kept")},
    step=int,
    finds_switches=bool,
)


class Workspace:
    """A problem, and the room to solve it in. It keeps each period's costs, or else its switch points."""

    def __init__(self, problem: Problem, keeps_costs: bool) -> None:
        (stages, cells), (periods, bins) = problem.pumped.shape, problem.expected.shape
        states, kept = int(problem.states.max()) + 1, periods if keeps_costs else 1
        shapes = {
            "values": (bins, states, cells),
            "costs": (kept, stages, cells),
            "padded": (bins, states, 3 * cells),
            "work": (states + 2, cells),
            "switches": (periods, bins, 2, stages - 1),
        }
        self.arrays: dict[str, Rows] = {name: np.array(getattr(problem, name), order="C") for name in _ARRAYS}
        self.arrays |= {name: np.zeros(shape) for name, shape in shapes.items()}
        self.record = own = np.zeros(1, PROBLEM)
        self.at = address(own)
        for name, array in self.arrays.items():
            own[f"{name}_at"] = address(array)
        for name in _NUMBERS:
            own[name] = getattr(problem, name)
        own["stage_count"], own["state_count"], own["cell_count"] = stages, states, cells
        own["period_count"], own["bin_count"], own["kept_count"] = periods, bins, kept
        own["outcome_count"], own["finds_switches"] = len(problem.outcomes), not keeps_costs


@inlined
def problem_at(at: int) -> Problem:
    """Its arrays are the workspace's own, so they can be written."""
    own = record(at, PROBLEM)
    stages, cells, periods, bins = own.stage_count, own.cell_count, own.period_count, own.bin_count
    return Problem(
        floats(own.pumped_at, (stages, cells)),
        floats(own.powers_kw_at, (stages, cells)),
        floats(own.surcharges_at, (stages, stages)),
        integers(own.states_at, stages),
        floats(own.starts_at, (stages, stages)),
        floats(own.jumps_at, (stages, stages)),
        floats(own.holding_at, cells),
        floats(own.undone_at, cells),
        floats(own.beyond_at, cells + 1),
        floats(own.prices_at, periods),
        floats(own.durations_s_at, periods),
        integers(own.paid_at, periods),
        integers(own.turnovers_at, periods),
        floats(own.expected_at, (periods, bins)),
        floats(own.ceilings_at, (periods, bins)),
        integers(own.needed_at, (periods, bins)),
        integers(own.first_at, bins + 1),
        own.outcomes_at,
        own.cell_m3,
        own.step_s,
        own.start_cost,
        own.overrun_cost,
        own.gap,
    )
