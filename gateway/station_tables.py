"""A plant as the plain tables from which its PLC program and tag map are rendered."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from plc_programs.station import DriveRow, DutyRow, StationRow, StationTables, TankRow
from plc_programs.wiring import FROZEN_MS
from twin.clock import since_midnight_ms
from twin.fallback import DELAY_MS, FIRST_DELAY_MS, SPACING_MS, fallbacks
from twin.model.parts import Actuator
from twin.model.plant import Plant
from twin.observation import Observation

LONGEST_WATCHDOG_MS, SHORTEST_WATCHDOG_MS = 10_000, 1000
_MARGIN_SHARE = 0.05  # of the distance between a tank's limits


def _thousandths(setting: float) -> int:
    return math.floor(setting * 1000 + 0.5)


def _schedule(part: Actuator) -> tuple[tuple[int, int], ...]:
    """The day begins as it ended."""
    times = sorted((since_midnight_ms(at), _thousandths(own)) for at, own in (part.schedule or {}).items())
    return ((0, times[-1][1]), *times) if times else ()


def tables_for(plant: Plant, limits: Mapping[str, tuple[float, float]]) -> StationTables:
    """`limits` are the levels, by tank, beyond which the program overrules an agent."""
    tanks = {}
    for number, (name, tank) in enumerate(plant.tanks.items(), 1):
        low_m, high_m = limits.get(name, (0, 0))
        floats = tank.high_float_m is not None, tank.low_float_m is not None
        margin_m = round(_MARGIN_SHARE * (high_m - low_m), 3)
        tanks[name] = TankRow(name, f"tank{number}", tank.height_m, *floats, limits.get(name), margin_m)
    drives, numbers = {}, Counter[str]()
    plates, members = Observation(plant).drives, defaultdict(list)
    for (name, part), plate in zip(plant.actuators.items(), plates, strict=True):
        kind = "pump" if name in plant.pumps else "valve"
        numbers[kind] += 1
        notch = 1000 // int(plate["notches"])
        drives[name] = DriveRow(
            name,
            f"{kind}{numbers[kind]}",
            tanks[part.tank],
            part.fills,
            plant.switch_levels(part),
            on_setting=_thousandths(part.on_setting),
            first_call=_thousandths(part.on_setting) * part.initially_on,
            schedule=_schedule(part),
            rated_m3s=float(plate["rated_m3s"]),
            group=int(plate["group"]) + 1,
            may_run_dry=bool(plate["may_run_dry"]),
            notch=notch,
            min_setting=round(plate["min_setting"] * 1000),
            fallback=math.floor(plate["fallback"] * plate["notches"] + 0.5) * notch,
            min_run_ms=int(plate["min_run_ms"]),
            min_rest_ms=int(plate["min_rest_ms"]),
            start_spacing_ms=int(plate["start_spacing_ms"]),
            has_dry_run=getattr(part, "dry_run_m", None) is not None,
            strokes=bool(plate["stroke_ms"]),
        )
        members[part.tank, part.fills].append(drives[name])
    assumed = fallbacks(plant, plates)[["inflow_m3s", "area_m2", "pause_m", "resume_m"]].tolist()
    stations = [
        StationRow(tanks[tank], fills, (*own,), *constants)
        for ((tank, fills), own), constants in zip(members.items(), assumed, strict=True)
    ]
    groups = [
        DutyRow(
            name,
            f"duty{number}",
            tuple(map(drives.__getitem__, duty.pumps)),
            duty.rotate,
            round(duty.stagger_s * 1000),
        )
        for number, (name, duty) in enumerate(plant.duty.items(), 1)
    ]
    watchdog_ms = min(max(3 * plant.step_ms, SHORTEST_WATCHDOG_MS), LONGEST_WATCHDOG_MS)
    return StationTables(
        plant.name,
        plant.step_ms,
        watchdog_ms,
        DELAY_MS,
        FIRST_DELAY_MS,
        SPACING_MS,
        (*tanks.values(),),
        (*drives.values(),),
        (*groups,),
        (*stations,),
        (*plant.meters,),
        bool(plant.rules),
        FROZEN_MS,
    )
