"""Modbus servers: on TCP with a thread for each client, and on a serial port."""

import socket
import socketserver
import sys
import threading
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.links.addresses import SERIAL, Address, cannot_listen
from gateway.links.link import Peer
from gateway.links.modbus.wire import Channel, Memory, answer_requests

MAX_CLIENTS = 64
_RTU_SILENCE_S = 0.1  # far over the standard's, since USB adapters and networks hold bytes back
_REOPEN_S = 1.0


def serve_modbus(address: Address, memory: Memory) -> "TcpServer | SerialServer":
    """Serve `memory` in the background from now until `close`. InputError if the port cannot be had."""
    try:
        return (SerialServer if address.framing == SERIAL else TcpServer)(address, memory)
    except OSError as error:
        raise cannot_listen(address, error) from None


class TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = MAX_CLIENTS
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.

    def __init__(self, address: Address, memory: Memory) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._address, self._memory = address, memory
        self._clients: dict[socket.socket, Peer] = {}
        super().__init__((address.host, address.port), socketserver.BaseRequestHandler)
        self.url = str(replace(address, port=self.server_address[1]))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """When all places are taken, the client that has been silent for longest gives up its own."""
        if len(clients := self._clients.copy()) >= MAX_CLIENTS:
            self._hang_up(min(clients, key=lambda client: clients[client].heard_at))
        self._clients[request] = Peer()
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):
                request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                request.settimeout(_RTU_SILENCE_S if self._address.framing else None)
                if peer := self._clients.get(request):
                    answer_requests(request, self._memory, self._address, peer)
        finally:
            self._clients.pop(request, None)

    def _hang_up(self, client: socket.socket) -> None:
        self._clients.pop(client, None)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for client in self._clients.copy():
            self._hang_up(client)


class SerialServer:
    """If the port goes away, as when an adapter is unplugged, it is opened again once it is back."""

    def __init__(self, address: Address, memory: Memory) -> None:
        from gateway.links.modbus.serial_port import SerialPort

        self.url, self._closing = str(address), threading.Event()
        self._open = partial(SerialPort, address, _RTU_SILENCE_S, self._closing)
        self._thread = threading.Thread(target=self._serve, args=(self._open(), address, memory), daemon=True)
        self._thread.start()

    def _serve(self, port: Channel | None, address: Address, memory: Memory) -> None:
        while port or not self._closing.wait(_REOPEN_S):
            with suppress(OSError), closing(port or self._open()) as opened:
                answer_requests(opened, memory, address, Peer())
            port = None

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
