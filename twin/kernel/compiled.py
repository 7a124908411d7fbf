"""How pumptwin compiles: three decorators, and records reached by address.

Every compiled entry point, from the kernel to each controller, has the one C signature
`int64 f(int64, int64)`. So any of them can call any other through an address, each is compiled and
cached once, and a call from Python unboxes only integers.
"""

import hashlib
import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from llvmlite import ir
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

Record = Any  # one row of a table, whose fields are attributes in compiled code
Rows = NDArray[Any]

# Compiled code here allocates nothing, so it needs no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def layout(**fields: type) -> np.dtype[Any]:
    """A record type. Fields that hold addresses have names that end in `_at`."""
    return np.dtype(list(fields.items()), align=True)


def address(rows: Rows) -> int:
    """Whoever stores this must keep `rows` alive."""
    return int(rows.ctypes.data)


@cache
def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def _ingredients(function: Callable[..., Any], found: dict[Path, str]) -> dict[Path, str]:
    """Each file whose code can go into a function, with the layouts and constants that it imports."""
    if (file := Path(inspect.getfile(function))) not in found:
        values = list(function.__globals__.values())
        found[file] = repr([getattr(v, "fields", v) for v in values if isinstance(v, np.dtype | int | float)])
        for value in filter(is_jitted, values):
            _ingredients(value.py_func, found)
    return found


@cache
def _cache_root() -> Path:
    root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_path("pumptwin") / "kernels")
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        return Path(tempfile.mkdtemp(prefix="pumptwin-"))
    return root


@contextmanager
def _cache_for(function: Callable[..., Any]) -> Iterator[None]:
    # Numba notices a change only in the function's own file. Stale code from another would read
    # records with the wrong layout, so the folder is named for every file that goes into it.
    files = dict.fromkeys(Path(__file__).parent.glob("*.py"), "") | _ingredients(function, {})
    name = hashlib.sha256(b"".join(_digest(f) + files[f].encode() for f in sorted(files))).hexdigest()[:16]
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_root() / name)
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that only compiled code calls."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def compiled(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It may allocate arrays, and it releases the GIL."""
    with _cache_for(function):
        return numba.njit(function, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


class Entry:
    """Decorates a function of two integers, which is compiled when its address is first needed."""

    def __init__(self, function: Callable[[int, int], int]) -> None:
        self._function = function

    @cached_property
    def _code(self) -> Any:
        with _cache_for(self._function):
            return numba.cfunc("int64(int64, int64)", cache=True, **_OPTIONS)(self._function)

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
