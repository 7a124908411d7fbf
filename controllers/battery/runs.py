"""One case of a test on the twin, with what each tank came to in each event or day."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from controllers.battery.cases import Case
from controllers.present import PresentControls
from controllers.switches import LevelSwitches
from twin.clock import DAY_MS
from twin.model.plant import Plant
from twin.results import Result
from twin.seams import AnyController
from twin.series import Floats, Rows
from twin.simulation import Twin

Maker = Callable[[], AnyController]

# One tank, over one event or one day.
LEVELS, _VOLUMES = ("first_m", "lowest_m", "highest_m"), ("overflow_m3", "shortfall_m3", "flow_m3")
SPELL = np.dtype([("start_ms", np.int64), *((name, float) for name in (*LEVELS, *_VOLUMES))])

_setting_up = threading.Lock()  # only the kernel runs in parallel: loading compiled code does not bear it


@dataclass(frozen=True, eq=False)
class Run:
    result: Result
    spells: Rows  # by spell and tank


def _spells(twin: Twin, case: Case) -> Iterator[Rows]:
    tanks, flows, conditions = twin.network.tanks, twin.network.flows, case.conditions

    def totals() -> Floats:
        by_tank = (np.bincount(flows["tank"], flows[key], len(tanks)) for key in ("shortfall_m3", "total_m3"))
        return np.array([tanks["overflow_m3"], *by_tank])

    starts_ms = case.onsets_ms or range(conditions.start_ms, conditions.end_ms, DAY_MS)
    twin.run(until_ms=starts_ms[0])
    for end_ms in (*starts_ms[1:], conditions.end_ms):
        if twin.time_ms >= end_ms:  # it lies in a gap of the log
            continue
        spell, before = np.zeros(len(tanks), SPELL), totals()
        spell["start_ms"] = twin.time_ms
        lowest_m, highest_m = tanks["min_level_m"].copy(), tanks["max_level_m"].copy()
        spell["first_m"] = tanks["min_level_m"] = tanks["max_level_m"] = tanks["level_m"]
        twin.run(until_ms=end_ms)
        spell["lowest_m"], spell["highest_m"] = tanks["min_level_m"], tanks["max_level_m"]
        spell["overflow_m3"], spell["shortfall_m3"], spell["flow_m3"] = totals() - before
        tanks["min_level_m"] = np.minimum(lowest_m, spell["lowest_m"])
        tanks["max_level_m"] = np.maximum(highest_m, spell["highest_m"])
        yield spell


def run_case(plant: Plant, case: Case, make: Maker, trace: bool | float) -> Run:
    if make is PresentControls and any(fault.tank for fault in case.conditions.scenario.faults):
        make = LevelSwitches  # a model's own controls read the true levels, so the fault would pass them by
    with _setting_up:
        twin = Twin(plant, case.conditions, make(), trace=trace)
    with twin:
        spells = np.array(list(_spells(twin, case)), SPELL).reshape(-1, len(plant.tanks))
        return Run(twin.result(), spells)
