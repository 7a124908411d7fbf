from dataclasses import replace

import numpy as np
import pytest

import pumptwin
from controllers import network
from controllers.battery import Battery
from controllers.guard import Guard
from controllers.network import search
from controllers.network.drawdown import drawn_down
from controllers.network.equal_filling import EqualFilling, equal_filling
from controllers.network.space import Space
from controllers.network.topology import PASSING_S, feeders, leads_s
from controllers.network.training import weakened
from controllers.planner.table import StationTable
from controllers.stations import stations
from controllers.switches import LevelSwitches
from tests.controllers.network.plants import GATES, PUMPS, rain
from twin.model.limits import operating_ranges_m
from twin.model.plant import Plant
from twin.model.scenario import Fault, Scenario
from twin.simulation import simulate


def trained(plant, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "WORK", 0)
        return network.train(plant, rain(plant, 0, days=2), **options)


@pytest.fixture(scope="module")
def gates():
    return trained(GATES)


@pytest.fixture(scope="module")
def pumps():
    return trained(PUMPS, start_weight=0.3)


def spilled_m3(plant, controller, tank=None):
    result = simulate(plant, rain(plant, 7, days=10), controller)
    return (result.tanks[tank] if tank else result).overflow_m3


def test_gates_spill_less_than_equal_filling_which_spills_less_than_fixed_settings(gates):
    agent, equal, fixed = (
        spilled_m3(GATES, each) for each in (Guard(gates), EqualFilling(), LevelSwitches())
    )
    assert agent < equal < fixed


def test_pumps_spill_less_than_when_each_station_is_planned_alone(pumps):
    alone = trained(PUMPS, start_weight=0.3, coordinate=False)
    assert spilled_m3(PUMPS, Guard(pumps)) < 0.9 * spilled_m3(PUMPS, Guard(alone))


def test_a_drawdown_lowers_only_the_levels_for_wet_weather_and_keeps_to_the_range():
    east = stations(PUMPS.changed(tanks={"east": {"operating_range_m": [0.3, 2.3]}}))[0]
    starts_mm, stops_mm = (np.tile(np.int32(own), (1, 3, 1)) for own in ([1000, 1500], [200, 700]))
    table = StationTable(np.tri(3, 2, -1), np.array([0.01]), np.array([0.01, 0.04, 9]), starts_mm, stops_mm)
    emptier = drawn_down(east, table, 0.5)  # from 0.04 m3/s, which only the last bin is sure to reach
    assert emptier.starts_mm.tolist() == [[[1000, 1500], [1000, 1500], [420, 540]]]
    assert emptier.stops_mm.tolist() == [[[200, 700], [200, 700], [200, 300]]]


def searched(plant, storm, monkeypatch, progress=None):
    monkeypatch.setattr(search, "WORK", 10_000_000)
    monkeypatch.setattr(search, "GATE_RUNS", 100)
    return search.best_rules(plant, [storm], feeders(plant), progress)


def test_a_network_gets_the_same_rule_beside_another_that_is_not_linked_to_it(monkeypatch):
    tables = GATES.model_dump(by_alias=True, exclude_defaults=True)
    for table in ("tanks", "inflows", "orifices", "valves"):
        tables[table] |= {
            f"{name}_2": part | {end: f"{part[end]}_2" for end in part.keys() & {"from", "to"}}
            for name, part in tables[table].items()
        }
    both = Plant.model_validate(tables)
    single, double = (searched(plant, rain(plant, 1, days=2), monkeypatch) for plant in (GATES, both))
    assert [rule.formula() for rule in double[:2]] == [rule.formula() for rule in single]
    assert [rule.feeder.to for rule in double[2:] if rule.gains] == ["last_2"] * 2


def test_a_search_that_gains_nothing_ends_early_and_leaves_the_gates_alone(monkeypatch):
    done = []
    rules = searched(GATES, rain(GATES, 1, days=1, peak_m3s=0), monkeypatch, done.append)
    assert rules == []
    assert max(done) == 0.5


def test_a_weight_moves_the_spills_away_from_a_sensitive_water(gates):
    sensitive = GATES.changed(tanks={"west": {"spill_weight": 20}})
    assert sensitive.fingerprint() == GATES.fingerprint()
    assert spilled_m3(sensitive, Guard(trained(sensitive)), "west") < 0.7 * spilled_m3(
        GATES, Guard(gates), "west"
    )


def test_without_the_level_below_a_gate_keeps_its_present_setting(gates):
    dead = Scenario(faults=[Fault(kind="dead", tank="last", at="0s", duration="9d")])
    agent, fixed = (
        simulate(GATES, replace(rain(GATES, 7), scenario=dead), each) for each in (gates, LevelSwitches())
    )
    assert agent.links_m3 == fixed.links_m3


def test_a_level_below_that_is_stuck_for_four_hours_is_stale_until_it_moves(gates):
    stuck = Scenario(faults=[Fault(kind="stuck", tank="last", at="6h", duration="6h")])
    result = simulate(GATES, replace(rain(GATES, 7, days=1), scenario=stuck), gates, trace=3600.0)
    present = result.trace.frame()["east_gate.applied"].round(6) == 0.5
    assert present[9:14].to_list() == [False, True, True, False, False]


@pytest.mark.parametrize("kind", ["gates", "pumps"])
def test_the_exported_program_decides_the_same_and_names_the_levels_that_it_needs(kind, request, tmp_path):
    policy = request.getfixturevalue(kind)
    pumptwin.export(policy, out=tmp_path / "twin")
    faults = [
        Fault(kind="dead", tank="last", at="31h", duration="2h"),
        Fault(kind="dead", tank="east", at="55h", duration="1h"),
        Fault(kind="stuck", tank="last", at="8h", duration="7h"),
        Fault(kind="noise", tank="last", at="3d", duration="1d", sigma_m=0.02),
    ]
    conditions = replace(rain(policy.plant, 3, days=5), scenario=Scenario(faults=faults))
    program = pumptwin.program_controller(policy.plant, tmp_path / "twin" / "program.st")
    ours, theirs = (
        simulate(policy.plant, conditions, each, trace=True).trace.frame().drop("^.*requested$")
        for each in (Guard(policy), program)
    )
    assert ours.equals(theirs)
    pumptwin.export(policy, field=True, out=tmp_path / "field")
    assert "| east | last" in (tmp_path / "field" / "commissioning.md").read_text()


def test_a_saved_rule_is_explained(gates, tmp_path):
    gates.save(tmp_path / "gates.policy")
    answer = pumptwin.explain(tmp_path / "gates.policy", level={"east": 1, "west": 3.9, "last": 3}).to_dict()
    assert answer["settings"]["east_gate"] < answer["settings"]["west_gate"]
    assert "The network rule opens east_gate" in answer["reason"]


def test_a_damaged_rule_or_other_pipework_is_refused(gates):
    terms = np.full_like(gates.arrays["network.terms"], np.nan)
    with pytest.raises(pumptwin.InputError, match="impossible number"):
        replace(gates, arrays={**gates.arrays, "network.terms": terms}).routine(GATES)
    with pytest.raises(pumptwin.InputError, match="not linked"):
        replace(gates, settings={**gates.settings, "network_tanks": []}).routine(GATES)


def test_equal_filling_needs_a_network():
    with pytest.raises(pumptwin.InputError, match="into another"):
        pumptwin.run("storm-station", "equal-filling", duration="1d")


def test_a_station_looks_ahead_by_the_time_that_its_water_takes_to_leave_the_network():
    assert leads_s(pumptwin.load_plant("sewer-network")) == {
        "works": 0,
        "town": 600 + PASSING_S,
        "junction": 1200 + PASSING_S,
        "south": 600 + 1200 + 2 * PASSING_S,
        "north": 900 + 1200 + 2 * PASSING_S,
    }


@pytest.mark.parametrize("kind", ["gates", "pumps"])
def test_what_train_says_is_what_stress_then_finds(kind, request):
    policy = request.getfixturevalue(kind)
    plant, flows = policy.plant, rain(policy.plant, 0, days=2)
    verdict = Battery(plant, flows).judge(lambda: Guard(policy))
    assert bool(verdict.outcomes[0].moved) == (kind == "pumps")
    assert " ".join(verdict.sentences()) in policy.training["remark"]


def test_a_spill_that_was_moved_fails_only_if_the_network_then_spills_more():
    def held(weight):
        plant = GATES.changed(tanks={"east": {"spill_weight": weight, "operating_range_m": [0, 0.5]}})
        narrow = plant.changed(valves={"east_gate": {"on_setting": 0.3}})
        flows = rain(plant, 1, days=3, peak_m3s=0.16)
        return Battery(plant, flows).judge(lambda: LevelSwitches().routine(narrow), only=["as_given"])

    spared, harmed = held(0.1), held(10)
    assert spared.outcomes[0].moved == ["east"] and "its network spills" in spared.outcomes[0].reasons["east"]
    assert (spared.outcomes[0].grade, spared.apart().failed_tanks) == ("worse", {"east"})
    assert (harmed.outcomes[0].moved, harmed.failed_tanks) == ([], {"east"})


def test_a_rule_opens_a_gate_no_further_than_its_sewer_carries():
    plant = GATES.changed(valves={"east_gate": {"widest_setting": 0.52}})
    trace = simulate(plant, rain(plant, 7), Guard(EqualFilling()), trace=60.0).trace.frame()
    assert trace["east_gate.applied"].max() == pytest.approx(0.52) and trace["west_gate.applied"].max() > 0.9


def test_shared_numbers_move_each_rule_alike_about_three_quarters_full():
    rules = [equal_filling(GATES, feeder) for feeder in feeders(GATES)]
    alike, alone = Space(GATES, rules, alike=True), Space(GATES, rules, alike=False)
    assert (alike.size, alone.size) == (4, 8)
    steeper = alike.terms(np.array([0, 0, -1.0, 0])) - [rule.terms for rule in rules]
    assert steeper[:, :4] == pytest.approx(np.array([[2.25, 0, -0.75, 0]] * 2))


PUMP = {"from": "east", "to": "last", "outlet_m": 10, "flow_m3s": 0.05}


def test_a_pump_beside_an_open_gate_does_not_make_the_guard_shut_the_gate():
    plant = GATES.changed(pumps={"relief": PUMP | {"start_level_m": 3, "stop_level_m": 2}})
    assert operating_ranges_m(plant)["east"] == (0, 3)
    assert spilled_m3(plant, Guard(LevelSwitches())) <= 1.001 * spilled_m3(plant, LevelSwitches())


def test_a_gate_keeps_to_a_widest_setting_that_was_lowered_after_training(gates):
    plant = GATES.changed(valves={"east_gate": {"on_setting": 0.2, "widest_setting": 0.3}})
    dead = Scenario(faults=[Fault(kind="dead", tank="last", at="12h", duration="6h")])
    result = simulate(plant, replace(rain(plant, 7, days=1), scenario=dead), Guard(gates), trace=300.0)
    assert result.trace.frame()["east_gate.applied"].max() == pytest.approx(0.3)


def test_none_of_a_rule_leaves_a_gate_to_the_level_that_opens_and_shuts_it():
    plant = GATES.changed(valves={"east_gate": {"start_level_m": 2, "stop_level_m": 1}})
    ours, theirs = (spilled_m3(plant, each) for each in (weakened(trained(plant), 0), LevelSwitches()))
    assert ours == pytest.approx(theirs, rel=0.01)


def test_a_drawdown_is_not_taken_if_a_noisy_sensor_would_make_its_pump_chatter():
    plant = GATES.changed(
        tanks={"west": None},
        inflows={"into_west": None},
        valves=None,
        orifices={"works": {"level_flow_curve": [[0, 0], [0.25, 0.025], [1, 0.05], [4, 0.1]]}},
        pumps={"only": PUMP | {"start_level_m": 1.5, "stop_level_m": 0.5}},
    )
    assert "It passes the stress tests." in trained(plant).training["remark"]


def test_train_says_so_if_a_schedule_spills_less_than_the_policy(gates, monkeypatch):
    monkeypatch.setattr(network.training, "best_rules", lambda *given: [])
    gate = {"on_setting": 1, "schedule": {"00:00": 0.5}}
    remark = trained(GATES.changed(valves={"east_gate": gate, "west_gate": gate})).training["remark"]
    assert "spills MORE than the present controls" in remark and "MORE" not in gates.training["remark"]


def test_gates_are_judged_by_their_spills():
    summary = pumptwin.compare(GATES, rain(GATES, 2), ["plc", "equal-filling"])
    fixed, equal = (result.overflow_m3 for result in summary.results)
    verdict = summary.to_dict()["findings"][0]["text"]
    assert verdict.startswith(f"equal-filling spilled {1 - equal / fixed:.1%} less than plc over 4 d")
