import json

import pytest

from pumptwin.api.probe import probe
from tests.gateway.fault_proxy import FaultProxy
from tests.gateway.recorders import ModbusRecorder

TAGS = """
tags."well.level" = {at = "%MW0", scale = 0.001, unit = "m"}
tags."[bold]high" = {at = "%MW1", valid = [0, 10]}
tags.absent.at = "%MW9"
tags.inner.variable = "not_on_modbus"
"""


@pytest.fixture
def plc(tmp_path):
    (tmp_path / "tags.toml").write_text(TAGS)
    with ModbusRecorder({1024: [12345, 11]}) as recorder:
        yield recorder


def test_probe_prints_decoded_values_and_only_reads(cli, plc):
    lines = cli("probe", plc.url, "--tags", "tags.toml", "--count", 2, "--interval", "0.01s", "--json").stdout
    first, _ = map(json.loads, lines.splitlines())
    level, high, absent = first["tags"].values()
    assert (level["value"], level["unit"], level["good"]) == (12.345, "m", True)
    assert (high["value"], high["good"], absent["value"], absent["good"]) == (11, False, None, False)
    table = " ".join(cli("probe", plc.url, "--tags", "tags.toml").stdout.split())
    assert "well.level %MW0 12.345 m good [bold]high %MW1 11 outside its valid range" in table
    assert plc.requests and not plc.writes


def test_an_outage_after_the_first_read_shows_as_bad_quality(plc, tmp_path):
    with FaultProxy(plc.url) as proxy:
        qualities = []
        for found in probe(proxy.url, tmp_path / "tags.toml", count=3, interval_s=0.01):
            qualities.append(found.tags["well.level"].reading.good)
            proxy.down = not proxy.down
    assert qualities == [True, False, True]


def test_an_unreachable_plc_ends_the_command(cli, plc):
    with FaultProxy(plc.url) as proxy:
        proxy.down = True
        done = cli("probe", proxy.url, "--tags", "tags.toml")
    assert done.returncode == 1 and done.stdout == ""
    assert proxy.url in done.stderr and len(done.stderr.splitlines()) == 1


def test_without_a_map_it_reads_the_poster_plants():
    with ModbusRecorder() as plc:
        (found,) = probe(plc.url)
    assert {"sequence", "acknowledge"} < found.tags.keys()
    assert any(name.endswith(".level") and tag.unit == "m" for name, tag in found.tags.items())
