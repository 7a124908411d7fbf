"""The page's server: loopback only, GET only, and a fixed list of things to get."""

import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from sys import platform
from typing import Any, Self

from gateway.links.addresses import LOOPBACK, Address, cannot_listen
from pumptwin.report.live.board import Board
from twin.errors import InputError
from twin.model.plant import Plant

_FILES = {
    "/": ("text/html", "pumptwin.report.live", "assets/live.html"),
    "/live.js": ("text/javascript", "pumptwin.report.live", "assets/live.js"),
    "/live.css": ("text/css", "pumptwin.report.live", "assets/live.css"),
    "/page.css": ("text/css", "pumptwin.report", "assets/page.css"),
    "/plotly.js": ("text/javascript", "plotly", "package_data/plotly.min.js"),
}
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_OWN_NAMES = (LOOPBACK, "localhost")


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        # Another site can point a name of its own at this machine. Any port will do, for an SSH tunnel.
        if self.headers.get("Host", "").lower().partition(":")[0] not in _OWN_NAMES:
            self.send_error(HTTPStatus.FORBIDDEN, f"Open this page as {LOOPBACK} or localhost")
        elif path == "/state.json":
            self._send("application/json", json.dumps(self.server.board.state()).encode())
        elif path in _FILES:
            kind, package, name = _FILES[path]
            self._send(kind, files(package).joinpath(name).read_bytes())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _refuse(self) -> None:
        self.send_error(HTTPStatus.METHOD_NOT_ALLOWED, "This page is read-only")

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class _Server(ThreadingTCPServer):
    board: Board
    daemon_threads = True
    allow_reuse_address = platform != "win32"  # where it would let two programs share the port
    request_queue_size = 32

    def handle_error(self, *_: Any, **__: Any) -> None:
        """A browser that goes away is no concern of the run."""


class LivePage(Board):
    """Serves at `url` until it is closed. Port 0 takes a free one.

    with LivePage(plant, "Shadow mode") as page:
        if page.due:
            page.show(time_ms, levels_m, settings, advice=[Advice("agent", wished, why)])
    """

    def __init__(self, plant: Plant, title: str, port: int = 0) -> None:
        super().__init__(plant, title)
        if not 0 <= port <= 65_535:
            raise InputError(f"The page's port must lie between 0 and 65535, not {port}.")
        try:
            self._server = _Server((LOOPBACK, port), _Handler)
        except OSError as error:
            raise cannot_listen(Address("http", LOOPBACK, port), error) from None
        self._server.board = self
        self.url = f"http://{LOOPBACK}:{self._server.server_address[1]}/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
