"""Where the live view listens, and who may look."""

from __future__ import annotations

import errno
import fcntl
import hmac
import ipaddress
import logging
import os
import secrets
import socket
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from kerbsight_runtime.base.cache import cache_folder
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.passwords import without_passwords

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8750
TOKEN_VARIABLE = "KERBSIGHT_VIEW_TOKEN"
TOKEN_FILE = "view-token"
MIN_TOKEN_LENGTH = 16
SIOCGIFADDR = 0x8915


class Address:
    """`PORT`, `HOST` or `HOST:PORT`. It has a token unless it is on loopback."""

    def __init__(self, given: str | int | None) -> None:
        self._given = without_passwords(str(given)).rpartition("@")[2]
        self._host, self._port = (DEFAULT_HOST, None) if given is None else self._parse(str(given).strip())
        try:
            found = socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise InputError(f"view address {self._given}: cannot find the host") from error
        first = min(found, key=lambda each: each[0] != socket.AF_INET)
        self._family, bound = first[0], first[4]
        self._bound, self._ip = bound, ipaddress.ip_address(bound[0])
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self.token_is_the_users = bool(self._token)
        if 0 < len(self._token) < MIN_TOKEN_LENGTH:
            raise InputError(f"{TOKEN_VARIABLE}: a token needs at least {MIN_TOKEN_LENGTH} characters")
        if not self._token and not self._ip.is_loopback:
            self._token = _lasting_token()

    def listen(self) -> socket.socket:
        """Where no port was asked for and the usual one is taken, any free one will do."""
        try:
            try:
                return self._listen_on(DEFAULT_PORT if self._port is None else self._port)
            except OSError as error:
                if self._port is not None or error.errno != errno.EADDRINUSE:
                    raise
                return self._listen_on(0)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(f"view address {self._given}: cannot listen: {cause}") from error

    def urls(self, port: int) -> list[str]:
        """One for each network that it listens on, loopback last."""
        hosts = _own_addresses() if self._ip.is_unspecified else [str(self._ip)]
        query = f"?token={quote(self._token, safe='', errors='surrogateescape')}" if self._token else ""
        return [f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}" for host in hosts]

    def refusal(self, host_header: str, token: str) -> tuple[int, str] | None:
        """Without a token, only the Host header tells our page from a site whose name now leads here."""
        if self._token:
            if hmac.compare_digest(os.fsencode(token), os.fsencode(self._token)):
                return None
            return 403, "This view needs its token. Open the whole address that kerbsight run printed."
        with suppress(ValueError):
            host = urlsplit(f"//{host_header}").hostname or ""
            if host in ("localhost", self._host) or ipaddress.ip_address(host).is_loopback:
                return None
        return 403, f"Open this view as localhost, or set {TOKEN_VARIABLE} to reach it by another name."

    def _listen_on(self, port: int) -> socket.socket:
        both = self._family == socket.AF_INET6 and self._ip.is_unspecified
        where = (self._bound[0], port, *self._bound[2:])
        return socket.create_server(where, family=self._family, dualstack_ipv6=both)

    def _parse(self, text: str) -> tuple[str, int | None]:
        with suppress(ValueError):
            return str(ipaddress.ip_address(text)), None
        try:
            text = f":{text}" if text.lstrip("-").isdigit() else text
            parts = urlsplit(text if "://" in text else f"http://{text}")
            extras = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
            if parts.scheme != "http" or extras or not (parts.hostname or parts.port is not None):
                raise ValueError(text)
            return parts.hostname or DEFAULT_HOST, parts.port
        except ValueError as error:
            raise InputError(
                f"view address {self._given}: expected PORT or HOST:PORT, as in 0.0.0.0:{DEFAULT_PORT}"
            ) from error


def _lasting_token() -> str:
    """This user's token, made on first use, so that an open page goes on after a restart."""
    path, token = cache_folder() / TOKEN_FILE, secrets.token_urlsafe(16)
    with suppress(OSError, UnicodeError):
        stored = path.read_text("ascii").strip()
        if len(stored) >= MIN_TOKEN_LENGTH and not path.stat().st_mode & 0o077:
            return stored
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A temporary file is one that only its owner can read.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(token)
        Path(file.name).replace(path)
    except OSError as error:
        logging.getLogger("kerbsight").warning(
            "%s: cannot write: %s; the view's token lasts for this run only", path, error.strerror
        )
    return token


def _own_addresses() -> list[str]:
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asking:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # the interface has no address
                answer = fcntl.ioctl(asking, SIOCGIFADDR, struct.pack("256s", os.fsencode(name)))
                found.append(socket.inet_ntoa(answer[20:24]))
    return sorted(found, key=lambda each: each.startswith("127.")) or [DEFAULT_HOST]
