"""`stress`: controllers beside the level switches, through faults and hard weather."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from controllers.battery import Battery, Verdict
from controllers.battery.findings import describe
from controllers.policy import Policy
from controllers.switches import LevelSwitches
from pumptwin.api.choices import Choice, Choices, Chooser, named
from pumptwin.api.inputs import Columns, LogKeywords, conditions_for
from pumptwin.api.run import trace_row_s
from pumptwin.api.summary import Summary
from pumptwin.report.findings import Finding
from pumptwin.report.stress import stress_findings, write_stress_report
from twin.errors import InputError
from twin.files import PathLike, write_parquet, write_summary
from twin.logs import LogOptions
from twin.model.plant import PlantLike, load_plant
from twin.model.scenario import ScenarioLike
from twin.outside import attach
from twin.seams import AnyController, CompiledController
from twin.simulation import Progress, part_of

BASELINE = "plc"


@dataclass(frozen=True, eq=False)
class StressResult(Summary):
    """A Summary of the run as given, with `tests` and `passed` for the battery."""

    @property
    def tests(self) -> list[dict[str, Any]]:
        """Each test with each controller's grade and figures, as summary.json holds them."""
        return self.extra["stress"]["tests"]

    @property
    def passed(self) -> dict[str, bool]:
        """For each controller, whether it failed no test."""
        return self.extra["stress"]["passed"]

    def _findings(self, summary: Mapping[str, Any]) -> list[Finding]:
        return stress_findings(summary, self.plant)

    def write(self, folder: Path) -> None:
        summary = self.to_dict()
        write_summary(folder, summary)
        if self.results[0].trace:
            write_parquet(folder / "trace.parquet", self.trace())
        write_stress_report(summary, folder / "report.html")


def _maker(choose: Chooser, choice: Choice) -> tuple[Callable[[], AnyController], bool]:
    """What gives the controller afresh for each run, and whether that is safe on several threads."""
    if choice == "optimum":
        raise InputError(
            "optimum follows a plan made for known flows, so it cannot meet a fault. Leave it out."
        )
    controller = choose(choice)
    if choice == "retuned":  # tuned once, on the flows as given
        levels_m = attach(controller, choose.plant).notes()["switch_levels_m"]
        controller = LevelSwitches({name: (own["start"], own["stop"]) for name, own in levels_m.items()})
    if isinstance(choice, Policy | LevelSwitches):
        return lambda: controller, True
    if isinstance(choice, str | Path):
        if str(choice) in (BASELINE, "retuned") or Path(choice).is_file():
            return lambda: controller, True
        return lambda: choose(choice), False
    if isinstance(choice, CompiledController) or hasattr(choice, "reset"):
        return lambda: controller, False
    return lambda: choose(_copied(choice)), False


def _copied(choice: Choice) -> Choice:
    try:
        return copy.deepcopy(choice)
    except Exception as error:
        raise InputError(
            f"Each test needs a fresh {type(choice).__name__}, but copy.deepcopy raised {type(error).__name__}: "
            f"{error}. Give it a reset(plant, seed) method."
        ) from error


def stress(
    plant: PlantLike,
    controllers: Choices | None = None,
    *,
    model: PathLike | None = None,
    log: PathLike | None = None,
    column: Columns = None,
    duration: str | float | None = None,
    regime: str | None = None,
    storms: bool = False,
    scenario: ScenarioLike = None,
    seed: int = 0,
    tags: PathLike | None = None,
    guard: bool = True,
    trace: bool | str = False,
    progress: Progress | None = None,
    **log_options: Unpack[LogKeywords],
) -> StressResult:
    """Put controllers beside `plc` through power cuts, pump and sensor faults, fast storms and larger flows.

    Args:
        plant: A Plant, a plant file or the name of a bundled plant.
        controllers: As for `run`, but not `optimum`. `plc`, the level switches, is always tested first.
        model: A SWMM or EPANET file. Its engine then moves the water, and `plc` is its own controls.
        log: A log of flows, read with `column` and `log_options` as `replay` reads it.
        duration, regime, storms: Without a log, the flows to generate, as for `run`. The default is 30 days.
        scenario: Faults and storms that every test has on top of its own.
        seed: For generated flows and for the sensors' noise.
        tags: The tag map of a Structured Text controller.
        guard: False tests learned and user-written controllers without the guard.
        trace: True, or the time that a row covers, to keep a trace of the run as given.
        progress: Called with the share that is done.

    Returns:
        The results on the flows as given, and each controller's grade in each test.

    Raises:
        InputError: The plant, the log, an option or a controller cannot be used.
        RunError: An unguarded controller raised an exception.
    """
    plant = load_plant(plant)
    conditions = conditions_for(
        plant,
        model=model,
        log=log,
        column=column,
        options=LogOptions(**log_options),
        duration=duration,
        regime=regime,
        storms=storms,
        scenario=scenario,
        seed=seed,
    )
    chosen, choose = named(controllers), Chooser(plant, conditions, tags, guard)
    if chosen.pop(BASELINE, BASELINE) != BASELINE:
        raise InputError(f"The name {BASELINE} is kept for the level switches. Give that controller another.")
    makers = {name: _maker(choose, choice) for name, choice in chosen.items()}
    battery = Battery(plant, conditions, trace=trace_row_s(plant, trace))
    verdicts: Mapping[str, Verdict] = {BASELINE: battery.baseline} | {
        name: battery.judge(make, None if parallel else 1, part_of(progress, number, len(makers)))
        for number, (name, (make, parallel)) in enumerate(makers.items())
    }
    results = [replace(verdict.result, controller=name) for name, verdict in verdicts.items()]
    return StressResult(plant, conditions, results, {"stress": describe(plant, verdicts)})
