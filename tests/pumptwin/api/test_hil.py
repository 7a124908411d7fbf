import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import plc_programs
from gateway import linked_plc
from gateway.links.link import LinkError
from gateway.links.registry import connect, connect_read_only
from plc_programs.compiler import compile_program
from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap
from pumptwin.api.export import default_tags, export, program_text
from pumptwin.api.hil import hil, serve
from pumptwin.api.run import compare, replay, run
from pumptwin.report.live import LivePage, server
from pumptwin.report.live.board import Board
from tests.gateway.adding_plc import running
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.polling_plc import PollingPlc
from tests.plc_programs.random_plants import hard_conditions, random_plant
from tests.pumptwin.api.test_drive import Scripted
from twin.errors import InputError, RunError
from twin.model.plant import load_plant

REFERENCE = Path(plc_programs.__file__).with_name("reference.st")
ANY_PORT = "modbus://127.0.0.1:0"
ERRATIC = "tests.plc_programs.random_plants:Erratic"
ENSEMBLE = f"vote:plc,{ERRATIC},tests.pumptwin.api.test_hil:Proportional"

PLAIN = """PROGRAM plain
  VAR level AT %MD0 : REAL; run AT %QX0.0 : BOOL; END_VAR
  IF level > 25.0 THEN run := TRUE; ELSIF level < 10.0 THEN run := FALSE; END_IF;
END_PROGRAM
CONFIGURATION Config0 RESOURCE Res0 ON PLC
  TASK task0(INTERVAL := T#1ms, PRIORITY := 0); PROGRAM instance0 WITH task0 : plain;
END_RESOURCE END_CONFIGURATION"""
PLAIN_TAGS = TagMap(tags={"tank.level": Tag(at="%MD0", type="float32"), "pump.run": Tag(at="%QX0.0")})


class Proportional:
    def decide(self, observation):
        return observation.levels_m[0] / 37


def plc_for(plant, url=ANY_PORT):
    return running(compile_program(program_text(plant)), url)


@pytest.mark.parametrize("guard", [True, False])
def test_the_poster_plant_gives_the_results_of_run_alone_and_in_an_ensemble(guard):
    controllers, options = [ENSEMBLE, "plc", ERRATIC], {"duration": "400s", "regime": "high", "guard": guard}
    with plc_for("poster") as plc:
        looped = hil("poster", controllers, plc=plc.urls[0], **options)
    assert looped.results == run("poster", controllers, **options).results
    assert len({result.cost for result in looped.results}) == 3
    assert (looped.extra["steps"], looped.extra["unfollowed_steps"]) == (1200, 0)


def test_a_changed_start_level_changes_the_result_and_the_ballot(tmp_path):
    (edited := tmp_path / "edited.st").write_text(REFERENCE.read_text().replace("25", "20"))
    controllers, lower = (
        ["plc", ENSEMBLE],
        load_plant("poster").changed(pumps={"pump": {"start_level_m": 20}}),
    )
    looped = hil("poster", controllers, program=edited, duration="300s", guard=False).results
    assert looped == run(lower, controllers, duration="300s", guard=False).results
    for result, usual in zip(
        looped, run("poster", controllers, duration="300s", guard=False).results, strict=True
    ):
        assert result.cost != usual.cost


@pytest.mark.parametrize(
    ("seed", "url"), [(2, ANY_PORT), (5, ANY_PORT), (9, ANY_PORT), (5, "opc.tcp://127.0.0.1:0")]
)
def test_faults_gaps_and_short_steps_give_the_same_results_over_a_link(seed, url):
    plant = random_plant(seed)
    conditions, controllers = hard_conditions(plant, seed, 250), [ERRATIC, "plc"]
    with plc_for(plant, url) as plc:
        looped = hil(plant, controllers, plc=plc.urls[0], conditions=conditions, guard=False)
    assert looped.results == compare(plant, conditions, controllers, guard=False).results


@pytest.mark.parametrize(
    ("tanks", "protocols"), [(None, ["modbus"]), (None, ["opcua", "modbus"]), (50, ["modbus"])]
)
def test_a_plc_that_polls_the_twin_gives_the_same_results(tanks, protocols):
    plant = random_plant(5, tanks)
    conditions, controllers = hard_conditions(plant, 5, 100), ["plc", ERRATIC]
    with PollingPlc(export(plant), default_tags(plant, "remote")) as plc:
        places = dict.fromkeys(protocols, "127.0.0.1:0")
        served = serve(
            plant, controllers, conditions=conditions, on_ready=lambda urls: plc.start(urls[-1]), **places
        )
    assert served.results == compare(plant, conditions, controllers).results
    assert (len(plc.devices) > 1) == bool(tanks)


def test_days_of_a_real_log_give_the_results_of_replay(shared_data):
    log, options = shared_data / "dhi_wwtp.csv", {"unit": "m3/h", "start": "2024-08-08", "end": "2024-08-10"}
    assert hil("storm-station", log=log, **options).results == replay("storm-station", log, **options).results


def test_nothing_is_written_to_a_plc_without_the_marker():
    with running(
        compile_program(program_text("poster").replace("marker := 21321", "marker := 1")), ANY_PORT
    ) as plc:
        with pytest.raises(InputError, match=r"no simulation marker.*--allow-writes"):
            hil("poster", plc=plc.urls[0])
        assert plc.load("holding", 1024, 20) == [0] * 20
        assert hil("poster", plc=plc.urls[0], allow_writes=True, duration="50s").results[0].starts == 4


def test_a_silent_plc_is_a_failed_run_and_no_reason_to_allow_writes():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(RunError, match="No answer") as error,
    ):
        hil("poster", plc=f"modbus://127.0.0.1:{silent.getsockname()[1]}?timeout=0.2s")
    assert "--allow-writes" not in str(error.value)


def test_tags_belong_to_a_controller_that_is_a_program_unless_the_plc_is_the_users(tmp_path):
    (plain := tmp_path / "plain.st").write_text(PLAIN.replace("25.0", "20.0"))
    options = {"tags": PLAIN_TAGS, "duration": "60s"}
    assert hil("poster", plain, **options).results == run("poster", plain, **options).results


def test_a_program_that_reads_its_inputs_is_reached_over_opc_ua(tmp_path):
    (wired := tmp_path / "wired.st").write_text(
        PLAIN.replace("%MD0 : REAL", "%IW0 : INT").replace(".0 THEN", " THEN")
    )
    tags = TagMap(
        tags={"tank.level": Tag(at="30001", node="ns=7;s=Elsewhere"), "pump.run": Tag(variable="RUN")}
    )
    looped = hil("poster", program=wired, tags=tags, speed=10, duration="8s")
    assert looped.extra["plc_url"].startswith("opc.tcp://")
    assert looped.results[0].starts == 1


@pytest.mark.parametrize(
    "work", [lambda plain, **given: hil("poster", program=plain, **given), partial(run, "poster")]
)
@pytest.mark.parametrize(
    "astray", [{"tank.level": Tag(at="%MD1", type="float32")}, {"pump.setting": Tag(at="%QW3", unit="%")}]
)
def test_a_tag_that_the_program_never_names_is_refused(tmp_path, work, astray):
    (plain := tmp_path / "plain.st").write_text(PLAIN)
    with pytest.raises(ProgramError, match=r"plain\.st does not use %(MD1|QW3)"):
        work(plain, tags=TagMap(tags=PLAIN_TAGS.tags | astray))


def test_serve_starts_for_a_master_that_has_no_handshake_and_writes_only_on_change():
    tags, done = (
        TagMap(tags={"tank.level": Tag(at="30001", unit="mm"), "pump.run": Tag(at="00001")}),
        threading.Event(),
    )

    def master(url):
        with connect(url, tags) as link, suppress(LinkError):
            while not done.wait(0.005):
                if link.read(["tank.level"])["tank.level"].value > 20:
                    link.write({"pump.run": 1})

    def start(urls):
        threading.Thread(target=master, args=urls, daemon=True).start()

    try:
        served = serve("poster", modbus="127.0.0.1:0", tags=tags, on_ready=start, speed=20, duration="10s")
    finally:
        done.set()
    assert served.results[0].starts == 1


def test_another_plants_program_is_refused():
    with plc_for("storm-station") as plc, pytest.raises(ProgramError, match="made for another plant"):
        hil("poster", plc=plc.urls[0])


def test_a_program_without_the_handshake_runs_in_real_time():
    with running(compile_program(PLAIN), ANY_PORT, scan_on_write=True) as plc:
        options = {"plc": plc.urls[0], "tags": PLAIN_TAGS, "allow_writes": True, "duration": "40s"}
        began = time.monotonic()
        looped = hil("poster", speed=100, **options)
        assert time.monotonic() - began > 0.39
        assert looped.results == run("poster", duration="40s").results
        assert looped.extra["timing"] == "real time"
        assert hil("poster", speed=1e9, **options).extra["late_steps"] == 40
        with pytest.raises(InputError, match="fresh state"):
            hil("poster", ["plc", "plc"], **options)
        with pytest.raises(ProgramError, match=r"needs the tag pump\.setpoint"):
            hil("poster", ERRATIC, **options)


def test_a_link_that_was_lost_is_in_the_findings():
    with (
        running(compile_program(PLAIN), ANY_PORT, scan_on_write=True) as plc,
        FaultProxy(plc.urls[0]) as proxy,
    ):

        def cut(done):
            proxy.down = 0.25 < done < 0.55

        options = {"tags": PLAIN_TAGS, "allow_writes": True, "duration": "10s", "speed": 100, "progress": cut}
        found = hil("poster", plc=proxy.url, **options).to_dict()["findings"]
    assert "link_down" in [each["kind"] for each in found]


def test_a_setting_with_the_wrong_scale_is_an_error():
    tags = TagMap(tags=default_tags("poster").tags | {"pump.setting": Tag(at="%QW6")})
    with plc_for("poster") as plc, pytest.raises(RunError, match=r"gave 1000 for pump\.setting"):
        hil("poster", plc=plc.urls[0], tags=tags)


def test_the_live_page_shows_the_loop(monkeypatch):
    monkeypatch.setattr(server, "_FAREWELL_S", 0)
    with plc_for("poster") as plc, LivePage(load_plant("poster"), "Loop") as page:
        hil("poster", ERRATIC, plc=plc.urls[0], duration="5s", page=page)
        shown = json.dumps(page.state())
    assert plc.urls[0] in shown
    assert ERRATIC in shown


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_a_stopped_run_is_that_of_its_length_and_is_never_compared_with_a_whole_one(share):
    def progress(done):
        if done >= share:
            raise KeyboardInterrupt

    with plc_for("poster") as plc:
        summary = hil(
            "poster", ["plc", ERRATIC], plc=plc.urls[0], duration="100s", progress=progress
        ).to_dict()
    stopped, (result,) = summary["stopped"], summary["results"]
    assert stopped["after_s"] == 49 and summary["findings"][0]["kind"] == "stopped"
    assert summary["duration_s"] == (49 if share < 0.5 else 100)
    assert result["cost"] == run("poster", duration=summary["duration_s"])["plc"].cost
    if share > 0.5:
        assert stopped["result"]["cost"] == run("poster", ERRATIC, duration=49)[ERRATIC].cost


def test_under_hil_a_hung_agent_and_a_silent_plc_are_told_apart(monkeypatch):
    monkeypatch.setattr(linked_plc, "HUNG_S", 0.05)
    monkeypatch.setattr(linked_plc, "SILENT_S", 0.05)
    page, seen = Board(load_plant("poster"), ""), []

    def wait_for(kind):
        deadline = time.monotonic() + 8
        while [alarm["kind"] for alarm in page.state()["alarms"]] != [kind] and time.monotonic() < deadline:
            time.sleep(0.02)
        seen.append(
            ([alarm["kind"] for alarm in page.state()["alarms"]], page.state()["now"]["control"]["who"])
        )
        proxy.down = False

    def cut():
        proxy.down = True
        threading.Thread(target=wait_for, args=["link_down"]).start()

    with plc_for("poster") as plc, FaultProxy(plc.urls[0]) as proxy:
        agent = Scripted({3: partial(wait_for, "no_agent"), 6: cut})
        summary = hil("poster", agent, plc=proxy.url, duration="10s", guard=False, page=page)
    assert {"no_agent", "link_down"} <= {finding["kind"] for finding in summary.to_dict()["findings"]}
    assert seen == [(["no_agent"], "unknown"), (["link_down"], "unknown")]
    assert {"no_agent", "link_down"} <= {alarm["kind"] for alarm in page.state()["past_alarms"]}


def test_a_hang_is_a_finding_without_a_page_and_when_ctrl_c_ends_it(monkeypatch):
    monkeypatch.setattr(linked_plc, "HUNG_S", 0.1)

    def hang():
        time.sleep(0.2)
        raise KeyboardInterrupt

    agent = Scripted({3: partial(time.sleep, 0.2), 6: hang})
    with plc_for("poster") as plc:
        summary = hil("poster", agent, plc=plc.urls[0], duration="10s", guard=False)
    (text,) = (each["text"] for each in summary.to_dict()["findings"] if each["kind"] == "no_agent")
    assert (
        float(re.fullmatch(r"Scripted hung for (.*) s of real time, while the twin waited.", text)[1]) >= 0.4
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_leaves_no_plc_and_keeps_the_result_so_far(tmp_path):
    command = [sys.executable, "-m", "pumptwin", "hil", "poster", "--duration", "1y", "--out", "result"]
    with subprocess.Popen([*command, "--page"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        page = process.stderr.readline().split()[-1]
        assert "Hardware in the loop" in process.stderr.readline()
        with urllib.request.urlopen(f"{page.rstrip('/')}/state.json") as reply:
            url = re.search(r"modbus://[\d.:]+", reply.read().decode())[0]
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    summary = json.loads((tmp_path / "result" / "summary.json").read_text())
    assert 0 < summary["duration_s"] == summary["stopped"]["after_s"] < summary["stopped"]["of_s"]
    assert "Stopped under plc" in (tmp_path / "result" / "report.html").read_text(encoding="utf-8")
    with connect_read_only(url, default_tags("poster")) as link:
        assert not link.read(["marker"])["marker"].good
