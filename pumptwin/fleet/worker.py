"""A process that runs jobs one after another, so that Python runs in parallel.

Each is a loky executor of its own, because a crash fails every job that an executor holds. Unlike
multiprocessing, loky does not run the user's script again.
"""

import multiprocessing
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from twin.errors import RunError

_ENVIRONMENT = {
    # Each worker has one core, and sums in the same order on every machine.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "PYTHONFAULTHANDLER": "",  # a crash is told in its case's row
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or loading PyTorch would pass for a leak
}
_started_early: list["Worker"] = []


@contextmanager
def _safe_path() -> Iterator[None]:
    """In the processes that loky starts, its own included, a user's random.py must not hide Python's."""
    before = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = before  # empty counts as unset


def _end_with_parent(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        pipe.recv()
    os._exit(0)


def _prepare(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what a user's class prints must stay out of --json
    threading.Thread(target=_end_with_parent, args=(pipe,), daemon=True).start()


def _load() -> None:
    import pumptwin.fleet.work  # noqa: F401


class Worker:
    def __init__(self) -> None:
        self.alive = True
        self._scratch = tempfile.TemporaryDirectory(prefix="pumptwin-", ignore_cleanup_errors=True)
        self._pipe = multiprocessing.Pipe(duplex=False)  # closes however this process ends
        # A Dask worker is a daemon, which may not have children lest they outlive it. The pipe sees to that.
        multiprocessing.current_process().daemon = False
        environment = _ENVIRONMENT | {"TMPDIR": self._scratch.name}
        with _safe_path():
            self._executor = ProcessPoolExecutor(
                1, initializer=_prepare, initargs=self._pipe[:1], env=environment
            )
            self._executor.submit(_load)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What the function returns there. Raises RunError if the process dies."""
        try:
            return self._executor.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            self.stop()
            status = "".join(re.findall(r"\((-?\d+)\)\}", str(error))) or "unknown"
            raise RunError(
                f"Its process ended with status {status}: a crash, or too little memory."
            ) from None

    def stop(self) -> None:
        self.alive = False
        self._executor.shutdown(kill_workers=True)
        self._scratch.cleanup()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def first_worker_started() -> Iterator[None]:
    """Let it load on a second core while this process loads and reads the study."""
    if usable_cores() > 1:
        _started_early.append(Worker())
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().stop()


def new_worker() -> Worker:
    return _started_early.pop() if _started_early else Worker()
