"""The demand meter, and the prices that a controller may know.

A panel's price table runs into the future. Controllers read it only through these functions, which stop at what
has been published.
"""

import numpy as np

from twin.clock import HOUR_MS, WEEK_MS
from twin.kernel.compiled import Record, inlined, pointer, record
from twin.kernel.records import NEVER, PRICES


@inlined
def _place(edges_at: int, count: int, time_ms: int) -> int:
    """The last of `count` rising edges that is not after `time_ms`, or 0."""
    edges, first, last = pointer(edges_at, np.int64), 0, count
    while last - first > 1:
        middle = (first + last) >> 1
        if edges[middle] <= time_ms:
            first = middle
        else:
            last = middle
    return first


@inlined
def published_until_ms(panel: Record) -> int:
    """The end of the prices that are known now. It is never more than a week ahead, nor before now."""
    table = record(panel.prices_at, PRICES)
    if table.count == 0:
        return panel.time_ms
    until_ms = min(panel.time_ms + WEEK_MS, pointer(table.edges_at, np.int64)[table.count])
    if table.publication_count > 0:
        latest = _place(table.publications_at, table.publication_count, panel.time_ms)
        until_ms = min(until_ms, pointer(table.horizons_at, np.int64)[latest])
    return max(until_ms, panel.time_ms)


@inlined
def published_price(panel: Record, start_ms: int, end_ms: int) -> float:
    """The mean price of a kWh over a time from now on. NaN unless all of it is published."""
    table = record(panel.prices_at, PRICES)
    if not panel.time_ms <= start_ms < end_ms <= published_until_ms(panel):
        return np.nan
    edges, values = pointer(table.edges_at, np.int64), pointer(table.values_at, np.float64)
    index, time_ms, total = _place(table.edges_at, table.count, start_ms), start_ms, 0.0
    if start_ms < edges[0]:
        return np.nan
    while time_ms < end_ms:
        next_ms = min(edges[index + 1], end_ms)
        total += values[index] * (next_ms - time_ms)
        index, time_ms = index + 1, next_ms
    return total / (end_ms - start_ms)


@inlined
def open_window(panel: Record, time_ms: int) -> None:
    """Bring the demand meter to the month and the averaging window that hold `time_ms`."""
    if not panel.month_start_ms <= time_ms < panel.month_end_ms:
        months = pointer(panel.months_at, np.int64)
        month = _place(panel.months_at, panel.month_count - 1, time_ms)
        panel.month_start_ms, panel.month_end_ms = months[month], months[month + 1]
        panel.earlier_demand_cost, panel.month_peak_kw, panel.metered_ms = panel.demand_cost, 0.0, 0
        panel.window_end_ms = -NEVER
    if not panel.window_end_ms - panel.window_ms <= time_ms < panel.window_end_ms:
        panel.window_end_ms = time_ms + panel.window_ms - (time_ms - panel.month_start_ms) % panel.window_ms
        panel.window_kwh = 0.0


@inlined
def meter_demand(panel: Record, start_ms: int, step_ms: int, energy_kwh: float) -> float:
    """Count a step's energy, drawn evenly. Returns what that adds to the demand charge."""
    before, time_ms, end_ms = panel.demand_cost, start_ms, start_ms + step_ms
    open_window(panel, time_ms)
    while time_ms < end_ms:
        part_ms = min(panel.window_end_ms, end_ms) - time_ms
        panel.window_kwh += energy_kwh * part_ms / step_ms
        panel.metered_ms += part_ms
        # The window's mean can only grow, so it counts before the window closes.
        mean_kw = panel.window_kwh * HOUR_MS / panel.window_ms
        if mean_kw > panel.month_peak_kw:
            panel.month_peak_kw = mean_kw
        share = panel.metered_ms / (panel.month_end_ms - panel.month_start_ms)
        panel.demand_cost = panel.earlier_demand_cost + panel.price_per_kw * panel.month_peak_kw * share
        time_ms += part_ms
        open_window(panel, time_ms)
    return panel.demand_cost - before
