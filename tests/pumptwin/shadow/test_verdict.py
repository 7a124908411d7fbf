import json

import numpy as np
import polars as pl
import pytest

import pumptwin
from pumptwin.api.shadow import shadow
from pumptwin.shadow.saving import interval_over_days
from tests.pumptwin.shadow.stations import HIGH_WELL, STORM, during, export, history, roughened, true_saving
from twin.errors import InputError
from twin.model.scenario import Scenario

LEVEL = "well level (m)"


@pytest.fixture
def judge(tmp_path):
    def run(log, controllers=HIGH_WELL, plant=STORM, **options):
        log.write_parquet(tmp_path / "log.parquet")
        return shadow(plant, controllers, log=tmp_path / "log.parquet", **options)

    return run


@pytest.fixture(scope="module")
def planners():
    return {name: pumptwin.train(name, storms=True) for name in ("storm-station", "supply-reservoir")}


def hours_left_out(outcome):
    return {
        cause: round(seconds / 3600, 1) for cause, seconds in outcome.verdict["data"]["left_out_s"].items()
    }


@pytest.mark.parametrize("every", [2, 10])
@pytest.mark.parametrize("plant", ["storm-station", "supply-reservoir"])
def test_the_saving_from_a_noisy_log_is_the_true_one(judge, planners, plant, every):
    outcome = judge(roughened(history(plant, "7d"), every), planners[plant], plant)
    (candidate,), truth = (
        outcome.verdict["candidates"],
        true_saving(plant, planners[plant], duration="7d", storms=True, seed=3),
    )
    assert (outcome.verdict["status"], candidate["finding"]) == ("sound", "saves")
    assert truth > 0.1
    assert candidate["saving"] == outcome["planner"]["saving"] == pytest.approx(truth, abs=0.02)
    assert candidate["saving_interval"][0] < truth < candidate["saving_interval"][1]


@pytest.mark.parametrize("factor", [0.8, 1.2])
@pytest.mark.parametrize("name", ["storm-station", "supply-reservoir"])
def test_a_capacity_that_is_wrong_by_a_fifth_fails_the_model(judge, name, factor):
    plant = pumptwin.load_plant(name)
    wrong = plant.changed(
        pumps={key: {"flow_m3s": pump.flow_m3s * factor} for key, pump in plant.pumps.items()}
    )
    outcome = judge(roughened(history(name, "7d"), 10), "plc", wrong)
    assert outcome.verdict["status"] == "poor_model"
    assert outcome.verdict["model_fit"]["pumps"]["p1"]["flow_ratio"] == pytest.approx(1 / factor, rel=0.04)
    assert outcome.verdict["candidates"][0]["saving"] is None
    assert "saving" not in outcome["plc"]


def test_a_pump_that_never_switches_leaves_the_model_untested(judge):
    plant = STORM.changed(inflows={"sewer": {"flow_m3s": 0.7}}, tanks={"well": {"initial_level_m": 3.1}})
    outcome = judge(roughened(export(plant, duration="4d"), 2))
    assert outcome.verdict["status"] == "untested_model"
    assert outcome.verdict["candidates"][0]["finding"] == "no_claim"


def test_a_pump_that_only_follows_the_level_is_untested_and_not_called_wrong(judge):
    class Proportional:
        every_step = True

        def decide(self, observation):
            return [observation.levels_m[0] / 3, 0, 0]

    plant = STORM.changed(pumps={"p1": {"variable_speed": True}})
    log = export(plant, controllers=Proportional(), duration="4d", storms=True)
    assert judge(roughened(log, 2), plant=plant).verdict["status"] == "untested_model"


def test_a_flow_that_the_plant_file_lacks_fails_the_model(judge):
    plant = STORM.changed(inflows={"sewer": None})
    assert "cannot explain" in judge(history(), plant=plant).verdict["reasons"][0]


def test_noise_on_a_small_inflow_adds_no_water(judge):
    plant = STORM.changed(inflows={"sewer": {"flow_m3s": 0.03}})
    outcome = judge(roughened(export(plant, duration="5d"), 2, noise_m=0.02))
    assert outcome["real"]["inflow_m3"] == pytest.approx(0.03 * 5 * 86_400, rel=0.01)


def test_the_real_logic_as_a_candidate_saves_nothing_and_always_agrees(judge):
    outcome = judge(history(), "plc")
    (candidate,) = outcome.verdict["candidates"]
    assert (candidate["finding"], candidate["saving"]) == ("no_difference", pytest.approx(0, abs=0.002))
    assert candidate["agreement"] > 0.999
    assert outcome["real"]["cost"] == pytest.approx(
        pumptwin.run(STORM, duration="5d", storms=True, seed=3)["plc"].cost, rel=1e-3
    )
    assert outcome["real"]["balance_error_m3"] < 1e-6


def test_water_left_in_the_tank_is_no_saving(judge):
    flat = STORM.changed(tariff={"bands": None}, pumps={name: {"outlet_m": 1000} for name in STORM.pumps})
    outcome = judge(history(), plant=flat)
    real, candidate = outcome.summary["results"]
    assert candidate["cost"] < 0.98 * real["cost"]
    assert candidate["saving"] == pytest.approx(3.5 / 1000, abs=0.001)  # the lift that it spares


class NeverPumps:
    def decide(self, observation):
        return 0.0

    def reason(self):
        return "Electricity is <b>dear</b>."


def test_a_candidate_that_spills_is_never_said_to_save(judge, tmp_path):
    outcome = judge(history(), [NeverPumps(), HIGH_WELL], guard=False, out=tmp_path / "out")
    idle, high = outcome.verdict["candidates"]
    assert (idle["finding"], high["finding"]) == ("harms", "saves")
    assert abs(idle["saving"]) < 0.01
    assert idle["spills"] == 6
    largest = idle["disagreements"][0]
    assert largest["reason"] == "Electricity is <b>dear</b>."
    assert largest["more_pumped_m3"] < -0.69 * largest["duration_s"]
    assert idle["agreement"] == pytest.approx((history()["p1 run"] == 0).mean(), abs=0.01)
    assert json.loads((tmp_path / "out/summary.json").read_text()) == outcome.to_dict()
    assert set(pl.read_parquet(tmp_path / "out/trace.parquet")["controller"]) == {
        "real",
        "NeverPumps",
        "LevelSwitches",
    }
    assert "Electricity is &lt;b&gt;dear" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "journal.sqlite",
        "report.html",
        "summary.json",
        "trace.parquet",
    }


def test_a_real_spill_is_counted_and_said_to_hide_the_inflow(judge):
    flood = {
        "duration": "5d",
        "storms": True,
        "seed": 3,
        "scenario": Scenario.model_validate({"flow_scale": 4.2}),
    }
    outcome = judge(export(STORM, **flood))
    assert outcome["real"]["spills"] == pumptwin.run(STORM, **flood)["plc"].spills > 0
    assert any("hides the inflow" in alarm for alarm in outcome.verdict["alarms"])
    assert hours_left_out(outcome) == {}


def test_too_little_data_claims_nothing(judge):
    short = judge(history(), duration="2d")
    holed = judge(history("storm-station", "7d").filter(~during(24, 96)))
    assert short.verdict["status"] == holed.verdict["status"] == "poor_data"
    assert short.verdict["candidates"][0]["saving"] is holed.verdict["candidates"][0]["saving"] is None
    assert (holed.summary["gap_s"], holed.verdict["data"]["availability"]) == pytest.approx(
        (3 * 86_400, 4 / 7), rel=1e-3
    )


def test_cycles_that_are_quicker_than_the_log_claim_nothing(judge):
    small = STORM.changed(
        tanks={"well": {"area_m2": 60}}, pumps={name: {"max_starts_per_hour": None} for name in STORM.pumps}
    )
    verdict = judge(export(small, duration="4d", storms=True).gather_every(10), plant=small).verdict
    assert "one sample only" in verdict["reasons"][0]


def test_faults_in_a_log_are_gaps_and_not_inflow(judge):
    level, frozen_m = pl.col(LEVEL), history().filter(during(22, 23))[LEVEL][0]
    spoilt = history().with_columns(
        pl.when(during(22, 26)).then(frozen_m).when(during(40, 42)).then(0.0).when(during(50, 51)).then(None)
        .when(during(60, 60.005)).then(7.5).when(during(70, 71)).then(65.535).otherwise(level).alias(LEVEL)
    )  # fmt: skip
    outcome = judge(spoilt)
    assert hours_left_out(outcome) == {"frozen": 4.0, "dead_sensor": 3.0, "not_logged": 1.0, "jump": 0.0}
    assert [each["cause"] for each in outcome.verdict["left_out"]] == [
        "frozen",
        "dead_sensor",
        "not_logged",
        "jump",
        "dead_sensor",
    ]
    true_m3s = pumptwin.run(STORM, duration="5d", storms=True, seed=3, trace=True).trace()["well.inflow_m3s"]
    inferred_m3s = outcome.trace().filter(controller="real")["well.inflow_m3s"]
    assert true_m3s.min() - 0.03 < inferred_m3s.min() < inferred_m3s.max() < true_m3s.max() + 0.03
    assert outcome["real"]["balance_error_m3"] < 1e-6


def test_a_brief_freeze_shows_by_the_leap_that_ends_it(judge):
    log = roughened(history(), 10, noise_m=0)
    spoilt = log.with_columns(
        pl.when(during(2, 2.6)).then(log.filter(during(2, 3))[LEVEL][0]).otherwise(LEVEL).alias(LEVEL)
    )
    assert [each["cause"][:6] for each in judge(spoilt).verdict["left_out"]] == ["frozen"]
    assert judge(log).verdict["left_out"] == []


def test_hand_and_out_of_service_are_left_out_and_listed(judge):
    log = history().with_columns(
        pl.when(during(10, 14)).then(pl.lit("Hand")).otherwise(pl.lit("Auto")).alias("P1_Mode"),
        (~during(30, 54)).alias("x"),
        during(80, 81).alias("p3 fault"),
    )
    outcome = judge(log, column=["p2.available=x"])
    listed = [
        (each["part"], each["cause"], each["from"][:13], round(each["duration_s"] / 3600))
        for each in outcome.verdict["left_out"]
    ]
    assert listed == [
        ("p1", "hand", "2024-01-01T09", 4),
        ("p2", "out_of_service", "2024-01-02T05", 24),
        ("p3", "out_of_service", "2024-01-04T07", 1),
    ]
    assert outcome.verdict["data"]["availability"] == 1
    assert outcome.summary["gap_s"] == pytest.approx(29 * 3600, abs=100)


def test_drift_is_raised_only_when_the_inflow_leaves_the_training_range(judge, planners):
    policy = planners["storm-station"]
    dry = {"duration": "2d", "scenario": Scenario.model_validate({"flow_scale": 0.1})}
    usual, drifted = (
        judge(roughened(export(STORM, **each), 2), policy).verdict for each in ({"duration": "2d"}, dry)
    )
    assert (usual["candidates"][0]["outside_training_s"], usual["alarms"]) == (0, [])
    assert drifted["candidates"][0]["outside_training_s"] == pytest.approx(2 * 86_400, rel=0.01)
    assert [each["side"] for each in drifted["candidates"][0]["drift"]] == ["below"]
    assert drifted["alarms"][0].startswith("Drift")


def test_a_historian_that_logs_pumps_on_change_gives_the_same_verdict(judge):
    log = history()
    rows = [log.gather_every(4).select("time", tag=pl.lit("WW.Level"), value=LEVEL)]
    for pump in STORM.pumps:
        changes = log.filter(pl.col(f"{pump} run").diff().fill_null(1) != 0)
        rows.append(changes.select("time", tag=pl.lit(f"WW.{pump}.Running"), value=f"{pump} run"))
    sparse, full = judge(pl.concat(rows).sort("time")), judge(log)
    assert sparse.summary["gap_s"] == 0
    assert sparse["real"]["run_h"] == pytest.approx(full["real"]["run_h"], abs=0.05)
    assert sparse["LevelSwitches"]["saving"] == pytest.approx(full["LevelSwitches"]["saving"], abs=0.005)


def test_pump_flows_serve_as_states(judge):
    flows = history().select(
        "time", LEVEL, *((pl.col(f"{name} run") * 690 + 2).alias(f"{name} (l/s)") for name in STORM.pumps)
    )
    assert judge(flows)["real"]["cost"] == pytest.approx(judge(history())["real"]["cost"])


def test_a_network_is_compared_tank_by_tank(judge):
    plant = pumptwin.load_plant("sewer-network")
    outcome, truth = (
        judge(history("sewer-network", "4d"), "plc", plant),
        pumptwin.run(plant, duration="4d", storms=True, seed=3)["plc"],
    )
    assert outcome.verdict["status"] == "sound"
    assert (outcome["real"]["inflow_m3"], outcome["plc"]["cost"]) == pytest.approx(
        (truth.inflow_m3, truth.cost), rel=0.005
    )


def test_a_column_that_cannot_be_found_is_named(judge):
    with pytest.raises(InputError, match="--column p2=HEADER"):
        judge(history().rename({"p2 run": "DI_0042"}))
    assert judge(history().rename({"p2 run": "DI_0042"}), column="p2=DI_0042").verdict["status"] == "sound"


def test_a_pump_state_that_is_missing_is_a_gap(judge):
    log = history().with_columns(pl.when(during(30, 30.5)).then(None).otherwise("p1 run").alias("p1 run"))
    assert hours_left_out(judge(log)) == {"unknown_setting": 0.5}


def test_levels_in_another_unit_are_refused(judge):
    log = history().with_columns(pl.col(LEVEL) * 100).rename({LEVEL: "well"})
    with pytest.raises(InputError, match="--level-unit"):
        judge(log)
    assert judge(log, level_unit="cm").verdict["status"] == "sound"


def test_the_interval_of_a_week_covers_the_long_run_saving():
    draws, covered = np.random.default_rng(0), 0
    for _ in range(200):
        real = draws.uniform(300, 600, 7)
        low, high = interval_over_days(real, real * draws.normal(0.7, 0.08, 7))
        covered += low < 0.3 < high
    assert 180 <= covered < 200


@pytest.mark.parametrize("real", [[400, 500], [-50, -20, 10], [-400, 500, 20]])
def test_there_is_no_interval_without_enough_days_or_a_cost_to_save(real):
    assert interval_over_days(np.array(real, float), 0.8 * np.array(real)) is None
