"""Arrays at an address, for compiled entries. Numba's own `carray` needs reference counts, which they lack."""

from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def _viewer(number: Any) -> Any:
    def view(typing: Any, at: Any, shape: Any) -> Any:
        several = isinstance(shape, numba.types.BaseTuple)
        kind = numba.types.Array(number, len(shape) if several else 1, "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sizes = cgutils.unpack_tuple(builder, arguments[1]) if several else [arguments[1]]
            array, strides = context.make_array(kind)(context, builder), [cgutils.intp_t(8)]
            for size in sizes[:0:-1]:
                strides.insert(0, builder.mul(strides[0], size))
            data = builder.inttoptr(arguments[0], array.data.type)
            return populate_array(array, data, sizes, strides, itemsize=8, meminfo=None)._getvalue()

        return kind(
            numba.int64, numba.types.UniTuple(numba.int64, kind.ndim) if several else numba.int64
        ), generate

    return intrinsic(view)


floats, integers = _viewer(numba.float64), _viewer(numba.int64)  # each takes an address and a shape
