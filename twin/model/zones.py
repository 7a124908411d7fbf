"""The tables of a plant file that `import` fills from an engine: pressure zones, and the model itself."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from twin.model.parts import NotNegative, Number, Positive, require
from twin.model.schema import Table
from twin.series import Floats

MAX_STATES = 1024
_BOOSTED_SHARE = 0.5  # of a link's flow, that other tanks must lose for it to be a booster
_UNEXPLAINED_SHARE = 0.05  # of the largest flow, which is more than the table is out


def quadratic_terms(inputs: Floats) -> Floats:
    """What each number in a row of `PressureZone.states` multiplies, for inputs along the last axis."""
    first, second = np.triu_indices(inputs.shape[-1])
    return np.concatenate(
        (np.ones_like(inputs[..., :1]), inputs, inputs[..., first] * inputs[..., second]), -1
    )


class Origin(Table):
    """The model that a plant was imported from."""

    file: Annotated[str, Field(max_length=300)] = ""
    network: Annotated[str, Field(max_length=64)] = (
        ""  # a digest of its pipes and parts, without weather or dates
    )
    mismatch: Annotated[str, Field(max_length=5000)] = (
        ""  # why the twin must not be used in place of the engine
    )
    # For runs in EPANET itself
    min_pressure_m: NotNegative = 0.0
    hydraulic_step_s: Positive | None = None


class PressureZone(Table):
    """Pipes under pressure between tanks, in which pumps interact.

    `states` has an entry for each number whose bits say, from the lowest, which of `links` are on, then which of
    `tanks` are full. Its rows are each tank's net inflow and each link's flow in m3/s, each link's kW, and the
    least pressure in m at which water is drawn. A row is a quadratic in the tanks' levels over their heights and
    the demand over `demand_m3s`: see `quadratic_terms`. A full tank's level has no terms.
    """

    tanks: list[str] = Field(min_length=1)
    links: list[str] = []
    demands: list[str] = []
    demand_m3s: Positive = 1.0
    hydraulic_step_s: Annotated[NotNegative, Field(le=86_400)] = (
        0.0  # flows hold this long, if nothing switches
    )
    states: list[list[list[Number]]] = Field(max_length=MAX_STATES)

    @model_validator(mode="after")
    def _check(self) -> Self:
        tanks, links = len(self.tanks), len(self.links)
        rows, terms = tanks + 2 * links + 1, (tanks + 2) * (tanks + 3) // 2
        require(
            len(self.states) == 2 ** (tanks + links)
            and all([len(row) for row in state] == [terms] * rows for state in self.states),
            "states does not fit the zone's tanks and links. Import the model again.",
        )
        return self

    def _usual_m3s(self) -> tuple[Floats, Floats]:
        """The tanks' inflows and the links' flows in each combination of links, at half height and usual demand."""
        tanks, links = len(self.tanks), len(self.links)
        rows = np.array(self.states[: 2**links]) @ quadratic_terms(np.append(np.full(tanks, 0.5), 1))
        return rows[:, :tanks], rows[:, tanks : tanks + links]

    def sources(self) -> dict[str, str]:
        """The tank that each booster draws down, through the zone's pipes."""
        (inflows_m3s, flows_m3s), found = self._usual_m3s(), {}
        for place, name in enumerate(self.links):
            on = np.arange(len(flows_m3s)) >> place & 1 == 1
            losses_m3s = inflows_m3s[~on].mean(axis=0) - inflows_m3s[on].mean(axis=0)
            if losses_m3s.clip(0).sum() > _BOOSTED_SHARE * flows_m3s[on, place].mean() > 0:
                found[name] = self.tanks[int(losses_m3s.argmax())]
        return found

    def is_one_station(self) -> bool:
        """Whether it has one tank, which gains what its links bring less the demand, and nothing else."""
        inflows_m3s, flows_m3s = self._usual_m3s()
        other_m3s = inflows_m3s[:, 0] - flows_m3s.sum(axis=1) + self.demand_m3s * bool(self.demands)
        scale_m3s = max(np.abs(inflows_m3s).max(), flows_m3s.max(initial=0))
        return len(self.tanks) == 1 and bool(np.abs(other_m3s).max() <= _UNEXPLAINED_SHARE * scale_m3s)
