"""The linear programme for one window of a run: the water balance of every tank, at the least cost.

A tank's volume is a sum of segments, one between each pair of knots. That makes its costs, and the flows out of it,
straight lines by parts. Where such a line would let the plan cheat, it is drawn through a guess at the volumes.

Costs are in units of the dearest way to pump a m3 through the network. Their sizes set the order of the aims.
"""

from typing import NamedTuple

import numpy as np

from controllers.network.joint.bottlenecks import Bottleneck
from controllers.network.joint.forecast import Forecast
from controllers.network.joint.matrix import Bases, Matrix
from controllers.network.joint.routes import Driven, Layout, Passive, Route, Store
from controllers.network.spills import STREET
from twin.prices import month_starts_ms
from twin.series import Floats, Rows, Times

MOST_SPILL_RATIO = 1e3  # of two weights: the solver cannot weigh costs that are further apart
SPILL_COST = 1e5  # for a m3 at the lowest weight
MOVED_SPILL = 0.01  # of that, for each link above its tank: a spill is not moved down the sewers for nothing
BRIM_COST = 0.15  # of a spill, for each m3 and hour above the brim
RANGE_COST = 2.0  # for each m3 and period outside the range
SHORT_COST = 50.0  # for a m3 that a tank is asked for and does not have
STOCK_COST = 1.5  # for each m3 by which a tank ends worse stocked than the run began
FILLING_COST = 1e-4  # for each m3 and hour: of equal plans, the one that leaves most room
FREE_FILLING_COST = 0.1  # with no energy to outweigh: the solver is quicker with costs of like size
LEAST_DEPTH = 0.01  # of a tank, above a sill: a line through less would be too steep


class Plan(NamedTuple):
    volumes_m3: Floats  # tank x edge
    flows_m3s: Floats  # route x period
    spilled_m3: Floats  # tank x period
    powers_kw: Floats


def _at(volumes_m3: Floats, store: Store, table: Floats) -> Floats:
    """Each row of a table of knots, at those volumes."""
    return np.array([np.interp(volumes_m3, store.knots_m3, own) for own in table])


class Programme:
    """For the periods between `edges`, which number the forecast's.

    `guess` starts from the true volumes. `earlier_m3s` are the flows in all the forecast's periods before the window.
    `paid_kw` are the peaks that the demand charge will count anyway, by month. `narrow` are the sewers to spare.
    """

    def __init__(
        self,
        layout: Layout,
        forecast: Forecast,
        edges: Times,
        guess: Plan,
        earlier_m3s: Floats,
        paid_kw: dict[int, float],
        narrow: list[Bottleneck],
    ) -> None:
        self._layout, self._forecast, self._edges, self._matrix = layout, forecast, edges, Matrix()
        self._edges_s = forecast.edges_s[edges]
        self._durations_s = np.diff(self._edges_s)
        self._guess_m3 = dict(zip(layout.stores, guess.volumes_m3, strict=True))
        self._set_prices()
        inflows_m3 = dict(zip(layout.stores, self._sums(forecast.inflows_m3), strict=True))
        for route, own_m3s in zip(layout.routes, earlier_m3s, strict=True):
            if route.to and route.delay_s:
                inflows_m3[route.to] += self._in_transit_m3(route, own_m3s)
        holding = {name: self._holding(name) for name in layout.stores}
        for route, own_m3s in zip(layout.driven, guess.flows_m3s, strict=False):
            # What a m3 more in its tank adds to the cost of pumping its mean flow
            mean_m3s = np.average(own_m3s, weights=self._durations_s)
            holding[route.station.tank] += route.kwh_per_m6 * mean_m3s * self._prices * self._durations_s
        self._kw: list[Floats] = []  # for each m3 of a driven route's columns
        self._segments: dict[str, Rows] = {}
        self._balances: dict[str, Rows] = {}
        self._spills = [self._add_tank(name, holding[name], inflows_m3[name]) for name in layout.stores]
        self._powers = self._add_peaks(paid_kw) if layout.plant.tariff.demand_charge else None
        shares = self._means(forecast.shares)
        self._moves = [self._add_driven(*each) for each in zip(layout.driven, shares, strict=True)]
        self._moves += [self._add_passive(route) for route in layout.passive]
        for route, moves in zip(layout.routes, self._moves, strict=True):
            self._connect(route, moves)
        for bottleneck in narrow:
            self._add_bottleneck(bottleneck)

    def solve(self, bases: Bases) -> Plan:
        values = self._matrix.solve(bases)
        volumes_m3 = [
            np.append(self._guess_m3[name][0], values[own].sum(axis=0))
            for name, own in self._segments.items()
        ]
        flows_m3s = [values[own].sum(axis=0) / self._durations_s for own in self._moves]
        powers_kw = np.sum(
            [(values[own] * kw).sum(axis=0) for own, kw in zip(self._moves, self._kw, strict=False)], axis=0
        )
        return Plan(np.array(volumes_m3), np.array(flows_m3s), values[np.array(self._spills)], powers_kw)

    def _sums(self, values: Floats) -> Floats:
        first, last = self._edges[[0, -1]]
        return np.add.reduceat(values[..., first:last], self._edges[:-1] - first, axis=-1)

    def _means(self, values: Floats) -> Floats:
        return self._sums(values) / np.diff(self._edges)

    def _set_prices(self) -> None:
        prices, plant = self._means(self._forecast.prices), self._layout.plant
        prices = prices if prices.any() else np.ones_like(prices)  # with free power, energy still decides
        kwh_per_m3 = sum(
            route.powers_kw[-1].max() / max(route.flows_m3s[-1].max(), 1e-12) / 3600
            for route in self._layout.driven
        )
        period_h, charge = self._forecast.period_ms / 3_600_000, plant.tariff.demand_charge
        dearest = np.abs(prices).max() + (charge.price_per_kw / period_h if charge else 0)
        self._unit = float(dearest * kwh_per_m3) or 1.0
        self._prices, self._range_cost = prices / self._unit, RANGE_COST / period_h
        self._filling_cost = (
            FILLING_COST * np.abs(prices).max() / dearest if kwh_per_m3 else FREE_FILLING_COST
        )
        # A spill costs as if it were held to the end, or the plan would spill from a tank that is not yet full.
        self._lateness = 2.2 * self._range_cost * (self._edges_s[-1] - self._edges_s[:-1]) / 3600
        self._least_weight = min(tank.spill_weight for tank in plant.tanks.values())

    def _spill_costs(self, name: str) -> Floats:
        ratio = self._layout.plant.tanks[name].spill_weight / self._least_weight
        return (
            SPILL_COST * (min(ratio, MOST_SPILL_RATIO) + MOVED_SPILL * self._layout.hops[name])
            + self._lateness
        )

    def _in_transit_m3(self, route: Route, earlier_m3s: Floats) -> Floats:
        first, edges_s = self._edges[0], self._forecast.edges_s
        since = max(int(np.searchsorted(edges_s, edges_s[first] - route.delay_s)) - 1, 0)
        sent_s = edges_s[since : first + 1]
        sent_m3 = np.append(0, np.cumsum(earlier_m3s[since:first] * np.diff(sent_s)))
        return np.diff(np.interp(self._edges_s - route.delay_s, sent_s, sent_m3))

    def _holding(self, name: str) -> Floats:
        """The cost of a m3 in each segment, at the end of each period."""
        store = self._layout.stores[name]
        middles_m3 = (store.knots_m3[1:] + store.knots_m3[:-1]) / 2
        filling = middles_m3 / store.knots_m3[-1]
        hourly = self._filling_cost * (1 + filling)
        hourly += BRIM_COST * self._spill_costs(name)[-1] * (middles_m3 > store.brim_m3)
        hourly += self._range_cost * (1 + filling) * (middles_m3 > store.high_m3)
        hourly -= self._range_cost * (middles_m3 < store.low_m3)
        costs = np.outer(hourly, self._durations_s / 3600)
        above = middles_m3 > store.tank.volume_m3(store.tank.initial_level_m)
        costs[:, -1] += STOCK_COST * (-1.0 * ~above if store.filled else above)
        return costs

    def _add_tank(self, name: str, holding: Floats, inflows_m3: Floats) -> Rows:
        store, matrix, guess_m3 = self._layout.stores[name], self._matrix, self._guess_m3[name]
        least_m3 = np.full(len(inflows_m3), min(store.floor_m3, guess_m3[0]))
        for route in self._layout.passive:
            if route.source == name and route.needs_guess:
                least_m3 = np.maximum(least_m3, self._running(route) * store.tank.volume_m3(route.sill_m))
        widths_m3 = np.diff(store.knots_m3)[:, None]
        segments = matrix.columns(
            holding, np.clip(least_m3 - store.knots_m3[:-1, None], 0, widths_m3), widths_m3
        )
        inflows_m3[0] += guess_m3[0]
        balances = matrix.rows(inflows_m3, inflows_m3)
        matrix.add(balances, segments, 1)
        matrix.add(balances[1:], segments[:, :-1], -1)
        matrix.add(balances, matrix.columns(SHORT_COST + self._lateness, 0, np.inf), -1)
        matrix.add(balances, spills := matrix.columns(self._spill_costs(name), 0, np.inf), 1)
        self._segments[name], self._balances[name] = segments, balances
        return spills

    def _add_peaks(self, paid_kw: dict[int, float]) -> Rows:
        """A window bears the share of a month's charge that it has of the time that is left to use a higher peak."""
        forecast, matrix, plant = self._forecast, self._matrix, self._layout.plant
        assert plant.tariff.demand_charge
        months = forecast.months[self._edges[:-1]]
        powers = matrix.rows(np.full(len(months), -np.inf), 0)
        for month in np.unique(months).tolist():
            start_s, end_s = forecast.edges_s[np.searchsorted(forecast.months, [month, month + 1])]
            share = (end_s - start_s) * 1000 / np.diff(month_starts_ms(plant.timezone)[month : month + 2])[0]
            share *= min(
                self._durations_s[months == month].sum() / (end_s - max(start_s, self._edges_s[0])), 1
            )
            cost = plant.tariff.demand_charge.price_per_kw * share / self._unit
            matrix.add(powers[months == month], matrix.columns(cost, paid_kw.get(month, 0), np.inf), -1)
        return powers

    def _add_driven(self, route: Driven, shares: Floats) -> Rows:
        """A column for the least stage, and one for what each further stage adds."""
        name, matrix, durations_s = route.station.tank, self._matrix, self._durations_s
        store = self._layout.stores[name]
        near_m3 = np.clip(self._guess_m3[name][1:], store.low_m3, store.high_m3)
        if not route.varies:  # what the level adds to the lift is a cost of the tank
            near_m3 = np.full_like(near_m3, (store.low_m3 + store.high_m3) / 2)
        flows_m3s, powers_kw = (
            np.diff(_at(near_m3, store, each), axis=0, prepend=0)
            for each in (route.flows_m3s, route.powers_kw)
        )
        kwh_per_m3 = np.divide(powers_kw, 3600 * flows_m3s, np.zeros_like(powers_kw), where=flows_m3s > 1e-9)
        most_m3 = np.maximum(flows_m3s, 0) * durations_s
        if route.varies:
            most_m3[-1] = np.inf
        else:
            most_m3 = np.clip(
                shares * most_m3.sum(axis=0) - (np.cumsum(most_m3, axis=0) - most_m3), 0, most_m3
            )
        costs = kwh_per_m3 * self._prices
        if route.overflows and route.source:
            costs += self._spill_costs(route.source)
        first = 0 if route.settings[0].any() else 1
        if not first:  # a rule keeps it running
            costs[0] -= SHORT_COST / 2
        moves = matrix.columns(costs[first:], 0, most_m3[first:])
        if route.varies:
            self._follow_curve(moves, name, route.flows_m3s[-1], shares * durations_s, exactly=False)
        self._kw.append(kwh_per_m3[first:] * 3600 / durations_s)
        if self._powers is not None:
            matrix.add(self._powers, moves, self._kw[-1])
        return moves

    def _follow_curve(
        self, moves: Rows, name: str, flows_m3s: Floats, open_s: Floats, *, exactly: bool
    ) -> None:
        least_m3 = flows_m3s[0] * open_s
        rows = self._matrix.rows(least_m3 if exactly else -np.inf, least_m3)
        slopes = np.diff(flows_m3s) / np.diff(self._layout.stores[name].knots_m3)
        self._matrix.add(rows, moves, 1)
        self._matrix.add(rows, self._segments[name], -np.outer(slopes, open_s))

    def _running(self, route: Passive) -> Rows:
        """The periods in which the guess is above its sill. The plan must be too, and in others it carries nothing."""
        store = self._layout.stores[route.source]
        sill_m3, full_m3 = store.tank.volume_m3(route.sill_m), store.knots_m3[-1]
        return (self._guess_m3[route.source][1:] > sill_m3 + 1e-6 * full_m3) | (sill_m3 <= 0)

    def _depths_m(self, name: str, sill_m: float) -> tuple[Floats, Floats]:
        """The guessed depth above a sill, and by segment and period what a m3 adds on a line through that."""
        store = self._layout.stores[name]
        sill_m3, full_m3 = store.tank.volume_m3(max(sill_m, 0)), store.knots_m3[-1]
        above_m3 = np.maximum(self._guess_m3[name][1:] - sill_m3, LEAST_DEPTH * full_m3)
        depths_m = np.maximum(store.levels_m(sill_m3 + above_m3) - sill_m, 1e-6)
        return depths_m, np.outer(store.knots_m3[1:] > sill_m3 + 1e-6 * full_m3, depths_m / above_m3)

    def _add_passive(self, route: Passive) -> Rows:
        """With a guess, its flow is in proportion to the head, by the ratio that they have at the guess."""
        matrix, stores, durations_s = self._matrix, self._layout.stores, self._durations_s
        costs = self._spill_costs(route.source) if route.overflows else np.zeros(len(durations_s))
        moves = matrix.columns(costs[None], -np.inf if route.reverses else 0, np.inf)
        if not route.needs_guess:
            self._follow_curve(moves, route.source, route.flows_m3s, durations_s, exactly=True)
            return moves
        rows, store = matrix.rows(np.zeros(len(durations_s)), 0), stores[route.source]
        depths_m, per_m3 = self._depths_m(route.source, route.sill_m)
        if route.drowns and route.to:
            below = stores[route.to]
            sill_m = route.sill_m + store.tank.floor_m - below.tank.floor_m
            below_m = below.levels_m(self._guess_m3[route.to][1:])
            tails_m = np.maximum(below_m - sill_m, 0) * route.reverses
            # With level tanks there is no flow to judge by, so the one that it draws on is taken a little higher.
            least_m = LEAST_DEPTH * store.tank.height_m
            level = np.abs(depths_m - tails_m) < least_m
            below_m = np.where(level & (tails_m > 0), sill_m + depths_m - least_m, below_m)
            heads_m = np.where(level & (tails_m > 0), least_m, depths_m - tails_m)
            levels_m = {route.source: route.sill_m + depths_m, route.to: below_m}
            passing_m2 = (
                np.maximum(route.drowns(levels_m, {}).flows_m3s[route.names[0]] / heads_m, 0) * durations_s
            )
            if route.reverses:
                matrix.add(
                    rows,
                    self._segments[route.to],
                    self._depths_m(route.to, sill_m)[1] * passing_m2 * (tails_m > 0),
                )
        else:
            flows_m3s = np.interp(route.sill_m + depths_m, store.levels_m(store.knots_m3), route.flows_m3s)
            passing_m2 = flows_m3s / depths_m * durations_s
        matrix.add(rows, moves, 1)
        matrix.add(rows, self._segments[route.source], -per_m3 * passing_m2 * self._running(route))
        return moves

    def _add_bottleneck(self, bottleneck: Bottleneck) -> None:
        inflows_m3 = self._sums(self._forecast.inflows_m3[list(self._layout.stores).index(bottleneck.tank)])
        rows = self._matrix.rows(
            -np.inf, bottleneck.most_m3s * self._durations_s - bottleneck.shared * np.maximum(inflows_m3, 0)
        )
        self._matrix.add(
            rows, self._matrix.columns(STREET * self._spill_costs(bottleneck.tank), 0, np.inf), -1
        )
        for number in bottleneck.routes:
            self._matrix.add(rows, self._moves[number], 1)

    def _connect(self, route: Route, moves: Rows) -> None:
        if route.source:
            self._matrix.add(self._balances[route.source], moves, 1)
        if route.to:
            # Each piece of time leaves in one period and arrives in one. What is still on its way counts in the last.
            edges_s, last = self._edges_s, len(self._durations_s) - 1
            pieces_s = np.union1d(edges_s, np.clip(edges_s - route.delay_s, edges_s[0], None))
            middles_s = (pieces_s[1:] + pieces_s[:-1]) / 2
            left, arrived = (
                np.minimum(np.searchsorted(edges_s, middles_s + s) - 1, last) for s in (0, route.delay_s)
            )
            shares = np.diff(pieces_s) / self._durations_s[left]
            self._matrix.add(self._balances[route.to][arrived], moves[:, left], -shares)
