"""Devices and servers that can do less than the standards allow."""

import socket
import socketserver
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from gateway.links.addresses import parse_url
from gateway.links.link import LinkError
from gateway.links.modbus.server import MAX_CLIENTS
from gateway.links.registry import connect, connect_read_only, listen
from gateway.lockstep import LockStep
from plc_programs.tags import Tag, TagMap
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.recorders import OpcUaRecorder
from tests.gateway.serial_line import SerialLine
from twin.errors import InputError, RunError

TAGS = TagMap(
    tags={f"r{address}": Tag(table="holding", address=address) for address in (0, 1, 5)}
    | {"bit": Tag(at="40003", bit=4)}
    | {f"c{address}": Tag(table="coil", address=address) for address in range(8)}
)


@contextmanager
def device(habit, delay_s=0.0, failures=0):
    """It knows functions 3, 5 and 6, and has no register 3 or 4. `habit` is how it meets anything else."""
    registers, written, failing = {0: 10, 1: 11, 2: 1, 5: 15}, [], [4] * failures

    def answer(function, address, value):
        if function == 3 and all(each in registers for each in range(address, address + value)):
            return struct.pack(
                f">BB{value}H", 3, 2 * value, *map(registers.get, range(address, address + value))
            )
        if function == 1:
            return bytes([1, 1, 0])
        if function not in (5, 6):
            return {"refuses": bytes([function | 0x80, 4 if function == 3 else 1]), "is silent": b""}.get(
                habit
            )
        if failing:
            return bytes([function | 0x80, failing.pop()])
        written.append((function, address))
        registers.update({address: value} if function == 6 else {})
        return struct.pack(">BHH", function, address, value)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                while (request := self.request.recv(300)) and (
                    body := answer(*struct.unpack(">BHH", request[7:12]))
                ) is not None:
                    time.sleep(delay_s)
                    if body:
                        self.request.sendall(request[:4] + struct.pack(">HB", len(body) + 1, 1) + body)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"modbus://127.0.0.1:{server.server_address[1]}", registers, written
        server.shutdown()


@pytest.mark.parametrize("habit", ["refuses", "is silent", "hangs up"])
def test_what_a_device_lacks_is_found_out_once(habit):
    with device(habit) as (url, registers, written), connect(f"{url}?timeout=0.25", TAGS) as link:
        assert [each.value for each in link.read(["r0", "r1", "r5"]).values()] == [10, 11, 15]
        link.write({"r1": 21, "r0": 20})
        link.write({"bit": 1})
        link.write({f"c{address}": 1 for address in range(8)})
        assert registers == {0: 20, 1: 21, 2: 17, 5: 15}
        assert written == [(6, 1), (6, 0), (6, 2), *((5, address) for address in range(8))]
        before = link.requests
        link.write({"r0": 1, "r1": 2})
        assert link.read(["r0", "r1", "r5"])["r5"].good and link.requests - before == 4


@pytest.mark.parametrize("habit", ["refuses", "hangs up"])
def test_a_level_of_two_registers_is_never_half_written(habit):
    tags = TagMap(tags={"level": Tag(at="40001", type="float32"), "r5": Tag(at="40006")})
    with device(habit) as (url, _, written), connect(url, tags) as link:
        link.keep_whole(tags.tags)
        for _ in range(2):
            link.write({"r5": 1})
            with pytest.raises(RunError, match="does not take function 16"):
                link.write({"level": 3.3})
    assert written == [(6, 5)] * 2


@pytest.mark.parametrize("late", [2.5, 4.5])
def test_an_rtu_reply_that_comes_time_outs_late_is_not_taken_for_another_register(late):
    with (
        SerialLine(late_s=late * 0.1) as line,
        listen(line.urls[0], TAGS, {"r0": 10, "r5": 15}),
        connect(line.url, TAGS, timeout_s=0.1) as link,
    ):
        line.plan("late reply")
        link.read(["r0"])
        readings = (link.read(["r5"])["r5"] for _ in range(20))
        assert next(each.value for each in readings if each.good) == 15


def test_finding_out_does_not_use_up_the_first_steps_time():
    tags = TagMap(tags={"sequence": Tag(at="40001"), "acknowledge": Tag(at="40002"), "r5": Tag(at="40006")})
    with device("is silent") as (url, registers, written), connect(f"{url}?timeout=0.25", tags) as link:

        def scan():
            while not written:
                time.sleep(0.01)
            time.sleep(0.1)
            registers[1] = registers[0]

        threading.Thread(target=scan, daemon=True).start()
        assert LockStep(link, ["r5"], timeout_s=0.8).step({})["r5"].value == 15


def test_a_slow_device_needs_only_a_timeout_in_its_url():
    with device("refuses", delay_s=0.15) as (url, _, _):
        with connect_read_only(f"{url}?timeout=0.05s", TAGS) as link:
            assert "add a timeout to the URL" in link.read(["r0"])["r0"].fault
        with connect_read_only(f"{url}?timeout=3", TAGS) as link:
            assert link.read(["r0"])["r0"].value == 10


def test_a_write_that_fails_in_passing_is_no_refusal():
    with device("refuses", failures=1) as (url, registers, _), connect(url, TAGS) as link:
        with pytest.raises(LinkError, match="exception 4"):
            link.write({"r0": 7})
        link.write({"r0": 7})
        assert registers[0] == 7


def test_idle_connections_lock_nobody_out():
    with listen("modbus://127.0.0.1:0", TAGS, {"r0": 7}) as server, ExitStack() as stack:
        working = stack.enter_context(connect(server.url, TAGS))
        working.read(["r0"])
        for _ in range(2 * MAX_CLIENTS):
            stack.enter_context(socket.create_connection(("127.0.0.1", parse_url(server.url).port)))
        assert stack.enter_context(connect(server.url, TAGS)).read(["r0"])["r0"].value == 7
        assert working.read(["r0"])["r0"].value == 7 and not working.interruptions


def test_mbpoll_reads_and_writes_over_a_pseudo_terminal(installed, tmp_path):
    mbpoll, ours, theirs = installed("mbpoll"), tmp_path / "ours", tmp_path / "theirs"

    def poll(unit, *values):
        options = [
            "-m",
            "rtu",
            "-b",
            "9600",
            "-P",
            "none",
            "-o",
            "0.5",
            "-1",
            "-0",
            "-r",
            "5",
            "-a",
            str(unit),
        ]
        return subprocess.run([mbpoll, *options, theirs, *values], capture_output=True, text=True, timeout=20)

    with subprocess.Popen(
        [installed("socat"), *(f"pty,raw,echo=0,link={end}" for end in (ours, theirs))]
    ) as cable:
        try:
            while not (ours.exists() and theirs.exists()) and cable.poll() is None:
                time.sleep(0.01)
            with listen(
                f"modbus+serial://{ours}?baud=9600&parity=none&unit=7", TAGS, {"r5": 12345}
            ) as server:
                assert poll(8).returncode  # another device's request
                assert "12345" in poll(7).stdout
                assert not poll(7, "321").returncode
                assert server.read(["r5"])["r5"].value == 321
        finally:
            cable.terminate()


@pytest.mark.parametrize(
    "url",
    [
        "modbus+serial:///dev/ttyUSB0?unit=3&baud=9600&parity=none&stop_bits=2&timeout=0.5",
        "modbus+serial://COM3",
        "modbus+rtu://127.0.0.1:4001?unit=0",
        "opc.tcp://127.0.0.1:4840/plc?timeout=10&max_age=off&security=sign",
    ],
)
def test_a_url_keeps_its_options(url):
    assert str(parse_url(url)) == url


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("modbus://plc?baud=9600", "Its options are unit, timeout"),
        ("modbus://plc?timeout=0", "0.01 to 120"),
        ("modbus+serial://COM3?parity=mark", "none, even or odd"),
        ("modbus+serial://COM3?unit=0", "every device"),
        ("modbus+serial://", "ttyUSB0"),
    ],
)
def test_a_wrong_option_is_named(url, cause):
    with pytest.raises(InputError, match=cause):
        parse_url(url)


@pytest.fixture(scope="module")
def plc():
    nodes = {"well.level": (2.5, "Float"), "steady": (1, "Int16"), "words": ([1, 2, 3], "Int16")}
    with OpcUaRecorder(nodes | {"own[1]": (9, "Int16")}) as recorder:
        yield recorder


def nodes(*names):
    return TagMap(tags={name: Tag(node=f"s={name}") for name in names})


def test_a_level_with_an_old_timestamp_is_stale_but_a_steady_value_is_not(plc):
    tags = nodes("well.level", "steady")
    for name in tags.tags:
        plc.set(name, 1, stamp=datetime.now(UTC) - timedelta(minutes=10))
    for options, good in (("", False), ("?max_age=15min", True)):
        with connect_read_only(plc.url + options, tags) as link:
            level, steady = link.read(tags.tags).values()
        assert level.good == good and level.age_s == pytest.approx(600, abs=30) and steady.good


@pytest.mark.parametrize("ranges", [True, False])
def test_elements_of_an_array_are_read_and_written_singly(plc, ranges):
    plc.set("words", [1, 2, 3])
    plc.index_ranges, tags = ranges, nodes("words[0]", "words[2]", "own[1]", "words[3]", "words")
    with connect(plc.url, tags) as link:
        link.write({"words[2]": 30, "words[0]": 10})
        *values, beyond, whole = link.read(tags.tags).values()
    assert plc.get("words") == [10, 2, 30] and [each.value for each in values] == [10, 30, 9]
    assert "BadIndexRangeNoData" in beyond.fault and "as in [0]" in whole.fault


def test_a_lost_session_is_taken_up_again_since_it_may_hold_the_only_place(plc):
    with (
        FaultProxy(plc.url) as proxy,
        connect(proxy.url, nodes("steady")) as link,
        plc.keeping_sessions() as made,
    ):
        proxy.plan("reset request")
        assert not link.read(["steady"])["steady"].good
        assert link.read(["steady"])["steady"].good and not made
