"""A linear programme, put together from arrays of columns and rows, and solved by HiGHS."""

from typing import Any

import highspy
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array

from twin.errors import RunError
from twin.series import Floats, Rows

Bases = dict[tuple[int, int], highspy.HighsBasis]

# The quickest first. The others are for the rare programme whose rounding errors stop it.
METHODS: list[dict[str, str | int]] = [
    {"presolve": "off", "simplex_scale_strategy": 0, "simplex_dual_edge_weight_strategy": 1},
    {"presolve": "off"},
    {"presolve": "off", "solver": "ipm", "run_crossover": "off"},
]


class Matrix:
    def __init__(self) -> None:
        self._columns: list[Floats] = []
        self._rows: list[Floats] = []
        self._entries: list[Floats] = []

    @staticmethod
    def _append(blocks: list[Floats], *values: ArrayLike) -> Rows:
        first, block = sum(each.shape[1] for each in blocks), _stacked(*values)
        blocks.append(block.reshape(len(values), -1))
        return np.arange(first, first + block[0].size).reshape(block.shape[1:])

    def columns(self, cost: ArrayLike, least: ArrayLike, most: ArrayLike) -> Rows:
        """New variables, in the shape to which the arguments broadcast."""
        return self._append(self._columns, cost, least, most)

    def rows(self, least: ArrayLike, most: ArrayLike) -> Rows:
        """New sums, each between its bounds."""
        return self._append(self._rows, least, most)

    def add(self, rows: ArrayLike, columns: ArrayLike, factors: ArrayLike) -> None:
        self._entries.append(_stacked(rows, columns, factors).reshape(3, -1))

    def solve(self, bases: Bases) -> Floats:
        """The value of each column at the least cost. RunError if HiGHS finds none.

        It begins from where the last programme of its shape ended, which `bases` keeps.
        """
        columns, rows, entries = map(np.hstack, (self._columns, self._rows, self._entries))
        shape = rows.shape[1], columns.shape[1]
        matrix = csc_array((entries[2], entries[:2].astype(np.int32)), shape)
        sizes = shape[1], shape[0], matrix.nnz
        kinds = int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize), 0.0
        sparse, continuous = (matrix.indptr, matrix.indices, matrix.data), np.zeros(shape[1], np.int32)
        model: list[Any] = [*sizes, *kinds, *columns, *rows, *sparse, continuous]
        for options in METHODS:
            highs = highspy.Highs()
            for option, value in {"output_flag": False, **options}.items():
                highs.setOptionValue(option, value)
            highs.passModel(*model)
            if basis := bases.pop(shape, None):
                highs.setBasis(basis)
            highs.run()
            if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                if (basis := highs.getBasis()).valid:
                    bases[shape] = basis
                return np.array(highs.getSolution().col_value)
        raise RunError(
            f"optimum has no plan. HiGHS says: {highs.modelStatusToString(highs.getModelStatus())}."
        )


def _stacked(*values: ArrayLike) -> Floats:
    block = np.empty((len(values), *np.broadcast(*values).shape))
    for number, own in enumerate(values):
        block[number] = own
    return block
