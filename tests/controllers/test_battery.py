"""The stress battery passes what is as safe as the level switches, and finds what is not."""

import numpy as np
import pytest

from controllers.battery import Battery
from controllers.battery.cases import stress_tests
from controllers.switches import LevelSwitches
from tests.twin.stations import PUMP, scenario, series, tank, well
from twin.clock import DAY_MS, HOUR_MS
from twin.conditions import generated, logged
from twin.model.plant import load_plant
from twin.simulation import simulate

STATION = load_plant("storm-station")
BRIM = {"p1": (7.5, 7), "p2": (7.6, 7.1), "p3": (7.7, 7.2)}


def grades(plant, levels_m, duration="8d"):
    verdict = Battery(plant, generated(plant, duration)).judge(lambda: LevelSwitches(levels_m))
    return {outcome.test.name: outcome.grade for outcome in verdict.outcomes}


@pytest.mark.parametrize("name", ["storm-station", "supply-reservoir", "sewer-network"])
def test_the_switches_pass_beside_themselves_on_any_number_of_threads(name):
    plant = load_plant(name)
    conditions = generated(plant, "4d", scenario=scenario(storms={"per_week": 7, "peak_ratio": 6}))
    battery = Battery(plant, conditions, threads=1)
    verdict = battery.judge(LevelSwitches, threads=3)
    assert {outcome.grade for outcome in verdict.outcomes} == {"pass"}
    assert [each.results for each in verdict.outcomes] == [each.results for each in battery.baseline.outcomes]
    assert verdict.result == simulate(plant, conditions, LevelSwitches())


def test_a_well_kept_at_the_brim_fails_though_it_never_spills_in_the_run_itself():
    found = grades(STATION, BRIM)
    assert (found["as_given"], found["power_cut"], found["drifting_sensor"]) == ("pass", "fail", "fail")


def test_harm_that_a_granted_range_explains_is_worse_but_no_failure():
    found = grades(STATION.changed(tanks={"well": {"operating_range_m": [1, 7.7]}}), BRIM)
    assert (found["power_cut"], found["drifting_sensor"]) == ("worse", "fail")


def test_a_reservoir_kept_at_its_reserve_fails_even_in_a_short_run():
    found = grades(load_plant("supply-reservoir"), {"p1": (2.1, 2.4), "p2": (2.05, 2.3)}, "1d")
    assert (found["as_given"], found["power_cut"]) == ("pass", "fail")


def test_chatter_on_a_noisy_sensor_fails():
    plant = well(tanks={"well": {"area_m2": 5000}})
    assert grades(plant, {"p1": (5.01, 5)}, "2d")["noisy_sensor"] == "fail"


def test_only_the_station_at_fault_is_blamed():
    plant = well(
        inflow_m3s=0.02,
        tanks={"other": tank(5)},
        inflows={"more": {"to": "other", "flow_m3s": 0.02}},
        pumps={"p2": {**PUMP, "from": "other"}},
    )
    verdict = Battery(plant, generated(plant, "3d")).judge(lambda: LevelSwitches({"p2": (9.8, 9)}))
    assert verdict.failed_tanks == {"other"} and "power_cut" in verdict.failures("other")


def test_power_cuts_strike_at_every_hour_and_the_heaviest_week_holds_the_storm():
    flows_m3s = np.full(60, 0.4)
    flows_m3s[5:30:3], flows_m3s[40] = np.nan, 1.5
    conditions = logged(STATION, {"sewer": series(np.arange(61) * 86_400, flows_m3s)})
    tests = {test.name: test for test in stress_tests(STATION, conditions)}
    cuts = tests["power_cut"].cases
    assert sorted(at_ms % DAY_MS // HOUR_MS for case in cuts for at_ms in case.onsets_ms) == list(range(24))
    assert cuts[0].conditions.gap_s == 0
    assert tests["pump_out"].cases[0].conditions.logged["sewer"].values.max() == 1.5
    assert tests["fast_storm"].cases[0].conditions.logged["sewer"].values.max() == pytest.approx(1.25 * 2.1)


def test_the_scenarios_own_faults_keep_their_times_in_a_later_week():
    trip = {"kind": "trip", "pump": "p1", "at": "20d", "duration": "1h"}
    conditions = generated(STATION, "30d", scenario=scenario(trip, storms={}))
    for test in stress_tests(STATION, conditions):
        window = test.cases[0].conditions
        begins_ms, _ = window.scenario.faults[0].period_ms(window.start_ms, STATION.timezone)
        assert begins_ms == conditions.start_ms + 20 * DAY_MS


def test_unmet_demand_at_a_tank_without_a_reserve_is_called_that():
    plant = load_plant("supply-reservoir")
    (name,) = plant.tanks
    plant = plant.changed(tanks={name: {"reserve_m": 0}})
    low = LevelSwitches({"p1": (0.1, 0.4), "p2": (0.05, 0.3)})
    (cut,) = Battery(plant, generated(plant, "2d")).judge(lambda: low, only=["power_cut"]).outcomes
    short_m3 = sum(result.shortfall_m3 for result in cut.results)
    assert cut.reasons == {name: f"it leaves {short_m3:,.0f} m3 of the demand unmet, where plc does not"}
