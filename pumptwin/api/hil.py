"""`hil` and `serve`: the twin against a running PLC, as its client or as the remote I/O that it polls."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from gateway.linked_plc import LinkedPlc, PlcVoter, check_fit, check_program
from gateway.links.addresses import MODBUS, OPC_UA, parse_url, server_url
from gateway.links.link import Link, Listener
from gateway.links.registry import connect, listen
from gateway.locations import check_inputs, check_use, soft_plc_protocol, with_soft_plc_nodes
from gateway.lockstep import has_handshake
from gateway.signals import RESET, Sampler, Signals
from gateway.soft_plc_process import soft_plc_process
from gateway.steering.writer import WRITES_PER_DAY
from plc_programs.readers.formats import is_program
from plc_programs.tags import TagMap
from pumptwin.api.choices import Choice, Choices, Chooser, PathLike, named
from pumptwin.api.export import DEFAULT_SERVE, default_tags, program_controller, program_text, tags_for
from pumptwin.api.inputs import Columns, FlowKeywords, LogKeywords, conditions_for
from pumptwin.api.run import trace_row_s
from pumptwin.api.summary import Summary
from pumptwin.report.alarms import Alarm, note_raised, of_steering
from twin.conditions import Conditions
from twin.errors import InputError
from twin.logs import LogOptions
from twin.loop import Loop
from twin.model.plant import Plant, PlantLike, load_plant
from twin.model.scenario import ScenarioLike
from twin.outside import attach
from twin.results import Result
from twin.routine import Routine
from twin.simulation import Progress, Twin, part_of

if TYPE_CHECKING:
    from pumptwin.report.live import LivePage

DEFAULT_STEPS = 2880  # a day of 30 s steps
DEFAULT_PACED_S = 60.0  # of the wall clock
PROTOCOLS = {"modbus": MODBUS, "opcua": OPC_UA}
_FIRST_WRITE_S, _LOOK_AGAIN_S = 0.5, 0.02


class HilKeywords(FlowKeywords, total=False):
    model: PathLike | None
    conditions: Conditions | None
    seed: int
    guard: bool
    speed: float | None
    level_writes: float
    trace: bool | str
    progress: Progress | None
    page: "LivePage | None"


@dataclass(frozen=True)
class _Setup:
    """All that is settled before any PLC is touched. An agent of None leaves the program to decide alone."""

    signals: Signals
    conditions: Conditions
    agents: dict[str, Routine | None]
    speed: float | None
    trace: bool | float
    progress: Progress | None
    page: "LivePage | None"
    level_writes: float

    def run(self, links: Iterator[Link], mirrors: Sequence[Link] = (), lasting: bool = True) -> Summary:
        """`links` gives a PLC in a fresh state, or one that can be reset, for each agent."""
        plant, conditions = self.signals.plant, self.conditions
        results: list[Result] = []
        plcs, stopped = [], {}
        for number, ((name, agent), link) in enumerate(zip(self.agents.items(), links, strict=False)):
            plcs.append(plc := LinkedPlc(plant, link, agent, self.speed, self.level_writes, lasting))
            with Twin(plant, conditions, trace=self.trace) as twin, Loop(twin, plc) as loop:
                try:
                    self._steps(
                        name, plc, twin, loop, mirrors, part_of(self.progress, number, len(self.agents))
                    )
                except KeyboardInterrupt:
                    if not (results or twin.recorder.duration_s):
                        raise
                    stopped = {
                        "controller": name,
                        "after_s": twin.recorder.duration_s,
                        "of_s": conditions.duration_s,
                    }
                finally:
                    plc.hand_back()
                if not stopped:
                    results.append(_result(name, plc, loop))
                    continue
                if not results:
                    results, conditions = [_result(name, plc, loop)], replace(conditions, end_ms=twin.time_ms)
                elif twin.recorder.duration_s:  # Beside whole runs, it would pass for a saving.
                    stopped["result"] = _result(name, plc, loop).to_dict()
                break
        facts = {
            "plc_url": link.url,
            "timing": "lock-step" if has_handshake(link.tags) else "real time",
            "steps": sum(plc.steps for plc in plcs),
            "late_steps": sum(plc.late_steps for plc in plcs),
            "unfollowed_steps": sum(plc.unfollowed_steps for plc in plcs),
        }
        summary = Summary(plant, conditions, results, facts | ({"stopped": stopped} if stopped else {}))
        if self.page:
            self.page.end("stopped" if stopped else "finished", summary.to_dict()["findings"])
        return summary

    def _steps(
        self,
        name: str,
        plc: LinkedPlc,
        twin: Twin,
        loop: Loop,
        mirrors: Sequence[Link],
        progress: Progress | None,
    ) -> None:
        steps, feed = max(self.conditions.duration_s / plc.plant.step_s, 1), None
        with ExitStack() as stack:
            if self.page:
                from pumptwin.report.live.feeds import TwinFeed

                feed = stack.enter_context(
                    TwinFeed(self.page, name, plc, twin.observation, twin.recorder).running()
                )
            for _ in loop:
                for mirror in mirrors:
                    mirror.write(plc.inputs)
                if feed:
                    feed.step()
                if progress:
                    progress(min(plc.steps / steps, 1))


def _result(name: str, plc: LinkedPlc, loop: Loop) -> Result:
    result = loop.result(name)
    steps = {"link_down": plc.unanswered_steps, "not_following": 0 if plc.levels else plc.unfollowed_steps}
    raised = [Alarm(kind).lasting(count * plc.plant.step_s) for kind, count in steps.items() if count]
    note_raised(result, [*raised, *of_steering(plc.alarms, plc.control)])
    return result


def _prepare(
    plant: Plant,
    tags: TagMap,
    controllers: Choices | None,
    controller_tags: Any = None,  # of a controller that is a program
    *,
    conditions: Conditions | None = None,
    model: PathLike | None = None,
    duration: str | float | None = None,
    regime: str | None = None,
    storms: bool = False,
    log: PathLike | None = None,
    column: Columns = None,
    scenario: ScenarioLike = None,
    seed: int = 0,
    guard: bool = True,
    speed: float | None = None,
    level_writes: float = WRITES_PER_DAY,
    trace: bool | str = False,
    progress: Progress | None = None,
    page: "LivePage | None" = None,
    **log_options: Unpack[LogKeywords],
) -> _Setup:
    if speed is not None and not 0 < speed < math.inf:
        raise InputError(f"--speed is a multiple of real time and must be above 0, not {speed:g}.")
    signals = Signals(plant, tags)
    paced_steps = max(math.ceil(DEFAULT_PACED_S * (speed or 1) / plant.step_s), 2)
    steps = min(paced_steps, DEFAULT_STEPS) if speed or not has_handshake(tags) else DEFAULT_STEPS
    conditions = conditions or conditions_for(
        plant,
        model=model,
        log=log,
        column=column,
        options=LogOptions(**log_options),
        duration=duration,
        default_duration=steps * plant.step_s,
        regime=regime,
        storms=storms,
        scenario=scenario,
        seed=seed,
    )
    agents: dict[str, Routine | None] = {}
    for name, choice in named(controllers).items():
        chosen = Chooser(plant, conditions, controller_tags, guard, voter := PlcVoter(plant))(choice)
        agents[name] = None if chosen is voter else attach(chosen, plant, conditions.seed)
        check_fit(signals, agents[name])
    row_s = trace_row_s(plant, trace)
    return _Setup(signals, conditions, agents, speed, row_s, progress, page, level_writes)


def _resets(tags: TagMap) -> bool:
    return RESET in tags and has_handshake(tags)


def _require_reset(setup: _Setup) -> None:
    if len(setup.agents) > 1 and not _resets(setup.signals.tags):
        raise InputError(
            f"Each controller needs the PLC in a fresh state, but its map has no handshake with a {RESET} tag. "
            "Run one controller at a time, and restart the PLC in between."
        )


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
        yield from repeat(link) if _resets(signals.tags) else [link]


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
            setup = _prepare(plant, default_tags(plant), controllers, tags, **options)
        else:
            setup = _prepare(plant, _own_tags(plant, program, tags), controllers, **options)
        with program_file(plant, program) as path, ExitStack() as stack:
            return setup.run(
                _own_plcs(stack, setup.signals, path, protocol or soft_plc_protocol(setup.signals)),
                lasting=False,
            )
    if program is not None:
        raise InputError("Give --plc for a PLC that is running, or --program for the soft-PLC, but not both.")
    if parse_url(plc).scheme != PROTOCOLS.get(protocol or "", parse_url(plc).scheme):
        raise InputError(f"{plc} is no {protocol} address. Leave out --protocol: the URL names it.")
    setup = _prepare(plant, tags_for(plant, tags), controllers, **options)
    _require_reset(setup)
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
    setup = _prepare(plant, tags_for(plant, tags, "remote"), controllers, **options)
    _require_reset(setup)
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
