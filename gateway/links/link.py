"""One synchronous interface to a PLC, over Modbus or OPC UA, with either side as the server.

    connect(url, tags)            -> Client    we poll the PLC
    connect_read_only(url, tags)  -> Reader    the same, with no way to write
    listen(url, tags)             -> Listener  the PLC polls us, as remote I/O

Those three are in registry.py, and each protocol implements the classes here.

Values are SI floats by tag name; a bit is 0.0 or 1.0. Every call ends within a few time-outs. Use a link from
one thread at a time. OPC UA certificates and logins come from the environment (opcua/security.py).
"""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from plc_programs.tags import Tag, TagMap
from twin.errors import RunError

STALE_AFTER_S = 5.0
OUT_OF_RANGE = "outside its valid range"  # the one fault of a value that did arrive


class LinkError(RunError):
    """A failure that may pass. A write may or may not have landed; the next call reconnects."""


class Reading(NamedTuple):
    """One tag's value in SI units, with whether it is `good`, its age, and the `fault` if it is not."""

    value: float  # NaN if there is none; never act on it unless `good`
    good: bool
    age_s: float  # since the value was last received; infinite if it never was
    fault: str = ""  # why it is not good


def reading(tag: Tag, raw: float, age_s: float = 0.0) -> Reading:
    value = tag.decode(raw)
    low, high = tag.valid_si
    if low <= value <= high:
        return Reading(value, True, age_s)
    return Reading(value, False, age_s, OUT_OF_RANGE)


class Reader(ABC):
    """The reading half of a link, and a context manager."""

    def __init__(self, url: str, tags: TagMap) -> None:
        self.url = url  # of a server, with the port that it really has
        self.tags = tags
        self.requests = 0  # sent by a client, or answered by a server
        self.interruptions = 0  # times that a client lost its connection or failed to make one
        self._received_at: dict[str, float] = {}

    @abstractmethod
    def read(self, names: Iterable[str]) -> dict[str, Reading]:
        """A reading for each name. An outage or a refusal gives bad readings, and raises nothing."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _missing(self, name: str, fault: str) -> Reading:
        return Reading(math.nan, False, time.monotonic() - self._received_at.get(name, -math.inf), fault)


class Link(Reader):
    @abstractmethod
    def write(self, values: Mapping[str, float]) -> None:
        """Write neighbours in one request, and the last name given no sooner than any other.

        ProgramError, before anything is sent, if a value does not fit its tag or a tag cannot be written;
        LinkError in an outage; RunError if the PLC refuses. A write is never repeated unasked,
        except while finding out which functions a PLC has.
        """


class Client(Link):
    """A link on which we make the requests."""

    timeout_s: float  # of each

    def check_writable(self, names: Iterable[str]) -> None:
        """ProgramError if the map alone shows that one of these tags can never be written."""

    def keep_whole(self, names: Iterable[str]) -> None:
        """From now on, a write of one of these tags raises RunError if it could only be made in parts."""

    @abstractmethod
    def reads_at_once(self, names: Iterable[str]) -> bool:
        """Whether a read of these names shows them all as they were at one instant."""

    def exchange(self, values: Mapping[str, float], names: Iterable[str]) -> dict[str, Reading]:
        """`write`, then `read`, in one request where the protocol and the PLC allow."""
        self.write(values)
        return self.read(names)


class Delivery(NamedTuple):
    reading: Reading  # judged by its range alone, whatever its age
    write: int  # the number of the master's write that brought it; 0 if none has


class Peer:
    """One connection to a server of ours."""

    def __init__(self) -> None:
        self.opened_at = self.asked_at = time.perf_counter()
        self.heard_at = -math.inf  # its last request, whether or not that was served


class Listener(Link):
    """A link on which a master polls us.

    `write` publishes all its values at once. `read` gives what the master last wrote, which is not good
    before its first write or after `stale_after_s` without another.
    """

    def __init__(self, url: str, tags: TagMap, stale_after_s: float) -> None:
        super().__init__(url, tags)
        self.writes = 0  # made by the master so far
        self.refuses_late_writes = False  # see `admit`
        self._newest_writer_opened_at = -math.inf
        self._stale_after_s = stale_after_s
        self._written = threading.Condition()
        self._raw: dict[str, tuple[float, int]] = {}

    def wait_for_write(self, timeout_s: float, after: int | None = None) -> bool:
        """Wait until `writes` exceeds `after`, by default its value now. False if time runs out."""
        with self._written:
            seen = self.writes if after is None else after
            return self._written.wait_for(lambda: self.writes > seen, timeout_s)

    def deliveries(self, names: Iterable[str]) -> dict[str, Delivery]:
        """What the master last wrote to each name, and in which of its writes."""
        with self._written:
            now = time.monotonic()
            return {name: self._delivery(name, now) for name in names}

    def read(self, names: Iterable[str]) -> dict[str, Reading]:
        return {
            name: last._replace(good=False, fault="the master has stopped writing it")
            if write and last.age_s > self._stale_after_s
            else last
            for name, (last, write) in self.deliveries(names).items()
        }

    def admit(self, peer: Peer, writing: bool) -> bool:
        """Count a request. False if it is to be answered with "busy".

        A master that gives up on a write reconnects and goes on, and the old write may still arrive. So a
        write counts as late if a connection that opened after this one's last request has written since.
        """
        self.requests += 1
        overtaken = self._newest_writer_opened_at > peer.asked_at
        peer.asked_at = time.perf_counter()
        if writing:
            self._newest_writer_opened_at = max(self._newest_writer_opened_at, peer.opened_at)
        return not (writing and overtaken and self.refuses_late_writes)

    def _delivery(self, name: str, now: float) -> Delivery:
        tag = self.tags[name]
        if name not in self._raw:
            return Delivery(self._missing(name, "the master has not written it"), 0)
        raw, write = self._raw[name]
        return Delivery(reading(tag, raw, now - self._received_at[name]), write)

    def _receive(self, raws: Mapping[str, float]) -> None:
        """Take one write of the master's."""
        with self._written:
            self.writes += 1
            self._raw.update((name, (raw, self.writes)) for name, raw in raws.items())
            self._received_at.update(dict.fromkeys(raws, time.monotonic()))
            self._written.notify_all()
