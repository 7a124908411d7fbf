"""A PLC program inside the twin, with the stations that its map leaves out on their level switches."""

from controllers.other_stations import with_switches
from gateway.in_process import ProgramController
from gateway.signals import Signals
from twin.model.plant import Plant
from twin.routine import Routine


class StationProgram(ProgramController):
    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        return with_switches(super().routine(plant, seed), Signals(plant, self.tags).elsewhere())
