"""Serve the live page. It is on the calling machine: a board's frames come to it through SSH."""

import hmac
import ipaddress
import json
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from edgecnn.runtime.errors import InputError, MachineError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8000

_ASSETS = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'"
)


class LivePage(ThreadingHTTPServer):
    """The page's HTTP server. On any address but loopback, each request needs its token."""

    def __init__(self, address: str, port: int) -> None:
        try:
            listening = ipaddress.ip_address(address)
        except ValueError as error:
            raise InputError(
                f"--listen takes an IP address, such as 0.0.0.0: not {address!r}."
            ) from error
        self.address_family = socket.AF_INET6 if listening.version == 6 else socket.AF_INET
        super().__init__((address, port), _Handler)
        self.token = None if listening.is_loopback else secrets.token_urlsafe(18)
        host = f"[{address}]" if listening.version == 6 else address
        host = socket.gethostname() if listening.is_unspecified else host
        query = f"?token={self.token}" if self.token else ""
        self.url = f"http://{host}:{self.server_address[1]}/{query}"
        self._changed = threading.Condition()
        self._state: dict[str, Any] = {"frame": -1}

    def show(self, state: dict[str, Any]) -> None:
        """Publish a frame to every viewer."""
        with self._changed:
            self._state = state
            self._changed.notify_all()

    def state_after(self, frame: str) -> dict[str, Any]:
        """Wait for a newer frame, so that a slow viewer skips frames and never falls behind."""
        with self._changed:
            self._changed.wait_for(lambda: str(self._state["frame"]) != frame, timeout=2)
            return self._state

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's would also ask DNS for this machine's name


@contextmanager
def serve_live_page(address: str, port: int | None) -> Iterator[LivePage]:
    """Serve the page while the block runs. With no `port`, use the default or any free one."""
    try:
        try:
            page = LivePage(address, DEFAULT_PORT if port is None else port)
        except OSError:
            if port is not None:
                raise
            page = LivePage(address, 0)
    except OSError as error:
        raise MachineError(
            f"Cannot listen on {address}: {error.strerror}. Choose another --port or --listen."
        ) from error
    with page:
        threading.Thread(target=page.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield page
        finally:
            page.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: LivePage
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if url.path != "/page.js" and not self._allowed(query.get("token", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Use the address that edgecnn printed")
        elif url.path == "/state":
            state = self.server.state_after(query.get("after", ""))
            self._send(json.dumps(state).encode(), "application/json")
        elif url.path in _ASSETS:
            name, kind = _ASSETS[url.path]
            self._send(files("edgecnn.live").joinpath(name).read_bytes(), kind)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *_: Any) -> None:
        """Requests carry the token, and come fifteen times a second."""

    def _allowed(self, token: str) -> bool:
        if self.server.token:
            return hmac.compare_digest(token.encode(), self.server.token.encode())
        # Another site can point its name at 127.0.0.1, and would then be let in.
        host = re.sub(r":\d+$", "", self.headers.get("Host", "")).strip("[]")
        return host in ("localhost", self.server.server_address[0])

    def _send(self, content: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(content)
