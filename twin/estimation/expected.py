"""What the plant file expects each link to carry at the logged levels, by the twin's own hydraulics."""

import numpy as np

from twin.kernel.compiled import compiled, record
from twin.kernel.geometry import set_level
from twin.kernel.hydraulics import link_of, tank_of
from twin.kernel.panel import drive_of
from twin.kernel.plan import plan_links
from twin.kernel.records import NETWORK, PANEL
from twin.model.plant import Plant
from twin.network import Network
from twin.series import Floats


@compiled
def _link_flows(network_at: int, levels_m: Floats, settings: Floats, step_ms: int) -> Floats:
    net = record(network_at, NETWORK)
    panel = record(net.panel_at, PANEL)
    flows_m3s = np.empty((len(levels_m), net.link_count))
    for moment in range(len(levels_m)):
        for index in range(net.tank_count):
            set_level(tank_of(net, index), levels_m[moment, index])
        for index in range(settings.shape[1]):
            drive_of(panel, index).applied = settings[moment, index]
        plan_links(net, panel, step_ms / 1000)
        for index in range(net.link_count):
            flows_m3s[moment, index] = link_of(net, index).moved_m3 * 1000 / step_ms
    return flows_m3s


def expected_flows_m3s(plant: Plant, levels_m: Floats, settings: Floats) -> dict[str, Floats]:
    """Each link's flow, for rows of all the tanks' levels and all the pumps' and valves' settings."""
    network = Network(plant)
    rows = (np.ascontiguousarray(each, np.float64) for each in (levels_m, settings))
    return dict(zip(plant.links, _link_flows(network.at, *rows, plant.step_ms).T, strict=True))
