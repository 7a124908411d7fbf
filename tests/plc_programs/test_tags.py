import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap, dump_tags, load_tags


@pytest.mark.parametrize(
    ("keys", "point"),
    [
        ({"at": "%IX1.2"}, ("discrete", 10, 1)),
        ({"at": "%qx100.0"}, ("coil", 800, 1)),
        ({"at": "%IW100"}, ("input", 100, 1)),
        ({"at": "%QW1023"}, ("holding", 1023, 1)),
        ({"at": "%MW0"}, ("holding", 1024, 1)),
        ({"at": "%MD3", "type": "float32"}, ("holding", 2054, 2)),
        ({"at": "%ML2", "type": "int64"}, ("holding", 4104, 4)),
        ({"at": "00001"}, ("coil", 0, 1)),
        ({"at": 10010}, ("discrete", 9, 1)),
        ({"at": "30001", "type": "int32"}, ("input", 0, 2)),
        ({"at": 40001, "bit": 3}, ("holding", 0, 1)),
        ({"at": 465536}, ("holding", 65535, 1)),
        ({"table": "holding", "address": 40001}, ("holding", 40001, 1)),
    ],
)
def test_each_way_to_write_an_address(keys, point):
    assert Tag(**keys).point == point


def test_every_millimetre_decodes_exactly_and_comes_back():
    for tag in (
        Tag(at="%MW0", scale=0.001, unit="m"),
        Tag(at="%MW0", unit="mm"),
        Tag(at="%MW0", scale=0.1, unit="cm"),
    ):
        assert all(tag.decode(raw) == raw / 1000 and tag.encode(raw / 1000) == raw for raw in range(65536))


@pytest.mark.parametrize(
    ("unit", "si"),
    [("%", 0.36), ("ft", 10.9728), ("m³/h", 0.01), ("L/s", 0.036), ("min", 2160), ("gpm", 0.00227124707)],
)
def test_units_become_si(unit, si):
    assert Tag(at="%MW0", unit=unit).decode(36) == pytest.approx(si)


def test_offset_and_range_are_in_the_tags_own_unit():
    tag = Tag(at="%IW0", scale=0.025, offset=-100, unit="cm", valid=(0, 400))
    assert (tag.decode(4000), tag.decode(20000)) == tag.valid_si == (0, 4)


@given(st.integers(-32768, 32767), st.sampled_from([0.1, -0.25, 1 / 27648, 7.0]), st.integers(-100, 100))
def test_encoding_undoes_decoding(raw, scale, offset):
    tag = Tag(at="%MW0", type="int16", scale=scale, offset=offset, unit="l/s")
    assert tag.encode(tag.decode(raw)) == raw


@pytest.mark.parametrize("value", [65.5356, -0.001, math.nan, math.inf, 1e308])
def test_a_value_that_does_not_fit_is_never_wrapped(value):
    with pytest.raises(ValueError, match=r"holds 0 to 65\.535 m"):
        Tag(at="%MW0", scale=0.001, unit="m").encode(value)


def test_default_nodes_and_a_round_trip_through_toml(tmp_path):
    tags = TagMap(
        tags={
            "well.level": Tag(at="%mw0", scale=0.001, unit="m", valid=(0, 30), variable="level"),
            'odd "name"\n': Tag(at=40001),
            "plain": Tag(variable="speed"),
            "by uri": Tag(node="nsu=urn:plc;s=A;b"),
            "by index": Tag(node="ns=0;i=2259"),
        }
    )
    assert [tuple(tags.node(name)) for name in tags.tags] == [
        ("urn:pumptwin", "s=%MW0"),
        ("urn:pumptwin", 's=odd "name"\n'),
        ("urn:pumptwin", "s=speed"),
        ("urn:plc", "s=A;b"),
        (0, "i=2259"),
    ]
    (path := tmp_path / "tags.toml").write_text(dump_tags(tags), encoding="utf-8-sig")
    assert load_tags(path) == tags


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[tags."a.b"]\nat = "%MW0"\nscal = 2', 'tags."a.b": unknown key scal. Did you mean scale?'),
        ('[tags.well.level]\nat = "%MW0"', 'Write [tags."well.level"]'),
        ('tags.a.at = "%MW1024"', "beyond the last such location, %MW1023"),
        ('tags.a.at = "%QD0"', "not a location that Modbus reaches"),
        ("tags.a.at = 40000", "count from 00001"),
        ("tags.a.at = 0", "give table and address"),
        ('tags.a.at = "%MD0"', "Set type to one of int32, uint32, float32"),
        ('tags.a = {at = "%MW0", type = "float32"}', "has 16 bits"),
        ('tags.a = {at = "%QX0.0", type = "int16"}', "is a single bit"),
        ('tags.a = {at = "40001", type = "bit"}', "bit = 0 to 15"),
        ('tags.a = {at = "465536", type = "int32"}', "past the end"),
        ('tags.a = {at = "%MW0", type = "real"}', "tags.a.type: Input should be"),
        ('tags.a = {at = "%MW0", unit = "m3/hr"}', "Did you mean m3/h?"),
        ('tags.a = {at = "%MW0", scale = 0}', "scale"),
        ('tags.a = {at = "%MW0", scale = nan}', "finite"),
        ('tags.a = {at = "%MW0", valid = [3, 1]}', "Swap"),
        ('tags.a.table = "coil"', "Give both"),
        ('tags.a.unit = "m"', "no place"),
        ('tags.a.node = "Level"', "no node id"),
        ('tags.a = {at = "%MD0", type = "int32"}\ntags.b.at = 42050', "a and b overlap at holding 2049"),
        ('tags.a = {at = "%MW0", bit = 1}\ntags.b.at = "%MW0"', "a and b overlap"),
        ("tags.a = {at = 40001, bit = 1}\ntags.b = {at = 40001, bit = 1}", "a and b overlap"),
        ('tags.a.variable = "Level"\ntags.b.variable = "level"', "overlap at variable level"),
        ('format = 2\ntags.a.at = "%MW0"', "format: Input should be 1"),
        ("", "tags: Field required"),
        ("[tags", "must be TOML"),
    ],
)
def test_a_mistake_is_one_message_with_the_file_and_the_remedy(tmp_path, text, message):
    (path := tmp_path / "tags.toml").write_text(text)
    with pytest.raises(ProgramError) as error:
        load_tags(path)
    assert str(error.value).startswith(f"{path}: ") and message in str(error.value)
