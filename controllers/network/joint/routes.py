"""A network as the plan sees it: volumes, and routes between them with the flows that the twin measures."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from controllers.planner.stages import stages_of
from controllers.stations import Station, stations
from twin.model.flows import Demand
from twin.model.limits import hard_limits_m, operating_ranges_m
from twin.model.parts import Opening, Orifice, Tank, Weir
from twin.model.plant import Plant
from twin.model.topology import downstream_order
from twin.rates import LinkRates
from twin.series import Floats

BRIM = 0.96  # of the volume at which a tank spills: the rest is kept for what the plan gets wrong
FULL = 0.999  # of its whole volume, since settings are rounded
CURVE_SHARES = np.array([0, 0.02, 0.1, 0.3, 0.6, 1])  # of the volume above a sill: flows bend most low down
SHAPE_LEVELS = 200
WASTE = 0.01  # of the top power: a stage that draws this much more than a mix of others is left out
STEADY = 0.02  # a flow that changes by less over the tank's depth is taken as fixed


@dataclass(frozen=True, eq=False)
class Store:
    """A tank. Between two knots, its costs and the flows out of it are taken as straight lines."""

    tank: Tank
    shape: tuple[Floats, Floats]  # volumes, and their levels
    knots_m3: Floats
    low_m3: float  # the operating range
    high_m3: float
    floor_m3: float  # nothing draws it lower
    brim_m3: float
    spill_m3: float
    filled: bool  # pumps keep it stocked

    def levels_m(self, volumes_m3: Floats) -> Floats:
        return np.interp(volumes_m3, *self.shape)


@dataclass(frozen=True, eq=False)
class Route:
    """Links that carry water from one place to another. Outside the plant is None."""

    names: tuple[str, ...]
    source: str | None
    to: str | None
    delay_s: float
    overflows: bool


@dataclass(frozen=True, eq=False)
class Driven(Route):
    """Pumps or valves. Stages go from the least flow to the most, and are measured at its station's knots."""

    station: Station  # with these drives alone
    gates: bool  # they can stand part open
    settings: Floats  # stage x drive
    flows_m3s: Floats  # stage x knot
    powers_kw: Floats
    varies: bool  # the most that it carries depends on the level
    kwh_per_m3: float  # at its first stage, in the middle of the range
    kwh_per_m6: float  # what each m3 in the tank adds to that


@dataclass(frozen=True, eq=False)
class Passive(Route):
    """An orifice, a weir or a free drain."""

    source: str
    sill_m: float  # as a level of its source
    flows_m3s: Floats  # at its source's knots, with nothing to hold it back
    drowns: LinkRates | None  # if the level below can hold it back
    reverses: bool

    @property
    def needs_guess(self) -> bool:
        """Its curve would let a plan hold water back from the tank below, or pass it before the sill is reached."""
        return bool(self.to or (self.sill_m > 0 and not self.overflows))


@dataclass(frozen=True, eq=False)
class Layout:
    plant: Plant
    stores: dict[str, Store]
    driven: list[Driven]
    passive: list[Passive]

    @cached_property
    def hops(self) -> dict[str, int]:
        """The most links that water passes on its way to each tank."""
        found = dict.fromkeys(self.stores, 0)
        for name in downstream_order(self.plant):
            found[name] = max(
                (found[own.source] + 1 for own in self.routes if own.source and own.to == name), default=0
            )
        return found

    @property
    def routes(self) -> list[Route]:
        return [*self.driven, *self.passive]


def _sill_m(plant: Plant, opening: Opening) -> float:
    assert isinstance(opening, Weir | Orifice)
    sill_m = opening.crest_m if isinstance(opening, Weir) else opening.invert_m
    if curve := opening.level_flow_curve:
        return max([sill_m, *(level_m for level_m, flow_m3s in curve if flow_m3s == 0)])
    below_m = plant.tanks[opening.to].floor_m if opening.to else -np.inf
    return max(sill_m, below_m - plant.tanks[opening.source].floor_m)


def _stores(plant: Plant) -> dict[str, Store]:
    sills_m, curved = defaultdict(list), defaultdict(list)
    for opening in (*plant.orifices.values(), *plant.weirs.values()):
        sills_m[opening.source].append(sill_m := _sill_m(plant, opening))
        if opening.to:
            sills_m[opening.to].append(
                sill_m + plant.tanks[opening.source].floor_m - plant.tanks[opening.to].floor_m
            )
        else:
            curved[opening.source].append(sill_m)
    for part in plant.actuators.values():
        if part.level_flow_curve or getattr(part, "head_m", None):
            curved[part.tank].append(0.0)
    for demand in plant.demands.values():
        if demand.drains_freely:
            curved[demand.source].append(0.0)
    drains: list[Opening | Demand] = [
        *plant.orifices.values(),
        *plant.weirs.values(),
        *plant.demands.values(),
    ]
    leaks_m = {name: [tank.height_m] for name, tank in plant.tanks.items()}
    for drain in drains:
        leaks_m[drain.source].append(_sill_m(plant, drain) if isinstance(drain, Opening) else 0.0)
    filled = {part.tank for part in plant.actuators.values() if part.fills}
    strokes_m3: dict[str, float] = defaultdict(float)
    for station in stations(plant):
        strokes_m3[station.tank] += station.capacity_m3s * plant.step_s * (not station.throttles)
    limits_m, ranges_m, tops_m = hard_limits_m(plant), operating_ranges_m(plant), plant.spill_levels_m
    found = {}
    for name, tank in plant.tanks.items():
        levels_m = np.linspace(0, tank.height_m, SHAPE_LEVELS)
        volumes_m3 = np.array([tank.volume_m3(level_m) for level_m in levels_m.tolist()])
        low_m3, high_m3 = map(tank.volume_m3, ranges_m[name])
        # A pump is switched a step after its level is passed.
        margin_m3, full_m3 = min(strokes_m3[name], (high_m3 - low_m3) / 4), FULL * volumes_m3[-1]
        low_m3, high_m3 = low_m3 + margin_m3 * (low_m3 > 0), high_m3 - margin_m3
        spill_m3 = tank.volume_m3(tops_m[name])
        brim_m3 = BRIM * tank.volume_m3(limits_m[name][1])
        floor_m3 = min(low_m3, tank.volume_m3(min(leaks_m[name])))
        knots_m3 = [0, full_m3, low_m3, high_m3, brim_m3, spill_m3, tank.volume_m3(tank.initial_level_m)]
        knots_m3 += [tank.volume_m3(max(level_m, 0)) for level_m in sills_m[name]]
        for sill_m3 in map(tank.volume_m3, curved[name]):
            knots_m3 += (sill_m3 + CURVE_SHARES * (full_m3 - sill_m3)).tolist()
        knots = np.unique(np.clip(knots_m3, 0, full_m3))
        knots = knots[np.diff(knots, append=np.inf) > 1e-6 * full_m3]
        found[name] = Store(
            tank, (volumes_m3, levels_m), knots, low_m3, high_m3, floor_m3, brim_m3, spill_m3, name in filled
        )
    return found


def _thrifty(flows_m3s: Floats, powers_kw: Floats) -> list[int]:
    """The stages that no mix of a lower and a higher one beats, in the order of their flows."""
    kept: list[int] = []
    for stage in np.argsort(flows_m3s, kind="stable").tolist():
        if kept and flows_m3s[stage] <= flows_m3s[kept[-1]]:
            continue
        while len(kept) > 1:
            ends = [kept[-2], stage]
            mixed_kw = np.interp(flows_m3s[kept[-1]], flows_m3s[ends], powers_kw[ends])
            if powers_kw[kept[-1]] <= mixed_kw + WASTE * powers_kw.max():
                break
            kept.pop()
        kept.append(stage)
    return kept if len(kept) > 1 else [0, len(flows_m3s) - 1]


def _driven(plant: Plant, station: Station, store: Store, gates: bool) -> Driven:
    parts = [plant.actuators[name] for name in station.pumps]
    settings = (
        np.outer([0, 1.0], [plant.valves[name].widest_setting for name in station.pumps])
        if gates
        else stages_of(plant, station).settings
    )
    found = LinkRates(plant, station.pumps)(
        {station.tank: store.levels_m(store.knots_m3)},
        dict(zip(station.pumps, settings.T[:, :, None], strict=True)),
    )
    flows_m3s, powers_kw = (np.sum([each[name] for name in station.pumps], axis=0) for each in found)
    middle_m3 = (store.low_m3 + store.high_m3) / 2
    kept = _thrifty(
        *(
            np.array([np.interp(middle_m3, store.knots_m3, own) for own in each])
            for each in (flows_m3s, powers_kw)
        )
    )
    most_m3s, first = flows_m3s[kept[-1]], kept[1]
    energies = powers_kw[first] / np.maximum(flows_m3s[first], 1e-3 * most_m3s.max() + 1e-12) / 3600
    low, high = np.interp([store.low_m3, store.high_m3], store.knots_m3, energies).tolist()
    return Driven(
        station.pumps,
        parts[0].source,
        parts[0].to,
        float(np.mean([part.travel_time_s for part in parts])),
        plant.overflows(parts[0]),
        station,
        gates,
        settings[kept],
        flows_m3s[kept],
        powers_kw[kept],
        bool(np.ptp(most_m3s) > STEADY * most_m3s.max()),
        (low + high) / 2,
        (high - low) / max(store.high_m3 - store.low_m3, 1e-9),
    )


def _driven_routes(plant: Plant, tanks: dict[str, Store]) -> list[Driven]:
    """Each station's drives, parted by where they deliver and by whether they are gates."""
    found, actuators = [], plant.actuators
    for station in stations(plant):
        groups: dict[tuple[object, ...], dict[str, int]] = defaultdict(dict)
        for name, drive in zip(station.pumps, station.drives, strict=True):
            part = actuators[name]
            gates = name in plant.valves and plant.valves[name].positions == "continuous"
            groups[gates, name in plant.valves, part.source, part.to, plant.overflows(part)][name] = drive
        for key, own in groups.items():
            part_of_it = replace(station, pumps=tuple(own), drives=tuple(own.values()))
            found.append(_driven(plant, part_of_it, tanks[station.tank], bool(key[0])))
    return found


def _passive_routes(plant: Plant, tanks: dict[str, Store]) -> list[Passive]:
    found = []
    openings: dict[str, Opening] = {**plant.orifices, **plant.weirs}
    for name, opening in openings.items():
        store, rates = tanks[opening.source], LinkRates(plant, [name])
        levels_m = {opening.to or "": np.zeros(1), opening.source: store.levels_m(store.knots_m3)}
        drowns = bool(opening.to and not opening.level_flow_curve)
        found.append(
            Passive(
                (name,),
                opening.source,
                opening.to,
                opening.travel_time_s,
                plant.overflows(opening),
                _sill_m(plant, opening),
                np.maximum(rates(levels_m, {}).flows_m3s[name], 0),
                rates if drowns else None,
                drowns and not (opening.flap_gate or opening.travel_time_s),
            )
        )
    for demand in plant.demands.values():
        if demand.drains_freely:
            store = tanks[demand.source]
            flows_m3s = (demand.gravity_coefficient or 0) * np.sqrt(store.levels_m(store.knots_m3))
            flows_m3s = np.minimum(flows_m3s, demand.max_flow_m3s or np.inf)
            found.append(Passive((), demand.source, None, 0.0, False, 0.0, flows_m3s, None, False))
    return found


def layout_of(plant: Plant) -> Layout:
    tanks = _stores(plant)
    return Layout(plant, tanks, _driven_routes(plant, tanks), _passive_routes(plant, tanks))
