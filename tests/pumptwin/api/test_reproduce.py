import json

import numpy as np
import pytest

from pumptwin.api.reproduce import reproduce
from pumptwin.papers.grading import Runs
from pumptwin.papers.poster import PUBLISHED, claims
from pumptwin.papers.thesis import claims as thesis_claims
from tests.pumptwin.report.test_in_browser import says_at
from twin.errors import InputError


@pytest.mark.parametrize(
    ("level_m", "overflowed", "grade"),
    [
        (10.14, False, "optimal"),
        (9.6, False, "near-optimal"),
        (13, False, "acceptable"),
        (19.2, False, "dangerous"),
        (0.5, False, "dangerous"),
        (0.1, False, "catastrophic"),
        (10, True, "catastrophic"),
    ],
)
def test_grades_follow_the_settled_level(level_m, overflowed, grade):
    levels_m = np.full((3, 1000), float(level_m))
    levels_m[:, :400] = 0  # a tank that starts empty and recovers has not failed
    assert Runs(levels_m, overflowed, target_m=10, height_m=20).grade == grade


def test_one_bad_run_sets_the_grade():
    levels_m = np.full((25, 1000), 10.0)
    levels_m[7, -100:] = 0
    assert Runs(levels_m, False, target_m=10, height_m=20).grade == "catastrophic"


def test_the_posters_claims_hold_on_its_own_table_but_for_the_saving_in_normal_rain():
    def table(cost_factor):
        for (name, regime), row in PUBLISHED.items():
            saving = 1 - cost_factor * row["cost_per_step"] / PUBLISHED["plc", regime]["cost_per_step"]
            ours = row | {"saving": saving, "overflow_percent": row["median_overflow_percent"]}
            yield {"controller": name, "regime": regime} | {key: {"median": ours[key]} for key in ours}

    # 3.7 against 5.2 is a saving of 29%, which the poster rounds up.
    assert [claim["holds"] for claim in claims(list(table(1)))] == [False] + [True] * 6
    assert all(claim["holds"] for claim in claims(list(table(0.98))))


def test_the_poster_repeats_under_its_seed_and_a_larger_k_trades_overflow_for_cost(cli, tab, tmp_path):
    found = reproduce("poster", seed=3, quick=True).to_dict()
    done = cli("reproduce", "poster", "--quick", "--seed", 3, "--out", "poster")
    assert json.loads((tmp_path / "poster/summary.json").read_text()) == found
    says_at(tab, tmp_path / "poster/report.html", "Our cost")
    assert "no independent confirmation" in " ".join(done.stdout.split())
    assert {claim["holds"] for claim in found["claims"]} == {None}
    assert (
        done.stdout.count("Not judged:") == 7 and "olds:" not in done.stdout and "not hold" not in done.stdout
    )
    plc = [row["cost_per_step"]["median"] for row in found["table"] if row["controller"] == "plc"]
    assert plc[:3] == pytest.approx([2.9, 5.2, 7.3], abs=0.05)
    frontier = [p for p in found["frontier"] if (p["controller"], p["regime"]) == ("q-learning", "high")]
    assert np.all(np.diff([point["cost_per_step"] for point in frontier]) < 0)
    assert np.all(np.diff([point["overflow_percent"] for point in frontier]) > 0)


def test_the_thesis_grades_every_problem_beside_both_chapters(tab, tmp_path):
    document = reproduce("thesis", quick=True)
    found = document.to_dict()
    cases = {(case["problem"], case["actions"], case["agent"]): case for case in found["problems"]}
    assert (len(cases), len(found["variations"]), len(found["further_work"])) == (16, 18, 11)
    case = cases["gravity", "binary", "q-learning"]
    assert case["published"] == {"chapter_6": "near-optimal", "chapter_7": "acceptable", "level": "7"}
    assert (case["greedy"]["grade"], case["softmax"]["grade"]) == ("optimal", "acceptable")
    assert case["greedy"]["every_fifth_step_m"]["median"][-1] == pytest.approx(10, abs=0.3)
    assert {claim["holds"] for claim in found["claims"]} == {None}
    for grade, held in (("optimal", [True] * 3 + [False]), ("catastrophic", [False, False, True, True])):
        graded = [
            [each | {"softmax": each["softmax"] | {"grade": grade}} for each in found[part]]
            for part in ("problems", "variations")
        ]
        assert [claim["holds"] for claim in thesis_claims(*graded)[1:]] == held
    document.save(tmp_path / "thesis")
    assert "too small to judge" in (tmp_path / "thesis/report.html").read_text(encoding="utf-8")
    says_at(tab, tmp_path / "thesis/report.html", "Published: chapter 6")


def test_an_unknown_study_is_refused():
    with pytest.raises(InputError, match="Did you mean thesis"):
        reproduce("theses")
