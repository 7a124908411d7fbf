"""The live page under the real commands. The runs wait for the tests, so nothing depends on their speed."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import pytest
from playwright.sync_api import expect

import pumptwin
from gateway import linked_plc
from plc_programs.tags import Tag, TagMap
from pumptwin.report.live import LivePage, board, feeds, server
from pumptwin.shadow import monitor
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.recorders import ModbusRecorder
from tests.pumptwin.shadow.stations import NO_ANSWER, STORM, Replayed, history, watch
from twin.model.scenario import Scenario

MARKUP = "<img src=x onerror=alert(1)>"
PATIENCE = {"timeout": 30_000}
LINES = "document.getElementById('levels').data"


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(board, "STALE_S", math.inf)
    monkeypatch.setattr(board, "WATCHED_S", math.inf)
    monkeypatch.setattr(feeds, "HUNG_S", math.inf)
    monkeypatch.setattr(linked_plc, "HUNG_S", math.inf)
    monkeypatch.setattr(linked_plc, "SILENT_S", math.inf)
    monkeypatch.setattr(server, "REFRESH_S", 0.15)
    monkeypatch.setattr(server, "_FAREWELL_S", 0)


class Screens:
    """A desktop and a phone, which must say the same."""

    def __init__(self, tabs):
        self.tabs = tabs

    def say(self, **texts):
        for tab in self.tabs:
            for place, text in texts.items():
                expect(tab.locator(f"#{place}")).to_contain_text(text, **PATIENCE)
            assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def count(self, selector, count):
        for tab in self.tabs:
            expect(tab.locator(selector)).to_have_count(count, **PATIENCE)


@contextmanager
def opened(browser, page, charted=()):
    """No script may fail, or ask anything of another address. Only the `charted` widths draw, which is slow."""
    faults, tabs = [], []
    with ExitStack() as stack:
        for width in (1280, 390):
            tabs.append(
                tab := stack.enter_context(browser.new_page(viewport={"width": width, "height": 700}))
            )
            tab.on("pageerror", faults.append)
            tab.on("request", lambda request: request.url.startswith(page.url) or faults.append(request.url))
            if width not in charted:
                tab.route("**/plotly.js", lambda route: route.abort())
            tab.goto(page.url)
        yield Screens(tabs)
    assert faults == []


def test_hil_through_a_trip_and_a_spill_to_its_verdict(browser, monkeypatch):
    monkeypatch.setattr(board, "REDRAW_S", 0)
    faults = [{"kind": "trip", "pump": "p1", "at": "10min", "duration": "10min"}]
    faults += [{"kind": "trip", "pump": pump, "at": "1h"} for pump in STORM.pumps]
    scenario, steps = Scenario.model_validate({"flow_scale": 5, "faults": faults}), []

    def on_step(_):
        steps.append(None)
        if len(steps) == 5:
            screens.say(control="The PLC is in control", count="No alarms", schematic="p1")
            screens.count("body :is(.bad, .warning)", 0)
        if len(steps) == 30:
            screens.say(count="p1 has tripped", alarms="since 2024-01-01 00:10:00", schematic="tripped")
        if len(steps) == 360:
            screens.say(count="well is spilling", alarms="p3 has tripped", past="00:10:00, for 10 min")
            screens.count("#schematic .bad", 4)
        if len(steps) == 365:
            screens.say(control="The agent is in control", advice="asks for")
            expect(phone.locator("#planned")).to_contain_text("if the inflow comes", **PATIENCE)
            screens.count("#alarms p", 0)
        if len(steps) == 390:
            screens.say(control="The guard is in control")
            expect(phone.locator("#planned")).to_be_hidden(
                **PATIENCE
            )  # It counted on the pump that has tripped.
            for tab in screens.tabs:
                tab.evaluate("scrollTo(0, 1e5)")
                expect(tab.locator("#control")).to_be_in_viewport()

    with LivePage(STORM, "Bench") as page, opened(browser, page, [390]) as screens:
        screens.say(control="Waiting for the first reading", count="Alarms unknown")
        phone, controllers = screens.tabs[1], {"plc": "plc", MARKUP: pumptwin.train(STORM)}
        summary = pumptwin.hil(
            STORM, controllers, duration="3h", scenario=scenario, page=page, progress=on_step
        )
        for finding in summary.to_dict()["findings"]:
            screens.say(control="The run has finished", ending=finding["text"], past="under plc")
        assert phone.evaluate(f"{LINES}.map(({{x}}) => x.at(-1) - x[0])") == [359 * 30_000] * 2
        screens.count("img", 0)
    assert len(steps) == 720


class Hanging:
    every_step = True

    def __init__(self):
        self.awake, self.leaving = threading.Event(), False
        self.awake.set()

    def decide(self, observation):
        self.awake.wait()
        if self.leaving:
            raise KeyboardInterrupt
        return 1.0


def test_drive_through_a_hung_agent_and_a_lost_link(browser, monkeypatch):
    plant, agent, events = pumptwin.load_plant("poster"), Hanging(), []
    tags = {"tank.level": Tag(at="40001", unit="mm"), "pump.setpoint": Tag(at="40002", scale=0.001)}
    tags |= {"heartbeat": Tag(at="40003"), "following": Tag(at="40004"), "pump.running": Tag(at="40005")}
    options = {"allow_writes": True, "interval": 0.05, "guard": False, "on_event": events.append}
    with (
        ModbusRecorder({0: [9000, 0, 0, 1, 1]}) as plc,
        FaultProxy(plc.url) as proxy,
        LivePage(plant, "Driving") as page,
        opened(browser, page) as screens,
        ThreadPoolExecutor() as pool,
    ):
        driving = pool.submit(
            pumptwin.drive, plant, proxy.url, agent, tags=TagMap(tags=tags), page=page, **options
        )
        try:
            screens.say(control="The agent is in control", count="No alarms", schematic="9.00 m")
            agent.awake.clear()
            monkeypatch.setattr(feeds, "HUNG_S", 0.2)
            screens.say(control="Control is unknown", count="Hanging has hung")
            plc.set(0, [9500])
            plc.set(3, [0])
            screens.say(control="The agent has hung, and the PLC has taken over", schematic="9.50 m")
            plc.set(0, [9600])
            screens.say(schematic="9.60 m")
            monkeypatch.setattr(feeds, "HUNG_S", math.inf)
            plc.set(3, [1])
            agent.awake.set()
            screens.say(control="The agent is in control", count="No alarms", past="Hanging hung")
            proxy.down = True
            screens.say(
                control="Control is unknown", freshness="No values for", count="link to the PLC is down"
            )
            screens.say(schematic="no reading")
            proxy.down = False
            screens.say(control="The agent is in control", past="The link to the PLC was down")
        finally:
            agent.leaving = True
            agent.awake.set()
        findings = (seen := driving.result()).to_dict()["findings"]
        screens.say(control="The run has finished", ending="Hanging hung for")
    assert seen.followed < 1 and not any("hung for 0 s" in finding["text"] for finding in findings)
    assert {"no_agent", "link_down"} <= {finding["kind"] for finding in findings}
    assert {"Hanging has hung.", "The link to the PLC is down."} <= set(events)


def test_a_resumed_trial_shows_its_whole_history_and_a_dead_run_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "COMMIT_EVERY_S", math.inf)

    def spoil(hours, readings):
        if 1 <= hours < 2:
            return NO_ANSWER
        return readings._replace(tripped=[False, 3 <= hours < 3.5, False])

    watch(tmp_path, Replayed(history(), spoil), hours=8)
    with LivePage(STORM, "Shadow mode") as page, opened(browser, page) as screens:
        watch(tmp_path, Replayed(history(), first_s=10 * 3600), hours=9, page=page)
        screens.say(control="The PLC is in control", count="No alarms", past="p2 was tripped")
        screens.say(past="The link to the PLC was down")
        (line,) = page.charts(0)["levels"]["data"]
        assert line["x"][-1] - line["x"][0] >= 10.9 * 3_600_000
        assert sum(level is None and before is not None for before, level in pairwise(line["y"])) == 2
        monkeypatch.setattr(board, "STALE_S", 0)
        screens.say(control="The run has stopped giving values", freshness="No values for")
        monkeypatch.setattr(page, "end", lambda *_: None)  # as under SIGKILL
        page.close()
        screens.say(control="pumptwin does not answer", count="Alarms unknown")
