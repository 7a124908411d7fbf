"""A link of an EPANET model that can be taken from the model's controls, and given back."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from epanet import toolkit as en

from twin.engines.solver import Drive, Link
from twin.errors import InputError

_CLOSED = 2  # a link's state, where a control has closed it and not the hydraulics
_CURVE_POINTS = 60


def _head_curve(project: Any, curve: int) -> list[tuple[float, float]]:
    """As straight segments, which EPANET reads afresh on each step. One or three points are its power law."""
    points = [tuple(en.getcurvevalue(project, curve, at + 1)) for at in range(en.getcurvelen(project, curve))]
    if len(points) == 1:
        points = [(0.0, points[0][1] * 4 / 3), points[0], (2 * points[0][0], 0.0)]
    if len(points) != 3 or points[0][0]:
        return points
    (_, shutoff), (duty, duty_head), (far, far_head) = points
    power = math.log((shutoff - far_head) / (shutoff - duty_head)) / math.log(far / duty)
    last = duty * (shutoff / (shutoff - duty_head)) ** (1 / power)
    shares = [at / _CURVE_POINTS for at in range(_CURVE_POINTS + 1)]
    return [(last * share, shutoff * (1 - share**power)) for share in shares]


def drop_disabled(project: Any) -> None:
    """Delete the controls and rules that are DISABLED. To rewrite a control would enable it."""
    enabled = en.intArray(1)
    for count, read, delete in (
        (en.CONTROLCOUNT, en.getcontrolenabled, en.deletecontrol),
        (en.RULECOUNT, en.getruleenabled, en.deleterule),
    ):
        for number in range(en.getcount(project, count), 0, -1):
            read(project, number, enabled.cast())
            if not enabled[0]:
                delete(project, number)


def rule_actions(project: Any) -> Iterator[tuple[Callable[..., None], int, int, float]]:
    """For each action of each rule, a function that rewrites it, and its link, status and setting."""
    for rule in range(1, en.getcount(project, en.RULECOUNT) + 1):
        _, thens, elses, _ = en.getrule(project, rule)
        for count, read, write in (
            (thens, en.getthenaction, en.setthenaction),
            (elses, en.getelseaction, en.setelseaction),
        ):
            for number in range(1, count + 1):
                link, status, setting = read(project, rule, number)
                yield partial(write, project, rule, number), link, status, setting


class ControlledLink:
    def __init__(self, project: Any, link: Link, drive: Drive) -> None:
        self._project, self._index, self._kind = project, drive.link + 1, link.kind
        self._get = partial(en.getlinkvalue, project, self._index)
        self._set = partial(en.setlinkvalue, project, self._index)
        self._taking: list[Callable[[], None]] = []
        self._giving: list[Callable[[], None]] = []
        asked = self._find_controls() + self._find_actions()
        if link.kind == "pump":
            self._taking.append(partial(self._set, en.LINKPATTERN, 0))
            self._giving.append(partial(self._set, en.LINKPATTERN, self._get(en.LINKPATTERN)))
        self._full = self._usual_setting(asked)
        self._before: tuple[float, float] | None = None  # its status and setting when it was taken
        self._curve, self._points, self._capacity = 0, [(0.0, 0.0)], 1.0
        if drive.worn:
            self._own_curve(link.name)

    def _find_controls(self) -> list[float]:
        project, asked = self._project, []
        for number in range(1, en.getcount(project, en.CONTROLCOUNT) + 1):
            kind, index, setting, *condition = en.getcontrol(project, number)
            if index == self._index:
                asked.append(setting)
                self._taking.append(partial(en.setcontrol, project, number, kind, 0, setting, *condition))
                self._giving.append(partial(en.setcontrol, project, number, kind, index, setting, *condition))
        return asked

    def _find_actions(self) -> list[float]:
        """A rule may also act on other links. So it stays, with an action that sets nothing."""
        asked = []
        for write, index, status, setting in rule_actions(self._project):
            if index == self._index:
                asked.append(en.SET_OPEN if status == en.R_IS_OPEN else setting)
                self._taking.append(partial(write, index, -1, en.MISSING))
                self._giving.append(partial(write, index, status, setting))
        return asked

    def _usual_setting(self, asked: list[float]) -> float | None:
        """What 1 stands for. None is wide open."""
        if self._kind == "pump":
            return 1.0
        if self._kind in ("pipe", "gpv") or max(asked, default=0) >= en.SET_OPEN:
            return None
        settings = [setting for setting in asked if setting > 0] or [self._get(en.INITSETTING)]
        return (min if self._kind == "tcv" else max)(settings) or None

    def _own_curve(self, name: str) -> None:
        if self._kind != "pump" or not (curve := round(self._get(en.PUMP_HCURVE))):
            raise InputError(f"a capacity fault needs a pump with a head curve, and {name} is none.")
        self._points = _head_curve(self._project, curve)
        en.addcurve(self._project, own := f"pumptwin~{self._index}")
        self._curve = en.getcurveindex(self._project, own)
        self._scale_curve(1.0)
        en.setheadcurveindex(self._project, self._index, self._curve)

    def _scale_curve(self, capacity: float) -> None:
        flows, heads = en.doubleArray(len(self._points)), en.doubleArray(len(self._points))
        for at, (flow, head) in enumerate(self._points):
            flows[at], heads[at] = flow * capacity, head
        en.setcurve(self._project, self._curve, flows.cast(), heads.cast(), len(self._points))

    def set(self, setting: float, capacity: float) -> None:
        """NaN gives it back to the model's controls, as they left it."""
        if capacity and capacity != self._capacity:
            self._scale_curve(capacity)
        self._capacity, setting = capacity, setting if capacity else 0.0
        if setting == setting:
            if self._before is None:
                self._before = self.setting(), self._get(en.SETTING)
                for take in self._taking:
                    take()
            self._move(setting, self._throttled(setting) if setting else 0.0)
        elif self._before is not None:
            for give in self._giving:
                give()
            self._move(self._before[0], None if self._kind in ("pipe", "gpv") else self._before[1] or None)
            self._before = None

    def _throttled(self, setting: float) -> float | None:
        """A valve that holds a pressure is either in service or shut."""
        if self._full is None:
            return None
        if self._kind == "tcv":
            return self._full / setting**2
        return self._full * setting if self._kind in ("pump", "fcv", "pcv") else self._full

    def _move(self, setting: float, value: float | None) -> None:
        if setting and value is not None:
            self._set(en.SETTING, value)
        else:
            self._set(en.STATUS, int(setting > 0))

    def setting(self) -> float:
        if self._get(en.PUMP_STATE) == _CLOSED and (
            self._kind not in ("prv", "psv") or not self._get(en.SETTING)
        ):
            return 0.0
        if self._full and self._kind in ("pump", "fcv", "pcv"):
            return min(self._get(en.SETTING) / self._full, 1.0) or float(self._kind != "pump")
        return 1.0
