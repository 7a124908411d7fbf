"""Logs as SCADA gives them, of stations whose truth is known."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import pumptwin
from gateway.signals import Signals
from plc_programs.errors import ProgramError
from plc_programs.tags import TagMap
from pumptwin import InputError
from pumptwin.api.export import tags_for
from twin.model.nameplates import rated_flow_m3s
from twin.rates import LinkRates

CASES = Path(__file__).with_name("cases")
ONE_PUMP, DUTY, VARIABLE = (
    pumptwin.load_plant(CASES / f"{name}.toml") for name in ("one_pump", "duty", "metered_vsd")
)
CODED = pl.read_csv(CASES / "coded_state.csv")
LEVEL, RUNS = pl.nth(1), (pl.nth(2) == 90).cast(int)
PEAKS = [{"at": "08:00", "flow_m3s": 0.05, "sigma_h": 2}]


@pytest.fixture
def written(tmp_path):
    def write(log):
        log.write_csv(tmp_path / "log.csv")
        return tmp_path / "log.csv"

    return write


def tag_map(text):
    return TagMap.model_validate(tomllib.loads(text))


def assert_one_pump(found):
    assert found.plant.pumps["p1"].flow_m3s == pytest.approx(0.1, rel=0.01)
    assert found.plant.switch_levels(found.plant.pumps["p1"]) == pytest.approx((3, 1), abs=0.06)
    assert found.summary["flows"]["sewer"]["mean_m3s"] == pytest.approx(0.05, rel=0.01)


def wrongly_rated(plant=ONE_PUMP, **tank):
    return plant.changed(tanks={"well": tank}, pumps={"p1": {"flow_m3s": 0.13, "rated_hz": 60}})


def test_a_flow_meter_on_a_variable_speed_pump_is_a_flow_and_not_a_speed():
    outcome = pumptwin.shadow(VARIABLE, "plc", log=CASES / "metered_vsd.csv")
    assert outcome["real"]["inflow_m3"] == pytest.approx(21_600, rel=0.005)
    assert outcome["real"]["energy_kwh"] == pytest.approx(
        864 * 300 * 0.085 * 9.81 * 28 / 0.75 / 3600, rel=0.02
    )
    assert outcome.verdict["status"] == "sound"


def test_a_pump_that_never_ran_flat_out_keeps_its_curve():
    found = pumptwin.calibrate(VARIABLE, CASES / "metered_vsd.csv")
    assert found.plant.pumps["p1"].head_curve == VARIABLE.pumps["p1"].head_curve
    assert found.flows["sewer"].integral() == pytest.approx(21_600, rel=0.005)


def test_a_tag_that_is_noise_is_named_and_changes_nothing():
    found = pumptwin.calibrate(DUTY, CASES / "bad_run_tag.csv")
    assert found.plant.pumps["p2"] == DUTY.pumps["p2"] and found.summary["pumps"]["p2"]["suspect"]
    assert "tag of p2 is suspect" in found.summary["notes"][0]
    assert_one_pump(found)


@pytest.mark.parametrize("flips", [0.02, 0.3, 0.7])
def test_a_noisy_tag_on_a_pump_that_does_run_invents_no_capacity_and_no_inflow(written, flips):
    log = history(DUTY).with_columns(
        pl.Series("p2 run", np.cumsum(np.random.default_rng(0).random(1152) < flips) % 2)
    )
    found = pumptwin.calibrate(DUTY, written(log.select("time", "well level (m)", "p1 run", "p2 run")))
    assert found.plant.pumps["p2"] == DUTY.pumps["p2"] and found.summary["pumps"]["p2"]["suspect"]
    assert found.summary["flows"]["sewer"]["mean_m3s"] == pytest.approx(0.05, rel=0.03)


def test_a_tag_that_is_stuck_off_is_named_and_takes_no_water_from_the_inflow(written):
    log = history(DUTY).select("time", "well level (m)", "p1 run", pl.lit(0).alias("p2 run"))
    found = pumptwin.calibrate(DUTY, written(log))
    assert "Suspect the tag of p2." in " ".join(found.summary["notes"])
    assert found.summary["flows"]["sewer"]["mean_m3s"] == pytest.approx(0.05, rel=0.03)


def test_a_state_in_two_codes():
    assert_one_pump(pumptwin.calibrate(wrongly_rated(), CASES / "coded_state.csv"))


def test_a_level_in_percent_needs_its_sensors_range():
    assert_one_pump(pumptwin.calibrate(wrongly_rated(sensor_range_m=(0, 6)), CASES / "percent_level.csv"))
    with pytest.raises(InputError, match="sensor_range_m"):
        pumptwin.calibrate(ONE_PUMP, CASES / "percent_level.csv")


RIPPLE = pl.Series(np.random.default_rng(0).normal(1, 0.02, len(CODED)))


@pytest.mark.parametrize(
    "columns",
    [
        {"p1 status": 2 - RUNS},
        {"p1 run": 255 * RUNS},
        {"P1_Hz": (58 + RIPPLE) * RUNS},
        {"p1 current (A)": (0.4 + 71 * RUNS) * RIPPLE},
        {"Pump 1 amps 5 min avg": 71 * RUNS * RIPPLE},
        {"P1_kW": (0.3 + 37 * RUNS) * RIPPLE},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_any_sign_of_running_serves(written, columns):
    assert_one_pump(pumptwin.calibrate(wrongly_rated(), written(CODED.select("time", LEVEL, **columns))))


@pytest.mark.parametrize(
    ("header", "level", "tank"),
    [
        ("well level (m)", LEVEL + 21.5, {"floor_m": 21.5}),
        ("well level (mAOD)", LEVEL + 1.5, {"floor_m": 1.5}),
        ("well level (m)", LEVEL - 8, {"floor_m": -8}),
        ("well level (m)", LEVEL, {"floor_m": 1.5}),
        ("well level (mA)", 4 + 16 * (LEVEL - 0.5) / 5, {"sensor_range_m": (0.5, 5.5)}),
    ],
)
def test_levels_above_a_datum_or_as_a_loop_current(written, header, level, tank):
    log = CODED.select("time", level.alias(header), RUNS.alias("p1 run"))
    assert_one_pump(pumptwin.calibrate(wrongly_rated(**tank), written(log)))


TAGS = """
[tags."well.level"]
at = "%MW0"
column = "AI_3"
scale = 0.01
offset = -25
unit = "%"
valid = [0, 100]
[tags."p1.applied"]
at = "%MW1"
column = "AI_4"
scale = 0.1
unit = "Hz"
"""


def test_one_tag_map_describes_a_log_and_a_plc(written):
    plant, raw = wrongly_rated(sensor_range_m=(0, 6)), ((LEVEL / 6 * 100 + 25) * 100).round()
    log = CODED.select(
        "time", AI_3=pl.when(pl.int_range(pl.len()) == 70).then(0).otherwise(raw), AI_4=600 * RUNS
    )
    assert_one_pump(pumptwin.calibrate(plant, written(log), tags=tag_map(TAGS)))
    tags = Signals(plant, tags_for(plant, tag_map(TAGS))).tags
    assert (tags["well.level"].decode(7500), tags["p1.applied"].decode(450)) == pytest.approx((3, 0.75))
    with pytest.raises(ProgramError, match="sensor_range_m"):
        tags_for(ONE_PUMP, tag_map(TAGS))
    with pytest.raises(InputError, match=r"Did you mean p1\.power"):
        pumptwin.calibrate(plant, written(log), tags=tag_map('[tags."p1.powr"]\ncolumn = "AI_4"'))


def test_the_keys_of_signals_change_no_fingerprint():
    described = ONE_PUMP.changed(tanks={"well": {"sensor_range_m": (0, 6)}}, pumps={"p1": {"rated_hz": 50}})
    assert described.fingerprint() == ONE_PUMP.fingerprint()


class LevelControl:
    """Stands still at night, and by day holds the level with the pump's speed."""

    def decide(self, observation):
        wanted = 0.9 + 0.06 * (observation.levels_m[0] - 2)
        return 0.0 if observation.time_of_day_s % 21_600 < 5400 else min(max(wanted, 0.85), 1)


_TRACES = {}


def history(plant, controller="plc", means=False):
    """Four days at five minutes: readings at each stamp, or the means of the interval that it begins."""
    key = plant.to_toml(), type(controller)
    if key not in _TRACES:
        _TRACES[key] = pumptwin.run(plant, controller, duration="4d", trace="60s", guard=False).trace()
    trace = _TRACES[key]
    settings = {name: trace[f"{name}.applied"].to_numpy() for name in plant.pumps}
    flows_m3s, powers_kw = LinkRates(plant)({"well": trace["well.level_m"].to_numpy()}, settings)
    columns = {}
    for name, each in settings.items():
        columns |= {f"{name} run": np.sign(each), f"{name} (Hz)": 50 * each}
        columns |= {f"{name} flow (l/s)": 1000 * flows_m3s[name], f"{name} (kW)": powers_kw[name]}
    rows = {name: each.reshape(-1, 5).mean(axis=1) if means else each[::5] for name, each in columns.items()}
    counter = np.cumsum(np.append(0, sum(powers_kw.values())) / 60)[:-1:5]
    log = trace.gather_every(5).select("time", pl.col("well.level_m").round(3).alias("well level (m)"))
    return log.with_columns(**rows, counter=counter)


REAL = VARIABLE.changed(
    inflows={"sewer": {"flow_m3s": 0.035, "peaks": PEAKS}},
    pumps={"p1": {"efficiency": 0.62, "friction_m": 4, "outlet_m": 26, "rated_hz": 50}},
)
DATASHEET = REAL.changed(
    pumps={"p1": {"efficiency": 0.8, "friction_m": 1, "head_curve": [(0, 40), (0.11, 28), (0.165, 15)]}}
)


@pytest.mark.parametrize("means", [False, True])
def test_meters_give_capacity_efficiency_and_friction_and_test_the_twin(written, means):
    path = written(history(REAL, LevelControl(), means).drop("counter"))
    found = pumptwin.calibrate(DATASHEET, path)
    pump = found.plant.pumps["p1"]
    assert pump.efficiency == pytest.approx(0.62, rel=0.03)
    assert rated_flow_m3s(found.plant, pump) == pytest.approx(
        rated_flow_m3s(REAL, REAL.pumps["p1"]), rel=0.02
    )
    assert pump.friction_m * (0.1 / pump.flow_m3s) ** 2 == pytest.approx(4, abs=0.7)
    for sums in found.summary["held_out"]["meters"].values():
        assert sums["calibrated"] == pytest.approx(sums["log"], rel=0.01) != sums["before"]
    assert pumptwin.shadow(found.plant, "plc", log=path).verdict["status"] == "sound"
    verdict = pumptwin.shadow(REAL.changed(pumps={"p1": {"efficiency": 0.7}}), "plc", log=path).verdict
    assert verdict["status"] == "poor_model" and "89% of the energy" in verdict["reasons"][0]


@pytest.mark.parametrize("means", [False, True])
def test_the_stated_error_covers_the_real_one_under_level_control(written, means):
    log = history(REAL, LevelControl(), means).select("time", "well level (m)", "p1 (Hz)")
    larger = REAL.changed(pumps={"p1": {"flow_m3s": 0.12, "head_curve": [(0, 40), (0.12, 28), (0.18, 15)]}})
    found = pumptwin.calibrate(larger, written(log)).summary["pumps"]["p1"]
    miss = found["flow_m3s"] / rated_flow_m3s(REAL, REAL.pumps["p1"]) - 1
    assert abs(miss) < min(max(3 * found["flow_error"], 0.01), 0.04)


def test_a_fault_in_a_column_that_only_helps_costs_only_that_column(written):
    log = CODED.select("time", LEVEL, RUNS.alias("p1 run"), (900 * RUNS * RIPPLE).alias("p1 speed (rpm)"))
    found = pumptwin.calibrate(wrongly_rated().changed(pumps={"p1": {"variable_speed": True}}), written(log))
    assert_one_pump(found)
    assert "'p1 speed (rpm)' was not used" in found.summary["notes"][0]


def test_a_flow_that_lacks_the_pumps_steps_is_not_taken_for_theirs(written):
    busy = ONE_PUMP.changed(inflows={"sewer": {"flow_m3s": 0.088}})
    log = history(busy).select("time", "well level (m)", "p1 run", (88 * RIPPLE[:1152]).alias("Flow (l/s)"))
    assert pumptwin.calibrate(busy, written(log)).plant.pumps["p1"].flow_m3s == pytest.approx(0.1, rel=0.01)


def test_hz_needs_the_rated_frequency(written):
    log = history(REAL, LevelControl()).select("time", "well level (m)", "p1 (Hz)")
    with pytest.raises(InputError, match="rated_hz"):
        pumptwin.calibrate(VARIABLE, written(log))


PAIR = DUTY.changed(pumps={"p1": {"flow_m3s": 0.085, "efficiency": 0.55}, "p2": {"efficiency": 0.68}})
STATES = ("time", "well level (m)", "p1 run", "p2 run")


@pytest.mark.parametrize(
    "meter",
    [
        (pl.col("p1 (kW)") + pl.col("p2 (kW)") + 3).alias("Station power (kW)"),
        ((pl.col("counter") + 51_234).floor()).alias("Energy (kWh)"),
        (pl.col("counter").diff().shift(-1) / 1000).alias("Site meter (MWh)"),
    ],
    ids=["power", "counter", "intervals"],
)
def test_a_stations_one_meter_of_flow_and_one_of_energy_serve_each_pump(written, meter):
    flow = (pl.col("p1 flow (l/s)") + pl.col("p2 flow (l/s)")).alias("Discharge (l/s)")
    found = pumptwin.calibrate(
        DUTY.changed(tanks={"well": {"area_m2": 600}}), written(history(PAIR).select(*STATES, flow, meter))
    )
    for name, pump in found.plant.pumps.items():
        assert pump.flow_m3s == pytest.approx(PAIR.pumps[name].flow_m3s, rel=0.005)
        assert pump.efficiency * 28 / (28 + pump.friction_m) == pytest.approx(
            PAIR.pumps[name].efficiency, rel=0.02
        )
    assert any("tank's area" in note for note in found.summary["notes"])


@pytest.mark.parametrize(
    "meter",
    [
        pl.col("p1 (kW)") * 1000,
        pl.col("p1 (kW)") / 3,
        pl.col("p1 (kW)") * 0 + 30,
        pl.col("p1 flow (l/s)") * 3.6,
        pl.col("p1 flow (l/s)") * 0,
        pl.col("p1 flow (l/s)").shuffle(1),
    ],
)
def test_a_meter_that_no_pump_could_agree_with_is_named_and_not_used(written, meter):
    found = pumptwin.calibrate(DUTY, written(history(PAIR).select(*STATES, meter)))
    assert found.plant.pumps["p1"].efficiency == 0.75 and "suspect" in " ".join(found.summary["notes"])
    assert found.plant.pumps["p1"].flow_m3s == pytest.approx(0.085, rel=0.01)
    assert found.summary["flows"]["sewer"]["mean_m3s"] == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize("column", ["FT100", "Inflow (l/s)", "Inflow (m3)"])
def test_a_flow_keeps_its_column_and_the_written_log_has_it(tmp_path, column):
    plant = ONE_PUMP.changed(inflows={"sewer": {"column": column}})
    pumptwin.calibrate(plant, CASES / "coded_state.csv").save(tmp_path / "fit")
    assert pumptwin.load_plant(tmp_path / "fit/plant.toml").inflows["sewer"].column == column
    result = pumptwin.replay(tmp_path / "fit/plant.toml", tmp_path / "fit/inflow.csv").results[0]
    assert result.inflow_m3 == pytest.approx(21_600, rel=0.005)


@pytest.mark.parametrize("names", [("p1_1", "p1_2"), ("P11", "P12"), ("1.1", "1.2")])
def test_a_pumps_number_may_follow_the_quantity_in_a_header(written, names):
    parts = dict(
        zip(names, DUTY.model_dump(by_alias=True, exclude_defaults=True)["pumps"].values(), strict=True)
    )
    plant = DUTY.changed(pumps={"p1": None, "p2": None} | parts, duty={"d": {"pumps": list(names)}})
    flows = {f"Pump flow 1.{n} (l/s)": f"p{n} flow (l/s)" for n in (1, 2)}
    found = pumptwin.calibrate(plant, written(history(PAIR).select("time", "well level (m)", **flows)))
    assert [pump.flow_m3s for pump in found.plant.pumps.values()] == pytest.approx([0.085, 0.1])


def test_one_tag_on_two_pumps_does_not_double_the_inflow(written):
    log = written(CODED.select("time", LEVEL, RUNS.alias("p1 run"), RUNS.alias("p2 run")))
    found = pumptwin.calibrate(DUTY, log)
    assert_one_pump(found)
    assert "The tag of p2 is suspect" in " ".join(found.summary["notes"])
    shadowed = pumptwin.shadow(DUTY, log=log, controllers=["plc"]).summary
    assert shadowed["results"][0]["inflow_m3"] == pytest.approx(21_600, rel=0.01)
    halves = DUTY.changed(pumps={name: {"flow_m3s": 0.055} for name in DUTY.pumps})
    assert pumptwin.calibrate(halves, log).plant.pumps["p2"].flow_m3s == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize(
    "state",
    [
        RUNS.replace_strict({0: "STBY", 1: "RUN"}).alias("p1 state"),
        pl.when(pl.int_range(pl.len()).is_between(100, 102)).then(3).otherwise(RUNS + 1).alias("p1 state"),
        (RUNS * (1480 + pl.int_range(pl.len()) % 5)).alias("p1 speed (rpm)"),
    ],
    ids=["an unknown word", "a rare third code", "rpm"],
)
def test_other_signs_of_running_are_read(written, state):
    assert_one_pump(pumptwin.calibrate(wrongly_rated(), written(CODED.select("time", LEVEL, state))))
