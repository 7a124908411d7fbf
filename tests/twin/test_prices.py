"""What a steady 100 kW costs, under price files as markets publish them and tariffs as utilities get them."""

from pathlib import Path

import pytest
from pytest import approx

from controllers.switches import LevelSwitches
from twin.conditions import generated
from twin.errors import InputError
from twin.model.plant import Plant
from twin.simulation import simulate

LOGS = Path(__file__).with_name("price_logs")
HELSINKI, SYDNEY, LONDON, OSLO = "Europe/Helsinki", "Australia/Sydney", "Europe/London", "Europe/Oslo"
PEAK = {"from": "17:00", "to": "21:00", "price_per_kwh": 1}


def steady(zone="UTC", **tariff):
    pump = {"to": "lake", "source_m": 0, "outlet_m": 10, "flow_m3s": 1, "efficiency": 0.981}
    return Plant.model_validate(
        {
            "timezone": zone,
            "step_s": 300,
            "tanks": {"lake": {"area_m2": 1e9, "height_m": 5, "initial_level_m": 0}},
            "pumps": {"p1": pump | {"start_level_m": 3, "stop_level_m": 4}},
            "tariff": tariff | ({"log": str(LOGS / tariff["log"])} if "log" in tariff else {}),
        }
    )


def cost(plant, start, duration="24h"):
    return simulate(plant, generated(plant, duration, start=start), LevelSwitches()).cost


@pytest.mark.parametrize(
    ("zone", "tariff", "start", "duration", "expected"),
    [
        (HELSINKI, {"log": "price_cet.csv"}, "2024-03-13 19:00", "1h", 100),
        (
            SYDNEY,
            {"log": "price_ending.csv", "unit": "AUD/MWh", "stamps": "end", "timezone": "UTC+10"},
            "2024-03-13 17:00",
            "1h",
            100,
        ),
        (HELSINKI, {"log": "price_cents.csv"}, "2024-03-13", "24h", 240),
        (OSLO, {"log": "price_hours.csv"}, "2024-03-13", "24h", 120),
        (LONDON, {"log": "price_dates.csv", "date_order": "dmy"}, "2024-03-01", "24h", 240),
        (OSLO, {"log": "price_hours.csv", "true_unit": "c/kWh"}, "2024-03-13", "24h", 1200),
        (OSLO, {"log": "price_hours.csv", "price_per_kwh": 0.1}, "2024-03-13", "24h", 360),
        (OSLO, {"log": "price_hours.csv", "bands": [PEAK | {"from": "17:30"}]}, "2024-03-13", "24h", 470),
        (OSLO, {"log": "price_hours.csv", "price_per_kwh": 0.1, "bands": [PEAK]}, "2024-03-13", "24h", 720),
    ],
)
def test_a_price_log_gives_the_right_cost(zone, tariff, start, duration, expected):
    assert cost(steady(zone, **tariff), start, duration) == approx(expected)


@pytest.mark.parametrize(
    ("tariff", "remedy"),
    [
        ({"log": "price_dates.csv"}, r"\[tariff\] date_order"),
        ({"log": "price_ending.csv"}, r"\[tariff\] unit"),
        ({"log": "price_hours.csv", "unit": "EUR/kWh"}, r"\[tariff\] true_unit"),
        ({"log": "price_hours.csv", "currency": "NOK"}, r"is in EUR, but \[tariff\] currency is NOK"),
    ],
)
def test_an_unclear_price_log_names_a_key_of_the_tariff(tariff, remedy):
    with pytest.raises(InputError, match=remedy) as raised:
        generated(steady(**tariff))
    assert " --" not in str(raised.value)


def test_one_area_is_read_from_a_file_of_two(shared_data):
    options = {"column": "SpotPriceEUR", "unit": "EUR/MWh", "where": {"PriceArea": "SE4"}, "timezone": "UTC"}
    plant = steady(
        "Europe/Stockholm", log=shared_data / "energinet_prices.csv", price_per_kwh=0.05, **options
    )
    assert cost(plant, "2024-12-31 22:00", "2h") == approx(0.797 + 0.174 + 10)


@pytest.mark.parametrize(
    ("keys", "holidays", "start", "duration", "peak_hours"),
    [
        ({"months": "nov-mar"}, [], "2024-03-30", "4d", 8),
        ({"months": [4, 5]}, [], "2024-03-30", "3d", 4),
        ({"months": "april", "from": "22:00", "to": "02:00"}, [], "2024-03-31 12:00", "1d", 2),
        ({"days": "weekdays"}, [], "2024-03-25", "12d", 40),
        ({"days": "weekdays"}, "DK", "2024-03-25", "12d", 28),  # Thursday, Friday and Monday of Easter
        ({"days": "weekdays"}, ["dk", "2024-03-26"], "2024-03-25", "12d", 24),
        ({"days": "sun"}, "DE-BY", "2025-01-06", "7d", 8),
        ({"days": "sun"}, "DE", "2025-01-06", "7d", 4),
    ],
)
def test_bands_follow_seasons_and_holidays(keys, holidays, start, duration, peak_hours):
    plant = steady("Europe/Copenhagen", price_per_kwh=0, bands=[PEAK | keys], holidays=holidays)
    assert cost(plant.changed(), start, duration) == approx(100 * peak_hours)


def test_a_band_without_times_takes_whole_days():
    plant = steady(price_per_kwh=0, bands=[{"months": "jun", "price_per_kwh": 1}])
    assert cost(plant, "2024-05-31", "32d") == approx(100 * 24 * 30)


def test_bands_of_different_seasons_may_share_their_hours():
    bands = [PEAK | {"months": "oct-mar"}, PEAK | {"months": "apr-sep", "price_per_kwh": 0.5}]
    assert cost(steady(price_per_kwh=0, bands=bands), "2024-09-30", "2d") == approx(600)
    with pytest.raises(ValueError, match="overlaps an earlier one in Mar"):
        steady(price_per_kwh=0, bands=[*bands, PEAK | {"months": "mar"}])
