"""What every benchmark returns, and how it takes a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    measured: float
    unit: str  # "x" for a ratio to the peer
    detail: str = ""  # the raw rates of both sides
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.measured >= self.at_least) and (
            self.at_most is None or self.measured <= self.at_most
        )


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs, which leaves out compilation and most noise."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
