import pytest

from twin.model.limits import operating_ranges_m
from twin.model.plant import load_plant


def test_room_and_a_daily_start_limit_are_no_part_of_the_fingerprint():
    granted = load_plant("storm-station").changed(
        tanks={"well": {"operating_range_m": [1, 6]}}, pumps={"p1": {"max_starts_per_day": 3}}
    )
    assert granted.fingerprint() == "4f4c23054d777d2c"  # as released policies hold it


@pytest.mark.parametrize(
    ("name", "granted", "expected"),
    [
        ("storm-station", None, (1, 4)),
        ("storm-station", [1, 6], (1, 6)),
        ("supply-reservoir", None, (3, 5.7)),
        ("supply-reservoir", [0, 6], (2, 6)),
        ("thesis-basic", None, (0, 20)),
    ],
)
def test_the_range_is_as_granted_or_else_the_switches_own_within_the_hard_limits(name, granted, expected):
    (tank,) = load_plant(name).tanks
    plant = load_plant(name).changed(tanks={tank: {"operating_range_m": granted}})
    assert operating_ranges_m(plant) == {tank: expected}


@pytest.mark.parametrize(
    ("granted", "words"), [([5, 3], "low below high"), ([3, 46], "height_m"), ([0, 1], "reserve_m")]
)
def test_an_impossible_range_is_refused(granted, words):
    with pytest.raises(ValueError, match=words):
        load_plant("supply-reservoir").changed(tanks={"reservoir": {"operating_range_m": granted}})
