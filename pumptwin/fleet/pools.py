"""Where jobs run: on threads here, or on the threads of Dask workers. Both go through `perform`."""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from pumptwin.fleet.controller_files import code_digest
from pumptwin.fleet.work import Failure, Job, attempt
from pumptwin.fleet.worker import Worker, new_worker, usable_cores
from twin.errors import InputError, RunError

CONNECT_S = 5
FIRST_WORKER_S = 30
MAX_JOBS = 1024
FEW_JOBS = 24  # too few to repay starting a process
LOST = "The scheduler was lost. Run the study again to carry on from here."
OTHER_VERSION = "A worker has another version of pumptwin. Install the same one on every machine."


@dataclass
class _Workers:
    """What one study has running in this process."""

    by_thread: dict[int, Worker] = field(default_factory=dict)
    stopped: bool = False
    first_thread: int | None = None  # which runs compiled jobs itself

    def for_job(self, job: Job, few: bool) -> Worker | None:
        """Threads need no start-up, but part of each case is Python, so they do not scale as processes do."""
        self.check()
        thread = threading.get_ident()
        self.first_thread = self.first_thread or thread
        if job.compiled and (few or thread == self.first_thread):
            return None
        if not (thread in self.by_thread and self.by_thread[thread].alive):
            self.by_thread[thread] = new_worker()
        return self.by_thread[thread]

    def check(self, _share: float = 0) -> None:
        if self.stopped:
            raise RunError("The study was stopped.")


_studies: dict[str, _Workers] = defaultdict(_Workers)
_studies_lock = threading.Lock()


def perform(study: str, code: str, job: Job, few: bool) -> Any:
    """What the job gives, or its Failure."""
    if code != code_digest():  # a worker may join at any time
        return Failure(OTHER_VERSION)
    with _studies_lock:
        workers = _studies[study]
        worker = workers.for_job(job, few)
    try:
        return worker.call(attempt, job) if worker else attempt(job, workers.check)
    except RunError as error:
        return Failure.of(error)


def stop_workers(study: str) -> None:
    with _studies_lock:
        workers = _studies[study]
        workers.stopped = True
    while workers.by_thread:
        workers.by_thread.popitem()[1].stop()


def _outcome(future: Future[Any]) -> Any:
    try:
        error = future.exception()
        return Failure.of(error) if error else future.result()
    except (CancelledError, OSError):
        raise RunError(LOST) from None


@dataclass(frozen=True)
class Pool:
    submit: Callable[..., Future[Any]]
    window: int  # jobs hold their flows, so only this many exist at once
    study: str

    def outcomes(self, jobs: Iterable[tuple[str, Job | Failure]], count: int) -> Iterator[tuple[str, Any]]:
        """Each job's key and outcome, as it finishes."""
        running: dict[Future[Any], str] = {}
        finished: SimpleQueue[Future[Any]] = SimpleQueue()

        def collect(leave: int) -> Iterator[tuple[str, Any]]:
            while len(running) > leave or not finished.empty():
                with suppress(Empty):
                    future = finished.get(timeout=0.5)  # Windows delivers no Ctrl-C during a wait without end
                    yield running.pop(future), _outcome(future)

        for key, job in jobs:
            if isinstance(job, Failure):
                yield key, job
                continue
            running[future := self.submit(perform, self.study, code_digest(), job, count <= FEW_JOBS)] = key
            future.add_done_callback(finished.put)
            yield from collect(leave=self.window - 1)
        yield from collect(leave=0)


@contextmanager
def local_pool(jobs: int | None) -> Iterator[Pool]:
    jobs = usable_cores() if jobs is None else jobs
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs must lie between 1 and {MAX_JOBS}, not {jobs}.")
    executor, study = ThreadPoolExecutor(jobs), uuid.uuid4().hex
    try:
        yield Pool(executor.submit, 4 * jobs, study)
    finally:
        stop_workers(study)
        executor.shutdown(cancel_futures=True)


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    try:
        import dask
        from distributed import Client
        from distributed.client import ClosedClientError
        from distributed.comm import get_address_host_port
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise InputError('--scheduler needs Dask. Install it with: pip install "dask[distributed]"') from None
    study = uuid.uuid4().hex
    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # it logs tracebacks for a lost scheduler
        # Flows travel inside their job, so that the scheduler can send it again if a worker dies.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}))
        try:
            get_address_host_port(address)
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
            yield Pool(partial(client.submit, pure=False), max(4 * threads, 32), study)
        except ClosedClientError:
            raise RunError(LOST) from None
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(stop_workers, study, on_error="ignore")
