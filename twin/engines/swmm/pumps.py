"""Pumps: their curves, and the rising mains that they deliver through."""

from collections import defaultdict
from itertools import accumulate, takewhile

import numpy as np
from scipy.optimize import brentq

from twin.engines.swmm.model import Keys, Model, Part
from twin.engines.swmm.sewers import Pipe, Route, Sewers
from twin.model.curves import Points, kept_straight
from twin.model.parts import Tank

RAMP_M = 0.001  # a step in a curve becomes a ramp of this height
Pipes = tuple[Pipe, ...]


def _head_curve(model: Model, name: str, points: Points, most_lift_m: float) -> Points:
    points = sorted((head * model.m, flow * model.m3s) for head, flow in points)
    points = points[: next((place + 1 for place, (_, flow) in enumerate(points) if flow == 0), None)]
    heads_m, flows_m3s = zip(*points[::-1], strict=True)
    nudge_m3s = max(flows_m3s) * 1e-4  # the twin needs one head for each flow
    curve = list(
        zip(accumulate(flows_m3s, lambda low, high: max(high, low + nudge_m3s)), heads_m, strict=True)
    )
    if curve[0][0] > nudge_m3s and most_lift_m > curve[0][1]:
        model.assume("its lift can pass the top of its curve, where its least flow holds, as in SWMM.", name)
        curve.insert(0, (curve[0][0] - nudge_m3s, 2 * most_lift_m))
    return kept_straight(curve)


def _stepped(levels_m: list[float], flows_m3s: list[float]) -> Points:
    """Each flow holds up to its level."""
    curve = [(0.0, flows_m3s[0])]
    for level_m, below, above in zip(levels_m, flows_m3s, flows_m3s[1:], strict=False):
        level_m = max(level_m, curve[-1][0] + RAMP_M)
        curve += [(level_m - RAMP_M / 2, below), (level_m + RAMP_M / 2, above)]
    return curve


def delivery(model: Model, pump: Part, well: Tank, most_lift_m: float) -> Keys:
    """The keys that say how much it moves. Every pump gets a flow_m3s, to which friction refers."""
    points, kind = model.curve(pump.curve_name, pump.name), model.curves[pump.curve_name].kind
    firsts, flows_m3s = [x for x, _ in points], [flow * model.m3s for _, flow in points]
    keys: Keys = {"flow_m3s": max(flows_m3s), "variable_speed": kind == "PUMP5"}
    if not kind.startswith("PUMP") or keys["flow_m3s"] <= 0:
        raise ValueError(f"{model.spelt(pump.curve_name)} is not a pump curve with a flow")
    if min(flows_m3s) == max(flows_m3s):
        return keys
    if kind in ("PUMP3", "PUMP5"):
        curve = _head_curve(model, pump.name, points, most_lift_m)
        return keys | {"head_curve": curve}
    levels_m = [depth * model.m for depth in firsts]
    if kind == "PUMP1":
        grid_m = np.linspace(0, well.height_m, 200)
        volumes = [well.volume_m3(level_m) / model.m**3 for level_m in grid_m]
        levels_m = np.interp(firsts, volumes, grid_m).tolist()
    curve = list(zip(levels_m, flows_m3s, strict=True)) if kind == "PUMP4" else _stepped(levels_m, flows_m3s)
    return keys | {"level_flow_curve": curve}


def rising_main(route: Route) -> Pipes:
    """The pipes that run full: all as far as the last of the first pressurised stretch."""
    lead = len(
        list(takewhile(lambda pipe: pipe.upper_m == pipe.lower_m and not pipe.pressurised, route.pipes))
    )
    forced = len(list(takewhile(lambda pipe: pipe.pressurised, route.pipes[lead:])))
    return route.pipes[: lead + forced] if forced else ()


def outlet_m(sewers: Sewers, pump: Part, route: Route) -> float:
    """The elevation that its water has to reach, before any level in a tank."""
    main = rising_main(route)
    node = main[-1].to if main else pump.to_node
    # A free outlet is taken to run half full.
    return max([sewers.stage_m(node), *(pipe.lower_m + pipe.diameter_m / 2 for pipe in main)])


def _duty_flows_m3s(pumps: list[Keys], lifts_m: list[float], own: list[Pipes], shared: Pipes) -> list[float]:
    """Each pump's flow while all run from full wells, which is when friction decides a spill."""

    def flows_m3s(main_loss_m: float) -> list[float]:
        found = []
        for pump, lift_m, pipes in zip(pumps, lifts_m, own, strict=True):
            flows, heads_m = np.transpose(pump.get("head_curve") or [(pump["flow_m3s"], 0)])
            trials = np.linspace(flows[-1], flows[0], 100)
            spare_m = np.interp(trials, flows, heads_m) - lift_m - [_loss_m(pipes, flow) for flow in trials]
            found.append(max(float(np.interp(main_loss_m, spare_m, trials)), pump["flow_m3s"] / 10))
        return found

    most_m = _loss_m(shared, sum(flows_m3s(0))) + 1
    return flows_m3s(brentq(lambda loss_m: _loss_m(shared, sum(flows_m3s(loss_m))) - loss_m, 0, most_m))


def _loss_m(pipes: Pipes, flow_m3s: float) -> float:
    return sum(pipe.friction_m(flow_m3s) for pipe in pipes)


def add_friction(model: Model, pumps: Keys, routes: dict[str, Route], lifts_m: dict[str, float]) -> Keys:
    """Give each pump the loss in its own pipes. Returns the mains that pumps share."""
    groups: dict[str, dict[str, Pipes]] = defaultdict(dict)
    for name in pumps:
        if pipes := rising_main(routes[name]):
            groups[model.spelt(pipes[-1].name)][name] = pipes
    mains = {}
    for main, members in groups.items():
        first, *others = members.values()
        shared = tuple(pipe for pipe in first if others and all(pipe in pipes for pipes in others))
        own = [tuple(pipe for pipe in pipes if pipe not in shared) for pipes in members.values()]
        with model.reading(f"conduit {main}"):
            flows_m3s = _duty_flows_m3s(
                [pumps[n] for n in members], [lifts_m[n] for n in members], own, shared
            )
        if shared:
            mains[main] = {"flow_m3s": sum(flows_m3s), "friction_m": _loss_m(shared, sum(flows_m3s))}
        for name, pipes, flow_m3s in zip(members, own, flows_m3s, strict=True):
            pumps[name] |= {"flow_m3s": flow_m3s, "friction_m": _loss_m(pipes, flow_m3s)}
            pumps[name]["main"] = main if shared else None
            model.assume(
                "its rising main is always full, and loses head with the square of the flow. Only pipes that "
                "all the pumps on a main use count as shared.",
                name,
            )
    return mains
