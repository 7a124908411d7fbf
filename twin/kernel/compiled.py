"""How pumptwin compiles: three decorators, and records reached by address.

Every compiled entry point, from the kernel to each controller, has the one C signature
`int64 f(int64, int64)`. So any of them can call any other through an address, each is compiled and
cached once, and a call from Python unboxes only integers.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from twin.kernel.cache import CheckedCache
from twin.series import Rows

Record = Any  # one row of a table, whose fields are attributes in compiled code

# Compiled code here allocates nothing, so it needs no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def layout(**fields: type) -> np.dtype[Any]:
    """A record type. Fields that hold addresses have names that end in `_at`."""
    return np.dtype(list(fields.items()), align=True)


def address(rows: Rows) -> int:
    """Whoever stores this must keep `rows` alive."""
    return int(rows.ctypes.data)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that only compiled code calls."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def compiled(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It may allocate arrays, and it releases the GIL."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    dispatcher._cache = CheckedCache(function)
    return dispatcher


class Entry:
    """Decorates a function of two integers, which is compiled when its address is first needed."""

    def __init__(self, function: Callable[[int, int], int]) -> None:
        self._function = function

    @cached_property
    def _code(self) -> Any:
        code: Any = CFunc(self._function, ((numba.int64, numba.int64), numba.int64), {}, dict(_OPTIONS))
        code._cache = CheckedCache(self._function)
        code.compile()
        return code

    @property
    def at(self) -> int:
        return int(self._code.address)


def _intrinsic(definition: Callable[..., Any]) -> Any:
    return intrinsic(definition)


@_intrinsic
def record(typing: Any, at: Any, dtype: Any) -> Any:
    """The record at an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return dtype.dtype(numba.int64, dtype), generate


@_intrinsic
def row(typing: Any, at: Any, index: Any, dtype: Any) -> Any:
    """One record of the table at an address, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offset = builder.mul(arguments[1], ir.Constant(ir.IntType(64), dtype.dtype.size))
        return builder.inttoptr(builder.add(arguments[0], offset), context.get_value_type(dtype.dtype))

    return dtype.dtype(numba.int64, numba.int64, dtype), generate


@_intrinsic
def pointer(typing: Any, at: Any, number: Any) -> Any:
    """The numbers at an address, as in `pointer(at, np.float64)[index]`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(number.instance_type)(numba.int64, number), generate


@_intrinsic
def call(typing: Any, entry_at: Any, first: Any, second: Any) -> Any:
    """Call an Entry from compiled code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        target = builder.inttoptr(arguments[0], ir.FunctionType(word, [word, word]).as_pointer())
        return builder.call(target, arguments[1:])

    return numba.int64(numba.int64, numba.int64, numba.int64), generate


@compiled
def invoke(entry_at: int, first: int, second: int) -> int:
    """Call an Entry from Python."""
    return call(entry_at, first, second)
