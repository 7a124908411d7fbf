"""`max_starts_per_day`, counted from local midnight. It binds the controller.

It gives way to the range and the hard limits: the water has to be pumped anyway, so waiting would save no start.
"""

import numpy as np

from controllers.guard.causes import FOLLOWED, START_LIMIT
from twin.kernel.compiled import Record, Rows, inlined, layout, row
from twin.kernel.panel import drive_of
from twin.model.plant import Plant

ALLOWANCE = layout(
    daily=int,
    storm_outlet=bool,  # what it pumps is overflow, so it is the last to be started
    until=int,  # the count of starts at which today's are used up
    beyond_today=int,  # starts, once they were
    beyond_before=int,
    days_before=int,  # with such starts
)
UNLIMITED = 10**9


def allowances(plant: Plant) -> Rows:
    """A row of ALLOWANCE for each pump and valve."""
    rows = np.zeros(len(plant.pumps) + len(plant.valves), ALLOWANCE)
    rows["daily"] = [
        min(getattr(part, "max_starts_per_day", None) or UNLIMITED, UNLIMITED)
        for part in plant.actuators.values()
    ]
    rows["storm_outlet"] = np.isin(list(plant.actuators), list(plant.storm_outlets))
    return rows


def excess_alarms(plant: Plant, rows: Rows) -> list[str]:
    """A sentence for each pump that had to start more often than its limit."""
    starts, days = (
        rows["beyond_before"] + rows["beyond_today"],
        rows["days_before"] + (rows["beyond_today"] > 0),
    )
    return [
        f"{name} passed its max_starts_per_day of {daily} on {on:,} {'day' if on == 1 else 'days'}, "
        f"by {count:,} in all, since the limit gives way to the range and to storms."
        for name, daily, count, on in zip(plant.actuators, rows["daily"], starts, days, strict=True)
        if count
    ]


@inlined
def renew_allowances(panel: Record, allowances_at: int) -> None:
    for index in range(panel.drive_count):
        allowance = row(allowances_at, index, ALLOWANCE)
        allowance.beyond_before += allowance.beyond_today
        allowance.days_before += allowance.beyond_today > 0
        allowance.beyond_today = 0
        allowance.until = drive_of(panel, index).starts + allowance.daily


@inlined
def _starts_left(panel: Record, allowances_at: int, index: int) -> int:
    return row(allowances_at, index, ALLOWANCE).until - drive_of(panel, index).starts


@inlined
def is_storm_outlet(allowances_at: int, index: int) -> bool:
    return row(allowances_at, index, ALLOWANCE).storm_outlet


@inlined
def turn_to_run(panel: Record, allowances_at: int, index: int) -> int:
    """When the guard needs more flow: 0 for a running pump, 1 for a usual one with starts left, and else 2."""
    if drive_of(panel, index).applied > 0:
        return 0
    return 2 if _starts_left(panel, allowances_at, index) <= 0 or is_storm_outlet(allowances_at, index) else 1


@inlined
def keep_to_starts(
    panel: Record, limits: Record, drives: Record, allowances_at: int, settings: Record, raising: bool
) -> int:
    """A pump with no start left stays off. While the guard is `raising` settings, one with at most one stays on.

    That leaves it to the range's other edge to stop the pump, so that a scarce start clears the whole range.
    """
    cause = FOLLOWED
    for place in range(limits.count):
        index = drives[place]
        applied, left = drive_of(panel, index).applied, _starts_left(panel, allowances_at, index)
        row(allowances_at, index, ALLOWANCE).beyond_today = max(-left, 0)
        refused = applied == 0 and settings[index] > 0 and left <= 0
        if refused or (applied > 0 and settings[index] == 0 and left <= 1 and raising):
            settings[index], cause = applied, START_LIMIT
    return cause
