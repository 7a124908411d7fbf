"""The page that is handed over at the end of a trial."""

from datetime import datetime
from itertools import cycle
from typing import TYPE_CHECKING, Any

from pumptwin.report import tables
from pumptwin.report.alarms import Alarm, Spell, notice
from pumptwin.report.events import Event, event_lists, events_of
from pumptwin.report.findings import alarm_blocks, alarms_of, decision_of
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
from pumptwin.report.schematic import last_moment
from pumptwin.report.shown_results import ONLY_COMPARED, shown_results, unclaimed
from pumptwin.shadow.candidates import REAL
from pumptwin.shadow.periods import CAUSES
from twin.model.plant import Plant
from twin.wording import headed, money, percent, period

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


def _opening(summary: Fields, plant: Plant) -> list[Block]:
    verdict = summary["verdict"]
    real, decision = verdict["reality"], decision_of(verdict)
    spilled = f", for {period(real['spilling_s'])}" * bool(real["spills"])
    stats = [
        Stat(
            f"{real['spills']:,}",
            f"spill{'s' * (real['spills'] != 1)} in reality, over the whole trial{spilled}",
            "bad" if spilled else "plain",
        ),
        Stat(f"{real['starts']:,}", "pump starts in reality"),
        Stat(period(verdict["data"]["compared_s"]), f"compared, of {period(verdict['data']['watched_s'])}"),
    ]
    reasons: list[Block] = [Bullets(verdict["reasons"])] if verdict["reasons"] else []
    return [
        Callout(decision.text, decision.tone),
        *reasons,
        Stats(stats),
        *alarm_blocks(alarms_of(summary, plant)),
    ]


def _candidates(verdict: Fields, real: Fields) -> list[Block]:
    blocks: list[Block] = []
    for each in verdict["candidates"]:
        tone, outside_s = _TONES[each["finding"]], each["outside_training_s"]
        stats = [Stat("none claimed" if each["saving"] is None else f"{each['saving']:z.1%}", "saving", tone)]
        if each["finding"] == "saves":
            saved = money(each["saving"] * real["cost_at_equal_storage"], real.get("currency"))
            stats.append(Stat(saved, "saved in the time compared"))
        stats += [
            Stat(f"{each[key]:,}", f"{key} in the time compared, against {theirs:,}")
            for key, theirs in (("spills", real["spills_compared"]), ("starts", real["starts"]))
        ]
        if each["agreement"] is not None:
            stats.append(Stat(f"{each['agreement']:.0%}", "of the time, its advice was what was done"))
        if outside_s is not None:
            stats.append(
                Stat(period(outside_s), "outside its training", "warning" if each["drift"] else "plain")
            )
        blocks += [Callout(each["sentence"], tone), Stats(stats)]
    return [*blocks, *verdict["caveats"]]


def _costs(summary: Fields, plant: Plant, colours: dict[str, str]) -> list[Block]:
    results, days, hidden = shown_results(summary, plant), summary["verdict"]["days"], unclaimed(summary)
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
        if name not in hidden
    ]
    title = headed("Each day's cost at equal stored water", results[0].get("currency"))
    layout = {"title": {"text": title}, "height": 280, "showlegend": True}
    caption = "Water that is left in a tank, spilled or not supplied is paid for as if it had been pumped."
    chart = [Chart({"data": bars, "layout": layout}, caption)] if len(days) > 1 and len(bars) > 1 else []
    note = ONLY_COMPARED + " No cost is shown for a candidate whose saving is not claimed." * bool(hidden)
    return [note, table, *chart]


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
            period(each["duration_s"]),
            f"{each['more_pumped_m3']:+,.0f}",
            each["reason"],
        ]
        for each in candidate["disagreements"]
    ]
    headers = ["From", "Level", "Real", "Advised", "For", "More pumped, m³", "Why"]
    caption = f"What {candidate['controller']} advised at the real level, which its advice did not move."
    return [Table(headers, rows, len(headers), caption)] if rows else []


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


def _left_out(verdict: Fields) -> list[Fields]:
    """But for leaps of the clock, in which no time passed."""
    return [each for each in verdict["left_out"] if each["cause"] != "clock_changed"]


def _events(summary: Fields, plant: Plant, trace: "pl.DataFrame") -> list[Event]:
    """The real station's come from its readings, and each candidate's from its twin."""

    def event(dated: Fields, alarm: Alarm) -> Event:
        start_ms, end_ms = (
            round(datetime.fromisoformat(dated[key]).timestamp() * 1000) for key in ("from", "to")
        )
        return Event(Spell(start_ms, end_ms, alarm), REAL)

    verdict = summary["verdict"]
    events = [event(each, Alarm(each["kind"], each["part"])) for each in verdict["reality"]["spells"]]
    for each in _left_out(verdict):
        why = f"Left out: {CAUSES[each['cause']].format(part=each['part'])}"
        events.append(event(each, notice(why)._replace(part=each["part"] or "")))
    return events + events_of(summary, plant, trace.filter(trace["controller"] != REAL))


def _data(summary: Fields) -> list[Block]:
    verdict, data = summary["verdict"], summary["verdict"]["data"]
    spells = [(CAUSES[each["cause"]].format(part=each["part"]), each) for each in _left_out(verdict)]
    drifts = [
        (
            f"The flow at {each['tank']} was {each['side']} the training range of {candidate['controller']}",
            each,
        )
        for candidate in verdict["candidates"]
        for each in candidate["drift"]
    ]
    blocks: list[Block] = [
        f"{data['samples']:,} samples over {period(data['watched_s'])}, with good readings for "
        f"{percent(data['availability'])} of the time. {period(data['compared_s'])} was compared."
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
    events, priced = (
        _events(summary, plant, trace),
        trace.drop(["cost"] if unclaimed(summary) else [], strict=False),
    )
    charts = [history(plant, priced, colours, next(iter(plant.tanks)), events=events)] if len(trace) else []
    return [
        Section("", _opening(summary, plant)),
        Section("The candidates", _candidates(verdict, results[0])),
        Section("Side by side", _costs(summary, plant, colours)),
        Section("Over time", charts),
        Section("Spills and alarms", event_lists(plant, events)),
        Section(
            "Largest disagreements",
            [block for each in verdict["candidates"] for block in _disagreements(each)],
        ),
        Section("Test of the model", _model(verdict["model_fit"])),
        Section("The plant", [last_moment(plant, trace, REAL, events)]),
        Section("The data", _data(summary)),
        Section("Pumps and tanks", tables.equipment(shown_results(summary, plant))),
        Section("Guard overrides", tables.overrides(results, plant.step_s)),
    ]
