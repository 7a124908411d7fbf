import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def numbers_printed(script, capsys):
    runpy.run_path(str(EXAMPLES / script))
    lines = capsys.readouterr().out.replace(",", "").splitlines()
    return [
        [float(number) for number in re.findall(r"(?:cost|level|overflow) ([\d.]+)", line)] for line in lines
    ]


def test_the_exported_policy_saves_as_much_as_the_policy(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path)])
    plc, agent, exported = numbers_printed("train_and_export.py", capsys)
    assert exported == agent and agent[0] < 0.85 * plc[0]
    assert (tmp_path / "test" / "report.html").exists()


def test_two_futures_part_from_one_snapshot(capsys):
    (idle_cost, idle_level_m), (busy_cost, busy_level_m) = numbers_printed("step_by_step.py", capsys)
    assert idle_cost < busy_cost and idle_level_m > busy_level_m
