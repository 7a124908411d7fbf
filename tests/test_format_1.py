"""Files that release 0.1.0 stored open whole, and give the numbers that they gave then.

Never write the files in format_1/ again: they stand for those on users' disks.
"""

import json
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from safetensors import safe_open

import pumptwin

STORED = Path(__file__).parent / "format_1"
AGENTS = ("planner", "q-learning", "actor-critic")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def summary(folder):
    return json.loads((STORED / folder / "summary.json").read_text(encoding="utf-8"))


def assert_holds(now, stored, where=""):
    """Later releases may add fields, but may not drop or change one."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in now, f"{where}.{key}"
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(stored, list):
        for number, pair in enumerate(zip(now, stored, strict=True)):
            assert_holds(*pair, f"{where}[{number}]")
    else:
        assert now == (pytest.approx(stored, 1e-6, 1e-6) if isinstance(stored, float) else stored), where


def assert_same_totals(result, stored):
    assert_holds(result.to_dict(), {key: stored[key] for key in ("cost", "overflow_m3", "tanks", "pumps")})


@pytest.mark.parametrize(("file", "run"), [("station.toml", "run"), ("network.toml", "network-run")])
def test_a_plant_opens_from_its_file_and_from_a_result(file, run):
    plant, stored = pumptwin.load_plant(file), summary(run)["plant_file"]
    assert_holds(plant.model_dump(mode="json", by_alias=True), stored)
    assert pumptwin.Plant.model_validate(stored) == plant


def test_a_calibrated_plant_opens():
    stored = tomllib.loads(Path("calibrated.toml").read_text(encoding="utf-8"))
    assert_holds(pumptwin.load_plant("calibrated.toml").model_dump(mode="json", by_alias=True), stored)


def test_a_plant_with_every_kind_of_part_gives_its_numbers():
    # The changelog's step for keeping a head curve of three points straight
    text = Path("network.toml").read_text(encoding="utf-8").replace("[0, 26], ", "[0, 26], [0.04, 23.5], ")
    Path("network.toml").write_text(text, encoding="utf-8")
    (result,) = pumptwin.run("network.toml", duration="2d").results
    assert_same_totals(result, summary("network-run")["results"][0])


def test_a_scenario_with_every_kind_of_fault_gives_its_numbers():
    now = pumptwin.run("station.toml", duration="2d", scenario="scenario.toml", trace=True)
    assert_holds(now.to_dict()["scenario"], summary("run")["scenario"])
    # Up to the dead sensor, whose fallback no longer runs the pump dry
    stored = pl.read_parquet("run/trace.parquet").filter(controller="plc")
    before = now["plc"].trace.frame().filter(pl.col("time") < stored["time"][3])
    assert before["cost"].sum() == pytest.approx(stored["cost"][:3].sum())


@pytest.mark.parametrize("agent", AGENTS)
def test_a_policy_fits_its_plant_and_decides_as_it_did(agent):
    file = f"{agent}.policy"
    with safe_open(file, "numpy") as stored:
        assert pumptwin.load_plant("station.toml").fingerprint() == stored.metadata()["fingerprint"]
    (result,) = pumptwin.run("station.toml", file, duration="7d", guard=False).results
    assert_same_totals(result, summary("unguarded")["results"][AGENTS.index(agent)])


@pytest.mark.parametrize("agent", AGENTS)
def test_a_policy_runs_behind_the_guard_and_explains_itself(agent):
    (result,) = pumptwin.run("station.toml", f"{agent}.policy", duration="2d").results
    assert result.pumped_m3 > 0 == result.overflow_m3
    assert pumptwin.explain(f"{agent}.policy", level=2.0).to_dict()["weighed"][0]["chosen"] is not None


def test_a_planner_policy_exports():
    assert "END_PROGRAM" in pumptwin.export("planner.policy")["program.st"]


@pytest.mark.parametrize("file", ["export/program.tags.toml", "export/serve.tags.toml"])
def test_a_tag_map_opens(file):
    stored = tomllib.loads(Path(file).read_text(encoding="utf-8"))
    assert_holds(pumptwin.load_tags(file).model_dump(mode="json"), stored)


def test_an_exported_program_runs_with_its_tag_map():
    run = pumptwin.run("station.toml", ["plc", "export/program.st"], tags="export/program.tags.toml")
    assert run.results[1].cost == run["plc"].cost > 0


@pytest.mark.parametrize(
    ("folder", "shown"),
    [
        ("run", "actor-critic.policy"),
        ("network-run", "Every kind of part"),
        ("demo", "High rain"),
        ("drive", "planner.policy"),
        ("study", "Small study"),
        ("trial", "planner.policy"),
    ],
)
def test_a_result_gives_its_page(folder, shown):
    assert shown in pumptwin.rebuild_report(folder).read_text(encoding="utf-8")


def test_a_journal_gives_its_results():
    outcome, stored = pumptwin.read_journal("trial"), summary("trial")
    assert_holds(outcome.to_dict(), {key: stored[key] for key in ("duration_s", "gap_s", "results")})
    assert_holds(outcome.verdict, {key: stored["verdict"][key] for key in ("status", "days")})
    assert set(outcome.trace()["controller"]) == {"real", "planner.policy"}


def test_a_study_runs_again_in_its_folder_only_when_told_to():
    with pytest.raises(pumptwin.InputError, match="would replace"):
        pumptwin.study("study.toml", "study", jobs=1)
    costs = pl.read_parquet("study/results.parquet").filter(controller="plc")["cost"].to_list()
    again = pumptwin.study("study.toml", "study", jobs=1, overwrite=True)
    assert again.failed == []
    assert_holds(again.table.filter(controller="plc")["cost"].to_list(), costs)
