"""The problem of a run. Where a plant has no zones, its whole model is probed and fitted as one.

Twelve pumps have 4,096 combinations, too many to probe each. So the fit lets pumps interact in twos, and in larger
groups only while there are few of those.
"""

from itertools import combinations
from math import comb

import numpy as np

from controllers.stations import is_supply_network
from controllers.supply.problem import Problem, Zone, stalled_kw
from controllers.supply.simulation import MOST_DEFICIT_M
from twin.conditions import Conditions
from twin.engines.epanet.probes import probe
from twin.engines.fit import job_for
from twin.engines.importing.epanet_runs import Area, watch
from twin.errors import InputError
from twin.model.limits import hard_limits_m
from twin.model.plant import Plant
from twin.series import Floats, Rows, Series
from twin.weather import demand_errors, with_errors

MOST_DRIVES = 16
MOST_GROUPS = 300, 40  # for the constant term, and for each of the others
PROBES_PER_TERM = 5


def _products(on: Rows, most: int) -> Floats:
    """For each row of settings, whether each group of drives is all on. Groups are as large as `most` of them allow."""
    count = on.shape[1]
    sizes = [size for size in range(count + 1) if sum(comb(count, each) for each in range(size + 1)) <= most]
    groups = [list(group) for size in sizes for group in combinations(range(count), size)]
    return np.column_stack([on[:, group].all(axis=1) for group in groups])


def _fitted(on: Floats, inputs: Floats, found: Floats) -> Floats:
    """State x row x term."""
    constant, varying = (_products(on, most) for most in MOST_GROUPS)
    features = np.hstack([constant, *(varying * own[:, None] for own in inputs.T)])
    weights = np.linalg.lstsq(features, found, rcond=1e-8)[0]
    states = np.arange(2 ** on.shape[1])[:, None] >> np.arange(on.shape[1]) & 1
    first, others = (_products(states, most) for most in MOST_GROUPS)
    rest = np.split(weights[first.shape[1] :], inputs.shape[1])
    return np.stack([first @ weights[: first.shape[1]], *(others @ own for own in rest)], axis=-1)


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
    lows_m, heights_m = (
        [low_m for low_m, _ in hard_limits_m(plant).values()],
        [t.height_m for t in plant.tanks.values()],
    )
    levels_m = random.uniform(lows_m, heights_m, (count, len(heights_m)))
    junctions = [at for at, node in enumerate(model.layout.nodes) if node.kind == "junction"]
    with model.process() as process:
        run = process.call(watch, conditions.duration_s, [], [], [Area(junctions, [], [], [])])
    with model.process() as process:
        times_s, factors = random.uniform(0, conditions.duration_s, count), random.uniform(0.8, 1.2, count)
        found = process.call(probe, job, on, levels_m, times_s, factors * conditions.scenario.flow_scale)
    inflows_m3s, powers_kw, pressures_m, demands_m3s = np.split(found, [len(heights_m), -2, -1], axis=1)
    # Only pressures near the limit matter, and those of a node that is cut off would swamp the fit.
    pressures_m = pressures_m.clip(
        job.min_pressure_m - MOST_DEFICIT_M / 2, job.min_pressure_m + MOST_DEFICIT_M
    )
    usual_m3s = float(demands_m3s.mean()) or 1.0
    terms = _fitted(
        on,
        np.column_stack((levels_m / heights_m, demands_m3s / usual_m3s)),
        np.column_stack((inflows_m3s, powers_kw.sum(axis=1) + stalled_kw(on, powers_kw), pressures_m)),
    )
    demand = Series(conditions.start_ms + (1000 * run.edges_s).astype(np.int64), run.demands_m3s[:, 0])
    demand = with_errors(demand.scaled(conditions.scenario.flow_scale), demand_errors(conditions))
    zone = Zone(list(plant.tanks), list(plant.actuators), ["all"], usual_m3s, terms)
    return Problem(plant, [zone], {"all": [demand]}, conditions)
