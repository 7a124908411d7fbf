import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pumptwin
from pumptwin.api.inputs import LogKeywords

MANUAL = (Path(__file__).parents[2] / "docs/reference/api.md").read_text(encoding="utf-8")
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))


@pytest.mark.parametrize("name", pumptwin.__all__)
def test_each_public_name_is_in_the_manual_and_describes_itself(name):
    thing = getattr(pumptwin, name)
    assert thing.__name__ == name and re.search(rf"\b{name}\b", CODE)
    assert thing.__doc__ and not thing.__doc__.startswith(f"{name}(")
    if "Args:" in thing.__doc__:
        described = re.findall(r"\w+", thing.__doc__)
        assert inspect.signature(thing).parameters.keys() <= set(described)


def test_the_keywords_of_a_log_are_its_options():
    assert LogKeywords.__annotations__ == {
        each.name: each.type for each in dataclasses.fields(pumptwin.LogOptions)
    }


def test_shadow_is_a_function_and_a_package():
    from pumptwin.shadow.trial import Trial

    assert inspect.isfunction(pumptwin.shadow) and inspect.isclass(Trial)


@pytest.mark.parametrize("own", ["twin.py", "controllers/__init__.py", "gateway.py", "plc_programs.py"])
def test_a_users_module_that_hides_one_of_ours_is_named(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).touch()
    (tmp_path / "script.py").write_text("import pumptwin\npumptwin.export")
    ended = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert f"{tmp_path / own} hides pumptwin's own package" in ended.stderr.splitlines()[-1]
