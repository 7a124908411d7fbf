"""The same three samples, as different systems export them."""

from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from twin.errors import InputError
from twin.logs import Column, LogOptions, log_units, read_log

TIMES = [datetime(2024, 3, 13, 23) + timedelta(hours=hours) for hours in range(3)]
LITRES = [1200.5, 980.25, 1010.0]
ISO = "%Y-%m-%d %H:%M:%S"


def export(above, row, below=""):
    """`row` is a strftime format in which {v} is the value and {c} the value with a decimal comma."""
    rows = (
        moment.strftime(row).format(v=value, c=str(value).replace(".", ","), n=number)
        for number, (moment, value) in enumerate(zip(TIMES, LITRES, strict=True))
    )
    return above + "\n".join(rows) + "\n" + below


def assert_the_three_samples(log, hours_later=0):
    times, values = log.samples["q"]
    assert times.astype("datetime64[ms]").tolist() == [t + timedelta(hours=hours_later) for t in TIMES]
    assert values * 1000 == pytest.approx(LITRES)


EXPORTS = {
    "title and totals": export("Station 4\n\ntime,flow (l/s)\n", f"{ISO},{{v}}", "Total,3190.75\n"),
    "dates in the preamble": export(
        "From,2024-03-13 23:00\nTo,2024-03-14 01:00\nTime,Flow l/s\n", f"{ISO},{{v}}"
    ),
    "unit in the preamble": export("Station:,North\nUnit:,l/s\nTime,Value\n", f"{ISO},{{v}}"),
    "comment lines": export("# by, the, logger\n# time,flow (l/s)\n", f"{ISO},{{v}}\n# checked"),
    "units row": export("time\tflow\tlevel\n\tl/s\tm\n", f"{ISO}\t{{v}}\t2"),
    "header of two lines": export('time,"flow\n(l/s)"\n', f"{ISO},{{v}}"),
    "unit beside the numbers": export("time,flow\n", f"{ISO},{{v}} l/s"),
    "unnamed index": export(",time,flow_lps\n", f"{{n}},{ISO},{{v}}"),
    "unnamed time": export(",flow_l_s\n", f"{ISO},{{v}}"),
    "German": export("sep=;\nDatum;Uhrzeit;Menge [l/s];\n", "%d.%m.%Y;%H:%M;{c};"),
    "quoted decimal commas": export("time, flow (l/s)\n", f'"{ISO}", "{{c}}"'),
    "spaces between cells": export("date  time  flow(l/s)\n", "  %m/%d/%Y   %H:%M  {v}"),
    "ruled table": export("time | flow (l/s)\n-----|-----\n", f"{ISO} | {{v}}"),
    "calendar columns": export("Year,Month,Day,Hour,Q (l/s)\n", "%Y,%m,%d,%H,{v}"),
    "start and end": export("start,end,flow (l/s)\n", f"{ISO},%Y-%m-%d %H:59:59,{{v}}"),
    "old Mac line ends": export("time,flow (l/s)\n", f"{ISO},{{v}}").replace("\n", "\r"),
    "inch mark in a note": export("time,note,flow (l/s)\n", f'{ISO},12" main,{{v}}', 'printed,6" main,\n'),
    "Campbell TOA5": export(
        '"TOA5","Well","CR1000","1234","CR1000.Std.32","CPU:well.CR1","55","Hourly"\n'
        '"TIMESTAMP","RECORD","Flow_Avg","BattV"\n"TS","RN","l/s","V"\n"","","Avg","Min"\n',
        f'"{ISO}",{{n}},{{v}},12.6',
    ),
    "HOBO": export(
        '"Plot Title: Well"\n"#","Date Time, GMT+00:00","Flow, l/s (LGR S/N: 1)","Host Connected"\n',
        "{n},%m/%d/%y %I:%M:%S %p,{v},",
    ),
    "Environment Agency": export(
        "measure,dateTime,date,value,completeness,quality,qcode,unit\n",
        "flow-i-900,%Y-%m-%dT%H:%M:%S,%Y-%m-%d,{v},,Unchecked,,l/s",
    ),
    "WISKI": export(
        "#station_name;North\n#ts_unitsymbol;l/s\n#rows;3\n#Timestamp;Value;Quality Code\n",
        "%Y-%m-%dT%H:%M:%S.000+00:00;{c};200",
    ),
    "date once a day": "Date,Time,Q (l/s)\n13/03/2024,23:00,1200.5\n14/03/2024,00:00,980.25\n,01:00,1010\n",
    "hour ending": "Date,Hour,Q (l/s)\n2024-03-13,23,1200.5\n2024-03-13,24,980.25\n2024-03-14,1,1010\n",
    "a time and a number in the preamble": export("2024-04-01 12:00,3\ntime,flow (l/s)\n", f"{ISO},{{v}}"),
    "other columns without units": export("time,flow (l/s),pH,code\n", f"{ISO},{{v}},7,4"),
    "Solinst": export("Serial_number:\n104\nDate,Time,ms,FLOW (l/s)\n", "%Y/%m/%d,%I:%M:%S %p,0,{v}"),
    "one name over date and time": export("stamp level (m) flow (l/s)\n", f"{ISO} 2 {{v}}"),
    "R's row names": export('"time"\t"flow (l/s)"\n', f'"{{n}}"\t{ISO}\t{{v}}'),
    "the day before the full time": export("date,time,q (l/s)\n", f"%Y-%m-%d,{ISO},{{v}}").replace(
        "time,q (l/s)\n", "time,q (l/s)\n2024-03-13,2024-03-13 22:00:00,\n"
    ),
    "time before date": export("Time;Date;q (l/s)\n", "%H:%M;%d.%m.%Y;{c};"),
    "AM and PM apart": export("Date Time Q(l/s)\n", "%m/%d/%Y %I:%M %p {v}"),
    "hour and minute columns": export("date,hour,minute,q (l/s)\n", "%Y-%m-%d,%H,%M,{v}"),
    "calendar and clock columns": export("Day,Month,Year,Time,q (l/s)\n", "%d,%m,%Y,%H:%M,{v}"),
    "a gauge's history in the preamble": export(
        "Datum:\n since:;Height\n 01.01.1976;316,78\n 01.01.1988;315,78\nExport:;mean\nUnit:;l/s\nValues:\n",
        "%d.%m.%Y %H:%M:%S ; {c}",
    ),
}
HISTORIANS = {
    "PI": export("Tag,Timestamp,Value,UOM\n", "FT1,%d-%b-%y %H:%M:%S,{v},l/s\nLT1,%d-%b-%y %H:%M:%S,2,m"),
    "Ignition": export(
        "path,value,quality,timestamp\n",
        f"[default]Well/FT1,{{v}},Good,{ISO}.000\n[default]Well/LT1,2,Good,{ISO}.000",
    ),
    "Wonderware": export(
        "DateTime,TagName,Value,vValue,Quality,QualityDetail\n",
        f"{ISO}.0000000,FT1,{{v}},{{v}},0,192\n{ISO}.0000000,LT1,2,2,0,192",
    ),
    "WinCC panel": export(
        '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"\n',
        '"FT1";"%d.%m.%Y %H:%M:%S";{c};1;45364958333,3\n"$RT_OFF$";"%d.%m.%Y %H:%M:%S";0;2;45364958333,3',
        '"$RT_COUNT$";7;;;\n',
    ),
    "WinCC trend": export(
        "LT1 Time;LT1 ValueY;FT1 Time;FT1 ValueY\n", "%d.%m.%Y %H:30:00;2;%d.%m.%Y %H:%M:%S;{c}"
    ),
    "InfluxDB": export(
        "#datatype,string\n,result,_start,_time,_value,_field\n",
        ",,2024-01-01T00:00:00Z,%Y-%m-%dT%H:%M:%SZ,{v},FT1",
    ),
    "tags as numbers": export("tagid,floatvalue,t_stamp\n", f"7,{{v}},{ISO}\n8,2,{ISO}"),
    "tags under any header": export("when,what,how much\n", f"{ISO},FT1,{{v}}\n{ISO},LT1,2"),
    "tags without a header": export("", f"FT1,{ISO},{{v}}\nLT1,{ISO},2"),
    "tags above the names": export(",LT1,FT1\nTime,Average,Average\n", f"{ISO},2,{{v}}"),
}


@pytest.mark.parametrize("system", EXPORTS)
def test_an_export_with_one_flow_needs_no_options(read, system):
    assert_the_three_samples(read(EXPORTS[system]))


@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("data,id,gdf\ndata,last,2024-03-14\n", f"{ISO},{{v}},E"),
        ("#SANR 166 |*| SNAME Well\n", "%Y%m%d%H%M {v}"),
    ],
)
def test_an_export_that_names_no_flow_needs_only_its_unit(read, above, row):
    assert_the_three_samples(read(export(above, row), unit="l/s"))


def test_the_tag_of_a_flow_transmitter_is_not_in_feet(read):
    assert_the_three_samples(read(export("time,PS1_FT\n", f"{ISO},{{v}}"), "PS1_FT", unit="l/s"))


@pytest.mark.parametrize("system", HISTORIANS)
def test_a_historians_tag_is_chosen_like_a_column(read, system):
    tag = {"WinCC trend": "FT1 ValueY", "tags as numbers": "7"}.get(system, "ft1")
    assert_the_three_samples(read(HISTORIANS[system], tag, unit="l/s"))


@pytest.mark.parametrize(
    ("spelling", "hours_later"),
    [
        ("%Y-%m-%dT%H:%MZ", 0),
        ("%Y-%m-%d %H:%M:%S+01:00", -1),
        ("%Y-%m-%d %H:%M:%S -0500", 5),
        ("%Y-%m-%d %H:%M:%S EST", 5),
        ("%Y/%m/%d %H:%M", 0),
        ("%d/%m/%y %H.%M", 0),
        ("%d.%m.%Y %H:%M:%S,000", 0),
        ("%m/%d/%Y %I:%M %p", 0),
        ("%d %B %Y %H:%M", 0),
        ("%d%b%Y:%H:%M:%S", 0),
        ("%b %d, %Y %I:%M:%S %p", 0),
        ("%a, %d %b %Y %H:%M:%S GMT", 0),
        ("%a %b %d %H:%M:%S CET %Y", -1),
        ("Mi %d.%m.%Y %H:%M Uhr", 0),
        ("%Y-%m-%dT%H:%M+01:00[Europe/Berlin]", -1),
        ("%Y%m%d%H%M", 0),
        ("%Y%m%dT%H%M%S", 0),
        ("%Y%m%d %H:%M", 0),
        ("%Y年%m月%d日 %H:%M", 0),
        ("%Y-%m-%d;%H%M", 0),
        ("%Y%m%d;%H:%M", 0),
        ("%Y%m%d/%H%M", 0),
        ("%d.%m.%Y;%H.%M", 0),
        ("%d/%m/%Y;%Hh%M", 0),
        ("%H:%M:%S %d/%m/%Y", 0),
        ("%Y. %m. %d. %H:%M", 0),
        ("%Y-%m-%d-%H:%M:%S", 0),
    ],
)
def test_stamps_in_many_spellings(read, spelling, hours_later):
    header = "date;time;q (l/s)\n" if ";" in spelling else "time;q (l/s)\n"
    assert_the_three_samples(read(export(header, spelling + ";{v}")), hours_later)


@pytest.mark.parametrize(
    "stamps",
    [
        ["1710370800", "1710374400", "1710378000"],
        ["1710370800000", "1710374400000", "1710378000000"],
        ["45364.958333", "45365", "45365.041667"],
        ["13/03/2024 23:00", "14/03/2024", "14/3/2024 1:00"],
        ["2024-03-13 23:00", "2024-03-13 24:00", "2024-03-14 01:00"],
        ["13. Mär 2024 23:00", "14 mars 2024 00:00", "14-mrt-2024 01:00"],
    ],
)
def test_stamps_as_numbers_and_in_mixed_spellings(read, stamps):
    rows = "".join(f"{stamp},{value}\n" for stamp, value in zip(stamps, LITRES, strict=True))
    assert_the_three_samples(read("time,q (l/s)\n" + rows))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_header_with_accents_reads_in_any_windows_encoding(read, encoding):
    text = export("Zeit;Förderung [dm³/s];T [°C]\r\n", f"{ISO};{{c}};8\r")
    assert_the_three_samples(read(text, "Förderung", encoding=encoding))


@pytest.mark.parametrize(("header", "encoding"), [("Расход воды", "cp1251"), ("流入量", "cp932")])
def test_a_header_in_another_script_does_not_stop_the_numbers(read, header, encoding):
    assert_the_three_samples(read(export(f"time,{header} (l/s)\n", f"{ISO},{{v}}"), encoding=encoding))


def test_a_workbook_with_a_cover_sheet_and_typed_dates_and_times(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        book.add_worksheet("About").write_row(0, 0, ["Exported", "2024-05-01"])
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "Station 4")
        sheet.write_row(3, 1, ["Date", "Time", "Flow (l/s)"])
        for row, (moment, value) in enumerate(zip(TIMES, LITRES, strict=True), start=4):
            sheet.write_datetime(row, 1, moment.date(), book.add_format({"num_format": "dd/mm/yyyy"}))
            sheet.write_datetime(row, 2, time(moment.hour), book.add_format({"num_format": "hh:mm"}))
            sheet.write(row, 3, value)
    assert_the_three_samples(read(tmp_path / "log.xlsx"))


def test_a_header_that_two_sheets_share_is_chosen_by_sheet(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, values in (("North", [1, 2, 3]), ("South", LITRES)):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["time", *TIMES])
            sheet.write_column(0, 1, ["flow (l/s)", *values])
    with pytest.raises(InputError, match="North!flow"):
        read(tmp_path / "log.xlsx", "flow")
    assert_the_three_samples(read(tmp_path / "log.xlsx", "South!flow"))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_parquet_with_and_without_a_zone(read, tmp_path, zone):
    times = pl.Series(TIMES, dtype=pl.Datetime("ns")).dt.replace_time_zone(zone)
    pl.DataFrame({"q (l/s)": LITRES, "at": times, "notes": [[1]] * 3}).write_parquet(
        tmp_path / "a[1].parquet"
    )
    assert_the_three_samples(read(tmp_path / "a[1].parquet"), hours_later=-9 if zone else 0)


def test_parquet_of_tags_and_plain_dates(read, tmp_path):
    days = [date(2024, 1, 1), date(2024, 1, 2)]
    rows = pl.DataFrame({"tag": ["a", "a", "b", "b"], "day": days * 2, "value": [1, 2, 30, 40]})
    rows.write_parquet(tmp_path / "log.parquet")
    assert read(tmp_path / "log.parquet", "b", unit="m3/d").series["q"].integral() == pytest.approx(70)


def test_several_quantities_come_from_one_reading(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(export("time,In (m3/h),Well [cm],P1,Spot (EUR/MWh)\n", f"{ISO},360,250,RUN,-20"))
    wanted = {
        "flow": Column(),
        "level": Column(None, "level"),
        "on": Column("p1", "state"),
        "price": Column(None, "price"),
    }
    log = read_log(path, wanted, LogOptions(), "UTC")
    firsts = {name: series.values[0] for name, series in log.series.items()}
    assert firsts == pytest.approx({"flow": 0.1, "level": 2.5, "on": 1, "price": -0.02})
    assert {name: unit and unit.quantity for name, unit in log_units(path).items()} == {
        "In (m3/h)": "flow",
        "Well [cm]": "level",
        "P1": None,
        "Spot (EUR/MWh)": "price",
    }


def test_a_long_file_reads_across_blocks_with_cells_of_several_lines(read, monkeypatch):
    monkeypatch.setattr("twin.logs.sources._BLOCK_SIZE", 1000)
    stamps = np.datetime64("2024-01-01T00:00") + np.arange(2000)
    text = "time,note,q (m3/s)\n" + "".join(f'{stamp},"one\ntwo",1\n' for stamp in stamps)
    assert read(text).series["q"].integral() == 2000 * 60


@pytest.mark.parametrize(
    ("file", "header", "unit", "zone", "expected"),
    [
        ("dhi_wwtp.csv", None, "m3/h", "Europe/Copenhagen", (9868, 35_557_200, 4_935_600, 15_006_354.5)),
        ("bwdf_inflow.xlsx", "DMA 5", None, "Europe/Rome", (18_921, 68_281_200, 2_505_600, 5_374_052.4)),
        ("kwb_nivus.txt", "Durchfluss [l/s]", None, "Europe/Berlin", (818, 103_080, 26_520, 472.762)),
        (
            "usgs_03287500.rdb",
            "02_00060",
            "ft3/s",
            "America/New_York",
            (6599, 5_939_100, 248_400, 2_559_719_980),
        ),
    ],
)
def test_real_files(read, shared_data, file, header, unit, zone, expected):
    log = read(shared_data / file, header, zone=zone, unit=unit)
    notes = log.notes["q"]
    assert (notes.valid, notes.duration_s, notes.gap_s) == expected[:3]
    assert log.series["q"].integral() == pytest.approx(expected[3], rel=1e-6)
