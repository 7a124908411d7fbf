"""The SimPy timeline: gaps in the logs, blocks of weather and prices, and faults.

It can begin at any time in a run, since what it does by then follows from the Conditions alone.
An event takes effect from the first step that starts at or after its time.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from functools import partial

import numpy as np
import simpy

from twin.clock import HOUR_MS, WEEK_MS, utc_offsets
from twin.conditions import Conditions
from twin.faults import ActiveFaults
from twin.kernel.compiled import Record, address
from twin.kernel.records import AUTO, HAND, NEVER, OFF
from twin.model.scenario import Fault
from twin.network import Network
from twin.series import Series
from twin.weather import flow_blocks, in_blocks, stream

Events = Generator[simpy.Event, None, None]
Show = Callable[[Series], None]

PARTS_BETWEEN_EVENTS = 4_000_000  # steps x parts: the kernel returns often enough for Ctrl-C and progress


class Timeline:
    def __init__(self, network: Network, conditions: Conditions, now_ms: int) -> None:
        self.network, self.conditions = network, conditions
        self.environment = environment = simpy.Environment(now_ms)
        self.state = network.state
        self._blocks: dict[int, Series] = {}  # keeps alive what the feeds point at
        plant = network.plant
        offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms + WEEK_MS)
        self._start_feed(network.offset_feed[0], [offsets])
        prices = [conditions.prices] if conditions.prices else plant.tariff.prices(offsets)
        show = partial(network.panel.show_prices, day_ahead=bool(conditions.prices))
        self._start_feed(network.price_feed[0], prices, WEEK_MS, show)
        for feed, (name, flow) in zip(network.flow_feeds, plant.flows.items(), strict=True):
            self._start_feed(feed, flow_blocks(plant, name, flow, conditions, offsets))
        network.noise_feeds["until_ms"] = NEVER  # an earlier timeline's blocks are gone
        faults = defaultdict(list)
        for fault in conditions.scenario.faults:
            faults[fault.pump, fault.tank].append(fault)
        tanks, drives = (
            {name: row for row, name in enumerate(parts)} for parts in (plant.tanks, plant.actuators)
        )
        for (pump, tank), own in faults.items():
            environment.process(self._faults(own, tanks[tank] if tank else drives[pump or ""]))
            if tank and any(fault.kind == "noise" for fault in own):
                self._start_noise(tank, tanks[tank])
        environment.process(self._heartbeat())
        self._run = environment.process(self._spans())
        self.state["span_end_ms"] = self.state["until_ms"] = -NEVER

    def next_stretch(self) -> bool:
        """Handle every event that is due, and tell the kernel when the next one is. False at the end."""
        while (until_ms := min(self.environment.peek(), self.state["span_end_ms"])) <= self.state["time_ms"]:
            if not self._run.is_alive:
                return False
            self.environment.step()
        self.state["until_ms"] = until_ms
        return True

    def _wait_until(self, time_ms: float) -> simpy.Event:
        return self.environment.timeout(max(time_ms - self.environment.now, 0))

    def _spans(self) -> Events:
        spans = self.conditions.spans
        for start_ms, end_ms in spans[spans[:, 1] > self.environment.now].tolist():
            yield self._wait_until(start_ms)
            if start_ms > self.state["time_ms"]:
                self.state["time_ms"], self.state["trace_steps_left"] = start_ms, 0
            self.state["span_end_ms"] = end_ms
            yield self._wait_until(end_ms)

    def _heartbeat(self) -> Events:
        parts = len(self.network.tanks) + len(self.network.links)
        while True:
            yield self.environment.timeout(PARTS_BETWEEN_EVENTS // parts * self.network.plant.step_ms)

    def _start_feed(
        self, feed: Record, blocks: Iterable[Series], early_ms: int = 0, show: Show | None = None
    ) -> None:
        """Each block arrives `early_ms` before it is needed, and `show` gets it too."""
        self._blocks[key := len(self._blocks)] = Series(np.zeros(1, np.int64), np.zeros(0))
        self.environment.process(self._feed(feed, key, blocks, early_ms, show))

    def _feed(
        self, feed: Record, key: int, blocks: Iterable[Series], early_ms: int, show: Show | None
    ) -> Events:
        for block in blocks:
            now_ms = int(self.environment.now)
            # A step may straddle two blocks, so each arrives a step early and takes on the rest of the last.
            rest = self._blocks[key].between(now_ms, NEVER)
            if len(rest.values):
                block = Series(
                    np.append(rest.edges_ms[:-1], block.edges_ms), np.append(rest.values, block.values)
                )
            edges, values = (
                np.ascontiguousarray(block.edges_ms, np.int64),
                np.ascontiguousarray(block.values, np.float64),
            )
            self._blocks[key] = Series(edges, values)
            feed["edges_at"], feed["values_at"], feed["count"] = address(edges), address(values), len(values)
            feed["cursor"], feed["until_ms"] = 0, -NEVER
            if show:
                show(self._blocks[key])
            yield self._wait_until(int(edges[-1]) - early_ms - self.network.plant.step_ms)

    def _start_noise(self, tank: str, index: int) -> None:
        plant, draws = self.network.plant, stream(self.conditions.seed, tank, "sensor")
        blocks = in_blocks(plant, self.conditions, plant.step_ms, lambda at: draws.standard_normal(len(at)))
        self._start_feed(self.network.noise_feeds[index], blocks)

    def _faults(self, faults: list[Fault], index: int) -> Events:
        """All the faults of the pump or the sensor in row `index`, which may overlap."""
        periods = [fault.period_ms(self.conditions.start_ms, self.network.plant.timezone) for fault in faults]
        changes = defaultdict(list)
        for number, period in enumerate(periods):
            for time_ms in period:
                changes[max(time_ms, self.environment.now)].append(number)
        active = ActiveFaults(faults)
        for time_ms in sorted(changes.keys() - {float("inf")}):
            yield self._wait_until(time_ms)
            for number in changes[time_ms]:
                active.toggle(number)
            if faults[0].tank:
                self._set_sensor(index, active, periods)
            else:
                self._set_pump(index, active)

    def _set_pump(self, index: int, active: ActiveFaults) -> None:
        drive, kinds = self.network.panel.drives[index], active.kinds
        drive["tripped"] = "trip" in kinds
        drive["mode"] = OFF if "off" in kinds else HAND if "hand" in kinds else AUTO
        drive["available"] = not (kinds - {"capacity"} or drive["dry"])
        self.network.links[index]["capacity"] = active.capacity

    def _set_sensor(self, index: int, active: ActiveFaults, periods: list[tuple[int, float]]) -> None:
        tank, gauge, kinds = self.network.tanks[index], self.network.panel.gauges[index], active.kinds
        tank["faulty"], tank["dead"], tank["stuck"] = bool(kinds), "dead" in kinds, "stuck" in kinds
        tank["sigma_m"], tank["drift_m_per_ms"], tank["drift_since_ms"] = active.sigma_m, 0, 0
        if (number := active.last_drift) is not None:
            tank["drift_m_per_ms"] = (active.faults[number].drift_m_per_h or 0) / HOUR_MS
            tank["drift_since_ms"] = periods[number][0]
        if not kinds:
            gauge["good"], gauge["age_s"] = True, 0
