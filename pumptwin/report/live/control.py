"""Who is in control of a station and why, as an operator is told it."""

from typing import Literal, NamedTuple

from controllers.guard.routine import GuardRoutine
from gateway.control import Control
from plc_programs.modes import Mode
from twin.routine import Routine
from twin.wording import listed

Who = Literal["agent", "guard", "plc", "other", "unknown"]
_HEADLINES = {
    "agent": "The agent is in control",
    "guard": "The guard is in control",
    "plc": "The PLC is in control",
    "other": "Someone else is in control",
    "unknown": "Control is unknown",
}


class InControl(NamedTuple):
    who: Who
    why: str

    @property
    def headline(self) -> str:
        return _HEADLINES[self.who]

    def to_dict(self) -> dict[str, str]:
        return self._asdict() | {"headline": self.headline}


NO_LINK = InControl("unknown", "The PLC does not answer.")


def of_program(mode: Mode | None, following: bool | None = None) -> InControl:
    """By what the PLC itself says, where no agent of this run steers it."""
    if mode == Mode.AGENT or (mode is None and following):
        return InControl("agent", "The PLC follows the setpoints of another program.")
    if mode == Mode.POLICY:
        return InControl("agent", "Its policy runs in the PLC.")
    if mode == Mode.GUARD:
        return InControl("guard", "It runs in the PLC, and is overriding the policy.")
    return InControl("plc", f"It is on its {mode.who}: {mode.why}." if mode else "Its own program decides.")


def of_agent(control: Control, agent: Routine) -> InControl:
    """The guard is in control once it has taken over at every station."""
    if control.who != "agent" or not isinstance(agent, GuardRoutine) or not (overrides := agent.overrides()):
        return InControl(*control)
    if len(overrides) < len({part.tank for part in agent.plant.actuators.values()}):
        return InControl("agent", f"{control.why} The guard has taken over at {listed(overrides)}.")
    return InControl("guard", " ".join(list(overrides.values())[:2]))
