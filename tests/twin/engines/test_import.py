"""`import` runs the engine, and its twin either matches that or is refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import pumptwin
from twin.engines.importing import fits
from twin.errors import InputError
from twin.rates import LinkRates

CASES = Path(__file__).with_name("cases")
# SWMM 5.2.4's own pumped m3, spilled m3 and starts
RIGHT = {
    "flat_main": (7448, 1123, 1),
    "weir_to_works": (3443, 0, 102),
    "overflow_pipe": (8619, 3427, 1),
    "type1_junction": (3455, 0, 1),
    "sewer_storage": (2889, 0, 2),
    "rain": (3823, 1609, 96),
    "setting_rule": (3434, 0, 85),
}
# A throttled branch floods at a manhole. A tank behind a gate drains to a second one.
GATED = """
[OPTIONS]
FLOW_UNITS CMS
FLOW_ROUTING DYNWAVE
END_TIME 12:00:00
ROUTING_STEP 15
[JUNCTIONS]
street 30 1
inlet 22 4
[STORAGE]
upper 20 4 0 FUNCTIONAL 0 0 100
lower 10 3 0 FUNCTIONAL 0 0 50
[OUTFALLS]
works 5 FREE
[CONDUITS]
branch street inlet 100 0.013 0 0
trunk inlet upper 200 0.013 0 0
[ORIFICES]
gate upper lower SIDE 0 0.65
throttle lower works SIDE 0 0.65
[XSECTIONS]
branch CIRCULAR 0.25 0 0 0
trunk CIRCULAR 1.2 0 0 0
gate RECT_CLOSED 0.1 0.3 0 0
throttle RECT_CLOSED 0.05 0.3 0 0
[INFLOWS]
street FLOW storm FLOW 1 {rain} 0.005
[TIMESERIES]
storm 1:00 0
storm 3:00 0.3
storm 6:00 0
[CONTROLS]
RULE fixed
IF NODE upper DEPTH >= 0
THEN ORIFICE gate SETTING = {setting}
"""
# Two pumps share a main to one tank, and a booster lifts from it to a second. The upper tank fills.
SUPPLY = """
[JUNCTIONS]
main 0 0
fork 30 0
boosted 30 0
town 10 40 day
hill 45 10 day
[RESERVOIRS]
source 5
[TANKS]
low 50 2 0.5 5 20 0
high 80 2 0 3 8 0
[PIPES]
rising main fork 2000 250 120
inlet fork low 200 300 120
lift boosted high 500 150 120
down low town 500 300 120
up high hill 300 150 120
[PUMPS]
a source main HEAD big PATTERN night
b source main HEAD big
booster fork boosted HEAD small PATTERN night
[CURVES]
big 50 60
small 20 40
[PATTERNS]
day 0.5 1 1.5 1.2 1.1 0.7
night 1 1 0 0 1 0
price 0.1 0.1 0.3 0.3 0.3 0.1
[CONTROLS]
LINK b OPEN IF NODE low BELOW 1.8
LINK b CLOSED IF NODE low ABOVE 3
[ENERGY]
Global Efficiency 68
Global Price 1
Global Pattern price
[TIMES]
Duration 48:00
Hydraulic Timestep 0:30
Pattern Timestep 4:00
Start ClockTime 2 am
[OPTIONS]
Units LPS
"""


def imported(folder, text, name="model"):
    (model := folder / f"{name}.inp").write_text(text)
    return pumptwin.import_swmm(model, folder / name)


def replayed(folder, plant=None):
    return pumptwin.replay(plant or folder / "plant.toml", folder / "inflows.csv").results[0]


@pytest.mark.parametrize("case", RIGHT)
def test_the_saved_twin_gives_swmms_figures(tmp_path, case):
    pumptwin.import_swmm(CASES / f"swmm_{case}.inp", tmp_path)
    result = replayed(tmp_path)
    assert (result.pumped_m3, result.overflow_m3, result.starts) == approx(RIGHT[case], rel=0.02)
    assert result.balance_error_m3 < 1e-6


def test_the_plant_file_says_which_outfall_is_the_brook(cli, tmp_path):
    model = CASES / "swmm_overflow_pipe.inp"
    before = model.read_bytes()
    printed = cli("import", model, "--out", tmp_path).stdout
    assert re.search("as brook.*: brook", printed) and re.search(r"Spilled, m3 +3,42\d +3,42\d", printed)
    result = replayed(
        tmp_path, pumptwin.load_plant(tmp_path / "plant.toml").changed(outfalls={"brook": "works"})
    )
    assert result.overflow_m3 == 0 and result.links_m3["relief"] == approx(3427, rel=0.01)
    assert model.read_bytes() == before


def test_a_twin_that_is_out_is_refused_and_the_engine_still_runs(cli, tmp_path):
    text = (CASES / "swmm_setting_rule.inp").read_text().replace("01/03/2024", "01/02/2024")
    text += "RULE rest\nIF SIMULATION CLOCKTIME > 12:00\nTHEN PUMP p1 SETTING = 0\nPRIORITY 5\n"
    (model := tmp_path / "model.inp").write_text(text)
    check = json.loads(cli("import", model, "--out", tmp_path / "out", "--json").stdout)["check"]
    assert not check["usable"] and "the rules of p1" in check["mismatch"]
    plant = tmp_path / "out" / "plant.toml"
    for use in (pumptwin.run, pumptwin.stress, lambda plant: replayed(plant.parent)):
        with pytest.raises(InputError, match=r"does not match its model.*--model"):
            use(plant)
    assert pumptwin.run(plant, model=model).results[0].overflow_m3 == approx(
        check["engine"]["spilled_m3"], rel=0.01
    )


def test_a_gate_becomes_ours_and_one_twin_serves_other_settings_and_rain(tmp_path):
    first = imported(tmp_path, GATED.format(rain=1, setting=0.1))
    assert list(first.plant.valves) == ["gate"] and list(first.plant.spills) == ["flooding_street"]
    assert first.plant.tanks["upper"].operating_range_m == (0, 4)  # the fixed gate lets it fill
    assert first.plant.tanks["upper"].volume_m3(4) > 550  # 400 m3, and its trunk sewer
    wider = imported(tmp_path, GATED.format(rain=1, setting=0.9), "wider")
    assert wider.engine.spilled_m3 != approx(first.engine.spilled_m3, rel=0.1)
    result = replayed(tmp_path / "model", first.plant.changed(valves={"gate": {"on_setting": 0.9}}))
    assert result.overflow_m3 == approx(wider.engine.spilled_m3, rel=0.05)
    dry = imported(tmp_path, GATED.format(rain=0.1, setting=0.1), "dry")
    assert dry.plant.fingerprint() == first.plant.fingerprint() and not dry.plant.spills


def test_a_rule_on_the_clock_becomes_a_schedule(tmp_path):
    rule = "IF SIMULATION CLOCKTIME >= 4:00\nTHEN ORIFICE gate SETTING = 0.8\nELSE"
    text = GATED.format(rain=1, setting=0.2).replace("IF NODE upper DEPTH >= 0\nTHEN", rule)
    found = imported(tmp_path, text)
    assert found.plant.valves["gate"].schedule == {"00:00": 0.2, "04:00": 0.8} and not found.mismatch


@pytest.fixture(scope="module")
def supply(tmp_path_factory):
    folder = tmp_path_factory.mktemp("supply")
    return imported(folder, SUPPLY), folder


def test_epanets_cost_tariff_efficiency_and_controls_carry_over(supply):
    found, folder = supply
    plant, result = found.plant, replayed(folder / "model")
    live = pumptwin.run(plant, model=folder / "model.inp").results[0]
    assert (result.cost, result.pumped_m3) == approx((live.cost, live.pumped_m3), rel=0.01)
    assert result.starts == live.starts and result.balance_error_m3 < 1e-6
    assert result.tanks["high"].max_level_m == approx(3) and result.overflow_m3 == 0
    assert plant.tariff.by_minute()[[60, 599, 600, 1319, 1320]].tolist() == [0.1, 0.1, 0.3, 0.3, 0.1]
    assert (plant.pumps["b"].start_level_m, plant.pumps["b"].stop_level_m) == (1.8, 3)
    assert plant.pumps["a"].efficiency == 0.68 and plant.tanks["low"].reserve_m == 0.5


def test_pumps_in_one_zone_hold_each_other_back(supply):
    flows_m3s = LinkRates(supply[0].plant, ["a"])({}, {"a": 1, "b": [0, 1]}).flows_m3s["a"]
    assert flows_m3s[1] < 0.85 * flows_m3s[0]


def test_a_zone_with_no_pump_running_ends_in_shortfall_and_keeps_its_balance(supply):
    class Off:
        def decide(self, observation):
            return 0

    result = pumptwin.run(supply[0].plant, Off(), duration="2d", guard=False).results[0]
    assert result.shortfall_m3 == approx(result.demand_m3 + result.stored_change_m3, rel=0.002)
    assert result.balance_error_m3 < 1e-6


def test_a_zone_whose_states_do_not_fit_is_refused(supply):
    with pytest.raises(ValueError, match="states does not fit"):
        supply[0].plant.changed(zones={"zone1": {"links": ["a"]}})


@pytest.mark.parametrize("seed", range(3))
def test_storage_is_found_from_the_water_balance(seed):
    random, grid_m = np.random.default_rng(seed), np.linspace(0, 4, 41)
    levels_m = 1.5 + 1.5 * np.sin(np.cumsum(random.uniform(0, 0.1, 2000)))
    gains_m3 = np.diff(100 * levels_m + 20 * levels_m**2) + random.normal(0, 0.05, 1999)
    volumes_m3 = fits.storage(grid_m, 100 * grid_m, levels_m, gains_m3)
    assert volumes_m3[30] == approx(480, rel=0.02)
    assert volumes_m3[40] - volumes_m3[30] == approx(100)  # as probed, where the level never went


def test_a_cloudburst_that_is_still_in_the_sewers_is_not_taken_for_storage():
    grid_m, slow_m = np.linspace(0, 4, 41), 2 + 2 * np.sin(np.linspace(0, 12, 2000))
    levels_m = np.concatenate((slow_m, np.linspace(slow_m[-1], 4, 8), np.full(100, 4.0)))
    gains_m3 = np.diff(150 * levels_m)
    gains_m3[2004:2007] += 400
    gains_m3[2008:2011] -= 400
    volumes_m3 = fits.storage(grid_m, 100 * grid_m, levels_m, gains_m3)
    assert np.diff(volumes_m3[::5]) == approx(np.full(8, 75), rel=0.1)


@pytest.mark.parametrize(("pipe", "barrels"), [("0 0 0 0", 1), ("0 0 0 0", 2), ("0 0 0 0.04", 1)])
def test_a_gate_may_open_as_far_as_the_sewer_below_carries(tmp_path, pipe, barrels):
    text = GATED.replace("gate upper lower", "gate upper manhole").replace(
        "inlet 22 4", "inlet 22 4\nmanhole 15 1"
    )
    text = text.replace("[ORIFICES]", f"sewer manhole lower 300 0.013 {pipe}\n[ORIFICES]")
    text = text.replace("[XSECTIONS]", f"[XSECTIONS]\nsewer CIRCULAR 0.2 0 0 0 {barrels}")
    text = text.replace("lower 10 3 0 FUNCTIONAL 0 0 50", "lower 5 3 0 FUNCTIONAL 0 0 9000").replace(
        "works 5", "works 1"
    )
    plant = imported(tmp_path, text.format(rain=2, setting=0.1)).plant
    widest = plant.valves["gate"].widest_setting
    within, beyond = (
        imported(tmp_path, text.format(rain=2, setting=share * widest), f"at_{share}").plant
        for share in (0.9, 1.25)
    )
    assert "flooding_manhole" in beyond.spills and "flooding_manhole" not in within.spills
    assert beyond.valves["gate"].widest_setting == approx(1.25 * widest, abs=0.001)


def test_a_dummy_conduit_below_a_gate_carries_any_flow(tmp_path):
    text = GATED.replace("gate upper lower", "gate upper manhole").replace(
        "inlet 22 4", "inlet 22 4\nmanhole 15 1"
    )
    text = text.replace("[ORIFICES]", "sewer manhole lower 300 0.013 0 0 0 0\n[ORIFICES]")
    text = text.replace("[XSECTIONS]", "[XSECTIONS]\nsewer DUMMY 0 0 0 0")
    assert imported(tmp_path, text.format(rain=2, setting=0.1)).plant.valves["gate"].widest_setting == 1
