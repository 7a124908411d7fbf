"""What each row counts for, and what is refused."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from twin.errors import InputError
from twin.logs.units import parse_unit, split_header


def hourly(*cells, header="q (m3/s)", minutes=60, separator=","):
    start = datetime(2024, 1, 1)
    rows = (
        f"{start + timedelta(minutes=minutes * row)}{separator}{cell}\n"
        for row, cell in enumerate(cells)
        if cell is not None
    )
    return f"time{separator}{header}\n" + "".join(rows)


def test_a_sample_holds_over_a_short_wait_and_a_long_one_is_a_gap(read):
    log = read(hourly(1, "", "Bad", 2, "", "[-11059] No Good Data", "NaN", 3, 4))
    assert np.diff(log.series["q"].edges_ms).tolist() == [hours * 3_600_000 for hours in (3, 1, 3, 1, 1)]
    assert log.series["q"].integral() == (3 * 1 + 2 + 3 + 4) * 3600
    assert (log.notes["q"].missing, log.notes["q"].gaps, log.notes["q"].gap_s) == (5, 1, 3 * 3600)


def test_max_gap_sets_the_longest_hold(read):
    text = hourly(1, 1, 1, *[None] * 5, 1, 1)
    assert read(text).notes["q"].gap_s == 5 * 3600
    assert read(text, max_gap="6h").notes["q"].gap_s == 0


def test_from_and_to_are_local_and_cut_a_sample_that_holds_across_them(read):
    log = read(hourly(1, 2, 3, 4), zone="Asia/Tokyo", start="2024-01-01 00:30", end="2024-01-01 03:00")
    assert log.series["q"].integral() == (0.5 + 2 + 3) * 3600


def test_every_row_is_accounted_for(read):
    text = (
        hourly(*[1] * 200, -3, "about 7", "", "3.4e38")
        + "2024-01-01 00:00:00,1\n2024-01-01 01:00:00,9\nSum,5\n"
    )
    log = read(text)
    notes = json.loads(json.dumps(log.summary()))["columns"]["q"]
    counts = (
        "rows",
        "valid",
        "negative",
        "missing",
        "unreadable",
        "duplicates",
        "conflicts",
        "skipped_lines",
    )
    assert [notes[count] for count in counts] == [206, 200, 1, 1, 2, 1, 2, 1]
    assert "'about 7'" in notes["sentence"] and "'Sum 5'" in notes["sentence"]
    assert log.samples["q"][1].max() == 1 and log.samples["q"][1].min() == 0


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad_CommFailure"), ("192", "24"), ("OK", "Uncertain")])
def test_a_value_of_bad_quality_is_missing(read, good, bad):
    log = read(hourly(f"1,{good}", f"999,{bad}", f"1,{good}", header="q (m3/s),Quality"))
    assert (log.series["q"].integral(), log.notes["q"].missing) == (3 * 3600, 1)


@pytest.mark.parametrize(("header", "valid"), [("outlier_flag", 3), ("status", 3), ("IsGood", 1)])
def test_false_means_bad_only_under_a_header_that_asks_whether_it_is_good(read, header, valid):
    assert read(hourly("1,False", "2,True", "3,False", header=f"q (l/s),{header}")).notes["q"].valid == valid


def test_a_volume_in_each_row_agrees_with_the_flow_unit_of_that_spacing(read):
    text = hourly(3, 1, 2, header="volume (m3)")
    assert read(text, unit="m3/h").series["q"].integral() == pytest.approx(6)
    with pytest.raises(InputError, match="m3, but --unit says m3/d"):
        read(text, unit="m3/d")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    zone=st.sampled_from(["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"]),
    minutes=st.sampled_from([30, 20, 15]),
    order=st.sampled_from(["oldest first", "newest first", "by text", "twice"]),
)
def test_local_stamps_return_to_utc_through_both_changes_of_the_clocks(read, zone, minutes, order):
    moments = [
        datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=minutes * i) for i in range(375_000 // minutes)
    ]
    rows = [f"{moment.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M},{i}\n" for i, moment in enumerate(moments)]
    if order == "by text" and (zone, minutes) != ("Australia/Lord_Howe", 20):
        rows.sort(key=lambda row: row[:16])
    rows = {"newest first": rows[::-1], "twice": rows * 2}.get(order, rows)
    times, values = read("time,q (m3/s)\n" + "".join(rows), zone=zone).samples["q"]
    assert np.array_equal(times, [1000 * moment.timestamp() for moment in moments])
    assert np.array_equal(values, np.arange(len(moments)))


@pytest.mark.parametrize(("hours", "utc_hours"), [([1, 2, 2, 3], [23, 0, 1, 2]), ([1, 2, 3], [23, 0, 2])])
def test_a_repeated_hour_goes_by_row_order_and_a_lone_one_is_summer_time(read, hours, utc_hours):
    text = "time,q (l/s)\n" + "".join(f"2024-10-27 0{hour}:00,5\n" for hour in hours)
    assert (read(text, zone="Europe/Berlin").samples["q"][0] // 3_600_000 % 24).tolist() == utc_hours


def test_a_logger_on_standard_time_is_noticed_and_read_with_its_offset(read):
    text = "time,q (m3/s)\n" + "".join(f"2024-03-31 0{hour}:00,{hour}\n" for hour in range(5))
    with pytest.raises(InputError, match=r"2024-03-31 02:00.*--timezone UTC\+01:00"):
        read(text, zone="Europe/Berlin")
    assert read(text.replace(":00,2", ":00,"), zone="Europe/Berlin").notes["q"].valid == 4
    log = read(text, timezone="UTC+01:00")
    assert (log.notes["q"].first, log.notes["q"].valid) == ("2024-03-31 00:00:00+01:00", 5)


@pytest.mark.parametrize(
    ("above", "cell"),
    [
        ("Time (GMT+09:00),q (l/s)", ""),
        ("Time zone: Asia/Tokyo\ntime,q (l/s)", ""),
        ("time,q (l/s),tz", ",Asia/Tokyo"),
        ("time,q (l/s),tz", ",JST"),
    ],
)
def test_a_zone_that_the_file_states_outranks_the_plants(read, above, cell):
    log = read(f"{above}\n1970-01-01 10:00,1{cell}\n1970-01-01 11:00,1{cell}\n", zone="Europe/Berlin")
    assert log.samples["q"][0][0] == 3_600_000


@pytest.mark.parametrize("spelling", ["13.01.2024 {}:00 - 13.01.2024 {}:00", "13.01.2024 {:02}:00-{:02}:00"])
def test_an_interval_counts_from_its_start_and_is_not_taken_for_an_offset(read, spelling):
    log = read(
        "MTU,Price (EUR/MWh)\n" + "".join(f"{spelling.format(h, h + 1)},50\n" for h in range(8)),
        quantity="price",
    )
    assert (log.notes["q"].first, log.notes["q"].duration_s) == ("2024-01-13 00:00:00+00:00", 8 * 3600)


def test_columns_named_like_units_are_still_columns(read):
    assert read(hourly("1,2,3", "1,2,3", header="A,L,m"), "A", unit="m3/s").series["q"].integral() == 7200


def test_a_meter_that_starts_late_is_still_a_possible_column(read):
    with pytest.raises(InputError, match="several columns"):
        read(hourly(*[",2"] * 1500, "1,2", header="flow,level"), unit="l/s")


def test_volumes_logged_less_often_than_their_neighbours(read):
    log = read(hourly(*["10,1", ",1", ",1"] * 4, header="volume (m3),level (m)", minutes=5))
    assert log.series["q"].integral() == pytest.approx(40)


@pytest.mark.parametrize(
    ("order", "first"), [("dmy", "2003-02-01"), ("mdy", "2003-01-02"), ("ymd", "2001-02-03")]
)
def test_date_order_settles_dates_that_read_several_ways(read, order, first):
    log = read("time,q (l/s)\n01/02/03 00:00,1\n01/02/03 01:00,1\n", date_order=order)
    assert log.notes["q"].first.startswith(first)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1.234,5", "987", "1.000"], {}, [1234.5, 987, 1000]),
        (["1,234.5", "987", "1,000"], {}, [1234.5, 987, 1000]),
        (["1\u00a0234,5", "0,125", "1'000"], {}, [1234.5, 0.125, 1000]),
        (["1,234", "12,500", "2,000"], {}, [1.234, 12.5, 2]),
        (["1,234", "987", "2,000"], {"decimal": "point"}, [1234, 987, 2000]),
    ],
)
def test_decimal_marks_and_thousands(read, cells, options, values):
    assert read(hourly(*cells, separator=";"), **options).samples["q"][1].tolist() == values


def test_volumes_in_each_interval_keep_their_sum_when_the_step_changes(read):
    log = read(hourly(10, None, 20, None, 30, 5, 6, 7, 8, header="volume (m3)", minutes=15))
    assert log.series["q"].integral() == pytest.approx(86)


def test_a_running_total_must_be_declared_and_may_reset(read):
    text = hourly(*range(100, 2100, 20), 0, 20, header="meter (m3)")
    with pytest.raises(InputError, match="m3 total"):
        read(text)
    assert read(text, unit="m3 total").samples["q"][1] * 3600 == pytest.approx(20)


def test_a_state_logged_on_change_holds_however_long_it_waits(read):
    log = read(
        hourly("On", "Off", *[None] * 30, "On", "Off", "Bad", None, "On", header="P1"), quantity="state"
    )
    assert log.series["q"].integral() == pytest.approx(2 * 3600, abs=1)
    assert log.notes["q"].gap_s == 2 * 3600


def test_a_state_logged_steadily_has_gaps_like_any_other_column(read):
    log = read(hourly(0, 0, 100, 100, *[None] * 30, 50, 0, 0, header="P1"), quantity="state")
    assert (log.series["q"].integral(), log.notes["q"].gap_s) == (2.5 * 3600, 30 * 3600)


@pytest.mark.parametrize(
    ("spelling", "m3s"),
    [
        *[
            ("m³/h", 1 / 3600),
            ("m^3/hr", 1 / 3600),
            ("L s-1", 1e-3),
            ("Ml/d", 1000 / 86_400),
            ("cfs", 0.0283168),
        ],
        *[("gpm", 6.30902e-5), ("MGD", 0.0438126), ("m3/15min", 1 / 900), ("litres per second", 1e-3)],
    ],
)
def test_flow_units(spelling, m3s):
    assert parse_unit(spelling).factor == pytest.approx(m3s, rel=1e-5)


@pytest.mark.parametrize(
    "header",
    [
        "Flow in",
        "Pump A",
        "Flow (kg/m3)",
        "Dose (ml/min)",
        "P1_cmd",
        "flow mg_l",
        "Q 1000 m3/d",
        "Q imperial gpm",
    ],
)
def test_words_in_a_header_are_not_taken_for_a_unit_of_water(header):
    unit = split_header(header)[1]
    assert unit is None or unit.quantity is None


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (hourly(1, 2, header="flow"), {}, "unit is unknown.*--unit"),
        (hourly(1, 2), {"unit": "furlongs"}, "'furlongs' is not a unit of flow"),
        (hourly(1, 2), {"unit": "l/s"}, "m3/s, but --unit says l/s"),
        (hourly(1, 2, header="level (m)"), {"header": "level"}, "'m' is not a unit of flow"),
        (hourly("1,l/s", "2,m3/h", header="value,unit"), {}, "both l/s and m3/h"),
        (hourly("1,2", "1,2", header="a (l/s),b (l/s)"), {}, "'a .*'b .*--column"),
        (hourly(1, 2, header="inflow"), {"header": "inflw"}, "Did you mean 'inflow'"),
        (hourly("1,5", "2,5"), {}, "more cells than the header"),
        (hourly('"1,234"', "987"), {}, "'1,234'.*--decimal"),
        (hourly("one", "two", 3), {}, "most cells are no flow, such as 'one'"),
        (hourly(1, 2) + "2024-01-01 01:00:00,3\n", {}, "differ.*2024-01-01 01:00"),
        (
            hourly("1,2", header="a,b") + hourly("", "2,1", header="b,a"),
            {"header": "a"},
            "later header has 'b'",
        ),
        (hourly(1, 2) + "2024-02-31 01:00:00,3\n", {}, "cannot be read.*2024-02-31"),
        (hourly(1, 2), {"start": "2025-01-01"}, "no data between --from and --to.*2024-01-01"),
        (hourly(1, 2), {"start": "1/2/2024"}, "--from: '1/2/2024' is not a date"),
        (hourly(1, 2), {"timezone": "Mars/Olympus"}, "not a time zone"),
        (hourly(1), {}, "two times or more"),
        (hourly("", "Bad"), {}, "no valid value"),
        (hourly(0, 48, 50, header="speed"), {"quantity": "state"}, "no on/off state"),
        ("time,q (l/s)\n01/02/2024,1\n02/02/2024,1\n", {}, "both day-first and month-first.*--date-order"),
        ("time,q (l/s)\n13/02/2024,1\n02/14/2024,1\n", {}, "day-first but.*month-first"),
        ("time,q (l/s)\n24/02/13,1\n24/02/14,1\n", {}, "may begin with the year"),
        ("time,q (l/s)\n2024-01-01 00:00 IST,1\n2024-01-01 01:00 IST,1\n", {}, "zone IST"),
        ("time,q (l/s)\n30000,1\n30060,1\n30120,1\n", {}, "are no dates"),
        ("time,q (l/s)\n0,1\n60,1\n", {}, "no rows with a date"),
        ("date a b\n2024-01-01 1 2\n2024-01-02   2\n2024-01-03 1 2\n", {"header": "a"}, "01-02 lacks a cell"),
        ("date well level q\n2024-01-01 1 2\n2024-01-02 1 2\n", {"header": "level"}, "one of 'column 2'"),
        ("", {}, "empty"),
        ("PK\3\4 cut short", {}, "not a readable workbook"),
        ("PAR1 cut short", {}, "damaged"),
        ("a," * 6000, {}, "limit of 5,000 columns"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_a_missing_file_is_the_users_mistake(read, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv"):
        read(tmp_path / "absent.csv")


def test_the_options_import_without_polars():
    check = "import sys; from twin.logs import LogOptions; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
