"""Who runs the pumps of a station behind a PLC, and the two ways in which an agent's settings reach it."""

from typing import Literal, NamedTuple, Protocol

from twin.observation import Observation

MOST_ALARMS = 20  # that a result keeps from a writer
HUNG_S = 5.0  # over one decision of an agent


class Control(NamedTuple):
    """`other` is an operator or another program, to which the agent has given way for the rest of the run."""

    who: Literal["agent", "plc", "other"]
    why: str  # a sentence


class Writer(Protocol):
    """Sends settings as setpoints, or by moving start and stop levels. A failed write raises nothing."""

    events: list[str]  # news that is no alarm, for the caller to show and remove

    @property
    def control(self) -> Control: ...

    @property
    def alarms(self) -> list[str]:
        """Those that stand now."""

    def send(self, settings: list[float], observation: Observation) -> None: ...

    def close(self) -> None:
        """Hand control back to the PLC."""
