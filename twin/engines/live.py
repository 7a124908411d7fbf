"""A model as the water of a twin: the conditions that it sets, and its Engine."""

import struct
from dataclasses import replace
from datetime import date, datetime

from twin.clock import local_time
from twin.conditions import Conditions, generated
from twin.durations import seconds
from twin.engines import solver
from twin.engines.child import QUEUED, STEP
from twin.engines.findings import amended
from twin.engines.fit import job_for, text_for
from twin.engines.models import Model
from twin.errors import InputError
from twin.model.plant import Plant
from twin.model.scenario import Scenario
from twin.recorder import Step
from twin.results import Result

PIPE_BYTES = 4096  # any pipe holds this much, so writing requests never waits for the engine


def _start(plant: Plant, model: Model, start: str | None) -> str:
    """SWMM has its own dates. EPANET has only a time of day, and takes the day that a twin would."""
    if model.engine == "swmm":
        if start:
            raise InputError(f"{model.path} sets its own dates. Leave out --from, or change its START_DATE.")
        return model.layout.start.isoformat()
    first = local_time(generated(plant, plant.step_s, start=start).start_ms, plant.timezone).replace(
        tzinfo=None
    )
    moment = datetime.combine(first.date(), model.layout.start.time())
    if start and first.time() not in (datetime.min.time(), moment.time()):
        raise InputError(f"{model.path} starts at {moment:%H:%M}. Give --from as a date alone.")
    return datetime.combine(date.fromordinal(first.toordinal() + (moment < first)), moment.time()).isoformat()


def modelled(
    plant: Plant, model: Model, duration: str | float | None, seed: int, scenario: Scenario, start: str | None
) -> Conditions:
    """The model's own period, or its first `duration`. EPANET's patterns repeat, so it may also run longer."""
    if scenario.storms:
        raise InputError(f"{model.path} has its own weather. Leave out the storms, or use flow_scale.")
    duration_s = model.duration_s if duration is None else seconds(duration)
    if model.engine == "swmm" and duration_s > model.duration_s:
        raise InputError(f"{model.path} ends after {model.duration_s / 3600:g} h. Give a shorter --duration.")
    conditions = generated(plant, duration_s, None, seed, scenario, begin := _start(plant, model, start))
    if conditions.gap_s:
        raise InputError(
            f"The price log lacks {conditions.gap_s / 3600:g} h of the run of {model.path}, which begins at "
            f"{begin}. An engine cannot skip time. Give prices for all of it."
        )
    job_for(plant, model, conditions, True)
    return replace(conditions, model=model)


class ModelEngine:
    """One run of a model, in a child process. A step is one message each way."""

    from_levels = True

    def __init__(self, plant: Plant, model: Model, conditions: Conditions, in_control: bool) -> None:
        self._plant, self._model, self._conditions, self.in_control = plant, model, conditions, in_control
        self._job = job_for(plant, model, conditions, in_control)
        self.process = model.process(text_for(plant, model, conditions, self._job))

    def start(self, step: Step) -> None:
        step.levels_m[:] = levels_m = self.process.call(solver.Solver.begin, self._job)
        step.volumes_m3[:] = [
            tank.volume_m3(level_m)
            for tank, level_m in zip(self._plant.tanks.values(), levels_m, strict=True)
        ]
        drives, self._unanswered = len(self._job.drives), 0
        self._answer = step.values[drives:].data.cast("B")
        self._asked, self._head = self._answer[: 16 * drives], struct.Struct("=cd").pack

    def move(self, step: Step) -> None:
        if self._unanswered:
            self._unanswered, request = self._unanswered - 1, b""
        elif step.same_until_ms <= step.time_ms + step.duration_ms:
            request = self._request(STEP, step.time_ms + step.duration_ms)
        else:  # nothing depends on the answers, so the engine need not wait for us between steps
            step_ms, most = self._plant.step_ms, max(PIPE_BYTES // len(self._request(STEP, 0)), 1)
            starts_ms = range(step.time_ms, step.same_until_ms, step_ms)[:most]
            request = b"".join([self._request(QUEUED, at) for at in starts_ms[1:]])
            request += self._request(STEP, min(starts_ms[-1] + step_ms, self._conditions.end_ms))
            self._unanswered = len(starts_ms) - 1
        self.process.step(request, self._answer)

    def _request(self, kind: bytes, until_ms: int) -> bytes:
        return self._head(kind, (until_ms - self._conditions.start_ms) / 1000) + self._asked

    def amend(self, result: Result) -> Result:
        totals = self.process.call(solver.totals)
        return amended(result, self._plant, self._model, self._conditions, totals, self.in_control)

    def close(self) -> None:
        self.process.close()
