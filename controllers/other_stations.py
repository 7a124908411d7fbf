"""The rest of a network, beside a controller that works only some of its stations."""

from collections.abc import Collection

import numpy as np

from controllers.switches import LevelSwitches
from twin.kernel.compiled import Entry, pointer, record
from twin.kernel.panel import consult, settings_of
from twin.kernel.records import PANEL
from twin.observation import Observation
from twin.routine import Routine, routine_layout

OTHER_STATIONS = routine_layout(inner_at=int, switches_at=int, switched_at=int)


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own = record(routine_at, OTHER_STATIONS)
    status = consult(own.inner_at, panel_at)
    consult(own.switches_at, panel_at)
    for drive in range(record(panel_at, PANEL).drive_count):
        chosen_at = own.switches_at if pointer(own.switched_at, np.int64)[drive] else own.inner_at
        settings_of(routine_at)[drive] = settings_of(chosen_at)[drive]
    return status


class _OtherStations(Routine):
    needs_estimate = False

    def reason(self, observation: Observation) -> str:
        return self.parts[0].reason(observation)


def with_switches(inner: Routine, names: Collection[str]) -> Routine:
    """`inner`, but with the pumps and valves that are named on their level switches."""
    if not names:
        return inner
    plant = inner.plant
    return _OtherStations(
        plant,
        _decide,
        OTHER_STATIONS,
        every_step=True,
        inner=inner,
        switches=LevelSwitches().routine(plant),
        switched=np.array([name in names for name in plant.actuators], np.int64),
    )
