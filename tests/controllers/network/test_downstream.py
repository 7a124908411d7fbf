import pytest

from controllers.guard import Guard
from controllers.planner.stages import stages_of
from controllers.retuned import present_levels
from controllers.stations import stations
from controllers.switches import LevelSwitches
from tests.controllers.network.plants import GATES, PUMPS, STORM_PUMP, rain, random_network
from twin.conditions import generated
from twin.model.scenario import Scenario
from twin.simulation import simulate


class Shut:
    def decide(self, observation):
        return 0.0


@pytest.mark.parametrize("plant", [GATES, PUMPS], ids=["gates", "pumps"])
@pytest.mark.parametrize("seed", range(4))
def test_the_guard_never_makes_the_present_controls_spill_more(plant, seed):
    conditions = rain(plant, seed, peak_m3s=0.06 + 0.04 * seed)
    plain, guarded = (simulate(plant, conditions, each) for each in (LevelSwitches(), Guard(LevelSwitches())))
    assert guarded.overflow_m3 <= 1.001 * plain.overflow_m3


def weighted_m3(plant, result):
    return sum(tank.spill_weight * result.tanks[name].overflow_m3 for name, tank in plant.tanks.items())


def test_the_guard_adds_no_weighted_spill_to_the_switches_of_random_networks():
    spilling = 0
    for seed in range(60):
        plant = random_network(seed)
        conditions = rain(plant, seed, peak_m3s=0.02 + 0.001 * seed)
        plain, guarded = (
            weighted_m3(plant, simulate(plant, conditions, each))
            for each in (LevelSwitches(), Guard(LevelSwitches()))
        )
        assert guarded <= 1.001 * plain, seed
        spilling += plain > 0
    assert spilling > 30


def test_a_gate_is_not_opened_towards_a_sensitive_water_further_down():
    plant = GATES.changed(
        tanks={"lake": {"area_m2": 10, "height_m": 1, "initial_level_m": 0, "spill_weight": 5}},
        orifices={"works": {"to": "lake"}},
    )
    plant = plant.changed(valves={"west_gate": {"on_setting": 0.02}})
    conditions = rain(plant, 0, peak_m3s=0.01)
    plain, guarded = (simulate(plant, conditions, each) for each in (LevelSwitches(), Guard(LevelSwitches())))
    assert guarded.tanks["west"].overflow_m3 == plain.tanks["west"].overflow_m3 > 0


def test_a_gate_opens_past_its_present_setting_to_spare_a_spill_while_the_tank_below_has_room():
    plant = GATES.changed(valves={"west_gate": {"on_setting": 0.02}})
    assert simulate(plant, rain(plant, 0, peak_m3s=0.01), Guard(LevelSwitches())).overflow_m3 == 0


@pytest.mark.parametrize("to", ["last", None])
def test_a_gate_is_never_opened_past_what_the_sewer_below_can_carry(to):
    gate = {"on_setting": 0.02, "widest_setting": 0.05, "to": to}
    plant = GATES.changed(valves={"east_gate": {"to": None}, "west_gate": gate})
    result = simulate(plant, rain(plant, 0, peak_m3s=0.01), Guard(LevelSwitches()), trace=True)
    assert result.trace.frame()["west_gate.applied"].max() == 0.05


def test_a_range_that_ends_below_the_start_levels_is_kept_while_the_tank_below_has_room():
    plant = PUMPS.changed(tanks={"east": {"operating_range_m": (0.2, 0.7)}})
    assert simulate(plant, rain(plant, 0, peak_m3s=0), Guard(Shut())).tanks["east"].max_level_m < 0.72


@pytest.mark.parametrize("stop_m", [0, 0.1])
def test_pumps_that_their_switches_run_to_the_floor_are_not_held_back(stop_m):
    small = {"area_m2": 4, "height_m": 2, "initial_level_m": 0}
    pump = {"flow_m3s": 0.04, "start_level_m": 0.3, "stop_level_m": stop_m, "min_run_s": 0}
    plant = PUMPS.changed(tanks={"east": small}, pumps={"east_1": pump, "east_2": None})
    conditions = rain(plant, 0, days=1, peak_m3s=0.04)
    plain, guarded = (simulate(plant, conditions, each) for each in (LevelSwitches(), Guard(LevelSwitches())))
    assert guarded.pumps["east_1"] == plain.pumps["east_1"]


@pytest.mark.parametrize(("weight", "moves"), [(1, False), (5, True)])
def test_a_spill_moves_to_a_full_tank_only_if_it_matters_less_there(weight, moves):
    flooded = GATES.changed(
        tanks={"west": {"initial_level_m": 4, "spill_weight": weight}, "last": {"initial_level_m": 4}},
        orifices={"works": None},
    )
    result = simulate(flooded, rain(flooded, 0, days=1), Guard(Shut()))
    assert (result.links_m3["west_gate"] > 0) == moves


def test_a_brimming_tank_is_let_into_one_with_room():
    result = simulate(GATES, rain(GATES, 0, peak_m3s=0.01), Guard(Shut()))
    assert result.tanks["west"].max_level_m > 3.8
    assert result.overflow_m3 == 0


def test_the_guard_starts_no_storm_pump_before_its_switch_would():
    storm_pump = {"from": "last", "outfall": "river", "outlet_m": 9, "flow_m3s": 0.3}
    plant = GATES.changed(
        outfalls={"river": "brook"},
        tanks={"last": {"operating_range_m": (0, 1)}},
        pumps={"storm": {**storm_pump, "start_level_m": 3.8, "stop_level_m": 3}},
    )
    result = simulate(plant, rain(plant, 0, peak_m3s=0.04), Guard(LevelSwitches()))
    assert result.tanks["last"].max_level_m > 1.2
    assert result.overflow_m3 == 0


def with_storm_pump(**tables):
    """It comes first in the file, and is the largest."""
    pumps = {"storm": STORM_PUMP | {"from": "east"}} | PUMPS.model_dump(by_alias=True, exclude_unset=True)[
        "pumps"
    ]
    return PUMPS.changed(pumps=None).changed(outfalls={"river": "brook"}, pumps=pumps, **tables)


@pytest.mark.parametrize(
    ("tables", "faults"),
    [
        ({}, []),
        ({"tanks": {"east": {"operating_range_m": (0, 3.5)}}}, []),
        ({"rules": {"east": {"turnover": {"level_m": 0.1, "every": "6h"}}}}, []),
        ({"rules": {"east": {"min_running": 1}}}, [{"kind": "trip", "pump": f"east_{n}"} for n in (1, 2)]),
        ({}, [{"kind": "stuck", "tank": "east", "at": "1h"}]),
    ],
    ids=["plain", "wide range", "turnover", "min_running", "stuck sensor"],
)
def test_the_guard_starts_no_storm_pump_in_dry_weather(tables, faults):
    plant = with_storm_pump(**tables)
    conditions = generated(plant, "12h" if faults else "3d", scenario=Scenario(faults=faults))
    assert simulate(plant, conditions, Guard(Shut())).pumps["storm"].starts == 0


def test_a_storm_pump_is_no_part_of_the_range_or_the_stages():
    plant = with_storm_pump()
    east = stations(plant)[0]
    assert east.range_m == pytest.approx((1 / 3, 1.5))
    assert stages_of(plant, east).settings.sum(axis=0).tolist() == [0, 2, 1]
    assert list(present_levels(plant, east)) == ["east_1", "east_2"]


@pytest.mark.parametrize(("outlet", "gives_way"), [(0.5, True), (0.001, False)])
def test_a_rule_gives_way_only_while_the_tank_below_can_take_the_water(outlet, gives_way):
    plant = PUMPS.changed(
        tanks={"west": {"initial_level_m": 4}, "last": {"initial_level_m": 0 if gives_way else 4}},
        inflows={"into_west": {"flow_m3s": 0.07}},
        orifices={"works": {"level_flow_curve": [[0, 0], [1, outlet]]}},
        rules={"west": {"max_running": 1}},
    )
    result = simulate(plant, generated(plant, "2h"), Guard(LevelSwitches()))
    assert (result.rule_breach_s["max_running"] > 0) == gives_way
