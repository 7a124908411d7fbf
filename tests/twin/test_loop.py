"""One loop and one recorder, under each kind of Process."""

import math
from dataclasses import asdict, replace

import pytest
from pytest import approx

from controllers.guard import Guard
from controllers.switches import LevelSwitches
from twin import trace
from twin.conditions import generated
from twin.errors import InputError
from twin.loop import Loop, control
from twin.model.plant import load_plant
from twin.model.scenario import Fault, Scenario
from twin.outside import Inbox
from twin.simulation import Twin, simulate

PLANT = load_plant("storm-station")
FAULTS = [
    Fault(kind="trip", pump="p1", at="2h", duration="1h"),
    Fault(kind="dead", tank="well", at="5h"),
]
STORM = generated(PLANT, "8h", scenario=Scenario(flow_scale=6, faults=FAULTS))


class Idle:
    def decide(self, observation):
        return 0


class OtherTwin:
    """An engine whose water is that of a second twin, so that the right answer is known."""

    def __init__(self, plant, conditions, own_controls=None):
        self.in_control, self.closed, self.given = own_controls is not None, False, set()
        self.twin = Twin(plant, conditions, own_controls or Inbox(plant, every_step=True))

    def start(self, step):
        step.levels_m[:] = self.twin.network.tanks["level_m"]
        step.volumes_m3[:] = self.twin.network.tanks["volume_m3"]

    def move(self, step):
        network = self.twin.network
        before_kwh = network.links["energy_kwh"].copy()
        self.given.add(str(step.settings.tolist()))
        if not self.in_control:
            self.twin.apply(step.settings.tolist())
        self.twin.run(until_ms=step.time_ms + step.duration_ms)
        self.start(step)
        step.settings[:], step.overflow_m3[:] = network.panel.drives["applied"], network.tanks["spilled_m3"]
        step.moved_m3[:], step.flows_m3[:] = network.links["moved_m3"], network.flows["asked_m3"]
        step.energy_kwh[:] = network.links["energy_kwh"] - before_kwh

    from_levels = False

    def amend(self, result):
        return replace(result, notes=result.notes | {"continuity_error": 0})

    def close(self):
        self.closed = True


class Readings:
    """A Process that shows nothing but observations."""

    def __init__(self, conditions):
        self.twin = Twin(PLANT, conditions, Inbox(PLANT, every_step=True))
        self.plant, self.observe, self.apply = PLANT, self.twin.observe, self.twin.apply


def figures(result):
    parts = {"": result, **result.tanks, **result.pumps}
    fields = {name: vars(part) if name == "" else asdict(part) for name, part in parts.items()}
    return {
        (name, k): v for name, each in fields.items() for k, v in each.items() if isinstance(v, int | float)
    }


@pytest.mark.parametrize("controller", [LevelSwitches(), Guard(Idle())])
def test_iterating_gives_the_numbers_of_the_fast_path(controller):
    fast = simulate(PLANT, STORM, controller, trace=True)
    with Loop(Twin(PLANT, STORM, trace=True), controller) as loop:
        assert sum(1 for _ in loop) == STORM.duration_s / PLANT.step_s
        assert loop.result() == fast
        assert loop.result().trace.frame().equals(fast.trace.frame())


@pytest.mark.parametrize("stepped", [False, True])
def test_an_engine_gets_the_guard_the_protection_the_faults_and_the_record(stepped):
    own = simulate(PLANT, STORM, Guard(Idle()), trace=True)
    engine = OtherTwin(PLANT, STORM)
    with Twin(PLANT, STORM, trace=True, engine=engine) as twin, Loop(twin, Guard(Idle())) as loop:
        list(loop) if stepped else loop.run()
        result = loop.result()
        with pytest.raises(InputError, match="engine"):
            twin.snapshot()
    assert engine.closed and own.overflow_m3 > 0 and own.notes["guard"]["overrides"] > 0
    assert figures(result) == approx(figures(own), abs=1e-6)
    assert (result.alarms, result.notes) == (own.alarms, own.notes | {"continuity_error": 0})
    ours, theirs = (each.trace.frame().drop("time").to_numpy() for each in (own, result))
    assert theirs == approx(ours, nan_ok=True)


def test_an_engine_in_control_is_told_only_of_faults_and_reports_its_own_settings():
    engine = OtherTwin(PLANT, STORM, LevelSwitches())
    result = control(Twin(PLANT, STORM, engine=engine), Idle())
    assert engine.given == {"[nan, nan, nan]", "[0.0, nan, nan]"}
    assert figures(result) == approx(figures(simulate(PLANT, STORM, LevelSwitches())), abs=1e-6)


def test_readings_alone_give_a_runs_totals_and_a_bounded_trace(monkeypatch):
    monkeypatch.setattr(trace, "OPEN_ENDED_BYTES", 1)
    process = Readings(generated(PLANT, "12h"))
    seen, truth = control(process, LevelSwitches()), process.twin.result()
    for key in ("cost", "energy_kwh", "pumped_m3", "inflow_m3", "starts", "overflow_m3"):
        assert getattr(seen, key) == approx(getattr(truth, key), rel=0.003)
    frame = seen.trace.frame()
    assert 100 <= len(frame) <= 200 and frame["time"].is_sorted()
    assert frame["cost"].sum() == approx(seen.cost)
    assert frame["well.max_level_m"].max() == seen.tanks["well"].max_level_m


def test_readings_leave_a_spill_unknown_and_a_dead_sensor_out():
    with Loop(Readings(STORM), Idle()) as loop:
        loop.run()
    assert math.isnan(loop.result().overflow_m3) and loop.result().spills == 1
    assert (loop.recorder.duration_s, loop.recorder.gap_s) == (5 * 3600 - PLANT.step_s, 3 * 3600)
