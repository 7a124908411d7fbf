"""The start and stop levels in use, from the levels at which pumps switched."""

from dataclasses import dataclass

import numpy as np

from twin.estimation.sensors import MARGIN_M
from twin.estimation.switch_events import RUNNING, Duty
from twin.model.plant import Plant
from twin.series import Floats

_SAME_LEVEL_M = 0.1
_LEADING_SHARE = 0.2  # of the cycles, for a pump to count as taking turns


@dataclass(frozen=True, eq=False)
class Switching:
    """One pump's starts and stops, in time order."""

    times_s: Floats
    starts: np.typing.NDArray[np.bool_]
    levels_m: Floats  # NaN where they cannot be told


@dataclass(frozen=True)
class SwitchLevel:
    count: int
    level_m: float | None  # the median
    spread_m: float | None  # half of the switches lie within this of it

    @classmethod
    def of(cls, levels_m: Floats) -> "SwitchLevel":
        levels_m = levels_m[~np.isnan(levels_m)]
        if not len(levels_m):
            return cls(0, None, None)
        level_m = float(np.median(levels_m))
        return cls(len(levels_m), round(level_m, 3), round(float(np.median(np.abs(levels_m - level_m))), 3))

    @property
    def steady(self) -> bool:
        return self.spread_m is not None and self.spread_m <= _SAME_LEVEL_M


def _roles(pump: str, group: list[str], switchings: dict[str, Switching], duties: dict[str, Duty]) -> Floats:
    """For each switch, how many of the group were running when this run began: 0 is duty, 1 assist."""
    own = switchings[pump]
    ahead = np.zeros(len(own.times_s))
    for other in (name for name in group if name != pump):
        theirs = switchings[other]
        states = np.append(duties[other].settings[0] > RUNNING, theirs.starts)
        side = "right" if group.index(other) < group.index(pump) else "left"
        ahead += states[np.searchsorted(theirs.times_s, own.times_s, side=side)]  # type: ignore[call-overload]
    return np.where(own.starts, ahead, np.append(np.nan, ahead)[:-1])


def unlisted_rotations(
    plant: Plant, switchings: dict[str, Switching], duties: dict[str, Duty]
) -> dict[str, list[str]]:
    """By tank, the pumps that take turns at one start level although the plant file has no such duty."""
    listed = {name for duty in plant.duty.values() for name in duty.pumps}
    teams: dict[tuple[str, bool], list[str]] = {}
    for name, pump in plant.pumps.items():
        if name in switchings and name not in listed and pump.start_level_m is not None:
            teams.setdefault((pump.tank, pump.fills), []).append(name)
    rotations = {}
    for (tank, fills), team in teams.items():
        team.sort(key=lambda name: (plant.pumps[name].start_level_m or 0) * (-1 if fills else 1))
        leads = {
            name: switchings[name].starts & (_roles(name, team, switchings, duties) == 0) for name in team
        }
        enough = max(3, _LEADING_SHARE * sum(lead.sum() for lead in leads.values()))
        leaders = [name for name in team if leads[name].sum() >= enough]
        levels = [SwitchLevel.of(switchings[name].levels_m[leads[name]]).level_m or 0 for name in leaders]
        # Pumps that share a start level and run together lead by chance, and start as often as there are cycles.
        alone = sum(lead.sum() for lead in leads.values()) > 0.6 * sum(
            switchings[name].starts.sum() for name in team
        )
        if len(leaders) > 1 and np.ptp(levels) <= _SAME_LEVEL_M and alone:
            rotations[tank] = team
    return rotations


def levels_in_use(
    plant: Plant, switchings: dict[str, Switching], duties: dict[str, Duty]
) -> dict[str, tuple[SwitchLevel, SwitchLevel]]:
    """The start and stop level of each pump; in a duty group, of the role that its place stands for."""
    groups = [duty.pumps for duty in plant.duty.values() if set(duty.pumps) <= set(switchings)]
    groups += [[name] for name in switchings if not any(name in group for group in groups)]
    found = {}
    for group in groups:
        roles = np.concatenate([_roles(name, group, switchings, duties) for name in group])
        starts = np.concatenate([switchings[name].starts for name in group])
        levels_m = np.concatenate([switchings[name].levels_m for name in group])
        for role, name in enumerate(group):
            own = roles == role if len(group) > 1 else np.ones(len(roles), bool)
            found[name] = SwitchLevel.of(levels_m[own & starts]), SwitchLevel.of(levels_m[own & ~starts])
    return found


def levels_to_write(
    plant: Plant, name: str, found: tuple[SwitchLevel, SwitchLevel], seen_m: tuple[float, float]
) -> tuple[dict[str, float], str | None]:
    """The keys to change, and what the user should know. `seen_m` is the range of the tank's level."""
    part, (start, stop) = plant.actuators[name], found
    height_m, sign = plant.tanks[part.tank].height_m, -1 if part.fills else 1
    filed = plant.switch_levels(part)
    reached_m = seen_m[0 if part.fills else 1]
    if not start.count:
        if part.start_level_m is None or sign * (reached_m - part.start_level_m) <= MARGIN_M:
            return {}, f"No start shows the switch levels of {name}, so the plant file's stand."
        return {"start_level_m": float(np.clip(round(reached_m + sign * 2 * MARGIN_M, 2), 0, height_m))}, (
            f"The level reached {reached_m:.2f} m without a start of {name}, so its start level was moved just "
            "beyond that. Undo this if it was out of service."
        )
    start_m, stop_m = (
        each.level_m if each.steady else filed[index] if filed else None for index, each in enumerate(found)
    )
    if start_m is None or stop_m is None or sign * (start_m - stop_m) <= 0:
        return {}, f"The starts and stops of {name} show no pair of switch levels, so the plant file's stand."
    unsteady = " and ".join(word for word, each in (("start", start), ("stop", stop)) if not each.steady)
    remark = f"{name} does not {unsteady} at one level in this log, so the plant file's level stands."
    return {"start_level_m": start_m, "stop_level_m": stop_m}, remark if unsteady else None
