"""From a study file to its cases and trainings. Each has a key made of everything that its numbers depend on."""

import glob
import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

from controllers.policy import AGENTS
from plc_programs.readers.formats import is_program
from pumptwin.api.inputs import conditions_for
from pumptwin.api.train import check_options, generated_s
from pumptwin.fleet.controller_files import ControllerFiles, code_digest, file_digest
from pumptwin.fleet.design import MAX_SEED, ControllerEntry, Design, Faults, Flows, Inflow
from pumptwin.fleet.work import VOTE
from twin.clock import instant_ms
from twin.conditions import Conditions
from twin.errors import InputError
from twin.logs import LogOptions
from twin.model.plant import Plant, bundled_plants, load_plant
from twin.model.scenario import Scenario, Storms, load_scenario
from twin.model.schema import suggest

MAX_CASES = 1_000_000


def _key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([code_digest(), parts], default=str).encode()).hexdigest()[:24]


@dataclass(frozen=True, eq=False)
class Source:
    """One plant's flows, not yet read."""

    plant: Plant
    flows: Flows
    default_duration: str | float
    key: str

    def read(self) -> Conditions:
        flows = self.flows
        return conditions_for(
            self.plant,
            log=flows.log,
            column=flows.column,
            options=LogOptions(**flows.model_dump(include=set(LogOptions.__dataclass_fields__))),
            duration=flows.duration,
            default_duration=self.default_duration,
            regime=flows.regime,
            storms=flows.storms,
        )

    def period_ms(self) -> tuple[float, float]:
        flows, zone = self.flows, self.flows.timezone or self.plant.timezone
        return (
            instant_ms(flows.start, zone) if flows.start else -math.inf,
            instant_ms(flows.end, zone) if flows.end else math.inf,
        )


@dataclass(frozen=True, eq=False)
class Training:
    station: str
    source: Source
    agent: str
    options: Mapping[str, Any]
    seed: int  # of the study

    @cached_property
    def key(self) -> str:
        return _key(self.station, self.source.key, self.agent, self.options, self.seed)

    @property
    def file(self) -> str:
        station = re.sub(r"[^\w-]", "_", self.station)[:40]
        return f"policies/{station}-{self.agent}-{self.key}.safetensors"

    def conditions(self, read: Conditions) -> Conditions:
        """No case has this seed, so an agent is never tested on the weather that it learned from."""
        return replace(read, seed=self.seed + MAX_SEED)


@dataclass(frozen=True, eq=False)
class Case:
    labels: Mapping[str, Any]  # plant, controller, inflow, faults and seed
    source: Source
    scenario: Scenario
    voters: list[str | Training]
    shipped: ControllerFiles
    tags: str | None
    guard: bool
    compiled: bool

    @cached_property
    def key(self) -> str:
        voters = [voter if isinstance(voter, str) else voter.key for voter in self.voters]
        scenario, seed = self.scenario.model_dump_json(), self.labels["seed"]
        return _key(self.source.key, scenario, seed, voters, self.shipped.digests, self.tags, self.guard)

    @property
    def trainings(self) -> list[Training]:
        return [voter for voter in self.voters if isinstance(voter, Training)]

    def conditions(self, read: Conditions) -> Conditions:
        storms: Storms | None = self.scenario.storms or read.scenario.storms
        return replace(
            read, seed=self.labels["seed"], scenario=self.scenario.model_copy(update={"storms": storms})
        )


def _plants(design: Design, home: Path) -> dict[str, Plant]:
    """By the names of their files."""
    plants = {}
    for entry in design.plants:
        found = [entry] if (home / entry).is_file() else glob.glob(entry, root_dir=home, recursive=True)  # noqa: PTH207
        if not found and entry not in bundled_plants():
            raise InputError(f"plants: no file or bundled plant matches {entry}.")
        for file in sorted(found) or [entry]:
            if (name := Path(file).stem) in plants:
                raise InputError(f"plants: two are called {name}. Rename one file.")
            plants[name] = load_plant(home / file if found else entry)
    chosen: dict[str, ControllerEntry | Inflow | Faults] = {
        **{f"controllers.{controller.label}": controller for controller in design.controllers},
        **{f"inflows.{name}": inflow for name, inflow in design.inflows.items()},
        **{f"faults.{name}": faults for name, faults in design.faults.items()},
    }
    for key, table in chosen.items():
        for name in set(table.plants or ()) - plants.keys():
            raise InputError(f"{key}.plants: the study has no plant {name}. {suggest(name, list(plants))}")
    return plants


class _Station:
    """Works out one plant's cases."""

    def __init__(self, name: str, plant: Plant, design: Design, home: Path, digest: Any) -> None:
        self.name, self.plant, self.design, self.home, self.digest = name, plant, design, home, digest
        self.inflows = {name: table for name, table in design.inflows.items() if self.takes(table)}
        self.faults = {name: table for name, table in design.faults.items() if self.takes(table)}
        self.controllers = [controller for controller in design.with_baseline if self.takes(controller)]
        if not (self.inflows and self.faults and self.takes(design.with_baseline[0])):
            raise InputError(f"{name} is left with no inflow, no faults or no baseline. Check each `plants`.")

    def takes(self, table: ControllerEntry | Inflow | Faults) -> bool:
        return table.plants is None or self.name in table.plants

    def fill(self, text: str) -> str:
        return text.replace("{plant}", self.name)

    def source(self, flows: Flows, default_duration: str | float) -> Source:
        column = flows.column
        given = flows.model_dump(include=set(Flows.model_fields), exclude_defaults=True)
        if column:
            filled = {k: self.fill(v) for k, v in column.items()} if isinstance(column, dict) else None
            given["column"] = filled or self.fill(str(column))
        log = flows.log and str(self.home / self.fill(flows.log))
        logs = [self.digest(Path(file)) for file in (log, self.plant.tariff.log) if file]
        plant = self.plant.model_dump_json(exclude={"tariff": {"log"}})
        key = _key(plant, given | {"log": bool(log)}, logs, default_duration)
        return Source(self.plant, Flows.model_validate(given | {"log": log}), default_duration, key)

    def training_source(self, name: str, test: Source) -> Source:
        flows = self.inflows[name].train or self.design.train
        if flows is None and test.flows.log and not test.flows.start:
            raise InputError(
                f"inflows.{name}: agents train on the part of the log before `from`. Add from, or a `train` table."
            )
        if flows is None:
            period = {"start": None, "end": test.flows.start} if test.flows.log else {"duration": None}
            flows = self.inflows[name].model_copy(update=period)
        source = self.source(flows, generated_s(self.plant))
        logs = [self.digest(Path(each.flows.log)) for each in (source, test) if each.flows.log]
        if len(logs) == 2 and logs[0] == logs[1]:
            starts, ends = zip(source.period_ms(), test.period_ms(), strict=True)
            if max(starts) < min(ends):
                raise InputError(
                    f"inflows.{name}: it overlaps the training period. Part them with from and to."
                )
        return source

    def scenario(self, name: str) -> Scenario:
        table = self.faults[name]
        inline = Scenario.model_validate({key: getattr(table, key) for key in Scenario.model_fields})
        try:
            return load_scenario(self.home / self.fill(table.file) if table.file else inline, self.plant)
        except InputError as error:
            raise InputError(
                f"faults.{name}: {error} To apply it to some plants only, add `plants`."
            ) from None

    def voters(
        self, controller: ControllerEntry, shipped: ControllerFiles
    ) -> Iterator[tuple[str | ControllerEntry, bool]]:
        """Each voter as a worker names it, or the agent to train; and whether it is compiled."""
        listed = {other.label: other for other in self.design.controllers if other.use in AGENTS}
        is_vote = controller.use.startswith(VOTE)
        for entry in controller.use.removeprefix(VOTE).split(",") if is_vote else [controller.use]:
            use = self.fill(entry.strip())
            module, _, name = use.rpartition(":")
            if use in AGENTS or (is_vote and use in listed):
                agent = listed.get(use, ControllerEntry(use=use)) if is_vote else controller
                check_options(agent.use, agent.options)
                yield agent, True
            elif controller.options:
                raise InputError(f"options are for an agent that the study trains, which {use} is not.")
            elif use in ("plc", "optimum", "retuned"):
                yield use, use == "plc"
            elif is_program(self.home / use) and (self.home / use).exists():
                yield shipped.add_program(self.home / use), False
            elif (self.home / use).is_file():
                yield shipped.add(self.home / use), True
            elif module and name.isidentifier():
                yield f"{shipped.add_module(module)}:{name}", False
            else:
                known = ["plc", *AGENTS, "optimum", "retuned"]
                raise InputError(f"there is no file or controller {use}. {suggest(use, known)}")

    def cases(self) -> Iterator[Case]:
        scenarios = {name: self.scenario(name) for name in self.faults}
        packed = []
        for controller in self.controllers:
            shipped = ControllerFiles(self.home)
            try:
                voters, compiled = zip(*self.voters(controller, shipped), strict=True)
                tags = controller.tags and shipped.add(self.home / self.fill(controller.tags))
                for file in controller.files:
                    shipped.add(self.home / self.fill(file))
            except InputError as error:
                raise InputError(f"controllers.{controller.label}: {error}") from None
            packed.append((controller, voters, shipped, tags, all(compiled)))
        learns = any(isinstance(voter, ControllerEntry) for _, voters, *_ in packed for voter in voters)
        for inflow, table in self.inflows.items():
            source = self.source(table, "30d")
            training_flows = self.training_source(inflow, source) if learns else source
            for faults, seed, (controller, voters, shipped, tags, runs_compiled) in product(
                scenarios, self.design.seeds, packed
            ):
                labels = {
                    "plant": self.name,
                    "controller": controller.label,
                    "inflow": inflow,
                    "faults": faults,
                }
                ready = [
                    voter
                    if isinstance(voter, str)
                    else Training(self.name, training_flows, voter.use, voter.options, seed)
                    for voter in voters
                ]
                yield Case(
                    labels | {"seed": seed},
                    source,
                    scenarios[faults],
                    ready,
                    shipped,
                    tags,
                    controller.guard,
                    runs_compiled,
                )


def list_cases(design: Design, home: Path) -> list[Case]:
    """Those that share a log come together, so that each log is read once."""
    digest = cache(file_digest)
    stations = [_Station(name, plant, design, home, digest) for name, plant in _plants(design, home).items()]
    count = len(design.seeds) * sum(len(s.inflows) * len(s.faults) * len(s.controllers) for s in stations)
    if count > MAX_CASES:
        raise InputError(f"that makes {count:,} cases, and the limit is {MAX_CASES:,}. Split the study.")
    return [case for station in stations for case in station.cases()]
