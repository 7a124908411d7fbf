"""What the studies' agents see, a level and perhaps a time, and the actions that they choose among.

Action n works a station n notches hard, one pump after another: a fixed pump or a binary valve has one
notch, and any other has ten.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from controllers.stations import Station
from twin.clock import DAY_MS
from twin.conditions import Conditions
from twin.kernel.compiled import Record, inlined
from twin.kernel.panel import at_weekend, attainable, drive_of
from twin.model.nameplates import notches
from twin.model.plant import Plant
from twin.model.schema import Table

NOTCHES = 10
SHORTEST_SLOT_S = 360  # by default


class Clock(Table):
    """Divides the day into slots. Those of the weekend, if it is told apart, follow those of a weekday."""

    slot_ms: Annotated[int, Field(ge=1000, le=DAY_MS)]
    weekends: bool

    @property
    def per_day(self) -> int:
        return -(-DAY_MS // self.slot_ms)

    @property
    def slots(self) -> int:
        return self.per_day * (1 + self.weekends)

    def slot(self, local_ms: int) -> int:
        return int(slot_of.py_func(self, local_ms))

    def describe(self, level: str, slot: int) -> str:
        weekend, minutes = slot // self.per_day, slot % self.per_day * self.slot_ms // 60_000
        time = f", {minutes // 60:02}:{minutes % 60:02}" if self.per_day > 1 else ""
        return level + time + ((" at the weekend" if weekend else " on a weekday") if self.weekends else "")


CLOCK_FIELDS = {"slot_ms": int, "weekends": bool}


@inlined
def slot_of(clock: Record, local_ms: int) -> int:
    slot = local_ms % DAY_MS // clock.slot_ms
    if clock.weekends and at_weekend(local_ms):
        slot += (DAY_MS + clock.slot_ms - 1) // clock.slot_ms
    return slot


def clock_for(plant: Plant, conditions: Conditions, slot_s: float | None, weekends: bool | None) -> Clock:
    """By default an agent sees as much of the time as the plant's prices and flows depend on."""
    flows, tariff = plant.flows.values(), plant.tariff
    weekly = any(flow.weekend_hourly_factors or flow.weekend_peaks is not None for flow in flows)
    weekly |= any(len(set(band.days)) < 7 for band in tariff.bands)
    patterned = any(flow.peaks or flow.hourly_factors for flow in flows)
    # A reward that holds a level depends on the flow, which in a log has a daily pattern.
    targeted = any(tank.target_level_m is not None for tank in plant.tanks.values())
    daily = weekly or patterned or tariff.bands or tariff.log or (targeted and conditions.logged)
    usual_ms = max(plant.control_interval_ms, SHORTEST_SLOT_S * 1000) if daily else DAY_MS
    return Clock(
        slot_ms=usual_ms if slot_s is None else round(slot_s * 1000),
        weekends=weekly if weekends is None else weekends,
    )


def action_count(plant: Plant, station: Station) -> int:
    actuators = plant.actuators
    return 1 + sum(min(notches(actuators[name]), NOTCHES) for name in station.pumps)


def action_names(plant: Plant, station: Station) -> list[str]:
    count = action_count(plant, station)
    if count == 2:
        return ["closed", "open"] if station.pumps[0] in plant.valves else ["off", "on"]
    if count == len(station.pumps) + 1:
        machine = "valve" if station.pumps[0] in plant.valves else "pump"
        return [f"{number or 'no'} {machine}{'s' * (number != 1)}" for number in range(count)]
    return [f"{action / (count - 1):.0%}" for action in range(count)]


@inlined
def put_action(panel: Record, drives: Record, count: int, action: int, settings: Record) -> None:
    """A pump that is not available passes its share to the next."""
    for place in range(count):
        drive = drive_of(panel, drives[place])
        own = min(int(drive.notches), NOTCHES)
        taken = min(action, own) if drive.available else 0
        settings[drives[place]] = attainable(drive, taken / own)
        action -= taken


@inlined
def uniform(owner: Record) -> float:
    """The next number in [0, 1) from the SplitMix64 generator in `owner.random`."""
    owner.random += np.uint64(0x9E3779B97F4A7C15)
    bits = (owner.random ^ (owner.random >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
