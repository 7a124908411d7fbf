"""The twin against SWMM on the same models: speed in CPU time, and agreement."""

import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import polars as pl
from pyswmm import Links, Nodes, Simulation

import pumptwin
from benchmarks.figures import Figure
from benchmarks.swmm_models import CHECKED, START_M, STOP_M, imported, swmm_totals, tree, twin_totals
from twin.model.plant import Plant
from twin.observation import Observation

STEP_S = 10


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least of several runs, which leaves out compilation."""
    return min(timeit.repeat(work, "import gc; gc.enable()", time.process_time, repeats, number=1))


class Switches:
    every_step = True

    def reset(self, plant: Plant, seed: int) -> None:
        self.settings = [0.0] * len(plant.pumps)

    def decide(self, observation: Observation) -> list[float]:
        settings = self.settings
        for index, level_m in enumerate(observation.levels_m):
            if level_m > START_M:
                settings[index] = 1.0
            elif level_m < STOP_M:
                settings[index] = 0.0
        return settings


def switch_in_pyswmm(model: Path, tanks: int) -> None:
    """The same logic, which calls SWMM no more often than it must."""
    with Simulation(str(model)) as simulation:
        nodes, links = Nodes(simulation), Links(simulation)
        stations = [(nodes[f"well{index}"], links[f"pump{index}"]) for index in range(tanks)]
        for _ in simulation:
            for well, pump in stations:
                level_m = well.depth
                if level_m > START_M:
                    pump.target_setting = 1.0
                elif level_m < STOP_M:
                    pump.target_setting = 0.0


def ratio(work: str, days: int, ours_s: float, peer_s: float, at_least: float | None) -> Figure:
    steps = days * 86_400 / STEP_S
    detail = f"{steps / ours_s / 1000:,.0f} k steps/s, SWMM {steps / peer_s / 1000:,.0f} k"
    return Figure(work, peer_s / ours_s, "x", detail, at_least=at_least)


def command_seconds(*arguments: object) -> float:
    """The CPU time of a whole Python process, start and imports included."""

    def once() -> float:
        before = os.times()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return sum(os.times()[2:4]) - sum(before[2:4])

    return min(once(), once())


def fed_by(log: Path, model: str) -> str:
    """The model with a time series for each column of the twin's log, so that both read the same rows."""
    flows = pl.read_csv(log).drop("time")
    lines = ["[INFLOWS]", *(f"well{index} FLOW into{index}" for index in range(flows.width)), "[TIMESERIES]"]
    for index, column in enumerate(flows):
        lines += (f"into{index} {row // 12}:{row % 12 * 5:02} {flow}" for row, flow in enumerate(column))
    return re.sub(r"\[(INFLOWS|TIMESERIES)\][^\[]*", "", model) + "\n".join(lines) + "\n"


def built_in(folder: Path, size: str, tanks: int, days: int, at_least: float) -> list[Figure]:
    """Each side reads its own files in every timing."""
    model, plant, log = imported(folder, text := tree(tanks, days, STEP_S))
    ours_s = cpu_seconds(lambda: pumptwin.replay(plant, log), 5)
    swmm = "import sys; from swmm.toolkit import solver; solver.swmm_run(*sys.argv[1:])"
    command = ratio(
        f"The whole replay command, {size}, against a process that runs SWMM",
        days,
        command_seconds("-m", "pumptwin", "replay", plant, log),
        command_seconds("-c", swmm, model, folder / "model.rpt", folder / "model.out"),
        None,
    )
    figures = []
    for peer, variant in {
        "SWMM's pump depths": text,
        "SWMM's control rules": tree(tanks, days, STEP_S, "rules"),
        "SWMM reading the same log": fed_by(log, text),
    }.items():
        model.write_text(variant)
        peer_s = cpu_seconds(lambda: swmm_totals(model), 2)
        figures.append(ratio(f"Replay, {size}, against {peer}", days, ours_s, peer_s, at_least))
    return [*figures, command]


def from_python(folder: Path, size: str, tanks: int, days: int, at_least: float) -> list[Figure]:
    model, plant, log = imported(folder, tree(tanks, days, STEP_S, "none"))
    peer_s = cpu_seconds(lambda: switch_in_pyswmm(model, tanks), 2)

    def ours_s(guard: bool) -> float:
        return cpu_seconds(lambda: pumptwin.replay(plant, log, Switches(), guard=guard))

    return [
        ratio(f"Python controller on every step, {size}, {words}", days, ours_s(guard), peer_s, at_least)
        for words, guard in (("unguarded", False), ("guarded", True))
    ]


def agreement(folder: Path, name: str, text: str) -> Figure:
    model, plant, log = imported(folder, text)
    ours, peer = twin_totals(plant, log), swmm_totals(model)
    pumped, spilled = (100 * (ours[place] / peer[place] - 1) for place in (0, 1))
    detail = f"pumped {pumped:+.2f}%, spilled {spilled:+.2f}%, {ours.starts} starts against {peer.starts}"
    return Figure(f"Volumes against SWMM's, {name}", max(abs(pumped), abs(spilled)), "%", detail, at_most=1)


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return [
            *built_in(folder, "1 tank", 1, 180, 15),
            *built_in(folder, "50 tanks", 50, 24, 10),
            *from_python(folder, "1 tank", 1, 24, 2),
            *from_python(folder, "50 tanks", 50, 3, 10),
            *(agreement(folder, name, text) for name, text in CHECKED.items()),
        ]
