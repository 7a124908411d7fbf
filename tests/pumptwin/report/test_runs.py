import base64
import html
import json
import re
import zlib

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.switches import LevelSwitches
from pumptwin.api.report import rebuild_report
from pumptwin.api.run import replay, run
from pumptwin.report.findings import headline
from pumptwin.report.history import history, pack
from pumptwin.report.page import Chart, Section, Table, render_page
from pumptwin.report.runs import write_report
from twin.errors import InputError

HIGH = LevelSwitches({"pump": (28, 24)})
MIDDLE = LevelSwitches({"pump": (22, 19)})


def unpack(series):
    planes = np.frombuffer(zlib.decompress(base64.b64decode(series["packed"])), np.uint8).reshape(4, -1)
    steps = planes.T.copy().view("<u4").ravel().astype(np.int64)
    levels = np.cumsum((steps >> 1) ^ -(steps & 1))
    return np.where(levels > 0, series["low"] + (levels - 1) * series["quantum"], np.nan)


def words(page):
    text = page.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<script.*?</script>|<[^>]+>", " ", text)).split())


def report_words(summary, tmp_path):
    write_report([(summary.to_dict(), summary.trace())], tmp_path / "page.html")
    return words(tmp_path / "page.html")


@given(st.lists(st.floats(-1e5, 1e5) | st.just(np.nan), min_size=1, max_size=50))
def test_packing_keeps_values_to_half_a_quantum_and_keeps_nan(values):
    np.testing.assert_allclose(unpack(pack(np.array(values), 0.001)), values, atol=0.00051, rtol=0)


def test_thinning_keeps_the_peaks_and_the_totals():
    summary = run("poster", duration=50_000, regime="high", trace=True)
    result = summary["plc"]
    (packed,) = history(summary.plant, summary.trace(), {"plc": "#000000"}, "tank", 1).data["controllers"]
    lows, highs = (unpack(packed["levels"][0][side]) for side in ("low", "high"))
    assert len(highs) == 200
    assert highs.max() == pytest.approx(result.tanks["tank"].max_level_m, abs=0.001)
    assert lows.min() == pytest.approx(result.tanks["tank"].min_level_m, abs=0.001)
    assert unpack(packed["cost"])[-1] == pytest.approx(result.cost, rel=1e-3)
    assert result.overflow_m3 > 0
    assert unpack(packed["overflow"])[-1] == pytest.approx(result.overflow_m3, rel=0.02)


def test_a_gap_is_kept_and_what_the_log_lost_is_told(tmp_path):
    days = [f"2024-03-{day:02} {hour:02}:00,900" for day in (1, 2, 5, 6) for hour in range(24)]
    days[3] = "2024-03-01 03:00,oops"
    (tmp_path / "log.csv").write_text("\n".join(["time,flow (m3/h)", *days]))
    summary = replay("storm-station", tmp_path / "log.csv", trace=True)
    (packed,) = history(summary.plant, summary.trace(), {"plc": "#000000"}, "well", 1).data["controllers"]
    starts, lengths = unpack(packed["starts"]), unpack(packed["lengths"])
    (after,) = np.flatnonzero(unpack(packed["afterGap"]))
    assert starts[after] - starts[after - 1] - lengths[after - 1] == 2 * 86_400_000
    assert starts[after].astype("datetime64[ms]") == np.datetime64("2024-03-05T00:00")  # the local clock
    text = report_words(summary, tmp_path)
    assert "Another 2 d had no data" in text
    assert "1 not numbers ('oops')" in text


def test_one_more_spill_of_less_water_is_told_but_is_no_harm():
    summary = run("poster", {"plc": "plc", "agent": MIDDLE}, duration=2000).to_dict()
    summary["results"][0] |= {"overflow_m3": 900, "spills": 1}
    summary["results"][1] |= {"overflow_m3": 400, "spills": 2}
    finding = headline(summary)[0]
    assert "400 m³ of overflow in 2 spills, against 900 m³ of overflow in 1 spill." in finding.text
    assert finding.tone == "good"


def test_the_headline_passes_over_a_saving_that_is_paid_for_in_overflow(tmp_path):
    summary = run("poster", {"plc": "plc", "high": HIGH, "middle": MIDDLE}, duration=5000, trace=True)
    assert summary["high"].cost < summary["middle"].cost
    assert summary["high"].overflow_m3 > summary["plc"].overflow_m3
    text = report_words(summary, tmp_path)
    assert f"middle cost {summary.to_dict()['results'][2]['saving']:.1%} less than plc" in text
    assert "high cost less still, but with more overflow" in text


def test_the_headline_states_the_overflow_when_every_saving_has_some(tmp_path):
    summary = run("poster", {"plc": "plc", "high": HIGH}, duration=5000, trace=True)
    assert re.search(
        r"high cost .* less than plc .* It had [\d.,]+ m³ of overflow", report_words(summary, tmp_path)
    )


def test_water_left_in_the_tank_is_not_passed_off_as_a_saving(tmp_path):
    late = LevelSwitches({"p1": (7, 1), "p2": (7.3, 1.5), "p3": (7.6, 2)})
    summary = run("storm-station", {"plc": "plc", "late": late}, duration="4h", trace=True)
    plc, late = summary.to_dict()["results"]
    assert late["cost"] == 0 < plc["cost"] and late["saving"] == 0
    assert "late cost the same as plc" in report_words(summary, tmp_path)


def test_alarms_and_guard_overrides_are_explained(tmp_path):
    class Idle:
        def decide(self, observation):
            return 0.0

    (tmp_path / "dead.toml").write_text(
        'faults = [{kind = "dead", tank = "well", at = "1d", duration = "2h"}]'
    )
    summary = run(
        "storm-station", ["plc", Idle()], duration="2d", scenario=tmp_path / "dead.toml", trace=True
    )
    text = report_words(summary, tmp_path)
    assert "Idle: The level sensor of well was dead for 2 h." in text
    for cause in summary["Idle"].notes["guard"]["causes"].values():
        assert f"{cause['why']} {cause['overrides']:,}" in text


def test_several_runs_begin_with_an_overview(tmp_path):
    runs = []
    for regime in ("low", "high"):
        summary = run("poster", {"plc": "plc", "middle": MIDDLE}, duration=500, regime=regime, trace=True)
        runs.append((summary.to_dict() | {"title": f"In {regime} rain"}, summary.trace()))
    write_report(runs, tmp_path / "page.html", "Both")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == ["Overview", "In low rain", "In high rain"]
    assert len(page) < 6_000_000  # plotly is inlined once
    (tmp_path / "summary.json").write_text(json.dumps({"format": 1, "runs": [run for run, _ in runs]}))
    titled = [trace.with_columns(run=pl.lit(run["title"])) for run, trace in runs]
    pl.concat(titled).write_parquet(tmp_path / "trace.parquet")
    assert words(rebuild_report(tmp_path)) == words(tmp_path / "page.html").replace(
        "Both", "Controllers compared"
    )


def test_the_kit_escapes_text_everywhere_and_leaves_out_plotly_when_unused():
    import plotly.graph_objects as go

    name = "</script><b>x</b>"
    figure = go.Figure(go.Bar(x=[name], y=np.array([1.0]), name=name, hovertemplate="%{y}<extra></extra>"))
    page = render_page(name, [Section(name, [name, Table([name], [[name]]), Chart(figure)])])
    assert name not in page
    (bar,) = json.loads(re.search('application/json">(.*?)</script>', page)[1])["data"]
    assert bar["name"] == bar["x"][0] == "&lt;/script&gt;&lt;b&gt;x&lt;/b&gt;"
    assert bar["hovertemplate"] == "%{y}<extra></extra>"
    assert len(render_page("Words", [Section("", ["only words"])])) < 50_000


def test_report_rebuilds_the_same_page_and_replaces_no_other_file(tmp_path, cli):
    run("poster", duration=200, trace=True).save(tmp_path / "out")
    page = tmp_path / "out" / "report.html"
    first = page.read_bytes()
    page.unlink()
    assert cli("report", "out").returncode == 0
    assert page.read_bytes() == first
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        rebuild_report(tmp_path / "out", tmp_path / "mine.html")
    assert (tmp_path / "mine.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("summary.json", None, "holds no summary.json"),
        ("summary.json", "{", "whole result"),
        ("summary.json", "[]", "whole result"),
        ("summary.json", '{"format": 2}', "Upgrade"),
        ("trace.parquet", None, "holds no trace"),
        ("trace.parquet", "text", "whole result"),
    ],
)
def test_report_names_what_is_wrong_with_a_folder(tmp_path, file, content, message):
    run("poster", duration=10, trace=True).save(tmp_path)
    (tmp_path / file).write_text(content) if content else (tmp_path / file).unlink()
    with pytest.raises(InputError, match=message):
        rebuild_report(tmp_path)
