"""The field build on its own clock, through the faults that a real station has."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import pumptwin
from plc_programs.modes import Mode

STORM = pumptwin.load_plant("storm-station")
MONDAY_S = 1_704_067_200


@cache
def program(kind):
    """The policy starts a pump at 2 m in the morning, and otherwise at 3.9 m. The switches start two by 3.5 m."""
    starts_mm = np.array([[[2000]], [[3900]]], np.int32)
    table = {
        "settings": np.array([[0.0, 0, 0], [1, 0, 0]]),
        "usual_m3s": np.zeros(2),
        "edges_m3s": np.array([9.0]),
    }
    table |= {"starts_mm": starts_mm, "stops_mm": starts_mm - 500}
    policy = pumptwin.Policy("planner", STORM, 0, {f"0.{name}": own for name, own in table.items()})
    source = replace(policy, settings={"cycle_s": 86_400}) if kind == "policy" else STORM
    return pumptwin.compile_program(pumptwin.export(source, field=True)["program.st"])


class Station:
    def __init__(self, kind="switches", start_s=MONDAY_S, pulses=True):
        self.plc, self.now_s, self.pulses = pumptwin.Machine(program(kind)), start_s, pulses
        self.plc.write("enable", True)

    def after(self, seconds, level_m=None):
        """The mode and the number of running pumps. Without `level_m`, the inputs stand still."""
        for _ in range(seconds):
            if level_m is not None:
                self.plc.write("tank1_raw", 13_107 + round(52_428 * level_m / 8) + self.now_s % 7 * 3)
                self.plc.write("io_pulse", self.now_s % 1000 * self.pulses)
            self.plc.scan(self.now_s * 10**9)
            self.now_s += 1
        assert self.plc.read("alarm") == (self.plc.read("mode") == Mode.FALLBACK)
        return self.plc.read("mode"), sum(self.plc.read(f"pump{number}_run") for number in (1, 2, 3))


def test_inputs_of_zero_at_power_up_start_nothing():
    station = Station()
    assert station.after(50) == (Mode.HOLDING, 0)
    assert station.after(300, 0.5) == (Mode.SWITCHES, 0)


@pytest.mark.parametrize(("pulses", "noticed_s"), [(True, 5), (False, 600)])
def test_dead_io_gives_an_alarm_and_staggered_starts(pulses, noticed_s):
    station = Station(pulses=pulses)
    assert station.after(1000, 2.5) == station.after(noticed_s - 1) == (Mode.SWITCHES, 0)
    assert station.after(10) == (Mode.HOLDING, 0)
    assert [station.after(10) for _ in range(3)] == [(Mode.FALLBACK, count) for count in (1, 2, 3)]
    assert station.after(1800) == (Mode.FALLBACK, 0)  # The well should be down to its stop level by now.
    assert station.after(1, 2.5) == (Mode.SWITCHES, 0)


def test_the_least_run_lasts_its_time_across_the_stopwatch_s_restart():
    station = Station()
    station.after(3500, 2)
    assert station.after(1, 3.2) == station.after(179, 0.5) == (Mode.SWITCHES, 1)
    assert station.after(1, 0.5) == (Mode.SWITCHES, 0)


@pytest.mark.parametrize(("hour", "running"), [(3, 1), (15, 0)])
def test_the_policy_runs_on_the_plc_s_own_clock_until_enable_is_off(hour, running):
    station = Station("policy", MONDAY_S + hour * 3600)
    assert station.after(40, 3.6) == (Mode.POLICY, running)
    station.plc.write("enable", False)
    assert station.after(1, 3.6) == (Mode.DISABLED, 2)


def test_the_switches_do_not_jump_in_before_the_policy_has_seen_a_level():
    station = Station("policy", MONDAY_S + 15 * 3600)
    assert station.after(2) == station.after(20, 3.6) == (Mode.HOLDING, 0)
    assert station.after(10, 3.6) == (Mode.POLICY, 0)


def test_a_clock_that_was_never_set_gives_the_switches_and_says_so():
    assert Station("policy", start_s=0).after(40, 3.6) == (Mode.NO_CLOCK, 2)


def test_the_clock_tags_overrule_the_plc_s_clock_until_they_stand_still():
    station = Station("policy", MONDAY_S + 3 * 3600)
    station.plc.write("clock", 15 * 60)
    station.plc.write("clock_valid", 1)
    assert station.after(170, 3.6) == (Mode.POLICY, 0)
    assert station.after(20, 3.6) == (Mode.NO_CLOCK, 2)


def test_the_checklist_says_that_the_switches_keep_no_operating_rule():
    plants = STORM, STORM.changed(rules={"well": {"max_running": 2}})
    checklists = [pumptwin.export(plant, field=True)["commissioning.md"] for plant in plants]
    assert ["do not keep them" in checklist for checklist in checklists] == [False, True]
