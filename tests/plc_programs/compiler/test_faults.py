"""A wrong program gets one message with its place, and never harms the host."""

import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from plc_programs.compiler import Machine, compile_program
from plc_programs.errors import ProgramError, ScanError

HEAD = """PROGRAM main VAR CONSTANT top : INT := 3; END_VAR
VAR i, zero : INT; r : REAL; b : BOOL; t : TON; s : STRING; a : ARRAY [1..3] OF INT; END_VAR
"""


def with_body(body):
    return compile_program(f"{HEAD}{body}\nEND_PROGRAM", "pump.st")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("i := depth;", "3:6: depth is not declared"),
        ("i := r;", "3:6: expected INT, not REAL. Convert it with REAL_TO_INT"),
        ("i := 40000;", "3:6: 40000 does not fit INT"),
        ("IF i THEN END_IF;", "3:4: expected BOOL, not INT"),
        ("i := i + b;", "3:8: cannot combine INT with BOOL"),
        ("top := 1;", "3:1: a constant cannot be changed"),
        ("i := a[4];", "3:8: index 4 is outside 1..3"),
        ("t(INN := b);", "3:3: TON has no parameter INN"),
        ("t(IN := b, PT := 5);", "3:18: expected TIME"),
        ("TON(IN := b);", "3:1: TON is not a function"),
        ("i := LIMIT(1, 2);", "3:6: LIMIT needs a value for MX"),
        ("EXIT;", "3:1: EXIT is outside any loop"),
        ("i := 1\ni := 2;", "4:1: unexpected 'i'. Expected ';'"),
        ("IF b THEN i := 1;", "4:1: unexpected 'END_PROGRAM'. Expected ELSE or ELSIF or END_IF"),
        ("i := ;", "3:6: unexpected ';'. Expected a value"),
        ("(* open", "3:1: this comment is never closed"),
        ("LD b\nST b", "3:4: Instruction List (IL) is not supported"),
        ("INITIAL_STEP idle:\nEND_STEP", "3:14: Sequential Function Chart (SFC) is not supported"),
        ("{ exit(1); }", "3:1: C code in braces is not supported"),
        ("i := " + "-" * 500 + "1;", "nested deeper than the limit"),
        ("i := " + "9" * 5000 + ";", "3:6: 9999"),
        ("i := 1;" * 100_001, "more than the limit of 100,000 statements"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_reported_with_its_place(body, message):
    with pytest.raises(ProgramError, match=rf"^pump\.st:.*{re.escape(message)}"):
        with_body(body)


def doubling_calls(depth):
    units = [f"FUNCTION f{n} : INT f{n} := f{n - 1}() + f{n - 1}(); END_FUNCTION" for n in range(1, depth)]
    return "FUNCTION f0 : INT f0 := 1; END_FUNCTION " + " ".join(units)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "there is no PROGRAM"),
        ("FUNCTION f : INT f := g(); END_FUNCTION FUNCTION g : INT g := f(); END_FUNCTION", "f -> g -> f"),
        ("FUNCTION_BLOCK b VAR inner : b; END_VAR END_FUNCTION_BLOCK", "recursion is not allowed"),
        ("PROGRAM p VAR a : ARRAY [0..99999, 0..99999] OF INT; END_VAR END_PROGRAM", "limit of 64 MB"),
        (
            "PROGRAM p VAR a : ARRAY [1..2] OF INT := [4000000000(1)]; END_VAR END_PROGRAM",
            "more initial values",
        ),
        (
            "PROGRAM p VAR a : ARRAY [0..5] OF SINT := [1, 2, 300, 4, 5, 6]; END_VAR END_PROGRAM",
            "300 does not fit",
        ),
        ("PROGRAM p VAR a, A : INT; END_VAR END_PROGRAM", "A is already declared"),
        ("PROGRAM p VAR r AT %QW0 : REAL; END_VAR END_PROGRAM", "REAL does not fit %QW0"),
        ("PROGRAM p VAR_EXTERNAL g : INT; END_VAR END_PROGRAM", "no VAR_GLOBAL declares it"),
        ("PROGRAM p VAR r : REF_TO INT; END_VAR END_PROGRAM", "pointers are not supported"),
        (doubling_calls(39), "limit of 100,000,000 steps"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_or_oversized_declaration_is_refused(source, message):
    with pytest.raises(ProgramError, match=re.escape(message)):
        compile_program(source)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("i := 1 / zero;", "3:8: division by zero"),
        ("a[zero] := 1;", "3:3: index 0 is outside 1..3"),
        ("WHILE TRUE DO END_WHILE;", "3:7: runaway loop"),
        ("FOR i := 1 TO 32767 DO r := r + 1.0; END_FOR;", "3:5: runaway loop"),
        ("REPEAT s := CONCAT(s, 'x'); UNTIL b END_REPEAT;", "3:8: runaway loop"),
    ],
)
def test_a_fault_stops_the_scan_at_its_line(body, message):
    machine = Machine(with_body(f"{body}\nb := TRUE;"))
    with pytest.raises(ScanError, match=rf"^pump\.st:{re.escape(message)}"):
        machine.scan(0)
    assert not machine.read("b")


def test_the_limit_on_steps_is_for_each_scan():
    machine = Machine(with_body("FOR i := 1 TO 5000 DO FOR zero := 1 TO 5000 DO r := 1.0; END_FOR; END_FOR;"))
    for scan in range(5):
        machine.scan(scan)
    assert machine.read("i") == 5001


def test_a_long_flat_expression_is_not_nesting():
    machine = Machine(with_body("i := " + " + ".join(["top"] * 1000) + ";"))
    machine.scan(0)
    assert machine.read("i") == 3000


def mutants(source, count, seed):
    chance = random.Random(seed)
    words = re.findall(r"[\w#%.]+|[:<>=]+|\S", re.sub(r"\(\*.*?\*\)", "", source))
    values = [word for word in words if word.islower() or word[0].isdigit()]
    values += ["0", "-1", "2147483648", "1.0E38", "T#1s", "'a'", "TRUE", "%QX9.9"]
    for _ in range(count):
        mutant = list(words)
        at = chance.randrange(len(words))
        if words[at] in values:
            mutant[at] = chance.choice(values)
        else:
            mutant[at : at + chance.randrange(2)] = chance.sample(words, chance.randrange(2))
        yield " ".join(mutant)


def test_mutated_programs_crash_nothing():
    ran = 0
    for source in mutants((Path(__file__).parent / "semantics.st").read_text(), 200, seed=0):
        with suppress(ProgramError, ScanError):
            machine = Machine(compile_program(source))
            for scan in range(1, 4):
                machine.image.mw[:3] = scan, 30000 * (scan - 1), scan % 2
                machine.scan(scan)
            ran += 1
    assert 20 < ran < 180
