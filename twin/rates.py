"""The flow and power of links at given levels and settings, by the twin's own hydraulics."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twin.kernel.compiled import compiled, record
from twin.kernel.geometry import set_level
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import drive_of
from twin.kernel.plan import plan_links
from twin.kernel.records import NETWORK, PANEL
from twin.kernel.water import move_water
from twin.kernel.zones import solve_zones
from twin.model.plant import Plant
from twin.network import Network
from twin.series import Floats


class Rates(NamedTuple):
    """By the name of each link."""

    flows_m3s: dict[str, Floats]  # negative against its direction
    powers_kw: dict[str, Floats]


@compiled
def _rates(network_at: int, levels_m: Floats, settings: Floats, flows_m3s: Floats, powers_kw: Floats) -> None:
    net = record(network_at, NETWORK)
    panel = record(net.panel_at, PANEL)
    step_s = panel.step_ms / 1000
    for moment in range(levels_m.shape[1]):
        for index in range(net.tank_count):
            tank = tank_of(net, index)
            set_level(tank, min(max(levels_m[index, moment], 0.0), tank.height_m))
            tank.gain_m3 = tank.draw_m3 = 0.0
        for index in range(panel.drive_count):
            drive_of(panel, index).applied = settings[index, moment]
        solve_zones(net, panel)
        plan_links(net, panel, step_s)
        move_water(net, panel.step_ms, step_s, 0.0, False)
        for index in range(net.link_count):
            link = link_of(net, index)
            flows_m3s[index, moment] = link.moved_m3 / step_s
            powers_kw[index, moment], link.energy_kwh = link.energy_kwh * 3600 / step_s, 0.0


def _part_with(plant: Plant, names: Iterable[str]) -> Plant:
    """Those links, the pumps that share a main or a zone with them, and their tanks."""
    wanted = set(names)
    mains = {pump.main for name, pump in plant.pumps.items() if name in wanted and pump.main}
    wanted |= {name for name, pump in plant.pumps.items() if pump.main in mains}
    zones = {name: zone for name, zone in plant.zones.items() if wanted & set(zone.links)}
    wanted |= {name for zone in zones.values() for name in zone.links}
    tables: dict[str, Any] = {
        table: {name: link for name, link in getattr(plant, table).items() if name in wanted}
        for table in ("pumps", "valves", "orifices", "weirs")
    }
    ends = {end for links in tables.values() for link in links.values() for end in (link.source, link.to)}
    ends |= {name for zone in zones.values() for name in zone.tanks}
    return Plant.model_construct(
        outfalls=plant.outfalls,
        zones={name: zone.model_copy(update={"demands": []}) for name, zone in zones.items()},
        step_s=plant.step_s,
        tanks={name: tank for name, tank in plant.tanks.items() if name in ends},
        mains={name: main for name, main in plant.mains.items() if name in mains},
        **tables,
    )


class LinkRates:
    """Settings count as applied: no protection alters them, and no tank runs short.

    With `links`, it works out only those and the pumps that share a main with them. `plant` is that part.
    """

    def __init__(self, plant: Plant, links: Iterable[str] | None = None) -> None:
        self.plant = _part_with(plant, plant.links if links is None else links)
        self._whole, self._network = plant, Network(self.plant)

    def __call__(self, levels_m: Mapping[str, ArrayLike], settings: Mapping[str, ArrayLike]) -> Rates:
        """The values broadcast together. A tank that is not named is half full, and a pump or valve off."""
        plant = self.plant
        inputs = [levels_m.get(name, tank.height_m / 2) for name, tank in plant.tanks.items()]
        inputs += [settings.get(name, 0.0) for name in plant.actuators]
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        table = np.empty((len(inputs), int(np.prod(shape))))
        for row, values in zip(table, inputs, strict=True):
            row.reshape(shape)[...] = values
        found = np.empty((2, len(plant.links), table.shape[1]))
        _rates(self._network.at, table[: len(plant.tanks)], table[len(plant.tanks) :], *found)
        return Rates(
            *(dict(zip(plant.links, each.reshape(len(each), *shape), strict=True)) for each in found)
        )

    def total_kw(self, levels_m: ArrayLike, settings: ArrayLike) -> Floats:
        """The power of all its links, from readings whose last axis follows the whole plant's tanks or drives.

        A tank without a reading is half full, and a drive without one is off.
        """
        plant = self._whole
        halves_m = [tank.height_m / 2 for tank in plant.tanks.values()]
        levels = dict(zip(plant.tanks, np.where(np.isnan(levels_m), halves_m, levels_m).T, strict=True))
        rates = self(levels, dict(zip(plant.actuators, np.nan_to_num(settings).T, strict=True)))
        return np.sum(list(rates.powers_kw.values()), axis=0)
