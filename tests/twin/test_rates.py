import numpy as np
import pytest

from controllers.switches import LevelSwitches
from twin.conditions import Conditions
from twin.model.plant import Plant
from twin.rates import LinkRates
from twin.simulation import simulate

PUMP = {
    "from": "well",
    "outlet_m": 12,
    "head_curve": [(0, 30), (0.1, 26), (0.2, 18), (0.3, 5)],
    "main": "rising",
    "start_level_m": 1,
    "stop_level_m": 0.5,
}
PLANT = Plant.model_validate(
    {
        "step_s": 1,
        "tanks": {name: {"area_m2": 50, "height_m": 5, "initial_level_m": 4} for name in ("other", "well")},
        "pumps": {"p1": PUMP, "p2": PUMP | {"efficiency": 0.6}},
        "weirs": {"spill": {"from": "other", "crest_m": 3.5, "width_m": 1}},
        "mains": {"rising": {"friction_m": 4, "flow_m3s": 0.3}},
    }
)


def test_rates_are_those_of_one_step_of_the_twin():
    result = simulate(PLANT, Conditions(0, 1000), LevelSwitches())
    flows_m3s, powers_kw = LinkRates(PLANT)({"well": 4, "other": 4}, {"p1": 1, "p2": 1})
    for name, pump in result.pumps.items():
        assert flows_m3s[name] == pytest.approx(pump.pumped_m3) and flows_m3s[name] > 0.1
        assert powers_kw[name] == pytest.approx(3600 * pump.energy_kwh)
    assert flows_m3s["spill"] == pytest.approx(1.84 * 0.5**1.5)


def test_one_pump_is_slowed_by_the_others_on_its_main_at_every_level():
    rates = LinkRates(PLANT, ["p1"])
    flows_m3s = rates({"well": [1, 2, 3]}, {"p1": 1, "p2": [[0], [1]]}).flows_m3s
    assert list(rates.plant.tanks) == ["well"] and flows_m3s["p1"].shape == (2, 3)
    assert (np.diff(flows_m3s["p1"], axis=0) < 0).all() and (np.diff(flows_m3s["p1"], axis=1) > 0).all()
