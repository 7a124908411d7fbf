"""A plant's zones, limits, demands and prices, as the arrays that the simulation takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from controllers.guard.rule_limits import allowed
from controllers.guard.starts import allowances
from controllers.planner.stages import interchangeable
from controllers.retuned import present_levels
from controllers.stations import Station, stations
from controllers.supply.simulation import DRIVE, PERIOD, STATION, TANK, ZONE, Horizon, Network
from twin.clock import DAY_MS, to_local_ms, utc_offsets
from twin.conditions import Conditions
from twin.model.limits import hard_limits_m, operating_ranges_m
from twin.model.plant import Plant
from twin.model.zones import PressureZone, quadratic_terms
from twin.observation import Observation
from twin.series import Floats, Rows, Series, Times, integrals
from twin.units import DAY_S
from twin.weather import flow_blocks

HEIGHT_STEPS = 64
MOST_RULED_PUMPS = 12  # beyond that, only the guard holds a station's rules
TURNOVER_LEAD = 0.06  # of its time, so that the guard need not take over


@dataclass(frozen=True, eq=False)
class Zone:
    """`terms` is as a PressureZone's `states`, but its rows are each tank's inflow, the kW and the pressure.

    It may leave out the states with full tanks, and the terms that are not linear.
    """

    tanks: list[str]
    links: list[str]
    demands: list[str]
    demand_m3s: float
    terms: Floats


def stalled_kw(on: Rows, powers_kw: Floats) -> Floats:
    """A charge for each case (row) in which pumps are on and cannot deliver.

    EPANET makes none, so a search would leave them on to save a start.
    """
    most_kw = powers_kw.max(axis=0)
    return np.asarray((on * (powers_kw <= 1e-3 * most_kw)) @ most_kw)


def tabulated(zone: PressureZone) -> Zone:
    states, tanks, links = np.array(zone.states), len(zone.tanks), len(zone.links)
    powers = states[:, tanks + links : -1].sum(axis=1, keepdims=True)
    usual_kw = states[:, tanks + links : -1] @ quadratic_terms(np.append(np.full(tanks, 0.5), 1))
    powers[:, 0, 0] += stalled_kw(np.arange(len(states))[:, None] >> np.arange(links) & 1, usual_kw)
    terms = np.concatenate((states[:, :tanks], powers, states[:, -1:]), axis=1)
    return Zone(zone.tanks, zone.links, zone.demands, zone.demand_m3s, terms)


def _means(blocks: list[Series], starts_ms: Times, ends_ms: Times) -> Floats:
    return integrals(blocks, starts_ms, ends_ms) / (ends_ms - starts_ms)


@dataclass(frozen=True, eq=False)
class Problem:
    plant: Plant
    zones: list[Zone]
    demands_m3s: dict[str, list[Series]]  # by the names that the zones give them
    conditions: Conditions

    @classmethod
    def on_twin(cls, plant: Plant, conditions: Conditions) -> "Problem":
        offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms)
        demands = {
            name: list(flow_blocks(plant, name, flow, conditions, offsets))
            for name, flow in plant.flows.items()
        }
        return cls(plant, [tabulated(zone) for zone in plant.zones.values()], demands, conditions)

    @cached_property
    def stations(self) -> list[Station]:
        return stations(self.plant)

    @cached_property
    def _levels_m(self) -> Floats:
        """By tank, at even steps of its fill."""
        rows = []
        for name, (low_m, _) in hard_limits_m(self.plant).items():
            tank = self.plant.tanks[name]
            levels_m = np.linspace(min(low_m, 0.99 * tank.height_m), tank.height_m, 4 * HEIGHT_STEPS)
            volumes_m3 = [tank.volume_m3(level_m) for level_m in levels_m.tolist()]
            rows.append(
                np.interp(np.linspace(volumes_m3[0], volumes_m3[-1], HEIGHT_STEPS + 1), volumes_m3, levels_m)
            )
        return np.array(rows)

    def fill(self, tank: int, level_m: float | Floats) -> Floats:
        return np.asarray(np.interp(level_m, self._levels_m[tank], np.linspace(0, 1, HEIGHT_STEPS + 1)))

    def level_m(self, tank: int, fill: Floats) -> Floats:
        return np.interp(fill, np.linspace(0, 1, HEIGHT_STEPS + 1), self._levels_m[tank])

    @cached_property
    def usual_kw(self) -> float:
        """Half of the most that the pumps draw: a scale for costs, and no more."""
        powers_kw = [
            zone.terms[: 2 ** len(zone.links), -2]
            @ quadratic_terms(np.append(np.full(len(zone.tanks), 0.6), 1))[: zone.terms.shape[2]]
            for zone in self.zones
        ]
        return max(sum(float(own.max()) for own in powers_kw) / 2, 1e-6)

    def _tanks(self) -> Rows:
        plant, rows = self.plant, np.zeros(len(self.plant.tanks), TANK)
        daily_m3 = DAY_S * sum(zone.demand_m3s for zone in self.zones if zone.demands) or 1.0
        for number, (name, range_m) in enumerate(operating_ranges_m(plant).items()):
            tank, row, rules = plant.tanks[name], rows[number], plant.rules.get(name)
            row["capacity_m3"] = tank.volume_m3(tank.height_m) - tank.volume_m3(self._levels_m[number, 0])
            row["low"], row["high"] = self.fill(number, np.array(range_m))
            row["fill"] = row["target"] = self.fill(number, tank.initial_level_m)
            row["worth"], row["straying"], row["turnover"] = 0.5 * row["capacity_m3"] / daily_m3, 1.0, 2.0
            if rules and rules.turnover:
                row["turnover"] = self.fill(number, rules.turnover.level_m - 2 * plant.guard.margin_m)
                row["every_s"] = rules.turnover.every_s * (1 - TURNOVER_LEAD)
        return rows

    def _drives(self) -> Rows:
        nameplates = Observation(self.plant).drives
        rows = np.zeros(len(nameplates), DRIVE)
        for ours, theirs in (("min_run", "min_run"), ("min_rest", "min_rest"), ("spacing", "start_spacing")):
            rows[f"{ours}_s"] = nameplates[f"{theirs}_ms"] / 1000
        rows["daily_starts"] = allowances(self.plant)["daily"]
        rows["switched_s"] = rows["started_s"] = -np.inf
        return rows

    def _order(self, station: Station) -> list[int]:
        """The places of its pumps, as they start now."""
        if interchangeable(self.plant, station):
            return list(range(len(station.pumps)))
        names = dict.fromkeys([*present_levels(self.plant, station), *station.pumps])
        return [station.pumps.index(name) for name in names]

    def _stations(self) -> tuple[Rows, Times, Rows]:
        rows, order, barred = np.zeros(len(self.stations), STATION), list[int](), list[bool]()
        for row, station in zip(rows, self.stations, strict=True):
            places, count = self._order(station), len(station.pumps)
            row["tank"], row["sign"] = station.tank_index, -1 if station.fills else 1
            row["first"], row["count"], row["stage_count"], row["first_barred"] = len(order), count, count, -1
            row["rotate"] = interchangeable(self.plant, station)
            order += [station.drives[place] for place in places]
            if station.tank in self.plant.rules and count <= MOST_RULED_PUMPS:
                settings = np.zeros((2**count, count))
                settings[:, places] = np.arange(2**count)[:, None] >> np.arange(count) & 1
                fine = np.logical_and(
                    *allowed(self.plant, station, np.array(station.range_m)[:, None], settings)
                )
                row["first_barred"] = len(barred)
                row["stage_count"] = max((n for n in range(1, count + 1) if fine[2**n - 1]), default=1)
                barred += (~fine).tolist()
        return rows, np.array(order, np.int64), np.array(barred, bool)

    def network(self, pressure_margin_m: float = 0.0) -> Network:
        """In the state in which a run begins."""
        plant, rows = self.plant, np.zeros(len(self.zones), ZONE)
        for first, count, sizes in (
            ("first_tank", "tank_count", [len(zone.tanks) for zone in self.zones]),
            ("first_drive", "drive_count", [len(zone.links) for zone in self.zones]),
            ("first_term", "term_count", [zone.terms.size for zone in self.zones]),
        ):
            rows[first], rows[count] = np.cumsum(sizes) - sizes, sizes
        rows["term_count"] = [zone.terms.shape[2] for zone in self.zones]
        rows["full_states"] = [len(zone.terms) > 2 ** len(zone.links) for zone in self.zones]
        rows["min_pressure_m"] = (plant.model.min_pressure_m if plant.model else 0.0) + pressure_margin_m
        tanks, drives = list(plant.tanks), list(plant.actuators)
        return Network(
            self._tanks(),
            self._drives(),
            *self._stations(),
            self._levels_m / self._levels_m[:, -1:],
            rows,
            np.array([tanks.index(name) for zone in self.zones for name in zone.tanks], np.int64),
            np.array([drives.index(name) for zone in self.zones for name in zone.links], np.int64),
            np.concatenate([zone.terms.ravel() for zone in self.zones]),
        )

    def horizon(self, period_ms: int) -> Horizon:
        """The whole run on its running clock, which skips gaps. Its price of a kW is a day's."""
        plant, conditions, prices = self.plant, self.conditions, self.conditions.prices
        edges = [np.append(np.arange(start, end, period_ms), end) for start, end in conditions.spans.tolist()]
        times_ms = np.concatenate([own[:-1] for own in edges]), np.concatenate([own[1:] for own in edges])
        offsets = utc_offsets(plant.timezone, conditions.start_ms, conditions.end_ms)
        local_ms, lengths_ms = to_local_ms(times_ms[0], offsets), times_ms[1] - times_ms[0]
        periods = np.zeros(len(local_ms), PERIOD)
        periods["local_ms"], periods["end_s"] = local_ms, np.cumsum(lengths_ms) / 1000
        periods["start_s"][1:], periods["end_ms"] = periods["end_s"][:-1], times_ms[1]
        periods["midnight"] = np.diff(local_ms // DAY_MS, prepend=-1) != 0
        periods["new_day"] = np.diff(periods["start_s"] // DAY_S, prepend=-1) != 0
        within_ms = ((np.arange(15) + 0.5) / 15 * lengths_ms[:, None]).astype(np.int64)
        if prices:
            paid = _means([prices], *times_ms)
        else:
            paid = plant.tariff.price_at(local_ms[:, None] + within_ms).mean(axis=1)
        charge = plant.tariff.demand_charge
        daily_per_kw = charge.price_per_kw * 12 / 365 if charge else 0.0
        # Penalties are shares of this, so a high demand charge must not outweigh them.
        daily_cost = self.usual_kw * (24 * (np.abs(paid).mean() or 1.0) + 2 * daily_per_kw)
        periods["price"] = paid / daily_cost
        demands = np.zeros((len(periods), len(self.zones)))
        for own, zone in zip(demands.T, self.zones, strict=True):
            own += sum(_means(self.demands_m3s[name], *times_ms) for name in zone.demands) / zone.demand_m3s
        return Horizon(
            periods, demands, np.zeros((len(periods), len(plant.tanks))), daily_per_kw / daily_cost
        )


def part(horizon: Horizon, first: int, last: int) -> Horizon:
    """These periods alone. They pay the demand charge for their own length, where `horizon` has a day's."""
    periods = horizon.periods[first:last]
    days = float(periods["end_s"][-1] - periods["start_s"][0]) / DAY_S
    return Horizon(
        periods, horizon.demands[first:last], horizon.corrections[first:last], horizon.peak_price * days
    )
