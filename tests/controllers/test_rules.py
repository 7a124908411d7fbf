import tomllib

import numpy as np
import pytest

import pumptwin
from controllers.guard import Guard
from controllers.guard.rule_limits import allowed
from controllers.stations import stations
from controllers.switches import LevelSwitches
from tests.controllers.random_rules import Erratic, ruled_station
from tests.controllers.test_guard import Fixed, hourly
from tests.test_manual import example
from twin.conditions import logged
from twin.model.scenario import Fault, Scenario
from twin.rates import LinkRates
from twin.simulation import Twin, simulate

STORM = pumptwin.load_plant("storm-station")
SUPPLY = pumptwin.load_plant("supply-reservoir")


def run(rules, controller, flows, plant=STORM, faults=()):
    plant = plant.changed(rules={next(iter(plant.tanks)): rules})
    conditions = logged(plant, {next(iter(plant.flows)): hourly(flows)}, 0, Scenario(faults=list(faults)))
    return simulate(plant, conditions, controller, trace=plant.step_s)


def broken(result):
    return {rule: count for rule, count in result.rule_breaches.items() if count}


def test_no_controller_breaks_a_rule_unless_a_limit_is_at_stake():
    spared = 0
    for seed in range(30):
        plant, conditions = ruled_station(seed)
        result = simulate(plant, conditions, Guard(Erratic()))
        tank, rules = result.tanks["tank"], plant.rules["tank"]
        assert (result.overflow_m3, result.below_reserve_s) == (0, 0), seed
        if tank.min_level_m > 0.5 and tank.max_level_m < 5.8:
            spared += 1
            assert broken(result) == {}, seed
            assert result.peak_flow_m3s <= (rules.max_flow_m3s or np.inf), seed
            assert result.peak_kw <= (rules.max_power_kw or np.inf), seed
    assert spared >= 25


def test_the_same_controllers_break_every_rule_without_the_guard():
    results = (simulate(*ruled_station(seed), Erratic()) for seed in range(12))
    assert len({rule for result in results for rule in broken(result)}) == 7


@pytest.mark.parametrize("seed", range(6))
def test_the_settings_that_are_allowed_keep_the_caps_and_come_close_to_them(seed):
    plant = ruled_station(seed)[0]
    draws, (station,) = np.random.default_rng(seed), stations(plant)
    levels_m = draws.uniform(0.3, 6, 2000)
    lowest = [pump.min_speed or 1 for pump in plant.pumps.values()]
    settings = draws.uniform(lowest, 1, (2000, len(lowest))) * (draws.random((2000, len(lowest))) < 0.6)
    rates = LinkRates(plant)({"tank": levels_m}, dict(zip(plant.pumps, settings.T, strict=True)))
    for key, each in zip(("max_flow_m3s", "max_power_kw"), rates, strict=True):
        totals = sum(each.values())
        cap = float(np.quantile(totals, 0.7))
        capped = plant.changed(rules={"tank": None}).changed(rules={"tank": {key: cap}})
        fine = allowed(capped, station, levels_m, settings)
        assert totals[fine].max() <= cap * (1 + 1e-5)
        assert fine[totals < 0.92 * cap].all()


def test_rules_give_way_to_a_storm_and_hold_again_after_it():
    flows = [0.4] * 6 + [0.7, 1.2, 1.9, 1.9, 1.9, 1.9, 1.9, 1.9] + [0.4] * 20
    result = run({"max_running": 2}, Guard(Fixed(1)), flows)
    running = (result.trace.frame().select("^p.\\.(applied|setting)$").to_numpy() > 0).sum(axis=1)
    assert result.overflow_m3 == 0
    assert broken(result).keys() == {"max_running"}
    assert (running[: 8 * 120].max(), running.max(), running[16 * 120 :].max()) == (2, 3, 2)


def test_rules_give_way_to_the_reserve():
    result = run(
        {"max_flow_m3s": SUPPLY.pumps["p1"].flow_m3s},
        Guard(Fixed(1)),
        [1.5 * SUPPLY.pumps["p1"].flow_m3s] * 96,
        SUPPLY,
    )
    assert result.below_reserve_s == 0
    assert broken(result).keys() == {"max_flow_m3s"}


@pytest.mark.parametrize(
    ("controller", "faults"),
    [(Fixed(np.nan), []), (Fixed(0), [Fault(kind="trip", pump="p1", at="2h")])],
    ids=["failed controller", "tripped pump"],
)
def test_rules_hold_after_the_guard_has_handed_over_to_the_switches(controller, faults):
    rules, flows = {"min_running": 1, "max_flow_change": {"flow_m3s": 0.7, "within": "10min"}}, [0.75] * 48
    assert broken(run(rules, Guard(controller), flows, faults=faults)) == {}


def test_a_smaller_pump_keeps_min_running_when_a_large_one_would_empty_the_well():
    plant = STORM.changed(pumps={"p3": {"flow_m3s": 0.3}})
    assert broken(run({"min_running": 1}, Guard(Fixed([1, 0, 0])), [0.4] * 48, plant)) == {}


@pytest.mark.parametrize(
    ("plant", "setting", "level_m", "flow"), [(STORM, 0, 0.8, 0.4), (SUPPLY, 1, 3.5, 0.08)]
)
def test_a_turnover_is_met_and_not_begun_much_too_soon(plant, setting, level_m, flow):
    flows = flow * (1 + 0.4 * np.sin(np.arange(12 * 24) * np.pi / 12))
    result = run({"turnover": {"level_m": level_m, "every": "2d"}}, Guard(Fixed(setting)), flows, plant)
    assert broken(result) == {}
    assert 6 <= result.notes["guard"]["causes"]["turnover"]["overrides"] <= 12


def test_a_turnover_that_the_reserve_bars_does_not_keep_the_reservoir_low():
    rules = {"turnover": {"level_m": next(iter(SUPPLY.tanks.values())).reserve_m + 0.01, "every": "7d"}}
    result = run(rules, Guard(Fixed(1)), [0.08] * 24 * 10, SUPPLY)
    assert (result.below_reserve_s, result.rule_breaches) == (0, {"turnover": 1})
    assert next(iter(result.tanks.values())).final_level_m > 5


@pytest.mark.parametrize(("flow", "missed"), [(0.3, 4), (0.6, 0)])
def test_wet_weather_excuses_a_turnover(flow, missed):
    rules = {"turnover": {"level_m": 0.5, "every": "12h", "unless_inflow_above_m3s": 0.5}}
    assert run(rules, LevelSwitches(), [flow] * 50).rule_breaches == {"turnover": missed}
    guarded = run(rules, Guard(Fixed(0)), [flow] * 50)
    assert broken(guarded) == {}
    assert ("turnover" in guarded.notes["guard"]["causes"]) == bool(missed)


def test_breaches_are_counted_by_rule_and_timed():
    class Scripted:
        def decide(self, observation):
            count = [1, 3, 3, 1, 0, 1, 2, 3][int(observation.time_of_day_s // 900)]
            return [1] * count + [0] * (3 - count)

    rules = {
        "min_running": 1,
        "max_running": 2,
        "max_flow_m3s": 1,
        "max_flow_change": {"flow_m3s": 0.7, "within": "10min"},
    }
    result = run(rules, Scripted(), [1.2] * 2, STORM.changed(timezone="UTC"))
    counts = {"min_running": 1, "max_running": 2, "max_flow_m3s": 2, "max_flow_change": 2}
    assert result.rule_breaches == result.tanks["well"].rule_breaches == counts
    assert list(result.rule_breach_s.values())[:3] == [900, 2700, 3600]


def test_a_restored_run_keeps_its_rules_and_its_counts():
    plant, conditions = ruled_station(3)
    twin = Twin(plant, conditions, Guard(Fixed(0)))
    twin.run(until_ms=10 * 3_600_000)
    snapshot = twin.snapshot()
    twin.run()
    first = twin.result()
    twin.restore(snapshot)
    twin.run()
    assert twin.result() == first


def test_rules_leave_a_policy_fitting():
    assert STORM.changed(rules={"well": {"min_running": 1}}).fingerprint() == STORM.fingerprint()


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"wel": {}}, "Did you mean well"),
        ({"well": {"min_running": 3, "max_running": 2}}, "min_running is above max_running"),
        ({"well": {"min_running": 4}}, "well has only p1, p2, p3"),
        ({"well": {"max_running": 0}}, "max_running"),
        ({"well": {"max_flow_m3s": 0.5}}, "even one pump needs 0.7 m3/s"),
        ({"well": {"min_running": 2, "max_flow_ls": 1000}}, "2 pumps of min_running need 1.4 m3/s"),
        ({"well": {"max_power_kw": 100}}, "even one pump needs 146.5 kW"),
        ({"well": {"max_speed": 0.9}}, "needs a pump with variable_speed"),
        (
            {"well": {"max_flow_change": {"flow_m3s": 0.5, "within": "1h"}}},
            "stopping p1 changes the flow by 0.7",
        ),
        ({"well": {"turnover": {"level_m": 0, "every": "24h"}}}, "above the floor"),
        ({"well": {"turnover": {"level_m": 9, "every": "24h"}}}, "never above it"),
        ({"well": {"turnover": {"level_m": 1, "every": 24}}}, "at least a minute, with its unit"),
        ({"well": {"turnover": {"level_m": 1, "every": "daily"}}}, "not a duration"),
    ],
)
def test_rules_that_cannot_be_kept_are_refused(rules, words):
    with pytest.raises(ValueError, match=words):
        STORM.changed(rules=rules)


def test_the_guides_rules_are_kept_by_the_guard_and_not_by_the_switches():
    rules = tomllib.loads(example("guides/rules.md", "toml"))["rules"]["well"]
    flows = 0.4 + 0.2 * np.sin(np.arange(96) * np.pi / 12)
    assert broken(run(rules, Guard(Erratic()), flows)) == {}
    assert broken(run(rules, LevelSwitches(), flows)) == {"turnover": 3}
