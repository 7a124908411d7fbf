"""A polite kill, or a terminal that closes, as Ctrl-C."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_S = 15.0


@contextmanager
def signals_as_ctrl_c() -> Iterator[None]:
    """SIGTERM and SIGHUP raise KeyboardInterrupt, unless `nohup` or the program has given them another meaning."""
    raised_at = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal raised_at
        # Shells and service managers send several at once, which must not cut the cleaning up short.
        if time.monotonic() - raised_at > _GRACE_S:
            raised_at = time.monotonic()
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if in_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
