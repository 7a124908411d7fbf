import math

import pytest

from gateway.links.link import Reader, Reading, reading
from gateway.remote_plant import PlantReader
from gateway.signals import Sampler, Signals
from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap
from pumptwin.api.export import default_tags
from tests.plc_programs.random_plants import hard_conditions, random_plant
from twin.model.plant import load_plant
from twin.observation import Observation
from twin.outside import Inbox
from twin.simulation import Twin

POSTER = load_plant("poster")


class Registers(Reader):
    """A PLC's raw values, and a clock."""

    def __init__(self, tags):
        super().__init__("memory", tags)
        self.raw, self.down, self.now_s = {}, False, 0.0

    def read(self, names):
        lost = Reading(math.nan, False, 1, "down")
        return {
            name: lost if self.down else reading(self.tags[name], self.raw.get(name, 0)) for name in names
        }

    def close(self):
        pass


def levels(tags, *polls):
    """The level that a reader gives after each change of the registers, a second apart."""
    plc = Registers(tags)
    reader, found = PlantReader(POSTER, plc, lambda: plc.now_s), []
    for changes in polls:
        plc.down, plc.raw, plc.now_s = changes is None, plc.raw | (changes or {}), plc.now_s + 1
        found += [None if math.isnan(level_m) else level_m for level_m in reader.read().levels_m]
    return found


def test_an_observation_survives_the_journey_through_its_tags():
    plant = random_plant(5)
    plc, seen = Registers(default_tags(plant)), Observation(plant)
    reader, signals = PlantReader(plant, plc), Signals(plant, plc.tags)
    twin = Twin(plant, hard_conditions(plant, 5, 200), Inbox(plant, True))
    sampler, plc.raw = Sampler(signals, twin.observation, signals.measured()), {"sequence": 1}
    while sent := twin.observe():
        plc.raw |= {name: plc.tags.encode(name, value) for name, value in sampler.update().items()}
        (readings := reader.read()).enter(seen, sent.time_ms, round(sent.elapsed_s * 1000))
        for field in (
            "levels_m",
            "applied",
            "tripped",
            "dry",
            "modes",
            "high_floats",
            "low_floats",
            "meters_m3s",
        ):
            assert repr(getattr(seen, field)) == repr(getattr(sent, field))
        assert readings.simulated_week_ms == round((sent.weekday * 86_400 + sent.time_of_day_s) * 1000)
        twin.apply(0.6)


def test_zero_is_an_empty_tank_only_once_a_twin_has_stepped_the_program():
    assert levels(default_tags(POSTER), {"marker": 21321}, {"sequence": 1}) == [None, 0]


def test_zero_is_an_empty_tank_only_after_a_low_level_in_a_real_plc():
    tags = TagMap(tags={"tank.level": Tag(at="%IW0", unit="mm")})
    polls = [{"tank.level": raw} for raw in (0, 20_000, 0, 0, 500, 0, 0)]
    assert levels(tags, *polls, None, {}) == [None, 20, None, None, 0.5, 0, 0, None, None]


def test_a_dead_sensor_an_outage_and_a_stopped_program_give_no_level():
    tags, alive = default_tags(POSTER), {"sequence": 1, "tank.level": 12_345}
    assert levels(tags, alive, {"tank.level": 65_535}, None, alive) == [12.345, None, None, 12.345]
    assert levels(tags, alive, *[{}] * 6, {"sequence": 2}) == [12.345] * 6 + [None, 12.345]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("tnak.level", {}, "no tank called 'tnak'. Did you mean tank?"),
        ("pump.setings", {}, "Did you mean pump.setting?"),
        ("setting", {}, r'Write \[tags."pump.setting"\]'),
        ("pump.setting", {"unit": "m"}, "cannot be in m"),
        ("tank.level", {"unit": "%"}, "cannot be in %"),
        ("sequence", {}, "needs both sequence and acknowledge"),
    ],
)
def test_a_map_that_does_not_fit_the_plant_is_refused(name, keys, message):
    tags = {"tank.level": Tag(at="%MW0"), "bearing.temperature": Tag(at="%MW1")}
    assert Signals(POSTER, TagMap(tags=tags)).names("level") == ["tank.level"]
    with pytest.raises(ProgramError, match=message):
        Signals(POSTER, TagMap(tags=tags | {name: Tag(at="%MW2", **keys)}))
