import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pumptwin
from controllers.guard import Guard
from controllers.switches import LevelSwitches
from twin.conditions import generated, logged
from twin.model.scenario import Fault, Scenario
from twin.series import Series
from twin.simulation import Twin, simulate

STORM = pumptwin.load_plant("storm-station")
SUPPLY = pumptwin.load_plant("supply-reservoir")
ROOMY = STORM.changed(tanks={"well": {"operating_range_m": [0, 8]}})


class Fixed:
    def __init__(self, setting):
        self.setting = setting

    def decide(self, observation):
        return self.setting


class Random:
    def reset(self, plant, seed):
        self.draws, self.count = np.random.default_rng(seed), len(plant.actuators)

    def decide(self, observation):
        return (self.draws.random(self.count) < 0.2).astype(float)


def hourly(flows):
    return Series(np.arange(len(flows) + 1) * 3_600_000, np.array(flows, dtype=float))


@st.composite
def stations(draw):
    fills, count = draw(st.booleans()), draw(st.integers(1, 3))
    ends = {"source_m": -10, "to": "tank"} if fills else {"from": "tank", "outlet_m": 20}
    pump = ends | {
        "flow_m3s": 0.1,
        "start_level_m": 2 if fills else 4,
        "stop_level_m": 4 if fills else 2,
        "variable_speed": draw(st.booleans()),
        "max_starts_per_hour": draw(st.sampled_from([None, 4, 12])),
        "min_run_s": draw(st.sampled_from([0, 120])),
        "min_rest_s": draw(st.sampled_from([0, 300])),
    }
    pumps = {f"p{number}": pump for number in range(count)}
    tank = {
        "area_m2": draw(st.integers(150, 600)) * count,
        "height_m": 6,
        "initial_level_m": 3,
        "reserve_m": 1,
    }
    return pumptwin.Plant.model_validate(
        {
            "step_s": draw(st.sampled_from([10, 60])),
            "control_interval_s": 600,
            "tanks": {"tank": tank},
            "demands" if fills else "inflows": {"flow": {"from" if fills else "to": "tank"}},
            "pumps": pumps,
            "duty": {"all": {"pumps": list(pumps), "stagger_s": 60}}
            if count > 1 and draw(st.booleans())
            else {},
        }
    )


@given(stations(), st.sampled_from([Fixed(0), Fixed(1), Random()]), st.integers(0, 1000))
def test_no_controller_takes_the_level_past_a_limit_while_the_assumptions_hold(plant, controller, seed):
    capacity_m3s = 0.1 * len(plant.pumps)
    shares = np.abs(np.cumsum(np.random.default_rng(seed).uniform(-0.4, 0.4, 96)) % 2 - 1)
    result = simulate(plant, logged(plant, {"flow": hourly(shares * capacity_m3s)}, seed), Guard(controller))
    assert (result.overflow_m3, result.shortfall_m3, result.below_reserve_s) == (0, 0, 0)


def test_the_same_controller_overflows_without_the_guard():
    guarded, bare = (
        pumptwin.run(STORM, Fixed(0), duration="2d", guard=guard).results[0] for guard in (True, False)
    )
    assert guarded.overflow_m3 == 0
    assert bare.overflow_m3 == pytest.approx(0.42 * 172_800 - 6 * 1500)
    assert guarded.notes["guard"]["overrides"] > 0
    assert "guard" not in bare.notes


def test_the_well_is_drawn_down_before_a_doubling_storm_reaches_the_pumps_capacity():
    minutes = np.arange(24 * 60)
    flows = np.minimum(0.3 * 2 ** (np.maximum(minutes - 1200, 0) / 60), 2.1)
    twin = Twin(
        ROOMY, logged(ROOMY, {"sewer": Series(np.arange(len(flows) + 1) * 60_000, flows)}), Guard(Fixed(0))
    )
    twin.run(until_ms=1200 * 60_000)
    assert twin.observation.levels_m[0] > 7
    twin.run(until_ms=int(np.argmax(flows == 2.1)) * 60_000)
    assert twin.observation.levels_m[0] < 2.3


def test_a_safe_controller_is_left_alone():
    guarded, bare = pumptwin.run(STORM, [Guard(LevelSwitches()), "plc"], duration="5d").results
    assert guarded.notes["guard"] == {"overrides": 0, "causes": {}}
    assert guarded.pumps == bare.pumps


def test_overrides_do_not_short_cycle_a_pump_that_has_no_start_limit():
    free = {"max_starts_per_hour": None, "min_run_s": None, "min_rest_s": None}
    plant = STORM.changed(pumps=dict.fromkeys(STORM.pumps, free))
    assert pumptwin.run(plant, Fixed(0), duration="1d").results[0].starts <= 3 * 24  # one an hour each


class Raising:
    def decide(self, observation):
        return 1 / 0


@pytest.mark.parametrize(
    ("controller", "faults", "cause"),
    [
        (Raising(), [], "controller_failed"),
        (Fixed(float("nan")), [], "controller_failed"),
        (Fixed(0), [Fault(kind="trip", pump="p1")], "pump_unavailable"),
        (Fixed(0), [Fault(kind="hand", pump="p3")], "pump_unavailable"),
        (Fixed(0), [Fault(kind="dead", tank="well")], "dead_sensor"),
    ],
)
def test_the_level_switches_take_over(controller, faults, cause):
    summary = pumptwin.run(STORM, [controller, "plc"], duration="2d", scenario=Scenario(faults=faults))
    guarded, plc = summary.results
    assert guarded.pumps == plc.pumps
    assert {name: tally["steps"] for name, tally in guarded.notes["guard"]["causes"].items()} == {cause: 5760}


def test_an_exception_is_reported_with_its_place():
    error = pumptwin.run(STORM, Raising(), duration="1h").results[0].notes["guard"]["last_error"]
    assert error.startswith("ZeroDivisionError") and "test_guard.py" in error


@pytest.mark.parametrize(
    ("controller", "words"), [(Raising(), "ZeroDivisionError"), (Fixed(float("nan")), "not a number")]
)
def test_without_the_guard_a_failing_controller_fails_the_run(controller, words):
    with pytest.raises(pumptwin.RunError, match=words):
        pumptwin.run(STORM, controller, duration="1h", guard=False)


def test_an_override_is_explained():
    twin = Twin(SUPPLY, generated(SUPPLY, "1d"), Guard(Fixed(0)))
    while not twin.observation.running[0]:
        twin.run(until_ms=twin.time_ms + 1)
    assert "lets reservoir rise" in twin.routine.reason(twin.observation)
    assert 2.99 < twin.observation.levels_m[0] < 3


@pytest.mark.parametrize("settings", [[1, 0, 0], [1, 1, 1], [0.75, 0.75, 0]])
def test_the_inflow_estimate_allows_for_curves_speed_and_a_shared_main(settings):
    pump = {"head_curve": [[0, 22], [0.4, 19.5], [0.7, 14], [1, 6]], "main": "main", "variable_speed": True}
    plant = STORM.changed(
        tanks={"well": {"initial_level_m": 7}},
        mains={"main": {"friction_m": 3, "flow_m3s": 2}},
        pumps=dict.fromkeys(STORM.pumps, pump),
    )
    twin = Twin(plant, generated(plant, "30min"), Fixed(settings))
    twin.run()
    assert twin.observation.inflows_m3s[0] == pytest.approx(0.42, abs=0.04)


@pytest.mark.parametrize("setting", [0, 1])
@pytest.mark.parametrize(
    ("kind", "slowness", "stagger_s"),
    [("pumps", {}, 1), ("pumps", {"min_run_s": 121, "min_rest_s": 121}, 0), ("valves", {"stroke_s": 900}, 0)],
    ids=["a stagger shorter than a step", "timers that end within a step", "slow valves"],
)
def test_the_limits_hold_where_machines_answer_later_than_their_timers_say(
    kind, slowness, stagger_s, setting
):
    part = {"source_m": 20, "to": "tank", "flow_m3s": 0.1, "start_level_m": 2, "stop_level_m": 4} | slowness
    parts = {f"p{number}": part for number in range(4)}
    plant = pumptwin.Plant.model_validate(
        {
            "step_s": 120,
            "tanks": {"tank": {"area_m2": 200, "height_m": 6, "initial_level_m": 3.5, "reserve_m": 1}},
            "demands": {"flow": {"from": "tank"}},
            kind: parts,
            "duty": {"all": {"pumps": list(parts), "stagger_s": stagger_s}} if stagger_s else {},
            "guard": {"surge": 1},
        }
    )
    flows = np.random.default_rng(0).choice([0, 0.1, 0.4], 1000)
    conditions = logged(plant, {"flow": Series(np.arange(1001) * 360_000, flows)})
    result = simulate(plant, conditions, Guard(Fixed(setting)))
    assert (result.overflow_m3, result.below_reserve_s) == (0, 0)
