import copy
import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from controllers.envs.encoding import Encoding, ModelController
from controllers.envs.episodes import Penalties
from pumptwin.api.run import replay, run
from pumptwin.environments import ENV_ID, PumpEnv, PumpVectorEnv
from twin.errors import InputError
from twin.model.plant import bundled_plants, load_plant
from twin.model.scenario import Scenario
from twin.observation import Observation

WHOLE_RUN = {"episode_steps": None, "random_start": False}


def play(env, policy, seed=0):
    """The vectors that the policy saw, and the summed risk and cost."""
    seen, parts, truncated = [env.reset(seed=seed)[0]], np.zeros(2), False
    while not truncated:
        vector, reward, terminated, truncated, info = env.step(policy(seen[-1]))
        assert not terminated
        assert reward == info["risk"] + info["cost"]
        seen.append(vector)
        parts += info["risk"], info["cost"]
    return np.array(seen[:-1]), *parts


@pytest.fixture
def log(tmp_path):
    rows = [
        f"2024-03-{day:02} {hour:02}:00,{900 + 40 * hour}" for day in (1, 2, 3, 6, 7) for hour in range(24)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["time,flow (m3/h)", *rows]))
    return tmp_path / "log.csv"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("actions", ["discrete", "continuous"])
@pytest.mark.parametrize("plant", bundled_plants())
def test_gymnasiums_checker_passes_on_every_bundled_plant(plant, actions):
    env = gymnasium.make(ENV_ID, plant=plant, actions=actions, guard=True).unwrapped
    check_env(env)
    env.action_space.seed(0)
    env.reset(seed=1)
    assert all(env.step(env.action_space.sample())[0] in env.observation_space for _ in range(50))


@pytest.mark.parametrize("guard", [False, True])
def test_a_model_sees_and_costs_the_same_in_the_environment_and_in_run(guard):
    def policy(vector):
        return int(vector[0] > 0.9) + int(vector[-1] < 0.5 and vector[0] > 0.2)

    scenario = Scenario.model_validate(
        {
            "flow_scale": 1.5,
            "faults": [
                {"kind": "trip", "pump": "p1", "at": "1d", "duration": "1d"},
                {"kind": "dead", "tank": "well", "at": "3d", "duration": "5h"},
            ],
        }
    )
    flows = {"duration": "5d", "storms": True, "scenario": scenario, "guard": guard}
    env = PumpEnv("storm-station", penalties=Penalties(overflow_m3=2, start=3), **WHOLE_RUN, **flows)
    seen, risk, cost = play(env, policy, seed=7)
    asked = []
    model = ModelController(env.plant, lambda vector: asked.append(vector) or policy(vector))
    (result,) = run(env.plant, model, seed=7, **flows).results
    np.testing.assert_array_equal(seen, asked)
    assert -cost == pytest.approx(result.cost + 3 * result.starts, rel=1e-12)
    assert -risk == pytest.approx(2 * result.overflow_m3)
    assert guard or result.overflow_m3 > 0


def test_shortfall_and_time_under_the_reserve_are_the_risk():
    penalties = Penalties(shortfall_m3=2, below_reserve_h=5)
    env = PumpEnv("supply-reservoir", duration="5d", penalties=penalties, **WHOLE_RUN)
    _, risk, cost = play(env, lambda vector: 0)
    (result,) = run(env.plant, ModelController(env.plant, lambda _: 0), duration="5d", guard=False).results
    assert result.shortfall_m3 > 0
    assert (-risk, cost) == pytest.approx((2 * result.shortfall_m3 + 5 * result.below_reserve_s / 3600, 0))


def test_a_log_is_played_across_its_gap_as_replay_plays_it(log):
    def policy(vector):
        return int(vector[0] > 0.4)

    env = PumpEnv("storm-station", log=log, **WHOLE_RUN)
    for _ in range(2):
        seen, _, cost = play(env, policy, seed=None)
        assert len(seen) == 5 * 96
        assert -cost == pytest.approx(
            replay(env.plant, log, ModelController(env.plant, policy), guard=False).results[0].cost
        )


def test_the_studies_rewards_follow_their_formulas():
    poster = PumpEnv("poster", reward="poster", k=0.2, random_start=False)
    poster.reset(seed=0)
    vector, _, _, _, info = poster.step(5)
    assert info["risk"] == pytest.approx(17.5 - 30 * vector[0], abs=0.001)
    assert info["cost"] == pytest.approx(-0.2 * (30 - 17.5) * (36 - 17.5) * 6 * 0.5 * 0.114, rel=1e-4)
    thesis = PumpEnv("thesis-basic")
    before, (after, reward, *_) = thesis.reset(seed=3)[0], thesis.step(1)
    assert reward == pytest.approx((20 * before[0] - 10) ** 2 - (20 * after[0] - 10) ** 2, abs=0.02)


@pytest.mark.parametrize("logged", [False, True])
def test_the_vector_equals_gymnasiums_own_vector_of_single_environments(logged, log):
    options = {"plant": "storm-station", "log": log} if logged else {"plant": "poster", "duration": 400}
    ours, theirs = (
        gymnasium.make_vec(ENV_ID, 3, mode, episode_steps=70, **options)
        for mode in ("vector_entry_point", "sync")
    )
    assert isinstance(ours, PumpVectorEnv)
    np.testing.assert_array_equal(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    ours.action_space.seed(0)
    ends = 0
    for _ in range(600):  # past the end of each run
        actions = ours.action_space.sample()
        stepped = ours.step(actions)
        np.testing.assert_equal(stepped[:4], theirs.step(actions)[:4])
        np.testing.assert_array_equal(stepped[4]["risk"] + stepped[4]["cost"], stepped[1])
        ends += stepped[3].sum()
    assert ends >= 24


def test_episodes_begin_at_new_levels_that_are_not_mistaken_for_inflow():
    env = PumpVectorEnv("storm-station", 50, episode_steps=4)
    env.reset(seed=0)
    for _ in range(4):
        last = env.step(np.ones(50))[0]
    first = env.step(np.ones(50))[0]
    assert first[:, 0].min() < 0.1 and first[:, 0].max() > 0.9
    np.testing.assert_array_equal(first[:, 2], last[:, 2])
    some = env.reset(options={"reset_mask": np.arange(50) < 10})[0]
    assert (some[:, 0] != first[:, 0]).tolist() == [True] * 10 + [False] * 40


def test_discrete_actions_turn_up_one_pump_after_another():
    assert Encoding(load_plant("storm-station")).settings(2) == [1, 1, 0]
    assert Encoding(load_plant("poster")).settings(3) == [0.3]
    assert Encoding(load_plant("poster"), "continuous").settings([1.7]) == [1]


@pytest.mark.parametrize("action", [-1, 4, 1.5, np.nan, None, "on", [1, 1]])
def test_a_wrong_action_is_refused_and_moves_nothing(action):
    env, untouched = PumpEnv("storm-station"), PumpEnv("storm-station")
    for each in (env, untouched):
        each.reset(seed=0)
    with pytest.raises(InputError, match="whole numbers from 0 to 3"):
        env.step(action)
    np.testing.assert_equal(env.step(1), untouched.step(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "costs"}, "Did you mean cost"),
        ({"reward": "thesis"}, "target_level_m"),
        ({"actions": "box"}, "discrete, continuous"),
        ({"storm": True}, "no option storm. Did you mean storms"),
        ({"k": np.nan}, "k must be finite"),
        ({"episode_steps": 0}, "at least 1"),
        ({"penalties": Penalties(start=-1)}, "not negative"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        PumpEnv("poster", **options)


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_the_options_that_other_libraries_pass_are_understood():
    env = gymnasium.make(ENV_ID, render_mode="rgb_array")  # as Stable-Baselines3's make_vec_env does
    assert env.reset(seed=0)[0] in env.observation_space
    envs = gymnasium.make_vec(ENV_ID, 2, max_episode_steps=3)
    envs.reset(seed=0)
    assert [envs.step([0, 0])[3].all() for _ in range(4)] == [False, False, True, False]


def test_misuse_raises_and_never_reaches_compiled_code():
    with pytest.raises(InputError, match="reset"):
        PumpEnv("poster").step(0)
    with pytest.raises(InputError, match="is for Poster tank"):
        Encoding(load_plant("poster")).vector(Observation(load_plant("storm-station")))


def test_a_copy_shares_no_memory_with_its_original():
    env = PumpEnv("poster", regime="high")
    twin = copy.deepcopy(env)
    for each in (env, twin):
        each.reset(seed=1)
    np.testing.assert_equal([env.step(3) for _ in range(3)], [twin.step(3) for _ in range(3)])


def test_the_ppo_example_trains_and_runs_the_same_through_run_and_hil(tmp_path, monkeypatch):
    from pumptwin.api.hil import hil

    example = Path(__file__).parents[2] / "examples" / "ppo.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["ppo.py", "storm-station", "--seconds", "1"])
    runpy.run_path(str(example), run_name="__main__")
    (direct,), (wired,) = (go("storm-station", f"{example}:Ppo", duration="8h").results for go in (run, hil))
    assert "last_error" not in direct.notes["guard"]
    assert direct.cost > 0
    assert (wired.cost, wired.starts, wired.tanks) == (direct.cost, direct.starts, direct.tanks)


def test_gymnasium_finds_it_by_the_name_in_the_guide():
    assert isinstance(gymnasium.make("pumptwin.environments:PumpTwin-v0", plant="poster").unwrapped, PumpEnv)
