"""What a trial says of the real station, and the decision that it opens with."""

import numpy as np
import polars as pl
import pytest

import pumptwin
from pumptwin.cli.output import print_summary
from pumptwin.shadow import journal
from tests.pumptwin.report.test_runs import words
from tests.pumptwin.shadow.stations import (
    HIGH_WELL,
    NO_ANSWER,
    STORM,
    Replayed,
    during,
    export,
    history,
    roughened,
    watch,
)
from twin.follower import spills_in
from twin.model.scenario import Scenario

HOUR_MS = 3_600_000


def tried(folder, log, controllers=HIGH_WELL, plant=STORM, **options):
    log.write_parquet(folder / "log.parquet")
    return pumptwin.shadow(plant, controllers, log=folder / "log.parquet", **options)


def tripped_log():
    """Four days in which every pump trips for 10 h."""
    trips = [{"kind": "trip", "pump": pump, "at": "30h", "duration": "10h"} for pump in STORM.pumps]
    log = export(STORM, duration="4d", scenario=Scenario(faults=trips))
    return log.with_columns(during(30, 40).cast(pl.Int8).alias(f"{pump} tripped") for pump in STORM.pumps)


def test_a_spill_in_a_period_that_is_left_out_still_counts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(journal, "batch_size", lambda _: 500)  # so that the spill lies in several
    outcome = tried(tmp_path, log := tripped_log())
    real = outcome.verdict["reality"]
    assert outcome.verdict["data"]["left_out_s"]["out_of_service"] == pytest.approx(36_000, abs=100)
    assert real["spills"] == 1 and [each["kind"] for each in real["spells"]] == ["trip"] * 3 + ["spill"]
    assert real["spilling_s"] == pytest.approx(30 * (log["well level (m)"] >= 7.97).sum(), abs=60)
    assert real["starts"] == sum((log[f"{pump} run"].diff() > 0).sum() for pump in STORM.pumps)
    assert outcome.summary["findings"][1]["text"].startswith("well spilled for")
    for own in (outcome["real"], outcome["real"]["tanks"]["well"]):
        assert (own["spills"], own["spills_compared"]) == (1, 0)
    outcome.write_report(tmp_path / "page.html")
    assert "Spills 1 Spills in the time compared 0 0 " in words(tmp_path / "page.html")
    print_summary(outcome.summary)
    assert "Spills compared" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spans_h", "spills"), [([(0, 12)], 1), ([(0, 13)], 2), ([(0, 1), (5, 6), (90, 91)], 2)]
)
def test_real_spills_are_counted_by_the_12_24_rule(spans_h, spills):
    assert spills_in((1_700_000_000_000 + HOUR_MS * np.array(spans_h)).tolist()) == spills


def test_candidates_meet_the_noise_of_the_real_sensor(tmp_path):
    plant = STORM.changed(pumps={"p1": {"max_starts_per_hour": None, "min_run_s": 0, "min_rest_s": 0}})
    narrow = pumptwin.LevelSwitches({"p1": (3.0, 2.85), "p2": (3.5, 1.5), "p3": (4.0, 2.0)})
    noise = Scenario(faults=[{"kind": "noise", "tank": "well", "sigma_m": 0.05}])
    clean, noisy = (
        pumptwin.run(plant, narrow, duration="3d", scenario=each).results[0].starts for each in (None, noise)
    )
    outcome = tried(tmp_path, roughened(export(plant, duration="3d"), 1, 0.05), narrow, plant)
    assert noisy > 1.5 * clean
    assert outcome["LevelSwitches"]["starts"] == pytest.approx(noisy, rel=0.1)
    assert any("mm of noise" in caveat for caveat in outcome.verdict["caveats"])


@pytest.mark.parametrize("first_run_h", [1, 100])
def test_restarting_the_twin_invents_no_outage(tmp_path, first_run_h):
    def restarted(hours, readings):
        if 1 <= hours < 1.05:
            return NO_ANSWER
        twin_h = first_run_h - 1 + hours if hours < 1 else hours - 1.05
        return readings._replace(simulated_week_ms=round(twin_h * 120) * 30_000)

    watch(tmp_path, Replayed(history(), restarted), 2)
    verdict = pumptwin.read_journal(tmp_path).verdict
    assert verdict["data"]["watched_s"] == pytest.approx(7200, abs=120)
    assert verdict["data"]["availability"] > 0.95
    assert not any(" d in all" in alarm or " h in all" in alarm for alarm in verdict["alarms"])


def test_a_clear_saving_is_a_go_ahead_and_a_dearer_candidate_is_not(tmp_path):
    outcome = tried(tmp_path, history(), plant=STORM.changed(tariff={"currency": "DKK"}))
    outcome.write_report(tmp_path / "page.html")
    assert outcome.verdict["decision"]["action"] == "go_ahead"
    assert "DKK saved in the time compared" in words(tmp_path / "page.html")
    assert tried(tmp_path, history(), "plc").verdict["decision"]["action"] == "keep_present"


def test_a_short_trial_says_how_long_to_watch_and_shows_no_cost_of_the_candidate(tmp_path, capsys):
    outcome = tried(tmp_path, history().filter(during(0, 36)))
    assert outcome.verdict["decision"]["text"].startswith("Watch for 2 more days.")
    outcome.write_report(tmp_path / "page.html")
    print_summary(outcome.summary)
    for shown in (words(tmp_path / "page.html"), capsys.readouterr().out):
        assert "Watch for 2 more days." in shown and f" {outcome['real']['energy_kwh']:,.0f} " in shown
        assert not any(f" {outcome['LevelSwitches'][key]:,.0f} " in shown for key in ("cost", "energy_kwh"))


def test_a_wrong_plant_file_is_told_how_to_be_mended(tmp_path):
    decision = tried(tmp_path, history(), plant=STORM.changed(pumps={"p1": {"flow_m3s": 1.0}})).verdict[
        "decision"
    ]
    assert decision["action"] == "mend_plant_file"
    assert "the flow of p1 from 1 to about 0.7 m3/s" in decision["next_step"]


def test_a_candidate_starts_again_from_a_well_that_filled_while_it_was_left_out(tmp_path):
    outcome = tried(tmp_path, tripped_log(), ["plc", HIGH_WELL])
    real, *candidates = (each["tanks"]["well"] for each in outcome.summary["results"])
    assert real["time_to_spill_s"] < 300
    for name, well in zip(("plc", "LevelSwitches"), candidates, strict=True):
        assert well["time_to_spill_s"] == pytest.approx(real["time_to_spill_s"], abs=1)
        assert well["max_level_m"] == pytest.approx(real["max_level_m"], abs=0.001)
        assert outcome[name]["balance_error_m3"] < 1e-6
    assert outcome["plc"]["pumped_m3"] == pytest.approx(outcome["real"]["pumped_m3"], rel=0.002)


def test_a_candidate_starts_again_from_a_reservoir_that_ran_down(tmp_path):
    plant = pumptwin.load_plant("supply-reservoir")
    trips = [{"kind": "trip", "pump": pump, "at": "14h", "duration": "10h"} for pump in plant.pumps]
    log = export(plant, duration="2d", scenario=Scenario(faults=trips)).filter(~during(14, 24))
    outcome = tried(tmp_path, log, "plc", plant)
    assert outcome["plc"]["below_reserve_s"] == pytest.approx(outcome["real"]["below_reserve_s"], abs=60)
    assert outcome["plc"]["below_reserve_s"] > 600


def test_a_candidate_keeps_its_own_level_over_a_gap_in_ordinary_running(tmp_path):
    low = pumptwin.LevelSwitches({"p1": (1.0, 0.6), "p2": (1.1, 0.7), "p3": (1.2, 0.8)})
    log = export(STORM, duration="2d").filter(~during(30, 33))
    levels_m = tried(tmp_path, log, low).trace().filter(during(10, 48), controller="LevelSwitches")
    assert levels_m["well.max_level_m"].max() < 1.2
