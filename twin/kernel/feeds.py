"""Reading a Series as time moves forward."""

import numpy as np

from twin.kernel.compiled import Record, inlined, pointer
from twin.kernel.records import NEVER


@inlined
def value_at(feed: Record, time_ms: int) -> float:
    while time_ms >= feed.until_ms:
        feed.value = pointer(feed.values_at, np.float64)[feed.cursor]
        feed.cursor, feed.since_ms = feed.cursor + 1, feed.until_ms
        feed.until_ms = pointer(feed.edges_at, np.int64)[feed.cursor] if feed.cursor < feed.count else NEVER
    return feed.value


@inlined
def mean_over(feed: Record, start_ms: int, end_ms: int) -> float:
    value = value_at(feed, start_ms)
    if end_ms <= feed.until_ms:
        return value
    total, time_ms = 0.0, start_ms
    while time_ms < end_ms:
        value = value_at(feed, time_ms)
        next_ms = min(feed.until_ms, end_ms)
        total += value * (next_ms - time_ms)
        time_ms = next_ms
    return total / (end_ms - start_ms)
