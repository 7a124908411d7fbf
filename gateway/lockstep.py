"""Lock-step: the twin takes its next step only when the PLC has answered the last one.

    with connect(url, tags) as link:              # or listen(url, tags)
        plc = LockStep(link, outputs=["pump.setting"])
        readings = plc.step({"well.level": 12.345})

The contract, in tags of the map:

    sequence     UINT, written by us, after the inputs. It rises with each step, wraps, and is never 0.
    acknowledge  UINT, written by the program. It equals `sequence` once the outputs belong to that step.
    count        UINT, optional, written by the program. It rises by one with each step that the program runs.

    IF sequence <> 0 AND (acknowledge = 0 OR UINT_TO_INT(sequence - acknowledge) > 0) THEN
        (* the logic; outputs change nowhere else *)
        count := count + 1;
        acknowledge := sequence;
    END_IF;

- A step that is sent again has the same number, so it is not run twice. The test above also ignores an old
  request that arrives late; the plain `IF sequence <> acknowledge` works otherwise.
- A run starts two beyond the acknowledgement that it finds, past anything left by an earlier run.
- A restart shows as an acknowledgement that is neither the last nor the awaited one, which a client checks
  after each lost connection before it writes again, or as a `count` that did not rise by exactly one. Only
  `count` shows a restart that keeps the connection, or one of a master that polls us.
- Keep the outputs next to `acknowledge` and `count`, and the inputs next to `sequence`: a step is then one or
  two requests. A master must write its outputs in every cycle, or else no later than the acknowledgement.
"""

import math
import time
from collections.abc import Iterable, Mapping

from gateway.links.link import OUT_OF_RANGE, Client, Link, LinkError, Listener, Reading
from plc_programs.errors import ProgramError
from plc_programs.tags import TYPES, TagMap
from twin.errors import RunError

SEQUENCE, ACKNOWLEDGE, COUNT = "sequence", "acknowledge", "count"
STEP_TIMEOUT_S = 10.0

_WORD = 65_536
_EAGER_S = 0.005  # Poll without a pause for this long, so that a fast task never waits for us.
_RESEND_S = 0.5
_QUIET_S = 2.0  # A master that is silent for this long, and never repeats itself, writes only on change.


def step_timeout_s(link: Link) -> float:
    """A step on a slow link may take several requests."""
    return max(STEP_TIMEOUT_S, 5 * link.timeout_s) if isinstance(link, Client) else STEP_TIMEOUT_S


def has_handshake(tags: TagMap) -> bool:
    return SEQUENCE in tags and ACKNOWLEDGE in tags


class LockStep:
    """The handshake over `link`. `timeout_s` bounds each step, outages included."""

    def __init__(self, link: Link, outputs: Iterable[str], timeout_s: float | None = None) -> None:
        self.link = link
        self.timeout_s = timeout_s = timeout_s or step_timeout_s(link)
        self.steps = 0
        self._outputs = tuple(outputs)
        self._status = (ACKNOWLEDGE, COUNT) if COUNT in link.tags else (ACKNOWLEDGE,)
        self._names = tuple(dict.fromkeys((*self._status, *self._outputs)))
        for name in (SEQUENCE, *self._status):
            kind = link.tags[name].data_type
            if link.tags[name].scaling != (1, 0, 1) or (kind and not (kind.whole and kind.bits >= 16)):
                raise ProgramError(f"Tag {name} must be a whole number of 16 bits or more, without scaling.")
        self._highest = int(min((link.tags[SEQUENCE].data_type or TYPES["uint16"]).high, _WORD - 1))
        self._sequence = 0  # of the step under way, or of the last one
        self._previous = 0  # the acknowledgement that the step under way replaces
        self._count: int | None = None
        self._interruptions = link.interruptions
        self._fresh_starts = (
            3  # of the first step's clock, since finding out what a PLC lacks takes time-outs
        )
        self._master_repeats = self._master_writes_once = False
        self._quiet_s = min(_QUIET_S, timeout_s / 3)
        self._started_at = self._refused_since = 0.0
        if isinstance(link, Listener):
            link.refuses_late_writes = True

    def step(self, inputs: Mapping[str, float]) -> dict[str, Reading]:
        """Send the inputs, and return the outputs that the program computed from them.

        RunError if the PLC does not answer in time, refuses the inputs, or has lost its state.
        """
        self._started_at, self._refused_since = time.monotonic(), math.inf
        if self._sequence:
            self._previous = self._sequence
            self._sequence = self._sequence % self._highest + 1
        else:
            self._sequence = (self._find_acknowledgement() + 1) % self._highest + 1
        values = {**inputs, SEQUENCE: self._sequence}
        if isinstance(self.link, Client):
            readings = self._ask(self.link, values)
        else:
            assert isinstance(self.link, Listener)
            readings = self._offer(self.link, values)
        if COUNT in self._status:
            self._check_count(int(readings[COUNT].value) % _WORD)
        self.steps += 1
        return {name: readings[name] for name in self._outputs}

    def _find_acknowledgement(self) -> int:
        unpolled_at = time.monotonic()
        while not (found := self.link.read([ACKNOWLEDGE])[ACKNOWLEDGE]).good:
            if isinstance(self.link, Client) or not self.link.requests:
                unpolled_at = time.monotonic()
            elif time.monotonic() - unpolled_at > self._quiet_s:  # This master writes only to answer.
                self._master_writes_once = True
                return 0 if math.isnan(found.value) else int(found.value) % _WORD
            self._pause(f"{ACKNOWLEDGE}: {found.fault}")
        return int(found.value) % _WORD

    def _ask(self, link: Client, values: Mapping[str, float]) -> dict[str, Reading]:
        sent_at: float | None = None
        fault = ""
        while True:
            at_once = link.reads_at_once(self._names)
            names = self._names if at_once else self._status
            # After a lost connection, look before writing: a fresh program would acknowledge anything.
            trusted = link.interruptions == self._interruptions and not fault
            try:
                if trusted and (sent_at is None or time.monotonic() - sent_at > _RESEND_S):
                    sent_at = time.monotonic()
                    readings = link.exchange(values, names)
                else:
                    readings = link.read(names)
                if not (fault := self._status_fault(readings)):
                    if not self.steps and link.interruptions > self._interruptions and self._fresh_starts:
                        self._started_at, self._fresh_starts = time.monotonic(), self._fresh_starts - 1
                    self._interruptions = link.interruptions
                    if self._acknowledged(readings):
                        if not (at_once and link.reads_at_once(names)):
                            readings = link.read(self._outputs) | link.read(self._status)
                        if not (fault := self._why_missing(readings)) and self._acknowledged(readings):
                            return readings
                    elif not trusted:
                        sent_at = None
            except LinkError as error:
                fault = str(error)
            self._pause(fault)

    def _offer(self, link: Listener, values: Mapping[str, float]) -> dict[str, Reading]:
        seen = link.deliveries([ACKNOWLEDGE])[ACKNOWLEDGE]
        link.write(values)
        acknowledged_in = 0  # the master's write
        while True:
            writes = link.writes
            deliveries = link.deliveries(self._names)
            readings = {name: delivery.reading for name, delivery in deliveries.items()}
            latest = deliveries[ACKNOWLEDGE]
            if latest.write > seen.write and latest.reading.value == seen.reading.value:
                self._master_repeats, self._master_writes_once = True, False
            seen = latest
            if not (fault := self._status_fault(readings)) and self._acknowledged(readings):
                acknowledged_in = acknowledged_in or latest.write
                # Outputs in an earlier request may be those of the last step, as OpenPLC's coils are.
                older = [name for name in self._names if deliveries[name].write < acknowledged_in]
                if not older or self._master_writes_once:
                    return readings
                fault = f"{older[0]} was not written with or after the acknowledgement"
                if not self._master_repeats and latest.reading.age_s > self._quiet_s:
                    self._master_writes_once = True
                    return readings
            self._check_time(fault)
            link.wait_for_write(0.1, after=writes)

    def _status_fault(self, readings: Mapping[str, Reading]) -> str:
        for name in self._status:
            if not readings[name].good:
                return f"{name}: {readings[name].fault}"
        return ""

    def _why_missing(self, readings: Mapping[str, Reading]) -> str:
        """Why a value did not arrive. One that did, outside its range, is the program's answer."""
        for name, reading in readings.items():
            if not reading.good and reading.fault != OUT_OF_RANGE:
                return f"{name}: {reading.fault}"
        return self._status_fault(readings)

    def _acknowledged(self, readings: Mapping[str, Reading]) -> bool:
        acknowledge = int(readings[ACKNOWLEDGE].value) % _WORD
        if self._previous and acknowledge not in (self._previous, self._sequence):
            raise self._lost_state(
                f"it acknowledges {acknowledge}, where {self._previous} was its last answer"
            )
        return acknowledge == self._sequence

    def _check_count(self, count: int) -> None:
        if self._count is not None and count != (self._count + 1) % _WORD:
            raise self._lost_state(f"its count of steps went from {self._count} to {count}")
        self._count = count

    def _lost_state(self, evidence: str) -> RunError:
        return RunError(
            f"The PLC at {self.link.url} restarted and lost its state after {self.steps} steps, or something "
            f"else is stepping it: {evidence}. Start the run again."
        )

    def _pause(self, fault: str) -> None:
        waited_s = self._check_time(fault)
        refused = fault and isinstance(self.link, Client) and self.link.interruptions == self._interruptions
        self._refused_since = min(self._refused_since, time.monotonic()) if refused else math.inf
        if time.monotonic() - self._refused_since > self._quiet_s:
            raise RunError(f"Cannot read tag {fault.removesuffix('.')}. Check the tag map.")
        if waited_s > _EAGER_S:
            time.sleep(min(waited_s / 20, 0.1))

    def _check_time(self, fault: str) -> float:
        waited_s = time.monotonic() - self._started_at
        if waited_s > self.timeout_s:
            cause = fault or "Check that its program is running, has the handshake, and fits the tag map"
            remedy = f" A program without the handshake needs a map without {SEQUENCE} and {ACKNOWLEDGE}."
            answers = not self.steps and self.link.interruptions == self._interruptions
            raise RunError(
                f"The PLC at {self.link.url} did not acknowledge step {self.steps + 1} within "
                f"{self.timeout_s:g} s. {cause.removesuffix('.')}.{remedy * answers}"
            )
        return waited_s
