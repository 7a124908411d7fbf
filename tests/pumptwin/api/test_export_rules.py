import pytest

import pumptwin
from tests.pumptwin.api.test_export_policy import PLANTS, trained
from twin.model.scenario import Fault, Scenario, Storms

PUMP_DOWN = {"level_m": 0.8, "every": "24h", "unless_inflow_above_m3s": 0.7}
RULES = {
    "frustum, floats and staggered duty": {
        "max_running": 2,
        "max_flow_change": {"flow_m3s": 0.7, "within": "20min"},
        "turnover": PUMP_DOWN,
    },
    "filling": {"max_power_kw": 100, "turnover": {"level_m": 3.5, "every": "2d"}},
    "table and variable speed": {
        "min_running": 1,
        "max_speed": 0.9,
        "max_flow_m3s": 1.1,
        "max_power_kw": 230,
        "max_flow_change": {"flow_m3s": 0.75, "within": "10min"},
        "turnover": PUMP_DOWN,
    },
}


def both_traces(plant, policy, folder, scenario):
    pumptwin.export(plant, policy, out=folder)
    controllers = {"policy": policy, "program": folder / "program.st"}
    summary = pumptwin.run(plant, controllers, duration="12d", scenario=scenario, trace=True)
    assert "operating_rule" in summary["policy"].notes["guard"]["causes"]
    return (result.trace.frame().drop("^.*requested$") for result in summary.results)


@pytest.mark.parametrize("name", RULES)
def test_the_exported_program_keeps_the_rules_as_the_guard_does(name, tmp_path):
    (tank,) = PLANTS[name].tanks
    faults = [
        Fault(kind="trip", pump="p1", at="2d", duration="1d"),
        Fault(kind="dead", tank=tank, at="4d", duration="5h"),
        Fault(kind="noise", tank=tank, at="6d", duration="2d", sigma_m=0.02),
        Fault(kind="stuck", tank=tank, at="9d", duration="20h"),
    ]
    # The policy knows nothing of the rules, so it leans on them all the time.
    plant, scenario = (
        PLANTS[name].changed(rules={tank: RULES[name]}),
        Scenario(storms=Storms(per_week=4), faults=faults),
    )
    ours, theirs = both_traces(plant, trained(PLANTS[name]), tmp_path, scenario)
    assert ours.equals(theirs)


def test_one_station_of_a_network_may_have_rules_whatever_the_order_of_its_tanks(tmp_path):
    network = pumptwin.load_plant("sewer-network")
    network = network.model_copy(update={"tanks": dict(reversed(network.tanks.items()))})
    plant = network.changed(rules={list(network.pumps.values())[-1].tank: {"min_running": 1}})
    ours, theirs = both_traces(plant, trained(network), tmp_path, Scenario())
    assert ours.equals(theirs)
