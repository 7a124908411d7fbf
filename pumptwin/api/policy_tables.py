"""A policy, its estimator and its guard as the plain tables from which a PLC program is rendered."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from controllers.guard.limits import station_limits
from controllers.guard.sensor import JUMPS
from controllers.guard.starts import allowances
from controllers.planner import station_tables as planner_tables
from controllers.planner.stages import interchangeable
from controllers.policy import Policy
from controllers.stations import stations
from plc_programs.rendering import Requests
from plc_programs.station import TankRow
from twin.errors import InputError
from twin.model.calendar import DAYS
from twin.model.plant import Plant
from twin.observation import Observation

# The program has its own way to these, or a variable of the same name.
_NOT_COPIED = ("tank", "first", "count", "sign", "margin_m", "storm_m3")


def _slot_names(cycle_s: int, count: int) -> list[str]:
    if count == 1:
        return ["any time"]
    minutes = [slot * cycle_s // count // 60 for slot in range(count)]
    days = [f"{DAYS[minute // 1440]} " if cycle_s > 86_400 else "" for minute in minutes]
    return [
        f"{day}{minute // 60 % 24:02}:{minute % 60:02}" for day, minute in zip(days, minutes, strict=True)
    ]


def policy_tables(policy: Policy, plant: Plant, tanks: Sequence[TankRow]) -> Requests:
    if policy.agent != "planner":
        raise InputError(
            f"{policy.source} is a {policy.agent} policy, and only the planner's table exports to a PLC. "
            "Train one without --agent, or run this one from Python with `pumptwin drive`."
        )
    found, tables = stations(plant), planner_tables(policy)
    limits, nameplates = station_limits(plant, found), Observation(plant)
    plans = [
        {
            "tank": tanks[station.tank_index],
            "fills": station.fills,
            "rotate": interchangeable(plant, station),
            "first": int(own["first"]),
            "last": int(own["first"] + own["count"] - 1),
            "running": np.count_nonzero(table.settings, axis=1).tolist(),
            **{name: array.tolist() for name, array in vars(table).items()},
        }
        for station, table, own in zip(found, tables, limits, strict=True)
    ]
    margins_m = {station.tank: float(own["margin_m"]) for station, own in zip(found, limits, strict=True)}
    gauges = [
        {
            "name": name,
            "symbol": row.symbol,
            "curve": tank.volume_curve,
            "margin_m": margins_m[name],
            "curves": {
                index: drive
                for index, drive in enumerate(nameplates.drives)
                if drive["shutoff_m"] and tanks[drive["tank"]] is row
            },
            **{key: float(gauge[key]) for key in ("a", "b", "c", "filter_s", "smoothing_s_per_m3")},
        }
        for (name, tank), row, gauge in zip(plant.tanks.items(), tanks, nameplates.gauges, strict=True)
        if name in margins_m
    ]
    drives, others = nameplates.drives, np.zeros(len(plant.actuators))
    for station in found:
        others[list(station.drives)] = len(station.drives) - 1
    pumps = {
        name: drives[name]
        for name in ("rated_m3s", "notches", "min_setting", "fallback", "min_run_ms", "min_rest_ms")
    }
    guard = {name: limits[name].tolist() for name in limits.dtype.names or () if name not in _NOT_COPIED}
    described: dict[str, Any] = {
        "plans": plans,
        "gauges": gauges,
        "members": [drive for station in found for drive in station.drives],
        "pumps": pumps | {"queue_ms": drives["stagger_ms"] * others},
        "limits": guard | {"storm_start_m3": limits["storm_m3"]},
        "daily_starts": allowances(plant)["daily"],
        "jumps": JUMPS,
        "interval_ms": plant.control_interval_ms,
        "cycle_s": policy.settings["cycle_s"],
        "switch_each_step": bool(policy.settings.get("switch_each_step")),
        "slot_names": _slot_names(policy.settings["cycle_s"], len(tables[0].usual_m3s)),
    }
    return Requests("policy.st.jinja", {"policy": described})
