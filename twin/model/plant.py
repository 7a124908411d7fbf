"""The plant file: a whole network, checked, and where to find one."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import Field, ValidationInfo, field_validator, model_validator

from twin.clock import Zone
from twin.errors import InputError
from twin.files import read_toml
from twin.model.flows import Demand, Flow, Inflow, Spill
from twin.model.key_units import in_si
from twin.model.parts import (
    Actuator,
    Duty,
    GuardAssumptions,
    Link,
    Main,
    Meter,
    Number,
    Orifice,
    Pump,
    Tank,
    Valve,
    Weir,
    require,
)
from twin.model.rules import Rules, check_caps, check_rules
from twin.model.schema import Format, Table, suggest
from twin.model.steps import fine_step_s
from twin.model.tariff import Tariff
from twin.model.zones import Origin, PressureZone

BUNDLED = Path(__file__).with_name("plants")
MAX_PARTS = 20_000
MAX_STEPS_IN_TRANSIT = 10_000_000
_WATER_TABLES = ("inflows", "demands", "spills", "pumps", "valves", "orifices", "weirs")
NAMED_TABLES = ("tanks", *_WATER_TABLES, "mains", "zones", "duty", "meters", "rules")
# What `import` takes from a run of the engine, and so finds a little different in other weather
_MEASURED = {"area_m2", "volume_curve", "flow_m3s", "level_flow_curve", "head_curve", "friction_m", "main"}
_MEASURED |= {"source_m", "outlet_m", "travel_time_s", "efficiency"}
_NUMBERS = re.compile(r"\[\n((?: +[-\d.e+]+,\n)+) *\]")

Name = Annotated[str, Field(min_length=1, max_length=100)]
Interval = Annotated[Number, Field(ge=0.001, le=86_400)]


class Plant(Table):
    """A plant file, checked: tanks, flows, pumps and the rest, each by name. `changed` gives an altered copy."""

    format: Format = 1
    name: Annotated[str, Field(max_length=200)] = "Plant"
    timezone: Zone = "UTC"
    step_s: Interval = 0.0  # left out, it is chosen once the rest has been checked
    control_interval_s: Interval | None = None
    model: Origin | None = None
    outfalls: dict[Name, Literal["works", "brook"]] = {}
    tanks: dict[Name, Tank] = Field(min_length=1)
    inflows: dict[Name, Inflow] = {}
    demands: dict[Name, Demand] = {}
    spills: dict[Name, Spill] = {}
    pumps: dict[Name, Pump] = {}
    valves: dict[Name, Valve] = {}
    orifices: dict[Name, Orifice] = {}
    weirs: dict[Name, Weir] = {}
    mains: dict[Name, Main] = {}
    zones: dict[Name, PressureZone] = {}
    duty: dict[Name, Duty] = {}
    meters: dict[Name, Meter] = {}
    rules: dict[Name, Rules] = {}  # by tank
    tariff: Tariff = Field(default_factory=lambda: Tariff.model_validate({}))
    guard: GuardAssumptions = Field(default_factory=GuardAssumptions)

    @property
    def step_ms(self) -> int:
        return round(self.step_s * 1000)

    @property
    def step_given(self) -> bool:
        return "step_s" in self.model_fields_set

    @property
    def control_interval_ms(self) -> int:
        return round((self.control_interval_s or self.step_s) * 1000)

    @property
    def actuators(self) -> dict[str, Actuator]:
        """Pumps, then valves: the order of every list of settings."""
        return {**self.pumps, **self.valves}

    @property
    def links(self) -> dict[str, Link]:
        return {**self.pumps, **self.valves, **self.orifices, **self.weirs}

    @property
    def flows(self) -> dict[str, Flow]:
        return {**self.inflows, **self.demands, **self.spills}

    def overflows(self, part: Link | Spill) -> bool:
        """Whether what it carries is overflow: to a brook, or with no outfall named, over a weir or by flooding."""
        if part.outfall:
            return self.outfalls[part.outfall] == "brook"
        return isinstance(part, Spill) or (isinstance(part, Weir) and not part.to)

    @property
    def storm_outlets(self) -> set[str]:
        """The pumps and valves to a brook, at tanks that others empty in dry weather."""
        parts = self.actuators
        tanks = {name: part.source for name, part in parts.items() if part.outfall and self.overflows(part)}
        spilling = set(tanks.values())
        others = (part for name, part in parts.items() if part.source in spilling and name not in tanks)
        emptied = {part.source for part in others if not part.fills and self.switch_levels(part)}
        return {name for name, tank in tanks.items() if tank in emptied}

    @property
    def spill_levels_m(self) -> dict[str, float]:
        """The level at which each tank begins to overflow."""
        levels_m = {name: tank.height_m for name, tank in self.tanks.items()}
        sills = [(weir, weir.crest_m) for weir in self.weirs.values()]
        for opening, sill_m in (*sills, *((own, own.invert_m) for own in self.orifices.values())):
            if self.overflows(opening):
                levels_m[opening.source] = min(levels_m[opening.source], sill_m)
        return levels_m

    @property
    def closed_tanks(self) -> set[str]:
        """Those of pressure zones. They shut their own inlets when full, and so never spill."""
        return {tank for zone in self.zones.values() for tank in zone.tanks}

    def switch_levels(self, actuator: Actuator) -> tuple[float, float] | None:
        """Its start and stop levels: its own, else its tank's target. A standby pump has none."""
        if actuator.start_level_m is not None and actuator.stop_level_m is not None:
            return actuator.start_level_m, actuator.stop_level_m
        target_m = self.tanks[actuator.tank].target_level_m
        return None if target_m is None else (target_m, target_m)

    def fingerprint(self) -> str:
        """Identifies what a policy depends on: the tanks' shapes, the pumps and valves, and the timing.

        Operating rules are left out, since the guard holds them for any policy.
        """
        tuning = {"initial_level_m", "start_level_m", "stop_level_m", "fallback_setting"}
        tuning |= {"operating_range_m", "max_starts_per_day"}  # the guard holds these for any policy
        tuning |= {"sensor_range_m", "rated_hz"}  # these only describe signals
        tuning |= {"spill_weight", "fallback_inflow_m3s", "widest_setting"}
        tuning |= {"shutoff_power_kw"}  # so that setting it to 0 keeps a plant of format 1 as it was
        tuning |= {"on_setting", "initially_on", "schedule"} | (_MEASURED if self.imported_network else set())
        parts: list[object] = [
            [name, part.model_dump(exclude=tuning, exclude_defaults=True)]
            for name, part in (*self.tanks.items(), *self.actuators.items())
        ]
        parts += [self.imported_network] if self.imported_network else []
        text = json.dumps([self.step_ms, self.control_interval_ms, parts], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def imported_network(self) -> str:
        """The digest that `import` gave it. A plant written by hand has none, even with other keys of `[model]`."""
        return self.model.network if self.model else ""

    def to_toml(self) -> str:
        text = tomli_w.dumps({"format": 1} | self.model_dump(by_alias=True, exclude_defaults=True))
        return _NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())[:-1]}]", text)

    def changed(self, **tables: object) -> "Plant":
        """A checked copy with some keys replaced: `plant.changed(pumps={"p1": {"flow_m3s": 0.6}})`.

        None removes a key or a whole part.
        """

        def merge(old: dict[str, object], new: dict[str, object]) -> dict[str, object]:
            new = in_si(new, [key for key, value in old.items() if not isinstance(value, dict)])
            merged = old | new
            for key, value in new.items():
                if isinstance(value, dict) and isinstance(earlier := old.get(key), dict):
                    merged[key] = merge(earlier, value)
            return {key: value for key, value in merged.items() if value is not None}

        chosen = set() if self.step_given else {"step_s"}
        own = self.model_dump(by_alias=True, exclude_defaults=True, exclude=chosen)
        return Plant.model_validate(merge(own, tables))

    @field_validator(*NAMED_TABLES, mode="before")
    @classmethod
    def _check_named(cls, given: object, about: ValidationInfo) -> object:
        named = isinstance(given, dict) and all(isinstance(part, dict | Table) for part in given.values())
        require(named, f"give each a table with a name, as in [{about.field_name}.NAME].")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(len(self.tanks) + len(self.links) + len(self.flows) <= MAX_PARTS, f"over {MAX_PARTS} parts.")
        self._check_names()
        self._check_levels()
        self._check_rules()
        if not self.step_given:
            vars(self)["step_s"] = fine_step_s(self.tanks, self.links.values(), self.control_interval_s)
        require(
            abs(self.step_s * 1000 - self.step_ms) < 1e-6, "step_s must be a whole number of milliseconds."
        )
        require(
            self.control_interval_ms % self.step_ms == 0, "control_interval_s must be a multiple of step_s."
        )
        require(
            sum(link.travel_time_s for link in self.links.values()) <= MAX_STEPS_IN_TRANSIT * self.step_s,
            f"travel_time_s adds up to over {MAX_STEPS_IN_TRANSIT} steps. Use a longer step_s.",
        )
        return self

    def _check_names(self) -> None:
        def known(key: str, name: str | None, names: Collection[str], what: str) -> None:
            if name is not None and name not in names:
                raise ValueError(f"{key}: there is no {what} called {name}. {suggest(name, list(names))}")

        taken: dict[str, object] = {}
        for table in _WATER_TABLES:
            for name, part in getattr(self, table).items():
                require(
                    name not in taken, f"{table}.{name}: {taken.get(name)} has that name too. Rename one."
                )
                taken[name] = table
                known(f"{table}.{name}.from", getattr(part, "source", None), self.tanks, "tank")
                known(f"{table}.{name}.to", getattr(part, "to", None), self.tanks, "tank")
                known(f"{table}.{name}.at", getattr(part, "at", None), self.tanks, "tank")
                known(f"{table}.{name}.outfall", getattr(part, "outfall", None), self.outfalls, "outfall")
        actuators = self.actuators
        for name, zone in self.zones.items():
            for key, parts, what in (
                ("tanks", self.tanks, "tank"),
                ("links", actuators, "pump or valve"),
                ("demands", self.demands, "demand"),
            ):
                for member in getattr(zone, key):
                    known(f"zones.{name}.{key}", member, parts, what)
            for member in zone.links:
                link = actuators[member]
                plain = not (link.level_flow_curve or getattr(link, "head_curve", None) or link.travel_time_s)
                require(
                    plain,
                    f"zones.{name}.links: the zone gives the flow of {member}. Remove its curve or delay.",
                )
        for name, pump in self.pumps.items():
            known(f"pumps.{name}.main", pump.main, self.mains, "main")
        for name, meter in self.meters.items():
            known(f"meters.{name}.of", meter.of, taken, "link, inflow or demand")
        for name in self.rules:
            known(f"rules.{name}", name, self.tanks, "tank")
        grouped: set[str] = set()
        for name, duty in self.duty.items():
            for member in duty.pumps:
                known(f"duty.{name}.pumps", member, self.pumps, "pump")
                require(member not in grouped, f"duty.{name}.pumps: {member} is listed twice. Remove one.")
                grouped.add(member)
            work = {(self.pumps[member].tank, self.pumps[member].fills) for member in duty.pumps}
            require(len(work) == 1, f"duty.{name}.pumps: all must fill, or all empty, the same tank.")
        standby = grouped - {duty.pumps[0] for duty in self.duty.values()}
        for name, pump in self.pumps.items():
            require(
                self.switch_levels(pump) or name in standby,
                f"pumps.{name}: give start_level_m and stop_level_m, or list it as a standby under duty.",
            )
        for name, valve in self.valves.items():
            require(
                self.switch_levels(valve),
                f"valves.{name}: give start_level_m and stop_level_m, or give its tank a target_level_m.",
            )

    def _check_levels(self) -> None:
        for table, keys in (
            ("pumps", ("start_level_m", "stop_level_m", "dry_run_m")),
            ("valves", ("start_level_m", "stop_level_m")),
            ("orifices", ("invert_m",)),
            ("weirs", ("crest_m",)),
        ):
            for name, part in getattr(self, table).items():
                for key in keys:
                    tank = part.tank if key.endswith("level_m") else part.source
                    if (level_m := getattr(part, key)) is not None:
                        require(
                            level_m <= self.tanks[tank].height_m,
                            f"{table}.{name}.{key} is above the top of {tank}. Measure it from the tank's floor.",
                        )

    def _check_rules(self) -> None:
        worked: dict[str, dict[str, Actuator]] = {name: {} for name in self.rules}
        for name, part in self.actuators.items():
            worked.get(part.tank, {})[name] = part
        zoned = {name for zone in self.zones.values() for name in zone.links}
        for name, rules in self.rules.items():
            try:
                check_rules(rules, name, self.tanks[name], worked[name])
                if zoned.isdisjoint(worked[name]):  # else their own curves do not give their flows
                    check_caps(rules, name, worked[name], self.tanks, self.mains)
            except ValueError as error:
                raise ValueError(f"rules.{name}: {error}") from None


PlantLike = Plant | str | os.PathLike[str]


def bundled_plants() -> list[str]:
    """The names that `load_plant` takes in place of a file."""
    return sorted(file.stem for file in BUNDLED.glob("*.toml"))


def load_plant(plant: PlantLike) -> Plant:
    """Read a plant file, or the bundled plant of that name. A Plant is given back as it is.

    InputError names the file, the key and the remedy.
    """
    if isinstance(plant, Plant):
        return plant
    path = Path(plant)
    if not path.is_file():
        if str(plant) not in bundled_plants():
            raise InputError(
                f"There is no plant file or bundled plant {plant}. {suggest(str(plant), bundled_plants())}"
            )
        path = BUNDLED / f"{plant}.toml"
    loaded = read_toml(path, Plant)
    if loaded.tariff.log:
        return loaded.changed(tariff={"log": str((path.parent / loaded.tariff.log).resolve())})
    return loaded
