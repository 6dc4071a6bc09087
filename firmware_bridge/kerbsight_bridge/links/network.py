"""UDP and TCP to one address."""

from __future__ import annotations

import errno
import fcntl
import ipaddress
import select
import socket
import struct
import termios
import time
from typing import Any
from urllib.parse import urlsplit

from kerbsight_bridge.links.link import Link, LinkFull
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.passwords import without_passwords

CONNECT_TIMEOUT_S = 0.5
LINGER_S = 0.2
LASTING_PORTS = range(20000, 30000)  # below those that Linux hands out
MAX_UNSENT_BYTES = 2048  # a third of a second at 30 scenes a second


class NetworkLink(Link[bytes]):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        try:
            parts = urlsplit(address)
            host, port = parts.hostname, parts.port
            if not host or not port or parts.path.strip("/") or "@" in parts.netloc:
                raise ValueError("no host and port")
            found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        except ValueError as error:
            scheme = address.partition(":")[0]
            raise InputError(
                f"{without_passwords(address)}: expected {scheme}://HOST:PORT, with a port from 1 to 65535"
            ) from error
        except OSError as error:
            raise InputError(f"{address}: cannot find the host: {error.strerror}") from error
        # Autopilots and ground stations listen on IPv4, also where "localhost" is ::1 first.
        found.sort(key=lambda each: each[0] != socket.AF_INET)
        self.family, self.target = found[0][0], found[0][4]
        self.local = ipaddress.ip_address(self.target[0]).is_loopback

    def bits(self, data: bytes) -> int:
        return 8 * len(data)


class UdpLink(NetworkLink):
    """PX4 answers its first partner's port until it reboots, so each run tries to send from the same."""

    def __init__(self, address: str, local_port: int = 0) -> None:
        super().__init__(address)
        self._local_port = local_port

    def connect(self) -> Datagrams:
        loopback = "127.0.0.1" if self.family == socket.AF_INET else "::1"
        host = loopback if self.local else ""
        if self._local_port:
            return Datagrams(self.family, (host, self._local_port), self.target)
        try:
            return Datagrams(
                self.family, (host, LASTING_PORTS[int(self.target[1]) % len(LASTING_PORTS)]), self.target
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return Datagrams(self.family, (host, 0), self.target)


class TcpLink(NetworkLink):
    def connect(self) -> Stream:
        return Stream(socket.create_connection((str(self.target[0]), int(self.target[1])), CONNECT_TIMEOUT_S))


class Datagrams:
    """It needs no connection, so the receiver may come and go. Other hosts are not listened to."""

    def __init__(self, family: int, own: tuple[str, int], target: Any) -> None:
        self._socket, self._target = socket.socket(family, socket.SOCK_DGRAM), target
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MAX_UNSENT_BYTES)
        try:
            self._socket.bind(own)
        except OSError:
            self._socket.close()
            raise

    def read(self, timeout_s: float) -> bytes | None:
        if not select.select([self._socket], [], [], timeout_s)[0]:
            return None
        data, sender = self._socket.recvfrom(65535)
        return data if sender[0] == self._target[0] else None

    def write(self, data: bytes) -> None:
        try:
            self._socket.sendto(data, self._target)
        except BlockingIOError as error:
            raise LinkFull from error

    def close(self) -> None:
        self._socket.close()


class Stream:
    """TCP would deliver a backlog however old, so a connection that falls behind is reset."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._behind = connected, False
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setblocking(False)

    def read(self, timeout_s: float) -> bytes | None:
        if not select.select([self._socket], [], [], timeout_s)[0]:
            return None
        if not (data := self._socket.recv(65535)):
            raise ConnectionError("the other end closed the connection")
        return data

    def write(self, data: bytes) -> None:
        (unsent,) = struct.unpack("i", fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))
        self._behind = unsent > MAX_UNSENT_BYTES
        if self._behind:
            raise ConnectionError("the link is full")
        self._socket.sendall(data)

    def close(self) -> None:
        with self._socket:
            if self._behind:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            # To close with unread bytes would reset the connection, and could take the last stop with it.
            self._socket.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + LINGER_S
            while time.monotonic() < deadline:
                self.read(LINGER_S / 4)
