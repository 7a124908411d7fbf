"""`max_starts_per_day`, counted from local midnight. It outranks the operating range, but no hard limit."""

import numpy as np

from controllers.guard.causes import FOLLOWED, START_LIMIT
from twin.kernel.compiled import Record, Rows, inlined, layout, row
from twin.kernel.panel import drive_of
from twin.model.plant import Plant

ALLOWANCE = layout(daily=int, until=int)  # `until` is the count of starts at which today's are used up
UNLIMITED = 10**9


def allowances(plant: Plant) -> Rows:
    """A row of ALLOWANCE for each pump and valve."""
    rows = np.zeros(len(plant.pumps) + len(plant.valves), ALLOWANCE)
    rows["daily"] = [
        min(getattr(part, "max_starts_per_day", None) or UNLIMITED, UNLIMITED)
        for part in plant.actuators.values()
    ]
    return rows


@inlined
def renew_allowances(panel: Record, allowances_at: int) -> None:
    for index in range(panel.drive_count):
        allowance = row(allowances_at, index, ALLOWANCE)
        allowance.until = drive_of(panel, index).starts + allowance.daily


@inlined
def out_of_starts(panel: Record, allowances_at: int, index: int) -> bool:
    return drive_of(panel, index).starts >= row(allowances_at, index, ALLOWANCE).until


@inlined
def keep_to_starts(
    panel: Record, limits: Record, drives: Record, allowances_at: int, settings: Record, raising: bool
) -> int:
    """A pump without starts stays off. If the guard is `raising` settings, it runs on to the end of the range."""
    cause = FOLLOWED
    for place in range(limits.count):
        index = drives[place]
        if out_of_starts(panel, allowances_at, index):
            applied = drive_of(panel, index).applied
            if settings[index] > 0 if applied == 0 else raising and settings[index] == 0:
                settings[index], cause = applied, START_LIMIT
    return cause
