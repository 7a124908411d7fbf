import re

import pytest

from plc_programs.tags import load_tags
from pumptwin.api.export import default_tags, export
from tests.plc_programs.random_plants import random_plant
from twin.errors import InputError


def test_export_writes_both_arrangements_and_overwrites_nothing_unasked(cli, tmp_path):
    assert (
        cli("export", "storm-station", "--controller", "plc", "--serve-at", "5555", "--out", "plc").returncode
        == 0
    )
    folder = tmp_path / "plc"
    assert load_tags(folder / "program.tags.toml") == default_tags("storm-station")
    assert load_tags(folder / "serve.tags.toml") == default_tags("storm-station", "remote")
    assert "tank1_mm AT %IW100" in (folder / "serve.st").read_text()
    assert 'device0.address = "127.0.0.1"\ndevice0.IP_Port = "5555"' in (folder / "mbconfig.cfg").read_text()
    with pytest.raises(InputError, match="already exists"):
        export("poster", out=folder)


def test_the_build_for_serve_is_left_out_where_it_has_no_use_or_no_room():
    alone = {"program.st", "program.xml", "program.tags.toml"}
    assert set(export("poster", field=True)) == alone | {"commissioning.md"}
    assert set(export(random_plant(0, tanks=150))) == alone


def test_only_the_level_switches_or_a_policy_can_be_exported():
    with pytest.raises(InputError, match="Only plc or a policy"):
        export("poster", "vote:plc,plc,plc")


def test_a_name_that_ends_in_st_gets_the_program_with_its_map_beside_it(cli, tmp_path):
    assert cli("export", "poster", "--out", "mine.st").returncode == 0
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    files = export("poster")
    assert written == {"mine.st": files["program.st"], "mine.tags.toml": files["program.tags.toml"]}
    (tmp_path / "mine.st").unlink()
    with pytest.raises(InputError, match=r"mine\.tags\.toml already exists"):
        export("storm-station", out=tmp_path / "mine.st")
    assert not (tmp_path / "mine.st").exists()


def test_every_build_has_the_same_block():
    builds = export("sewer-network"), export("sewer-network", field=True)
    texts = [files[name] for files in builds for name in files if name.endswith(".st")]
    assert len(texts) == 3 and len({text.partition("END_FUNCTION_BLOCK")[0] for text in texts}) == 1


def test_remote_io_moves_the_wiring_to_openplc_s_slave_devices():
    files = export("storm-station", field=True, remote_io="127.0.0.1:5555")
    tags = default_tags("storm-station", "remote-io")
    places = [tags[name].at for name in ("well.level", "io_pulse", "enable", "p1.run", "p1.setting", "mode")]
    assert places == ["%IW100", "%IW101", "%IX100.0", "%QX100.0", "%QW100", "%QW4"]
    assert re.findall(r'_Size = "(\d+)"', files["mbconfig.cfg"]) == ["10", "3", "2", "0", "3"]
    assert "| io_pulse | `%IW101` |" in files["commissioning.md"]
    with pytest.raises(InputError, match="Add --field"):
        export("storm-station", remote_io="5555")
