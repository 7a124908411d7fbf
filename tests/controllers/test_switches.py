from itertools import groupby

import pytest

from controllers.switches import LevelSwitches
from tests.twin.stations import MONDAY_MS, PUMP, column, run, well
from twin.conditions import generated
from twin.loop import Loop
from twin.model.plant import load_plant
from twin.model.scenario import Scenario
from twin.observation import Observation
from twin.simulation import Twin, simulate

ASSIST = PUMP | {"start_level_m": 8, "stop_level_m": 4}
STANDBY = PUMP | {"start_level_m": None, "stop_level_m": None}


def decisions(plant, levels_m, switches=None, **readings):
    routine, observation = (switches or LevelSwitches()).routine(plant), Observation(plant)
    settings = []
    for level_m in levels_m:
        observation.take(MONDAY_MS, 0, [level_m], routine.settings, **readings)
        settings.append("".join(str(round(setting)) for setting in routine.decide(observation)))
    return " ".join(settings)


def trio(**duty):
    return well(pumps={"p2": ASSIST, "p3": STANDBY}, duty={"all": {"pumps": ["p1", "p2", "p3"], **duty}})


def test_a_pump_begins_off_and_switches_only_strictly_beyond_its_levels():
    assert decisions(well(), [5, 6, 6.0004, 6.001, 5, 2, 1.999, 5]) == "0 0 0 1 1 1 0 0"


def test_a_filling_pump_works_the_other_way():
    filler = {"source_m": 0, "to": "well", "flow_m3s": 1, "start_level_m": 2, "stop_level_m": 6}
    assert decisions(well(pump=filler), [2, 1.999, 6, 6.001]) == "0 1 1 0"


def test_a_valve_without_levels_holds_its_tank_at_the_target():
    plant = well(
        pump=None, tanks={"well": {"target_level_m": 5}}, valves={"v": {"to": "well", "flow_m3s": 1}}
    )
    assert decisions(plant, [4.9, 5, 5.1, 5]) == "1 1 0 0"


def test_other_levels_can_be_tried():
    assert decisions(well(), [4.5, 3.5, 2.5], LevelSwitches({"p1": (4, 3)})) == "1 1 0"


def test_the_duty_moves_on_each_time_that_all_have_stopped():
    assert decisions(trio(), [7, 1, 7, 9, 3, 1, 9, 1, 7]) == "100 000 010 011 010 000 101 000 100"
    assert decisions(trio(rotate=False), [7, 1, 9]) == "100 000 110"


def test_the_standby_steps_in_for_a_tripped_pump():
    assert decisions(trio(rotate=False), [7, 9], tripped=[True, False, False]) == "010 011"


def test_rotation_shares_the_starts_in_a_run():
    result = run(trio(), 7000)
    assert [pump.starts for pump in result.pumps.values()] == [3, 3, 3]
    assert [len(list(steps)) for _, steps in groupby(column(result, "p1.applied"))][:2] == [101, 402]


def test_the_reason_names_the_level_that_it_waits_for():
    routine, observation = LevelSwitches().routine(well()), Observation(well())
    observation.take(MONDAY_MS, 0, [6.5], [0])
    routine.decide(observation)
    assert "p1 is on until the level is below 2 m" in routine.reason(observation)


@pytest.mark.parametrize("trace", [False, 3600.0])
@pytest.mark.parametrize("name", ["storm-station", "supply-reservoir"])
def test_leaving_them_alone_between_their_levels_changes_no_number(name, trace):
    plant = load_plant(name)
    sensor = {"kind": "stuck", "tank": next(iter(plant.tanks)), "at": "30h", "duration": "9h"}
    scenario = Scenario.model_validate({"storms": {"per_week": 10}, "faults": [sensor]})
    conditions = generated(plant, "3d", scenario=scenario)
    skipping = simulate(plant, conditions, LevelSwitches(), trace=trace)
    with Loop(Twin(plant, conditions, trace=trace), LevelSwitches()) as loop:
        list(loop)
    assert skipping == loop.result() and skipping.starts > 0
    assert not trace or skipping.trace.frame().equals(loop.result().trace.frame())
