"""A twin of a tank and pump network. Only the names reached through this package are public."""

import importlib
from typing import Any

# Loaded on first use, so that the command line starts without NumPy or Numba.
_HOMES = {
    "controllers.guard": ["Guard"],
    "controllers.policy": ["Policy", "load_policy"],
    "controllers.switches": ["LevelSwitches"],
    "controllers.vote": ["Vote"],
    "pumptwin.running": ["compare", "replay", "run"],
    "pumptwin.summary": ["Summary"],
    "pumptwin.training": ["train"],
    "twin.errors": ["InputError", "RunError"],
    "twin.observation": ["Observation"],
    "twin.outside": ["attach"],
    "twin.plant": ["Plant", "load_plant"],
    "twin.simulation": ["Twin"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pumptwin' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
