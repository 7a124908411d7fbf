"""Drawdown: a tank spills less if it is emptier when a storm outruns its pumps."""

from dataclasses import replace

import numpy as np

from controllers.planner.table import StationTable
from controllers.planner.training import Training
from controllers.stations import Station
from controllers.trials import Score, in_threads, to_blame
from twin.conditions import Conditions
from twin.model.topology import networks
from twin.results import Result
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


def _overworked(lowered: Training, bars: list[Score]) -> set[str]:
    """The tanks whose pumps now start too often, or chatter under a noisy sensor. A drawdown above may be the cause."""
    trials = lowered.search.trials
    scores = zip(trials.stations, trials.scores(trials.run(lowered.controller())), bars, strict=True)
    busy = {station.tank for station, score, bar in scores if score.start_share > max(bar.start_share, 1)}
    return busy | lowered.search.judge(lowered.chosen, frozenset(["noisy_sensor"])).apart().failed_tanks


def drawdowns(
    training: Training, stormy: Conditions, usual: Result, heavy: Result
) -> dict[int, StationTable]:
    """By station, the earliest drawdown that its start limit and cost allow, where that spills less in the storms.

    `usual` and `heavy` are how its tables did on the training flows and in `stormy`.
    """
    trials, tables = training.search.trials, [candidate.table for candidate in training.chosen]
    found = trials.stations
    waiting = [
        number
        for number, own in enumerate(found)
        if not own.fills and len(tables[number].edges_m3s) > 1 and heavy.tanks[own.tank].overflow_m3
    ]
    if not waiting:
        return {}
    offers = [{n: drawn_down(found[n], tables[n], share) for n in waiting} for share in WET_SHARES]
    results = in_threads(trials.run, [training.with_tables(offer).controller() for offer in offers])
    bars, chosen = trials.scores(usual), dict[int, StationTable]()
    for offer, result in zip(offers, results, strict=True):
        for number, (score, bar) in enumerate(zip(trials.scores(result), bars, strict=True)):
            affordable = score.cost <= bar.cost + MOST_EXTRA_COST * abs(bar.cost)
            tank = found[number].tank
            harmless = result.tanks[tank].overflow_m3 <= usual.tanks[tank].overflow_m3
            if number in offer and affordable and harmless and score.start_share <= max(bar.start_share, 1):
                chosen.setdefault(number, offer[number])
    after = simulate(trials.plant, stormy, training.with_tables(chosen).controller()).tanks if chosen else {}
    spared = {name for name, tank in after.items() if tank.overflow_m3 < heavy.tanks[name].overflow_m3}
    chosen = {number: chosen[number] for number in sorted(chosen) if found[number].tank in spared}
    while chosen and (tanks := _overworked(training.with_tables(chosen), bars)):
        changed = [number in chosen for number in range(len(found))]
        linked = {name for own in networks(trials.plant) if own & tanks for name in own}
        if not (blamed := to_blame(found, tanks, changed) or to_blame(found, linked, changed)):
            break
        chosen = {number: table for number, table in chosen.items() if number not in blamed}
    return chosen
