"""The alarms of a run that is under way: which stand, since when, and which have ended."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pumptwin.report.alarms import Alarm
from twin.series import Flags, Times

MOST_PAST = 200
MOST_TOTALS = 500
REPEAT_MS = 600_000  # an alarm that returns within this shares its entry, so that it crowds no other out


@dataclass
class Entry:
    alarm: Alarm
    start_ms: int
    end_ms: int
    times: int = 1


class AlarmLog:
    """`standing` tells since when. `past` holds the latest entries."""

    def __init__(self) -> None:
        self.standing: dict[Alarm, int] = {}
        self.past: list[Entry] = []
        self.dropped = 0
        self._ended_ms: Counter[Alarm] = Counter()
        self._others: Sequence[Alarm] = ()
        self._last_ms = 0

    def take(self, times_ms: Times, flagged: Mapping[Alarm, Flags], others: Sequence[Alarm]) -> list[Alarm]:
        """Moments, with where each alarm stands among them. `others` stand at the last. Gives those that arose."""
        changes = []
        for alarm in dict.fromkeys([*self.standing, *flagged, *others]):
            stands = np.full(len(times_ms), alarm in self._others)
            stands[-1] = alarm in others
            stands |= flagged.get(alarm, False)
            rows = np.flatnonzero(np.diff(stands, prepend=alarm in self.standing))
            changes += [(row, alarm) for row in rows.tolist()]
        raised = {}
        for row, alarm in sorted(changes, key=lambda change: change[0]):
            if alarm in self.standing:
                self.add_past(alarm, self.standing.pop(alarm), int(times_ms[row]))
            else:
                self.standing[alarm] = raised[alarm] = int(times_ms[row])
        self._others, self._last_ms = others, int(times_ms[-1])
        return list(raised)

    def interrupt(self) -> None:
        """Nothing is known after the last moment, so all that stands ends there."""
        self.take(np.array([self._last_ms]), {}, ())

    def totals_ms(self) -> Counter[Alarm]:
        """How long each alarm has stood in all."""
        totals_ms = self._ended_ms.copy()
        totals_ms.update(
            {alarm: max(self._last_ms - since_ms, 0) for alarm, since_ms in self.standing.items()}
        )
        return totals_ms

    def add_past(self, alarm: Alarm, start_ms: int, end_ms: int) -> None:
        if alarm in self._ended_ms or len(self._ended_ms) < MOST_TOTALS:
            self._ended_ms[alarm] += max(end_ms - start_ms, 0)
        entry = next((each for each in reversed(self.past) if each.alarm == alarm), None)
        if entry and 0 <= start_ms - entry.end_ms <= REPEAT_MS:
            entry.end_ms, entry.times = end_ms, entry.times + 1
            return
        self.past.append(Entry(alarm, start_ms, end_ms))
        if len(self.past) > MOST_PAST:  # Amber ones go first.
            self.past.remove(min(self.past[: MOST_PAST // 2], key=lambda each: each.alarm.priority == "bad"))
            self.dropped += 1
