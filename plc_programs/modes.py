"""The values of the `mode` tag: who is in control of a station, and why."""

from enum import IntEnum


class Mode(IntEnum):
    """A plant of several stations shows the highest of theirs. A program without the tag reads 0."""

    SWITCHES = 1
    AGENT = 2
    POLICY = 3
    GUARD = 4
    DISABLED = 5
    OVERRULED = 6
    NO_CLOCK = 7
    HOLDING = 8
    FALLBACK = 9

    @property
    def who(self) -> str:
        return _MEANINGS[self][0]

    @property
    def why(self) -> str:
        return _MEANINGS[self][1]


_MEANINGS = {
    Mode.SWITCHES: ("level switches", "nothing else asks for control"),
    Mode.AGENT: ("agent", "its heartbeat is fresh"),
    Mode.POLICY: ("policy", "it runs in the PLC"),
    Mode.GUARD: ("guard", "it is overriding the policy"),
    Mode.DISABLED: ("level switches", "the operator's enable is off"),
    Mode.OVERRULED: ("level switches", "the agent is past a limit, or the guard has handed over"),
    Mode.NO_CLOCK: ("level switches", "the PLC has no valid clock"),
    Mode.HOLDING: ("fallback", "there is no level, so the settings hold for now"),
    Mode.FALLBACK: ("fallback", "the level sensor or the I/O is dead"),
}
