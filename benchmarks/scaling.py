"""Ten times the duration, tanks or rows, against the twin itself."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pumptwin
from benchmarks.figures import Figure
from benchmarks.logs import write_log
from benchmarks.swmm import cpu_seconds
from benchmarks.swmm_models import imported, tree
from twin.model.plant import Plant

# Linux alone gives a peak that leaves out the parent's memory.
PEAK_MEMORY = """
import re, pumptwin
pumptwin.{call}
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def tenfold(what: str, work: Callable[[int], object]) -> Figure:
    short_s, long_s = cpu_seconds(lambda: work(1), 5), cpu_seconds(lambda: work(10), 2)
    detail = f"{short_s:.3f} s and {long_s:.3f} s"
    return Figure(f"CPU time for ten times the {what}", long_s / short_s, "x", detail, at_most=12)


def peak_gb(call: str) -> float:
    return int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY.format(call=call)])) / 1e6


def starved(plant: Plant) -> Plant:
    """Every pump runs on an empty tank, so every step has to cut the outflows."""
    return plant.changed(pumps={name: {"start_level_m": 0, "stop_level_m": 0} for name in plant.pumps})


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        trees = {n: pumptwin.load_plant(imported(folder, tree(n, 1, 10))[1]) for n in (5, 50, 500)}
        empty = {n: starved(plant) for n, plant in trees.items()}
        logs = {n: write_log(folder / f"{n}.csv", n * 1_000_000, "%Y-%m-%d %H:%M:%S") for n in (1, 10)}
        figures = [
            tenfold("duration", lambda n: pumptwin.run("storm-station", duration=f"{3 * n}y", storms=True)),
            tenfold("tanks, from 5", lambda n: pumptwin.run(trees[5 * n], duration="60d")),
            tenfold("tanks, from 50", lambda n: pumptwin.run(trees[50 * n], duration="10d")),
            tenfold("tanks, from 50, all empty", lambda n: pumptwin.run(empty[50 * n], duration="4d")),
            tenfold("rows replayed, from a million", lambda n: pumptwin.replay("storm-station", logs[n])),
        ]
        if sys.platform == "linux":
            short_gb, long_gb = (
                peak_gb(f"run('storm-station', duration='{years}y', storms=True, trace=True)")
                for years in (5, 50)
            )
            detail = f"{short_gb:.3f} GB and {long_gb:.3f} GB"
            replay_gb = peak_gb(f"replay('storm-station', {str(logs[10])!r}, trace=True)")
            figures += [
                Figure("Memory for 50 years over that for 5", long_gb / short_gb, "x", detail, at_most=1.1),
                Figure("Memory to replay ten million rows", replay_gb, "GB", at_most=2),
            ]
    return figures
