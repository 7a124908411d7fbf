"""The test of the model: does the level bend at each real switch as the twin says that it should?

A twin that replays the recorded actions on the inferred inflow follows the real level whatever the plant
file says, since the inflow has absorbed the error. But a real inflow does not jump whenever a pump
switches. So the twin's pump flows are scaled until it no longer does, and the scale should be 1.
Where a log has meters of flow or power, the twin must also meet those.
"""

import io
from typing import Any, NamedTuple

import numpy as np

from pumptwin.shadow.journal import Journal
from pumptwin.shadow.metered import MAIN_SHARE, TOLERATED, Metered
from pumptwin.shadow.samples import Samples
from pumptwin.shadow.steps import Steps, total_up_to
from twin.estimation.balance import MIN_READINGS, Balance, estimate_capacities
from twin.estimation.inflow import Inferred, volumes_m3
from twin.estimation.meters import Total
from twin.estimation.scales import flow_scales_m3s, mean_areas_m2, ratings_m3s, signs
from twin.estimation.sensors import MARGIN_M
from twin.model.plant import Plant
from twin.series import Flags, Floats

BESIDE_A_METER = 0.15  # by which the level may differ from a flow meter
EXCLUDED = 0.15  # an error of this size must lie outside the measurement's 95% interval
WORST_BACKWARD_SHARE = 0.10
WORST_REPLAY_SHARE = 0.03  # of a tank's height

# A smaller change of speed may just follow the inflow, as under level control, and so tells nothing.
_LEAST_SWITCH = 0.25
_BREAK_S = (
    6 * 3600
)  # so that no inflow is expected to carry on over a gap, or from one chosen day to the next
_READINGS_A_DAY, _DAYS = 1500, 21
_READINGS_A_SWITCH, _WIDEST_MS = 20, 120_000


class Readings(NamedTuple):
    """One row for each reading, with the interval that follows it. Columns are tanks, or pumps and valves."""

    lengths_s: Floats
    volumes_m3: Floats
    usable: Flags
    other_m3s: Floats  # what the links brought it, but for the switches of its own pumps
    settings: Floats  # the sum of a pump's switches so far, as a share of its rated flow
    doubts: Floats  # of the settings, since a switch may lie anywhere between two samples


def readings_of(plant: Plant, samples: Samples, steps: Steps, inferred: Inferred) -> bytes | None:
    """A day's evidence, thinned to what its switches need."""
    edges_ms, step_ms, ratings = steps.edges_ms, plant.step_ms, ratings_m3s(plant)
    changes = np.abs(np.diff(steps.settings, axis=0, prepend=steps.settings[:1]))
    changes[changes < _LEAST_SWITCH] = 0
    apart_ms = min(steps.usable.sum() * step_ms / (_READINGS_A_SWITCH * (changes.sum() + 1)), _WIDEST_MS)
    times_ms = samples["time_ms"]
    at = np.minimum((times_ms - edges_ms[0]) // step_ms, len(steps.usable) - 1)
    within = (times_ms >= edges_ms[0]) & (times_ms <= edges_ms[-1]) & steps.usable[at.clip(0)]
    read = np.flatnonzero(within & ~samples["interpolated"] & np.isfinite(samples["level_m"]).all(axis=1))
    read = read[np.unique(times_ms[read] // max(apart_ms, step_ms), return_index=True)[1][:_READINGS_A_DAY]]
    if len(read) < 2:
        return None
    times_ms, levels_m = times_ms[read], samples["level_m"][read]
    lengths_s = np.diff(times_ms) / 1000

    def means(values: Floats | Flags, widen_ms: int = 0) -> Floats:
        totals = [
            total_up_to(times_ms[1:] + widen_ms, edges_ms, each)
            - total_up_to(times_ms[:-1] - widen_ms, edges_ms, each)
            for each in values.T
        ]
        return np.column_stack(totals) * plant.step_s / lengths_s[:, None]

    # The part of each pump's flow that came in steps. The rest is taken as the twin has it.
    steps_m3s = np.diff(inferred.flows_m3s, axis=0, prepend=0)
    stepped_m3s = np.cumsum(
        steps_m3s * ((changes > 0) | np.diff(steps.usable, prepend=False)[:, None]), axis=0
    )
    # A switch at the very edge of an interval may belong to its neighbour.
    switched = (means(changes**2, step_ms // 2) + means(np.roll(changes, -1, axis=0) ** 2)) / 2
    doubt_s = max(steps.spacing_ms, step_ms) / 1000 / np.sqrt(12)
    doubts = (
        np.sqrt(np.maximum(switched, 0) * lengths_s[:, None] / plant.step_s) * doubt_s / lengths_s[:, None]
    )
    brims_m = [
        min([tank.height_m, *(weir.crest_m for weir in plant.weirs.values() if weir.source == name)])
        - MARGIN_M
        for name, tank in plant.tanks.items()
    ]
    clear = (levels_m < brims_m) & (levels_m > MARGIN_M)
    rows = Readings(
        lengths_s,
        np.column_stack(list(map(volumes_m3, plant.tanks.values(), levels_m.T))),
        clear[1:] & clear[:-1] & (means(~steps.usable[:, None]) < 1e-9),
        means(inferred.gained_m3s - (stepped_m3s * signs(plant)) @ (ratings > 0)),
        means(stepped_m3s) / np.maximum(ratings.sum(axis=1), 1e-12),
        doubts,
    )
    # The last reading's interval leads to another day.
    padded = [np.append(each, each[-1:], axis=0)[: len(read)] for each in rows]
    padded[Readings._fields.index("usable")][-1] = False
    np.savez(stream := io.BytesIO(), *padded)
    return stream.getvalue()


def _measure(plant: Plant, days: list[bytes]) -> tuple[Floats, Floats]:
    """Each pump's real flow over the twin's, and the standard error, which is infinite if nothing tells."""
    ratings = ratings_m3s(plant)
    ratios, errors = np.ones(len(ratings)), np.full(len(ratings), np.inf)
    if not days:
        return ratios, errors
    rows = Readings(
        *map(np.concatenate, zip(*(np.load(io.BytesIO(day)).values() for day in days), strict=True))
    )
    for tank, area_m2 in enumerate(mean_areas_m2(plant)):
        usable = rows.usable[:-1, tank]
        own = np.flatnonzero((ratings[:, tank] > 0) & (rows.doubts[:-1][usable] > 1e-6).any(axis=0))
        if not len(own) or usable.sum() < MIN_READINGS:
            continue
        steady = np.setdiff1d(np.flatnonzero(ratings[:, tank]), own)
        balance = Balance(
            times_s=np.append(0, np.cumsum(rows.lengths_s[:-1] + _BREAK_S * ~usable)),
            volumes_m3=rows.volumes_m3[:, tank],
            areas_m2=np.full(len(rows.lengths_s), area_m2),
            pumps=list(range(len(own))),
            settings=rows.settings[:-1, own],
            timing_sigma=rows.doubts[:-1, own],
            gains=np.tile(signs(plant)[own], (len(usable), 1)),
            metered_m3s=(
                rows.other_m3s[:, tank] + (rows.settings * signs(plant))[:, steady] @ ratings[steady, tank]
            )[:-1],
            usable=usable,
        )
        try:
            found = estimate_capacities([balance], ratings[own, tank])
        except np.linalg.LinAlgError:
            continue
        ratios[own], errors[own] = found.flows_m3s / ratings[own, tank], found.errors_m3s / ratings[own, tank]
    return ratios, errors


def _status(ratio: float, error: float, share: float) -> str:
    # A pump that seldom runs switches at the fronts of storms, where the inflow does come near to jumping.
    if abs(ratio - 1) > max(TOLERATED, (3 if share >= MAIN_SHARE else 5) * error):
        return "poor"
    return "good" if abs(ratio - 1) <= min(TOLERATED, EXCLUDED - 2 * error) else "untested"


def judge_model(journal: Journal, days: list[dict[str, Any]], real: dict[str, Any]) -> dict[str, Any]:
    """The verdict's `model_fit`. `real` is the result of the recorded actions."""
    plant, compared_s = journal.plant, max(sum(day["compared_s"] for day in days), 1e-9)
    ratios, errors = _measure(plant, journal.readings(_DAYS))
    moved_m3 = {name: pump["pumped_m3"] for name, pump in real["pumps"].items()} | real["links_m3"]
    meters = Metered([Total(**each) for each in journal.trial.get("metered", [])])
    # Rows of means blur each bend, by more than the standard error knows.
    beside_meter = BESIDE_A_METER * (2 if journal.trial.get("means") else 1)
    pumps, poor, untested = {}, meters.energy_problems(), []
    for (name, part), ratio, error in zip(
        plant.actuators.items(), ratios.tolist(), errors.tolist(), strict=True
    ):
        tank_m3 = sum(moved_m3[other] for other, each in plant.actuators.items() if each.tank == part.tank)
        share, told = moved_m3[name] / (tank_m3 or 1), np.isfinite(error)
        status = _status(ratio, error, share)
        found = f"{ratio:.0%} (give or take {2 * error:.0%}) of the flow in the plant file"
        # A flow meter goes before the level, unless they differ so far that it or the tank's area is wrong.
        meter = meters.of_flow(name) if abs(ratio - 1) <= max(beside_meter, 3 * error) else None
        if meter:
            status = "good" if meters.agrees(meter) else "poor"
            ratio, error, told = meter.metered / (meter.twin or 1e-9), 0.0, True
        pumps[name] = {
            "tested_by": "meter" if meter else "level" if told else None,
            "status": status,
            "flow_ratio": ratio if told else None,
            "standard_error": error if told else None,
            "share_of_pumping": share,
        }
        if status == "poor" and meter:
            poor.append(f"Column {meter.header!r} shows {ratio:.0%} of the flow in the plant file.")
        elif status == "poor":
            poor.append(f"The level shows that {name} moves {found}.")
        elif status == "untested" and share >= MAIN_SHARE:
            doubt = f"The level shows only that {name} moves {found}."
            untested.append(
                doubt if told else f"{name} has not switched where the level could show its flow."
            )
    # Between two samples, a pump can move the level this far without anyone knowing when.
    unseen_m = max(day["spacing_s"] for day in days) * flow_scales_m3s(plant) / mean_areas_m2(plant)
    tanks = {}
    for index, (name, tank) in enumerate(plant.tanks.items()):
        backward = sum(day["backward_s"][index] for day in days) / compared_s
        error_m = float(np.sqrt(sum(day["replay_error_m2s"][index] for day in days) / compared_s))
        tanks[name] = {"impossible_flow_share": backward, "replay_error_m": error_m}
        if backward > WORST_BACKWARD_SHARE:
            poor.append(
                f"For {backward:.0%} of the time, {name} has a flow that the plant file cannot explain."
            )
        if error_m > max(WORST_REPLAY_SHARE * tank.height_m, 0.1, unseen_m[index]):
            poor.append(
                f"Under the recorded actions, the twin misses the level of {name} by {error_m:.2f} m."
            )
    if not any(pump["status"] == "good" for pump in pumps.values()) and not untested:
        untested.append("No pump has switched often enough to show its flow.")
    status = "poor" if poor else "untested" if untested else "good"
    return {
        "status": status,
        "problems": list(dict.fromkeys(poor or untested)),
        "pumps": pumps,
        "tanks": tanks,
        "pumped_m3": meters.sums("flow"),
        "energy_kwh": meters.sums("power"),
        "remarks": meters.remarks(),
    }
