"""A fault that would never happen is refused."""

import numpy as np
import pytest

from tests.twin.stations import scenario, series, well
from twin.conditions import logged
from twin.errors import InputError


def with_trip(**when):
    flows = {"sewer": series([0, 3600, 7200, 10_800], [0.1, np.nan, 0.1])}
    return logged(well(), flows, scenario=scenario({"kind": "trip", "pump": "p1", **when}))


@pytest.mark.parametrize(
    ("when", "where"),
    [
        ({"at": "2025-01-01 01:00", "duration": "2d"}, "outside"),
        ({"at": "2023-12-31 23:00", "duration": "1h"}, "outside"),
        ({"at": "3h"}, "outside"),
        ({"at": "1h", "duration": "1h"}, "in a gap of"),
    ],
)
def test_a_fault_that_misses_the_run_is_refused(when, where):
    with pytest.raises(
        InputError, match=f"faults.0: .* p1 .* {where} the run, which goes from 2024-01-01 00:00"
    ):
        with_trip(**when)


@pytest.mark.parametrize("when", [{"at": "2023-06-01"}, {"at": "90min", "duration": "1h"}, {"at": "179min"}])
def test_a_fault_that_touches_the_run_is_kept(when):
    assert len(with_trip(**when).scenario.faults) == 1
