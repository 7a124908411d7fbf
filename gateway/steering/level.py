"""One start or stop level in a PLC: what it holds, what it held at first, and what became of our writes."""

import math

from plc_programs.tags import Tag
from twin.units import DAY_S

LATE_S = 10.0  # A write that has not shown by then did not land.
_LONGEST_WAIT_S = 3600.0
_MILLIMETRE = 0.001
_COARSEST_GUESS_M = 0.1  # A node of unknown type with a finer scale than this may well hold whole numbers.


class Level:
    def __init__(self, name: str, tag: Tag, sign: int, writes_per_day: float) -> None:
        self.name, self.tag, self.sign = name, tag, sign
        self.held = self.original = math.nan
        self.sent: tuple[float, float] | None = None  # from and to, until the outcome is known
        self.fresh = False  # It was only just sent, so a value that falls short is the PLC's doing.
        self.fault = ""  # why the PLC did not take the last write
        self.writes, self.writes_left, self.writes_per_day = 0, writes_per_day, writes_per_day
        count_m = abs(tag.decode(1) - tag.decode(0))
        whole = tag.data_type.whole if tag.data_type else count_m <= _COARSEST_GUESS_M
        self.step_m, self._zero = (count_m, sign * tag.decode(0)) if whole else (_MILLIMETRE, 0.0)
        self.slack_m = self.step_m / 2  # Moves smaller than this are not worth a write.
        self._lost = math.nan  # a write that never showed, and yet may
        self._allowed = self._bounds = (-math.inf, math.inf)  # The second narrows to what the PLC takes.
        self._misses = 0
        self._now_s = self._sent_s = self._retry_s = self._bounded_s = -math.inf

    @property
    def moved(self) -> bool:
        return abs(self.held - self.original) > self.step_m / 2

    @property
    def alarm(self) -> str:
        limited = f"The PLC limits {self.name}, so the agent has less room than the operating range."
        return self.fault or limited * (self._bounds != self._allowed)

    @property
    def ready(self) -> bool:
        return not self.sent and self._now_s >= self._retry_s

    def allow(self, low: float, high: float, slack_m: float) -> None:
        """Keep moves within these bounds, and within what the tag can hold."""
        limits = [(low, high), [self.sign * bound for bound in self.tag.valid_si]]
        if (kind := self.tag.data_type) and kind.whole:
            limits.append([self.sign * self.tag.decode(raw) for raw in (kind.low, kind.high)])
        low, high = max(map(min, limits)), min(map(max, limits))
        self._allowed = self._bounds = self._rounded(low, up=True), self._rounded(high, up=False)
        self.slack_m = max(slack_m, self.step_m / 2)

    def nearest(self, wanted: float) -> float:
        """As far towards `wanted` as a write can take it, which may be nowhere."""
        up = wanted > self.held
        wanted = self._rounded(wanted, not up)
        reached = min(max(wanted, self._bounds[0]), self._bounds[1])
        within = min(self.held, wanted) <= reached <= max(self.held, wanted)
        return reached if within and abs(reached - self.held) > self.slack_m else self.held

    def _rounded(self, level: float, up: bool) -> float:
        counts = round((level - self._zero) / self.step_m, 3)
        return round(self._zero + (math.ceil if up else math.floor)(counts) * self.step_m, 9)

    def note_write(self, wanted: float) -> None:
        self.sent, self._sent_s, self.fresh = (self.held, wanted), self._now_s, True
        self.writes, self.writes_left = self.writes + 1, self.writes_left - 1

    def note_refusal(self, fault: str) -> None:
        """The PLC said no, so there is nothing to wait for."""
        self.fault, self._sent_s = fault, -math.inf

    def see(self, level: float, now_s: float) -> bool:
        """Take a reading, made at least a scan after any write. True if someone else has changed the level."""
        if now_s > self._now_s > -math.inf:
            earned = (now_s - self._now_s) / DAY_S * self.writes_per_day
            self.writes_left = min(self.writes_left + earned, self.writes_per_day)
        self._now_s = now_s
        if now_s - self._bounded_s > DAY_S:  # The PLC may have refused only for a while.
            self._bounds = self._allowed
        ours = any(abs(level - known) <= self.step_m / 2 for known in (self.held, self._lost))
        fresh, self.fresh = self.fresh, False
        if self.sent:
            low, high = sorted(self.sent) if fresh else [self.sent[1]] * 2
            ours = ours or low - self.slack_m <= level <= high + self.slack_m
        if self.sent and ours:
            self._judge(*self.sent, level)
        elif not ours:
            self.original, self.sent, self._lost, self.held = level, None, math.nan, level
            return True
        self.held = level
        return False

    def _judge(self, before: float, wanted: float, level: float) -> None:
        unchanged = abs(level - before) <= self.step_m / 2
        if unchanged and self._now_s - self._sent_s < LATE_S:
            return
        self.sent, self._lost = None, wanted if unchanged else math.nan
        if not unchanged and abs(level - wanted) <= self.slack_m:
            self._misses, self.fault = 0, ""
            return
        self._misses += 1
        self._retry_s = self._now_s + min(2.0 ** min(self._misses - 1, 20) - 1, _LONGEST_WAIT_S)
        if not (unchanged and self.fault):
            self.fault = f"The PLC kept {self.name} at {self.sign * level:g} m, not {self.sign * wanted:g} m."
        if not unchanged or self._misses > 2:  # A write or two may fail in passing.
            limit = self._rounded((before + wanted) / 2, up=wanted < before) if unchanged else level
            low, high = self._bounds
            self._bounds = (low, min(limit, high)) if wanted > before else (max(limit, low), high)
            self._bounded_s = self._now_s

    def to_record(self) -> dict[str, float] | None:
        """What the next start needs, should this run end now. None if there is nothing to put back."""
        if not (self.moved or self.sent or abs(self._lost - self.original) > self.step_m / 2):
            return None
        levels = {"original_m": self.original, "held_m": self.held, "lost_m": self._lost}
        levels |= {"sent_m": self.sent[1]} if self.sent else {}
        return {key: self.sign * each for key, each in levels.items() if each == each}

    def resume(self, record: dict[str, float]) -> None:
        self.original, self.held, self._lost, sent = (
            self.sign * record.get(key, math.nan) for key in ("original_m", "held_m", "lost_m", "sent_m")
        )
        self.sent = (self.held, sent) if sent == sent else None

    def forget_failures(self) -> None:
        """So that the next write is tried at once."""
        self.fault, self._misses, self._retry_s, self._sent_s = "", 0, -math.inf, -math.inf
