import http.client
import json
import math
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import pumptwin
from pumptwin.report.live import Advice, LinkHealth, LivePage
from twin.errors import InputError

MARKUP = "<img src=x onerror=alert(1)><a href='http://example.invalid'>x</a>"
PLANT = pumptwin.load_plant("storm-station")
NOON_MS = 1_704_106_800_000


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


def test_a_taken_port_is_named(page):
    port = urlsplit(page.url).port
    with pytest.raises(InputError, match=f"port {port} is already in use"):
        LivePage(PLANT, "", port)


def test_its_state_stops_growing(page):
    sizes = []
    for number in range(4000):
        page.show(NOON_MS + 1000 * number, [2.5], [1, 0, 0], alarms=[f"Alarm {number:04}."])
        if number % 2000 == 1999:
            state = json.loads(ask(page, "/state.json")[1])
            sizes.append((len(state["times"]), len(state["levels_m"][0]), len(state["past_alarms"])))
    assert sizes == [(1500, 1500, 50)] * 2
    assert state["times"][-1] == state["now"]["time"] == "2024-01-01 13:06:39"


def test_a_browser_shows_it_live_as_text_and_without_the_internet(chromium):
    from playwright.sync_api import expect, sync_playwright

    tanks = {MARKUP: PLANT.tanks["well"], "other": PLANT.tanks["well"]}
    plant, asked, errors = PLANT.model_copy(update={"name": MARKUP, "tanks": tanks}), [], []
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as browser,
    ):
        tab = browser.new_page()
        expect.set_options(timeout=30_000)
        tab.on("request", lambda request: asked.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        with LivePage(plant, "Shadow mode") as page:
            tab.goto(page.url)
            expect(tab.locator("#subtitle")).to_contain_text("Waiting for the first reading")
            advice = [Advice("agent", [0, 0.5, 0], MARKUP, 812.4)]
            page.show(
                NOON_MS, [2.5, 1], [1, 0, 0], advice=advice, cost=1234.0, link=LinkHealth("modbus://plc")
            )
            expect(tab.locator("#levels")).to_contain_text("2.50 m")
            expect(tab.locator("#settings tbody tr")).to_have_text(["p1100%off", "p2off50%", "p3offoff"])
            expect(tab.locator("#stats b")).to_have_text(["Link up", "1,234", "812"])
            expect(tab.locator("#reasons")).to_have_text(f"agent: {MARKUP}")
            expect(tab.locator("#chart .legendtext")).to_have_text([MARKUP, "other"])
            page.show(
                NOON_MS + 1000, [math.nan] * 2, [math.nan] * 3, link=LinkHealth("", False, 1), alarms=[MARKUP]
            )
            expect(tab.locator("#alarms")).to_contain_text(MARKUP)
            expect(tab.locator("#levels b")).to_have_text(["no reading"] * 2)
            expect(tab.locator("#stats b")).to_have_text(["Link down"])
            assert tab.locator("img, a, form, input, button").count() == 0
        expect(tab.locator("#stopped")).to_be_visible()
    assert errors == []
    assert all(url.startswith(page.url) for url in asked)
