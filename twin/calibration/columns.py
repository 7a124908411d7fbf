"""Which column of a log belongs to which tank, pump, valve or metered flow."""

import re
from collections.abc import Mapping

from twin.errors import InputError
from twin.logs import Column
from twin.logs.records import Quantity
from twin.logs.units import plain
from twin.plant import Plant
from twin.schema import suggest

_LEVEL = {"level", "lvl", "lev", "depth", "lt", "lit", "niveau", "nivel", "füllstand", "pegel"}
_FLOW = {"flow", "q", "ft", "fit", "discharge", "outflow", "durchfluss"}
_STATE = {"run", "running", "state", "status", "on", "open", "applied", "setting", "betrieb"}
_SPEED = {"speed", "position"}
_UNRELATED = {
    *("min", "max", "high", "low", "alarm", "fault", "trip", "tripped", "auto", "hand", "setpoint", "sp"),
    *(
        "start",
        "starts",
        "stop",
        "hours",
        "time",
        "runtime",
        "total",
        "current",
        "power",
        "requested",
        "quality",
    ),
}


def _words(text: str) -> list[str]:
    """`Pump01_Run` gives p, 1, run."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return ["p" if word in ("pump", "pumpe", "pmp") else word.lstrip("0") or "0" for word in words]


def _mentions(header: str, name: str) -> bool:
    return f" {' '.join(_words(name))} " in f" {' '.join(_words(header))} "


def _fitness(plant: Plant, name: str, header: str, quantity: Quantity | None, unit_given: bool) -> int:
    """How well a header suits a part: 0 for not at all."""
    others = set(_words(re.sub(r"[(\[].*", "", header))) - set(_words(name))
    flow = quantity == "flow" or (quantity is None and unit_given and bool(others & _FLOW))
    if others & _UNRELATED and not flow:
        return 0
    if name in plant.tanks:
        says_level = 2 * bool(others & _LEVEL or not others) + (quantity == "level")
        return says_level if quantity in ("level", None) else 0
    if flow or name in plant.flows:
        return 4 * flow
    if quantity not in ("state", None) or others & _LEVEL:
        return 0
    return (
        3
        if others & _SPEED and quantity
        else 2
        if others & _STATE or not others
        else int(bool(others & _FLOW))
    )


def _find(plant: Plant, name: str, offered: Mapping[str, Quantity | None], unit_given: bool) -> str | None:
    names = [*plant.tanks, *plant.actuators, *plant.flows]
    longer = [other for other in names if _mentions(other, name) and not _mentions(name, other)]
    headers = [h for h in offered if _mentions(h, name) and not any(_mentions(h, other) for other in longer)]
    fitness = {header: _fitness(plant, name, header, offered[header], unit_given) for header in headers}
    if not any(fitness.values()) and [name] in (list(plant.tanks), list(plant.actuators)):
        # The only one of its kind need not be named; but a flow without a name may be any flow.
        kind = "level" if name in plant.tanks else "pump"
        headers = [h for h in offered if kind == "level" or offered[h] != "flow" or _mentions(h, kind)]
        fitness = {
            h: _fitness(plant, name if kind == "level" else kind, h, offered[h], unit_given) for h in headers
        }
    best = [header for header, score in fitness.items() if score and score == max(fitness.values())]
    if len(best) > 1:
        raise InputError(
            f"Several columns could belong to {name}: {', '.join(map(repr, best[:10]))}. "
            f"Choose with --column {name}=HEADER."
        )
    return best[0] if best else None


def station_columns(
    plant: Plant,
    offered: Mapping[str, Quantity | None],
    given: Mapping[str, str],
    unit_given: bool,
    level_unit: str,
) -> dict[str, Column]:
    """Columns by the names of the plant's parts. A name given with an empty header has no column."""
    names = [*plant.tanks, *plant.actuators, *plant.flows]
    if twice := set(plant.tanks) & {*plant.actuators, *plant.flows}:
        raise InputError(f"A tank and another part are both called {min(twice)}. Rename one to calibrate.")
    for name in given:
        if name not in names:
            raise InputError(
                f"--column: {plant.name} has no tank, pump or flow {name}. {suggest(name, names)}"
            )
    headers = {
        name: given[name] if name in given else _find(plant, name, offered, unit_given) for name in names
    }
    tanks = [name for name in plant.tanks if headers[name]]
    needed = [name for name, part in plant.actuators.items() if {part.source, part.to} & set(tanks)]
    for name in needed if tanks else plant.tanks:
        if headers[name] is None or not tanks:
            what = "level" if name in plant.tanks else "state or flow"
            remedy = "" if name in plant.tanks else f", or --column {name}= if it never ran"
            raise InputError(
                f"Found no column for the {what} of {name}. Pass --column {name}=HEADER{remedy}. "
                f"The log has {', '.join(map(repr, list(offered)[:20]))}."
            )

    def column(name: str, header: str) -> Column:
        if name in plant.tanks:
            return Column(header, "level", level_unit)
        stated = offered.get(header) or {offered[h] for h in offered if plain(h).startswith(plain(header))}
        words = set(_words(header))
        unlabelled = stated in ({None}, set()) and not words & _STATE and (unit_given or bool(words & _FLOW))
        if name in given:
            return Column(
                header,
                "flow" if name in plant.flows or stated in ("flow", {"flow"}) or unlabelled else "state",
            )
        return Column(header, "flow" if stated == "flow" or (unlabelled and words & _FLOW) else "state")

    return {name: column(name, header) for name, header in headers.items() if header}
