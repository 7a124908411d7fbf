import copy
from dataclasses import replace

import numpy as np
import pytest

import pumptwin
from controllers.guard.starts import ALLOWANCE, excess_alarms
from controllers.network import optimum
from controllers.network.joint import forecast
from controllers.network.optimum import NetworkOptimum
from controllers.optimum import Optimum
from tests.controllers.network.plants import GATES, PUMPS, STORM_PUMP, rain
from tests.controllers.network.test_models import MODEL
from twin.conditions import generated, logged
from twin.model.plant import Plant
from twin.saving import costs_at_equal_storage
from twin.series import Series
from twin.simulation import Twin, simulate

MIDNIGHT_MS, HOUR_MS = 1_704_067_200_000, 3_600_000
TANK = {"area_m2": 100, "height_m": 4, "initial_level_m": 0}
PUMP = {"outlet_m": 50, "flow_m3s": 0.05, "start_level_m": 2, "stop_level_m": 0}
OPEN = {"start_level_m": 0, "stop_level_m": 0, "initially_on": True}

# 800 m3 of storage, and a pump that takes 180 m3 an hour.
GATED = Plant.model_validate(
    {
        "step_s": 30,
        "tanks": {"upper": TANK, "lower": TANK | {"operating_range_m": [0, 4]}},
        "inflows": {"rain": {"to": "upper"}},
        "valves": {"gate": {"from": "upper", "to": "lower", "flow_m3s": 0.5, **OPEN}},
        "pumps": {"lift": {"from": "lower", **PUMP}},
    }
)
# Each pump moves a day's water in 4 h. It takes 2 h to reach `lower`, which holds little. Power is cheap for 8 h.
CHAIN = Plant.model_validate(
    {
        "step_s": 60,
        "control_interval_s": 900,
        "tanks": {
            "upper": {"area_m2": 1000, "height_m": 4, "initial_level_m": 1.4},
            "lower": {"area_m2": 100, "height_m": 4, "initial_level_m": 1},
        },
        "inflows": {"sewer": {"to": "upper", "flow_m3s": 0.01}},
        "pumps": {
            "first": {"from": "upper", "to": "lower", "travel_time_s": 7200, **PUMP, "flow_m3s": 0.06},
            "second": {"from": "lower", **PUMP, "flow_m3s": 0.06},
        },
        "tariff": {"price_per_kwh": 0.4, "bands": [{"from": "00:00", "to": "08:00", "price_per_kwh": 0.1}]},
    }
)


def storm(plant, flows_m3s, scenario=None):
    """The first inflow's flow in each hour."""
    edges_ms = MIDNIGHT_MS + HOUR_MS * np.arange(len(flows_m3s) + 1)
    return logged(
        plant, {next(iter(plant.inflows)): Series(edges_ms, np.array(flows_m3s, float))}, 0, scenario
    )


def planned(plant, conditions):
    result = simulate(plant, conditions, NetworkOptimum(conditions))
    assert "whole network" in result.notes["remark"]
    return result


def test_it_spills_only_what_the_tanks_and_the_pump_cannot_take():
    result = planned(GATED, storm(GATED, [0, 0.2, 0.2, 0, 0, 0, 0, 0]))
    assert result.overflow_m3 == pytest.approx(1440 - 360 - 800, abs=12)


def test_it_empties_the_tanks_before_a_storm_that_just_fits():
    plant = GATED.changed(tanks={name: {"initial_level_m": 1.5} for name in GATED.tanks})
    conditions = storm(plant, [0, 0, 0, 0.15, 0.15, 0, 0, 0])
    assert (
        planned(plant, conditions).overflow_m3
        == 0
        < pumptwin.compare(plant, conditions).results[0].overflow_m3
    )


@pytest.mark.parametrize(("sensitive", "other"), [("upper", "lower"), ("lower", "upper")])
def test_a_spill_goes_to_the_tank_where_it_counts_for_less(sensitive, other):
    plant = GATED.changed(tanks={sensitive: {"spill_weight": 1.5}})
    tanks = planned(plant, storm(plant, [0, 0.2, 0.2, 0, 0, 0, 0, 0])).tanks
    assert tanks[sensitive].overflow_m3 == 0
    assert tanks[other].overflow_m3 == pytest.approx(280, abs=25)


def test_water_is_sent_down_in_time_for_the_station_below_to_pump_it_cheaply():
    conditions = generated(CHAIN, "4d")
    joint, alone = planned(CHAIN, conditions), simulate(CHAIN, conditions, Optimum(conditions))
    for name in CHAIN.pumps:
        assert joint.pumps[name].cost == pytest.approx(0.1 * joint.pumps[name].energy_kwh, rel=0.02)
    assert joint.stored_change_m3 < 10 and not any(tank.outside_range_s for tank in joint.tanks.values())
    joint_cost, alone_cost = costs_at_equal_storage(CHAIN, [joint, alone])
    assert joint_cost < 0.8 * alone_cost


def test_it_pumps_in_the_hours_of_a_price_log_that_are_below_zero():
    conditions, prices = generated(CHAIN, "2d"), np.full(48, 0.2)
    prices[[*range(12, 19), *range(30, 37)]] = -0.05
    result = planned(CHAIN, replace(conditions, prices=Series(MIDNIGHT_MS + HOUR_MS * np.arange(49), prices)))
    assert result.cost < -0.04 * result.energy_kwh < 0


def test_it_holds_water_back_while_the_pump_below_is_out():
    fault = {"kind": "trip", "pump": "second", "at": "1d", "duration": "12h"}
    result = planned(CHAIN, generated(CHAIN, "3d", scenario=pumptwin.Scenario(faults=[fault])))
    assert result.overflow_m3 == 0 and result.tanks["lower"].max_level_m < 2.2


def test_a_stuck_sensor_does_not_mislead_it():
    fault = {"kind": "stuck", "tank": "lower", "at": "1h"}
    sound, stuck = (
        planned(CHAIN, generated(CHAIN, "2d", scenario=pumptwin.Scenario(faults=own)))
        for own in ([], [fault])
    )
    assert stuck.overflow_m3 == 0 and stuck.cost == pytest.approx(sound.cost, rel=0.05)


def test_it_plans_across_a_gap_in_the_log():
    whole, broken = (
        planned(GATED, storm(GATED, [0, 0.2, *gap, 0.2, 0, 0, 0])) for gap in ([], [np.nan] * 30)
    )
    assert broken.overflow_m3 == pytest.approx(whole.overflow_m3, abs=1)


def test_under_a_demand_charge_it_spreads_the_pumping():
    plant = CHAIN.changed(tariff={"bands": None, "demand_charge": {"price_per_kw": 50}})
    result = planned(plant, conditions := generated(plant, "3d"))
    assert result.demand_cost < 0.4 * pumptwin.compare(plant, conditions).results[0].demand_cost


def test_it_keeps_the_rules_and_the_daily_start_limit():
    storm = {"outfalls": {"river": "brook"}, "pumps": {"storm": STORM_PUMP | {"from": "east"}}}
    plant = PUMPS.changed(rules={"east": {"max_running": 1}}, **storm)
    assert not any(planned(plant, rain(plant, 2, days=2, peak_m3s=0.06)).rule_breaches.values())
    plant = CHAIN.changed(pumps={"first": {"max_starts_per_day": 2}})
    assert pumptwin.run(plant, "optimum", duration="4d").results[0].pumps["first"].starts <= 8


@pytest.mark.parametrize("plant", [GATES, PUMPS], ids=["gates", "pumps"])
def test_it_spills_far_less_than_equal_filling(plant):
    conditions = rain(plant, 2)
    equal = pumptwin.compare(plant, conditions, "equal-filling").results[0]
    assert planned(plant, conditions).overflow_m3 < 0.75 * equal.overflow_m3


def test_a_storm_tank_that_fills_over_a_weir_is_emptied_between_storms():
    plant = GATED.changed(
        tanks={"upper": {"floor_m": -5}},
        inflows={"rain": {"to": "lower"}},
        valves={"gate": None},
        weirs={"over": {"from": "lower", "to": "upper", "crest_m": 3.5, "width_m": 3}},
        pumps={"back": {"from": "upper", "to": "lower", **PUMP, "start_level_m": 3.9}},
    )
    conditions = storm(plant, [0.15, 0.15, 0, 0, 0, 0, 0, 0] * 2)
    assert (
        planned(plant, conditions).overflow_m3
        == 0
        < pumptwin.compare(plant, conditions).results[0].overflow_m3
    )


def test_a_copy_of_its_run_ends_the_same():
    conditions = rain(PUMPS, 2, days=1)
    twin = Twin(PUMPS, conditions, NetworkOptimum(conditions))
    twin.run(until_ms=conditions.start_ms + 8 * HOUR_MS)
    other = copy.deepcopy(twin)
    twin.run(), other.run()
    assert twin.result() == other.result()


def test_simpler_controls_stand_in_for_a_plan_that_does_worse(monkeypatch):
    def seeing_no_rain(*given):
        (ahead := forecast.forecast(*given)).inflows_m3[:] = 0
        ahead.blind[:] = True
        ahead.shares[:] = 1e-3
        return ahead

    monkeypatch.setattr(optimum, "forecast", seeing_no_rain)
    monkeypatch.setattr(optimum.Planner, "_drifted", lambda *_: False)
    equal, best = pumptwin.compare(GATES, rain(GATES, 2), ["equal-filling", "optimum"]).results
    assert best.overflow_m3 == equal.overflow_m3 and "It ran equal filling" in best.notes["remark"]


def test_too_long_a_run_is_refused_with_the_limit():
    with pytest.raises(pumptwin.InputError, match="at most 4,166 days"):
        pumptwin.run("sewer-network", "optimum", duration="12y")


def test_in_the_engine_it_learns_how_much_a_sewer_carries(tmp_path):
    text = MODEL.format(year=2005, peak_m3s=0.12).replace("gate upper lower", "gate upper manhole")
    text = text.replace("[XSECTIONS]", "[XSECTIONS]\nsewer CIRCULAR 0.15 0 0 0")
    text = text.replace("[STORAGE]", "[JUNCTIONS]\nmanhole 15 1\n[STORAGE]")
    text = text.replace("[ORIFICES]", "[CONDUITS]\nsewer manhole lower 50 0.013 0 3\n[ORIFICES]")
    (model := tmp_path / "narrow.inp").write_text(text)
    plant = pumptwin.import_swmm(model).plant.changed(valves={"gate": {"widest_setting": 1}})
    own, best = pumptwin.run(plant, ["plc", "optimum"], model=model).results
    assert own.notes["engine"]["flooding_m3"]["manhole"] > 100
    assert "manhole" not in best.notes["engine"]["flooding_m3"]
    assert best.overflow_m3 < own.overflow_m3


def test_a_gate_keeps_within_its_widest_setting():
    plant = GATED.changed(valves={"gate": {"on_setting": 0.04, "widest_setting": 0.08}})
    result = planned(plant, storm(plant, [0, 0.2, 0.2, 0]))
    assert result.overflow_m3 == pytest.approx(1440 - 0.04 * 7200 - 400, abs=5)


def test_it_plans_the_first_hours_of_a_model_without_running_the_rest(tmp_path):
    (model := tmp_path / "2005.inp").write_text(text := MODEL.format(year=2005, peak_m3s=0.12))
    plant = pumptwin.import_swmm(model).plant.changed(meters={"sewer": {"of": "into_upper"}})
    model.write_text(text.replace("END_DATE 06/03/2005", "END_DATE 06/03/2905"))
    own, best = pumptwin.run(plant, ["plc", "optimum"], model=model, duration="8h").results
    assert best.overflow_m3 == 0 < own.overflow_m3


def test_it_plans_hours_of_a_model_in_which_no_water_comes(tmp_path):
    text = (
        MODEL.format(year=2005, peak_m3s=0.12).replace("1 1 0.005", "1 1").replace("storm 0 0", "storm 2 0")
    )
    (model := tmp_path / "2005.inp").write_text(text)
    (best,) = pumptwin.run(pumptwin.import_swmm(model).plant, "optimum", model=model, duration="1h").results
    assert best.inflow_m3 == best.overflow_m3 == 0


@pytest.mark.parametrize("trace", [False, True])
def test_a_models_own_rules_stand_in_where_the_plant_file_cannot_match_them(tmp_path, trace):
    opening = "RULE storm\nIF NODE upper DEPTH > 1\nTHEN ORIFICE gate SETTING = 1\nPRIORITY 2\n[INFLOWS]"
    (model := tmp_path / "2005.inp").write_text(text := MODEL.format(year=2005, peak_m3s=0.12))
    plant = pumptwin.import_swmm(model).plant.changed(valves={"gate": {"widest_setting": 0.3}})
    model.write_text(text.replace("[INFLOWS]", opening))
    own, best = pumptwin.run(plant, ["plc", "optimum"], model=model, duration="10h", trace=trace).results
    assert best.tanks == own.tanks and "It ran the model's own controls" in best.notes["remark"]


def test_of_plans_that_spill_alike_one_that_keeps_the_limits_beats_a_cheaper_one():
    (kept,) = pumptwin.run(CHAIN, duration="1d").results
    lower = replace(kept.tanks["lower"], rule_breaches={"turnover": 1})
    cheap = [
        replace(kept, cost=0, alarms=excess_alarms(CHAIN, np.ones(2, ALLOWANCE))),
        replace(kept, cost=0, tanks=kept.tanks | {"lower": lower}),
    ]
    assert optimum._best(CHAIN, [optimum.Tried(each, None) for each in (*cheap, kept)]).result is kept
