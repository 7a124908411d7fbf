"""A process that runs jobs one after another, so that Python runs in parallel and a crash costs one case.

It is a plain subprocess because multiprocessing would run the user's script again, and cannot start from a
Dask worker. It ends as soon as its parent's pipe closes, however the parent ended.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:  # a child must be able to start before the slow imports
    from pumptwin.fleet.work import Job

_early: list["Child"] = []


class Child:
    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="pumptwin-", ignore_cleanup_errors=True)
        # Each child has one core, and sums in the same order on every machine.
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | threads | {"PYTHONPATH": path, "TMPDIR": self._scratch.name},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def attempt(self, job: "Job") -> Any:
        from pumptwin.fleet.work import Failure

        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            return Failure(
                f"Its process ended with status {process.returncode}: a crash, or too little memory."
            )

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        self._scratch.cleanup()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def head_start() -> Iterator[None]:
    """Let the first child load on a second core while this process loads and reads the study."""
    if usable_cores() > 1:
        _early.append(Child())
    try:
        yield
    finally:
        while _early:
            _early.pop().stop()


def new_child() -> Child:
    return _early.pop() if _early else Child()


def _listen(pipe: BinaryIO, jobs: "queue.SimpleQueue[Job]") -> None:
    try:
        while True:
            jobs.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _serve() -> None:
    # What a user's class prints or reads must stay out of the pipes.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    from pumptwin.fleet.work import attempt
    from twin.kernel.step import advance

    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()
    _ = advance.at  # loaded before the first job comes
    while True:
        answer = attempt(jobs.get())
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
