"""Savings at equal stored water."""

import pytest
from pytest import approx

from controllers.switches import LevelSwitches
from tests.twin.stations import PUMP, Script, run, tank, well
from twin import saving
from twin.model.plant import load_plant

TARIFF = {"price_per_kwh": 0.2}


def test_water_left_in_the_well_or_spilled_is_no_saving():
    plant = well(7, tariff=TARIFF)
    plc, idle = run(plant, 400), run(plant, 400, Script(0))
    assert idle.cost == 0 < idle.overflow_m3
    assert saving.savings(plant, [plc, idle]) == approx([0, 0], abs=1e-9)


def test_running_a_reservoir_down_is_no_saving():
    plant = load_plant("supply-reservoir").changed(tariff={"bands": []})
    plc, late = run(plant, 1500), run(plant, 1500, LevelSwitches({"p1": (1.5, 2), "p2": (1, 2)}))
    assert late.cost < 0.5 * plc.cost
    assert 0 < saving.savings(plant, [plc, late])[1] < 0.06  # the lower lift is a true saving


@pytest.mark.parametrize("most_dense", [0, 500])
def test_water_upstream_is_priced_for_every_lift_ahead_of_it(monkeypatch, most_dense):
    monkeypatch.setattr(saving, "MOST_DENSE_TANKS", most_dense)
    onward = {"p1": {**PUMP, "to": "next"}, "p2": {**PUMP, "from": "next"}}
    plant = well(7, tanks={"next": tank(7), "unused": tank(1)}, pumps=onward, tariff=TARIFF)
    result = run(plant, 100)
    first, second = (pump.cost / pump.pumped_m3 for pump in result.pumps.values())
    assert saving.water_prices(plant, result.to_dict()) == approx([first + second, second, 0])
