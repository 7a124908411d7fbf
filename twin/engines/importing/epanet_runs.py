"""What the importer asks of EPANET. These run in the engine's process, and nodes and links go by their places."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from twin.engines.importing.switching import Control, Trigger
from twin.engines.solver import Drive, Job
from twin.model.curves import Points
from twin.series import Floats

EDGE_M = 0.003  # a probed level stays this far from where EPANET shuts a tank
WORST_PRESSURE_M = 1000.0  # a node that is cut off has a pressure of millions


class TankShape(NamedTuple):
    initial_m: float
    least_m: float
    area_m2: float
    curve: Points


class PumpEnergy(NamedTuple):
    efficiency: float
    curve: Points
    prices: list[float]  # one for each pattern step, repeating


class Survey(NamedTuple):
    tanks: dict[int, TankShape]
    pumps: dict[int, PumpEnergy]
    controls: dict[int, Control]  # of every pump, and each link that a control acts on
    shut: set[int]  # the other links that are closed
    pattern_s: int
    pattern_start_s: int
    demand_charge: float


class Area(NamedTuple):
    """A pressure zone."""

    junctions: list[int]
    tanks: list[int]
    drives: list[int]
    inlets: list[
        list[tuple[int, int]]
    ]  # for each tank, the zone's links at it, with 1 for those drawn towards it


class Run(NamedTuple):
    """A row for each of the engine's steps."""

    edges_s: Floats
    levels_m: Floats  # at its start, by tank
    settings: Floats  # by drive
    flows_m3s: Floats
    powers_kw: Floats
    demands_m3s: Floats  # by zone
    supplies_m3s: Floats  # negative demands
    spilled_m3: float
    totals: dict[str, Any]


def _curve(en: Any, project: Any, index: float, x_unit: float, y_unit: float) -> Points:
    count = en.getcurvelen(project, round(index)) if index else 0
    points = (en.getcurvevalue(project, round(index), at + 1) for at in range(count))
    return [(x * x_unit, y * y_unit) for x, y in points]


def _energy(en: Any, solver: Any, index: int) -> PumpEnergy:
    project = solver.project
    price = solver.link(index, en.PUMP_ECOST) or en.getoption(project, en.GLOBALPRICE)
    pattern = round(solver.link(index, en.PUMP_EPAT) or en.getoption(project, en.GLOBALPATTERN))
    count = en.getpatternlen(project, pattern) if pattern else 0
    return PumpEnergy(
        en.getoption(project, en.GLOBALEFFIC) / 100,
        _curve(en, project, solver.link(index, en.PUMP_ECURVE), solver.flow_m3s, 0.01),
        [price * en.getpatternvalue(project, pattern, at + 1) for at in range(count)] or [price],
    )


def _conditions(en: Any, solver: Any) -> Iterator[tuple[int, str | Trigger]]:
    """Each link with each thing that sets it: a tank's level, the "clock", or "other"."""
    project, nodes = solver.project, solver.layout.nodes

    def level(node: int, value: float, above: bool, setting: float) -> str | Trigger:
        own = nodes[node - 1]
        return Trigger(own.name, value, above, min(max(setting, 0.0), 1.0)) if own.kind == "tank" else "other"

    for number in range(1, en.getcount(project, en.CONTROLCOUNT) + 1):
        kind, link, setting, node, value = en.getcontrol(project, number)
        yield link - 1, level(node, value * solver.length_m, kind == en.HILEVEL, setting) if node else "clock"
    for rule in range(1, en.getcount(project, en.RULECOUNT) + 1):
        premises, thens, elses, _ = en.getrule(project, rule)
        actions = [(True, *en.getthenaction(project, rule, at + 1)) for at in range(thens)]
        actions += [(False, *en.getelseaction(project, rule, at + 1)) for at in range(elses)]
        for at in range(premises):
            _, kind, index, variable, relation, _, value = en.getpremise(project, rule, at + 1)
            for holds, link, status, setting in actions:
                if kind == en.R_NODE and variable in (en.R_LEVEL, en.R_HEAD, en.R_GRADE):
                    level_m = value * solver.length_m - nodes[index - 1].floor_m * (variable != en.R_LEVEL)
                    above = (relation in (en.R_GE, en.R_GT, en.R_ABOVE)) == holds
                    yield (
                        link - 1,
                        level(index, level_m, above, float(status != en.R_IS_CLOSED and setting != 0)),
                    )
                elif (kind, index) != (en.R_LINK, link):
                    yield link - 1, "clock" if variable in (en.R_TIME, en.R_CLOCKTIME) else "other"


def survey(solver: Any) -> Survey:
    from epanet import toolkit as en

    project, layout, length_m = solver.project, solver.layout, solver.length_m
    tanks = {
        at: TankShape(
            solver.node(at + 1, en.TANKLEVEL) * length_m,
            solver.node(at + 1, en.MINLEVEL) * length_m,
            np.pi / 4 * (solver.node(at + 1, en.TANKDIAM) * length_m) ** 2,
            _curve(en, project, solver.node(at + 1, en.VOLCURVE), length_m, length_m**3),
        )
        for at, node in enumerate(layout.nodes)
        if node.kind == "tank"
    }
    pumps = {at: _energy(en, solver, at + 1) for at, link in enumerate(layout.links) if link.kind == "pump"}
    controls = defaultdict(
        Control, {at: Control(timed=bool(solver.link(at + 1, en.LINKPATTERN))) for at in pumps}
    )
    for link, condition in _conditions(en, solver):
        control = controls[link]
        control.timed |= condition == "clock"
        control.other |= condition == "other"
        control.triggers += [condition] if isinstance(condition, Trigger) else []
    shut = {
        at for at in range(len(layout.links)) if at not in controls and not solver.link(at + 1, en.INITSTATUS)
    }
    times = (en.gettimeparam(project, key) for key in (en.PATTERNSTEP, en.PATTERNSTART))
    return Survey(
        tanks, pumps, dict(controls), shut, next(times), next(times), en.getoption(project, en.DEMANDCHARGE)
    )


def watch(solver: Any, duration_s: float, tanks: list[int], drives: list[int], areas: Sequence[Area]) -> Run:
    """Run the whole period under the model's own controls."""
    from epanet import toolkit as en

    owners, links = [0] * len(solver.layout.nodes), [(at, 1.0) for at in drives]
    solver.start(Job(duration_s, tanks=tanks, drives=list(map(Drive, drives)), links=links, owners=owners))
    edges_s, rows, spilled_m3 = [0.0], [], 0.0
    while solver.time_s < duration_s:
        levels_m = solver.levels_m
        solver.solve(duration_s)
        demands = np.array(solver.of_junctions(en.FULLDEMAND)) * solver.flow_m3s
        overflows, flows, powers = np.split(solver.rates, [len(tanks), len(tanks) + len(drives)])
        drawn = ([np.maximum(sign * demands[area.junctions], 0).sum() for area in areas] for sign in (1, -1))
        rows.append((levels_m, solver.settings(), flows, powers * 3600, *drawn))
        spilled_m3 += overflows.sum() * (solver.time_s - edges_s[-1])
        edges_s.append(solver.time_s)
    levels, settings, flows, powers, drawn_m3s, given_m3s = map(np.array, zip(*rows, strict=True))
    return Run(
        np.array(edges_s), levels, settings, flows, powers, drawn_m3s, given_m3s, spilled_m3, solver.totals()
    )


def probe(
    solver: Any,
    area: Area,
    speeds: dict[int, float],
    states: list[int],
    times_s: Floats,
    factors: Floats,
    levels_m: Floats,
) -> tuple[Floats, Floats]:
    """Solve each of these states of a zone at each of these times, factors on demand and levels.

    Gives the zone's demand at each, and by state and then by probe the rows that `PressureZone` describes.
    """
    from epanet import toolkit as en

    from twin.engines.epanet.controls import ControlledLink

    project, layout, length_m = solver.project, solver.layout, solver.length_m
    en.setreport(project, "MESSAGES NO")
    links = [ControlledLink(project, layout.links[at], Drive(at)) for at in area.drives]
    floors = np.array(solver.of_junctions(en.ELEVATION))[area.junctions]
    start_s, multiplier = en.gettimeparam(project, en.PATTERNSTART), en.getoption(project, en.DEMANDMULT)
    limits = [[solver.node(at + 1, key) for key in (en.MINLEVEL, en.MAXLEVEL)] for at in area.tanks]
    for at, limit in zip(area.tanks, limits, strict=True):
        # EPANET shuts a tank only at exactly its top, so the top must be rounded as a level that is set will be.
        limit[1] -= 1e-7
        en.setnodevalue(project, at + 1, en.TANKLEVEL, sum(limit) / 2)
        en.setnodevalue(project, at + 1, en.MAXLEVEL, limit[1])
    count, edge = len(area.drives), EDGE_M / length_m
    found = np.zeros((len(states), len(times_s), len(area.tanks) + 2 * count + 1))
    demands_m3s = np.zeros(len(times_s))
    for (row, state), number in product(enumerate(states), range(len(times_s))):
        en.settimeparam(project, en.PATTERNSTART, start_s + int(times_s[number]))
        en.setoption(project, en.DEMANDMULT, multiplier * factors[number])
        for place, (at, (least, most)) in enumerate(zip(area.tanks, limits, strict=True)):
            level = max(min(levels_m[number, place] / length_m, most - edge), min(least + edge, most))
            en.setnodevalue(project, at + 1, en.TANKLEVEL, most if state >> count + place & 1 else level)
        en.initH(project, en.INITFLOW)
        for place, ((at, _), *others) in enumerate(inlets or [(0, 0)] * 2 for inlets in area.inlets):
            if state >> count + place & 1 and not others and layout.links[at].kind == "pipe":
                en.setlinkvalue(
                    project, at + 1, en.STATUS, 0
                )  # the twin opens it again when water would leave
        for place, (at, link) in enumerate(zip(area.drives, links, strict=True)):
            link.set(speeds[at] * (state >> place & 1), 1.0)
        en.runH(project)
        solver.solves += 1
        demands, heads = (
            np.array(solver.of_junctions(key))[area.junctions] for key in (en.FULLDEMAND, en.HEAD)
        )
        demands_m3s[number] = demands[demands > 0].sum() * solver.flow_m3s
        flows = [sum(sign * solver.link(at + 1, en.FLOW) for at, sign in inlets) for inlets in area.inlets]
        flows += [solver.link(at + 1, en.FLOW) for at in area.drives]
        powers_kw = [solver.link(at + 1, en.ENERGY) * (layout.links[at].kind == "pump") for at in area.drives]
        pressure_m = np.min((heads - floors)[demands > 0] * length_m, initial=WORST_PRESSURE_M)
        found[row, number] = [
            *np.multiply(flows, solver.flow_m3s),
            *powers_kw,
            max(pressure_m, -WORST_PRESSURE_M),
        ]
    en.settimeparam(project, en.PATTERNSTART, start_s)
    en.setoption(project, en.DEMANDMULT, multiplier)
    return demands_m3s, found
