"""Several files as one log, rows chosen by a column, and what a stamp means."""

import gzip
import zipfile
from itertools import pairwise

import pytest

from twin.errors import InputError
from twin.logs import as_keys


def day(date, header="time,q (m3/h),level (m)", cells="100,2.5"):
    return header + "\n" + "".join(f"{date} {hour:02}:00,{cells}\n" for hour in range(24))


DAYS = {
    "b.csv": day("12/03/2024"),  # the other files prove that the day comes first
    "a.csv": day("13/03/2024", "time,level (m),q (m3/h)", "2.5,200"),
    "c.csv": "Station 4\n" + day("14/03/2024", "time,q (m3/h)", "300"),
    "notes.txt": "Exported by the night shift.\n",
    "d.csv": "",
}


def test_the_files_of_a_folder_or_zip_are_one_log(read, tmp_path):
    (folder := tmp_path / "days").mkdir()
    with zipfile.ZipFile(tmp_path / "days.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in DAYS.items():
            archive.writestr(f"march/{name}", text)
            (folder / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    for path in (folder, tmp_path / "days.zip"):
        log = read(path)
        assert (log.series["q"].integral(), log.notes["q"].gaps) == (pytest.approx(24 * 600), 0)


def test_files_that_differ_in_unit_are_not_joined(read, tmp_path):
    (tmp_path / "1.csv").write_text(day("2024-03-13"))
    (tmp_path / "2.csv").write_text(day("2024-03-14", "time,q (l/s),level (m)"))
    with pytest.raises(InputError, match=r"several columns.*m3/h.*l/s"):
        read(tmp_path)


def test_an_archive_that_was_cut_short_is_refused(read, tmp_path):
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(day("2024-03-13").encode())[:-20])
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(path)


AREAS = "time,Area,q (m3/h),level (m)\n" + "".join(
    f"2024-03-13 0{hour}:00,{area},{flow},2\n" for hour in range(4) for area, flow in (("N", 1), ("S", 5))
)


def test_where_keeps_the_rows_of_one_place(read):
    assert read(AREAS, where=["area=s"]).series["q"].integral() == pytest.approx(20)
    assert read(AREAS, where={"Area": "N", "level": 2}).series["q"].integral() == pytest.approx(4)


@pytest.mark.parametrize(
    ("where", "message"),
    [(None, "--where 'Area=N'"), ("Area=W", "hold 'N', 'S'"), ("Zone=N", "no column"), ("N", "COLUMN=VALUE")],
)
def test_where_is_offered_and_checked(read, where, message):
    with pytest.raises(InputError, match=message):
        read(AREAS, where=where)


def test_a_plant_file_is_told_of_keys_and_not_of_flags():
    assert as_keys("Pass --date-order dmy or --where 'Area=N'. Check --unit.", "tariff") == (
        'Set [tariff] date_order = "dmy" or [tariff] where = { "Area" = "N" }. Check [tariff] unit.'
    )


def test_real_prices_of_two_areas(read, shared_data):
    log = read(shared_data / "energinet_prices.csv", quantity="price", unit="EUR/MWh", where="PriceArea=SE4")
    assert (log.notes["q"].gaps, log.series["q"].values[-1]) == (0, pytest.approx(0.00174))


@pytest.mark.parametrize(("header", "stamps"), [("time", "end"), ("Interval End", None)])
def test_a_stamp_that_ends_its_interval(read, header, stamps):
    rows = "".join(f"2024-03-13 0{hour}:00,{hour}\n" for hour in (1, 2, 3, 9))
    log = read(f"{header},q (m3/s)\n{rows}", stamps=stamps)
    assert (log.series["q"].edges_ms // 3_600_000 % 24).tolist() == [0, 1, 2, 3, 8, 9]
    assert log.series["q"].integral() == 15 * 3600


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time", "2024-03-13T{0:02}"),
        ("time", "13.03.2024 {0}h"),
        ("Date,Hours", "13-03-2024,{0:02}\u00a0-\u00a0{1:02}"),
        ("Date,Time", "13-03-2024,{0:02}-{1:02}"),
        ("Date,Period", "13-03-2024,{0:02}:00 - {1:02}:00"),
        ("Date,Hour Ending", "03/13/2024,{1}"),
        ("Date,HourEnding", "03/13/2024,{1:02}:00"),
        ("Date,Hour", "2024-03-13,{1}"),
    ],
)
def test_hours_of_a_day_of_prices(read, header, row):
    rows = "".join(f"{row.format(hour, hour + 1)},{hour}\n" for hour in range(24))
    times, prices = read(f"{header},EUR/kWh\n{rows}", quantity="price").samples["q"]
    assert (times // 3_600_000 % 24).tolist() == prices.tolist() == list(range(24))


@pytest.mark.parametrize(
    ("header", "offset"),
    [
        *[("Time (CET)", "+02:00"), ("MTU (CET/CEST)", "+02:00"), ("Zeit [MEZ]", "+01:00")],
        *[("time_est", "-05:00"), ("Time (EST/EDT)", "-04:00"), ("Time (GMT/BST)", "+01:00")],
        *[("HourUTC", "+00:00"), ("Time AEST", "+10:00"), ("Time (+05:30)", "+05:30")],
        *[("West Time", "+09:00"), ("Time (local)", "+09:00"), ("Time zone: CEST\nTime", "+02:00")],
    ],
)
def test_a_zone_in_a_header_is_honoured(read, header, offset):
    notes = read(day("2024-07-13", f"{header},q (l/s)", 1), zone="Asia/Tokyo").notes["q"]
    assert notes.first.endswith(offset)
    assert ("assumed to be in Asia/Tokyo" in notes.sentence()) == (offset == "+09:00")


def test_an_unknown_zone_in_a_header_needs_the_option(read):
    with pytest.raises(InputError, match=r"IST.*--timezone"):
        read(text := day("2024-07-13", "Time (IST),q (l/s)", 1))
    assert read(text, timezone="Asia/Kolkata").notes["q"].first.endswith("+05:30")


def test_a_number_is_read_as_it_is_written(read):
    log = read(day("2024-07-13", "time,P1 (Hz)", "-48.5"), "P1", "number")
    assert (log.series["q"].values[0], log.notes["q"].unit) == (-48.5, "Hz")


def test_places_that_take_turns_are_not_one_flow(read):
    rows = "".join(f"2024-03-13 0{hour}:00,{'AB'[hour % 2]},{hour},2\n" for hour in range(8))
    with pytest.raises(InputError, match="--where 'Station=A'"):
        read("time,Station,q (l/s),level (m)\n" + rows)


def test_intervals_with_the_season_beside_them_run_through_the_repeated_hour(read):
    clocks = ["01:00", "02:00 (CEST)", "02:00 (CET)", "03:00", "04:00"]
    rows = "".join(f"27/10/2024 {start} - 27/10/2024 {end},5\n" for start, end in pairwise(clocks))
    notes = read(text := "MTU (CET/CEST),EUR/MWh\n" + rows, quantity="price").notes["q"]
    assert (notes.first, notes.duration_s, notes.gaps) == ("2024-10-27 01:00:00+02:00", 4 * 3600, 0)
    with pytest.raises(InputError, match="Leave out --stamps"):
        read(text, quantity="price", stamps="end")
