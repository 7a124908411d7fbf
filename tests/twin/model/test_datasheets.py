"""A plant written as its drawings and datasheets give it is the same plant as one in SI units."""

import pytest
from pytest import approx

from tests.twin.stations import PUMP, Script, run, well
from twin.model.parts import Pump, Tank
from twin.model.plant import load_plant

FOOT, GALLON = 0.3048, 0.003785411784
BARE = {key: value for key, value in PUMP.items() if key != "flow_m3s"}


@pytest.mark.parametrize(
    ("key", "value", "si_key", "si_value"),
    [
        ("flow_ls", 70, "flow_m3s", 0.07),
        ("flow_lps", 70, "flow_m3s", 0.07),
        ("flow_l_s", 70, "flow_m3s", 0.07),
        ("flow_m3h", 360, "flow_m3s", 0.1),
        ("flow_mld", 8.64, "flow_m3s", 0.1),
        ("flow_gpm", 600, "flow_m3s", 10 * GALLON),
        ("flow_cfs", 1, "flow_m3s", FOOT**3),
        ("head_curve_gpm_ft", [[600, 100]], "head_curve", [approx((10 * GALLON, 30.48))]),
        ("level_flow_curve_ft_ls", [[0, 1], [10, 2]], "level_flow_curve", [(0, 0.001), (3.048, 0.002)]),
    ],
)
def test_a_key_names_its_unit(key, value, si_key, si_value):
    pump = Pump.model_validate(
        BARE | {key: value, "min_run_min": 5, "efficiency_curve_ls": [[0, 0.1], [50, 1]]}
    )
    assert getattr(pump, si_key) == (si_value if isinstance(si_value, list) else approx(si_value))
    assert (pump.min_run_s, pump.efficiency_curve) == (300, [(0, 0.1), (0.05, 1)])


def test_areas_pairs_and_prices_convert():
    tank = Tank.model_validate({"height_ft": 10, "initial_level_in": 10, "sides_ft": [10, 20]})
    assert (tank.height_m, tank.initial_level_m, tank.sides_m) == (3.048, 0.254, (3.048, 6.096))
    assert Tank.model_validate({"height_m": 1, "initial_level_m": 0, "area_ft2": 1}).area_m2 == approx(
        FOOT**2
    )
    assert well(tariff={"price_per_mwh": 150}).tariff.price_per_kwh == 0.15


def test_another_unit_is_the_same_plant_to_a_policy():
    assert well().changed(pumps={"p1": {"flow_m3h": 720}}) == well()


def test_released_plants_keep_their_fingerprints():
    assert load_plant("storm-station").fingerprint() == "4f4c23054d777d2c"
    assert (
        well(pump=PUMP | {"head_curve": [[0, 30], [0.2, 20], [0.4, 0]]}).fingerprint() == "9571a7d869b45eeb"
    )


@pytest.mark.parametrize(
    "curve",
    [
        [[0, 350], [2, 550], [10, 1350]],
        [[2, 200], [10, 1000]],
        [[0, 350], [0.2, 350], [0.4, 350], [10, 1310]],
        [[0.4, 0], [10, 960]],
    ],
)
def test_a_volume_table_may_start_above_zero(curve):
    plant = well(tanks={"well": {"area_m2": None, "volume_curve": curve}})
    assert run(plant, 10, Script(1)).tanks["well"].final_level_m == approx(4.9, abs=1e-4)
    assert run(plant, 600, Script(1)).tanks["well"].final_level_m == 0
    assert plant.changed(name="Plant") == plant


@pytest.mark.parametrize(
    ("key", "offered"),
    [
        ("max_speed", None),
        ("max_run_s", None),
        ("top_level_m", None),
        ("inlet_m", None),
        ("max_starts_per_week", None),
        ("head_m", None),
        ("flow_m3", None),
        ("min_sped", "min_speed"),
        ("MinSpeed", "min_speed"),
        ("effeciency", "efficiency"),
        ("start-level-m", "start_level_m"),
        ("start_level", "start_level_m"),
    ],
)
def test_a_hint_offers_only_the_key_that_was_meant(key, offered):
    with pytest.raises(ValueError, match=f"unknown key {key}") as raised:
        Pump.model_validate(PUMP | {key: 1})
    assert f"Did you mean {offered}?" in str(raised.value) if offered else "Did you" not in str(raised.value)
