"""Where one station's start and stop levels must go for its PLC to do what an agent asks. It does no I/O."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from gateway.signals import Signals
from gateway.steering.level import Level
from twin.model.limits import hard_limits_m, operating_ranges_m
from twin.observation import Observation
from twin.series import Rows

LEAST_GAP_SHARE = 0.1  # of the operating range
_LIMIT_SHARE = 0.05  # of the tank's height
_SPACING_SHARE = 1 / 16  # of the gap, between the edges of two switches
_RETURN_SHARE = 2 / 3  # of the narrowest original band, as with the guard
_WAITS = ("min_run_ms", "min_rest_ms", "start_spacing_ms")
_BLIND_S, _PATIENCE_S = 10.0, 60.0

Move = tuple[Level, float]


class Pump(NamedTuple):
    asked: bool
    runs: bool
    may_start: bool
    may_stop: bool


@dataclass
class Switch:
    """A start and a stop level. They belong to a pump, or in a duty group to a place in its order."""

    name: str
    role: int
    start: Level
    stop: Level
    bottom: float = math.nan  # No two switches share an edge, so that pumps never start all at once.
    top: float = math.nan
    offset_m: float = 0.0
    on: bool | None = None
    overruled: bool = False  # It switched at an edge against the agent, which has not come round since.
    asked_then: int = 0  # how many of the station's pumps the agent wanted at that moment

    @property
    def original_band_m(self) -> float:
        return self.start.original - self.stop.original


@dataclass
class Group:
    """Pumps among which the PLC chooses, so that only their number can be steered. Most hold one pump."""

    places: list[int]  # among the station's pumps
    switches: list[Switch]
    stagger_s: float
    running: int = 0
    started_s: float = -math.inf
    heeded_s: float = math.nan  # when the pumps last did as the levels said


class Station:
    """The pumps that work one tank in one direction."""

    def __init__(self, signals: Signals, tank: str, fills: bool, writes_per_day: float) -> None:
        plant = self._plant = signals.plant
        self.tank, self._row, self.sign = tank, list(plant.tanks).index(tank), -1 if fills else 1
        own = {
            name: row
            for row, (name, part) in enumerate(plant.actuators.items())
            if (part.tank, part.fills) == (tank, fills)
        }
        teams = [(duty.pumps, duty.stagger_s) for duty in plant.duty.values() if duty.pumps[0] in own]
        teams += [([name], 0.0) for name in own if all(name not in pumps for pumps, _ in teams)]

        def level(name: str) -> Level:
            return Level(name, signals.tags[name], self.sign, writes_per_day)

        self._drives, self._groups = list(own.values()), []
        for pumps, stagger_s in teams:
            switches = [
                Switch(name, role, level(f"{name}.start_level"), level(f"{name}.stop_level"))
                for role, name in enumerate(pumps)
                if own[name] in signals.found["start_level"]
            ]
            self._groups += [Group([list(own).index(name) for name in pumps], switches, stagger_s)] * bool(
                switches
            )
        self.switches = [switch for group in self._groups for switch in group.switches]
        self.levels = [level for switch in self.switches for level in (switch.start, switch.stop)]
        steered = {switch.name for switch in self.switches}
        self._unsteered = [
            (self.sign * levels[0], self.sign * levels[1])
            for name in own
            if name not in steered and (levels := plant.switch_levels(plant.actuators[name]))
        ]
        self._range = sorted(self.sign * edge for edge in operating_ranges_m(plant)[tank])
        self.gap_m = self._return_m = self._patience_s = math.nan
        self.why_not = "The levels have not been read yet."  # why the agent is not steering
        self.following, self.unheeded = False, ""
        self._seen_s, self._resting = -math.inf, False

    def needed_gap_m(self, drives: Rows) -> float:
        """The band in which all pumps together keep their start limits, minimum run and rest at any inflow."""
        own, (low, high), tank = drives[self._drives], self._range, self._plant.tanks[self.tank]
        # A pump cycles fastest at half its flow, in four times the time that it takes to clear the band.
        times_ms = own["min_run_ms"].max(), own["min_rest_ms"].max(), own["start_spacing_ms"].max() / 4
        volume_m3 = own["rated_m3s"].sum() * max(*times_ms, 2 * self._plant.step_ms) / 1000
        tenths_m3 = [tank.volume_m3(self.sign * (low + (high - low) * part / 10)) for part in range(11)]
        least_m3 = min(abs(upper - lower) for lower, upper in pairwise(tenths_m3))
        share = max(volume_m3 / least_m3 / 10 if least_m3 else 1.0, LEAST_GAP_SHARE)
        return max(float(share) * (high - low), *(3 * level.step_m for level in self.levels))

    def begin(self, drives: Rows) -> str:
        """Fit the room to the original levels. Returns why they cannot be steered, if so."""
        (low, high), tank = self._range, self._plant.tanks[self.tank]
        for switch in self.switches:
            start_m, stop_m = (self.sign * level.original for level in (switch.start, switch.stop))
            if (
                switch.original_band_m <= 0
                or not 0 <= min(start_m, stop_m) <= max(start_m, stop_m) <= tank.height_m
            ):
                return (
                    f"The PLC starts {switch.name} at {start_m:g} m and stops it at {stop_m:g} m, which does not "
                    f"fit a pump that {'fills' if self.sign < 0 else 'empties'} {self.tank}. Check the tag map."
                )
        originals = [level.original for level in self.levels]
        if tank.operating_range_m is None:  # No room was granted beyond what the PLC really uses.
            used = originals + [level for pair in self._unsteered for level in pair]
            low, high = max(low, min(used)), min(high, max(used))
        high = min([high, *(start for start, _ in self._unsteered if start > max(originals))])
        narrowest_m = min(switch.original_band_m for switch in self.switches)
        self.gap_m = gap_m = min(self.needed_gap_m(drives), narrowest_m)
        # The water must be able to pass a level, and be seen to, before it meets a hard limit.
        margin_m = max(_LIMIT_SHARE * tank.height_m, gap_m)
        for ends_m in filter(None, (hard_limits_m(self._plant)[self.tank], tank.sensor_range_m)):
            lowest, highest = sorted(self.sign * end for end in ends_m)
            low = max(low, min(lowest + margin_m, *originals))
            high = min(high, max(highest - margin_m, *originals))
        if high - low < gap_m - 1e-9:
            return (
                f"The PLC's levels for {self.tank} leave no room within its operating range. Copy them into the "
                "plant file, or give the tank a wider operating_range_m."
            )
        self._return_m = max(_RETURN_SHARE * min(narrowest_m, high - low), gap_m)
        waits_ms = max(drives[self._drives][wait].max() for wait in _WAITS)
        self._patience_s = waits_ms / 1000 + max(_PATIENCE_S, 3 * self._plant.step_s)
        count = len(self.switches)
        spacing_m = max(gap_m * _SPACING_SHARE, *(level.step_m for level in self.levels))
        spacing_m = min(spacing_m, max(high - low - gap_m, 0) / count)
        self.switches.sort(key=lambda switch: (switch.start.original, switch.role))
        for rank, switch in enumerate(self.switches):
            switch.bottom, switch.top = low + rank * spacing_m, high - (count - 1 - rank) * spacing_m
            switch.offset_m = min(rank * spacing_m, gap_m / 2)
            for level in (switch.start, switch.stop):
                level.allow(low, high, spacing_m / 4)
        return ""

    def see(self, levels_m: dict[str, float], now_s: float, drives: Rows) -> list[Level]:
        """Take what the PLC holds. Returns the levels that someone else has changed, which are theirs to keep."""
        changed = []
        for switch in self.switches:
            pair = switch.start, switch.stop
            theirs = [level for level in pair if level.see(self.sign * levels_m[level.name], now_s)]
            held_m = switch.start.held - switch.stop.held
            if theirs and switch.original_band_m < min(held_m, self.needed_gap_m(drives)):
                for level in pair:  # To put the other level back would squeeze the band.
                    level.original = level.held
            changed += theirs
        return changed

    def restoring_moves(self) -> list[Move]:
        return self._next({level: level.original for level in self.levels if level.moved})

    def moves(self, settings: list[float], observation: Observation) -> list[Move]:
        """The writes to make now, in order. Ask again once they have been read back."""
        self.why_not = self._hindrance(observation)
        self.following, self.unheeded = not self.why_not, ""
        if self.why_not:
            for group in self._groups:
                group.heeded_s = math.nan
            return self.restoring_moves()
        if not observation.good[self._row]:
            return []
        drives, clock_ms = observation.drives[self._drives], int(observation.panel["running_ms"][0])
        columns = (drives[key].tolist() for key in ("notches", "applied", "may_start_ms", "may_stop_ms"))
        pumps = [
            Pump(settings[row] * notches >= 0.5, applied > 0, start_ms <= clock_ms, stop_ms <= clock_ms)
            for row, notches, applied, start_ms, stop_ms in zip(self._drives, *columns, strict=True)
        ]
        level, now_s = self.sign * observation.levels_m[self._row], observation.time_ms / 1000
        self._swap_no_pump_at_the_top(pumps, level)
        targets: dict[Level, float] = {}
        for group in self._groups:
            targets |= self._steer(group, level, pumps, now_s)
        if all(target == each.held for each, target in targets.items()):
            return []
        for switch in self.switches:  # The PLC may allow the other level less than was planned for it.
            start, stop = switch.start, switch.stop
            targets[start], targets[stop] = start.nearest(targets[start]), stop.nearest(targets[stop])
            if targets[start] < start.held:
                targets[start] = start.nearest(
                    min(max(targets[start], targets[stop] + self.gap_m), start.held)
                )
            if targets[stop] > stop.held:
                targets[stop] = stop.nearest(max(min(targets[stop], targets[start] - self.gap_m), stop.held))
        return self._next({level: target for level, target in targets.items() if target != level.held})

    def _swap_no_pump_at_the_top(self, pumps: list[Pump], level: float) -> None:
        """Within a gap of the top no pump can be stopped. It stands in for one that was to replace it."""
        single = [(group.places[0], group.switches[0]) for group in self._groups if len(group.places) == 1]
        leaving = [
            at
            for at, switch in single
            if pumps[at].runs > pumps[at].asked and level >= switch.top - self.gap_m
        ]
        coming = [at for at, _ in single if pumps[at].asked > pumps[at].runs]
        for kept, spared in zip(leaving, coming, strict=False):
            pumps[kept], pumps[spared] = pumps[kept]._replace(asked=True), pumps[spared]._replace(asked=False)

    def _hindrance(self, observation: Observation) -> str:
        now_s = observation.time_ms / 1000
        if observation.good[self._row]:
            self._seen_s = now_s
        spent = min(self.levels, key=lambda level: level.writes_left)
        self._resting = spent.writes_left < (max(spent.writes_per_day / 4, 1) if self._resting else 1)
        if now_s - self._seen_s > max(_BLIND_S, 3 * self._plant.step_s):
            return f"There is no usable level for {self.tank}."
        if not all(map(observation.available.__getitem__, self._drives)):
            return f"A pump of {self.tank} is tripped, dry, off or in hand."
        if self._resting:
            return f"{spent.name} has used its {spent.writes_per_day:g} writes a day (--level-writes)."
        return ""

    def _steer(self, group: Group, level: float, pumps: list[Pump], now_s: float) -> dict[Level, float]:
        own, in_all = [pumps[place] for place in group.places], sum(pump.asked for pump in pumps)
        asked, running = sum(pump.asked for pump in own), sum(pump.runs for pump in own)
        group.started_s, group.running = now_s if running > group.running else group.started_s, running
        # A plain program has no pump protection, so we must not ask for what that would forbid.
        least = sum(pump.runs and not pump.may_stop for pump in own)
        most = sum(pump.runs or pump.may_start for pump in own)
        if group.stagger_s:
            most = min(most, running + (now_s - group.started_s >= group.stagger_s))
        targets, heeded = {}, True
        for switch in group.switches:
            start, stop, wish = switch.start.held, switch.stop.held, switch.role < asked
            ran, slack_m = switch.role < running, switch.start.slack_m
            on = level > start + slack_m or (ran and level >= stop - slack_m)
            at_edge = level > switch.top - self.gap_m / 2 if on else level < switch.bottom + self.gap_m / 2
            if at_edge and switch.on == (not on):
                switch.overruled, switch.asked_then = True, in_all
            agreed = on == wish or (in_all > switch.asked_then if on else in_all < switch.asked_then)
            switch.on, switch.overruled = on, switch.overruled and not agreed
            heeded &= on == ran
            if on == wish or (switch.role < most if wish else switch.role >= least):
                start, stop = self._target(switch, level, wish)
                if on != wish:
                    self.following &= (
                        switch.start.nearest(start) < level if wish else switch.stop.nearest(stop) > level
                    )
            targets[switch.start], targets[switch.stop] = start, stop
        if len(group.switches) > 1:
            self._keep_order(group, targets)
        if heeded or math.isnan(group.heeded_s):
            group.heeded_s = now_s
        if now_s - group.heeded_s > self._patience_s + group.stagger_s * len(own):
            self.following = False
            self.unheeded = (
                f"{group.switches[0].name} does not do as its levels say. Check its tags, and if the PLC rotates "
                "its pumps, list them under duty in the plant file."
            )
        return targets

    def _target(self, switch: Switch, level: float, wish: bool) -> tuple[float, float]:
        """As few moves as it takes, and each far enough to last."""
        start, stop, gap_m = switch.start.held, switch.stop.held, self.gap_m
        # What the PLC began at an edge runs on for a good band, or the pump would cycle there.
        band_m = min(self._return_m if switch.overruled else gap_m, switch.top - switch.bottom)
        if wish and not switch.on:
            wanted = max(level - gap_m + switch.offset_m, switch.bottom + band_m)
            return wanted if switch.overruled else min(wanted, start), min(stop, switch.bottom)
        if switch.on and not wish:
            wanted = min(level + gap_m / 2 + switch.offset_m, switch.top - band_m)
            return max(start, switch.top), wanted if switch.overruled else max(wanted, stop)
        if wish:
            return start, min(stop, switch.bottom) if level < stop + gap_m / 2 else stop
        return max(start, switch.top) if level > start - gap_m / 2 else start, stop

    def _keep_order(self, group: Group, targets: dict[Level, float]) -> None:
        """A program may count on its duty levels lying below its assist levels."""
        for side in ("start", "stop"):
            levels: list[Level] = [getattr(switch, side) for switch in group.switches]
            pairs = [(lower, upper) for lower, upper in pairwise(levels) if lower.original <= upper.original]
            for lower, upper in reversed(pairs):
                if upper.held > targets[upper] < targets[lower] + upper.slack_m:
                    targets[lower] = min(targets[lower], targets[upper] - 4 * upper.slack_m)
            for lower, upper in pairs:
                if lower.held < targets[lower] > targets[upper] - upper.slack_m:
                    targets[upper] = max(targets[upper], targets[lower] + 4 * upper.slack_m)
        for switch in group.switches:
            if targets[switch.start] - targets[switch.stop] < self.gap_m - 1e-9:
                if targets[switch.start] < switch.start.held:
                    targets[switch.stop] = min(targets[switch.stop], switch.bottom)
                elif targets[switch.stop] > switch.stop.held:
                    targets[switch.start] = max(targets[switch.start], switch.top)

    def _next(self, targets: dict[Level, float]) -> list[Move]:
        """Those that widen a band, or if there are none the others. The outermost level leads the way."""
        if not targets or any(level.sent for level in self.levels):
            return []
        starts = {switch.start for switch in self.switches}
        moves = [(level, to) for level, to in targets.items() if (to > level.held) == (level in starts)]
        moves = moves or list(targets.items())
        moves.sort(key=lambda move: -move[1] if move[1] > move[0].held else move[1])
        return moves if all(level.ready for level, _ in moves) else []
