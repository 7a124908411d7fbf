"""No fault of a meter, logger or header is booked as water, and no storm is taken for a fault."""

import gzip
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import pumptwin
from twin.errors import InputError

CASES = Path(__file__).parent / "cases"


def log_of(cells, header="q (m3/h)", minutes=60):
    start = datetime(2024, 1, 1)
    rows = (f"{start + timedelta(minutes=minutes * row)},{cell}\n" for row, cell in enumerate(cells))
    return f"time,{header}\n" + "".join(rows)


def volume(log):
    return log.series["q"].integral()


@pytest.mark.parametrize(
    ("file", "options", "m3", "notes"),
    [
        ("total_dropout.csv", {"unit": "m3 total"}, 2400, {"implausible": 1}),
        ("total_coarse.csv", {"unit": "m3 total"}, 100, {}),
        ("quality_three_columns.csv", {"unit": "m3/h"}, 2400, {"missing": 1}),
        ("flow_fullscale.csv", {}, 2400, {"implausible": 2, "negative": 0, "missing": 0}),
        ("measure_column.txt", {"unit": "m3/h"}, 2400, {"column": "MEASURE"}),
        ("header_cet.csv", {}, 2400, {"first": "2024-03-13 00:00:00+01:00", "zone_from": "file"}),
        ("on_change.csv", {"max_gap": "4h"}, 2402, {"duration_s": 86_460}),
        ("hour_only.csv", {}, 2400, {}),
        ("flows.csv.gz", {}, 2400, {}),
        ("daily", {}, 4800, {"gaps": 0}),
    ],
)
def test_replay_books_the_right_volume(file, options, m3, notes):
    summary = pumptwin.replay(CASES / "well.toml", CASES / file, **options)
    assert summary.results[0].inflow_m3 == pytest.approx(m3, abs=0.5)
    assert vars(summary.conditions.log_notes["sewer"]).items() >= notes.items()


@pytest.mark.parametrize(
    ("file", "remedy"), [("total_coarse.csv", "--unit 'm3 total'"), ("on_change.csv", "--max-gap 4h")]
)
def test_replay_refuses_what_reads_two_ways(file, remedy):
    with pytest.raises(InputError, match=remedy):
        pumptwin.replay(CASES / "well.toml", CASES / file)


def random_flows(rng):
    """A daily pattern of any size, with noise and storms of up to 30 times as much."""
    rows = np.arange(rng.integers(30, 400))
    flows = (1 + 0.4 * np.sin(rows / 4)) * rng.lognormal(0, 0.1, len(rows))
    for peak in rng.choice(rows, rng.integers(0, 3)):
        flows += rng.uniform(2, 30) * np.exp(-(((rows - peak) / rng.uniform(1, 6)) ** 2))
    return (flows * 10 ** rng.uniform(0.5, 2.3)).round(2)


@pytest.mark.parametrize("fault", ["code", "quality", "dropout", "leap", "exchange", "daily reset"])
def test_a_few_corrupt_readings_change_the_volume_by_no_more_than_their_share(read, fault):
    rng = np.random.default_rng(len(fault))
    for _ in range(20):
        flows, options, header = random_flows(rng), {}, "q (m3/h)"
        runs = rng.integers(0, len(flows), rng.integers(1, 3))
        runs[0] = rng.choice(
            [0, runs[0], runs[0], len(flows) - 2]
        )  # the ends have a neighbour on one side only
        rows = np.union1d(runs, np.minimum(runs[0] + np.arange(rng.integers(1, 4)), len(flows) - 1))
        clean = flows
        if fault not in ("code", "quality"):
            clean = np.append(0, flows.cumsum()) + 10 ** rng.uniform(5.5, 7)
            options, header = {"unit": "m3 total"}, "meter (m3)"
        cells = clean.copy()
        if fault == "code":
            cells[rows] = rng.choice([99999, -9999, 65535, -32768, 999999, 4294967295, 1e9, 1e30])
        elif fault == "quality":
            header += ",Quality,OPCQuality"
            cells = [f"{9 * q},Good,24" if row in rows else f"{q},Good,192" for row, q in enumerate(flows)]
        elif fault == "dropout":
            cells[rows] = 0
        elif fault == "leap":
            cells[rows] *= rng.choice([10, 100])
        elif fault == "exchange":
            cells[rows[0] + 1 :] += rng.choice([-3e5, 5e6])
        else:
            rows = np.arange(24, len(cells), 24)
            cells -= cells[np.arange(len(cells)) // 24 * 24]
        assert volume(read(log_of(clean, header.split(",")[0]), **options)) == pytest.approx(flows.sum())
        # A reading bounds two intervals, which may be filled from the one before.
        share = sum(2 * flows[max(row - 3, 0) : row + 2].max() for row in rows)
        assert volume(read(log_of(cells, header), **options)) == pytest.approx(flows.sum(), abs=share)


@pytest.mark.parametrize(
    "storm",
    [
        [400, 999, 700],
        [6000, 9999, 9999, 7000],
        [2500],
        [20_000, 31_000, 12_000],
        [4000, 60_000, 99_999, 8000],
    ],
)
def test_a_storm_is_no_error_code_as_a_flow_or_in_a_total(read, storm):
    flows = [100, 110] * 12 + storm + [105] * 24
    assert volume(read(log_of(flows))) == pytest.approx(sum(flows))
    totals = np.cumsum([70_000, *flows])
    assert volume(read(log_of(totals, "meter"), unit="m3 total")) == pytest.approx(sum(flows))


@pytest.mark.parametrize("top", [1000, 4095, 10_000, 27_648])
def test_the_top_of_a_scale_far_above_all_else_is_no_flow(read, top):
    assert volume(read(log_of([20] * 12 + [top] + [20] * 11))) == pytest.approx(480)


@pytest.mark.parametrize(
    ("header", "usual", "other"),
    [
        ("Quality", "Good", "Estimated"),
        ("Status", "OK", "High alarm"),
        ("Status", "OK", "Stopped"),
        ("p1 status", "OK", "Tripped"),
    ],
)
def test_a_word_that_does_not_doubt_a_reading_keeps_it(read, header, usual, other):
    cells = [f"100,{usual}", f"900,{other}", f"100,{usual}"]
    assert volume(read(log_of(cells, f"q (m3/h),{header}"))) == pytest.approx(1100)


def test_a_preamble_gives_the_unit_and_its_multiplier_is_not_dropped(read):
    assert volume(read("Unit: l/s\n" + log_of([10, 10], "q"))) == pytest.approx(72)
    assert volume(read("Multiplier: 1\n" + log_of([10, 10]))) == pytest.approx(20)
    with pytest.raises(InputError, match=r"Multiplier: 10.*--true-unit"):
        read("Multiplier: 10\n" + log_of([10, 10]))


@pytest.mark.parametrize(
    ("head", "offset"),
    [
        *[(head, "+01:00") for head in ("time,q (m3/h) CET", "time,q [m3/h] UTC+1", "CET time,q (m3/h)")],
        *[(head, "+01:00") for head in ("Export (CET)\ntime,q (m3/h)", "time,q\nCET,m3/h")],
        ("Time (Central European Time),q (m3/h)", "+01:00"),
        *[
            (head, "+09:00")
            for head in ("time,q WEST (m3/h)", "Exported 2024-02-01 10:00 UTC\ntime,q (m3/h)")
        ],
    ],
)
def test_a_zone_counts_in_any_header_where_nothing_else_can_be_meant(read, head, offset):
    log = read(f"{head}\n2024-01-01 00:00,1\n2024-01-01 01:00,1\n", zone="Asia/Tokyo")
    assert log.notes["q"].first == f"2024-01-01 00:00:00{offset}"


def test_files_that_were_not_read_are_named(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "days.zip", "w") as archive:
        archive.writestr("1.csv.gz", gzip.compress(log_of([100, 100]).encode()))
        archive.writestr("2.csv", "time,q (m3/h)\n00:00,100\n01:00,100\n")
        archive.writestr("3.csv", log_of([5, 5], "q (l/s)"))
    log = read(tmp_path / "days.zip", "q (m3/h)")
    assert volume(log) == pytest.approx(200)
    assert "2 files NOT read" in log.notes["q"].sentence()
    assert "'2.csv', '3.csv'" in log.notes["q"].sentence()


def test_a_pump_that_seldom_runs_is_no_error_code(read):
    flows = [0.01] * 200 + [480, 510] + [0.02] * 200
    assert volume(read(log_of(flows))) == pytest.approx(sum(flows))


def test_a_pump_of_a_third_of_a_thousand_is_no_error_code(read):
    assert volume(read(log_of([0.1, 333.33, 333.33] * 4))) == pytest.approx(4 * 666.76)


def test_an_early_tick_of_a_coarse_counter_is_no_leap(read):
    totals = 7000 + (np.arange(1202) + 119) // 120 * 100
    assert volume(read(log_of(totals, "meter", minutes=1), unit="m3 total")) == pytest.approx(1100)


def test_a_storm_just_after_the_daily_reset_is_water(read):
    flows = np.full(96, 100.0)
    flows[48] = 3000
    totals = np.append(0, flows.cumsum())
    totals -= totals[np.arange(97) // 24 * 24]
    assert volume(read(log_of(totals, "today"), unit="m3 total")) == pytest.approx(flows.sum())


@pytest.mark.parametrize(
    "totals",
    [np.arange(241) // 30 * 50, [*range(0, 100, 2), *[100] * 100, *range(300, 400, 2)]],
    ids=["coarse", "frozen"],
)
def test_a_total_that_moves_in_jumps_gives_a_steady_flow(read, totals):
    log = read(log_of(np.add(totals, 7000), "meter", minutes=1), unit="m3 total")
    assert log.series["q"].values * 60 == pytest.approx(np.ptp(totals) / (len(totals) - 1))


@pytest.mark.parametrize(
    ("cells", "header", "options"),
    [
        (np.arange(72) % 24 * 100, "today (m3)", {}),
        (np.arange(40) % 4 * 600, "today (m3)", {}),
        (np.arange(24) * 100 + 5000, "meter (m3)", {"unit": "m3/h"}),
        ([5000] * 9 + [5001] * 9, "meter (m3)", {}),
        ([5000] * 9, "Totaliser (m3)", {}),
        ([5000, 5100, 5200, 0, 5400, 5500, 5600, 5700, 5800], "meter (m3)", {}),
    ],
)
def test_a_counter_is_not_read_as_volumes(read, cells, header, options):
    with pytest.raises(InputError, match="m3 total"):
        read(log_of(cells, header), **options)


@pytest.mark.parametrize(
    ("cells", "minutes"),
    [
        (np.cumsum(np.random.default_rng(0).uniform(50, 150, 24)), 60),
        (np.arange(72) % 24 * 100, 60),
        (7000 + np.arange(2000) // 120 * 100, 1),
        (np.where(np.arange(48) == 20, 0, 5000 + 100 * np.arange(48)), 60),
        (2_000_000 + 10 * np.arange(30), 5),
    ],
    ids=["from nothing", "daily", "coarse", "dropout", "brief"],
)
def test_a_counter_under_a_neutral_header_is_not_read_as_a_flow(read, cells, minutes):
    text = log_of(cells, "value", minutes)
    with pytest.raises(InputError, match="running total, not like a flow in m3/h"):
        read(text, unit="m3/h")
    assert volume(read(text, true_unit="m3/h")) == pytest.approx(sum(cells) * minutes / 60)


def test_a_flow_that_rises_all_morning_or_for_most_of_each_day_is_a_flow(read):
    for flows in (np.arange(100, 112), np.interp(np.arange(72) % 24, [0, 21, 24], [100, 200, 100])):
        assert volume(read(log_of(flows, "value"), unit="m3/h")) == pytest.approx(flows.sum())


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("q (m3/h),Quality", "100,0", "900,1"),
        ("q (m3/h),Quality", "100,1", "900,0"),
        ("q (m3/h),level (m),Quality", "100,2,Good", "900,2,Bad"),
        ("q (m3/h),level (m),q status,level status", "100,2,OK,Bad", "900,2,Comm Fail,OK"),
        ("q (m3/h),flag,OPC quality,level (m)", "100,,192,2", "900,,0,2"),
        ("q (m3/h),Quality", "100,Good", "900,Comm Loss"),
        ("q (m3/h),Quality", "100,G", "900,B"),
        ("q (m3/h),Quality", "100,100", "900,0"),
        ("q (m3/h),Status", "100,OK", "900,Fault"),
        ("q (m3/h),Valid", "100,Y", "900,N"),
        ("q (m3/h),Bad", "100,0", "900,1"),
        ("q (m3/h),Kvalitet", "100,Good", "900,Bad"),
    ],
)
def test_every_quality_column_of_a_value_counts(read, header, good, bad):
    assert volume(read(log_of([good, good, bad, good], header))) == pytest.approx(400)


@pytest.mark.parametrize(
    ("header", "m3h"),
    [
        *[("q (1000 m3/h)", 1000), ("q [10³ m³/h]", 1000), ("q (x1000 m3/h)", 1000), ("q (10^3 m3/h)", 1000)],
        *[("q (0.1 l/s)", 0.36), ("q (thousand m3/h)", 1000), ("FT100 (m3/h)", 1), ("PS 10 flow (m3/h)", 1)],
    ],
)
def test_a_multiplier_in_a_unit_is_honoured(read, header, m3h):
    assert volume(read(log_of([1, 1], header))) == pytest.approx(2 * m3h)


@pytest.mark.parametrize(
    "header",
    [
        *["q x10 (m3/h)", "q (m3/h x 10)", "q (m3/h) *0.1", "q (m3/h) /10", "q 1000 m3/h", "q (hl/h)"],
        *["q in thousands (m3/h)", "q (1000 m3/h)", "q_m3h_x100", "q (l/s)", "q (m)"],
        *["q*10 (m3/h)", "q (m3/h) x 0.5", "q (0.5 m3/h)", "q (m3/h) scale 0.1", "q (tenths of m3/h)"],
    ],
)
def test_a_header_that_the_unit_would_overrule_needs_the_true_unit(read, header):
    with pytest.raises(InputError, match="--true-unit"):
        read(log_of([1, 1], header), unit="m3/h")
    assert volume(read(log_of([1, 1], header), true_unit="10 m3/h")) == pytest.approx(20)


@pytest.mark.parametrize(
    ("header", "unit", "per_kwh", "currency"),
    [
        *[(f"Price ({cents}/kWh)", None, 0.1, None) for cents in ("snt", "öre", "ct", "Rp.", "p", "gr")],
        *[(f"Price [{cents}/kWh]", None, 0.1, "EUR") for cents in ("c€", "Eurocent", "€ct")],
        ("Price (GBp/kWh)", None, 0.1, "GBP"),
        ("Price (THB/kWh)", None, 10, "THB"),
        ("price_dkk_mwh", None, 0.01, "DKK"),
        ("Price ($/MWh)", "AUD/MWh", 0.01, "AUD"),
        ("SpotPriceDKK,SpotPriceEUR", "EUR/MWh", 0.01, "EUR"),
    ],
)
def test_money_in_a_header_is_honoured(read, header, unit, per_kwh, currency):
    log = read(log_of(["75," * header.count(",") + "10"] * 2, header), quantity="price", unit=unit)
    assert (log.series["q"].values[0], log.notes["q"].currency) == (pytest.approx(per_kwh), currency)


@pytest.mark.parametrize(
    "header",
    [
        "Price (mills/kWh)",
        "Price (cents)",
        "SpotPriceDKK",
        "Price (SEK/kWh)",
        "Price (SEN/kWh)",
        "Price (EUR/GWh)",
    ],
)
def test_money_that_the_unit_leaves_out_is_refused(read, header):
    with pytest.raises(InputError, match="--true-unit"):
        read(log_of([10, 10], header), quantity="price", unit="EUR/kWh")


@pytest.mark.parametrize(
    "wrong",
    [
        {10: 6e5, 11: 7e5, 12: 8e5},
        {10: 0, 11: 9e6, 12: 17},
        {0: 0},
        {96: 0},
        {0: 0, 96: 0},
        {30: 9e6, 54: 9e6},
        {0: 10_000, 1: 11_000, 2: 12_000},
        {95: 1_050_000, 96: 1_060_000},
        dict.fromkeys([3, 27, 51, 75], 0),
    ],
)
def test_a_total_keeps_its_volume_through_any_short_excursion(read, wrong):
    totals = [wrong.get(row, 1000 + 100 * row) for row in range(97)]
    assert volume(read(log_of(totals, "meter (m3)"), unit="m3 total")) == pytest.approx(9600)
