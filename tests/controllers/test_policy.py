"""A policy's file shows when it is damaged, and a policy says when it meets other prices."""

from dataclasses import replace
from pathlib import Path

import pytest

from controllers.guard import Guard
from controllers.policy import load_policy
from twin.conditions import generated
from twin.errors import InputError
from twin.simulation import simulate

RELEASED = Path(__file__).parents[1] / "format_1"


def test_any_changed_byte_is_found(tmp_path):
    load_policy(RELEASED / "planner.policy").save(path := tmp_path / "policy")
    whole = path.read_bytes()
    assert load_policy(path).agent == "planner"
    for place in (
        whole.index(b"0.", whole.index(b"price_per_kwh")),
        *range(len(whole) - 3000, len(whole), 97),
    ):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(InputError, match="damaged"):
            load_policy(path)


@pytest.mark.parametrize("agent", ["planner", "actor-critic"])
def test_a_zeroed_block_is_found_in_a_policy_without_a_checksum(tmp_path, agent):
    whole = (RELEASED / f"{agent}.policy").read_bytes()
    for end in range(len(whole), 4096, -1500):
        (tmp_path / "policy").write_bytes(whole[: end - 4096] + bytes(4096) + whole[end:])
        with pytest.raises(InputError, match="damaged"):
            load_policy(tmp_path / "policy")


def test_a_run_says_when_the_tariff_is_not_the_one_trained_on():
    policy = load_policy(RELEASED / "planner.policy")
    night = policy.plant.changed(tariff={"bands": [{"from": "01:00", "to": "05:00", "price_per_kwh": 9}]})
    same, other = (simulate(plant, generated(plant, "1h"), Guard(policy)) for plant in (policy.plant, night))
    assert same.alarms == [] and "tariff" in other.alarms[0]


def test_a_zeroed_block_is_found_in_q_values_without_a_checksum(tmp_path):
    whole = (RELEASED / "q-learning.policy").read_bytes()  # two arrays of 704 bytes
    for end in range(len(whole), len(whole) - 800, -100):
        (tmp_path / "policy").write_bytes(whole[: end - 512] + bytes(512) + whole[end:])
        with pytest.raises(InputError, match="damaged"):
            load_policy(tmp_path / "policy")


def test_another_price_log_or_demand_charge_is_another_tariff(tmp_path):
    for name, text in {"a.csv": "1", "copy.csv": "1", "b.csv": "2"}.items():
        (tmp_path / name).write_text(text)
    policy = load_policy(RELEASED / "planner.policy")
    policy = replace(policy, plant=policy.plant.changed(tariff={"log": str(tmp_path / "a.csv")}))

    def said(**tariff):
        return " ".join(policy.tariff_alarms(policy.plant.changed(tariff=tariff)))

    assert said() == said(log=str(tmp_path / "copy.csv")) == said(log="/elsewhere/a.csv") == ""
    assert "price log" in said(log=str(tmp_path / "b.csv"))
    assert "price log" in said(where={"PriceArea": "SE3"})
    assert "demand charge" in said(demand_charge={"price_per_kw": 8})
    assert "holidays" in said(holidays="DK")


def test_moving_a_switch_level_keeps_the_fit_though_it_moves_a_chosen_step():
    policy = load_policy(RELEASED / "planner.policy")
    policy = replace(policy, plant=policy.plant.changed(step_s=None))
    name, pump = next(iter(policy.plant.pumps.items()))
    narrow = policy.plant.changed(pumps={name: {"stop_level_m": pump.start_level_m - 0.02}})
    assert narrow.step_s < policy.plant.step_s
    policy.check_fits(narrow)
    with pytest.raises(InputError, match="does not fit"):
        policy.check_fits(narrow.changed(step_s=narrow.step_s))
