"""pymodbus's framer and messages on blocking channels, which are several times as quick as its own transports.

Minor releases of pymodbus change its API, so no other module imports it.
"""

import logging
import math
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol, cast

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusIOException
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DefinePDU, ModbusPdu, PDUexception

from gateway.links.addresses import SERIAL, Address
from gateway.links.link import LinkError, Peer
from plc_programs.locations import BIT_TABLES, Table
from twin.errors import RunError

# Faults reach the user as readings and errors.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())

ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, DEVICE_FAILURE = 1, 2, 3, 4
WRITE_COIL, WRITE_REGISTER, WRITE_COILS, WRITE_REGISTERS, MASK_REGISTER, WRITE_AND_READ = 5, 6, 15, 16, 22, 23
READS: dict[Table, int] = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
_TABLES: dict[int, Table] = {
    **{function: table for table, function in READS.items()},
    **dict.fromkeys((5, 15), "coil"),
    **dict.fromkeys((6, 16, 22, 23), "holding"),
}
_PASSING = (5, 6, 10, 11)  # Exception codes of a busy device, or of a gateway that lost its device.
_EXCEPTIONS = {code.value: code.name.lower().replace("_", " ") for code in ExcCodes}
_RECEIVE_BYTES = 4096
_RTU_BYTES = 512  # Two frames. Anything older is noise.
_LONGEST_QUIET = 5  # time-outs


class Channel(Protocol):
    """A socket or a serial port."""

    def gettimeout(self) -> float | None: ...

    def settimeout(self, timeout_s: float, /) -> None: ...

    def sendall(self, frame: bytes, /) -> None: ...

    def recv(self, most: int, /) -> bytes: ...

    def close(self) -> None: ...


class Refusal(RunError):
    """An exception reply."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Unanswered(LinkError):
    """A request went out, and no reply to it came."""


class IdleClosed(Unanswered):
    """The PLC had closed a connection that worked before, as many do with one that is idle."""


class Connection:
    """One request at a time. Any doubt closes the channel, so a late reply cannot meet the next request.

    An RTU reply does not say what it answers, and its line outlasts our channel. So after a request without
    an answer, the first reply to a read is thrown away, however late it comes.
    """

    def __init__(self, address: Address, timeout_s: float, on_loss: Callable[[], None]) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self._on_loss = on_loss
        self._framer = (FramerRTU if address.framing else FramerSocket)(False, None)
        self._channel: Channel | None = None
        self._transaction = 0
        self._quiet_until = -math.inf
        self._owed_since = math.inf  # the first RTU request whose reply may yet come

    def open(self) -> Channel:
        if self._channel is None:
            try:
                self._channel = self._connect()
            except OSError as error:
                raise LinkError(self._lose(f"Cannot reach the PLC at {self._address}", error)) from None
        return self._channel

    def _connect(self) -> Channel:
        if self._address.framing == SERIAL:
            from gateway.links.modbus.serial_port import SerialPort

            return SerialPort(self._address, self._timeout_s)
        opened = socket.create_connection((self._address.host, self._address.port), self._timeout_s)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return opened

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def ask(self, function: int, **fields: Any) -> Sequence[int]:
        """Send a request with the fields of pymodbus's message, and return the cells that it read."""
        self._transaction = self._framer.next_transaction_id(self._transaction)
        request = DefinePDU.pdu_table[function](True, self._address.unit, self._transaction, **fields)
        was_open, channel = self._channel is not None, self.open()
        try:
            if self._owed_since < math.inf and function in READS.values():
                self._catch_up(channel, request)
            owed_since, reply = self._owed_since, self._exchange(channel, request)
            if isinstance(reply, PDUexception) and reply.function_code == function | 0x80:
                self._quiet_until, self._owed_since = -math.inf, owed_since
                raise self._refusal(request, reply.exception_code)
            cells = _cells(request, reply)
            self._quiet_until, self._owed_since = -math.inf, owed_since
            return cells
        except OSError as error:
            if isinstance(channel, socket.socket):
                with suppress(
                    OSError
                ):  # A reset, so that the request is not sent again after we have moved on.
                    channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            message = self._lose(f"No answer from the PLC at {self._address}", error)
            raise (IdleClosed if was_open and isinstance(error, ConnectionError) else Unanswered)(
                message
            ) from None

    def _exchange(self, channel: Channel, request: ModbusPdu) -> ModbusPdu:
        if self._address.framing:
            self._clear_line(channel)
            self._owed_since = min(self._owed_since, time.monotonic())
        if channel.gettimeout() != self._timeout_s:  # The last reply came in parts.
            channel.settimeout(self._timeout_s)
        channel.sendall(self._framer.buildFrame(request))
        return self._receive(channel)

    def _catch_up(self, channel: Channel, read: ModbusPdu) -> None:
        """The reply may be to the oldest open request. Then the others will take as long as that one did."""
        self._quiet_until = -math.inf
        self._exchange(channel, read)
        time.sleep(min(time.monotonic() - self._owed_since, _LONGEST_QUIET * self._timeout_s))
        self._quiet_until, self._owed_since = -math.inf, math.inf

    def _clear_line(self, channel: Channel) -> None:
        time.sleep(max(self._quiet_until - time.monotonic(), 0))
        channel.settimeout(0)
        deadline = time.monotonic() + self._timeout_s
        with suppress(BlockingIOError, TimeoutError):
            while channel.recv(_RECEIVE_BYTES) and time.monotonic() < deadline:
                pass
        self._quiet_until = time.monotonic() + 2 * self._timeout_s

    def _receive(self, channel: Channel) -> ModbusPdu:
        deadline, rtu = time.monotonic() + self._timeout_s, bool(self._address.framing)
        received = b""
        while chunk := channel.recv(_RECEIVE_BYTES):
            received = (received + chunk)[-_RTU_BYTES:] if rtu else received + chunk
            while received:
                try:
                    used, reply = self._framer.handleFrame(received, self._address.unit * rtu, 0)
                except Exception:  # The decoders of rare messages raise whatever they meet.
                    used, reply = len(received), None
                if not used:
                    break
                if reply is None and not rtu:
                    raise ConnectionError("its reply is not Modbus TCP")
                if reply is not None and reply.transaction_id == self._transaction:
                    return reply
                received = received[used:]
            if (left_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            channel.settimeout(left_s)
        raise ConnectionError("it closed the connection")

    def _refusal(self, request: ModbusPdu, code: int) -> RunError:
        table = _TABLES[request.function_code]
        message = (
            f"The PLC at {self._address} refused function {request.function_code} on {table} "
            f"{request.address}: exception {code}, {_EXCEPTIONS.get(code, 'of its own')}."
        )
        if code in _PASSING or (code == DEVICE_FAILURE and request.function_code not in READS.values()):
            self._on_loss()  # Behind a gateway, this is all that a restart shows.
            return LinkError(message)
        return Refusal(message, code)

    def _lose(self, what: str, error: OSError) -> str:
        self.close()
        self._on_loss()
        slow = " If it is slow, add a timeout to the URL, as in ?timeout=5s." * isinstance(
            error, TimeoutError
        )
        return f"{what}: {error.strerror or error}.{slow}"


def _cells(request: ModbusPdu, reply: ModbusPdu) -> Sequence[int]:
    function = request.function_code
    if reply.function_code == function:
        if function not in (*READS.values(), WRITE_AND_READ):
            if (reply.address, reply.count) == (request.address, request.count):
                return ()
        elif _TABLES[function] in BIT_TABLES:
            if 0 <= reply.count - request.count < 8:
                return reply.bits
        elif reply.count == request.count:
            return reply.registers
    raise ConnectionError("its reply does not fit the request")


class Memory(Protocol):
    """What a server serves. Each request holds `lock` from start to end."""

    @property
    def lock(self) -> AbstractContextManager[Any]: ...

    def admit(self, peer: Peer, writing: bool) -> bool:
        """Whether to serve a request, or to answer that we are busy."""

    def load(self, table: Table, address: int, count: int) -> list[int] | None:
        """The cells, or None if there are no such addresses."""

    def store(self, table: Table, address: int, cells: Sequence[int]) -> bool:
        """False if there are no such addresses."""


def answer_requests(channel: Channel, memory: Memory, address: Address, peer: Peer) -> None:
    """Serve one client until it leaves, or sends something that is not Modbus TCP.

    Any unit id will do, except on a serial line, which other devices share.
    """

    async def load(_unit: int, function: int, address: int, count: int) -> list[int] | ExcCodes:
        return memory.load(_TABLES[function], address, count) or ExcCodes.ILLEGAL_ADDRESS

    async def store(_unit: int, function: int, address: int, cells: Sequence[int]) -> ExcCodes | None:
        return None if memory.store(_TABLES[function], address, cells) else ExcCodes.ILLEGAL_ADDRESS

    def answer(request: ModbusPdu) -> ModbusPdu:
        if request.function_code & 0x7F not in _TABLES:
            return request.respondExp(ExcCodes.ILLEGAL_FUNCTION)
        if isinstance(request, PDUexception):
            return request
        with memory.lock:
            if not memory.admit(peer, writing=request.function_code not in READS.values()):
                return request.respondExp(ExcCodes.DEVICE_BUSY)
            if request.function_code == WRITE_AND_READ and not memory.load(
                "holding", request.address, request.count
            ):
                return request.respondExp(ExcCodes.ILLEGAL_ADDRESS)  # A refused request writes nothing.
            try:  # The coroutine awaits only `load` and `store`, so it needs no event loop.
                request.build_response(load, store).send(None)
            except StopIteration as done:
                return cast(ModbusPdu, done.value)
        return request.respondExp(ExcCodes.DEVICE_FAILURE)

    framer = (FramerRTU if address.framing else FramerSocket)(True, None)
    only_unit, received = address.unit * (address.framing == SERIAL), b""
    while True:
        try:
            if not (chunk := channel.recv(_RECEIVE_BYTES)):
                return
        except TimeoutError:
            if not address.framing:
                raise
            received = b""  # Silence ends an RTU frame.
            continue
        received = (received + chunk)[-_RTU_BYTES:] if address.framing else received + chunk
        while received:
            try:
                used, request = framer.handleFrame(received, only_unit, 0)
            except ModbusIOException as error:
                code = ExcCodes.ILLEGAL_VALUE if error.fcode in _TABLES else ExcCodes.ILLEGAL_FUNCTION
                request = PDUexception(error.dev_id, error.fcode or 0, code)
                used, request.transaction_id = error.used_len, error.transaction_id
            except Exception:  # The decoders of rare messages raise whatever they meet.
                used, request = len(received), None
            if not used:
                break
            received = received[used:]
            if request is not None:
                peer.heard_at = time.monotonic()
                channel.sendall(framer.buildFrame(answer(request)))
            elif not address.framing:
                return
