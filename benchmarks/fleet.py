"""A study of 200 station-years on two cores against one, and the time that a report takes to write."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.figures import Figure, best_seconds
from pumptwin.api.run import run
from pumptwin.api.study import study
from pumptwin.report.runs import write_report
from twin.model.plant import load_plant

STATIONS, SEEDS = 20, 10


def _write_study(folder: Path) -> Path:
    plant = load_plant("storm-station")
    (folder / "stations").mkdir()
    for number in range(STATIONS):
        station = plant.changed(tanks={"well": {"area_m2": 1000 + 50 * number}})
        (folder / "stations" / f"station-{number}.toml").write_text(station.to_toml())
    file = folder / "study.toml"
    file.write_text(
        f'plants = ["stations/*.toml"]\nseeds = {SEEDS}\n[inflows.storms]\nduration = "1y"\nstorms = true\n'
    )
    return file


def _speed_up(work: str, run_on: Callable[[int], object]) -> Figure:
    one_s, two_s = (best_seconds(partial(run_on, jobs), 1) for jobs in (1, 2))
    return Figure(work, one_s / two_s, "x", f"{two_s:.2f} s on two cores, {one_s:.2f} s on one", at_least=1.7)


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        file, outs = _write_study(folder), (folder / f"out-{number}" for number in count())
        summary = run("storm-station", duration="1y", storms=True, trace=True)
        year = [(summary.to_dict(), summary.trace())]

        def command(jobs: int) -> None:
            arguments = ["study", str(file), "--jobs", str(jobs), "--out", str(next(outs))]
            subprocess.run([sys.executable, "-m", "pumptwin", *arguments], check=True, capture_output=True)

        report_s = best_seconds(lambda: write_report(year, next(outs)))
        return [
            _speed_up("Study of 200 station-years, API", lambda jobs: study(file, next(outs), jobs=jobs)),
            _speed_up("Study of 200 station-years, whole command", command),
            Figure("Writing the report of a year", report_s, "s", at_most=1.0),
        ]
