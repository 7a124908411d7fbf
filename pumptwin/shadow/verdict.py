"""From a journal to summary.json: what a trial has shown, and what it has not."""

from collections import Counter
from typing import Any

import numpy as np

from pumptwin.report.alarms import Alarm, by_urgency
from pumptwin.report.findings import findings, guard_sentence, guard_share, other_harms
from pumptwin.shadow.agreement import drift_alarm, largest
from pumptwin.shadow.candidates import REAL
from pumptwin.shadow.decision import LEAST_AVAILABILITY, SHORTEST_S, decide
from pumptwin.shadow.fit import judge_model
from pumptwin.shadow.journal import Journal
from pumptwin.shadow.metered import MAIN_SHARE
from pumptwin.shadow.periods import CAUSES, EXCUSED, Period, joined, longest
from pumptwin.shadow.reality import Reality, reality
from pumptwin.shadow.saving import daily_costs, interval_over_days
from twin.clock import local_time
from twin.errors import InputError
from twin.estimation.scales import mean_areas_m2
from twin.estimation.sensors import MARGIN_M
from twin.model.plant import Plant
from twin.results import is_more_harm
from twin.saving import CONFIDENCE
from twin.series import Floats
from twin.wording import amount, counted, period

Fields = dict[str, Any]

MOST_BRIEF_RUNS = 0.25
LISTED_PERIODS = 1000
LISTED_EVENTS = 20
_TOLD_AS_LEFT_OUT = ("dead_sensor", "frozen", "hand", "off")


def _dated(plant: Plant, start_ms: int, end_ms: int) -> Fields:
    start, end = (
        local_time(each, plant.timezone).isoformat(timespec="seconds") for each in (start_ms, end_ms)
    )
    return {"from": start, "to": end, "duration_s": (end_ms - start_ms) / 1000}


def _data(journal: Journal, days: list[Fields]) -> Fields:
    left_out_s: Counter[str] = sum((Counter(day["left_out_s"]) for day in days), Counter())
    span_s = (days[-1]["end_ms"] - days[0]["start_ms"]) / 1000
    usable_s, compared_s = (
        max(round(span_s - left_out_s.total(), 3), 0),
        sum(day["compared_s"] for day in days),
    )
    wanted_s = span_s - sum(left_out_s[cause] for cause in EXCUSED)
    availability = usable_s / wanted_s if wanted_s > 0 else 0.0
    switches, brief = (sum(day[key] for day in days) for key in ("switches", "brief_runs"))
    problems = []
    if compared_s < SHORTEST_S:
        problems.append(f"Only {period(compared_s)} could be compared, and a verdict needs 3 days.")
    if availability < LEAST_AVAILABILITY and wanted_s > 0:
        problems.append(f"There were good readings for only {availability:.0%} of the time.")
    if brief > MOST_BRIEF_RUNS * switches:
        problems.append("Pumps often run or rest for one sample only, so whole cycles may be missing.")
    return {
        "status": "poor" if problems else "good",
        "problems": problems,
        "samples": journal.trial["samples"],
        "polls": journal.trial["polls"],
        "availability": availability,
        "span_s": span_s,
        "watched_s": span_s - left_out_s["clock_changed"],
        "usable_s": usable_s,
        "compared_s": compared_s,
        "left_out_s": {cause: round(seconds, 3) for cause, seconds in left_out_s.items()},
    }


def _harms(plant: Plant, result: Fields, real: Fields, hidden: bool) -> list[str]:
    """What it did worse than the real controller, beyond what the readings' noise can do.

    `hidden` says that a real tank spilled an amount that no level shows.
    """
    spilled = "beside real spills of unknown size" if hidden else "more"
    noise_m3 = MARGIN_M * float(mean_areas_m2(plant).min()) * real["spills"]
    limits = {
        "overflow_m3": (noise_m3, lambda more: f"spills {amount(more)} m3 {spilled}"),
        "shortfall_m3": (0, lambda more: f"leaves {amount(more)} m3 more of the demand unmet"),
        "below_reserve_s": (0, lambda more: f"is under the reserve for {period(more)} longer"),
    }
    harms = [
        say(result[key] - real[key])
        for key, (noise, say) in limits.items()
        if is_more_harm(result[key], real[key], noise)
    ]
    return harms + [f"raises an alarm ({harm.removesuffix('.')})" for harm in other_harms(result)]


def _finding(
    name: str, estimate: float | None, interval: list[float] | None, harms: list[str]
) -> tuple[str, str]:
    if estimate is None or interval is None:
        return (
            "no_claim",
            f"No saving is claimed for {name}: the real controller's cost is too small or too uneven.",
        )
    low, high = interval
    span = f"{CONFIDENCE:.0%} interval"
    if low > 0.0005:
        finding, text = "saves", f"would have saved {estimate:.1%} ({span} {low:.1%} to {high:.1%})"
    elif high < -0.0005:
        finding, text = (
            "costs_more",
            f"would have cost {-estimate:.1%} more ({span} {-high:.1%} to {-low:.1%})",
        )
    else:
        finding, text = (
            "no_difference",
            f"shows no clear difference in cost ({span} of the saving {low:z.1%} to {high:z.1%})",
        )
    if harms:
        return "harms", f"{name} {text}, but it {' and '.join(harms)}."
    return finding, f"{name} {text}, with no more spilled or short."


def _advice(plant: Plant, days: list[Fields], number: int, trained: bool) -> Fields:
    own = [day["candidates"][number] for day in days if day["candidates"]]
    advised_s, agreed_s, untrained_s = (
        sum(day[key] for day in own) for key in ("advised_s", "agreed_s", "untrained_s")
    )
    drifts = longest(joined([Period(*each) for day in own for each in day["drifts"]]), LISTED_PERIODS)
    return {
        "agreement": agreed_s / advised_s if advised_s else None,
        "outside_training_s": untrained_s if trained else None,
        "drift": [_dated(plant, *each[:2]) | {"tank": each.part, "side": each.cause} for each in drifts],
        "disagreements": [
            _dated(plant, each.pop("start_ms"), each.pop("end_ms")) | each
            for each in largest([each for day in own for each in day["disagreements"]])
        ],
    }


def _candidates(
    journal: Journal, days: list[Fields], results: list[Fields], costs: Floats, sound: bool
) -> list[Fields]:
    real, compared = results[0], np.array([day["compared_s"] > 0 for day in days])
    judged, hidden = [], any(any(day["full_s"]) for day in days)
    for number, (described, result) in enumerate(zip(journal.trial["candidates"], results[1:], strict=True)):
        name, theirs, ours = described["name"], costs[compared, 0], costs[compared, number + 1]
        estimate = float(1 - ours.sum() / theirs.sum()) if theirs.sum() > 0 else None
        interval, harms = interval_over_days(theirs, ours), _harms(journal.plant, result, real, hidden)
        finding, sentence = _finding(name, estimate, interval, harms)
        compared_s = sum(day["compared_s"] for day in days)
        if guarded := guard_sentence(name, guard_share(result, journal.plant, compared_s)):
            finding, sentence = "no_claim", f"No saving is claimed for {name}. {guarded}"
        if not sound:
            finding, sentence = "no_claim", f"No saving is claimed for {name}."
        claimed = finding != "no_claim"
        judged.append(
            {
                "controller": name,
                "finding": finding,
                "sentence": sentence,
                "saving": estimate if claimed else None,
                "saving_interval": interval if claimed else None,
                "unproven_saving": None if claimed else estimate,
                "harms": harms,
                **{key: result[key] for key in ("spills", "overflow_m3", "starts")},
                **_advice(journal.plant, days, number, described["trained"]),
            }
        )
    return judged


def _real_alarms(real: Reality) -> list[Alarm]:
    """Over the whole trial."""
    totals_s: Counter[Alarm] = Counter()
    for start_ms, end_ms, alarm in real.spells:
        if alarm.kind not in _TOLD_AS_LEFT_OUT:
            totals_s[alarm] += end_ms - start_ms
    return [alarm.lasting(totals_s[alarm] / 1000) for alarm in by_urgency(list(totals_s))]


def _reality(plant: Plant, real: Reality) -> Fields:
    spells = [each for each in real.spells if each.alarm.kind not in _TOLD_AS_LEFT_OUT]
    spilling_ms = sum(each.end_ms - each.start_ms for each in spells if each.alarm.kind == "spill")
    kept = sorted(spells, key=lambda each: (each.alarm.kind != "spill", each.start_ms - each.end_ms))
    return {
        "spills": sum(real.spills.values()),
        "spilling_s": spilling_ms / 1000,
        "starts": real.starts,
        "alarms": [alarm._asdict() for alarm in _real_alarms(real)],
        "spells": [
            _dated(plant, start_ms, end_ms) | {"kind": alarm.kind, "part": alarm.part}
            for start_ms, end_ms, alarm in sorted(kept[:LISTED_PERIODS])
        ],
    }


def _count_all_spills(result: Fields, real: Reality) -> None:
    """The real station's twin knows only the time compared, but its readings cover the whole trial."""
    result |= {"spills": sum(real.spills.values()), "spills_compared": result["spills"]}
    for name, tank in result["tanks"].items():
        tank |= {"spills": real.spills[name], "spills_compared": tank["spills"]}


def _noise_caveats(plant: Plant, days: list[Fields]) -> list[str]:
    noises_m = [day["noise_m"] for day in days if "noise_m" in day] or [[0] * len(plant.tanks)]
    return [
        f"The level sensor of {tank} has about {1000 * noise_m:.0f} mm of noise, and the candidates met the same."
        for tank, noise_m in zip(plant.tanks, np.median(noises_m, axis=0), strict=True)
        if noise_m
    ]


def _alarms(
    journal: Journal, days: list[Fields], left_out: list[Period], candidates: list[Fields]
) -> list[str]:
    plant = journal.plant
    spells: dict[str, list[float]] = {}
    for each in left_out:
        spells.setdefault(CAUSES[each.cause].format(part=each.part), []).append(
            (each.end_ms - each.start_ms) / 1000
        )
    alarms = [
        f"{what}: {counted(len(each), 'time')}."
        if what == CAUSES["clock_changed"]  # the leap is no time that passed
        else f"{what}: {counted(len(each), 'period')}, {period(sum(each))} in all."
        for what, each in spells.items()
    ]
    for name, full_s in zip(plant.tanks, np.sum([day["full_s"] for day in days], axis=0), strict=True):
        if full_s:
            alarms.append(
                f"{name} was full for {period(full_s)}. A spill hides the inflow, so every controller's "
                "overflow is understated, and fewer spills than the real controller's prove nothing."
            )
    for candidate in candidates:
        alarms += [
            drift_alarm(candidate["controller"], tank)
            for tank in dict.fromkeys(d["tank"] for d in candidate["drift"])
        ]
    events = journal.events(LISTED_EVENTS)
    return alarms + [
        f"{local_time(at_ms, plant.timezone):%Y-%m-%d %H:%M:%S}: {text}" for at_ms, text in events
    ]


def _unproven_pumps(fit: Fields, results: list[Fields]) -> list[str]:
    """A candidate may lean on pumps that the real controller hardly ran."""
    remarks = []
    for result in results[1:] if fit["status"] == "good" else ():
        unproven = {
            name: pump["pumped_m3"]
            for name, pump in result["pumps"].items()
            if fit["pumps"][name]["status"] != "good" and pump["pumped_m3"]
        }
        if (share := sum(unproven.values()) / (result["pumped_m3"] or 1)) >= MAIN_SHARE:
            remarks.append(
                f"{result['controller']} moves {share:.0%} of its water with {', '.join(unproven)}, which the "
                "real switches did not test: there the plant file is taken on trust."
            )
    return remarks


def summarise(journal: Journal) -> Fields:
    plant, days, results = journal.plant, journal.facts(), journal.results()
    if not days:
        raise InputError(f"{journal.path} holds no samples to compare yet.")
    data, fit = _data(journal, days), judge_model(journal, days, results[0])
    costs = daily_costs(plant, days, results)
    # An untested model is no news where there is too little data to test it.
    reasons = data["problems"] + (fit["problems"] if fit["status"] == "poor" or not data["problems"] else [])
    candidates = _candidates(journal, days, results, costs, not reasons)
    for result, cost, judged in zip(results, costs.sum(axis=0).tolist(), [None, *candidates], strict=True):
        result["cost_at_equal_storage"] = cost
        if judged and judged["saving"] is not None:
            result["saving"] = judged["saving"]
    left_out = joined([Period(*each) for day in days for each in day["left_out"]])
    _count_all_spills(results[0], real := reality(journal))
    status = "poor_model" if fit["status"] == "poor" else "poor_data" if data["problems"] else "sound"
    summary = {
        "format": 1,
        "plant": plant.name,
        "seed": journal.trial["seed"],
        "duration_s": data["usable_s"],
        "gap_s": round(data["span_s"] - data["usable_s"], 3),
        "start": local_time(days[0]["start_ms"], plant.timezone).isoformat(),
        "source": journal.trial["source"],
        "log": journal.trial.get("log", {}),
        "results": results,
        "verdict": {
            "status": "untested_model" if status == "sound" and reasons else status,
            "decision": decide(plant, data, fit, candidates)._asdict(),
            "reasons": reasons,
            "reality": _reality(plant, real),
            "baseline": REAL,
            "candidates": candidates,
            "model_fit": fit,
            "data": data,
            "alarms": [
                *_alarms(journal, days, left_out, candidates),
                *(each.past_text for each in _real_alarms(real)),
            ],
            "caveats": [
                *journal.trial.get("remarks", []),
                *_unproven_pumps(fit, results),
                *_noise_caveats(plant, days),
            ],
            "left_out": [
                _dated(plant, *each[:2]) | {"cause": each.cause, "part": each.part or None}
                for each in longest(left_out, LISTED_PERIODS)
            ],
            "days": [
                {"date": day["date"], "compared_s": day["compared_s"], "costs": cost}
                for day, cost in zip(days, costs.tolist(), strict=True)
                if day["compared_s"]
            ],
        },
        "plant_file": journal.trial["plant_file"],
    }
    return summary | {"findings": [each._asdict() for each in findings(summary, plant)]}
