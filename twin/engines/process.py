"""An engine in a child process, where a crash or a hang cannot take the command with it."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from twin.engines.child import CALL, PULSE_S, STEP
from twin.engines.solver import MODEL_FILE
from twin.errors import InputError, RunError

PATIENCE = "PUMPTWIN_ENGINE_PATIENCE_S"
DEFAULT_PATIENCE_S = 30.0  # without a step; and a second more for each megabyte of the model
Answer = TypeVar("Answer")


class _Watchdog:
    """Ends a child that has an open request and makes no step. Its reader then finds the pipe closed."""

    def __init__(self, child: "subprocess.Popen[bytes]", folder: Path, patience_s: float) -> None:
        self.patience_s, self.waiting, self.fired = patience_s, False, False
        self.answers, self.ended = 0, threading.Event()
        threading.Thread(target=self._watch, args=(child, folder), daemon=True).start()

    def _watch(self, child: "subprocess.Popen[bytes]", folder: Path) -> None:
        seen, still_s = None, 0.0
        # Pulses are counted, not timed, so that a machine that has slept does not look like a hang.
        with suppress(FileNotFoundError):
            while not self.ended.wait(PULSE_S):
                now = self.answers, folder.stat().st_mtime_ns
                seen, still_s = now, still_s + PULSE_S if self.waiting and now == seen else 0.0
                if still_s >= self.patience_s:
                    self.fired = True
                    child.kill()


def _patience_s(text: str) -> float:
    try:
        return float(os.environ.get(PATIENCE) or DEFAULT_PATIENCE_S + len(text) // 1_000_000)
    except ValueError:
        raise InputError(f"{PATIENCE} must be a number of seconds, not {os.environ[PATIENCE]}.") from None


def _end(child: "subprocess.Popen[bytes]", folder: Path, watchdog: _Watchdog) -> None:
    watchdog.ended.set()
    child.kill()
    with suppress(OSError), child:
        pass
    shutil.rmtree(folder, ignore_errors=True)


class EngineProcess:
    """`engine` is swmm or epanet. It opens `text` as a file in a scratch folder. Messages call it `path`."""

    def __init__(self, engine: str, text: str, path: Path) -> None:
        self._name, self._path, patience_s = engine.upper(), path, _patience_s(text)
        self._folder = folder = Path(tempfile.mkdtemp(prefix="pumptwin-"))
        (folder / MODEL_FILE).write_text(text, encoding="utf-8")
        search = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        with (folder / "messages").open("wb") as messages:
            self._child = child = subprocess.Popen(
                [sys.executable, "-m", "twin.engines.child", engine],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=messages,
                cwd=folder,
                env=os.environ | {"PYTHONPATH": search, "TMPDIR": str(folder)},
                process_group=0,  # Ctrl-C is for the parent
            )
        assert child.stdin and child.stdout
        self._requests, self._answers, self.pid = child.stdin, child.stdout, child.pid
        self._read_into = child.stdout.readinto  # type: ignore[attr-defined]
        self._watchdog = _Watchdog(child, folder, patience_s)
        self.close = weakref.finalize(self, _end, child, folder, self._watchdog)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        """`function(solver, *arguments)` in the child, which imports the function's module.

        InputError if the engine refuses the model. RunError if it fails, crashes or hangs.
        """
        self._exchange(CALL + pickle.dumps((function, arguments)))
        return self._unpickle()

    def step(self, request: bytes, answer: memoryview) -> None:
        """Read the next step's answer. `request` is empty if that step was queued earlier."""
        if self._exchange(request) != STEP:
            self._unpickle()
        if self._read_into(answer) != len(answer):
            raise self._failure()

    def _exchange(self, request: bytes) -> bytes:
        watchdog = self._watchdog
        watchdog.waiting = True
        try:
            self._requests.write(request)
            self._requests.flush()
            kind = self._answers.read(1)
        except OSError:
            raise self._failure() from None
        watchdog.waiting = False
        watchdog.answers += 1
        return kind

    def _unpickle(self) -> Any:
        try:
            result, error = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            raise self._failure() from None
        if error:
            raise type(error)(f"{self._path}: {error}")
        return result

    def _failure(self) -> RunError:
        status, about = self._child.wait(), f"{self._path}: {self._name}"
        if self._watchdog.fired:
            return RunError(
                f"{about} made no step for {self._watchdog.patience_s:g} s, and was stopped. If the model "
                f"is only slow, set {PATIENCE} to more seconds."
            )
        if status < 0:
            return RunError(f"{about} crashed: {signal.strsignal(-status)}.")
        last = (self._folder / "messages").read_text(errors="replace").strip().splitlines()[-1:]
        return RunError(f"{about} crashed with status {status}. {''.join(last)}".strip())
