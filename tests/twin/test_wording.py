import pytest

from twin.wording import amount, percent, period


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (amount(0.004), "0.004"),
        (period(0.02), "0.02 s"),
        (period(0), "0 s"),
        (percent(1e-6, 3), "under 0.001%"),
        (percent(0.998, 0), "over 99%"),
        (percent(0.998), "99.8%"),
        (percent(0), "0.0%"),
        (percent(1), "100.0%"),
    ],
)
def test_nothing_that_happened_is_rounded_to_nothing(said, expected):
    assert said == expected
