"""What a wider operating range would save, and what it would leave of the time to spill."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from controllers.guard.limits import station_limits
from controllers.planner.model import StationModel
from controllers.planner.search import Candidate
from controllers.stations import Station, stations
from controllers.trials import Trials, in_threads
from twin.model.plant import Plant
from twin.results import Result
from twin.saving import savings
from twin.seams import AnyController
from twin.simulation import simulate

SHARES = (0.25, 0.5, 0.75)  # of the way from the range's edge to the spill, or to the reserve
LEAST_ROOM_M = 0.1


def _wider_m(station: Station, share: float) -> list[float]:
    low_m, high_m = station.range_m
    if station.fills:
        return [round(low_m - share * (low_m - station.low_m), 2), high_m]
    return [low_m, round(high_m + share * (station.high_m - high_m), 2)]


def _room_m(station: Station) -> float:
    return station.range_m[0] - station.low_m if station.fills else station.high_m - station.range_m[1]


def _widened(model: StationModel, chosen: Candidate, breach_weight: float, moved_m: float) -> Candidate:
    if chosen.kind == "table":
        return replace(chosen, table=model.table(breach_weight, chosen.start_weight, chosen.headroom))
    table, moved_mm = chosen.table, round(1000 * moved_m) * (-1 if model.station.fills else 1)
    moved = replace(table, starts_mm=table.starts_mm + moved_mm, stops_mm=table.stops_mm + moved_mm)
    return replace(chosen, table=moved)


def _row(trials: Trials, ranges_m: dict[str, list[float]], result: Result) -> dict[str, Any]:
    times_s = [result.tanks[station.tank].time_to_spill_s for station in trials.stations]
    return {
        "operating_range_m": ranges_m,
        "saving": savings(trials.plant, [trials.present, result])[1],
        "time_to_spill_s": min((time_s for time_s in times_s if time_s is not None), default=None),
        "starts": result.starts,
        "overflow_m3": result.overflow_m3,
    }


def room_table(
    trials: Trials,
    models: list[StationModel],
    chosen: list[Candidate],
    result: Result,
    breach_weight: float,
    controller: Callable[[Plant, list[Candidate]], AnyController],
) -> list[dict[str, Any]]:
    """Rows for the level switches, the policy, and each wider range. Empty if no station has room left.

    A wider range gets the chosen weights and one run on the training flows, but no search and no battery.
    """
    roomy = [station for station in trials.stations if _room_m(station) >= LEAST_ROOM_M]

    def row(share: float) -> dict[str, Any]:
        ranges_m = {station.tank: _wider_m(station, share) for station in roomy}
        plant = trials.plant.changed(
            tanks={tank: {"operating_range_m": own} for tank, own in ranges_m.items()}
        )
        found = stations(plant)
        tables = [
            _widened(
                replace(model, plant=plant, station=station, limits=limits),
                candidate,
                breach_weight,
                _room_m(model.station) - _room_m(station),
            )
            for model, candidate, station, limits in zip(
                models, chosen, found, station_limits(plant, found), strict=True
            )
        ]
        tried = simulate(plant, trials.conditions, controller(plant, tables))
        return {"share": share} | _row(trials, ranges_m, tried)

    if not roomy or trials.present.cost <= 0:
        return []
    now_m = {station.tank: list(station.range_m) for station in roomy}
    return [_row(trials, {}, trials.present), _row(trials, now_m, result), *in_threads(row, SHARES)]
