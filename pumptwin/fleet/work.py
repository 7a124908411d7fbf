"""The two kinds of job. Each carries all that it needs, so it gives the same numbers wherever it runs."""

import importlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from controllers.policy import agent_module
from controllers.switches import LevelSwitches
from plc_programs.errors import ProgramError, ScanError
from pumptwin.api.choices import Chooser
from pumptwin.report.alarms import of_result
from pumptwin.report.findings import OTHER_HARMS, guard_share
from twin.clock import DAY_MS, WEEK_MS
from twin.conditions import Conditions
from twin.errors import InputError, RunError
from twin.model.plant import Plant
from twin.outside import describe_exception
from twin.saving import ledger, settled_cost, water_prices
from twin.simulation import Progress, Twin

MOST_PERIODS = 30
VOTE = "vote:"

Row = dict[str, Any]

# Only the kernel runs in parallel. Loading compiled code does not bear it.
_setting_up = threading.Lock()


@dataclass(frozen=True, eq=False)
class TrainingJob:
    plant: Plant
    conditions: Conditions
    agent: str
    options: Mapping[str, Any]

    compiled = False

    def run(self, progress: Progress | None = None) -> bytes:
        """The policy's file."""
        policy = agent_module(self.agent).train(self.plant, self.conditions, progress, **self.options)
        with tempfile.TemporaryDirectory(prefix="pumptwin-") as folder:
            policy.save(file := Path(folder, "policy"))
            return file.read_bytes()


def period_ends_ms(conditions: Conditions) -> list[int]:
    """Whole weeks or days where there are enough, so that every period meets the same tariff and habits."""
    length_ms = conditions.end_ms - conditions.start_ms
    unit_ms = next((unit for unit in (WEEK_MS, DAY_MS) if length_ms >= 6 * unit), 1)
    period_ms = -(-length_ms // (unit_ms * MOST_PERIODS)) * unit_ms
    count = max(round(length_ms / period_ms), 1)
    return [*(conditions.start_ms + period_ms * number for number in range(1, count)), conditions.end_ms]


def _without_scratch(message: str) -> str:
    """Files go by their names in the study, so that one fault reads the same in every case and on every worker."""
    roots = {tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir())}
    return re.sub(rf"({'|'.join(map(re.escape, roots))}).pumptwin-\w+.", "", message)


def _row(fields: Row, plant: Plant, conditions: Conditions, costs: list[float]) -> Row:
    """`costs` are those at equal stored water, from the start to the end of each period."""
    guard, alarms = fields.get("guard", {}), of_result(fields)
    return {key: value for key, value in fields.items() if isinstance(value, int | float)} | {
        "duration_s": conditions.duration_s,
        "gap_s": conditions.gap_s,
        "guard_overrides": guard.get("overrides"),
        "alarms": [_without_scratch(alarm.past_text) for alarm in alarms],
        "other_harms": sorted({alarm.kind for alarm in alarms} & OTHER_HARMS.keys()),
        "guard_share": guard_share(fields, plant, conditions.duration_s),
        "currency": fields["currency"],
        "remark": fields.get("remark"),
        "period_costs": np.diff(costs, prepend=0).tolist(),
    }


@contextmanager
def _importing_from(folder: Path, roots: list[Path]) -> Iterator[None]:
    """A user's modules are loaded afresh for each case, so that none sees what another left behind."""
    path, modules = sys.path.copy(), set(sys.modules)
    sys.path[:0] = map(str, roots)
    importlib.invalidate_caches()
    try:
        with chdir(folder):
            yield
    finally:
        shipped = []
        for name in sys.modules.keys() - modules:
            spec = getattr(sys.modules[name], "__spec__", None)
            if spec and folder.name in f"{spec.origin} {spec.submodule_search_locations}":
                shipped.append(name)
        for name in shipped:
            del sys.modules[name]
        sys.path[:] = path


@dataclass(frozen=True, eq=False)
class CaseJob:
    plant: Plant
    conditions: Conditions
    voters: list[str]  # one, unless it is a vote; files are named as in `files`
    files: Mapping[str, bytes]
    roots: list[str]
    tags: str | None
    guard: bool
    compiled: bool  # it runs none of the user's code and hardly any Python, so it is safe on a thread

    def run(self, progress: Progress | None = None) -> Row:
        with ExitStack() as stack:
            voters = self._unpack(stack) if self.files else self.voters
            choose = Chooser(self.plant, self.conditions, self.tags, self.guard)
            with _setting_up:
                controller = choose(voters[0] if len(voters) == 1 else VOTE + ",".join(voters))
                twin = Twin(self.plant, self.conditions, controller)
            stack.callback(twin.routine.close)
            so_far = []
            for end_ms in period_ends_ms(self.conditions):
                twin.run(progress, until_ms=end_ms)
                so_far.append(twin.result().to_dict())
            prices = water_prices(self.plant, so_far[-1], self._for_prices(so_far[-1]))
            costs = [settled_cost(ledger(self.plant, each), prices) for each in so_far]
            return _row(so_far[-1], self.plant, self.conditions, costs)

    def _for_prices(self, result: Row) -> list[Row]:
        """The level switches' result, if there is a lift that only they can put a price on."""
        routes = {name: (pump.source, pump.to) for name, pump in self.plant.pumps.items()}
        if {routes[name] for name, pump in result["pumps"].items() if pump["pumped_m3"]} == {
            *routes.values()
        }:
            return []
        with _setting_up:
            twin = Twin(self.plant, self.conditions, LevelSwitches())
        twin.run()
        return [twin.result().to_dict()]

    def _unpack(self, stack: ExitStack) -> list[str]:
        scratch = tempfile.TemporaryDirectory(prefix="pumptwin-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if self.compiled:  # threads share one working folder
            return [str(folder / voter) if voter in self.files else voter for voter in self.voters]
        stack.enter_context(_importing_from(folder, [folder / root for root in self.roots]))
        return self.voters


Job = TrainingJob | CaseJob


@dataclass(frozen=True)
class Failure:
    message: str

    @staticmethod
    def of(error: BaseException) -> "Failure":
        explained = isinstance(error, InputError | RunError | ProgramError | ScanError)
        message = str(error) if explained else describe_exception(error)
        if "No such file" in message:
            message += " If the controller opens that file, list it under the controller's `files`."
        return Failure(_without_scratch(message))


def attempt(job: Job, progress: Progress | None = None) -> Any:
    """What the job gives, or its Failure."""
    try:
        return job.run(progress)
    except (Exception, SystemExit) as error:
        return Failure.of(error)
