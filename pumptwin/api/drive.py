"""`drive`: an agent steers a plant behind a PLC, which keeps the last word."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from gateway.control import MOST_ALARMS
from gateway.links.registry import connect
from gateway.remote_agent import RemoteAgent
from gateway.remote_plant import RemotePlant
from gateway.steering.writer import WRITES_PER_DAY, LevelWriter
from plc_programs.tags import TagMap
from pumptwin.api.choices import Choice, Chooser, PathLike, named
from pumptwin.api.export import tags_for
from pumptwin.api.observed import Observed
from pumptwin.api.probe import MIN_INTERVAL_S
from pumptwin.interrupts import signals_as_ctrl_c
from pumptwin.report.wording import period
from twin.durations import seconds
from twin.errors import InputError, RunError
from twin.loop import Loop
from twin.model.plant import PlantLike, load_plant
from twin.outside import attach
from twin.recorder import ReadingsRecorder
from twin.routine import Routine

if TYPE_CHECKING:
    from pumptwin.report.live import LivePage

_IN_CONTROL = {
    "agent": "The agent is in control.",
    "plc": "The PLC is in control.",
    "other": "The agent writes no more. Start drive again to resume.",
}


def _alarms(remote: RemotePlant, sent: bool) -> list[str]:
    readings = remote.readings
    if not readings.link_up:
        return ["The link to the PLC is down."]
    levels = remote.reader.signals.names("level")
    alarms = [
        f"{name} cannot be used: {readings.faults[name].rstrip('.')}."
        for name in levels
        if name in readings.faults
    ]
    alarms += filter(None, [remote.prices.alarm(remote.observation.time_ms)])
    alarms += remote.writer.alarms
    if sent and remote.control != remote.writer.control:  # The PLC declines what is sent.
        alarms.append(remote.control.why)
    return alarms


def _show(
    page: "LivePage", remote: RemotePlant, name: str, agent: Routine, cost: float, alarms: list[str]
) -> None:
    from pumptwin.report.live import Advice, LinkHealth

    observation, readings, link = remote.observation, remote.readings, remote.link
    fault = "" if readings.link_up else next(iter(readings.faults.values()), "")
    page.show(
        observation.time_ms,
        readings.levels_m,
        readings.applied,
        advice=[Advice(name, agent.settings.tolist(), agent.reason(observation))]
        if any(observation.good)
        else [],
        cost=cost,
        link=LinkHealth(link.url, readings.link_up, link.interruptions, fault),
        alarms=alarms,
    )


def drive(
    plant: PlantLike,
    plc: str,
    controller: Choice,
    *,
    allow_writes: bool = False,
    tags: PathLike | TagMap | None = None,
    duration: str | float | None = None,
    interval: str | float | None = None,
    seed: int = 0,
    guard: bool = True,
    level_writes: float = WRITES_PER_DAY,
    page: "LivePage | None" = None,
    on_event: Callable[[str], None] | None = None,
) -> Observed:
    """Let a controller steer a station's PLC, which keeps the last word.

    It moves the start and stop levels if the tag map has them, and otherwise sends setpoints. SIGTERM and
    SIGHUP end it as Ctrl-C does.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        plc: The PLC's URL.
        controller: A string as on the command line, a Policy or a Controller.
        allow_writes: Must be True, since the writes move real pumps.
        tags: The PLC's tag map. The default is the one that `export` gives.
        duration: How long to drive. The default is until Ctrl-C.
        interval: The time between polls. The default is a step, and at most a second.
        seed: For a controller that draws at random.
        guard: False runs learned and user-written controllers without the guard.
        level_writes: The most writes a day to each start or stop level.
        page: A LivePage to keep up to date.
        on_event: Hears of each alarm, and of each change in who is in control.

    Returns:
        What was seen, with cost and volumes estimated from the plant file.

    Raises:
        InputError: The plant, an option or a controller cannot be used.
        ProgramError: The tag map has neither levels nor setpoints, or is another program's.
        RunError: The PLC cannot be reached at first, never gave every level, or is being driven already.
    """
    if not allow_writes:
        raise InputError(
            "drive writes values that move real pumps. Pass --allow-writes to do that, or use shadow, "
            "which only reads."
        )
    plant = load_plant(plant)
    duration_s = math.inf if duration is None else seconds(duration)
    poll_s = None if interval is None else seconds(interval)
    if poll_s is not None and poll_s < MIN_INTERVAL_S:
        raise InputError(f"--interval must be at least {MIN_INTERVAL_S:g} s.")
    ((name, choice),) = named([controller]).items()
    tag_map = tags_for(plant, tags)
    agent = RemoteAgent(attach(Chooser(plant, None, None, guard)(choice), plant, seed))
    standing: list[str] = []
    kept: dict[str, None] = {}  # the writer's alarms, for the result
    unpriced_s, who, tell = 0.0, "", on_event or (lambda event: None)
    with signals_as_ctrl_c(), closing(agent), connect(plc, tag_map) as link:
        remote = RemotePlant(plant, link, duration_s, poll_s, level_writes)
        writer = remote.writer
        try:
            loop = Loop(remote, agent)
            with suppress(KeyboardInterrupt):
                tell(f"Driving the PLC at {link.url}. Ctrl-C hands control back to it.")
                for observation in loop:
                    agent.count_following(observation, remote.following)
                    if remote.prices.is_usual(observation.time_ms):
                        unpriced_s += observation.elapsed_s
                    while writer.events:
                        tell(writer.events.pop(0))
                    alarms, control = _alarms(remote, agent.sent_s > plant.step_s), remote.control
                    if alarms != standing:
                        tell(" ".join(alarms) or "All is well again.")
                        kept |= dict.fromkeys(writer.alarms if len(kept) < MOST_ALARMS else ())
                    if control.who != who:
                        tell(
                            f"{_IN_CONTROL[control.who]} {'' if control.why in alarms else control.why}".strip()
                        )
                    standing, who = alarms, control.who
                    if page and page.due:
                        _show(page, remote, name, agent, loop.recorder.cost, alarms)
        finally:
            remote.close()
            if isinstance(writer, LevelWriter):
                kept |= dict.fromkeys(writer.alarms)
                tell(writer.farewell)
    recorder = loop.recorder
    if not recorder.duration_s:
        cause = " ".join(standing) or "Give a longer --duration."
        raise RunError(f"The PLC at {link.url} never gave every level twice in a row. {cause}")
    assert isinstance(recorder, ReadingsRecorder)
    result = loop.result(name)
    result.alarms.extend(kept)
    if isinstance(writer, LevelWriter):
        result.notes.update(level_writes=writer.writes, levels_restored=writer.restored)
    if unpriced_s:
        result.alarms.append(
            f"For {period(unpriced_s)} the price log had no price, so the cost takes the usual one."
        )
    times = recorder.start_ms, recorder.duration_s, recorder.gap_s
    return Observed(plant, *times, result, agent.followed, seed, link.url, link.interruptions)
