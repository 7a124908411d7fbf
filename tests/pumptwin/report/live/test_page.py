import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

import pumptwin
from controllers.guard import Guard
from gateway.control import Control
from plc_programs.modes import Mode
from pumptwin.report.alarm_log import MOST_PAST, AlarmLog
from pumptwin.report.alarms import Alarm, notice
from pumptwin.report.live import LivePage, server
from pumptwin.report.live.control import of_agent, of_program
from pumptwin.report.live.trend import MOST_BUCKETS
from tests.pumptwin.shadow.stations import HIGH_WELL
from twin.errors import InputError, RunError
from twin.observation import Observation
from twin.outside import attach

PLANT = pumptwin.load_plant("storm-station")
NOON_MS = 1_704_106_800_000


@pytest.fixture(autouse=True)
def no_farewell(monkeypatch):
    monkeypatch.setattr(server, "_FAREWELL_S", 0)


@pytest.fixture
def page():
    with LivePage(PLANT, "Shadow mode") as served:
        yield served


def ask(page, path="/", method="GET", headers=None):
    with closing(http.client.HTTPConnection(urlsplit(page.url).netloc, timeout=10)) as connection:
        connection.request(method, path, headers=headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_it_answers_only_get_for_its_own_files_under_its_own_name(page):
    assert page.url.startswith("http://127.0.0.1:")
    assert ask(page)[0] == ask(page, headers={"Host": "localhost:9000"})[0] == 200
    for host in ("example.invalid", "127.0.0.1.example.invalid", ""):
        assert ask(page, "/state.json", headers={"Host": host})[0] == 403
    assert {ask(page, "/state.json", method)[0] for method in ("POST", "PUT", "PATCH", "DELETE")} == {405}
    assert {ask(page, path)[0] for path in ("/../server.py", "/assets/live.js", "/journal.sqlite")} == {404}
    assert {ask(page, f"/state.json?charts&tank={tank}")[0] for tank in ("1", "-1", "x")} == {400}


def test_a_taken_port_is_named(page):
    port = urlsplit(page.url).port
    with pytest.raises(InputError, match=f"port {port} is already in use"):
        LivePage(PLANT, "", port)


def test_its_state_stops_growing_but_keeps_the_start_the_peak_and_the_red_alarm(page):
    page.begin("plc", 1)
    for batch in range(500):
        levels_m = np.full((2000, 1), 2.5)
        levels_m[7] = 5.9 if batch == 3 else 2.6
        alarm = Alarm("trip", "p1") if batch == 3 else notice(f"Number {batch}")
        page.record(NOON_MS + 1000 * np.arange(2000 * batch, 2000 * (batch + 1)), levels_m, {}, [alarm])
    state = json.loads(ask(page, "/state.json?charts")[1])
    (line,) = state["charts"]["levels"]["data"]
    assert len(line["x"]) <= 4 * MOST_BUCKETS and line["x"] == sorted(line["x"])
    assert (line["x"][-1] - line["x"][0], max(line["y"])) == (999_999_000, 5.9)
    assert (len(state["past_alarms"]), state["past_count"]) == (MOST_PAST, 499)
    assert state["past_alarms"][-1]["text"] == "p1 was tripped."


def test_an_alarm_log_is_the_same_however_its_moments_are_batched():
    times_ms, random = 200_000 * np.arange(300), np.random.default_rng(0)
    flagged = {Alarm("trip", pump): random.random(300) < 0.2 for pump in PLANT.pumps}
    logs = [AlarmLog() for _ in range(3)]
    for log, batches in zip(logs, (1, 7, 300), strict=True):
        for rows in np.array_split(np.arange(300), batches):
            log.take(
                times_ms[rows], {alarm: each[rows] for alarm, each in flagged.items() if each[rows].any()}, ()
            )
        log.past.sort(key=lambda entry: (entry.start_ms, entry.alarm))
        assert (log.past, log.standing) == (logs[0].past, logs[0].standing)
        assert log.totals_ms() == {alarm: 200_000 * each[:-1].sum() for alarm, each in flagged.items()}
    assert max(entry.times for entry in logs[0].past) > 1


def test_who_is_in_control():
    modes = (None, Mode.SWITCHES, Mode.AGENT, Mode.POLICY, Mode.GUARD, Mode.FALLBACK)
    assert [of_program(mode).who for mode in modes] == ["plc", "plc", "agent", "agent", "guard", "plc"]
    agent, observation = attach(Guard(HIGH_WELL), PLANT), Observation(PLANT)
    for tripped, who in ((False, "agent"), (True, "guard")):
        observation.take(NOON_MS, 0, [2.5], [0, 0, 0], tripped=tripped)
        agent.decide(observation)
        assert of_agent(Control("agent", ""), agent).who == who
        assert of_agent(Control("plc", ""), agent).who == "plc"


def test_an_error_is_how_the_run_ended():
    with pytest.raises(RunError), LivePage(PLANT, "") as page:
        raise RunError("The PLC restarted.")
    assert page.state()["ending"] == {
        "how": "failed",
        "verdict": "The PLC restarted.",
        "findings": [{"text": "The PLC restarted.", "tone": "bad"}],
    }
