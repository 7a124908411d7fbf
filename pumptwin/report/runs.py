"""The report of one run, or of several with an overview first."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import cycle
from typing import TYPE_CHECKING

from pumptwin.report import tables
from pumptwin.report.events import event_lists, events_of
from pumptwin.report.findings import Fields, baseline, headline, scenario_words
from pumptwin.report.history import PAGE_VALUES, history
from pumptwin.report.page import COLOURS, Block, Callout, Chart, Folded, Section, Table, write_page
from pumptwin.report.schematic import last_moment
from pumptwin.report.shown_results import shown_results
from twin.model.plant import Plant
from twin.wording import period

if TYPE_CHECKING:
    import polars as pl


def colours_of(names: Sequence[str]) -> dict[str, str]:
    """Each controller keeps one colour through a page, and `plc` is always the grey."""
    colours = cycle(COLOURS[1:])
    return {name: COLOURS[0] if name == "plc" else next(colours) for name in dict.fromkeys(names)}


def _title(summary: Fields) -> str:
    return summary.get("title") or summary["plant"]


def flows_in_words(summary: Fields) -> str:
    changes, flows = scenario_words(summary), _source_words(summary)
    return f"Scenario with {changes}, on {flows[0].lower()}{flows[1:]}" if changes else flows


def _source_words(summary: Fields) -> str:
    start = datetime.fromisoformat(summary["start"])
    last = start + timedelta(seconds=max(summary["duration_s"] + summary["gap_s"] - 3601, 0))
    dates = " to ".join(dict.fromkeys(f"{day.day} {day:%B %Y}" for day in (start, last)))
    if model := summary.get("model"):
        return f"The model {model}, {dates}"
    if regime := summary.get("regime"):
        storms = " with storms" if "storms" in summary.get("scenario", ()) else ""
        return (
            f"{period(summary['duration_s'])} of generated flows{storms} ({regime}, seed {summary['seed']})"
        )
    return f"Logged flows, {dates}" if set(summary.get("log") or ()) - {"price"} else dates


def _worst_tank(summary: Fields, plant: Plant) -> str:
    def trouble(name: str) -> tuple[float, ...]:
        tanks = [result["tanks"].get(name, {}) for result in summary["results"]]
        return tuple(sum(tank.get(key, 0) for tank in tanks) for key in ("overflow_m3", "below_reserve_s"))

    return max(plant.tanks, key=trouble)


def _sections(
    summary: Fields, trace: "pl.DataFrame", colours: Mapping[str, str], values: int
) -> list[Section]:
    plant, results = Plant.model_validate(summary["plant_file"]), summary["results"]
    own = {result["controller"]: colours[result["controller"]] for result in results}
    events, scale = events_of(summary, plant, trace), summary.get("scenario", {}).get("flow_scale", 1)
    tank = _worst_tank(summary, plant)
    return [
        Section("", headline(summary)),
        Section("Side by side" if len(results) > 1 else "Totals", [tables.side_by_side(results)]),
        Section("Over time", [history(plant, trace, own, tank, values, events, scale)] if len(trace) else []),
        Section("Spills and alarms", event_lists(plant, events)),
        Section("The plant", [last_moment(plant, trace, results[-1]["controller"], events)]),
        Section("Pumps and tanks", tables.equipment(results)),
        Section("Guard overrides", tables.overrides(results, plant.step_s)),
        Section("The data", tables.provenance(summary)),
    ]


def _bars(summaries: Sequence[Fields], colours: Mapping[str, str]) -> Chart:
    bars = []
    for name, colour in colours.items():
        own = [
            (place, result)
            for place, summary in enumerate(summaries)
            for result in summary["results"]
            if result["controller"] == name and "saving" in result and name != "plc" and not result["guarded"]
        ]
        bar = {"type": "bar", "name": name, "marker": {"color": colour}, "texttemplate": "%{y:.0%}"}
        if own:
            bars.append(bar | {"x": [place for place, _ in own], "y": [r["saving"] for _, r in own]})
    titles = [textwrap.fill(_title(summary), 14) for summary in summaries]
    layout = {
        "title": {"text": "Saving in cost against plc"},
        "height": 320,
        "showlegend": True,
        "xaxis": {"tickvals": range(len(titles)), "ticktext": titles},
        "yaxis": {"tickformat": ".0%", "hoverformat": ".1%"},
    }
    return Chart({"data": bars, "layout": layout})


def _overview(summaries: Sequence[Fields], colours: Mapping[str, str]) -> Section:
    results = [result for summary in summaries for result in summary["results"]]
    wanted = [tables.COST, tables.SAVING, tables.ENERGY, tables.OVERFLOW, tables.SPILLS, tables.RESERVE]
    measures = tables.relevant([*wanted, tables.STARTS], results)
    rows = [
        [
            f"{_title(summary)}: {result['controller']}",
            *(tables.cell(result, baseline(summary["results"]), measure) for measure in measures),
        ]
        for summary in summaries
        for result in summary["results"]
    ]
    blocks: list[Block] = [_bars(summaries, colours)] if any("saving" in r for r in results) else []
    headers = ["Run", *(measure[0] for measure in measures)]
    return Section("Overview", [*blocks, Table(headers, rows, 1, "Red is worse than plc in the same run.")])


def write_report(
    runs: Sequence[tuple[Fields, "pl.DataFrame"]],
    path: str | os.PathLike[str],
    title: str | None = None,
    overwrite: bool = False,
    about: Sequence[str] = (),
) -> None:
    """Each run is what summary.json and trace.parquet hold. A summary may add a "title". `about` opens several."""
    summaries = [
        {**summary, "results": shown_results(summary, Plant.model_validate(summary["plant_file"]))}
        for summary, _ in runs
    ]
    colours = colours_of([result["controller"] for summary in summaries for result in summary["results"]])
    each = [
        _sections(summary, trace, colours, PAGE_VALUES // len(runs))
        for summary, (_, trace) in zip(summaries, runs, strict=True)
    ]
    if len(runs) == 1:
        write_page(path, title or _title(summaries[0]), each[0], flows_in_words(summaries[0]), overwrite)
        return
    sections = [Section("", list(map(Callout, about))), _overview(summaries, colours)]
    for summary, (found, totals, charts, *detail) in zip(summaries, each, strict=True):
        folded = [Folded(part.title, part.blocks) for part in (totals, *detail) if part.blocks]
        blocks = [f"{summary['plant']}. {flows_in_words(summary)}.", *found.blocks, *charts.blocks, *folded]
        sections.append(Section(_title(summary), blocks))
    write_page(path, title or "Controllers compared", sections, overwrite=overwrite)
