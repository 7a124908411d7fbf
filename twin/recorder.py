"""The one recorder: any Process's steps in, a Result and a trace out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from twin.conditions import Conditions
from twin.kernel.compiled import address, invoke
from twin.kernel.records import OUTSIDE, STEP
from twin.kernel.step import record_step
from twin.model.plant import Plant
from twin.network import Network
from twin.observation import Observation
from twin.rates import LinkRates
from twin.results import Result, tally
from twin.series import Floats
from twin.trace import Trace


class Step:
    """What one step of a Process other than the twin's own hydraulics did. Write into its arrays, in place.

    They follow the plant's `actuators`, `tanks`, `links` and `flows`, and all lie in `values`, which can cross a
    pipe whole. NaN in an amount makes its total unknown.
    """

    def __init__(self, plant: Plant) -> None:
        self.time_ms = self.duration_ms = 0
        self.same_until_ms = 0  # each step that starts before then is sure to come, and to ask the same
        drives, tanks, links, flows = (
            len(plant.actuators),
            len(plant.tanks),
            len(plant.links),
            len(plant.flows),
        )
        sizes = [drives] * 3 + [tanks] * 3 + [links] * 2 + [flows] * 2
        self.values = np.zeros(sum(sizes))
        parts = np.split(self.values, np.cumsum(sizes)[:-1])
        # Settings are those applied. A capacity is the share of its flow that a fault leaves.
        self.requested, self.settings, self.capacities = parts[:3]
        # At the step's end. Overflow leaves out that of the plant's own links: see `Plant.overflows`.
        self.levels_m, self.volumes_m3, self.overflow_m3 = parts[3:6]
        self.moved_m3, self.energy_kwh = parts[6:8]
        # Offered by each inflow or asked by each demand, and the part that a demand did not get.
        self.flows_m3, self.shortfall_m3 = parts[8:]
        self._record = np.zeros(1, STEP)
        self.at, self.state = address(self._record), self._record[0]
        self.times = self._record.view(np.uint8)[:16].data.cast("q")  # the record's time_ms and duration_ms
        for name in STEP.names or ():
            if name.endswith("_at"):
                self.state[name] = address(getattr(self, name.removesuffix("_at")))


class Recorder:
    """The totals are kept in a network's tables. The twin's kernel counts its own steps there, by the same code."""

    def __init__(self, network: Network, amend: Callable[[Result], Result] | None = None) -> None:
        self.network, self._amend = network, amend
        self._trace: Trace | None = None  # The kernel writes to it for as long as it is held here.

    @property
    def trace(self) -> Trace | None:
        return self._trace

    @property
    def cost(self) -> float:
        return float(self.network.state["cost"])

    @property
    def duration_s(self) -> float:
        """Of the steps so far, with gaps left out."""
        return int(self.network.state["recorded_ms"]) / 1000

    @property
    def stored_m3(self) -> Floats:
        """The water that each tank has gained."""
        return self.network.tanks["volume_m3"] - self.network.tanks["initial_m3"]

    def start_trace(self, conditions: Conditions | None, row_s: float | None = None) -> Trace:
        """In place of any earlier trace."""
        self._trace = Trace(self.network, conditions, row_s)
        return self._trace

    def end_trace(self) -> None:
        self._trace, self.network.state["trace_stride"] = None, 0

    def set_levels(self, levels_m: Floats, volumes_m3: Floats) -> None:
        """Carry on from there. The jump is no flow, and before the first step it is no level either."""
        tanks = self.network.tanks
        tanks["initial_m3"] += volumes_m3 - tanks["volume_m3"]
        tanks["volume_m3"], tanks["level_m"] = volumes_m3, levels_m
        if not self.duration_s:
            tanks["initial_level_m"] = tanks["min_level_m"] = tanks["max_level_m"] = levels_m

    def add(self, step: Step, price_per_kwh: float = np.nan) -> None:
        """Count a step. Under a twin, the price is its timeline's."""
        state = step.state
        state["time_ms"], state["duration_ms"] = step.time_ms, step.duration_ms
        state["price_per_kwh"] = price_per_kwh
        if self.trace and self.trace.open_ended:
            self.trace.make_room()
        invoke(record_step.at, self.network.at, step.at)

    def result(self, controller: str, notes: dict[str, Any]) -> Result:
        result = tally(self.network, controller, notes, self.trace)
        return self._amend(result) if self._amend else result


class ReadingsRecorder(Recorder):
    """For a Process that shows only its readings. Flows and power follow from the plant file.

    It counts the time between two observations that both gave every level, and the rest is a gap. What levels
    and settings cannot show, such as the volume of a spill, is NaN.
    """

    def __init__(self, plant: Plant) -> None:
        super().__init__(Network(plant))
        self.start_trace(None)
        self.start_ms, self.gap_s = 0, 0.0
        self._step, self._rates = Step(plant), LinkRates(plant)
        self._price_per_kwh: float | None = None  # at the last observation, if that gave every level
        links = self.network.links
        self._leaving = (links["target"] == OUTSIDE) * 1.0 - (links["source"] == OUTSIDE)
        self._spill_m = np.minimum(
            self.network.tanks["height_m"], np.nextafter(list(plant.spill_levels_m.values()), np.inf)
        )
        self._spill_m[np.isin(list(plant.tanks), list(plant.closed_tanks))] = np.inf

    def note(self, observation: Observation, requested: list[float]) -> None:
        """Take each observation, with the controller's answer to it."""
        step, seeing, panel = self._step, all(observation.good), self.network.panel
        self.start_ms = self.start_ms or observation.time_ms
        step.levels_m[:], step.volumes_m3[:] = observation.levels_m, observation.gauges["volume_m3"]
        step.settings[:], step.duration_ms = observation.applied, round(observation.elapsed_s * 1000)
        if not seeing or self._price_per_kwh is None:
            self.gap_s += observation.elapsed_s
        elif step.duration_ms:
            self._estimate(step)
            self.add(step, self._price_per_kwh)
        if seeing:
            self.set_levels(step.levels_m, step.volumes_m3)
        panel.drives["applied"], panel.gauges["level_m"] = step.settings, step.levels_m
        step.time_ms, step.requested[:] = observation.time_ms, requested
        self._price_per_kwh = observation.price_per_kwh if seeing else None

    def _estimate(self, step: Step) -> None:
        plant, tanks, step_s = self.network.plant, self.network.tanks, step.duration_ms / 1000
        rates = self._rates(
            dict(zip(plant.tanks, tanks["level_m"], strict=True)),
            dict(zip(plant.actuators, step.settings, strict=True)),
        )
        step.moved_m3[:] = [rates.flows_m3s[name] * step_s for name in plant.links]
        step.energy_kwh[:] = [rates.powers_kw[name] * step_s / 3600 for name in plant.links]
        spilling = np.maximum(tanks["level_m"], step.levels_m) >= self._spill_m
        step.overflow_m3[:] = np.where(spilling, np.nan, 0)
        # Only the sum of all inflows less all demands shows in the levels.
        net_m3 = (step.volumes_m3 - tanks["volume_m3"]).sum() + self._leaving @ step.moved_m3
        step.flows_m3[:] = np.nan if plant.inflows and plant.demands else 0
        step.flows_m3[:1] += net_m3 if plant.inflows else -net_m3
        step.shortfall_m3[len(plant.inflows) :] = np.nan if (tanks["level_m"] <= 0).any() else 0
