"""A Modbus TCP server with a thread for each client."""

import socket
import socketserver
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gateway.links.addresses import Address, cannot_listen
from gateway.links.modbus.wire import Memory, answer_requests

MAX_CLIENTS = 64


class ModbusServer(socketserver.ThreadingTCPServer):
    """Serves `memory` in the background from now until `close`."""

    daemon_threads = True
    request_queue_size = MAX_CLIENTS
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.

    def __init__(self, address: Address, memory: Memory) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._memory = memory
        self._clients: set[socket.socket] = set()
        try:
            super().__init__((address.host, address.port), socketserver.BaseRequestHandler)
        except OSError as error:
            raise cannot_listen(address, error) from None
        self.url = str(replace(address, port=self.server_address[1]))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(self._clients) >= MAX_CLIENTS:
            return False
        self._clients.add(request)
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):
                request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # frees a dead master's place
                answer_requests(request, self._memory)
        finally:
            self._clients.discard(request)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for client in self._clients.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
