"""Several controllers' verdicts as plain data, test by test."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from controllers.battery.verdict import Outcome, Verdict
from twin.clock import local_time
from twin.errors import InputError
from twin.model.plant import Plant
from twin.model.storage import storages

_TOTALS = ("overflow_m3", "spills", "shortfall_m3", "below_reserve_s", "starts")


def _when(plant: Plant, time_ms: float) -> str:
    return local_time(int(time_ms), plant.timezone).isoformat()


def _closest_tank(plant: Plant, outcomes: list[Outcome]) -> int:
    """The one that came nearest to its limit under any controller, for its height. Then, that lost most."""
    spells = np.concatenate([outcome.spells for outcome in outcomes])
    left = [
        (
            (
                own["lowest_m"].min() - storage.limit_m
                if storage.filled
                else storage.limit_m - own["highest_m"].max()
            )
            / tank.height_m,
            -own["overflow_m3"].sum() - own["shortfall_m3"].sum(),
        )
        for own, tank, storage in zip(spells.T, plant.tanks.values(), storages(plant).values(), strict=True)
    ]
    return left.index(min(left))


def _test(plant: Plant, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    first = next(iter(outcomes.values()))
    test, conditions = first.test, first.test.cases[0].conditions
    if not len(first.spells):
        raise InputError(
            f"The run has too little data for the test '{test.title}'. Give it a week if you can."
        )
    row = _closest_tank(plant, list(outcomes.values()))
    tank, storage = list(storages(plant).items())[row]
    results = []
    for name, outcome in outcomes.items():
        levels_m = outcome.spells["lowest_m" if storage.filled else "highest_m"][:, row]
        results.append(
            {
                "controller": name,
                "grade": outcome.grade,
                **{key: sum(getattr(result, key) for result in outcome.results) for key in _TOTALS},
                "rule_breaches": {
                    rule: sum(result.rule_breaches[rule] for result in outcome.results)
                    for rule in outcome.results[0].rule_breaches
                },
                "dry_s": max(
                    (sum(result.pumps[pump].dry_s for result in outcome.results) for pump in plant.pumps),
                    default=0,
                ),
                "harmful_events": outcome.harmful_events,
                "closest_level_m": float(levels_m.min() if storage.filled else levels_m.max()),
                "event_levels_m": levels_m.tolist() if outcome.events else [],
                "tanks": {
                    tank: {"grade": outcome.grades[tank], "reason": reason}
                    for tank, reason in outcome.reasons.items()
                },
                "moved_to": outcome.moved,
                "last_error": outcome.last_error,
            }
        )
    return {
        "name": test.name,
        "title": test.title,
        "description": test.description,
        "from": _when(plant, conditions.start_ms),
        "to": _when(plant, conditions.end_ms),
        "events": [_when(plant, time_ms) for time_ms in first.spells["start_ms"][: first.events, 0]],
        "closest_tank": tank,
        "results": results,
    }


def describe(plant: Plant, verdicts: Mapping[str, Verdict]) -> dict[str, Any]:
    """What summary.json holds under `stress`. The verdicts, by controller, are of one battery."""
    by_test = zip(*(verdict.outcomes for verdict in verdicts.values()), strict=True)
    return {
        "passed": {name: verdict.passed for name, verdict in verdicts.items()},
        "tests": [_test(plant, dict(zip(verdicts, outcomes, strict=True))) for outcomes in by_test],
    }
