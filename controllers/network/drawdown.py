"""Drawdown: a tank that nothing feeds can spill less only by being emptier when a storm outruns its pumps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from controllers.planner.table import StationTable
from controllers.stations import Station, stations
from controllers.switches import LevelSwitches
from controllers.trials import Trials, in_threads
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.results import Result
from twin.seams import AnyController
from twin.simulation import simulate

WET_SHARES = (0.25, 0.35, 0.5)  # of a station's capacity: the inflows from which it may be drawn down
BAND_SHARE = 0.12  # of the range: above this, every pump then runs
MOST_EXTRA_COST = 0.02  # of the station's own


def drawn_down(station: Station, table: StationTable, wet_share: float) -> StationTable:
    """At inflows above that share of its capacity, it keeps the level at the bottom of its range."""
    least_m3s = table.usual_m3s[:, None] + np.append(-np.inf, table.edges_m3s[:-1])
    wet, stage_count = least_m3s[..., None] >= wet_share * station.capacity_m3s, table.starts_mm.shape[2]
    low_mm, high_mm = (round(1000 * level_m) for level_m in station.range_m)
    stop_mm = max(int(table.stops_mm.min()), low_mm)
    starts_mm = stop_mm + np.linspace(0, BAND_SHARE * (high_mm - low_mm), stage_count + 1)[1:].astype(
        np.int32
    )
    return replace(
        table,
        starts_mm=np.where(wet, np.minimum(table.starts_mm, starts_mm), table.starts_mm),
        stops_mm=np.where(wet, np.minimum(table.stops_mm, stop_mm), table.stops_mm),
    )


def drawdowns(
    plant: Plant,
    conditions: Conditions,
    stormy: Conditions,
    tables: list[StationTable],
    controller: Callable[[dict[int, StationTable]], AnyController],
    before: tuple[Result, Result],
) -> dict[int, StationTable]:
    """By station, the earliest drawdown that its start limit and cost allow, where that spills less in the storms.

    `controller` runs with some tables replaced. `before` is how they did alone, under `conditions` and `stormy`.
    """
    found, fed = stations(plant), {link.to for link in plant.links.values() if link.source}
    waiting = [
        number
        for number, own in enumerate(found)
        if not (own.fills or own.tank in fed)
        and len(tables[number].edges_m3s) > 1
        and before[1].tanks[own.tank].overflow_m3
    ]
    if not waiting:
        return {}
    trials = Trials(plant, conditions, found, simulate(plant, conditions, LevelSwitches()))
    offers = [{n: drawn_down(found[n], tables[n], share) for n in waiting} for share in WET_SHARES]
    bars, chosen = trials.scores(before[0]), dict[int, StationTable]()
    for offer, result in zip(
        offers, in_threads(lambda own: trials.run(controller(own)), offers), strict=True
    ):
        for number, (score, bar) in enumerate(zip(trials.scores(result), bars, strict=True)):
            affordable = score.cost <= bar.cost + MOST_EXTRA_COST * abs(bar.cost)
            tank = found[number].tank
            harmless = result.tanks[tank].overflow_m3 <= before[0].tanks[tank].overflow_m3
            if number in offer and affordable and harmless and score.start_share <= max(bar.start_share, 1):
                chosen.setdefault(number, offer[number])
    after = simulate(plant, stormy, controller(chosen)).tanks if chosen else {}
    return {
        number: table
        for number, table in chosen.items()
        if after[found[number].tank].overflow_m3 < before[1].tanks[found[number].tank].overflow_m3
    }
