"""A station's flow as a Markov chain, learned from what it estimated and what then came."""

import math
from dataclasses import dataclass

import numpy as np

from controllers.planner.experience import Experience
from controllers.stations import Station
from twin.kernel.compiled import Rows, layout
from twin.series import Floats, Times

FLOOD = 5  # times the pumps' capacity. More teaches nothing new, and would coarsen the chain
LEAST_SURPLUS, MOST_SURPLUS = -0.1, 0.6  # of the capacity. Beyond these, one surplus is like another
LEAST_SCATTER = 0.02  # of the capacity: about what a noisy sensor leaves in the estimate
# The flows are learned again at other sizes, so that the table also covers storms worse than they hold.
# Each copy: its scale as estimated, its scale as it comes, and how many periods it counts for. So the more
# that was really seen, the less the copies matter.
COPIES = np.array([(1.0, 1.0, np.inf), (0.8, 0.8, 2000), (1.25, 1.25, 4000), (1.6, 1.6, 1000), (1.0, 1.6, 0)])
# An inflow that never shifted is no evidence, however long, that it never will. Copies then get these weights.
STEADY_WEIGHTS = np.array([1.0, 0.5, 0.5, 0.25, 0.1])

OUTCOME = layout(next_bin=int, error_m3s=float, chance=float)  # the error is against the bin's mean surplus


@dataclass(frozen=True, eq=False)
class Chain:
    """The flow as what is usual for the time, plus a surplus whose future depends on its present bin."""

    usual_m3s: Floats  # by slot
    edges_m3s: Floats  # each bin's highest estimated surplus
    centres_m3s: Floats  # each bin's mean surplus to come
    first: Times  # each bin's outcomes begin here
    outcomes: Rows


def certain(flows_m3s: Floats) -> Chain:
    """A flow that is known in advance."""
    edges_m3s, first = np.array([np.inf]), np.zeros(2, np.int64)
    return Chain(np.ascontiguousarray(flows_m3s), edges_m3s, np.zeros(1), first, np.zeros(0, OUTCOME))


def usual_flows(flows_m3s: Floats, slots: Times, slot_count: int) -> Floats:
    order = np.argsort(slots, kind="stable")
    groups = np.split(flows_m3s[order], np.searchsorted(slots[order], np.arange(1, slot_count)))
    # A mean without the top tenth: storms stay out of it, and an upstream pump's cycling stays in.
    typical = [
        np.mean(np.sort(group)[: math.ceil(0.9 * len(group))]) if len(group) else 0 for group in groups
    ]
    return np.array([float(f"{value:.4g}") for value in typical])


def _edges(surplus_m3s: Floats, weights: Floats, capacity_m3s: float, bin_count: int) -> Floats:
    """Half by how often each surplus occurs and half by its size, so that rare storms get bins too."""
    telling_m3s = np.clip(surplus_m3s, LEAST_SURPLUS * capacity_m3s, MOST_SURPLUS * capacity_m3s)
    counts, marks = np.histogram(telling_m3s, 4096, weights=weights)
    blend = np.cumsum(counts) / counts.sum() + np.linspace(0, 1, len(counts))
    edges = np.interp(np.linspace(0, 2, bin_count + 1)[1:-1], blend, marks[1:])
    inside = edges[(edges >= surplus_m3s.min()) & (edges < surplus_m3s.max())]
    return np.unique([float(f"{edge:.4g}") for edge in (*inside, surplus_m3s.max() + 0.1 * capacity_m3s)])


def learn(
    seen: Experience, number: int, station: Station, slots: Times, bin_count: int, grain_m3s: float
) -> Chain:
    """`slots` gives each period's place in the day or week. Outcomes within `grain_m3s` are merged."""
    most_m3s = FLOOD * station.capacity_m3s
    came_m3s = np.clip(seen.flows_m3s[number], -most_m3s, most_m3s)
    usual = usual_flows(came_m3s, slots, int(slots.max()) + 1)
    estimates = COPIES[:, :1] * seen.estimates_m3s[number] - usual[slots]
    # In flows that are too smooth a tiny surplus foretells a storm, and a real sensor would raise false alarms.
    scatter_m3s = 1.5 * np.median(np.abs(estimates[0]))
    missing_m3s = math.sqrt(max((LEAST_SCATTER * station.capacity_m3s) ** 2 - scatter_m3s**2, 0))
    estimates += np.random.default_rng(0).normal(0, missing_m3s, estimates.shape)
    surpluses = COPIES[:, 1:2] * came_m3s - usual[slots]
    spells_m3s = surpluses[0, : len(slots) // 48 * 48].reshape(-1, 48).mean(axis=1)
    steady = not station.fills and spells_m3s.std() < 0.1 * np.abs(usual).mean()
    weights = np.outer(
        STEADY_WEIGHTS if steady else np.minimum(COPIES[:, 2] / len(slots), 1), seen.duration_s
    )
    edges = _edges(estimates, weights, station.capacity_m3s, bin_count)
    bins = np.searchsorted(edges[:-1], estimates)
    grains = np.round(surpluses / max(grain_m3s, np.ptp(surpluses) / 200)).astype(np.int64)
    grains -= grains.min()
    shape = (len(edges), len(edges), int(grains.max()) + 1)
    following = np.concatenate((bins[:, 1:], bins[:, -1:]), axis=1)
    keys = np.ravel_multi_index((bins, following, grains), shape).ravel()
    mass, moment = (
        np.bincount(keys, values.ravel(), math.prod(shape)).reshape(shape)
        for values in (weights, weights * surpluses)
    )
    for empty in np.flatnonzero(mass.sum(axis=(1, 2)) == 0):  # never seen: take it to last, at its worst
        mass[empty, empty, 0], moment[empty, empty, 0] = 1, edges[empty]
    totals, (origins, targets, _) = mass.sum(axis=(1, 2)), np.nonzero(mass)
    centres = moment.sum(axis=(1, 2)) / totals
    outcomes = np.zeros(len(origins), OUTCOME)
    outcomes["next_bin"], outcomes["chance"] = targets, mass[mass > 0] / totals[origins]
    outcomes["error_m3s"] = moment[mass > 0] / mass[mass > 0] - centres[origins]
    return Chain(usual, edges, centres, np.searchsorted(origins, np.arange(len(edges) + 1)), outcomes)
