"""What Codesys and TwinCAT add to the language, and where the systems disagree."""

import pytest

from plc_programs.compiler import Machine, compile_program
from plc_programs.errors import ProgramError

MS = 10**6


def result(of, body, declared="", before="", dialect="codesys", scans=1):
    text = f"{before}\nPROGRAM main VAR x : {of}; {declared} END_VAR\n{body}\nEND_PROGRAM"
    machine = Machine(compile_program(text, dialect=dialect))
    for scan in range(scans):
        machine.scan(scan * 100 * MS)
    return machine.read("main.x")


@pytest.mark.parametrize(
    ("of", "expression", "openplc", "codesys"),
    [
        ("TIME", "DINT_TO_TIME(5)", 5000 * MS, 5 * MS),
        ("LREAL", "TIME_TO_LREAL(T#1500ms)", 1.5, 1500),
        ("DINT", "TOD_TO_DINT(TOD#00:01:00)", 60, 60_000),
        ("DINT", "DT_TO_DINT(DT#1970-01-01-00:01:00)", 60, 60),
        ("INT", "REAL_TO_INT(2.5)", 2, 3),
        ("BOOL", "tenth = 0.1", False, True),
        ("BOOL", "'' = 'auto'", True, False),
    ],
)
def test_each_dialect_gives_its_own_answer(of, expression, openplc, codesys):
    answers = [
        result(of, f"x := {expression};", "tenth : REAL := 0.1;", dialect=d)
        for d in ("openplc-v3", "twincat")
    ]
    assert answers == [openplc, codesys]


@pytest.mark.parametrize(
    ("sign", "ms"),
    [("(* dialect: openplc-v3 *)", 5000), ("// Dialect: OpenPLC-v4", 5), ("{attribute 'no_check'}", 5)],
)
def test_the_text_may_show_its_dialect(sign, ms):
    assert result("TIME", "x := TO_TIME(5);", before=sign, dialect=None) == ms * MS


MODE = "TYPE E_Mode : (Off, Auto := 4) INT; END_TYPE TYPE E_Valve : (Off, Open); END_TYPE"
LISTS = "NAMESPACE A VAR_GLOBAL n : INT := 1; only : INT := 5; END_VAR END_NAMESPACE NAMESPACE B VAR_GLOBAL n : INT := 2; END_VAR END_NAMESPACE"  # noqa: E501
TWICE = "FUNCTION Twice : INT VAR_OUTPUT odd : BOOL; END_VAR VAR_INPUT n : INT; END_VAR Twice := 2 * n; END_FUNCTION"
BLOCKS = """
FUNCTION_BLOCK Base VAR total : INT; END_VAR END_FUNCTION_BLOCK
METHOD PUBLIC Add : BOOL VAR_INPUT total : INT; END_VAR THIS^.total := THIS^.total + total * Gain(); END_METHOD
METHOD Gain : INT Gain := 1; END_METHOD
FUNCTION_BLOCK Double EXTENDS Base IMPLEMENTS I_Sum END_FUNCTION_BLOCK
METHOD Gain : INT; VAR_OUTPUT unused : INT; END_VAR; VAR n : INT := 2; END_VAR Gain := n; END_METHOD
"""


@pytest.mark.parametrize(
    ("body", "declared", "before", "expected"),
    [
        (
            "CASE m OF E_Mode.Off: x := 1; E_Mode.Auto: x := m + 1; END_CASE",
            "m : E_Mode := E_Mode.Auto;",
            MODE,
            5,
        ),
        ("x := A.n * 100 + B.n * 10 + only;", "", LISTS, 125),
        ("x := Twice(4);", "", TWICE, 8),
        ("x := GVL.n;", "", "VAR_GLOBAL n : INT := 3; END_VAR", 3),
        ("c(CU := NOT c.CU, RESET := FALSE, PV := 1, Q => ); x := c.CV;", "c : Standard.CTU;", "", 2),
        ("a.Add(1); b.Add(total := 10); x := a.total + b.total;", "a : Base; b : Double;", BLOCKS, 63),
        ("Other(); x := Other.n;", "", "PROGRAM Other VAR n : INT; END_VAR n := n + 1; END_PROGRAM", 3),
        ("a S= TRUE; a R= FALSE; x := y := BOOL_TO_INT(a);", "a : BOOL; y : INT;", "", 1),
        ("x := SEL(GT(i, u), u - i, 0);", "i : INT := 30000; u : UINT := 40000;", "", 10_000),
        ("x := TIME_TO_INT(2 * TIME());", "", "", 400),
        ("t[n] := 4; x := t[2];", "t : ARRAY[1..n] OF INT; END_VAR VAR CONSTANT n : INT := 2;", "", 4),
        (
            "s(IN := 12, IN_MIN := 4, IN_MAX := 20, OUT_MAX := 100); x := TO_INT(s.OUT);",
            "s : LIN_TRAFO;",
            "",
            50,
        ),
    ],
)
def test_what_codesys_adds(body, declared, before, expected):
    assert result("INT", body, declared, before, scans=3) == expected


@pytest.mark.parametrize(
    ("body", "before", "dialect", "message"),
    [
        ("x := n;", LISTS, "codesys", r"Write A\.n or B\.n"),
        ("{IF defined (sim)} x := 1; {END_IF}", "", "codesys", "conditional compilation"),
        ("x := TIME_TO_INT(T#1s);", "(* was GVL.x *)", None, "Name the dialect"),
        ("x := TIME_TO_INT(T#1s);", "{attribute 'a'} CONFIGURATION c END_CONFIGURATION", None, "Name the"),
        ("x := 1;", "", "step7", "unknown dialect step7"),
        ("x := TIME_TO_INT(T#1s);", "", None, "3:6: TIME_TO_INT counts seconds in OpenPLC v3"),
    ],
)
def test_what_is_ambiguous_is_refused(body, before, dialect, message):
    with pytest.raises(ProgramError, match=message):
        result("INT", body, before=before, dialect=dialect)


def test_inputs_are_what_the_scan_reads_from_outside():
    program = compile_program("""
        FUNCTION_BLOCK Pump VAR_INPUT start : BOOL; END_VAR
        VAR trip AT %I* : BOOL; spare AT %I* : BOOL; off : BOOL; END_VAR off := trip; END_FUNCTION_BLOCK
        PROGRAM main
        VAR_INPUT start : BOOL; high : INT := 5; END_VAR
        VAR pumps : ARRAY[1..2] OF Pump; unused AT %IX0.1 : BOOL; simulated AT %IW0 : INT; a, button : BOOL; END_VAR
        pumps[1](start := TRUE); simulated := simulated + high; a := start OR %IX0.2 OR button;
        END_PROGRAM""")
    assert {each.name for each in program.inputs} == {
        "%IX0.2",
        "main.start",
        "main.pumps[1].trip",
        "main.pumps[2].trip",
    }
    assert [each.name for each in program.never_set] == ["button"]
