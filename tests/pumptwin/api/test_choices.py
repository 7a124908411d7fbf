import json
import sys

import numpy as np
import pytest

import pumptwin

STORM = pumptwin.load_plant("storm-station")


class Fixed:
    def __init__(self, answer):
        self.answer = answer

    def decide(self, observation):
        return self.answer


def starts(controller):
    result = pumptwin.run(STORM, controller, duration="10min", guard=False).results[0]
    return [pump.starts for pump in result.pumps.values()]


@pytest.mark.parametrize(
    "answer", [(True, False, False), {"p1": np.True_}, np.array([[9, -9, 0.4]], np.float32)], ids=repr
)
def test_settings_come_in_any_usual_shape(answer):
    assert starts(Fixed(answer)) == [1, 0, 0]


def test_an_array_with_no_axis_is_one_number_for_all():
    assert starts(Fixed(np.array(1.0))) == [1, 1, 1]


@pytest.mark.parametrize("answer", [None, [1, 0], "101", {0, 0.5, 1}, 1j], ids=repr)
def test_other_answers_are_refused(answer):
    with pytest.raises(pumptwin.InputError, match="one number from 0 to 1 for each of p1, p2, p3"):
        starts(Fixed(answer))


def test_a_class_is_not_taken_for_an_object():
    with pytest.raises(pumptwin.InputError, match=r"Fixed\(\)"):
        starts(Fixed)


def test_a_controller_that_exits_does_not_end_the_run_as_if_it_were_done():
    class Leaving:
        def decide(self, observation):
            sys.exit(0)

    with pytest.raises(pumptwin.RunError, match="SystemExit"):
        starts(Leaving())


def test_an_error_points_at_the_users_line_and_not_into_a_library():
    class Misspelling:
        def decide(self, observation):
            return observation.level_m("wel")

    with pytest.raises(pumptwin.RunError, match=r"Did you mean well\?.*test_choices.py"):
        starts(Misspelling())


def test_files_of_one_name_stay_apart(tmp_path):
    for value in (0, 1):
        (tmp_path / str(value)).mkdir()
        (tmp_path / f"{value}/mine.py").write_text(
            f"VALUE = {value}\nclass C:\n  def decide(self, observation): return VALUE"
        )
    both = [f"{tmp_path}/{value}/mine.py:C" for value in (0, 1)]
    assert [r.starts for r in pumptwin.run(STORM, both, duration="10min", guard=False).results] == [0, 3]


def test_a_chatty_dataclass_in_a_file_named_like_another_module_gives_clean_json(cli, tmp_path):
    (tmp_path / "time.py").write_text(
        """
from __future__ import annotations
import dataclasses, numpy
print("loading")

@dataclasses.dataclass
class Mine:
    setting: float = 0

    def decide(self, observation):
        print("deciding")
        return self.setting

    def notes(self):
        return {"losses": numpy.array([1, numpy.nan], numpy.float32), "saving": "all of it"}
"""
    )
    done = cli("run", "storm-station", "--duration", "1h", "--controller", "time:Mine", "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert result["losses"] == [1, None] and "saving" not in result
    assert "deciding" in done.stderr


def test_a_policy_is_refused_where_a_pump_is_worked_by_its_other_tank():
    network = pumptwin.load_plant("sewer-network")
    name = next(name for name, pump in network.pumps.items() if pump.to)
    turned = network.changed(pumps={name: {"start_level_m": 1, "stop_level_m": 2}}, duty=None)
    with pytest.raises(pumptwin.InputError, match="does not fit"):
        pumptwin.run(turned, pumptwin.Policy("planner", network, 0, {}))


def test_a_snapshot_copies_a_built_in_controller_that_the_users_consults():
    class Consulting:
        every_step = True

        def reset(self, plant, seed):
            self.inner = pumptwin.attach(pumptwin.LevelSwitches(), plant)

        def decide(self, observation):
            return self.inner.decide(observation)

    conditions = pumptwin.conditions_for(STORM, duration="1d")
    twin = pumptwin.Twin(STORM, conditions, Consulting())
    twin.run(until_ms=conditions.start_ms + 2 * 3_600_000)
    saved = twin.snapshot()
    twin.run()
    unbroken = twin.result()
    twin.restore(saved)
    twin.run()
    assert twin.result() == unbroken and unbroken.starts > 2


def test_a_controller_attached_to_another_plant_is_refused():
    with pytest.raises(pumptwin.InputError, match="attached to Storm station"):
        pumptwin.run("poster", pumptwin.attach(pumptwin.LevelSwitches(), STORM))


@pytest.mark.parametrize(
    ("levels_m", "words"), [({"p11": (4, 2)}, "no pump"), ({"p1": (2, 4)}, "start above")]
)
def test_wrong_switch_levels_are_refused(levels_m, words):
    with pytest.raises(pumptwin.InputError, match=words):
        pumptwin.run(STORM, pumptwin.LevelSwitches(levels_m))
