"""A plant as the kernel's tables."""

import math
from typing import NoReturn

import numpy as np

from twin.breaches import Breaches
from twin.kernel import records
from twin.kernel.breaches import count_breaches
from twin.kernel.compiled import Record, Rows, address
from twin.kernel.records import NEVER, OUTSIDE
from twin.model.curves import Points
from twin.model.limits import operating_ranges_m
from twin.model.nameplates import describe_shape, least_power_kw, pipe_resistance
from twin.model.parts import Actuator, Opening, Orifice, Pump, Valve, Weir
from twin.model.plant import Plant
from twin.model.storage import storages
from twin.model.topology import downstream_order
from twin.observation import Observation
from twin.panel import Panel
from twin.units import GRAVITY, KWH_PER_M3_M


def _or(value: float | None, default: float) -> float:
    return default if value is None else value


class Network:
    """The true state of the water. `at` is what the kernel takes."""

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.panel = Panel(plant, simulated=True)
        self.observation = Observation(plant, self.panel)
        self.tanks = np.zeros(len(plant.tanks), records.TANK)
        self.flows = np.zeros(len(plant.flows), records.FLOW)
        self.links = np.zeros(len(plant.links), records.LINK)
        self.mains = np.zeros(len(plant.mains), records.MAIN)
        self.zones = np.zeros(len(plant.zones), records.ZONE)
        self._zone_tanks: list[Rows] = []
        self.flow_feeds = np.zeros(len(self.flows), records.FEED)
        self.noise_feeds = np.zeros(len(self.tanks), records.FEED)
        self.price_feed, self.offset_feed = np.zeros(1, records.FEED), np.zeros(1, records.FEED)
        self.noise_feeds["until_ms"] = NEVER
        self.in_transit: list[Rows] = []
        self._constants: list[Rows] = []
        self._tank_rows = {None: OUTSIDE} | {name: index for index, name in enumerate(plant.tanks)}
        self._describe_tanks()
        self._describe_flows()
        self._describe_links()
        self._describe_zones()
        self.probes = self._describe_probes()
        self.busy = np.zeros(len(self.links), np.int64)
        self.downstream = np.array(
            [self.panel.tank_places[name] for name in downstream_order(plant)], np.int64
        )
        places, sources, targets = np.argsort(self.downstream), self.links["source"], self.links["target"]
        inside = (sources != OUTSIDE) & (targets != OUTSIDE)
        self.links["returns"] = inside & (places[targets] < places[sources])

        self.header = np.zeros(1, records.NETWORK)
        self.at = address(self.header)
        self.state = self.header[0]
        self.state["panel_at"] = self.panel.at
        for name in ("tanks", "flows", "links", "mains", "zones"):
            self.state[f"{name[:-1]}_count"] = len(getattr(self, name))
        for name in (
            "tanks",
            "flows",
            "links",
            "mains",
            "zones",
            "probes",
            "busy",
            "downstream",
            "flow_feeds",
            "noise_feeds",
            "price_feed",
            "offset_feed",
        ):
            self.state[f"{name}_at"] = address(getattr(self, name))
        self.breaches = Breaches(plant)
        if plant.rules:
            self.state["ruled_at"], self.state["ruled_count"] = (
                address(self.breaches.stations),
                len(plant.rules),
            )
            self.state["count_breaches_at"] = count_breaches.at
        has_float = np.isfinite(self.tanks["high_float_m"]) | (self.tanks["low_float_m"] >= 0)
        for name, fitted in (("dry_run", self.links["dry_run_m"] >= 0), ("float", has_float)):
            self.state[f"{name}_count"] = max(np.flatnonzero(fitted) + 1, default=0)
        kinds = self.links["kind"]
        fixed = (kinds == records.FIXED_PUMP) | ((kinds == records.VALVE) & (self.links["coefficient"] == 0))
        unsteady = self.in_transit or self.flows["gravity_coefficient"].any() or self.links["returns"].any()
        self.state["steady"] = fixed.all() and not (
            unsteady or plant.zones or self.links["curve_count"].any()
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a run's tables hold addresses, so copy its twin or its result instead")

    def changing(self) -> list[Rows]:
        """Every table that a step changes, but for the feeds."""
        own = [self.header, self.tanks, self.flows, self.links, self.mains, *self.in_transit]
        own += [self.zones, *self._zone_tanks, *self.breaches.changing()]
        return own + self.panel.changing()

    def _describe_tanks(self) -> None:
        for entry, tank in zip(self.tanks, self.plant.tanks.values(), strict=True):
            self._constants.append(describe_shape(entry, tank))
            entry["per_area"] = 1 / (entry["a"] or math.inf)
            for field in ("level_m", "initial_level_m", "min_level_m", "max_level_m"):
                entry[field] = tank.initial_level_m
            entry["volume_m3"], entry["capacity_m3"] = map(
                tank.volume_m3, (tank.initial_level_m, tank.height_m)
            )
            entry["floor_m"], entry["reserve_m"] = tank.floor_m, tank.reserve_m
            entry["high_float_m"], entry["low_float_m"] = (
                _or(tank.high_float_m, math.inf),
                _or(tank.low_float_m, -1),
            )
        ranges_m = operating_ranges_m(self.plant)
        for entry, (name, storage) in zip(self.tanks, storages(self.plant).items(), strict=True):
            entry["filled"] = storage.filled
            entry["limit_m3"] = self.plant.tanks[name].volume_m3(storage.limit_m)
            entry["range_low_m"], entry["range_high_m"] = ranges_m[name]
        self.tanks["initial_m3"] = self.tanks["volume_m3"]
        self.tanks["spill_block_end_ms"], self.tanks["time_to_spill_s"] = -NEVER, math.inf

    def _describe_flows(self) -> None:
        self.flows["tank"] = [self._tank_rows[flow.tank] for flow in self.plant.flows.values()]
        for entry, demand in zip(
            self.flows[len(self.plant.inflows) :], self.plant.demands.values(), strict=False
        ):
            entry["kind"] = records.FREE_DRAIN if demand.drains_freely else records.DEMAND
            entry["gravity_coefficient"] = demand.gravity_coefficient or 0
            entry["max_flow_m3s"] = demand.max_flow_m3s or math.inf
        self.flows["kind"][len(self.flows) - len(self.plant.spills) :] = [
            records.SPILL if self.plant.overflows(spill) else records.BYPASS
            for spill in self.plant.spills.values()
        ]

    def _describe_zones(self) -> None:
        links, flows = (
            {name: index for index, name in enumerate(parts)}
            for parts in (self.plant.links, self.plant.flows)
        )
        for entry, zone in zip(self.zones, self.plant.zones.values(), strict=True):
            self._zone_tanks.append(members := np.zeros(len(zone.tanks), records.ZONE_TANK))
            members["tank"] = [self._tank_rows[name] for name in zone.tanks]
            own = np.array([links[name] for name in zone.links], np.int64)
            demands, states = (
                np.array([flows[name] for name in zone.demands], np.int64),
                np.array(zone.states),
            )
            self._constants += [own, demands, states]
            for name, rows in (
                ("members", members),
                ("links", own),
                ("demands", demands),
                ("states", states),
            ):
                entry[f"{name}_at"] = address(rows)
            entry["tank_count"], entry["link_count"], entry["demand_count"] = map(
                len, (members, own, demands)
            )
            entry["usual_m3s"] = entry["demand_m3s"] = zone.demand_m3s
            entry["hold_ms"], entry["until_ms"] = max(round(zone.hydraulic_step_s * 1000), 1), -NEVER
            self.links["zoned"][own] = True

    def _keep_curve(self, entry: Record, name: str, curve: Points | None) -> None:
        if curve:
            self._constants.append(np.array(curve, dtype=np.float64))
            entry[f"{name}_at"], entry[f"{name}_count"] = address(self._constants[-1]), len(curve)

    def _describe_links(self) -> None:
        self.links["capacity"], self.links["main"], self.links["dry_run_m"] = 1, OUTSIDE, -1
        self.mains["first"] = OUTSIDE
        self.mains["resistance"] = [pipe_resistance(main) for main in self.plant.mains.values()]
        mains = {name: index for index, name in enumerate(self.plant.mains)}
        for index, (entry, link) in enumerate(zip(self.links, self.plant.links.values(), strict=True)):
            entry["source"], entry["target"] = self._tank_rows[link.source], self._tank_rows[link.to]
            entry["outlet_m"] = _or(getattr(link, "outlet_m", None), -math.inf)
            entry["spills"] = self.plant.overflows(link)
            self._keep_curve(entry, "curve", link.level_flow_curve)
            if count := round(link.travel_time_s / self.plant.step_s):
                self.in_transit.append(np.zeros(count))
                entry["transit_at"], entry["transit_count"] = address(self.in_transit[-1]), count
            if isinstance(link, Actuator):
                entry["source_m"] = link.source_m or 0
            if isinstance(link, Pump):
                self._describe_pump(entry, link)
                if link.main:
                    main = self.mains[mains[link.main]]
                    entry["main"], entry["next_on_main"], main["first"] = (
                        mains[link.main],
                        main["first"],
                        index,
                    )
            elif isinstance(link, Valve):
                entry["kind"], entry["flow_m3s"] = records.VALVE, link.flow_m3s or 0
                entry["coefficient"] = 1 / (link.head_m or math.inf)
                if link.source and link.outlet_m is None:
                    entry["outlet_m"] = self.plant.tanks[link.source].floor_m
            elif isinstance(link, Opening):
                self._describe_opening(entry, link)

    def _describe_pump(self, entry: Record, pump: Pump) -> None:
        entry["kind"] = (
            records.CURVE_PUMP
            if pump.head_curve
            else records.LEVEL_PUMP
            if pump.level_flow_curve
            else records.FIXED_PUMP
        )
        entry["flow_m3s"], entry["friction_m"] = pump.flow_m3s or 0, pump.friction_m
        entry["resistance"], entry["shutoff_kw"] = pipe_resistance(pump), least_power_kw(pump)
        entry["kwh_per_m3_m"], entry["dry_run_m"] = KWH_PER_M3_M / pump.efficiency, _or(pump.dry_run_m, -1)
        self._keep_curve(entry, "curve", pump.head_points)
        self._keep_curve(entry, "efficiency", pump.efficiency_curve)

    def _describe_opening(self, entry: Record, opening: Opening) -> None:
        entry["one_way"] = opening.flap_gate or not opening.to or entry["transit_count"] > 0
        floor_m = self.plant.tanks[opening.source].floor_m
        if isinstance(opening, Weir):
            entry["kind"], entry["sill_m"] = records.WEIR, floor_m + opening.crest_m
            entry["coefficient"] = opening.coefficient * (opening.width_m or 0)
        elif isinstance(opening, Orifice):
            width_m, height_m = opening.sides_m or (opening.diameter_m or 0,) * 2
            area_m2 = width_m * height_m * (1 if opening.sides_m else math.pi / 4)
            entry["kind"], entry["sill_m"] = records.ORIFICE, floor_m + opening.invert_m
            entry["coefficient"] = opening.discharge_coefficient * area_m2 * math.sqrt(2 * GRAVITY)
            entry["opening_m"], entry["centre_m"] = height_m, height_m / 2
            if opening.in_floor and not opening.level_flow_curve:
                # It runs full from the depth at which its rim, as a weir, would pass as much.
                area_per_rim_m = width_m * height_m / (2 * (width_m + height_m))
                entry["opening_m"], entry["centre_m"] = (
                    opening.discharge_coefficient * area_per_rim_m / 0.414,
                    0,
                )
        if (
            opening.to and not opening.level_flow_curve
        ):  # water cannot come back from below the other tank's floor
            entry["sill_m"] = max(entry["sill_m"], self.plant.tanks[opening.to].floor_m)

    def _describe_probes(self) -> Rows:
        links, flows = (
            {name: index for index, name in enumerate(parts)}
            for parts in (self.plant.links, self.plant.flows)
        )
        probes = [
            (links.get(meter.of, OUTSIDE), flows.get(meter.of, OUTSIDE))
            for meter in self.plant.meters.values()
        ]
        return np.array(probes, records.PROBE)
