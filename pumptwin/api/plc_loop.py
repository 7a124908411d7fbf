"""The loop of a twin and a PLC that `hil` and `serve` share, and all that is settled before it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

from controllers.other_stations import with_switches
from gateway.linked_plc import LinkedPlc, PlcVoter, check_fit
from gateway.links.link import Link
from gateway.lockstep import has_handshake
from gateway.signals import RESET, Signals
from gateway.steering.writer import WRITES_PER_DAY
from plc_programs.tags import TagMap
from pumptwin.api.choices import Choices, Chooser, named
from pumptwin.api.inputs import Columns, FlowKeywords, LogKeywords, conditions_for
from pumptwin.api.run import trace_row_s
from pumptwin.api.summary import Summary
from pumptwin.report.alarms import Alarm, note_raised, of_steering
from twin.conditions import Conditions
from twin.errors import InputError
from twin.files import PathLike
from twin.logs import LogOptions
from twin.loop import Loop
from twin.model.plant import Plant
from twin.model.scenario import ScenarioLike
from twin.outside import attach
from twin.results import Result
from twin.routine import Routine
from twin.simulation import Progress, Twin, part_of
from twin.wording import period

if TYPE_CHECKING:
    from pumptwin.report.live import LivePage

DEFAULT_STEPS = 2880  # a day of 30 s steps
DEFAULT_PACED_S = 60.0  # of the wall clock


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
class Setup:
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
            network = with_switches(plc, self.signals.elsewhere())
            with Twin(plant, conditions, trace=self.trace) as twin, Loop(twin, network) as loop:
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
    stalls = {"agent": Alarm("no_agent", name), "plc": Alarm("link_down")}
    stalled = [
        stalls[whom]._replace(detail=f"for {period(waited_s)} of real time, while the twin waited")
        for whom, waited_s in plc.stalled_s.items()
        if waited_s
    ]
    lost = [Alarm("link_down").lasting(plc.unanswered_steps * plc.plant.step_s)] * bool(plc.unanswered_steps)
    note_raised(result, [*stalled, *lost, *of_steering(plc.alarms, plc.control)])
    return result


def prepare(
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
) -> Setup:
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
    return Setup(signals, conditions, agents, speed, row_s, progress, page, level_writes)


def resets(tags: TagMap) -> bool:
    return RESET in tags and has_handshake(tags)


def require_reset(setup: Setup) -> None:
    if len(setup.agents) > 1 and not resets(setup.signals.tags):
        raise InputError(
            f"Each controller needs the PLC in a fresh state, but its map has no handshake with a {RESET} tag. "
            "Run one controller at a time, and restart the PLC in between."
        )
