"""PLCopen XML runs as it does in the editor that saved it."""

import pickle
import zlib

import pytest

from plc_programs.compiler import Machine, load_program
from plc_programs.errors import ProgramError, ScanError
from tests.plc_programs.readers.drawings import (
    Drawing,
    pou,
    project,
    random_chart,
    random_ladder,
    text_body,
    trace,
    variables,
)

FLAGS = variables(a="BOOL", b="BOOL", c="BOOL", n="INT")
TITLE = '<addData><data name="http://www.3s-software.com/plcopenxml/fbdelementtype"><ElementType>networktitle</ElementType></data></addData>'


@pytest.fixture
def load(tmp_path):
    def load(xml, encoding="utf-8"):
        (tmp_path / "plc.xml").write_text(xml.replace("utf-8", encoding), encoding=encoding)
        return load_program(tmp_path / "plc.xml")

    return load


def scanned(program, *reads, **writes):
    machine = Machine(program)
    for name, value in writes.items():
        machine.write(name, value)
    machine.scan(0)
    return [machine.read(name) for name in reads]


# Each checksum is of 300 scans of the C that xml2st and matiec made from the same XML.
@pytest.mark.parametrize(
    ("draw", "seed", "checksum"),
    [
        (random_ladder, 0, 2735806113),
        (random_ladder, 4, 2006575308),
        (random_ladder, 5, 4245261849),
        (random_ladder, 7, 712927015),
        (random_ladder, 10, 532018785),
        (random_chart, 0, 1195211719),
        (random_chart, 3, 349811813),
        (random_chart, 4, 1537846588),
        (random_chart, 7, 1726167148),
    ],
)
def test_diagrams_and_charts_compute_what_openplc_computes(load, draw, seed, checksum):
    assert zlib.crc32("\n".join(trace(load(draw(seed)))).encode()) == checksum


@pytest.mark.parametrize(("editor", "second"), [("Unnamed", False), ("CODESYS", True)])
def test_only_openplc_reads_a_contact_again_for_a_second_coil(load, editor, second):
    draw = Drawing()
    contact = draw.contact("a", draw.rail())
    draw.coil("a", contact, storage="reset")
    draw.coil("b", contact)
    assert scanned(load(project(pou("main", FLAGS, draw), editor=editor)), "a", "b", a=1) == [False, second]


@pytest.mark.parametrize(("jumps", "expected"), [(0, [True, True, 7]), (1, [False, True, 0])])
def test_codesys_networks_run_in_the_order_of_the_file_and_jump_forward(load, jumps, expected):
    draw = Drawing()
    rail = draw.rail()
    draw.add("jump", draw.fed(draw.contact("a", rail)), y=0, label="last")
    done, total = draw.block("ADD", "ENO Out2", EN=rail, In2=draw.value("3"), In3=draw.value("4"))
    draw.output("n", total)
    draw.coil("b", done)
    draw.add("label", y=0, label="last")
    draw.coil("c", rail, y=0)
    program = load(project(pou("main", FLAGS, draw), editor="CODESYS"))
    assert scanned(program, "b", "c", "n", a=jumps) == expected


def test_a_cfc_is_not_taken_for_the_empty_text_beside_it(load):
    draw = Drawing("CFC")
    draw.output("n", draw.add("connector", draw.fed(draw.value("5")), name=""), executionOrderId=0)
    body = f'{text_body("")}<addData><data name="http://www.3s-software.com/plcopenxml/cfc">{draw}</data></addData>'
    assert scanned(load(project(pou("main", FLAGS, body))), "n") == [5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_a_codesys_export_brings_its_lists_types_actions_and_dialect(load, encoding):
    types = '<dataType name="Mode"><baseType><enum><values><value name="Off"/><value name="Auto" value="4"/></values></enum></baseType></dataType>'  # noqa: E501
    action = f'<actions><action name="Count"><body>{text_body("n := n + 1;")}</body></action></actions>'
    body = text_body(
        "(* Füllstand *) Count(); IF GVL.mode = Mode.Off THEN wait := INT_TO_TIME(GVL.delay); END_IF"
    )
    xml = project(
        pou("main", variables(n="INT", wait="TIME"), body, more=action),
        pou("unused", variables(link="MqttClient"), "<IL/>", "functionBlock"),
        editor="CODESYS",
        types=types,
        shared=variables('globalVars name="GVL"', mode="Mode", delay="INT := 250", screen="VisuClient"),
    )
    program = pickle.loads(pickle.dumps(load(xml, encoding)))
    assert scanned(program, "n", "wait", "GVL.delay") == [1, 250_000_000, 250]


def test_the_dialect_is_asked_for_unless_the_editor_for_openplc_v3_kept_the_folder(load, tmp_path):
    xml = project(pou("main", variables(wait="TIME"), text_body("wait := INT_TO_TIME(2);")))
    with pytest.raises(ProgramError, match="in main, line 1: INT_TO_TIME counts seconds"):
        load(xml)
    (tmp_path / "beremiz.xml").touch()
    assert scanned(load_program(tmp_path), "wait") == [2 * 10**9]


def test_an_external_that_the_file_lacks_is_an_input(load):
    program = load(
        project(pou("main", variables("externalVars", level="INT") + FLAGS, text_body("n := level;")))
    )
    assert [each.name for each in program.inputs] == ["level"]


def test_mistakes_name_the_file_the_unit_and_the_line_or_network(load):
    xml = project(pou("main", FLAGS, text_body("a := b;\nn := 1 / n;\n")))
    line = xml[: xml.index("1 / n")].count("\n") + 1
    with pytest.raises(ScanError, match=rf"plc.xml:{line}: in main, line 2: division by zero"):
        scanned(load(xml))
    draw = Drawing()
    for name in ("a", "lost"):
        draw.add("vendorElement", TITLE)
        draw.coil("b", draw.contact(name, draw.rail()))
    with pytest.raises(ProgramError, match=r"in main, network 2, \w+ \w+: lost is not declared"):
        load(project(pou("main", FLAGS, draw)))


def broken(mend):
    draw = Drawing()
    mend(draw)
    return project(pou("main", FLAGS, draw))


def short_circuited(draw):
    rail = draw.rail()
    ends = [draw.contact("a", rail), *draw.block("R_TRIG", "Q", "edge", CLK=rail)]
    parts = f"<BranchInput>{draw.fed(rail)}</BranchInput><BranchTrees>{draw.fed(*ends)}</BranchTrees>"
    draw.add("vendorElement", f'<ParallelBranch mode="sce">{parts}</ParallelBranch>')


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("<project>\n<types>", "plc.xml:2: not well-formed XML"),
        ('<!DOCTYPE project [<!ENTITY a "b">]><project>&a;</project>', "no DOCTYPE or entities"),
        ("<a>" * 300 + "</a>" * 300, "not well-formed XML"),
        ("<RSLogix5000Content/>", "Rockwell's L5X"),
        ("<html/>", "neither PLCopen's nor TwinCAT's"),
        ("<project/>", "no PROGRAM to run"),
        (project(pou("main", FLAGS, "<IL/>")), r"in main: Instruction List \(IL\) is not supported"),
        (project(pou("main", FLAGS, "<SFC/>"), editor="CODESYS"), "Codesys's Sequential Function Chart"),
        (broken(lambda draw: draw.coil("a", (99, None))), "coil a: a line leads to element 99"),
        (broken(lambda draw: draw.coil("a", draw.contact("b"))), "contact b: nothing is connected"),
        (broken(lambda draw: draw.coil("a", draw.contact("b", (1, None)))), "leads back to its input"),
        (broken(lambda draw: draw.add("jump", draw.fed(draw.rail()), label="top")), "jump back"),
        (broken(short_circuited), "block edge: a function block in a branch with short-circuit"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_cannot_run_is_refused_with_its_cause(load, xml, message):
    with pytest.raises(ProgramError, match=message):
        load(xml)


@pytest.mark.parametrize(
    ("name", "maker"),
    [("a.L5X", "L5X"), ("a.scl", "SCL"), ("a.project", "Codesys's binary"), ("a.ap17", "Siemens's binary")],
)
def test_other_formats_are_refused_by_name(tmp_path, name, maker):
    (tmp_path / name).write_bytes(b"\0\1")
    with pytest.raises(ProgramError, match=maker):
        load_program(tmp_path / name)
