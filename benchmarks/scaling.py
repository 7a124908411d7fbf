"""Ten times the duration, tanks, faults or rows, against the twin itself."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import tomli_w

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


def overlapping_faults(path: Path, count: int) -> Path:
    """Spread over 30 days. Each lasts three, so a tenth of them are in force at a time."""
    kinds = [
        {"kind": "trip", "pump": "p1"},
        {"kind": "capacity", "pump": "p2", "capacity": 0.9999},
        {"kind": "noise", "tank": "well", "sigma_m": 0.001},
        {"kind": "drift", "tank": "well", "drift_m_per_h": 0.001},
    ]
    faults = [kinds[n % 4] | {"at": f"{n * 30 * 86_400 // count}s", "duration": "3d"} for n in range(count)]
    path.write_text(tomli_w.dumps({"faults": faults}))
    return path


def separate_wells(count: int) -> Plant:
    pump = {"outlet_m": 9, "flow_m3s": 0.06, "start_level_m": 2.5, "stop_level_m": 1}
    keys = {
        "step_s": 60,
        "tanks": {
            f"well{n}": {"area_m2": 50 + n % 9, "height_m": 4, "initial_level_m": 1} for n in range(count)
        },
        "inflows": {f"sewer{n}": {"to": f"well{n}", "flow_m3s": 0.02} for n in range(count)},
        "pumps": {f"pump{n}": pump | {"from": f"well{n}"} for n in range(count)},
    }
    return Plant.model_validate(keys)


def with_files(folder: Path) -> list[Figure]:
    """Reading and writing are timed too."""
    faults = {n: overlapping_faults(folder / f"faults-{n}.toml", 2000 * n) for n in (1, 10)}
    wells, trees = {n: separate_wells(400 * n) for n in (1, 10)}, {}
    for n in (1, 10):
        (own := folder / f"tree-{n}").mkdir()
        trees[n] = imported(own, tree(50 * n, 10, 10))[1:]

    def save(n: int) -> None:
        pumptwin.run(wells[n], duration="1d", trace=True).save(folder / "out", overwrite=True)

    return [
        tenfold("faults, to 20,000", lambda n: pumptwin.run("storm-station", scenario=faults[n])),
        tenfold("tanks with --out, to 4,000", save),
        tenfold("tanks replayed, to 500", lambda n: pumptwin.replay(*trees[n])),
    ]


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
            *with_files(folder),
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
