"""A controller that makes a twin do exactly what the real pumps did."""

from collections.abc import Iterable

import numpy as np

from twin.kernel.compiled import Entry, pointer, record
from twin.kernel.geometry import set_level
from twin.kernel.hydraulics import tank_of
from twin.kernel.panel import gauge_of, settings_of, thousandths
from twin.kernel.records import NETWORK, PANEL, TANK
from twin.kernel.water import count_spill
from twin.model.plant import Plant
from twin.routine import Routine, routine_layout
from twin.series import Floats, Rows
from twin.simulation import Twin

FOLLOWER = routine_layout(
    network_at=int, start_ms=int, recorded_at=int, anchors_m_at=int, spilling_at=int, levels_m_at=int
)


def unprotected(plant: Plant) -> Plant:
    """Recorded settings have already passed the real station's protection, so none may act on them again."""
    pump = {"min_run_s": 0, "min_rest_s": 0, "dry_run_m": None, "min_speed": 0}
    changes: dict[str, dict[str, object]] = {
        "tanks": {"high_float_m": None, "low_float_m": None},
        "pumps": pump | {"max_starts_per_hour": None, "max_starts_per_day": None, "variable_speed": True},
        "valves": {"positions": "continuous", "stroke_s": 0},
        "duty": {"stagger_s": 0},
    }
    return plant.model_copy(
        update={
            table: {name: part.model_copy(update=keys) for name, part in getattr(plant, table).items()}
            for table, keys in changes.items()
        }
    )


def spills_in(spans_ms: Iterable[tuple[int, int]]) -> int:
    """The spills of one tank by the 12/24 rule, from the start and end of each discharge, in order."""
    tank = np.zeros(1, TANK).view(np.recarray)[0]
    for time_ms, end_ms in spans_ms:
        while (time_ms := max(time_ms, tank.spill_block_end_ms)) < end_ms:
            count_spill.py_func(tank, time_ms)
    return int(tank.spills)


@Entry
def _follow(routine_at: int, panel_at: int) -> int:
    own, panel = record(routine_at, FOLLOWER), record(panel_at, PANEL)
    net, step = record(own.network_at, NETWORK), (panel.time_ms - own.start_ms) // panel.step_ms
    for index in range(net.tank_count):
        tank, place = tank_of(net, index), step * net.tank_count + index
        anchor_m = pointer(own.anchors_m_at, np.float64)[place]
        if not np.isnan(anchor_m):
            tank.initial_m3 -= tank.volume_m3
            set_level(tank, min(anchor_m, tank.height_m))
            tank.initial_m3 += tank.volume_m3
            gauge_of(panel, index).level_m = thousandths(tank.level_m)
            panel.changes += 1  # The last step's plan no longer serves.
        if pointer(own.spilling_at, np.uint8)[place]:
            count_spill(tank, net.time_ms)
        pointer(own.levels_m_at, np.float64)[place] = tank.level_m
    for index in range(panel.drive_count):
        settings_of(routine_at)[index] = pointer(own.recorded_at, np.float64)[
            step * panel.drive_count + index
        ]
    return 0


class Follower(Routine):
    """For the twin of an `unprotected` plant. Each table has a row for each step of the twin's conditions.

    A step starts from its `anchors_m` where those are not NaN. `spilling` marks where a real tank spilled,
    which the inferred inflow alone would not make it do. `levels_m` gets the levels at the start of each step.
    """

    needs_estimate = False

    def __init__(self, twin: Twin, settings: Floats, anchors_m: Floats, spilling: Rows) -> None:
        self.levels_m = np.zeros(anchors_m.shape)
        super().__init__(
            twin.plant,
            _follow,
            FOLLOWER,
            every_step=True,
            network_at=twin.network.at,
            start_ms=twin.conditions.start_ms,
            recorded=np.ascontiguousarray(settings, np.float64),
            anchors_m=np.ascontiguousarray(anchors_m, np.float64),
            spilling=np.ascontiguousarray(spilling, bool),
            levels_m=self.levels_m,
        )
