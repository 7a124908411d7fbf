"""`stress`, from Python and from the command line."""

import json
from pathlib import Path

import pytest

import pumptwin
from pumptwin import InputError, LevelSwitches

EXAMPLES = Path(__file__).parents[3] / "examples"
BRIM = LevelSwitches({"p1": (7.5, 7), "p2": (7.6, 7.1), "p3": (7.7, 7.2)})


class Forward:
    """Has no reset, and would notice being used for a second run."""

    last_ms = 0

    def decide(self, observation):
        assert observation.time_ms > self.last_ms
        self.last_ms = observation.time_ms
        return [observation.levels_m[0] > 2, 0, 0]


def test_the_page_says_what_failed_and_can_be_written_again(tmp_path):
    result = pumptwin.stress("storm-station", {"<b>brim": BRIM, "same": LevelSwitches()}, duration="7d")
    assert result.passed == {"plc": True, "<b>brim": False, "same": True}
    cuts = next(test for test in result.tests if test["name"] == "power_cut")
    plc, brim, _ = cuts["results"]
    assert plc["overflow_m3"] == 0 < brim["harmful_events"] <= len(cuts["events"]) == 24
    result.save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;b&gt;brim fails" in page and "same passes all 10 tests" in page
    assert pumptwin.rebuild_report(tmp_path / "out", tmp_path / "again.html").read_text("utf-8") == page


def test_each_run_gets_a_fresh_python_controller():
    result = pumptwin.stress("storm-station", Forward(), duration="6h", guard=False)
    assert [each.controller for each in result.results] == ["plc", "Forward"]


@pytest.mark.parametrize(("controllers", "cause"), [("optimum", "known flows"), ({"plc": BRIM}, "is kept")])
def test_what_cannot_be_tested_is_refused(controllers, cause):
    with pytest.raises(InputError, match=cause):
        pumptwin.stress("storm-station", controllers, duration="1d")


def test_the_command_takes_a_log_and_prints_what_it_saves(cli, tmp_path):
    log = ("--log", EXAMPLES / "inflow.csv", "--to", "2024-01-11")
    printed = cli("stress", "storm-station", *log, "--controller", "retuned", "--out", "out").stdout
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert [result["controller"] for result in summary["results"]] == ["plc", "retuned"]
    assert summary["duration_s"] == 864_000 and (tmp_path / "out" / "trace.parquet").is_file()
    assert all(test["title"] in printed for test in summary["stress"]["tests"])


def test_a_run_too_short_to_strike_is_refused():
    with pytest.raises(InputError, match="too little data"):
        pumptwin.stress("storm-station", duration="30s")


def test_the_guides_example_fails_the_power_cuts(capsys):
    guide = (EXAMPLES.parent / "docs" / "guides" / "stress.md").read_text("utf-8")
    exec(guide.partition("```python\n")[2].partition("```")[0], {})
    assert capsys.readouterr().out.startswith("False ['power_cut'")


def test_a_controller_that_raises_does_not_pass_on_the_guards_work():
    class Broken:
        def decide(self, observation):
            raise KeyError("no such tank")

    result = pumptwin.stress("storm-station", Broken(), duration="2h")
    assert not result.passed["Broken"] and "no such tank" in result.tests[0]["results"][1]["last_error"]
