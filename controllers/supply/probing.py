"""The problem of a run. Where a plant has no zones, its whole model is probed and fitted as one.

Twelve pumps have 4,096 combinations, too many to probe each. So the fit lets pumps interact in twos, and in larger
groups only while there are few of those.
"""

from itertools import combinations
from math import comb

import numpy as np

from controllers.stations import is_supply_network
from controllers.supply.checks import EMPTY_M
from controllers.supply.problem import Problem, Zone, stalled_kw
from controllers.supply.simulation import MOST_DEFICIT_M
from twin.conditions import Conditions
from twin.engines.epanet.probes import probe
from twin.engines.fit import job_for
from twin.engines.importing.epanet_runs import Area, watch
from twin.errors import InputError
from twin.model.limits import hard_limits_m, operating_ranges_m
from twin.model.plant import Plant
from twin.series import Floats, Rows, Series, Times
from twin.weather import demand_errors, with_errors

MOST_DRIVES = 16
MOST_GROUPS = 300, 40  # for the constant term, and for each of the others
PROBES_PER_TERM = 5
TIMES = 23  # prime, so that they fall at all hours of a run of whole days
LEVEL_MARGIN = 0.1  # of a tank


def _products(on: Rows, most: int) -> Floats:
    """For each row of settings, whether each group of drives is all on. Groups are as large as `most` of them allow."""
    count = on.shape[1]
    sizes = [size for size in range(count + 1) if sum(comb(count, each) for each in range(size + 1)) <= most]
    groups = [list(group) for size in sizes for group in combinations(range(count), size)]
    return np.column_stack([on[:, group].all(axis=1) for group in groups])


def _fitted(on: Floats, inputs: Floats, times: Times, found: Floats) -> Floats:
    """State x row x term.

    Districts draw their shares of the demand at different hours. That would pass for noise, so each of the `times`
    gets a constant of its own, which the table leaves out.
    """
    constant, varying = (_products(on, most) for most in MOST_GROUPS)
    features = np.hstack([constant, *(varying * own[:, None] for own in inputs.T)])
    features = np.hstack([features, np.eye(TIMES)[times] - 1 / TIMES])
    weights = np.linalg.lstsq(features, found, rcond=1e-8)[0][:-TIMES]
    states = np.arange(2 ** on.shape[1])[:, None] >> np.arange(on.shape[1]) & 1
    first, others = (_products(states, most) for most in MOST_GROUPS)
    rest = np.split(weights[first.shape[1] :], inputs.shape[1])
    return np.stack([first @ weights[: first.shape[1]], *(others @ own for own in rest)], axis=-1)


def _likely_levels_m(plant: Plant, seen_m: Floats) -> tuple[Floats, Floats]:
    """A straight line fits best over few levels: a worked tank's range, and any other's under the model's controls."""
    lows_m, highs_m = np.transpose(list(hard_limits_m(plant).values()))
    worked = np.isin(list(plant.tanks), [part.tank for part in plant.actuators.values()])
    ranges_m = np.transpose(list(operating_ranges_m(plant).values()))
    least_m, most_m = np.where(worked, ranges_m, (seen_m.min(axis=0), seen_m.max(axis=0)))
    margins_m = LEVEL_MARGIN * (highs_m - lows_m) * (most_m > lows_m + EMPTY_M)  # an unused tank stays empty
    return np.clip(least_m - margins_m, lows_m, highs_m), np.clip(most_m + margins_m, lows_m, highs_m)


def problem_for(plant: Plant, conditions: Conditions) -> Problem:
    """InputError if it has to probe the model, and that has too many pumps."""
    if is_supply_network(plant) or not (model := conditions.model):
        return Problem.on_twin(plant, conditions)
    if (drives := len(plant.actuators)) > MOST_DRIVES:
        raise InputError(
            f"{plant.name} has {drives} pumps and valves, and at most {MOST_DRIVES} can be planned together. "
            "Remove some from the plant file, and the model's own controls will run those."
        )
    job, random = job_for(plant, model, conditions, False), np.random.default_rng(0)
    constant, varying = (_products(np.ones((1, drives)), most).size for most in MOST_GROUPS)
    count = PROBES_PER_TERM * (constant + varying * (len(plant.tanks) + 1)) + 200
    on = random.integers(2, size=(count, drives)).astype(float)
    junctions = [at for at, node in enumerate(model.layout.nodes) if node.kind == "junction"]
    with model.process() as process:
        run = process.call(watch, conditions.duration_s, job.tanks, [], [Area(junctions, [], [], [])])
    heights_m = [tank.height_m for tank in plant.tanks.values()]
    levels_m = random.uniform(*_likely_levels_m(plant, run.levels_m), (count, len(heights_m)))
    times, factors = (
        np.arange(count) % TIMES,
        random.uniform(0.7, 1.3, count) * conditions.scenario.flow_scale,
    )
    with model.process() as process:
        found = process.call(probe, job, on, levels_m, (times + 0.5) / TIMES * conditions.duration_s, factors)
    inflows_m3s, powers_kw, pressures_m, demands_m3s = np.split(found, [len(heights_m), -2, -1], axis=1)
    # Only pressures near the limit matter, and those of a node that is cut off would swamp the fit.
    pressures_m = pressures_m.clip(
        job.min_pressure_m - MOST_DEFICIT_M / 2, job.min_pressure_m + MOST_DEFICIT_M
    )
    usual_m3s = float(demands_m3s.mean()) or 1.0
    terms = _fitted(
        on,
        np.column_stack((levels_m / heights_m, demands_m3s / usual_m3s)),
        times,
        np.column_stack((inflows_m3s, powers_kw.sum(axis=1) + stalled_kw(on, powers_kw), pressures_m)),
    )
    demand = Series(conditions.start_ms + (1000 * run.edges_s).astype(np.int64), run.demands_m3s[:, 0])
    demand = with_errors(demand.scaled(conditions.scenario.flow_scale), demand_errors(conditions))
    zone = Zone(list(plant.tanks), list(plant.actuators), ["all"], usual_m3s, terms)
    return Problem(plant, [zone], {"all": [demand]}, conditions)
