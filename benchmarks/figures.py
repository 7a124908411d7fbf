"""What every benchmark returns, and how it takes a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    work: str
    measured: float | None  # None if its data is absent
    unit: str  # "x" for a ratio to the peer
    detail: str = ""  # the raw rates of both sides
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        if self.measured is None:
            return False
        return (self.at_least is None or self.measured >= self.at_least) and (
            self.at_most is None or self.measured <= self.at_most
        )


def not_measured(work: str, file: Path) -> Figure:
    """Stands in the table for figures whose data is absent, so that they do not vanish unnoticed."""
    return Figure(work, None, "", f"{file.name} is absent. Set PUMPTWIN_DATA to its folder.")


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs, which leaves out compilation and most noise."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
