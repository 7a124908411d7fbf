"""Where a candidate's advice differs from what was done, and where the inflow is new to it."""

from typing import Any

import numpy as np

from pumptwin.shadow.journal import Advised
from pumptwin.shadow.periods import Period, longest
from pumptwin.shadow.steps import Steps
from twin.estimation.blind_spots import runs
from twin.estimation.scales import flow_scales_m3s, ratings_m3s
from twin.model.plant import Plant
from twin.series import Floats

LISTED = 10
_SAME_SHARE = 0.1  # of a pump's flow
_DRIFT_MARGIN = 0.05  # of a pump's flow
_DRIFT_STEPS = 30


def agreement(plant: Plant, steps: Steps, advice: list[Advised]) -> dict[str, Any]:
    """Two controllers agree if they move as much water at each tank, whichever pumps they take."""
    ratings, edges_ms = ratings_m3s(plant), steps.edges_ms
    # Advice is given at the first sample of a step.
    standing = np.searchsorted([each.time_ms for each in advice], edges_ms[1:]) - 1
    advised = steps.usable & (standing >= 0)
    if not advised.any():
        return {"advised_s": 0, "agreed_s": 0, "disagreements": []}
    more_m3s = (np.array([each.settings for each in advice])[standing] - steps.settings) @ ratings
    differs = (np.abs(more_m3s) > _SAME_SHARE * flow_scales_m3s(plant)) & advised[:, None]
    found = []
    for tank, name in enumerate(plant.tanks):
        totals_m3 = np.append(0, np.cumsum(more_m3s[:, tank])) * plant.step_s
        spells = np.concatenate([runs(differs[:, tank] & (sign * more_m3s[:, tank] > 0)) for sign in (1, -1)])
        volumes_m3 = np.diff(totals_m3[spells]).ravel()
        for place in np.argsort(-np.abs(volumes_m3))[:LISTED]:
            first, last = spells[place]
            found.append(
                {
                    "start_ms": int(edges_ms[first]),
                    "end_ms": int(edges_ms[last]),
                    "tank": name,
                    "level_m": round(float(steps.levels_m[first, tank]), 3),
                    "more_pumped_m3": float(volumes_m3[place]),
                    "real": _own(plant, name, steps.settings[first].tolist()),
                    "advised": _own(plant, name, advice[standing[first]].settings),
                    "reason": _reason(
                        advice, standing[first], edges_ms[first], steps.spacing_ms + plant.step_ms
                    ),
                }
            )
    return {
        "advised_s": int(advised.sum()) * plant.step_s,
        "agreed_s": int((advised & ~differs.any(axis=1)).sum()) * plant.step_s,
        "disagreements": largest(found),
    }


def _reason(advice: list[Advised], standing: int, time_ms: int, within_ms: float) -> str:
    """A real switch shows only in the sample after it, and the same advice was then explained afresh."""
    same = [each for each in advice[standing : standing + 2] if each.settings == advice[standing].settings]
    return same[-1].reason if same[-1].time_ms - time_ms <= within_ms else same[0].reason


def _own(plant: Plant, tank: str, settings: list[float]) -> dict[str, float]:
    parts = zip(plant.actuators.items(), settings, strict=True)
    return {name: setting for (name, part), setting in parts if part.tank == tank}


def largest(disagreements: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(disagreements, key=lambda each: -abs(each["more_pumped_m3"]))[:LISTED]


def drift(plant: Plant, steps: Steps, sustained_m3s: Floats, trained_m3s: Floats | None) -> dict[str, Any]:
    """The time outside the range of its training, and the spells that are long enough for an alarm."""
    if trained_m3s is None:
        return {"untrained_s": 0, "drifts": []}
    margins_m3s = _DRIFT_MARGIN * flow_scales_m3s(plant)
    sides = {
        "below": (sustained_m3s < trained_m3s[:, 0] - margins_m3s) & steps.usable[:, None],
        "above": (sustained_m3s > trained_m3s[:, 1] + margins_m3s) & steps.usable[:, None],
    }
    spells = [
        Period(int(steps.edges_ms[first]), int(steps.edges_ms[last]), side, name)
        for side, outside in sides.items()
        for name, flags in zip(plant.tanks, outside.T, strict=True)
        for first, last in runs(flags)
        if last - first >= _DRIFT_STEPS
    ]
    outside = (sides["below"] | sides["above"]).any(axis=1)
    return {"untrained_s": int(outside.sum()) * plant.step_s, "drifts": longest(spells, 2 * LISTED)}


def drift_alarm(candidate: str, tank: str) -> str:
    return f"Drift: the flow at {tank} is outside the range that {candidate} was trained on."
