"""The reference pages name every key, and their examples work."""

import re
from pathlib import Path

import pytest

import pumptwin
from twin.model.plant import Plant
from twin.model.scenario import Scenario

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


def example(name, language):
    return examples(name, language)[0]


@pytest.mark.parametrize(
    ("name", "model"), [("reference/plant-file.md", Plant), ("reference/scenarios.md", Scenario)]
)
def test_every_key_is_described(name, model):
    schema = model.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    assert keys - set(re.findall(r"\w+", " ".join(re.findall("`+[^`]+`+", page(name))))) == set()


def test_the_example_plant_shares_its_duty(tmp_path):
    (tmp_path / "plant.toml").write_text(example("reference/plant-file.md", "toml"))
    first, second = pumptwin.run(tmp_path / "plant.toml").results[0].pumps.values()
    assert first.starts > 100 and abs(first.starts - second.starts) <= 1


def test_the_example_scenario_scales_the_flow(tmp_path):
    (tmp_path / "wet.toml").write_text(example("guides/scenarios.md", "toml"))
    (result,) = pumptwin.run("storm-station", scenario=tmp_path / "wet.toml", seed=1).results
    assert result.inflow_m3 > 1.25 * 0.42 * 30 * 86_400


def test_the_example_controllers_run_and_cheap_hours_save(capsys):
    exec("\n".join(examples("guides/own-controller.md", "python")), {})
    above_three_metres, switches, cheap_hours = map(float, capsys.readouterr().out.split())
    assert above_three_metres > 0 and cheap_hours < switches


def test_the_example_loop_runs_and_the_snapshot_finds_a_saving(capsys):
    exec("\n".join(examples("reference/api.md", "python")[1:]), {"pumptwin": pumptwin})
    highest_m, cost, before, after = map(float, capsys.readouterr().out.split())
    assert highest_m > 3 and cost > 0
    assert 0.8 * before < after < before


def test_the_example_model_spills_once(tmp_path):
    pumptwin.import_swmm(ROOT / "examples" / "mill-lane.inp", tmp_path)
    assert pumptwin.replay(tmp_path / "plant.toml", tmp_path / "inflows.csv").results[0].spills == 1
