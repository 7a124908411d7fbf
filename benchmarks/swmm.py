"""The twin against SWMM on the same models: speed in CPU time, and agreement."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from pyswmm import Links, Nodes, Simulation

import pumptwin
from benchmarks.figures import Figure
from benchmarks.swmm_models import CHECKED, START_M, STOP_M, imported, swmm_totals, tree, twin_totals
from pumptwin.api.inputs import conditions_for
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


def built_in(folder: Path, size: str, tanks: int, days: int) -> list[Figure]:
    model, plant_file, log = imported(folder, tree(tanks, days, STEP_S))
    plant = pumptwin.load_plant(plant_file)
    conditions = conditions_for(plant, log=log)
    ours_s = cpu_seconds(lambda: pumptwin.compare(plant, conditions), 5)
    from_files_s = cpu_seconds(lambda: pumptwin.replay(plant_file, log))
    depths_s = cpu_seconds(lambda: swmm_totals(model), 2)
    model.write_text(tree(tanks, days, STEP_S, "rules"))
    rules_s = cpu_seconds(lambda: swmm_totals(model), 1)
    return [
        ratio(f"Level switches, {size}, against SWMM's control rules", days, ours_s, rules_s, 10),
        ratio(f"Level switches, {size}, against SWMM's pump depths", days, ours_s, depths_s, 10),
        ratio(
            f"The same with {size}, reading the plant file and log too", days, from_files_s, depths_s, None
        ),
    ]


def from_python(folder: Path, size: str, tanks: int, days: int, at_least: float) -> list[Figure]:
    model, plant, _ = imported(folder, tree(tanks, days, STEP_S, "none"))
    peer_s = cpu_seconds(lambda: switch_in_pyswmm(model, tanks), 2)

    def ours_s(guard: bool) -> float:
        return cpu_seconds(lambda: pumptwin.run(plant, Switches(), duration=f"{days}d", guard=guard))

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
            *built_in(folder, "1 tank", 1, 180),
            *built_in(folder, "50 tanks", 50, 24),
            *from_python(folder, "1 tank", 1, 24, 2),
            *from_python(folder, "50 tanks", 50, 3, 10),
            *(agreement(folder, name, text) for name, text in CHECKED.items()),
        ]
