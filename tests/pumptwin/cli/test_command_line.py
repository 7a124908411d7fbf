import json
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
FIELDS = {
    *(
        "controller",
        "cost",
        "energy_kwh",
        "inflow_m3",
        "demand_m3",
        "pumped_m3",
        "overflow_m3",
        "overflow_rate",
    ),
    *("spills", "shortfall_m3", "below_reserve_s", "starts", "balance_error_m3", "tanks"),
}


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_the_start_loads_nothing_heavy(flag):
    script = "import sys, pumptwin.cli\ntry: pumptwin.cli.main()\nfinally: print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, flag], capture_output=True, text=True
    ).stdout.split()
    assert "pumptwin.cli.run" in loaded
    assert not {"numpy", "numba", "polars", "pydantic", "torch"} & set(loaded)


def test_help_cuts_no_command_short(cli):
    commands = cli("--help").stdout.partition("Commands:")[2]
    assert "Start here" in commands and "..." not in commands


def test_the_version_is_the_package_s(cli):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"pumptwin {project['version']}\n")


def test_replay_prints_json_and_saves_it_but_never_over_an_earlier_result(cli, tmp_path):
    mine = f"{EXAMPLES / 'controller.py'}:NightPumping"
    command = ("replay", "storm-station", EXAMPLES / "inflow.csv", "--to", "2024-01-11", "--out", "result")
    summary = json.loads(cli(*command, "--controller", "plc", "--controller", mine, "--json").stdout)
    plc, night = summary["results"]
    assert (summary["format"], summary["duration_s"], summary["gap_s"]) == (1, 864_000, 0)
    assert plc.keys() >= FIELDS
    assert plc["inflow_m3"] == pytest.approx(pl.read_csv(EXAMPLES / "inflow.csv")[:240, 1].sum())
    per_m3 = [result["cost"] / result["pumped_m3"] for result in (night, plc)]
    assert night["saving"] == pytest.approx(1 - per_m3[0] / per_m3[1]) and night["saving"] > 0
    assert json.loads((tmp_path / "result/summary.json").read_text()) == summary
    assert pl.read_parquet(tmp_path / "result/trace.parquet")["cost"].sum() == pytest.approx(
        plc["cost"] + night["cost"]
    )

    again = cli(*command)
    assert again.returncode == 2 and "--force" in again.stderr
    assert json.loads((tmp_path / "result/summary.json").read_text()) == summary


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run", "postr"), "Did you mean poster?"),
        (("run", "poster", "--controller", "missing.policy"), "no controller or policy file missing.policy"),
        (("run", "poster", "--controller", "nowhere:Class"), "No module named 'nowhere'"),
        (("train", "poster", "--agent", "q", "--out", "p"), "no agent called q"),
        (("train", "poster", "--out", ".", "--force"), "is a folder"),
        (("train", "poster", "--out", f"{__file__}/p"), "is a file"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(cli, arguments, words):
    done = cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_no_result_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "pumptwin", "run", "poster", "--duration", "500y", "--out", "result"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert "Running" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


def test_demo_compares_the_agents_and_writes_one_report(cli, tmp_path):
    (tmp_path / "pumptwin-demo").mkdir()
    done = cli("demo")
    assert done.returncode == 0, done.stderr
    runs = {
        run["title"]: run
        for run in json.loads((tmp_path / "pumptwin-demo-2/summary.json").read_text())["runs"]
    }
    savings = {result["controller"]: result["saving"] for result in runs["Normal rain"]["results"]}
    assert savings["planner"] > savings["ensemble"] >= 0.3
    assert len(runs) == 4 and "soft-PLC" in done.stdout
    page = (tmp_path / "pumptwin-demo-2/report.html").read_text(encoding="utf-8")
    assert "High rain" in page and "The PLC in the loop agreed." in page
