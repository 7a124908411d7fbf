import json

import numpy as np
import pytest

from controllers.papers import actor_critic, q_learning
from controllers.papers.vote import Vote
from controllers.switches import LevelSwitches
from pumptwin.api.explain import explain
from pumptwin.report import policy_maps
from pumptwin.report.page import Chart
from twin.conditions import generated
from twin.errors import InputError
from twin.model.plant import load_plant

POSTER = load_plant("poster")


@pytest.fixture(scope="module")
def table():
    return q_learning.train(POSTER, generated(POSTER, "1d"), updates=500_000)


@pytest.fixture(autouse=True)
def small_maps(monkeypatch):
    monkeypatch.setattr(policy_maps, "LEVELS", 11)


def charts(document):
    return {
        section.title: [block.figure["data"][0] for block in section.blocks if isinstance(block, Chart)]
        for section in document.slow_sections(None)
    }


def test_the_sentence_quotes_the_tables_own_values_and_visits(table):
    found = explain(table, level=20.04).to_dict()
    values, visits = table.arrays["values.0"][0, 200], table.arrays["visits.0"][0, 200]
    assert found["settings"] == {"pump": 0}
    assert f"at 20 m it chooses 0%: Q-value {values[0]:.3g} (tried {visits[0]} times)" in found["reason"]
    assert [each["visits"] for each in found["weighed"][0]["alternatives"]] == visits.tolist()


def test_a_state_never_seen_is_called_so_and_the_guard_hands_over():
    found = explain(q_learning.train(POSTER, generated(POSTER, "1h"), updates=1), level=26).to_dict()
    assert "never seen" in found["reason"]
    assert {each["value"] for each in found["weighed"][0]["alternatives"]} == {None}
    assert found["guard"]["overrides"]
    assert found["guard"]["settings"] == {"pump": 1}


def test_the_guard_says_when_it_would_override(table):
    assert not explain(table, level=15).to_dict()["guard"]["overrides"]
    flooded = explain(table, level=22, inflow=8).to_dict()
    assert (flooded["settings"], flooded["guard"]["settings"]) == ({"pump": 0}, {"pump": 1})
    assert explain(table, level=22, inflow=8, guard=False).to_dict()["guard"] is None


def test_each_voter_has_a_ballot_and_switches_remember_running(table):
    vote = Vote([LevelSwitches(), table, LevelSwitches({"pump": (12, 5)})], ["plc", "table", "eager"])
    for running, plc in ((False, 0), (True, 1)):
        found = explain(POSTER, vote, level=15, running=running).to_dict()
        ballots = {ballot["controller"]: ballot["settings"]["pump"] for ballot in found["ballots"]}
        assert ballots == {"plc": plc, "table": 0, "eager": 1}
        assert found["settings"] == {"pump": plc}


def test_a_users_controller_sees_the_state_that_was_asked_about():
    class Echo:
        def decide(self, seen):
            self.seen = (
                seen.weekday,
                seen.time_of_day_s,
                seen.levels_m,
                seen.inflows_m3s,
                seen.price_per_kwh,
            )
            return 0.0

    explain("storm-station", echo := Echo(), level={"well": 2.5}, time="Sat 17:30", inflow="0.9")
    assert echo.seen == (5, 63_000, [2.5], [0.9], 0.36)


def test_a_float_that_overrules_the_controller_is_mentioned():
    found = explain(POSTER.changed(tanks={"tank": {"high_float_m": 20}}), level=21).to_dict()
    assert found["protections"] == ["The high float of tank is reached, and it overrules every controller."]


def test_the_policy_map_of_level_switches_is_a_step():
    (line,) = charts(explain("poster"))["Policy map"]
    assert dict(zip(line["x"], line["y"], strict=True)) == {3 * n: 100 * (3 * n > 25) for n in range(11)}


def test_the_policy_map_counts_pumps_and_agrees_with_explain_at_any_time():
    class Thrifty:
        def decide(self, observation):
            cheap = observation.price_per_kwh < 0.1
            return [float(observation.levels_m[0] > 2), float(cheap), 0.0]

    band = {"from": "06:40", "to": "06:55", "price_per_kwh": 0.05}
    plant = load_plant("storm-station").changed(tariff={"bands": [band]})
    (drawn,) = charts(explain(plant, Thrifty(), guard=False))["Policy map"]
    for time, pumps in (("06:39", 1), ("06:40", 2), ("06:45", 2), ("06:54", 2), ("06:55", 1)):
        column = np.searchsorted(drawn["x"], int(time[:2]) + int(time[3:]) / 60 + 1e-9) - 1
        asked = explain(plant, Thrifty(), level=drawn["y"][3], time=time, guard=False).to_dict()["settings"]
        assert drawn["z"][3, column] == sum(asked.values()) == pumps


@pytest.mark.parametrize(
    ("agent", "options"), [(q_learning, {"updates": 3e6}), (actor_critic, {"samples": 3e4})]
)
def test_opening_is_worth_more_below_the_target_and_less_above(agent, options):
    plant = load_plant("thesis-demand").changed(valves={"inlet": {"positions": "binary"}})
    policy = agent.train(plant, generated(plant, "30d"), **options)
    surface = charts(explain(policy))[f"Values of {policy.agent}"][0]["z"]
    assert surface.shape == (11, 240)
    assert np.all(surface[:4] > 1) and np.all(surface[7:] < -1)


@pytest.mark.parametrize(
    ("plant", "state", "cause"),
    [
        ("poster", {"level": 31}, "from 0 to 30 m"),
        ("poster", {"level": "nan"}, "takes a number"),
        ("poster", {"level": "tonk=3"}, "Did you mean tank"),
        ("poster", {"time": "25:00"}, "not a time"),
        ("sewer-network", {"inflow": 1}, "--inflow TANK=1"),
        ("missing.policy", {}, "no such policy file"),
    ],
)
def test_a_bad_state_is_refused_with_its_cause(plant, state, cause):
    with pytest.raises(InputError, match=cause):
        explain(plant, **state)


def test_the_command_prints_the_choice_and_writes_the_maps(table, cli, tmp_path):
    table.save(tmp_path / "table")
    done = cli("explain", "table", "--level", "27", "--out", "why")
    assert "table asks for pump 100%" in done.stdout
    assert "100% (chosen)" in done.stdout
    assert json.loads((tmp_path / "why/summary.json").read_text())["state"]["levels_m"] == {"tank": 27}
    assert "Policy map" in (tmp_path / "why/report.html").read_text(encoding="utf-8")
