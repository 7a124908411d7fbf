"""Learn each station's inflow, solve for its table, and try the tables on the twin until they are safe."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from controllers.guard import Guard, watches
from controllers.papers.learned import Weight, checking_options
from controllers.planner.experience import FLOOD, Chain, Experience, experience, learn, period_ms, turnover_s
from controllers.planner.stages import Stages, stages_of
from controllers.planner.table import StationTable, TableRoutine, slot_at
from controllers.planner.value_iteration import Weights, switch_levels_mm
from controllers.policy import Policy, training_range
from controllers.stations import Station, in_order_of_influence, stations
from controllers.switches import LevelSwitches
from twin.clock import DAY_MS, WEEK_MS
from twin.conditions import Conditions
from twin.errors import InputError
from twin.model.plant import Plant
from twin.model.scenario import Storms
from twin.results import Result
from twin.seams import AnyController
from twin.series import Floats
from twin.simulation import simulate

LOAD_COUNT = 200
MIN_PERIODS = 96
START_WEIGHT = 0.03
# Each station gets the first of these that passes its trial: a penalty for a breach, and the share of the tank
# that is kept free. The penalty works on risks that the chain can see, and the free share on those it cannot.
LADDER = (
    *((50, 0), (100, 0), (200, 0), (400, 0), (100, 0.1), (3200, 0), (100, 0.2)),
    *((3200, 0.1), (100, 0.3), (100, 0.45), (200, 0.6), (400, 0.8)),
)
FRESH_DRAW_RUNG = 2  # a short run of flows drawn anew on each step needs a wide margin, and it costs little
STEADY_RUNG = 3  # where the inflow never shifted, passing the trial proves little
UNLOGGED_RUNG = 6  # generated storms say nothing of how suddenly the real ones come
STRESS_SCALE = 1.25
STRESS_ALLOWANCE = 0.0005  # of the inflow, beyond what the level switches spill
SAME_HARM = 1.001  # or else a flood that no level could have held would cost all the saving
FRESH_DRAW_MARGIN = 0.7  # flows drawn anew on each step must pass by enough to pass on another draw


def cycle_ms(plant: Plant) -> int | None:
    """How often the tariff repeats. None if the price never changes."""
    days = plant.tariff.by_minute().reshape(7, -1)
    if (days != days[0]).any():
        return WEEK_MS
    return DAY_MS if plant.tariff.log or np.ptp(days) > 0 else None


def _instructive(plant: Plant, conditions: Conditions) -> Conditions:
    """A constant flow teaches nothing about storms or peaks, so it gets the generator's.

    Nor does a dead sensor teach anything, since the agent then has no say.
    """
    plain = {"flow_m3s", "to", "source", "column"}
    varies = any(flow.model_dump(exclude_defaults=True).keys() - plain for flow in plant.flows.values())
    scenario = conditions.scenario
    storms = scenario.storms or (None if conditions.logged or varies else Storms())
    faults = [fault for fault in scenario.faults if fault.kind != "dead"]
    return replace(conditions, scenario=scenario.model_copy(update={"storms": storms, "faults": faults}))


@dataclass(frozen=True, eq=False)
class _Model:
    """All that has been learned of one station."""

    plant: Plant
    station: Station
    stages: Stages
    chain: Chain
    prices: Floats  # by slot
    period_s: float
    inflow_range_m3s: list[float]

    def solve(self, rung: tuple[float, float], start_weight: float) -> StationTable:
        breach_weight, free_share = rung
        plant, station, slot_count = self.plant, self.station, len(self.prices)
        # Far enough ahead for the end to be forgotten: many tankfuls, and a few cycles of the tariff.
        ahead = min(max(40 * turnover_s(plant, station) / self.period_s, 100), 1500)
        pumps = [plant.pumps[name] for name in station.pumps if name in plant.pumps]
        wears = any(pump.max_starts_per_hour or pump.min_run_s or pump.min_rest_s for pump in pumps)
        weights = Weights(
            breach_weight, start_weight * wears, True, LOAD_COUNT, max(math.ceil(ahead / slot_count), 3)
        )
        watch, durations_s = watches(plant, [station])[0], np.full(slot_count, self.period_s)
        watch["most_m3"] -= free_share * (watch["most_m3"] - watch["least_m3"])
        levels_mm = switch_levels_mm(
            plant, station, watch, self.stages, self.chain, self.prices, durations_s, weights
        )
        return StationTable(self.stages.settings, self.chain.usual_m3s, self.chain.edges_m3s, *levels_mm)


def _model(plant: Plant, station: Station, seen: Experience, number: int, period: int) -> _Model:
    cycle, period_s = cycle_ms(plant), period / 1000
    slot_count = max(round(cycle / period), 1) if cycle else 1
    slots = slot_at.py_func(seen.local_ms, cycle or DAY_MS, slot_count)
    seconds = np.bincount(slots, seen.duration_s, slot_count)
    if not seconds.all() or len(slots) < MIN_PERIODS:
        needed_h = max((cycle or 0) / 3_600_000, MIN_PERIODS * period_s / 3600)
        raise InputError(
            f"Training needs at least {needed_h:.3g} h of data, covering every time of the tariff's cycle."
        )
    grain_m3s = turnover_s(plant, station) * station.capacity_m3s / LOAD_COUNT / period_s
    net_m3s = seen.loads_m3s[number] * (-1 if station.fills else 1)
    return _Model(
        plant,
        station,
        stages_of(plant, station),
        learn(seen, number, station, slots, slot_count, grain_m3s),
        np.bincount(slots, seen.prices * seen.duration_s) / seconds,
        period_s,
        [float(net_m3s.min()), float(net_m3s.max())],
    )


class _Trial:
    """The training flows, and the same a quarter larger, with what the level switches make of them."""

    def __init__(self, plant: Plant, conditions: Conditions) -> None:
        scenario = conditions.scenario
        stress = scenario.model_copy(update={"flow_scale": scenario.flow_scale * STRESS_SCALE})
        self.plant, self.cases = plant, (conditions, replace(conditions, scenario=stress))
        self.margin = SAME_HARM if conditions.logged or scenario.storms else FRESH_DRAW_MARGIN
        self.baseline = self._run(LevelSwitches)

    def _run(self, controller: Callable[[], AnyController]) -> list[Result]:
        return [simulate(self.plant, conditions, controller()) for conditions in self.cases]

    def judge(self, controller: Callable[[], AnyController]) -> tuple[float, set[str]]:
        """The controller's cost on the training flows, and the tanks at which it is less safe."""
        (plain, stressed), (plc, stressed_plc) = self._run(controller), self.baseline
        allowance_m3 = STRESS_ALLOWANCE * stressed.inflow_m3 / len(self.plant.tanks)
        return plain.cost, {
            name
            for name, tank in plain.tanks.items()
            if tank.overflow_m3 > self.margin * plc.tanks[name].overflow_m3
            or tank.below_reserve_s > self.margin * plc.tanks[name].below_reserve_s
            or stressed.tanks[name].overflow_m3 > stressed_plc.tanks[name].overflow_m3 + allowance_m3
        }


def _first_rung(model: _Model, conditions: Conditions) -> int:
    if conditions.scenario.storms and not (conditions.logged or model.station.fills):
        return UNLOGGED_RUNG
    if model.chain.steady:
        return STEADY_RUNG
    return 0 if conditions.logged or conditions.scenario.storms else FRESH_DRAW_RUNG


@checking_options
def train(
    plant: Plant,
    conditions: Conditions,
    progress: Callable[[float], None] | None = None,
    *,
    breach_weight: Weight | None = None,
    start_weight: Weight = START_WEIGHT,
) -> Policy:
    conditions, found, cycle = _instructive(plant, conditions), stations(plant), cycle_ms(plant)
    period = period_ms(plant, found, timed=bool(cycle))
    ladder = LADDER if breach_weight is None else ((breach_weight, 0),)
    models: dict[int, _Model] = {}
    tables: dict[int, StationTable] = {}
    rungs = [0] * len(found)

    def guarded() -> AnyController:
        return Guard(TableRoutine(plant, [tables[number] for number in range(len(found))], cycle or DAY_MS))

    # A station's load depends on how its neighbours pump, so they are planned first, and then run.
    layers = in_order_of_influence(found)
    for depth, layer in enumerate(layers):
        seen = experience(plant, conditions, guarded() if tables else LevelSwitches(), found, period)
        for number in layer if tables else range(len(found)):
            models[number] = _model(plant, found[number], seen, number, period)
            rungs[number] = min(_first_rung(models[number], conditions), len(ladder) - 1)
            tables[number] = models[number].solve(ladder[rungs[number]], start_weight)
            if progress:
                progress(0.7 * (depth + (number + 1) / len(found)) / len(layers))

    trial = _Trial(plant, conditions)
    while True:
        cost, unsafe = trial.judge(guarded)
        blamed = _blamed(found, unsafe, [rung + 1 < len(ladder) for rung in rungs])
        if not blamed:
            break
        for number in blamed:
            rungs[number] += 1
            tables[number] = models[number].solve(ladder[rungs[number]], start_weight)
        if progress:
            progress(0.7 + 0.3 * max(rungs) / len(ladder))

    arrays = {
        f"{number}.{name}": array for number, table in tables.items() for name, array in asdict(table).items()
    }
    settings = {
        "cycle_s": (cycle or DAY_MS) // 1000,
        "breach_weights": [ladder[rung][0] for rung in rungs],
        "free_shares": [ladder[rung][1] for rung in rungs],
        "start_weight": start_weight,
    }
    training = training_range(plant, conditions) | {
        "inflow_m3s": {model.station.tank: model.inflow_range_m3s for model in models.values()}
    }
    training["remark"] = _remark(list(models.values()), cost, trial.baseline[0].cost, unsafe)
    return Policy("planner", plant, conditions.seed, arrays, settings, training)


def _remark(models: list[_Model], cost: float, plc_cost: float, unsafe: set[str]) -> str:
    sentences, found = [], [model.station for model in models]
    if plc_cost > 0:
        change = f"{abs(1 - cost / plc_cost):.1%} {'less' if cost <= plc_cost else 'MORE'}"
        sentences.append(f"On the training flows it costs {change} than the level switches.")
    if unsafe:
        sentences.append(
            f"It spills more than they do, or is longer under the reserve, at {', '.join(sorted(unsafe))}."
        )
    for model in models:
        station, (low_m3s, high_m3s) = model.station, model.inflow_range_m3s
        if (peak_m3s := -low_m3s if station.fills else high_m3s) > FLOOD * station.capacity_m3s:
            sentences.append(
                f"The flow at {station.tank} reaches {peak_m3s:.3g} m3/s, over {FLOOD} times what its pumps move, "
                "which makes the agent cautious. If that is a fault in the log, blank it and train again."
            )
    if bottomless := [station.tank for station in found if not station.fills and station.low_m == 0]:
        sentences.append(
            f"The plant gives no lowest level for {', '.join(bottomless)}, so the agent may pump down to the floor. "
            "If the pumps need cover, set dry_run_m, low_float_m or reserve_m and train again."
        )
    return " ".join(sentences)


def _blamed(found: list[Station], unsafe: set[str], can_improve: list[bool]) -> list[int]:
    """The stations of the unsafe tanks or, once those can do no more, the ones that pump to or from them."""
    able = [number for number in range(len(found)) if can_improve[number]]
    return [number for number in able if found[number].tank in unsafe] or [
        number for number in able if unsafe & found[number].neighbours
    ]
