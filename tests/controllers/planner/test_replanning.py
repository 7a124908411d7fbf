import copy
from dataclasses import replace

import numpy as np
import pytest

import pumptwin
from controllers import planner
from controllers.planner import outlook
from controllers.planner.stages import stages_of
from controllers.stations import stations
from twin.clock import DAY_MS, HOUR_MS, instant_ms
from twin.conditions import generated, logged
from twin.loop import Loop
from twin.outside import attach
from twin.saving import savings
from twin.series import Series

STORM, SUPPLY = pumptwin.load_plant("storm-station"), pumptwin.load_plant("supply-reservoir")
START_MS = instant_ms("2024-01-01", STORM.timezone)
QUARTER_MS = HOUR_MS // 4


def write_prices(path, days, seed=0, scale=1.0):
    """Quarter hours, with a dear spell at another hour on each day, and sometimes a negative one."""
    draws, hours = np.random.default_rng(seed), np.arange(96) / 4
    prices = [
        0.1 + 0.3 * (abs(hours - dear) < 1.5) - 0.12 * (abs(hours - cheap) < 1)
        for dear, cheap in draws.uniform(2, 22, (days, 2))
    ]
    stamps = (START_MS + QUARTER_MS * np.arange(96 * days)).astype("datetime64[ms]").astype("datetime64[m]")
    rows = (f"{stamp}Z,{scale * price:.4f}\n" for stamp, price in zip(stamps, np.ravel(prices), strict=True))
    path.write_text("time,price (EUR/kWh)\n" + "".join(rows))
    return STORM.changed(tariff={"log": str(path), "bands": [], "price_per_kwh": 0})


def trained(plant, duration="10d", **options):
    return planner.train(plant, generated(plant, duration, seed=1), **options)


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    return write_prices(tmp_path_factory.mktemp("prices") / "prices.csv", 30)


@pytest.fixture(scope="module")
def policy(plant):
    return trained(plant)


def saving(summary, place=1):
    return savings(summary.plant, summary.results)[place]


def requests(plant, policy, conditions):
    trace = pumptwin.compare(plant, conditions, policy, trace=30).trace()
    return trace["time"].dt.epoch("ms").to_numpy(), trace.select("^.*requested$").to_numpy()


def first_difference_ms(plant, policy, one, other):
    (times_ms, asked), (_, asked_too) = (requests(plant, policy, each) for each in (one, other))
    return times_ms[(asked != asked_too).any(axis=1)][0]


def test_it_follows_prices_that_it_never_saw_within_the_start_limit(policy, tmp_path):
    other = write_prices(tmp_path / "prices.csv", 30, seed=1, scale=10)
    table = replace(policy, settings={**policy.settings, "plans": {}})
    summary = pumptwin.run(other, ["plc", policy, table, "optimum"], duration="28d")
    assert saving(summary) > max(saving(summary, 2) + 0.15, 0.8 * saving(summary, 3))
    assert summary.results[1].starts <= 2 * summary.results[0].starts
    assert summary.results[1].tanks["well"].outside_range_s < 300
    assert [len(each.tariff_alarms(other)) for each in (policy, table)] == [0, 1]


@pytest.mark.parametrize("seed", range(2))
def test_no_decision_depends_on_prices_before_they_are_published(plant, policy, seed):
    conditions, day_ms = generated(plant, "5d"), START_MS + (2 + seed % 2) * DAY_MS
    prices, draws = conditions.prices, np.random.default_rng(seed)
    changed = np.where(
        prices.edges_ms[:-1] >= day_ms, draws.uniform(-50, 50, len(prices.values)), prices.values
    )
    other = replace(conditions, prices=Series(prices.edges_ms, changed))
    # Once they are out, it acts on them before they hold.
    assert day_ms - 11 * HOUR_MS <= first_difference_ms(plant, policy, conditions, other) < day_ms


@pytest.mark.parametrize("hour", [30, 41])
def test_no_decision_depends_on_inflow_before_it_arrives(plant, policy, hour):
    edges_ms = START_MS + HOUR_MS * np.array([0, hour, 72])
    dry, wet = (logged(plant, {"sewer": Series(edges_ms, np.array([0.4, then]))}) for then in (0.4, 1.5))
    assert 0 < first_difference_ms(plant, policy, dry, wet) - edges_ms[1] < HOUR_MS


def test_it_knows_a_holiday_and_a_season_that_training_lacked():
    band = {"from": "16:00", "to": "18:00", "price_per_kwh": 2, "days": "weekdays", "months": "may"}
    plant = STORM.changed(tariff={"bands": [band], "holidays": "DK"})
    trace = pumptwin.run(plant, trained(plant), start="2024-05-06", duration="5d", trace=900).trace()
    assert (trace["price_per_kwh"] == 2).sum() == 4 * 8  # Thursday is Ascension Day
    assert trace.filter(trace["price_per_kwh"] == 2)["energy_kwh"].sum() == 0


@pytest.mark.parametrize(("price_per_kw", "pumps"), [(2, 2), (60, 1)])
def test_a_second_pump_runs_only_if_it_earns_its_demand_charge(price_per_kw, pumps):
    plant = SUPPLY.changed(tariff={"demand_charge": {"price_per_kw": price_per_kw}})
    summary = pumptwin.run(plant, ["plc", trained(plant, "7d"), "optimum"], duration="7d")
    for place in (1, 2):
        assert summary.results[place].peak_kw == pytest.approx(pumps * summary.results[0].peak_kw, rel=0.05)
        assert saving(summary, place) > 0.03


def test_a_bill_that_is_all_demand_charge_keeps_the_start_limit():
    plant = STORM.changed(tariff={"bands": [], "price_per_kwh": 0, "demand_charge": {"price_per_kw": 10}})
    plc, agent = pumptwin.run(plant, ["plc", trained(plant, "4d")], duration="14d").results
    assert agent.starts <= 2 * plc.starts


def test_a_peak_that_is_paid_for_is_used_until_the_month_ends():
    plant = SUPPLY.changed(tariff={"demand_charge": {"price_per_kw": 60}})
    edges_ms = instant_ms("2024-01-24", plant.timezone) + HOUR_MS * np.array([0, 48, 60, 24 * 14])
    conditions = logged(plant, {"district": Series(edges_ms, np.array([0.06, 0.17, 0.06]))})
    trace = pumptwin.compare(plant, conditions, trained(plant, "7d"), trace=900).trace()
    both = trace.filter((trace["p1.applied"] > 0.9) & (trace["p2.applied"] > 0.9))
    assert sorted(set(both["time"].dt.day())) == list(range(26, 32))


def test_the_agent_and_the_baselines_keep_the_rules_and_still_save(plant):
    ruled = plant.changed(rules={"well": {"max_running": 2, "turnover": {"level_m": 1.2, "every": "12h"}}})
    summary = pumptwin.run(ruled, ["plc", trained(ruled, "4d"), "optimum", "retuned"], duration="6d")
    assert [sum(result.rule_breaches.values()) for result in summary.results[1:]] == [0, 0, 0]
    assert min(saving(summary, 1), saving(summary, 2)) > saving(summary, 3) + 0.1
    turnovers = summary.results[1].notes["guard"]["causes"].get("turnover", {"overrides": 0})
    assert turnovers["overrides"] < 6  # of twelve or more: most are the plan's own


def test_stages_keep_to_the_rules():
    plant = STORM.changed(rules={"well": {"min_running": 1, "max_flow_m3s": 1.5}})
    assert stages_of(plant, stations(plant)[0]).settings.tolist() == [[1, 0, 0], [1, 1, 0]]


def test_stages_mix_sizes_and_leave_the_wasteful_pump_to_last():
    plant = STORM.changed(pumps={"p1": {"efficiency": 0.5}, "p3": {"flow_m3s": 0.3, "efficiency": 0.7}})
    settings = stages_of(plant, stations(plant)[0]).settings
    assert settings.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1], [1, 1, 0], [1, 1, 1]]


def test_a_stored_or_copied_agent_decides_the_same(plant, policy, tmp_path):
    policy.save(path := tmp_path / "a.policy")
    saved, original = pumptwin.run(plant, [path, policy], duration="5d", storms=True).results
    assert saved.pumps == original.pumps
    twin = pumptwin.Twin(plant, generated(plant, "3d"), pumptwin.Guard(policy))
    twin.run(until_ms=START_MS + 30 * HOUR_MS + QUARTER_MS)
    other = copy.deepcopy(twin)
    twin.run(), other.run()
    assert twin.result().pumps == other.result().pumps


def test_it_decides_the_same_through_a_plc_and_in_a_vote(plant, policy):
    alone, voted = pumptwin.run(plant, [policy, pumptwin.Vote([policy] * 3)], duration="12h").results
    (linked,) = pumptwin.hil(plant, policy, duration="12h").results
    assert alone.cost == pytest.approx(voted.cost) == pytest.approx(linked.cost) != 0


def test_a_rule_that_came_after_training_leaves_the_plans_horizon_alone(plant, policy):
    ruled = plant.changed(rules={"well": {"max_flow_change": {"flow_m3s": 5, "within": "1h"}}})
    free, held = (pumptwin.run(each, policy, duration="3d").results[0] for each in (plant, ruled))
    assert held.cost == pytest.approx(free.cost)


def test_stations_beyond_one_steps_work_take_turns_to_plan(plant, policy, monkeypatch):
    keys = plant.model_dump(by_alias=True, exclude_defaults=True)
    network = plant.changed(
        tanks={"other": keys["tanks"]["well"]},
        pumps={f"other_{name}": pump | {"from": "other"} for name, pump in keys["pumps"].items()},
    )
    arrays = {f"{number}{name[1:]}": array for number in "01" for name, array in policy.arrays.items()}
    settings = policy.settings | {"plans": dict.fromkeys("01", policy.settings["plans"]["0"])}
    policy = replace(policy, plant=network, arrays=arrays, settings=settings)
    monkeypatch.setattr("controllers.planner.agent.STEP_WORK", 1)
    agent = policy.routine(network)
    with Loop(pumptwin.Twin(network, generated(network, "6h")), agent) as loop:
        counts = np.array([[plan["count"] for plan in agent.plans.values()] for _ in loop])
    assert np.diff(counts.sum(axis=1)).max() == 1 < counts.shape[1]
    assert counts[-1].min() >= 3


def test_export_says_that_the_plc_gets_the_fixed_table(policy, cli, tmp_path):
    policy.save(path := tmp_path / "a.policy")
    assert "The PLC gets its fixed table" in cli("export", path, "--out", tmp_path / "plc").stderr


def test_drawing_a_plan_compiles_nothing_once_prepared(plant, policy):
    agent = attach(pumptwin.Guard(policy), plant, 0)
    outlook.prepare_outlooks(agent)
    prepared = list(outlook._choice.signatures)
    with Loop(pumptwin.Twin(plant, generated(plant, "1h")), agent) as loop:
        assert outlook.outlooks(agent, next(iter(loop)))
    assert outlook._choice.signatures == prepared


def test_a_damaged_forecast_is_refused(plant, policy):
    for weights in (np.zeros((9999, 3)), np.zeros((1, 3)), np.zeros((5, 2)), np.full((9, 3), np.nan)):
        with pytest.raises(pumptwin.InputError, match="damaged"):
            pumptwin.run(plant, replace(policy, arrays={**policy.arrays, "0.weights": weights}))


def test_tables_fit_a_small_plc(policy):
    for each in (policy, trained(STORM)):
        assert sum(array.size for array in vars(planner.station_tables(each)[0]).values()) <= 1930


@pytest.mark.parametrize("plans", [True, False])
def test_the_plan_that_explain_shows_is_what_then_happens(plant, policy, plans):
    if not plans:
        plant, policy = STORM, trained(STORM)
    (plan,) = pumptwin.explain(plant, policy, time="2024-01-20T14:00").to_dict()["plans"]
    times_ms, prices, powers_kw = (np.array(plan[key]) for key in ("times_ms", "prices", "powers_kw"))
    flows = {"sewer": Series(times_ms, np.array(plan["expected_m3s"][:-1]))}
    result = pumptwin.compare(plant, logged(plant, flows), policy).results[0]
    assert times_ms[-1] - times_ms[0] == DAY_MS < plan["published_until_ms"] - times_ms[0]
    assert result.cost == pytest.approx((prices * powers_kw)[:-1] @ np.diff(times_ms) / HOUR_MS, rel=0.1)
