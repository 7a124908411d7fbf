"""The reference program in process against the built-in level switches."""

import subprocess
import sys
from functools import partial
from importlib.resources import as_file, files

from benchmarks.figures import Figure, best_seconds
from pumptwin.api.run import run

STEPS = 10_000_000
ROUNDS = 5

# A process compiles a program only once, so the first run needs a process of its own.
FIRST_RUN = f"""
import sys, time, pumptwin
pumptwin.run("poster", duration=1)
start = time.perf_counter()
pumptwin.run("poster", sys.argv[1], duration={STEPS})
print(time.perf_counter() - start)
"""


def _figure(work: str, program_s: float, built_in_s: float) -> Figure:
    rates = " against ".join(f"{STEPS / each / 1e6:.1f} M" for each in (program_s, built_in_s))
    work = f"reference.st in process, {work}, against the built-in plc"
    return Figure(work, built_in_s / program_s, "x", f"{rates} steps/s", at_least=0.5)


def measure() -> list[Figure]:
    with as_file(files("plc_programs") / "reference.st") as reference:
        works = [partial(run, "poster", choice, duration=STEPS) for choice in ("plc", reference)]
        rounds = [[best_seconds(work, 1) for work in works] for _ in range(ROUNDS)]
        first_s = min(
            float(subprocess.check_output([sys.executable, "-c", FIRST_RUN, reference])) for _ in range(2)
        )
    built_in_s, program_s = map(min, zip(*rounds, strict=True))
    return [
        _figure("once compiled", program_s, built_in_s),
        _figure("with its compilation", first_s, built_in_s),
    ]
