"""TwinCAT's projects, as they lie on disk."""

import pytest

from plc_programs.compiler import Machine, load_program
from plc_programs.errors import ProgramError
from tests.plc_programs.readers.twincat_files import code, write_project, write_station


@pytest.mark.parametrize("given", ["", "Plc.plcproj", "POUs/MAIN.TcPOU", "alone"])
def test_a_project_is_found_from_its_folder_its_list_or_its_main_unit(tmp_path, given):
    listing = write_station(tmp_path)
    if given == "alone":
        listing.unlink()
    machine = Machine(load_program(tmp_path / given.replace("alone", "POUs/MAIN.TcPOU")))
    machine.write("GVL.level", 3500)
    machine.write("MAIN.pump.healthy", 1)
    machine.scan(0)
    assert machine.read("pump.motor") is True
    assert machine.program.interval_s == 0.01
    assert sorted(each.name for each in machine.program.inputs) == ["GVL.level", "MAIN.pump.healthy"]


def test_a_mistake_names_its_own_file_and_a_missing_file_is_named(tmp_path):
    listing = write_project(tmp_path, MAIN=code("PROGRAM MAIN\nVAR n : INT; END_VAR", "n := 1;\nn := m;"))
    with pytest.raises(ProgramError, match=r"MAIN.TcPOU:5: in MAIN, line 2: m is not declared"):
        load_program(listing)
    (tmp_path / "POUs" / "MAIN.TcPOU").unlink()
    with pytest.raises(ProgramError, match=r"MAIN.TcPOU is missing"):
        load_program(listing)


def test_properties_are_read_and_written_through_their_code(tmp_path):
    percent = (
        '<Property Name="Percent"><Declaration>PROPERTY PUBLIC Percent : INT</Declaration>'
        f"<Get>{code('VAR END_VAR', 'Percent := raw / 10;')}</Get>"
        f"<Set>{code('', 'raw := Percent * 10;')}</Set></Property>"
    )
    listing = write_project(
        tmp_path,
        MAIN=code(
            "PROGRAM MAIN VAR drive : FB_Drive; n : INT; END_VAR",
            "drive.Percent := 4; n := MAX(drive.Percent, 1);",
        ),
        FB_Drive=code("FUNCTION_BLOCK FB_Drive VAR raw : INT; END_VAR", "") + percent,
    )
    machine = Machine(load_program(listing))
    machine.scan(0)
    assert (machine.read("drive.raw"), machine.read("n")) == (40, 4)


def operand(text, flags=0, role=""):
    return f'<o{role} t="Operand"><v n="Operand">"{text}"</v><o n="Flags"><v n="Flags">{flags}</v></o></o>'


def contact(text, flags=0):
    return f"""<o t="BoxTreeOperand">{operand(text, flags, ' n="Operand"')}</o>"""


def targets(*operands):
    return f'<o n="OutputItems"><l2 n="OutputItems">{"".join(operands)}</l2></o>'


def box(kind, *inputs, pins="", results="", outputs=()):
    names = "".join(
        f'<o n="{side}"><l2 n="Names">{"".join(f"<v>{pin}</v>" for pin in listed.split(",") if listed)}</l2></o>'
        for side, listed in (("InputParam", pins), ("OutputParam", results))
    )
    items = f'<l2 n="InputItems">{"".join(inputs)}</l2>'
    return f'<o t="BoxTreeBox"><v n="BoxType">"{kind}"</v>{targets(*outputs)}{items}{names}</o>'


def coil(value, name, flags=0):
    fed = value.replace("<o ", '<o n="RValue" ', 1)
    return f'<o t="BoxTreeAssign">{targets(operand(name, flags))}{fed}</o>'


def test_networks_seal_in_latch_count_edges_and_jump(tmp_path):
    add = box(
        "ADD",
        contact("motor", 16),
        contact("starts"),
        contact("1"),
        pins="EN",
        results="ENO,",
        outputs=["<n/>", operand("starts")],
    )
    networks = [
        (
            "",
            "false",
            coil(box("AND", box("OR", contact("start"), contact("motor")), contact("stop", 1)), "motor"),
        ),
        ("", "true", coil(contact("TRUE"), "motor")),
        ("", "false", add),
        ("", "false", coil(contact("start"), "last", 4)),
        ("", "false", coil(contact("motor"), "lamp", 2)),
        ("last", "false", coil(contact("stop"), "lamp", 3)),
    ]
    stored = "".join(
        f'<o><v n="Label">"{label}"</v><v n="OutCommented">{off}</v><l2 n="NetworkItems">{item}</l2></o>'
        for label, off, item in networks
    )
    declaration = "PROGRAM MAIN VAR start, stop, motor, lamp : BOOL; starts : INT; END_VAR"
    listing = write_project(tmp_path, MAIN=code(declaration, f'<NWL><l2 n="NetworkList">{stored}</l2></NWL>'))
    machine, seen = Machine(load_program(listing)), []
    for start, stop in [(0, 0), (1, 0), (0, 0), (0, 1), (1, 0)]:
        machine.write("start", start)
        machine.write("stop", stop)
        machine.scan(0)
        seen.append([machine.read(name) for name in ("motor", "lamp", "starts")])
    assert seen == [[0, 0, 0], [1, 0, 1], [1, 1, 1], [0, 0, 1], [1, 0, 2]]
