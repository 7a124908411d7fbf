"""The reference program in process against the built-in level switches, and the twin's share of a lock-step run."""

from collections.abc import Callable
from functools import partial
from importlib.resources import as_file, files

from benchmarks.figures import Figure, best_seconds
from gateway.link import connect
from gateway.lockstep import LockStep
from gateway.soft_plc_process import soft_plc_process
from pumptwin.exporting import default_tags
from pumptwin.in_the_loop import hil
from pumptwin.running import run

IN_PROCESS_STEPS = 10_000_000
LOOP_STEPS = 2000
ROUNDS = 5


def _in_process(reference: str) -> Figure:
    works = [partial(run, "poster", choice, duration=IN_PROCESS_STEPS) for choice in ("plc", reference)]
    rounds = [[best_seconds(work, 1) for work in works] for _ in range(ROUNDS)]
    built_in_s, program_s = map(min, zip(*rounds, strict=True))
    rates = " against ".join(f"{IN_PROCESS_STEPS / each / 1e6:.1f} M" for each in (program_s, built_in_s))
    work = "reference.st in process, compilation included, against the built-in plc"
    return Figure(work, built_in_s / program_s, "x", f"{rates} steps/s", at_least=0.5)


def _in_the_loop(reference: str) -> Figure:
    with soft_plc_process(reference) as url:

        def bare() -> None:
            with connect(url, default_tags("poster")) as link:
                plc = LockStep(link, ["pump.setting"])
                for _ in range(LOOP_STEPS):
                    plc.step({"tank.level": 17.5})

        works: list[Callable[[], object]] = [bare, partial(hil, "poster", plc=url, duration=LOOP_STEPS)]
        rounds = [[best_seconds(work, 1) for work in works] for _ in range(ROUNDS)]
    bare_s, hil_s = map(min, zip(*rounds, strict=True))
    rates = f"{LOOP_STEPS / hil_s:,.0f} against {LOOP_STEPS / bare_s:,.0f} steps/s"
    return Figure("hil over Modbus, against the bare handshake with one level", bare_s / hil_s, "x", rates)


def measure() -> list[Figure]:
    with as_file(files("plc_programs") / "reference.st") as reference:
        return [_in_process(str(reference)), _in_the_loop(str(reference))]
