"""Which column of a log belongs to which tank, pump, valve or metered flow."""

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from twin.errors import InputError
from twin.estimation.switch_events import RUNNING
from twin.logs import Column, Log
from twin.logs.records import Quantity
from twin.logs.units import plain, split_header
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.series import Floats, Series

Offered = Mapping[str, Quantity | None]

_LEVEL = {"level", "lvl", "lev", "depth", "lt", "lit", "niveau", "nivel", "füllstand", "pegel"}
_FLOW = {"flow", "inflow", "outflow", "discharge", "q", "ft", "fit", "durchfluss"}
_STATE = {"run", "running", "state", "status", "on", "open", "applied", "setting", "betrieb"}
_SPEED = {"speed", "position"}
_UNRELATED = re.compile(
    r"min|max|high|low|alarm|fault|trip(ped)?|auto|hand|setpoint|sp|starts?|stop|hours|(run)?time|total|current"
    r"|power|requested|quality"
)


@lru_cache(100_000)
def _words(text: str) -> tuple[str, ...]:
    """`Pump01_Run` gives p, 1, run."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return tuple("p" if word in ("pump", "pumpe", "pmp") else word.lstrip("0") or "0" for word in words)


def _mentions(header: str, name: str) -> bool:
    return f" {' '.join(_words(name))} " in f" {' '.join(_words(header))} "


def _fitness(plant: Plant, name: str, header: str, quantity: Quantity | None) -> int:
    """How well a header suits a part: 0 for not at all."""
    words = {word for word in _words(split_header(header)[0]) if not word.isdigit()} - set(_words(name))
    if any(map(_UNRELATED.fullmatch, words)):
        return 0
    if name in plant.tanks:
        says_level = 2 * bool(words & _LEVEL or not words) + (quantity == "level")
        return says_level if quantity in ("level", None) else 0
    if name in plant.flows:
        return quantity == "flow" and not any(_mentions(header, link) for link in plant.links)
    if quantity in ("level", "price") or words & _LEVEL:
        return 0
    # From the least to the most that it tells of a pump.
    tells = [words & _FLOW, words & _STATE or not words, words & _SPEED and quantity, quantity == "flow"]
    return max((rank for rank, holds in enumerate(tells, 1) if holds), default=0)


def _naming(plant: Plant, name: str, offered: Offered) -> list[str]:
    names = [*plant.tanks, *plant.actuators, *plant.flows]
    longer = [other for other in names if _mentions(other, name) and not _mentions(name, other)]
    return [h for h in offered if _mentions(h, name) and not any(_mentions(h, other) for other in longer)]


def headers_saying(plant: Plant, name: str, words: set[str], offered: Offered) -> list[str]:
    """Those that name a part, and hold one of the words besides."""
    return [h for h in _naming(plant, name, offered) if words & set(_words(h)) - set(_words(name))]


def _find(plant: Plant, name: str, offered: Offered) -> str | None:
    fitness = {
        header: _fitness(plant, name, header, offered[header]) for header in _naming(plant, name, offered)
    }
    # The only one of its kind need not be named; but a flow without a name may be any flow.
    if not any(fitness.values()) and list(plant.tanks) == [name]:
        fitness = {header: _fitness(plant, name, header, offered[header]) for header in offered}
    elif not any(fitness.values()) and list(plant.actuators) == [name]:
        headers = [h for h in offered if _mentions(h, "pump") or _STATE & set(_words(h))]
        fitness = {header: _fitness(plant, "pump", header, offered[header]) for header in headers}
    best = [header for header, score in fitness.items() if score and score == max(fitness.values())]
    if len(best) > 1:
        raise InputError(
            f"Several columns could belong to {name}: {', '.join(map(repr, best[:10]))}. "
            f"Choose with --column {name}=HEADER."
        )
    return best[0] if best else None


def _sharing(plant: Plant, name: str) -> list[str]:
    """The pumps of a meter that is given as p1+p2."""
    return [] if name in plant.actuators or "+" not in name else [pump.strip() for pump in name.split("+")]


def station_columns(
    plant: Plant, offered: Offered, given: Mapping[str, str], unit_given: bool, level_unit: str
) -> dict[str, Column]:
    """Columns by the names of the plant's parts. A name given with an empty header has no column."""
    names = [*plant.tanks, *plant.actuators, *plant.flows]
    if twice := set(plant.tanks) & {*plant.actuators, *plant.flows}:
        raise InputError(f"A tank and another part are both called {min(twice)}. Rename one to calibrate.")
    shared = [pump for name in given if name not in names for pump in _sharing(plant, name)]
    for name in [*shared, *(name for name in given if name not in names and not _sharing(plant, name))]:
        if name not in plant.actuators:
            raise InputError(
                f"--column: {plant.name} has no tank, pump or flow {name}. {suggest(name, names)}"
            )
    unitless_flows = [h for h in offered if unit_given and offered[h] is None and _FLOW & set(_words(h))]
    offered = {**offered, **dict.fromkeys(unitless_flows, "flow")}
    headers = {name: _find(plant, name, offered) for name in names if name not in {*given, *shared}} | dict(
        given
    )
    tanks = {name for name in plant.tanks if headers[name]}
    pumps = [name for name, part in plant.actuators.items() if {part.source, part.to} & tanks]
    for name in [name for name in pumps if headers.get(name, "") is None] if tanks else plant.tanks:
        what, remedy = ("state or flow", f", or --column {name}= if it never ran") if tanks else ("level", "")
        if tanks and len(pumps) > 1:
            remedy += f", or --column {'+'.join(pumps[:3])}=HEADER for one meter on several"
        raise InputError(
            f"Found no column for the {what} of {name}. Pass --column {name}=HEADER{remedy}. "
            f"The log has {', '.join(map(repr, list(offered)[:20]))}."
        )

    def column(name: str, header: str) -> Column:
        if name in plant.tanks:
            return Column(header, "level", level_unit)
        spelled = [each for each in offered if plain(header) in (plain(each), plain(split_header(each)[0]))]
        stated, words = offered[spelled[0]] if spelled else None, set(_words(header))
        # --unit must be meant for some column.
        implied = not words & _STATE and (bool(words & _FLOW) or (unit_given and not unitless_flows))
        flow = name not in plant.actuators or stated == "flow" or (stated is None and implied)
        return Column(header, "flow" if flow else "state")

    return {name: column(name, header) for name, header in headers.items() if header}


def split_shared_meters(plant: Plant, log: Log) -> set[str]:
    """Add each pump's part of a meter on several to the log, and return their names.

    The flow's steps show how many run, and they are taken to start in the order in which they were named.
    """
    split: set[str] = set()
    for name in [name for name in log.series if name not in {*plant.tanks, *plant.flows}]:
        if not (pumps := _sharing(plant, name)):
            continue
        rated_m3s = np.array([rated_flow_m3s(plant, plant.actuators[pump]) for pump in pumps])
        (times_ms, flows_m3s), series = log.samples[name], log.series[name]
        steps_m3s = _steps_m3s(flows_m3s, rated_m3s)
        # On a shared main the steps shrink because each pump slows the others, not because the later are weak.
        sizes = (
            rated_m3s
            if any(getattr(plant.actuators[pump], "main", None) for pump in pumps)
            else np.diff(steps_m3s)
        )
        for place, pump in enumerate(pumps):
            shares = np.append(np.zeros(place + 1), sizes[place] / np.cumsum(sizes)[place:])
            log.samples[pump] = times_ms, flows_m3s * shares[_running(flows_m3s, steps_m3s)]
            log.series[pump] = Series(
                series.edges_ms, series.values * shares[_running(series.values, steps_m3s)]
            )
        split.update(pumps)
    return split


def _running(flows_m3s: Floats, steps_m3s: Floats) -> np.typing.NDArray[np.intp]:
    return np.searchsorted((steps_m3s[1:] + steps_m3s[:-1]) / 2, flows_m3s)


def _steps_m3s(flows_m3s: Floats, rated_m3s: Floats) -> Floats:
    """The usual flow with none, one, two... of the pumps running."""
    steps_m3s = np.append(0, np.cumsum(rated_m3s))
    if len(flowing := flows_m3s[flows_m3s > 3 * RUNNING * rated_m3s[0]]):
        steps_m3s *= np.quantile(flowing, 0.1) / rated_m3s[0]
    for _ in range(5):
        counts = _running(flows_m3s, steps_m3s)
        for count in np.unique(counts[counts > 0]):
            steps_m3s[count] = np.median(flows_m3s[counts == count])
    return steps_m3s
