import json
import os
import signal
import threading
from pathlib import Path

import pytest

from controllers.switches import LevelSwitches
from gateway.linked_plc import LinkedPlc
from gateway.links.registry import connect
from gateway.remote_plant import PlantReader, RemotePlant
from plc_programs.compiler import compile_program, load_program
from plc_programs.errors import ProgramError
from plc_programs.modes import Mode
from plc_programs.tags import Tag, TagMap, load_tags
from pumptwin.api.drive import drive
from pumptwin.api.export import default_tags, program_text
from pumptwin.api.hil import hil
from pumptwin.api.run import run
from pumptwin.report.alarms import AlarmRules, of_mode
from tests.gateway.adding_plc import running
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.recorders import ModbusRecorder
from twin.conditions import generated
from twin.errors import InputError, RunError
from twin.loop import Loop
from twin.model.plant import load_plant
from twin.model.scenario import Scenario
from twin.simulation import Twin

EXAMPLE = Path(__file__).parents[3] / "examples" / "level_switches.st"
ANY_PORT = "modbus://127.0.0.1:0"


def supervisor(plant):
    return running(compile_program(program_text(plant, supervisor=True)), ANY_PORT)


@pytest.mark.parametrize(("name", "death_s"), [("poster", 40), ("poster", 47), ("storm-station", 3000)])
def test_when_the_agent_dies_in_a_storm_the_plc_takes_over_and_spills_no_more(name, death_s):
    plant = load_plant(name)
    storm = Scenario.model_validate({"flow_scale": 1.4 if name == "poster" else 4.5})
    conditions, tags = generated(plant, 400 * plant.step_s, scenario=storm), default_tags(plant)
    death_ms, followed_ms = conditions.start_ms + death_s * 1000, []
    with (
        supervisor(plant) as plc,
        connect(plc.urls[0], tags) as link,
        connect(plc.urls[0], tags) as agent_link,
    ):
        agent = RemotePlant(plant, agent_link, poll_s=1e-6)

        twin = Twin(plant, conditions)
        for observation in Loop(twin, LinkedPlc(plant, link)):
            if link.read(["following"])["following"].value:
                followed_ms.append(observation.time_ms)
            if observation.time_ms < death_ms:  # It keeps the tank high, and never says goodbye.
                level_m = agent.observe().levels_m[0]
                agent.apply(float(level_m > 0.7 * next(iter(plant.tanks.values())).height_m))
            elif observation.time_ms < death_ms + plant.step_ms:
                state = twin.snapshot()
    alone = Twin(plant, conditions, LevelSwitches())
    alone.restore(state, controller=False)
    alone.run()
    assert death_ms - 10 * plant.step_ms <= max(followed_ms) < death_ms + min(3 * plant.step_ms, 10_000)
    assert twin.result().overflow_m3 <= alone.result().overflow_m3


class Steady:
    def __init__(self, proxy=None):
        self.proxy, self.calls = proxy, 0

    def decide(self, observation):
        self.calls += 1
        if self.calls == 10:
            self.proxy.down = True
            threading.Timer(0.3, setattr, (self.proxy, "down", False)).start()
        if self.calls == 40:
            raise KeyboardInterrupt
        return 0.45


def test_drive_rides_out_a_lost_link_and_hands_back_on_ctrl_c(tmp_path):
    plant, events, stop = load_plant("poster"), [], threading.Event()
    tags = default_tags(plant)
    with supervisor(plant) as plc, connect(plc.urls[0], tags) as link, FaultProxy(plc.urls[0]) as proxy:
        twin = Twin(plant, generated(plant, "1h"), LinkedPlc(plant, link, speed=25))

        def station():
            while not stop.is_set():
                twin.run(until_ms=twin.time_ms + 1)

        twin.run(until_ms=twin.time_ms + 1)
        (thread := threading.Thread(target=station)).start()
        try:
            options = {"allow_writes": True, "interval": 0.01, "guard": False, "on_event": events.append}
            warm_up = Scripted({12: send(signal.SIGINT)})  # The twin would not wait while code compiles.
            drive(plant, proxy.url, warm_up, **options)
            seen = drive(plant, proxy.url, Steady(proxy), **options)
        finally:
            stop.set()
            thread.join()
        assert [each.value for each in link.read(["heartbeat", "pump.setpoint"]).values()] == [0, 0.45]
    assert "The link to the PLC is down." in events
    seen.save(tmp_path / "out")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["interruptions"] >= 1
    assert summary["gap_s"] > 3
    assert summary["results"][0]["followed"] > 0.3
    assert 0.45 in seen.trace()["pump.applied"]
    assert "Over time" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_drive_needs_leave_to_write_and_sends_nothing_while_it_sees_no_level():
    with supervisor("poster") as plc:
        with pytest.raises(InputError, match="--allow-writes"):
            drive("poster", plc.urls[0], "plc")
        with pytest.raises(RunError, match="its register is zero"):
            drive("poster", plc.urls[0], "plc", allow_writes=True, duration=0.1, interval=0.02)
        assert plc.load("holding", 1024, 20) == [0] * 20


def test_without_its_own_map_another_program_gets_no_write():
    with running(load_program(EXAMPLE), ANY_PORT) as plc:
        plc.store("holding", 1024, [2500])  # where the default map has the level too
        before = plc.load("holding", 1024, 40)
        with pytest.raises(ProgramError, match="own map with --tags"):
            drive("storm-station", plc.urls[0], "plc", allow_writes=True, duration=0.2, interval=0.02)
        assert plc.load("holding", 1024, 40) == before


class Scripted:
    """It asks for the first pump, and on each call does what `script` has under that number."""

    every_step = True

    def __init__(self, script):
        self.script, self.calls = script, 0

    def decide(self, observation):
        self.calls += 1
        self.script.get(self.calls, list)()
        return [1.0] + [0.0] * (len(observation.applied) - 1)


def send(number):
    return lambda: os.kill(os.getpid(), number)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_on_a_signal_the_original_levels_go_back(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PUMPTWIN_STATE", str(tmp_path))
    tags, seen = load_tags(EXAMPLE.with_suffix(".tags.toml")), []
    with running(load_program(EXAMPLE), ANY_PORT) as plc:
        plc.store("holding", 1024, [2500])
        look = lambda: seen.extend((plc.load("coil", 0, 3), len(list(tmp_path.glob("*.json")))))  # noqa: E731
        agent = Scripted({4: look, 5: send(getattr(signal, name))})
        options = {"allow_writes": True, "interval": 0.01, "duration": 20, "guard": False}
        result = drive("storm-station", plc.urls[0], agent, tags=tags, **options).result
        assert plc.load("holding", 1034, 6) == [3000, 1000, 3500, 1500, 4000, 2000]
    assert seen == [[1, 0, 0], 1] and agent.calls == 5 and not list(tmp_path.glob("*.json"))
    assert result.notes == {"level_writes": 2, "levels_restored": True}


class Cheapskate:
    def decide(self, observation):
        return [float(observation.price_per_kwh < 0.2), float(observation.price_per_kwh < 0.2), 0.0]


def test_by_its_levels_a_plain_program_keeps_within_three_points_of_the_direct_saving():
    own, direct = run("storm-station", ["plc", Cheapskate()], duration="1d").results
    files = {"program": EXAMPLE, "tags": EXAMPLE.with_suffix(".tags.toml")}
    (steered,) = hil("storm-station", Cheapskate(), duration="1d", **files).results
    assert 0 < steered.notes["level_writes"] < 60
    assert direct.cost < 0.95 * own.cost and abs(steered.cost - direct.cost) < 0.03 * own.cost


SETPOINTS = TagMap(
    tags={
        "tank.level": Tag(at="40001", unit="mm"),
        "pump.setpoint": Tag(at="40002", scale=0.001),
        "heartbeat": Tag(at="40003"),
    }
)


def drive_recorder(plc, script, events):
    options = {"allow_writes": True, "interval": 0.01, "duration": 20, "guard": False}
    agent = Scripted(script | {15: send(signal.SIGINT)})
    return drive("poster", plc.url, agent, tags=SETPOINTS, on_event=events.append, **options)


def test_drive_rides_out_a_refused_write():
    refused, events = [], []
    with ModbusRecorder({0: [9000, 0, 0]}, refused_functions=refused) as plc:
        seen = drive_recorder(plc, {3: lambda: refused.append(16), 5: refused.clear}, events)
        assert len(plc.writes) == 15 and plc.get(1, 2) == [1000, 0]
    assert "A write failed" in seen.result.alarms[0] and "All is well again." in events


def test_drive_stands_down_for_a_second_writer_and_leaves_its_heartbeat_alone():
    with ModbusRecorder({0: [9000, 0, 0]}) as plc:
        seen = drive_recorder(plc, {3: lambda: plc.set(1, [300]), 6: lambda: plc.set(2, [777])}, [])
        assert len(plc.writes) == 5 and plc.get(2) == [777]
    assert "stood down" in seen.result.alarms[0] and "writing pump.setpoint" in seen.result.alarms[1]
    findings = [(each["kind"], each["text"]) for each in seen.to_dict()["findings"]]
    assert findings[0][0] == "verdict" and "the station pumped about" in findings[0][1]
    assert findings[1:] == list(zip(("stood_down", "steering"), seen.result.alarms, strict=True))


def test_drive_does_not_start_beside_a_live_heartbeat():
    with ModbusRecorder({0: [9000, 0, 41]}) as plc, pytest.raises(RunError, match="Another program"):
        try:
            drive_recorder(plc, {3: lambda: plc.set(2, [42])}, [])
        finally:
            assert not plc.writes


def test_drive_writes_nothing_if_the_map_lacks_a_level():
    tags = TagMap(
        tags={name.replace("level", "high_float"): Tag(at=tag.at) for name, tag in SETPOINTS.tags.items()}
    )
    with ModbusRecorder({0: [9000, 0, 0]}) as plc:
        with pytest.raises(ProgramError, match=r"needs the tag \w+\.level"):
            drive("poster", plc.url, "plc", tags=tags, allow_writes=True, duration=0.2, interval=0.02)
        assert not plc.writes


def test_a_plc_that_declines_the_setpoints_is_in_control_and_its_mode_says_why():
    tags = TagMap(tags=SETPOINTS.tags | {"following": Tag(at="40004"), "mode": Tag(at="40005")})
    with ModbusRecorder({0: [9000, 0, 0, 0, 5]}) as plc, connect(plc.url, tags) as link:
        remote = RemotePlant(load_plant("poster"), link, poll_s=0.01)
        remote.observe()
        remote.apply(1.0)
        assert remote.control.who == "plc" and "enable is off" in remote.control.why
        plc.set(3, [1, 2])
        remote.observe()
        assert remote.control.who == "agent"


@pytest.mark.parametrize(("plant", "kinds"), [("poster", ["dead_sensor"]), ("sewer-network", ["fallback"])])
def test_a_program_on_its_fallback_is_an_alarm_though_its_levels_look_good(plant, kinds):
    plant = load_plant(plant)
    names = ["mode", *(f"{tank}.level" for tank in plant.tanks)]
    tags = TagMap(tags={name: Tag(at=str(40001 + place)) for place, name in enumerate(names)})
    with (
        ModbusRecorder({0: [Mode.FALLBACK.value] + [2] * len(plant.tanks)}) as plc,
        connect(plc.url, tags) as link,
    ):
        readings = PlantReader(plant, link).read()
    alarms = AlarmRules(plant).standing(readings, of_mode(readings.mode, readings.levels_m))
    assert [alarm.kind for alarm in alarms] == kinds
