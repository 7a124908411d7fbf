import random
import socket
import struct
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymodbus.client import ModbusTcpClient

from gateway.links.addresses import parse_url
from gateway.links.codecs import Codec
from gateway.links.modbus.plans import plan_reads, plan_writes
from gateway.links.registry import connect, connect_read_only, listen
from plc_programs.errors import ProgramError
from plc_programs.tags import TYPES, Tag, TagMap
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.recorders import ModbusRecorder
from twin.errors import RunError


def holding(*addresses):
    return TagMap(tags={f"r{address}": Tag(table="holding", address=address) for address in addresses})


def codec(**keys):
    return Codec("x", TagMap(tags={"x": Tag(at="40001", **keys)}))


@pytest.mark.parametrize(
    ("order", "registers"),
    [
        ("ABCD", (0x41FB, 0x77DA)),
        ("CDAB", (0x77DA, 0x41FB)),
        ("BADC", (0xFB41, 0xDA77)),
        ("DCBA", (0xDA77, 0xFB41)),
    ],
)
def test_each_byte_order_gives_the_same_float(order, registers):
    value = codec(type="float32", order=order).unpack(registers, 0)
    assert value == pytest.approx(31.4335, abs=1e-4)
    assert codec(type="float32", order=order).pack(value) == registers


@given(st.data(), st.sampled_from(["int16", "uint16", "int32", "uint32", "int64", "uint64"]))
def test_whole_numbers_come_back_in_any_order(data, name):
    raw = data.draw(st.integers(TYPES[name].low, TYPES[name].high))
    for order in ("ABCD", "CDAB", "BADC", "DCBA"):
        assert codec(type=name, order=order).unpack(codec(type=name, order=order).pack(raw), 0) == raw


@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 0, 1, 200]), st.booleans()), min_size=1, max_size=150),
    st.randoms(),
)
def test_requests_cover_their_tags_and_writes_nothing_else(layout, shuffler):
    tags, address = {}, 0
    for gap, wide in layout:
        tags[f"r{address}"] = Tag(table="holding", address=address + gap, type="int32" if wide else "int16")
        address += gap + 1 + wide
    tag_map = TagMap(tags=tags)
    codecs = [Codec(name, tag_map) for name in tags]
    shuffler.shuffle(codecs)
    cells = sorted(cell for each in codecs for cell in range(each.point.address, each.end))
    writes, reads = plan_writes(codecs), plan_reads(codecs)
    assert sorted(cell for block in writes for cell in range(block.start, block.start + block.size)) == cells
    assert codecs[-1] in writes[-1].codecs
    assert sum(len(block.codecs) for block in reads) == len(codecs)
    assert all(block.size <= 125 for block in reads) and all(block.size <= 121 for block in writes)


def test_neighbours_share_a_request_and_the_last_name_lands_last():
    with ModbusRecorder() as plc, connect(plc.url, holding(0, 1, 2, 4, 500)) as link:
        link.write({"r500": 5, "r0": 1, "r2": 3, "r4": 4, "r1": 2})
        link.read(link.tags.tags)
        assert plc.requests == [(16, 4, 1), (16, 500, 1), (16, 0, 3), (3, 0, 5), (3, 500, 1)]
        assert plc.get(0, 5) == [1, 2, 3, 0, 4]


def test_coils_go_in_whole_bytes_or_one_by_one():
    tags = TagMap(tags={f"c{n}": Tag(table="coil", address=n) for n in range(3, 13)})
    with ModbusRecorder() as plc, connect(plc.url, tags) as link:
        link.write(dict.fromkeys(tags.tags, 1))
        assert plc.writes == [(15, 3, 8), (5, 11, 1), (5, 12, 1)]
        assert plc.get(2, 12, function=1) == [False, *[True] * 10, False]


def test_a_plc_without_the_combined_request_is_asked_for_it_once():
    with ModbusRecorder(refused_functions=[23]) as plc, connect(plc.url, holding(0, 1)) as link:
        assert [link.exchange({"r0": n}, ["r0"])["r0"].value for n in (7, 8)] == [7, 8]
        assert [request[0] for request in plc.requests] == [23, 16, 3, 16, 3]


@pytest.mark.parametrize("refused", [[], [22]])
def test_a_bit_write_keeps_the_rest_of_its_register(refused):
    tags = TagMap(tags={"set": Tag(at="40001", bit=0), "cleared": Tag(at="40001", bit=4)})
    with ModbusRecorder({0: 0xF0F0}, refused_functions=refused) as plc, connect(plc.url, tags) as link:
        link.write({"set": 1, "cleared": 0})
        assert plc.get(0) == [0xF0E1]


def test_missing_addresses_spoil_only_their_own_tags():
    with ModbusRecorder({0: 10, 1: 11, 5: 15, 9: 0}) as plc, connect(plc.url, holding(0, 1, 5, 6)) as link:
        readings = link.read(link.tags.tags)
        assert [reading.value for reading in readings.values() if reading.good] == [10, 11, 15]
        assert "exception 2, illegal address" in readings["r6"].fault
        before = link.requests
        link.read(link.tags.tags)
        assert link.requests - before == 3
        with pytest.raises(RunError, match="refused function 16 on holding 6"):
            link.write({"r6": 1})


def test_a_connection_that_the_plc_closed_while_idle_costs_no_reading():
    with ModbusRecorder({0: 7}) as plc, FaultProxy(plc.url) as proxy, connect(proxy.url, holding(0)) as link:
        proxy.plan("reset request")
        assert link.read(["r0"])["r0"][:2] == (7, True)
        assert link.interruptions == 1


def test_a_plcs_inputs_cannot_be_written():
    with (
        ModbusRecorder() as plc,
        connect(plc.url, TagMap(tags={"level": Tag(at="%IW0")})) as link,
        pytest.raises(ProgramError, match="Move it to %MW"),
    ):
        link.write({"level": 1})


def test_an_independent_master_reads_and_writes_the_listener():
    tags = TagMap(
        tags={
            "level": Tag(at="30001", scale=0.001),
            "high": Tag(at="10002"),
            "wide": Tag(at="40001", type="uint32"),
        }
    )
    with (
        listen("modbus://127.0.0.1:0", tags, {"level": 12.345, "high": 1}) as link,
        ModbusTcpClient("127.0.0.1", port=parse_url(link.url).port) as master,
    ):
        assert master.read_input_registers(0, count=2, device_id=9).registers == [12345, 0]
        assert master.read_discrete_inputs(0, count=2).bits[:2] == [False, True]
        master.write_register(0, 1)
        assert not link.read(["wide"])["wide"].good
        master.write_register(1, 2)
        assert link.read(["wide"])["wide"][:2] == (65538, True)
        assert master.read_holding_registers(65535, count=2).exception_code == 2
        assert master.read_device_information().exception_code == 1


def frame(transaction, body):
    return struct.pack(">HHHB", transaction, 0, len(body) + 1, 1) + body


def test_malformed_requests_get_an_exception_or_a_closed_connection(capfd):
    noise = random.Random(0)
    with listen("modbus://127.0.0.1:0", holding(0), {"r0": 77}) as link:
        for function in [*range(256), *[1, 3, 5, 6, 8, 15, 16, 20, 21, 22, 23, 43] * 20]:
            body = bytes([function, *noise.choices([0, 1, 2, 14, 125, 255], k=noise.randrange(14))])
            with socket.create_connection(("127.0.0.1", parse_url(link.url).port), 5) as channel:
                channel.sendall(frame(9, body))
                reply = channel.recv(300)
            assert not reply or (reply[:2] == b"\0\x09" and reply[7] in (function, function | 0x80))
        link.write({"r0": 77})
        with connect(link.url, link.tags) as client:
            assert client.read(["r0"])["r0"].value == 77
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "reply",
    [
        frame(0, b"\x03\x02\x00\x07"),
        frame(2, b"\x03\x02\x00\x07"),
        frame(1, b"\x04\x02\x00\x07"),
        frame(1, b"\x03\x04\x00\x07\x00\x07"),
        frame(1, b"\x03\x02\x00"),
        frame(1, b"\x03\x02\x00\x07")[:-1],
        frame(1, b"\x83"),
        frame(1, b"\x83\x63"),
        frame(1, b"\x2b\x0e\x01"),
        b"HTTP/1.1 400 Bad Request\r\n",
    ],
)
def test_a_malformed_reply_is_a_bad_reading(reply):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with suppress(OSError), server.accept()[0] as channel:
                channel.recv(100)
                channel.sendall(reply)

        threading.Thread(target=answer, daemon=True).start()
        with connect_read_only(f"modbus://127.0.0.1:{server.getsockname()[1]}", holding(0)) as link:
            reading = link.read(["r0"])["r0"]
    assert not reading.good and "the PLC at" in reading.fault.replace("The", "the")
