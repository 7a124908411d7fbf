"""The model's own controls as a plant file says them: two levels and a setting, or a daily schedule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from twin.engines.importing.draft import Keys
from twin.series import Floats
from twin.units import DAY_S

SLIGHT = 0.02  # of a tank's height: a level that passes a switch by less has only been read late
NEAR = 0.1  # of a tank's height: a switch seen this close to a control's level is that control's


class Trigger(NamedTuple):
    """A level at which some control sets a link."""

    tank: str
    level_m: float
    above: bool
    setting: float


class Change(NamedTuple):
    time_s: float  # from the model's start
    setting: float
    levels_m: Mapping[str, float]  # of the tanks that might have caused it


@dataclass
class Control:
    """What the model says of one link, and what the link did in the engine's run."""

    triggers: list[Trigger] = field(default_factory=list)
    timed: bool = False  # something sets it by the clock
    other: bool = False  # or by anything else
    changes: list[Change] = field(default_factory=list)  # the first is its setting at the start
    mean_setting: float = 1.0  # while it was on

    @property
    def starts(self) -> int:
        return int(np.sum(np.diff([0, *(change.setting > 0 for change in self.changes)]) > 0))

    @property
    def plain(self) -> bool:
        """Whether a plant file can say all of it."""
        pair = len({(own.tank, own.setting > 0) for own in self.triggers}) == len(set(self.triggers)) <= 2
        one_kind = not (self.other or (self.timed and self.triggers))
        return pair and one_kind and len({own.tank for own in self.triggers}) <= 1


def _level_m(control: Control, tank: str, height_m: float, on: bool) -> float | None:
    named_m = [own.level_m for own in control.triggers if own.tank == tank and (own.setting > 0) == on]
    seen_m = [
        after.levels_m[tank]
        for before, after in zip(control.changes, control.changes[1:], strict=False)
        if (after.setting > 0) == on != (before.setting > 0)
    ]
    if not seen_m or (control.plain and named_m):
        return named_m[0] if named_m else None
    usual_m = float(np.median(seen_m))
    nearest_m = min(named_m, key=lambda level_m: abs(level_m - usual_m), default=usual_m)
    return nearest_m if abs(nearest_m - usual_m) < NEAR * height_m else usual_m


def _schedule(changes: Sequence[Change], start: datetime) -> dict[str, float]:
    """That of the first day."""
    times = {
        f"{start + timedelta(seconds=change.time_s + 30):%H:%M}": round(min(change.setting, 1.0), 3)
        for change in changes
        if change.time_s < DAY_S - 30
    }
    return dict(sorted(times.items()))


def switch_keys(
    control: Control, heights_m: Mapping[str, float], source: str | None, to: str | None, start: datetime
) -> Keys:
    """For a link between those tanks, of which one may be missing."""
    fills = source is None or any(own.tank == to for own in control.triggers)
    fills &= to is not None and not any(own.tank == source for own in control.triggers)
    tank = (to if fills else source) or ""
    height_m, first = heights_m[tank], control.changes[0].setting
    idle_m, busy_m = (
        (0.0, height_m) if fills else (height_m, 0.0)
    )  # levels at which it never starts, or stops
    if control.timed and not (control.triggers or control.other) and len(control.changes) > 1:
        # The levels serve the guard, and a PLC that has no schedule.
        start_m, stop_m = (0.5 * height_m, 0.9 * height_m) if fills else (0.5 * height_m, 0.1 * height_m)
        return {
            "start_level_m": start_m,
            "stop_level_m": stop_m,
            "schedule": _schedule(control.changes, start),
        }
    starts_m, stops_m = (_level_m(control, tank, height_m, on) for on in (True, False))
    ever_on = any(change.setting > 0 for change in control.changes)
    if starts_m is None:
        starts_m = idle_m if not ever_on or stops_m is not None else busy_m
    if stops_m is None:
        stops_m = busy_m if ever_on or starts_m != idle_m else idle_m
    start_m, stop_m = np.clip([starts_m, stops_m], 0, height_m).tolist()
    if fills and source:  # equal levels would make it a link that empties its source
        start_m = max(min(start_m, stop_m - 0.001), 0.0)
        stop_m = max(stop_m, 0.001)
    elif start_m > stop_m if fills else start_m < stop_m:
        stop_m = start_m
    asked = [own.setting for own in control.triggers if own.setting > 0]
    setting = control.mean_setting if ever_on else max(asked, default=1.0)
    return {
        "start_level_m": start_m,
        "stop_level_m": stop_m,
        "on_setting": min(max(round(setting, 4), 0.001), 1.0),
        "initially_on": first > 0,
    }


def grant_seen_ranges(tables: Mapping[str, Keys], levels_m: Floats, overshoots: bool = False) -> None:
    """Give a range to each tank whose switch levels are stand-ins. A column of `levels_m` is a tank's.

    Without any level control, a tank that is filled or worked by the clock keeps its hard limits. Elsewhere the
    model's run shows how much room its controls use. With `overshoots` that holds for true switch levels too,
    from when the level first lies between them.
    """
    worked: dict[str, list[Keys]] = {name: [] for name in tables["tanks"]}
    for keys in (*tables["pumps"].values(), *tables["valves"].values()):
        fills = not keys["from"] or (keys.get("to") and keys["start_level_m"] < keys["stop_level_m"])
        worked[keys["to" if fills else "from"]].append(keys)
    for (name, tank), seen_m in zip(tables["tanks"].items(), levels_m.T, strict=True):
        untimed = [keys for keys in worked[name] if "schedule" not in keys]
        switches_m = [(keys["start_level_m"], keys["stop_level_m"]) for keys in untimed]
        timed = len(untimed) < len(worked[name])
        fixed = all(start_m == stop_m for start_m, stop_m in switches_m)
        if fixed and (timed or any(not keys["from"] for keys in untimed)):
            tank["operating_range_m"] = 0.0, tank["height_m"]
        elif switches_m and (fixed or timed):
            used_m = np.clip(np.append(seen_m, switches_m), 0, tank["height_m"])
            if used_m.max() > max(used_m.min(), tank.get("reserve_m", 0)) + 0.001:
                tank["operating_range_m"] = float(used_m.min()), float(used_m.max())
        elif switches_m and overshoots:
            true_m = [pair for pair in switches_m if pair[0] != pair[1]]
            first = np.argmax((np.min(true_m) <= seen_m) & (seen_m <= np.max(true_m)))
            used_m = np.clip(np.append(seen_m[first:], true_m), 0, tank["height_m"])
            range_m = float(used_m.min()), float(used_m.max())
            if not np.allclose(
                range_m, (np.min(switches_m), np.max(switches_m)), 0, SLIGHT * tank["height_m"]
            ):
                tank["operating_range_m"] = range_m
