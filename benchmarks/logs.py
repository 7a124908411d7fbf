"""Reading a log, against pandas with dates parsed and localised."""

import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.figures import Figure, best_seconds
from twin.logs import Column, LogOptions, read_log

ZONE = "Europe/Copenhagen"
ROWS = 1_000_000
# Memory is measured in a process of its own. Linux alone gives a peak that leaves out the parent's.
PEAK_MEMORY = f"""
import re, sys
from twin.logs import Column, LogOptions, read_log
read_log(sys.argv[1], {{"flow": Column()}}, LogOptions(), "{ZONE}")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_log(path: Path, rows: int, spelling: str, separator: str = ",") -> Path:
    """A sample every 30 s in local time, across the changes of the clocks."""
    start, step = datetime(2015, 1, 1, tzinfo=UTC), timedelta(seconds=30)
    times = pl.datetime_range(start, start + (rows - 1) * step, step, eager=True)
    flows = np.random.default_rng(0).gamma(9, 150, rows).round(2)
    local = times.dt.convert_time_zone(ZONE).dt.replace_time_zone(None)
    pl.DataFrame({"time": local, "flow (m3/h)": flows}).write_csv(
        path, separator=separator, datetime_format=spelling, decimal_comma=separator == ";"
    )
    return path


def read(path: Path) -> float:
    return read_log(path, {"flow": Column()}, LogOptions(), ZONE).series["flow"].integral()


def against_pandas(work: str, path: Path, spelling: str, separator: str) -> Figure:
    def peer() -> None:
        decimal = "," if separator == ";" else "."
        table = pd.read_csv(path, sep=separator, decimal=decimal, parse_dates=["time"], date_format=spelling)
        table["time"].dt.tz_localize(ZONE, ambiguous="infer")

    write_log(path, ROWS, spelling, separator)
    ours_s, peer_s = best_seconds(lambda: read(path)), best_seconds(peer, repeats=2)
    return Figure(work, peer_s / ours_s, "x", f"{ours_s:.2f} s, pandas {peer_s:.2f} s", at_least=2)


def measure() -> list[Figure]:
    iso, day_first = "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.csv"), Path(folder, "long.csv")
        figures = [
            against_pandas("Read a million rows, day-first with decimal commas", short, day_first, ";"),
            against_pandas("Read a million rows, ISO dates", short, iso, ","),
        ]
        write_log(long, 10 * ROWS, iso)
        short_s, long_s = best_seconds(lambda: read(short)), best_seconds(lambda: read(long), repeats=2)
        detail = f"{short_s:.2f} s and {long_s:.2f} s"
        figures.append(Figure("Time to read ten times the rows", long_s / short_s, "x", detail, at_most=12))
        if sys.platform == "linux":
            peak_kb = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, long]))
            figures.append(Figure("Memory to read ten million rows", peak_kb / 1e6, "GB", at_most=1.5))
    return figures
