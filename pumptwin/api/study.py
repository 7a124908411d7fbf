"""`study`: train what is missing, run what is missing, and rank the stations."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from pumptwin.fleet import store
from pumptwin.fleet.cases import Case, Source, Training, list_cases
from pumptwin.fleet.design import Design
from pumptwin.fleet.pools import Pool, cluster_pool, local_pool
from pumptwin.fleet.ranking import case_table
from pumptwin.fleet.results import TABLE, StudyResult
from pumptwin.fleet.work import CaseJob, Failure, Job, Row, TrainingJob
from twin.conditions import Conditions
from twin.errors import InputError
from twin.files import PathLike, atomic_file, read_toml, refuse_existing
from twin.simulation import Progress

TRAINING_CASES = 100  # a training takes about as long as this many cases


def _refuse_other_results(out: Path, cases: Iterable[Case]) -> None:
    """A study may resume or grow in its own folder. It may not drop a result that is there."""
    if not (out / store.FILE).is_file():
        refuse_existing(out, overwrite=False)
    elif (out / TABLE).is_file():
        try:
            earlier = pl.read_parquet(out / TABLE).filter(pl.col("error").is_null())["key"]
        except pl.exceptions.PolarsError:
            raise InputError(f"{out / TABLE} is damaged. Pass --force to write it again.") from None
        if stale := len(set(earlier) - {case.key for case in cases}):
            raise InputError(
                f"{out} holds {stale:,} results that this study would replace, since their inputs have changed "
                "or gone. Choose another --out, or pass --force, which still reuses the unchanged cases."
            )


class _Jobs:
    """Makes each job when its turn comes, with its flows and its policies."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.untrained: dict[str, Failure] = {}
        self.sentences: dict[str, None] = {}  # of what each log held
        self._read = lru_cache(maxsize=2)(self._conditions)

    def _conditions(self, source: Source) -> Conditions | Failure:
        try:
            read = source.read()
        except InputError as error:
            return Failure.of(error)
        for name, notes in read.log_notes.items():
            file = source.flows.log if name in read.logged else source.plant.tariff.log
            self.sentences[f"{Path(file or '').name}: {notes.sentence()}"] = None
        return read

    def training(self, training: Training) -> Job | Failure:
        if isinstance(read := self._read(training.source), Failure):
            return read
        return TrainingJob(training.source.plant, training.conditions(read), training.agent, training.options)

    def case(self, case: Case) -> Job | Failure:
        if isinstance(read := self._read(case.source), Failure):
            return read
        files = dict(case.shipped.files)
        for training in case.trainings:
            if failure := self.untrained.get(training.key):
                return Failure(f"Training {training.agent} failed: {failure.message}")
            files[training.file] = (self.out / training.file).read_bytes()
        voters = [voter if isinstance(voter, str) else voter.file for voter in case.voters]
        plant, roots = case.source.plant, case.shipped.roots
        return CaseJob(
            plant, case.conditions(read), voters, files, roots, case.tags, case.guard, case.compiled
        )


def _finish(
    cases: dict[str, Case], pool: Pool, jobs: _Jobs, progress: Progress | None
) -> Iterator[tuple[str, Any]]:
    """Each case's key and outcome, after the training that they need."""
    out = jobs.out
    needed = {training.file: training for case in cases.values() for training in case.trainings}
    trainings = {file: training for file, training in needed.items() if not (out / file).is_file()}
    done, total = 0, len(cases) + TRAINING_CASES * len(trainings)
    report: Callable[[float], None] = progress or (lambda share: None)
    to_train = ((file, jobs.training(training)) for file, training in trainings.items())
    for file, outcome in pool.outcomes(to_train, len(trainings)):
        if isinstance(outcome, Failure):
            jobs.untrained[trainings[file].key] = outcome
        else:
            with atomic_file(out / file) as scratch:
                scratch.write_bytes(outcome)
        report((done := done + TRAINING_CASES) / total)
    for finished in pool.outcomes(((key, jobs.case(case)) for key, case in cases.items()), len(cases)):
        yield finished
        report((done := done + 1) / total)


def study(
    file: PathLike,
    out: PathLike | None = None,
    *,
    scheduler: str | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> StudyResult:
    """Run every case of a study file.

    Args:
        file: The study.
        out: Every case is kept here as it finishes, and a second call runs only what is missing or changed.
        scheduler: The address of a Dask cluster to run on.
        jobs: How many local cores to use. The default is all.
        overwrite: Replace an earlier result.
        progress: Called with the share that is done.

    Returns:
        A row for each case. A case that fails does not raise: see `StudyResult.failed`.

    Raises:
        InputError: The study file or an option cannot be used.
    """
    if scheduler and jobs:
        raise InputError("--jobs is for local cores. A cluster's size is set by its workers.")
    design = read_toml(file, Design)
    try:
        cases = list_cases(design, Path(file).parent.resolve())
    except InputError as error:
        raise InputError(f"{os.fspath(file)}: {error}") from None
    with ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="pumptwin-")))
        if not overwrite:
            _refuse_other_results(folder, cases)
        pool = stack.enter_context(cluster_pool(scheduler) if scheduler else local_pool(jobs))
        kept = stack.enter_context(store.open_store(folder))
        rows: dict[str, Row] = {case.key: row for case in cases if (row := kept.get(case.key))}
        reused = sum(case.key in rows for case in cases)
        missing = {case.key: case for case in cases if case.key not in rows}
        work = _Jobs(folder)
        for key, outcome in _finish(missing, pool, work, progress):
            if isinstance(outcome, Failure):
                rows[key] = {"error": outcome.message}
            else:
                kept.put(key, outcome)
                rows[key] = outcome
        table = case_table(
            [
                {
                    **case.labels,
                    **rows[case.key],
                    "policies": [t.file for t in case.trainings],
                    "key": case.key,
                }
                for case in cases
            ]
        )
        result = StudyResult(design.name or Path(file).stem, table, reused, tuple(work.sentences))
        if out:
            result.save(folder, overwrite=True)
        return result
