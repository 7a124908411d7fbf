"""The two seams, and moving a twin about in time."""

import gc
import math

import numpy as np
import pytest
from pytest import approx

from controllers.guard import Guard
from controllers.papers.vote import Vote
from controllers.switches import LevelSwitches
from tests.twin.stations import MONDAY_MS, PUMP, Script, Watcher, column, run, scenario, series, well
from twin.conditions import generated, logged
from twin.errors import InputError, RunError
from twin.loop import control
from twin.observation import Observation
from twin.outside import attach
from twin.simulation import Twin, simulate


class Hysteresis:
    """The level switches, as a user would write them."""

    every_step = True

    def reset(self, plant, seed):
        self.levels_m = [plant.switch_levels(pump) for pump in plant.pumps.values()]
        self.on = [0.0] * len(plant.pumps)

    def decide(self, observation):
        level_m = observation.level_m("well")
        self.on = [
            1.0 if level_m > start_m else 0.0 if level_m < stop_m else on
            for (start_m, stop_m), on in zip(self.levels_m, self.on, strict=True)
        ]
        return self.on


PLANT = well(
    control_interval_s=60,
    tanks={"well": {"area_m2": 20}},
    inflows={"sewer": {"gamma_shape": 4, "noise_m3s": 0.05, "correlation_s": 900}},
    pumps={"p1": PUMP | {"min_run_s": 120}, "p2": PUMP | {"start_level_m": 7, "max_starts_per_hour": 3}},
    tariff={"price_per_kwh": 0.1, "bands": [{"from": "01:00", "to": "03:00", "price_per_kwh": 0.3}]},
)
FAULTS = scenario(
    {"kind": "trip", "pump": "p1", "at": "1h", "duration": "2h"},
    {"kind": "noise", "tank": "well", "sigma_m": 0.03, "at": "30min"},
    {"kind": "dead", "tank": "well", "at": "4h", "duration": "10min"},
)
DAY = generated(PLANT, "6h", seed=3, scenario=FAULTS)
CONTROLLERS = {
    "switches": LevelSwitches,
    "python": Hysteresis,
    "guard": lambda: Guard(Hysteresis()),
    "vote": lambda: Vote([LevelSwitches(), Hysteresis(), LevelSwitches({"p1": (4, 3)})], ["a", "b", "c"]),
}


@pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)
class TestEveryController:
    def test_begins_afresh_on_each_run(self, make):
        controller = make()
        first = simulate(PLANT, DAY, controller)
        assert first.starts > 5
        assert simulate(PLANT, DAY, controller) == first

    def test_decides_the_same_on_readings_from_outside(self, make):
        trace = simulate(PLANT, generated(PLANT, "3h"), make(), trace=True).trace.frame()
        routine, observation, applied = attach(make(), PLANT), Observation(PLANT), [0, 0]
        for step, row in enumerate(trace.iter_rows(named=True)):
            observation.take(MONDAY_MS + 10_000 * step, 10_000 * (step > 0), [row["well.reading_m"]], applied)
            assert routine.decide(observation) == [row["p1.requested"], row["p2.requested"]]
            applied = [row["p1.applied"], row["p2.applied"]]
        assert isinstance(routine.reason(observation), str)

    def test_gives_settings_in_range_without_a_level(self, make):
        observation = Observation(PLANT)
        observation.take(MONDAY_MS, 0, [math.nan], [0, 0])
        assert [0 <= setting <= 1 for setting in attach(make(), PLANT).decide(observation)] == [True, True]

    def test_carries_on_from_a_snapshot_in_another_twin(self, make):
        whole, first, second = (
            simulate(PLANT, DAY, make()),
            Twin(PLANT, DAY, make()),
            Twin(PLANT, DAY, make()),
        )
        first.run(until_ms=DAY.start_ms + 5_432_100)
        snapshot = first.snapshot()
        del first
        gc.collect()
        for _ in range(2):
            second.restore(snapshot)
            second.run()
            assert second.result() == whole


@pytest.mark.parametrize(
    "conditions", [DAY, logged(PLANT, {"sewer": series([0, 7001, 9000, 30_000], [0.3, 0, 0.1])})]
)
def test_compiled_and_python_controllers_give_the_same_numbers(conditions):
    compiled, python = (
        simulate(PLANT, conditions, each, trace=True) for each in (LevelSwitches(), Hysteresis())
    )
    assert compiled == python
    assert compiled.trace.frame().equals(python.trace.frame())


def test_the_twin_is_a_process_that_a_loop_can_control():
    plant = PLANT.changed(control_interval_s=10)
    twin, controller = Twin(plant, DAY), Hysteresis()
    controller.reset(plant, 0)
    control(twin, controller)
    assert twin.result() == simulate(plant, DAY, LevelSwitches())
    assert twin.observe() is None


def test_an_agent_decides_on_the_local_clock_and_its_settings_hold():
    agent = Watcher("time_of_day_s weekday", 1, 0, 1)
    agent.every_step = False
    result = run(well(control_interval_s=30, timezone="Asia/Kolkata"), 6, agent, start="2024-01-06T23:59:40")
    assert agent.seen == {"time_of_day_s": [86_380, 0, 30], "weekday": [5, 6, 6]}
    assert column(result, "p1.applied") == [1, 1, 0, 0, 0, 1]


@pytest.mark.parametrize("settings", [[0, 1], (0.0, True), np.array([0, 1], np.float32), {"p2": 1}])
def test_settings_come_in_any_usual_form(settings):
    pumps = run(PLANT, 1, Script(settings)).pumps
    assert [pump.starts for pump in pumps.values()] == [0, 1]


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ([1], InputError, "each of p1, p2"),
        (None, InputError, "not None"),
        (["on", "off"], InputError, "one number"),
        ({"p22": 1}, InputError, "Did you mean p2"),
        ([0, math.nan], RunError, "not a number at 2024-01-01 00:00:00"),
    ],
)
def test_wrong_settings_stop_the_run_with_their_cause(settings, error, words):
    with pytest.raises(error, match=words):
        run(PLANT, 3, Script(settings))


def test_an_exception_points_into_the_controller():
    with pytest.raises(RunError, match=r"IndexError.*stations\.py, line"):
        run(PLANT, 3, Script())


def test_another_controller_can_take_over_from_a_snapshot():
    first, second = Twin(PLANT, DAY, LevelSwitches()), Twin(PLANT, DAY, Script(0))
    first.run(until_ms=DAY.start_ms + 3_600_000)
    second.restore(first.snapshot(), controller=False)
    assert second.result().cost == first.result().cost > 0
    second.run()
    assert second.result().overflow_m3 > 1000
    with pytest.raises(InputError, match="another plant"):
        Twin(well(), DAY).restore(first.snapshot())


def test_extending_a_twin_equals_one_run_with_a_gap():
    edges_s, flows_m3s = [0, 3000, 4005, 5000, 9000], [0.3, 0.1, math.nan, 0.25]
    twin = Twin(PLANT, logged(PLANT, {"sewer": series(edges_s[:2], flows_m3s[:1])}), LevelSwitches())
    for first in (1, 3):
        twin.run()
        twin.extend(
            logged(PLANT, {"sewer": series(edges_s[first : first + 2], flows_m3s[first : first + 1])})
        )
    twin.run()
    assert twin.result() == simulate(
        PLANT, logged(PLANT, {"sewer": series(edges_s, flows_m3s)}), LevelSwitches()
    )
    with pytest.raises(InputError, match="later time"):
        twin.extend(twin.conditions)


def test_progress_rises_to_one():
    shares = []
    simulate(PLANT, DAY, Hysteresis(), progress=shares.append)
    assert (shares == sorted(shares), len(shares) > 2, shares[-1]) == (True, True, approx(1))


def test_a_level_that_is_set_is_no_flow_to_the_totals_or_to_a_controller():
    plant, watcher = well(level_m=1), Watcher("levels_m inflows_m3s", 0)
    with Twin(plant, generated(plant, "1h"), watcher) as twin:
        twin.run(until_ms=twin.time_ms + 1_800_000)
        twin.set_levels(np.array([7.0]))
        twin.run()
        result = twin.result()
    assert watcher.seen["levels_m"][179:181] == [[2.79], [7.0]]
    assert np.max(watcher.seen["inflows_m3s"]) == approx(0.1, rel=0.01)
    assert (result.inflow_m3, result.stored_change_m3) == approx((360, 360))
