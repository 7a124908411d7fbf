import math

import numpy as np
import pytest

import pumptwin
from pumptwin.report.alarms import Alarm, AlarmRules, notice, of_result
from pumptwin.report.events import events_of
from tests.pumptwin.shadow.stations import STORM, reading
from twin.model.scenario import Scenario
from twin.observation import Observation

RULES = AlarmRules(STORM)


def texts(alarms):
    return [alarm.text for alarm in alarms]


def test_all_is_quiet_in_ordinary_running():
    assert RULES.standing(reading(3.9, [1, 1, 0])) == []


def test_an_observation_and_a_poll_raise_the_same_alarms_with_the_spill_first():
    poll = reading(7.99, [0, 0, 1], modes=(0, 2, 1))._replace(tripped=[True, False, False])
    poll.enter(observation := Observation(STORM), 1_700_000_000_000, 0)
    others = [notice("Prices are late")]
    assert RULES.standing(observation, others) == RULES.standing(poll, others)
    assert texts(RULES.standing(poll, others)) == [
        "well is spilling.",
        "p1 has tripped.",
        "p3 is in hand.",
        "p2 is out of service.",
        "Prices are late.",
    ]


@pytest.mark.parametrize(
    ("level_m", "options", "told"),
    [
        (0, {}, ["p2 is running dry."]),
        (math.nan, {}, ["The level sensor of well is dead."]),
        (math.nan, {"frozen": [True]}, ["The level of well is frozen, or nothing flows."]),
        (math.nan, {"link_up": False}, ["The link to the PLC is down."]),
    ],
)
def test_one_cause_raises_one_alarm(level_m, options, told):
    assert texts(RULES.standing(reading(level_m, [0, 1, 0]), **options)) == told


def test_a_weir_spills_above_its_crest_and_a_reserve_is_watched():
    weir = {"from": "well", "crest_m": 6, "width_m": 2}
    rules = AlarmRules(STORM.changed(weirs={"cso": weir}, tanks={"well": {"reserve_m": 0.5}}))
    flags = rules.flags([[0.4], [0.5], [6], [6.001]], np.zeros((4, 3)))
    assert flags["spill"].ravel().tolist() == [False, False, False, True]
    assert flags["reserve"].ravel().tolist() == [True, False, False, False]


def test_an_empty_tank_cannot_meet_its_demand():
    rules = AlarmRules(STORM.changed(demands={"town": {"from": "well", "flow_m3s": 0.1}}))
    assert texts(rules.standing(reading(0, [0, 0, 0]))) == ["well cannot meet its demand."]
    assert rules.standing(reading(0.1, [0, 0, 0])) == RULES.standing(reading(0, [0, 0, 0])) == []


def test_spells_that_lie_close_are_one():
    starts_ms, flags = np.arange(8) * 10, {"spill": np.array([[1, 1, 0, 1, 0, 0, 0, 1]], bool).T}
    spill = Alarm("spill", "well")
    assert RULES.spells(flags, starts_ms, starts_ms + 10, 10) == [(0, 40, spill), (70, 80, spill)]
    assert len(RULES.spells(flags, starts_ms, starts_ms + 10)) == 3


def test_the_events_of_a_run_add_up_to_its_totals():
    trips = [{"kind": "trip", "pump": pump, "at": "2h", "duration": "9h"} for pump in STORM.pumps]
    summary = pumptwin.run(STORM, duration="1d", scenario=Scenario(faults=trips), trace=True)
    *faults, spill = events_of(summary.to_dict(), STORM, summary.trace())
    start_ms = summary.conditions.start_ms
    assert [event.spell[:2] for event in faults] == [(start_ms + 7_200_000, start_ms + 39_600_000)] * 3
    assert spill.spilled_m3 == pytest.approx(summary["plc"].overflow_m3) and spill.spilled_m3 > 0
    assert spill.spell.end_ms == pytest.approx(start_ms + 39_600_000, abs=60_000)


def test_many_stations_share_one_alarm_that_names_the_worst():
    tanks = {f"t{number}": {"overflow_m3": number} for number in range(50)}
    (alarm,) = of_result({"tanks": tanks, "spills": 49})
    assert alarm.past_text == "t49, t48, t47 and 46 more spilled 1,225 m³ in 49 spills."


def test_a_broken_rule_is_an_alarm():
    summary = pumptwin.run(STORM.changed(rules={"well": {"min_running": 1}}), duration="1d").to_dict()
    (alarm,) = of_result(summary["results"][0])
    assert alarm.past_text.startswith("well broke the rule min_running")
