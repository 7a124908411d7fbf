import json
import math
import sys

import pytest
from pytest import approx

import pumptwin
from pumptwin.api.import_model import import_swmm
from twin.errors import InputError

MODEL = """[TITLE]
Pumpwerk Süd
[OPTIONS]
FLOW_UNITS LPS
FLOW_ROUTING DYNWAVE
START_DATE 06/03/2024
END_DATE 06/05/2024
ROUTING_STEP 0:00:10
[STORAGE]
;;Name Floor [m] Depth
Well 10 4 1 FUNCTIONAL 0 0 20
Tower 30 5 1 FUNCTIONAL 0 0 80
[OUTFALLS]
River 8 FREE
[PUMPS]
Lift Well Tower Duty OFF 3 0.5
[CURVES]
Duty PUMP2 4 50
[DWF]
Well FLOW 12
"""
PLAIN = MODEL.replace("OFF 3 0.5", "OFF 0 0")
RULE = "RULE {}\nIF {}\nTHEN PUMP Lift STATUS = {}\n"


@pytest.fixture
def convert(tmp_path):
    def converted(text, encoding="utf-8"):
        (tmp_path / "model.inp").write_bytes(text.encode(encoding))
        return import_swmm(tmp_path / "model.inp")

    return converted


def noted(imported, part):
    return " ".join(note.text for note in imported.notes if part in note.parts)


def test_a_plain_station_needs_only_the_standing_assumptions(convert):
    imported = convert(MODEL)
    pump = imported.plant.pumps["Lift"]
    assert (pump.source, pump.to, pump.flow_m3s, pump.start_level_m, pump.stop_level_m) == (
        "Well",
        "Tower",
        0.05,
        3,
        0.5,
    )
    assert (imported.plant.step_s, imported.plant.tanks["Tower"].floor_m) == (10, 30)
    assert [note.text.split(",")[0] for note in imported.notes] == [
        f"SWMM has no {what}" for what in ("efficiencies", "tariff", "time zone")
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_encoding_line_ends_and_case_change_nothing(convert, encoding):
    typed = MODEL.replace("Lift Well", "Lift WELL").replace("PUMP2", "Pump2").replace("[DWF]", " [dwf] ; dry")
    typed = typed.replace("FUNCTIONAL", "functional").replace("\n", "\r\n").replace("Tower", '"Höhe 1"')
    assert convert(typed, encoding).plant == convert(MODEL.replace("Tower", '"Höhe 1"')).plant
    assert convert(typed, encoding).plant.pumps["Lift"].to == "Höhe 1"


def test_brackets_in_a_name_are_never_evaluated(convert):
    text = MODEL.replace("FUNCTIONAL 0 0 20", "TABULAR (1/0)") + "[CURVES]\n(1/0) STORAGE 0 20 4 20\n"
    plant = convert(text.replace("Tower", "Tower[2]")).plant
    assert {name: tank.area_m2 for name, tank in plant.tanks.items()} == {"Well": 20, "Tower[2]": 80}


@pytest.mark.parametrize(
    ("curve", "key", "points"),
    [
        ("PUMP1 20 10 60 30", "level_flow_curve", [(0, 0.01), (0.9995, 0.01), (1.0005, 0.03)]),
        ("PUMP2 2 10 4 30", "level_flow_curve", [(0, 0.01), (1.9995, 0.01), (2.0005, 0.03)]),
        ("PUMP4 0 10 4 30", "level_flow_curve", [(0, 0.01), (4, 0.03)]),
        ("PUMP3 10 60 20 40 30 0 40 0", "head_curve", [(0, 30), (0.02, 25), (0.04, 20), (0.06, 10)]),
        ("PUMP5 0 60 10 60 30 0", "head_curve", [(0, 30), (0.06, 10), (0.060006, 0)]),
    ],
)
def test_every_type_of_pump_curve(convert, curve, key, points):
    pump = convert(MODEL.replace("PUMP2 4 50", curve)).plant.pumps["Lift"]
    assert (getattr(pump, key), pump.variable_speed) == (points, "PUMP5" in curve)


@pytest.mark.parametrize(
    ("rules", "tank", "levels_m"),
    [
        (
            RULE.format("a", "NODE Well DEPTH >= 2", "ON") + RULE.format("b", "NODE Well HEAD < 10.5", "OFF"),
            "Well",
            (2, 0.5),
        ),
        (
            RULE.format("a", "NODE Tower DEPTH < 2", "ON") + RULE.format("b", "NODE Tower DEPTH > 4", "OFF"),
            "Tower",
            (2, 4),
        ),
        (RULE.format("a", "NODE Well DEPTH > 2", "ON") + "ELSE PUMP Lift STATUS = OFF", "Well", (2, 2)),
        (
            RULE.format("a", "NODE Well DEPTH > 1\nAND PUMP Lift STATUS = ON\nOR NODE Well DEPTH > 3", "ON")
            + "ELSE PUMP Lift STATUS = OFF",
            "Well",
            (3, 1),
        ),
        (
            RULE.format("a", "NODE Well DEPTH > 1", "ON")
            + RULE.format("b", "NODE Well DEPTH < 2", "OFF")
            + "PRIORITY 2.5",
            "Well",
            (2, 2),
        ),
    ],
)
def test_rules_that_amount_to_level_switches_become_them(convert, rules, tank, levels_m):
    imported = convert(f"{PLAIN}[CONTROLS]\n{rules}")
    pump = imported.plant.pumps["Lift"]
    assert (pump.tank, (pump.start_level_m, pump.stop_level_m), noted(imported, "a")) == (tank, levels_m, "")


@pytest.mark.parametrize(
    "condition",
    [
        "SIMULATION CLOCKTIME > 22:00",
        "NODE Tower DEPTH > 4",
        "NODE Well DEPTH > NODE Tower DEPTH",
        "NODE Well DEPTH > 3.5",
    ],
)
def test_other_rules_are_listed(convert, condition):
    imported = convert(f"{MODEL}[CONTROLS]\n{RULE.format('Night', condition, 'OFF')}")
    assert "control of Lift" in noted(imported, "Night")
    assert imported.plant.pumps["Lift"].start_level_m == 3


def test_an_orifice_that_rules_work_becomes_a_valve(convert):
    gate = (
        "[ORIFICES]\nGate Tower River BOTTOM 0 0.6\n[XSECTIONS]\nGate RECT_CLOSED 0.2 0.5 0 0\n[CONTROLS]\n"
    )
    gate += "RULE a\nIF NODE Tower DEPTH > 4\nTHEN ORIFICE Gate SETTING = 1\nELSE ORIFICE Gate SETTING = 0\n"
    valve = convert(MODEL + gate).plant.valves["Gate"]
    assert (valve.start_level_m, valve.flow_m3s, valve.outlet_m) == (4, approx(0.06 * math.sqrt(19.62)), 30)


def test_a_gravity_sewer_becomes_a_travel_time(convert):
    sewer = "[JUNCTIONS]\nA 45\nB 42.5\n[CONDUITS]\nC1 A B 1000 0.01 0 0\nC2 B Tower 1000 0.01 0 10\n"
    sewer += "[XSECTIONS]\nC1 CIRCULAR 0.5 0 0 0\nC2 CIRCULAR 0.5 0 0 0\n"
    pump = convert(MODEL.replace("Well Tower", "Well A") + sewer).plant.pumps["Lift"]
    assert (pump.to, pump.outlet_m, pump.travel_time_s) == ("Tower", 45, 1600)  # at 1.25 m/s


def test_a_rising_main_becomes_friction(convert):
    main = "[JUNCTIONS]\nA 12\n[CONDUITS]\nC A Tower 1000 0.01 0 0\n[XSECTIONS]\nC FORCE_MAIN 0.2 130 0 0\n"
    pump = convert(MODEL.replace("Well Tower", "Well A") + main).plant.pumps["Lift"]
    assert pump.friction_m == approx(10.67 * 1000 * 0.05**1.852 / 130**1.852 / 0.2**4.8704, rel=0.005)
    assert (pump.to, pump.travel_time_s) == ("Tower", 0)


def test_offsets_may_be_elevations_and_weir_coefficients_follow_the_units(convert):
    weir = "[WEIRS]\nW Well River TRANSVERSE 13 3.33\n[XSECTIONS]\nW RECT_OPEN 1 2 0 0\n"
    imported = convert(MODEL.replace("LPS", "CFS\nLINK_OFFSETS ELEVATION") + weir)
    weir = imported.plant.weirs["W"]
    assert (weir.crest_m, weir.width_m, weir.coefficient) == approx((0.9144, 0.6096, 1.8384), rel=1e-4)
    assert noted(imported, "W") == ""


@pytest.mark.parametrize(
    ("more", "part", "words"),
    [
        ("[SUBCATCHMENTS]\nRoofs G Well 1 50 100 1 0", "Roofs", "runoff"),
        ("[RDII]\nTower UH 3", "Tower", "infiltration"),
        ("[EVAPORATION]\nCONSTANT 3", "[EVAPORATION]", "not read"),
        ("[DWF]\nRiver FLOW 3", "River", "reaches no tank"),
        ("[DWF]\nWell BOD 3", "Well", "pollutants"),
        ("[STORAGE]\nPond 0 2 0 FUNCTIONAL 0 0 9 0 0 0 5 0", "Pond", "seepage"),
        ("[STORAGE]\nPond 0 2 0 FUNCTIONAL 0 0 9 3 0", "Pond", "surcharge"),
        ("[JUNCTIONS]\nPit 0 2\n[PUMPS]\nSump Pit River * ON", "Pit", "becomes a tank"),
        ("[PUMPS]\nSump Well River * ON", "Sump", "ideal pump"),
        ("[PUMPS]\nSpare Well River Duty OFF", "Spare", "nothing starts it"),
        ("[PUMPS]\nLoop Well Well Duty ON", "Loop", "its own tank"),
        ("[OUTLETS]\nBrake Tower River 0 FUNCTIONAL/DEPTH 9 0.5", "Brake", "an orifice stands for"),
        ("[WEIRS]\nV Well River V-NOTCH 3 1.4\n[XSECTIONS]\nV TRIANGULAR 1 2 0 0", "V", "a plain weir"),
        ("[CONDUITS]\nC Well River 9 0.01 3 0\n[XSECTIONS]\nC CIRCULAR 0.3 0 0 0", "C", "leaves a tank"),
        (
            "[INFLOWS]\nWell FLOW Gauge\n[TIMESERIES]\nGauge FILE gone.dat",
            "Gauge",
            "gone.dat, which was not found",
        ),
    ],
)
def test_nothing_is_dropped_silently(convert, more, part, words):
    assert words in noted(convert(MODEL + more), part)


def test_a_junction_with_an_overflow_pipe_becomes_a_tank(convert):
    fork = "[JUNCTIONS]\nFork 14 3\n[CONDUITS]\nOn Fork Well 50 0.01 0 3\nOver Fork River 50 0.01 1 0\n"
    plant = convert(MODEL + fork + "[XSECTIONS]\nOn CIRCULAR 0.2 0 0 0\nOver CIRCULAR 0.6 0 0 0").plant
    assert {name: (each.to, each.invert_m) for name, each in plant.orifices.items()} == {
        "On": ("Well", 0),
        "Over": (None, 1),
    }


def test_a_series_file_is_found_beside_a_model_that_has_moved(convert, tmp_path):
    (tmp_path / "Gauge 1.dat").write_text("; l/s\n06/03/2024 00:00 0\n06/04/2024 00:00 100\n")
    imported = convert(MODEL + '[INFLOWS]\nTower FLOW G\n[TIMESERIES]\nG FILE "C:\\old\\Gauge 1.dat"')
    assert imported.log["into_Tower (m3/s)"].sum() * 300 == approx(0.05 * 86_400)


def test_run_repeats_the_dry_weather_day(convert):
    day = "[PATTERNS]\nDay HOURLY " + "0.5 " * 12 + "2 " * 12
    plant = convert(MODEL.replace("FLOW 12", "FLOW 12 Day") + day).plant
    assert pumptwin.run(plant, duration="13h").results[0].inflow_m3 == approx(0.012 * 8 * 3600)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (MODEL, "time,flow\n", "no \\[STORAGE\\] or \\[JUNCTIONS\\] section"),
        (MODEL, "[JUNCTIONS]\nA 3", "no tank to model"),
        ("LPS", "M3H", "FLOW_UNITS must be one of"),
        ("Well 10 4", "Well 10 4,5", r"line 11, in \[STORAGE\]: a value is missing or wrong"),
        ("Well 10 4", "Well nan 4", "Well: floor_m"),
        ("Tower 30", "WELL 30", "line 12: WELL is defined twice"),
        ("Well Tower", "Well Towr", "Lift needs the node TOWR, which is not defined"),
        ("Tower Duty", "Tower Dooty", "Lift needs the curve DOOTY"),
        ("PUMP2 4 50", "PUMP2 4", r"\[CURVES\]: a value is missing"),
        ("PUMP2 4 50", "STORAGE 4 50", "Duty is not a pump curve"),
        ("06/03/2024", "2024-06-03", "the dates and times"),
        ("06/05/2024", "06/05/9000", "Set an earlier END_DATE"),
        (
            "FLOW 12",
            "FLOW 12\n[INFLOWS]\nWell FLOW S\n[TIMESERIES]\nS 0 1\nS 1 x",
            "line 25: a time series needs",
        ),
    ],
)
def test_a_wrong_model_gets_one_message(convert, old, new, message):
    with pytest.raises(InputError, match=f"model.inp.*{message}"):
        convert(MODEL.replace(old, new))


def test_a_missing_extra_is_named(convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "swmm_api.input_file.section_types", None)
    with pytest.raises(InputError, match="pip install swmm-api"):
        convert(MODEL)


def test_the_command_writes_files_that_replay_and_keeps_earlier_ones(cli, tmp_path):
    (tmp_path / "south.inp").write_text(MODEL + "[RDII]\nTower UH 3", encoding="utf-8")
    summary = json.loads(cli("import", "south.inp", "--json").stdout)
    assert (summary["parts"]["tanks"], summary["notes"][0]["parts"]) == (["Well", "Tower"], ["Tower"])
    plant, log = tmp_path / summary["plant_file"], tmp_path / summary["log_file"]
    assert plant.read_text(encoding="utf-8").startswith("# Not represented: Tower: infiltration")
    assert pumptwin.replay(plant, log).results[0].inflow_m3 == approx(0.012 * 2 * 86_400)
    again = cli("import", "south.inp")
    assert (again.returncode, "--force" in again.stderr) == (2, True)


def test_the_pyswmm_sample_imports_and_runs(shared_data, tmp_path):
    imported = import_swmm(shared_data / "pyswmm_storage_pump.inp", tmp_path)
    (result,) = pumptwin.replay(tmp_path / "plant.toml", tmp_path / "inflows.csv").results
    assert result.pumped_m3 == approx(3 * 0.3048**3 * 58 * 3600, rel=0.001)
    assert "runoff" in noted(imported, "S1")
