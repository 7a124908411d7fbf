import itertools
import os
import random
import time
from contextlib import ExitStack, contextmanager

import pytest

from gateway.links.registry import connect, listen
from gateway.lockstep import LockStep
from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap
from tests.gateway.adding_plc import AHEAD, BARE, BARE_TAGS, OUTPUTS, TAGS, Master, program, running
from tests.gateway.fault_proxy import FAULTS, FaultProxy
from tests.gateway.recorders import ModbusRecorder
from twin.errors import RunError

MODBUS, OPC_UA = "modbus://127.0.0.1:0", "opc.tcp://127.0.0.1:0"
FAULT_COUNT = int(os.environ.get("PUMPTWIN_FAULTS", 30))
IN_ORDER = [fault for fault in FAULTS if fault != "late request"]
both_protocols = pytest.mark.parametrize("url", [MODBUS, OPC_UA], ids=["modbus", "opcua"])


def add_up(plc, until, total=0):
    addends = random.Random(1)
    while not until():
        addend = addends.randrange(-1000, 1000)
        total += addend
        answer = plc.step({"addend": addend})
        expected = {"echo": addend, "total": total, "odd": total % 2}
        assert {name: reading[:2] for name, reading in answer.items()} == {
            name: (expected[name], True) for name in answer
        }
    return total


@contextmanager
def faulty(url, role, condition=AHEAD, tags=TAGS, outputs=OUTPUTS):
    timeout_s = 0.03 if url == MODBUS else 0.1
    with ExitStack() as stack:
        enter = stack.enter_context
        if role == "client":
            proxy = enter(FaultProxy(enter(running(program(condition), url)).urls[0], late_s=1.5 * timeout_s))
            link = enter(patiently(lambda: connect(proxy.url, tags, timeout_s)))
        else:
            link = enter(listen(url, tags))
            proxy = enter(FaultProxy(link.url, late_s=1.5 * timeout_s))
            enter(patiently(lambda: Master(proxy.url, timeout_s)))
        yield LockStep(link, outputs, timeout_s=30), proxy


def restart_after(served, requests):
    """Wipe the soft-PLC's registers, which are all of the adder's state, and keep its connections."""
    countdown = itertools.count(requests, -1)
    served.admit = lambda caller, writing: next(countdown) != 0 or served.store("holding", 0, [0] * 4096)


def patiently(attempt):
    """A busy machine can miss the short time-outs of these tests."""
    for _ in range(20):
        try:
            return attempt()
        except RunError:
            time.sleep(0.1)
    return attempt()


@both_protocols
@pytest.mark.parametrize("role", ["client", "server"])
def test_faults_give_no_wrong_value_and_no_step_twice(url, role):
    with faulty(url, role) as (plc, proxy):
        total = add_up(plc, lambda: plc.steps == 20)
        proxy.rate = 0.06
        add_up(plc, lambda: proxy.injected.total() >= FAULT_COUNT, total)
        assert plc.steps > 25


def test_the_bare_handshake_rides_out_each_fault():
    with faulty(MODBUS, "client", BARE, BARE_TAGS) as (plc, proxy):
        total = 0
        for fault in IN_ORDER:
            proxy.plan(fault)
            total = add_up(plc, lambda last=plc.steps: plc.steps == last + 2, total)
        assert proxy.injected.total() == len(FAULTS) - 1


def test_a_masters_write_that_arrives_after_it_has_reconnected_is_refused():
    with listen(MODBUS, TAGS) as link, connect(link.url, TAGS) as old:
        LockStep(link, OUTPUTS)
        old.write({"total": 1})
        with connect(link.url, TAGS) as new:
            new.write({"echo": 2})
            with pytest.raises(RunError, match="busy"):
                old.write({"total": 3})
            assert link.read(["total"])["total"].value == 1
            old.write({"total": 4})  # It is alive after all: a second master.
            new.write({"echo": 5})


def test_a_step_with_neighbouring_tags_is_one_request():
    with running(program(), MODBUS) as served, connect(served.urls[0], TAGS) as link:
        plc = LockStep(link, ["echo"])
        add_up(plc, lambda: plc.steps == 100)
        assert link.requests == 1 + 100


def test_steps_wait_for_the_task_where_a_write_causes_no_scan():
    with running(program(), MODBUS, scan_on_write=False) as served, connect(served.urls[0], TAGS) as link:
        plc = LockStep(link, OUTPUTS)
        add_up(plc, lambda: plc.steps == 50)
        assert link.read(["count"])["count"].value == 50


@pytest.mark.parametrize(
    ("url", "condition", "tags"),
    [(MODBUS, AHEAD, TAGS), (MODBUS, BARE, BARE_TAGS), (OPC_UA, BARE, BARE_TAGS)],
    ids=["count", "bare", "opcua"],
)
def test_a_restart_between_two_steps_is_reported(url, condition, tags):
    with ExitStack() as first:
        url = first.enter_context(running(program(condition), url)).urls[0]
        with connect(url, tags) as link:
            plc = LockStep(link, OUTPUTS)
            add_up(plc, lambda: plc.steps == 3)
            first.close()
            with running(program(condition), url), pytest.raises(RunError, match=r"restarted.*after 3 steps"):
                plc.step({"addend": 1})


@pytest.mark.parametrize("requests_before", range(5))
def test_a_restart_within_a_step_is_reported_even_if_the_connection_stays(requests_before):
    with running(program(), MODBUS) as served, connect(served.urls[0], TAGS) as link:
        plc = LockStep(link, OUTPUTS)
        add_up(plc, lambda: plc.steps == 3)
        restart_after(served, requests_before)
        with pytest.raises(RunError, match="restarted"):
            plc.step({"addend": 1})


def test_every_restart_among_other_faults_is_reported_before_a_wrong_value():
    moments = random.Random(2)
    with (
        running(program(), MODBUS) as served,
        FaultProxy(served.urls[0], 0.03, IN_ORDER, late_s=0.045) as proxy,
        patiently(lambda: connect(proxy.url, TAGS, 0.03)) as link,
    ):
        for _ in range(FAULT_COUNT // 5):
            with served.lock:
                served.store("holding", 0, [0] * 4096)
            plc = LockStep(link, OUTPUTS, timeout_s=30)
            total = add_up(plc, lambda plc=plc: plc.steps == 2)
            restart_after(served, moments.randrange(20))
            with pytest.raises(RunError, match="restarted"):
                add_up(plc, lambda plc=plc: plc.steps == 30, total)


def test_the_restart_of_a_master_is_reported():
    with listen(MODBUS, TAGS) as link, Master(link.url) as master:
        plc = LockStep(link, OUTPUTS)
        total = add_up(plc, lambda: plc.steps == 3)
        master.restart()
        with pytest.raises(RunError, match="restarted"):
            add_up(plc, lambda: plc.steps == 6, total)


@pytest.mark.parametrize("stale", [1, 2, 65534, 65535])
def test_an_earlier_runs_acknowledgement_is_not_taken_for_ours(stale):
    with running(program(), MODBUS, scan_on_write=False) as served, connect(served.urls[0], TAGS) as link:
        link.write({"sequence": stale, "acknowledge": stale})
        plc = LockStep(link, OUTPUTS)
        add_up(plc, lambda: plc.steps == 3)
    with listen(MODBUS, TAGS) as link, Master(link.url, acknowledge=stale):
        plc = LockStep(link, OUTPUTS)
        add_up(plc, lambda: plc.steps == 3)


def test_sequence_and_count_wrap_and_sequence_skips_zero():
    with running(program(), MODBUS) as served, connect(served.urls[0], TAGS) as link:
        link.write({"acknowledge": 65532, "count": 65533})
        plc = LockStep(link, ["acknowledge"])
        assert [plc.step({})["acknowledge"].value for _ in range(4)] == [65534, 65535, 1, 2]


def test_a_master_that_writes_only_to_answer_is_followed():
    with listen(MODBUS, TAGS) as link, Master(link.url, cyclic=False):
        plc = LockStep(link, OUTPUTS, timeout_s=3)
        add_up(plc, lambda: plc.steps == 20)


def test_a_plc_that_never_acknowledges_ends_the_run():
    with ModbusRecorder() as idle, connect(idle.url, TAGS) as link, pytest.raises(RunError) as error:
        LockStep(link, OUTPUTS, timeout_s=0.2).step({"addend": 1})
    assert "did not acknowledge step 1" in str(error.value)
    assert "has the handshake" in str(error.value)


def test_an_acknowledgement_that_the_plc_lacks_is_named():
    with ModbusRecorder({7: 0}) as plc, connect(plc.url, TAGS) as link, pytest.raises(RunError) as error:
        LockStep(link, OUTPUTS, timeout_s=0.9).step({"addend": 1})
    assert "Cannot read tag acknowledge" in str(error.value) and "illegal address" in str(error.value)


def test_a_scaled_sequence_is_refused():
    tags = TagMap(tags={**TAGS.tags, "sequence": Tag(at="%MW0", scale=0.1)})
    with listen(MODBUS, tags) as link, pytest.raises(ProgramError, match="sequence must be a whole number"):
        LockStep(link, OUTPUTS)
