"""Compiled code reaches its tables by address, yet nothing that a user does with our objects may crash Python."""

import copy
import gc
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import pumptwin
from pumptwin import Guard, InputError, LevelSwitches, Observation, Twin, Vote, attach

PLANT = pumptwin.load_plant("storm-station")
DAY = pumptwin.conditions_for(PLANT, duration="12h", scenario=pumptwin.Scenario(flow_scale=3))
HALF_WAY_MS = (DAY.start_ms + DAY.end_ms) // 2
COPIES = [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))]


class Counting:
    def reset(self, plant, seed):
        self.calls = 0

    def decide(self, observation):
        self.calls += 1
        return self.calls // 3 % 2


CONTROLLERS = {
    "compiled": LevelSwitches,
    "python": Counting,
    "guarded": lambda: Guard(Counting()),
    "vote": lambda: Vote([LevelSwitches(), Counting(), attach(LevelSwitches(), PLANT)]),
}


def half_run(controller):
    twin = Twin(PLANT, DAY, controller)
    twin.run(until_ms=HALF_WAY_MS)
    return twin


def finished(twin):
    twin.run()
    return twin.result()


@pytest.mark.parametrize("copied", COPIES)
@pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)
def test_a_copy_of_a_twin_a_snapshot_or_a_routine_carries_on_by_itself(make, copied):
    expected, first = finished(Twin(PLANT, DAY, make())), half_run(make())
    twin, snapshot, routine = copied(first), copied(first.snapshot()), copied(first.routine)
    assert finished(first) == expected
    del first
    gc.collect()
    restored, taken_over = Twin(PLANT, DAY, LevelSwitches({"p1": (6, 5)})), Twin(PLANT, DAY, routine)
    restored.restore(snapshot)
    taken_over.restore(snapshot, controller=False)
    assert [finished(each) for each in (twin, restored, taken_over)] == [expected] * 3


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_of_an_observation_stays_as_it_was(copied):
    twin = half_run(LevelSwitches())
    kept, then = copied(twin.observation), (twin.observation.time_ms, twin.observation.levels_m)
    expected = attach(LevelSwitches(), PLANT).decide(twin.observation)
    twin.run()
    del twin
    gc.collect()
    assert (kept.time_ms, kept.levels_m) == then
    assert attach(LevelSwitches(), PLANT).decide(kept) == expected


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_of_an_environment_is_a_new_one(copied):
    env = pumptwin.PumpEnv("poster")
    expected = env.reset(seed=1)[0].tolist(), env.step(1)[1]
    other = copied(env)
    del env
    gc.collect()
    assert (other.reset(seed=1)[0].tolist(), other.step(1)[1]) == expected


def test_pickles_open_in_another_process(tmp_path):
    pumptwin.export(PLANT, out=tmp_path / "program.st")
    policy = pumptwin.load_policy(next(Path(__file__).parents[1].glob("format_1/**/planner.policy")))
    twins = [
        half_run(pumptwin.program_controller(PLANT, tmp_path / "program.st")),
        Twin(policy.plant, pumptwin.conditions_for(policy.plant, duration="1h"), Guard(policy)),
    ]
    code = """import pickle, sys
for twin, routine, observation in pickle.load(sys.stdin.buffer):
    twin.run()
    print(twin.result().cost, routine.decide(observation))"""
    things = pickle.dumps([(twin, twin.routine, twin.observation) for twin in twins])
    decided = [copy.copy(twin.routine).decide(twin.observation) for twin in twins]
    child = subprocess.run([sys.executable, "-c", code], input=things, capture_output=True, check=True)
    expected = [f"{finished(twin).cost} {settings}" for twin, settings in zip(twins, decided, strict=True)]
    assert child.stdout.decode().splitlines() == expected


def test_a_routine_refuses_an_observation_that_is_not_of_its_plant():
    routine, metered = attach(Guard(LevelSwitches()), PLANT), PLANT.changed(meters={"m": {"of": "p1"}})
    routine.decide(Observation(PLANT))
    for other in (Observation(pumptwin.load_plant("poster")), Observation(metered), None, [3.0]):
        with pytest.raises(InputError, match=r"other parts|takes an Observation"):
            routine.decide(other)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda seen: seen.drives["tripped"].fill(False),
        lambda seen: seen.drives.setflags(write=True),
        lambda seen: seen.gauges["level_m"].fill(0),
        lambda seen: seen.panel["drives_at"].fill(0),
        lambda seen: setattr(seen, "drives", None),
        lambda seen: setattr(seen, "at", 0),
        lambda seen: seen.take(0, 0, [3.0], [1, 1, 1]),
    ],
)
def test_a_controller_cannot_write_to_its_observation(meddle):
    class Meddler:
        def decide(self, observation):
            with pytest.raises((ValueError, AttributeError, InputError)):
                meddle(observation)
            return 1

    trip = pumptwin.Scenario(faults=[pumptwin.Fault(kind="trip", pump="p1")])
    result = pumptwin.run(PLANT, Meddler(), duration="1h", scenario=trip, guard=False).results[0]
    assert result.pumps["p1"].run_h == 0 < result.pumps["p2"].run_h


def test_a_routine_refuses_its_own_plant_once_that_has_been_altered():
    plant = copy.deepcopy(PLANT)
    routine = attach(LevelSwitches(), plant)
    plant.pumps["p4"] = plant.pumps["p3"]
    with pytest.raises(InputError, match="other parts"):
        Twin(plant, DAY, routine)


def test_a_running_loop_cannot_be_copied():
    with pytest.raises(TypeError, match="copy its twin"):
        copy.deepcopy(pumptwin.Loop(Twin(PLANT, DAY), LevelSwitches()))
