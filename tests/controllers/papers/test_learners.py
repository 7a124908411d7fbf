"""Q-learning and the actor-critic."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from controllers.explain.query import Query, State
from controllers.guard import Guard
from controllers.papers.vote import Vote
from controllers.policy import agent_module, load_policy
from controllers.switches import LevelSwitches
from pumptwin.api.run import run
from pumptwin.papers.grading import evaluate
from twin.clock import DAY_MS, HOUR_MS, instant_ms
from twin.conditions import generated, logged
from twin.errors import InputError
from twin.model.plant import load_plant
from twin.observation import Observation
from twin.series import Series
from twin.simulation import simulate

MONDAY_MS = instant_ms("2024-01-01", "UTC")
POSTER, DEMAND = load_plant("poster"), load_plant("thesis-demand")
SMALL = {"q-learning": {"updates": 200_000}, "actor-critic": {"samples": 5000}}
agents = pytest.mark.parametrize("agent", SMALL)


def trained(plant, agent="q-learning", conditions=None, seed=0, **options):
    conditions = conditions or generated(plant, 50_000 * plant.step_s, seed=seed)
    return agent_module(agent).train(plant, conditions, None, **options)


def weighed(policy, level_m, time_ms=MONDAY_MS):
    query = Query(policy.plant, policy)
    return query.routine.action_values(query.ask(State([level_m], [0.0], time_ms, False)))[0]


def values(policy, level_m, time_ms=MONDAY_MS):
    return [each.value for each in weighed(policy, level_m, time_ms).alternatives]


def rewards(plant, conditions=None, **options):
    """With no discount, a table holds the mean rewards."""
    return trained(plant, conditions=conditions, gamma=0, **options)


@pytest.fixture(scope="module")
def poster_agents():
    return trained(POSTER), trained(POSTER, "actor-critic", samples=200_000)


def test_the_posters_reward_is_the_fall_in_level_less_the_weighted_cost():
    steady = POSTER.changed(inflows={"rain": {"gamma_shape": None}})
    expected = [6 * p - 2.7 + 0.2 * (30 - 20) * (20 - 36) * 6 * p * 0.114 for p in np.linspace(0, 1, 11)]
    assert values(rewards(steady, k=0.2), 20) == pytest.approx(expected, abs=0.02)


def test_spilled_water_counts_as_a_rise_in_level():
    steady = POSTER.changed(inflows={"rain": {"gamma_shape": None}})
    assert values(rewards(steady), 30)[0] == pytest.approx(-2.7)


def test_the_thesis_reward_is_the_gain_in_utility_with_overflow_left_in():
    policy = rewards(load_plant("thesis-basic"), level_step_m=0.01, updates=2_000_000)
    assert values(policy, 5)[::10] == pytest.approx([25 - 5.1**2, 25 - 4.9**2], abs=0.001)
    assert values(policy, 19.99)[10] == pytest.approx(9.99**2 - 10.09**2 - 0.09**2, abs=0.001)


def test_filling_pumps_run_near_the_reserve_and_sooner_when_power_is_cheap():
    plant = load_plant("supply-reservoir")
    policy, night_ms = trained(plant, updates=300_000), instant_ms("2024-01-01T03:00", plant.timezone)
    choices = [weighed(policy, level_m, night_ms).chosen for level_m in (1.0, 2.3, 4.0)]
    assert choices == [2, 2, 0]
    assert weighed(policy, 2.3, night_ms + 14 * HOUR_MS).chosen == 0


def test_repeated_trials_meet_the_logged_water_of_their_own_time_and_skip_gaps():
    plant = load_plant("storm-station").changed(timezone="UTC")
    minutes = np.array([0, 5, 10, 15, 30, 45, 65])
    log = Series(MONDAY_MS + 60_000 * minutes, np.array([0.3, 0.6, 1.8, 1.5, np.nan, 0.15]))
    policy = rewards(plant, logged(plant, {"sewer": log}), updates=30_000)
    unpumped = [values(policy, 4, MONDAY_MS + quarter * 900_000)[0] for quarter in range(5)]
    assert unpumped == pytest.approx([-0.54, -0.9, None, -0.09, None], abs=1e-5)
    assert policy.arrays["visits.0"].sum() == 30_000


def test_few_trials_still_reach_every_time_of_day():
    policy = trained(DEMAND, conditions=generated(DEMAND, "100d"), updates=12_000)
    assert policy.arrays["visits.0"].sum(axis=(1, 2)).min() > 10


def test_the_ensemble_beats_the_plc_in_rain_that_it_never_saw(poster_agents):
    ensemble = Vote([LevelSwitches(), *poster_agents])
    for regime in ("normal", "high"):
        for guard in (False, True):
            plc, ours = run(
                POSTER, ["plc", ensemble], duration="1d", regime=regime, seed=9, guard=guard
            ).results
            assert ours.cost <= 0.7 * plc.cost
            assert ours.overflow_rate <= 0.0027


@pytest.mark.parametrize("positions", ["binary", "tenths"])
@pytest.mark.parametrize("problem", ["basic", "gravity", "capacity", "demand"])
def test_greedy_q_learning_holds_the_target(problem, positions):
    plant = load_plant(f"thesis-{problem}").changed(valves={"inlet": {"positions": positions}})
    policy = trained(plant, alpha=0.5, updates=5_000_000 if problem == "demand" else 200_000)
    assert (policy.arrays["visits.0"].sum(axis=2) > 0).all()  # so the level switches play no part
    assert evaluate(plant, policy, 5, seed=1).error_m < 0.15


def test_the_actor_critic_holds_the_target_unless_it_is_deployed_by_softmax():
    policy = trained(DEMAND, "actor-critic")
    softmax = replace(policy, settings={**policy.settings, "temperature": 1.0})
    assert evaluate(DEMAND, policy, 5, seed=1).error_m < 0.5
    assert evaluate(DEMAND, softmax, 5, seed=1).error_m > 2


def test_softmax_draws_actions_as_their_values_say():
    policy = trained(POSTER, updates=200_000, temperature=2.0)
    query, counts = Query(POSTER, policy), np.zeros(11)
    for _ in range(4000):
        query.ask(State([22.0], [0.0], MONDAY_MS, False))
        counts[round(10 * query.routine.settings[0])] += 1
    weights = np.exp(np.array(values(policy, 22.0)) / 2)
    assert counts / 4000 == pytest.approx(weights / weights.sum(), abs=0.02)


def test_an_untried_action_is_never_chosen_although_its_zero_is_the_highest_value():
    policy = trained(POSTER, updates=1500)
    cases = [weighed(policy, level / 10) for level in range(100)]
    known = [case for case in cases if case.chosen is not None]
    assert len(known) > 90
    assert all(case.alternatives[case.chosen].visits > 0 for case in known)
    assert all((each.value is None) == (each.visits == 0) for case in cases for each in case.alternatives)


@agents
def test_the_level_switches_act_at_a_time_of_day_that_training_never_met(agent):
    policy = trained(DEMAND, agent, generated(DEMAND, "2h"), **SMALL[agent])
    afternoon = generated(DEMAND, "6h", start="2024-01-01T12:00")
    assert simulate(DEMAND, afternoon, policy) == simulate(DEMAND, afternoon, LevelSwitches())
    assert (
        simulate(DEMAND, afternoon, Guard(policy)).notes["guard"]["causes"]["unknown_state"]["steps"] == 600
    )
    assert "never seen" in weighed(policy, 5, afternoon.start_ms).sentence()


def test_a_coarse_table_fills_the_fine_one_and_says_where_a_value_came_from():
    policy = trained(DEMAND, updates=400_000, coarse=10)
    assert (policy.arrays["seeded.0"] > 0).mean() > 0.999
    case = weighed(policy, 3)
    assert case.chosen >= 8
    assert all("coarse table" in each.remark for each in case.alternatives if not each.visits)
    assert any(not each.visits for each in case.alternatives)


def test_dyna_gets_closer_to_the_final_values_on_the_same_experience():
    plant = load_plant("thesis-basic")
    final, plain, dyna = (
        trained(plant, alpha=0.5, gamma=0.9, **options).arrays["values.0"]
        for options in ({"updates": 2_000_000}, {"updates": 20_000}, {"updates": 20_000, "dyna": 30})
    )
    assert np.abs(dyna - final).mean() < np.abs(plain - final).mean() / 3


def test_weekends_get_their_own_part_of_the_table():
    plant = load_plant("thesis-basic").changed(demands={"outflow": {"weekend_hourly_factors": [0.0] * 24}})
    policy = rewards(plant, slot_s=86_400, updates=200_000)
    assert values(policy, 5)[0] == pytest.approx(25 - 5.1**2, abs=0.01)
    assert values(policy, 5, MONDAY_MS + 5 * DAY_MS)[0] == pytest.approx(0)
    assert weighed(policy, 5, MONDAY_MS + 6 * DAY_MS).state == "5 m at the weekend"


@agents
def test_each_station_of_a_network_learns_for_itself(agent):
    plant = load_plant("thesis-basic").changed(
        tanks={"other": {"area_m2": 180, "height_m": 8, "initial_level_m": 7, "target_level_m": 3}},
        valves={"second": {"to": "other", "flow_m3s": 1, "positions": "binary"}},
        demands={"drain": {"from": "other", "flow_m3s": 0.5}},
    )
    policy = trained(plant, agent, **({"samples": 40_000} if agent == "actor-critic" else SMALL[agent]))
    tanks = simulate(plant, generated(plant, "1d"), policy).tanks
    assert [tanks[name].final_level_m for name in plant.tanks] == pytest.approx([10, 3], abs=0.5)


def test_the_next_pump_runs_in_place_of_one_that_has_tripped():
    plant = load_plant("storm-station")
    policy = trained(plant, updates=1000, slot_s=86_400, level_step_m=8)
    one_pump = np.zeros_like(policy.arrays["values.0"])
    one_pump[..., 1] = 1
    routine = replace(policy, arrays={**policy.arrays, "values.0": one_pump}).routine(plant)
    observation = Observation(plant)
    observation.take(MONDAY_MS, 0, [4.0], [0, 0, 0], tripped=[True, False, False])
    assert routine.decide(observation) == [0, 1, 0]


def test_the_compiled_actor_picks_what_its_network_rates_highest(poster_agents):
    cases = [weighed(poster_agents[1], level_m) for level_m in np.linspace(20, 26, 40)]
    assert {0, 10} <= {case.chosen for case in cases}
    for case in cases:
        assert case.chosen == np.argmax([each.probability for each in case.alternatives])


@agents
def test_training_repeats_under_its_seed(agent):
    first, again, other = (trained(POSTER, agent, seed=seed, **SMALL[agent]).arrays for seed in (1, 1, 2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not all(np.array_equal(first[name], other[name]) for name in first)


def test_a_policy_records_the_inflows_that_it_met():
    steady = POSTER.changed(inflows={"rain": {"gamma_shape": None}}, pumps={"pump": {"start_level_m": 20}})
    assert trained(steady, updates=10).training["inflow_m3s"]["tank"] == pytest.approx([2.7, 2.7], abs=0.05)


def test_a_saved_actor_runs_the_same_without_torch(poster_agents, tmp_path):
    poster_agents[1].save(tmp_path / "actor")
    script = (
        "import sys; sys.modules['torch'] = None; import pumptwin;"
        "print(pumptwin.run('poster', sys.argv[1], duration='1h').results[0].cost)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "actor"])
    assert float(printed) == run(POSTER, poster_agents[1], duration="1h").results[0].cost


@pytest.mark.parametrize(
    ("agent", "options", "cause"),
    [
        ("q-learning", {"gamma": 1}, "gamma: a discount of 1 or more"),
        ("q-learning", {"k": float("nan")}, "option k"),
        ("q-learning", {"updates": 0}, "option updates"),
        ("q-learning", {"alpha": "fast"}, "option alpha"),
        ("q-learning", {"level_step_m": 0.001, "slot_s": 1}, "over the limit"),
        ("actor-critic", {"optimizer": "swarm"}, "'sgd' or 'adam'"),
        ("actor-critic", {"samples": 10**9}, "over the limit"),
    ],
)
def test_bad_options_are_refused_by_name(agent, options, cause):
    with pytest.raises(InputError, match=cause):
        trained(POSTER, agent, **options)


def test_a_log_shorter_than_a_decision_is_refused():
    plant = load_plant("storm-station")
    with pytest.raises(InputError, match="no whole control interval"):
        trained(plant, conditions=generated(plant, "10min"))


@pytest.mark.parametrize("which", [0, 1])
def test_a_damaged_policy_is_refused(poster_agents, which, tmp_path):
    poster_agents[which].save(tmp_path / "policy")
    policy = load_policy(tmp_path / "policy")
    for name, array in policy.arrays.items():
        spoilt = [array[..., :-1], array.astype(np.float64)] + [array * np.nan] * (array.dtype == np.float32)
        for damaged in spoilt:
            with pytest.raises(InputError, match="damaged"):
                replace(policy, arrays={**policy.arrays, name: damaged}).routine(POSTER)
    for settings in ({}, {**policy.settings, "clock": {"slot_ms": 0, "weekends": False}}):
        with pytest.raises(InputError, match="damaged"):
            replace(policy, settings=settings).routine(POSTER)
