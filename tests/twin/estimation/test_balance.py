"""The array functions, without a plant or a log."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twin.estimation.balance import Balance, estimate_capacities, fit_noise, smooth
from twin.estimation.switch_events import Duty, find_switches

AREA_M2 = 50.0


def tank_under_switches(capacity_m3s, direction, step_s, seed):
    """Two days at one second, of a pump that works between 1 m and 2 m against a wavy flow."""
    flows = 0.4 * capacity_m3s * (1 + 0.5 * np.sin(np.arange(172_800) / 9000))
    level, on, levels, states = 1.5, 0.0, [], []
    for flow in flows.tolist():
        ahead = direction * (level - 1.5)
        on = 1.0 if ahead < -0.5 else 0.0 if ahead > 0.5 else on
        levels.append(level)
        states.append(on)
        level += direction * (on * capacity_m3s - flow) / AREA_M2
    times = np.arange(0.0, len(flows), step_s)
    duty = Duty(times, np.array(states[::step_s]))
    read = levels[::step_s] + np.random.default_rng(seed).normal(0, 0.01, len(times))
    mean, doubt = (each[:, None] for each in duty.means(times))
    gains, ones = np.full_like(mean, direction), np.ones(len(times))
    balance = Balance(
        times, read * AREA_M2, AREA_M2 * ones, [0], mean, doubt, gains, 0 * ones[1:], ones[1:] > 0
    )
    return balance, duty, flows[: int(times[-1])].reshape(-1, step_s).mean(axis=1)


@settings(max_examples=8)
@given(st.floats(0.03, 0.15), st.sampled_from([1, -1]), st.sampled_from([30, 120]), st.integers(0, 99))
def test_any_filling_or_emptying_pump_is_recovered_from_a_rating_far_off(
    capacity_m3s, direction, step_s, seed
):
    balance, duty, flows = tank_under_switches(capacity_m3s, direction, step_s, seed)
    found = estimate_capacities([balance], np.array([1.6 * capacity_m3s]))
    assert found.flows_m3s[0] == pytest.approx(capacity_m3s, rel=0.01)
    smoothed = smooth(balance, found.flows_m3s, fit_noise(balance, found.flows_m3s))
    assert np.abs(smoothed.unmetered_m3s + direction * flows).mean() < 0.02 * flows.mean()
    (switches,) = find_switches(balance, smoothed, found.flows_m3s, [duty])
    expected_m = 1.5 + np.where(switches.starts, -0.5, 0.5) * direction
    assert np.median(np.abs(switches.volumes_m3 / AREA_M2 - expected_m)) < 0.01


def test_pumps_that_always_switch_together_get_a_true_sum_and_a_large_error():
    one, _, _ = tank_under_switches(0.08, -1, 60, 0)
    doubled = {name: getattr(one, name).repeat(2, axis=1) for name in ("settings", "timing_sigma", "gains")}
    found = estimate_capacities([Balance(**vars(one) | doubled | {"pumps": [0, 1]})], np.array([0.05, 0.05]))
    assert found.flows_m3s.sum() == pytest.approx(0.08, rel=0.01)
    assert (found.errors_m3s > 0.01).all()
