"""What the panel does between a controller's request and the pump."""

import math

import numpy as np
import pytest
from pytest import approx

from tests.twin.stations import PUMP, Script, Watcher, column, run, well

FLOATS = {"well": {"high_float_m": 5.025, "low_float_m": 4.975}}
FILLER = {"source_m": 0, "to": "well", "flow_m3s": 0.2, "start_level_m": 2, "stop_level_m": 6}
DEAD = {"kind": "dead", "tank": "well"}


def applied(plant, steps, *requests, faults=(), name="p1"):
    return column(run(plant, steps, Script(*requests), faults), f"{name}.applied")


def fault(kind, **keys):
    return {"kind": kind, "pump": "p1", **keys}


def test_settings_are_clipped_rounded_and_kept_above_the_least_speed():
    plant = well(pump=PUMP | {"variable_speed": True, "min_speed": 0.3})
    result = run(plant, 5, Script(0.45678, 0.1, 7, -1, 0.0004))
    assert column(result, "p1.requested") == [0.457, 0.1, 1, 0, 0]
    assert column(result, "p1.applied") == [0.457, 0.3, 1, 0, 0]


def test_a_fixed_speed_pump_is_on_or_off():
    assert applied(well(), 2, 0.49, 0.5) == [0, 1]


def test_a_pump_keeps_its_least_run_and_rest():
    plant = well(pump=PUMP | {"min_run_s": 30, "min_rest_s": 20})
    assert applied(plant, 7, 1, 0, 0, 0, 1) == [1, 1, 1, 0, 0, 1, 1]


def test_no_hour_holds_more_starts_than_the_limit():
    result = run(well(pump=PUMP | {"max_starts_per_hour": 6}), 720, Script(*[1, 0] * 360))
    assert np.flatnonzero(column(result, "p1.applied")).tolist() == list(range(0, 720, 60))
    assert (result.starts, result.run_h) == (12, approx(120 / 3600))


def test_pumps_of_one_duty_start_apart():
    plant = well(pumps={"p2": PUMP}, duty={"all": {"pumps": ["p1", "p2"], "stagger_s": 25}})
    assert applied(plant, 4, 1) == [1, 1, 1, 1]
    assert applied(plant, 4, 1, name="p2") == [0, 0, 0, 1]


def test_the_dry_run_cut_out_beats_hand_and_the_least_run():
    plant = well(1.05, 0, PUMP | {"dry_run_m": 1, "min_run_s": 600})
    assert applied(plant, 5, 1) == [1, 1, 1, 0, 0]
    assert applied(plant, 5, 0, faults=[fault("hand")]) == [1, 1, 1, 0, 0]


def test_a_trip_beats_hand_and_hand_beats_the_controller():
    faults = [fault("hand", at="10s", duration="40s"), fault("trip", at="20s", duration="10s")]
    watcher = Watcher("modes tripped available", 0)
    assert column(run(well(), 6, watcher, faults), "p1.applied") == [0, 1, 0, 1, 1, 0]
    assert watcher.seen["modes"] == [["auto"], *[["hand"]] * 4, ["auto"]]
    assert [step for step, (tripped,) in enumerate(watcher.seen["tripped"]) if tripped] == [2]
    assert watcher.seen["available"] == [[True], *[[False]] * 4, [True]]


def test_off_beats_the_high_float():
    assert applied(well(6, tanks=FLOATS), 3, 1, faults=[fault("off", duration="20s")]) == [0, 0, 1]


def test_floats_beat_the_controller_and_the_timers():
    plant = well(pump=PUMP | {"min_run_s": 600, "min_rest_s": 600}, tanks=FLOATS)
    assert applied(plant, 12, 0) == [0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0]


def test_floats_work_the_other_way_for_a_filling_pump():
    assert applied(well(6, 0, FILLER, tanks=FLOATS), 1, 1) == [0]
    assert applied(well(4, 0, FILLER, tanks=FLOATS), 1, 0) == [1]


@pytest.mark.parametrize(("positions", "setting"), [("binary", 1), ("tenths", 0.6), ("continuous", 0.637)])
def test_a_valve_takes_its_nearest_position(positions, setting):
    valve = FILLER | {"positions": positions}
    assert applied(well(pump=None, valves={"v": valve}), 1, 0.637, name="v") == [setting]


def test_a_valve_takes_its_stroke_time():
    plant = well(pump=None, valves={"v": FILLER | {"stroke_s": 40}})
    assert applied(plant, 7, *[1] * 5, 0.6, name="v") == [0.25, 0.5, 0.75, 1, 1, 0.75, 0.6]


def test_lost_capacities_multiply_and_end():
    faults = [
        fault("capacity", capacity=0.5, at="10s", duration="20s"),
        fault("capacity", capacity=0.8, at="20s"),
    ]
    assert column(run(well(), 4, Script(1), faults), "p1.flow_m3s") == approx([0.2, 0.1, 0.08, 0.16])


def test_a_fault_can_begin_at_a_local_time():
    faults = [fault("trip", at="2024-01-01T00:00:15")]
    assert applied(well(timezone="Asia/Tokyo"), 4, 1, faults=faults) == [1, 1, 0, 0]


def sensor(kind, steps, **keys):
    watcher = Watcher("levels_m ages_s good", 0)
    run(well(pump=None), steps, watcher, [{"kind": kind, "tank": "well", **keys}])
    return {field: [value for (value,) in values] for field, values in watcher.seen.items()}


def test_a_stuck_sensor_repeats_itself_and_looks_good():
    seen = sensor("stuck", 5, at="20s", duration="20s")
    assert (seen["levels_m"], all(seen["good"])) == ([5, 5.01, 5.01, 5.01, 5.04], True)


def test_a_drifting_sensor_errs_more_and_more_until_it_saturates():
    assert sensor("drift", 5, at="10s", drift_m_per_h=720)["levels_m"] == [5, 5.01, 7.02, 9.03, 10]


def test_a_dead_sensor_gives_no_level_and_ages():
    seen = sensor("dead", 5, at="10s", duration="30s")
    assert [math.isnan(level_m) for level_m in seen["levels_m"]] == [False, True, True, True, False]
    assert (seen["good"], seen["ages_s"]) == ([True, False, False, False, True], [0, 0, 10, 20, 0])


def test_a_noisy_sensor_has_its_sigma_and_leaves_the_water_alone():
    result = run(well(5, 0, None), 40_000, faults=[{"kind": "noise", "tank": "well", "sigma_m": 0.05}])
    readings_m = np.array(column(result, "well.reading_m"))
    assert (readings_m.mean(), readings_m.std()) == (approx(5, abs=0.001), approx(0.05, rel=0.02))
    assert result.tanks["well"].std_level_m == 0
