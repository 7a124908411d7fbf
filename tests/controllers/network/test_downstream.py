import pytest

from controllers.guard import Guard
from controllers.switches import LevelSwitches
from tests.controllers.network.plants import GATES, PUMPS, rain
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
