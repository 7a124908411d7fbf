import pytest
from hypothesis import given
from hypothesis import strategies as st

import pumptwin
from tests.controllers.test_guard import Fixed


@given(st.lists(st.integers(0, 1000), min_size=5, max_size=5))
def test_the_median_setting_wins(ballots):
    vote = pumptwin.Vote([Fixed(ballot / 1000) for ballot in ballots])
    trace = pumptwin.run("poster", vote, duration=1, guard=False, trace=True).trace()
    assert trace["pump.applied"][0] == sorted(ballots)[2] / 1000


def test_a_failed_voter_is_not_outvoted():
    vote = pumptwin.Vote(["plc", "plc", Fixed(float("nan"))])
    causes = pumptwin.run("poster", vote, duration=10).results[0].notes["guard"]["causes"]
    assert causes["controller_failed"]["steps"] == 10


def test_an_even_number_of_voters_is_refused():
    with pytest.raises(pumptwin.InputError, match="odd number"):
        pumptwin.run("poster", "vote:plc,plc")
