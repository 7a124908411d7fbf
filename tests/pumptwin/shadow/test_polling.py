import json
import sqlite3
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import pumptwin
from gateway.soft_plc_process import soft_plc_process
from plc_programs.errors import ProgramError
from pumptwin.api.export import program_text
from pumptwin.api.hil import hil
from pumptwin.api.shadow import shadow
from pumptwin.report.live.board import Board
from pumptwin.shadow import monitor, polling
from pumptwin.shadow.outcome import read_journal
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.recorders import ModbusRecorder, OpcUaRecorder
from tests.pumptwin.shadow.stations import HIGH_WELL, NO_ANSWER, STORM, Replayed, history, true_saving, watch
from twin.errors import InputError, RunError

# It offers every tag that `hil` and `drive` would write.
WRITABLE = [
    "heartbeat",
    "p1.setpoint",
    "p2.setpoint",
    "p3.setpoint",
    "sequence",
    "acknowledge",
    "reset",
    "enable",
]
NAMES = ["well.level", "p1.running", "p2.running", "p3.running", *WRITABLE]


@pytest.fixture
def tags(tmp_path):
    lines = [
        f'"{name}" = {{ at = "%QW{place}"{", scale = 0.001" * (place == 0)} }}'
        for place, name in enumerate(NAMES)
    ]
    (tmp_path / "tags.toml").write_text("\n".join(["[tags]", *lines]))
    return tmp_path / "tags.toml"


def rows(folder, query):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as journal:
        return journal.execute(query).fetchall()


def left_out(folder):
    return [
        (each["cause"], round(each["duration_s"] / 3600, 1))
        for each in read_journal(folder).verdict["left_out"]
    ]


class FlatOut:
    def decide(self, observation):
        return 1.0


def modbus():
    return ModbusRecorder({0: [2500, 1] + [0] * 2000})


def opc_ua():
    return OpcUaRecorder(
        {f"%QW{place}": (value, "UInt16") for place, value in enumerate([2500, 1] + [0] * 10)}
    )


@pytest.mark.parametrize("server", [modbus, opc_ua])
def test_a_server_sees_reads_only(server, tags, tmp_path):
    with server() as plc:
        options = {
            "plc": plc.url,
            "duration": "0.3s",
            "poll_every": "0.02s",
            "guard": False,
            "overwrite": True,
        }
        mapped = shadow(STORM, [FlatOut(), "vote:plc,plc,plc"], tags=tags, out=tmp_path / "mapped", **options)
        shadow(STORM, FlatOut(), out=tmp_path / "default", **options)
        assert len(plc.requests) >= mapped.verdict["data"]["samples"] >= 1
        assert plc.writes == []
    assert rows(tmp_path / "mapped", "SELECT DISTINCT level_m_0, setting_0, setting_1 FROM samples") == [
        (2.5, 1, 0)
    ]
    assert rows(tmp_path / "mapped", "SELECT DISTINCT candidate, settings FROM advice") == [
        (0, "[1.0, 1.0, 1.0]"),
        (1, "[0.0, 0.0, 0.0]"),
    ]


def test_polling_rides_out_a_plc_that_is_down_at_the_start_and_again_later(tags, tmp_path, monkeypatch):
    stop, heard = threading.Event(), []
    with modbus() as plc, FaultProxy(plc.url) as proxy:
        script, read = iter([True] * 3 + [False] * 5 + [True] * 3 + [False] * 5), polling.Station.read

        def scripted(station):
            proxy.down = next(script, None)
            if proxy.down is None:
                stop.set()
            time.sleep(0.02)
            return read(station)

        monkeypatch.setattr(polling.Station, "read", scripted)
        options = {"poll_every": "0.1s", "stop": stop, "announce": heard.append}
        outcome = shadow(STORM, "plc", plc=proxy.url, tags=tags, out=tmp_path / "out", **options)
    assert [each["cause"] for each in outcome.verdict["left_out"]] == ["link_down", "link_down"]
    assert rows(tmp_path / "out", "SELECT DISTINCT level_m_0 FROM samples") == [(None,), (2.5,)]
    assert "The link to the PLC is down." in heard
    assert outcome.verdict["status"] == "poor_data"


def test_a_slow_candidate_holds_up_no_poll_and_a_failing_one_ends_them(tmp_path):
    station = Replayed(history())

    class Slow:
        def decide(self, observation):
            deadline = time.monotonic() + 20
            while station.reads < 100 and time.monotonic() < deadline:
                time.sleep(0.01)
            raise RunError(f"It thought through {min(station.reads, 100)} polls.")

    with pytest.raises(RunError, match="through 100 polls"):
        watch(tmp_path, station, 100, Slow())


def test_an_address_that_never_answers_is_an_error(free_port, tmp_path, monkeypatch):
    monkeypatch.setattr(polling, "FIRST_ANSWER_S", 0.1)
    with pytest.raises(RunError, match=f"127.0.0.1:{free_port} gave no reading"):
        shadow(STORM, "plc", plc=f"modbus://127.0.0.1:{free_port}", poll_every="0.05s", out=tmp_path / "out")
    watch(tmp_path / "out", Replayed(history()), hours=1)  # The mistake is no part of the next trial.
    assert left_out(tmp_path / "out") == []


def test_polling_and_a_log_of_the_same_readings_give_the_same_results(tmp_path):
    watch(tmp_path / "live", Replayed(history()), hours=96)
    history().head(96 * 120 + 1).write_parquet(tmp_path / "log.parquet")
    live, logged = read_journal(tmp_path / "live"), shadow(STORM, HIGH_WELL, log=tmp_path / "log.parquet")
    assert live.verdict["status"] == "sound"
    assert (live.summary["results"], live.verdict) == (logged.summary["results"], logged.verdict)


def test_faults_are_gaps_and_alarms_from_the_first_sample_on(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "COMMIT_EVERY_S", 0)

    def spoil(hours, readings):
        if hours < 0.5:
            return readings._replace(levels_m=[np.nan])
        if 1 <= hours < 2:
            return NO_ANSWER
        if 3 <= hours < 4:
            return readings._replace(levels_m=[1.234], applied=[1, 0, 0])
        return readings._replace(modes=[0, 1, 0]) if hours >= 5 else readings

    page = Board(STORM, "")
    heard = watch(tmp_path, Replayed(history(), spoil), hours=5.5, page=page)
    assert left_out(tmp_path) == [("dead_sensor", 0.5), ("link_down", 1.0), ("frozen", 1.0), ("hand", 0.5)]
    assert [alarm["kind"] for alarm in page.state()["past_alarms"]] == ["frozen", "link_down", "dead_sensor"]
    assert {"The level sensor of well is dead.", "The link to the PLC is down.", "p2 is in hand."} <= set(
        heard
    )
    assert page.state()["now"]["link"]["interruptions"] == 1


def test_drift_is_an_alarm_while_the_trial_runs(tmp_path):
    policy = pumptwin.train(STORM)
    narrow = replace(policy, training={"inflow_m3s": {"well": [0.9, 1.5]}})
    watch(tmp_path, Replayed(history()), 2, narrow)
    heard = watch(tmp_path, Replayed(history(), first_s=2 * 3600 + 30), 2.1, narrow)
    assert heard == ["Drift: the flow at well is outside the range that planner was trained on."]


@pytest.mark.parametrize("slip_h", [2, -2])
def test_a_clock_change_is_a_gap_and_no_time_counts_twice(tmp_path, slip_h):
    station = Replayed(history(), slip_s=lambda hours: 3600 * slip_h * (hours >= 3))
    heard = watch(tmp_path, station, hours=8)
    outcome = read_journal(tmp_path)
    assert station.reads == 8 * 120 + 1
    assert left_out(tmp_path) == [("clock_changed", max(slip_h, 0))]
    assert outcome.summary["duration_s"] == pytest.approx(3600 * (8 + min(slip_h, 0)), abs=60)
    assert any("The clock was changed" in text for text in heard)
    assert any("The clock was changed" in text for text in outcome.verdict["alarms"])
    assert outcome.trace()["well.inflow_m3s"].is_between(0.2, 0.7).all()


def test_a_restart_resumes_the_trial_with_the_outage_as_a_gap(tmp_path):
    watch(tmp_path / "twice", Replayed(history()), hours=30)
    watch(tmp_path / "twice", Replayed(history(), first_s=33 * 3600), hours=60)
    watch(
        tmp_path / "once",
        Replayed(history(), lambda hours, each: NO_ANSWER if 30 < hours < 33 else each),
        hours=63,
    )
    assert left_out(tmp_path / "twice") == [("not_polling", 3.0)]
    assert (
        read_journal(tmp_path / "twice").summary["results"]
        == read_journal(tmp_path / "once").summary["results"]
    )


class Awkward:
    """It cannot be copied, and cannot explain itself."""

    def reset(self, plant, seed):
        self.lock = threading.Lock()

    def decide(self, observation):
        return observation.levels_m[0] > 2

    def reason(self):
        raise KeyError("why")


def test_any_kind_of_candidate_lasts_the_trial(tmp_path):
    (tmp_path / "station.st").write_text(program_text(STORM))
    watch(tmp_path / "own", Replayed(history()), 30, Awkward())
    watch(tmp_path / "program", Replayed(history()), 30, tmp_path / "station.st")
    assert rows(tmp_path / "own", "SELECT reason FROM advice")[0][0].startswith("Its reason raised KeyError")
    assert read_journal(tmp_path / "own")["Awkward"]["tanks"]["well"]["mean_level_m"] == pytest.approx(
        2, abs=0.4
    )
    real, program = read_journal(tmp_path / "program").summary["results"]
    assert program["cost"] == pytest.approx(real["cost"], rel=0.002)


def test_a_simulated_station_gives_the_saving_of_its_true_inflow(tmp_path):
    plant = STORM.changed(step_s=150)
    outcome = shadow(plant, HIGH_WELL, simulate=True, duration="3d", seed=3, out=tmp_path / "out")
    assert outcome.verdict["status"] == "sound"
    assert outcome["LevelSwitches"]["saving"] == pytest.approx(
        true_saving(plant, HIGH_WELL, duration="3d", storms=True, seed=3), abs=0.005
    )


def test_beside_a_twin_that_steps_the_plc_time_is_the_twins(tmp_path):
    (tmp_path / "station.st").write_text(program_text(STORM))
    stop, begun = threading.Event(), threading.Event()

    def run_station(url):
        begun.wait(60)
        hil(STORM, plc=url, duration="1h", speed=2000)
        stop.set()

    with soft_plc_process(tmp_path / "station.st") as url:
        (station := threading.Thread(target=run_station, args=(url,))).start()
        options = {"stop": stop, "progress": lambda _: begun.set(), "poll_every": "0.01s", "duration": "60s"}
        outcome = shadow(STORM, "plc", plc=url, out=tmp_path / "out", **options)
        station.join()
    assert 2400 < outcome.summary["duration_s"] <= 3600
    assert outcome["real"]["inflow_m3"] / outcome.verdict["data"]["compared_s"] == pytest.approx(
        0.42, rel=0.05
    )


def test_the_field_build_is_read_by_its_own_map(tmp_path):
    (tmp_path / "field.st").write_text(program_text(STORM, build="field"))
    with soft_plc_process(tmp_path / "field.st") as url:
        outcome = shadow(STORM, "plc", plc=url, duration="0.3s", poll_every="0.05s", out=tmp_path / "out")
    # Nothing is wired to its inputs.
    assert {each["cause"] for each in outcome.verdict["left_out"]} == {"dead_sensor"}


def test_a_map_without_a_pumps_state_is_refused(tags, free_port):
    tags.write_text(tags.read_text().replace('"p2.running"', '"spare"'))
    with pytest.raises(ProgramError, match=r"p2\.running"):
        shadow(STORM, "plc", plc=f"modbus://127.0.0.1:{free_port}", tags=tags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of --plc"),
        ({"simulate": True, "log": "x.csv"}, "one of --plc"),
        ({"simulate": True, "controllers": None}, "--controller"),
        ({"simulate": True, "controllers": "optimum"}, "in advance"),
        ({"simulate": True, "unit": "l/s"}, "Add --log"),
        ({"simulate": True, "duration": "0s"}, "no length"),
        ({"plc": "http://127.0.0.1"}, "not the address of a PLC"),
        ({"plc": "modbus://127.0.0.1:1", "poll_every": "0s"}, "--poll"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        shadow(STORM, **{"controllers": "plc", "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


def test_the_command_keeps_a_journal_without_out(cli, tags, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with modbus() as plc:
        done = cli(
            "shadow",
            "storm-station",
            "--plc",
            plc.url,
            "--tags",
            tags,
            "--controller",
            "plc",
            "--duration",
            "1s",
            "--page",
            "--json",
        )
        assert plc.writes == []
    summary = json.loads(done.stdout)
    assert [result["controller"] for result in summary["results"]] == ["real", "plc"]
    assert summary["verdict"]["candidates"][0]["finding"] == "no_claim"
    journal = next(line for line in done.stderr.splitlines() if line.startswith("Journal: "))[9:]
    assert read_journal(journal).to_dict() == summary
