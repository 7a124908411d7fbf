from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import pumptwin
from controllers.planner.table import fixed_table
from controllers.present import PresentControls
from controllers.supply import optimum, training
from controllers.supply.checks import NO_RULE, Check, first_corrections, switches_of
from controllers.supply.probing import problem_for
from controllers.supply.simulation import simulate
from controllers.switches import LevelSwitches
from twin.errors import InputError, RunError
from twin.model.limits import operating_ranges_m
from twin.model.plant import Plant
from twin.observation import Observation
from twin.recorder import ReadingsRecorder
from twin.saving import water_prices

MODEL = Path(__file__).with_name("booster.inp")
LIGHT = pumptwin.Scenario(flow_scale=0.5)
HEAVY = pumptwin.Scenario(flow_scale=4)
NOISY = pumptwin.Scenario(demand_noise=0.1)


@pytest.fixture(scope="module")
def plant():
    imported = pumptwin.import_swmm(MODEL).plant
    return imported.changed(pumps={name: {"max_starts_per_day": 2} for name in imported.pumps})


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(optimum, "TRIES", optimum.TRIES // 10)
    monkeypatch.setattr(training, "TRIES", training.TRIES // 10)


def without_zones(plant):
    return Plant.model_validate(plant.model_dump(by_alias=True, exclude_defaults=True, exclude={"zones"}))


def edited(folder, changes):
    text = MODEL.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    (model := folder / "model.inp").write_text(text)
    return model


class Boosting:
    def decide(self, observation):
        return {"booster": 1, "lift": 1}


@pytest.mark.parametrize(
    "controls", ["", " LINK booster CLOSED AT TIME 2\n LINK booster OPEN AT TIME 8"], ids=["none", "timed"]
)
def test_a_tank_without_level_controls_is_imported_with_its_hard_limits(controls, tmp_path):
    lines = [line for line in MODEL.read_text().splitlines() if "NODE high" not in line]
    text = "\n".join(lines).replace(" booster CLOSED\n", "").replace("[CONTROLS]", f"[CONTROLS]\n{controls}")
    (model := tmp_path / "model.inp").write_text(text)
    ranges_m = operating_ranges_m(pumptwin.import_swmm(model).plant)
    assert ranges_m == {"low": pytest.approx((1.5, 4.7)), "high": (0, 5)}


@pytest.mark.parametrize("probed", [False, True])
def test_the_simulation_moves_the_water_as_epanet_does(plant, probed):
    plant = without_zones(plant) if probed else plant
    problem = problem_for(plant, pumptwin.conditions_for(plant, model=MODEL, scenario=NOISY))
    check = Check.of(problem, LevelSwitches())
    missed = np.abs(check.corrections(problem.horizon(900_000))).sum() * 900
    assert missed < 0.03 * np.abs(np.diff(check.fills)).sum()


def test_a_full_tank_takes_what_another_zone_draws_from_it(plant):
    problem = problem_for(plant, pumptwin.conditions_for(plant, duration="6h"))
    net = problem.network()
    net.tanks["fill"] = 1.0, 0.9999
    simulate(net, problem.horizon(3_600_000), NO_RULE, np.array([[0, 1e6], [0, 1e6]]), True)
    assert net.tanks["fill"][1] == pytest.approx(1)


def test_the_schedule_holds_in_epanet_and_is_kept(plant, tmp_path):
    summary = pumptwin.run(plant, ["plc", "optimum"], model=MODEL, trace=True)
    best = summary["optimum"]
    assert summary.to_dict()["results"][1]["saving"] > 0.1
    assert not best.alarms
    assert all(tank.final_level_m >= 3 and not tank.outside_range_s for tank in best.tanks.values())
    summary.save(tmp_path / "out")
    runs = pl.read_csv(tmp_path / "out/schedule.csv", try_parse_dates=True)
    assert Counter(runs["pump"]) == {name: pump.starts for name, pump in best.pumps.items()}
    assert max(pump.starts for pump in best.pumps.values()) <= 2
    assert (runs["stop"] - runs["start"]).sum().total_seconds() == pytest.approx(3600 * best.run_h)


def test_a_schedule_that_cannot_hold_says_so(plant):
    (result,) = pumptwin.run(plant, "optimum", scenario=HEAVY, duration="12h").results
    assert any("No schedule was found" in alarm for alarm in result.alarms)


def test_the_agent_saves_in_epanet_and_exports(plant):
    policy = pumptwin.train(plant)
    summary = pumptwin.run(plant, ["plc", policy], model=MODEL, duration="4d", scenario=NOISY, seed=5)
    assert summary.to_dict()["results"][1]["saving"] > 0.1
    assert min(tank.min_level_m for tank in summary["planner"].tanks.values()) > 1.25
    assert "It passes the stress tests." in policy.training["remark"]
    assert "pressures" in pumptwin.export(policy, field=True)["commissioning.md"]


def test_a_harm_that_both_runs_do_counts_by_its_size(plant):
    short, long = (
        Check.of(problem_for(plant, conditions), PresentControls())
        for conditions in (
            pumptwin.conditions_for(plant, model=MODEL, duration=hours, scenario=HEAVY)
            for hours in ("12h", "20h")
        )
    )
    assert short.pressure_deficit_m == long.pressure_deficit_m and all(short.emptied == long.emptied)
    assert short.excess(long) == short.excess(short) == 0
    assert long.excess(short) > 1 - short.result.shortfall_m3 / long.result.shortfall_m3 > 0


def test_a_policy_that_misses_a_limit_is_judged_on_further_demands(plant):
    problem = problem_for(plant, pumptwin.conditions_for(plant, duration="12h", scenario=HEAVY))
    tables = [fixed_table(plant, own, {own.pumps[0]: (0.5, 0.6)}, 48) for own in problem.stations]
    check = Check.of(problem, PresentControls())  # as if the first demands had shown it no worse
    assert training._confirmed(training._Attempt(tables, check, check, 0.0, False, None)).excess > 0


def test_the_present_levels_are_kept_where_no_plan_meets_clearly_more_of_the_demand(plant, monkeypatch):
    monkeypatch.setattr(training, "TRIES", 100)
    monkeypatch.setattr(training, "ROUNDS", 1)
    monkeypatch.setattr(training, "Battery", lambda *_: None)
    policy = training.train(plant, [pumptwin.conditions_for(plant, duration="2d", scenario=HEAVY)])
    assert policy.training["remark"].startswith("It keeps the present levels")


def test_the_planners_weights_are_refused_for_a_joint_plan(plant):
    with pytest.raises(InputError, match="coordinate=false"):
        pumptwin.train(plant, options={"start_weight": 1})


def test_the_guard_keeps_a_pressure_that_the_booster_would_take(plant):
    roomy = plant.changed(model={"min_pressure_m": 18})
    free, guarded = (
        pumptwin.run(roomy, Boosting(), model=MODEL, duration="2h", guard=guard).results[0]
        for guard in (False, True)
    )
    assert free.notes["engine"]["low_pressures"]
    assert not guarded.notes["engine"]["low_pressures"]
    assert guarded.notes["guard"]["causes"]["low_pressure"]["overrides"] < 5


def test_the_guard_stops_a_booster_that_would_empty_another_stations_tank(plant):
    plant = plant.changed(tanks={"low": {"initial_level_m": 0.6}, "high": {"initial_level_m": 2}})
    scenario = pumptwin.Scenario(faults=[pumptwin.Fault(kind="trip", pump="lift")])
    (result,) = pumptwin.run(plant, Boosting(), duration="1h", scenario=scenario).results
    assert result.notes["guard"]["causes"]["zone_reserve"]["overrides"] == 1
    assert result.tanks["low"].min_level_m > 0.05


def test_the_guard_lets_a_pump_run_at_a_full_tank_if_the_models_controls_never_stop_it(tmp_path):
    model = edited(tmp_path, {" LINK lift": ";", " lift CLOSED\n": ""})
    plant = pumptwin.import_swmm(model).plant
    (result,) = pumptwin.run(plant, Boosting(), duration="9h").results
    assert result.tanks["low"].max_level_m == pytest.approx(5)
    assert result.pumps["lift"].starts == 1
    problem = problem_for(plant, pumptwin.conditions_for(plant, duration="1h"))
    policy = training._policy(problem, [training._present_table(plant, own, 48) for own in problem.stations])
    pumptwin.export(policy, out=tmp_path / "plc")
    program = pumptwin.program_controller(
        plant, tmp_path / "plc/program.st", tmp_path / "plc/program.tags.toml"
    )
    ours, theirs = (
        pumptwin.run(plant, each, duration="12h", guard=guard, trace=True).results[0]
        for each, guard in ((policy, True), (program, False))
    )
    assert theirs.tanks["low"].max_level_m == pytest.approx(5) and theirs.pumps["lift"].starts == 1
    assert ours.trace.frame().drop("^.*requested$").equals(theirs.trace.frame().drop("^.*requested$"))


def test_the_agent_leads_with_the_better_of_two_unlike_pumps(tmp_path):
    worse = {
        "[PUMPS]": "[PUMPS]\n old river header HEAD lift",
        "[ENERGY]": "[ENERGY]\n Pump old Efficiency worn",
    }
    model = edited(tmp_path, worse | {"[CURVES]": "[CURVES]\n worn 1 30\n worn 99 30"})
    plant = pumptwin.import_swmm(model).plant
    (result,) = pumptwin.run(plant, pumptwin.train(plant), duration="3d").results
    assert result.pumps["lift"].pumped_m3 > 2 * result.pumps["old"].pumped_m3


def test_the_twin_and_epanet_meet_the_same_noisy_demand(plant):
    usual, twin, engine = (
        pumptwin.run(plant, model=model, duration="1d", scenario=scenario).results[0].demand_m3
        for model, scenario in (
            (None, None),
            (None, pumptwin.Scenario(demand_noise=0.5)),
            (MODEL, pumptwin.Scenario(demand_noise=0.5)),
        )
    )
    assert twin == pytest.approx(engine, rel=2e-3)
    assert twin != pytest.approx(usual, rel=1e-2)


@pytest.mark.parametrize("zoned", [True, False])
def test_water_is_priced_at_both_lifts_behind_a_booster_and_in_a_tank_that_floats(tmp_path, zoned):
    model = edited(
        tmp_path,
        {"[TANKS]": "[TANKS]\n tower 90 3 0 5 6 0", "[PIPES]": "[PIPES]\n spur village tower 300 100 120"},
    )
    plant = pumptwin.import_swmm(model).plant
    plant = plant if zoned else without_zones(plant)
    result = pumptwin.run(plant, model=None if zoned else model, duration="2d").results[0]
    lift, booster = (result.pumps[name].cost / result.pumps[name].pumped_m3 for name in ("lift", "booster"))
    prices = dict(zip(plant.tanks, -water_prices(plant, result.to_dict()), strict=True))
    assert prices == pytest.approx({"low": lift, "high": lift + booster, "tower": lift + booster}, rel=1e-4)


def test_a_pump_without_controls_is_imported_at_the_tank_that_it_fills_where_there_is_no_twin(tmp_path):
    spare = {"[PUMPS]": "[PUMPS]\n spare mill boosted HEAD boost", "[STATUS]": "[STATUS]\n spare CLOSED"}
    plant = pumptwin.import_swmm(edited(tmp_path, spare | {"header   20  0": "header   20  -5"})).plant
    assert not plant.zones
    assert plant.pumps["spare"].to == "high"
    assert plant.pumps["spare"].flow_m3s == pytest.approx(plant.pumps["booster"].flow_m3s, rel=0.2)
    assert operating_ranges_m(plant)["high"][0] > 1  # the spare's levels are stand-ins


def test_the_range_is_the_room_that_the_models_controls_use(plant):
    lowest_m = pumptwin.run(plant, model=MODEL).results[0].tanks["high"].min_level_m
    assert lowest_m < 1.4  # the morning's demand outruns the booster
    assert operating_ranges_m(plant)["high"] == pytest.approx((lowest_m, 4.7), abs=0.01)


@pytest.mark.parametrize(
    ("timers", "tripped", "hours"),
    [
        ("OPEN AT TIME 2\n LINK booster CLOSED AT TIME 5", False, 9),
        ("OPEN AT TIME 2\n LINK booster CLOSED AT TIME 5", True, 6),
        ("OPEN AT TIME 21", False, 9),
        ("OPEN AT TIME 2\n LINK booster CLOSED AT TIME 5\n LINK booster OPEN AT TIME 9 DISABLED", False, 9),
        ("OPEN AT TIME 2\n LINK booster CLOSED AT TIME 5\n LINK booster CLOSED AT TIME 60", False, 3),
    ],
    ids=["daily", "after a trip", "until midnight", "disabled", "written for longer"],
)
def test_timers_repeat_in_a_run_that_outlasts_the_model(plant, tmp_path, timers, tripped, hours):
    changes = {" LINK booster OPEN IF": ";", "CLOSED IF NODE high ABOVE 4.7": timers}
    model = edited(tmp_path, changes | {"high  90  3  0  5": "high  90  3  0  5 60 0 ;"})
    scenario = pumptwin.Scenario(
        faults=[pumptwin.Fault(kind="trip", pump="booster", at="1h", duration="24h")] * tripped
    )
    (result,) = pumptwin.run(plant, model=model, duration="3d", scenario=scenario).results
    assert result.pumps["booster"].run_h == pytest.approx(hours, abs=0.05)


def test_a_model_that_halts_says_so(tmp_path):
    model = edited(tmp_path, {"[OPTIONS]": "[OPTIONS]\n Trials 1\n Unbalanced Stop"})
    with pytest.raises(RunError, match=r"halted after 0 h.*Unbalanced Continue"):
        pumptwin.import_swmm(model)


def test_a_run_that_loses_water_against_a_full_tank_is_refused(plant, tmp_path):
    model = edited(tmp_path, {"ABOVE 4.7": "ABOVE 9", "BELOW 1.5": "BELOW 8"})
    with pytest.raises(RunError, match="costs would be wrong"):
        pumptwin.run(plant.changed(model={"hydraulic_step_s": 2}), model=model, duration="4h")


def test_a_schedule_of_several_days_holds_in_a_model_without_zones(plant):
    plant = without_zones(plant)
    (best,) = pumptwin.run(plant, "optimum", model=MODEL, duration="3d", scenario=NOISY).results
    assert not best.alarms
    assert all(3 <= tank.final_level_m < 3.3 for tank in best.tanks.values())


def test_the_models_own_long_step_does_not_mislead_the_plan(plant, tmp_path):
    hourly = edited(tmp_path, {"Timestep 0:15": "Timestep 1:00"})
    problem = problem_for(plant := without_zones(plant), pumptwin.conditions_for(plant, model=hourly))
    horizon = problem.horizon(1_800_000)
    coarse = Check.of(problem, PresentControls()).corrections(horizon)
    assert np.abs(first_corrections(problem, horizon)).sum() < np.abs(coarse).sum()


def test_pumps_take_turns_under_a_demand_charge(plant, monkeypatch):
    monkeypatch.setattr(optimum, "TRIES", 3 * optimum.TRIES)
    pumps = {name: {"max_starts_per_day": 4} for name in plant.pumps}
    plant = plant.changed(tariff={"demand_charge": {"price_per_kw": 100}}, pumps=pumps)
    (best,) = pumptwin.run(plant, "optimum", duration="1d", scenario=LIGHT).results
    assert best.peak_kw < 40 and not best.alarms  # the lift draws 36 kW, and the booster 17


def test_shadow_and_calibrate_refuse_what_they_would_get_wrong(plant, tmp_path):
    with pytest.raises(InputError, match="also carry water to or from"):
        pumptwin.shadow(plant, "plc", simulate=True, out=tmp_path / "trial")
    with pytest.raises(InputError, match="import it again"):
        pumptwin.calibrate(plant, tmp_path / "log.csv")
    assert not any(tmp_path.iterdir())


def test_a_tank_that_epanet_holds_at_its_least_level_has_no_dead_sensor(tmp_path):
    model = edited(tmp_path, {"high  90  3  0": "high  90  1.3  1"})
    plant, scenario = pumptwin.import_swmm(model).plant, pumptwin.Scenario(flow_scale=6)
    (result,) = pumptwin.run(plant, Boosting(), model=model, duration="12h", scenario=scenario).results
    assert result.tanks["high"].min_level_m == pytest.approx(1, abs=0.01)
    assert not {"still_level", "dead_sensor"} & set(result.notes["guard"]["causes"])


def test_the_schedule_keeps_an_operating_rule(plant):
    ruled = plant.changed(rules={"high": {"turnover": {"level_m": 2, "every": "14h"}}})
    free, kept = (
        pumptwin.run(each, "optimum", duration="1d", scenario=LIGHT).results[0] for each in (plant, ruled)
    )
    assert kept.tanks["high"].min_level_m < 2 and kept.cost > free.cost
    assert kept.rule_breaches == {"turnover": 0} and not kept.alarms


def test_the_search_weighs_a_demand_charge_against_energy_as_the_bill_does(plant):
    plant = plant.changed(tariff={"demand_charge": {"price_per_kw": 20}})
    problem = problem_for(plant, pumptwin.conditions_for(plant, duration="1d"))
    check, horizon = Check.of(problem, LevelSwitches()), problem.horizon(900_000)
    switches_s, free = switches_of(check.on, 0, plant.step_s), horizon._replace(peak_price=0.0)
    unpriced = free._replace(periods=free.periods.copy())
    unpriced.periods["price"] = 0
    whole, energy, rest = (
        simulate(problem.network(), each, NO_RULE, switches_s, False) for each in (horizon, free, unpriced)
    )
    billed = check.result.demand_cost / (check.result.cost - check.result.demand_cost)
    assert (whole - energy) / (energy - rest) == pytest.approx(billed, rel=0.05)


def test_a_high_demand_charge_leaves_no_tank_unstocked(plant):
    plant = plant.changed(tariff={"demand_charge": {"price_per_kw": 500}})
    (result,) = pumptwin.run(
        plant, "optimum", duration="1d", scenario=pumptwin.Scenario(flow_scale=0.7)
    ).results
    assert all(tank.final_level_m >= 3 for tank in result.tanks.values())


def test_readings_of_a_full_tank_in_a_zone_show_no_spill(plant):
    recorder, observation = ReadingsRecorder(plant), Observation(plant)
    for step in (1, 2):
        observation.take(step * 60_000, 60_000, [5, 5], [0, 0])
        recorder.note(observation, [0, 0])
    assert recorder.result("plc", {}).overflow_m3 == 0
