import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from controllers.policy import load_policy
from pumptwin.api.report import rebuild_report
from pumptwin.api.run import replay, run
from pumptwin.api.study import study
from pumptwin.fleet import controller_files
from pumptwin.fleet.cases import list_cases
from pumptwin.fleet.design import Design
from pumptwin.fleet.findings import harm_sentence
from pumptwin.fleet.ranking import best_of_each, case_table, pooled_saving, rank
from pumptwin.fleet.results import StudyResult
from pumptwin.fleet.store import open_store
from twin.errors import InputError
from twin.files import read_toml
from twin.model.plant import load_plant

SMALL = 'plants = ["storm-station"]\nseeds = 3\n[inflows.wet]\nduration = "9d"\nstorms = true\n'


def keys(file):
    cases = list_cases(read_toml(file, Design), file.parent)
    return {tuple(case.labels.values()): case.key for case in cases}


def test_a_study_trains_before_the_test_period_and_gives_the_numbers_of_replay(fleet, tmp_path):
    result = study(fleet, tmp_path / "out")
    assert (len(result.table), result.failed) == (18, [])
    assert any(each.startswith("south.csv: Read 240 samples") for each in result.to_dict()["logs"])
    assert_frame_equal(pl.read_parquet(tmp_path / "out" / "results.parquet"), result.table)
    assert len(list((tmp_path / "out" / "policies").iterdir())) == 4  # shared by the faults
    (case,) = result.table.filter(plant="south", controller="table", seed=1).to_dicts()
    policy = load_policy(tmp_path / "out" / case["policies"][0])
    assert policy.training["to"].startswith("2024-05-11T00:00")
    plant, log = tmp_path / "stations" / "south.toml", tmp_path / "logs" / "south.csv"
    base, learned = replay(plant, log, ["plc", policy], start="2024-05-11", seed=1).to_dict()["results"]
    assert (case["cost"], case["starts"]) == (learned["cost"], learned["starts"])
    assert case["saving"] == pytest.approx(learned["saving"], abs=1e-9)
    mine = result.table.filter(controller="mine", plant="south")
    assert mine["alarms"].to_list() == [[], []]
    assert mine["cost"][0] == mine["cost"][1] < base["cost"]
    savings = [row["saving"] for row in result.ranking]
    assert len(savings) == 6 and savings == sorted(savings, reverse=True)
    assert all(row["saving_low"] < row["saving"] < row["saving_high"] for row in result.ranking)
    page = (tmp_path / "out" / "report.html").read_bytes()
    assert rebuild_report(tmp_path / "out", tmp_path / "again.html").read_bytes() == page


def test_generated_cases_are_those_of_run_on_any_number_of_cores(write):
    file = write("study.toml", SMALL.replace("seeds = 3", "seeds = 25") + "[faults.more]\nflow_scale = 1.2\n")
    table = study(file, jobs=1).table
    assert_frame_equal(study(file, jobs=2).table, table, check_exact=True)
    scenario = write("more.toml", "flow_scale = 1.2")
    assert (
        table["cost"][2]
        == run("storm-station", duration="9d", storms=True, seed=2, scenario=scenario)["plc"].cost
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("logs/north.csv", "911", "912", lambda plant, *_: plant == "north"),
        ("stations/south.toml", "0.12", "0.13", lambda plant, *_: plant == "south"),
        ("limits.py", "0.2", "0.3", lambda _, controller, *rest: controller == "mine"),
        ("floor.txt", "1.5", "2", lambda _, controller, *rest: controller == "mine"),
        ("fleet.toml", "20000", "30000", lambda _, controller, *rest: controller == "table"),
        ("fleet.toml", '"p1"', '"p2"', lambda *labels: "trip" in labels),
        ("fleet.toml", "05-11", "05-12", lambda *labels: True),
        ("fleet.toml", "seeds = 2", "seeds = 3", lambda *labels: False),
    ],
)
def test_a_change_of_input_renews_just_the_cases_that_it_touches(fleet, file, old, new, changes):
    before, path = keys(fleet), fleet.parent / file
    path.write_text(path.read_text().replace(old, new, 1))
    after = keys(fleet)
    assert [after[labels] != key for labels, key in before.items()] == [changes(*labels) for labels in before]


@pytest.mark.parametrize("file", ["gateway/in_process.py", "plc_programs/templates/block.st.jinja"])
def test_a_change_to_any_file_of_the_code_is_noticed(write, tmp_path, monkeypatch, file):
    monkeypatch.setattr(controller_files, "__file__", str(tmp_path / "pumptwin" / "fleet" / "any.py"))
    digests = []
    for content in (b"one\n", b"one\r\n", b"two\n"):
        write(file, "").write_bytes(content)
        write("gateway/__pycache__/any.pyc", "").write_bytes(content * len(digests))
        digests.append(controller_files.code_digest.__wrapped__())
    assert digests[0] == digests[1] != digests[2]


def test_an_interrupted_study_resumes_and_may_grow_but_not_replace_results(write, tmp_path):
    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    file, out = write("study.toml", SMALL), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        study(file, out, progress=interrupt)
    with pytest.raises(InputError, match="Run the study again"):
        rebuild_report(out)
    resumed = study(file, out)
    assert resumed.reused == 2
    assert_frame_equal(resumed.table, study(file).table, check_exact=True)
    assert study(write("study.toml", SMALL.replace("seeds = 3", "seeds = 5")), out).reused == 3
    write("study.toml", SMALL.replace("9d", "8d"))
    with pytest.raises(InputError, match="holds 5 results that this study would replace"):
        study(file, out)
    assert study(file, out, overwrite=True).reused == 0
    with pytest.raises(InputError, match="already exists"):
        study(file, tmp_path)
    with open_store(out), pytest.raises(InputError, match="Another study is running"):
        study(file, out)


def test_a_crash_an_error_and_a_bad_log_each_fail_only_their_own_cases(write, cli, tmp_path):
    write(
        "broken.py",
        """
        import os

        class Crashes:
            def decide(self, observation):
                os._exit(9)

        class Raises:
            def decide(self, observation):
                print("about to fail")
                return 1 / 0
        """,
    )
    write("empty.csv", "")
    write(
        "study.toml",
        """
        plants = ["poster"]
        controllers = ["broken.py:Crashes", { use = "broken.py:Raises", guard = false }, "vote:plc,plc,plc"]
        inflows.good.duration = "100s"
        inflows.bad.log = "empty.csv"
        """,
    )
    done = cli("study", "study.toml", "--json", "--jobs", 1)
    assert done.returncode == 1
    assert "6 of 8 cases failed" in done.stderr and "Traceback" not in done.stderr
    assert [row["saving"] for row in json.loads(done.stdout)["ranking"]] == [0]
    errors = pl.read_parquet(tmp_path / "study-results" / "results.parquet")["error"]
    assert errors[0] is errors[3] is None
    assert "status 9" in errors[1] and "ZeroDivisionError" in errors[2] and "empty.csv" in errors[4]
    assert "(broken.py, line" in errors[2]


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_study_leaves_no_process(write, tmp_path, stop):
    started = tmp_path / "started"
    write(
        "slow.py", f"import time\ndef Slow():\n    open({str(started)!r}, 'w').close()\n    time.sleep(600)"
    )
    write("study.toml", 'plants = ["poster"]\ncontrollers = ["slow:Slow"]\ninflows.long.duration = "100y"')
    process = psutil.Popen(
        [sys.executable, "-m", "pumptwin", "study", "study.toml", "--jobs", "2"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        deadline = time.monotonic() + 120
        while not started.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        children = process.children(recursive=True)
        process.send_signal(getattr(signal, stop))
        assert b"Traceback" not in process.communicate(timeout=30)[1]  # they hold this pipe too
    finally:
        if process.poll() is None:
            process.kill()
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 2)[1])
    assert not (tmp_path / "study-results" / "results.parquet").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('controllers = ["planer"]', "Did you mean planner"),
        ('controllers = ["plc", "plc"]', "listed twice"),
        ('controllers = ["nowhere:Class"]', "no module nowhere"),
        ('controllers = [{ use = "q-learning", options = { update = 1 } }]', "Did you mean updates"),
        ("seed = 3", "Did you mean seeds"),
        ("seeds = 0", "from 1 to"),
        ('inflows.a.log = "absent.csv"', "absent.csv"),
        ('inflows.a.unit = "l/s"', "Add log"),
        ('inflows.a.plants = ["postr"]', "Did you mean poster"),
        ('faults.a.faults = [{ kind = "trip", pump = "p9" }]', "no pump called p9"),
        ('controllers = ["q-learning"]\ninflows.a.log = "study.toml"', "Add from"),
        (
            'controllers = ["q-learning"]\ninflows.a = { log = "study.toml", from = 2024-01-01 }\n'
            'train = { log = "study.toml", to = 2024-02-01 }',
            "overlaps the training period",
        ),
        (
            "seeds = 100000\n" + "".join(f"[inflows.i{number}]\n" for number in range(11)),
            "limit is 1,000,000",
        ),
    ],
)
def test_a_wrong_study_file_is_refused_before_any_work(write, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        study(write("study.toml", f'plants = ["poster"]\n{text}'), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("seeds", "between_seeds"), [(1, 0), (5, 0.03)])
def test_the_interval_covers_the_true_saving_19_times_in_20(seeds, between_seeds):
    draws, covered = np.random.default_rng(0), 0
    for _ in range(400):
        base, weather = draws.uniform(50, 150, 26), draws.normal(0, 0.05, 26)
        pairs = [
            (
                {"seed": seed, "period_costs": base * (0.7 + weather + draws.normal(0, between_seeds))},
                {"period_costs": base},
            )
            for seed in range(seeds)
        ]
        _, low, high = pooled_saving(pairs)
        covered += low < 0.3 < high
    assert 0.91 < covered / 400 < 0.99


def test_a_station_is_ranked_by_its_best_controller_that_does_no_harm():
    rows = [
        ("a", "optimum", 0.5, []),
        ("a", "rash", 0.4, ["spills"]),
        ("b", "rash", 0.3, ["overflow_m3"]),
        ("a", "careful", 0.2, []),
    ]
    keys = "plant", "controller", "saving", "worse_in"
    ranking = [dict(zip(keys, row, strict=True), harmful_cases=0) for row in rows]
    assert best_of_each(ranking) == [ranking[2], ranking[3]]


@pytest.mark.parametrize(
    ("runs", "worse_in", "harmful_cases"),
    [  # each run: its inflow, and the overflow and spills of plc and of the agent
        ([("wet", (900, 1), (400, 2))], [], 0),
        ([("wet", (900, 1), (400, 3))], ["spills"], 1),
        ([("wet", (900, 1), (900, 2))], ["spills"], 1),
        ([("wet", (900, 4), (905, 4))], [], 0),
        ([("wet", (900, 4), (950, 3))], ["overflow_m3"], 1),
        ([("wet", (900, 3), (400, 1)), ("wet", (0, 0), (20, 1))], [], 1),
        ([("wet", (900, 3), (400, 1)), ("dry", (0, 0), (20, 1))], ["overflow_m3", "spills"], 1),
    ],
)
def test_only_a_real_rise_in_harm_counts_against_a_controller(runs, worse_in, harmful_cases):
    same = {"plant": "a", "faults": "none", "duration_s": 86_400, "cost": 1, "period_costs": [1], "starts": 1}
    same |= {"shortfall_m3": 0, "below_reserve_s": 0}
    cases = [
        same | {"controller": name, "inflow": inflow, "seed": seed, "overflow_m3": volume, "spills": spills}
        for seed, (inflow, *sides) in enumerate(runs)
        for name, (volume, spills) in zip(("plc", "agent"), sides, strict=True)
    ]
    (row,) = rank(case_table(cases))
    assert (row["worse_in"], row["harmful_cases"]) == (worse_in, harmful_cases)


def test_a_saving_that_breaks_a_rule_or_runs_dry_is_not_counted(write, tmp_path):
    plant = load_plant("storm-station").changed(rules={"well": {"max_running": 2}})
    write("ruled.toml", plant.to_toml())
    write("rash.py", "class Rash:\n    def decide(self, observation):\n        return 1.0")
    design = 'plants = ["ruled.toml"]\ncontrollers = [{ use = "rash:Rash", guard = false }]\nseeds = 1\n'
    result = study(write("s.toml", design + '[inflows.dry]\nduration = "1d"'), tmp_path / "out", jobs=1)
    (row,) = result.ranking
    assert (row["worse_in"], row["harmful_cases"]) == (["dry_running", "rule"], 1)
    assert harm_sentence(row).endswith("in 1 of 1 case. It ran a pump dry and broke an operating rule.")


def test_the_report_tells_of_a_saving_that_it_passed_over(tmp_path):
    same = {"plant": "a", "inflow": "wet", "faults": "none", "seed": 0, "duration_s": 86_400, "starts": 1}
    same |= {"shortfall_m3": 0, "below_reserve_s": 0, "spills": 1}
    cases = [
        same | {"controller": name, "cost": 2 * cost, "period_costs": [cost, cost], "overflow_m3": volume}
        for name, cost, volume in (("plc", 10, 5), ("careful", 9, 5), ("rash", 5, 50))
    ]
    StudyResult("fleet", case_table(cases)).save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "(10.0%) with careful." in page and "At a, rash did more harm than plc in 1 of 1 case." in page


def test_the_example_study_runs(write):
    text = (Path(__file__).parents[3] / "examples" / "study.toml").read_text()
    assert tomllib.loads(text)["controllers"] == ["retuned", "planner"]
    brief = text.replace('"1y"', '"3d"').replace(', "planner"', "").replace("seeds = 5", "seeds = 1")
    result = study(write("study.toml", brief), jobs=1)
    assert (len(result.table), result.failed) == (10, [])
