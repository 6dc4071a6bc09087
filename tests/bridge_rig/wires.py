"""The far ends of links on this machine. Each can be unplugged, or made to take no more."""

from __future__ import annotations

import os
import select
import socket
import termios
import threading
import time
import tty
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class Wire:
    """`receive(data, now_ns)` is called on the wire's own thread."""

    def __init__(self, receive: Callable[[bytes, int], object]) -> None:
        self.receive, self.plugged, self.choked = receive, True, False
        self._lock, self._ending = threading.RLock(), False
        self._plug()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def plug(self, plugged: bool) -> None:
        with self._lock:
            if plugged != self.plugged:
                self._plug() if plugged else self._unplug()
            self.plugged = plugged

    def choke(self, choked: bool) -> None:
        self.choked = choked

    def write(self, data: bytes) -> None:
        with self._lock, suppress(OSError):
            if self.plugged:
                self._write(data)

    def __enter__(self):
        return self

    def __exit__(self, *error: object) -> None:
        self._ending = True
        self._thread.join()
        self.plug(False)

    def _work(self) -> None:
        while True:
            ending, ready = self._ending, []
            with suppress(OSError, ValueError):
                ready = select.select(
                    self._sources() if self.plugged and not self.choked else [], [], [], 0.02
                )[0]
            if ending and not ready:
                return
            data = None
            with self._lock, suppress(OSError):
                data = self._read(ready[0]) if ready and self.plugged else None
            if data:
                self.receive(data, time.monotonic_ns())


class Udp(Wire):
    port, _peer = 0, None

    @property
    def where(self) -> str:
        return f"udp://127.0.0.1:{self.port}"

    def _plug(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", self.port))
        self._socket.setblocking(False)
        self.port = self._socket.getsockname()[1]

    def _unplug(self) -> None:
        self._socket.close()

    def _sources(self) -> list:
        return [self._socket]

    def _read(self, _: object) -> bytes:
        data, self._peer = self._socket.recvfrom(65535)
        return data

    def _write(self, data: bytes) -> None:
        if self._peer:
            self._socket.sendto(data, self._peer)


class Tcp(Wire):
    port, _peer = 0, None

    @property
    def where(self) -> str:
        return f"tcp://127.0.0.1:{self.port}"

    def _plug(self) -> None:
        self._server = socket.create_server(("127.0.0.1", self.port))
        self._server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        self._server.setblocking(False)
        self.port = self._server.getsockname()[1]

    def _unplug(self) -> None:
        self._server.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._peer:
            self._peer.close()
        self._peer = None

    def _sources(self) -> list:
        return [each for each in (self._server, self._peer) if each]

    def _read(self, source: socket.socket) -> bytes | None:
        if source is self._server:
            self._hang_up()
            self._peer = source.accept()[0]
            self._peer.setblocking(False)
            return None
        data = b""
        with suppress(ConnectionError):
            data = source.recv(65535)
        return data or self._hang_up()

    def _write(self, data: bytes) -> None:
        if self._peer:
            self._peer.send(data)


class Pty(Wire):
    """A serial port with a lasting name, as in /dev/serial/by-id."""

    def __init__(self, receive: Callable[[bytes, int], object], path: Path) -> None:
        self.path, self.where = path, f"serial://{path}"
        super().__init__(receive)

    def choke(self, choked: bool) -> None:
        """As flow control does."""
        termios.tcflow(self._slave, termios.TCOOFF if choked else termios.TCOON)

    def _plug(self) -> None:
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.path.symlink_to(os.ttyname(self._slave))

    def _unplug(self) -> None:
        self.path.unlink()
        os.close(self._master)
        os.close(self._slave)

    def _sources(self) -> list:
        return [self._master]

    def _read(self, _: object) -> bytes:
        return os.read(self._master, 65535)

    def _write(self, data: bytes) -> None:
        os.write(self._master, data)
