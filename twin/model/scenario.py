"""The scenario file: faults and weather to put a plant through."""

import os
from datetime import date, datetime
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from twin.clock import instant_ms
from twin.durations import seconds
from twin.errors import InputError
from twin.files import read_toml
from twin.model.parts import Fraction, NotNegative, Number, Positive, require
from twin.model.plant import Plant
from twin.model.schema import Format, Table, suggest

_SIZES = {"capacity": "capacity", "noise": "sigma_m", "drift": "drift_m_per_h"}
SENSOR_FAULTS = ("noise", "stuck", "drift", "dead")


def _moment_ms(at: str | date, start_ms: int, zone: str) -> int:
    relative = isinstance(at, str) and at[4:5] != "-"
    return start_ms + round(seconds(str(at)) * 1000) if relative else instant_ms(at, zone)


def _checked_moment(given: object) -> object:
    remedy = 'give the time from the start, as "36h", or a date and time, as "2024-08-01 06:00".'
    if not isinstance(given, str | date):  # pydantic would read a number as seconds since 1970
        raise ValueError(remedy)
    try:
        _moment_ms(given, 0, "UTC")
    except InputError:
        raise ValueError(f"{given!r} is no time: {remedy}") from None
    return given


def _checked_duration(given: object) -> object:
    seconds(str(given))
    return given


class Fault(Table):
    """One fault of a pump or of a tank's level sensor, from the time `at` and for `duration`."""

    kind: Literal["trip", "hand", "off", "capacity", "noise", "stuck", "drift", "dead"]
    pump: str | None = None
    tank: str | None = None
    at: Annotated[str | datetime | date, BeforeValidator(_checked_moment)] = "0s"
    duration: Annotated[str, BeforeValidator(_checked_duration)] | None = None
    capacity: Fraction | None = None
    sigma_m: Positive | None = None
    drift_m_per_h: Number | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        subject, other = ("tank", "pump") if self.kind in SENSOR_FAULTS else ("pump", "tank")
        require(
            getattr(self, subject) and not getattr(self, other), f"a {self.kind} fault names one {subject}."
        )
        for kind, key in _SIZES.items():
            require(
                (getattr(self, key) is not None) == (self.kind == kind), f'{key} goes with kind = "{kind}".'
            )
        return self

    def period_ms(self, start_ms: int, zone: str) -> tuple[int, float]:
        begins_ms = _moment_ms(self.at, start_ms, zone)
        return begins_ms, begins_ms + round(seconds(self.duration) * 1000) if self.duration else float("inf")


class Storms(Table):
    """A daily pattern on every flow, and storms on every inflow, in proportion to its flow_m3s."""

    per_week: Annotated[NotNegative, Field(le=200)] = 1.5
    peak_ratio: Positive = 1.5  # the median storm's peak, over the dry-weather flow
    peak_spread: Annotated[NotNegative, Field(le=2)] = 0.5
    rise_h: Annotated[Positive, Field(le=240)] = 2.0
    clustering: Annotated[Fraction, Field(le=0.9)] = 0.4  # the chance that a storm follows hard on the last
    daily_swing: Fraction = 0.3


class Scenario(Table):
    """What a run meets besides the plant's usual flows: a scale on them, noise on the demands, storms and faults."""

    format: Format = 1
    flow_scale: NotNegative = 1.0
    demand_noise: Annotated[NotNegative, Field(le=0.5)] = 0.0  # the standard deviation of each hour's factor
    storms: Storms | None = None
    faults: list[Fault] = Field([], max_length=100_000)

    def check_names(self, plant: Plant) -> None:
        parts = {"tank": dict.fromkeys(plant.tanks), "pump": dict.fromkeys(plant.actuators)}
        for number, fault in enumerate(self.faults):
            key = "tank" if fault.tank else "pump"
            if (name := getattr(fault, key)) not in parts[key]:
                remedy = suggest(name, list(parts[key]))
                raise InputError(f"faults.{number}.{key}: {plant.name} has no {key} called {name}. {remedy}")


ScenarioLike = Scenario | str | os.PathLike[str] | None


def load_scenario(scenario: ScenarioLike, plant: Plant) -> Scenario:
    if scenario is None or isinstance(scenario, Scenario):
        scenario = scenario or Scenario.model_validate({})
        scenario.check_names(plant)
        return scenario
    loaded = read_toml(scenario, Scenario)
    try:
        loaded.check_names(plant)
    except InputError as error:
        raise InputError(f"{scenario}: {error}") from None
    return loaded
