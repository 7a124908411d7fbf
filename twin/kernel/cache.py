"""Compiled code on disk. A file that is damaged, or cannot be read or written, only costs a compilation."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import is_jitted

from twin.files import atomic_file

_CHECKSUM_BYTES = 32


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@cache
def _file_checksum(file: Path) -> bytes:
    return _checksum(file.read_bytes())


def _sources(function: Callable[..., Any], found: dict[Path, str]) -> dict[Path, str]:
    """Each file whose code can go into a function, with the layouts and constants that it imports."""
    if (file := Path(inspect.getfile(function))) not in found:
        values = list(function.__globals__.values())
        found[file] = repr([getattr(v, "fields", v) for v in values if isinstance(v, np.dtype | int | float)])
        for value in filter(is_jitted, values):
            _sources(value.py_func, found)
    return found


class CheckedCache(FunctionCache):
    """Takes the place of Numba's cache, which falls short in two ways.

    Numba notices a change only in the function's own file, and stale code from another would read records
    with the wrong layout. And it hands damaged machine code to LLVM, which aborts the process.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_func, self._name = function, f"{function.__module__}.{function.__name__}"
        self._cache_path = Path(
            numba.config.CACHE_DIR or platformdirs.user_cache_path("pumptwin") / "kernels"
        )
        files = dict.fromkeys(Path(__file__).parent.glob("*.py"), "") | _sources(function, {})
        self._version = b"".join(_file_checksum(file) + files[file].encode() for file in sorted(files))

    def _file(self, signature: Any, codegen: Any) -> Path:
        key = repr((sys.version, numba.__version__, self._index_key(signature, codegen)))
        return self._cache_path / f"{self._name}-{_checksum(self._version + key.encode()).hex()[:24]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError):
            stored = self._file(signature, context.codegen()).read_bytes()
            if _checksum(content := stored[_CHECKSUM_BYTES:]) == stored[:_CHECKSUM_BYTES]:
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses, which mean nothing to another process
            return
        content = dumps(result._reduce())
        with suppress(OSError), atomic_file(self._file(signature, result.codegen), overwrite=True) as scratch:
            scratch.write_bytes(_checksum(content) + content)
