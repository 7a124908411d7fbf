"""What is a finding: what runs showed, in plain words, for the terminal, summary.json and the page alike.

A saving is never stated without what it cost in water, nor credited to a controller that the guard replaced.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pumptwin.report.alarms import Alarm, fault_alarm, of_result
from pumptwin.report.page import Block, Bullets, Callout, Cell, Folded, Stat, Stats, Tone
from twin.model.plant import Plant
from twin.model.scenario import Fault
from twin.model.storage import storages
from twin.results import is_more_harm
from twin.saving import saving
from twin.wording import amount, counted, listed, money, percent, period

Fields = Mapping[str, Any]  # of summary.json, or of one of its results

MOST_GUARDED = 0.5  # of the steps; past that, a result is the guard's
SHIFTED = 0.05  # of the demand: more than this, from another reservoir, is another way to run the network
MOST_OPEN_ALARMS = 6
HARMS = ("overflow_m3", "shortfall_m3", "below_reserve_s")
# Kinds of alarm that no saving excuses. Harm to the water is judged against the baseline instead.
OTHER_HARMS = {"dry_running": "ran a pump dry", "rule": "broke an operating rule"}
SPILL_COUNTS = ("spills", "spills_compared")
YEAR_S = 365 * 86_400


class Finding(NamedTuple):
    """`kind` is "stopped", "scenario", "decision", "verdict", "guard", "remark" or that of an alarm."""

    kind: str
    text: str
    tone: Tone = "plain"
    controller: str | None = None

    @property
    def line(self) -> str:
        return f"{self.controller}: {self.text}" if self.controller else self.text


def guard_share(result: Fields, plant: Plant, duration_s: float) -> float:
    """Of the steps at all stations, those on which the guard overrode the controller."""
    steps = sum(cause["steps"] for cause in result.get("guard", {}).get("causes", {}).values())
    stations = len({(part.tank, part.fills) for part in plant.actuators.values()})
    return min(steps * plant.step_s / (stations * duration_s), 1) if steps and duration_s else 0.0


def guard_sentence(name: str, share: float) -> str:
    """Empty where the controller was in charge."""
    if share <= MOST_GUARDED:
        return ""
    return f"The guard overrode {name} on {share:.1%} of the steps, so the result is the guard's."


def scenario_words(summary: Fields) -> str:
    """What a scenario changed, or nothing."""
    scenario = summary.get("scenario", {})
    changes = [f"flows scaled by {scenario['flow_scale']:g}"] if "flow_scale" in scenario else []
    changes += [counted(len(scenario["faults"]), "fault")] if scenario.get("faults") else []
    return " and ".join(changes)


def baseline(results: list[Fields]) -> Fields:
    """The result that the others are measured against: the real station, else `plc`, else the first."""
    named = {result["controller"]: result for result in results}
    return named.get("real") or named.get("plc") or results[0]


def is_worse(result: Fields, base: Fields, field: str) -> bool:
    """By more than timing explains: the level at which a storm happens to find the tank, and the hour."""
    if field in SPILL_COUNTS:
        # The 12/24 rule counts one discharge as one or two, by when it begins.
        less_water = result["overflow_m3"] < base["overflow_m3"]
        return result[field] > base[field] + (max(1, base[field] // 10) if less_water else 0)
    return is_more_harm(result[field], base[field])


def does_harm(result: Fields, base: Fields) -> bool:
    return any(is_worse(result, base, field) for field in (*HARMS, "spills"))


def _harm_words(result: Fields, field: str) -> str:
    if field == "overflow_m3":
        return f"{amount(result[field])} m³ of overflow in {counted(result['spills'], 'spill')}"
    if field == "shortfall_m3":
        return f"{amount(result[field])} m³ of demand not met"
    return f"{period(result[field])} under the reserve level"


def _harms(result: Fields) -> str:
    return " and ".join(_harm_words(result, field) for field in HARMS if result[field])


def _water_sentence(result: Fields, base: Fields) -> str:
    worse = [
        f"{_harm_words(result, field)}, against {_harm_words(base, field) if base[field] else 'none'}"
        for field in HARMS
        if is_worse(result, base, field) or (field == "overflow_m3" and is_worse(result, base, "spills"))
    ]
    if worse:
        return f"It had {'; and '.join(worse)}."
    if any(result[field] > base[field] + 1e-6 for field in (*HARMS, "spills")):
        return f"It had {_harms(result)}, against {_harms(base)}."
    if harms := _harms(result):
        return f"It had {harms}, which is no worse than {base['controller']}."
    return "It had no overflow" + (" and met all demand." if result["demand_m3"] else ".")


def fair_cost(result: Fields) -> float:
    """At equal stored water. Results that an older release stored have only the bill."""
    return result.get("cost_at_equal_storage", result["cost"])


def least_time_to_spill_s(result: Fields) -> float | None:
    times_s = (tank.get("time_to_spill_s") for tank in result["tanks"].values())
    return min((time_s for time_s in times_s if time_s is not None), default=None)


def with_margins(result: Fields) -> Fields:
    """A result with the figures of its tightest tank, where it has them."""
    outside_s = (tank.get("outside_range_s") for tank in result["tanks"].values())
    margins = {
        "time_to_spill_s": least_time_to_spill_s(result),
        "outside_range_s": max((time_s for time_s in outside_s if time_s is not None), default=None),
    }
    return {**result, **{key: value for key, value in margins.items() if value is not None}}


def margin_heading(plant: Plant) -> str:
    """What `time_to_spill_s` is called for this plant's tanks."""
    limits = {"reserve" if storage.filled else "spill" for storage in storages(plant).values()}
    return f"Time to {' or '.join(sorted(limits, reverse=True))}"


def _water_stats(result: Fields, base: Fields) -> list[Stat]:
    def stat(field: str, label: str, value: str, base_value: str) -> Stat:
        bad = result[field] > 0 if result is base else is_worse(result, base, field)
        against = "" if result is base else f", against {base_value}"
        return Stat(value, label + against, "bad" if bad and field in HARMS else "plain")

    stats = [stat("overflow_m3", "overflow", *(f"{amount(r['overflow_m3'])} m³" for r in (result, base)))]
    if result["demand_m3"]:
        times = (period(r["below_reserve_s"]) for r in (result, base))
        stats.append(stat("below_reserve_s", "under the reserve", *times))
    return [*stats, stat("starts", "pump starts", *(f"{r['starts']:,}" for r in (result, base)))]


def _alone(result: Fields, duration_s: float) -> tuple[Finding, list[Stat]]:
    harms = _harms(result)
    sentence = (
        f"Over {period(duration_s)}, {result['controller']} pumped {amount(result['pumped_m3'])} m³ with "
        f"{amount(result['energy_kwh'])} kWh"
    )
    cost = money(result["cost"], result.get("currency"))
    priced = result["cost"] or not result["energy_kwh"]
    sentence += f", at a cost of {cost}. " if priced else ", on which no tariff put a price. "
    water = f"It had {harms}." if harms else _water_sentence(result, result)
    stats = [Stat(cost, "cost"), Stat(f"{amount(result['energy_kwh'])} kWh", "energy")]
    tone: Tone = "warning" if harms or other_harms(result) else "plain"
    return Finding("verdict", sentence + water, tone), [*stats, *_water_stats(result, result)]


def _by_spills(best: Fields, base: Fields, duration_s: float, guarded: str) -> tuple[Finding, list[Stat]]:
    """Gates cost nothing to run, so overflow is all that tells their controllers apart."""
    cut = 1 - best["overflow_m3"] / base["overflow_m3"]
    word, harmful = "less" if cut >= 0 else "more", does_harm(best, base) or other_harms(best)
    tone: Tone = "warning" if harmful or guarded else "good" if cut > 0 else "plain"
    sentence = (
        f"{guarded} {'That' if guarded else best['controller']} spilled {percent(abs(cut))} {word} than "
        f"{base['controller']} over {period(duration_s)}: {_harm_words(best, 'overflow_m3')}, against {_harms(base)}."
    )
    stats = [Stat(percent(abs(cut)), f"{word} overflow", tone), *_water_stats(best, base)]
    return Finding("verdict", sentence.strip(), tone), stats


def other_harms(result: Fields) -> list[str]:
    return [alarm.past_text for alarm in of_result(result) if alarm.kind in OTHER_HARMS]


def _other_sources(result: Fields, base: Fields) -> dict[str, tuple[float, float]]:
    """The reservoirs that give clearly more than under the baseline, or get less. In EPANET none runs out."""
    ours, theirs = ((each.get("engine") or {}).get("reservoirs_m3", {}) for each in (result, base))
    slight_m3 = SHIFTED * base["demand_m3"]
    more = {name: (ours[name], usual_m3) for name, usual_m3 in theirs.items() if name in ours}
    shifted_m3 = sum(min(own_m3 - usual_m3, 0) for own_m3, usual_m3 in more.values())
    # With no other giving less, the extra water is only in the tanks or was short before.
    return {name: own for name, own in more.items() if min(own[0] - own[1], -shifted_m3) > slight_m3}


def _source_sentences(result: Fields, base: Fields) -> Iterator[str]:
    def words(volume_m3: float) -> str:
        return f"{'gives' if volume_m3 >= 0 else 'gets'} {amount(abs(volume_m3))} m³"

    for name, (own_m3, usual_m3) in _other_sources(result, base).items():
        yield (
            f"But reservoir {name} {words(own_m3)}, where under {base['controller']} it {words(usual_m3)}. "
            "The saving holds only if it can."
        )


def _verdict(summary: Fields, plant: Plant) -> tuple[Finding, list[Stat]]:
    """The cheapest controller that was in charge and does no more harm than the baseline, or the next best."""
    results, duration_s = summary["results"], summary["duration_s"]
    base = baseline(results)
    others = [result for result in results if result is not base]
    rivals = [result for result in others if result["controller"] != "optimum"] or others
    base_cost, currency = fair_cost(base), base.get("currency")

    def guarded(result: Fields) -> str:
        return guard_sentence(result["controller"], guard_share(result, plant, duration_s))

    if rivals and base["overflow_m3"] and not plant.pumps:
        best = min(rivals, key=lambda result: (bool(guarded(result)), result["overflow_m3"]))
        return _by_spills(best, base, duration_s, guarded(best))
    if not rivals or base_cost <= 0:
        return _alone(base, duration_s)

    def harmful(result: Fields) -> bool:
        return does_harm(result, base) or bool(other_harms(result))

    best = min(rivals, key=lambda r: (fair_cost(r) >= base_cost, bool(guarded(r)), harmful(r), fair_cost(r)))
    name, saved = best["controller"], base_cost * (saving(fair_cost(best), base_cost) or 0)
    share, word = abs(saved) / base_cost, "less" if saved >= 0 else "more"
    usual = not (guarded(best) or scenario_words(summary) or _other_sources(best, base))
    tone: Tone = "warning" if harmful(best) or guarded(best) else "good" if saved > 0 and usual else "plain"
    difference = f"{share:.1%} {word} than" if saved else "the same as"
    sentences = [
        guarded(best),
        f"{'That' if guarded(best) else name} cost {difference} {base['controller']} over {period(duration_s)}: "
        f"{money(fair_cost(best), currency)} against {money(base_cost, currency)}"
        + (
            ", at equal stored water."
            if "cost_at_equal_storage" in best
            else ", whatever each left in the tanks."
        ),
        _water_sentence(best, base),
        *(f"But {harm}" for harm in other_harms(best)),
        *_source_sentences(best, base),
    ]
    if best["starts"] > 1.5 * base["starts"] > 0:
        sentences.append(f"The pumps started {best['starts'] / base['starts']:.1f} times as often.")
    if name == "optimum":
        sentences.append("It knows all the flows in advance, so no station can run it.")
    if cheaper := [r["controller"] for r in rivals if fair_cost(r) < fair_cost(best) and not guarded(r)]:
        sentences.append(
            f"{', '.join(cheaper)} cost less still, but with more overflow, more spills or other harm."
        )
    stats = [
        Stat(f"{share:.1%}", f"{word} cost {'under the guard' if guarded(best) else f'with {name}'}", tone)
    ]
    if tone == "good" and name != "optimum" and duration_s >= 28 * 86_400:
        stats.append(Stat(money(saved * YEAR_S / duration_s, currency), "saved a year, at this rate"))
    if name != "optimum" and "share_of_possible" in best and not guarded(best):
        stats.append(Stat(f"{best['share_of_possible']:.0%}", "of the saving with perfect foresight"))
    stats += _water_stats(best, base)
    if None not in (margins_s := [least_time_to_spill_s(r) for r in (best, base)]):
        ours, theirs = (period(time_s or 0) for time_s in margins_s)
        stats.append(Stat(ours, f"least {margin_heading(plant).lower()}, against {theirs}"))
    return Finding("verdict", " ".join(filter(None, sentences)), tone), stats


def _stopped(stopped: Fields) -> Finding:
    text = f"Stopped under {stopped['controller']}, after {period(stopped['after_s'])} of {period(stopped['of_s'])}."
    apart = " Its result so far is kept apart, since it cannot be compared with a whole run."
    return Finding("stopped", text + apart * ("result" in stopped), "warning")


def caveats(summary: Fields) -> list[Finding]:
    """What a reader must know before any verdict."""
    found = [_stopped(summary["stopped"])] if "stopped" in summary else []
    if changes := scenario_words(summary):
        text = f"This is a scenario, with {changes}. Its figures are not those of ordinary running."
        faults = (fault_alarm(Fault.model_validate(each)) for each in summary["scenario"].get("faults", ()))
        if told := listed(
            dict.fromkeys(each.past_text[:-1].replace("The ", "the ", 1) for each in faults), 5
        ):
            text += f" For some or all of it, {told}."
        found.append(Finding("scenario", text, "warning"))
    return found


def _observed(summary: Fields) -> Finding:
    """The verdict of `drive`, which has nothing to compare with."""
    result = summary["results"][0]
    text = (
        f"Over {period(summary['duration_s'])}, the station pumped about {amount(result['pumped_m3'])} m³, "
        f"at an estimated cost of {money(result['cost'], result.get('currency'))}."
    )
    if result["followed"] is not None:
        text += f" It followed {result['controller']} for {percent(result['followed'], 0)} of that time."
    kinds = {alarm.kind for alarm in of_result(result)}
    if result.get("levels_restored") is not False and "stood_down" not in kinds:
        text += " Control is back with the PLC."
    return Finding("verdict", text, "warning" if kinds else "plain")


def _trial_alarms(verdict: Fields) -> list[Finding]:
    real = [Alarm(**each) for each in verdict["reality"]["alarms"]]
    found = [Finding(each.kind, each.past_text, each.priority, "In reality") for each in real]
    told = {finding.text for finding in found}
    return found + [Finding("notice", text, "warning") for text in verdict["alarms"] if text not in told]


def alarms_of(summary: Fields, plant: Plant) -> list[Finding]:
    """Each controller's alarms, the urgent ones first, and whatever it had to say for itself."""

    def own(result: Fields) -> Iterator[Finding]:
        name = result["controller"]
        replayed = "verdict" in summary and name == "real"  # the readings tell of it better
        for each in of_result(result):
            if each.kind == "rule" or not replayed:
                yield Finding(each.kind, each.past_text, each.priority, name)
        if sentence := guard_sentence("it", guard_share(result, plant, summary["duration_s"])):
            yield Finding("guard", sentence, "warning", name)
        if result.get("remark"):
            yield Finding("remark", result["remark"], "plain", name)

    found = _trial_alarms(summary["verdict"]) if "verdict" in summary else []
    found += [finding for result in summary["results"] for finding in own(result)]
    return sorted(found, key=lambda finding: ("bad", "warning", "plain").index(finding.tone))


def decision_of(verdict: Fields) -> Finding:
    decision = verdict["decision"]
    tone: Tone = "bad" if decision["action"].startswith("mend") else "warning"
    text = f"{decision['text']} Next step: {decision['next_step']}"
    return Finding("decision", text, "good" if decision["action"] == "go_ahead" else tone)


def findings(summary: Fields, plant: Plant) -> list[Finding]:
    """All that is said of one run, drive or shadow trial, in order. A stress test's are in report/stress.py."""
    if "verdict" in summary:
        return [decision_of(summary["verdict"]), *alarms_of(summary, plant)]
    verdict = _observed(summary) if "observed" in summary else _verdict(summary, plant)[0]
    return [*caveats(summary), verdict, *alarms_of(summary, plant)]


def claim_blocks(claims: list[Fields]) -> list[Block]:
    """A paper's claims. One that was not judged has no evidence either."""
    return [
        Callout(f"Not judged: {claim['claim']}")
        if claim["holds"] is None
        else Callout(
            f"{'Holds' if claim['holds'] else 'Does not hold'}: {claim['claim']} {claim['evidence']}",
            "good" if claim["holds"] else "bad",
        )
        for claim in claims
    ]


def alarm_blocks(found: list[Finding]) -> list[Block]:
    lines = [Cell(finding.line, finding.tone) for finding in found]
    first, rest = lines[:MOST_OPEN_ALARMS], lines[MOST_OPEN_ALARMS:]
    return [Bullets(first)] * bool(first) + [Folded(f"More alarms ({len(rest)})", [Bullets(rest)])] * bool(
        rest
    )


def headline(summary: Fields) -> list[Block]:
    """The findings of a run, with their figures, as a page shows them."""
    plant = Plant.model_validate(summary["plant_file"])
    verdict, stats = _verdict(summary, plant)
    callouts = [Callout(finding.text, finding.tone) for finding in (*caveats(summary), verdict)]
    return [*callouts, Stats(stats), *alarm_blocks(alarms_of(summary, plant))]
