"""A twin of a tank and pump network. Only the names reached through this package are public."""

import importlib
from typing import Any

# Loaded on first use, so that the command line starts without NumPy or Numba.
_HOMES = {
    "controllers.envs.encoding": ["Encoding", "ModelController"],
    "controllers.envs.episodes": ["Penalties"],
    "controllers.guard": ["Guard"],
    "controllers.policy": ["Policy", "load_policy"],
    "controllers.switches": ["LevelSwitches"],
    "controllers.papers.vote": ["Vote"],
    "gateway.links.link": ["LinkError", "Reading"],
    "gateway.links.registry": ["connect", "connect_read_only", "listen"],
    "plc_programs.compiler": ["Machine", "Program", "compile_program", "load_program"],
    "plc_programs.errors": ["ProgramError", "ScanError"],
    "plc_programs.tags": ["Tag", "TagMap", "dump_tags", "load_tags"],
    "pumptwin.api.calibrate": ["Calibration", "calibrate"],
    "pumptwin.api.demo": ["Demo", "demo"],
    "pumptwin.api.document": ["Document"],
    "pumptwin.api.drive": ["drive"],
    "pumptwin.api.explain": ["explain"],
    "pumptwin.api.export": ["default_tags", "export", "program_controller"],
    "pumptwin.api.import_model": ["ImportedModel", "import_swmm"],
    "pumptwin.api.observed": ["Observed"],
    "pumptwin.api.hil": ["hil", "serve"],
    "pumptwin.report.live": ["LivePage"],
    "pumptwin.api.reproduce": ["reproduce"],
    "pumptwin.api.shadow": ["shadow"],
    "pumptwin.shadow.outcome": ["Outcome", "read_journal"],
    "pumptwin.api.environments": ["PumpEnv", "PumpVectorEnv"],
    "pumptwin.fleet.results": ["StudyResult"],
    "pumptwin.api.study": ["study"],
    "pumptwin.api.inputs": ["conditions_for"],
    "pumptwin.api.probe": ["probe"],
    "pumptwin.report.runs": ["write_report"],
    "pumptwin.api.report": ["rebuild_report"],
    "pumptwin.api.run": ["compare", "replay", "run"],
    "pumptwin.api.plc": ["run_plc"],
    "pumptwin.api.stress": ["StressResult", "stress"],
    "pumptwin.api.summary": ["Summary"],
    "pumptwin.api.train": ["train"],
    "twin.errors": ["InputError", "RunError"],
    "twin.logs": ["LogOptions"],
    "twin.observation": ["Observation"],
    "twin.outside": ["attach"],
    "twin.model.plant": ["Plant", "bundled_plants", "load_plant"],
    "twin.results": ["Result"],
    "twin.model.scenario": ["Fault", "Scenario", "Storms"],
    "twin.loop": ["Loop", "control"],
    "twin.seams": ["Controller", "Process"],
    "twin.simulation": ["Twin"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULES)

# The first import of a subpackage binds its name here, which would hide the function `shadow`.
importlib.import_module("pumptwin.shadow")
del globals()["shadow"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pumptwin' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
