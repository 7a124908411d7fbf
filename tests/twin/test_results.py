"""Time, prices and the indicators."""

import numpy as np
import pytest
from pytest import approx

import pumptwin
from controllers.switches import LevelSwitches
from tests.twin.stations import MONDAY_MS, PUMP, Script, Watcher, column, run, series, tank, well
from twin.conditions import generated, logged
from twin.errors import InputError
from twin.model.plant import load_plant
from twin.simulation import simulate

HOUR = 3600


def replay(plant, edges_s, flows_m3s, controller=None, trace=True):
    conditions = logged(plant, {"sewer": series(edges_s, flows_m3s)})
    return simulate(plant, conditions, controller or LevelSwitches(), trace=trace), conditions


def hourly_prices(bands, start, hours, timezone="UTC"):
    plant = well(step_s=HOUR, timezone=timezone, tariff={"price_per_kwh": 1, "bands": bands})
    return column(run(plant, hours, start=start), "price_per_kwh")


def test_level_statistics_are_over_the_ends_of_the_steps():
    levels = run(well(pump=None), 5).tanks["well"]
    assert (levels.mean_level_m, levels.std_level_m) == approx((5.03, 0.01 * 2**0.5))
    assert (levels.min_level_m, levels.max_level_m, levels.final_level_m) == approx((5, 5.05, 5.05))


def test_what_exceeds_the_height_is_overflow():
    result = run(well(9.925, pump=None), 10)
    assert (result.inflow_m3, result.overflow_m3, result.overflow_rate) == approx((10, 2.5, 0.3))


def test_time_under_the_reserve_counts_once_however_many_tanks_are_under():
    result = run(well(pump=None, tanks={"well": {"reserve_m": 5.035}, "b": tank(1, reserve_m=2)}), 10)
    assert (result.tanks["well"].below_reserve_s, result.below_reserve_s) == (30, 100)


@pytest.mark.parametrize(
    ("wet_hours", "spills"),
    [
        ([(0, 12)], 1),
        ([(0, 13)], 2),
        ([(0, 36)], 2),
        ([(0, 37)], 3),
        ([(0, 1), (5, 6), (11, 12)], 1),
        ([(0, 1), (13, 14), (35, 36)], 2),
        ([(0, 1), (36, 37), (47, 48)], 2),
        ([(0, 1), (36, 37), (48, 49)], 3),
    ],
)
def test_spills_follow_the_12_24_rule(wet_hours, spills):
    edges_s = np.ravel(wet_hours) * HOUR
    result, _ = replay(well(10, pump=None, step_s=600), edges_s, ([0.1, 0] * len(wet_hours))[:-1])
    assert result.spills == spills


def test_a_step_takes_the_mean_of_the_samples_that_it_spans():
    result, _ = replay(well(pump=None), [0, 14, 16, 50], [0.1, 1.1, 0.3])
    assert column(result, "well.inflow_m3s") == approx([0.1, 0.38, 0.3, 0.3, 0.3])


def test_a_gap_is_skipped_and_steps_are_cut_short_before_it_and_at_the_end():
    watcher = Watcher("time_ms elapsed_s levels_m", 1)
    result, conditions = replay(well(), [0, 25, 1000, 1013], [0.1, np.nan, 0.4], watcher)
    assert (conditions.duration_s, conditions.gap_s) == (38, 975)
    assert [(time_ms - MONDAY_MS) / 1000 for time_ms in watcher.seen["time_ms"]] == [0, 10, 20, 1000, 1010]
    assert watcher.seen["elapsed_s"] == [0, 10, 10, 5, 10]
    assert watcher.seen["levels_m"][3] == [4.975]
    assert (result.inflow_m3, result.pumped_m3, result.run_h * HOUR) == approx((7.7, 7.6, 38))


def test_a_gap_in_one_log_is_a_gap_for_all():
    plant = well(inflows={"creek": {"to": "well"}})
    flows = {"sewer": series([0, 20, 30, 100], [1, np.nan, 1]), "creek": series([10, 90], [2])}
    assert (logged(plant, flows).spans - MONDAY_MS).tolist() == [[10_000, 20_000], [30_000, 90_000]]


def test_a_band_belongs_to_the_day_on_which_it_begins():
    night = {"from": "23:00", "to": "02:00", "price_per_kwh": 5, "days": "weekdays"}
    prices = hourly_prices([night], "2024-01-05", 4 * 24)  # from a Friday
    assert np.flatnonzero(np.array(prices) == 5).tolist() == [0, 1, 23, 24, 25, 95]


def test_bands_follow_the_local_clock_through_its_changes():
    bands = [{"from": "02:00", "to": "04:00", "price_per_kwh": 5}]
    assert hourly_prices(bands, "2024-03-31", 5, "Europe/Berlin") == [1, 1, 5, 1, 1]
    assert hourly_prices(bands, "2024-10-27", 6, "Europe/Berlin") == [1, 1, 5, 5, 5, 1]


def test_bands_hold_over_years_and_before_1970():
    bands = [{"from": "06:00", "to": "12:00", "price_per_kwh": 5, "days": ["Sunday"]}]
    prices = hourly_prices(bands, "1968-01-01", 160 * 168)
    assert prices == ([1] * 150 + [5] * 6 + [1] * 12) * 160


def test_a_step_across_a_band_pays_the_mean_price():
    tariff = {"price_per_kwh": 1, "bands": [{"from": "00:01", "to": "01:00", "price_per_kwh": 4}]}
    result = run(well(step_s=90, tariff=tariff), 1, Script(1))
    assert result.cost == result.pumps["p1"].cost == approx(2 * result.energy_kwh)


def test_a_price_log_is_found_beside_the_plant_file(tmp_path):
    rows = ["time,price (EUR/MWh)", "2025-05-01 00:00,100", "2025-05-01 01:00,-20", "2025-05-01 02:00,300"]
    (tmp_path / "spot.csv").write_text("\n".join(rows))
    (tmp_path / "plant.toml").write_text(well(step_s=HOUR, tariff={"log": "spot.csv"}).to_toml())
    assert column(run(load_plant(tmp_path / "plant.toml"), 3), "price_per_kwh") == approx([0.1, -0.02, 0.3])


def test_a_coarse_trace_keeps_the_peaks_and_the_totals():
    plant, flows = well(), ([0, 100, 110, 130, 400, 450], [0, 30, 0, np.nan, 0.1])
    fine, _ = replay(plant, *flows)
    coarse, _ = replay(plant, *flows, trace=60)
    assert column(coarse, "duration_s") == [60, 60, 10, 50]
    assert max(column(coarse, "well.max_level_m")) == fine.tanks["well"].max_level_m == 8
    assert sum(column(coarse, "energy_kwh")) == approx(fine.energy_kwh)
    assert column(coarse, "p1.applied") == approx([0, 1 / 6, 1, 1])
    assert coarse == fine


def test_the_default_trace_is_bounded_and_a_huge_one_is_refused():
    plant = well(step_s=1)
    result = simulate(plant, generated(plant, "30d"), LevelSwitches(), trace=True)
    assert 100_000 < len(result.trace.frame()) < 300_000
    with pytest.raises(InputError, match="--trace-step"):
        simulate(plant, generated(plant, "10y"), LevelSwitches(), trace=1)


def test_meters_show_the_previous_step():
    watcher = Watcher("meters_m3s", 1, 0)
    run(well(inflow_m3s=0.12345678, meters={"in": {"of": "sewer"}, "out": {"of": "p1"}}), 3, watcher)
    assert watcher.seen["meters_m3s"] == [[0, 0], [0.1235, 0.2], [0.1235, 0]]


def test_the_inflow_estimate_sees_through_the_pumping():
    watcher = Watcher("inflows_m3s", *[1, 1, 1, 0, 0] * 20)
    run(well(inflow_m3s=0.137, pump=PUMP), 100, watcher)
    assert np.ravel(watcher.seen["inflows_m3s"][40:]) == approx(0.137, abs=0.003)


def test_a_year_of_short_steps_still_balances():
    plant = well(inflow_m3s=0.1234567, step_s=3)
    result = simulate(plant, generated(plant, "1y"), LevelSwitches())
    assert result.inflow_m3 == approx(0.1234567 * 365 * 86_400, rel=1e-14)
    assert result.balance_error_m3 < 1e-11 * result.inflow_m3


def test_the_storm_station_costs_what_an_independent_script_found(shared_data):
    (result,) = pumptwin.replay(
        "storm-station", shared_data / "dhi_wwtp.csv", unit="m3/h", start="2024-08-01"
    ).results
    assert (result.cost, result.inflow_m3) == (approx(68_494, rel=0.005), approx(6_023_528, abs=1))
    assert (result.overflow_m3, result.balance_error_m3 < 1e-9 * result.inflow_m3) == (0, True)


def test_the_supply_reservoir_costs_what_an_independent_script_found(shared_data):
    log = shared_data / "bwdf_inflow.xlsx"
    (result,) = pumptwin.replay("supply-reservoir", log, column="DMA 5", start="2022-07-01").results
    assert (result.cost, result.demand_m3) == (approx(73_489, rel=0.005), approx(1_907_789, abs=1))


def test_time_to_spill_is_the_least_room_over_the_inflow():
    assert run(well(pump=None), 10).tanks["well"].time_to_spill_s == approx(490 / 0.1)
    weir = {"w": {"from": "well", "crest_m": 7, "width_m": 1}}
    assert run(well(pump=None, weirs=weir), 10).tanks["well"].time_to_spill_s == approx(190 / 0.1)
    assert run(well(9.95, pump=None), 10).tanks["well"].time_to_spill_s == 0
    assert run(well(inflow_m3s=0, pump=None), 10).tanks["well"].time_to_spill_s is None


def test_a_filled_tank_counts_its_time_to_the_reserve():
    result = run(load_plant("supply-reservoir"), 10)
    assert result.tanks["reservoir"].time_to_spill_s == approx(2.5 * 900 / 0.079 - 300)


def test_peaks_are_of_all_pumps_together():
    result = run(well(7, pumps={"p2": PUMP}), 10)
    assert result.peak_flow_m3s == approx(0.4)
    assert result.peak_kw == approx(max(column(result, "energy_kwh")) * 360)


def test_time_outside_the_range_counts_both_sides():
    narrow = {"well": {"operating_range_m": [5.025, 5.065]}}
    assert run(well(pump=None, tanks=narrow), 10).tanks["well"].outside_range_s == 20 + 40
