"""A TCP proxy on loopback that spoils some of what passes through it."""

import random
import socket
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace

from gateway.links.addresses import parse_url

# "late" holds a message until its sender has given up, and then delivers it all the same.
FAULTS = tuple(
    f"{harm} {message}"
    for harm in ("drop", "delay", "late", "cut", "reset")
    for message in ("request", "reply")
)


class FaultProxy:
    """Connect to `url` to reach `target`.

    A share `rate` of messages suffers one of `faults`. `plan` queues a fault for the next message of its
    kind, and `down = True` is an outage.
    """

    def __init__(self, target, rate=0.0, faults=FAULTS, late_s=0.1, seed=0):
        self.rate, self.faults, self.late_s = rate, faults, late_s
        self.down = False
        self.injected = Counter()
        self._target = parse_url(target)
        self._random = random.Random(seed)
        self._planned = deque()
        self._sockets = set()
        self._closed = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.05)
        self.url = str(replace(self._target, port=self._listener.getsockname()[1]))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def plan(self, *faults):
        self._planned.extend(faults)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._acceptor.join()
        self._listener.close()
        _hang_up(*self._sockets.copy())

    def _accept(self):
        while not self._closed:
            with suppress(TimeoutError):
                threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._target.port)) as server:
            self._sockets |= {client, server}
            replies = threading.Thread(target=self._carry, args=(server, client, "reply"), daemon=True)
            replies.start()
            self._carry(client, server, "request")
            replies.join()
            self._sockets -= {client, server}

    def _carry(self, source, sink, message):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and not self.down:
                harm = self._choose(message)
                if harm in ("cut", "reset"):
                    sink.sendall(data[: len(data) // 2 if harm == "cut" else 0])
                    break
                if harm in ("delay", "late"):
                    time.sleep(self.late_s if harm == "late" else self.late_s / 20)
                if harm != "drop":
                    sink.sendall(data)
        _hang_up(source, sink)

    def _choose(self, message):
        if self._planned and self._planned[0].endswith(message):
            fault = self._planned.popleft()
        elif self._random.random() < self.rate:
            fault = self._random.choice([each for each in self.faults if each.endswith(message)] or [""])
        else:
            return ""
        self.injected[fault] += bool(fault)
        return fault.partition(" ")[0]


def _hang_up(*channels):
    for channel in channels:
        with suppress(OSError):
            channel.shutdown(socket.SHUT_RDWR)
