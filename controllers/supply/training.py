"""The default agent for a supply network: start and stop levels through the day, searched for all pumps at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from controllers.battery import Battery, Verdict
from controllers.guard import Guard
from controllers.guard.limits import runs_against_a_full_tank
from controllers.planner.forecast import DAY_SLOTS, SLOT_MS
from controllers.planner.table import ANY_FLOW_M3S, StationTable, fixed_table, table_arrays
from controllers.planner.training import cycle_ms
from controllers.policy import Policy, training_range
from controllers.present import PresentControls
from controllers.retuned import present_levels
from controllers.stations import Station, is_supply_network, stations
from controllers.supply.annealing import Cooling, Slots, anneal_rule, levels_of
from controllers.supply.checks import Check, first_corrections
from controllers.supply.probing import problem_for
from controllers.supply.problem import Problem, part
from controllers.supply.simulation import PERIOD, Horizon, Network
from controllers.trials import Trials, in_threads
from twin.clock import DAY_MS, HOUR_MS, WEEK_MS
from twin.conditions import Conditions
from twin.errors import RunError
from twin.model.plant import Plant
from twin.saving import costs_at_equal_storage, savings
from twin.series import Floats, Rows, Times
from twin.simulation import Progress

DAYS = 14  # that a rule is tried on
CHECKED_MS = 8 * WEEK_MS
HOURLY_ERROR, DAILY_ERROR = 0.1, 0.07  # of the demand, on top of its own variation
PRICE_STEPS, LONGEST_SEGMENT = 6, 9  # in a day, and in slots
LEAST_FILL = 0.08  # kept in hand for a demand beyond those tried
HEADWAY = 0.04  # from the lowest start level to that
BEYOND_FULL = 1.15  # a fill that is never reached, so a pump with this start level always runs
PRESSURE_MARGIN_M = 0.3
START_COST = 0.002  # of a day's cost
MOST_START_SHARE = 1.05  # of their limit, which gives way to the range now and then
TRIES = 20_000
SEARCHES = 2
HOT, WARM, COLD = 0.05, 0.01, 0.0005
ROUNDS = 4
FURTHER_DRAWS = 2  # of the demand, for a policy that misses a limit
MOST_UNMET_SHARE = 0.5  # of the present controls' unmet demand: a smaller gain may be chance
CLEAR_EXCESS = 0.25  # of harm: more than the model's own step accounts for


def _day_slots(horizon: Horizon) -> Times:
    return np.asarray(horizon.periods["local_ms"] % DAY_MS // SLOT_MS)


def _usual(slots: Times, values: Floats) -> Floats:
    """The mean of each column in each slot of the day, or its whole mean where there is none."""
    counts = np.bincount(slots, minlength=DAY_SLOTS)
    sums = np.array([np.bincount(slots, own, DAY_SLOTS) for own in values.T]).T
    return np.where(counts[:, None] > 0, sums / np.maximum(counts, 1)[:, None], values.mean(axis=0))


def _prices(plant: Plant, seen: Horizon) -> Floats:
    """Day x slot, for a day or a week."""
    if plant.tariff.log:
        return _usual(_day_slots(seen), seen.periods["price"][:, None]).T
    week = plant.tariff.by_minute().reshape(7, DAY_SLOTS, -1).mean(axis=2)
    scale = np.abs(seen.periods["price"]).mean() / (np.abs(week).mean() or 1)
    return np.asarray(scale * week[: (cycle_ms(plant) or DAY_MS) // DAY_MS])


def _trial_days(seen: Horizon, prices: Floats, seed: int) -> Horizon:
    """Days of the training flows from the lightest to the heaviest, shuffled, and with errors of their own."""
    slots, random = _day_slots(seen), np.random.default_rng(seed)
    _, days = np.unique(seen.periods["local_ms"] // DAY_MS, return_inverse=True)
    demands = np.tile(_usual(slots, seen.demands), (days.max() + 1, 1, 1))
    demands[days, slots] = seen.demands
    ranks = np.linspace(0, len(demands) - 1, DAYS).round().astype(np.int64)
    demands = demands[random.permutation(np.argsort(demands.sum(axis=(1, 2)))[ranks])]
    errors = random.normal(1, HOURLY_ERROR, (DAYS, 24)) * random.normal(1, DAILY_ERROR, (DAYS, 1))
    demands *= errors.repeat(HOUR_MS // SLOT_MS, axis=1)[:, :, None]
    periods, numbers = np.zeros(DAYS * DAY_SLOTS, PERIOD), np.arange(DAYS * DAY_SLOTS)
    periods["start_s"], periods["end_s"] = numbers * SLOT_MS / 1000, (numbers + 1) * SLOT_MS / 1000
    periods["slot"], periods["price"] = numbers % prices.size, np.resize(prices, len(periods))
    periods["midnight"] = periods["new_day"] = numbers % DAY_SLOTS == 0
    corrections = np.zeros((len(periods), seen.corrections.shape[1]))
    return Horizon(periods, demands.reshape(len(periods), -1), corrections, seen.peak_price)


def _slots(problem: Problem, prices: Floats, net: Network) -> Slots:
    """Segments end where the price changes most. Days with the same prices share theirs."""
    kinds, days = np.unique(prices, axis=0, return_inverse=True)
    segments, positions, count = np.zeros(kinds.shape, np.int64), np.zeros(kinds.shape), 0
    for kind, own in enumerate(kinds):
        changes = np.abs(np.diff(own, prepend=own[0]))
        cuts = {
            0,
            DAY_SLOTS,
            *(at for at in np.argsort(-changes)[:PRICE_STEPS].tolist() if changes[at] > 1e-12),
        }
        for first, last in pairwise(sorted(cuts)):
            for slots in np.array_split(np.arange(first, last), -((first - last) // LONGEST_SEGMENT)):
                segments[kind, slots], positions[kind, slots] = count, np.linspace(0, 1, len(slots))
                count += 1
    tanks = net.tanks[net.stations["tank"]]
    lows, highs = np.maximum(tanks["low"], tanks["least"] + HEADWAY), tanks["high"]
    lows = np.minimum(lows, (tanks["low"] + highs) / 2)
    # The guard holds a pump that nears a limit. If the rule still asked for it, it would soon start again.
    plant, capacities_m3s = problem.plant, np.array([station.capacity_m3s for station in problem.stations])
    heights_m = np.array([plant.tanks[station.tank].height_m for station in problem.stations])
    insets = 2 * capacities_m3s * plant.step_s / tanks["capacity_m3"] + 2 * plant.guard.margin_m / heights_m
    insets = np.minimum(insets, (highs - lows) / 4)
    unstopped = [runs_against_a_full_tank(plant, station) for station in problem.stations]
    bounds = np.column_stack((lows + insets / 4, np.where(unstopped, BEYOND_FULL, highs - insets)))
    bounds = np.where(net.stations["sign"][:, None] < 0, bounds, bounds[:, ::-1])
    return Slots(
        segments[days].ravel(), positions[days].ravel(), bounds.repeat(net.stations["count"], axis=0)
    )


def _first_shape(prices: Floats, slots: Slots, net: Network) -> Floats:
    """The cheaper the power, the more each tank is stocked. Later stages come in later."""
    costs = np.bincount(slots.segments, prices.ravel()) / np.bincount(slots.segments)
    stocks = 0.5 + 0.3 * (costs.mean() - costs) / (np.ptp(costs) or 1)
    stages = np.concatenate([np.arange(count) for count in net.stations["count"]])
    starts = stocks[None, :] * 0.5 ** stages[:, None]
    return np.stack((starts, starts + 0.4), axis=-1)[:, :, None].repeat(2, axis=2)


def _tables(problem: Problem, net: Network, levels: Floats) -> list[StationTable]:
    tables = []
    for station, row in zip(problem.stations, net.stations, strict=True):
        own, count = slice(row["first"], row["first"] + row["count"]), row["stage_count"]
        settings = np.zeros((count + 1, row["count"]))
        settings[:, [station.drives.index(drive) for drive in net.order[own]]] = np.tri(
            count + 1, row["count"], -1
        )
        fills = levels[:, own][:, None, :count]
        levels_mm = np.round(1000 * problem.level_m(station.tank_index, fills) * np.maximum(fills, 1))
        starts_mm, stops_mm = (np.ascontiguousarray(levels_mm[..., side], np.int32) for side in (0, 1))
        tables.append(
            StationTable(settings, np.zeros(len(levels)), np.array([ANY_FLOW_M3S]), starts_mm, stops_mm)
        )
    return tables


def _present_table(plant: Plant, station: Station, slot_count: int) -> StationTable:
    levels_m = present_levels(plant, station)
    if runs_against_a_full_tank(plant, station):
        levels_m = dict.fromkeys(levels_m, (BEYOND_FULL * station.range_m[1],) * 2)
    return fixed_table(plant, station, levels_m, slot_count)


def _policy(problem: Problem, tables: list[StationTable]) -> Policy:
    settings = {"cycle_s": len(tables[0].usual_m3s) * SLOT_MS // 1000, "switch_each_step": True}
    return Policy("planner", problem.plant, problem.conditions.seed, table_arrays(tables), settings)


def _with_usual_flows(check: Check, seen: Horizon, tables: list[StationTable]) -> list[StationTable]:
    """What each station had to keep up with. The levels do not depend on it, but explanations give it."""
    problem, lengths_s = check.problem, np.diff(check.times_s)
    slots = _day_slots(seen)[np.searchsorted(seen.periods["end_s"][:-1], check.times_s[:-1], side="right")]
    gains_m3s = np.diff(check.fills) * problem.network().tanks["capacity_m3"][:, None] / lengths_s
    needed_m3s = [
        check.flows_m3s[list(own.drives)].sum(axis=0) + (-1 if own.fills else 1) * gains_m3s[own.tank_index]
        for own in problem.stations
    ]
    usual_m3s = _usual(slots, np.transpose(needed_m3s)).T
    return [
        replace(table, usual_m3s=np.resize(own, len(table.usual_m3s)))
        for table, own in zip(tables, usual_m3s, strict=True)
    ]


def _checked(conditions: Conditions) -> Conditions:
    """A model's patterns repeat, and one day says little about a rule. Faults are the guard's to answer."""
    length_ms = conditions.end_ms - conditions.start_ms
    if conditions.model and not conditions.prices:
        length_ms = max(length_ms, WEEK_MS)
    end_ms = min(
        conditions.start_ms + length_ms, max(conditions.start_ms, conditions.spans[0, 0]) + CHECKED_MS
    )
    changes = {"faults": [], "demand_noise": max(conditions.scenario.demand_noise, HOURLY_ERROR)}
    return replace(conditions, end_ms=int(end_ms), scenario=conditions.scenario.model_copy(update=changes))


@dataclass(frozen=True, eq=False)
class _Attempt:
    tables: list[StationTable]
    check: Check
    present: Check
    excess: float  # of its harm over the present controls', on the worst demands tried
    busy: bool  # some pumps start more often than they may
    verdict: Verdict | None  # the stress tests need a twin
    starves: bool = False  # it leaves demand unmet, and not clearly less than they do

    @property
    def failed(self) -> Rows:
        """By tank."""
        return np.isin(list(self.check.result.tanks), list(self.verdict.failed_tanks if self.verdict else ()))

    @property
    def rank(self) -> tuple[float, int, int, bool, float]:
        check, present = self.check, self.present
        cost = costs_at_equal_storage(check.problem.plant, [present.result, check.result])[1]
        return self.excess, len(check.harms()), int(self.failed.sum()), self.busy, cost


def _confirmed(attempt: _Attempt) -> _Attempt:
    """Once tanks run empty, harm swings widely with the demand, so one week may flatter a policy."""
    problem, pairs = attempt.check.problem, [[attempt.check, attempt.present]]
    for draw in range(FURTHER_DRAWS if attempt.check.harms() else 0):
        conditions = replace(problem.conditions, seed=problem.conditions.seed + 1 + draw)
        controllers = Guard(_policy(problem, attempt.tables)), PresentControls()
        with suppress(RunError):  # the engine could not run these demands
            pairs.append(in_threads(partial(Check.of, replace(problem, conditions=conditions)), controllers))
    return replace(
        attempt,
        excess=max(ours.excess(theirs) for ours, theirs in pairs),
        starves=any(ours.unmet_m3 > MOST_UNMET_SHARE * theirs.unmet_m3 for ours, theirs in pairs),
    )


def _remark(attempt: _Attempt, kept: bool) -> str:
    check, present = attempt.check, attempt.present
    plant, model = check.problem.plant, check.problem.conditions.model
    ours, theirs = check.result, present.result
    where = f"In EPANET, on {model.path.name}," if model else "On the training flows"
    sentences = [
        "It keeps the present levels, since no joint plan did better within the limits."
        if kept
        else "It plans all the network's pumps together."
    ]
    if (saving := savings(plant, [theirs, ours])[1]) is not None:
        sentences.append(
            f"{where} it costs {abs(saving):.1%} {'less' if saving >= 0 else 'MORE'} than the present controls over "
            f"{check.times_s[-1] / 86_400:.3g} days with noisy demands. "
            f"It has {ours.starts:,} starts against their {theirs.starts:,}."
        )
    if harms := check.harms():
        sentences.append(f"It FAILS to keep every limit: {'; '.join(harms)}.")
    else:
        sentences.append(f"It keeps every reserve{' and pressure' * bool(model)}.")
    sentences += [f"Under the present controls {'; '.join(present.harms())}."] * bool(present.harms())
    if attempt.excess > CLEAR_EXCESS:
        sentences.append("On some demands it does MORE harm than the present controls, so keep those.")
    sentences += (
        attempt.verdict.sentences()
        if attempt.verdict
        else ["It has no twin to run the stress tests on. `pumptwin stress --model` runs them in EPANET."]
    )
    sentences += ["Some pumps start more often than their limit."] * attempt.busy
    sentences += ["Its levels follow the usual day's prices, not each day's."] * bool(plant.tariff.log)
    return " ".join(sentences)


def serves(plant: Plant, conditions: Conditions) -> bool:
    """A single station on day-ahead prices gains more from the planner, which plans each day afresh."""
    network = conditions.model.engine == "epanet" if conditions.model else is_supply_network(plant)
    return network and not (plant.tariff.log and len(stations(plant)) == 1)


def train(plant: Plant, runs: Sequence[Conditions], progress: Progress | None = None) -> Policy:
    """Search on the demands of all `runs`, and check behind the guard on the first.

    If that holds a model, the search is corrected by what EPANET did. The present levels are kept if none beat them.
    """
    problem = problem_for(plant, _checked(runs[0]))
    seen = problem.horizon(SLOT_MS)
    wholes = [seen if runs[0].model else problem_for(plant, runs[0]).horizon(SLOT_MS)]
    # Each is on days of its own, and against the first one's usual demand.
    for number, run in enumerate(runs[1:], 1):
        other = replace(problem_for(plant, _checked(run)), zones=problem.zones).horizon(SLOT_MS)
        other.periods["local_ms"] += number * 1000 * WEEK_MS
        wholes.append(other)
    periods, demands = (np.concatenate([each[field] for each in wholes]) for field in range(2))
    whole = seen._replace(periods=periods, demands=demands)
    prices, present = _prices(plant, whole), Check.of(problem, PresentControls())
    days = _trial_days(whole, prices, runs[0].seed)
    trials = Trials(plant, problem.conditions, problem.stations, present.result)
    twinned = is_supply_network(plant) and not (plant.model and plant.model.mismatch)
    battery = Battery(plant, replace(problem.conditions, model=None)) if twinned else None

    def attempt(tables: list[StationTable]) -> _Attempt:
        make = partial(Guard, _policy(problem, tables))
        check = Check.of(problem, make())
        busy = any(score.start_share > MOST_START_SHARE for score in trials.scores(check.result))
        verdict = battery.judge(make) if battery else None
        return _Attempt(tables, check, present, check.excess(present), busy, verdict)

    leasts, margin_m, start_cost = np.full(len(plant.tanks), LEAST_FILL), PRESSURE_MARGIN_M, START_COST
    shape, corrections, tried = None, first_corrections(problem, seen), list[_Attempt]()
    order = problem.network().order
    for round_ in range(ROUNDS):
        days.corrections[:] = np.tile(_usual(_day_slots(seen), corrections), (DAYS, 1))
        net = problem.network(margin_m)
        net.tanks["least"], net.drives["start_cost"] = leasts, start_cost
        net.drives["daily_starts"] -= net.drives["daily_starts"] > 2  # one is kept for an unusual day
        slots, horizon = _slots(problem, prices, net), part(days, 0, len(days.periods))
        shape = _first_shape(prices, slots, net) if shape is None else shape
        tries, heat = (TRIES // 2, WARM) if round_ else (TRIES, HOT)
        coolings = [Cooling(seed + SEARCHES * round_, tries, heat, COLD) for seed in range(SEARCHES)]
        searches = [(net._replace(order=order.copy()), horizon, shape, slots, each) for each in coolings]
        _, shape, order = min(in_threads(lambda own: anneal_rule(*own), searches), key=lambda each: each[0])
        net.order[:] = order
        if progress:
            progress((round_ + 1) / ROUNDS)
        try:
            tried.append(last := attempt(_tables(problem, net, levels_of(shape, slots))))
        except RunError:  # the engine could not run this one
            continue
        check = last.check
        if round_ and not (last.busy or last.failed.any() or check.harms()):
            break
        corrections = check.corrections(seen) if runs[0].model else corrections
        leasts = leasts + HEADWAY * check.emptied + 2 * HEADWAY * last.failed
        margin_m += check.pressure_lack_m
        start_cost *= 4 if last.busy else 1
    fixed = [_present_table(plant, station, prices.size) for station in problem.stations]
    bar = _Attempt(fixed, present, present, 0.0, False, None).rank
    finalists = [_confirmed(each) for each in sorted(tried, key=lambda each: each.rank)[:1]]
    finalists = [each for each in finalists if not each.starves]
    if not any(each.rank <= bar for each in finalists):
        finalists.append(_confirmed(attempt(fixed)))
    best = min(finalists, key=lambda each: each.rank)
    training = training_range(plant, runs[0]) | {"remark": _remark(best, best.tables is fixed)}
    training |= {"source": "model"} if runs[0].model else {}
    return replace(_policy(problem, _with_usual_flows(best.check, seen, best.tables)), training=training)
