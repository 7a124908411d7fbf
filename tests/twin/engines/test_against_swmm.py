"""Each model runs in SWMM, and through import and replay."""

import pytest
from pyswmm import Nodes, Simulation
from pytest import approx

from benchmarks.swmm_models import CHECKED, imported, shared_main, swmm_totals, tree, twin_totals
from pumptwin.api.import_model import import_swmm
from twin.model.plant import load_plant

MODELS = CHECKED | {"control rules": tree(5, 6, 5, "rules")}
FILLING = """
[OPTIONS]
FLOW_UNITS {units}
FLOW_ROUTING KINWAVE
START_DATE 01/26/2024
START_TIME 06:00:00
END_DATE 02/03/2024
END_TIME 24:00:00
ROUTING_STEP 00:00:20
[STORAGE]
Basin 3 30 0.5 {shape}
[OUTFALLS]
River 0 FREE
[PUMPS]
Idle Basin River Duty OFF
[CURVES]
Duty PUMP2 1 1
Sides STORAGE 0 2000 2 9000 3 9500
[PATTERNS]
Day HOURLY .3 .3 .3 .3 .4 .6 1 1.5 1.8 1.5 1.2 1.1
Day 1 1 1 1 1.1 1.3 1.6 1.5 1.2 .9 .6 .4
Rest WEEKEND 2 2 2 2 2 2 0 0 0 0 0 0 1 1 1
Week DAILY 3 1 1.1 1.2 1.3 1.4 0.2
Year MONTHLY 0.7 1.6
[TIMESERIES]
Surge 01/27/2024 1:00 4 2:30 9
Surge 24:00 2
Surge JAN/29/2024 6.5 7
Early 0:30 3
Early 5 1
{inflow}
"""


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_volumes_and_starts_agree(tmp_path, text):
    model, plant, log = imported(tmp_path, text)
    ours, peer = twin_totals(plant, log), swmm_totals(model)
    assert peer.spilled_m3 > 1000 and peer.starts > 100
    assert ours[:2] == approx(peer[:2], rel=0.01)
    assert ours.starts == approx(peer.starts, rel=0.02)


def test_pumps_that_share_a_rising_main_agree(tmp_path):
    model, plant, log = imported(tmp_path, shared_main(3, 2))
    ours, peer = twin_totals(plant, log), swmm_totals(model)
    assert (ours.pumped_m3, ours.starts) == approx((peer.pumped_m3, peer.starts), rel=0.01)
    assert {pump.main for pump in load_plant(plant).pumps.values()} == {"rising"}


@pytest.mark.parametrize(
    ("units", "shape", "inflow"),
    [
        ("CFS", "PYRAMIDAL 30 50 1.5", "[DWF]\nBasin FLOW 0.1"),
        ("CFS", "FUNCTIONAL 900 0.7 4000", "[DWF]\nBasin FLOW 0.1 Day Rest Week Year"),
        ("GPM", "TABULAR Sides", '[DWF]\nBasin FLOW 80 "" Week Day'),
        ("MGD", "CONICAL 90 60 2", "[INFLOWS]\nBasin FLOW Surge FLOW 1 0.04 0.02 Rest"),
        ("CMS", "FUNCTIONAL 0 0 1500", "[INFLOWS]\nBasin FLOW Early FLOW 1 0.5"),
        ("LPS", "PARABOLIC 90 70 10", '[INFLOWS]\nBasin FLOW "" FLOW 1 1 20 Year\n[DWF]\nBasin FLOW 9 Day'),
        ("MLD", "CYLINDRICAL 50 40 0", "[INFLOWS]\nBasin FLOW Surge FLOW 1 2 -1"),
    ],
)
def test_units_shapes_and_inflows_fill_a_tank_as_in_swmm(tmp_path, units, shape, inflow):
    text = FILLING.format(units=units, shape=shape, inflow=inflow)
    (model := tmp_path / "model.inp").write_text(
        text.replace("3 30 0.5", "3 30 2" if units == "MLD" else "3 30 0.5")
    )
    with Simulation(str(model)) as simulation:
        basin, metres = Nodes(simulation)["Basin"], 0.3048 if simulation.system_units == "US" else 1
        levels_m = [basin.depth * metres for _ in simulation]
    converted = import_swmm(model)
    tank, log = converted.plant.tanks["Basin"], converted.log
    row_s = (log["time"][1] - log["time"][0]).total_seconds()
    net_m3 = sum(log[name].sum() * row_s * (-1 if name.startswith("out") else 1) for name in log.columns[1:])
    assert levels_m[0] < levels_m[-1] < tank.height_m
    assert tank.volume_m3(levels_m[-1]) - tank.volume_m3(tank.initial_level_m) == approx(net_m3, rel=0.003)
