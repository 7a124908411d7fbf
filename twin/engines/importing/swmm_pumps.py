"""A SWMM model's pumps: their own curves, and the heads that the engine found them to work against."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from twin.engines.importing import fits
from twin.engines.importing.draft import Keys
from twin.engines.importing.swmm_measures import Measures
from twin.engines.sections import lines
from twin.model.curves import Points, kept_straight

RAMP_M = 0.001  # a step in a curve becomes a ramp of this height
HIGHEST_LIFT_M = 2000.0


def _head_curve(points: Points) -> Points:
    points = sorted(points)
    last = max(place for place, (_, flow) in enumerate(points) if flow > 0)
    points = points[: last + 2]
    heads_m, flows_m3s = zip(*points[::-1], strict=True)
    nudge_m3s = max(flows_m3s) * 1e-4  # the twin needs one head for each flow
    rising_m3s = accumulate(flows_m3s, lambda low, high: max(high, low + nudge_m3s))
    curve = [(flow_m3s, max(head_m, 0.0)) for flow_m3s, head_m in zip(rising_m3s, heads_m, strict=True)]
    if curve[0][0] > nudge_m3s:  # in SWMM its least flow holds at any lift
        curve.insert(0, (curve[0][0] - nudge_m3s, HIGHEST_LIFT_M))
    if curve[-1][1] > 0:  # and so does its greatest, with no more head than the lift needs
        curve.append((curve[-1][0] + nudge_m3s, 0.0))
    return kept_straight(curve)


def _stepped(levels_m: list[float], flows_m3s: list[float]) -> Points:
    """Each flow holds up to its level."""
    curve = [(0.0, flows_m3s[0])]
    for level_m, below, above in zip(levels_m, flows_m3s, flows_m3s[1:], strict=False):
        level_m = max(level_m, curve[-1][0] + RAMP_M)
        curve += [(level_m - RAMP_M / 2, below), (level_m + RAMP_M / 2, above)]
    return curve


class Pumps:
    """For `rated`, see `Reading`."""

    def __init__(self, measures: Measures, rated: bool) -> None:
        self._measures, self._rated, self._sewers = measures, rated, measures.sewers
        text = measures.model.text
        self._curve_names = {
            words[0].strip('"').upper(): "".join(words[3:4]).upper() for words in lines(text, "PUMP")
        }
        self._curves: dict[str, list[str]] = defaultdict(list)
        for name, *words in lines(text, "CURVE"):
            self._curves[name.upper()] += words
        self._columns = {at: 2 * column for column, at in enumerate(measures.pumps)}
        self.mains: Keys = {}
        self._sharing: dict[tuple[int, int], list[int]] = defaultdict(list)
        for at in measures.pumps:
            self._sharing[self._main(at)].append(at)

    def _main(self, pump: int) -> tuple[int, int]:
        """Pumps of one tank share a main if their water arrives through the same pipe."""
        return self._sewers.pool[self._sewers.links[pump].source], (self._sewers.pipes(pump) or [-1 - pump])[
            -1
        ]

    def _heads_m(self, pump: int) -> np.ndarray:
        """At its inlet and its outlet, in the sampled steps."""
        return self._measures.run.step_heads_m[:, self._columns[pump] : self._columns[pump] + 2].T

    def _volumes_m3(self, pump: int) -> np.ndarray:
        return self._measures.flows_m3s(pump) * self._measures.run.step_s

    def _mean_outlet(self, pump: int) -> Keys:
        """The one outlet level at which it uses the energy that it did."""
        measures, weights = self._measures, self._volumes_m3(pump)
        if weights.sum() <= 0:
            return {"outlet_m": self._sewers.summit_m(pump)}
        floor_m = self._sewers.nodes[self._sewers.pool[self._sewers.links[pump].source]].floor_m
        inlet_m, outlet_m = self._heads_m(pump)
        return {
            "outlet_m": float(
                np.average(floor_m + measures.levels_m(pump) + abs(outlet_m - inlet_m), weights=weights)
            )
        }

    def _rising_main(self, pump: int, flow_m3s: float) -> Keys:
        sewers, sharing = self._sewers, self._sharing[self._main(pump)]
        if sewers.links[pump].target in sewers.tanks:
            return {}
        total_m3s = np.sum([self._measures.flows_m3s(at) for at in sharing], axis=0)
        floor_m = sewers.nodes[sewers.pool[sewers.links[pump].source]].floor_m
        # Any loss in the suction pipe counts as the main's.
        heads_m = [
            floor_m + self._measures.levels_m(at) + np.diff(self._heads_m(at), axis=0)[0] for at in sharing
        ]
        outlet_m, resistance = fits.system_curve(
            sewers.summit_m(pump),
            np.concatenate(heads_m),
            np.tile(total_m3s, len(sharing)),
            np.concatenate([self._volumes_m3(at) for at in sharing]),
        )
        if len(sharing) == 1 or not resistance:
            return {"outlet_m": outlet_m, "friction_m": resistance * flow_m3s**2}
        name = sewers.links[sewers.pipes(pump)[-1]].name
        if sum(main[1] == sewers.pipes(pump)[-1] for main in self._sharing) > 1:
            name += f"_{sewers.nodes[sewers.pool[sewers.links[pump].source]].name}"
        self.mains.setdefault(name, {"friction_m": resistance * flow_m3s**2, "flow_m3s": flow_m3s})
        return {"outlet_m": outlet_m, "main": name}

    def keys(self, pump: int) -> Keys:
        measures, sewers, survey = self._measures, self._sewers, self._measures.survey
        link = sewers.links[pump]
        tank = sewers.pool[link.source]
        kind, *numbers = self._curves.get(self._curve_names[link.name.upper()]) or [""]
        kind, outlet = kind.upper(), self._mean_outlet(pump)
        if not numbers:  # an ideal pump passes all that comes
            return outlet | {"flow_m3s": 2 * float(measures.flows_m3s(pump).max()) or 1.0}
        points = np.array([word for word in numbers if not word.upper().startswith("PUMP")], float).reshape(
            -1, 2
        )
        firsts, flows_m3s = points[:, 0], (points[:, 1] * survey.model_m3s).tolist()
        keys = outlet | {"flow_m3s": max(*flows_m3s, 1e-6), "variable_speed": kind == "PUMP5"}
        grid_m, volumes_m3 = measures.volumes_m3[tank]
        if self._rated and (volume_m3 := self._volumes_m3(pump)).sum() > 0:
            levels_m, flat = measures.levels_m(pump), (grid_m, np.ones(len(grid_m)))
            curve = fits.rating(flat, 0, levels_m, volume_m3, measures.open_s(pump))
            if curve[-1][0] > levels_m.max() + RAMP_M:  # a pump that was short of water could have given more
                curve[-1] = curve[-1][0], max(curve[-1][1], float(measures.flows_m3s(pump).max()))
            return keys | {"level_flow_curve": curve}
        if min(flows_m3s) == max(flows_m3s):
            return keys
        if kind in ("PUMP3", "PUMP5"):
            curve = _head_curve(list(zip((firsts * survey.model_m).tolist(), flows_m3s, strict=True)))
            shape = {"head_curve": curve, "shutoff_power_kw": 0.0, "outlet_m": None}
            return keys | shape | self._rising_main(pump, keys["flow_m3s"])
        levels_m = firsts * survey.model_m + sewers.nodes[link.source].floor_m - sewers.nodes[tank].floor_m
        if kind == "PUMP1":
            levels_m = np.interp(firsts * survey.model_m**3, volumes_m3, grid_m)
        if kind == "PUMP4":
            at_m = np.unique(np.maximum(np.append(levels_m, grid_m[[0, -1]]), 0))
            return keys | {"level_flow_curve": fits.thinned(at_m, np.interp(at_m, levels_m, flows_m3s))}
        return keys | {"level_flow_curve": _stepped(levels_m.tolist(), flows_m3s)}
