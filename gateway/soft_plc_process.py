"""The soft-PLC as a child process on a free port of loopback.

The child prints its URL when it is ready, then any scan fault. It ends when its standard input closes, which
happens however the parent ends, so even a killed parent leaves nothing behind.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from gateway.links.addresses import LOOPBACK, MODBUS, OPC_UA
from plc_programs.errors import ProgramError, ScanError
from twin.errors import InputError, RunError

_SCHEMES = {"modbus": MODBUS, "opcua": OPC_UA}
_BAD_INPUT, _SCAN_FAULT = 2, 3
_REPORT_S = 0.2  # Time for the child to report a scan fault that a link has just run into.


@contextmanager
def soft_plc_process(
    program: str | os.PathLike[str],
    protocol: str = "modbus",
    scan_on_write: bool | None = None,
    dialect: str | None = None,
) -> Iterator[str]:
    """Run a program for the length of the block, and yield its URL. `protocol` is modbus or opcua.

    A mistake in the program is a ProgramError. A scan fault is a ScanError at the end of the block, in place
    of the RunError with which the link noticed it. For `scan_on_write`, see `SoftPlc`.
    """
    if protocol not in _SCHEMES:
        raise InputError(f"Unknown protocol {protocol}. Choose modbus or opcua.")
    url = f"{_SCHEMES[protocol]}://{LOOPBACK}:0"
    # -P keeps a folder of the user's called gateway from being imported.
    command = [
        sys.executable,
        "-P",
        "-X",
        "utf8",
        "-m",
        __name__,
        os.fspath(program),
        url,
        str(scan_on_write),
        dialect or "",
    ]
    with (
        tempfile.TemporaryFile() as messages,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages, start_new_session=True
        ) as child,
    ):
        try:
            assert child.stdout
            if not (ready := child.stdout.readline().decode().strip()):
                raise _failure(child.wait(), messages)
            try:
                yield ready
            except RunError:
                time.sleep(_REPORT_S)
                _stop(child, messages)
                raise
            _stop(child, messages)
        finally:
            child.kill()


def _stop(child: "subprocess.Popen[bytes]", messages: IO[bytes]) -> None:
    """End the child, and raise what went wrong in it, if anything did."""
    if (status := child.poll()) is not None:
        raise _failure(status, messages) from None
    child.kill()
    assert child.stdout
    if fault := child.stdout.read().decode().strip():
        raise ScanError(fault) from None


def _failure(status: int, messages: IO[bytes]) -> Exception:
    messages.seek(0)
    lines = messages.read().decode(errors="replace").strip().splitlines()
    if status in (_BAD_INPUT, _SCAN_FAULT):
        return (ProgramError if status == _BAD_INPUT else ScanError)("\n".join(lines))
    return RunError(f"The soft-PLC ended with status {status}. {''.join(lines[-1:])}".strip())


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _serve(path: str, url: str, scan_on_write: str, dialect: str) -> None:
    from gateway.soft_plc import SoftPlc
    from plc_programs.compiler import load_program

    try:
        with SoftPlc(
            load_program(path, dialect), [url], {"True": True, "False": False}.get(scan_on_write)
        ) as plc:
            print(plc.urls[0], flush=True)
            # Not before the imports: on Windows, a blocked read of standard input stalls the loading of DLLs.
            (watcher := threading.Thread(target=_end_with_parent, daemon=True)).start()
            try:
                plc.run()
            except ScanError as fault:
                print(fault, flush=True)
                watcher.join()  # Refusals end the parent's run at once, where it would wait out an outage.
    except (InputError, ProgramError, ScanError) as error:
        print(error, file=sys.stderr)
        sys.exit(_SCAN_FAULT if isinstance(error, ScanError) else _BAD_INPUT)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
