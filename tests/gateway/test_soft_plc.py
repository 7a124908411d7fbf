import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from pymodbus.client import ModbusTcpClient

from gateway.links.addresses import parse_url
from gateway.links.registry import connect
from gateway.lockstep import LockStep
from gateway.soft_plc import SoftPlc
from gateway.soft_plc_process import soft_plc_process
from plc_programs.compiler import compile_program
from plc_programs.errors import ProgramError, ScanError
from plc_programs.tags import Tag, TagMap
from tests.gateway.adding_plc import TAGS, running, source

MAPPED = """
PROGRAM mapped
  VAR
    sensed AT %IX1.2 : BOOL := TRUE;
    lit AT %QX2.1 : BOOL := TRUE;
    gauge AT %IW3 : INT := -2;
    last_output AT %QW1023 : UINT := 11;
    first AT %MW0 : INT := 12;
    second AT %MW1 : INT := 12;
    ratio AT %MD1 : REAL := 1.5;
    big AT %ML1 : LINT := 16#0001000200030004;
    torn AT %QW0 : INT;
    scans AT %QW1 : UINT;
    ripe AT %QW2 : INT;
  END_VAR
  VAR wait : TON; plain : DINT := 70000; END_VAR
  IF first <> second THEN torn := 1; END_IF;
  scans := scans + 1;
  wait(IN := TRUE, PT := T#50ms);
  ripe := BOOL_TO_INT(wait.Q);
END_PROGRAM
CONFIGURATION Config0
  RESOURCE Res0 ON PLC
    TASK task0(INTERVAL := T#1ms, PRIORITY := 0);
    PROGRAM instance0 WITH task0 : mapped;
  END_RESOURCE
END_CONFIGURATION
"""
DIVIDING = source().replace("echo := addend;", "echo := 100 / addend;")


@pytest.fixture(scope="module")
def plc():
    with running(compile_program(MAPPED), "modbus://127.0.0.1:0", "opc.tcp://127.0.0.1:0") as served:
        yield served


@pytest.fixture
def master(plc):
    with ModbusTcpClient("127.0.0.1", port=parse_url(plc.urls[0]).port) as client:
        yield client


@pytest.fixture
def write_program(tmp_path):
    def write(text):
        (path := tmp_path / "station.st").write_text(text)
        return path

    return write


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def listening(url):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", parse_url(url).port)):
        return True
    return False


def test_it_serves_openplcs_address_map(master):
    assert master.read_discrete_inputs(10).bits[0] and master.read_coils(17).bits[0]
    assert master.read_input_registers(3).registers == [0xFFFE]
    assert master.read_holding_registers(1023, count=2).registers[0] == 11
    assert master.read_holding_registers(2050, count=2).registers == [0x3FC0, 0]
    assert master.read_holding_registers(4100, count=4).registers == [1, 2, 3, 4]
    assert master.read_holding_registers(8191, count=2).exception_code == 2
    assert master.write_registers(8191, [5, 5]).exception_code == 2
    assert master.read_holding_registers(8191).registers == [0]


def test_one_write_is_atomic_with_the_scan(master):
    for number in range(300):
        master.write_registers(1024, [number, number])
    assert master.read_holding_registers(0).registers == [0]


def test_timers_run_on_real_time(master):
    assert eventually(lambda: master.read_holding_registers(2).registers == [1])


def test_a_program_without_the_handshake_is_not_scanned_by_writes():
    slow = compile_program(MAPPED.replace("T#1ms", "T#1h"))
    tags = TagMap(tags={"first": Tag(at="%MW0"), "scans": Tag(at="%QW1")})
    for scan_on_write, scans in ((None, 1), (True, 2)):
        with (
            running(slow, "modbus://:0", scan_on_write=scan_on_write) as plc,
            connect(plc.urls[0], tags) as link,
        ):
            assert link.exchange({"first": 1}, ["scans"])["scans"].value == scans


def test_opc_ua_reaches_variables_by_location_and_by_name(plc, master):
    tags = TagMap(
        tags={
            "ratio": Tag(at="%MD1", type="float32"),
            "sensed": Tag(at="%IX1.2"),
            "plain": Tag(variable="plain"),
            "gauge": Tag(node="ns=2;s=instance0.gauge"),
        }
    )
    with connect(plc.urls[1], tags) as link:
        assert [reading.value for reading in link.read(tags.tags).values()] == [1.5, 1, 70000, -2]
        link.write({"gauge": 40})
        assert master.read_input_registers(3).registers == [40]
        link.write({"gauge": -2})


def test_mbpoll_reads_its_registers(plc, installed):
    mbpoll = installed("mbpoll")
    port = str(parse_url(plc.urls[0]).port)
    command = [mbpoll, "-1", "-0", "-B", "-p", port, "-t", "4:float", "-r", "2050", "127.0.0.1"]
    assert subprocess.check_output(command, text=True, timeout=20).split()[-2:] == ["[2050]:", "1.5"]


def test_the_child_process_serves_and_ends_with_the_block(write_program):
    with pytest.raises(KeyboardInterrupt), soft_plc_process(write_program(source())) as url:
        with connect(url, TAGS) as link:
            assert LockStep(link, ["echo"]).step({"addend": 4})["echo"].value == 4
        raise KeyboardInterrupt
    assert not listening(url)


def test_the_child_passes_on_a_mistake_in_the_program(write_program):
    with (
        pytest.raises(ProgramError, match=r"station\.st:\d+:\d+: .*adend"),
        soft_plc_process(write_program(source().replace("echo := addend", "echo := adend"))),
    ):
        pass


def test_the_child_passes_on_a_scan_fault(write_program):
    with (
        pytest.raises(ScanError, match=r"station\.st:\d+.*zero"),
        soft_plc_process(write_program(DIVIDING)) as url,
        connect(url, TAGS) as link,
    ):
        LockStep(link, ["echo"]).step({"addend": 0})


def test_a_killed_parent_leaves_no_child(write_program):
    code = (
        "import sys, time; from gateway.soft_plc_process import soft_plc_process\n"
        "with soft_plc_process(sys.argv[1]) as url: print(url, flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, write_program(source())], stdout=subprocess.PIPE
    ) as parent:
        url = parent.stdout.readline().decode().strip()
        assert listening(url)
        parent.kill()
    assert eventually(lambda: not listening(url))


@pytest.fixture
def start_command(write_program):
    started = []

    def start(text):
        command = [sys.executable, "-m", "pumptwin", "plc", write_program(text), "--modbus", "0"]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        assert "every 1 ms and after each write" in started[-1].stdout.readline()
        return started[-1], started[-1].stdout.readline().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_scan_fault_ends_the_command_with_its_message(start_command):
    process, url = start_command(DIVIDING)
    with ModbusTcpClient("127.0.0.1", port=parse_url(url).port) as master, suppress(Exception):
        master.write_registers(1024, [1, 0])
    assert process.wait(20) == 1
    (message,) = process.stderr.read().splitlines()
    assert "station.st" in message and "zero" in message


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot signal one process")
def test_the_command_stays_on_loopback_and_stops_quietly(start_command):
    process, url = start_command(source())
    assert parse_url(url).host == "127.0.0.1"
    process.send_signal(signal.SIGTERM)
    assert (process.wait(20), process.stderr.read()) == (0, "")


def test_a_taken_port_ends_the_command(cli, plc, write_program):
    done = cli("plc", write_program(source()), "--modbus", parse_url(plc.urls[0]).port)
    assert done.returncode == 2 and "already in use" in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sets the time zone")
def test_openplc_s_local_clock_is_this_machine_s(monkeypatch):
    program = compile_program(
        "PROGRAM p VAR here AT %ML1024 : LINT; utc AT %ML1027 : LINT; ahead AT %QW0 : INT; END_VAR "
        "ahead := LINT_TO_INT(here - utc); END_PROGRAM"
    )
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        ahead_s = SoftPlc(program, []).load("holding", 0, 1)
    time.tzset()
    assert ahead_s == [19_800]
