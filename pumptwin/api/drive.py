"""`drive`: an agent steers a plant behind a PLC, which keeps the last word."""

import math
from collections.abc import Callable
from contextlib import closing, suppress

from controllers.planner.outlook import prepare_outlooks
from gateway.links.registry import connect
from gateway.remote_agent import RemoteAgent
from gateway.remote_plant import RemotePlant
from gateway.steering.writer import WRITES_PER_DAY, LevelWriter
from plc_programs.tags import TagMap
from pumptwin.api.choices import Choice, Chooser, named
from pumptwin.api.export import tags_for
from pumptwin.api.observed import Observed
from pumptwin.api.probe import MIN_INTERVAL_S
from pumptwin.interrupts import signals_as_ctrl_c
from pumptwin.report.alarms import Alarm, note_raised, of_steering
from pumptwin.report.live import LivePage
from pumptwin.report.live.feeds import DriveFeed
from twin.durations import seconds
from twin.errors import InputError, RunError
from twin.files import PathLike
from twin.loop import Loop
from twin.model.plant import PlantLike, load_plant
from twin.outside import attach
from twin.recorder import ReadingsRecorder
from twin.wording import period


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
    page: LivePage | None = None,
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
    if page:
        prepare_outlooks(agent)
    unpriced_s, tell = 0.0, on_event or (lambda event: None)
    with signals_as_ctrl_c(), closing(agent), connect(plc, tag_map) as link:
        remote = RemotePlant(plant, link, duration_s, poll_s, level_writes)
        writer = remote.writer
        try:
            loop = Loop(remote, agent)
            feed = DriveFeed(page, name, remote, agent, loop.recorder, tell)
            with suppress(KeyboardInterrupt), feed.running():
                tell(f"Driving the PLC at {link.url}. Ctrl-C hands control back to it.")
                if remote.prices.notes:
                    tell(remote.prices.notes.sentence())
                for observation in loop:
                    agent.count_following(observation, remote.following)
                    if remote.prices.is_usual(observation.time_ms):
                        unpriced_s += observation.elapsed_s
                    feed.step()
        finally:
            remote.close()
            if isinstance(writer, LevelWriter):
                tell(writer.farewell)
    recorder = loop.recorder
    if not recorder.duration_s:
        cause = " ".join(remote.readings.causes()[:3]) or "Give a longer --duration."
        raise RunError(f"The PLC at {link.url} never gave every level twice in a row. {cause}")
    assert isinstance(recorder, ReadingsRecorder)
    result, raised = loop.result(name), [*feed.raised(), *of_steering(writer.alarms, writer.control)]
    if isinstance(writer, LevelWriter):
        result.notes.update(level_writes=writer.writes, levels_restored=writer.restored)
    if unpriced_s:
        usual = f"For {period(unpriced_s)} the price log had no price, so the cost takes the usual one."
        raised.insert(0, Alarm("prices", detail=usual))
    note_raised(result, raised)
    times = recorder.start_ms, recorder.duration_s, recorder.gap_s
    observed = Observed(plant, *times, result, agent.followed, seed, link.url, link.interruptions)
    if page:
        page.end("finished", observed.to_dict()["findings"])
    return observed
