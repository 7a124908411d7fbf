"""Today's field export gives what three outside tool chains gave for the same scans.

matiec is OpenPLC v3's compiler, and STruC++ is v4's. xml2st turned program.xml into text for matiec. Each file
holds the outputs at the scans in which one changed.
"""

from pathlib import Path

import polars as pl
import pytest

import pumptwin

RECORDINGS = Path(__file__).with_name("recordings")
SOURCES = {"switches": "storm-station", "policy": Path(__file__).parents[1] / "format_1" / "planner.policy"}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize(
    ("file", "tools"), [("program.st", ["matiec", "strucpp"]), ("program.xml", ["xml2st"])]
)
def test_the_export_gives_the_recorded_outputs(name, file, tools, tmp_path):
    pumptwin.export(SOURCES[name], field=True, out=tmp_path)
    plc = pumptwin.Machine(pumptwin.load_program(tmp_path / file))
    recorded = [pl.read_csv(RECORDINGS / name / f"{tool}.csv") for tool in tools]
    changes = []
    for scan, inputs in enumerate(
        pl.read_parquet(RECORDINGS / name / "inputs.parquet").iter_rows(named=True)
    ):
        time_ms = inputs.pop("time_ms")
        for variable, value in inputs.items():
            plc.write(variable, value)
        plc.scan(time_ms * 10**6)
        outputs = tuple(int(plc.read(variable)) for variable in recorded[0].columns[1:])
        if not changes or outputs != changes[-1][1:]:
            changes.append((scan, *outputs))
    assert all(each.rows() == changes for each in recorded)
    assert len(changes) > 20
