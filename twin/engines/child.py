"""The process that an engine runs in. It works in a scratch folder, and ends with its parent.

A message is CALL and a pickle, or STEP and a fixed number of doubles. So is its answer. QUEUED is a STEP
with another close behind it. Their answers cross together, since waking the parent costs more than a small step.
"""

import os
import pickle
import shutil
import struct
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from twin.engines.solver import Job, Solver
from twin.errors import InputError, RunError

CALL, STEP, QUEUED = b"C", b"S", b"Q"
PULSE_S = 0.5


class Steps:
    """Answers the plant's steps, in the order of `twin.recorder.Step.values` from its settings on."""

    def __init__(self, solver: Solver, job: Job) -> None:
        self._solver, self._in_control = solver, job.in_control
        drives, tanks, links, flows = map(len, (job.drives, job.tanks, job.links, job.demands))
        self.size = 8 + 16 * drives
        self._time, self._asked = struct.Struct("d").unpack_from, struct.Struct(f"8x{2 * drives}d").unpack
        after = f"{tanks}d{8 * tanks}x{tanks + 2 * links}d{8 * flows}x{flows}d"
        self._pack = struct.Struct(f"=c{16 * drives}s{after}").pack
        self._settings, self._drives = struct.Struct(f"{drives}d").pack, drives
        self._last: bytes | None = None

    def answer(self, request: bytes) -> bytes:
        solver, asked = self._solver, request[8:]
        if asked != self._last:
            self._last, values = asked, self._asked(request)
            solver.set(values[: self._drives], values[self._drives :])
        levels_m, amounts = solver.advance(self._time(request)[0])
        if self._in_control:
            asked = self._settings(*solver.settings()) + asked[8 * self._drives :]
        return self._pack(STEP, asked, *levels_m, *amounts)


def _pulse(solvers: list[Solver], parent: int) -> None:
    """Touch the folder while the engine gets on, so that the parent can tell a long job from a hang."""
    folder, solves = Path.cwd(), 0
    while os.getppid() == parent:
        time.sleep(PULSE_S)
        if solvers and solvers[0].solves != solves:
            solves = solvers[0].solves
            os.utime(folder)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _serve(engine: str, requests: BinaryIO, answers: BinaryIO) -> None:
    solvers: list[Solver] = []
    threading.Thread(target=_pulse, args=(solvers, os.getppid()), daemon=True).start()
    read, write, flush = requests.read, answers.write, answers.flush
    steps: Any = None
    while kind := read(1):
        try:
            if kind != CALL:
                write(steps.answer(read(steps.size)))
            else:
                function, arguments = pickle.load(requests)
                if not solvers:
                    solvers.append(import_module(f"twin.engines.{engine}.solver").open_solver())
                result = function(solvers[0], *arguments)
                if function is Solver.begin:
                    steps = Steps(solvers[0], *arguments)
                write(CALL + pickle.dumps((result, None)))
        except (InputError, RunError) as error:
            write(CALL + pickle.dumps((None, error)))
            flush()
        if kind != QUEUED:
            flush()
    shutil.rmtree(Path.cwd(), ignore_errors=True)


if __name__ == "__main__":
    _answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the engines print
    _serve(sys.argv[1], sys.stdin.buffer, _answers)
