"""Shadow mode: how true its verdict is, and its memory and live page over a million samples."""

import http.client
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

import pumptwin
from benchmarks.figures import Figure, best_seconds
from gateway.remote_plant import Readings
from pumptwin.report.live import LivePage
from pumptwin.shadow.candidates import candidates_of
from pumptwin.shadow.folders import describe, journal_in
from pumptwin.shadow.monitor import Monitor
from pumptwin.shadow.trial import Trial
from tests.pumptwin.shadow.stations import export, roughened, true_saving

SAMPLES, WARM = 1_000_000, 250_000  # one a second; by the second figure, days have begun to close


def page_seconds(page: LivePage) -> float:
    def get() -> None:
        with closing(http.client.HTTPConnection(urlsplit(page.url).netloc)) as connection:
            connection.request("GET", "/state.json?charts")
            json.load(connection.getresponse())

    return best_seconds(get, repeats=10)


def peak_mb() -> float:
    """Linux alone gives a peak that leaves out the parent's."""
    status = Path("/proc/self/status").read_text() if sys.platform == "linux" else "VmHWM: nan"
    return float(status.partition("VmHWM:")[2].split()[0]) / 1000


def watch_a_million() -> dict[str, float]:
    """Everything that a poll goes through once the PLC has answered."""
    plant = pumptwin.load_plant("storm-station")
    trace = pumptwin.run(plant, duration=SAMPLES + 60, storms=True, trace=True).trace()
    start_ms, levels_m = trace["time"].dt.epoch("ms")[0], trace["well.level_m"].to_numpy()
    settings = trace.select(f"{name}.applied" for name in plant.pumps).rows()
    candidates, off = candidates_of(plant, pumptwin.train(plant, storms=True), None, True), [False] * 3
    steady = Readings(True, [], [0.0], [], off, off, [0] * 3, [False], [False], [], None, None, {})
    found, began = {}, time.process_time()
    with (
        tempfile.TemporaryDirectory() as folder,
        journal_in(Path(folder), plant, describe(candidates, 0, "plc", ""), False) as journal,
        Trial(journal, candidates) as trial,
        LivePage(plant, "") as page,
    ):
        monitor = Monitor(trial, "", page, lambda _: None)
        for step in range(SAMPLES // 30 + 1):
            for second, level_m in enumerate(
                np.linspace(*levels_m[step : step + 2], 30, False).round(3).tolist()
            ):
                readings = steady._replace(levels_m=[level_m], applied=list(settings[step]))
                monitor.add(readings, start_ms + 30_000 * step + 1000 * second)
            if step % 60 == 0:
                monitor.commit()
            if step == WARM // 30:
                found |= {"early_mb": peak_mb(), "early_page_s": page_seconds(page)}
        found |= {
            "late_mb": peak_mb(),
            "late_page_s": page_seconds(page),
            "cpu_s": time.process_time() - began,
        }
        monitor.commit()
        trial.conclude()
        found["verdict_s"] = best_seconds(lambda: pumptwin.read_journal(folder), repeats=1)
    return found | {"samples": journal.trial["samples"]}


def accuracy(log: Path) -> list[Figure]:
    """Weeks under the level switches, logged every 1 and 5 minutes with 1 cm of noise."""
    misses, flagged = [], []
    for name in ("storm-station", "supply-reservoir"):
        plant = pumptwin.load_plant(name)
        policy = pumptwin.train(plant, storms=True)
        for seed, every in product((1, 2, 3), (2, 10)):
            week = {"duration": "7d", "storms": True, "seed": seed}
            roughened(export(plant, **week), every).write_parquet(log)
            saving = pumptwin.shadow(plant, policy, log=log).verdict["candidates"][0]["saving"]
            misses.append(
                np.inf if saving is None else 100 * abs(saving - true_saving(plant, policy, **week))
            )
            for factor in (0.8, 1.2):
                pumps = {key: {"flow_m3s": factor * pump.flow_m3s} for key, pump in plant.pumps.items()}
                verdict = pumptwin.shadow(plant.changed(pumps=pumps), "plc", log=log).verdict
                flagged.append(verdict["status"] == "poor_model")
    detail = f"median {np.median(misses):.2f}, of {len(misses)} trials"
    return [
        Figure("Worst error of a shadow trial's saving", max(misses), "points", detail, at_most=3),
        Figure("Capacities wrong by 20% that were flagged", sum(flagged), "trials", at_least=len(flagged)),
    ]


def measure() -> list[Figure]:
    found = json.loads(
        subprocess.check_output([sys.executable, "-m", __spec__.name], cwd=Path(__file__).parents[1])
    )
    memory = f"{found['early_mb']:.0f} MB at {WARM:,} samples and {found['late_mb']:.0f} MB at {found['samples']:,}"
    page = f"{found['early_page_s'] * 1000:.1f} ms at {WARM:,} samples"
    growth = Figure(
        "Shadow's peak memory, four times the samples",
        found["late_mb"] / found["early_mb"],
        "x",
        memory,
        at_most=1.1,
    )
    with tempfile.TemporaryDirectory() as folder:
        truthful = accuracy(Path(folder, "log.parquet"))
    return [
        *truthful,
        *([growth] if sys.platform == "linux" else []),
        Figure(
            "The live page's state after a million samples",
            found["late_page_s"] * 1000,
            "ms",
            page,
            at_most=50,
        ),
        Figure("A verdict from the journal of a million samples", found["verdict_s"], "s", at_most=5),
        Figure("CPU time to shadow a million samples", found["cpu_s"], "s"),
    ]


if __name__ == "__main__":
    print(json.dumps(watch_a_million()))
