"""A UART or a USB serial port, at 8N1."""

from __future__ import annotations

import errno
import os
import select
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import serial

from kerbsight_bridge.links.link import Link, LinkFull
from kerbsight_runtime.base.errors import InputError

BITS_PER_BYTE = 10
STUCK_S = 0.15  # at half the link, the driver's buffer runs empty more often than this
DRAIN_TIMEOUT_S = 0.5
CAUSES = {
    errno.ENOENT: "no such device",
    errno.EACCES: "permission denied; kerbsight doctor says how to fix it",
    errno.EAGAIN: "another program has the port",
    errno.EBUSY: "another program has the port",
}


def device_of(address: str) -> str:
    return unquote(address.partition("?")[0].partition("://")[2])


def is_pty(path: Path) -> bool:
    return path.resolve().parent == Path("/dev/pts")


class SerialLink(Link[bytes]):
    def __init__(self, address: str, baud: int) -> None:
        super().__init__(address)
        self.path, self.bits_per_s, self._baud = Path(device_of(address)), baud, baud
        if not self.path.is_absolute() or "\0" in str(self.path):
            scheme = address.partition(":")[0]
            raise InputError(f"{address}: expected a device's whole path, as in {scheme}:///dev/ttyUSB0")
        if os.access(self.path, os.F_OK) and not self.path.is_char_device():
            raise InputError(f"{self.path}: not a serial port")
        self.local = is_pty(self.path)

    def bits(self, data: bytes) -> int:
        return BITS_PER_BYTE * len(data)

    def connect(self) -> Port:
        if self.local and self.path.exists() and not is_pty(self.path):
            raise ConnectionError("it is no longer a pseudo-terminal")
        try:
            port = serial.Serial(str(self.path), self._baud, timeout=0, exclusive=True)
        except serial.SerialException as error:
            raise ConnectionError(CAUSES.get(error.errno or 0, str(error))) from error
        return Port(port)


class Port:
    def __init__(self, port: serial.Serial) -> None:
        self._port, self._empty_at = port, time.monotonic()

    def read(self, timeout_s: float) -> bytes | None:
        try:
            return self._port.read(4096) if select.select([self._port], [], [], timeout_s)[0] else None
        except serial.SerialException as error:
            raise ConnectionError("it was unplugged, or another program reads it") from error

    def write(self, data: bytes) -> None:
        """What is stuck in the driver is older than this, so it makes way."""
        now = time.monotonic()
        if not self._port.out_waiting:
            self._empty_at = now
        elif now - self._empty_at > STUCK_S:
            self._port.reset_output_buffer()
            self._empty_at = now
        with suppress(BlockingIOError):  # pyserial's own write would wait or spin
            if os.write(self._port.fileno(), data) == len(data):
                return
        self._port.reset_output_buffer()
        raise LinkFull

    def close(self) -> None:
        """The last stop must leave, but the driver would wait half a minute for a port that is stuck."""
        try:
            deadline = time.monotonic() + DRAIN_TIMEOUT_S
            while self._port.out_waiting and time.monotonic() < deadline:
                time.sleep(0.005)
            if self._port.out_waiting:
                self._port.reset_output_buffer()
        finally:
            self._port.close()
