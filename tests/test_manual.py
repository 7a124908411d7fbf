"""The reference names every key and flag, the links are whole, and the examples work."""

import importlib
import re
from pathlib import Path

import pytest
import typer

import pumptwin
from pumptwin import cli
from twin.model.plant import Plant
from twin.model.scenario import Scenario

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


def example(name, language):
    return examples(name, language)[0]


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(path):
    """The file and the anchor of each link that stays in the project."""
    for file, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose(path)):
        yield (path.parent / file).resolve() if file else path, anchor


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    assert [
        f"{path.relative_to(ROOT)}: {file.name}#{anchor}"
        for path in PAGES
        for file, anchor in links(path)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_the_index_lists_every_page(index):
    listed = {file for file, _ in links(ROOT / index)}
    assert set((ROOT / "docs").glob("*/*.md")) - listed == set()


def test_the_source_names_only_pages_that_exist():
    packages = ("pumptwin", "controllers", "gateway", "twin", "plc_programs", "benchmarks", "examples")
    sources = [
        file for name in packages for kind in ("*.py", "*.jinja") for file in (ROOT / name).rglob(kind)
    ]
    named = {name for file in sources for name in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_reference_has_every_flag_and_the_guides_use_no_other():
    for module in cli.MODULES:
        importlib.import_module(f"pumptwin.cli.{module}")
    flags = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        for name, command in typer.main.get_command(cli.app).commands.items()
    }
    reference = "".join(page(f"reference/{name}.md") for name in ("commands", "logs", "calibration"))
    assert set().union(*flags.values()) - set(re.findall(r"--[\w-]+", reference)) == set()
    for path in PAGES:
        text = path.read_text(encoding="utf-8").replace("\\\n", "")
        for name, rest in re.findall(r"^pumptwin (\w+)(.*--.*)", text, re.MULTILINE):
            assert set(re.findall(r"--[\w-]+", rest)) <= flags[name], path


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
