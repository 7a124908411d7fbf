"""Users' own programs through the commands: their files, dialects and constant inputs."""

from pathlib import Path

import pytest

import pumptwin
from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap, load_tags
from pumptwin.fleet.controller_files import ControllerFiles
from tests.plc_programs.readers.twincat_files import write_station

PROGRAMS = Path(__file__).with_name("programs")
ONE_PUMP = load_tags(PROGRAMS / "one_pump.tags.toml")
STATION = {
    "well.level": Tag(variable="GVL.level", unit="mm"),
    "p1.run": Tag(variable="MAIN.pump.motor"),
    "healthy": Tag(variable="MAIN.pump.healthy", value=True),
}


def run(program, tags, duration="2d"):
    return pumptwin.run("storm-station", {"own": program}, tags=tags, duration=duration)["own"]


def with_stop_circuit(value):
    return TagMap(tags=ONE_PUMP.tags | {"estop": Tag(at="%IX0.0", value=value)})


def test_an_input_that_nothing_feeds_is_refused_and_a_value_holds_it():
    program = PROGRAMS / "needs_constant.st"
    for tags in (ONE_PUMP, with_stop_circuit(None)):
        with pytest.raises(
            ProgramError, match=r"reads \S*estop_ok \(%IX0.0\), which nothing feeds.*value = 1"
        ):
            run(program, tags)
    with pytest.raises(ProgramError, match="estop_ok"):
        pumptwin.hil("storm-station", program=program, tags=ONE_PUMP, duration="1min")
    healthy, pressed = (run(program, with_stop_circuit(value)) for value in (True, False))
    assert pressed.energy_kwh == 0 < healthy.energy_kwh


def test_a_conversion_to_time_needs_a_dialect_and_then_follows_it():
    program = PROGRAMS / "ms_timer.st"
    with pytest.raises(ProgramError, match=r"ms_timer.st:4:36: DINT_TO_TIME .* dialect = \"codesys\""):
        run(program, ONE_PUMP)
    quick, slow = (
        run(program, TagMap(tags=ONE_PUMP.tags, dialect=dialect), "12h").tanks["well"].max_level_m
        for dialect in ("codesys", "openplc-v3")
    )
    assert quick < slow


def test_a_twincat_project_runs_as_the_same_logic_in_one_file_does(tmp_path):
    write_station(tmp_path)
    assert (
        run(tmp_path, TagMap(tags=STATION)).cost
        == run(PROGRAMS / "needs_constant.st", with_stop_circuit(1)).cost
    )


def test_a_variable_that_nothing_sets_is_named_in_the_result(tmp_path):
    (program := tmp_path / "own.st").write_text(
        (PROGRAMS / "needs_constant.st").read_text().replace("AT %IX0.0", "")
    )
    assert "Nothing sets estop_ok" in run(program, ONE_PUMP, "1h").notes["remark"]


def test_a_study_ships_the_whole_project(tmp_path):
    shipped = ControllerFiles(tmp_path)
    name = shipped.add_program(write_station(tmp_path / "plc").parent)
    for each, content in shipped.files.items():
        (tmp_path / "worker" / each).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "worker" / each).write_bytes(content)
    assert pumptwin.load_program(tmp_path / "worker" / name).variable("MAIN.pump.motor")
