"""The ensemble: each pump takes the median of the voters' settings, which is the majority when there is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twin.errors import InputError
from twin.kernel.compiled import Entry, pointer, record
from twin.kernel.panel import consult, settings_of, thousandths
from twin.kernel.records import PANEL
from twin.model.plant import Plant
from twin.observation import Observation
from twin.outside import attach
from twin.routine import Routine, routine_layout

VOTE = routine_layout(voters_at=int, voter_count=int, sorted_at=int)


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own = record(routine_at, VOTE)
    voters, in_order = pointer(own.voters_at, np.int64), pointer(own.sorted_at, np.float64)
    for voter in range(own.voter_count):
        status = consult(voters[voter], panel_at)
        if status != 0:
            return status
    for drive in range(record(panel_at, PANEL).drive_count):
        total = 0.0
        for voter in range(own.voter_count):
            setting, place = settings_of(voters[voter])[drive], voter
            total += setting
            while place > 0 and in_order[place - 1] > setting:
                in_order[place] = in_order[place - 1]
                place -= 1
            in_order[place] = setting
        # A voter that has failed spoils the vote, so that the failure is not hidden.
        settings_of(routine_at)[drive] = (
            thousandths(in_order[own.voter_count // 2]) if np.isfinite(total) else np.nan
        )
    return 0


@dataclass(frozen=True)
class Vote:
    """A controller that combines the settings of its `voters`. `names` label them in explanations."""

    voters: Sequence[Any]  # controllers, or the names that the command line gives them
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        if len(self.voters) < 3 or len(self.voters) % 2 == 0:
            raise InputError(f"A vote needs an odd number of voters, three or more, not {len(self.voters)}.")

    def routine(self, plant: Plant, seed: int = 0) -> "VoteRoutine":
        names = self.names or [f"voter {number + 1}" for number in range(len(self.voters))]
        return VoteRoutine(plant, [attach(voter, plant, seed) for voter in self.voters], names)


class VoteRoutine(Routine):
    needs_estimate = False

    def __init__(self, plant: Plant, voters: list[Routine], names: Sequence[str]) -> None:
        addresses = np.array([voter.at for voter in voters])
        addresses.flags.writeable = False  # so that snapshots leave it alone
        super().__init__(
            plant,
            _decide,
            VOTE,
            every_step=True,
            voters=addresses,
            voter_count=len(voters),
            sorted=np.zeros(len(voters)),
        )
        self.parts += voters
        self.names = names

    def reason(self, observation: Observation) -> str:
        def percent(settings: Sequence[float]) -> str:
            return ", ".join(f"{setting:.0%}" for setting in settings)

        votes = [
            f"{name} votes {percent(voter.settings.tolist())}"
            for name, voter in zip(self.names, self.parts, strict=True)
        ]
        return f"{'; '.join(votes)}. The median is {percent(self.settings.tolist())}."
