"""The flow that nobody measures: what the level did, less what the plant file says that the links did."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from twin.estimation.blind_spots import runs
from twin.estimation.scales import flow_scales_m3s
from twin.model.flows import Inflow
from twin.model.parts import Tank
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.series import Flags, Floats

_NOISE_SHARE = 0.003  # of a pump's flow: the noise that may remain in the inflow
_WIDEST_S = 3600
_SWITCH_READINGS = 8
_SUSTAINED_STEPS, _SUSTAINED_READINGS = 30, 12


def volumes_m3(tank: Tank, levels_m: Floats) -> Floats:
    """A level beyond the floor or the top counts as at it."""
    levels_m = np.clip(levels_m, 0, tank.height_m)
    if tank.volume_curve:
        return np.interp(levels_m, *np.transpose(tank.volume_curve))
    a, b, c = tank.area_polynomial()
    return np.asarray(np.polyval([c / 3, b / 2, a, 0], levels_m))


def drained_m3s(plant: Plant, tank: str, levels_m: Floats) -> Floats:
    """What leaves a tank through the demands that gravity alone sets."""
    drains = [each for each in plant.demands.values() if each.tank == tank and each.drains_freely]
    return sum(
        (
            ((each.gravity_coefficient or 0) * np.sqrt(levels_m.clip(0))).clip(0, each.max_flow_m3s)
            for each in drains
        ),
        np.zeros(len(levels_m)),
    )


def open_flows(plant: Plant) -> dict[str, tuple[str, int]]:
    """The tank and the sign of each flow that the twin cannot work out from a level."""
    return {
        name: (flow.tank, 1 if name in plant.inflows else -1)
        for name, flow in plant.flows.items()
        if not getattr(flow, "drains_freely", False)
    }


def possible_signs(plant: Plant) -> tuple[Flags, Flags]:
    """For each tank, whether the plant file lets unmeasured water enter, and whether it lets it leave."""
    known = set(open_flows(plant).values())
    enters, leaves = (np.array([(name, sign) in known for name in plant.tanks]) for sign in (1, -1))
    return enters, leaves


def with_every_flow(plant: Plant) -> Plant:
    """A tank without a flow gains one, to take what its balance leaves over."""
    fed = {tank for tank, _ in open_flows(plant).values()}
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
    own = open_flows(plant)
    for name, key in own.items():
        flows[name] = np.zeros(len(net_m3s))
        first.setdefault(key, name)
    for (tank, sign), name in first.items():
        flows[name] = np.maximum(sign * columns[tank], 0 if (tank, -sign) in first else -np.inf)
    return flows


def _averaged(values: Floats, usable: Flags, width: float) -> Floats:
    """A moving mean that stays within each usable stretch, and keeps its sum."""
    means, size = np.zeros(len(values)), int(width / 2) * 2 + 1
    for first, last in runs(usable):
        means[first:last] = uniform_filter1d(values[first:last], size, mode="reflect")
    return means


def _level_noise_m3(flows_m3s: Floats, usable: Flags, stride: int, step_s: float) -> tuple[float, float]:
    """The least that it can be, and the likeliest. Both are 0 where chance could explain it.

    A sensor's error comes back with the next reading, as gusts of real flow do not.
    Only the former makes a change of flow alike to the change two readings later.
    """
    count = len(flows_m3s) // stride * stride
    volumes_m3 = np.where(usable, flows_m3s * step_s, np.nan)[:count].reshape(-1, stride).sum(axis=1)
    changes = np.diff(volumes_m3)
    products = changes[2:] * changes[:-2]
    products = products[np.isfinite(products)]
    if not len(products):
        return 0.0, 0.0
    least = products.mean() - 2 * products.std() / np.sqrt(len(products))
    return (float(np.sqrt(least)), float(np.sqrt(products.mean()))) if least > 0 else (0.0, 0.0)


def _without_noise(flows_m3s: Floats, usable: Flags, stride: int, step_s: float, excess_s: float) -> Floats:
    # The half width of a triangle that brings the noise down to its share.
    width_s = (2 * stride * step_s * excess_s**2) ** (1 / 3)
    # Between sparse readings the moment of a switch is unsure, which looks like a gust.
    width = min(max(width_s / step_s, _SWITCH_READINGS * (stride - 1)), _WIDEST_S / step_s)
    return _averaged(_averaged(flows_m3s, usable, width), usable, width)


@dataclass(frozen=True, eq=False)
class Inferred:
    """Rows are steps. Columns are tanks, or pumps and valves."""

    volumes_m3: Floats  # at each edge, as read
    net_m3s: Floats  # unmeasured, into each tank
    sustained_m3s: Floats  # the same without its gusts
    gained_m3s: Floats  # by each tank, through its links and drains
    flows_m3s: Floats  # of each pump and valve
    powers_kw: Floats
    noise_m3: Floats  # the standard deviation of each tank's sensor


class InflowEstimator:
    """Takes readings on the twin's steps, a day at a time and in order.

    The flow keeps its sign, and is only ever averaged, so that noise and rounding add no water. `balance.smooth`
    gives the likeliest flow of a whole log instead, which need not keep each day's volume.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant, self._rates = plant, LinkRates(plant)
        # Water may be in a pipe at midnight.
        self.in_transit_m3s = {
            name: np.zeros(round(link.travel_time_s / plant.step_s)) for name, link in plant.links.items()
        }

    def __call__(self, levels_m: Floats, settings: Floats, usable: Flags, spacing_ms: float) -> Inferred:
        """Levels are at the edges of the steps, and come from readings that were `spacing_ms` apart."""
        plant, step_s = self._plant, self._plant.step_s
        starts_m = dict(zip(plant.tanks, levels_m[:-1][usable].T, strict=True))
        rates = self._rates(starts_m, dict(zip(plant.actuators, settings[usable].T, strict=True)))
        held_m3 = np.column_stack(list(map(volumes_m3, plant.tanks.values(), levels_m.T)))
        gained_m3s, (flows_m3s, powers_kw) = np.zeros(held_m3[1:].shape), np.zeros((2, *settings.shape))
        gained_m3s[usable] = self._gained_m3s(starts_m, rates.flows_m3s)
        room_m3 = np.array([tank.volume_m3(tank.height_m) for tank in plant.tanks.values()]) - held_m3[:-1]
        gained_m3s = gained_m3s.clip(-held_m3[:-1] / step_s, room_m3 / step_s)
        for index, name in enumerate(plant.actuators):
            flows_m3s[usable, index], powers_kw[usable, index] = rates.flows_m3s[name], rates.powers_kw[name]
        net_m3s = np.diff(held_m3, axis=0) / step_s - gained_m3s
        stride = max(round(spacing_ms / plant.step_ms), 1)
        least_m3, noise_m3 = np.transpose(
            [_level_noise_m3(each, usable, stride, step_s) for each in net_m3s.T]
        )
        # Only the least is smoothed away, since taking out real gusts would flatter a candidate.
        for each, excess_s in zip(net_m3s.T, least_m3 / (_NOISE_SHARE * flow_scales_m3s(plant)), strict=True):
            each[:] = _without_noise(each, usable, stride, step_s, excess_s)
        width = max(_SUSTAINED_STEPS, _SUSTAINED_READINGS * stride)
        sustained_m3s = np.column_stack([_averaged(each, usable, width) for each in net_m3s.T])
        return Inferred(held_m3, net_m3s, sustained_m3s, gained_m3s, flows_m3s, powers_kw, noise_m3)

    def _gained_m3s(self, levels_m: dict[str, Floats], flows_m3s: dict[str, Floats]) -> Floats:
        gained_m3s = {name: -drained_m3s(self._plant, name, each) for name, each in levels_m.items()}
        for name, link in self._plant.links.items():
            sent_m3s = np.append(self.in_transit_m3s[name], flows_m3s[name])
            arrived_m3s, self.in_transit_m3s[name] = np.split(sent_m3s, [len(flows_m3s[name])])
            if link.source:
                gained_m3s[link.source] -= flows_m3s[name]
            if link.to:
                gained_m3s[link.to] += arrived_m3s
        return np.column_stack(list(gained_m3s.values()))
