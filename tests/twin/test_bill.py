"""The demand charge, and the prices that a controller may know."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from controllers.envs.encoding import Encoding
from controllers.switches import LevelSwitches
from tests.twin.stations import Script, Watcher
from tests.twin.test_prices import HELSINKI, PEAK, steady
from twin.clock import DAY_MS, HOUR_MS, WEEK_MS, instant_ms, local_time
from twin.conditions import Conditions, generated
from twin.series import Series
from twin.simulation import Twin, simulate

CHARGE = {"price_per_kw": 8}


def billed(plant, start, duration, controller=None):
    return simulate(plant, generated(plant, duration, start=start), controller or LevelSwitches(), trace=True)


@pytest.mark.parametrize(
    ("start", "duration", "months"),
    [
        ("2024-02-01", "29d", 1),
        ("2024-03-01", "743h", 1),  # the clocks go forward
        ("2024-04-11", "3d", 0.1),
        ("2024-12-31", "2d", 2 / 31),
    ],
)
def test_each_month_pays_its_share_of_its_peak(start, duration, months):
    result = billed(steady(HELSINKI, price_per_kwh=0.1, demand_charge=CHARGE), start, duration)
    assert result.demand_cost == approx(800 * months)
    assert result.cost == approx(0.1 * result.energy_kwh + result.demand_cost)
    assert result.trace.frame()["cost"].sum() == approx(result.cost)


@pytest.mark.parametrize(
    ("settings", "charge", "peak_kw"),
    [
        ((1, 0), {}, 100 / 3),
        ((0, 0, 1, 1, 1, 0), {}, 200 / 3),  # fifteen minutes, but not those of the clock
        ((0, 0, 1, 1, 1, 0), {"window_min": 30}, 50),
    ],
)
def test_the_peak_is_a_mean_over_the_clocks_window(settings, charge, peak_kw):
    watcher = Watcher("month_peak_kw", *settings)
    result = billed(steady(demand_charge=CHARGE | charge), "2024-04-30", "25h", watcher)
    assert result.cost == result.demand_cost == approx(8 * peak_kw / 30)
    assert watcher.seen["month_peak_kw"][0] == 0
    assert watcher.seen["month_peak_kw"][287:289] == approx([peak_kw, 0])  # a new month forgets it


@given(st.sampled_from([60, 420, 900, 4200]), st.integers(0, 2**32))
def test_the_charge_is_that_of_a_meter_that_reads_each_minute(step_s, seed):
    running = np.random.default_rng(seed).integers(0, 2, 30_000 // step_s * 2)
    plant = steady(demand_charge=CHARGE).changed(step_s=step_s)
    result = billed(plant, "2024-04-30 20:07", len(running) * step_s, Script(*running.tolist()))
    minutes_kw = np.append(np.zeros(7), np.repeat(100.0 * running, step_s // 60))
    april, may = minutes_kw[:240], minutes_kw[240:]
    peaks_kw = [np.add.reduceat(each, range(0, len(each), 15)).max() / 15 for each in (april, may)]
    assert result.demand_cost == approx(8 * (peaks_kw[0] * 233 / 30 + peaks_kw[1] * len(may) / 31) / 1440)


def test_a_snapshot_keeps_the_months_peak():
    plant = steady(demand_charge=CHARGE)
    twin = Twin(plant, generated(plant, "2d"), Script(1, 1, 1, 0))
    twin.run(until_ms=twin.time_ms + DAY_MS)
    (other := copy.deepcopy(twin)).run()
    assert other.result().demand_cost == approx(800 * 2 / 31)


def day_ahead(start, days, zone=HELSINKI, **tariff):
    start_ms = instant_ms(start, zone)
    edges_ms = start_ms + np.arange(24 * days + 1) * HOUR_MS
    prices = Series(edges_ms, np.random.default_rng(1).random(24 * days))
    plant = steady(zone, log="prices.csv", **tariff).changed(step_s=1800)
    return plant, Conditions(start_ms, int(edges_ms[-1]), prices=prices)


def observations(plant, conditions):
    twin, encoding = Twin(plant, conditions), Encoding(plant, price_hours=48)
    while seen := twin.observe():
        yield seen.time_ms, pickle.dumps(seen.prices), encoding.vector(seen).tobytes(), seen.price_per_kwh
        twin.apply(0)


@pytest.mark.parametrize("day", ["2024-03-31", "2024-04-01", "2024-10-27", "2024-10-28"])
@pytest.mark.parametrize("published_at", ["13:00", "17:30"])
def test_prices_that_are_not_yet_published_change_no_observation(day, published_at):
    date = np.datetime64(day)
    plant, conditions = day_ahead(str(date - 3), 5, published_at=published_at)
    prices, published_ms = conditions.prices, instant_ms(f"{date - 1} {published_at}", HELSINKI)
    changed = Series(prices.edges_ms, prices.values + (prices.edges_ms[:-1] >= instant_ms(day, HELSINKI)))
    pairs = zip(
        observations(plant, conditions), observations(plant, replace(conditions, prices=changed)), strict=True
    )
    differing = [first for first, second in pairs if first != second]
    assert differing[0][0] == published_ms


def test_an_observation_gives_every_published_price():
    plant, conditions = day_ahead("2024-03-29", 4)
    watcher = Watcher("time prices", 0)
    simulate(plant, conditions, watcher)
    for time, prices in list(zip(*watcher.seen.values(), strict=True))[:120]:
        until = local_time(prices.edges_ms[-1], HELSINKI)
        assert prices.edges_ms[0] == time.timestamp() * 1000
        assert ((until.date() - time.date()).days, until.hour) == (1 + (time.hour >= 13), 0)
        assert prices.values.tolist() == conditions.prices.at(prices.edges_ms[:-1]).tolist()
        assert not np.shares_memory(prices.values, conditions.prices.values)


def test_a_copy_of_an_observation_holds_only_the_published_prices():
    plant, conditions = day_ahead("2024-05-01", 4)
    seen = Twin(plant, conditions).observe()
    assert conditions.prices.values[24].tobytes() not in pickle.dumps(seen)
    assert copy.copy(seen).prices.values.tolist() == conditions.prices.values[:24].tolist()


def test_a_fixed_tariff_is_known_a_week_ahead_all_through_a_long_run():
    plant = steady(price_per_kwh=0, bands=[PEAK]).changed(step_s=86_400)
    watcher = Watcher("prices", 0)
    simulate(plant, generated(plant, "2y"), watcher)
    assert {(np.ptp(each.edges_ms), each.integral()) for each in watcher.seen["prices"]} == {
        (WEEK_MS, 28 * 3600)
    }


def test_an_environments_vector_holds_the_published_hours_and_the_peak():
    plant, conditions = day_ahead("2024-05-01", 4, demand_charge=CHARGE)
    twin, encoding = Twin(plant, conditions), Encoding(plant, price_hours=30)
    twin.observe()
    twin.apply(1)
    shown = dict(zip(encoding.names, encoding.vector(twin.observe()).tolist(), strict=True))
    values = conditions.prices.values
    assert [shown[f"prices.{hour}"] for hour in range(30)] == approx(
        [*(values[:23] + values[1:24]) / 2, *[0] * 7]
    )
    assert (shown["prices.published"], shown["power.month_peak"]) == approx((23 / 30, 1))
