"""The one decision that a trial supports, and the step that follows from it."""

import math
from typing import Any, NamedTuple

from pumptwin.shadow.fit import EXCLUDED
from pumptwin.shadow.metered import MAIN_SHARE
from pumptwin.shadow.periods import CAUSES, EXCUSED
from twin.model.plant import Plant
from twin.units import DAY_S
from twin.wording import counted, listed

Fields = dict[str, Any]

SHORTEST_S = 70 * 3600  # three days, less a restart or two
LEAST_AVAILABILITY = 0.75
MOST_MORE_DAYS = 90  # a saving that takes longer to show is too small to wait for


class Decision(NamedTuple):
    action: str  # go_ahead, watch_longer, mend_plant_file, mend_data or keep_present
    text: str
    next_step: str
    more_days: int | None = None


def _watch(more_s: float, why: str) -> Decision:
    days = min(max(math.ceil(more_s / DAY_S), 1), MOST_MORE_DAYS)
    step = "Run the same command with a longer --duration, which resumes the trial, or give it a longer log."
    return Decision("watch_longer", f"Watch for {counted(days, 'more day')}. {why}", step, days)


def _mend_plant(plant: Plant, fit: Fields) -> Decision:
    changes = []
    for name, part in plant.actuators.items():
        if (found := fit["pumps"][name])["status"] == "poor":
            flow_m3s, ratio = getattr(part, "flow_m3s", None), found["flow_ratio"]
            plain = flow_m3s and not getattr(part, "head_curve", None)
            to = f"from {flow_m3s:g} to about {flow_m3s * ratio:.2g} m3/s" if plain else f"to {ratio:.0%}"
            changes.append(f"the flow of {name} {to}")
    step = "Run pumptwin calibrate on a log of this station"
    if changes:
        step += f", or change {listed(changes)}. If the flows are right, the tank's area is wrong"
    else:
        step += ", and check the tanks' sizes, the pumps' efficiencies and that no pipe or flow is missing"
    text = "Mend the plant file. Its twin does not match the station, so no saving can be judged."
    return Decision("mend_plant_file", text, f"{step}. Then begin a new trial.")


def _mend_data(data: Fields) -> Decision:
    lost_s = {cause: seconds for cause, seconds in data["left_out_s"].items() if cause not in EXCUSED}
    step = "Poll or log the pumps more often, and begin a new trial."
    if data["availability"] < LEAST_AVAILABILITY and lost_s:
        cause = CAUSES[max(lost_s, key=lost_s.__getitem__)].format(part="a tank or pump")
        step = f"Put right what lost the most time: {cause[0].lower()}{cause[1:]}. Then carry on watching."
    return Decision("mend_data", "Mend the readings. They are too poor to judge a saving by.", step)


def _times_to_test(fit: Fields) -> float:
    """How many times longer the trial must be. An error falls with the root of the time."""
    return max(
        (
            (2 * pump["standard_error"] / max(EXCLUDED - abs(pump["flow_ratio"] - 1), 0.05)) ** 2
            for pump in fit["pumps"].values()
            if pump["status"] == "untested"
            and pump["standard_error"]
            and pump["share_of_pumping"] >= MAIN_SHARE
        ),
        default=2,
    )


def decide(plant: Plant, data: Fields, fit: Fields, candidates: list[Fields]) -> Decision:
    """From the parts of the verdict that have those names."""
    compared_s = data["compared_s"]
    short = compared_s < SHORTEST_S
    if fit["status"] == "poor":
        return _mend_plant(plant, fit)
    if len(data["problems"]) > short:
        return _mend_data(data)
    if short:
        return _watch(SHORTEST_S - compared_s, "A verdict needs 3 days that can be compared.")
    if fit["status"] != "good":
        why = "The pumps have not switched often enough to test the plant file."
        return _watch(compared_s * (_times_to_test(fit) - 1), why)
    if saving := [each for each in candidates if each["finding"] == "saves"]:
        name = max(saving, key=lambda each: each["saving"])["controller"]
        step = f"Run pumptwin stress on {name}. If it passes, give it the pumps while an operator watches."
        return Decision(
            "go_ahead", f"Go ahead with {name}. It saved money with no harm in the time compared.", step
        )
    waits_s = {
        each["controller"]: compared_s * ((1 - each["saving_interval"][0] / each["saving"]) ** 2 - 1)
        for each in candidates
        if each["finding"] == "no_difference" and each["saving"] > 0.005
    }
    if waits_s and min(waits_s.values()) <= MOST_MORE_DAYS * DAY_S:
        name = min(waits_s, key=waits_s.__getitem__)
        return _watch(waits_s[name], f"{name} may save money, but the days differ too much to be sure.")
    step = "Train a candidate on this station's own inflow and tariff, and begin a new trial."
    return Decision(
        "keep_present", "Keep the present controller. No candidate saves money without harm.", step
    )
