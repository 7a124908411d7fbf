import numpy as np
import pytest
from pytest import approx

from controllers.switches import LevelSwitches
from tests.twin.stations import scenario, tank, well
from twin.conditions import generated
from twin.errors import InputError
from twin.simulation import simulate

MEANS = {"flow_m3s": None, "regime_means_m3s": {"low": 1, "normal": 2, "high": 4}, "switch_probability": 0.02}


def trace(plant, duration, **options):
    conditions = generated(plant, duration, **options)
    return simulate(plant, conditions, LevelSwitches(), trace=plant.step_s).trace.frame()


def inflow(keys, duration, step_s=300, **options):
    plant = well(inflow_m3s=1, pump=None, step_s=step_s, inflows={"sewer": keys})
    return trace(plant, duration, **options)["well.inflow_m3s"].to_numpy()


def storms(duration, regime=None, **keys):
    return inflow({}, duration, 900, regime=regime, scenario=scenario(storms={"daily_swing": 0} | keys)) - 1


@pytest.mark.parametrize(("regime", "mean_m3s"), [("low", 1), ("normal", 2), ("high", 4)])
def test_each_regime_has_its_mean_and_the_spread_of_its_gamma(regime, mean_m3s):
    flows = inflow(MEANS | {"gamma_shape": 16}, "120d", regime=regime)
    assert (flows.mean(), flows.std()) == approx((mean_m3s, mean_m3s / 4), rel=0.02)


def test_shifting_rain_switches_as_often_as_asked_and_favours_no_regime():
    flows = inflow(MEANS, "1y", regime="shifting")
    assert np.mean(np.diff(flows) != 0) == approx(0.02, rel=0.07)
    assert [np.mean(flows == mean) for mean in (1, 2, 4)] == approx([1 / 3] * 3, abs=0.04)


def test_a_regime_that_would_change_nothing_is_refused():
    with pytest.raises(InputError, match="regime_means_m3s"):
        generated(well(), regime="high")
    with pytest.raises(InputError, match="Did you mean high"):
        generated(well(), regime="hihg")


def test_a_seed_repeats_and_a_longer_run_begins_as_a_shorter_one():
    keys = {"gamma_shape": 4, "noise_m3s": 0.1, "spikes": {"per_day": 2, "flow_m3s": 3, "duration_s": 900}}
    short, long, other = (
        inflow(keys, days, seed=seed, scenario=scenario(storms={}))
        for days, seed in (("70d", 1), ("140d", 1), ("70d", 2))
    )
    assert np.array_equal(short, long[: len(short)])
    assert not np.array_equal(short, other)


def test_another_flow_leaves_the_first_alone():
    alone = well(inflows={"sewer": {"gamma_shape": 4}})
    joined = alone.changed(tanks={"b": tank(0)}, inflows={"a": {"to": "b", "flow_m3s": 1, "gamma_shape": 4}})
    assert trace(alone, "1h")["well.inflow_m3s"].equals(trace(joined, "1h")["well.inflow_m3s"])


def test_hourly_factors_tell_weekdays_from_weekends():
    flows = inflow({"hourly_factors": list(range(24)), "weekend_hourly_factors": [7] * 24}, "7d", 3600)
    assert flows == approx(list(range(24)) * 5 + [7] * 48)


def test_a_peak_is_a_bell_that_wraps_round_midnight():
    flows = inflow({"peaks": [{"at": "23:00", "flow_m3s": 2, "sigma_h": 2}], "weekend_peaks": []}, "7d")
    assert (flows[23 * 12], flows[12]) == approx((3, 1 + 2 * np.exp(-0.5)))
    assert flows[5 * 288 :] == approx(1)


def test_correlated_noise_keeps_its_sigma_and_forgets_in_its_time():
    flows = inflow({"noise_m3s": 0.1, "correlation_s": 1500}, "1y")
    assert (flows.std(), np.corrcoef(flows[5:], flows[:-5])[0, 1]) == approx((0.1, np.exp(-1)), rel=0.05)


def test_spikes_add_their_expected_volume():
    flows = inflow({"spikes": {"per_day": 6, "flow_m3s": 4, "duration_s": 1800}}, "1y")
    assert flows.mean() - 1 == approx(6 * 4 / 48, rel=0.06)


def test_storms_bring_the_volume_that_their_rate_peak_and_rise_imply():
    # A storm holds e^2 / 4 times its peak times its rise. Each of those is log-normal.
    storm_m3 = np.e**2 / 4 * 1.5 * 7200 * np.exp((0.5**2 + 0.15**2 + 0.4**2) / 2)
    assert storms("8y", per_week=4).mean() == approx(4 * storm_m3 / 604_800, rel=0.1)


def test_a_wetter_regime_brings_more_storms():
    assert storms("8y", "high").mean() / storms("8y", "low").mean() == approx(5, rel=0.25)


def test_clustering_bunches_the_storms():
    def dry_days(clustering):
        return np.mean(storms("4y", clustering=clustering).reshape(-1, 96).max(axis=1) < 0.01)

    assert dry_days(0.8) > dry_days(0) + 0.08


def test_inflows_meet_the_same_storms_and_demands_meet_none():
    flows = {"inflows": {"a": {"to": "b", "flow_m3s": 1}}, "demands": {"town": {"from": "b", "flow_m3s": 1}}}
    plant = well(step_s=900, tanks={"b": tank(0)}, **flows)
    frame = trace(plant, "1y", scenario=scenario(storms={}, flow_scale=2))
    assert 0.9 < np.corrcoef(frame["well.inflow_m3s"], frame["b.inflow_m3s"])[0, 1] < 1
    demand = frame["b.demand_m3s"]
    assert (demand.mean(), demand.min(), demand.arg_min() % 96 // 4 in (2, 3)) == (
        approx(2),
        approx(1.4, abs=0.01),
        True,
    )
