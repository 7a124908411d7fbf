"""The plant file as a drawing: a card for each tank with all that fills and empties it, and a map of a network.

assets/schematic.html draws it, and `showState` in assets/schematic.js puts levels, settings and alarms on it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from pumptwin.report.alarms import by_urgency
from pumptwin.report.events import SCENARIO, Event
from pumptwin.report.page import Schematic, assets
from twin.model.limits import operating_ranges_m
from twin.model.parts import Actuator, Link, Orifice, Pump, Weir
from twin.model.plant import Plant
from twin.wording import amount, listed

if TYPE_CHECKING:
    import polars as pl

MOST_TANKS = 200
MOST_BRANCHES = 16  # on one card
MOST_OPEN_CARDS = 12  # beside a map


class Branch(NamedTuple):
    """One pipe on a card."""

    name: str
    symbol: str  # pump, valve or pipe
    inward: bool
    end: str  # where it comes from or goes to
    rating: str = ""
    drive: int | None = None  # its place among the settings


@dataclass(frozen=True)
class Card:
    name: str
    place: int
    height_m: float
    size: str
    range_m: tuple[float, float]
    marks: list[tuple[str, float]]  # spill and reserve levels, and floats
    branches: list[Branch]


def _flow(flow_m3s: float) -> str:
    return f"{flow_m3s:.3g} m³/s" if flow_m3s >= 0.1 else f"{1000 * flow_m3s:.3g} l/s"


def _far_end(plant: Plant, link: Link, inward: bool) -> str:
    if tank := link.source if inward else link.to or link.outfall:
        return tank
    if plant.overflows(link):
        return "overflow"
    elevation_m = getattr(link, "source_m" if inward else "outlet_m", None)
    return ("source" if inward else "outlet") + ("" if elevation_m is None else f" at {elevation_m:.4g} m")


def _rating(plant: Plant, link: Link) -> str:
    if isinstance(link, Weir):
        return f"weir at {link.crest_m:g} m"
    if isinstance(link, Orifice):
        return f"orifice at {link.invert_m:g} m"
    assert isinstance(link, Actuator)
    flow_m3s, levels_m = getattr(link, "flow_m3s", None), plant.switch_levels(link)
    duty = "on {:.3g}, off {:.3g} m".format(*levels_m) if levels_m else "no switch levels"
    return f"{_flow(flow_m3s) if flow_m3s else 'by its curve'} · {'by the clock' if link.schedule else duty}"


def _branches(plant: Plant) -> dict[str, list[Branch]]:
    """A link is on the card of the tank that works it, and the tank at its other end names that one."""
    branches: dict[str, list[Branch]] = defaultdict(list)
    neighbours: dict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    drives = {name: place for place, name in enumerate(plant.actuators)}
    for name, flow in plant.flows.items():
        kind = (
            "inflow"
            if name in plant.inflows
            else "demand"
            if name in plant.demands
            else "overflows before the tank"
        )
        rating = f"{kind}, {_flow(flow.mean_m3s)}" if flow.mean_m3s else kind
        branches[flow.tank].append(Branch(name, "pipe", name in plant.inflows, "", rating))
    zoned = {link: name for name, zone in plant.zones.items() for link in zone.links}
    for name, link in plant.links.items():
        inward = isinstance(link, Actuator) and link.fills
        own, other = (link.to, link.source) if inward else (link.source, link.to)
        symbol = "pump" if isinstance(link, Pump) else "valve" if name in drives else "pipe"
        end, rating = _far_end(plant, link, inward), _rating(plant, link)
        if name in zoned:  # Its water goes wherever the pressure takes it.
            end, other = f"zone {zoned[name]}", None
        branches[own or ""].append(Branch(name, symbol, inward, end, rating, drives.get(name)))
        if other:
            neighbours[other, not inward][own or ""] = None
    for (tank, inward), others in neighbours.items():
        branches[tank].append(Branch("", "pipe", inward, listed(others, 2)))
    for own_branches in branches.values():
        own_branches.sort(key=lambda branch: (not branch.inward, branch.drive is not None))
        if rest := own_branches[MOST_BRANCHES + 1 :]:
            own_branches[MOST_BRANCHES:] = [Branch(f"and {len(rest) + 1} more", "pipe", False, "")]
    return branches


def _cards(plant: Plant) -> Iterator[Card]:
    branches, ranges_m, spill_m = _branches(plant), operating_ranges_m(plant), plant.spill_levels_m
    for place, (name, tank) in enumerate(list(plant.tanks.items())[:MOST_TANKS]):
        marks = {
            "spill": spill_m[name],
            "reserve": tank.reserve_m or None,
            "high float": tank.high_float_m,
            "low float": tank.low_float_m,
        }
        yield Card(
            name,
            place,
            tank.height_m,
            f"{tank.height_m:g} m high · {amount(tank.volume_m3(tank.height_m))} m³ · floor at {tank.floor_m:g} m",
            ranges_m[name],
            [(label, level_m) for label, level_m in marks.items() if level_m is not None],
            branches[name],
        )


def _map_places(tanks: Sequence[str], pipes: Sequence[tuple[str, str]]) -> dict[str, tuple[int, int]]:
    """The column and row of each joined tank. Water runs to the right, and a tank is level with its first feeder."""
    feeders: dict[str, list[str]] = defaultdict(list)
    for source, target in pipes:
        feeders[target].append(source)
    sources = {source for source, _ in pipes}
    depths: dict[str, tuple[int, int]] = {}
    row = 0

    def place(tank: str, depth: int) -> None:
        nonlocal row
        depths[tank] = depth, row
        for feeder in feeders[tank]:
            if feeder not in depths:
                place(feeder, depth + 1)
        row += depths[tank][1] == row

    # A loop has no last tank, so any of its own will do.
    for tank in sorted((tank for tank in tanks if feeders[tank]), key=lambda tank: tank in sources):
        if tank not in depths:
            place(tank, 0)
    deepest = max((depth for depth, _ in depths.values()), default=0)
    return {tank: (deepest - depth, own_row) for tank, (depth, own_row) in depths.items()}


def schematic_html(plant: Plant) -> str:
    """Safe markup, for a page with schematic.css and schematic.js. It shows no state until `showState` is called."""
    cards = {card.name: card for card in _cards(plant)}
    ends = [(link.source, link.to) for link in plant.links.values()]
    pipes = [
        (source, target) for source, target in dict.fromkeys(ends) if source in cards and target in cards
    ]
    places = _map_places(list(cards), pipes)
    return (
        assets()
        .get_template("schematic.html")
        .render(
            cards=cards,
            pipes=pipes,
            places=places,
            folded=len(places) > MOST_OPEN_CARDS,
            left_out=len(plant.tanks) - len(cards),
        )
    )


def last_moment(
    plant: Plant, trace: "pl.DataFrame", controller: str, events: Sequence[Event] = ()
) -> Schematic:
    """For a report: the plant as that controller left it, or at its first levels where there is no trace."""
    levels_m, settings = [tank.initial_level_m for tank in plant.tanks.values()], [0.0] * len(plant.actuators)
    moment = "at its first levels"
    if len(trace) and len(rows := trace["controller"].eq(controller).arg_true()):
        last, moment = trace.row(rows[-1], named=True), f"as {controller} left it"
        levels_m = [last[f"{name}.level_m"] for name in plant.tanks]
        settings = [last[f"{name}.applied"] for name in plant.actuators]
    caption = f"Drawn from the plant file, {moment}. The bar beside a tank is its operating range."
    # Without their kinds, since they need not stand any longer.
    had = by_urgency([event.spell.alarm for event in events if event.whose in (controller, SCENARIO)])
    alarms = [alarm.to_dict() | {"kind": ""} for alarm in had]
    caption += " Red and amber mark what had an alarm at any time." * bool(alarms)
    return Schematic(
        schematic_html(plant), {"levels_m": levels_m, "settings": settings, "alarms": alarms}, caption
    )
