from pathlib import Path

import pytest

import plc_programs
from controllers.switches import LevelSwitches
from gateway.in_process import ProgramController
from gateway.links.codecs import Codec
from gateway.links.modbus.plans import plan_reads, plan_writes
from plc_programs.compiler import Machine, compile_program
from plc_programs.errors import ProgramError
from plc_programs.rendering import comment_text, literal
from plc_programs.tags import load_tags
from pumptwin.api.export import default_tags, export, program_text
from tests.plc_programs.random_plants import hard_conditions, random_plant
from twin.conditions import generated
from twin.model.plant import Plant, load_plant
from twin.simulation import simulate

SHIPPED = Path(plc_programs.__file__).parent


def in_process(plant, build="simulation", supervisor=False):
    program = compile_program(program_text(plant, "plc", build, supervisor))
    return ProgramController(program, default_tags(plant, build))


@pytest.mark.parametrize("stem", ["reference", "supervisor"])
def test_shipped_files_are_what_export_gives_the_poster_plant(stem):
    files = export("poster", supervisor=stem == "supervisor")
    assert (SHIPPED / f"{stem}.st").read_text() == files["program.st"]
    assert (SHIPPED / f"{stem}.tags.toml").read_text() == files["program.tags.toml"]


@pytest.mark.parametrize("seed", range(12))
def test_a_rendered_program_decides_as_the_built_in_plc(seed):
    plant = random_plant(seed)
    conditions = hard_conditions(plant, seed, steps=3000)
    own, built_in = (
        simulate(plant, conditions, controller, trace=True)
        for controller in (in_process(plant, supervisor=seed % 2), LevelSwitches())
    )
    assert own == built_in
    assert own.starts > 3
    for pump in plant.pumps:  # The twin's own protection found nothing to override.
        assert own.trace.frame()[f"{pump}.requested"].equals(built_in.trace.frame()[f"{pump}.applied"])


@pytest.mark.parametrize("seed", [1, 4, 7])
def test_the_field_build_decides_the_same_on_its_own_timer(seed):
    plant = random_plant(seed)
    plant = plant.changed(
        tanks={name: {"height_m": 50.0} for name, tank in plant.tanks.items() if tank.height_m < 50}
    )
    conditions = hard_conditions(plant, seed, steps=2000)
    assert simulate(plant, conditions, in_process(plant, "field")) == simulate(
        plant, conditions, LevelSwitches()
    )


def test_the_field_build_reads_the_wiring_and_shows_no_marker():
    tags = default_tags("storm-station", "field")
    assert (tags["well.level"].at, tags["p1.tripped"].at, tags["p1.run"].at) == ("%IW0", "%IX0.1", "%QX0.0")
    assert not {"marker", "sequence"} & set(tags.tags)


def test_names_reach_only_comments_and_tags():
    name = "x *) END_PROGRAM {\n(* pompe nº1 é"
    poster = load_plant("poster").model_dump(by_alias=True, exclude_defaults=True)
    plant = Plant.model_validate(poster | {"name": name, "pumps": {name: poster["pumps"]["pump"]}})
    assert comment_text(name) == "x   END_PROGRAM   pompe no1 e"
    assert program_text(plant).isascii()
    conditions = generated(plant, "100s")
    assert simulate(plant, conditions, in_process(plant)) == simulate(plant, conditions, LevelSwitches())


def test_reals_are_written_as_openplc_takes_them():
    assert [literal(value, "LREAL") for value in (25, 1e-5, 1e16)] == [
        "25.0",
        "0.00001",
        "10000000000000000.0",
    ]


@pytest.mark.parametrize("changes", [{}, {"step_s": 300, "tanks": {"well": {"height_m": 120}}}])
def test_a_step_is_one_write_and_one_read(changes):
    tags = default_tags(load_plant("storm-station").changed(**changes))
    assert tags["well.level"].decode(1) == 0.001
    assert tags["well.level"].encode(120 if changes else 8) == (120_000 if changes else 8000)
    seldom = {"enable", "clock_valid"}
    inputs = [
        name for name, tag in tags.tags.items() if "%M" in tag.at and tag.bit is None and name not in seldom
    ]
    assert len(plan_writes([Codec(name, tags) for name in inputs])) == 1
    assert len(plan_reads(Codec(name, tags) for name, tag in tags.tags.items() if "%Q" in tag.at)) == 1


def test_a_plant_too_large_for_a_plc_is_refused():
    with pytest.raises(ProgramError, match="more than the 1,024 %MW locations"):
        default_tags(random_plant(0, tanks=300))


class Supervised:
    """The supervisor of a plant, stepped by hand."""

    def __init__(self, plant):
        self.plant, self.tags = plant, default_tags(plant)
        self.plc = Machine(compile_program(program_text(plant, supervisor=True)))
        self.sequence = 0
        self.step(0, reset=1, enable=1)

    def step(self, level_m, setpoints=None, **words):
        self.sequence += 1
        words = {
            "reset": 0,
            "sequence": self.sequence,
            "elapsed": 1000,
            "tank1_mm": round(level_m * 1000),
        } | words
        if setpoints:
            words |= {f"pump{n}_setpoint": value for n, value in enumerate(setpoints, 1)} | {
                "heartbeat": self.sequence
            }
        for name, value in words.items():
            self.plc.write(name, value)
        self.plc.scan(0)
        return [self.plc.read(f"pump{n + 1}_setting") for n in range(len(self.plant.pumps))], self.plc.read(
            "following"
        )


def test_the_supervisor_returns_without_a_bump_when_the_heartbeat_stops():
    station = Supervised(load_plant("poster"))
    assert station.step(15, [400]) == ([400], 1)
    assert [station.step(15) for _ in range(3)] == [([400], 1), ([400], 1), ([400], 0)]
    assert station.step(25.001) == ([1000], 0)
    assert station.step(9.999) == ([0], 0)


def test_the_supervisor_needs_the_enable_sane_setpoints_and_a_level_within_limits():
    station = Supervised(load_plant("poster"))
    assert station.step(15, [400], enable=0) == ([0], 0)
    assert station.step(15, [1001], enable=1) == ([0], 0)
    assert station.step(25, [0]) == ([0], 1)
    assert station.step(25.1, [0]) == ([1000], 0)
    assert station.step(24.9, [0]) == ([1000], 0)  # It must come well back inside.
    assert station.step(24, [0]) == ([0], 1)
    assert station.step(5, [1000]) == ([0], 0)
    assert station.step(65.535, [0]) == ([0], 0)  # a bad reading
    assert station.step(15, [0], flags1=2) == ([1000], 1)  # in hand
    assert station.step(15, [1000], flags1=1) == ([0], 1)  # tripped


@pytest.mark.parametrize(("granted", "top_m"), [(None, 4), ([1, 6], 6)])
def test_the_supervisor_keeps_an_unguarded_agent_to_the_operating_range(granted, top_m):
    station = Supervised(load_plant("storm-station").changed(tanks={"well": {"operating_range_m": granted}}))
    assert station.step(top_m + 0.05, [0, 0, 0]) == ([0, 0, 0], 1)
    assert station.step(top_m + 0.15, [0, 0, 0]) == ([1000, 1000, 1000], 0)


def test_past_a_limit_the_supervisor_follows_only_what_brings_the_level_back():
    well = Supervised(load_plant("storm-station"))
    assert well.step(5, [1000, 1000, 1000]) == ([1000, 1000, 1000], 1)
    assert well.step(5, [1000, 1000, 0]) == ([1000, 1000, 1000], 0)
    plant = load_plant("supply-reservoir")
    reservoir = Supervised(plant.changed(pumps={name: {"schedule": {"00:00": 0}} for name in plant.pumps}))
    full = [1000] * len(plant.pumps)
    assert reservoir.step(0.1, full, clock_valid=1) == (full, 1)  # The schedule would let it run dry.


def test_a_duty_group_keeps_the_pump_that_the_agent_left_running():
    plant = load_plant("storm-station").changed(duty={"all": {"pumps": ["p1", "p2", "p3"]}})
    station = Supervised(plant)
    assert station.step(2.5, [0, 0, 1000]) == ([0, 0, 1000], 1)
    assert station.step(2.5, [0, 0, 0]) == ([0, 0, 1000], 1)  # its minimum run
    for _ in range(10):
        assert station.step(2.5, heartbeat=0, elapsed=60_000) == ([0, 0, 1000], 0)
    assert station.step(0.9) == ([0, 0, 0], 0)


def test_schedules_and_the_switches_own_settings_are_exported():
    plant = load_plant("storm-station").changed(
        pumps={
            "p1": {"variable_speed": True, "on_setting": 0.8, "initially_on": True},
            "p2": {"schedule": {"22:00": 1, "01:30": 0}},
        }
    )
    conditions = generated(plant, "2d")
    assert simulate(plant, conditions, in_process(plant)) == simulate(plant, conditions, LevelSwitches())


def test_the_map_of_the_first_release_still_fits():
    stored = Path(__file__).parents[1] / "format_1"
    today = default_tags(stored / "station.toml").tags
    assert load_tags(stored / "export" / "program.tags.toml").tags.items() <= today.items()
