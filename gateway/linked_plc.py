"""A PLC at the end of a link as the twin's controller, alone or steered by an agent.

with connect(url, tags) as link:      # or listen(url, tags)
    simulate(plant, conditions, LinkedPlc(plant, link))
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from gateway.control import HUNG_S, MOST_ALARMS, Control
from gateway.links.link import OUT_OF_RANGE, Client, Link, LinkError, Listener, Reader, Reading
from gateway.lockstep import LockStep, has_handshake, step_timeout_s
from gateway.signals import (
    BALLOT_ONLY,
    BEATS,
    FOLLOWING,
    HEARTBEAT,
    LAYOUT,
    MARKER,
    RESET,
    SIGNALS,
    STAMP,
    Sampler,
    Signals,
    bad_setting,
    next_beat,
    setpoints,
    setting_bounds,
)
from gateway.steering.writer import WRITES_PER_DAY, LevelWriter, restore_levels, steers_by_levels
from plc_programs import wiring
from twin.errors import InputError, RunError
from twin.model.plant import Plant
from twin.observation import Observation
from twin.outside import Inbox
from twin.routine import Routine

LONGEST_SETTLE_S = 1.0  # Without a handshake, the program has half a step to answer, up to this.
SILENT_S = 3.0  # A PLC that takes this long over a step is not answering.


def check_program(signals: Signals, link: Reader, needs_marker: bool) -> None:
    """Before the first write: is this the map's program, and is it meant for simulated levels?"""
    interruptions, read = link.interruptions, link.read(signals.names(MARKER, LAYOUT))
    silence = [each.fault for each in read.values() if math.isnan(each.value)]
    if silence and link.interruptions > interruptions:
        raise RunError(f"{silence[0]} Nothing was written.")
    if needs_marker and not (MARKER in read and read[MARKER].value == wiring.MARKER):
        fault = read[MARKER].fault if MARKER in read and math.isnan(read[MARKER].value) else ""
        raise InputError(
            f"The program at {link.url} shows no simulation marker, so it may be running a real station. "
            f"Nothing was written. Load a simulation build, or pass --allow-writes if it is safe. {fault}".strip()
        )
    if LAYOUT in read:
        signals.check_layout(read[LAYOUT], f"The program at {link.url}")


class PlcVoter(Inbox):
    """The program's own settings, as a voter in an agent that the same program then follows."""

    needs_estimate = False

    def __init__(self, plant: Plant) -> None:
        super().__init__(plant, every_step=True)
        self.ask: Callable[[], list[float]] = list

    def poll(self, observation: Observation) -> None:
        self.put(self.ask())

    def reason(self, observation: Observation) -> str:
        return "The PLC's program cast this ballot."


class LinkedPlc(Inbox):
    """Lock-step if the map has the handshake, and otherwise real time.

    `speed` paces the twin at that multiple of real time. The agent moves the start and stop levels if the map
    has them, and otherwise sends setpoints. `lasting` is False for a PLC that ends with the run, whose
    original levels need no record.
    """

    needs_estimate = False

    def __init__(
        self,
        plant: Plant,
        link: Link,
        agent: Routine | None = None,
        speed: float | None = None,
        level_writes: float = WRITES_PER_DAY,
        lasting: bool = True,
    ) -> None:
        super().__init__(plant, every_step=True)
        self.link, self.agent = link, agent
        self.parts += [agent] if agent else []
        self.signals = signals = Signals(plant, link.tags)
        check_fit(signals, agent)
        self.steps = self.late_steps = self.unfollowed_steps = self.unanswered_steps = 0
        self.inputs: dict[str, float] = {}  # of the step under way
        self.fault = ""  # why the last step in real time got no answer

        self._orders = dict.fromkeys(signals.names(RESET, BALLOT_ONLY), 0.0)
        self._stamps = [name for name in link.tags.tags if STAMP.fullmatch(name)]
        self._beat = self._stamp = 0
        self._outputs = signals.names("setting", "run")
        self._bounds = {
            name: setting_bounds(link.tags[name]) for name in (*self._outputs, *signals.names("ballot"))
        }
        self._factors = [
            [signals.found[word][row] for word in ("setting", "run") if row in signals.found[word]]
            for row in range(len(self.settings))
        ]
        voters = _plc_voters(agent)
        for voter in voters:
            voter.ask = self._ask_for_votes
        self._answers = self._outputs + signals.names(*[FOLLOWING] * bool(agent), *["ballot"] * bool(voters))
        self._lockstep = LockStep(link, self._answers) if has_handshake(link.tags) else None
        self._held = dict.fromkeys(self._answers, 0.0)
        self.speed = speed or (None if self._lockstep else 1.0)
        self._due_at = self._heard_at = 0.0
        self._requests = 0
        self.declined = False  # The PLC did not do as the agent asked, on the last step.
        self._waiting = "", 0.0  # for the "agent" or the "plc", and since when on the monotonic clock
        self.stalled_s = {"agent": 0.0, "plc": 0.0}  # of real time, over all the waits that were a `stall`
        self.levels: LevelWriter | None = None
        if isinstance(link, Client) and agent and steers_by_levels(signals):
            self.levels = LevelWriter(signals, link, level_writes, scan_s=None, recorded=lasting)
        elif isinstance(link, Client) and lasting and not agent:
            restore_levels(signals, link)
        elif agent:
            signals.require("setpoint", "A controller in the loop")

    @property
    def control(self) -> Control:
        """Who runs the pumps now, and why."""
        if not self.agent:
            return Control("plc", "The PLC's program decides alone.")
        if self.levels:
            return self.levels.control
        if self.declined:
            return Control("plc", "The PLC is not following the setpoints.")
        return Control("agent", "It sends setpoints.")

    def stall(self) -> tuple[str, float] | None:
        """Whether the twin has waited too long for the "agent" or the "plc", and how long. Any thread may ask."""
        awaited, since = self._waiting
        waited_s = time.monotonic() - since
        return (
            (awaited, waited_s)
            if awaited and waited_s > (HUNG_S if awaited == "agent" else SILENT_S)
            else None
        )

    def _await(self, whom: str) -> None:
        # A PLC may be started after the twin, and in real time its silence is in `unanswered_steps`.
        if (stall := self.stall()) and (stall[0] == "agent" or (self.steps and self._lockstep)):
            self.stalled_s[stall[0]] += stall[1]
        self._waiting = whom, time.monotonic()

    def poll(self, observation: Observation) -> None:
        if not self.steps:
            self._begin(observation)
        else:
            if self.speed:
                self._due_at += observation.elapsed_s / self.speed
                time.sleep(max(self._due_at - time.monotonic(), 0))
            self._sample()
        if self.agent and self.levels:
            self.levels.send(self._decide(self.agent, observation), observation)
            self.alarms = tuple(dict.fromkeys([*self.alarms, *self.levels.alarms]))[:MOST_ALARMS]
        elif self.agent:
            self.inputs |= setpoints(self.signals, self._decide(self.agent, observation), observation)
            if HEARTBEAT in self.link.tags:
                self.inputs[HEARTBEAT] = self._beat = next_beat(self.link.tags, self._beat)
        answers = self._exchange(self.inputs)
        self.put([math.prod(map(answers.__getitem__, names)) if names else 0.0 for names in self._factors])
        self._await("")
        self.steps += 1
        self.declined = not self.levels.following if self.levels else answers.get(FOLLOWING) == 0
        self.unfollowed_steps += self.declined
        self.unanswered_steps += bool(self.fault)
        if self.speed:
            overrun_s = time.monotonic() - self._due_at - self.plant.step_s / self.speed
            self.late_steps += overrun_s > 0 or bool(self.fault)
            self._due_at += max(overrun_s, 0)  # Lost time is not made up, which would starve the program.

    def _decide(self, agent: Routine, observation: Observation) -> list[float]:
        self._await("agent")
        settings = agent.decide(observation)
        self._await("plc")
        return settings

    def _sample(self) -> None:
        self._changing.update()
        self.inputs = self._changing.values | self._orders | self._steady.update() | self.link.tags.held

    def _begin(self, observation: Observation) -> None:
        words = self.signals.measured()
        self._changing = Sampler(self.signals, observation, (w for w in words if not SIGNALS[w].steady))
        self._steady = Sampler(self.signals, observation, (w for w in words if SIGNALS[w].steady))
        self._sample()
        if self._lockstep and isinstance(self.link, Listener) and not self.link.writes:
            self._lockstep.timeout_s = math.inf  # The PLC may be started long after the twin.
        if self._lockstep and RESET in self.link.tags:
            silence = dict.fromkeys(self.signals.names(HEARTBEAT) if self.agent else (), 0.0)
            self._exchange(self.inputs | silence | {RESET: 1})
        self._due_at = self._heard_at = time.monotonic()

    def _ask_for_votes(self) -> list[float]:
        answers = self._exchange(self.inputs | {BALLOT_ONLY: 1})
        self._await("agent")
        return [answers[self.signals.found["ballot"][row]] for row in range(len(self.settings))]

    def _exchange(self, inputs: dict[str, float]) -> dict[str, float]:
        self._await("plc")
        if self._stamps:
            self._stamp = self._stamp % BEATS + 1
            inputs = inputs | dict.fromkeys(self._stamps, self._stamp)
        if not self._lockstep:
            return self._exchange_in_real_time(inputs)
        readings = self._lockstep.step(inputs)
        self._lockstep.timeout_s = step_timeout_s(self.link)
        return self._checked(readings)

    def _checked(self, readings: Mapping[str, Reading]) -> dict[str, float]:
        answers = {}
        for name, reading in readings.items():
            answers[name] = value = reading.value
            if (bounds := self._bounds.get(name)) and not bounds[0] <= value <= bounds[1]:
                raise RunError(bad_setting(name, value))
        return answers

    def _exchange_in_real_time(self, inputs: dict[str, float]) -> dict[str, float]:
        """Through a short outage the outputs hold, and each such step counts as late."""
        assert self.speed
        try:
            self.link.write(self._steady.values | inputs)
            self.fault = ""
        except LinkError as error:
            self.fault = str(error)
        time.sleep(min(self.plant.step_s / self.speed / 2, LONGEST_SETTLE_S))
        readings = self.link.read(self._answers)
        if isinstance(self.link, Client):
            lost = {
                name: each for name, each in readings.items() if not each.good and each.fault != OUT_OF_RANGE
            }
            self.fault = self.fault or next((f"{name}: {each.fault}" for name, each in lost.items()), "")
        else:  # A master may write only on change, so its last word stands for as long as it polls.
            lost = {name: each for name, each in readings.items() if math.isinf(each.age_s)}
            self.fault = "" if self.link.requests > self._requests else "It has stopped polling."
            self._requests = self.link.requests
        self._held |= self._checked({name: each for name, each in readings.items() if name not in lost})
        if not self.fault:
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > step_timeout_s(self.link):
            raise RunError(
                f"The PLC at {self.link.url} gave no answer for {step_timeout_s(self.link):g} s. {self.fault}"
            )
        return self._held

    def reason(self, observation: Observation) -> str:
        return self.agent.reason(observation) if self.agent else self.control.why

    def notes(self) -> dict[str, Any]:
        writes = {"level_writes": self.levels.writes} if self.levels else {}
        return super().notes() | self.signals.remarks() | writes

    def hand_back(self) -> None:
        """Put back the levels that were moved. Call it while the link is still open."""
        self._await("")  # Ctrl-C may have ended a hang.
        if self.levels:
            self.levels.close()
            self.alarms = tuple(dict.fromkeys([*self.alarms, *self.levels.alarms]))


def _plc_voters(agent: Routine | None) -> list[PlcVoter]:
    return [part for part in agent.family() if isinstance(part, PlcVoter)] if agent else []


def check_fit(signals: Signals, agent: Routine | None) -> None:
    """Whether the map has what this way of running needs."""
    signals.require_outputs()
    if agent and not steers_by_levels(signals):
        signals.require("setpoint", "A controller in the loop, without start and stop levels in the map,")
    if _plc_voters(agent):
        if steers_by_levels(signals):
            raise InputError(
                "The program cannot vote while its own levels are being moved. Leave plc out of the vote."
            )
        for signal in ("sequence", BALLOT_ONLY, "ballot"):
            signals.require(signal, "A vote with the live program")
