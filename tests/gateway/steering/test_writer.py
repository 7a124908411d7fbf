import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from gateway.links.link import LinkError
from gateway.signals import Signals
from gateway.steering.writer import steers_by_levels
from plc_programs.errors import ProgramError
from plc_programs.tags import TagMap
from tests.gateway.if_then_plc import IfThenPlc, Killed
from tests.plc_programs.random_plants import hard_conditions, random_plant
from twin.conditions import generated
from twin.errors import InputError, RunError
from twin.model.plant import load_plant
from twin.model.scenario import Scenario
from twin.outside import Inbox
from twin.simulation import Twin

STORM, SUPPLY = load_plant("storm-station"), load_plant("supply-reservoir")
ROTATING = STORM.changed(
    pumps={"p3": {"start_level_m": None, "stop_level_m": None}},
    duty={"set": {"pumps": ["p1", "p2", "p3"], "stagger_s": 20}},
)
OFF, FIRST = [0, 0, 0], [1, 0, 0]


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("PUMPTWIN_STATE", str(tmp_path))
    monkeypatch.setattr("gateway.steering.writer.SCAN_S", 0)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # The machine survives these crashes.
    return tmp_path


class Station:
    def __init__(self, plant=STORM, least_gap_m=0.27, scenario=None, **keys):
        self.plc = IfThenPlc(plant, least_gap_m, **keys)
        self.twin = Twin(plant, generated(plant, "2d", scenario=scenario), Inbox(plant, every_step=True))

    def run(self, writer, settings, steps=1):
        for _ in range(steps):
            observation = self.twin.observe()
            if writer:
                writer.send(settings, observation)
            self.twin.apply(runs := self.plc.scan(observation))
        return runs


@pytest.mark.parametrize(
    ("plant", "keys"),
    [
        (STORM, {"unit": "mm"}),
        (STORM, {"unit": "ft", "scale": 0.1, "offset": -1.03}),
        (SUPPLY, {"unit": "cm"}),
        (SUPPLY, {"unit": "m", "type": "float64"}),
        (ROTATING, {"unit": "cm"}),
    ],
)
def test_killed_at_any_moment_it_leaves_working_levels_and_the_next_start_restores_them(plant, keys):
    station, noise = Station(plant, **keys), random.Random(1)
    plc, dirty = station.plc, 0
    plc.levels = {name: each.value for name, each in plc.read(plc.levels).items()}
    plc.originals = dict(plc.levels)
    for _ in range(20):
        writer, plc.requests_to_live = plc.writer(writes_per_day=1000), noise.randrange(1, 70)
        with suppress(Killed):  # The PLC checks the range, the gap and the order after each write.
            while True:
                station.run(writer, [noise.random() for _ in plant.actuators], noise.randrange(1, 9))
        writer._record.close()  # as the system does for a process that dies
        assert writer.control.who != "other"
        dirty += plc.levels != plc.originals
    plc.writer().close()
    assert dirty > 10 and plc.levels == pytest.approx(plc.originals)


@pytest.mark.parametrize("seed", range(12, 18))
def test_any_plant_keeps_working_levels_through_faults_and_failed_writes(seed):
    plant, noise = random_plant(seed), random.Random(seed)
    plc, twin = (
        IfThenPlc(plant, type="float64"),
        Twin(plant, hard_conditions(plant, seed, 200), Inbox(plant, True)),
    )

    def fail_at_times(name, value):
        if noise.random() < 0.1:
            raise noise.choice([LinkError, RunError])("No.")
        return value

    plc.on_write, writer = fail_at_times, plc.writer(recorded=False)
    while observation := twin.observe():  # The PLC checks its levels after each write.
        writer.send([noise.random() for _ in plant.actuators], observation)
        twin.apply(plc.scan(observation))
    assert plc.written and writer.control.who != "other"
    plc.on_write = lambda name, value: value
    writer.close()
    assert plc.levels == pytest.approx(plc.originals, abs=0.0005)


@pytest.mark.parametrize("plant", [STORM, SUPPLY, ROTATING])
def test_the_plc_runs_as_many_pumps_as_are_asked_for_and_nothing_is_written_in_between(plant, state):
    station, count = Station(plant), len(plant.pumps)
    writer = station.plc.writer()
    for wanted in (1, 0, 2, 1, 0):
        settings = [0] * (count - wanted) + [1] * wanted
        station.run(writer, settings, 8)
        writes, runs = len(station.plc.written), station.run(writer, settings, 8 if wanted else 30)
        assert (sum(runs) == wanted) if plant.duty else (runs == settings)
        assert len(station.plc.written) <= writes + 1 and writer.following
    assert list(state.glob("*.json"))
    writer.close()
    assert station.plc.levels == station.plc.originals and not list(state.glob("*.json"))


def test_what_the_plc_would_do_anyway_is_not_written():
    station = Station()
    station.run(writer := station.plc.writer(), OFF, 50)
    writer.close()
    assert not station.plc.written


@pytest.mark.parametrize("settings", [OFF, [1, 1, 1]])
def test_an_agent_that_never_relents_does_not_make_pumps_cycle_at_an_edge(settings):
    station = Station()
    station.run(station.plc.writer(), settings, 1440)
    result = station.twin.result()
    assert result.tanks["well"].min_level_m > 0.9 and result.tanks["well"].max_level_m < 4.02
    assert result.starts <= 20 and len(station.plc.written) <= 15


def test_a_pump_is_not_stopped_within_its_minimum_run_nor_started_within_its_rest():
    station = Station()
    writer, asked = station.plc.writer(), []
    for step in range(70):
        asked.append(station.run(writer, [1 - step % 2, 0, 0])[0])
    runs = "".join(str(int(each)) for each in asked)
    assert runs.startswith("1" * 6) and runs[:30].count("01") == 0 and runs.count("01") == 2


def test_a_change_of_pump_at_the_top_never_runs_two():
    station = Station()
    writer = station.plc.writer()
    while station.run(writer, OFF) == OFF:
        pass
    runs = [station.run(writer, [0, 1, 0]) for _ in range(90)]
    assert max(map(sum, runs)) == 1 and runs[-1] == [0, 1, 0]


def test_an_operators_change_stays_and_the_agent_stands_down():
    station = Station()
    station.run(writer := station.plc.writer(), [1, 1, 0], 3)
    station.plc.levels["p1.start_level"] = 2.6
    station.run(writer, [1, 1, 1], 3)
    writes = len(station.plc.written)
    station.run(writer, [0, 0, 1], 20)
    assert writer.control.who == "other" and "p1.start_level to 2.6 m" in writer.control.why
    writer.close()
    assert station.plc.levels == station.plc.originals | {"p1.start_level": 2.6}
    assert len(station.plc.written) == writes


def test_a_level_is_not_put_back_across_one_that_an_operator_set():
    station = Station()
    station.run(writer := station.plc.writer(), OFF, 150)
    assert (start := station.plc.levels["p1.start_level"]) > 3.9
    station.plc.levels["p1.stop_level"] = 3.2
    station.run(writer, OFF, 2)
    writer.close()
    assert (station.plc.levels["p1.start_level"], station.plc.levels["p1.stop_level"]) == (start, 3.2)


def test_a_change_made_after_a_crash_is_kept():
    station = Station()
    station.run(writer := station.plc.writer(), [1, 1, 0], 3)
    writer._record.close()
    station.plc.levels["p2.start_level"] = 3.3
    station.run(writer := station.plc.writer(), OFF)
    assert station.plc.levels == station.plc.originals | {"p2.start_level": 3.3}
    station.run(writer, OFF)
    assert writer.control.who == "agent"


def test_a_change_after_a_crash_in_mid_write_is_not_taken_for_a_clamp():
    station = Station()
    writer, station.plc.requests_to_live = station.plc.writer(), 3
    with pytest.raises(Killed):
        station.run(writer, FIRST)
    writer._record.close()
    assert station.plc.levels["p1.start_level"] < 2
    station.plc.levels["p1.start_level"] = 2.8
    station.plc.writer().close()
    assert station.plc.levels["p1.start_level"] == 2.8


@pytest.mark.parametrize("settings", [OFF, [1, 1, 1]])
def test_a_range_as_wide_as_the_tank_still_leaves_levels_that_the_water_can_pass(settings):
    station = Station(STORM.changed(tanks={"well": {"operating_range_m": [0, 8]}}))
    station.run(station.plc.writer(), settings, 750)
    assert min(station.plc.levels.values()) == 0.8 or max(station.plc.levels.values()) == 7.2
    assert not station.twin.result().overflow_m3


def clamp(name, value):
    return min(value, 3.2) if name == "p1.start_level" else value


def refuse(name, value):
    if clamp(name, value) != value:
        raise RunError("The PLC refused function 16.")
    return value


@pytest.mark.parametrize("on_write", [clamp, refuse])
def test_a_plc_that_limits_a_level_is_steered_within_its_limit(on_write):
    station = Station()
    station.plc.on_write, writer, alarms = on_write, station.plc.writer(), set()
    for settings in [OFF] * 15 + [FIRST, OFF] * 10:
        station.run(writer, settings, 10)
        alarms.update(writer.alarms)
    assert writer.control.who == "agent" and any("The PLC" in alarm for alarm in alarms)
    assert 3 < station.plc.levels["p1.start_level"] <= 3.2 and writer.writes < 40
    writer.close()
    assert station.plc.levels == station.plc.originals


def test_a_level_that_the_program_overwrites_is_soon_left_alone():
    station = Station()
    station.plc.on_write = lambda name, value: station.plc.originals[name]
    station.run(writer := station.plc.writer(), FIRST, 70)
    assert writer.writes < 15 and not writer.following
    assert "kept p1.start_level at 3 m" in writer.alarms[0]


@pytest.mark.parametrize("lands", [False, True])
def test_a_write_without_an_answer_is_no_operators_change(lands):
    station, failed = Station(), []

    def fail_once(name, value):
        if not failed:
            failed.append({name: value})
            raise LinkError("timed out")
        return value

    station.plc.on_write, writer = fail_once, station.plc.writer()
    station.run(writer, FIRST)
    station.plc.levels |= failed[0] if lands else {}
    assert station.run(writer, FIRST, 3) == FIRST and writer.control.who == "agent"


def test_levels_that_cannot_be_put_back_are_named_and_wait_for_the_next_start():
    station = Station()
    station.run(writer := station.plc.writer(), FIRST, 2)
    station.plc.down = True
    writer.close()
    assert "Set p1.start_level to 3 m" in writer.alarms[0]
    station.plc.down = False
    station.plc.writer().close()
    assert station.plc.levels == station.plc.originals


@pytest.mark.parametrize("trouble", ["a second Ctrl-C", "a slow PLC"])
def test_leaving_is_not_cut_short(trouble, monkeypatch):
    station, clock = Station(), SimpleNamespace(now_s=0.0, sleep=lambda seconds: None)
    clock.monotonic, presses = lambda: clock.now_s, [KeyboardInterrupt] * 2 * (trouble != "a slow PLC")
    monkeypatch.setattr("gateway.steering.writer.time", clock)
    station.run(writer := station.plc.writer(), OFF, 150)
    station.run(writer, [1, 1, 1], 10)

    def write(name, value):
        if presses:
            raise presses.pop()
        clock.now_s += 11 * (trouble == "a slow PLC")
        return value

    station.plc.on_write = write
    writer.close()
    assert writer.restored and station.plc.levels == station.plc.originals and not presses


def test_zeros_at_start_up_are_not_taken_for_levels():
    station = Station()
    station.run(writer := station.plc.writer(), FIRST, 2)
    kept, station.plc.levels = station.plc.levels, dict.fromkeys(station.plc.levels, 0.0)
    station.run(writer, FIRST, 2)
    assert writer.control.who == "plc"
    station.plc.levels = kept
    writer.close()
    assert station.plc.levels == station.plc.originals


def test_when_a_levels_writes_are_used_up_the_originals_go_back():
    station = Station()
    writer = station.plc.writer(writes_per_day=4)
    for settings in [FIRST, OFF] * 8:
        station.run(writer, settings, 20)
    assert writer.control.who == "plc" and "4 writes a day" in writer.control.why
    assert station.plc.levels == station.plc.originals and station.plc.written.count("p1.start_level") <= 5


def test_while_a_pump_is_tripped_the_station_has_its_own_levels():
    trip = {"kind": "trip", "pump": "p2", "at": "5min", "duration": "5min"}
    station = Station(scenario=Scenario.model_validate({"faults": [trip]}))
    station.run(writer := station.plc.writer(), FIRST, 14)
    assert writer.control.who == "plc" and station.plc.levels == station.plc.originals
    station.run(writer, FIRST, 10)
    assert writer.control.who == "agent"


@pytest.mark.parametrize(
    ("levels", "cause"),
    [((1.0, 3.0), "does not fit a pump that empties"), ((30.0, 10.0), "Check the tag map")],
)
def test_levels_that_make_no_sense_are_left_alone(levels, cause):
    station = Station()
    station.plc.levels |= dict(zip(("p1.start_level", "p1.stop_level"), levels, strict=True))
    station.run(writer := station.plc.writer(), FIRST, 3)
    assert cause in writer.control.why and not station.plc.written


def test_without_a_granted_range_it_keeps_to_the_levels_that_the_plc_really_uses():
    station = Station()
    station.plc.levels |= {"p2.start_level": 3.1, "p3.start_level": 3.2}
    station.run(station.plc.writer(), OFF, 200)
    assert station.plc.written and max(station.plc.levels.values()) == 3.2


def test_a_second_run_on_one_plc_is_refused_and_so_is_a_spoilt_record(state):
    station = Station()
    station.run(writer := station.plc.writer(), FIRST)
    with pytest.raises(RunError, match="Another pumptwin"):
        station.plc.writer()
    writer._record.close()
    next(state.glob("*.json")).write_text("{")
    with pytest.raises(InputError, match="cannot be read"):
        station.plc.writer()


@pytest.mark.parametrize(("lacking", "cause"), [("p2.stop_level", "needs both"), ("p2.run", "p2.running")])
def test_a_map_with_too_little_to_steer_by_is_refused(lacking, cause):
    tags = {name: tag for name, tag in IfThenPlc(STORM).tags.tags.items() if name != lacking}
    with pytest.raises(ProgramError, match=cause):
        steers_by_levels(Signals(STORM, TagMap(tags=tags)))
