"""Plant and scenario files: each mistake gets one message with the file, the key and the remedy."""

import pytest

from tests.twin.stations import PUMP, well
from twin.durations import seconds
from twin.errors import InputError
from twin.model.plant import bundled_plants, load_plant
from twin.model.scenario import load_scenario

SOUND = """step_s = 10
[tanks.well]
area_m2 = 100
height_m = 10
initial_level_m = 5
[inflows.sewer]
to = "well"
[pumps.p1]
from = "well"
outlet_m = 20
flow_m3s = 0.2
start_level_m = 6
stop_level_m = 2
"""
END = "stop_level_m = 2"
BAND = '{ from = "07:00", to = "19:00", price_per_kwh = 1 }'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("height_m", "hieght_m", "tanks.well: unknown key hieght_m. Did you mean height_m?"),
        ("[pumps.", "[pump.", "unknown key pump. Did you mean pumps?"),
        ("[pumps.p1]", "[[pumps]]", "pumps: give each a table with a name, as in [pumps.NAME]."),
        ("[tanks.well]", "[tanks]", "tanks: give each a table with a name, as in [tanks.NAME]."),
        ("height_m = 10\n", "", "tanks.well.height_m: this key is required. Add it."),
        ("= 100", "= -100", "tanks.well.area_m2: Input should be greater than 0, not -100."),
        ("= 100", "= 1e-300", "tanks.well.area_m2: 1e-300 is too small. The least is 1e-09."),
        ("= 100", "= nan", "tanks.well.area_m2: Input should be a finite number"),
        ("= 100", '= "100"', "tanks.well.area_m2: Input should be a valid number, not '100'. Write it bare"),
        ("= 100", "= true", "tanks.well.area_m2: Input should be a valid number"),
        (
            "= 100",
            "= 1,5",
            "not valid TOML: Expected newline or end of document after a statement (at line 3",
        ),
        ("= 100", "= 100\ndiameter_m = 3", "tanks.well: give the shape with exactly one of"),
        ("area_m2 = 100", "volume_curve = [[0, 0], [4, 9]]", "volume_curve stops below height_m. Extend it."),
        ("level_m = 5", "level_m = 11", "tanks.well: initial_level_m is above height_m. Lower it."),
        ('to = "well"', 'to = "wel"', "inflows.sewer.to: there is no tank called wel. Did you mean well?"),
        ("[inflows.sewer]", "[inflows.p1]", "pumps.p1: inflows has that name too. Rename one."),
        (
            END,
            "stop_level_m = 7",
            "pumps.p1: start_level_m must be above stop_level_m, since it empties well.",
        ),
        ("level_m = 6", "level_m = 16", "pumps.p1.start_level_m is above the top of well."),
        ("outlet_m = 20\n", "", "pumps.p1: give to (a tank) or outlet_m (an elevation)."),
        (END, END + "\nefficiency = 75", "pumps.p1.efficiency: Input should be less than or equal to 1"),
        (END, END + "\nhead_curve = [[0, 5], [1, 9]]", "pumps.p1: head must fall as flow rises"),
        (END, END + '\nmain = "m"', "pumps.p1.main: there is no main called m."),
        (END, END + '\n[duty.a]\npumps = ["p1", "p1"]', "duty.a.pumps: p1 is listed twice. Remove one."),
        (END, END + f"\n[tariff]\nbands = [{BAND}, {BAND}]", "tariff: the band from 07:00 to 19:00 overlaps"),
        (
            END,
            END + f"\n[tariff]\nbands = [{BAND.replace('19', '25')}]",
            "tariff.bands.0.to: '25:00' is not a time",
        ),
        (
            "step_s = 10",
            "step_s = 10\ncontrol_interval_s = 25",
            "control_interval_s must be a multiple of step_s.",
        ),
        ("step_s = 10", 'step_s = 10\ntimezone = "Mars"', "timezone: 'Mars' is not a time zone. Use a name"),
        ("step_s = 10", "step_s = 10\nformat = 2", "format: this version of pumptwin reads format 1, not 2."),
        ("step_s = 10", "step_s = " + "[" * 5000, "not valid TOML"),
        ("step_s = 10", "step_s = " + "1" * 5000, "not valid TOML"),
        (SOUND, "", "the file is empty."),
        ("flow_m3s", "flow", "Did you mean flow_m3s? Give the value in that unit."),
        (END, END + "\nflow_ls = 200", "pumps.p1: flow_m3s and flow_ls say the same thing. Remove one."),
        ("flow_m3s = 0.2", "flow_ls = 200\nhead_curve = [[200, 9]]", "head_curve_m3s_m or head_curve_ls_ft"),
        ("flow_m3s = 0.2", 'flow_ls = "200"', "Write it bare"),
        (END, END + "\nhead_curve = [[0, 9]]", "a head_curve of one point is the duty point."),
        (END, END + "\nshutoff_power_kw = 9", "shutoff_power_kw needs a head_curve."),
        ("area_m2 = 100", "volume_curve = [[102, 0], [112, 9]]", "like a table of elevations"),
        ("area_m2 = 100", "floor_m = 1\nvolume_curve = [[1, 0], [11, 9]]", "like a table of elevations"),
        ("area_m2 = 100", "volume_curve = [[0, 5], [10, 5]]", "must rise in level and in volume"),
        ("area_m2 = 100", "volume_curve = [[0, 5], [1, 5], [10, 4]]", "must rise in level and in volume"),
        (END, END + '\n[tariff]\nstamps = "end"', "tariff: stamps describes a price log. Add log."),
        (END, END + '\n[tariff]\nholidays = "DK"', "no band names its days"),
        (END, END + '\n[tariff]\nholidays = "XX"', "tariff.holidays: the holidays of 'XX' are not known."),
        (END, END + '\n[tariff]\nholidays = "DE-XX"', "DE has BB, BE"),
        (END, END + '\n[tariff]\nholidays = "Denmark"', "no country and no date"),
        (END, END + "\n[tariff]\ndemand_charge = 8", "tariff.demand_charge: give a table"),
        (END, END + "\n[tariff]\ndemand_charge = { price_per_kwh = 8 }", "unknown key price_per_kwh. Remove"),
        (END, END + '\n[tariff]\npublished_at = "13:00"', "published_at describes a price log. Add log."),
        (END, END + '\n[tariff]\ncurrency = "$"', "tariff.currency: '$' is no currency code."),
        (END, END + f"\n[tariff]\nbands = [{BAND[:-1]}, months = [13] }}]", "'13' names no months"),
        (END, END + "\nhead_curve = [0.1, 9]", "head_curve.0: give a pair, as in [1, 2], not 0.1."),
        (END, END + "\nhead_curve = [[9, 0], [5, 1]]", "Put the flow first in each point"),
        (END, END + f"\n[tariff]\nbands = [{BAND}]", "tariff: the bands do not cover the whole week."),
        (END, END + f'\n[tariff]\nbands = [{BAND[:-1]}, days = "mon and fri" }}]', "names no days"),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_plant_file_gets_one_message(tmp_path, old, new, message):
    (path := tmp_path / "station.toml").write_text(SOUND.replace(old, new))
    with pytest.raises(InputError) as raised:
        load_plant(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ('kind = "trip", pump = "p2"', "faults.0.pump: Plant has no pump called p2. Choose from: p1."),
        ('kind = "dead", pump = "p1"', "faults.0: a dead fault names one tank."),
        ('kind = "broken", pump = "p1"', "faults.0.kind: Input should be 'trip', 'hand'"),
        ('kind = "noise", tank = "well"', 'faults.0: sigma_m goes with kind = "noise".'),
        ('kind = "trip", pump = "p1", at = 3600', 'faults.0.at: give the time from the start, as "36h"'),
        ('kind = "trip", pump = "p1", at = "01/02/2024"', "faults.0.at: '01/02/2024' is no time"),
        ('kind = "trip", pump = "p1", at = "2024-13-01"', "faults.0.at: '2024-13-01' is no time"),
        (
            'kind = "trip", pump = "p1", duration = "2 weeks"',
            "faults.0.duration: '2 weeks' is not a duration.",
        ),
        ('kind = "trip", pump = "p1", duration = 60', "faults.0.duration: '60' is not a duration."),
    ],
)
def test_a_wrong_scenario_file_gets_one_message(tmp_path, fault, message):
    (path := tmp_path / "faults.toml").write_text(f"faults = [{{ {fault} }}]")
    with pytest.raises(InputError) as raised:
        load_scenario(path, well())
    assert str(raised.value).startswith(f"{path}: {message}")


@pytest.mark.parametrize(
    ("written", "days"),
    [("Mon-Fri", "mon tue wed thu fri"), ("sat, Sunday", "sat sun"), (["weekends", "wed"], "sat sun wed")],
)
def test_a_band_takes_every_day_that_it_names(written, days):
    band = {"from": "07:00", "to": "19:00", "price_per_kwh": 1, "days": written}
    plant = well(tariff={"price_per_kwh": 0, "bands": [band]}).changed(name="Copy")
    assert plant.tariff.bands[0].days == days.split()


def test_a_file_from_notepad_loads(tmp_path):
    (path := tmp_path / "station.toml").write_bytes(SOUND.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_plant(path).tanks["well"].area_m2 == 100


def test_a_missing_plant_suggests_a_bundled_one():
    with pytest.raises(InputError, match="Did you mean storm-station"):
        load_plant("storm_station")


@pytest.mark.parametrize("name", bundled_plants())
def test_a_plant_survives_being_written(tmp_path, name):
    plant = load_plant(name)
    (tmp_path / "copy.toml").write_text(plant.to_toml(), encoding="utf-8")
    assert load_plant(tmp_path / "copy.toml") == plant


def test_the_fingerprint_ignores_tuning_but_not_equipment():
    retuned = well(3, 0.4, PUMP | {"start_level_m": 8}, tariff={"price_per_kwh": 2})
    assert retuned.fingerprint() == well().fingerprint() != well(pump=PUMP | {"flow_m3s": 0.3}).fingerprint()


def test_durations_take_their_units():
    assert [*map(seconds, ("45s", "90min", "1.5 h", "2D", "1y"))] == [45, 5400, 5400, 172_800, 31_536_000]
    for wrong in ("30", "1m", "-1d", "1001y"):
        with pytest.raises(InputError, match="duration"):
            seconds(wrong)
