"""Programs and machines as the rest of the product uses them."""

import copy
import ctypes
import pickle

import numpy as np
import pytest

from plc_programs.compiler import Machine, compile_program, load_program
from plc_programs.errors import ProgramError, ScanError

SOURCE = """(* Pumpstation Süd: Füllstand über 2,5 m schaltet die Pumpe ein, darunter läuft sie nicht. *)
PROGRAM well
  VAR level AT %IW3 : INT; flow AT %MD2 : REAL := 1.5; END_VAR
  VAR delay : TON; table : ARRAY [1..3] OF INT := [4, 5, 6]; pick : INT := 1; note : STRING; END_VAR
  delay(IN := level > 250, PT := T#10s);
  pick := table[pick] - 3;
END_PROGRAM
PROGRAM other VAR pick : INT; END_VAR END_PROGRAM
CONFIGURATION c
  VAR_GLOBAL shared : LREAL; END_VAR
  RESOURCE r ON PLC PROGRAM instance0 : well; PROGRAM instance1 : other; END_RESOURCE
END_CONFIGURATION
"""


@pytest.fixture
def machine():
    return Machine(compile_program(SOURCE, "well.st"))


def test_a_variable_is_found_by_name_path_or_location(machine):
    program = machine.program
    level = program.variable("LEVEL")
    assert (
        level
        == program.variable("%iw3")
        == program.variable("Instance0.level")
        == program.variable("well.level")
    )
    assert (level.name, level.type_name, level.dtype, level.location) == ("level", "INT", np.int16, "%IW3")
    assert program.variable("table[3]").offset == program.variable("table[1]").offset + 4
    assert program.variable("%QX1.1").location == "%QX1.1"
    assert [(each.instance, each.name) for each in program.variables[-3:]] == [
        ("instance0", "note"),
        ("instance1", "pick"),
        (None, "shared"),
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pick", "instance0.pick or instance1.pick"),
        ("depth", "no variable 'depth'"),
        ("table[4]", "no variable"),
        ("table", "whole ARRAY"),
        ("%IW1024", "up to 1023"),
        ("level level", "no variable"),
        ("", "no variable"),
    ],
)
def test_a_name_that_is_not_one_value_is_refused(machine, name, message):
    with pytest.raises(ProgramError, match=message):
        machine.program.variable(name)


def test_located_variables_live_in_the_image(machine):
    machine.write("level", -2)
    assert (machine.image.iw[3], machine.image.md[2]) == (0xFFFE, 0x3FC00000)


@pytest.mark.parametrize(
    ("name", "value"),
    [("level", 40000), ("level", 1.5), ("level", np.nan), ("level", "1"), ("note", 1), ("note", "x" * 127)],
)
def test_a_value_that_does_not_fit_is_not_written(machine, name, value):
    with pytest.raises(ProgramError, match="does not fit"):
        machine.write(name, value)
    assert machine.memory.tobytes() == machine.program.initial_memory


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda machine: pickle.loads(pickle.dumps(machine))])
def test_a_copy_carries_on_alone_with_its_timers_running(machine, duplicate):
    machine.write("level", 300)
    machine.scan(0)
    twin = duplicate(machine)
    twin.scan(10**10)
    assert (twin.read("delay.Q"), machine.read("delay.Q"), twin.image.iw[3]) == (True, False, 300)


def test_a_compiled_caller_gets_a_status_that_becomes_the_error(machine):
    scan = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)(machine.program.scan_address)
    assert scan(machine.memory.ctypes.data, 0) == 0
    machine.write("well.pick", -7)
    with pytest.raises(ScanError, match=r"well\.st:6:17: index -7 is outside 1\.\.3"):
        machine.raise_fault(scan(machine.memory.ctypes.data, 0))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows_load(tmp_path, machine, encoding):
    path = tmp_path / "well.st"
    path.write_text(SOURCE, encoding=encoding, newline="\r\n")
    assert load_program(path).initial_memory == machine.program.initial_memory


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ProgramError, match=r"absent\.st"):
        load_program(tmp_path / "absent.st")


def test_a_table_of_100000_numbers_keeps_every_bit():
    numbers = np.random.default_rng(0).normal(size=100_000).tolist()
    machine = Machine(
        compile_program(
            f"""PROGRAM p VAR CONSTANT table : ARRAY [1..100000] OF LREAL := {numbers}; END_VAR
            VAR i : DINT; total : LREAL; END_VAR
            FOR i := 1 TO 100000 DO total := total + table[i]; END_FOR; END_PROGRAM"""
        )
    )
    machine.scan(0)
    assert machine.read("total") == np.cumsum(numbers)[-1]
