"""The soft-PLC as a child process on a free port of loopback.

The child prints its URL when it is ready, and ends when its standard input closes. The system closes that
however the parent ends, so even a killed parent leaves nothing behind.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from gateway.addresses import LOOPBACK, MODBUS, OPC_UA
from plc_programs.errors import ProgramError, ScanError
from twin.errors import InputError, RunError

_SCHEMES = {"modbus": MODBUS, "opcua": OPC_UA}
_BAD_INPUT, _SCAN_FAULT = 2, 3


@contextmanager
def soft_plc_process(
    program: str | os.PathLike[str], protocol: str = "modbus", scan_on_write: bool | None = None
) -> Iterator[str]:
    """Run a .st file for the length of the block, and yield its URL. `protocol` is modbus or opcua.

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
                with suppress(subprocess.TimeoutExpired):
                    raise _failure(child.wait(0.2), messages) from None
                raise
            if (status := child.poll()) is not None:
                raise _failure(status, messages)
        finally:
            child.kill()


def _failure(status: int, messages: IO[bytes]) -> Exception:
    messages.seek(0)
    lines = messages.read().decode(errors="replace").strip().splitlines()
    if status in (_BAD_INPUT, _SCAN_FAULT):
        return (ProgramError if status == _BAD_INPUT else ScanError)("\n".join(lines))
    return RunError(f"The soft-PLC ended with status {status}. {''.join(lines[-1:])}".strip())


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _serve(path: str, url: str, scan_on_write: str) -> None:
    from gateway.soft_plc import SoftPlc
    from plc_programs.compiler import load_program

    try:
        with SoftPlc(load_program(path), [url], {"True": True, "False": False}.get(scan_on_write)) as plc:
            print(plc.urls[0], flush=True)
            # Not before the imports: on Windows, a blocked read of standard input stalls the loading of DLLs.
            threading.Thread(target=_end_with_parent, daemon=True).start()
            plc.run()
    except (InputError, ProgramError, ScanError) as error:
        print(error, file=sys.stderr)
        sys.exit(_SCAN_FAULT if isinstance(error, ScanError) else _BAD_INPUT)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
