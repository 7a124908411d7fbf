"""What every link does, as client and as server."""

import math
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from gateway.links.addresses import MODBUS, OPC_UA, parse_url, server_url
from gateway.links.link import LinkError
from gateway.links.registry import connect, connect_read_only, listen
from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.serial_line import SerialLine
from twin.errors import InputError, RunError

OVER_TCP, SERIAL = [MODBUS, "modbus+rtu", OPC_UA], "modbus+serial"
TAGS = TagMap(
    tags={
        "well.level": Tag(at="%MW0", scale=0.001, unit="m", valid=(0, 30)),
        "signed": Tag(at="%MW1", type="int16"),
        "run": Tag(at="%MW2", bit=0),
        "trip": Tag(at="%MW2", bit=15),
        "flow": Tag(at="%MD0", type="float32", unit="l/s", order="CDAB"),
        "clock": Tag(at="%ML0", type="int64"),
        "coil": Tag(at="%QX1.3"),
        "far": Tag(at="409001", type="uint32", node="nsu=urn:station;i=7"),
        "indexed": Tag(at="%MW9", node="ns=5;s=Some;odd=name"),
        "unwritten": Tag(at="%MW10", unit="m"),
    }
)
VALUES = {
    "well.level": 12.345,
    "signed": -32768,
    "run": 1,
    "trip": 1,
    "flow": 0.0015,
    "clock": -(2**40),
    "coil": 1,
    "far": 2**32 - 1,
    "indexed": 7,
}


@pytest.fixture(scope="module", params=[*OVER_TCP, SERIAL])
def pair(request):
    with linked(request.param) as (server, url, _), connect(url, TAGS) as client:
        yield client, server


@contextmanager
def linked(scheme):
    """A server, the URL that reaches it, and a line or proxy on the way there."""
    if scheme == SERIAL:
        with SerialLine() as line, listen(line.urls[0], TAGS) as server:
            yield server, line.url, line
    else:
        with listen(f"{scheme}://127.0.0.1:0", TAGS) as server, FaultProxy(server.url, late_s=0.6) as proxy:
            yield server, server.url, proxy


@pytest.fixture(scope="module", params=[*OVER_TCP, SERIAL])
def faulty(request):
    with linked(request.param) as (server, _, proxy):
        yield server, proxy


@pytest.fixture(params=["client", "server"])
def ends(request, pair):
    """The link under test, and its peer."""
    return pair if request.param == "client" else pair[::-1]


def test_what_one_end_writes_the_other_reads_exactly(ends):
    link, peer = ends
    for values in (dict.fromkeys(VALUES, 0), VALUES):
        before = link.requests
        link.write(values)
        readings = peer.read(values)
        assert {name: reading.value for name, reading in readings.items()} == values
        assert all(reading.good and 0 <= reading.age_s < 5 for reading in readings.values())
        assert link.requests > before


def test_a_bit_is_written_without_its_neighbours(ends):
    link, peer = ends
    link.write({"run": 1, "trip": 1})
    link.write({"run": 0})
    assert [reading.value for reading in peer.read(["run", "trip"]).values()] == [0, 1]


@pytest.mark.parametrize(
    "wrong",
    [{"well.level": 65.536}, {"well.level": -0.001}, {"signed": 32768}, {"run": 0.5}, {"flow": math.nan}],
)
def test_a_value_that_does_not_fit_writes_nothing(ends, wrong):
    link, peer = ends
    link.write({"indexed": 1})
    with pytest.raises(ProgramError, match=f"Tag {next(iter(wrong))}: .* does not fit"):
        link.write({"indexed": 2, **wrong})
    assert peer.read(["indexed"])["indexed"].value == 1


def test_a_value_outside_its_range_is_not_good(ends):
    link, peer = ends
    peer.write({"well.level": 30.001})
    assert link.read(["well.level"])["well.level"][:2] == (30.001, False)


def test_an_unknown_name_gets_a_suggestion(ends):
    for call in (lambda: ends[0].read(["well.levl"]), lambda: ends[0].write({"well.levl": 1})):
        with pytest.raises(ProgramError, match=r"Did you mean well\.level"):
            call()


def test_nothing_to_do_is_no_request(ends):
    before = ends[0].requests
    ends[0].write({})
    assert ends[0].read([]) == {}
    assert ends[0].requests == before


def test_a_server_has_no_reading_before_the_masters_write(pair):
    value, good, age_s, _ = pair[1].read(["unwritten"])["unwritten"]
    assert math.isnan(value) and not good and age_s == math.inf


def test_a_server_can_wait_for_the_next_write(pair):
    client, server = pair
    seen = server.writes
    assert not server.wait_for_write(0.01)
    writer = threading.Timer(0.02, client.write, [{"signed": 5}])
    writer.start()
    assert server.wait_for_write(10, after=seen)
    writer.join()
    assert server.read(["signed"])["signed"].value == 5


def test_a_server_publishes_its_values_together(pair):
    client, server = pair
    done = threading.Event()

    def publish():
        while not done.wait(0.0001):
            number = time.perf_counter_ns() % 30000
            server.write({"signed": number, "indexed": number})

    server.write({"signed": 0, "indexed": 0})
    publisher = threading.Thread(target=publish)
    publisher.start()
    seen = {
        tuple(reading.value for reading in client.read(["signed", "indexed"]).values()) for _ in range(100)
    }
    done.set()
    publisher.join()
    assert len(seen) > 1 and all(first == second for first, second in seen)


def test_a_silent_masters_values_go_stale():
    with (
        listen("modbus://127.0.0.1:0", TAGS, stale_after_s=0.05) as server,
        connect(server.url, TAGS) as client,
    ):
        client.write({"signed": 3})
        time.sleep(0.08)
        reading = server.read(["signed"])["signed"]
    assert not reading.good and reading.age_s > 0.05


def test_a_late_reply_is_never_taken_for_the_next_requests(faulty):
    server, proxy = faulty
    server.write({"signed": 1, "indexed": 2})
    with connect(proxy.url, TAGS, timeout_s=0.5) as client:
        proxy.plan("late reply")
        assert not client.read(["signed"])["signed"].good
        assert client.read(["indexed"])["indexed"][:2] == (2, True)


def test_an_outage_gives_bad_readings_and_failed_writes_until_it_ends(faulty):
    server, proxy = faulty
    server.write({"signed": 4})
    with connect(proxy.url, TAGS, timeout_s=0.5) as client:
        assert client.read(["signed"])["signed"].good
        proxy.down = True
        value, good, age_s, fault = client.read(["signed"])["signed"]
        assert math.isnan(value) and not good and age_s < 10 and proxy.url in fault
        with pytest.raises(LinkError):
            client.write({"signed": 9})
        proxy.down = False
        assert client.read(["signed"])["signed"][:2] == (4, True)


def test_a_read_only_link_cannot_write_and_waits_for_a_plc_that_is_down(faulty):
    server, proxy = faulty
    server.write({"signed": 6})
    proxy.down = True
    with connect_read_only(proxy.url, TAGS, timeout_s=0.5) as reader:
        assert not [name for name in dir(reader) if any(verb in name for verb in ("write", "store", "exch"))]
        assert not reader.read(["signed"])["signed"].good
        proxy.down = False
        assert reader.read(["signed"])["signed"][:2] == (6, True)


@pytest.mark.parametrize("scheme", OVER_TCP)
def test_an_unreachable_plc_is_one_message(scheme):
    with socket.socket() as closed, pytest.raises(RunError, match=r"Cannot reach the PLC at .* refused"):
        closed.bind(("127.0.0.1", 0))
        connect(f"{scheme}://127.0.0.1:{closed.getsockname()[1]}", TAGS, timeout_s=5)


@pytest.mark.parametrize("scheme", OVER_TCP)
def test_a_silent_plc_times_out(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        with connect_read_only(url, TAGS, timeout_s=0.1) as reader:
            assert "timed out" in reader.read(["signed"])["signed"].fault


def test_a_taken_port_is_one_message(pair):
    with pytest.raises(InputError, match="already in use"):
        listen(pair[1].url, TAGS)


def test_garbage_leaves_a_server_serving(pair):
    client, server = pair
    for garbage in (
        b"GET / HTTP/1.1\r\n\r\n",
        b"HELF\x08\0\0\0",
        b"MSGF\xff\xff\xff\xff" + bytes(40),
        bytes(300),
    ):
        if client.url.startswith(SERIAL):
            Path(parse_url(client.url).path).write_bytes(garbage)
            time.sleep(0.15)
        else:
            with socket.create_connection(("127.0.0.1", parse_url(server.url).port)) as channel:
                channel.sendall(garbage)
    server.write({"signed": 8})
    assert client.read(["signed"])["signed"][:2] == (8, True)


@pytest.mark.parametrize(
    "url",
    [
        "plc:502",
        "http://plc",
        "modbus://plc:70000",
        "modbus://plc?unit=256",
        "modbus://plc?slave=1",
        "modbus:",
        "",
    ],
)
def test_a_wrong_url_is_refused(url):
    with pytest.raises(InputError, match="not the address of a PLC"):
        parse_url(url)


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(InputError) as error:
        parse_url("opc.tcp://engineer:hunter2@127.0.0.1:4840")
    assert "hunter2" not in str(error.value)


def test_servers_stay_on_loopback_unless_an_address_is_typed_out():
    assert server_url(MODBUS, "5020") == server_url(MODBUS, ":5020") == "modbus://127.0.0.1:5020"
    assert server_url(OPC_UA, "[::1]:4841/plc") == "opc.tcp://[::1]:4841/plc"


def test_modbus_does_not_import_asyncua():
    imports = "import sys, gateway.links.modbus.client, gateway.links.modbus.listener, gateway.soft_plc"
    code = f"{imports}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pymodbus" in modules and "asyncua" not in modules
