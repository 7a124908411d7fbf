import math

import numpy as np
import pytest

import pumptwin
from controllers.guard import Guard
from pumptwin.cli.output import print_summary
from pumptwin.report.history import history
from tests.pumptwin.report.test_runs import report_words, unpack, words
from tests.pumptwin.shadow.stations import HIGH_WELL, STORM
from twin.model.scenario import Scenario
from twin.observation import Observation
from twin.outside import attach


class Idle:
    def decide(self, observation):
        return 0.0

    def reason(self):
        return "It stays off."


class Broken:
    def decide(self, observation):
        return math.nan


def verdict(summary):
    return next(each for each in summary.to_dict()["findings"] if each["kind"] == "verdict")


def test_a_scenario_says_so_alike_everywhere_and_promises_no_saving_a_year(tmp_path, capsys):
    controllers = {"plc": "plc", "high": HIGH_WELL}
    usual = pumptwin.run(STORM, controllers, duration="28d", trace="1h")
    assert "saved a year" in report_words(usual, tmp_path) and verdict(usual)["tone"] == "good"

    scenario = Scenario(
        flow_scale=1.2, faults=[{"kind": "dead", "tank": "well", "at": "1d", "duration": "5min"}]
    )
    summary = pumptwin.run(STORM, controllers, duration="28d", scenario=scenario, trace="1h")
    (tmp_path / "page.html").unlink()
    page, found = report_words(summary, tmp_path), summary.to_dict()["findings"]
    print_summary(summary.to_dict())
    printed = capsys.readouterr().out
    assert "Scenario with flows scaled by 1.2 and 1 fault, on 28 d" in page and "saved a year" not in page
    assert [each["kind"] for each in found] == ["scenario", "verdict", "dead_sensor", "dead_sensor"]
    assert all(each["text"] in page and each["text"] in printed for each in found)
    assert found[0]["text"].endswith("For some or all of it, the level sensor of well was dead.")


def test_pumps_that_run_dry_spoil_a_saving():
    scenario = Scenario(faults=[{"kind": "hand", "pump": "p1", "at": "1h", "duration": "14h"}])
    summary = pumptwin.run(
        STORM, {"plc": "plc", "high": HIGH_WELL}, duration="7d", scenario=scenario, trace=True
    )
    rows = summary.trace().filter(controller="high")
    dry_s = rows.filter(rows["well.level_m"] <= 0.001, rows["p1.applied"] > 0)["duration_s"].sum()
    assert summary["high"].pumps["p1"].dry_s == dry_s > 8 * 3600
    found = verdict(summary)
    assert (
        found["tone"] == "warning"
        and "less than plc" in found["text"]
        and "But p1 ran dry for" in found["text"]
    )


def test_a_stress_test_says_alike_everywhere_whose_pass_it_is_and_what_ran_dry(tmp_path, capsys):
    scenario = Scenario(faults=[{"kind": "hand", "pump": "p1", "at": "1h", "duration": "14h"}])
    summary = pumptwin.stress(STORM, Broken(), duration="1d", scenario=scenario)
    summary.save(tmp_path / "out")
    print_summary(described := summary.to_dict())
    page, printed = words(tmp_path / "out/report.html"), capsys.readouterr().out
    assert verdict(summary)["tone"] == "warning" and "the result is the guard's" in verdict(summary)["text"]
    assert described["findings"][0]["kind"] == "scenario"
    assert all(each["text"] in page and each["text"] in printed for each in described["findings"])
    assert "% (the guard's) saving" in page and "Flows as given a pump dry for" in page


def test_the_guards_saving_is_not_credited_to_the_controller(capsys):
    roomy = STORM.changed(tanks={"well": {"operating_range_m": [1, 6]}})
    found = verdict(pumptwin.run(roomy, ["plc", Broken()], duration="2d"))
    assert found["text"].startswith(
        "The guard overrode Broken on 100.0% of the steps, so the result is the guard's."
    )
    assert found["tone"] == "warning" and "Broken cost" not in found["text"]
    slightly = pumptwin.LevelSwitches({"p1": (3.2, 1.2), "p2": (3.7, 1.7), "p3": (4.2, 2.2)})
    beside = pumptwin.run(roomy, {"plc": "plc", "broken": Broken(), "own": slightly}, duration="2d")
    assert verdict(beside)["text"].startswith("own cost")
    print_summary(beside.to_dict())
    assert capsys.readouterr().out.count("% (the guard's)") == 1


@pytest.mark.parametrize("controller", [Idle(), pumptwin.LevelSwitches()])
def test_a_reason_agrees_with_the_settings_while_the_guard_is_in_control(controller):
    routine, observation = attach(Guard(controller), STORM), Observation(STORM)
    observation.take(1_700_000_000_000, 0, [math.nan], [0, 0, 0])
    routine.decide(observation)
    assert routine.reason(observation) == routine.overrides()["well"]
    assert "sensor is dead" in routine.reason(observation) and "nan" not in routine.inner.reason(observation)


def test_a_networks_inflow_has_what_arrives_from_upstream():
    summary = pumptwin.run("sewer-network", duration="2d", trace=True)
    plant, trace = summary.plant, summary.trace()
    (packed,) = history(plant, trace, {"plc": "#000000"}, "junction").data["controllers"]
    inflows = dict(zip(plant.tanks, packed["inflows"], strict=True))
    charted_m3 = unpack(inflows["junction"]["low"]).sum() * plant.step_s
    levels_m = summary["plc"].tanks["junction"].final_level_m - plant.tanks["junction"].initial_level_m
    pumped_m3 = sum(summary["plc"].pumps[f"junction_{number}"].pumped_m3 for number in (1, 2))
    assert inflows["north"] is None
    assert charted_m3 == pytest.approx(pumped_m3 + 800 * levels_m, rel=0.002)
    assert charted_m3 > 3 * np.sum(trace["junction.inflow_m3s"].to_numpy()) * plant.step_s
