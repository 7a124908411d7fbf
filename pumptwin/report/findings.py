"""What a run showed, in plain words. A saving is never stated without what it cost in water."""

from collections.abc import Mapping
from typing import Any

from pumptwin.report.page import Block, Callout, Stat, Stats, Tone
from pumptwin.report.wording import amount, counted, period

Fields = Mapping[str, Any]  # of summary.json, or of one of its results

HARMS = ("overflow_m3", "shortfall_m3", "below_reserve_s")
YEAR_S = 365 * 86_400


def baseline(results: list[Fields]) -> Fields:
    """The result that the others are measured against: the real station, else `plc`, else the first."""
    named = {result["controller"]: result for result in results}
    return named.get("real") or named.get("plc") or results[0]


def is_worse(result: Fields, base: Fields, field: str) -> bool:
    """By more than timing explains: the level at which a storm happens to find the tank, and the hour."""
    if field == "spills":
        # The 12/24 rule counts one discharge as one or two, by when it begins.
        less_water = result["overflow_m3"] < base["overflow_m3"]
        return result[field] > base[field] + (max(1, base[field] // 10) if less_water else 0)
    return result[field] > base[field] * 1.01 + 1e-6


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


def _stored_water_warning(result: Fields, base: Fields) -> list[Block]:
    """Water left unpumped at the end is a cost put off, and in a short run it can pass for a saving."""
    unpumped_m3 = base["pumped_m3"] - result["pumped_m3"]
    extra_m3 = result.get("stored_change_m3", 0) - base.get("stored_change_m3", 0)
    worth = min(abs(extra_m3), unpumped_m3) * base["cost"] / (base["pumped_m3"] or 1)
    if not 0 < 0.05 * (base["cost"] - result["cost"]) < worth:
        return []
    return [
        Callout(
            f"{result['controller']} ended with {amount(abs(extra_m3))} m³ {'more' if extra_m3 > 0 else 'less'} "
            f"in store than {base['controller']}. Pumping that would cost about {amount(worth)}, so that much "
            "of the saving is only put off. A longer run makes this matter less.",
            "warning",
        )
    ]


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


def _alone(result: Fields, duration_s: float) -> list[Block]:
    harms = _harms(result)
    sentence = (
        f"Over {period(duration_s)}, {result['controller']} pumped {amount(result['pumped_m3'])} m³ with "
        f"{amount(result['energy_kwh'])} kWh"
    )
    priced = result["cost"] or not result["energy_kwh"]
    sentence += (
        f", at a cost of {amount(result['cost'])}. " if priced else ", on which no tariff put a price. "
    )
    water = f"It had {harms}." if harms else _water_sentence(result, result)
    stats = [Stat(amount(result["cost"]), "cost"), Stat(f"{amount(result['energy_kwh'])} kWh", "energy")]
    return [
        Callout(sentence + water, "warning" if harms else "plain"),
        Stats([*stats, *_water_stats(result, result)]),
    ]


def headline(summary: Fields) -> list[Block]:
    """The cheapest controller that does no more harm than the baseline; failing that, the cheapest."""
    results, duration_s = summary["results"], summary["duration_s"]
    base = baseline(results)
    others = [result for result in results if result is not base]
    rivals = [result for result in others if result["controller"] != "optimum"] or others
    if not rivals or base["cost"] <= 0:
        return _alone(base, duration_s)
    best = min(rivals, key=lambda r: (r["cost"] >= base["cost"], does_harm(r, base), r["cost"]))
    name, saved = best["controller"], base["cost"] - best["cost"]
    share, word = abs(saved) / base["cost"], "less" if saved >= 0 else "more"
    tone: Tone = "warning" if does_harm(best, base) else "good" if saved > 0 else "plain"
    difference = f"{share:.1%} {word} than" if saved else "the same as"
    sentences = [
        f"{name} cost {difference} {base['controller']} over {period(duration_s)}: "
        f"{amount(best['cost'])} against {amount(base['cost'])}.",
        _water_sentence(best, base),
    ]
    if best["starts"] > 1.5 * base["starts"] > 0:
        sentences.append(f"The pumps started {best['starts'] / base['starts']:.1f} times as often.")
    if name == "optimum":
        sentences.append("It knows all the flows in advance, so it is a yardstick that no station can run.")
    if cheaper := [result["controller"] for result in rivals if result["cost"] < best["cost"]]:
        sentences.append(
            f"{', '.join(cheaper)} cost less still, but with more overflow, more spills or less in reserve."
        )
    stats = [Stat(f"{share:.1%}", f"{word} cost with {name}", tone)]
    if saved > 0 and duration_s >= 28 * 86_400:
        stats.append(Stat(amount(saved * YEAR_S / duration_s), "saved a year, at this rate"))
    if name != "optimum" and "share_of_possible" in best:
        stats.append(Stat(f"{best['share_of_possible']:.0%}", "of the saving with perfect foresight"))
    return [
        Callout(" ".join(sentences), tone),
        Stats([*stats, *_water_stats(best, base)]),
        *_stored_water_warning(best, base),
    ]
