"""Which column of a log holds which signal of a station.

Signals have the names of a tag map: `well.level`, `p1.running`, `sewer.flow`. A meter on several pumps is
`p1+p2.flow`, and one on them all is a bare `flow`, `power` or `energy`.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

from twin.errors import InputError
from twin.logs.units import Unit, parse_unit, plain, split_header
from twin.model.plant import Plant
from twin.model.schema import suggest

Offered = Mapping[str, Unit | None]

METERED = ("flow", "power", "energy")
# What a column can say of a pump besides whether it runs, and the words that show it in a header.
STATES = {
    "auto": {"auto", "automatic", "mode"},
    "available": {"available", "ready", "healthy"},
    "hand": {"hand", "manual"},
    "tripped": {"trip", "tripped", "fault", "failed", "unavailable"},
}
_OF_PUMPS = ("running", "applied", "current", *METERED)
_SYNONYMS = {"run": "running", "setting": "applied", "speed": "applied"}
_BY_UNIT = {"hz": "applied", "rpm": "applied", "a": "current", "amp": "current", "amps": "current"}
_BY_UNIT |= {
    prefix + unit: word for prefix in ("", "k", "m") for unit, word in (("w", "power"), ("wh", "energy"))
}
_UNIT_IN_NAME = re.compile(r"(?i)(?<![a-z])(kwh|mwh|kw|hz|amps?)(?![a-z/])")
_MEAN = re.compile(r"(?i)(?<![a-z\d])(\d+[ -]?min(ute)?s?|avg|average|mean|value|pv)(?![a-z])")

_LEVEL = {"level", "lvl", "lev", "depth", "lt", "lit", "niveau", "nivel", "füllstand", "pegel", "elevation"}
_FLOW = {"flow", "inflow", "outflow", "discharge", "q", "ft", "fit", "durchfluss"}
_STATE = {"run", "running", "state", "status", "on", "open", "applied", "setting", "betrieb"}
_SPEED = {"speed", "position", "frequency", "freq"}
_QUANTITIES = _FLOW | _STATE | _SPEED | {"power", "energy", "efficiency", "current", "motor"}
_PUMPED = {"pumped", "pumping", "p", "discharge", "delivery", "station", "total", "sum", "main"}
_ENTERING = {"inflow", "inlet", "influent", "incoming"}  # the tank
_LEAVING = {"outflow", "outlet", "effluent", "demand"}
_UNRELATED = re.compile(
    r"min|max|high|low|alarm|fault|trip(ped)?|auto|hand|setpoint|sp|starts?|stop|hours|(run)?time|requested"
    r"|quality|reactive|rated"
)


@dataclass(frozen=True)
class Source:
    """A column. As in a tag map, its value in `unit` is raw x `scale` + `offset`, and `valid` bounds that."""

    header: str
    unit: str | None = None  # None leaves the unit to the log
    scale: float = 1.0
    offset: float = 0.0
    valid: tuple[float, float] | None = None
    guessed: bool = False  # it was found by its header, not named by the user


@lru_cache(100_000)
def _words(text: str) -> tuple[str, ...]:
    """`Pump01_Run` gives p, 1, run."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return tuple("p" if word in ("pump", "pumpe", "pmp") else word.lstrip("0") or "0" for word in words)


@lru_cache(100_000)
def _spellings(header: str) -> str:
    """Its words, and then as `Pump flow 1.2` spells the pumps p1_2 and p12."""
    short = " ".join(word for word in _words(header) if word not in _QUANTITIES)
    return f" {' '.join(_words(header))} | {short} | {re.sub(r'(?<=[0-9]) (?=[0-9])', '', short)} "


def _mentions(header: str, name: str) -> bool:
    return f" {' '.join(_words(name))} " in _spellings(header)


def spelled(header: str, offered: Collection[str]) -> str:
    """The log's own spelling of a header, which a user may give in another case or without its unit."""
    alike = (each for each in offered if plain(header) in (plain(each), plain(split_header(each)[0])))
    return header if header in offered else next(alike, header)


def unit_text(header: str, unit: Unit | None) -> str:
    """The unit that the log gives a column, also where its name only ends in it, as in P1_kW."""
    in_name = _UNIT_IN_NAME.search(header)
    return unit.text if unit else in_name[1] if in_name else ""


def _pump_signal(words: set[str], unit: str, bare_is_flow: bool) -> str | None:
    """What a column with those words in its header says of a pump or valve."""
    quantity = parsed.quantity if (parsed := parse_unit(unit)) else None
    if quantity in ("level", "price") or words & _LEVEL:
        return None
    if quantity == "flow" or (words & _FLOW and len(unit) <= 1 and not words & _STATE):
        return "flow"
    if word := _BY_UNIT.get(plain(unit)):
        return "running" if word == "current" and words & _STATE else word
    if "current" in words and not words & _STATE:
        return "current"
    if words & _SPEED or (unit == "%" and not words - _STATE):
        return "applied"
    if words & _STATE:
        return "running"
    return None if words or unit else "flow" if bare_is_flow else "running"


class _Headers:
    """Searches the headers that nobody has taken yet."""

    def __init__(self, plant: Plant, offered: Offered, unit_given: bool) -> None:
        self.plant, self.unit_given = plant, unit_given
        self.units = {header: unit_text(header, unit) for header, unit in offered.items()}
        self.free = dict.fromkeys(offered)
        # --unit must be meant for some column.
        self.bare_is_flow = unit_given and not any(
            not unit and self.words(h) & _FLOW for h, unit in self.units.items()
        )
        self._names = [*plant.tanks, *plant.actuators, *plant.flows]

    def words(self, header: str, name: str = "") -> set[str]:
        bare = _MEAN.sub(" ", _UNIT_IN_NAME.sub("", split_header(header)[0]))
        return {word for word in _words(bare) if not word.isdigit()} - set(_words(name))

    def quantity(self, header: str) -> str | None:
        unit = parse_unit(self.units[header])
        return unit.quantity if unit else "flow" if self.unit_given and self.words(header) & _FLOW else None

    def naming(self, name: str) -> list[str]:
        longer = [other for other in self._names if _mentions(other, name) and not _mentions(name, other)]
        return [h for h in self.free if _mentions(h, name) and not any(_mentions(h, each) for each in longer)]

    def related(self, headers: list[str], name: str) -> list[str]:
        return [h for h in headers if not any(map(_UNRELATED.fullmatch, self.words(h, name)))]

    def of_tank(self, name: str) -> list[str]:
        def fitness(header: str) -> int:
            words, quantity = self.words(header, name), self.quantity(header)
            says_level = bool(words & _LEVEL or (not words and quantity))
            of_level = quantity in ("level", "state") or plain(self.units[header]) in ("", "ma")
            return of_level * (3 * says_level + (not words) + (quantity == "level"))

        # The only one of its kind need not be named.
        for headers in (self.naming(name), list(self.free) if len(self.plant.tanks) == 1 else []):
            scores = {header: fitness(header) for header in self.related(headers, name)}
            if any(scores.values()):
                return [header for header, score in scores.items() if score == max(scores.values())]
        return []

    def of_pump(self, name: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        meters = [meter for meter, each in self.plant.meters.items() if each.of == name]
        headers = self.naming(name)
        if not headers and len(self.plant.actuators) == 1:
            name, headers = "pump", [h for h in self.free if _mentions(h, "pump") or self.words(h) & _STATE]
        for header in self.related(headers, name):
            words = self.words(header, name)
            word = _pump_signal(words, self.units[header], self.bare_is_flow)
            if word and (word == "energy" or "total" not in words):
                found.setdefault(word, []).append(header)
        for meter in meters if "flow" not in found else ():
            found["flow"] = [header for header in self.naming(meter) if self.quantity(header) == "flow"]
        # A flow without a unit can serve only where nothing else does.
        if found.keys() & {"running", "applied", "power", "current"}:
            found["flow"] = [header for header in found.get("flow", []) if self.quantity(header) == "flow"]
        return found

    def of_flow(self, name: str) -> list[str]:
        column = self.plant.flows[name].column
        if (
            column
            and (header := spelled(column, self.units)) in self.free
            and self.quantity(header) == "flow"
        ):
            return [header]
        meters = [meter for meter, each in self.plant.meters.items() if each.of == name]
        headers = self.related([h for each in (name, *meters) for h in self.naming(each)], name)
        flows = [header for header in dict.fromkeys(headers) if self.quantity(header) == "flow"]
        return [h for h in flows if not any(_mentions(h, link) for link in self.plant.links)]

    def of_station(self, word: str) -> list[str]:
        parts = [*self.plant.links, *self.plant.flows]
        headers = self.related([h for h in self.free if not any(_mentions(h, part) for part in parts)], "")
        if word != "flow":
            return [header for header in headers if _BY_UNIT.get(plain(self.units[header])) == word]
        flows = {h: self.words(h) for h in headers if self.quantity(h) == "flow"}
        rates = [h for h in flows if not getattr(parse_unit(self.units[h]), "volume", None)]
        fills = any(pump.fills for pump in self.plant.pumps.values())
        own, other = (_ENTERING, _LEAVING) if fills else (_LEAVING, _ENTERING)
        likely = [h for h in rates if flows[h] & (_PUMPED | own) or flows[h] <= _FLOW]
        return [header for header in likely if not flows[header] & {*other, "overflow", "spill"}]


def pumps_of(plant: Plant, owner: str) -> list[str]:
    """Those that a signal's owner stands for: one, several as p1+p2, or without a name all pumps."""
    if owner in plant.actuators:
        return [owner]
    return [pump.strip() for pump in owner.split("+")] if owner else list(plant.pumps)


def signal_name(plant: Plant, name: str) -> str | None:
    """The usual spelling of a signal that a log can hold. None for any other name."""
    owner, _, word = name.rpartition(".")
    word = _SYNONYMS.get(word, word)
    if word == "flow" and owner in plant.meters:
        owner = plant.meters[owner].of
    pumps = pumps_of(plant, owner)
    if (
        (word == "level" and owner in plant.tanks)
        or (word == "flow" and owner in plant.flows)
        or (word in (*_OF_PUMPS, *STATES) and owner in plant.actuators)
        or (word in METERED and pumps and all(pump in plant.actuators for pump in pumps))
    ):
        return f"{owner}.{word}" if owner else word
    return None


def _named(plant: Plant, given: Mapping[str, Source], headers: _Headers) -> dict[str, Source]:
    """By signal. The column of a bare pump holds what its header says, and no other may say when it ran."""
    named = {}
    for name, source in given.items():
        if name in plant.tanks or name in plant.flows:
            named[f"{name}.{'level' if name in plant.tanks else 'flow'}"] = source
        elif name not in plant.actuators and (signal := signal_name(plant, name)):
            named[signal] = source
        elif unknown := [pump for pump in pumps_of(plant, name) if pump not in plant.actuators]:
            known = [*plant.tanks, *plant.actuators, *plant.flows]
            owner = unknown[0].rpartition(".")[0]
            known += [f"{owner}.{word}" for word in (*_OF_PUMPS, *STATES)] if owner in plant.actuators else []
            raise InputError(
                f"--column: {plant.name} has no tank, pump or flow {unknown[0]}. {suggest(unknown[0], known)}"
            )
        else:
            header = spelled(source.header, headers.units)
            words = headers.words(header) & _QUANTITIES
            word = _pump_signal(words, headers.units.get(header, ""), headers.bare_is_flow) or "running"
            word = "flow" if name not in plant.actuators and word not in METERED else word
            others = (
                _OF_PUMPS if not source.header else () if word in METERED else ("running", "applied", "flow")
            )
            named = {f"{name}.{other}": Source("") for other in others} | named | {f"{name}.{word}": source}
    return named


def station_columns(
    plant: Plant, offered: Offered, given: Mapping[str, Source], unit_given: bool
) -> tuple[dict[str, Source], list[str]]:
    """The column of each signal, and remarks. A name that is given an empty header has no column."""
    if twice := set(plant.tanks) & {*plant.actuators, *plant.flows}:
        raise InputError(f"A tank and another part are both called {min(twice)}. Rename one to calibrate.")
    headers, remarks = _Headers(plant, offered, unit_given), []
    sources = _named(plant, given, headers)
    for source in sources.values():
        headers.free.pop(spelled(source.header, headers.units), None)

    def take(signal: str, found: list[str], needed: bool) -> None:
        if signal in sources or not found:
            return
        if len(found) == 1:
            sources[signal] = Source(found[0], guessed=True)
            headers.free.pop(found[0], None)
            return
        owner, _, word = signal.rpartition(".")
        label = signal if word in STATES or not needed else owner
        text = f"Several columns could belong to {label}: {', '.join(map(repr, found[:10]))}. "
        if needed:
            raise InputError(f"{text}Choose with --column {label}=HEADER.")
        remarks.append(f"{text}None was used. Choose with --column {label}=HEADER.")

    for pump in plant.actuators:
        for state, words in STATES.items():
            take(
                f"{pump}.{state}", [h for h in headers.naming(pump) if words & headers.words(h, pump)], False
            )
    for pump in plant.actuators:
        found = headers.of_pump(pump)
        for word in ("flow", "applied", "running", "power", "energy", "current"):
            needed = not _shown(plant, sources, pump) and sum(map(bool, found.values())) == 1
            if word != "current" or not _shown(plant, sources, pump):
                take(f"{pump}.{word}", found.get(word, [])[: 1 if word == "current" else None], needed)
    for tank in plant.tanks:
        take(f"{tank}.level", headers.of_tank(tank), True)
    for flow in plant.flows:
        take(f"{flow}.flow", headers.of_flow(flow), False)
    if len({(pump.tank, pump.fills) for pump in plant.pumps.values()}) == 1:
        for words in ({"flow"}, {"power", "energy"}):
            own = {name for name, source in sources.items() if source.header}
            if not all(own & {f"{pump}.{word}" for word in words} for pump in plant.pumps):
                for word in sorted(words, reverse=True):
                    take(word, headers.of_station(word), False)
    _require_essentials(plant, sources, list(offered))
    return {name: each for name, each in sources.items() if each.header}, remarks


def _shown(plant: Plant, sources: Mapping[str, Source], pump: str) -> bool:
    """Whether a column tells when it ran, or the user has said that it never did."""
    own = [sources.get(f"{pump}.{word}") for word in _OF_PUMPS]
    shared = (
        pump in pumps_of(plant, name.removesuffix(".flow"))
        for name, source in sources.items()
        if "+" in name and name.endswith(".flow") and source.header
    )
    return all(own) or any(source and source.header for source in own) or any(shared)


def is_spare(plant: Plant, sources: Mapping[str, Source], name: str) -> bool:
    """Whether nobody asked for a column, and the station can be told without it."""
    owner, _, word = name.rpartition(".")
    others = {key: source for key, source in sources.items() if key != name}
    return (
        sources[name].guessed
        and word != "level"
        and (owner not in plant.actuators or _shown(plant, others, owner))
    )


def _require_essentials(plant: Plant, sources: Mapping[str, Source], offered: list[str]) -> None:
    tanks = {name for name in plant.tanks if (source := sources.get(f"{name}.level")) and source.header}
    pumps = [name for name, part in plant.actuators.items() if {part.source, part.to} & tanks]
    for name in [name for name in pumps if not _shown(plant, sources, name)] if tanks else plant.tanks:
        what, remedy = ("state or flow", f", or --column {name}= if it never ran") if tanks else ("level", "")
        if tanks and len(pumps) > 1:
            remedy += f", or --column {'+'.join(pumps[:3])}=HEADER for one meter on several"
        raise InputError(
            f"Found no column for the {what} of {name}. Pass --column {name}=HEADER{remedy}. "
            f"The log has {', '.join(map(repr, offered[:20]))}."
        )
