"""From a plan's flows and volumes to the orders that its follower carries out."""

import numpy as np

from controllers.network.joint.follower import ORDER, loads_m3s
from controllers.network.joint.forecast import Forecast
from controllers.network.joint.programme import Plan
from controllers.network.joint.routes import Layout
from twin.model.nameplates import start_spacing_ms
from twin.series import Floats, Rows

FULL_ON = 0.995  # of the most that a route can carry
CYCLES_S = 300, 3600  # from one start to the next: at the least, and while nothing is at stake
EXACT_CYCLES_S = 60, 60
MORE_LIFT = 0.003  # of its energy: the most that a pump pays to start less often
WARNING_S = 4 * 3600  # for this long before any tank leaves its range, something is
CALM = 0.8  # of the brim, for a tank whose range reaches it


def _band_m3(layout: Layout, number: int, cycle_s: float) -> float:
    """Between a start and a stop, for a cycle of at least that length. It is shortest at half a stage's flow."""
    route = layout.driven[number]
    store = layout.stores[route.station.tank]
    if pumps := [pump for name in route.names if (pump := layout.plant.pumps.get(name))]:
        daily = sum(pump.max_starts_per_day or np.inf for pump in pumps)
        cycle_s = max(cycle_s, 2 * 86_400 / daily, min(map(start_spacing_ms, pumps)) / 1000)
    band_m3 = np.diff(loads_m3s(route, store)).max() * cycle_s / 4
    return 0.0 if route.gates else float(min(band_m3, store.high_m3 - store.low_m3))


def _calm(layout: Layout, plan: Plan, period_s: float) -> Rows:
    highs_m3 = np.array([min(store.high_m3, CALM * store.brim_m3) for store in layout.stores.values()])
    wet = np.flatnonzero((plan.volumes_m3[:, 1:] > 1.001 * highs_m3[:, None]).any(axis=0))
    periods = np.arange(plan.flows_m3s.shape[1])
    return np.searchsorted(wet, periods) == np.searchsorted(wet, periods + WARNING_S / period_s)


def _until_cheaper_m3(moved_m3: Floats, prices: Floats) -> Floats:
    """What is still to move, from each period until the price next falls."""
    falls, total_m3 = np.flatnonzero(np.diff(prices, append=-np.inf) < 0), np.cumsum(moved_m3)
    return total_m3[falls[np.searchsorted(falls, np.arange(len(prices)))]] - total_m3 + moved_m3


def orders_for(
    layout: Layout, forecast: Forecast, first: int, plan: Plan, exact: bool
) -> tuple[Rows, Floats]:
    """For a plan with a value for each period from `first` on. If `exact`, pumps start as often as they may.

    The orders are by period and route. With them comes how far starts and stops may take each tank from the plan.
    """
    count, period_s, tanks = plan.flows_m3s.shape[1], forecast.period_ms / 1000, list(layout.stores)
    periods, durations_s = slice(first, first + count), np.diff(forecast.edges_s[first : first + count + 1])
    found, ripples_m3 = np.zeros((count, len(layout.driven)), ORDER), np.zeros((len(tanks), count))
    calm = _calm(layout, plan, period_s) & (layout.plant.tariff.demand_charge is None)
    for number, (route, orders) in enumerate(zip(layout.driven, found.T, strict=True)):
        store, place = layout.stores[route.station.tank], tanks.index(route.station.tank)
        sign, flows_m3s = -1 if route.station.fills else 1, plan.flows_m3s[number]
        began_m3, ended_m3 = plan.volumes_m3[place, :-1], plan.volumes_m3[place, 1:]
        most_m3s = np.maximum(np.interp(ended_m3, store.knots_m3, route.flows_m3s[-1]), 1e-12)
        shares, seeing = flows_m3s / most_m3s, ~forecast.blind[place, periods]
        flat_out = shares >= FULL_ON * forecast.shares[number, periods]
        if route.gates and not route.overflows:  # with no water to hold back, it stands open
            flat_out |= ended_m3 <= 0
        top = 1.0 if route.gates else loads_m3s(route, store)[-1]
        orders["load"], orders["backlog_m3"] = top * np.where(flat_out, 1, shares), sign * began_m3
        orders["metered"] = (shares > 1 - FULL_ON) & ~flat_out
        orders["per_m3"] = (orders["metered"] & seeing) * top / most_m3s / durations_s

        floor_m3, ceiling_m3 = sorted((sign * store.low_m3, sign * store.high_m3))
        ceilings_m3 = np.maximum(ceiling_m3, np.maximum(sign * began_m3, sign * ended_m3))
        held = (plan.spilled_m3[place] > 0) | (ended_m3 > store.spill_m3) | route.overflows
        orders["ceiling_m3"] = np.where(seeing & ~held, ceilings_m3, np.inf)
        orders["floor_m3"] = np.where(seeing, floor_m3, -np.inf)
        # To save starts, pumps may run ahead of the plan, but not into a cheaper time or a higher peak.
        moved_m3 = flows_m3s * durations_s
        spare_m3 = np.minimum(moved_m3, _band_m3(layout, number, period_s))
        spare_m3 = np.where(calm, _until_cheaper_m3(moved_m3, forecast.prices[periods]), spare_m3)
        if route.kwh_per_m6:
            spare_m3 = np.minimum(spare_m3, 2 * MORE_LIFT * abs(route.kwh_per_m3 / route.kwh_per_m6))
        least_m3, most_m3 = (
            _band_m3(layout, number, own_s) for own_s in (EXACT_CYCLES_S if exact else CYCLES_S)
        )
        bands_m3 = np.clip(spare_m3, least_m3, most_m3)
        orders["lowered_m3"], orders["raised_m3"] = (
            orders["ceiling_m3"] - bands_m3,
            orders["floor_m3"] + bands_m3,
        )
        for name in filter(None, (route.source, route.to)):
            ripples_m3[tanks.index(name)] += bands_m3
    return found, ripples_m3
