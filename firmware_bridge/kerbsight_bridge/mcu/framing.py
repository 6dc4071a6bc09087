"""COBS with a CRC-32 and a zero at both ends, for payloads too short to need COBS's long blocks."""

from __future__ import annotations

import zlib

MAX_FRAME_BYTES = 240


def frame(payload: bytes) -> bytes:
    blocks = (payload + _crc(payload)).split(b"\0")
    return b"\0" + b"".join(bytes([len(block) + 1]) + block for block in blocks) + b"\0"


class Deframer:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[bytes]:
        """The payloads of the whole frames that these bytes complete."""
        *bodies, rest = (self._rest + data).split(b"\0")
        self._rest = rest[:MAX_FRAME_BYTES]  # as it is, it is already too long
        return [payload for body in bodies if body and (payload := _payload(body))]


def _payload(body: bytes) -> bytes | None:
    if len(body) > MAX_FRAME_BYTES - 2:
        return None
    data, at = bytearray(body), 0
    while at < len(body):
        data[at], at = 0, at + body[at]
    payload = bytes(data[1:-4])
    return payload if at == len(body) and _crc(payload) == data[-4:] else None


def _crc(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4, "little")
