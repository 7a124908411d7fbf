"""The table and the page of a stress test."""

import os
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import cycle

from pumptwin.report import tables
from pumptwin.report.alarms import LEAST_DRY_S
from pumptwin.report.findings import (
    Fields,
    Finding,
    alarm_blocks,
    alarms_of,
    caveats,
    guard_sentence,
    guard_share,
    least_time_to_spill_s,
    margin_heading,
)
from pumptwin.report.page import (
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
    write_page,
)
from pumptwin.report.runs import colours_of, flows_in_words
from pumptwin.report.shown_results import saving_words, shown_results
from twin.model.limits import operating_ranges_m
from twin.model.plant import Plant
from twin.model.storage import storages
from twin.results import is_more_harm
from twin.wording import amount, counted, listed, period

TONES: dict[str, Tone] = {"pass": "good", "worse": "warning", "fail": "bad"}
MARKS = {"pass": "pass", "worse": "worse", "fail": "FAIL"}
MOST_REASONS = 3  # for one controller in one test; summary.json has them all
SYMBOLS = (
    "square-open",
    "circle-open",
    "diamond-open",
    "cross-open",
)  # equal levels must not hide each other
SHORT_RUN_S = 2 * 86_400
RULE = (
    "pass: no tank spilled clearly more, or went further or longer under its reserve, than under plc. "
    "worse: one did, by no more than the water that its operating range lets a controller hold, "
    "or while its network spilled less in all. "
    "FAIL: one did by more than that, noise made the pumps start over a fifth more often, "
    "or the controller raised an error."
)


def _dry_s(result: Fields) -> float:
    return result["dry_s"] if result["dry_s"] > LEAST_DRY_S else 0


def _breaches(result: Fields) -> int:
    return sum(result["rule_breaches"].values())


def _harm(test: Fields, result: Fields) -> str:
    harms = [
        text
        for key, text in (
            ("overflow_m3", f"{amount(result['overflow_m3'])} m3 spilled"),
            ("below_reserve_s", f"{period(result['below_reserve_s'])} under reserve"),
            ("shortfall_m3", f"{amount(result['shortfall_m3'])} m3 short"),
        )
        if result[key]
    ]
    if harms and result["harmful_events"]:
        harms[-1] += f" in {result['harmful_events']} of {len(test['events'])}"
    if _dry_s(result):
        harms.append(f"a pump dry for {period(result['dry_s'])}")
    if breaches := _breaches(result):
        harms.append(f"rules broken {counted(breaches, 'time')}")
    words = ", ".join(harms) or "no harm"
    if result["last_error"]:
        words = f"raised an error, {words}"
    return f"{words}, {counted(result['starts'], 'start')}" if test["name"] == "noisy_sensor" else words


def _mark(result: Fields) -> str:
    """A lower total beside "worse" would read as a mistake, so it says where."""
    only_moved = result["grade"] == "worse" and set(result["tanks"]) == set(result["moved_to"])
    return MARKS[result["grade"]] + f" at {listed(result['moved_to'])} alone" * only_moved


def grades_table(summary: Fields) -> tuple[list[str], list[list[Cell]]]:
    """A row for each test, and a column for each controller. The first is the baseline, and has no grade."""
    rows = [
        [
            Cell(test["title"], "plain"),
            Cell(_harm(test, test["results"][0]), "plain"),
            *(
                Cell(f"{_mark(result)}: {_harm(test, result)}", TONES[result["grade"]])
                for result in test["results"][1:]
            ),
        ]
        for test in summary["stress"]["tests"]
    ]
    return ["Test", *(result["controller"] for result in summary["results"])], rows


def _titles(tests: list[Fields]) -> str:
    return ", ".join(test["title"].lower() for test in tests)


def _graded(summary: Fields, place: int) -> tuple[str, Tone]:
    tests, name = summary["stress"]["tests"], summary["results"][place]["controller"]
    failed, worse = (
        [t for t in tests if t["results"][place]["grade"] == grade] for grade in ("fail", "worse")
    )
    moves = any(test["results"][place]["moved_to"] for test in worse)
    why = "within what the operating range allows" + " or at one tank to spare others" * moves
    priced = f" It does worse than plc, {why}, in: {_titles(worse)}." * bool(worse)
    if failed:
        return f"{name} fails {len(failed)} of {len(tests)} tests: {_titles(failed)}.{priced}", "bad"
    if worse:
        return f"{name} fails none of {len(tests)} tests.{priced}", "warning"
    return f"{name} passes all {len(tests)} tests: in none is it clearly worse than plc.", "good"


def _verdict(summary: Fields, plant: Plant, place: int) -> Finding:
    """One controller's grades, and what they leave out: they weigh only the water, whoever kept it."""
    text, tone = _graded(summary, place)
    result, tests = summary["results"][place], summary["stress"]["tests"]
    buts = [
        f"It {words} than plc in: {_titles(worse)}."
        for words, measure in (("runs a pump dry for longer", _dry_s), ("breaks rules more often", _breaches))
        if (
            worse := [
                t for t in tests if is_more_harm(measure(t["results"][place]), measure(t["results"][0]))
            ]
        )
    ]
    if guarded := guard_sentence("it", guard_share(result, plant, summary["duration_s"])):
        buts.append(guarded)
    return Finding("verdict", " ".join([text, *buts]), "warning" if buts and tone == "good" else tone)


def _own_limits(summary: Fields) -> str:
    """What a pass leaves unsaid: where the station comes to harm today, and whether the run was too short."""
    harmed = [
        test
        for test in summary["stress"]["tests"]
        if any(test["results"][0][key] for key in ("overflow_m3", "below_reserve_s", "shortfall_m3"))
        or _dry_s(test["results"][0])
        or _breaches(test["results"][0])
    ]
    text = (
        f"plc itself comes to harm in: {_titles(harmed)}." if harmed else "plc comes to no harm in any test."
    )
    if (duration_s := summary["duration_s"]) < SHORT_RUN_S:
        text += f" The run is only {period(duration_s)} long, so some faults were cut short. Give it a week."
    return text


def _alarms(summary: Fields, plant: Plant) -> list[Finding]:
    """Of the flows as given. A verdict tells of the guard."""
    return [each for each in alarms_of(summary, plant) if each.kind != "guard"]


def stress_findings(summary: Fields, plant: Plant) -> list[Finding]:
    """All that is said of a stress test, in order."""
    verdicts = [_verdict(summary, plant, place) for place in range(1, len(summary["results"]))]
    return [*caveats(summary), *_alarms(summary, plant), Finding("remark", _own_limits(summary)), *verdicts]


def reasons(summary: Fields) -> Iterator[str]:
    """What happened at each tank that did not pass, failures first, and what any controller raised."""
    for test in summary["stress"]["tests"]:
        for result in test["results"]:
            tanks = sorted(result["tanks"].items(), key=lambda each: each[1]["grade"] != "fail")
            told = [f"at {tank} {own['reason']}" for tank, own in tanks[:MOST_REASONS]]
            told += (
                [f"and likewise at {counted(more, 'more tank')}"]
                if (more := len(tanks[MOST_REASONS:]))
                else []
            )
            if told:
                yield f"{result['controller']}, {test['title'].lower()}: {'; '.join(told)}."
    results = [
        result for test in summary["stress"]["tests"] for result in test["results"] if result["last_error"]
    ]
    yield from dict.fromkeys(f"{each['controller']} raised {each['last_error']}" for each in results)


def _cubed(text: str) -> str:
    return text.replace(" m3", " m³")


def _finding(summary: Fields, plant: Plant, place: int) -> list[Block]:
    results, verdict = shown_results(summary, plant), _verdict(summary, plant, place)
    result, base = results[place], results[0]
    stats = [Stat(saving_words(result), "saving on the flows as given")] if "saving" in result else []
    ours_s, theirs_s = least_time_to_spill_s(result), least_time_to_spill_s(base)
    if ours_s is not None and theirs_s is not None:
        stats.append(
            Stat(period(ours_s), f"least {margin_heading(plant).lower()}, against {period(theirs_s)}")
        )
    stats.append(Stat(f"{result['starts']:,}", f"pump starts, against {base['starts']:,}"))
    return [Callout(verdict.text, verdict.tone), Stats(stats)]


def _event_chart(plant: Plant, test: Fields, colours: dict[str, str]) -> Chart:
    tank = test["closest_tank"]
    storage, range_m = storages(plant)[tank], operating_ranges_m(plant)[tank]
    hours = [time.hour + time.minute / 60 for time in map(datetime.fromisoformat, test["events"])]
    points = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": result["controller"],
            "marker": {
                "color": colours[result["controller"]],
                "size": 11,
                "symbol": symbol,
                "line": {"width": 2},
            },
            "x": hours,
            "y": result["event_levels_m"],
        }
        for result, symbol in zip(test["results"], cycle(SYMBOLS))
    ]
    limit = {
        "type": "scatter",
        "mode": "lines",
        "name": "Reserve" if storage.filled else "Spills",
        "line": {"color": "#c0392b", "dash": "dash", "width": 1.5},
        "x": [-0.5, 24],
        "y": [storage.limit_m] * 2,
    }
    band = {
        "type": "rect",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": range_m[0],
        "y1": range_m[1],
        "layer": "below",
    }
    layout = {
        "title": {"text": test["title"]},
        "height": 340,
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": -0.25},
        "hovermode": "closest",
        "shapes": [band | {"fillcolor": "rgba(0,114,178,0.07)", "line": {"width": 0}}],
        "xaxis": {"title": {"text": "Hour at which it strikes"}, "range": [-0.5, 24], "dtick": 3},
        "yaxis": {"ticksuffix": " m", "range": [0, 1.04 * plant.tanks[tank].height_m], "hoverformat": ".2f"},
    }
    extreme = "lowest" if storage.filled else "highest"
    caption = f"The {extreme} level of {tank} after each. The band is its operating range."
    return Chart({"data": [*points, limit], "layout": layout}, caption)


def _method(summary: Fields) -> list[Block]:
    def dates(test: Fields) -> str:
        days = datetime.fromisoformat(test["from"]), datetime.fromisoformat(test["to"]) - timedelta(seconds=1)
        return " to ".join(dict.fromkeys(f"{day.day} {day:%B %Y}" for day in days))

    return [
        "Each test strikes every station at once, and each tank is judged alone. Every controller meets the same "
        "water and the same faults. Where the run is shorter than a week, the tests use all of it.",
        Bullets(
            [f"{test['title']}, {dates(test)}. {test['description']}" for test in summary["stress"]["tests"]]
        ),
    ]


def _levels(summary: Fields) -> Table:
    rows = [
        [
            test["title"],
            test["closest_tank"],
            *(f"{result['closest_level_m']:.2f}" for result in test["results"]),
        ]
        for test in summary["stress"]["tests"]
    ]
    names = [result["controller"] for result in summary["results"]]
    caption = (
        "In metres, at the tank that came closest to its limit: the highest level, or a filled tank's lowest."
    )
    return Table(["Test", "Tank", *names], rows, 2, caption)


def write_stress_report(summary: Fields, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """`summary` is what the summary.json of `stress` holds."""
    plant = Plant.model_validate(summary["plant_file"])
    results, opening = (
        shown_results(summary, plant),
        [Callout(each.text, each.tone) for each in caveats(summary)],
    )
    colours = colours_of([result["controller"] for result in results])
    headers, rows = grades_table(summary)
    rows = [[Cell(_cubed(cell.text), cell.tone) for cell in row] for row in rows]
    findings = [block for place in range(1, len(results)) for block in _finding(summary, plant, place)]
    told: list[Block] = [Bullets(lines)] if (lines := list(map(_cubed, reasons(summary)))) else []
    charts = [_event_chart(plant, test, colours) for test in summary["stress"]["tests"] if test["events"]]
    given = {key: value for key, value in summary.items() if key != "stress"}
    sections = [
        Section("", [*opening, *findings, _own_limits(summary), *alarm_blocks(_alarms(summary, plant))]),
        Section("Results", [Table(headers, rows, len(headers), RULE if results[1:] else ""), *told]),
        Section("How close it came", [_levels(summary), *charts]),
        Section("The tests", _method(summary)),
        Section(
            "The flows as given",
            [tables.side_by_side(results), Folded("Pumps and tanks", tables.equipment(results))],
        ),
        Section("The data", tables.provenance(given)),
    ]
    write_page(path, f"Stress test: {summary['plant']}", sections, flows_in_words(summary), overwrite)
