"""Short jobs, as whole processes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, best_seconds
from benchmarks.swmm_models import imported, tree


def seconds(*arguments: object, repeats: int = 3, **environment: str) -> float:
    command = [sys.executable, "-m", "pumptwin", *map(str, arguments)]
    return best_seconds(
        lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | environment),
        repeats,
    )


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model, _, log = imported(folder, tree(1, 365, 30))
        replay, out = ("replay", "storm-station", log), ("--out", folder / "out", "--force")
        year = "a year of five-minute samples"
        cold_s = seconds(*replay, repeats=1, NUMBA_CACHE_DIR=str(folder / "cache"))
        return [
            Figure("pumptwin --help", seconds("--help", repeats=5), "s", at_most=0.3),
            Figure("Replay of a year, warm", seconds(*replay), "s", year, at_most=2),
            Figure("The same, with its trace and report", seconds(*replay, *out), "s"),
            Figure("The first replay after installing", cold_s, "s", "compiles the kernel"),
            Figure("Import of a SWMM model", seconds("import", model, *out), "s", "with a year of inflow"),
        ]
