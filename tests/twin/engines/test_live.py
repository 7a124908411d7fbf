"""SWMM and EPANET as the water of a run. The right figures are those of the bare engines."""

import os
import signal
from pathlib import Path

import pytest
from swmm.toolkit import solver

import pumptwin
from twin.engines import models
from twin.errors import InputError, RunError
from twin.model.plant import Plant
from twin.model.scenario import Scenario

EXAMPLES = Path(__file__).parents[3] / "examples"
HILLSIDE = EXAMPLES / "hillside.toml", EXAMPLES / "hillside.inp"
WELL = """[OPTIONS]
FLOW_UNITS LPS
FLOW_ROUTING DYNWAVE
START_DATE 01/01/2024
END_DATE 01/01/2024
END_TIME 06:00:00
ROUTING_STEP 5
[STORAGE]
Well 10 4 0.5 FUNCTIONAL 0 0 20
[OUTFALLS]
works 20 FREE
[CURVES]
c PUMP2 4 50
[PUMPS]
P1 Well works c OFF 2 1
[DWF]
Well FLOW 20
"""
RULES = WELL.replace("OFF 2 1", "OFF") + (
    "[CONTROLS]\nRULE on\nIF NODE Well DEPTH > 2\nTHEN PUMP P1 SETTING = 0.8\n"
    "RULE off\nIF NODE Well DEPTH < 1\nTHEN PUMP P1 STATUS = OFF\n"
)
MANHOLE = WELL.replace("Well FLOW 20", "street FLOW 90") + (
    "[JUNCTIONS]\nstreet 12 1\n[CONDUITS]\nsewer street Well 50 0.013 0 0\n[XSECTIONS]\nsewer CIRCULAR 0.2 0 0 0\n"
)
FEET = WELL.replace("LPS", "GPM").replace("4 50", "4 300").replace("FLOW 20", "FLOW 350")
PLANT = Plant.model_validate(
    {
        "step_s": 10,
        "tanks": {"well": {"height_m": 4, "area_m2": 20, "initial_level_m": 1}},
        "inflows": {"sewer": {"to": "well", "flow_m3s": 0.5}},
        "pumps": {
            "p1": {"from": "well", "outlet_m": 9, "flow_m3s": 0.05, "start_level_m": 3, "stop_level_m": 1}
        },
        "tariff": {"price_per_kwh": 2},
    }
)


class Steady:
    every_step = True

    def __init__(self, setting):
        self.setting = setting

    def decide(self, observation):
        return self.setting


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "model.inp").write_text(text, encoding="utf-8")
        return path

    return save


def faults(**fault):
    return Scenario.model_validate({"faults": [{"pump": "p1", **fault}]})


@pytest.mark.parametrize("text", [WELL, RULES, MANHOLE, FEET], ids=["depths", "rules", "manhole", "feet"])
def test_plc_gives_swmms_own_figures(saved, tmp_path, text):
    result = pumptwin.run(PLANT, model=(path := saved(text)))["plc"]
    solver.swmm_open(str(path), str(tmp_path / "rpt"), str(tmp_path / "out"))
    solver.swmm_start(False)
    while solver.swmm_step():
        pass
    pump, routed = solver.pump_get_stats(0), solver.system_get_routing_totals()
    solver.swmm_end()
    solver.swmm_close()
    m3 = 0.3048**3 if text is FEET else 1
    assert result.starts == pump.startUps > 0
    ours = result.pumped_m3, result.overflow_m3, result.inflow_m3, result.cost
    own = pump.volume * m3, routed.flooding * m3, routed.dwInflow * m3, 2 * pump.energy / 0.75
    assert ours == pytest.approx(own, rel=0.002)


@pytest.mark.parametrize("text", [WELL, RULES], ids=["depths", "rules"])
def test_our_settings_replace_the_models_controls(saved, text):
    off, on = pumptwin.run(PLANT, [Steady(0.0), Steady(1.0)], model=saved(text), guard=False).results
    assert off.pumped_m3 == 0 and off.overflow_m3 == pytest.approx(432 - 70, rel=0.01)
    assert on.tanks["well"].max_level_m < 0.6 and on.pumped_m3 == pytest.approx(432 + 10, rel=0.02)


@pytest.mark.parametrize("text", [WELL, RULES], ids=["depths", "rules"])
def test_a_fault_overrules_swmms_controls_until_it_ends(saved, text):
    model = saved(text)
    tripped = pumptwin.run(PLANT, model=model, scenario=faults(kind="trip", duration="2h"))["plc"]
    assert (
        tripped.overflow_m3 == pytest.approx(144 - 70, rel=0.01) and tripped.tanks["well"].final_level_m < 2.1
    )
    worn = pumptwin.run(PLANT, model=model, scenario=faults(kind="capacity", capacity=0.75))["plc"]
    assert worn.peak_flow_m3s == pytest.approx(0.75 * (0.04 if text is RULES else 0.05), rel=0.001)
    assert worn.starts > 1


@pytest.mark.parametrize("controller", ["plc", pumptwin.LevelSwitches()], ids=["its own", "ours"])
def test_a_pumps_start_is_not_taken_for_inflow(saved, controller):
    well = pumptwin.run(PLANT, controller, model=saved(WELL)).results[0].tanks["well"]
    assert well.time_to_spill_s == pytest.approx((4 - well.max_level_m) * 20 / 0.02, rel=0.01)


def test_rules_on_other_links_see_how_long_our_pump_has_run(saved):
    text = WELL + (
        "[OUTFALLS]\nsea 20 FREE\n[PUMPS]\nP2 Well sea c OFF\n"
        "[CONTROLS]\nRULE assist\nIF PUMP P1 TIMEOPEN > 0:30\nTHEN PUMP P2 STATUS = ON\nELSE PUMP P2 STATUS = OFF\n"
    )
    result = pumptwin.run(PLANT, pumptwin.LevelSwitches(), model=saved(text)).results[0]
    assert result.starts > 1 and result.notes["engine"]["other_pumps"]["P2"]["starts"] == 0


def test_a_brook_takes_overflow(saved):
    plant = PLANT.changed(outfalls={"WORKS": "brook"})
    result = pumptwin.run(plant, model=saved(WELL))["plc"]
    assert result.overflow_m3 == pytest.approx(result.pumped_m3, rel=0.001) and result.pumped_m3 > 400


def test_files_are_read_beside_the_model_and_none_is_written(saved, tmp_path):
    text = (
        WELL
        + '[INFLOWS]\nWell FLOW more\n[TIMESERIES]\nmore FILE "my flows.dat"\n[FILES]\nSAVE HOTSTART a.hsf\n'
    )
    with pytest.raises(InputError, match=r"ERROR 361.*There is no file .*my flows\.dat"):
        pumptwin.run(PLANT, model=saved(text))
    (tmp_path / "my flows.dat").write_text("0:00 10\n9:00 10\n")
    scenario = Scenario.model_validate({"flow_scale": 1.5})
    result = pumptwin.run(PLANT, model=saved(text), scenario=scenario)["plc"]
    assert result.inflow_m3 == pytest.approx(1.5 * 0.03 * 6 * 3600, rel=0.002)
    assert (
        sorted(file.name for file in tmp_path.iterdir()) == ["model.inp", "my flows.dat"]
        and (tmp_path / "model.inp").read_text() == text
    )


def test_a_file_may_have_a_stale_path_or_be_missing_if_swmm_does_not_need_it(saved, tmp_path):
    (tmp_path / "flows.dat").write_text("0:00 10\n9:00 10\n")
    text = WELL + (
        '[INFLOWS]\nWell FLOW more\n[TIMESERIES]\nmore FILE "C:\\old\\flows.dat"\n'
        "[RAINGAGES]\ng VOLUME 1:00 1 FILE gone.dat a MM\n[OPTIONS]\nIGNORE_RAINFALL YES\n"
    )
    result = pumptwin.run(PLANT, model=saved(text))["plc"]
    assert result.inflow_m3 == pytest.approx(0.03 * 6 * 3600, rel=0.002)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            WELL.replace("works c", "nowhere c"),
            "SWMM refuses it: ERROR 209: undefined object nowhere at line 15 .*: P1 Well nowhere c",
        ),
        (WELL.replace("P1", "P2"), "no link for pumps.p1"),
        (WELL.replace("Well", "Sump"), "no node for tanks.well"),
        (
            HILLSIDE[1].read_text().replace("intake   suction", "nowhere suction"),
            "EPANET refuses it: Error 203.*nowhere",
        ),
        ("time,flow\n", "no SWMM or EPANET model"),
        (WELL + "[EVENTS]\n01/01/2024 01:00 01/01/2024 02:00\n", "only during its .EVENTS"),
        (WELL + "[OPTIONS]\nignore_routing yes\n", "IGNORE_ROUTING"),
    ],
    ids=["swmm", "pump", "tank", "epanet", "other", "events", "unrouted"],
)
def test_a_bad_model_is_named(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        pumptwin.run(PLANT, model=saved(text))


def test_options_for_epanet_leave_a_fingerprint_as_it_was():
    assert PLANT.changed(model={"min_pressure_m": 20}).fingerprint() == PLANT.fingerprint()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(models, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pumptwin\[epanet\]"):
        models.load_model(HILLSIDE[1])


@pytest.mark.parametrize(("sent", "cause"), [(signal.SIGKILL, "crashed"), (signal.SIGSTOP, "made no step")])
def test_a_crash_or_a_hang_is_an_error_and_leaves_nothing(saved, monkeypatch, sent, cause):
    conditions = pumptwin.conditions_for(PLANT, model=saved(WELL))
    with pumptwin.Twin(PLANT, conditions) as twin:
        process = twin._engine.process
        process._watchdog.patience_s = 1
        os.kill(process.pid, sent)
        with pytest.raises(RunError, match=f"SWMM {cause}"):
            twin.run()
    assert not process._folder.exists()


def test_plc_gives_epanets_own_cost(tmp_path):
    from epanet import toolkit

    project, report = toolkit.createproject(), tmp_path / "rpt"
    (copy := tmp_path / "inp").write_text(HILLSIDE[1].read_text().replace("[END]", "[REPORT]\nEnergy Yes\n"))
    toolkit.open(project, str(copy), str(report), str(tmp_path / "out"))
    for work in (toolkit.solveH, toolkit.saveH, toolkit.report, toolkit.close):
        work(project)
    daily = float(report.read_text().partition("Total Cost:")[2].split()[0])
    result = pumptwin.run(HILLSIDE[0], model=HILLSIDE[1])["plc"]
    assert result.cost == pytest.approx(7 * daily, rel=0.001) and not result.alarms
    assert result.pumped_m3 == pytest.approx(result.demand_m3 + result.stored_change_m3, rel=0.001)


def test_an_empty_reservoir_leaves_demand_unmet():
    result = pumptwin.run(HILLSIDE[0], Steady(0.0), model=HILLSIDE[1], duration="1d", guard=False).results[0]
    assert result.pumped_m3 == 0 and result.shortfall_m3 == pytest.approx(result.demand_m3 - 1583, rel=0.01)
    assert set(result.notes["engine"]["low_pressures"]) == {"market", "terrace", "school"}
    assert any("EPANET warns" in alarm for alarm in result.alarms)
    assert any(alarm.endswith("down to none.") for alarm in result.alarms)
    assert result.notes["engine"]["continuity_error_percent"] < 0.1


def test_training_on_a_wrong_twin_gives_only_the_engines_figures(saved):
    plant = PLANT.changed(model={"file": "model.inp", "mismatch": "it spills."})
    training = pumptwin.train(plant, model=saved(WELL)).training
    assert "room" not in training and "training flows" not in training["remark"]
    assert "it spills." in training["remark"] and "In SWMM" in training["remark"]


def test_a_fault_overrules_epanets_controls_until_it_ends():
    def p1(**fault):
        scenario = faults(**fault) if fault else None
        return pumptwin.run(HILLSIDE[0], model=HILLSIDE[1], duration="2d", scenario=scenario)["plc"].pumps[
            "p1"
        ]

    sound, worn = p1(), p1(kind="capacity", capacity=0.5)
    assert 0.45 < (worn.pumped_m3 / worn.run_h) / (sound.pumped_m3 / sound.run_h) < 0.6
    assert p1(kind="trip").run_h == 0 and 0 < p1(kind="trip", duration="24h").run_h <= 24


@pytest.mark.parametrize("protocol", ["modbus", "opcua"])
@pytest.mark.parametrize("engine", ["swmm", "epanet"])
def test_a_plc_in_the_loop_equals_the_same_logic_in_process(saved, engine, protocol):
    plant, model, duration = (PLANT, saved(RULES), "2h") if engine == "swmm" else (*HILLSIDE, "8h")
    linked = pumptwin.hil(plant, model=model, protocol=protocol, duration=duration).results[0]
    own = pumptwin.run(plant, pumptwin.LevelSwitches(), model=model, duration=duration).results[0]
    assert (linked.cost, linked.tanks, linked.pumps) == (own.cost, own.tanks, own.pumps) and own.starts


TWO_SOURCES = """[JUNCTIONS]
town 0 10
[RESERVOIRS]
river 0
lake 15
[TANKS]
tower 30 2 0 4 30 0
[PIPES]
main tower town 100 300 120
[PUMPS]
low river town HEAD duty
high lake town HEAD duty
[CURVES]
duty 15 30
[STATUS]
high CLOSED
[CONTROLS]
LINK low OPEN IF NODE tower BELOW 1
LINK low CLOSED IF NODE tower ABOVE 3
LINK high OPEN IF NODE tower BELOW 0.2
LINK high CLOSED IF NODE tower ABOVE 1
[ENERGY]
Global Price 0.2
[TIMES]
Duration 12
[OPTIONS]
Units LPS
"""


class FromTheLake:
    def decide(self, observation):
        return [0, 1]


def test_a_saving_that_rests_on_another_reservoir_says_so(saved):
    model = saved(TWO_SOURCES)
    plant = pumptwin.import_swmm(model).plant
    summary = pumptwin.run(plant, ["plc", FromTheLake()], model=model, guard=False)
    own, other = summary.results
    assert own.notes["engine"]["reservoirs_m3"] == pytest.approx({"river": own.pumped_m3, "lake": 0}, abs=0.1)
    verdict = summary.to_dict()["findings"][0]
    assert (
        f"But reservoir lake gives {other.pumped_m3:,.0f} m³, where under plc it gives 0" in verdict["text"]
    )
    assert "river" not in verdict["text"]
