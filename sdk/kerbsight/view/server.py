"""A read-only HTTP server, bounded in connections, request size and request rate."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from kerbsight.view.address import Address
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import ChannelStats

MAX_CONNECTIONS = 16
MAX_REQUEST_BYTES = 32 * 1024
REQUEST_PERIOD_S = 0.04  # on each connection
ACCEPT_PERIOD_S = 0.01
IDLE_S = 3.0  # a connection that has had no answer for this long gives way to a new one
TIMEOUT_S = 10.0
CLOSE_TIMEOUT_S = 2.0
HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
BUSY = b"HTTP/1.1 503 Too many viewers\r\nConnection: close\r\nContent-Length: 17\r\n\r\nToo many viewers\n"


@dataclass(frozen=True)
class Reply:
    body: bytes
    kind: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


Route = Callable[[Mapping[str, str]], Reply]  # takes the query, and raises InputError if that is wrong


class Server:
    """Until someone connects, it is one thread that sleeps in `accept`."""

    def __init__(self, address: Address, routes: Mapping[str, Route]) -> None:
        self._address, self._routes, self._errors = address, routes, ChannelStats()
        self._listener = address.listen()
        self.urls = address.urls(self._listener.getsockname()[1])
        self._connections: list[_Connection] = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._accept, name="view", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        _hang_up(self._listener)
        self._thread.join(CLOSE_TIMEOUT_S)
        self._listener.close()
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        for connection in self._connections:
            _hang_up(connection.socket)
        for connection in self._connections:
            connection.join(max(deadline - time.monotonic(), 0))

    def answer(self, target: str, host: str, site: str | None) -> Reply:
        """`site` is the browser's word on whose page is asking."""
        path, _, query_text = target.partition("?")
        query = dict(parse_qsl(query_text))
        refusal = self._address.refusal(host, query.get("token", ""))
        if not refusal and path != "/" and site in ("cross-site", "same-site"):
            refusal = 403, "Other pages may not use this view."
        if not refusal and path not in self._routes:
            refusal = 404, "No such page."
        try:
            if not refusal:
                return self._routes[path](query)
        except InputError as error:
            refusal = 400, str(error)
        except Exception as error:
            self._errors.note_error("view", error)
            refusal = 500, "The view failed; the run's log says why."
        return Reply(f"{refusal[1]}\n".encode(), status=refusal[0])

    def _accept(self) -> None:
        while not self._closing.is_set():
            with suppress(OSError):
                self._admit(self._listener.accept()[0])
            self._closing.wait(ACCEPT_PERIOD_S)

    def _admit(self, client: socket.socket) -> None:
        self._connections = [each for each in self._connections if each.is_alive()]
        if len(self._connections) >= MAX_CONNECTIONS:
            idlest = min(self._connections, key=lambda each: each.served_at)
            if time.monotonic() - idlest.served_at > IDLE_S:
                _hang_up(idlest.socket)
                idlest.join(0.1)
            if idlest.is_alive():
                with client:
                    client.sendall(BUSY)
                return
        connection = _Connection(client, self)
        connection.start()
        self._connections.append(connection)


class _Connection(threading.Thread):
    def __init__(self, client: socket.socket, server: Server) -> None:
        super().__init__(name="viewer", daemon=True)
        self.socket, self.server, self.served_at = client, server, time.monotonic()

    def run(self) -> None:
        with self.socket, suppress(OSError):
            _Handler(self.socket, ("", 0), self)  # type: ignore[arg-type]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", TIMEOUT_S, True
    server: Any  # its _Connection
    rfile: Any

    def setup(self) -> None:
        super().setup()
        self.rfile = _Ration(self.rfile)

    def do_GET(self) -> None:
        began, headers = time.monotonic(), self.headers
        reply = self.server.server.answer(self.path, headers.get("Host", ""), headers.get("Sec-Fetch-Site"))
        self.send_response_only(reply.status)
        own = {"Content-Type": reply.kind, "Content-Length": str(len(reply.body))}
        if reply.status != 200:
            own["Connection"] = "close"
        for name, value in {**HEADERS, **reply.headers, **own}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)
        self.server.served_at, self.rfile.left = time.monotonic(), MAX_REQUEST_BYTES
        if not self.close_connection:
            time.sleep(max(began + REQUEST_PERIOD_S - time.monotonic(), 0))

    def version_string(self) -> str:
        return "kerbsight"

    def log_message(self, *_: object) -> None:
        """Requests hold the token."""


class _Ration:
    """Ends a request that is too long, before Python parses it with the GIL held."""

    def __init__(self, file: Any) -> None:
        self._file, self.close, self.left = file, file.close, MAX_REQUEST_BYTES

    def readline(self, _: int) -> bytes:
        line: bytes = self._file.readline(self.left + 1)
        self.left -= len(line)
        if self.left < 0:
            raise ConnectionAbortedError
        return line


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
