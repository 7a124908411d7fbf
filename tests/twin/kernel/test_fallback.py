"""What a station does without a level."""

import numpy as np
import pytest

import pumptwin
from controllers.switches import LevelSwitches
from tests.twin.stations import PUMP, Script, column, run, well
from twin.model.scenario import Fault, Scenario
from twin.model.topology import usual_inflows_m3s

DEAD = {"kind": "dead", "tank": "well", "at": "10s"}
FILLER = {"source_m": 0, "to": "well", "flow_m3s": 0.2, "start_level_m": 2, "stop_level_m": 6}
THREE = well(pumps={"p2": PUMP, "p3": PUMP})


def running(result):
    return np.sum([column(result, f"{name}.applied") for name in result.pumps], axis=0).tolist()


def test_one_bad_reading_changes_nothing():
    assert running(run(THREE, 5, LevelSwitches(), [DEAD | {"duration": "10s"}])) == [0] * 5


def test_the_fallback_starts_one_pump_at_a_time_and_waits_longer_for_a_first_reading():
    assert running(run(THREE, 6, LevelSwitches(), [DEAD])) == [0, 0, 1, 2, 3, 3]
    assert running(run(THREE, 9, LevelSwitches(), [DEAD | {"at": "0s"}])) == [0] * 6 + [1, 2, 3]


def test_the_floats_cycle_the_pump():
    plant = well(tanks={"well": {"high_float_m": 5.025, "low_float_m": 4.975}})
    assert running(run(plant, 16, Script(0, 1), [DEAD])) == [0] * 3 + [1] * 6 + [0] * 6 + [1]


@pytest.mark.parametrize(
    ("pump", "setting"),
    [(PUMP, 1), (FILLER, 0), (PUMP | {"variable_speed": True, "fallback_setting": 0.4}, 0.4)],
)
def test_without_floats_each_pump_takes_its_fallback_setting_and_there_is_an_alarm(pump, setting):
    result = run(well(pump=pump), 37, Script(1 - round(setting)), [DEAD])
    assert set(column(result, "p1.applied")[2:]) == {setting}
    assert result.alarms == ["The level sensor of well was dead for 0.1 h."]


@pytest.mark.parametrize(("kind", "controller"), [("dead", "plc"), ("stuck", Script(0))])
def test_a_day_without_a_level_neither_spills_nor_runs_the_pumps_dry_for_hours(kind, controller):
    scenario = Scenario(faults=[Fault(kind=kind, tank="well", at="2h")])
    (result,) = pumptwin.run(
        "storm-station", controller, duration="26h", scenario=scenario, trace=True
    ).results
    dry = (np.array(running(result)) > 0) & (np.array(column(result, "well.level_m")) < 0.05)
    assert result.overflow_m3 == 0
    assert dry.sum() * 30 < 1.5 * 3600


def test_a_pump_with_a_cut_out_needs_no_pause():
    plant = well(inflow_m3s=0.01, pump=PUMP | {"dry_run_m": 1})
    result = run(plant, 400, LevelSwitches(), [DEAD])
    assert column(result, "well.level_m")[-1] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("assumed_m3s", "pauses"), [(None, True), (0.2, False)])
def test_an_assumed_inflow_at_the_capacity_leaves_no_pause(assumed_m3s, pauses):
    plant = well(inflow_m3s=0.01, tanks={"well": {"fallback_inflow_m3s": assumed_m3s}})
    assert (0 in running(run(plant, 400, LevelSwitches(), [DEAD]))[2:]) == pauses
    assert plant.fingerprint() == well().fingerprint()


def test_a_tank_usually_gets_all_the_inflow_above_it():
    plant = pumptwin.load_plant("sewer-network")
    total_m3s = sum(flow.mean_m3s for flow in plant.inflows.values())
    assert max(usual_inflows_m3s(plant).values()) == pytest.approx(total_m3s)
