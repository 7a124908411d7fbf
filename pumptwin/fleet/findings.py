"""What a study found, for the terminal, summary.json and the page alike."""

from collections.abc import Sequence

from pumptwin.fleet.design import BASELINE
from pumptwin.fleet.ranking import best_of_each, is_guarded, is_harmful
from pumptwin.fleet.work import Row
from pumptwin.report.findings import OTHER_HARMS, Finding, guard_sentence
from twin.wording import amount, counted, money

MOST_NAMED = 3


def safe_savings(ranking: Sequence[Row]) -> list[Row]:
    """Each station's best controller, if it clearly saves, by itself and with no harm. The most money first."""
    best = [row for row in best_of_each(ranking) if (row["saving_low"] or 0) > 0]
    safe = [row for row in best if not is_harmful(row) and not is_guarded(row)]
    return sorted(safe, key=lambda row: -row["saved_per_year"])


def harm_sentence(row: Row) -> str:
    """Empty if there was none."""
    if not is_harmful(row):
        return ""
    others = " and ".join(words for kind, words in OTHER_HARMS.items() if kind in row["worse_in"])
    text = f"At {row['plant']}, {row['controller']} did {'harm' if others else f'more harm than {BASELINE}'}"
    text += f" in {row['harmful_cases']} of {counted(row['cases'], 'case')}." if row["harmful_cases"] else "."
    text += f" It {others}." if others else ""
    if worst := row.get("worst_overflow"):
        ours, theirs = worst["overflow_m3"], worst["baseline_m3"]
        times = f", {ours / theirs:.3g} times as much" if ours >= 2 * theirs > 0 else ""
        text += f" The worst overflowed {amount(ours)} m³ against {amount(theirs)} m³{times}."
    return text


def _verdict(ranking: Sequence[Row]) -> Finding:
    if not (safe := safe_savings(ranking)):
        return Finding("verdict", "No controller clearly saves money without doing harm.", "warning")
    stations = counted(len({row["plant"] for row in ranking}), "station")
    text = f"At {len(safe)} of {stations} a controller clearly saves money and does no harm."
    currencies = dict.fromkeys(row.get("currency") for row in safe)
    for currency in currencies:
        top = next(row for row in safe if row.get("currency") == currency)
        among = f" of those in {currency or 'no named currency'}" if len(currencies) > 1 else ""
        text += (
            f" {top['plant']} saves most{among}: {money(top['saved_per_year'], currency)} a year "
            f"({top['saving']:.1%}) with {top['controller']}."
        )
    return Finding("verdict", text, "good")


def study_findings(ranking: Sequence[Row]) -> list[Finding]:
    """For the rows of one set of faults: the verdict, then the larger savings that it passed over, and why."""
    kept = {row["plant"]: row["saving"] for row in safe_savings(ranking)}
    passed_over = [
        row
        for row in sorted(ranking, key=lambda row: -row["saved_per_year"])
        if (row["saving"] or 0) > kept.get(row["plant"], 0) and row["controller"] != "optimum"
    ]
    cautions = [Finding("harm", harm_sentence(row), "warning") for row in passed_over if is_harmful(row)]
    cautions += [
        Finding("guard", guard_sentence(row["controller"], row["guard_share"]), "warning", row["plant"])
        for row in passed_over
        if is_guarded(row)
    ]
    if rest := len(cautions[MOST_NAMED + 1 :]):
        cautions[MOST_NAMED:] = [
            Finding("harm", f"{rest + 1:,} more savings are passed over likewise.", "warning")
        ]
    return [_verdict(ranking), *cautions]


def findings_by_faults(ranking: Sequence[Row]) -> dict[str, list[Finding]]:
    names = dict.fromkeys(row["faults"] for row in ranking)
    return {name: study_findings([row for row in ranking if row["faults"] == name]) for name in names}
