"""Q-learning through the twin's kernel, against a Numba loop that can do only the thesis's demand problem."""

import time
import tracemalloc

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks.figures import Figure
from pumptwin.api.train import train

UPDATES = 10**8
THESIS = {"alpha": 0.5, "gamma": 0.1}


@numba.njit
def bare_loop(table: NDArray[np.float32], updates: int) -> None:
    for _ in range(updates):
        level, hour, action = 20 * np.random.random(), 24 * np.random.random(), np.random.randint(11)
        peaks = np.exp(-0.5 * ((hour - 8) / 1.5) ** 2) + np.exp(-0.5 * ((hour - 20) / 1.5) ** 2)
        demand = max(0.3 + 0.9 * peaks + 0.1 * np.random.standard_normal(), 0.0)
        after = max(level + (0.2 * action - min(0.4 * np.sqrt(level), 1.2, demand)) / 5, 0.0)
        reward = (level - 10) ** 2 - (after - 10) ** 2 - max(after - 20, 0.0) ** 2
        slot, row = int(10 * hour), int(10 * level + 0.5)
        next_slot, next_row = int(10 * (hour + 0.01)) % 240, int(10 * min(after, 20.0) + 0.5)
        best = table[next_slot, next_row, 0]
        for other in range(1, 11):
            best = max(best, table[next_slot, next_row, other])
        table[slot, row, action] += 0.5 * (reward + 0.1 * best - table[slot, row, action])


def peak_mb(updates: int) -> tuple[float, float]:
    """What training allocates at most, and what its table holds."""
    tracemalloc.start()
    policy = train("thesis-demand", "q-learning", options=THESIS | {"updates": updates})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, sum(array.nbytes for array in policy.arrays.values()) / 1e6


def measure() -> list[Figure]:
    table = np.zeros((240, 201, 11), np.float32)
    bare_loop(table, 1)
    train("thesis-demand", "q-learning", options={"updates": 1})
    start = time.process_time()
    bare_loop(table, UPDATES)
    middle = time.process_time()
    train("thesis-demand", "q-learning", options=THESIS | {"updates": UPDATES})
    peer, ours = UPDATES / (middle - start), UPDATES / (time.process_time() - middle)
    (few_mb, table_mb), (many_mb, _) = peak_mb(10**5), peak_mb(UPDATES)
    rates = f"{ours / 1e6:.1f} M a second, a bare loop {peer / 1e6:.1f} M"
    sizes = f"{few_mb:.1f} and {many_mb:.1f} MB at the peak, of which the table is {table_mb:.1f} MB"
    return [
        Figure("10^8 Q-updates on the demand problem", ours / peer, "x", rates, at_least=0.5),
        Figure("Memory for 10^8 Q-updates over that for 10^5", many_mb / few_mb, "x", sizes, at_most=1.1),
    ]
