import math
from itertools import pairwise

import pytest
from pytest import approx

from tests.twin.stations import PUMP, Script, column, run, tank, well

CURVED = PUMP | {
    "flow_m3s": None,
    "head_curve": [[0, 30], [0.1, 25], [0.2, 20], [0.4, 0]],
    "variable_speed": True,
}
JET = math.sqrt(2 * 9.81)


def first_flow(plant, link, setting=1.0):
    return column(run(plant, 1, Script(setting)), f"{link}.flow_m3s")[0]


def test_power_follows_the_lift_at_the_start_of_the_step():
    plant = well(pump=PUMP | {"friction_m": 4, "efficiency": 0.8, "variable_speed": True})
    result = run(plant, 1, Script(0.5))
    assert result.pumped_m3 == approx(1)
    assert result.energy_kwh == approx(9.81 * 0.1 * (15 + 4 * 0.25) / 0.8 * 10 / 3600)


def test_lift_runs_between_surfaces_but_must_reach_the_outlet():
    def head_m(outlet_m):
        pump = PUMP | {"to": "upper", "outlet_m": outlet_m, "efficiency": 1}
        plant = well(pump=pump, tanks={"well": {"floor_m": 2}, "upper": tank(3, floor_m=30)})
        return run(plant, 1, Script(1)).energy_kwh * 3600 / 9.81 / 2

    assert [head_m(None), head_m(31), head_m(40)] == approx([26, 26, 33])


def test_pumping_downhill_earns_nothing():
    assert run(well(pump=PUMP | {"outlet_m": 1}), 5, Script(1)).energy_kwh == 0


@pytest.mark.parametrize(
    ("shape", "volume_m3"),
    [
        ({"diameter_m": 4}, math.pi * 4 * 5),
        ({"sides_m": [3, 7]}, 105),
        ({"diameter_m": 2, "top_diameter_m": 6}, math.pi * 5 / 3 * (1 + 2 + 4)),
        ({"diameter_m": 6, "top_diameter_m": 2}, math.pi * 5 / 3 * (9 + 6 + 4)),
        ({"area_m2": 1, "top_area_m2": 81}, 5 / 3 * (1 + 5 + 25)),
        ({"sides_m": [2, 10], "top_sides_m": [6, 2]}, 5 / 6 * (2 * 10 + 4 * 3 * 8 + 4 * 6)),
        ({"volume_curve": [[0, 0], [2, 10], [6, 90], [10, 100]]}, 70),
    ],
)
def test_each_shape_holds_its_exact_volume_at_half_height(shape, volume_m3):
    plant = well(0, volume_m3 / 70, None, tanks={"well": {"area_m2": None} | shape})
    assert run(plant, 7).tanks["well"].final_level_m == approx(5, abs=1e-9)


def test_a_head_curve_meets_the_static_lift():
    assert first_flow(well(pump=CURVED), "p1") == approx(0.25)
    assert first_flow(well(pump=CURVED | {"outlet_m": 36}), "p1") == 0
    assert first_flow(well(pump=CURVED | {"outlet_m": 0}), "p1") == approx(0.4)


def test_a_head_curve_meets_the_system_curve():
    # 40 - 100 q = 15 + 125 q^2, at the curve's bend
    plant = well(pump=CURVED | {"flow_m3s": 0.4, "friction_m": 20, "efficiency": 1})
    result = run(plant, 1, Script(1))
    assert result.pumped_m3 == approx(2)
    assert result.energy_kwh == approx(9.81 * 2 * 20 / 3600)


@pytest.mark.parametrize(
    ("curve", "lift_m", "flow_m3s"),
    [
        ([[0.1, 30]], 30, 0.1),
        ([[0.1, 30]], 15, 0.1 * math.sqrt(2.5)),  # 40 - 1000 q^2
        ([[0.1, 30]], 40.1, 0),
        ([[0, 40], [0.1, 30], [0.2, 0]], 37.5, 0.05),  # straight lines would give half of it
        ([[0, 40], [0.1, 38], [0.2, 24]], 33.25, 0.15),  # 40 - 2000 q^3
        ([[0, 40], [0.1, 38], [0.2, 24]], 8.75, 0.25),  # it carries on past the third point
        ([[0.05, 38], [0.1, 30], [0.2, 10]], 20, 0.15),  # without shut-off, straight lines
    ],
)
def test_one_or_three_points_are_a_power_law_as_in_epanet(curve, lift_m, flow_m3s):
    pump = CURVED | {"head_curve": curve, "outlet_m": 5 + lift_m}
    assert first_flow(well(pump=pump), "p1") == approx(flow_m3s, rel=1e-3)


@pytest.mark.parametrize(
    ("keys", "speed", "power_kw"),
    [
        ({"outlet_m": 50}, 1, 0.4 * 9.81 * 4),  # dead-headed; its best point is 0.2 m3/s at 20 m
        ({"outlet_m": 50, "shutoff_power_kw": 24}, 0.5, 3),
        ({"outlet_m": 0}, 1, 0.4 * 9.81 * 4),  # at the end of a curve that falls to no head
        ({"outlet_m": 0, "head_curve": [[0, 30], [0.2, 20]]}, 1, 9.81 * 4),
        ({"outlet_m": 50}, 0, 0),
    ],
)
def test_a_pump_draws_power_at_both_ends_of_its_curve(keys, speed, power_kw):
    plant = well(pump=CURVED | {"efficiency": 1} | keys)
    assert run(plant, 1, Script(speed)).energy_kwh == approx(power_kw * 10 / 3600)


def test_speed_scales_flow_and_its_square_scales_head():
    plant = well(pump=CURVED | {"outlet_m": 5 + 20 * 0.8**2})
    assert first_flow(plant, "p1", 0.8) == approx(0.8 * 0.2)
    assert first_flow(plant, "p1", 0.6) == 0


def test_efficiency_is_read_at_the_homologous_flow():
    pump = PUMP | {"variable_speed": True, "efficiency_curve": [[0.1, 0.4], [0.3, 0.8]]}
    assert run(well(pump=pump), 1, Script(0.5)).energy_kwh == approx(9.81 * 1 * 15 / 0.6 / 3600)


def test_a_level_flow_curve_is_interpolated_and_holds_at_its_ends():
    pump = PUMP | {"level_flow_curve": [[2, 0.1], [6, 0.3]]}
    assert [first_flow(well(level_m, pump=pump), "p1") for level_m in (1, 5, 9)] == approx([0.1, 0.25, 0.3])


def test_a_second_pump_on_a_main_adds_less_than_the_first():
    pump = CURVED | {"main": "rising"}
    plant = well(
        pump=None, pumps={"p1": pump, "p2": pump}, mains={"rising": {"friction_m": 5, "flow_m3s": 0.2}}
    )
    assert first_flow(plant, "p1", [1, 0]) == approx(0.2)
    each_m3s = (-50 + math.sqrt(50**2 + 4 * 500 * 15)) / 1000  # 30 - 50 q = 15 + 125 (2 q)^2
    assert first_flow(plant, "p2", [1, 1]) == approx(each_m3s)


def test_fixed_pumps_on_a_main_pay_for_each_others_flow():
    pump = PUMP | {"main": "rising", "efficiency": 1}
    plant = well(
        pump=None, pumps={"p1": pump, "p2": pump}, mains={"rising": {"friction_m": 5, "flow_m3s": 0.2}}
    )
    assert run(plant, 1, Script(1)).energy_kwh == approx(9.81 * 4 * (15 + 20) / 3600)


def test_a_valve_passes_the_root_of_its_head():
    valve = {"from": "well", "flow_m3s": 0.3, "head_m": 1, "start_level_m": 6, "stop_level_m": 2}
    assert first_flow(well(4, pump=None, valves={"v": valve}), "v", 0.5) == approx(0.3)
    uphill = well(4, pump=None, valves={"v": valve | {"to": "b"}}, tanks={"b": tank(7)})
    assert first_flow(uphill, "v") == 0


@pytest.mark.parametrize(
    ("level_m", "keys", "flow_m3s"),
    [
        (5.1, {}, 0.6 * 0.1 * JET * 2),
        (5.1, {"outlet_m": 4.1}, 0.6 * 0.1 * JET),
        (5, {"in_floor": True}, 0.6 * 0.1 * JET * 2),
        (1.1, {}, 0.6 * 0.1 * JET * math.sqrt(0.1) * 0.5**1.5),
        (0.9, {}, 0),
    ],
)
def test_an_orifice_runs_free_drowned_or_part_full(level_m, keys, flow_m3s):
    orifice = {"from": "well", "invert_m": 1, "sides_m": [0.5, 0.2], "discharge_coefficient": 0.6} | keys
    assert first_flow(well(level_m, pump=None, orifices={"o": orifice}), "o") == approx(flow_m3s)


def test_joined_tanks_level_out_without_overshoot_unless_a_flap_stops_them():
    def levels_m(flap_gate):
        orifice = {"from": "well", "to": "b", "diameter_m": 3, "flap_gate": flap_gate}
        plant = well(1, 0, None, tanks={"b": tank(9, area_m2=300)}, orifices={"o": orifice})
        return [(each.final_level_m, each.max_level_m) for each in run(plant, 20).tanks.values()]

    assert levels_m(False) == [approx((7, 7)), approx((7, 9))]
    assert levels_m(True) == [(1, 1), (9, 9)]


def test_a_weir_out_of_the_plant_is_a_spill_and_one_into_a_tank_is_not():
    weir = {"from": "well", "crest_m": 4, "width_m": 0.5}
    spilling = run(well(8, pump=None, weirs={"w": weir}), 1)
    assert (spilling.overflow_m3, spilling.spills) == (approx(1.84 * 0.5 * 8 * 10), 1)
    kept = run(well(8, pump=None, weirs={"w": weir | {"to": "b"}}, tanks={"b": tank(0)}), 1)
    assert (kept.overflow_m3, kept.links_m3["w"]) == (0, approx(73.6))


def test_a_drowned_weir_passes_less():
    weir = {"from": "well", "to": "b", "crest_m": 4, "width_m": 0.5}
    plant = well(5, pump=None, weirs={"w": weir}, tanks={"b": tank(4.25)})
    assert first_flow(plant, "w") == approx(0.92 * (1 - 0.125) ** 0.385)


def test_water_arrives_after_its_travel_time_and_is_counted_on_the_way():
    plant = well(pump=PUMP | {"to": "b", "travel_time_s": 30}, tanks={"b": tank(0)})
    result = run(plant, 7, Script(1, 1, 0))
    assert column(result, "b.level_m") == approx([0, 0, 0, 0, 0.02, 0.04, 0.04])
    assert run(plant, 2, Script(1)).stored_change_m3 == approx(2)


def test_pumps_and_demands_share_the_last_of_the_water():
    plant = well(0.01, demands={"town": {"from": "well", "flow_m3s": 0.6}})
    result = run(plant, 1, Script(1))
    assert (result.pumped_m3, result.demand_m3, result.shortfall_m3) == approx((0.5, 6, 4.5))
    assert result.tanks["well"].final_level_m == approx(0)


def test_empty_tanks_in_a_loop_do_not_feed_each_other():
    pumps = {"out": PUMP | {"to": "b"}, "back": PUMP | {"from": "b", "to": "well"}}
    assert run(well(0, 0, None, tanks={"b": tank(0)}, pumps=pumps), 5, Script(1)).pumped_m3 == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_trickle_passes_through_a_long_chain_of_empty_tanks(order):
    names = ["well", *(f"t{number}" for number in range(300))]
    pumps = {f"p{a}": PUMP | {"from": a, "to": b} for a, b in pairwise(names)}
    plant = well(0, 0.05, None, tanks={name: tank(0) for name in names[1:][::order]}, pumps=pumps)
    assert run(plant, 2, Script(1)).tanks["t299"].final_level_m == approx(0.01)


@pytest.mark.parametrize(
    ("demand", "asked_m3", "short_m3"),
    [
        ({"flow_m3s": 0.3}, 3, 0),
        ({"flow_m3s": 0.3, "max_flow_m3s": 0.25}, 3, 0.5),
        ({"flow_m3s": 0.3, "gravity_coefficient": 0.1}, 3, 1),
        ({"gravity_coefficient": 0.1}, 2, 0),
        ({"gravity_coefficient": 0.1, "max_flow_m3s": 0.15}, 1.5, 0),
    ],
)
def test_a_demand_gets_what_gravity_and_its_pipe_allow(demand, asked_m3, short_m3):
    result = run(well(4, 0, None, demands={"town": {"from": "well"} | demand}), 1)
    assert (result.demand_m3, result.shortfall_m3) == approx((asked_m3, short_m3))
    assert result.stored_change_m3 == approx(short_m3 - asked_m3)
