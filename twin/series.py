"""A quantity that holds each value until the next edge: the one form of every flow and price."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]  # a table of records, or any other array
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Times = NDArray[np.int64]  # milliseconds since 1970, UTC


@dataclass(frozen=True, eq=False)
class Series:
    """`values[i]` holds from `edges_ms[i]` to `edges_ms[i + 1]`. NaN marks a gap."""

    edges_ms: Times
    values: Floats

    def spans(self) -> Times:
        """The (start, end) of each stretch without a gap, one to a row."""
        known = np.concatenate(([False], ~np.isnan(self.values), [False]))
        return self.edges_ms[np.flatnonzero(known[1:] != known[:-1])].reshape(-1, 2)

    def at(self, times_ms: Times) -> Floats:
        """The value at each time; the first and last values hold beyond the ends."""
        return self.values[np.searchsorted(self.edges_ms[1:-1], times_ms, side="right")]

    def between(self, start_ms: int, end_ms: int) -> "Series":
        """The part from `start_ms` up to `end_ms`, which has no values if they lie outside."""
        first = max(int(np.searchsorted(self.edges_ms, start_ms, side="right")) - 1, 0)
        last = min(int(np.searchsorted(self.edges_ms, end_ms, side="left")), len(self.values))
        edges = np.clip(self.edges_ms[first : max(first, last) + 1], start_ms, end_ms)
        return Series(edges, self.values[first:last])

    def scaled(self, factor: float) -> "Series":
        return Series(self.edges_ms, self.values * factor)

    def integral(self) -> float:
        """The sum of value x seconds outside gaps: a volume, for a flow."""
        return float(np.nansum(self.values * np.diff(self.edges_ms)) / 1000)


def integrals(blocks: Iterable[Series], starts_ms: Times, ends_ms: Times) -> Floats:
    """Value x milliseconds over each period, a block at a time. The periods are in order, and gaps count as 0."""
    found = np.zeros(len(starts_ms))
    for block in blocks:
        edges_ms = block.edges_ms
        sums = np.append(0, np.cumsum(np.nan_to_num(block.values) * np.diff(edges_ms)))
        own = slice(np.searchsorted(ends_ms, edges_ms[0]), np.searchsorted(starts_ms, edges_ms[-1]))
        found[own] += np.interp(ends_ms[own], edges_ms, sums) - np.interp(starts_ms[own], edges_ms, sums)
    return found
