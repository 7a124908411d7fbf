"""Running a table of start and stop levels that change with the time and the inflow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controllers.explain.values import ActionValues, Alternative
from controllers.guard.limits import needed_flow_m3s
from controllers.planner.stages import interchangeable
from controllers.policy import Policy
from controllers.stations import Station, stations
from controllers.switches import LevelSwitches
from twin.clock import DAY_MS, MONDAY_MS, WEEK_MS
from twin.kernel.compiled import Entry, Record, Rows, address, inlined, layout, pointer, record, row
from twin.kernel.panel import consult, gauge_of, settings_of
from twin.kernel.records import PANEL, ROUTINE
from twin.model.plant import Plant
from twin.observation import Observation
from twin.routine import Routine, routine_layout
from twin.series import Floats, Times

ANY_FLOW_M3S = 1e6

STATION = layout(
    tank=int,
    sign=float,
    drives_at=int,
    pump_count=int,
    rotate=bool,
    stage_count=int,  # above 0
    bin_count=int,
    settings_at=int,
    usual_at=int,
    edges_at=int,
    starts_at=int,
    stops_at=int,
    planned=bool,  # a plan keeps one row of levels up to date, in place of the table's
    stage=int,
    lead=int,
    bin=int,  # bin_count if the inflow is beyond all that training held
)
TABLE_FIELDS = {
    "stations_at": int,
    "station_count": int,
    "switches_at": int,
    "slot": int,
    "slot_count": int,
    "cycle_ms": int,
    "begins_at": int,
    "switch_each_step": bool,
}
TABLE = routine_layout(**TABLE_FIELDS)


@dataclass(frozen=True, eq=False)
class StationTable:
    settings: Floats  # stage x pump
    usual_m3s: Floats  # by slot
    edges_m3s: Floats  # the highest surplus over the usual flow, by bin
    starts_mm: NDArray[np.int32]  # slot x bin x stage above 0
    stops_mm: NDArray[np.int32]


def fixed_table(
    plant: Plant, station: Station, levels_m: Mapping[str, tuple[float, float]], slot_count: int
) -> StationTable:
    """Start and stop levels that never change, for pumps in the order in which they start."""
    count = len(levels_m)
    places = range(count) if interchangeable(plant, station) else map(station.pumps.index, levels_m)
    settings = np.zeros((count + 1, len(station.pumps)))
    settings[:, list(places)] = np.tri(count + 1, count, -1)
    starts_mm, stops_mm = (
        np.tile(np.round(1000 * each).astype(np.int32), (slot_count, 1, 1))
        for each in np.transpose(list(levels_m.values()))
    )
    return StationTable(settings, np.zeros(slot_count), np.array([ANY_FLOW_M3S]), starts_mm, stops_mm)


@inlined
def slot_at(local_ms: int, cycle_ms: int, slot_count: int) -> int:
    return (local_ms - MONDAY_MS) % cycle_ms // 1000 * slot_count // (cycle_ms // 1000)


@inlined
def _running(station: Record, stage: int) -> int:
    count = 0
    for place in range(station.pump_count):
        count += pointer(station.settings_at, np.float64)[stage * station.pump_count + place] > 0
    return count


@inlined
def _find_bin(station: Record, panel: Record, slot: int) -> None:
    drives, edges = pointer(station.drives_at, np.int64), pointer(station.edges_at, np.float64)
    flow_m3s = needed_flow_m3s(panel, station.tank, station.sign, drives, station.pump_count)
    surplus_m3s = flow_m3s - pointer(station.usual_at, np.float64)[slot]
    station.bin = 0
    while station.bin < station.bin_count and surplus_m3s > edges[station.bin]:
        station.bin += 1


@inlined
def change_stage(station: Record, stage: int) -> None:
    # The pump that started first stops first, which evens out wear and starts.
    if station.rotate and stage != station.stage:
        stopping = max(_running(station, station.stage) - _running(station, stage), 0)
        station.lead = (station.lead + stopping) % station.pump_count
    station.stage = stage


@inlined
def _switch(station: Record, panel: Record, slot: int, settings: Record) -> None:
    drives = pointer(station.drives_at, np.int64)
    first = (slot * station.bin_count + min(station.bin, station.bin_count - 1)) * station.stage_count
    first *= not station.planned
    level_mm = np.floor(gauge_of(panel, station.tank).level_m * 1000.0 + 0.5)
    stage = 0
    for number in range(station.stage_count):
        levels = pointer(station.stops_at if number < station.stage else station.starts_at, np.int32)
        if station.sign * level_mm > station.sign * levels[first + number]:
            stage = number + 1
    change_stage(station, stage)
    for place in range(station.pump_count):
        setting = pointer(station.settings_at, np.float64)[stage * station.pump_count + place]
        settings[drives[(station.lead + place) % station.pump_count]] = setting


@Entry
def follow_table(routine_at: int, panel_at: int) -> int:
    own, panel, settings = record(routine_at, TABLE), record(panel_at, PANEL), settings_of(routine_at)
    consult(own.switches_at, panel_at)
    if own.cycle_ms > 0:
        due = panel.due
        if due:
            own.slot = slot_at(panel.local_ms, own.cycle_ms, own.slot_count)
    else:  # a schedule for one run, whose slots begin at given times
        due = (
            own.slot + 1 < own.slot_count
            and panel.running_ms >= pointer(own.begins_at, np.int64)[own.slot + 1]
        )
        own.slot += due
    if due:
        own.unsure = False
        for number in range(own.station_count):
            station = row(own.stations_at, number, STATION)
            _find_bin(station, panel, own.slot)
            own.unsure |= station.bin == station.bin_count
    if due or own.switch_each_step:
        for number in range(own.station_count):
            _switch(row(own.stations_at, number, STATION), panel, own.slot, settings)
    if own.unsure:
        for drive in range(panel.drive_count):
            settings[drive] = pointer(record(own.switches_at, ROUTINE).settings_at, np.float64)[drive]
    return 0


class TableRoutine(Routine):
    """Slots repeat each `cycle_ms` on the local clock, or else begin at `begins_ms` on the running clock.

    The slot and the bin change once in each control interval. With `switch_each_step` their levels then
    work as a PLC's start and stop levels do. Without it, the stage too holds for the interval.
    """

    def __init__(
        self,
        plant: Plant,
        tables: list[StationTable],
        cycle_ms: int = 0,
        begins_ms: Times | None = None,
        *,
        switch_each_step: bool = False,
        runner: tuple[Entry, np.dtype[Any]] | None = None,
        **fields: Any,
    ) -> None:
        self.stations, self.station_tables = stations(plant), tables
        self.rows = np.zeros(len(tables), STATION)
        self._drives = [np.array(station.drives, np.int64) for station in self.stations]
        for entry, station, table, drives in zip(self.rows, self.stations, tables, self._drives, strict=True):
            entry["tank"], entry["sign"] = station.tank_index, -1 if station.fills else 1
            entry["pump_count"], entry["rotate"] = len(drives), interchangeable(plant, station)
            entry["bin_count"], entry["stage_count"] = table.starts_mm.shape[1:]
            arrays: tuple[Rows, ...] = (
                drives,
                table.settings,
                table.usual_m3s,
                table.edges_m3s,
                table.starts_mm,
                table.stops_mm,
            )
            for name, array in zip(
                ("drives", "settings", "usual", "edges", "starts", "stops"), arrays, strict=True
            ):
                assert array.flags.c_contiguous
                entry[f"{name}_at"] = address(array)
        self.cycle_ms = cycle_ms
        super().__init__(
            plant,
            *(runner or (follow_table, TABLE)),
            every_step=True,
            stations=self.rows,
            station_count=len(tables),
            switches=LevelSwitches().routine(plant),
            slot=0 if cycle_ms else -1,
            switch_each_step=switch_each_step,
            slot_count=len(tables[0].usual_m3s),
            cycle_ms=cycle_ms,
            begins=np.zeros(1, np.int64) if begins_ms is None else begins_ms,
            **fields,
        )

    def _state(self, observation: Observation, number: int) -> str:
        station, slot = self.stations[number], int(self.record["slot"][0])
        state = f"{observation.levels_m[station.tank_index]:.2f} m"
        if self.cycle_ms:
            flow_m3s = observation.inflows_m3s[station.tank_index] * (-1 if station.fills else 1)
            usual_m3s = self.station_tables[number].usual_m3s
            state += f", {observation.time:%H:%M}" * (len(usual_m3s) > 1)
            state += f", {'demand' if station.fills else 'inflow'} {flow_m3s:.3g} m3/s (usually {usual_m3s[slot]:.3g})"
        return state

    def levels_mm(self, number: int) -> tuple[Rows, Rows]:
        """A station's start and stop levels as they stand now, for each stage above 0."""
        table, now = self.station_tables[number], self.rows[number]
        place = int(self.record["slot"][0]), min(now["bin"], now["bin_count"] - 1)
        return table.starts_mm[place], table.stops_mm[place]

    def _switches(self, number: int) -> list[tuple[str, float]]:
        """For each stage above 0, the rule that applies now, and its level."""
        station, now = self.stations[number], self.rows[number]
        onward, back = ("below", "above") if station.fills else ("above", "below")
        rules = []
        for stage, (start_mm, stop_mm) in enumerate(zip(*self.levels_mm(number), strict=True)):
            level_m, verb = (
                (stop_mm / 1000, f"ends {back}")
                if stage < now["stage"]
                else (start_mm / 1000, f"begins {onward}")
            )
            within = 0 <= level_m <= self.plant.tanks[station.tank].height_m
            rules.append(
                (f"{verb} {level_m:.2f} m" if within else "is not used now", level_m if within else np.nan)
            )
        return rules

    def reason(self, observation: Observation) -> str:
        sentences = []
        for number, (station, table) in enumerate(zip(self.stations, self.station_tables, strict=True)):
            opening, stage = (
                f"With {station.tank} at {self._state(observation, number)}",
                self.rows[number]["stage"],
            )
            if not observation.good[station.tank_index]:
                sentences.append(f"{station.tank} has no level reading.")
                continue
            if self.record["unsure"][0]:
                sentences.append(
                    f"{opening}, an inflow was never seen in training, so the level switches decide."
                )
                continue
            rules = [rule for rule, _ in self._switches(number)]
            clauses = [f"that {rules[stage - 1]}"] if stage > 0 else []
            clauses += (
                [f"{describe_stage(table.settings[stage + 1])} {rules[stage]}"] if stage < len(rules) else []
            )
            sentences.append(
                f"{opening} it chooses {describe_stage(table.settings[stage])}: {', and '.join(clauses)}."
            )
        return " ".join(sentences)

    def action_values(self, observation: Observation) -> list[ActionValues]:
        return [
            self._station_values(observation, number)
            for number, station in enumerate(self.stations)
            if observation.good[station.tank_index]
        ]

    def _station_values(self, observation: Observation, number: int) -> ActionValues:
        """Each stage holds a band of levels, and the level lies inside only one of them."""
        station, now, switches = self.stations[number], self.rows[number], self._switches(number)
        height_m, level_m = self.plant.tanks[station.tank].height_m, observation.levels_m[station.tank_index]
        past_m = [
            float(np.nan_to_num(now["sign"] * (level_m - switch_m), nan=-height_m))
            for _, switch_m in switches
        ]
        bands = zip(
            [height_m, *past_m], [*past_m, -height_m], ["", *(rule for rule, _ in switches)], strict=True
        )
        alternatives = [
            Alternative(describe_stage(settings), min(own_m, -next_m), remark=rule)
            for settings, (own_m, next_m, rule) in zip(
                self.station_tables[number].settings, bands, strict=True
            )
        ]
        chosen = None if self.record["unsure"][0] else int(now["stage"])
        return ActionValues(
            station.tank,
            self._state(observation, number),
            "metres inside its band of levels",
            alternatives,
            chosen,
        )


def describe_stage(settings: Floats) -> str:
    running = settings[settings > 0]
    if not len(running):
        return "all off"
    speed = f" at {running.min():.0%}" if running.min() < 1 else ""
    return f"{len(running)} of {len(settings)} on{speed}"


def table_arrays(tables: list[StationTable]) -> dict[str, Rows]:
    """As a policy holds them."""
    return {
        f"{number}.{name}": own for number, table in enumerate(tables) for name, own in vars(table).items()
    }


def station_tables(policy: Policy, plant: Plant | None = None) -> list[StationTable]:
    """For `plant`, whose gates may have been given a lower `widest_setting` since training."""
    valves = (plant or policy.plant).valves
    if policy.settings.get("cycle_s") not in (DAY_MS // 1000, WEEK_MS // 1000):
        raise policy.damaged("its cycle is neither a day nor a week")
    if not policy.plant.actuators:
        raise policy.damaged("its plant has no pump or valve")
    tables, slots = [], len(policy.array("0.usual_m3s", np.float64, (None,)))
    for number, station in enumerate(stations(policy.plant)):
        settings = policy.array(f"{number}.settings", np.float64, (None, len(station.pumps)))
        usual_m3s = policy.array(f"{number}.usual_m3s", np.float64, (slots,))
        edges_m3s = policy.array(f"{number}.edges_m3s", np.float64, (None,))
        shape = (slots, len(edges_m3s), len(settings) - 1)
        levels_mm = (policy.array(f"{number}.{name}", np.int32, shape) for name in ("starts_mm", "stops_mm"))
        if not (((settings >= 0) & (settings <= 1)).all() and np.isfinite([*usual_m3s, *edges_m3s]).all()):
            raise policy.damaged("its table holds an impossible number")
        widest = [valves[name].widest_setting if name in valves else 1 for name in station.pumps]
        tables.append(StationTable(np.minimum(settings, widest), usual_m3s, edges_m3s, *levels_mm))
    return tables
