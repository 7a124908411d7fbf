"""A policy, its estimator and its guard as the plain tables from which a PLC program is rendered."""

from collections import Counter
from itertools import accumulate
from typing import Any

import numpy as np

from controllers.guard.limits import station_limits
from controllers.guard.sensor import JUMPS
from controllers.guard.starts import UNLIMITED, allowances
from controllers.planner import station_tables as planner_tables
from controllers.planner.stages import interchangeable
from controllers.planner.table import StationTable
from controllers.policy import Policy
from controllers.stations import Station, stations
from plc_programs.station import StationTables
from pumptwin.api.network_tables import network_tables
from pumptwin.api.rule_tables import rule_tables
from twin.errors import InputError
from twin.model.calendar import DAYS
from twin.model.plant import Plant
from twin.observation import Observation

Settings = dict[str, tuple[str, Any, str]]  # by name: the type, the values and a remark

# The block has its own way to these, or another name for them.
_NOT_COPIED = ("tank", "first", "count", "sign", "storm_m3", "test_drive", "calm_low_m", "calm_high_m")
_REMARKS = {
    "most_m3": "the hard limits",
    "surge_m3s": "the most by which the flow may exceed its estimate",
    "growth_s": "the least time in which a storm grows by a factor of e",
    "band_m3": "how far an override outlasts its cause",
    "range_most_m3": "the operating range",
    "still_m3": "the change that any working sensor shows",
    "filter_s": "of the inflow estimate",
    "below": "which of the shared levels it delivers to, or 0",
    "storm_outlet": "what it pumps is overflow, so the guard starts it last, and no rule does",
    "feeds": "it empties its tank into another",
    "sparing": "the guard adds no more than the level switches would,",
    "relieves": "unless its own tank is about to spill and the one below has room",
    "shutoff_m": "a head curve as a parabola",
}
_CURVE = ("shutoff_m", "resistance", "main_resistance", "lift_m", "lift_per_m")


def _slot_names(cycle_s: int, count: int) -> list[str]:
    if count == 1:
        return ["any time"]
    minutes = [slot * cycle_s // count // 60 for slot in range(count)]
    days = [f"{DAYS[minute // 1440]} " if cycle_s > 86_400 else "" for minute in minutes]
    return [
        f"{day}{minute // 60 % 24:02}:{minute % 60:02}" for day, minute in zip(days, minutes, strict=True)
    ]


def _settings(columns: dict[str, Any]) -> Settings:
    types = {"b": "BOOL", "i": "DINT", "f": "LREAL"}
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return {
        name: (types[own.dtype.kind], own.tolist(), _REMARKS.get(name, "")) for name, own in arrays.items()
    }


def _by_pump(
    plant: Plant, found: list[Station], nameplates: Observation, rows: StationTables, more: dict[str, Any]
) -> Settings:
    drives, others = nameplates.drives, np.zeros(len(plant.actuators))
    for station in found:
        others[list(station.drives)] = len(station.drives) - 1
    daily, storm_outlet = (allowances(plant)[name] for name in ("daily", "storm_outlet"))
    columns = {
        **({"daily_starts": daily} if (daily < UNLIMITED).any() else {}),
        **({"storm_outlet": storm_outlet} if storm_outlet.any() else {}),
        **({} if rows.on_off else {"notches": drives["notches"], "slowest": drives["min_setting"]}),
        "queue_ms": drives["stagger_ms"] * others,
        **{name: drives[name] for name in _CURVE if drives["shutoff_m"].any()},
        **({"fills": drives["fills"]} if _share_a_tank(found) else {}),
        **more,
    }
    return {
        name: (type_name, dict(zip(plant.actuators, values, strict=True)), remark)
        for name, (type_name, values, remark) in _settings(columns).items()
    }


def _share_a_tank(found: list[Station]) -> bool:
    return len({station.tank for station in found}) < len(found)


def _by_station(
    plant: Plant,
    found: list[Station],
    tables: list[StationTable],
    nameplates: Observation,
    rows: StationTables,
) -> dict[str, Any]:
    limits, gauges = station_limits(plant, found), nameplates.gauges[[own.tank_index for own in found]]
    columns: dict[str, Any] = {
        name: limits[name] for name in limits.dtype.names or () if name not in _NOT_COPIED
    }
    if not limits["feeds"].any():
        del columns["feeds"]
    columns |= {name: gauges[name] for name in ("filter_s", "smoothing_s_per_m3")}
    columns |= {
        "storm_start_m3": limits["storm_m3"],
        "take_turns": [interchangeable(plant, station) for station in found],
        "bins": [table.starts_mm.shape[1] for table in tables],
        "stages": [table.starts_mm.shape[2] for table in tables],
    }
    if not gauges["knot_count"].all():  # the area is area0 + area1 h + area2 h^2
        columns |= {f"area{power}": gauges[name] for power, name in enumerate("abc")}
    if gauges["knot_count"].any():
        columns["knots"] = gauges["knot_count"]
    if _share_a_tank(found):
        counts = Counter(drive.tank.name for drive in rows.in_block_order)
        ends = dict(zip(counts, accumulate(counts.values()), strict=True))
        columns["tank_first"] = [ends[station.tank] - counts[station.tank] + 1 for station in found]
        columns["tank_last"] = [ends[station.tank] for station in found]
    return columns


def _flat_tables(
    plant: Plant, found: list[Station], tables: list[StationTable]
) -> dict[str, list[list[Any]]]:
    """Each table's values, station by station. Portable arrays have one dimension."""
    curves = [np.reshape(plant.tanks[station.tank].volume_curve or [], (-1, 2)) for station in found]
    parts = {
        "curve_m": [curve[:, 0] for curve in curves],
        "curve_m3": [curve[:, 1] for curve in curves],
        "stage_settings": [table.settings for table in tables],
        "stage_pumps": [np.count_nonzero(table.settings, axis=1) for table in tables],
        "usual_m3s": [table.usual_m3s for table in tables],
        "edges_m3s": [table.edges_m3s for table in tables],
        "start_mm": [table.starts_mm for table in tables],
        "stop_mm": [table.stops_mm for table in tables],
    }
    return {
        name: [np.ravel(part).tolist() for part in own] for name, own in parts.items() if any(map(len, own))
    }


def _rules(plant: Plant, found: list[Station]) -> dict[str, Any]:
    tables = rule_tables(plant, found)
    return tables | {key: _settings(tables[key]) for key in ("by_rank", "by_station")}


def policy_tables(policy: Policy, plant: Plant, rows: StationTables) -> dict[str, Any]:
    """What policy.st.jinja and guard.st.jinja read as `policy`. InputError unless it is a planner's."""
    if policy.agent != "planner":
        raise InputError(
            f"{policy.source} is a {policy.agent} policy, and only the planner's table exports to a PLC. "
            "Train one without --agent, or run this one from Python with `pumptwin drive`."
        )
    pairs = zip(stations(plant), planner_tables(policy, plant), strict=True)
    found, tables = map(
        list, zip(*(pair for pair in pairs if rows.own_tank in ("", pair[0].tank)), strict=True)
    )
    nameplates = Observation(plant)
    flat, by_station = _flat_tables(plant, found, tables), _by_station(plant, found, tables, nameplates, rows)
    slots, names = _slot_names(policy.settings["cycle_s"], len(tables[0].usual_m3s)), list(plant.actuators)
    labels = [f"{station.tank} {slot}" if len(found) > 1 else slot for station in found for slot in slots]
    lines = {
        name: [bins for table in tables for bins in getattr(table, field).tolist()]
        for name, field in (("start_mm", "starts_mm"), ("stop_mm", "stops_mm"))
    }
    network, outlets = network_tables(policy, plant, rows)
    return {
        "network": network,
        "by_pump": _by_pump(plant, found, nameplates, rows, outlets),
        "by_station": _settings(by_station),
        "test_pumps": [names[drive] for drive in station_limits(plant, found)["test_drive"]],
        "tables": {name: [value for part in parts for value in part] for name, parts in flat.items()},
        "offsets": {name: [0, *accumulate(map(len, parts[:-1]))] for name, parts in flat.items()},
        "lines": {name: list(zip(labels, own, strict=True)) for name, own in lines.items()},
        "rules": _rules(plant, found) if rows.has_rules else None,
        "jumps": JUMPS,
        "interval_ms": plant.control_interval_ms,
        "cycle_s": policy.settings["cycle_s"],
        "slot_count": len(slots),
        "switch_each_step": bool(policy.settings.get("switch_each_step")),
        "zones": bool(plant.zones),
        "plans": bool(policy.settings.get("plans")),
    }
