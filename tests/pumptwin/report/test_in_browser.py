from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

import pumptwin
from pumptwin.api.run import run
from pumptwin.fleet.ranking import case_table
from pumptwin.fleet.results import StudyResult
from pumptwin.report import policy_maps
from pumptwin.report.alarms import Alarm
from tests.pumptwin.fleet.test_findings import cases
from tests.pumptwin.report.test_schematic import network
from tests.pumptwin.shadow.stations import HIGH_WELL
from tests.pumptwin.shadow.test_reality import tried, tripped_log
from twin.model.plant import Plant
from twin.model.scenario import Scenario

MARKUP = '<a href="x">A&B</a></script><img src=x>'
STORED = Path(__file__).parents[2] / "format_1"
PLOT = "document.querySelector('.history .plot')"
SPAN_H = f"(([a, b]) => (new Date(b) - new Date(a)) / 3.6e6)({PLOT}.layout.xaxis.range)"
LEVELS = f"{PLOT}.data.filter((trace) => trace.yaxis === 'y2')"


@pytest.fixture(scope="module")
def summary():
    plant = Plant.model_validate(
        {
            "name": MARKUP,
            "step_s": 60,
            "tanks": {
                name: {"area_m2": 500, "height_m": height_m, "initial_level_m": 1}
                for name, height_m in ((MARKUP, 9), ("second", 5))
            },
            "inflows": {"sewer": {"to": MARKUP, "flow_m3s": 0.1}},
            "pumps": {
                MARKUP: {
                    "from": MARKUP,
                    "outlet_m": 12,
                    "flow_m3s": 0.6,
                    "start_level_m": 3,
                    "stop_level_m": 1,
                }
            },
            "tariff": {"price_per_kwh": 0.2},
        }
    )
    return run(plant, {MARKUP: "plc"}, duration="1y", storms=True, trace=True)


def scenario_of_fifty(folder):
    scenario = Scenario(faults=[{"kind": "trip", "pump": "p7", "at": "3h", "duration": "8h"}])
    pumptwin.run(network(50), duration="1d", scenario=scenario, trace=True).save(folder)


def study(folder):
    stations = [
        cases("small", 1000, 600),
        cases("large", 100_000, 90_000),
        cases("wet", 9000, 7000, [(5, 70)]),
    ]
    StudyResult("Fleet", case_table([case for own in stations for case in own])).save(folder)


def explanation(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy_maps, "LEVELS", 5)
        pumptwin.explain(STORED / "planner.policy").save(folder)


def stored(name):
    return lambda folder: pumptwin.rebuild_report(STORED / name, folder / "report.html")


KINDS = {  # how to make each, and what its reader must find
    "scenario": (scenario_of_fifty, "This is a scenario, with 1 fault."),
    "shadow": (
        lambda folder: tried(folder.parent, tripped_log()).save(folder),
        "In reality: well spilled for",
    ),
    "study": (study, "large saves most: 10,000 EUR a year"),
    "stress": (
        lambda folder: pumptwin.stress("storm-station", HIGH_WELL, duration="1d").save(folder),
        "How close it came",
    ),
    "explain": (explanation, "Policy map"),
    "demo": (stored("demo"), "Overview"),
    "drive": (stored("drive"), "estimated from the plant file"),
}
# What sticks out of the screen, or out of its chart, unless it is in something that scrolls sideways.
CUT_OFF = """() => [...document.querySelectorAll("main :is(p, li, h1, h2, summary, b, span, .moment, svg text)")]
  .filter((each) => {
    const box = each.getBoundingClientRect(), chart = each.closest("svg")?.getBoundingClientRect();
    const [left, right] = chart ? [chart.left, Math.min(chart.right, innerWidth)] : [0, innerWidth];
    return box.width && !each.closest(".table, .map") && (box.left < left - 1 || box.right > right + 1);
  }).map((each) => each.textContent)"""


@contextmanager
def opened(tab, report, width=1280):
    """Nothing may fail in it or be cut off, and it may ask for nothing from the network."""
    faults, session = [], tab.context.new_cdp_session(tab)
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "request": lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url),
    }
    tab.goto("about:blank")  # or the last page would draw itself again at the new width
    tab.set_viewport_size({"width": width, "height": 800})
    tab.emulate_media(media="screen")
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": width < 600})
    with ExitStack() as stack:
        stack.callback(session.detach)
        for event, listener in listeners.items():
            tab.on(event, listener)
            stack.callback(tab.remove_listener, event, listener)
        tab.goto(report.as_uri())
        tab.wait_for_selector("body[data-ready]", state="attached")
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.evaluate(CUT_OFF) == []
        yield tab
    assert faults == []


def says_at(tab, report, piece, widths=(1280, 390)):
    for width in widths:
        with opened(tab, report, width):
            assert piece in tab.inner_text("main")


@pytest.fixture
def shown(tab, tmp_path):
    """Makes a kind of report and reads it at both widths. It stays open at the one that is asked for."""

    @contextmanager
    def show(kind, width=1280):
        (make, piece), report = KINDS[kind], tmp_path / "out/report.html"
        make(report.parent)
        says_at(tab, report, piece, {1280, 390} - {width})
        with opened(tab, report, width):
            assert piece in tab.inner_text("main")
            yield tab

    return show


@pytest.fixture(scope="module")
def page(summary, tmp_path_factory, browser):
    summary.save(folder := tmp_path_factory.mktemp("report"))
    with browser.new_page(timezone_id="Asia/Tokyo") as own, opened(own, folder / "report.html"):
        yield own


@pytest.mark.parametrize(
    "kind", ["stress", "explain", "demo", "drive"]
)  # The others have tests of their own.
def test_a_report_says_its_piece_and_nothing_is_cut_off(tab, tmp_path, kind):
    make, piece = KINDS[kind]
    make(tmp_path / "out")
    says_at(tab, tmp_path / "out/report.html", piece)


def test_a_spill_is_a_click_from_its_place_on_the_chart_where_one_hover_reads_it_all(shown):
    with shown("scenario") as page:
        page.get_by_label("Tank", exact=True).select_option(label="s0")
        page.get_by_text("s7 spilled, up to").evaluate("(summary) => summary.parentNode.open = true")
        page.locator("tr", has_text="s7 spilled").get_by_role("link").first.click()
        expect(page.locator(".moment")).to_contain_text("s7 spilled")
        expect(page.locator(".history .plot")).to_be_in_viewport()
        page.get_by_role("button", name="Whole run").click()
        expect(page.locator(".moment")).to_contain_text("Point at")
        box = page.locator(".nsewdrag[data-subplot='xy2']").bounding_box()
        page.mouse.move(box["x"] + box["width"] * 10.5 / 24, box["y"] + 50)
        for part in (
            "2024-01-01 10:",
            "EUR per kWh",
            "p7 was tripped",
            "plc: level 5.00 m · p7 off · inflow",
        ):
            expect(page.locator(".moment")).to_contain_text(part)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.locator(".history .main-svg").first.bounding_box()["width"] == 680
        assert (
            page.evaluate("Math.max(...[...document.querySelectorAll('table')].map((t) => t.offsetWidth))")
            <= 680
        )


def test_on_a_phone_a_swipe_over_a_chart_scrolls_and_a_table_keeps_its_labels(shown):
    with shown("shadow", 390) as page:
        page.locator(".history .plot").evaluate("(plot) => plot.scrollIntoView()")
        before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for kind, y in (("Start", 500), ("Move", 450), ("Move", 350), ("Move", 250), ("End", None)):
            points = [{"x": 200, "y": y}] if y else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        page.wait_for_function(f"() => scrollY > {before + 100}")
        table = page.locator(".table", has_text="Lowest, m")
        assert table.evaluate("(table) => (table.scrollLeft = 1000, table.scrollLeft)") > 100
        assert table.get_by_text("well, real").bounding_box()["x"] >= 0


def test_a_studys_stations_can_be_sorted_and_opened(shown):
    with shown("study") as page:
        table = page.locator("table").first
        expect(table.get_by_role("link")).to_have_text(["large", "wet", "small"])
        table.get_by_role("button", name="Saving").click()
        expect(table.get_by_role("link")).to_have_text(["small", "wet", "large"])
        table.get_by_role("link", name="wet").click()
        expect(page.locator("details[open] details[open]")).to_contain_text("14 times as much")


def test_the_schematic_shows_a_moment_and_its_alarms(page):
    expect(page.locator(".card [data-tank='1'] .reading")).to_have_text("1.00 m")
    alarms = [Alarm("trip", MARKUP).to_dict()]
    page.evaluate("(alarms) => showState(document, {levels_m: [4.5, null], settings: [0], alarms})", alarms)
    expect(page.locator(".card .reading")).to_have_text(["4.50 m", "no reading"])
    expect(page.locator(".card .bad .state")).to_have_text("tripped")
    water, vessel = (page.locator(f".card .{part}").first.bounding_box() for part in ("water", "vessel"))
    assert water["height"] == pytest.approx(vessel["height"] / 2, abs=2)


def test_names_show_as_typed_in_the_page_and_in_the_chart(page):
    assert page.inner_text("h1") == MARKUP
    assert page.locator(".legendtext").first.text_content() == MARKUP
    assert page.locator("main img, main svg a[*|href]").count() == 0


def test_the_whole_year_shows_the_highest_level_and_zooming_shows_each_cycle(page, summary):
    highest_m = summary[MARKUP].tanks[MARKUP].max_level_m
    assert page.evaluate(f"Math.max(...{LEVELS}[0].y)") == pytest.approx(highest_m, abs=0.001)
    assert page.evaluate(f"{PLOT}.layout.xaxis.range[0]").startswith("2024-01-01T00:00")

    page.get_by_role("button", name="Highest level").click()
    page.wait_for_function(f"() => {SPAN_H} < 73")
    means = [mean for mean in page.evaluate(f"{LEVELS}[1].y") if mean is not None]
    assert len(means) > 500
    assert (min(means), max(means)) == pytest.approx((1, highest_m), abs=0.15)

    area = page.locator(".nsewdrag[data-subplot='xy2']")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    x, y = box["x"] + box["width"] / 4, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + box["width"] / 2, y, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => Math.abs({SPAN_H} - 36) < 1")
    page.wait_for_timeout(500)  # or the next click would count as the second
    page.mouse.dblclick(x, y)
    page.wait_for_function(f"() => {SPAN_H} === 365 * 24")


def test_another_tank_can_be_chosen(page):
    page.get_by_label("Tank", exact=True).select_option(label="second")
    page.wait_for_selector("text=Overflow, 5 m")
    assert page.evaluate(f"Math.max(...{LEVELS}[0].y)") == 1
    page.get_by_label("Tank", exact=True).select_option(index=0)
    page.wait_for_selector("text=Overflow, 9 m")
