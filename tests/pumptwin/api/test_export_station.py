from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import pumptwin
from controllers.guard import Guard
from controllers.network.equal_filling import equal_filling
from controllers.network.topology import feeders
from controllers.other_stations import with_switches
from controllers.stations import program_limits_m
from plc_programs.wiring import BAD_LEVEL, RAW_EMPTY, RAW_FULL
from tests.controllers.network.plants import GATES, PUMPS, STORM_PUMP, rain
from tests.controllers.network.test_training import trained
from twin.model.scenario import Fault, Scenario
from twin.simulation import simulate

PLANTS = {
    "gates": GATES.changed(valves={"west_gate": {"widest_setting": 0.6}}),
    "pumps": PUMPS.changed(
        duty={name: {"pumps": [f"{name}_1", f"{name}_2"], "stagger_s": 90} for name in ("east", "west")},
        outfalls={"river": "brook"},
        pumps={"west_storm": STORM_PUMP | {"from": "west"}},
        rules={"west": {"max_flow_m3s": 0.05}},
    ),
}
FAULTS = [
    Fault(kind="dead", tank="last", at="1862min", duration="2h"),
    Fault(kind="dead", tank="east", at="55h", duration="1h"),
]


@cache
def policy_for(kind):
    """With equal filling as its rule, so that what it does is known."""
    plant = PLANTS[kind]
    policy, found = trained(plant, start_weight=0.3), feeders(plant)
    return replace(
        policy,
        arrays={
            **policy.arrays,
            "network.terms": np.array([equal_filling(plant, each).terms for each in found]),
        },
        settings={**policy.settings, "network_tanks": [list(each.tanks) for each in found]},
    )


@pytest.mark.parametrize(("kind", "tank"), [("gates", "west"), ("pumps", "east"), ("pumps", "west")])
def test_a_stations_own_program_decides_as_the_policy_does_there(kind, tank, tmp_path):
    plant, policy = PLANTS[kind], policy_for(kind)
    pumptwin.export(policy, station=tank, out=tmp_path)
    conditions = replace(rain(plant, 0, days=3, peak_m3s=0.08), scenario=Scenario(faults=FAULTS))
    elsewhere = [name for name, part in plant.actuators.items() if part.tank != tank]
    ours, theirs = (
        simulate(plant, conditions, each, trace=True)
        for each in (
            with_switches(Guard(policy).routine(plant), elsewhere),
            pumptwin.program_controller(plant, tmp_path / "program.st", tmp_path / "program.tags.toml"),
        )
    )
    assert ours.trace.frame().drop("^.*requested$").equals(theirs.trace.frame().drop("^.*requested$"))
    assert f"{elsewhere[-1]}, so the plant file's level switches ran it" in theirs.notes["remark"]


def test_a_tank_that_shuts_its_own_inlet_may_be_filled_to_its_top_unless_it_has_a_high_float():
    plant = pumptwin.import_swmm(Path(__file__).parents[2] / "controllers/supply/booster.inp").plant
    name, tank = next(iter(plant.tanks.items()))
    roomy = plant.changed(tanks={name: {"operating_range_m": (0, tank.height_m)}})
    low_m, high_m = program_limits_m(roomy)[name]
    assert low_m > tank.reserve_m and high_m > tank.height_m
    floated = roomy.changed(tanks={name: {"high_float_m": 0.99 * tank.height_m}})
    assert program_limits_m(floated)[name][1] < 0.99 * tank.height_m


def test_under_hil_the_other_stations_run_on_their_switches(tmp_path):
    pumptwin.export(PUMPS, station="west", out=tmp_path)
    conditions = rain(PUMPS, 0, days=1)
    files = {"program": tmp_path / "program.st", "tags": tmp_path / "program.tags.toml"}
    (linked,) = pumptwin.hil(PUMPS, conditions=conditions, **files).results
    assert linked.pumps == pumptwin.compare(PUMPS, conditions, "plc").results[0].pumps
    with pytest.raises(pumptwin.ProgramError, match="leaves out east_1 and east_2"):
        pumptwin.hil(PUMPS, controllers="equal-filling", conditions=conditions, **files)


class WestGate:
    """Its field build, scanned once a minute. With the others' tanks as they are sent, the rule shuts it."""

    def __init__(self):
        self.files = pumptwin.export(policy_for("gates"), station="west", field=True, stale_after="3min")
        self.plc, self.minute = pumptwin.Machine(pumptwin.compile_program(self.files["program.st"])), 0
        self.write(
            enable=1, clock_valid=1, tank1_mm=3500, tank3_mm=3500, tank2_raw=(RAW_EMPTY + RAW_FULL) // 2
        )

    def write(self, **words):
        for name, value in words.items():
            self.plc.write(name, value)

    def run(self, minutes, pulses=("tank1_pulse", "tank3_pulse")):
        """The opening and `stale` in each minute."""
        seen = []
        for _ in range(minutes):
            self.write(clock=self.minute, io_pulse=self.minute + 1, **dict.fromkeys(pulses, self.minute + 1))
            self.write(tank2_raw=self.plc.read("tank2_raw") + 20 * (-1) ** self.minute)
            self.plc.scan(self.minute * 60 * 10**9)
            seen.append((self.plc.read("valve2_setting"), self.plc.read("stale")))
            self.minute += 1
        return seen


SHUT, ALONE, WAITING = (0, 0), (500, 1), (500, 0)


def test_a_frozen_link_is_noticed_and_the_rule_returns_with_the_next_control_interval():
    gate = WestGate()
    assert gate.run(10, pulses=()) == [ALONE] * 10  # what the registers held at power-up
    assert gate.run(10) == [SHUT] * 10  # levels that truly stand still
    assert gate.run(7, pulses=["tank1_pulse"]) == [SHUT] * 2 + [ALONE] * 5
    assert gate.run(5) == [WAITING] * 3 + [SHUT] * 2
    assert gate.plc.read("mode") == 3


@pytest.mark.parametrize("words", [{"tank3_mm": BAD_LEVEL}, {"tank3_mm": 0, "tank3_pulse": 0}])
def test_a_bad_level_or_cleared_registers_are_stale_at_once(words):
    gate = WestGate()
    assert gate.run(7)[-1] == SHUT
    gate.write(**words)
    assert gate.run(1, pulses=["tank1_pulse"]) == [ALONE]


def test_a_station_sends_its_own_level_only_while_it_is_good():
    gate = WestGate()
    gate.run(2)
    assert gate.plc.read("tank2_sent") == 2000
    gate.write(tank2_raw=100)
    gate.run(1)
    assert gate.plc.read("tank2_sent") == BAD_LEVEL


def test_the_header_and_the_commissioning_list_name_the_levels_that_it_needs():
    files = WestGate().files
    assert (
        "It needs the levels of east, last from elsewhere" in files["program.st"].split("FUNCTION_BLOCK")[0]
    )
    assert "| last | `%MW7` | `%MW8` | 4200 |" in files["commissioning.md"]
    assert "east_gate" not in "".join(files.values())


@pytest.mark.parametrize(
    ("options", "words"),
    [({"station": "last"}, "no station at a tank called last"), ({"stale_after": "2d"}, "from 1 s to a day")],
)
def test_a_tank_without_a_station_or_an_endless_wait_is_refused(options, words):
    with pytest.raises(pumptwin.InputError, match=words):
        pumptwin.export(GATES, **options)
