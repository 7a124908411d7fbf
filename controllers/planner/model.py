"""One station's pumps, flow and prices as a problem for value iteration, and its answer as a table of levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from controllers.guard.limits import storm_ceiling_m3
from controllers.planner.chain import Chain
from controllers.planner.experience import turnover_s
from controllers.planner.stages import Stages
from controllers.planner.table import StationTable
from controllers.planner.value_iteration import Problem, switch_points
from controllers.stations import Station
from twin.kernel.compiled import Record, compiled
from twin.model.plant import Plant
from twin.series import Floats, Times
from twin.simulation import Progress

NEVER_MM = 10**8  # a start level that no tank reaches
TABLE_CELLS = 100
FORESIGHT_BREACH_WEIGHT = 1000.0
GAP_M = 0.1  # between two stages' levels at the edge of the range: more than a sensor's noise
GAP_SHARE = 0.04  # of the range, if that is less
WET_HEADROOM = 8  # a flow that needs all the pumps keeps this many times more of the range free
MOST_HEADROOM = 0.9
LEAST_AHEAD, MOST_AHEAD = 60, 1500  # periods


@compiled
def _storm_ceilings_m3(limits: Record, flows_m3s: Floats) -> Floats:
    return np.array([storm_ceiling_m3(limits, flow_m3s) for flow_m3s in flows_m3s])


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

    @cached_property
    def _shape(self) -> tuple[Floats, Floats]:
        """Rising backlogs over the whole tank, and their levels."""
        tank, sign = self.plant.tanks[self.station.tank], int(self.limits["sign"])
        levels_m = np.linspace(0, tank.height_m, 400)[::sign]
        return sign * np.array([tank.volume_m3(level_m) for level_m in levels_m.tolist()]), levels_m

    def _backlog_m3(self, level_m: float) -> float:
        return float(self.limits["sign"]) * self.plant.tanks[self.station.tank].volume_m3(level_m)

    def _grid_m3(self, count: int, margin_m: float) -> Floats:
        """Backlogs across the operating range, less a margin, and within the guard's limits."""
        low_m, high_m = self.station.range_m
        edges_m3 = sorted(map(self._backlog_m3, (low_m + margin_m, high_m - margin_m)))
        least_m3, most_m3 = np.clip(edges_m3, self.limits["least_m3"], self.limits["most_m3"])
        return np.linspace(least_m3, max(most_m3, least_m3 + 1e-9), count)

    def _problem(self, grid_m3: Floats, breach_weight: float, start_weight: float) -> Problem:
        """With each stage held for a whole period, and no ceiling but the end of the grid."""
        station, stages, chain, cell_m3 = self.station, self.stages, self.chain, grid_m3[1] - grid_m3[0]
        levels_m, target_m = np.interp(grid_m3, *self._shape), self.plant.tanks[station.tank].target_level_m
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
        return Problem(
            pumped=flows_m3s / cell_m3,
            powers_kw=powers_kw,
            running=np.count_nonzero(stages.settings, axis=1) * (start_cost > 0),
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
            overrun_cost=float(0.03 * dearest * cell_m3),
        )

    def _table(self, grid_m3: Floats, starts: Floats, stops: Floats) -> StationTable:
        """From switch points in cells. No stage starts before a lower one, or stops beyond its start."""
        starts = np.minimum.accumulate(starts[..., ::-1], axis=-1)[..., ::-1]
        stops = np.minimum.accumulate(np.minimum(stops, starts)[..., ::-1], axis=-1)[..., ::-1]

        def millimetres(cells: Floats) -> NDArray[np.int32]:
            found = np.round(1000 * np.interp(grid_m3[0] + cells * (grid_m3[1] - grid_m3[0]), *self._shape))
            return np.where(np.isinf(cells), self.limits["sign"] * NEVER_MM, found).astype(np.int32)

        chain = self.chain
        return StationTable(
            self.stages.settings, chain.usual_m3s, chain.edges_m3s, millimetres(starts), millimetres(stops)
        )

    def _ceilings(self, grid_m3: Floats, expected_m3s: Floats, headroom: float) -> Floats:
        """The end of the grid less the headroom, or the guard's storm ceiling if that is lower."""
        capacity_m3s, top = self.station.capacity_m3s, len(grid_m3) - 1
        spare_m3s = max(capacity_m3s - self.chain.usual_m3s.mean(), 0.1 * capacity_m3s, 1e-12)
        wetness = np.clip(self.chain.centres_m3s / spare_m3s, 0, 1)
        free = np.minimum(headroom * (1 + WET_HEADROOM * wetness), MOST_HEADROOM)
        storm_m3 = _storm_ceilings_m3(self.limits, expected_m3s.ravel()).reshape(expected_m3s.shape)
        storm = (storm_m3 - capacity_m3s * self.plant.step_s - grid_m3[0]) / (grid_m3[1] - grid_m3[0])
        return np.clip(storm, (1 - MOST_HEADROOM) * top, (1 - free) * top)

    def table(self, breach_weight: float, start_weight: float, headroom: float) -> StationTable:
        """Start and stop levels for a cycle of periods that repeats for ever.

        A m3 spilled or under the reserve costs as much as `breach_weight` m3 pumped at the highest price. A
        start costs `start_weight` periods of one pump's running. `headroom` is the share of the range kept free.
        """
        span_m, period_s = max(float(np.ptp(self.station.range_m)), 1e-9), float(self.durations_s[0])
        gap_m = min(GAP_M, GAP_SHARE * span_m)
        grid_m3 = self._grid_m3(TABLE_CELLS, gap_m / 4)
        problem = self._problem(grid_m3, breach_weight, start_weight)
        ceilings = self._ceilings(grid_m3, problem.expected * problem.cell_m3, headroom)
        # The lowest stage that keeps up, which is the one that a ceiling calls for.
        needed: Times = np.searchsorted(problem.pumped[1:-1, -1], problem.expected) + 1
        within_period = period_s > 2 * self.plant.step_s
        problem = problem._replace(ceilings=ceilings, needed=needed * within_period)
        # Far enough ahead for the end to be forgotten.
        ahead = min(max(20 * turnover_s(self.plant, self.station) / period_s, LEAST_AHEAD), MOST_AHEAD)
        starts, stops = switch_points(problem, np.zeros(TABLE_CELLS), int(ahead))
        gap = gap_m / span_m * TABLE_CELLS
        if within_period:
            stages = np.arange(1, len(problem.running))
            starts = np.clip(
                starts, gap, np.maximum(ceilings[..., None] + gap * (stages - needed[..., None]), gap)
            )
            stops = np.minimum(stops, starts - gap)
        by_slot = (
            each.reshape(len(self.chain.usual_m3s), -1, *each.shape[1:]).mean(axis=1)
            for each in (starts, stops)
        )
        return self._table(grid_m3, *by_slot)

    def schedule(self, cell_count: int, progress: Progress | None = None) -> StationTable:
        """The stage to hold in each of the periods, which pass once and leave no more backlog than they found."""
        grid_m3 = self._grid_m3(cell_count, 0.002)  # levels are read to 1 mm
        problem = self._problem(grid_m3, FORESIGHT_BREACH_WEIGHT, 0.0)
        cell_cost = FORESIGHT_BREACH_WEIGHT * problem.beyond[1]
        initial_m3 = self._backlog_m3(self.plant.tanks[self.station.tank].initial_level_m)
        final = 0.1 * cell_cost * np.maximum((grid_m3 - initial_m3) / problem.cell_m3 + 1, 0)
        problem = problem._replace(beyond=FORESIGHT_BREACH_WEIGHT * problem.beyond, overrun_cost=cell_cost)
        # Beyond the grid every stage is on, which brings the level back.
        return self._table(grid_m3, *np.minimum(switch_points(problem, final, 0, progress), cell_count + 1))
