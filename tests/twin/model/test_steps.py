"""A step that is left out is fine enough, and one that is too long is named."""

import pytest
from pytest import approx

from controllers.switches import LevelSwitches
from twin.conditions import generated
from twin.model.plant import Plant, bundled_plants, load_plant
from twin.simulation import simulate

PUMP = {"from": "well", "outlet_m": 12, "flow_m3s": 0.06, "start_level_m": 2.6, "stop_level_m": 1.8}
SMALL_WELL = Plant.model_validate(
    {
        "tanks": {"well": {"diameter_m": 2, "height_m": 3, "initial_level_m": 1}},
        "inflows": {"sewer": {"to": "well", "flow_m3s": 0.03}},
        "pumps": {"p1": PUMP},
    }
)


def day(plant):
    return simulate(plant, generated(plant, "1d"), LevelSwitches())


@pytest.mark.parametrize("band_m", [0.2, 0.8, 2.4])
def test_without_a_step_the_starts_are_those_of_the_cycle_formula(band_m):
    result = day(SMALL_WELL.changed(pumps={"p1": {"stop_level_m": 2.6 - band_m}}))
    assert result.starts == approx(86_400 * 0.015 / (3.14159 * band_m), rel=0.025)
    assert (result.overflow_m3, result.alarms) == (0, [])


def test_a_step_that_distorts_starts_is_named():
    (alarm,) = day(SMALL_WELL.changed(step_s=60)).alarms
    assert all(
        words in alarm for words in ("step_s = 60", "starts may be about 42% too few", "it will be 0.5")
    )


@pytest.mark.parametrize("name", bundled_plants())
def test_no_bundled_step_is_named(name):
    assert day(load_plant(name)).alarms == []


@pytest.mark.parametrize(("interval_s", "step_s"), [(None, 30), (900, 30), (100, 20), (7, 1), (0.25, 0.05)])
def test_a_chosen_step_divides_the_control_interval(interval_s, step_s):
    assert load_plant("storm-station").changed(step_s=None, control_interval_s=interval_s).step_s == step_s


def test_a_spill_that_only_the_step_makes_is_named():
    plant = SMALL_WELL.changed(inflows={"sewer": {"flow_m3s": 0.04}})
    coarse = day(plant.changed(step_s=60))
    assert day(plant).overflow_m3 == 0 < coarse.overflow_m3 and "overflow" in coarse.alarms[0]
