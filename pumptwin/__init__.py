"""A twin of a tank and pump network. Only the names reached through this package are public."""

import importlib
from typing import Any

# Loaded on first use, so that the command line starts without NumPy or Numba.
_HOMES = {
    "controllers.encoding": ["Encoding", "ModelController"],
    "controllers.episodes": ["Penalties"],
    "controllers.guard": ["Guard"],
    "controllers.policy": ["Policy", "load_policy"],
    "controllers.switches": ["LevelSwitches"],
    "controllers.vote": ["Vote"],
    "gateway.link": ["LinkError", "Reading", "connect", "connect_read_only", "listen"],
    "plc_programs.compiler": ["Machine", "Program", "compile_program", "load_program"],
    "plc_programs.errors": ["ProgramError", "ScanError"],
    "plc_programs.tags": ["Tag", "TagMap", "dump_tags", "load_tags"],
    "pumptwin.calibrating": ["Calibration", "calibrate"],
    "pumptwin.demonstration": ["Demo", "demo"],
    "pumptwin.documents": ["Document"],
    "pumptwin.driving": ["drive"],
    "pumptwin.explaining": ["explain"],
    "pumptwin.exporting": ["default_tags", "export", "program_controller"],
    "pumptwin.importing": ["ImportedModel", "import_swmm"],
    "pumptwin.observed": ["Observed"],
    "pumptwin.in_the_loop": ["hil", "serve"],
    "pumptwin.live": ["LivePage"],
    "pumptwin.reproduction": ["reproduce"],
    "pumptwin.shadowing": ["Outcome", "read_journal", "shadow"],
    "pumptwin.environments": ["PumpEnv", "PumpVectorEnv"],
    "pumptwin.fleet.results": ["StudyResult"],
    "pumptwin.fleet.studying": ["study"],
    "pumptwin.inputs": ["conditions_for"],
    "pumptwin.probing": ["probe"],
    "pumptwin.report": ["write_report"],
    "pumptwin.report.stored": ["rebuild_report"],
    "pumptwin.running": ["compare", "replay", "run"],
    "pumptwin.soft_plc": ["run_plc"],
    "pumptwin.summary": ["Summary"],
    "pumptwin.training": ["train"],
    "twin.errors": ["InputError", "RunError"],
    "twin.logs": ["LogOptions"],
    "twin.observation": ["Observation"],
    "twin.outside": ["attach"],
    "twin.plant": ["Plant", "bundled_plants", "load_plant"],
    "twin.results": ["Result"],
    "twin.scenario": ["Fault", "Scenario", "Storms"],
    "twin.seams": ["Controller", "Process", "control"],
    "twin.simulation": ["Twin"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pumptwin' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
