"""The page that is handed over at the end of a trial."""

from datetime import datetime
from itertools import cycle
from typing import TYPE_CHECKING, Any

from pumptwin.report import tables
from pumptwin.report.findings import alarm_blocks, alarms_of
from pumptwin.report.history import history
from pumptwin.report.page import (
    COLOURS,
    Block,
    Bullets,
    Callout,
    Cell,
    Chart,
    Folded,
    Section,
    Stat,
    Stats,
    Table,
    Tone,
)
from pumptwin.report.wording import headed, period
from pumptwin.shadow.periods import CAUSES
from twin.model.plant import Plant

if TYPE_CHECKING:
    import polars as pl

Fields = dict[str, Any]

_TONES: dict[str, Tone] = {
    "saves": "good",
    "good": "good",
    "harms": "bad",
    "costs_more": "bad",
    "poor": "bad",
    "no_claim": "warning",
    "untested": "warning",
    "no_difference": "plain",
}


def _when(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp):%Y-%m-%d %H:%M:%S}"


def _findings(verdict: Fields, real: Fields) -> list[Block]:
    blocks: list[Block] = [Callout(reason, "bad") for reason in verdict["reasons"]]
    for each in verdict["candidates"]:
        tone, outside_s = _TONES[each["finding"]], each["outside_training_s"]
        stats = [
            Stat("none claimed" if each["saving"] is None else f"{each['saving']:z.1%}", "saving", tone),
            Stat(f"{each['spills']:,}", f"spills, against {real['spills']:,} in reality"),
            Stat(f"{each['starts']:,}", f"starts, against {real['starts']:,} in reality"),
        ]
        if each["agreement"] is not None:
            stats.append(Stat(f"{each['agreement']:.0%}", "of the time, its advice was what was done"))
        if outside_s is not None:
            stats.append(
                Stat(period(outside_s), "outside its training", "warning" if each["drift"] else "plain")
            )
        blocks += [Callout(each["sentence"], tone), Stats(stats)]
    return [*blocks, *verdict["caveats"]]


def _costs(summary: Fields, colours: dict[str, str]) -> list[Block]:
    results, days = summary["results"], summary["verdict"]["days"]
    table = tables.side_by_side(results)
    bars = [
        {
            "type": "bar",
            "name": name,
            "marker": {"color": colour},
            "x": [day["date"] for day in days],
            "y": [day["costs"][number] for day in days],
        }
        for number, (name, colour) in enumerate(colours.items())
    ]
    title = headed("Each day's cost at equal stored water", results[0].get("currency"))
    layout = {"title": {"text": title}, "height": 280, "showlegend": True}
    caption = "Water that is left in a tank, spilled or not supplied is paid for as if it had been pumped."
    chart = [Chart({"data": bars, "layout": layout}, caption)] if len(days) > 1 else []
    return [table, *chart]


def _settings(settings: dict[str, float]) -> str:
    running = [name if each == 1 else f"{name} at {each:.0%}" for name, each in settings.items() if each]
    return ", ".join(running) or "all off"


def _disagreements(candidate: Fields) -> list[Block]:
    rows = [
        [
            _when(each["from"]),
            f"{each['tank']}, {each['level_m']:.2f} m",
            _settings(each["real"]),
            _settings(each["advised"]),
            each["reason"],
            period(each["duration_s"]),
            f"{each['more_pumped_m3']:+,.0f}",
        ]
        for each in candidate["disagreements"]
    ]
    headers = ["From", "Level", "Real", "Advised", "Why", "For", "More pumped, m³"]
    caption = f"What {candidate['controller']} advised at the real level, which its advice did not move."
    return [Table(headers, rows, 5, caption)] if rows else []


def _model(fit: Fields) -> list[Block]:
    rows: list[list[str | Cell]] = [
        [
            name,
            Cell(pump["status"], _TONES[pump["status"]]),
            ""
            if pump["flow_ratio"] is None
            else f"{pump['flow_ratio']:.1%}"
            + (f" ± {2 * pump['standard_error']:.1%}" if pump["standard_error"] else " by its meter"),
            f"{pump['share_of_pumping']:.0%}",
        ]
        for name, pump in fit["pumps"].items()
    ]
    return [
        "The real controller's recorded actions ran on a twin. Each switch should bend the real level as it bends "
        "the twin's, and the size of the bend gives the pump's real flow. The calibrate command corrects a plant file.",
        Table(["Pump or valve", "Test", "Real flow over the twin's", "Share of the pumping"], rows, 2),
        *fit.get("remarks", []),
    ]


def _data(summary: Fields) -> list[Block]:
    verdict, data = summary["verdict"], summary["verdict"]["data"]
    spells = [(CAUSES[each["cause"]].format(part=each["part"]), each) for each in verdict["left_out"]]
    drifts = [
        (
            f"The flow at {each['tank']} was {each['side']} the training range of {candidate['controller']}",
            each,
        )
        for candidate in verdict["candidates"]
        for each in candidate["drift"]
    ]
    blocks: list[Block] = [
        f"{data['samples']:,} samples over {period(data['span_s'])}, with good readings for "
        f"{data['availability']:.1%} of the time. {period(data['compared_s'])} was compared."
    ]
    for title, listed in (("Periods left out", spells), ("Drift", drifts)):
        rows = [
            [_when(each["from"]), _when(each["to"]), what, period(each["duration_s"])]
            for what, each in listed
        ]
        blocks += (
            [Folded(f"{title} ({len(rows):,})", [Table(["From", "To", "Why", "For"], rows, 3)])]
            if rows
            else []
        )
    return blocks + [Bullets([notes["sentence"] for notes in summary["log"].values()])] * bool(summary["log"])


def sections(summary: Fields, trace: "pl.DataFrame") -> list[Section]:
    plant, verdict, results = (
        Plant.model_validate(summary["plant_file"]),
        summary["verdict"],
        summary["results"],
    )
    colours = dict(zip((result["controller"] for result in results), cycle(COLOURS)))
    charts: list[Block] = [history(plant, trace, colours, next(iter(plant.tanks)))] if len(trace) else []
    return [
        Section("", _findings(verdict, results[0])),
        Section("Alarms", [Bullets(verdict["alarms"])] if verdict["alarms"] else []),
        Section("Side by side", [*_costs(summary, colours), *alarm_blocks(alarms_of(summary, plant))]),
        Section("Over time", charts),
        Section(
            "Largest disagreements",
            [block for each in verdict["candidates"] for block in _disagreements(each)],
        ),
        Section("Test of the model", _model(verdict["model_fit"])),
        Section("The data", _data(summary)),
        Section("Pumps and tanks", tables.equipment(results)),
        Section("Guard overrides", tables.overrides(results, plant.step_s)),
    ]
