"""Planning as the run goes: a window at a time, and again whenever the volumes drift from the plan."""

import math

import numpy as np

from controllers.network.joint.follower import ORDER, Follower
from controllers.network.joint.forecast import Forecast
from controllers.network.joint.matrix import Bases
from controllers.network.joint.orders import orders_for
from controllers.network.joint.programme import Layout, Plan, Programme
from controllers.network.joint.routes import Driven, Passive
from twin.series import Floats, Times
from twin.simulation import Progress, Twin

# The periods that a window plans one by one, and that may be carried out. Few sizes, so that each solve starts warm.
KEPT = (12, 36, 96)
NEAR_PERIODS, FAR_PERIODS = 12, 24  # after those: quarters of an hour, and then whole hours or more
AHEAD_S = (
    86_400.0,
    4 * 86_400.0,
)  # the far ones span the time that the network takes to drain, within these bounds
DRIFT = 0.02  # of a tank's volume, beside what starts and stops explain
DRIFT_WINDOWS = 1500  # about the most that drift may ask for in one run
SETTLED, MOST_GUESSES = 0.05, 4  # a plan whose volumes are further than this from its guess is the next guess


def _draining_s(layout: Layout, forecast: Forecast) -> float:
    """How long it takes to empty every tank, at the usual inflow."""
    routes: list[Driven | Passive] = [*layout.driven, *layout.passive]
    usual_m3s = np.median(forecast.inflows_m3.sum(axis=0) / np.diff(forecast.edges_s))
    spare_m3s = (
        sum(route.flows_m3s.max() for route in routes if not (route.to or route.overflows)) - usual_m3s
    )
    return float(sum(store.knots_m3[-1] for store in layout.stores.values()) / max(spare_m3s, 1e-9))


class Planner:
    """After `run`, its orders are those that were carried out, so a new follower repeats that run.

    `peaks_kw` are the powers, by month, up to which the demand charge is taken as paid. `run` raises them.
    If `exact`, pumps start as often as they may, to keep close to the plan.
    """

    def __init__(self, layout: Layout, forecast: Forecast, peaks_kw: dict[int, float], exact: bool) -> None:
        self._exact = exact
        self._layout, self._forecast, self.peaks_kw = layout, forecast, dict(peaks_kw)
        self._count = count = len(forecast.ends_ms)
        self._orders = np.zeros((count, len(layout.driven)), ORDER)
        self._volumes_m3, self._drifts_m3 = np.zeros((2, len(layout.stores), count + 1))
        self._flows_m3s = np.zeros((len(layout.routes), count))
        self._powers_kw = np.zeros(count)
        self._planned = 0  # the edge that the last window reached
        self._bases: Bases = {}
        self._full_m3 = np.array([store.knots_m3[-1] for store in layout.stores.values()])
        guessed = {route.source for route in layout.passive if route.needs_guess}
        self._guessed = np.array([name in guessed for name in layout.stores])
        self._ahead_s = float(np.clip(_draining_s(layout, forecast), *AHEAD_S))

    def follower(self) -> Follower:
        layout = self._layout
        return Follower(layout.plant, layout.driven, layout.stores, self._forecast.ends_ms, self._orders)

    def run(self, twin: Twin, progress: Progress | None) -> None:
        """`twin` is under this planner's follower. Its true volumes are read, as foresight may."""
        forecast, volumes_m3 = self._forecast, twin.network.tanks["volume_m3"]
        wait = self._count // DRIFT_WINDOWS + 1
        first = kept = 0
        for period, end_ms in enumerate(forecast.ends_ms.tolist()):
            lasted = period - first
            if lasted >= kept or (lasted >= wait and self._drifted(period, volumes_m3)):
                first, kept = period, min((n for n in KEPT if n >= max(2 * lasted, wait)), default=KEPT[-1])
                self._plan(first, kept, np.minimum(volumes_m3, self._full_m3))
                if progress:
                    progress(period / self._count)
            twin.run(until_ms=end_ms)
            # The metered peak would not do: each plan would use it all, and each error would raise it again.
            month = int(forecast.months[period])
            self.peaks_kw[month] = max(self.peaks_kw.get(month, 0), self._powers_kw[period])

    def _drifted(self, period: int, volumes_m3: Floats) -> bool:
        return bool((np.abs(volumes_m3 - self._volumes_m3[:, period]) > self._drifts_m3[:, period]).any())

    def _edges(self, first: int, kept: int) -> Times:
        """Periods grow with their distance. They end on the clock's round times, where prices change."""
        period_s, ticks = self._forecast.period_ms / 1000, self._forecast.ticks
        hour = max(round(3600 / period_s), 1)
        far = hour * max(round(self._ahead_s / period_s / FAR_PERIODS / hour), 1)
        if (
            self._count - first - kept < 2 * FAR_PERIODS * far
        ):  # the stock that the run must end with is in sight
            far = max(far, hour * math.ceil((self._count - first - kept) / FAR_PERIODS / hour))
        edges = np.arange(first, first + kept + 1)
        for stride, count in ((max(hour // 4, 1), NEAR_PERIODS), (far, FAR_PERIODS)):
            following = edges[-1] + stride - ticks[min(edges[-1], self._count - 1)] % stride
            edges = np.append(edges, following + stride * np.arange(count))
        return np.unique(np.minimum(edges, self._count))

    def _guess(self, edges: Times, volumes_m3: Floats) -> Plan:
        """The last plan, which holds its last values beyond its end."""
        if not self._planned:
            self._volumes_m3[:, 0] = volumes_m3
        guess_m3 = self._volumes_m3[:, np.minimum(edges, self._planned)]
        guess_m3[:, 0] = volumes_m3
        return Plan(
            guess_m3, self._flows_m3s[:, np.minimum(edges[:-1], self._planned - 1)], np.zeros(0), np.zeros(0)
        )

    def _plan(self, first: int, kept: int, volumes_m3: Floats) -> None:
        layout, forecast, edges = self._layout, self._forecast, self._edges(first, kept)
        guess = self._guess(edges, volumes_m3)
        for number in range(MOST_GUESSES):
            plan = Programme(layout, forecast, edges, guess, self._flows_m3s, self.peaks_kw).solve(
                self._bases
            )
            moved = np.abs(plan.volumes_m3 - guess.volumes_m3) / self._full_m3[:, None]
            if (first or number) and moved[self._guessed, : kept + 1].max(initial=0) < SETTLED:
                break
            guess = plan
        last = self._planned = int(edges[-1])
        edges_s, lengths = forecast.edges_s[first : last + 1], np.diff(edges)
        plan = Plan(
            np.array([np.interp(edges_s, forecast.edges_s[edges], own) for own in plan.volumes_m3]),
            np.repeat(plan.flows_m3s, lengths, axis=1),
            np.repeat(plan.spilled_m3 / lengths, lengths, axis=1),
            np.repeat(plan.powers_kw, lengths),
        )
        self._volumes_m3[:, first : last + 1], self._flows_m3s[:, first:last] = (
            plan.volumes_m3,
            plan.flows_m3s,
        )
        self._powers_kw[first:last] = plan.powers_kw
        self._orders[first:last], ripples_m3 = orders_for(layout, forecast, first, plan, self._exact)
        self._drifts_m3[:, first + 1 : last + 1] = DRIFT * self._full_m3[:, None] + ripples_m3
