"""The reference program in process against the built-in level switches."""

from functools import partial
from importlib.resources import as_file, files

from benchmarks.figures import Figure, best_seconds
from pumptwin.api.run import run

IN_PROCESS_STEPS = 10_000_000
ROUNDS = 5


def _in_process(reference: str) -> Figure:
    works = [partial(run, "poster", choice, duration=IN_PROCESS_STEPS) for choice in ("plc", reference)]
    rounds = [[best_seconds(work, 1) for work in works] for _ in range(ROUNDS)]
    built_in_s, program_s = map(min, zip(*rounds, strict=True))
    rates = " against ".join(f"{IN_PROCESS_STEPS / each / 1e6:.1f} M" for each in (program_s, built_in_s))
    work = "reference.st in process, compilation included, against the built-in plc"
    return Figure(work, built_in_s / program_s, "x", f"{rates} steps/s", at_least=0.5)


def measure() -> list[Figure]:
    with as_file(files("plc_programs") / "reference.st") as reference:
        return [_in_process(str(reference))]
