"""Serve the live page, from the calling machine for `camera` and from the board for its service."""

from __future__ import annotations

import hmac
import ipaddress
import json
import pkgutil
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from edgecnn.runtime.errors import InputError, MachineError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8000

_ASSETS = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_POLICY = (
    "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'"
)
_MAX_THUMBNAILS = 200


@dataclass(frozen=True)
class Web:
    """Where the live page is served."""

    listen: str = LOOPBACK
    port: int | None = None  # None is the default port, or else any free one
    # Any address but loopback needs it.
    token: str = field(default_factory=lambda: secrets.token_urlsafe(18), repr=False)

    def __post_init__(self) -> None:
        try:
            ipaddress.ip_address(self.listen)
        except ValueError as error:
            raise InputError(
                f"--listen takes an IP address, such as 0.0.0.0: not {self.listen!r}."
            ) from error

    @property
    def needs_token(self) -> bool:
        return not ipaddress.ip_address(self.listen).is_loopback

    def url(self, port: int) -> str:
        """Return the address at which this machine serves the page."""
        host = f"[{self.listen}]" if ":" in self.listen else self.listen
        if ipaddress.ip_address(self.listen).is_unspecified:
            host = socket.gethostname()
        return f"http://{host}:{port}/{f'?token={self.token}' if self.needs_token else ''}"


class LivePage(ThreadingHTTPServer):
    """The page's HTTP server."""

    def __init__(self, web: Web, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in web.listen else socket.AF_INET
        super().__init__((web.listen, port), _Handler)
        self.token = web.token if web.needs_token else None
        self.url = web.url(self.server_address[1])
        self.thumbnails: dict[str, bytes] = {}  # of the latest events, by their frames' numbers
        self._changed = threading.Condition()
        self._state: dict[str, Any] = {"frame": -1}

    def show(self, state: dict[str, Any]) -> None:
        """Publish a frame to every viewer."""
        with self._changed:
            self._state = state
            self._changed.notify_all()

    def add_thumbnail(self, frame: int, jpeg: bytes) -> None:
        self.thumbnails[str(frame)] = jpeg
        if len(self.thumbnails) > _MAX_THUMBNAILS:
            del self.thumbnails[next(iter(self.thumbnails))]

    def state_after(self, frame: str) -> dict[str, Any]:
        """Wait for a newer frame, so that a slow viewer skips frames and never falls behind."""
        with self._changed:
            self._changed.wait_for(lambda: str(self._state["frame"]) != frame, timeout=2)
            return self._state

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's would also ask DNS for this machine's name


@contextmanager
def serve_live_page(web: Web) -> Iterator[LivePage]:
    """Serve the page while the block runs."""
    try:
        try:
            page = LivePage(web, DEFAULT_PORT if web.port is None else web.port)
        except OSError:
            if web.port is not None:
                raise
            page = LivePage(web, 0)
    except OSError as error:
        raise MachineError(
            f"Cannot listen on {web.listen}: {error.strerror}. Choose another --port or --listen."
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
            self._send(pkgutil.get_data(__package__, name) or b"", f"{kind}; charset=utf-8")
        elif url.path == "/thumbnail" and (jpeg := self.server.thumbnails.get(query.get("of", ""))):
            self._send(jpeg, "image/jpeg")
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
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(content)
