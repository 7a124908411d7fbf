"""The page's server: loopback only, GET only, and a fixed list of things to get."""

import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from sys import platform
from typing import Any, Self
from urllib.parse import parse_qs

from gateway.links.addresses import LOOPBACK, Address, cannot_listen
from pumptwin.report.live.board import Board
from pumptwin.report.schematic import MOST_TANKS, schematic_html
from twin.errors import InputError
from twin.model.plant import Plant

_FILES = {
    "/": ("text/html", "pumptwin.report.live", "assets/live.html"),
    "/live.js": ("text/javascript", "pumptwin.report.live", "assets/live.js"),
    "/live.css": ("text/css", "pumptwin.report.live", "assets/live.css"),
    "/page.css": ("text/css", "pumptwin.report", "assets/page.css"),
    "/schematic.css": ("text/css", "pumptwin.report", "assets/schematic.css"),
    "/schematic.js": ("text/javascript", "pumptwin.report", "assets/schematic.js"),
    "/plotly.js": ("text/javascript", "plotly", "package_data/plotly.min.js"),
}
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_OWN_NAMES = (LOOPBACK, "localhost")
REFRESH_S = 1.0
_FAREWELL_S = 3.0  # for a browser to fetch how the run ended


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        # Another site can point a name of its own at this machine. Any port will do, for an SSH tunnel.
        if self.headers.get("Host", "").lower().partition(":")[0] not in _OWN_NAMES:
            self.send_error(HTTPStatus.FORBIDDEN, f"Open this page as {LOOPBACK} or localhost")
        elif path == "/state.json":
            self._send_state(parse_qs(query, keep_blank_values=True))
        elif path == "/schematic.html":
            self._send("text/html", schematic_html(self.server.board.plant).encode(errors="replace"))
        elif path in _FILES:
            kind, package, name = _FILES[path]
            self._send(kind, files(package).joinpath(name).read_bytes())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_state(self, query: dict[str, list[str]]) -> None:
        """The server does the waiting, since a hidden tab's timers would miss an alarm, and the run's end."""
        board, tank = self.server.board, query.get("tank", ["0"])[0]
        if tank not in map(str, range(min(len(board.plant.tanks), MOST_TANKS))):
            return self.send_error(HTTPStatus.BAD_REQUEST, "There is no such tank")
        if "wait" in query:
            board.ended.wait(REFRESH_S)
        state = board.state()
        if "charts" in query or state["ending"]:
            state["charts"] = board.charts(int(tank))
        self._send("application/json", json.dumps(state).encode())
        if state["ending"]:
            self.server.told.set()
        return None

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
    told: threading.Event  # how the run ended
    daemon_threads = True
    allow_reuse_address = platform != "win32"  # where it would let two programs share the port
    request_queue_size = 32

    def handle_error(self, *_: Any, **__: Any) -> None:
        """A browser that goes away is no concern of the run."""


class LivePage(Board):
    """Serves at `url` until it is closed. Port 0 takes a free one.

    with LivePage(plant, "Bench test") as page:
        hil(plant, page=page)

    An error that leaves the block is shown. InputError if the port is taken.
    """

    def __init__(self, plant: Plant, title: str, port: int = 0) -> None:
        super().__init__(plant, title)
        if not 0 <= port <= 65_535:
            raise InputError(f"The page's port must lie between 0 and 65535, not {port}.")
        try:
            self._server = _Server((LOOPBACK, port), _Handler)
        except OSError as error:
            raise cannot_listen(Address("http", LOOPBACK, port), error) from None
        self._server.board, self._server.told = self, threading.Event()
        self.url = f"http://{LOOPBACK}:{self._server.server_address[1]}/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        """A browser that is watching first gets a moment to learn how the run ended."""
        if not self.ended.is_set():
            self.end("stopped")
        if self.watched:
            self._server.told.wait(_FAREWELL_S)
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and not self.ended.is_set():
            self.end("failed", [{"kind": "verdict", "text": str(error), "tone": "bad"}])
        self.close()
