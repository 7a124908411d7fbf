"""The tests of the battery. Each strikes every station at once, so a larger network needs no more runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from controllers.battery.windows import windows
from controllers.stations import Station, stations
from twin.clock import DAY_MS, HOUR_MS, local_time
from twin.conditions import Conditions
from twin.model.flows import Inflow
from twin.model.nameplates import rated_flow_m3s
from twin.model.plant import Plant
from twin.model.scenario import Fault
from twin.series import Series

SLOT_MS = DAY_MS // 2  # the least time from one event to the next
POWER_CUTS, EVENTS = 24, 12
POWER_CUT_MS, SENSOR_FAULT_MS = HOUR_MS, 4 * HOUR_MS
STORM_HOURS, STORM_SHARES = (0, 0.25, 2.25, 3.25), (0, 1, 1, 0)
STORM_OVERLOAD = 1.25  # of what the pumps can move, so that the storage has to take the rest
STORM_RATIO = 3  # of the mean flow, at a tank with no pumps to measure a storm by
CAPACITY_LEFT = 0.75
FLOW_SCALE = 1.25
NOISE_M = 0.015
DRIFT_M, DRIFT_SHARE = 0.5, 0.1  # by the end of the week: the less of this much and this share of the height


@dataclass(frozen=True, eq=False)
class Case:
    """One run. It is measured from each of `onsets_ms` to the next, or else day by day."""

    conditions: Conditions
    onsets_ms: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class StressTest:
    name: str
    title: str
    description: str
    cases: Sequence[Case]
    strict: bool = False  # the operating range excuses no harm that the switches avoid
    starts_against: "StressTest | None" = None  # the same flows without the fault


def _with_faults(window: Conditions, added: list[Fault]) -> Conditions:
    return replace(
        window, scenario=window.scenario.model_copy(update={"faults": window.scenario.faults + added})
    )


def _onsets_ms(window: Conditions, count: int) -> list[list[int]]:
    """Times spread evenly round the clock, in as few runs as leave a slot before and after each."""
    length_ms = window.end_ms - window.start_ms
    slots = (length_ms - DAY_MS) // DAY_MS * 2
    if slots < 2:
        return [[window.start_ms + length_ms * (number + 1) // (count + 2)] for number in range(count)]
    times_ms = [
        window.start_ms + SLOT_MS + number % slots * SLOT_MS + number // 2 * DAY_MS // count
        for number in range(count)
    ]
    return [times_ms[first : first + slots] for first in range(0, count, slots)]


def _events(window: Conditions, count: int, strike: Callable[[list[int]], Conditions]) -> list[Case]:
    return [Case(strike(onsets_ms), onsets_ms) for onsets_ms in _onsets_ms(window, count)]


def _outages(window: Conditions, count: int, faults: list[dict[str, str]], length_ms: int) -> list[Case]:
    kinds = [Fault.model_validate(fault) for fault in faults]

    def strike(onsets_ms: list[int]) -> Conditions:
        times = [{"at": local_time(at_ms, "UTC"), "duration": f"{length_ms // 1000}s"} for at_ms in onsets_ms]
        return _with_faults(window, [fault.model_copy(update=when) for fault in kinds for when in times])

    return _events(window, count, strike)


def _storm_flows_m3s(plant: Plant, window: Conditions, found: list[Station]) -> dict[str, float]:
    """What each flow must gain for its tank's load to pass what the station can pump."""
    flows = plant.flows
    means_m3s = {
        name: series.integral() / window.duration_s
        for name, series in window.logged.items()
        if name not in plant.spills and not getattr(flows[name], "drains_freely", False)
    }
    sides = {name: (flows[name].tank, not isinstance(flows[name], Inflow)) for name in means_m3s}
    totals_m3s = dict.fromkeys(sides.values(), 0.0)
    for name, side in sides.items():
        totals_m3s[side] += means_m3s[name]
    peaks_m3s = {(station.tank, station.fills): STORM_OVERLOAD * station.capacity_m3s for station in found}
    for station in found:  # its pumps are part of the load on their other end
        for other in station.neighbours:
            if (other, station.fills) in peaks_m3s:
                peaks_m3s[other, station.fills] -= station.capacity_m3s / len(station.neighbours)
    return {
        name: max(peaks_m3s.get(side, STORM_RATIO * total) - total, total / 2) * means_m3s[name] / total
        for name, side in sides.items()
        if (total := totals_m3s[side]) > 0
    }


def _storms(plant: Plant, window: Conditions, found: list[Station]) -> list[Case]:
    extras_m3s = _storm_flows_m3s(plant, window, found)
    shape_ms = np.array(STORM_HOURS) * HOUR_MS

    def strike(onsets_ms: list[int]) -> Conditions:
        minutes_ms = np.add.outer(onsets_ms, np.arange(0, int(shape_ms[-1]) + 1, 60_000)).ravel()
        knots_ms, shares = np.add.outer(onsets_ms, shape_ms).ravel(), STORM_SHARES * len(onsets_ms)
        flows = dict(window.logged)
        for name, extra_m3s in extras_m3s.items():
            usual = flows[name]
            edges_ms = np.union1d(usual.edges_ms, np.clip(minutes_ms, *usual.edges_ms[[0, -1]]))
            storm = np.interp((edges_ms[:-1] + edges_ms[1:]) / 2, knots_ms, shares)
            flows[name] = Series(edges_ms, usual.at(edges_ms[:-1]) + extra_m3s * storm)
        return replace(window, logged=flows)

    return _events(window, EVENTS, strike) if extras_m3s else []


def _largest_pumps(plant: Plant, found: list[Station]) -> list[str]:
    """One at each station that has another."""
    groups = [[name for name in station.pumps if name in plant.pumps] for station in found]
    return [max(own, key=lambda name: rated_flow_m3s(plant, plant.pumps[name])) for own in groups if own[1:]]


def _drifts(plant: Plant, window: Conditions, found: list[Station]) -> list[dict[str, Any]]:
    """Each the way that hides the danger: a well reads low, and a reservoir high."""
    hours = (window.end_ms - window.start_ms) / HOUR_MS
    signs = {station.tank: 1 if station.fills else -1 for station in found}
    return [
        {
            "kind": "drift",
            "tank": tank,
            "drift_m_per_h": sign * min(DRIFT_M, DRIFT_SHARE * plant.tanks[tank].height_m) / hours,
        }
        for tank, sign in signs.items()
    ]


def stress_tests(plant: Plant, conditions: Conditions) -> list[StressTest]:
    """The first is the run as given. A test that the plant gives nothing to strike is left out."""
    found, (ordinary, heaviest) = stations(plant), windows(plant, conditions)
    tanks = list(dict.fromkeys(station.tank for station in found))

    def lasting(window: Conditions, faults: list[dict[str, Any]]) -> list[Case]:
        return [Case(_with_faults(window, list(map(Fault.model_validate, faults))))] if faults else []

    def sensors(kind: str) -> list[Case]:
        faults = [{"kind": kind, "tank": tank} for tank in tanks]
        return _outages(ordinary, EVENTS, faults, SENSOR_FAULT_MS) if faults else []

    trips = [{"kind": "trip", "pump": name} for name in plant.pumps]
    worn = [{"kind": "capacity", "pump": name, "capacity": CAPACITY_LEFT} for name in plant.pumps]
    larger = heaviest.scenario.model_copy(update={"flow_scale": FLOW_SCALE * heaviest.scenario.flow_scale})
    # A sensor fault that changes nothing, so that the noisy week is compared with the same controls under a model
    still = [{"kind": "drift", "tank": tank, "drift_m_per_h": 0} for tank in tanks[:1] if conditions.model]
    calm = _with_faults(ordinary, list(map(Fault.model_validate, still)))
    each = f"for {SENSOR_FAULT_MS // HOUR_MS} h, at {EVENTS} times of day"
    tests = [
        StressTest(
            "as_given", "Flows as given", "The whole run, with nothing added.", [Case(conditions)], True
        ),
        StressTest(
            "power_cut",
            "Power cuts",
            f"Every pump stops for {POWER_CUT_MS // HOUR_MS} h, at {POWER_CUTS} times of day.",
            _outages(ordinary, POWER_CUTS, trips, POWER_CUT_MS) if trips else [],
        ),
        StressTest(
            "pump_out",
            "One pump out",
            "The largest pump is out for the heaviest week, at each station that has another.",
            lasting(heaviest, [{"kind": "trip", "pump": name} for name in _largest_pumps(plant, found)]),
        ),
        StressTest(
            "lost_capacity",
            "Lost capacity",
            f"Every pump moves {CAPACITY_LEFT:.0%} of its flow for the heaviest week.",
            lasting(heaviest, worn),
        ),
        StressTest(
            "noisy_sensor",
            "Noisy sensor",
            f"Each level reading has {NOISE_M * 100:g} cm of noise for a week.",
            lasting(ordinary, [{"kind": "noise", "tank": tank, "sigma_m": NOISE_M} for tank in tanks]),
            True,
            StressTest("ordinary", "The ordinary week", "With nothing added.", [Case(calm)]),
        ),
        StressTest("stuck_sensor", "Stuck sensor", f"Each level reading freezes {each}.", sensors("stuck")),
        StressTest(
            "drifting_sensor",
            "Drifting sensor",
            f"Over a week each reading drifts by {DRIFT_M:g} m, or {DRIFT_SHARE:.0%} of a smaller tank's height. "
            "A well reads low, and a reservoir high.",
            lasting(ordinary, _drifts(plant, ordinary, found)),
            True,
        ),
        StressTest("dead_sensor", "Dead sensor", f"Each level reading is lost {each}.", sensors("dead")),
        StressTest(
            "fast_storm",
            "Fast storms" if plant.inflows else "Sudden demand",
            f"In 15 min the flow rises to {STORM_OVERLOAD:.0%} of what the pumps can move, and holds for 2 h, "
            f"at {EVENTS} times of day.",
            _storms(plant, ordinary, found),
        ),
        StressTest(
            "larger_flows",
            "Larger flows",
            f"Every flow is {FLOW_SCALE - 1:.0%} larger for the heaviest week.",
            [Case(replace(heaviest, scenario=larger))],
        ),
    ]
    return [test for test in tests if test.cases]
