"""A twin of a tank and pump network. The public names are those in __init__.pyi."""

import importlib
import re
from pathlib import Path
from typing import Any

from pumptwin.clashes import naming_clashes

# Each is loaded on first use, so that the command line starts without NumPy or Numba.
_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_MODULES = {name: module for module, name in re.findall(r"^from (\S+) import (\w+) as", _STUB, re.MULTILINE)}
__all__ = sorted(_MODULES)

# The first import of a subpackage binds its name here, which would hide the function `shadow`.
importlib.import_module("pumptwin.shadow")
del globals()["shadow"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pumptwin' has no attribute {name!r}")
    with naming_clashes():
        found = globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
    return found


def __dir__() -> list[str]:
    return __all__
