"""A twin that does exactly what the real pumps did."""

from dataclasses import dataclass

import numpy as np

from twin.conditions import Conditions
from twin.estimation.sensors import Flags
from twin.kernel.compiled import call, compiled, record
from twin.kernel.geometry import set_level
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import settings_of
from twin.kernel.records import NETWORK, ROUTINE
from twin.kernel.step import advance
from twin.kernel.water import count_spill
from twin.model.plant import Plant
from twin.routine import Routine
from twin.series import Floats, Series, Times
from twin.simulation import Twin


@dataclass(frozen=True, eq=False)
class Steps:
    """The readings of one day on the twin's own steps."""

    edges_ms: Times
    usable: Flags
    levels_m: Floats  # at each edge
    settings: Floats  # in each step
    spacing_ms: float  # of the readings that they came from

    def conditions(self, flows_m3s: dict[str, Floats], seed: int, prices: Series | None) -> Conditions:
        flows = {
            name: Series(self.edges_ms, np.where(self.usable, values, np.nan))
            for name, values in flows_m3s.items()
        }
        return Conditions(int(self.edges_ms[0]), int(self.edges_ms[-1]), seed, logged=flows, prices=prices)


@dataclass(frozen=True, eq=False)
class Followed:
    levels_m: Floats  # at the start of each step
    gained_m3: Floats  # by each tank in each step
    moved_m3: Floats  # by each pump and valve
    shifted_m3: Floats  # for each tank, the water that setting its level made or removed


def unprotected(plant: Plant) -> Plant:
    """Recorded settings have already passed the real station's protection, so none may act on them again."""
    pump = {"min_run_s": 0, "min_rest_s": 0, "max_starts_per_hour": None, "dry_run_m": None, "min_speed": 0}
    changes: dict[str, dict[str, object]] = {
        "tanks": {"high_float_m": None, "low_float_m": None},
        "pumps": pump | {"variable_speed": True},
        "valves": {"positions": "continuous", "stroke_s": 0},
        "duty": {"stagger_s": 0},
    }
    return plant.model_copy(
        update={
            table: {name: part.model_copy(update=keys) for name, part in getattr(plant, table).items()}
            for table, keys in changes.items()
        }
    )


def idle_conditions(plant: Plant, seed: int = 0) -> Conditions:
    """For a twin that waits to be extended."""
    return Conditions(0, plant.step_ms, seed)


def follower(plant: Plant) -> Twin:
    bare = unprotected(plant)
    return Twin(bare, idle_conditions(bare), Routine(bare, None, ROUTINE))


@compiled
def _follow(
    advance_at: int,
    net_at: int,
    edges_ms: Times,
    settings: Floats,
    anchors_m: Floats,
    spilling: Flags,
    levels_m: Floats,
    gained_m3: Floats,
    moved_m3: Floats,
    shifted_m3: Floats,
) -> None:
    net = record(net_at, NETWORK)
    while net.time_ms < net.until_ms:
        step = (net.time_ms - edges_ms[0]) // (edges_ms[1] - edges_ms[0])
        for index in range(net.tank_count):
            tank = tank_of(net, index)
            if not np.isnan(anchors_m[step, index]):
                shifted_m3[index] -= tank.volume_m3
                set_level(tank, min(anchors_m[step, index], tank.height_m))
                shifted_m3[index] += tank.volume_m3
            if spilling[step, index]:
                count_spill(tank, net.time_ms)
            levels_m[step, index], gained_m3[step, index] = tank.level_m, -tank.volume_m3
        for index in range(settings.shape[1]):
            settings_of(net.routine_at)[index] = settings[step, index]
        call(advance_at, net_at, 1)
        for index in range(net.tank_count):
            gained_m3[step, index] += tank_of(net, index).volume_m3
        for index in range(settings.shape[1]):
            moved_m3[step, index] = link_of(net, index).moved_m3


def follow(twin: Twin, steps: Steps, anchored: Flags, spilling: Flags) -> Followed:
    """Run to the end of its conditions. In `anchored` steps it starts from the levels that were read.

    `spilling` marks where a real tank spilled, which the inferred inflow alone would not make it do.
    """
    anchors_m = np.where(anchored[:, None], steps.levels_m[:-1], np.nan)
    levels_m, gained_m3 = np.zeros((2, *anchors_m.shape))
    outputs = levels_m, gained_m3, np.zeros(steps.settings.shape), np.zeros(anchors_m.shape[1])
    inputs = [np.ascontiguousarray(each) for each in (steps.edges_ms, steps.settings, anchors_m, spilling)]
    while twin.timeline.next_stretch():
        _follow(advance.at, twin.network.at, *inputs, *outputs)
    return Followed(*outputs)
