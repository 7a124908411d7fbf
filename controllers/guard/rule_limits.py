"""Each station's constants for its operating rules, and the settings that those allow, for whoever plans."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from controllers.guard.limits import switch_levels_m
from controllers.guard.ratings import RATING, ratings, totals
from controllers.stations import Station
from twin.kernel.compiled import Record, Rows, layout
from twin.model.plant import Plant
from twin.observation import Observation
from twin.series import Floats

ROUNDING = 1 + 1e-6
START_SHARE = 0.98  # of the power cap, so that a pump is not started and stopped at one level
DRIFT_SHARE = 0.1  # of max_flow_change, kept back for flows that change with the level
TRUSTED_SHARE = 0.8  # of the inflow, taken to last through a minimum run
LEAD_SHARE = 0.03  # of a turnover's period

RULE_LIMITS = {
    "first": int,  # into the ratings
    "count": int,  # 0 for a station without rules
    "min_running": int,
    "max_running": int,
    "max_flow_m3s": float,
    "max_power_kw": float,
    "change_m3s": float,
    "within_s": float,
    "drift_m": float,  # how far the level may move while a minimum run holds a pump
    "run_s": float,  # the longest minimum run
    "low_m": float,  # the hard limits, between which the ratings hold
    "high_m": float,
    "most_m3s": float,  # that the rules let the station pump
    "last_start_m3": float,  # the highest start level
    "trusted_share": float,
    "every_s": float,  # 0 without a turnover
    "turnover_m3": float,
    "wet_m3s": float,
    "lowering_m3s": float,  # what the station pumps during one
    "lead_s": float,  # until it does
}
RULES = layout(
    **RULE_LIMITS,
    # The least and most flow in this period of max_flow_change, and in the one before
    period_s=float,
    least_m3s=float,
    peak_m3s=float,
    earlier_least_m3s=float,
    earlier_peak_m3s=float,
    # The turnover
    turning=bool,
    since_s=float,
    watched_s=float,
    hour_m3s=float,
    day_m3s=float,
    cause=int,  # of the last step's override
    spare_m3s=float,  # the most that minimum runs may hold on this step, short of a hard limit
    yielded=int,  # the hard limit to which the rules then gave way
)


def _allowed(rules: Record, pumps: Rows, level_m: Floats, speeds: Floats) -> NDArray[np.bool_]:
    """As the guard finds when it has to start one of them. `speeds` follow the ratings."""
    running = np.count_nonzero(speeds, axis=-1)
    fine = (running <= rules["max_running"]) & (speeds <= pumps["top"]).all(axis=-1)
    for side in (-1, 0, 1):
        at_m = np.clip(level_m + side * rules["drift_m"], rules["low_m"], rules["high_m"])
        total_m3s, total_kw = totals(pumps, pumps["lowest"] * (speeds > 0) if side else speeds, at_m)
        fits = (total_m3s <= rules["max_flow_m3s"]) & (
            total_kw <= rules["max_power_kw"] * START_SHARE ** abs(side)
        )
        fine = fine & (fits | (bool(side) & (running <= max(rules["min_running"], 1))))
    return np.asarray(fine)


def _most_m3s(rules: Record, pumps: Rows, level_m: float) -> float:
    """What the guard pumps when it is asked for everything."""
    chosen, at_m = np.zeros(len(pumps)), np.array(level_m)
    for place in range(len(pumps)):
        chosen[place] = 1
        chosen[place] = _allowed(rules, pumps, at_m, pumps["lowest"] * chosen)
    speeds = np.linspace(pumps["lowest"], pumps["top"], 101) * chosen
    return float(np.max(totals(pumps, speeds, at_m)[0] * _allowed(rules, pumps, at_m, speeds)))


def _set_change(rules: Record, pumps: Rows, station: Station) -> None:
    levels_m = np.reshape(station.range_m, (2, 1))
    steps_m3s = totals(pumps, np.diag(pumps["lowest"]), levels_m)[0]
    tops_m3s = totals(pumps, pumps["top"], levels_m)[0]
    if not np.allclose(tops_m3s, tops_m3s[0]) or np.ptp(pumps["flow_factor"]) > 1e-5:
        # But each pump must still be able to start.
        rules["change_m3s"] = max((1 - DRIFT_SHARE) * rules["change_m3s"], steps_m3s.max())
    rules["change_m3s"] *= ROUNDING


def _set_turnover(rules: Record, pumps: Rows, plant: Plant, station: Station, drives: Rows) -> None:
    tank, turnover = plant.tanks[station.tank], plant.rules[station.tank].turnover
    assert turnover
    margin_m = min(plant.guard.margin_m, (turnover.level_m - station.low_m) / 4)
    rules["every_s"], rules["turnover_m3"] = turnover.every_s, tank.volume_m3(turnover.level_m - margin_m)
    if station.fills:
        fewest = pumps["lowest"] * (np.arange(len(pumps)) < rules["min_running"])
        rules["lowering_m3s"] = totals(pumps, fewest, np.array(turnover.level_m))[0]
    else:
        rules["lowering_m3s"] = min(_most_m3s(rules, pumps, turnover.level_m), rules["most_m3s"])
    wait_ms = drives["min_run_ms"].max() + (drives["stagger_ms"] + drives["stroke_ms"]).sum()
    if not station.fills:
        wait_ms += max(drives["min_rest_ms"].max(), drives["start_spacing_ms"].max())
    ramp_s = 2 * rules["within_s"] * math.ceil(rules["most_m3s"] / rules["change_m3s"])
    rules["lead_s"] = wait_ms / 1000 + ramp_s + 2 * plant.step_s + LEAD_SHARE * turnover.every_s


def _describe(rules: Record, pumps: Rows, plant: Plant, station: Station) -> None:
    stated, tank = plant.rules[station.tank], plant.tanks[station.tank]
    numbers, drives = stated.numbers(), Observation(plant).drives[list(station.drives)]
    for name in numbers.keys() & RULE_LIMITS.keys():
        rules[name] = numbers[name]
    rules["max_flow_m3s"] *= ROUNDING
    rules["count"], rules["within_s"] = len(pumps), numbers["within_ms"] / 1000
    rules["low_m"], rules["high_m"] = station.low_m, station.high_m
    rules["run_s"] = run_s = max(drives["min_run_ms"].max() / 1000, plant.step_s)
    rules["drift_m"] = station.capacity_m3s / 2 * run_s * tank.height_m / tank.volume_m3(tank.height_m)
    usual = ~np.isin(np.take(list(plant.actuators), pumps["drive"]), list(plant.storm_outlets))
    pumps = pumps[usual] if usual.any() else pumps  # a joint plan asks about storm outlets alone
    rules["most_m3s"] = _most_m3s(rules, pumps, station.range_m[not station.fills])
    rules["last_start_m3"] = tank.volume_m3(max(switch_levels_m(plant, station).values(), default=(0,))[0])
    rules["trusted_share"] = 0.0 if station.fills or tank.reserve_m else TRUSTED_SHARE
    if stated.max_flow_change:
        _set_change(rules, pumps, station)
    if stated.turnover:
        _set_turnover(rules, pumps, plant, station, drives)


def rule_tables(plant: Plant, found: list[Station]) -> tuple[Rows, Rows]:
    """A row of RULES for each station, and the ratings of those that have rules."""
    rows, rated = np.zeros(len(found), RULES), [np.zeros(0, RATING)]
    rows["least_m3s"] = rows["earlier_least_m3s"] = math.inf
    rows["peak_m3s"] = rows["earlier_peak_m3s"] = -math.inf
    for rules, station in zip(rows, found, strict=True):
        if station.tank in plant.rules:
            rules["first"] = sum(map(len, rated))
            rated.append(ratings(plant, station))
            _describe(rules, rated[-1], plant, station)
    return rows, np.concatenate(rated, dtype=RATING)


def allowed(plant: Plant, station: Station, level_m: ArrayLike, settings: ArrayLike) -> NDArray[np.bool_]:
    """Whether the guard lets these settings pass at this level, by the rules that need no history.

    The last axis of `settings` follows `station.pumps`, and the others broadcast with `level_m`.
    Each call fits the pumps' ratings again, so ask for a whole table at once.
    """
    speeds, level_m = np.asarray(settings, float), np.asarray(level_m, float)
    if station.tank not in plant.rules:
        return np.ones(np.broadcast_shapes(level_m.shape, speeds.shape[:-1]), bool)
    (rules,), pumps = rule_tables(plant, [station])
    speeds = speeds[..., [station.drives.index(drive) for drive in pumps["drive"]]]
    return _allowed(rules, pumps, level_m, speeds) & (
        np.count_nonzero(speeds, axis=-1) >= rules["min_running"]
    )
