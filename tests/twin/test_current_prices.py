"""A price file that is downloaded again while a plant runs."""

from itertools import count

import numpy as np
import pytest
from pytest import approx

from tests.twin.test_prices import PEAK, steady
from twin.clock import DAY_MS, WEEK_MS, instant_ms
from twin.current_prices import CurrentPrices


def ms(when):
    return instant_ms(f"2024-05-{when}", "UTC")


def download(file, days, price=lambda day, hour: day + hour / 100):
    rows = [f"2024-05-{day:02} {hour:02}:00,{price(day, hour)}" for day in days for hour in range(24)]
    file.write_text("\n".join(["time,price (EUR/kWh)", *rows]))


@pytest.fixture
def file(tmp_path):
    download(tmp_path / "prices.csv", [6, 7])
    return tmp_path / "prices.csv"


def current(file, **tariff):
    return CurrentPrices(steady(log=file, **tariff), clock=count().__next__)


def price(prices, when):
    return prices.covering(ms(when), ms(when)).at(np.array([ms(when)]))[0]


def test_a_new_download_adds_to_the_prices_that_it_leaves_out(file):
    prices = current(file, price_per_kwh=100)
    assert not prices.refresh()
    assert not prices.alarm(ms("07 12:59"))
    assert (
        prices.alarm(ms("07 13:00"))
        == "prices.csv has no price from 2024-05-08 00:00, so the usual prices stand in."
    )
    assert price(prices, "08 05:30") == approx(106.55)
    download(file, [8])
    assert prices.refresh()
    assert not prices.alarm(ms("07 13:00"))
    assert [price(prices, "08 05:30"), price(prices, "06 01:00")] == approx([108.05, 106.01])


def test_usual_prices_are_those_of_the_same_kind_of_day_with_the_bands_on_top(file):
    download(file, range(1, 15), lambda day, hour: hour if day % 7 in (4, 5) else 50 + hour)
    prices = current(file, bands=[PEAK], holidays=["2024-05-21"])
    assert [price(prices, when) for when in ("20 03:00", "21 03:00", "25 18:00")] == [53, 3, 19]
    assert prices.logged().edges_ms[-1] == ms("15")


def test_a_market_whose_day_ends_an_hour_early_raises_no_alarm_until_that_hour(file):
    prices = current(file, timezone="UTC+1", published_at="24:00")
    assert not prices.alarm(ms("07 22:59"))
    assert "no price from 2024-05-07 23:00" in prices.alarm(ms("07 23:00"))


def test_a_hole_in_the_file_is_filled_and_raises_the_alarm(file):
    download(file, [6, 8, 9])
    prices = current(file)
    assert "no price from 2024-05-07 00:00" in prices.alarm(ms("07 06:00"))
    assert "no price for now" in prices.alarm(ms("01 06:00"))
    assert not np.isnan(prices.covering(ms("01"), ms("09")).values).any()


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_text("<html>Too many requests"), lambda file: file.unlink()]
)
def test_a_failed_download_leaves_the_earlier_prices(file, spoil):
    prices = current(file)
    spoil(file)
    assert not prices.refresh()
    assert "the earlier ones stand" in prices.alarm(ms("06 06:00"))
    assert price(prices, "06 06:00") == 6.06
    download(file, [7, 8, 9])
    assert prices.refresh()
    assert not prices.alarm(ms("06 06:00"))


def test_a_fixed_tariff_always_reaches_a_week_ahead():
    prices = CurrentPrices(steady(price_per_kwh=0, bands=[PEAK]))
    for now_ms in range(ms("01"), ms("20"), DAY_MS // 3):
        assert prices.covering(now_ms, now_ms).between(now_ms, now_ms + WEEK_MS).integral() == 28 * 3600
    assert not prices.refresh()
    assert not prices.alarm(ms("01"))
