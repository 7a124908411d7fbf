"""Conduits and junctions, collapsed into the routes that lead from one tank to the next."""

import math
from collections import defaultdict
from dataclasses import dataclass

from twin.engines.swmm.model import Model, Part
from twin.model.parts import GRAVITY

LEAST_SLOPE = 0.0005
USUAL_N = 0.013
# The area of a section, over its height times its width.
_FULLNESS = {"RECT_CLOSED": 1.0, "RECT_OPEN": 1.0, "TRIANGULAR": 0.5, "PARABOLIC": 2 / 3, "ARCH": 0.79}
_FULLNESS |= {"HORIZ_ELLIPSE": math.pi / 4, "VERT_ELLIPSE": math.pi / 4, "RECT_ROUND": 0.9}


@dataclass(frozen=True)
class Pipe:
    """A conduit, as round barrels of the same area."""

    name: str
    to: str
    length_m: float
    diameter_m: float
    barrels: int
    upper_m: float  # the elevations of its ends
    lower_m: float
    manning_n: float
    hazen_williams_c: float | None
    minor_losses: float
    pressurised: bool

    @property
    def area_m2(self) -> float:
        return self.barrels * math.pi / 4 * self.diameter_m**2

    @property
    def speed_m_s(self) -> float:
        """By gravity, full or half full."""
        slope = max((self.upper_m - self.lower_m) / self.length_m, LEAST_SLOPE)
        return float((self.diameter_m / 4) ** (2 / 3) * math.sqrt(slope) / self.manning_n)

    def friction_m(self, flow_m3s: float) -> float:
        speed_m_s, radius_m = flow_m3s / self.area_m2, self.diameter_m / 4
        if self.hazen_williams_c:
            slope = (speed_m_s / (0.849 * self.hazen_williams_c * radius_m**0.63)) ** 1.852
        else:
            slope = (self.manning_n * speed_m_s) ** 2 / radius_m ** (4 / 3)
        return float(slope * self.length_m + self.minor_losses * speed_m_s**2 / (2 * GRAVITY))


@dataclass(frozen=True)
class Route:
    pipes: tuple[Pipe, ...]
    end: str  # a tank, an outfall or a dead end
    tank: str | None


def travel_time_s(pipes: tuple[Pipe, ...]) -> int:
    """A full main passes a change of flow on at once."""
    return round(sum(pipe.length_m / pipe.speed_m_s for pipe in pipes if not pipe.pressurised))


def _diameter_m(model: Model, section: Part) -> float:
    height_m, width_m = section.height * model.m, section.parameter_2 * model.m
    if section.shape == "TRAPEZOIDAL":
        area_m2 = height_m * (width_m + height_m * (section.parameter_3 + section.parameter_4) / 2)
    else:
        area_m2 = _FULLNESS.get(section.shape, 0) * height_m * width_m
    if section.shape not in ("CIRCULAR", "FORCE_MAIN"):
        model.assume(
            "taken as a round pipe of about the same size, or of 1 m if it gives none.", section.link
        )
    return float(2 * math.sqrt(area_m2 / math.pi) if area_m2 > 0 else height_m if height_m > 0 else 1.0)


def _pipe(model: Model, conduit: Part) -> Pipe:
    section = model.look_up(model.sections, conduit.name, "cross-section", conduit.name)
    upper_m, lower_m = (
        model.floor_m(node) + model.offset_m(offset, node)
        for node, offset in (
            (conduit.from_node, conduit.offset_upstream),
            (conduit.to_node, conduit.offset_downstream),
        )
    )
    forced, loss = section.shape == "FORCE_MAIN", model.losses.get(conduit.name)
    hazen_williams = forced and model.options.get("FORCE_MAIN_EQUATION", "H-W") == "H-W"
    if forced and not hazen_williams:
        model.assume("friction follows its Manning's n, not the Darcy-Weisbach roughness.", conduit.name)
    if conduit.flow_max > 0 or (loss and loss.seepage_rate):
        model.leave_out("a conduit's flow limit or seepage.", conduit.name)
    if not conduit.length > 0:
        raise ValueError("its length must be above 0")
    if not conduit.roughness > 0:
        model.assume(f"it gives no roughness of its own, so Manning's n is {USUAL_N}.", conduit.name)
    return Pipe(
        conduit.name,
        conduit.to_node,
        conduit.length * model.m,
        _diameter_m(model, section),
        max(section.n_barrels, 1),
        upper_m,
        lower_m,
        conduit.roughness if conduit.roughness > 0 else USUAL_N,
        section.parameter_2 if hazen_williams else None,
        loss.entrance + loss.exit + loss.average if loss else 0.0,
        forced or lower_m > upper_m,
    )


class Sewers:
    """`tanks` are the storage units, and the junctions that fork or from which more than conduits draw."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.pipes: dict[str, Pipe] = {}
        self.leaving: dict[str, list[Pipe]] = defaultdict(list)
        self.touching: dict[str, list[Part]] = defaultdict(list)
        drawn = {link.from_node for link in model.links.values() if link.section != "CONDUITS"}
        self.tanks = {
            name: node for name, node in model.nodes.items() if node.section == "STORAGE" or name in drawn
        }
        for name, link in model.links.items():
            self.touching[link.from_node].append(link)
            self.touching[link.to_node].append(link)
            if link.section == "CONDUITS":
                with model.reading(f"conduit {model.spelt(name)}"):
                    self.pipes[name] = _pipe(model, link)
                self.leaving[link.from_node].append(self.pipes[name])
        self._onward = {node: self._main_pipe(node) for node in self.leaving if node not in self.tanks}
        for node in [node for node in self._onward if self._forks(node)]:
            self.tanks[node] = model.nodes[node]
            del self._onward[node]
        for node, main in self._onward.items():
            for pipe in self.leaving[node]:
                if pipe is not main:
                    model.leave_out(
                        "a branch: all the flow takes the lowest other pipe from its node.", pipe.name
                    )

    def _main_pipe(self, node: str) -> Pipe:
        diverted = getattr(self.model.nodes[node], "link", None)
        return min(self.leaving[node], key=lambda pipe: (pipe.name == diverted, pipe.upper_m, -pipe.area_m2))

    def _forks(self, node: str) -> bool:
        """Whether it is a junction where the way that water takes decides which tank, if any, gets it."""
        pipes = self.leaving[node]
        branches = self.model.nodes[node].section == "JUNCTIONS" and len(pipes) > 1
        return branches and len({self._follow(pipe.to).tank for pipe in pipes}) > 1

    def _follow(self, node: str) -> Route:
        passed: dict[str, Pipe] = {}
        while node in self._onward and node not in passed:
            passed[node] = self._onward[node]
            node = passed[node].to
        return Route(tuple(passed.values()), node, node if node in self.tanks else None)

    def route(self, node: str) -> Route:
        """Where water that enters a node goes."""
        route = self._follow(node)
        if not route.tank and self.model.nodes[route.end].section != "OUTFALLS":
            self.model.assume("no conduit leads on from here, so its water leaves the plant.", route.end)
        return route

    def stage_m(self, node: str) -> float:
        """The level of the water at an outfall; elsewhere, the floor."""
        model, outfall = self.model, self.model.nodes[node]
        kind = outfall.kind if outfall.section == "OUTFALLS" else ""
        stage = outfall.elevation
        if kind == "FIXED":
            stage = float(outfall.data)
        elif kind == "TIDAL":
            stages = [stage for _, stage in model.curve(outfall.data, node)]
            stage = sum(stages) / len(stages)
            model.assume("the tide stands at its mean.", node)
        elif kind == "TIMESERIES":
            model.leave_out("an outfall's series of stages. It discharges freely.", node)
        return float(max(stage, outfall.elevation) * model.m)
