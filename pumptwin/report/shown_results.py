"""The results as the terminal and the pages tabulate them, without any figure that would mislead."""

from typing import Any

from pumptwin.report.findings import MOST_GUARDED, Fields, guard_share
from twin.model.plant import Plant

ONLY_COMPARED = (
    "The real spills are those of the whole trial. All else covers only the time that could be compared."
)
_PRICED = ("cost", "demand_cost", "cost_at_equal_storage", "energy_kwh")


def unclaimed(summary: Fields) -> list[str]:
    """The candidates of a shadow trial whose costs would suggest a saving that the trial does not claim."""
    candidates = summary["verdict"]["candidates"] if "verdict" in summary else ()
    return [each["controller"] for each in candidates if each["saving"] is None]


def saving_words(result: Fields) -> str:
    """Of one of `shown_results`."""
    return f"{result['saving']:.1%}" + " (the guard's)" * result.get("guarded", False)


def _spills_apart(results: list[Fields]) -> list[Fields]:
    """Only the real station's `spills` cover the whole trial, so no candidate's may stand beside them."""

    def compared(fields: Fields) -> dict[str, Any]:
        return {"spills_compared" if key == "spills" else key: value for key, value in fields.items()}

    real, *candidates = results
    return [real] + [
        compared(each) | {"tanks": {name: compared(tank) for name, tank in each["tanks"].items()}}
        for each in candidates
    ]


def shown_results(summary: Fields, plant: Plant) -> list[Fields]:
    """The results, with the guard's marked `guarded`, and no cost or energy for an `unclaimed` candidate."""

    def unpriced(fields: Fields) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if key not in _PRICED}

    names, results = unclaimed(summary), summary["results"]
    if "verdict" in summary:
        results = _spills_apart(results)
    return [
        unpriced(result) | {"pumps": {name: unpriced(pump) for name, pump in result["pumps"].items()}}
        if result["controller"] in names
        else {**result, "guarded": guard_share(result, plant, summary["duration_s"]) > MOST_GUARDED}
        for result in results
    ]
