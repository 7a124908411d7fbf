"""The study file. Paths are relative to it, and `{plant}` in a path or column stands for each plant's name."""

from datetime import date, datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from twin.logs import LogOptions
from twin.model.parts import require
from twin.model.scenario import Scenario
from twin.model.schema import Format, Table

MAX_SEED = 10**9
BASELINE = "plc"

Moment = Annotated[str, BeforeValidator(lambda at: at.isoformat() if isinstance(at, date | datetime) else at)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=MAX_SEED)]


def _numbered(seeds: Any) -> Any:
    if type(seeds) is not int:
        return seeds
    require(1 <= seeds <= 100_000, "give from 1 to 100,000 seeds, or list them.")
    return list(range(seeds))


class Flows(Table):
    """A log, or generated flows. The keys are the options of `run` and `replay`."""

    duration: str | None = None
    regime: str | None = None
    storms: bool = False
    log: str | None = None
    column: str | dict[str, str] | None = None
    unit: str | None = None
    timezone: str | None = None
    start: Moment | None = Field(None, alias="from")
    end: Moment | None = Field(None, alias="to")
    date_order: str | None = None
    max_gap: str | None = None
    decimal: str | None = None
    where: dict[str, str | int] | None = None
    stamps: str | None = None
    true_unit: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.log:
            require(
                not (self.duration or self.regime), "a log sets its own flows and length. Use from and to."
            )
        else:
            keys = {"column", *LogOptions.__dataclass_fields__} - {"start"}
            require(
                not keys & self.model_fields_set, "column, unit, to and the like describe a log. Add log."
            )
        return self


class Inflow(Flows):
    plants: list[str] | None = None  # all, if not given
    train: Flows | None = None


class Faults(Scenario):
    """A scenario, written here or in a file of its own."""

    plants: list[str] | None = None
    file: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        inline = self.model_fields_set - {"plants", "file"}
        require(not (self.file and inline), "give a scenario file or the scenario's keys, not both.")
        return self


class ControllerEntry(Table):
    use: str  # what --controller takes, or the name of an agent to train
    name: str | None = None
    options: dict[str, Any] = {}
    tags: str | None = None
    files: list[str] = []  # what a user's class opens
    guard: bool = True
    plants: list[str] | None = None

    @property
    def label(self) -> str:
        return self.name or self.use


Listed = Annotated[
    ControllerEntry, BeforeValidator(lambda use: {"use": use} if isinstance(use, str) else use)
]


class Design(Table):
    format: Format = 1
    name: str | None = None
    plants: list[str] = Field(min_length=1)
    controllers: list[Listed] = Field([], max_length=1000)
    seeds: Annotated[list[Seed], BeforeValidator(_numbered), Field(min_length=1)] = [0]
    inflows: dict[str, Inflow] = Field(
        default_factory=lambda: {"normal": Inflow.model_validate({})}, min_length=1
    )
    faults: dict[str, Faults] = Field(
        default_factory=lambda: {"none": Faults.model_validate({})}, min_length=1
    )
    train: Flows | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        labels = [controller.label for controller in self.controllers]
        for label in labels:
            require(labels.count(label) == 1, f"controllers: {label} is listed twice. Give one a name.")
        require(len(set(self.seeds)) == len(self.seeds), "seeds: one is listed twice. Remove it.")
        return self

    @property
    def with_baseline(self) -> list[ControllerEntry]:
        """The baseline, which is the level switches unless a controller takes its name, and then the rest."""
        listed = {controller.label: controller for controller in self.controllers}
        return list(({BASELINE: ControllerEntry(use=BASELINE)} | listed).values())
