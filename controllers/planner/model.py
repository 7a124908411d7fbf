"""One station's pumps, flow and prices as a problem for value iteration, and its answer as a table of levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from controllers.guard.limits import storm_ceiling_m3
from controllers.planner.chain import Chain
from controllers.planner.experience import turnover_s
from controllers.planner.problem import MUST_TURN, Problem
from controllers.planner.stages import Stages
from controllers.planner.table import StationTable
from controllers.planner.value_iteration import switch_points
from controllers.stations import Station
from twin.kernel.compiled import Record, compiled, inlined, layout
from twin.model.plant import Plant
from twin.series import Floats, Rows
from twin.simulation import Progress

NEVER_MM = 10**8  # a start level that no tank reaches
TABLE_CELLS = 100
FORESIGHT_BREACH_WEIGHT = 1000.0
GAP_M = 0.1  # between two stages' levels at the edge of the range: more than a sensor's noise
GAP_SHARE = 0.04  # of the range, if that is less
WET_HEADROOM = 8  # a flow that needs all the pumps keeps this many times more of the range free
MOST_HEADROOM = 0.9
LEAST_AHEAD, MOST_AHEAD = 60, 1500  # periods


HANDOVERS, MOST_RUNNING_SHARE = (
    1.5,
    0.2,
)  # minimum runs that are kept in the tank, up to this share of the range
JUMP_WEIGHT = 10  # a change of flow that the rules bar costs as much as this many periods flat out

# What a station's ceiling follows from, beside the guard's limits.
ROOF = layout(least_m3=float, headroom=float, spare_m3s=float)


@inlined
def set_ceiling(p: Problem, limits: Record, roof: Record, period: int, bin: int, surplus_m3s: float) -> None:
    """The end of the grid less the headroom, or the guard's storm ceiling if that is lower."""
    top, flow = len(p.holding) - 1, p.expected[period, bin]
    wetness = min(max(surplus_m3s / roof.spare_m3s, 0.0), 1.0)
    free = min(roof.headroom * (1 + WET_HEADROOM * wetness), MOST_HEADROOM)
    storm_m3 = storm_ceiling_m3(limits, flow * p.cell_m3, 0.0) - limits.capacity_m3s * p.step_s
    storm = (storm_m3 - roof.least_m3) / p.cell_m3
    p.ceilings[period, bin] = min(max(storm, (1 - MOST_HEADROOM) * top), (1 - free) * top)
    # The lowest stage that keeps up is the one that a ceiling calls for.
    needed = 1
    while needed < len(p.pumped) - 1 and p.pumped[needed, top] < flow:
        needed += 1
    p.needed[period, bin] = needed if p.gap > 0 else 0


@compiled
def _set_ceilings(p: Problem, limits: Record, roof: Record, surpluses_m3s: Floats) -> None:
    for period in range(len(p.expected)):
        for bin in range(len(surpluses_m3s)):
            set_ceiling(p, limits, roof, period, bin, surpluses_m3s[bin])


@inlined
def paid_stage(powers_kw: Floats, peak_kw: float) -> int:
    """The stage whose power, halfway up the range, is nearest to a peak that has to be paid for anyway."""
    middle, paid = powers_kw.shape[1] // 2, 0
    for stage in range(1, len(powers_kw)):
        if powers_kw[stage - 1, middle] + powers_kw[stage, middle] <= 2 * peak_kw:
            paid = stage
    return paid


@dataclass(frozen=True, eq=False)
class StationModel:
    """Backlogs are volumes, with the sign changed where the pumps fill the tank."""

    plant: Plant
    station: Station
    limits: Record  # the guard's
    stages: Stages
    chain: Chain
    prices: Floats  # by period; each of the chain's slots holds the same number of periods
    durations_s: Floats
    # Of the top stage's power, for all periods or each. Under a demand charge, more is a last resort.
    peak_share: float | Floats = 1.0

    @cached_property
    def _shape(self) -> tuple[Floats, Floats]:
        """Rising backlogs over the whole tank, and their levels."""
        tank, sign = self.plant.tanks[self.station.tank], int(self.limits["sign"])
        levels_m = np.linspace(0, tank.height_m, 400)[::sign]
        return sign * np.array([tank.volume_m3(level_m) for level_m in levels_m.tolist()]), levels_m

    def _backlog_m3(self, level_m: float) -> float:
        return float(self.limits["sign"]) * self.plant.tanks[self.station.tank].volume_m3(level_m)

    def levels_m(self, backlogs_m3: Floats) -> Floats:
        return np.interp(backlogs_m3, *self._shape)

    @property
    def _gap_m(self) -> float:
        return min(GAP_M, GAP_SHARE * float(np.ptp(self.station.range_m)))

    @property
    def _running_m3(self) -> float:
        """Where pumps must keep running, what it takes to hand over to the least stage. A turnover needs it too."""
        rules, pumps = self.plant.rules.get(self.station.tank), self.plant.pumps
        if not rules or rules.turnover:
            return 0.0
        run_s = max(pumps[name].min_run_s if name in pumps else 0.0 for name in self.station.pumps)
        return HANDOVERS * run_s * float(self.stages.flows_m3s[0].max())

    def grid_m3(self, count: int, margin_m: float | None = None) -> Floats:
        """Backlogs across the operating range, less a margin, and within the guard's limits."""
        margin_m = self._gap_m / 4 if margin_m is None else margin_m
        low_m, high_m = self.station.range_m
        edges_m3 = sorted(map(self._backlog_m3, (low_m + margin_m, high_m - margin_m)))
        least_m3, most_m3 = np.clip(edges_m3, self.limits["least_m3"], self.limits["most_m3"])
        least_m3 += min(self._running_m3, MOST_RUNNING_SHARE * (most_m3 - least_m3))
        return np.linspace(least_m3, max(most_m3, least_m3 + 1e-9), count)

    def _undone(self, grid_m3: Floats) -> Floats:
        """The cells by which each backlog falls short of the turnover. The guard does what lies beyond the grid."""
        rules = self.plant.rules.get(self.station.tank)
        if not (rules and rules.turnover):
            return np.zeros(len(grid_m3))
        sign = float(self.limits["sign"])
        target_m3 = self._backlog_m3(max(rules.turnover.level_m - self.plant.guard.margin_m, 0))
        short = sign * (grid_m3 - target_m3) / (grid_m3[1] - grid_m3[0])
        return np.maximum(short - max(short.min(), 0), 0)

    def _changes(self, flows_m3s: Floats, counts_starts: bool) -> tuple[Rows, Floats, Floats]:
        """Each stage's state, and between stages the pumps that start and how far the flow changes too fast."""
        on, rules = (self.stages.settings > 0) & counts_starts, self.plant.rules.get(self.station.tank)
        starts, jumps = (~on[:, None] & on).sum(axis=2).astype(float), np.zeros((len(on), len(on)))
        if rules and (change := rules.max_flow_change):
            most_m3s = change.flow_m3s * max(self.durations_s.max() // change.within_s, 1)
            far = np.abs(np.subtract.outer(range(len(on)), range(len(on)))) > 1
            jumps = far * np.maximum(np.ceil(np.abs(flows_m3s[:, None] - flows_m3s) / most_m3s) - 1, 0)
        keys = [row.tobytes() for row in np.hstack((starts, jumps))]
        return np.array([list(dict.fromkeys(keys)).index(key) for key in keys]), starts, jumps

    def problem(self, grid_m3: Floats, breach_weight: float, start_weight: float) -> Problem:
        """With no ceiling but the end of the grid, and no turnover due."""
        station, stages, chain, cell_m3 = self.station, self.stages, self.chain, grid_m3[1] - grid_m3[0]
        levels_m, target_m = self.levels_m(grid_m3), self.plant.tanks[station.tank].target_level_m
        flows_m3s, powers_kw = (
            np.array([np.interp(levels_m, stages.levels_m, values) for values in table])
            for table in (stages.flows_m3s, stages.powers_kw)
        )
        # With free power, or none needed, energy alone still decides.
        prices = self.prices if np.abs(self.prices).max() > 0 else np.ones_like(self.prices)
        full_kw = powers_kw[-1].mean()
        dearest = np.abs(prices).max() * full_kw / 3600 / max(flows_m3s[-1].mean(), 1e-12) or 1.0  # for a m3
        off_target = 0 * levels_m if target_m is None else (levels_m - target_m) / station.high_m
        start_cost = (
            start_weight
            * full_kw
            / len(station.pumps)
            * np.abs(prices).mean()
            * self.durations_s.max()
            / 3600
        )
        usual_m3s = np.repeat(chain.usual_m3s, len(prices) // len(chain.usual_m3s))
        expected_m3s = usual_m3s[:, None] + chain.centres_m3s
        # Water beyond the range has still to be pumped. Only beyond the guard's limit is it a breach.
        beyond_m3 = cell_m3 * np.arange(len(grid_m3) + 1)
        breach_m3 = np.maximum(grid_m3[-1] + beyond_m3 - self.limits["most_m3"], 0)
        states, starts, jumps = self._changes(flows_m3s.mean(axis=1), start_cost > 0)
        charge, middle_kw = self.plant.tariff.demand_charge, powers_kw[:, len(grid_m3) // 2]
        surcharges = np.triu(np.maximum(middle_kw - middle_kw[:, None], 0)) * (
            charge.price_per_kw if charge else 0
        )
        shares, places = np.unique(np.broadcast_to(self.peak_share, len(prices)), return_inverse=True)
        paid = np.array([paid_stage.py_func(powers_kw, share * middle_kw[-1]) for share in shares])[places]
        within_period = self.durations_s.max() > 2 * self.plant.step_s
        return Problem(
            pumped=flows_m3s / cell_m3,
            powers_kw=powers_kw,
            surcharges=surcharges,
            states=states,
            starts=starts,
            jumps=JUMP_WEIGHT * dearest * station.capacity_m3s * self.durations_s.max() * jumps,
            undone=2 * dearest * cell_m3 * self._undone(grid_m3),
            paid=paid,
            turnovers=np.zeros(len(prices), np.int64),
            holding=100 * dearest * station.capacity_m3s * off_target**2,
            prices=prices,
            durations_s=self.durations_s,
            expected=expected_m3s / cell_m3,
            ceilings=np.full(expected_m3s.shape, len(grid_m3) - 1.0),
            needed=np.zeros(expected_m3s.shape, np.int64),
            first=chain.first,
            outcomes=chain.outcomes,
            cell_m3=float(cell_m3),
            step_s=float(self.plant.step_s),
            start_cost=float(start_cost),
            beyond=dearest * (1.5 * beyond_m3 + breach_weight * breach_m3),
            # The guard stops the pumps there, so that costs the plan little, though it must never look free.
            # But where one has to keep running, it is a breach.
            overrun_cost=float((breach_weight if stages.settings[0].any() else 0.03) * dearest * cell_m3),
            gap=within_period * self._gap_m / max(float(np.ptp(station.range_m)), 1e-9) * len(grid_m3),
        )

    def _table(self, grid_m3: Floats, starts: Floats, stops: Floats) -> StationTable:
        """From switch points in cells. No stage starts before a lower one, or stops beyond its start."""
        starts = np.minimum.accumulate(starts[..., ::-1], axis=-1)[..., ::-1]
        stops = np.minimum.accumulate(np.minimum(stops, starts)[..., ::-1], axis=-1)[..., ::-1]

        def millimetres(cells: Floats) -> NDArray[np.int32]:
            found = np.round(1000 * self.levels_m(grid_m3[0] + cells * (grid_m3[1] - grid_m3[0])))
            return np.where(np.isinf(cells), self.limits["sign"] * NEVER_MM, found).astype(np.int32)

        chain = self.chain
        return StationTable(
            self.stages.settings, chain.usual_m3s, chain.edges_m3s, millimetres(starts), millimetres(stops)
        )

    def roof(self, grid_m3: Floats, headroom: float) -> Rows:
        capacity_m3s = self.station.capacity_m3s
        spare_m3s = max(capacity_m3s - self.chain.usual_m3s.mean(), 0.1 * capacity_m3s, 1e-12)
        return np.array([(grid_m3[0], headroom, spare_m3s)], ROOF)

    def table(self, breach_weight: float, start_weight: float, headroom: float) -> StationTable:
        """Start and stop levels for a cycle of periods that repeats for ever.

        A m3 spilled or under the reserve costs as much as `breach_weight` m3 pumped at the highest price. A
        start costs `start_weight` periods of one pump's running. `headroom` is the share of the range kept free.
        """
        grid_m3, period_s = self.grid_m3(TABLE_CELLS), float(self.durations_s[0])
        problem = self.problem(grid_m3, breach_weight, start_weight)
        _set_ceilings(problem, self.limits, self.roof(grid_m3, headroom)[0], self.chain.centres_m3s)
        # Far enough ahead for the end to be forgotten.
        ahead = min(max(20 * turnover_s(self.plant, self.station) / period_s, LEAST_AHEAD), MOST_AHEAD)
        starts, stops = switch_points(problem, np.zeros(TABLE_CELLS), int(ahead))
        by_slot = (
            np.median(each.reshape(len(self.chain.usual_m3s), -1, *each.shape[1:]), axis=1)
            for each in (starts, stops)
        )
        return self._table(grid_m3, *by_slot)

    def schedule(
        self, cell_count: int, turnovers: Rows, progress: Progress | None = None, start_weight: float = 0.0
    ) -> StationTable:
        """The stage to hold in each of the periods, which pass once and leave no more backlog than they found.

        `turnovers` are the periods at whose end one is due. `start_weight` is as for `table`.
        """
        grid_m3 = self.grid_m3(cell_count, 0.002)  # levels are read to 1 mm
        problem = self.problem(grid_m3, FORESIGHT_BREACH_WEIGHT, start_weight)
        cell_cost = FORESIGHT_BREACH_WEIGHT * problem.beyond[1]
        initial_m3 = self._backlog_m3(self.plant.tanks[self.station.tank].initial_level_m)
        final = 0.1 * cell_cost * np.maximum((grid_m3 - initial_m3) / problem.cell_m3 + 1, 0)
        problem = problem._replace(beyond=FORESIGHT_BREACH_WEIGHT * problem.beyond, overrun_cost=cell_cost)
        problem.turnovers[turnovers] = MUST_TURN
        # Beyond the grid every stage is on, which brings the level back.
        return self._table(grid_m3, *np.minimum(switch_points(problem, final, 0, progress), cell_count + 1))
