"""How a plant's parts lie in a model. A tank has a node's name, and a pump or valve a link's, in any case."""

from collections.abc import Iterable
from functools import cache

from twin.conditions import Conditions
from twin.engines.models import Model
from twin.engines.solver import Drive, Job, Layout
from twin.engines.swmm import text as swmm_text
from twin.errors import InputError
from twin.model.parts import Link, Pump
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.weather import demand_errors

_ONE_WAY = ("pump", "cv", "prv", "psv")


def _misfit(plant: Plant, model: Model, cause: str) -> InputError:
    return InputError(f"{plant.name} does not fit {model.path}: {cause}".strip())


def _tanks(plant: Plant, model: Model) -> dict[str, int]:
    kinds = ("tank",) if model.engine == "epanet" else ("storage", "junction", "divider")
    nodes, found = model.layout.nodes, {}
    for name in plant.tanks:
        if (place := model.node(name)) is None:
            names = [node.name for node in nodes if node.kind == kinds[0]] or [node.name for node in nodes]
            raise _misfit(plant, model, f"the model has no node for tanks.{name}. {suggest(name, names)}")
        if nodes[place].kind not in kinds:
            raise _misfit(plant, model, f"tanks.{name} is no tank in the model, but {nodes[place].kind}.")
        found[name] = place
    return found


def _drives(plant: Plant, model: Model) -> dict[str, int]:
    links = model.layout.links
    found: dict[str, int] = {}
    for name, part in plant.actuators.items():
        key = f"{'pumps' if (pump := isinstance(part, Pump)) else 'valves'}.{name}"
        if (place := model.link(name)) is None:
            names = [link.name for link in links if (link.kind == "pump") == pump]
            raise _misfit(plant, model, f"the model has no link for {key}. {suggest(name, names)}")
        if (kind := links[place].kind) == "cv" or (kind == "pump") != pump:
            raise _misfit(plant, model, f"{key} is of another kind in the model: {kind}.")
        if place in found.values():
            raise _misfit(plant, model, f"{key} and another part both name {links[place].name}. Remove one.")
        found[name] = place
    return found


def _brooks(plant: Plant, model: Model) -> list[int]:
    """An outfall that the model lacks is the plant's own name for where a link leads."""
    named = {link.outfall for link in plant.links.values()} | {own.outfall for own in plant.spills.values()}
    found = []
    for name in (name for name, kind in plant.outfalls.items() if kind == "brook" and model.engine == "swmm"):
        if (place := model.node(name)) is not None and model.layout.nodes[place].kind == "outfall":
            found.append(place)
        elif name not in named:
            names = [node.name for node in model.layout.nodes if node.kind == "outfall"]
            raise _misfit(plant, model, f"the model has no outfall {name}. {suggest(name, names)}")
    return found


def _spread(labels: dict[int, int], steps: Iterable[tuple[int, int]]) -> dict[int, int]:
    """Each node that the steps reach from a labelled one gets the nearest label."""
    onward: dict[int, list[int]] = {}
    for here, there in steps:
        onward.setdefault(here, []).append(there)
    labels, reached = dict(labels), list(labels)
    for here in reached:
        for there in onward.get(here, ()):
            if there not in labels:
                labels[there] = labels[here]
                reached.append(there)
    return labels


def _owners(layout: Layout, tanks: Iterable[int], drains: bool) -> list[int]:
    """For each node, the tank that it drains to, or else the nearest."""
    up = [(link.target, link.source) for link in layout.links]
    owners = _spread({place: number for number, place in enumerate(tanks)}, up if drains else ())
    owners = _spread(owners, [*up, *((source, target) for target, source in up)])
    return [owners.get(place, 0) for place in range(len(layout.nodes))]


def feeding_tanks(plant: Plant, model: Model) -> dict[str, dict[str, str]]:
    """For an EPANET model's pumps and tanks, the nearest pumped tank whose water reaches each without a pump.

    Those that are nearer to a reservoir are left out.
    """
    layout, tanks = model.layout, _tanks(plant, model)
    steps = [(link.source, link.target) for link in layout.links if link.kind != "pump"]
    steps += [(link.target, link.source) for link in layout.links if link.kind not in _ONE_WAY]
    reservoirs = [place for place, node in enumerate(layout.nodes) if node.kind == "reservoir"]
    pumped = {tanks[pump.to]: pump.to for pump in plant.pumps.values() if pump.to}

    @cache
    def nearest(other_than: str | None) -> dict[int, int]:
        stores = [*reservoirs, *(place for place, name in pumped.items() if name != other_than)]
        return _spread({place: place for place in stores}, steps)

    ends = {
        "pumps": {
            name: nearest(pump.to).get(layout.links[model.link(name) or 0].source)
            for name, pump in plant.pumps.items()
        },
        "tanks": {name: nearest(name).get(place) for name, place in tanks.items()},
    }
    return {
        kind: {name: pumped[at] for name, at in own.items() if at in pumped} for kind, own in ends.items()
    }


def _flow(model: Model, tanks: dict[str, int], name: str, part: Link) -> tuple[int, float]:
    """A pipe or a gate may be drawn against the plant's direction."""
    if (place := model.link(name)) is None:
        return 0, 0.0
    link = model.layout.links[place]
    against = link.target == tanks.get(part.source or "") or link.source == tanks.get(part.to or "")
    return place, -1.0 if against and link.kind != "pump" else 1.0


def job_for(plant: Plant, model: Model, conditions: Conditions, in_control: bool) -> Job:
    """InputError names the first part that the model lacks."""
    tanks, drives, brooks = _tanks(plant, model), _drives(plant, model), _brooks(plant, model)
    layout, swmm, rows = model.layout, model.engine == "swmm", {name: at for at, name in enumerate(tanks)}
    if swmm and conditions.scenario.demand_noise:
        raise InputError(f"{model.path} has no demands. Leave demand_noise out of the scenario.")
    links = [_flow(model, tanks, name, part) for name, part in plant.links.items()]
    to_brook = _spread(dict.fromkeys(brooks, 0), [(link.target, link.source) for link in layout.links])
    faults = {(fault.pump, fault.kind == "capacity") for fault in conditions.scenario.faults}
    depths = swmm_text.switch_depths(model.text) if swmm and faults else {}
    first_demands = {demand.source: name for name, demand in reversed(plant.demands.items())}
    return Job(
        duration_s=conditions.duration_s,
        step_s=plant.model.hydraulic_step_s if plant.model else None,
        in_control=in_control,
        tanks=list(tanks.values()),
        drives=[
            Drive(
                place,
                (pump.efficiency_curve or [(0.0, pump.efficiency)])
                if (pump := plant.pumps.get(name))
                else (),
                depths.get(layout.links[place].name.upper(), (0.0, 0.0)),
                (name, False) in faults,
                (name, True) in faults,
            )
            for name, place in drives.items()
        ],
        links=links,
        owners=_owners(layout, tanks.values(), swmm),
        overflows=brooks,
        counted_twice=[
            (rows[part.source], number)
            for number, (part, (place, sign)) in enumerate(zip(plant.links.values(), links, strict=True))
            if sign and part.source and plant.overflows(part) and layout.links[place].target in to_brook
        ],
        demands=[
            rows[flow.tank] if first_demands.get(flow.tank) == name else -1
            for name, flow in plant.flows.items()
        ],
        demand_factors=demand_errors(conditions).scaled(conditions.scenario.flow_scale).values.tolist(),
        min_pressure_m=plant.model.min_pressure_m if plant.model else 0.0,
    )


def text_for(plant: Plant, model: Model, conditions: Conditions, job: Job) -> str:
    """SWMM's controls and flows can only be changed before it reads them."""
    if model.engine != "swmm":
        return model.text
    text, links = model.text, model.layout.links
    if taken := [links[own.link].name for own in job.drives if own.faulty or own.worn or not job.in_control]:
        text = swmm_text.without_controls(text, taken)
    if not job.in_control and plant.step_s < model.layout.step_s:
        text = swmm_text.with_step(text, plant.step_s)
    return text if (scale := conditions.scenario.flow_scale) == 1 else swmm_text.scaled(text, scale)
