import math
import random

import pytest

from twin.faults import ActiveFaults
from twin.model.scenario import Fault


def test_overlapping_faults_combine_as_they_come_and_go_and_leave_nothing_behind():
    draws, faults = random.Random(0), []
    for _ in range(12):
        faults += [
            Fault(kind="capacity", pump="p", capacity=draws.choice([0, 0.3, 0.7, 0.9])),
            Fault(kind="noise", tank="t", sigma_m=10 ** draws.uniform(-6, 3)),
            Fault(kind="drift", tank="t", drift_m_per_h=draws.uniform(-1, 1)),
        ]
    active, on = ActiveFaults(faults), set()
    for number in draws.sample([*range(len(faults))] * 2, 2 * len(faults)):
        active.toggle(number)
        on ^= {number}
        now = [faults[each] for each in on]
        assert active.kinds == {fault.kind for fault in now}
        assert active.capacity == pytest.approx(math.prod(f.capacity for f in now if f.pump), 1e-12, 0)
        assert active.sigma_m == pytest.approx(math.hypot(*(f.sigma_m or 0 for f in now)), 1e-12, 0)
        assert active.last_drift == max((each for each in on if faults[each].kind == "drift"), default=None)
    assert (active.capacity, active.sigma_m) == (1, 0)
