"""The values of an agent's actions in a state. Those of a Routine with `action_values` are explained and drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from twin.observation import Observation


@dataclass(frozen=True)
class Alternative:
    action: str  # such as "2 pumps", "40%" or "open"
    value: float | None  # None if it was never tried
    visits: int | None = None  # None if the agent does not count them
    probability: float | None = None  # that an actor gives it
    remark: str = ""


@dataclass(frozen=True)
class ActionValues:
    """One station's alternatives, from the least flow to the most."""

    tank: str
    state: str  # as the agent sees it, such as "23.4 m, 08:00"
    measure: str  # what the values are, such as "Q-value"
    alternatives: Sequence[Alternative]
    chosen: int | None  # None in a state that the agent has never seen

    @property
    def heading(self) -> str:
        return self.measure[:1].upper() + self.measure[1:]

    def sentence(self) -> str:
        opening = f"With {self.tank} at {self.state}"
        if self.chosen is None:
            return f"{opening}, a state never seen in training, the level switches decide."
        choice = self.alternatives[self.chosen]
        rivals = [each for each in self.alternatives if each is not choice]
        # The two extremes say more than the choice's neighbours, whose values are nearly its own.
        shown = [each for each in rivals if len(rivals) <= 3 or each in self.alternatives[:: len(rivals)]]
        *others, last = (f"{_evidence(each)} for {each.action}" for each in shown)
        against = f"{', '.join(others)} and {last}" if others else last
        return f"{opening} it chooses {choice.action}: {self.measure} {_evidence(choice)}, against {against}."


def _evidence(alternative: Alternative) -> str:
    if alternative.value is None:
        return "no value (never seen)"
    visits = alternative.visits
    tried = "" if visits is None else f"tried {visits:,} time{'s' * (visits != 1)}"
    facts = "; ".join(filter(None, [tried, alternative.remark]))
    return f"{alternative.value:.3g}" + (f" ({facts})" if facts else "")


@runtime_checkable
class HasActionValues(Protocol):
    def action_values(self, observation: Observation) -> list[ActionValues]:
        """Called after `decide` on the same observation. One for each station that has a good level."""
