"""`hil` and `serve`: the twin against a running PLC, as its client or as the remote I/O that it polls."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Unpack

from gateway.linked_plc import check_program
from gateway.links.addresses import MODBUS, OPC_UA, parse_url, server_url
from gateway.links.link import Link, Listener
from gateway.links.registry import connect, listen
from gateway.locations import check_inputs, check_use, soft_plc_protocol, with_soft_plc_nodes
from gateway.lockstep import has_handshake
from gateway.signals import Sampler, Signals
from gateway.soft_plc_process import soft_plc_process
from plc_programs.readers.formats import is_program
from plc_programs.tags import TagMap
from pumptwin.api.choices import Choice, Choices, named
from pumptwin.api.export import DEFAULT_SERVE, default_tags, program_controller, program_text, tags_for
from pumptwin.api.plc_loop import HilKeywords, prepare, require_reset, resets
from pumptwin.api.summary import Summary
from twin.errors import InputError
from twin.files import PathLike
from twin.model.plant import Plant, PlantLike, load_plant
from twin.simulation import Twin

PROTOCOLS = {"modbus": MODBUS, "opcua": OPC_UA}
_FIRST_WRITE_S, _LOOK_AGAIN_S = 0.5, 0.02


@contextmanager
def program_file(plant: Plant, program: PathLike | None) -> Iterator[PathLike]:
    """The given program, or else the plant's exported one in a scratch file."""
    if program is not None:
        yield program
        return
    with tempfile.TemporaryDirectory(prefix="pumptwin-") as folder:
        (path := Path(folder, "program.st")).write_text(program_text(plant), encoding="utf-8")
        yield path


def _own_plcs(stack: ExitStack, signals: Signals, program: PathLike, protocol: str) -> Iterator[Link]:
    """One soft-PLC for all if its program can be reset, and otherwise a new one each time."""
    while True:
        stack.close()
        # Under a handshake by any name, a scan after each write cannot change the result.
        url = stack.enter_context(
            soft_plc_process(program, protocol, has_handshake(signals.tags), signals.tags.dialect)
        )
        link = stack.enter_context(connect(url, signals.tags))
        check_program(signals, link, needs_marker=False)
        yield from repeat(link) if resets(signals.tags) else [link]


def _own_tags(plant: Plant, program: PathLike | None, tags: PathLike | TagMap | None) -> TagMap:
    if program is None:
        return tags_for(plant, tags)
    own = program_controller(plant, program, tags)
    compiled, signals = own.program, Signals(plant, own.tags)
    check_use(compiled, signals)
    check_inputs(compiled, signals)
    return with_soft_plc_nodes(compiled, signals)


def _names_program(choice: Choice) -> bool:
    return isinstance(choice, str | Path) and any(
        map(is_program, str(choice).removeprefix("vote:").split(","))
    )


def hil(
    plant: PlantLike,
    controllers: Choices | None = None,
    *,
    plc: str | None = None,
    program: PathLike | None = None,
    protocol: str | None = None,
    tags: PathLike | TagMap | None = None,
    allow_writes: bool = False,
    **options: Unpack[HilKeywords],
) -> Summary:
    """Run the twin against a running PLC, or against a soft-PLC.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        controllers: As for `run`. `plc` leaves the program to decide alone, and any other steers it:
            by its start and stop levels if the map has them, and otherwise by setpoints.
        plc: The URL of a running PLC.
        program: A program for the soft-PLC. The default is the one that `export` gives.
        protocol: "modbus" or "opcua", for the soft-PLC.
        tags: The program's tag map. The default is the one that `export` gives.
        allow_writes: Write even to a program that shows no simulation marker.
        options: `model`, `duration`, `regime`, `storms`, `scenario`, `seed`, `guard`, `trace` and `progress` as
            for `run`; or `log` with those of `replay`; or ready `conditions`. `speed` paces the twin at a
            multiple of real time, and `page` is a LivePage to keep up to date. `level_writes` is as for `drive`.

    Returns:
        A Result for each controller. After Ctrl-C, the results so far, with `stopped` in its `extra`.

    Raises:
        InputError: The plant, the log, an option or a controller cannot be used.
        ProgramError: A program or its tag map is wrong.
        RunError: The PLC does not answer or loses its state, or an unguarded controller failed.
    """
    plant = load_plant(plant)
    if protocol not in (None, *PROTOCOLS):
        raise InputError(f"There is no protocol {protocol}. Choose modbus or opcua.")
    if plc is None:
        if program is None and any(map(_names_program, named(controllers).values())):
            # The soft-PLC runs the exported program, so a map can only be meant for the controller.
            setup = prepare(plant, default_tags(plant), controllers, tags, **options)
        else:
            setup = prepare(plant, _own_tags(plant, program, tags), controllers, **options)
        with program_file(plant, program) as path, ExitStack() as stack:
            return setup.run(
                _own_plcs(stack, setup.signals, path, protocol or soft_plc_protocol(setup.signals)),
                lasting=False,
            )
    if program is not None:
        raise InputError("Give --plc for a PLC that is running, or --program for the soft-PLC, but not both.")
    if parse_url(plc).scheme != PROTOCOLS.get(protocol or "", parse_url(plc).scheme):
        raise InputError(f"{plc} is no {protocol} address. Leave out --protocol: the URL names it.")
    setup = prepare(plant, tags_for(plant, tags), controllers, **options)
    require_reset(setup)
    with connect(plc, setup.signals.tags) as link:
        check_program(setup.signals, link, needs_marker=not allow_writes)
        return setup.run(repeat(link))


def _first_master(links: Sequence[Listener]) -> Listener:
    """The link on which a PLC writes first. It may write only to answer, so on a lone link reads will do.

    Real time does not wait for a PLC, so there a single look, as with `probe`, must not start the run.
    """
    while True:
        for link in links:
            if link.writes:
                return link
        if len(links) == 1 and link.requests:
            link.wait_for_write(_FIRST_WRITE_S, after=0)
            looks = link.requests
            while not (has_handshake(link.tags) or link.writes or link.requests > looks):
                time.sleep(_LOOK_AGAIN_S)
            return link
        time.sleep(_LOOK_AGAIN_S)


def serve(
    plant: PlantLike,
    controllers: Choices | None = None,
    *,
    modbus: str | None = None,
    opcua: str | None = None,
    tags: PathLike | TagMap | None = None,
    on_ready: Callable[[list[str]], None] | None = None,
    **options: Unpack[HilKeywords],
) -> Summary:
    """Offer the twin as remote I/O, and run it once a PLC polls it.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        controllers: As for `run`. `plc` leaves the program to decide alone, and any other sends it setpoints.
        modbus, opcua: HOST:PORT to listen at. The default is Modbus, at 127.0.0.1:5021.
        tags: The tag map. The default is serve.tags.toml, as `export` gives it.
        on_ready: Gets the URLs when they listen.
        options: As for `hil`.

    Returns:
        As for `hil`.

    Raises:
        InputError: A port is taken, or as for `hil`.
        ProgramError, RunError: As for `hil`.
    """
    plant = load_plant(plant)
    places = {MODBUS: modbus, OPC_UA: opcua} if modbus or opcua else {MODBUS: DEFAULT_SERVE}
    urls = [server_url(scheme, place) for scheme, place in places.items() if place]
    setup = prepare(plant, tags_for(plant, tags, "remote"), controllers, **options)
    require_reset(setup)
    with Twin(plant, setup.conditions) as twin:
        signals, first = setup.signals, twin.observe()
        assert first
        initial = Sampler(signals, first, signals.measured()).update()
    with ExitStack() as stack:
        links = [stack.enter_context(listen(url, signals.tags, initial)) for url in urls]
        if on_ready:
            on_ready([link.url for link in links])
        master = _first_master(links)
        check_program(signals, master, needs_marker=False)
        return setup.run(repeat(master), [link for link in links if link is not master])
