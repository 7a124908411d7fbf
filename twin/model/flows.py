"""The tables of a plant file that describe inflows and demands."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from twin.clock import TimeOfDay
from twin.model.parts import Fraction, NotNegative, Positive, require
from twin.model.schema import Table

Hourly = Annotated[list[NotNegative], Field(min_length=24, max_length=24)]


class Peak(Table):
    at: TimeOfDay
    flow_m3s: NotNegative
    sigma_h: Positive


class Spikes(Table):
    per_day: Annotated[Positive, Field(le=1000)]
    flow_m3s: NotNegative
    duration_s: Annotated[Positive, Field(le=604_800)]


class Flow(Table):
    """What an inflow or a demand does when no log feeds it."""

    flow_m3s: NotNegative | None = None
    column: str | None = None
    regime_means_m3s: dict[Literal["low", "normal", "high"], NotNegative] | None = None
    gamma_shape: Positive | None = None
    switch_probability: Fraction = 0.0
    hourly_factors: Hourly | None = None
    weekend_hourly_factors: Hourly | None = None
    peaks: list[Peak] = Field([], max_length=48)
    weekend_peaks: list[Peak] | None = Field(None, max_length=48)
    noise_m3s: NotNegative = 0.0
    correlation_s: NotNegative = 0.0
    spikes: Spikes | None = None

    @property
    def tank(self) -> str:
        raise NotImplementedError

    @property
    def mean_m3s(self) -> float:
        return self.regime_means_m3s["normal"] if self.regime_means_m3s else self.flow_m3s or 0.0

    @model_validator(mode="after")
    def _check_regimes(self) -> Self:
        if self.regime_means_m3s is not None:
            require(len(self.regime_means_m3s) == 3, "regime_means_m3s needs low, normal and high.")
            require(self.flow_m3s is None, "give flow_m3s or regime_means_m3s, not both.")
        return self


class Inflow(Flow):
    to: str

    @property
    def tank(self) -> str:
        return self.to


class Demand(Flow):
    source: str = Field(alias="from")
    gravity_coefficient: Positive | None = None  # m3/s at a level of 1 m
    max_flow_m3s: Positive | None = None

    @property
    def tank(self) -> str:
        return self.source

    @property
    def drains_freely(self) -> bool:
        """With no flow of its own to ask for, it takes what gravity gives."""
        asks = self.flow_m3s is not None or self.regime_means_m3s or self.peaks or self.column
        return self.gravity_coefficient is not None and not asks


class Spill(Flow):
    """Water that leaves the network outside any tank. It is counted at one, unless it goes to the works."""

    at: str
    outfall: str | None = None  # none for flooding

    @property
    def tank(self) -> str:
        return self.at
