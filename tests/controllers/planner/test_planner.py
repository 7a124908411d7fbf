import dataclasses

import numpy as np
import pytest

import pumptwin
from controllers import planner
from controllers.retuned import Retuned
from pumptwin.api.train import generated_s
from twin.conditions import generated, logged
from twin.model.scenario import Scenario, Storms
from twin.saving import savings
from twin.series import Series

STORM = pumptwin.load_plant("storm-station")
STORMS = Scenario(storms=Storms())


def trained(plant, duration="60d", **options):
    return planner.train(plant, generated(plant, duration, seed=1, **options))


@pytest.fixture(scope="module")
def policy():
    return trained(STORM)


def saving(summary):
    return savings(summary.plant, summary.results)[1]


def test_it_saves_on_unseen_storms_without_spilling_more(policy):
    summary = pumptwin.run(STORM, ["plc", policy, "optimum", "retuned"], duration="60d", storms=True, seed=2)
    plc, agent, optimum, retuned = summary.results
    assert optimum.cost < agent.cost < retuned.cost < plc.cost
    assert saving(summary) > 0.15
    assert max(agent.overflow_m3, optimum.overflow_m3, retuned.overflow_m3) <= plc.overflow_m3


def test_it_pumps_at_night_and_shares_the_work_between_like_pumps(policy):
    summary = pumptwin.run(STORM, policy, duration="20d", trace=True)
    trace, hours = summary.trace(), [pump.run_h for pump in summary.results[0].pumps.values()]
    assert trace.filter(trace["price_per_kwh"] > 0.3)["energy_kwh"].sum() < 0.05 * trace["energy_kwh"].sum()
    assert max(hours) < 1.5 * min(hours)


def test_it_keeps_a_reservoir_above_its_reserve():
    plant = pumptwin.load_plant("supply-reservoir")
    summary = pumptwin.run(plant, ["plc", trained(plant, "30d")], duration="30d", storms=True)
    assert saving(summary) > 0.2
    assert (summary.results[1].below_reserve_s, summary.results[1].overflow_m3) == (0, 0)


def test_a_network_gets_one_table_for_each_station_and_saves():
    plant = pumptwin.load_plant("sewer-network")
    policy = trained(plant, "40d")
    summary = pumptwin.run(plant, ["plc", policy], duration="90d", storms=True, seed=2)
    assert len(planner.station_tables(policy)) == 5
    assert saving(summary) > 0.13
    assert summary.results[1].overflow_m3 <= summary.results[0].overflow_m3


def test_it_follows_a_tariff_whose_weekends_are_cheap():
    plant = STORM.changed(
        tariff={"bands": [{"from": "07:00", "to": "23:00", "price_per_kwh": 0.3, "days": "weekdays"}]}
    )
    starts_mm = planner.station_tables(trained(plant, "60d"))[0].starts_mm
    monday, saturday = starts_mm[6, 0, 0], starts_mm[5 * 24 + 6, 0, 0]
    assert monday < 2500 < 3500 < saturday


def test_it_holds_a_target_level():
    plant = pumptwin.load_plant("thesis-gravity")
    tank = next(iter(pumptwin.run(plant, trained(plant, "2d"), duration="2d").results[0].tanks.values()))
    assert tank.final_level_m == pytest.approx(10, abs=0.2)


def test_an_inflow_beyond_all_training_goes_to_the_level_switches(policy):
    result = pumptwin.run(STORM, policy, duration="1d", scenario=Scenario(flow_scale=20)).results[0]
    assert result.notes["guard"]["causes"]["unknown_state"]["steps"] > 0


def test_training_repeats_under_a_seed(policy):
    again = trained(STORM)
    assert all(np.array_equal(array, again.arrays[name]) for name, array in policy.arrays.items())


def test_too_little_data_is_refused():
    with pytest.raises(pumptwin.InputError, match="at least 24 h"):
        trained(STORM, "5h")


def test_a_saved_policy_decides_the_same_and_fits_only_its_plant(policy, tmp_path):
    policy.save(path := tmp_path / "a.policy")
    saved, original = pumptwin.run(STORM, [path, policy], duration="5d", storms=True).results
    assert saved.pumps == original.pumps
    with pytest.raises(pumptwin.InputError, match="already exists"):
        policy.save(path)
    with pytest.raises(pumptwin.InputError, match="does not fit"):
        pumptwin.run(STORM.changed(tanks={"well": {"area_m2": 1400}}), path)


def test_a_damaged_policy_is_refused(policy, tmp_path):
    short = dataclasses.replace(
        policy, arrays={**policy.arrays, "0.starts_mm": policy.arrays["0.starts_mm"][:5]}
    )
    with pytest.raises(pumptwin.InputError, match="starts_mm"):
        pumptwin.run(STORM, short)
    policy.save(path := tmp_path / "a.policy")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(pumptwin.InputError, match="not a pumptwin policy"):
        pumptwin.load_policy(path)


def test_the_optimum_pumps_nearly_all_at_the_night_price():
    plant = STORM.changed(inflows={"sewer": {"flow_m3s": 0.05}})
    result = pumptwin.run(plant, "optimum", duration="10d").results[0]
    assert result.cost == pytest.approx(0.12 * result.energy_kwh, rel=0.05)
    assert result.overflow_m3 == 0


@pytest.mark.parametrize(
    ("plant", "file", "options", "split", "least_saving", "optimum_cost"),
    [
        ("storm-station", "dhi_wwtp.csv", {"unit": "m3/h"}, "2024-08-01", 0.17, 54_100),
        ("supply-reservoir", "bwdf_inflow.xlsx", {"column": "DMA 5"}, "2022-07-01", 0.23, 55_200),
    ],
)
def test_it_meets_its_targets_on_real_logs(
    shared_data, plant, file, options, split, least_saving, optimum_cost
):
    policy = pumptwin.train(plant, log=shared_data / file, end=split, **options)
    summary = pumptwin.replay(plant, shared_data / file, ["plc", policy, "optimum"], start=split, **options)
    assert saving(summary) >= least_saving
    assert summary["optimum"].cost == pytest.approx(optimum_cost, rel=0.015)
    assert [(result.overflow_m3, result.below_reserve_s) for result in summary.results] == [(0, 0)] * 3


def test_the_optimum_does_not_save_by_spilling_while_a_pump_is_out():
    scenario = pumptwin.Scenario(faults=[pumptwin.Fault(kind="trip", pump="p1", at="1d")])
    plc, optimum = pumptwin.run("storm-station", ["plc", "optimum"], duration="5d", scenario=scenario).results
    assert optimum.overflow_m3 == 0 and optimum.cost < plc.cost


def test_the_optimum_is_no_dearer_than_fixed_levels_in_a_well_that_empties_in_minutes():
    plant = pumptwin.load_plant("storm-station").changed(tanks={"well": {"area_m2": 150}})
    summary = pumptwin.run(plant, ["retuned", "optimum"], duration="2d")
    assert saving(summary) > -0.005
    assert summary["optimum"].stored_change_m3 < 0.001 * summary["optimum"].inflow_m3


def test_a_very_short_step_still_gets_whole_days_of_generated_flow():
    assert generated_s(pumptwin.load_plant("storm-station").changed(step_s=0.02)) == 2 * 86_400


def test_one_wild_sample_in_a_log_is_named_and_does_not_cost_all_the_saving():
    flows = np.where(np.arange(1000) == 500, 1e5, 0.4 + 0.1 * np.sin(np.arange(1000) / 4))
    policy = planner.train(STORM, logged(STORM, {"sewer": Series(np.arange(1001) * 3_600_000, flows)}))
    plc, agent = pumptwin.run(STORM, ["plc", policy], duration="10d").results
    assert agent.cost < 0.85 * plc.cost
    assert "reaches 1e+05 m3/s" in policy.training["remark"]


def test_a_dead_sensor_in_training_does_not_spoil_the_table():
    scenario = Scenario(faults=[pumptwin.Fault(kind="dead", tank="well")])
    sound, dead = trained(STORM, "20d"), trained(STORM, "20d", scenario=scenario)
    assert (dead.arrays["0.starts_mm"] == sound.arrays["0.starts_mm"]).all()


def test_the_same_policy_is_saved_as_the_same_bytes(tmp_path):
    policy = trained(STORM, "5d")
    for name in "abc":
        policy.save(tmp_path / name)
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1
    assert pumptwin.load_policy(tmp_path / "a").training == policy.training


@pytest.mark.parametrize("baseline", ["optimum", "retuned"])
def test_a_baseline_reports_progress_while_it_plans(baseline):
    shares = []
    pumptwin.run("sewer-network", baseline, duration="1d", progress=shares.append)
    assert len(set(shares)) >= 3 and shares == sorted(shares) and shares[-1] <= 1


def test_it_keeps_to_the_present_range_and_the_start_limit(policy):
    plc, *others = pumptwin.run(STORM, ["plc", policy, "retuned", "optimum"], duration="20d").results
    for result in others:
        assert result.tanks["well"].min_level_m > 0.95 and result.tanks["well"].max_level_m < 4.05
    assert max(result.starts for result in others[:2]) <= 2 * plc.starts
    assert others[2].stored_change_m3 <= 0


def test_a_daily_start_limit_is_planned_for():
    plant = STORM.changed(pumps={name: {"max_starts_per_day": 1.5} for name in STORM.pumps})
    summary = pumptwin.run(plant, ["plc", trained(plant, "30d")], duration="30d", guard=False)
    assert max(pump.starts for pump in summary.results[1].pumps.values()) <= 45
    assert saving(summary) > 0.03


def test_pumps_a_hundredth_apart_still_take_turns():
    plant = STORM.changed(pumps={"p2": {"flow_m3s": 0.693}, "p3": {"efficiency": 0.74}})
    result = pumptwin.run(plant, trained(plant, "14d"), duration="30d").results[0]
    hours = [pump.run_h for pump in result.pumps.values()]
    assert max(hours) < 1.5 * min(hours)


def test_more_room_buys_saving_with_time_to_spill(policy):
    plc, *rows = policy.training["room"]
    assert [row["operating_range_m"]["well"] for row in rows] == [[1, 4], [1, 5], [1, 6], [1, 7]]
    assert plc["saving"] == 0 < rows[0]["saving"] < rows[1]["saving"] < rows[2]["saving"]
    assert rows[-1]["time_to_spill_s"] < rows[0]["time_to_spill_s"]


def test_a_small_well_gets_fixed_levels_that_are_as_cheap_as_retuned_behind_the_guard():
    plant = STORM.changed(tanks={"well": {"area_m2": 100}})
    conditions = generated(plant, "10d", seed=1, scenario=STORMS)
    guarded = pumptwin.Guard(Retuned(conditions))
    assert saving(pumptwin.compare(plant, conditions, [guarded, planner.train(plant, conditions)])) > -0.002


def test_one_very_large_storm_does_not_cost_the_saving():
    hours = np.arange(24 * 40)
    flows = 0.4 + 0.1 * np.sin(hours * np.pi / 12) + 5 * np.exp(-(((hours - 500) / 3) ** 2))
    conditions = logged(STORM, {"sewer": Series(np.arange(len(hours) + 1) * 3_600_000, flows)})
    summary = pumptwin.compare(STORM, conditions, ["plc", planner.train(STORM, conditions), "retuned"])
    _, agent, retuned = savings(STORM, summary.results)
    assert agent > retuned + 0.05
    assert summary.results[1].overflow_m3 < 1.03 * summary.results[0].overflow_m3


def test_training_says_where_the_guard_makes_it_dearer_than_retuned_and_names_a_long_step():
    plant = STORM.changed(tanks={"well": {"area_m2": 50}}, step_s=60)
    remark = planner.train(plant, generated(plant, "20d")).training["remark"]
    assert "more than `retuned`" in remark and "step_s = 60 is too long" in remark
    assert "retuned" not in planner.train(STORM, generated(STORM, "20d")).training["remark"]
