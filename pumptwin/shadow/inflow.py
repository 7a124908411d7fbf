"""The flow that nobody measures, from the levels and the pumps' states.

It is what the level did, less what the plant file says that the pumps did. It keeps its sign, and is only
ever averaged, so that noise and rounding add no water.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from pumptwin.shadow.follower import Followed, Steps, follow
from pumptwin.shadow.periods import Judged
from pumptwin.shadow.samples import Samples, flow_scales_m3s, mean_areas_m2, ratings_m3s, signs
from twin.estimation.blind_spots import Flags, runs
from twin.kernel.compiled import Rows, compiled
from twin.kernel.geometry import volume_at
from twin.model.flows import Inflow
from twin.model.nameplates import notches
from twin.model.plant import Plant
from twin.series import Floats, Times
from twin.simulation import Twin

_NOISE_SHARE = 0.003  # of a pump's flow: the noise that may remain in the inflow
_WIDEST_S = 3600
_SWITCH_READINGS = 8
_SUSTAINED_STEPS, _SUSTAINED_READINGS = 30, 12


def _open_flows(plant: Plant) -> dict[str, tuple[str, int]]:
    """The tank and the sign of each flow that the twin cannot work out from a level."""
    return {
        name: (flow.tank, 1 if name in plant.inflows else -1)
        for name, flow in plant.flows.items()
        if not getattr(flow, "drains_freely", False)
    }


def possible_signs(plant: Plant) -> tuple[Flags, Flags]:
    """For each tank, whether the plant file lets unmeasured water enter, and whether it lets it leave."""
    known = set(_open_flows(plant).values())
    enters, leaves = (np.array([(name, sign) in known for name in plant.tanks]) for sign in (1, -1))
    return enters, leaves


def with_every_flow(plant: Plant) -> Plant:
    """A tank without a flow gains one, to take what its balance leaves over."""
    fed = {tank for tank, _ in _open_flows(plant).values()}
    more = {
        f"{name} (unexplained)": Inflow.model_validate({"to": name})
        for name in plant.tanks
        if name not in fed
    }
    return plant.model_copy(update={"inflows": plant.inflows | more})


def as_flows(plant: Plant, net_m3s: Floats) -> dict[str, Floats]:
    """A level shows only the sum of a tank's flows, so its first inflow or first demand carries it all."""
    flows = {}
    first: dict[tuple[str, int], str] = {}
    columns = dict(zip(plant.tanks, net_m3s.T, strict=True))
    own = _open_flows(plant)
    for name, key in own.items():
        flows[name] = np.zeros(len(net_m3s))
        first.setdefault(key, name)
    for (tank, sign), name in first.items():
        flows[name] = np.maximum(sign * columns[tank], 0 if (tank, -sign) in first else -np.inf)
    return flows


def total_up_to(times_ms: Times, edges_ms: Times, amounts: Rows) -> Floats:
    """How much of the amounts, which lie between the edges, falls before each time."""
    return np.interp(times_ms, edges_ms, np.append(0, np.cumsum(amounts)))


def on_steps(plant: Plant, samples: Samples, judged: Judged, start_ms: int, end_ms: int) -> Steps | None:
    """None if no whole step between the two times can be used."""
    times_ms, step_ms = samples["time_ms"], plant.step_ms
    if not len(usable := np.flatnonzero(judged.usable)):
        return None
    first_ms, last_ms = max(start_ms, times_ms[usable[0]]), min(end_ms, times_ms[usable[-1] + 1])
    edges_ms = np.arange(-(-first_ms // step_ms), last_ms // step_ms + 1) * step_ms
    whole = np.ones(max(len(edges_ms) - 1, 0), bool)
    for period in judged.left_out:
        # A lost poll or two within a step hides nothing that the twin could show.
        if period.cause != "link_down" or period.end_ms - period.start_ms > step_ms:
            first, last = np.searchsorted(edges_ms, (period.start_ms + 1, period.end_ms))
            whole[max(first - 1, 0) : last] = False
    if not whole.any():
        return None
    known = np.isfinite(judged.levels_m).all(axis=1) & np.isfinite(samples["setting"]).all(axis=1)
    known_ms, levels_m, settings = times_ms[known], judged.levels_m[known], samples["setting"][known]
    switches_ms = known_ms[:-1] + _switch_share(plant, known_ms, levels_m, settings) * np.diff(known_ms)
    settings = settings[np.searchsorted(switches_ms, (edges_ms[1:] + edges_ms[:-1]) / 2)]
    on_off = np.array([notches(part) == 1 for part in plant.actuators.values()])
    read_ms = times_ms[~samples["interpolated"]]
    return Steps(
        edges_ms,
        whole,
        np.column_stack([np.interp(edges_ms, known_ms, each) for each in levels_m.T]),
        np.where(on_off, settings > 0.5, settings),
        float(np.median(np.diff(read_ms))) if len(read_ms) > 1 else step_ms,
    )


def _switch_share(plant: Plant, times_ms: Times, levels_m: Floats, settings: Floats) -> float:
    """How far between two samples that differ a pump switches, as the levels tell it.

    It is halfway on average, unless the samples keep time with the controller: then it is at one end.
    """
    pumped_m3s = (settings * signs(plant)) @ ratings_m3s(plant)
    slopes_m3s = np.diff(levels_m, axis=0) * mean_areas_m2(plant) * 1000 / np.diff(times_ms)[:, None]
    waits_s = np.minimum(np.diff(times_ms)[1:], np.diff(times_ms)[:-1])[:, None] / 1000

    def roughness(share: float) -> float:
        left_m3s = slopes_m3s - share * pumped_m3s[:-1] - (1 - share) * pumped_m3s[1:]
        return float(((np.diff(left_m3s, axis=0) * waits_s) ** 2).sum())

    return min((0.5, 0.0, 1.0), key=roughness)


@compiled
def _volumes_m3(tanks: Rows, levels_m: Floats) -> Floats:
    volumes_m3 = np.empty(levels_m.shape)
    for moment in range(len(levels_m)):
        for index in range(len(tanks)):
            tank = tanks[index]
            volumes_m3[moment, index] = volume_at(tank, min(levels_m[moment, index], tank.height_m))
    return volumes_m3


def _averaged(values: Floats, usable: Flags, width: float) -> Floats:
    """A moving mean that stays within each usable stretch, and keeps its sum."""
    means, size = np.zeros(len(values)), int(width / 2) * 2 + 1
    for first, last in runs(usable):
        means[first:last] = uniform_filter1d(values[first:last], size, mode="reflect")
    return means


def _level_noise_m3(flows_m3s: Floats, usable: Flags, stride: int, step_s: float) -> float:
    """A sensor's error comes back with the next reading, as gusts of real flow do not.

    Only the former makes a change of flow alike to the change two readings later.
    """
    count = len(flows_m3s) // stride * stride
    volumes_m3 = np.where(usable, flows_m3s * step_s, np.nan)[:count].reshape(-1, stride).sum(axis=1)
    changes = np.diff(volumes_m3)
    products = changes[2:] * changes[:-2]
    products = products[np.isfinite(products)]
    if not len(products):
        return 0.0
    # Only what chance cannot explain counts, since smoothing real gusts away would flatter a candidate.
    return float(np.sqrt(max(products.mean() - 2 * products.std() / np.sqrt(len(products)), 0)))


@dataclass(frozen=True, eq=False)
class Inferred:
    volumes_m3: Floats  # at each edge, as read
    net_m3s: Floats  # into each tank in each step
    sustained_m3s: Floats  # the same without its gusts
    links: Followed


def infer(twin: Twin, steps: Steps) -> Inferred:
    """Hold a follower at the levels that were read, to learn what the pumps, valves and weirs moved."""
    plant, step_s, nothing = twin.plant, twin.plant.step_s, np.zeros(steps.levels_m[1:].shape)
    twin.extend(steps.conditions(as_flows(plant, nothing), 0, None))
    links = follow(twin, steps, steps.usable, nothing > 0)
    volumes_m3 = _volumes_m3(twin.network.tanks, steps.levels_m)
    net_m3s = (np.diff(volumes_m3, axis=0) - links.gained_m3) / step_s
    stride = max(round(steps.spacing_ms / plant.step_ms), 1)
    for flows_m3s, scale_m3s in zip(net_m3s.T, flow_scales_m3s(plant), strict=True):
        excess_s = _level_noise_m3(flows_m3s, steps.usable, stride, step_s) / (_NOISE_SHARE * scale_m3s)
        # The half width of a triangle that brings the noise down to its share.
        width_s = (2 * stride * step_s * excess_s**2) ** (1 / 3)
        # Between sparse readings the moment of a switch is unsure, which looks like a gust.
        width = min(max(width_s / step_s, _SWITCH_READINGS * (stride - 1)), _WIDEST_S / step_s)
        flows_m3s[:] = _averaged(_averaged(flows_m3s, steps.usable, width), steps.usable, width)
    width = max(_SUSTAINED_STEPS, _SUSTAINED_READINGS * stride)
    sustained_m3s = np.column_stack([_averaged(flows_m3s, steps.usable, width) for flows_m3s in net_m3s.T])
    return Inferred(volumes_m3, net_m3s, sustained_m3s, links)
