"""A day's samples on the twin's own steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pumptwin.shadow.periods import Judged
from pumptwin.shadow.samples import Samples
from twin.conditions import Conditions
from twin.estimation.scales import mean_areas_m2, ratings_m3s, signs
from twin.model.nameplates import notches
from twin.model.plant import Plant
from twin.series import Flags, Floats, Series, Times


@dataclass(frozen=True, eq=False)
class Steps:
    """The readings of one day on the twin's own steps."""

    edges_ms: Times
    usable: Flags
    levels_m: Floats  # at each edge
    settings: Floats  # in each step
    spacing_ms: float  # of the readings that they came from

    def conditions(self, flows_m3s: dict[str, Floats], seed: int, prices: Series | None) -> Conditions:
        flows = {
            name: Series(self.edges_ms, np.where(self.usable, values, np.nan))
            for name, values in flows_m3s.items()
        }
        return Conditions(int(self.edges_ms[0]), int(self.edges_ms[-1]), seed, logged=flows, prices=prices)


def total_up_to(times_ms: Times, edges_ms: Times, amounts: ArrayLike) -> Floats:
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
