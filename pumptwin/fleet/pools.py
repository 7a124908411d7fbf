"""Where jobs run: on threads here, or on the threads of Dask workers. Both go through `perform`."""

import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pumptwin.fleet.child import Child
from pumptwin.fleet.shipping import code_digest
from pumptwin.fleet.work import Failure, Job, attempt
from twin.errors import InputError, RunError

CONNECT_S = 5
FIRST_WORKER_S = 30
MAX_JOBS = 1024
OTHER_VERSION = "A worker has another version of pumptwin. Install the same one on every machine."


@dataclass
class _Crew:
    """What one study has running in this process."""

    children: dict[int, Child] = field(default_factory=dict)  # by thread
    dismissed: bool = False

    def check(self, _share: float = 0) -> None:
        if self.dismissed:
            raise RunError("The study was stopped.")


_crews: dict[str, _Crew] = defaultdict(_Crew)
_crews_lock = threading.Lock()


def perform(study: str, code: str, job: Job) -> Any:
    """What the job gives, or its Failure."""
    if code != code_digest():  # a worker may join at any time
        return Failure(OTHER_VERSION)
    with _crews_lock:
        crew, thread = _crews[study], threading.get_ident()
        crew.check()
        if not job.compiled and not (thread in crew.children and crew.children[thread].alive):
            crew.children[thread] = Child()
    return attempt(job, crew.check) if job.compiled else crew.children[thread].attempt(job)


def dismiss(study: str) -> None:
    with _crews_lock:
        crew = _crews[study]
        crew.dismissed = True
    while crew.children:
        crew.children.popitem()[1].stop()


def _collect(running: dict[Future[Any], str], leave: int) -> Iterator[tuple[str, Any]]:
    """Take what has finished, and wait until no more than `leave` are running."""
    timeout_s = 0.0
    while not timeout_s or len(running) > leave:
        for future in wait(running, timeout_s, FIRST_COMPLETED).done:
            if future.cancelled():
                raise RunError("The scheduler was lost. Run the study again to carry on from here.")
            error = future.exception()
            yield running.pop(future), Failure.of(error) if error else future.result()
        timeout_s = 0.5  # Windows delivers no Ctrl-C during a wait without end


@dataclass(frozen=True)
class Pool:
    executor: Executor
    window: int  # jobs hold their flows, so only this many exist at once
    study: str

    def outcomes(self, jobs: Iterable[tuple[str, Job | Failure]]) -> Iterator[tuple[str, Any]]:
        """Each job's key and outcome, as it finishes."""
        running: dict[Future[Any], str] = {}
        for key, job in jobs:
            if isinstance(job, Failure):
                yield key, job
            else:
                running[self.executor.submit(perform, self.study, code_digest(), job)] = key
            yield from _collect(running, leave=self.window - 1)
        yield from _collect(running, leave=0)


@contextmanager
def local_pool(jobs: int | None) -> Iterator[Pool]:
    if jobs is None:
        jobs = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs must lie between 1 and {MAX_JOBS}, not {jobs}.")
    executor, study = ThreadPoolExecutor(jobs), uuid.uuid4().hex
    try:
        yield Pool(executor, 4 * jobs, study)
    finally:
        dismiss(study)
        executor.shutdown(cancel_futures=True)


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    try:
        import dask
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. Install it with: pip install "pumptwin[dask]"') from None
    study = uuid.uuid4().hex
    with ExitStack() as stack:
        # Flows travel inside their job, so that the scheduler can send it again if a worker dies.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}))
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_S, set_as_default=False))
        except ValueError as error:
            raise InputError(f"--scheduler takes an address such as tcp://HOST:8786: {error}.") from None
        except OSError:
            raise RunError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler`."
            ) from None
        try:
            client.wait_for_workers(1, FIRST_WORKER_S)
        except TimeoutError:
            raise RunError(f"{address} has no workers. Start one with `dask worker {address}`.") from None
        try:
            if set(client.run(code_digest).values()) != {code_digest()}:
                raise RunError(OTHER_VERSION)
        except ImportError as error:
            raise RunError(f"A worker cannot load pumptwin ({error}). Install it on every machine.") from None
        try:
            threads = sum(client.nthreads().values())
            yield Pool(client.get_executor(pure=False), max(4 * threads, 32), study)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(dismiss, study, on_error="ignore")
