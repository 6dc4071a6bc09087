"""Datagrams to one address."""

from __future__ import annotations

import ipaddress
import socket
from urllib.parse import urlsplit

from kerbsight_runtime.errors import InputError


class UdpLink:
    """It needs no connection, so the receiver may come and go."""

    def __init__(self, address: str) -> None:
        try:
            parts = urlsplit(address)
            host, port = parts.hostname, parts.port
            if not host or not port or parts.path.strip("/"):
                raise ValueError("no host and port")
            found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        except ValueError as error:
            raise InputError(
                f"{address}: expected mavlink+udp://HOST:PORT, with a port from 1 to 65535"
            ) from error
        except OSError as error:
            raise InputError(f"{address}: cannot find the host: {error.strerror}") from error
        # Autopilots and ground stations listen on IPv4, also where "localhost" is ::1 first.
        found.sort(key=lambda each: each[0] != socket.AF_INET)
        self._family, self._target = found[0][0], found[0][4]
        self.local = ipaddress.ip_address(self._target[0]).is_loopback

    def open(self) -> None:
        self._socket = socket.socket(self._family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def write(self, data: bytes) -> None:
        self._socket.sendto(data, self._target)

    def close(self) -> None:
        self._socket.close()
