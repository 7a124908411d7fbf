import pytest
from playwright.sync_api import sync_playwright

from pumptwin.api.run import run
from twin.model.plant import Plant

MARKUP = '<a href="x">A&B</a></script><img src=x>'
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


@pytest.fixture(scope="module")
def page(summary, tmp_path_factory, chromium):
    summary.save(folder := tmp_path_factory.mktemp("report"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(timezone_id="Asia/Tokyo")
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url),
        )
        page.goto((folder / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        assert faults == []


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
    page.get_by_label("Tank").select_option(label="second")
    page.wait_for_selector("text=Overflow, 5 m")
    assert page.evaluate(f"Math.max(...{LEVELS}[0].y)") == 1
    page.get_by_label("Tank").select_option(index=0)
    page.wait_for_selector("text=Overflow, 9 m")
