"""Calibration against stations whose truth is known: SWMM's, and the twin's own for what SWMM lacks."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from pumptwin import InputError, Plant, load_plant, replay, run
from pumptwin.api.calibrate import calibrate
from tests.twin.estimation.swmm_station import Station, daily_errors, scada_log
from twin.model.nameplates import rated_flow_m3s

STATION = Station()


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return STATION.simulate(tmp_path_factory.mktemp("swmm"))


@pytest.fixture
def fitted(tmp_path):
    def fit(plant, frame, **options):
        frame.write_csv(tmp_path / "log.csv")
        return calibrate(plant, tmp_path / "log.csv", **options)

    return fit


def assert_recovers(found, station=STATION):
    for pump, flow_m3s, levels in zip(found.plant.pumps.values(), station.flows, station.levels, strict=True):
        assert pump.flow_m3s == pytest.approx(flow_m3s, rel=0.03)
        assert (pump.start_level_m, pump.stop_level_m) == pytest.approx(levels, abs=0.05)


def causes(found, tank="well"):
    return {period["cause"] for period in found.summary["tanks"][tank]["cannot_tell"]}


def assert_same_daily_volumes(series, times, flows_m3s):
    assert np.abs(daily_errors(series, times, flows_m3s)).max() < 0.03


@pytest.mark.parametrize("step_s", [10, 60, 300])
def test_capacities_switch_levels_and_daily_inflow_from_a_noisy_swmm_log(fitted, truth, step_s):
    found = fitted(STATION.plant(), scada_log(truth, step_s))
    assert_recovers(found)
    assert_same_daily_volumes(found.flows["sewer"], truth["time"], truth["inflow"])
    assert found.summary["tanks"]["well"]["level_noise_m"] == pytest.approx(0.01, rel=0.25)
    assert found.summary["notes"] == []
    starts = found.summary["held_out"]["pumps"]["p1"]["starts"]
    assert abs(starts["calibrated"] - starts["log"]) <= 2 < abs(starts["before"] - starts["log"])


@pytest.mark.parametrize(("max_flow_m3s", "kept"), [(0.06, True), (0.04, False)])
def test_rules_are_carried_over_and_one_that_the_real_pumps_cannot_keep_is_named(
    fitted, truth, max_flow_m3s, kept
):
    worn = {"p1": {"flow_m3s": 0.039}, "p2": {"flow_m3s": 0.033}}
    plant = STATION.plant().changed(pumps=worn, rules={"well": {"max_flow_m3s": max_flow_m3s}})
    found = fitted(plant, scada_log(truth, 300))
    assert_recovers(found)
    assert f"max_flow_m3s = {max_flow_m3s}" in found.plant.to_toml()
    assert kept != any("rules.well: max_flow_m3s is too low" in note for note in found.summary["notes"])


def test_the_held_out_period_exposes_a_pump_that_changed(fitted, truth, tmp_path):
    worn = replace(STATION, flows=(0.04, 0.044)).simulate(tmp_path)
    log = scada_log(pl.concat([truth[: len(truth) * 3 // 4], worn[len(truth) * 3 // 4 :]]), 60)
    flows = fitted(STATION.plant(), log).summary["held_out"]["pumps"]["p1"]["flow_m3s"]
    assert (flows["calibrated"], flows["log"]) == pytest.approx((0.052, 0.04), rel=0.03)


def test_the_command_writes_a_plant_and_an_inflow_that_replay_reads(cli, truth, tmp_path):
    (tmp_path / "drawn.toml").write_text(STATION.plant().changed(timezone="Europe/Berlin").to_toml())
    scada_log(truth, 60).write_csv(tmp_path / "scada.csv")
    done = cli("calibrate", "drawn.toml", "scada.csv", "--out", "fit")
    assert done.returncode == 0 and "p1 starts" in done.stdout
    result = json.loads(cli("replay", "fit/plant.toml", "fit/inflow.csv", "--json").stdout)["results"][0]
    assert result["inflow_m3"] == pytest.approx(10 * truth["inflow"].sum(), rel=0.01)
    assert result["pumps"]["p1"]["starts"] == pytest.approx(
        ((truth["p1"] > 0).cast(int).diff() > 0).sum(), abs=2
    )
    again = cli("calibrate", "drawn.toml", "scada.csv", "--out", "fit")
    assert again.returncode == 2 and "--force" in again.stderr


def test_a_historians_tags_with_states_logged_on_change(fitted, truth):
    levels = scada_log(truth, 120).select(
        "time", tag=pl.lit("LT-01"), value=(pl.nth(1) * 100).cast(pl.String)
    )
    states = [
        truth.filter((pl.col(pump) > 0).cast(int).diff().ne_missing(0)).select(
            "time",
            tag=pl.lit(tag),
            value=pl.when(pl.col(pump) > 0).then(pl.lit("RUN")).otherwise(pl.lit("STOP")),
        )
        for pump, tag in (("p1", "Pump01_Run"), ("p2", "XS-7"))
    ]
    found = fitted(STATION.plant(), pl.concat([levels, *states]), column="p2=XS-7", level_unit="cm")
    assert_recovers(found)
    assert causes(found) == set()


def test_states_polled_with_the_level_but_stored_only_on_change(fitted, truth):
    log = scada_log(truth, 120)
    rows = log.cast(dict.fromkeys(log.columns[1:], pl.Float64)).unpivot(index="time", variable_name="tag")
    stored = pl.col("tag").str.contains("level") | pl.col("value").diff().over("tag").ne_missing(0)
    found = fitted(STATION.plant(), rows.filter(stored).sort("time"))
    assert_recovers(found)
    assert_same_daily_volumes(found.flows["sewer"], truth["time"], truth["inflow"])


def test_flow_meters_give_the_capacities_and_expose_a_wrong_area(fitted, truth):
    noise = np.random.default_rng(1).normal(0, 0.5, (2, len(truth[::6])))
    meters = {
        f"{pump} flow (l/s)": 1000 * truth[pump].gather_every(6) + each
        for pump, each in zip(("p1", "p2"), noise, strict=True)
    }
    log = scada_log(truth, 60).with_columns(**meters)
    found = fitted(STATION.plant(), log)
    assert_recovers(found)
    assert_same_daily_volumes(found.flows["sewer"], truth["time"], truth["inflow"])
    assert found.summary["notes"] == [] and found.summary["pumps"]["p1"]["flow_from"] == "meter"
    narrow = fitted(STATION.plant().changed(tanks={"well": {"area_m2": 32}}), log)
    assert "80% of the flow that the meter of p1" in narrow.summary["notes"][0]


@pytest.mark.parametrize("on_change", [False, True])
def test_a_level_logged_in_coarse_steps(fitted, truth, on_change):
    log = scada_log(truth, 10, noise_m=0).with_columns((pl.nth(1) * 50).round() / 50)
    moved = pl.any_horizontal(pl.exclude("time").diff().ne_missing(0))
    found = fitted(STATION.plant(), log.filter(moved) if on_change else log)
    assert_recovers(found)
    assert causes(found) == set()


def test_one_meter_on_both_pumps(fitted, truth):
    total = (1000 * (truth["p1"] + truth["p2"]))[::6]
    log = scada_log(truth, 60)[:, :2].with_columns(
        FT7=total + np.random.default_rng(1).normal(0, 1, len(total))
    )
    found = fitted(STATION.plant(), log, column="p1+p2=FT7", unit="l/s")
    assert_recovers(found)
    assert_same_daily_volumes(found.flows["sewer"], truth["time"], truth["inflow"])


@pytest.mark.parametrize("drawn_height_m", [4, 5])
def test_a_spill_is_named_and_its_inflow_is_a_lower_bound(fitted, tmp_path, drawn_height_m):
    station = replace(STATION, storm_m3s=0.12)
    truth = station.simulate(tmp_path)
    found = fitted(replace(station, height_m=drawn_height_m).plant(), scada_log(truth, 60))
    assert causes(found) == {"full"} and "lower bound" in found.summary["notes"][-1]
    assert found.plant.pumps["p1"].flow_m3s == pytest.approx(0.052, rel=0.03)
    assert truth["spill"].sum() > 0.03 * truth["inflow"].sum()
    assert found.flows["sewer"].integral() == pytest.approx(
        10 * (truth["inflow"] - truth["spill"]).sum(), rel=0.02
    )


def test_a_pump_that_never_ran_keeps_its_capacity_and_stays_out_of_the_way(fitted, truth):
    drawn = STATION.plant().changed(pumps={"p2": {"start_level_m": 1.7}})
    found = fitted(drawn, scada_log(truth[:8640], 60).drop("p2 running"), column={"p2": ""})
    assert found.plant.pumps["p2"].flow_m3s == drawn.pumps["p2"].flow_m3s
    assert found.plant.pumps["p2"].start_level_m > 1.8
    assert any("p2 never switched" in note for note in found.summary["notes"])


def test_gaps_spikes_and_a_frozen_or_dead_sensor_are_left_out(fitted, truth):
    log = scada_log(truth, 60)
    levels = log["Well level (m)"].to_numpy().copy()
    levels[300:500], levels[3100:3300], levels[[700, 3600, 6000]] = levels[300], 0, 3.9
    log = log.with_columns(pl.Series("Well level (m)", levels))
    found = fitted(STATION.plant(), pl.concat([log[:5900], log[5990:6200], log[6500:]]))
    assert_recovers(found)
    assert causes(found) == {"gap", "frozen", "empty"} and found.summary["tanks"]["well"]["spikes"] == 3
    assert np.isnan(found.flows["sewer"].at(log["time"].dt.epoch("ms").to_numpy()[[400, 3200, 6300]])).all()


def test_a_damped_sensor_whose_noise_drifts(fitted, truth):
    white = np.random.default_rng(0).normal(0, 0.0044, len(truth))
    log = scada_log(truth, 10, noise_m=0).with_columns(pl.nth(1) + pl.Series(lfilter([1], [1, -0.9], white)))
    found = fitted(STATION.plant(), log)
    assert_recovers(found)
    assert found.summary["notes"] == []


def test_a_log_too_coarse_for_the_cycles_says_so_or_is_refused(fitted, truth):
    with pytest.raises(InputError, match="misses whole cycles"):
        fitted(STATION.plant(), scada_log(truth, 1800))
    assert "shorter step" in " ".join(fitted(STATION.plant(), scada_log(truth, 1100)).summary["notes"])


def twin_log(plant, duration="6d", every=6):
    """The trace of a twin, and the part of it that instruments would see."""
    trace = run(plant, duration=duration, trace=True).trace()
    rows, random = trace.gather_every(every), np.random.default_rng(0)
    levels = {
        f"{tank} level": rows[f"{tank}.level_m"] + random.normal(0, 0.01, len(rows)) for tank in plant.tanks
    }
    return trace, pl.DataFrame(
        {"time": rows["time"], **levels, **{name: rows[f"{name}.applied"] for name in plant.actuators}}
    )


def varying(flow_m3s):
    peaks = [
        {"at": "08:00", "flow_m3s": flow_m3s, "sigma_h": 2},
        {"at": "19:00", "flow_m3s": 1.6 * flow_m3s, "sigma_h": 2},
    ]
    return {"flow_m3s": flow_m3s, "peaks": peaks, "noise_m3s": flow_m3s / 15, "correlation_s": 3600}


def pump(start_level_m, stop_level_m, **keys):
    return {"start_level_m": start_level_m, "stop_level_m": stop_level_m, **keys}


def tank(area_m2, **keys):
    return {"area_m2": area_m2, "height_m": 5, "initial_level_m": 2, **keys}


def assert_same_pumps(found, real):
    for name, part in real.actuators.items():
        fitted = found.plant.actuators[name]
        assert rated_flow_m3s(found.plant, fitted) == pytest.approx(rated_flow_m3s(real, part), rel=0.03), (
            name
        )
        assert found.plant.switch_levels(fitted) == pytest.approx(real.switch_levels(part), abs=0.05), name


def test_a_network_of_a_well_a_filled_reservoir_and_a_drain(fitted):
    real = Plant.model_validate(
        {
            "step_s": 10,
            "tanks": {"well": tank(30), "basin": tank(80, top_area_m2=120), "tower": tank(60, floor_m=30)},
            "inflows": {
                "sewer": {"to": "well", **varying(0.012)},
                "spring": {"to": "basin", **varying(0.01)},
            },
            "demands": {"town": {"from": "tower", **varying(0.008)}},
            "pumps": {
                "lift": pump(2.5, 1, flow_m3s=0.05, travel_time_s=300, **{"from": "well", "to": "basin"}),
                "booster": pump(2, 3.5, flow_m3s=0.03, **{"from": "basin", "to": "tower"}),
            },
            "orifices": {"drain": {"from": "basin", "diameter_m": 0.1}},
        }
    )
    trace, log = twin_log(real)
    found = fitted(
        real.changed(pumps={"lift": pump(2, 1.2, flow_m3s=0.06), "booster": pump(2.2, 3, flow_m3s=0.025)}),
        log,
    )
    assert_same_pumps(found, real)
    for flow, column in (
        ("sewer", "well.inflow_m3s"),
        ("spring", "basin.inflow_m3s"),
        ("town", "tower.demand_m3s"),
    ):
        assert_same_daily_volumes(found.flows[flow], trace["time"], trace[column])


def test_curve_pumps_on_one_main_have_their_curves_scaled(fitted):
    def pumps(first, second):
        return {
            name: pump(
                *levels,
                outlet_m=10,
                main="main",
                head_curve=[(0, 20), (0.04 * size, 14), (0.07 * size, 4)],
                **{"from": "well"},
            )
            for name, levels, size in (("p1", (2, 1), first), ("p2", (2.6, 1.4), second))
        }

    tables = {
        "step_s": 10,
        "tanks": {"well": tank(30)},
        "inflows": {"sewer": {"to": "well", **varying(0.024)}},
    }
    real = Plant.model_validate(
        tables | {"pumps": pumps(0.8, 0.9), "mains": {"main": {"friction_m": 5, "flow_m3s": 0.07}}}
    )
    trace, log = twin_log(real)
    found = fitted(real.changed(pumps=pumps(1, 1)), log)
    assert_same_pumps(found, real)
    assert_same_daily_volumes(found.flows["sewer"], trace["time"], trace["well.inflow_m3s"])


@pytest.mark.parametrize("drawn_duty", [None, {"pair": {"pumps": ["p1", "p2"]}}])
def test_pumps_that_take_turns_get_levels_by_role(fitted, drawn_duty):
    real = STATION.plant().changed(inflows={"sewer": varying(0.03)}, duty={"pair": {"pumps": ["p1", "p2"]}})
    drawn = real.changed(duty=drawn_duty, pumps={"p1": pump(1.4, 1, flow_m3s=0.05), "p2": pump(2.5, 1.1)})
    found = fitted(drawn, twin_log(real, every=12)[1])
    assert_same_pumps(found, real)
    assert [duty.pumps for duty in found.plant.duty.values()] == [["p1", "p2"]]


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda log: log.drop("p2 running"), {}, "no column for the state or flow of p2.*--column p2=HEADER"),
        (lambda log: log.drop("Well level (m)"), {}, "no column for the level of well"),
        (lambda log: log.with_columns(p1_state=1), {}, "Several columns could belong to p1"),
        (lambda log: log, {"column": "p3=x"}, "no tank, pump or flow p3"),
        (lambda log: log, {"column": "level"}, "NAME="),
        (lambda log: log[:50], {}, "50 levels"),
        (lambda log: log.with_columns(pl.nth(1) + 31), {}, "measured from its floor"),
        (lambda log: log.with_columns(-pl.nth(2) + 1), {}, "wrong way when p1 runs"),
        (lambda log: log.with_columns(pl.nth(2) * 0.02 * pl.nth(1)), {}, "no on/off state.*--unit"),
        (lambda log: log.rename({"p1 running": "p1"}), {"unit": "m3/s"}, "only 0 and 1.*Drop --unit"),
    ],
)
def test_a_log_that_cannot_serve_is_refused_with_its_cause(fitted, truth, edit, options, message):
    with pytest.raises(InputError, match=message):
        fitted(STATION.plant(), edit(scada_log(truth, 120)), **options)


@pytest.mark.parametrize(
    ("name", "file", "options"),
    [
        ("storm-station", "dhi_wwtp.csv", {"unit": "m3/h", "start": "2024-10-01", "end": "2024-11-01"}),
        (
            "supply-reservoir",
            "bwdf_inflow.xlsx",
            {"column": "DMA 5", "start": "2022-07-01", "end": "2022-09-01"},
        ),
    ],
)
def test_bundled_stations_under_real_flows(fitted, shared_data, name, file, options):
    real = load_plant(name)
    summary = replay(real, shared_data / file, trace="30s", **options)
    rows = summary.trace().gather_every(4).select("time", pl.col(r"^.*\.(level_m|applied)$"))
    noisy = rows.with_columns(pl.nth(1) + np.random.default_rng(0).normal(0, 0.01, len(rows)))
    found = fitted(real.changed(pumps={"p1": {"flow_m3s": 1.2 * real.pumps["p1"].flow_m3s}}), noisy)
    assert found.plant.pumps["p1"].flow_m3s == pytest.approx(real.pumps["p1"].flow_m3s, rel=0.03)
    result = summary.results[0]
    assert next(iter(found.flows.values())).integral() == pytest.approx(
        result.inflow_m3 + result.demand_m3, rel=0.03
    )
