"""A model's `AT TIME` controls, repeated in a run that outlasts it, as its patterns are.

EPANET acts on each only once. A pump on a timer would then rest after the first day, and flatter every saving.
"""

import math
from typing import Any

from epanet import toolkit as en

from twin.engines.epanet.controls import rule_actions
from twin.units import DAY_S

_ACTIVE = 2  # a valve's first status, where it holds its setting


def _first_setting(project: Any, link: int) -> float:
    status, pump = en.getlinkvalue(project, link, en.INITSTATUS), en.getlinktype(project, link) == en.PUMP
    if status == _ACTIVE or (status and pump):
        return float(en.getlinkvalue(project, link, en.INITSETTING))
    return float(en.SET_OPEN if status else en.SET_CLOSED)


class Timers:
    """Those of the links that nothing else sets. They repeat after the whole days that hold the model's run."""

    def __init__(self, project: Any, duration_s: float) -> None:
        count = en.getcount(project, en.CONTROLCOUNT)
        controls = {number: en.getcontrol(project, number) for number in range(1, count + 1)}
        others = {link for kind, link, *_ in controls.values() if kind != en.TIMER}
        others |= {link for _, link, _, _ in rule_actions(project)}
        timers = {
            number: (link, time_s)
            for number, (_, link, _, _, time_s) in controls.items()
            if link not in others
        }
        self._project, self._times_s = project, {number: time_s for number, (_, time_s) in timers.items()}
        self._period_s = DAY_S * math.ceil(max(duration_s, 1, *self._times_s.values()) / DAY_S)
        # Each period begins as the first did.
        for link in sorted({link for link, _ in timers.values() if (link, 0) not in timers.values()}):
            self._times_s[en.addcontrol(project, en.TIMER, link, _first_setting(project, link), 0, 0)] = 0
        self.next_s = 0.0

    def renew(self, time_s: float) -> None:
        """Set each for its first turn from this time on. That holds until `next_s` has passed."""
        self.next_s = math.inf
        for number, first_s in self._times_s.items():
            due_s = first_s + self._period_s * max(math.ceil((time_s - first_s) / self._period_s), 0)
            en.setcontrol(self._project, number, *en.getcontrol(self._project, number)[:-1], due_s)
            self.next_s = min(self.next_s, due_s)
