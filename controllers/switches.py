"""Start and stop levels with duty rotation: what a station's PLC does."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from twin.clock import DAY_MS, since_midnight_ms
from twin.errors import InputError
from twin.kernel.compiled import Entry, Record, address, inlined, layout, record, row
from twin.kernel.panel import drive_of, settings_of
from twin.kernel.records import GAUGE, PANEL, SWITCH
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.seams import StationLogic

GROUP = layout(first=int, count=int, lead=int, rotate=bool, working=bool)
TIMER = layout(drive=int, from_ms=int, setting=float)  # since midnight
SWITCHES = routine_layout(switches_at=int, groups_at=int, group_count=int, timers_at=int, timer_count=int)


@inlined
def _member(own: Record, group: Record, place: int) -> int:
    """The drive that is `place` behind the group's lead pump."""
    return row(own.switches_at, group.first + (group.lead + place) % group.count, SWITCH).drive


@inlined
def _share_duty(own: Record, group: Record, panel: Record, settings: Record) -> None:
    """The pumps that are available take the duty, assist and standby levels in turn."""
    working = False
    for role in range(group.count):
        working |= row(own.switches_at, group.first + role, SWITCH).on > 0
    if group.rotate and group.working and not working:
        group.lead = (group.lead + 1) % group.count
    group.working = working
    role = 0
    for place in range(group.count):
        drive = _member(own, group, place)
        settings[drive] = 0.0
        if drive_of(panel, drive).available:
            settings[drive] = row(own.switches_at, group.first + role, SWITCH).on
            role += 1


@Entry
def _decide(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, SWITCHES), record(panel_at, PANEL), settings_of(routine_at)
    switches_at, gauges_at = own.switches_at, panel.gauges_at  # read once: a store might have changed them
    for index in range(panel.drive_count):
        switch = row(switches_at, index, SWITCH)
        level_m = switch.sign * row(gauges_at, switch.tank, GAUGE).level_m
        if level_m > switch.start_m:
            switch.on = switch.on_setting
        elif level_m < switch.stop_m:
            switch.on = 0.0
        settings[switch.drive] = switch.on
    for index in range(own.group_count):
        _share_duty(own, row(own.groups_at, index, GROUP), panel, settings)
    for index in range(own.timer_count):
        timer = row(own.timers_at, index, TIMER)
        if panel.local_ms % DAY_MS >= timer.from_ms:
            settings[timer.drive] = timer.setting
    return 0


@dataclass(frozen=True)
class LevelSwitches(StationLogic):
    """`levels_m` replaces the (start, stop) levels of the pumps that it names."""

    levels_m: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def routine(self, plant: Plant, seed: int = 0) -> "SwitchRoutine":
        actuators = plant.actuators
        for name, (start_m, stop_m) in self.levels_m.items():
            if name not in actuators:
                raise InputError(
                    f"{plant.name} has no pump or valve {name}. {suggest(name, list(actuators))}"
                )
            fills = actuators[name].fills
            if not (start_m <= stop_m if fills else start_m >= stop_m):
                raise InputError(
                    f"{name} must start {'below' if fills else 'above'} its stop level. Give (start, stop)."
                )
        return SwitchRoutine(plant, self.levels_m)


class SwitchRoutine(Routine):
    needs_estimate = False

    def __init__(self, plant: Plant, levels_m: Mapping[str, tuple[float, float]]) -> None:
        actuators = plant.actuators
        drives, tanks = (
            {name: index for index, name in enumerate(parts)} for parts in (actuators, plant.tanks)
        )
        grouped = [name for duty in plant.duty.values() for name in duty.pumps]
        self._names = list(dict.fromkeys([*grouped, *actuators]))
        rows = []
        for name in self._names:
            part = actuators[name]
            sign, levels = -1 if part.fills else 1, levels_m.get(name) or plant.switch_levels(part)
            start_m, stop_m = (sign * levels[0], sign * levels[1]) if levels else (np.inf, np.inf)
            on = part.on_setting * part.initially_on
            rows.append((drives[name], tanks[part.tank], sign, start_m, stop_m, on, part.on_setting))
        self._switches = np.array(rows, SWITCH)
        groups = [
            (grouped.index(duty.pumps[0]), len(duty.pumps), 0, duty.rotate, False)
            for duty in plant.duty.values()
        ]
        self._scheduled = [name for name, part in actuators.items() if part.schedule and name not in levels_m]
        timers = []
        for name in self._scheduled:  # the day begins as it ended, and a later timer overrules an earlier one
            times = sorted(
                (since_midnight_ms(at), own) for at, own in (actuators[name].schedule or {}).items()
            )
            timers += [(drives[name], *timer) for timer in [(0, times[-1][1]), *times]]
        super().__init__(
            plant,
            _decide,
            SWITCHES,
            every_step=True,
            switches=self._switches,
            thresholds_at=0 if timers else address(self._switches),
            timers=np.array(timers, TIMER),
            timer_count=len(timers),
            groups=np.array(groups, GROUP),
            group_count=len(groups),
        )

    def reason(self, observation: Observation) -> str:
        clauses = []
        for name, (_, tank, sign, start_m, stop_m, on, _) in zip(
            self._names, self._switches.tolist(), strict=True
        ):
            if name in self._scheduled:
                clauses.append(f"{name} follows its schedule")
            elif not observation.good[tank]:
                clauses.append(f"{name} has no level reading")
            elif np.isfinite(start_m):
                until = f"{'below' if (sign > 0) == bool(on) else 'above'} {sign * (stop_m if on else start_m):g} m"
                level = f"{observation.levels_m[tank]:.2f} m"
                clauses.append(
                    f"at {level} the switch of {name} is {'on' if on else 'off'} until the level is {until}"
                )
        return f"Level switches: {'; '.join(clauses)}."
