import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pumptwin
from controllers.guard import Guard
from controllers.switches import LevelSwitches
from twin.conditions import generated, logged
from twin.model.scenario import Fault, Scenario
from twin.observation import Observation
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
        "max_starts_per_day": draw(st.sampled_from([None, 1])),
        "min_run_s": draw(st.sampled_from([0, 120])),
        "min_rest_s": draw(st.sampled_from([0, 300])),
    }
    pumps = {f"p{number}": pump for number in range(count)}
    area_m2 = draw(st.integers(150, 600)) * count
    # Each metre has an area of its own, so a tank may narrow or widen towards either limit.
    widths = draw(st.lists(st.sampled_from([1, 2, 6]), min_size=6, max_size=6))
    shapes = [
        {"area_m2": area_m2},
        {"area_m2": area_m2 * widths[0], "top_area_m2": area_m2 * widths[1]},
        {"volume_curve": [[level_m, area_m2 * sum(widths[:level_m])] for level_m in range(7)]},
    ]
    tank = draw(st.sampled_from(shapes)) | {
        "height_m": 6,
        "initial_level_m": 3,
        "reserve_m": 0.98,
        "operating_range_m": draw(st.sampled_from([None, [0, 6], [0, 6]])),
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


def wandering_flow(plant, seed, most=1.0, faults=()):
    """Four days of a flow between nothing and a share of the pumps' capacity."""
    shares = np.abs(np.cumsum(np.random.default_rng(seed).uniform(-0.4, 0.4, 96)) % 2 - 1)
    flow = hourly(shares * most * 0.1 * len(plant.pumps))
    return logged(plant, {"flow": flow}, seed, Scenario(faults=list(faults)))


CONTROLLERS = st.sampled_from([Fixed(0), Fixed(1), Random()])


@given(stations(), CONTROLLERS, st.integers(0, 1000), st.sampled_from([-0.019, 0.019]))
def test_no_controller_takes_the_level_past_a_limit_while_the_assumptions_hold(
    plant, controller, seed, error_m
):
    drift = Fault(kind="drift", tank="tank", drift_m_per_h=error_m / 96)
    result = simulate(plant, wandering_flow(plant, seed, faults=[drift]), Guard(controller))
    assert (result.overflow_m3, result.shortfall_m3, result.below_reserve_s) == (0, 0, 0)
    # The daily start limit gives way to the level's limits, and says so.
    assert [alarm for alarm in result.alarms if "max_starts_per_day" not in alarm] == []


def test_a_misread_level_in_a_wide_well_does_not_drain_its_narrow_sump():
    tank = {"volume_curve": [[0, 0], [0.5, 50], [3, 1050]], "height_m": 3, "initial_level_m": 2}
    pump = {"from": "sump", "outlet_m": 20, "flow_m3s": 0.48, "min_run_s": 45, "variable_speed": True}
    plant = pumptwin.Plant.model_validate(
        {
            "step_s": 10,
            "tanks": {"sump": tank | {"reserve_m": 0.45, "operating_range_m": [0, 3]}},
            "inflows": {"flow": {"to": "sump"}},
            "pumps": {"p": pump | {"start_level_m": 2.9, "stop_level_m": 2.8}},
        }
    )
    flows = Series(np.arange(201) * 250_000, np.resize([0.1, 0, 0, 0.03, 0], 200))
    drift = Scenario(faults=[Fault(kind="drift", tank="sump", drift_m_per_h=0.0013)])
    result = simulate(plant, logged(plant, {"flow": flows}, 0, drift), Guard(Fixed(1)))
    assert 0.45 <= result.tanks["sump"].min_level_m < 0.55


@given(stations(), CONTROLLERS, st.integers(0, 1000))
def test_no_controller_leaves_the_range_by_more_than_the_pumps_timers_force(plant, controller, seed):
    plant = plant.changed(tanks={"tank": {"operating_range_m": None}})
    levels = simulate(plant, wandering_flow(plant, seed, most=0.8), Guard(controller)).tanks["tank"]
    pump, count, volume_m3 = plant.pumps["p0"], len(plant.pumps), plant.tanks["tank"].volume_m3
    wait_s = max(pump.min_rest_s, 3600 / (pump.max_starts_per_hour or np.inf), pump.min_run_s)
    swing_m3 = 0.1 * count * (wait_s + 60 * count * bool(plant.duty) + 4 * plant.step_s + 150)
    assert volume_m3(2) - swing_m3 < volume_m3(levels.min_level_m)
    assert volume_m3(levels.max_level_m) < volume_m3(4) + swing_m3


@pytest.mark.parametrize(("plant", "tank", "edge_m"), [(STORM, "well", 4), (SUPPLY, "reservoir", 3)])
def test_riding_an_edge_takes_under_twice_the_starts_of_the_switches_and_shares_them(plant, tank, edge_m):
    plant = plant.changed(demands={name: {"flow_m3s": 0.045} for name in plant.demands})
    guarded, plc = pumptwin.run(plant, [Fixed(0), "plc"], duration="20d").results
    levels = guarded.tanks[tank]
    assert (levels.min_level_m if plant.demands else levels.max_level_m) == pytest.approx(edge_m, abs=0.01)
    assert guarded.starts <= 2 * plc.starts
    assert np.ptp([pump.starts for pump in guarded.pumps.values()]) <= 1


@pytest.mark.parametrize(("setting", "edge_m"), [(0, 4), (1, 1)])
def test_pumps_that_vary_their_speed_settle_at_an_edge(setting, edge_m):
    plant = STORM.changed(pumps={name: {"variable_speed": True} for name in STORM.pumps})
    twin = Twin(plant, generated(plant, "2d"), Guard(Fixed(setting)))
    twin.run()
    assert twin.observation.levels_m[0] == pytest.approx(edge_m, abs=0.02)
    assert twin.result("guarded").starts <= 3


def limited(starts):
    return STORM.changed(pumps={name: {"max_starts_per_day": starts} for name in STORM.pumps})


def test_a_controller_gets_no_more_starts_than_the_day_allows():
    plant = limited(3).changed(inflows={"sewer": {"flow_m3s": 0.04}})  # the range holds a day of it
    twin, counts = Twin(plant, generated(plant, "5d"), Guard(Random())), [np.zeros(3)]
    for _ in range(5):
        twin.run(until_ms=twin.time_ms + 86_400_000)
        counts.append(twin.observation.drives["starts"].copy())
    assert np.diff(counts, axis=0).max() == 3
    assert not twin.routine.alarms


def test_a_storm_gets_its_pumps_though_they_have_had_their_starts():
    flows = hourly([0.1] * 14 + [0.2, 0.4, 0.8, 1.6, 2, 2, 2, 2, 1])
    midnight_ms = generated(STORM, "1d").start_ms
    conditions = logged(limited(1), {"sewer": Series(flows.edges_ms + midnight_ms, flows.values)})
    result = simulate(limited(1), conditions, Guard(Random()))
    assert result.tanks["well"].max_level_m < 4.1
    for name, pump in result.pumps.items():
        assert pump.starts > 1
        assert f"{name} passed its max_starts_per_day of 1 on 1 day, by {pump.starts - 1} in" in " ".join(
            result.alarms
        )


@pytest.mark.parametrize("plant", [STORM, SUPPLY], ids=["emptied", "filled"])
def test_sensor_noise_adds_at_most_a_fifth_to_the_guards_starts(plant):
    noise = Scenario(faults=[Fault(kind="noise", tank=next(iter(plant.tanks)), sigma_m=0.015)])
    noisy, clean = (
        simulate(plant, generated(plant, "30d", scenario=scenario), Guard(Fixed(0))).starts
        for scenario in (noise, Scenario())
    )
    assert noisy <= 1.2 * clean


def test_sensor_noise_hardly_moves_the_inflow_estimate():
    noise = Scenario(faults=[Fault(kind="noise", tank="well", sigma_m=0.015)])
    twin, estimates = Twin(STORM, generated(STORM, "10d", scenario=noise), Guard(Fixed(0))), []
    for _ in range(240):
        twin.run(until_ms=twin.time_ms + 3_600_000)
        estimates.append(twin.observation.inflows_m3s[0])
    assert np.std(estimates[1:]) < 0.03


@pytest.mark.parametrize("at", ["1h", "3h", "5h", "7h", "9h"])
def test_a_level_that_stands_still_whatever_the_pumps_do_is_a_dead_sensor(at):
    stuck = Scenario(faults=[Fault(kind="stuck", tank="well", at=at, duration="12h")])
    result = pumptwin.run(STORM, Fixed(0), duration="2d", scenario=stuck).results[0]
    assert 11 * 120 < result.notes["guard"]["causes"]["dead_sensor"]["steps"] < 12 * 120
    assert "stood still" in result.alarms[0] and result.tanks["well"].max_level_m < 4.5


@pytest.mark.parametrize(
    "flows",
    [[0.7] * 24, [0.42] * 3 + [0.7] * 21, [0.42] + [0] * 23, [3] * 24],
    ids=["matches a pump", "comes to match a pump", "stops", "spills"],
)
@pytest.mark.parametrize("settings", [[0, 0, 0], [1, 0, 0]])
def test_a_level_that_truly_stands_still_raises_no_alarm(flows, settings):
    result = simulate(ROOMY, logged(ROOMY, {"sewer": hourly(flows)}), Guard(Fixed(settings)))
    causes = result.notes["guard"]["causes"]
    assert "dead_sensor" not in causes
    assert causes.get("still_level", {"overrides": 0})["overrides"] <= 1


def test_an_empty_reservoir_raises_no_alarm():
    result = simulate(SUPPLY, logged(SUPPLY, {"district": hourly([0.4] * 24)}), Guard(Fixed(0)))
    assert result.shortfall_m3 > 0 and result.alarms == []


@pytest.mark.parametrize(
    ("resolution_m", "freezes_at", "dead"), [(0.01, None, False), (0.1, None, False), (0.01, 600, True)]
)
def test_readings_from_a_real_station_may_be_coarse_but_not_frozen(resolution_m, freezes_at, dead):
    guard, observation = Guard(Fixed(0)).routine(STORM), Observation(STORM)
    level_m, settings = 2.0, [0.0] * 3
    for step in range(2880):
        level_m += (0.42 - 0.7 * sum(settings)) * 30 / 1500
        if freezes_at is None or step < freezes_at:
            reading_m = round(level_m / resolution_m) * resolution_m
        observation.take(step * 30_000, 30_000, [reading_m], settings)
        settings = guard.decide(observation)
    causes = guard.notes()["guard"]["causes"]
    assert ("still_level" in causes, "dead_sensor" in causes) == (dead, dead)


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


@pytest.mark.parametrize("granted", [None, [1, 5]])
def test_the_storm_ceiling_is_no_stricter_than_the_switches_in_dry_weather(granted):
    pump = {"from": "well", "outlet_m": 30, "flow_m3s": 0.1}
    plant = pumptwin.Plant.model_validate(
        {
            "step_s": 60,
            "tanks": {"well": {"area_m2": 500, "height_m": 6, "initial_level_m": 2}},
            "inflows": {"sewer": {"to": "well", "flow_m3s": 0.05}},
            "pumps": {"duty": pump | {"start_level_m": 3, "stop_level_m": 1}, "standby": pump},
            "duty": {"both": {"pumps": ["duty", "standby"]}},
        }
    ).changed(tanks={"well": {"operating_range_m": granted}})
    guarded, idle, plc = pumptwin.run(plant, [Guard(LevelSwitches()), Fixed(0), "plc"], duration="9d").results
    assert guarded.pumps == plc.pumps
    assert idle.starts <= 2 * plc.starts


def test_overrides_do_not_short_cycle_a_pump_that_has_no_start_limit():
    free = {"max_starts_per_hour": None, "min_run_s": None, "min_rest_s": None}
    plant = ROOMY.changed(pumps=dict.fromkeys(STORM.pumps, free))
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
    tank = {"area_m2": 200, "height_m": 6, "initial_level_m": 3.5, "reserve_m": 1}
    plant = pumptwin.Plant.model_validate(
        {
            "step_s": 120,
            "tanks": {"tank": tank | {"operating_range_m": [0, 6]}},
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
