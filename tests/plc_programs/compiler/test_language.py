"""What programs compute, with OpenPLC's arithmetic."""

import csv
import math
import struct
from pathlib import Path

import pytest

from plc_programs.compiler import Machine, compile_program, load_program

HERE = Path(__file__).parent
MS, S = 10**6, 10**9
GIVEN = """
    k : INT := 30000; zero : INT; minus : DINT := -1; lowest : DINT := -2147483648; u : UDINT := 1;
    w : WORD := 16#80F1; r : REAL := 0.1; huge : LREAL := 1.0E30; yes : BOOL := TRUE;
    s : STRING := 'wet well';
"""


def single(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def machine_for(variables, body, before=""):
    return Machine(
        compile_program(
            f"{before}\nPROGRAM main VAR {variables} END_VAR\n{body}\nEND_PROGRAM", dialect="openplc-v3"
        )
    )


def after_one_scan(variables, body, before=""):
    machine = machine_for(variables, body, before)
    machine.scan(0)
    return machine


def test_the_conformance_probe_matches_what_openplc_computed():
    machine = Machine(load_program(HERE / "semantics.st"))
    rows = list(csv.DictReader((HERE / "semantics.csv").read_text().splitlines()))
    assert len(rows) == 200
    for row in rows:
        values = [int(value) for value in row.values()]
        machine.image.mw.view("int16")[:3] = values[:3]
        machine.scan(values[0] * MS)
        assert machine.image.qw.view("int16")[:15].tolist() == [values[0], *values[3:]]


@pytest.mark.parametrize(
    ("result_type", "expression", "expected"),
    [
        ("INT", "(k * 10) / 100", 3000),
        ("INT", "DIV(MUL(k, 10), 100)", -276),
        ("INT", "k + k", -5536),
        ("DINT", "INT_TO_DINT(k + k)", -5536),
        ("INT", "-7 / 2", -3),
        ("INT", "-7 MOD 2", -1),
        ("INT", "DIV(k, zero) + k MOD zero", 0),
        ("DINT", "lowest / minus", -(2**31)),
        ("BOOL", "u - 2 > u", True),
        ("BOOL", "NOT w = 16#7F0E", False),
        ("BOOL", "yes OR yes AND FALSE XOR yes", True),
        ("BOOL", "zero <> 0 AND k / zero > 1", False),
        ("BOOL", "GT(k, 5, zero) & NOT EQ(k, k, zero)", True),
        ("WORD", "ROL(w, 4)", 0x0F18),
        ("WORD", "SHL(w, 4) OR SHR(w, 15)", 0x0F11),
        ("BOOL", "w.15 AND NOT w.1", True),
        ("INT", "REAL_TO_INT(2.5) + 10 * REAL_TO_INT(3.5)", 42),
        ("INT", "REAL_TO_INT(-2.5)", -2),
        ("INT", "REAL_TO_INT(40000.0)", -25536),
        ("UINT", "REAL_TO_UINT(-3.0)", 0),
        ("DINT", "TRUNC(huge)", -(2**31)),
        ("INT", "TRUNC(-1.9)", -1),
        ("BOOL", "r = 0.1", False),
        ("BOOL", "r = REAL#0.1 AND EQ(r, 0.1)", True),
        ("REAL", "r * 3.0 - 0.3", single(single(0.1) * 3.0 - 0.3)),
        ("REAL", "r * SEL(yes, 0.1, 0.7)", single(single(0.1) * single(0.7))),
        ("LREAL", "huge * 0.1234567890123456 + 1.0E13", 1e30 * 0.1234567890123456 + 1e13),
        ("REAL", "r / 0.0", math.inf),
        ("LREAL", "EXPT(LREAL#4.0, 0.5) + 2 ** 3", 10.0),
        ("INT", "LIMIT(10, 5, 0)", 10),
        ("INT", "MUX(2, 5, 6, 7) + MUX(3, 5, 6, 7)", 7),
        ("INT", "ADD(IN1 := 1, IN3 := 4)", 5),
        ("UINT", "WORD_BCD_TO_UINT(UINT_TO_BCD_WORD(1234)) + WORD_BCD_TO_UINT(w)", 1234),
        ("TIME", "T#1h_30m - T#0.5s + INT_TO_TIME(2)", 5401_500 * MS),
        ("TIME", "T#2s * 1.5 / 4", 750 * MS),
        ("DINT", "TIME_TO_DINT(T#2900ms)", 2),
        ("LREAL", "TIME_TO_LREAL(T#-1500ms)", -1.5),
        ("TIME", "DT#2024-03-01-00:00:00 - DT#2024-02-28-12:00:00", 36 * 3600 * S),
        ("TOD", "DT_TO_TOD(CONCAT_DATE_TOD(D#2024-02-29, TOD#07:30:00))", 27_000 * S),
        ("STRING", "DT_TO_STRING(DT#2024-02-29-23:59:58 + T#1s)", "DT#2024-02-29-23:59:59"),
        ("STRING", "TIME_TO_STRING(T#61s500ms)", "T#0d0h1m1s500ms"),
        (
            "STRING",
            "CONCAT(LEFT(s, 3), '$'', RIGHT(s, 2), MID(s, 2, 5), INT_TO_STRING(-k))",
            "wet'llwe-30000",
        ),
        ("STRING", "REPLACE(INSERT(DELETE(s, 4, 1), 'a ', 0), 'b', 1, 3)", "a bell"),
        ("STRING", "CONCAT(REAL_TO_STRING(r), LREAL_TO_STRING(-huge))", "0.1000000015-1e+30"),
        ("INT", "FIND(s, 'well') + LEN(s) + STRING_TO_INT('16#10')", 29),
        ("LREAL", "STRING_TO_LREAL('-12.5e-1')", -1.25),
        ("BOOL", "s = 'wet' AND s > 'dry' AND STRING_TO_BOOL('true')", True),
    ],
)
def test_expressions(result_type, expression, expected):
    assert after_one_scan(f"{GIVEN} x : {result_type};", f"x := {expression};").read("x") == expected


@pytest.mark.parametrize(
    ("block", "call", "output", "inputs", "expected"),
    [
        ("TON", "IN := x, PT := T#2s", "Q", "0111101111", "0001100011"),
        ("TON", "IN := x, PT := T#0s", "Q", "1101", "0100"),
        ("TOF", "IN := x, PT := T#2s", "Q", "0100010100", "0111011111"),
        ("TP", "IN := x, PT := T#2s", "Q", "1010011110", "1100011000"),
        ("R_TRIG", "CLK := x", "Q", "11011", "10010"),
        ("F_TRIG", "x", "Q", "00100", "00010"),
        ("CTU", "CU := x, PV := 2", "CV", "1101010", "1112222"),
        ("CTD_UDINT", "CD := x, LD := b.Q, PV := 2", "CV", "001010", "021102"),
        ("CTUD", "CU := x, CD := NOT x, PV := 2", "CV", "01101", "01101"),
        ("SR", "S1 := x, R := TRUE", "Q1", "010", "010"),
        ("RS", "S := TRUE, R1 := x", "Q1", "010", "101"),
        ("HYSTERESIS", "XIN1 := SEL(x, 4.5, 7.0), XIN2 := 5.0, EPS := 1.0", "Q", "010", "011"),
        ("INTEGRAL", "RUN := x, XIN := 4.0, CYCLE := T#500ms", "XOUT", "1011", "2246"),
        ("RAMP", "RUN := x, X0 := 1.0, X1 := 5.0, TR := T#2s, CYCLE := T#1s", "XOUT", "01111", "11355"),
        ("PID", "AUTO := x, PV := 1.0, X0 := 1.0, KP := 2.0, TR := 1.0, CYCLE := T#1s", "XOUT", "011", "246"),
        ("TON", "EN := x, IN := TRUE, PT := T#1s", "Q", "1001", "0001"),
    ],
)
def test_standard_blocks_at_one_scan_a_second(block, call, output, inputs, expected):
    machine = machine_for(f"x : BOOL; b : {block};", f"b({call});")
    seen = ""
    for second, level in enumerate(inputs):
        machine.write("x", int(level))
        machine.scan(second * S)
        seen += f"{machine.read(f'b.{output}'):g}"
    assert seen == expected


def test_derived_types_and_their_initial_values():
    machine = after_one_scan(
        """pumps : ARRAY [1..N] OF pump := [(hours := 9), 2((mode := duty#off))]; spare : pump;
           grid : ARRAY [1..2, -1..1] OF INT := [1, 2, 3(7)]; share : percent;
           state : valve := off; i : INT := 2;""",
        "spare := pumps[1]; spare.flows[i] := grid[i, i - 3] + grid[2, 1]; state := open;",
        """TYPE pump : STRUCT hours : INT := 4; mode : duty; flows : ARRAY [0..2] OF INT; END_STRUCT;
                duty : (off, lead, lag) := lag; valve : (open, off); percent : INT (5..100); END_TYPE
           VAR_GLOBAL CONSTANT N : INT := 2 * 2; END_VAR""",
    )
    assert [machine.read(f"pumps[{i}].hours") for i in range(1, 5)] == [9, 4, 4, 4]
    assert [machine.read(f"pumps[{i}].mode") for i in range(1, 5)] == [2, 0, 0, 2]
    assert [machine.read(name) for name in ("spare.flows[2]", "pumps[1].flows[2]", "share", "state")] == [
        7,
        0,
        5,
        0,
    ]


def test_functions_start_afresh_and_blocks_remember():
    machine = machine_for(
        "a, b, total, extra, skipped : INT; ok : BOOL := TRUE; meters : ARRAY [1..2] OF meter;",
        """a := scaled(scaled(1, 2), 3) + scaled(raw := 1, rest => extra);
           skipped := 5; b := scaled(EN := FALSE, raw := 1, rest => skipped, ENO => ok);
           meters[2](total := total);""",
        """FUNCTION scaled : INT
             VAR_INPUT raw : INT; gain : INT := 10; END_VAR VAR_OUTPUT rest : INT; END_VAR
             VAR calls : INT; END_VAR
             calls := calls + 1; rest := calls; scaled := raw * gain; RETURN; scaled := 0;
           END_FUNCTION
           FUNCTION_BLOCK meter
             VAR_IN_OUT total : INT; END_VAR VAR calls : INT; END_VAR VAR_TEMP fresh : INT; END_VAR
             calls := calls + 1; fresh := fresh + 100; total := total + calls + fresh;
           END_FUNCTION_BLOCK""",
    )
    machine.scan(0)
    machine.scan(1)
    names = ("a", "extra", "b", "skipped", "ok", "total", "meters[1].calls")
    assert [machine.read(name) for name in names] == [16, 1, 0, 5, False, 203, 0]


def test_loops_and_case():
    machine = after_one_scan(
        "i, n, digits, passes : DINT;",
        """FOR i := 9 TO 0 BY -1 DO
             CASE i OF 9, 7: CONTINUE; 4..6: n := 1; 1: EXIT; ELSE n := i; END_CASE;
             digits := 10 * digits + n;
           END_FOR;
           REPEAT passes := passes + 1; UNTIL TRUE END_REPEAT;
           WHILE passes < 100 DO passes := passes * 3; END_WHILE;""",
    )
    assert [machine.read(name) for name in ("digits", "i", "passes")] == [811132, 1, 243]


def test_a_project_as_the_openplc_editor_exports_it():
    source = """
FUNCTION_BLOCK unused_helper
  VAR_INPUT TRIG : BOOL; END_VAR
  {{ if (GetFbVar(TRIG)) { log(); } }}
END_FUNCTION_BLOCK
PROGRAM ladder
  VAR level AT %IW0 : INT; start AT %IX0.1 : BOOL; pump AT %QX1.2 : BOOL; other AT %IW0.1 : INT; END_VAR
  VAR _TMP_GT3_ENO, _TMP_GT3_OUT, _TMP_MOVE4_ENO : BOOL; _TMP_MOVE4_OUT : INT := 9; END_VAR
  _TMP_GT3_OUT := GT(EN := start, IN1 := level, IN2 := 250, ENO => _TMP_GT3_ENO);
  IF _TMP_GT3_ENO AND NOT(NOT(_TMP_GT3_OUT)) THEN pump := TRUE; (*set*) END_IF;
  _TMP_MOVE4_OUT := MOVE(EN := pump, ENO => _TMP_MOVE4_ENO);
END_PROGRAM
CONFIGURATION Config0
  RESOURCE Res0 ON PLC
    TASK task0(INTERVAL := T#50ms,PRIORITY := 0);
    PROGRAM instance0 WITH task0 : ladder;
  END_RESOURCE
END_CONFIGURATION
(*DBG:    return (void *)&((__IEC_INT_t *) ptr)->value;*)
"""
    machine = Machine(compile_program(source))
    machine.image.iw[0] = 300
    machine.scan(0)
    assert not machine.image.qx.any()
    machine.image.ix[1] = 1
    machine.scan(1)
    assert machine.image.qx.nonzero()[0].tolist() == [10]
    assert (machine.read("_TMP_MOVE4_OUT"), machine.read("other"), machine.program.interval_s) == (0, 0, 0.05)


def test_tasks_share_globals_and_each_due_task_runs_once():
    source = """
PROGRAM counter VAR_EXTERNAL total : DINT; END_VAR VAR runs : INT; END_VAR
  runs := runs + 1; total := total + 1;
END_PROGRAM
CONFIGURATION plant
  VAR_GLOBAL RETAIN total AT %MD1 : DINT := 100; alarm : BOOL; END_VAR
  RESOURCE cpu ON PLC
    TASK quick(INTERVAL := T#20ms, PRIORITY := 1);
    TASK slow(INTERVAL := T#100ms, PRIORITY := 0);
    TASK event(SINGLE := alarm, PRIORITY := 0);
    PROGRAM a WITH quick : counter; PROGRAM b WITH slow : counter; PROGRAM c WITH event : counter;
  END_RESOURCE
END_CONFIGURATION"""
    machine = Machine(compile_program(source))
    for tick in range(11):
        machine.write("alarm", tick > 5)
        machine.scan(tick * 20 * MS)
    assert [machine.read(f"{name}.runs") for name in "abc"] == [11, 3, 1]
    machine.scan(3600 * S)
    assert [machine.read(f"{name}.runs") for name in "abc"] == [12, 4, 1]
    assert (machine.image.md[1], machine.program.interval_s) == (117, 0.02)


def test_other_dialects_are_accepted_where_their_meaning_is_plain():
    machine = after_one_scan(
        "step : INT := 3; time : REAL := 1; on AT %QX0.0 : BOOL; flags : WORD; wide : DINT;",
        """// a line comment
           /* a block */ (* outer (* inner *) outer *) {attribute 'hide'}
           if step > 2 then on := true; else end_if
           wide := step; time := time + step * 1e3; flags.3 := on; %QW4 := flags + 1;""",
    )
    assert [machine.read(name) for name in ("wide", "time", "%QW4")] == [3, 3001.0, 9]


def test_a_programs_own_names_do_not_disturb_the_standard_blocks():
    machine = machine_for(
        "timer : TON; mine : INT;",
        "timer(IN := TRUE, PT := T#5s); mine := MIN(1);",
        "FUNCTION MIN : INT VAR_INPUT x : INT; END_VAR MIN := x + 41; END_FUNCTION",
    )
    machine.scan(0)
    machine.scan(2 * S)
    assert (machine.read("timer.ET"), machine.read("mine")) == (2 * S, 42)
