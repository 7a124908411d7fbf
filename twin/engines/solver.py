"""An engine as the child process drives it, and the records that cross the pipe. All are in SI units.

The child imports this, so it must stay free of NumPy and the like, which would slow every start.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

MODEL_FILE, REPORT_FILE = "model.inp", "model.rpt"  # in the child's own folder
SAME_TIME_S = 1e-4


class Node(NamedTuple):
    name: str
    kind: str  # junction, divider, storage or outfall; junction, reservoir or tank
    floor_m: float
    height_m: float


class Link(NamedTuple):
    name: str
    kind: str  # conduit, pump, orifice, weir or outlet; pipe, cv, pump, prv, psv, pbv, fcv, tcv, gpv or pcv
    source: int  # places among the nodes
    target: int


@dataclass(frozen=True)
class Layout:
    """A model as its engine has read it."""

    version: str
    nodes: list[Node]
    links: list[Link]
    start: datetime  # on the model's own clock. EPANET gives only the time of day.
    duration_s: float
    step_s: float
    warnings: list[str] = field(default_factory=list)


class Drive(NamedTuple):
    """A pump or valve of the plant."""

    link: int
    efficiency: Sequence[tuple[float, float]] = ()  # a pump's, by flow
    depths: tuple[float, float] = (0.0, 0.0)  # SWMM: the model's own start and stop depths
    faulty: bool = False  # some fault will force its setting
    worn: bool = False  # or cut its capacity


@dataclass(frozen=True)
class Job:
    """One run. Nodes and links go by their places in the Layout, and the lists follow the plant's order."""

    duration_s: float
    step_s: float | None = None  # EPANET's hydraulic step, if not the model's own
    in_control: bool = True  # the model's own controls work the drives
    tanks: Sequence[int] = ()
    drives: Sequence[Drive] = ()
    links: Sequence[
        tuple[int, float]
    ] = ()  # each with the sign of its flow, which is 0 if the model lacks it
    owners: Sequence[int] = ()  # for each node, the tank that its overflow or unmet demand is counted at
    overflows: Sequence[int] = ()  # outfalls whose discharge is overflow
    counted_twice: Sequence[tuple[int, int]] = ()  # a tank, and one of `links` that spills to such an outfall
    demands: Sequence[int] = ()  # for each of the plant's flows, the tank whose unmet demand it takes, or -1
    demand_factors: Sequence[float] = (1.0,)  # EPANET: one for each hour, repeating
    min_pressure_m: float = 0.0


def refusal(opening: str, reasons: Sequence[str]) -> str:
    """The engine's own first reasons, as one line."""
    shown = [" ".join(reason.split())[:200].rstrip(".") for reason in reasons[:3]]
    return f"{opening}: {'; '.join(shown)}{f'; and {len(reasons) - 3} more' if reasons[3:] else ''}."


class Solver:
    """One open model. After `start`, each `solve` makes one of the engine's own steps.

    Its `rates` held throughout that step. They are each tank's overflow, each link's flow and kWh a second, and
    each flow's shortfall.
    """

    layout: Layout
    job: Job
    levels_m: list[float]
    rates: list[float]
    time_s = 0.0
    solves = 0  # a sign of life: code that steps the engine itself must count too

    def describe(self) -> Layout:
        """Check that the model starts. The solver is of no further use."""
        raise NotImplementedError

    def start(self, job: Job) -> None:
        raise NotImplementedError

    def set(self, settings: Sequence[float], capacities: Sequence[float]) -> None:
        """NaN leaves a drive to the model's own controls."""
        raise NotImplementedError

    def settings(self) -> list[float]:
        """Of the drives, in the last step."""
        raise NotImplementedError

    def solve(self, until_s: float) -> None:
        """An engine may step past `until_s`."""
        raise NotImplementedError

    def add_flooding(self, amounts: list[float], last: bool) -> None:
        """Add to each tank's overflow what `rates` left out since the last call."""

    def reader(self, quantity: str, place: int) -> Callable[[], float]:
        """What gives a quantity of a node or a link, in the last step."""
        raise NotImplementedError

    def totals(self) -> dict[str, Any]:
        """The engine's own figures so far."""
        raise NotImplementedError

    def begin(self, job: Job) -> list[float]:
        """Start a run of the plant's steps, and give the first levels."""
        self.start(job)
        self._given_s = self._earlier_s = 0.0
        self._earlier_m = self.levels_m
        return self.levels_m

    def advance(self, until_s: float) -> tuple[list[float], list[float]]:
        """The levels at that time, and the integrals of `rates` since the last one.

        Cutting the engine's steps short would change its results. So a step that runs past the time is shared out.
        """
        amounts: list[float] = []
        given_s, nearly_s = self._given_s, until_s - SAME_TIME_S
        while not amounts or given_s < nearly_s:
            if self.time_s <= given_s + SAME_TIME_S and self.time_s < self.job.duration_s:
                self._earlier_s, self._earlier_m = self.time_s, self.levels_m
                self.solve(until_s)
            end_s = self.time_s if self.time_s < nearly_s else until_s
            span_s, given_s = end_s - given_s, end_s
            if amounts:
                amounts = [amount + rate * span_s for amount, rate in zip(amounts, self.rates)]  # noqa: B905
            else:
                amounts = [rate * span_s for rate in self.rates]
        self._given_s, levels_m = until_s, self.levels_m
        self.add_flooding(amounts, until_s >= self.job.duration_s)
        if self.time_s > until_s + SAME_TIME_S:
            share = (until_s - self._earlier_s) / (self.time_s - self._earlier_s)
            levels_m = [old + share * (new - old) for old, new in zip(self._earlier_m, levels_m, strict=True)]
        return levels_m, amounts


def describe(solver: Solver) -> Layout:
    return solver.describe()


def samples(
    solver: Solver, job: Job, wanted: Sequence[tuple[str, int]], every_s: float
) -> Iterator[list[float]]:
    """Run under the model's own controls. Each row is a time, then the quantities in the step that reached it."""
    solver.start(job)
    readers, due_s = [solver.reader(*each) for each in wanted], 0.0
    while solver.time_s < job.duration_s:
        solver.solve(job.duration_s)
        if solver.time_s >= min(due_s, job.duration_s) - SAME_TIME_S:
            due_s = every_s and (solver.time_s + SAME_TIME_S) // every_s * every_s + every_s
            yield [solver.time_s, *[read() for read in readers]]


def sample(
    solver: Solver, job: Job, wanted: Sequence[tuple[str, int]], every_s: float
) -> tuple[bytes, dict[str, Any]]:
    from array import array

    rows = array("d")
    for row in samples(solver, job, wanted, every_s):
        rows.extend(row)
    return rows.tobytes(), solver.totals()


def totals(solver: Solver) -> dict[str, Any]:
    return solver.totals()
