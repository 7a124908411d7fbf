from dataclasses import replace

import numpy as np
import pytest

import pumptwin
from controllers import network
from controllers.network import search
from controllers.network.rule import TERMS
from controllers.network.training import present_policy

# A gate holds `upper` back from `lower`, which has room for far more than it gets.
MODEL = """[OPTIONS]
FLOW_UNITS CMS
FLOW_ROUTING DYNWAVE
START_DATE 06/03/{year}
END_DATE 06/03/{year}
END_TIME 20:00
ROUTING_STEP 30
[STORAGE]
upper 20 3 0 FUNCTIONAL 0 0 200
lower 10 3 0 FUNCTIONAL 0 0 400
[OUTFALLS]
works 0 FREE
[ORIFICES]
gate upper lower SIDE 0 0.65
outlet lower works SIDE 0 0.65
[XSECTIONS]
gate RECT_CLOSED 0.1 0.3 0 0
outlet RECT_CLOSED 0.1 0.25 0 0
[CONTROLS]
RULE fixed
IF NODE upper DEPTH >= 0
THEN ORIFICE gate SETTING = 0.3
[INFLOWS]
upper FLOW storm FLOW 1 1 0.005
[TIMESERIES]
storm 0 0
storm 4 {peak_m3s}
storm 10 0
storm 24 0
"""


def test_a_policy_learns_from_several_models_and_runs_on_another_year(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "WORK", 0)
    *training, unseen = files = [tmp_path / f"{year}.inp" for year in (2005, 2008, 2010)]
    for file, peak_m3s in zip(files, (0.15, 0.2, 0.17), strict=True):
        file.write_text(MODEL.format(year=file.stem, peak_m3s=peak_m3s))
    policy = pumptwin.train(pumptwin.import_swmm(training[0]).plant, model=training)
    assert [check["model"] for check in policy.training["models"]] == ["2005.inp", "2008.inp"]
    plant = pumptwin.import_swmm(unseen).plant
    own, agent, best = pumptwin.run(plant, ["plc", policy, "optimum"], model=unseen).results
    assert max(agent.overflow_m3, best.overflow_m3) < 0.5 * own.overflow_m3


@pytest.fixture
def wide_open(monkeypatch):
    learn = network.train

    def opening_the_gate(*given, **options):
        policy = learn(*given, **options)
        return replace(
            policy,
            arrays={**policy.arrays, "network.terms": np.eye(1, TERMS)},
            settings={**policy.settings, "network_tanks": [["upper", "lower"]]},
        )

    monkeypatch.setattr(search, "WORK", 0)
    monkeypatch.setattr(network, "train", opening_the_gate)


def test_a_rule_that_spills_less_by_flooding_a_street_is_weakened(tmp_path, wide_open):
    sewer = "[JUNCTIONS]\nstreet 15 1\n[CONDUITS]\nsewer street lower 300 0.013 0 3 0 0.06\n"
    text = MODEL.replace("gate upper lower", "gate upper street").replace("0 0 400", "0 0 4000")
    text = text.replace("[XSECTIONS]", f"{sewer}[XSECTIONS]\nsewer CIRCULAR 1 0 0 0")
    (model := tmp_path / "2005.inp").write_text(text.format(year=2005, peak_m3s=0.15))
    plant = pumptwin.import_swmm(model).plant.changed(valves={"gate": {"widest_setting": 1}})
    policy = pumptwin.train(plant, model=model)
    (check,) = policy.training["models"]
    assert check["overflow_m3"] < check["own_overflow_m3"] < check["weighted_m3"]
    assert "floods streets with" in policy.training["remark"]  # the guard still opens it at the brim
    assert "did harm in the engine" in policy.training["remark"]


def test_a_network_keeps_its_present_levels_if_all_that_was_learned_spills_more(tmp_path, monkeypatch):
    def throttling(plant, conditions, progress):
        return present_policy(plant.changed(valves={"gate": {"on_setting": 0.05}}), conditions)

    monkeypatch.setattr(network, "train", throttling)
    (model := tmp_path / "2005.inp").write_text(MODEL.format(year=2005, peak_m3s=0.07))
    policy = pumptwin.train(pumptwin.import_swmm(model).plant, model=model)
    assert "It keeps the present levels" in policy.training["remark"]
    assert policy.arrays["0.settings"].max() == 0.3


def test_a_rule_that_does_harm_in_the_engine_is_weakened(tmp_path, wide_open):
    narrow = MODEL.replace("0 0 400", "0 0 30").replace(
        "0.1 0.25", "0.1 0.1"
    )  # now `lower` is the bottleneck
    (model := tmp_path / "2005.inp").write_text(narrow.format(year=2005, peak_m3s=0.07))
    policy = pumptwin.train(pumptwin.import_swmm(model).plant, model=model)
    (check,) = policy.training["models"]
    assert "did harm in the engine" in policy.training["remark"]
    assert 0.3 <= policy.arrays["network.terms"][0, 0] < 0.5
    assert check["overflow_m3"] == check["own_overflow_m3"] == 0


def test_a_model_and_a_log_do_not_go_together(tmp_path):
    with pytest.raises(pumptwin.InputError, match="its own flows"):
        pumptwin.train("storm-station", model=tmp_path / "any.inp", log="inflow.csv")
