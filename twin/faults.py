"""What overlapping faults do together, without going through them all at each change."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from twin.model.scenario import Fault


class _Total:
    """A sum, product or maximum of values that come and go.

    Undoing a value by arithmetic would leave rounding behind. So the values lie in a square, and a change
    totals its own row and then the rows.
    """

    def __init__(self, operation: np.ufunc, neutral: float, count: int) -> None:
        self._operation, self._neutral, self._side = operation, neutral, math.isqrt(count) + 1
        self._values, self._rows = np.full((self._side, self._side), neutral), np.full(self._side, neutral)
        self.value = neutral

    def set(self, number: int, value: float | None) -> None:
        row, column = divmod(number, self._side)
        self._values[row, column] = self._neutral if value is None else value
        self._rows[row] = self._operation.reduce(self._values[row])
        self.value = float(self._operation.reduce(self._rows))


class ActiveFaults:
    """Those in force among the faults of one pump or one sensor. At first none is."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults, self._active = faults, [False] * len(faults)
        self._counts = Counter[str]()
        self._capacity = _Total(np.multiply, 1.0, len(faults))
        self._variance = _Total(np.add, 0.0, len(faults))
        self._last_drift = _Total(np.maximum, -1.0, len(faults))

    def toggle(self, number: int) -> None:
        """Begin a fault, or end it."""
        fault = self.faults[number]
        begins = self._active[number] = not self._active[number]
        self._counts[fault.kind] += 1 if begins else -1
        if fault.capacity is not None:
            self._capacity.set(number, fault.capacity if begins else None)
        elif fault.sigma_m:
            self._variance.set(number, fault.sigma_m**2 if begins else None)
        elif fault.drift_m_per_h:
            self._last_drift.set(number, number if begins else None)

    @property
    def kinds(self) -> set[str]:
        return {kind for kind, count in self._counts.items() if count}

    @property
    def capacity(self) -> float:
        return self._capacity.value

    @property
    def sigma_m(self) -> float:
        return math.sqrt(self._variance.value)

    @property
    def last_drift(self) -> int | None:
        """The number of the drift that counts."""
        return None if self._last_drift.value < 0 else int(self._last_drift.value)
