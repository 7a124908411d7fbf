"""The agent that plans ahead: its savings, a year's replay against the table's, and one plan against HiGHS."""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

import pumptwin
from benchmarks.control import DATA, LOGS
from benchmarks.figures import Figure, best_seconds, not_measured
from benchmarks.startup import seconds
from controllers.planner.problem import Problem, Workspace
from controllers.planner.value_iteration import go_back
from twin.clock import DAY_MS, HOUR_MS
from twin.conditions import generated
from twin.kernel.compiled import invoke
from twin.saving import savings
from twin.series import Floats

PRICES = DATA / "energinet_prices.csv"
DAY_AHEAD = {
    "log": str(PRICES),
    "column": "SpotPriceEUR",
    "unit": "EUR/MWh",
    "where": {"PriceArea": "SE4"},
    "timezone": "UTC",
    "price_per_kwh": 0.05,
    "bands": [],
}
# plant, what is changed, least saving
CASES = (
    ("storm-station", "day-ahead", {"tariff": DAY_AHEAD}, 15.5),
    (
        "storm-station",
        "day-ahead, 1 to 6 m",
        {"tariff": DAY_AHEAD, "tanks": {"well": {"operating_range_m": [1, 6]}}},
        26.5,
    ),
    ("supply-reservoir", "8 a kW", {"tariff": {"demand_charge": {"price_per_kw": 8}}}, 15),
    ("supply-reservoir", "60 a kW", {"tariff": {"demand_charge": {"price_per_kw": 60}}}, 0),
)
MILP_GAP, PLANS = 0.001, 5
PERIODS = 24  # of a plan's 105: HiGHS cannot prove the optimum of a whole one in useful time
BY_PERIOD = ("prices", "durations_s", "paid", "turnovers", "expected", "ceilings", "needed")


def _station(name: str, what: str, changes: dict, least: float) -> list[Figure]:
    (file, column, unit, split), work = LOGS[name], f"{name}, {what}"
    if absent := [path for path in (DATA / file, PRICES) if not path.exists()]:
        return [not_measured(work, absent[0])]
    plant = pumptwin.load_plant(name).changed(**changes)
    policy = pumptwin.train(plant, log=DATA / file, column=column, unit=unit, end=split)
    summary = pumptwin.replay(
        plant, DATA / file, ["plc", policy, "optimum"], column=column, unit=unit, start=split
    )
    (plc, agent, _), (_, saved, possible) = summary.results, savings(plant, summary.results)
    days = summary.results[0].duration_s / 86_400
    allowed = max(2 * plc.starts, 2 * len(plant.pumps) * days)
    return [
        Figure(f"{work}: saving", 100 * (saved or 0), "%", f"optimum {possible:.1%}", least),
        Figure(f"{work}: starts", agent.starts, "", f"plc {plc.starts}", at_most=allowed),
        Figure(
            f"{work}: overflow + time under reserve", agent.overflow_m3 + agent.below_reserve_s, "", at_most=0
        ),
    ]


def _replay(policy: pumptwin.Policy) -> Figure:
    table, times_s = replace(policy, settings={**policy.settings, "plans": {}}), []
    stamps = np.arange("2023-01-01", "2024-01-01", 5, "datetime64[m]")
    flows_m3s = np.abs(
        0.42 + np.convolve(np.random.default_rng(0).normal(0, 0.02, len(stamps)), np.ones(50), "same")
    )
    with tempfile.TemporaryDirectory() as scratch:
        log, file = Path(scratch, "year.csv"), Path(scratch, "agent.policy")
        log.write_text("time,flow (m3/s)\n" + "".join(map("{}Z,{:.3f}\n".format, stamps, flows_m3s)))
        for each in (policy, table):
            each.save(file, overwrite=True)
            times_s.append(seconds("replay", "storm-station", log, "--controller", file))
    detail = f"{times_s[0]:.2f} s and {times_s[1]:.2f} s"
    return Figure(
        "A year's replay with plans, against the table", times_s[0] / times_s[1], "x", detail, at_most=5
    )


def _problem(policy: pumptwin.Policy, hours: int) -> tuple[Problem, int]:
    """The agent's own, so far into a run, and its stage then. Stages hold for whole periods, as in a MILP."""
    conditions = generated(policy.plant, "30d", seed=2)
    twin = pumptwin.Twin(policy.plant, conditions, policy)
    twin.run(until_ms=conditions.start_ms + hours * HOUR_MS)
    arrays = twin.routine.arrays[0]
    problem = Problem(*(arrays.get(f"problem.{name}", None) for name in Problem._fields))
    numbers = {name: float(arrays["problem"][name][0]) for name in ("cell_m3", "step_s", "start_cost")}
    held = problem._replace(
        **numbers, needed=0 * problem.needed, gap=0.0, overrun_cost=1e6, beyond=1e6 * problem.beyond
    )
    held = held._replace(**{name: getattr(held, name)[:PERIODS] for name in BY_PERIOD})
    return held, int(twin.routine.rows[0]["stage"])


def _energy_costs(p: Problem) -> tuple[Floats, Floats, Floats]:
    """By period and stage: the change of backlog, and the cost as a line in the backlog at the start."""
    slopes, bases = np.polyfit(np.arange(p.pumped.shape[1]), p.powers_kw.T, 1)
    changes = (p.expected - p.pumped[:, 0]) * p.durations_s[:, None]
    kw_costs, midway = (p.prices * p.durations_s / 3600)[:, None], (1 - p.step_s / p.durations_s[:, None]) / 2
    return changes, kw_costs * (bases + slopes * changes * midway), kw_costs * slopes


def _by_programme(p: Problem, stage: int, cell: float, left_cost: float) -> tuple[float, float]:
    """Its seconds, and the cost of following it."""
    space, cells = Workspace(p, keeps_costs=True), np.arange(p.pumped.shape[1])

    def solve() -> None:
        space.arrays["values"][:], space.record["step"] = left_cost * cells, len(p.prices)
        invoke(go_back.at, space.at, len(p.prices))

    took_s, total = best_seconds(solve, 20), 0.0
    for costs, ceiling, changes, bases, slopes in zip(
        space.arrays["costs"], p.ceilings, *_energy_costs(p), strict=True
    ):
        offers = [np.interp(cell, cells, np.minimum(own, 1e30)) for own in costs] + p.start_cost * p.starts[
            stage
        ]
        then = int(np.argmin(np.where((cell + changes >= 0) & (cell + changes <= ceiling), offers, np.inf)))
        total += bases[then] + slopes[then] * cell + p.start_cost * p.starts[stage, then]
        stage, cell = then, cell + changes[then]
        assert 0 <= cell <= ceiling
    return took_s, total + left_cost * cell


def _by_highs(p: Problem, stage: int, cell: float, left_cost: float) -> tuple[float, float]:
    """Variables: each stage on, the backlog while it is on, and the starts. The backlog is split to stay linear."""
    changes, bases, slopes = _energy_costs(p)
    (periods, stages), top = changes.shape, p.pumped.shape[1] - 1
    size, each, back = changes.size, sparse.eye(periods), sparse.eye(periods, k=-1)
    summed, running = sparse.kron(each, np.ones((1, stages))), sparse.kron(each, p.starts[:1])
    moved, first = summed @ sparse.diags(changes.ravel()), np.arange(periods) == 0
    rows = [
        ([summed, None, None], 1, 1),
        ([-top * sparse.eye(size), sparse.eye(size), None], -np.inf, 0),
        ([-back @ moved, (each - back) @ summed, None], cell * first, cell * first),
        ([moved, summed, None], 0, p.ceilings[:, 0]),
        ([(back - each) @ running, None, each], -p.starts[0, stage] * first, np.inf),
    ]
    limits = (
        np.concatenate([np.broadcast_to(row[side], row[0][0].shape[0]) for row in rows]) for side in (1, 2)
    )
    bases[-1] += left_cost * changes[-1]
    slopes[-1] += left_cost
    costs = np.concatenate((bases, slopes, np.full(periods, p.start_cost)), axis=None)
    constraint, started = (
        LinearConstraint(sparse.bmat([row[0] for row in rows]), *limits),
        time.perf_counter(),
    )
    options = {"mip_rel_gap": MILP_GAP}
    found = milp(
        costs,
        constraints=constraint,
        integrality=np.arange(len(costs)) < size,
        bounds=Bounds(0),
        options=options,
    )
    return time.perf_counter() - started, found.fun


def _against_highs(policy: pumptwin.Policy) -> list[Figure]:
    ours, theirs = [], []
    for number in range(PLANS):
        problem, stage = _problem(policy, DAY_MS // HOUR_MS + 29 * number)
        left_cost = problem.prices.mean() * problem.powers_kw[1].mean() / problem.pumped[1].mean() / 3600
        state = problem, stage, problem.ceilings.min() * (number + 0.5) / PLANS, left_cost
        ours.append(_by_programme(*state))
        theirs.append(_by_highs(*state))
    (our_s, our_costs), (their_s, their_costs) = np.transpose(ours), np.transpose(theirs)
    detail = f"{1000 * statistics.median(our_s):.2f} ms and {statistics.median(their_s):.1f} s; the least of {PLANS}"
    excess = 100 * (our_costs / their_costs - 1)
    return [
        Figure("One plan, 6 h ahead, against HiGHS", min(their_s / our_s), "x", detail, at_least=10),
        Figure(
            "Its cost over HiGHS's",
            excess.max(),
            "%",
            f"the worst; the best is {excess.min():.2f}",
            at_most=1,
        ),
    ]


def measure() -> list[Figure]:
    policy = pumptwin.train("storm-station", options={"plan": True})
    return [
        *(figure for case in CASES for figure in _station(*case)),
        _replay(policy),
        *_against_highs(policy),
    ]
