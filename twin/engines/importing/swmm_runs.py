"""What the importer asks of SWMM. These run in the engine's process, and nodes and links go by their places."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from twin.engines.solver import Job
from twin.series import Floats

CHUNK = 500_000  # values that are summed at once
MOST_SAMPLES = 4_000_000
MOST_CHANGES = 2000  # of one link's setting that are kept whole; later ones are only counted


class Survey(NamedTuple):
    """A row for each node, then for each link as it was drawn."""

    initial_m: Floats
    surcharge_m: Floats
    pond_m2: Floats  # 0 unless the model allows ponding
    inlet_m: Floats  # above its node's floor
    outlet_m: Floats
    depth_m: Floats
    length_m: Floats
    full_m3s: Floats
    limit_m3s: Floats  # 0 without one
    manhole_m2: float
    model_m: float  # the model's units of length and flow
    model_m3s: float


class Probe(NamedTuple):
    """Some nodes at rest at given depths, with all others as at the last probe or empty."""

    depths_m: dict[int, float]
    pools: Sequence[tuple[Sequence[int], Sequence[int]]] = ()  # nodes and links, whose volume is wanted
    links: Sequence[int] = ()  # whose flow is wanted


class Sampling(NamedTuple):
    """What to read on each step. A reach is the nodes whose lateral flows, and the links whose flows, it gains."""

    row_s: int
    levels: Sequence[int]
    heads: Sequence[int]
    flows: Sequence[int]
    settings: Sequence[int]
    reaches: Sequence[tuple[Sequence[int], Sequence[int], Sequence[int]]]  # nodes, links in, links out
    brooks: Sequence[int]


class Run(NamedTuple):
    levels_m: Floats  # at the edges of the rows
    flows_m3: Floats  # in each row
    gains_m3: Floats
    flooding_m3: dict[int, Floats]  # by node
    brooks_m3: float
    # Steps, or a fair sample of them
    step_s: Floats
    step_levels_m: Floats
    step_heads_m: Floats
    step_flows_m3s: Floats
    step_settings: Floats
    changes: list[
        list[tuple[float, float, Floats]]
    ]  # for each setting: the time, the new value and the levels
    starts: list[int]
    totals: dict[str, Any]


def survey(solver: Any) -> Survey:
    from twin.engines.swmm.solver import enums, get, swmm

    length_m, node, link = solver.length_m, enums.NodeProperty, enums.LinkProperty
    initial, surcharge, pond = (
        np.array([swmm.node_get_parameter(index, key) for index in solver.nodes]) * length_m
        for key in (node.INITIAL_DEPTH, node.SURCHARGE_DEPTH, node.POND_AREA)
    )
    offsets = [
        [swmm.link_get_parameter(index, key) for key in (link.OFFSET_1, link.OFFSET_2)][
            :: swmm.link_get_direction(index)
        ]
        for index in solver.links
    ]
    depth, length, full = (
        np.array([get(key, index) for index in solver.links])
        for key in (swmm.swmm_LINK_FULLDEPTH, swmm.swmm_LINK_LENGTH, swmm.swmm_LINK_FULLFLOW)
    )
    inlet, outlet = np.reshape(offsets, (-1, 2)).T * length_m
    pond *= length_m * swmm.simulation_get_setting(enums.SimOption.ALLOW_POND)
    manhole_m2 = swmm.simulation_get_parameter(enums.SimSetting.MIN_SURFACE_AREA) * length_m**2 or 1.167
    limit = np.array([swmm.link_get_parameter(index, link.FLOW_LIMIT) for index in solver.links])
    sizes = depth * length_m, length * length_m, full * solver.flow_m3s, limit * solver.flow_m3s
    return Survey(initial, surcharge, pond, inlet, outlet, *sizes, manhole_m2, length_m, solver.flow_m3s)


def probe(solver: Any, probes: Sequence[Probe]) -> list[list[float]]:
    """For each probe, its pools' volumes and then its links' flows. The model's step must be a mere instant."""
    from twin.engines.swmm.solver import enums, get, put, swmm

    nodes, links, depth, found = solver.nodes, solver.links, enums.NodeProperty.INITIAL_DEPTH, []
    volume = enums.LinkResult.VOLUME
    put(swmm.swmm_NOREPORT, 0, 1)
    for index in nodes:
        swmm.node_set_parameter(index, depth, 0)
    for each in probes:
        for at, depth_m in each.depths_m.items():
            swmm.node_set_parameter(nodes[at], depth, depth_m / solver.length_m)
        swmm.swmm_start(False)
        volumes = [
            sum(get(swmm.swmm_NODE_VOLUME, nodes[at]) for at in own_nodes)
            + sum(swmm.link_get_result(links[at], volume) for at in own_links)
            for own_nodes, own_links in each.pools
        ]
        if each.links:
            swmm.swmm_step()
        flows_m3s = [get(swmm.swmm_LINK_FLOW, links[at]) * solver.flow_m3s for at in each.links]
        found.append([own * solver.volume_m3 for own in volumes] + flows_m3s)
        swmm.swmm_end()
        solver.solves += 1
        for at in each.depths_m:
            swmm.node_set_parameter(nodes[at], depth, 0)
    return found


class _Steps:
    """Folds the steps into rows as they come, so that memory does not grow with their number."""

    def __init__(self, sampling: Sampling, edges_s: Floats, factors: Floats, first: list[float]) -> None:
        sizes = [
            1,
            *map(len, (sampling.levels, sampling.heads, sampling.settings, sampling.flows, sampling.brooks)),
        ]
        ends = np.cumsum(sizes).tolist()
        self.levels, self.heads, self.settings, self.flows, self.brooks = map(slice, ends, ends[1:])
        self.gains, self._rates = slice(ends[-1], None), slice(ends[3], None)
        self._edges_s, self._factors, self._last = edges_s, factors, np.array(first) * factors
        self._last[self.settings] = -1
        self.levels_m = np.tile(self._last[self.levels], (len(edges_s), 1))
        self.sums = np.zeros((len(edges_s), len(first)))  # since the start
        self._sum, self._stride = np.zeros(len(first)), 1
        self.kept: list[Floats] = []  # with each step's length in place of its time
        self.changes: list[list[tuple[float, float, Floats]]] = [[] for _ in sampling.settings]
        self.starts = np.zeros(len(sampling.settings), int)
        self._random = np.random.default_rng(0)

    def add(self, values: "array[float]") -> None:
        steps = np.vstack((self._last, np.reshape(values, (-1, len(self._last))) * self._factors))
        times_s, spans_s, self._last = steps[:, 0], np.diff(steps[:, 0]), steps[-1].copy()
        sums = np.cumsum(np.vstack((self._sum, steps[1:] * spans_s[:, None])), axis=0)
        first, last = np.searchsorted(self._edges_s, times_s[[0, -1]], side="right")
        places = np.interp(self._edges_s[first : last + 1], times_s, np.arange(len(times_s)))
        low = np.minimum(places.astype(int), len(spans_s) - 1)
        share = (places - low)[:, None]
        for table, source in ((self.sums, sums), (self.levels_m, steps[:, self.levels])):
            table[first : last + 1] = source[low] + share * (source[low + 1] - source[low])
        self._sum, settings = sums[-1], steps[:, self.settings]
        self.starts += ((settings[1:] > 0) & (settings[:-1] <= 0)).sum(axis=0)
        for number, changes in enumerate(self.changes):
            for at in np.flatnonzero(np.diff(settings[:, number]))[: max(MOST_CHANGES - len(changes), 0)]:
                changes.append((times_s[at], settings[at + 1, number], steps[at, self.levels].copy()))
        steps[1:, 0] = spans_s
        self.kept.append(steps[1:, : self.flows.stop][self._random.random(len(spans_s)) * self._stride < 1])
        if sum(each.size for each in self.kept) > MOST_SAMPLES:
            self.kept = [each[self._random.random(len(each)) < 0.5] for each in self.kept]
            self._stride *= 2


def watch(solver: Any, wanted: Sampling, duration_s: float) -> Run:
    """Run under the model's own controls."""
    from twin.engines.swmm.solver import get, swmm

    nodes, links = solver.nodes, solver.links
    solver.start(Job(duration_s, owners=range(len(nodes))))
    flow, flow_m3s = swmm.swmm_LINK_FLOW, solver.flow_m3s
    read = [
        (key, own[at], factor)
        for key, own, places, factor in (
            (swmm.swmm_NODE_DEPTH, nodes, wanted.levels, solver.length_m),
            (swmm.swmm_NODE_HEAD, nodes, wanted.heads, solver.length_m),
            (swmm.swmm_LINK_SETTING, links, wanted.settings, 1.0),
            (flow, links, wanted.flows, flow_m3s),
            (swmm.swmm_NODE_INFLOW, nodes, wanted.brooks, flow_m3s),
        )
        for at in places
    ]
    keys, indices, factors = zip(*read, strict=True)
    reaches = [
        (
            [swmm.swmm_NODE_LATFLOW] * len(own) + [flow] * len(into),
            [nodes[at] for at in own] + [links[at] for at in into],
            [links[at] for at in out],
        )
        for own, into, out in wanted.reaches
    ]
    # Reading a node takes about as long as routing it. So a long list of inflows is read only on some steps.
    stride = max(4 * sum(len(reach[0]) for reach in reaches) // max(len(nodes), 100), 1)
    edges_s = np.arange(-(-duration_s // wanted.row_s) + 1) * wanted.row_s
    gains = [0.0] * len(reaches)
    factors = np.array([1.0, *factors, *[flow_m3s] * len(gains)])
    steps = _Steps(wanted, edges_s, factors, [0.0, *map(get, keys, indices), *gains])
    flooding_m3: dict[int, Floats] = defaultdict(lambda: np.zeros(len(edges_s) - 1))
    values, row, count = array("d"), 0, 0
    while solver.time_s < duration_s:
        solver.solve(duration_s)
        if count % stride == 0:
            gains = [
                sum(map(get, own_keys, own)) - (sum([get(flow, index) for index in out]) if out else 0.0)
                for own_keys, own, out in reaches
            ]
        count += 1
        values.fromlist([solver.time_s, *map(get, keys, indices), *gains])
        ended = solver.time_s >= duration_s
        if ended or solver.time_s >= (row + 1) * wanted.row_s:
            solver.add_flooding(flooded := defaultdict[int, float](float), ended)
            for at, volume_m3 in flooded.items():
                flooding_m3[at][row] += volume_m3
            row = int(solver.time_s // wanted.row_s)
        if ended or len(values) > CHUNK:
            steps.add(values)
            del values[:]
    rows_m3, kept = np.diff(steps.sums, axis=0), np.concatenate(steps.kept)
    return Run(
        steps.levels_m,
        rows_m3[:, steps.flows],
        rows_m3[:, steps.gains],
        dict(flooding_m3),
        float(rows_m3[:, steps.brooks].sum()),
        kept[:, 0],
        kept[:, steps.levels],
        kept[:, steps.heads],
        kept[:, steps.flows],
        kept[:, steps.settings],
        steps.changes,
        steps.starts.tolist(),
        solver.totals(),
    )
