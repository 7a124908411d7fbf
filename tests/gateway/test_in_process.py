import pickle
from pathlib import Path

import pytest

import plc_programs
from gateway.in_process import ProgramController
from plc_programs.compiler import compile_program
from plc_programs.errors import ProgramError, ScanError
from plc_programs.tags import Tag, TagMap
from pumptwin.api.export import program_controller
from pumptwin.api.run import run
from twin.conditions import generated
from twin.errors import InputError, RunError
from twin.model.plant import load_plant
from twin.model.scenario import Scenario
from twin.simulation import Twin, simulate

POSTER = load_plant("poster")
REFERENCE = Path(plc_programs.__file__).with_name("reference.st")
SWITCH = "IF {level} > {high} THEN {pump} := {on}; ELSIF {level} < {low} THEN {pump} := {off}; END_IF;"


def controller(declarations, body, **tags):
    program = compile_program(f"PROGRAM own VAR {declarations} END_VAR {body} END_PROGRAM", "own.st")
    return ProgramController(
        program, TagMap(tags={name.replace("__", "."): Tag(**keys) for name, keys in tags.items()})
    )


def applied(own, duration="8s", **options):
    return (
        simulate(POSTER, generated(POSTER, duration, **options), own, trace=True)
        .trace.frame()["pump.applied"]
        .to_list()
    )


@pytest.mark.parametrize(
    ("declarations", "words", "level", "pump"),
    [
        (
            "h AT %IW3 : INT; p AT %QX0.1 : BOOL;",
            "h 25000 10000 p TRUE FALSE",
            {"at": "%IW3", "unit": "mm"},
            {"at": "%QX0.1"},
        ),
        (
            "h : LREAL; p : REAL;",
            "h 25.0 10.0 p 100.0 0.0",
            {"variable": "h"},
            {"variable": "p", "unit": "%"},
        ),
        (
            "h AT %MD1 : REAL; p AT %QW2 : WORD;",
            "h 25.0 10.0 p 16#0019 16#0011",
            {"at": "42051", "type": "float32"},
            {"at": "40003", "bit": 3},
        ),
        (
            "h : DINT; p : BOOL := TRUE;",
            "h 5000 -10000 p FALSE TRUE",
            {"variable": "h", "scale": 0.001, "offset": 20},
            {"variable": "p", "scale": -1, "offset": 1},
        ),
    ],
)
def test_tags_bind_to_any_location_or_variable(declarations, words, level, pump):
    body = SWITCH.format(
        **dict(zip(["level", "high", "low", "pump", "on", "off"], words.split(), strict=True))
    )
    own = controller(declarations, body, tank__level=level, pump__setting=pump)
    built_in, program = run(POSTER, {"a": "plc", "b": own}, duration="1h", guard=False).results
    assert (program.cost, program.starts) == (built_in.cost, built_in.starts)


def test_timers_and_clocks_follow_the_twin():
    tags = {"tank__level": {"variable": "h"}, "pump__run": {"variable": "p"}}
    delayed = controller("h : REAL; p : BOOL; t : TON;", "t(IN := TRUE, PT := T#5s); p := t.Q;", **tags)
    assert applied(delayed) == [0] * 5 + [1] * 3
    declarations = "h : REAL; p : BOOL; now AT %ML1024 : LINT; minute : UINT;"
    timed = controller(
        declarations,
        "p := now MOD 86400 >= 3 AND minute = 0;",
        clock={"variable": "minute", "unit": "min"},
        **tags,
    )
    assert applied(timed, "62s") == [0] * 3 + [1] * 57 + [0] * 2


def test_a_dead_sensor_reads_outside_its_valid_range():
    tags = {
        "tank__level": {"variable": "h", "unit": "cm", "valid": (0, 3000)},
        "pump__run": {"variable": "p"},
    }
    dead = Scenario.model_validate({"faults": [{"kind": "dead", "tank": "tank"}]})
    twin = Twin(POSTER, generated(POSTER, "1s", scenario=dead), controller("h : INT; p : BOOL;", ";", **tags))
    twin.run()
    assert twin.routine.machine.read("h") == 32_767


@pytest.mark.parametrize(
    ("declarations", "body", "error", "message"),
    [
        ("h, p : INT;", "p := 1 / (h - 17500);", ScanError, r"own\.st:1:.*division by zero"),
        ("h, p : INT;", "p := 70;", RunError, r"gave 70 for pump\.setting"),
        ("h, p : SINT;", "p := 0;", ProgramError, r"tank\.level: 17\.5 does not fit"),
        ("h : STRING; p : INT;", "p := 0;", ProgramError, "h is a STRING"),
        ("p : INT;", "p := 0;", ProgramError, "no variable 'h'"),
    ],
)
def test_a_fault_stops_the_run_with_its_cause(declarations, body, error, message):
    own = controller(
        declarations, body, tank__level={"variable": "h", "unit": "mm"}, pump__setting={"variable": "p"}
    )
    with pytest.raises(error, match=message):
        applied(own)


def test_a_program_and_a_map_that_do_not_belong_together_are_refused():
    with pytest.raises(InputError, match="--tags"):
        program_controller("sewer-network", REFERENCE)
    with pytest.raises(ProgramError, match="made for another plant"):
        run(POSTER.changed(tanks={"tank": {"high_float_m": 29}}), str(REFERENCE))
    with pytest.raises(ProgramError, match="does not use %QW1"):
        applied(
            controller(
                "h AT %IW0 : INT;", "%QW10 := 1;", tank__level={"at": "%IW0"}, pump__setting={"at": "%QW1"}
            )
        )


def test_the_reference_program_pickles_snapshots_and_outlasts_its_sequence_number():
    own = pickle.loads(pickle.dumps(program_controller(POSTER, REFERENCE)))
    twin = Twin(POSTER, conditions := generated(POSTER, "2d"), own)
    twin.run(until_ms=conditions.start_ms + 1_003_000)
    other = Twin(POSTER, conditions, own)
    other.restore(twin.snapshot())
    other.run()
    assert other.result("plc") == run(POSTER, duration="2d")["plc"]
