"""Planning as the run goes: a window at a time, and again whenever the volumes drift from the plan."""

import math
from typing import NamedTuple

import numpy as np

from controllers.network.joint.bottlenecks import Bottleneck, History, bottlenecks, narrowed
from controllers.network.joint.follower import ORDER, Follower
from controllers.network.joint.forecast import Forecast
from controllers.network.joint.matrix import Bases
from controllers.network.joint.orders import orders_for
from controllers.network.joint.programme import Plan, Programme
from controllers.network.joint.routes import Driven, Layout, Passive
from twin.series import Floats, Times
from twin.simulation import Progress, Twin

# How many periods of a window may be carried out. There are few sizes, so that each solve starts from the last.
KEPT = (12, 36, 96)  # the first twelve are planned one by one, and the rest by quarters of an hour
NEAR_PERIODS, FAR_PERIODS = 12, 24  # beyond those: more quarters, and then whole hours or more
AHEAD_S = 86_400, 4 * 86_400  # the far ones span the time to drain the network, within these bounds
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


class Lessons(NamedTuple):
    """What one run of a plan teaches the next."""

    peaks_kw: dict[int, float]  # by month. What it reaches in the end is free from its start
    narrow: list[Bottleneck]


class Planner:
    """After `run`, its orders are those that were carried out, so a new follower repeats that run.

    If `exact`, pumps start as often as they may, to keep close to the plan.
    """

    def __init__(self, layout: Layout, forecast: Forecast, known: Lessons, exact: bool) -> None:
        self._layout, self._forecast, self._exact = layout, forecast, exact
        self._peaks_kw, self._narrow = dict(known.peaks_kw), known.narrow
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

    def run(self, twin: Twin, progress: Progress | None) -> Lessons:
        """`twin` is under this planner's follower. Its true volumes are read, as foresight may."""
        forecast, volumes_m3 = self._forecast, twin.network.tanks["volume_m3"]
        wait = self._count // DRIFT_WINDOWS + 1
        watched = volumes_m3, twin.network.tanks["overflow_m3"], twin.network.links["total_m3"]
        history = History(*(np.zeros((self._count, len(own))) for own in watched))
        first = kept = 0
        for period, end_ms in enumerate(forecast.ends_ms.tolist()):
            lasted = period - first
            if lasted >= kept or (lasted >= wait and self._drifted(period, volumes_m3)):
                first, kept = period, min((n for n in KEPT if n >= max(2 * lasted, wait)), default=KEPT[-1])
                self._plan(first, kept, np.minimum(volumes_m3, self._full_m3))
                if progress:
                    progress(period / self._count)
            twin.run(until_ms=end_ms)
            for past, now in zip(history, watched, strict=True):
                past[period] = now
            # The metered peak would not do: each plan would use it all, and each error would raise it again.
            month = int(forecast.months[period])
            self._peaks_kw[month] = max(self._peaks_kw.get(month, 0), self._powers_kw[period])
        found = bottlenecks(self._layout, forecast, history) if twin.conditions.model else ()
        return Lessons(self._peaks_kw, narrowed(self._narrow, found))

    def _drifted(self, period: int, volumes_m3: Floats) -> bool:
        return bool((np.abs(volumes_m3 - self._volumes_m3[:, period]) > self._drifts_m3[:, period]).any())

    def _edges(self, first: int, kept: int) -> Times:
        """Periods grow with their distance. They end on the clock's round times, where prices change."""
        period_s, ticks = self._forecast.period_ms / 1000, self._forecast.ticks
        hour = max(round(3600 / period_s), 1)
        far = hour * max(round(self._ahead_s / period_s / FAR_PERIODS / hour), 1)
        beyond = self._count - first - kept
        if beyond < 2 * FAR_PERIODS * far:  # reach the end, to see the stock that must be left there
            far = max(far, hour * math.ceil(beyond / FAR_PERIODS / hour))
        edges, quarter = np.arange(first, first + KEPT[0] + 1), max(hour // 4, 1)
        for stride, count in ((quarter, (kept - KEPT[0]) // quarter + NEAR_PERIODS), (far, FAR_PERIODS)):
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
            plan = Programme(
                layout, forecast, edges, guess, self._flows_m3s, self._peaks_kw, self._narrow
            ).solve(self._bases)
            moved = np.abs(plan.volumes_m3 - guess.volumes_m3) / self._full_m3[:, None]
            if (first or number) and moved[self._guessed][:, edges <= first + kept].max(initial=0) < SETTLED:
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
        self._volumes_m3[:, first : last + 1] = plan.volumes_m3
        self._flows_m3s[:, first:last] = plan.flows_m3s
        self._powers_kw[first:last] = plan.powers_kw
        self._orders[first:last], ripples_m3 = orders_for(layout, forecast, first, plan, self._exact)
        self._drifts_m3[:, first + 1 : last + 1] = DRIFT * self._full_m3[:, None] + ripples_m3
