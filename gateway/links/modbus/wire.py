"""pymodbus's framer and messages on blocking sockets, which are several times as quick as its own transports.

Minor releases of pymodbus change its API, so no other module imports it.
"""

import logging
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol, cast

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusIOException
from pymodbus.framer import FramerSocket
from pymodbus.pdu import DefinePDU, ModbusPdu, PDUexception

from gateway.links.addresses import Address
from gateway.links.link import LinkError, Peer
from plc_programs.locations import BIT_TABLES, Table
from twin.errors import RunError

# Faults reach the user as readings and errors.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())

ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE = 1, 2, 3
WRITE_COIL, WRITE_COILS, WRITE_REGISTERS, MASK_REGISTER, WRITE_AND_READ = 5, 15, 16, 22, 23
READS: dict[Table, int] = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
_TABLES: dict[int, Table] = {
    **{function: table for table, function in READS.items()},
    **dict.fromkeys((5, 15), "coil"),
    **dict.fromkeys((6, 16, 22, 23), "holding"),
}
_PASSING = (5, 6, 10, 11)  # Exception codes of a busy device, or of a gateway that lost its device.
_EXCEPTIONS = {code.value: code.name.lower().replace("_", " ") for code in ExcCodes}
_RECEIVE_BYTES = 4096


class Refusal(RunError):
    """An exception reply."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class IdleClosed(LinkError):
    """The PLC had closed a connection that worked before, as many do with one that is idle."""


class Connection:
    """One request at a time. Any doubt closes the socket, so a late reply cannot meet the next request."""

    def __init__(self, address: Address, timeout_s: float, on_loss: Callable[[], None]) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self._on_loss = on_loss
        self._framer = FramerSocket(False, None)
        self._socket: socket.socket | None = None
        self._transaction = 0

    def open(self) -> socket.socket:
        if self._socket is None:
            try:
                opened = socket.create_connection((self._address.host, self._address.port), self._timeout_s)
                opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError as error:
                raise LinkError(self._lose(f"Cannot reach the PLC at {self._address}", error)) from None
            self._socket = opened
        return self._socket

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def ask(self, function: int, **fields: Any) -> Sequence[int]:
        """Send a request with the fields of pymodbus's message, and return the cells that it read."""
        self._transaction = self._framer.next_transaction_id(self._transaction)
        request = DefinePDU.pdu_table[function](True, self._address.unit, self._transaction, **fields)
        was_open, channel = self._socket is not None, self.open()
        try:
            if channel.gettimeout() != self._timeout_s:  # The last reply came in parts.
                channel.settimeout(self._timeout_s)
            channel.sendall(self._framer.buildFrame(request))
            reply = self._receive(channel)
            if isinstance(reply, PDUexception) and reply.function_code == function | 0x80:
                raise self._refusal(request, reply.exception_code)
            return _cells(request, reply)
        except OSError as error:
            with suppress(OSError):  # A reset, so that the request is not sent again after we have moved on.
                channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            message = self._lose(f"No answer from the PLC at {self._address}", error)
            raise (IdleClosed if was_open and isinstance(error, ConnectionError) else LinkError)(
                message
            ) from None

    def _receive(self, channel: socket.socket) -> ModbusPdu:
        deadline = time.monotonic() + self._timeout_s
        received = b""
        while chunk := channel.recv(_RECEIVE_BYTES):
            received += chunk
            while received:
                try:
                    used, reply = self._framer.handleFrame(received, 0, 0)
                except Exception:  # The decoders of rare messages raise whatever they meet.
                    used, reply = len(received), None
                if not used:
                    break
                if reply is None:
                    raise ConnectionError("its reply is not Modbus TCP")
                if reply.transaction_id == self._transaction:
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
        if code in _PASSING:
            self._on_loss()  # Behind a gateway, this is all that a restart shows.
            return LinkError(message)
        return Refusal(message, code)

    def _lose(self, what: str, error: OSError) -> str:
        self.close()
        self._on_loss()
        return f"{what}: {error.strerror or error}."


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


def answer_requests(channel: socket.socket, memory: Memory) -> None:
    """Serve one client, under any unit id, until it leaves or sends something that is not Modbus TCP."""

    peer = Peer()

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

    framer = FramerSocket(True, None)
    received = b""
    while chunk := channel.recv(_RECEIVE_BYTES):
        received += chunk
        while received:
            try:
                used, request = framer.handleFrame(received, 0, 0)
            except ModbusIOException as error:
                code = ExcCodes.ILLEGAL_VALUE if error.fcode in _TABLES else ExcCodes.ILLEGAL_FUNCTION
                request = PDUexception(error.dev_id, error.fcode or 0, code)
                used, request.transaction_id = error.used_len, error.transaction_id
            except Exception:  # The decoders of rare messages raise whatever they meet.
                return
            if not used:
                break
            if request is None:
                return
            received = received[used:]
            channel.sendall(framer.buildFrame(answer(request)))
