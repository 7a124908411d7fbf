from dataclasses import replace

import pytest

import pumptwin
from controllers import planner
from twin.conditions import generated
from twin.model.limits import operating_ranges_m
from twin.model.scenario import Fault, Scenario, Storms

STORM = pumptwin.load_plant("storm-station")
PLANTS = {
    "fixed speed": STORM,
    "few starts": STORM.changed(pumps={name: {"max_starts_per_day": 1} for name in STORM.pumps}),
    "filling": pumptwin.load_plant("supply-reservoir"),
    "frustum, floats and staggered duty": STORM.changed(
        tanks={"well": {"top_area_m2": 2500, "high_float_m": 7.5, "low_float_m": 0.3}},
        duty={"all": {"pumps": ["p1", "p2", "p3"], "stagger_s": 60}},
    ),
    "curves on a shared main": STORM.changed(
        mains={"main": {"friction_m": 3, "flow_m3s": 2}},
        pumps={name: {"head_curve": [[0, 22], [0.7, 14], [1.1, 6]], "main": "main"} for name in STORM.pumps},
    ),
    "table and variable speed": STORM.changed(
        tanks={"well": {"area_m2": None, "volume_curve": [[0, 0], [2, 1000], [5, 6000], [8, 12000]]}},
        pumps={name: {"variable_speed": True, "min_speed": 0.45} for name in ("p1", "p2")},
    ),
}


def trained(plant):
    return planner.train(plant, generated(plant, "14d", seed=1), start_weight=0.3)


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_the_exported_program_makes_every_decision_of_the_guarded_policy(plant, tmp_path):
    # Levels stretched to twice their span lean on the guard at both edges of the range.
    (tank,), policy = plant.tanks, trained(plant)
    middle_mm = round(500 * sum(operating_ranges_m(plant)[tank]))
    stretched = {name: 2 * policy.arrays[name] - middle_mm for name in ("0.starts_mm", "0.stops_mm")}
    policy = replace(policy, arrays={**policy.arrays, **stretched})
    pumptwin.export(plant, policy, out=tmp_path)
    faults = [
        Fault(kind="trip", pump="p1", at="3d", duration="1d"),
        Fault(kind="dead", tank=tank, at="6d", duration="5h"),
        Fault(kind="noise", tank=tank, at="8d", duration="3d", sigma_m=0.02),
        Fault(kind="stuck", tank=tank, at="13d", duration="20h"),
    ]
    scenario = Scenario(storms=Storms(per_week=4), faults=faults)
    controllers = {"policy": policy, "program": tmp_path / "program.st"}
    # Through the night on which the clocks go back.
    summary = pumptwin.run(
        plant, controllers, duration="20d", start="2024-10-14", scenario=scenario, trace=True
    )
    # What a program requests of the twin has already passed its own pump protection.
    ours, theirs = (result.trace.frame().drop("^.*requested$") for result in summary.results)
    assert ours.equals(theirs)
    causes = summary["policy"].notes["guard"]["causes"].keys()
    assert {"pump_unavailable", "dead_sensor", "above_range", "below_range"} <= causes


def test_without_a_valid_clock_the_program_runs_the_level_switches(tmp_path):
    pumptwin.export(trained(STORM), out=tmp_path)
    tags = pumptwin.default_tags(STORM)
    unset = pumptwin.TagMap(tags={name: tag for name, tag in tags.tags.items() if name != "clock_valid"})
    program, plc = pumptwin.run(STORM, [tmp_path / "program.st", "plc"], duration="3d", tags=unset).results
    assert program.pumps == plc.pumps


def test_other_agents_are_refused_by_name():
    with pytest.raises(pumptwin.InputError, match="only the planner"):
        pumptwin.export(pumptwin.Policy("actor-critic", STORM, 0, {}))
