"""`export`: a plant's PLC program and tag map. Also a user's own program as a controller."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controllers.policy import Policy, load_policy
from controllers.stations import program_limits_m
from gateway.links.addresses import MODBUS, parse_url, server_url
from gateway.station_tables import tables_for
from gateway.tag_units import in_plant_units
from plc_programs.station import StationTables
from plc_programs.tags import TagMap, dump_tags, load_tags
from plc_programs.wiring import Build, wire
from twin.clock import DAY_MS
from twin.durations import seconds
from twin.errors import InputError
from twin.files import PathLike, atomic_file, atomic_folder
from twin.model.plant import Plant, PlantLike, load_plant
from twin.model.schema import suggest

if TYPE_CHECKING:
    from gateway.in_process import ProgramController
    from plc_programs.compiler import Program

DEFAULT_SERVE = "127.0.0.1:5021"
FIXED_TABLE = (
    "This agent plans ahead, which it can do only under drive. The PLC gets its fixed table, as a fallback."
)
NO_ZONE_GUARD = (
    "The PLC gets each station's own guard, but not the zone guard, which watches pressures and the other tanks. "
    "That runs only under drive."
)


def station_tables(plant: Plant) -> StationTables:
    return tables_for(plant, program_limits_m(plant))


def _one_station(plant: Plant, tank: str) -> StationTables:
    tables = station_tables(plant)
    worked = list(dict.fromkeys(own.tank.name for own in tables.stations))
    if tank not in worked:
        raise InputError(f"{plant.name} has no station at a tank called {tank}. {suggest(tank, worked)}")
    return replace(tables.only_at(tank), has_rules=tank in plant.rules)


def _with_needed_tanks(tables: StationTables, policy: dict[str, Any] | None) -> StationTables:
    others = policy["network"].get("others", []) if policy else []
    return replace(tables, tanks=(tables.stations[0].tank, *others))


def _stale_ms(stale_after: str | float) -> int:
    if not 1 <= (stale_s := seconds(stale_after)) <= DAY_MS / 1000:
        raise InputError(f"--stale-after must be from 1 s to a day, not {stale_after}.")
    return round(1000 * stale_s)


def default_tags(plant: PlantLike, build: Build = "simulation") -> TagMap:
    """The map that `export` gives the plant, for a "simulation", "field", "remote" or "remote-io" build.

    InputError if the plant cannot be read.
    """
    return wire(station_tables(load_plant(plant)), build).tag_map


def tags_for(plant: Plant, tags: PathLike | TagMap | None, build: Build = "simulation") -> TagMap:
    if tags is None:
        return default_tags(plant, build)
    return in_plant_units(plant, tags if isinstance(tags, TagMap) else load_tags(tags))


def _declared_tags(plant: Plant, program: "Program") -> TagMap:
    """As much of the default map as the program declares."""
    declared = {variable.location for variable in program.variables}
    default = default_tags(plant)
    kept = {name: tag for name, tag in default.tags.items() if tag.at in declared}
    for signal in ("level", "setting"):
        expected = [name for name in default.tags if name.endswith(f".{signal}")]
        if missing := [name for name in expected if name not in kept]:
            raise InputError(
                f"{program.name} declares nothing at {default[missing[0]].at}, where the default map of "
                f"{plant.name} has {missing[0]}. Give the program's own map with --tags."
            )
    return TagMap(tags=kept)


def program_controller(
    plant: PlantLike, path: PathLike, tags: PathLike | TagMap | None = None
) -> "ProgramController":
    """The PLC program at `path` as a controller that runs inside the twin, one scan a step.

    `tags` is its map, by default the plant's. ProgramError if either is wrong, and InputError if the default
    map does not fit.
    """
    from plc_programs.compiler import load_program
    from pumptwin.api.station_program import StationProgram

    plant = load_plant(plant)
    given = None if tags is None else tags_for(plant, tags)
    program = load_program(path, given.dialect if given else None)
    return StationProgram(program, given or _declared_tags(plant, program))


def _policy_tables(
    plant: Plant, controller: PathLike | Policy, tables: StationTables
) -> dict[str, Any] | None:
    if controller == "plc":
        return None
    if not isinstance(controller, Policy):
        if not Path(controller).is_file():
            raise InputError(f"There is no policy file {controller}. Only plc or a policy can be exported.")
        controller = load_policy(controller)
    controller.check_fits(plant)
    from pumptwin.api.policy_tables import policy_tables

    return policy_tables(controller, plant, tables)


def _remarks(policy: dict[str, Any]) -> list[str]:
    others = [tank.name for tank in policy["network"].get("others", [])]
    needs = [f"The program needs these levels from elsewhere: {', '.join(others)}."] if others else []
    return [FIXED_TABLE] * policy["plans"] + [NO_ZONE_GUARD] * policy["zones"] + needs


def program_text(
    plant: PlantLike,
    controller: PathLike | Policy = "plc",
    build: Build = "simulation",
    supervisor: bool = False,
) -> str:
    """The Structured Text that `export` writes."""
    from plc_programs.rendering import Sources

    plant = load_plant(plant)
    tables = station_tables(plant)
    return Sources(tables, _policy_tables(plant, controller, tables), build, supervisor).program()


def _is_policy(source: PlantLike) -> bool:
    """A safetensors file has its JSON header after eight bytes of length, whose last is zero."""
    if isinstance(source, Plant) or not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return file.read(9)[7:] == b"\0{"


def is_program_name(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".st"


def tags_beside(program: PathLike) -> Path:
    return Path(program).with_suffix(".tags.toml")


def export(
    source: PlantLike | Policy,
    controller: PathLike | Policy | None = None,
    *,
    field: bool = False,
    supervisor: bool = False,
    station: str | None = None,
    stale_after: str | float | None = None,
    serve_at: str = DEFAULT_SERVE,
    remote_io: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    on_event: Callable[[str], None] | None = None,
) -> dict[str, str]:
    """Write a plant's level switches, or a policy, as a PLC program.

    program.st is the function block with a wrapper for OpenPLC, program.xml the same as PLCopen XML, and
    program.tags.toml their map. serve.st, serve.tags.toml and mbconfig.cfg let OpenPLC poll `serve`; they are
    left out if it has no room for the plant. A field build has commissioning.md in their place.

    Args:
        source: A plant, or a Policy or its file.
        controller: With a plant, the policy to export. The default is the level switches.
        field: Build for a real station, not for a twin.
        supervisor: Let the program follow an agent's setpoints.
        station: The tank whose pumps and valves the program works, for a PLC of its own. The default is all.
        stale_after: How long a level from elsewhere may go without an update. The default is 10 minutes.
        serve_at: The HOST:PORT at which OpenPLC finds `serve`.
        remote_io: The HOST:PORT of the Modbus I/O on which a field build's wiring ends, if not on the PLC.
        out: A folder for the files. A name that ends in .st gets the program alone, with its map beside it.
        overwrite: Replace an earlier result.
        on_event: Hears what the PLC needs from elsewhere, and what it does not get of the policy or the guard.

    Returns:
        Each file's text, by name.

    Raises:
        InputError: The plant or policy cannot be exported, or `out` already holds a result.
    """
    from plc_programs.plcopen import project_xml
    from plc_programs.rendering import Sources, fits_remote, render_slave_devices

    if isinstance(source, Policy) or _is_policy(source):
        if controller is not None:
            raise InputError("Give a policy alone, or a plant and --controller POLICY.")
        controller = source if isinstance(source, Policy) else load_policy(os.fspath(source))  # type: ignore[arg-type]
        source = controller.plant
    if remote_io and not field:
        raise InputError("Remote I/O is for a field build. Add --field, or use --serve-at for a simulation.")
    plant, address = load_plant(source), parse_url(server_url(MODBUS, remote_io or serve_at))
    if address.framing:
        raise InputError("mbconfig.cfg is written for Modbus TCP. Give HOST:PORT.")
    tables = station_tables(plant) if station is None else _one_station(plant, station)
    if stale_after is not None:
        tables = replace(tables, stale_ms=_stale_ms(stale_after))
    build: Build = "remote-io" if remote_io else "field" if field else "simulation"
    policy = _policy_tables(plant, controller or "plc", tables)
    if station is not None:
        tables = _with_needed_tanks(tables, policy)
    if on_event and policy:
        for sentence in _remarks(policy):
            on_event(sentence)
    sources = Sources(tables, policy, build, supervisor)
    files = {"program.st": sources.program(), "program.tags.toml": dump_tags(wire(tables, build).tag_map)}
    files["program.xml"] = project_xml(plant.name, files["program.st"], sources.task_ms)
    if field:
        files["commissioning.md"] = sources.checklist()
    if remote_io:
        if not fits_remote(polled := wire(tables, build)):
            raise InputError(
                f"{plant.name} needs more remote I/O than OpenPLC can poll. Give each --station its own."
            )
        files["mbconfig.cfg"] = render_slave_devices(polled, address.host, address.port, sources.task_ms)
    elif not field and fits_remote(polled := wire(tables, "remote")):
        files["serve.st"] = replace(sources, build="remote").program()
        files["serve.tags.toml"] = dump_tags(polled.tag_map)
        files["mbconfig.cfg"] = render_slave_devices(polled, address.host, address.port, sources.task_ms)
    if out is not None and is_program_name(out):
        with atomic_file(Path(out), overwrite) as program, atomic_file(tags_beside(out), overwrite) as tags:
            program.write_text(files["program.st"], encoding="utf-8", newline="\n")
            tags.write_text(files["program.tags.toml"], encoding="utf-8", newline="\n")
    elif out is not None:
        with atomic_folder(Path(out), overwrite) as folder:
            for name, text in files.items():
                (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return files
